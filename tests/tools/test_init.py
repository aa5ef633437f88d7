import csv
import datetime
import io

import numpy as np
import polars as pl
import pytest

import nn
from nn.tools import column_types
from tests.support.jobs import DATA, cli

QUICK = {"zk.servers": "memory", "iteration.count": 30, "nn.hidden.nodes": 8}


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def columns(count=100):
    random = np.random.default_rng(0)
    return {
        "amount": random.uniform(1, 3000, count).round(2).tolist(),
        "age": random.integers(18, 60, count).tolist(),
        "city": random.choice(["Köln", "New York", "a;b", "c, d"], count).tolist(),
        "verdict": random.choice(["fraud", "ok", "ok", "ok"], count).tolist(),
    }


def text(table, delimiter=",", header=True):
    stream = io.StringIO()
    rows = [*([list(table)] if header else []), *zip(*table.values(), strict=True)]
    csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return stream.getvalue()


def init(content, label="verdict", settings=None):
    with open("table.csv", "w", encoding="utf-8", newline="") as file:
        file.write(content)
    return cli("init", "table.csv", "--label", label, "-o", "conf", settings=settings)


def checked(outcome):
    assert outcome.status == 0, outcome.err
    return cli("check", "conf", "--json", "--rows", 100).json


def with_decimal_comma(table):
    return table | {"amount": [str(amount).replace(".", ",") for amount in table["amount"]]}


SPELLINGS = {
    **{repr(one): text(columns(), one) for one in ",;\t|\x01 "},
    "decimal comma": text(with_decimal_comma(columns()), ";"),
    "quoted decimal comma": text(with_decimal_comma(columns())),
    "titles": "Claims, 2024\n\nExported by: me\n" + text(columns()),
    "padded title": "Claims,,,\n,,,\n" + text(columns()),
    "windows": "\ufeff" + text(columns()).replace("\n", "\r\n"),
    "trailing delimiter": text(columns()).replace("\n", ",\n"),
    "trailing delimiter in rows": text(columns()).replace("\n", ",\n").replace(",\n", "\n", 1),
    "row names": text({"": range(1, 101)} | columns(), "\t")[1:],
    "rule": text(columns()).replace("\n", "\n------,---,----,-------\n", 1) + "\n(100 rows)\n",
    "no-break spaces": text(columns()).replace("New York", "New\xa0York\xa0", 9),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_a_table_gives_its_rows(spelling):
    found, table = checked(init(SPELLINGS[spelling])), columns()
    assert found["labels"] == table.pop("verdict")
    assert found["features"] == [list(row) for row in zip(*table.values(), strict=True)]
    assert found["classes"] == ["ok", "fraud"]


@pytest.mark.parametrize("title", ["", "Claims\n", "Claims;;;\n"])
def test_a_table_without_a_header_loses_no_row(title):
    found = checked(init(title + text(with_decimal_comma(columns()), ";", header=False), "4"))
    assert [row[0] for row in found["features"]] == columns()["amount"]


def test_markers_among_numbers_are_missing_and_other_words_are_levels():
    table = columns()
    table["age"][:3], table["city"][0] = ["\\N", "NA", "-"], "none"
    rows = checked(init(text(table)))["features"]
    assert [row[1] for row in rows[:3]] == [None] * 3
    assert rows[0][2] == "none"


def test_what_is_no_input_is_left_out_with_a_warning():
    days = [datetime.date(2024, 1, 1 + n % 9) for n in range(100)]
    table = columns() | {
        "claim_id": list(range(100)),
        "e-mail, work": [f"{n}@example.org" for n in range(100)],
        "day": days,
        "price": [f"${n},000" for n in range(100)],
        "cents": list(range(5000, 5700, 7)),
        "zip": ["01234", "99999"] * 50,
    }
    outcome = init(text(table))
    found = checked(outcome)
    kinds = {column["name"]: column["kind"] for column in found["columns"]}
    assert list(kinds) == ["amount", "age", "city", "day", "price", "cents", "zip"]
    assert (kinds["zip"], kinds["day"]) == ("category", "time")
    for name in ("claim_id", "e-mail, work", "cents"):
        assert f"warning: Column {name} " in outcome.err


def test_each_column_of_times_gets_its_own_format():
    times = [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=31 * n) for n in range(100)]
    patterns = {"a": "%Y-%m-%dT%H:%MZ", "b": "%d/%m/%Y %H:%M", "c, d": "%b %d, %y", "e": "%H:%M"}
    table = {name: ["NA", *(f"{time:{x}}" for time in times[1:])] for name, x in patterns.items()}
    found = checked(init(text(columns() | table)))
    last = times[-1].replace(tzinfo=datetime.UTC).timestamp()
    assert found["features"][0][3:] == [None] * 4
    assert found["features"][-1][3:] == [last, last, last - 21 * 3600, 21 * 3600]


def test_a_given_pattern_leaves_room_for_the_formats_of_other_columns():
    table = columns() | {"at": ["01/02/2024", "03/04/2024"] * 50, "wait": ["0:30", "1:00"] * 50}
    found = checked(init(text(table), settings={"input.time.format": "%d/%m/%Y"}))
    assert found["features"][0][3:] == [1_706_745_600, 1800]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["NA", "EU"], "NA"),
        (["NA", "North", ""], "NA"),
        (["none", "some"], "none"),
        (["NA", "x"], None),
    ],
)
def test_a_marker_among_numbers_stays_a_level_of_another_column(levels, expected):
    table = columns() | {"city": (levels * 50)[:100]}
    table["age"][0] = levels[0]
    assert checked(init(text(table)))["features"][0][1:] == [None, expected]


@pytest.mark.parametrize(
    "amounts",
    [
        ["640", "2.310", "18.070", "75", "903"],
        ["1.234,56", "7,25"],
        [f"{5125 + 39_701 * n:_}".replace("_", ".") for n in range(40)],
    ],
)
def test_a_point_between_thousands_is_no_fraction(amounts):
    table = columns() | {"amount": (amounts * 50)[:100]}
    found = [row[0] for row in checked(init(text(table, ";")))["features"][: len(amounts)]]
    assert found == [float(x.replace(".", "").replace(",", ".")) for x in amounts]


def test_amounts_are_no_codes_because_some_customers_come_back():
    random = np.random.default_rng(0)
    rows = np.r_[:2600, :200, :200]
    label = (random.random(2600) < 0.25) * 1
    table = {"verdict": label[rows], "x": random.integers(18_000, 140_000, 2600)[rows]}
    assert [column["kind"] for column in checked(init(text(table)))["columns"]] == ["number"]


def test_scores_follow_names_with_commas_and_rows_of_missing_cells(tmp_path):
    table = columns()
    table = {"Debt, EUR": table["amount"], "Age, y": table["age"], "verdict": table["verdict"]}
    assert init(text(table)).status == 0
    assert cli("train", "conf", settings=QUICK | {"iteration.count": 3}).status == 0
    new = {"Age, y": [30, None, 50], "Debt, EUR": [900, None, 5]}
    (tmp_path / "new.csv").write_text(text(new))
    scores = pl.read_csv(cli("predict", "out/table.safetensors", "new.csv").out.encode())["score"]
    expected = nn.load_model("out/table.safetensors").predict(pl.DataFrame(new))[:, 0]
    np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_days_that_could_be_months_are_left_to_the_user():
    table = columns() | {"at": [f"0{1 + n % 9}/0{1 + n % 4}/2024" for n in range(100)]}
    outcome = init(text(table))
    assert "at" not in checked(outcome)["feature_names"]
    assert "guagua.input.time.format" in outcome.err


def test_identifiers_are_told_from_keys_and_codes_from_amounts(tmp_path):
    random = np.random.default_rng(0)
    shop, till, cents, card = (random.integers(size, size=6000) for size in (500, 30, 600, 5000))
    risk = 2 * random.normal(size=500)[shop] + cents / 200
    table = {
        "verdict": (random.logistic(size=6000) < risk) * 1,
        "shop": shop,
        "till_id": till,
        "cents": cents,
        "card": [f"c{n}" for n in card],
        "receipt": [f"r{n}" if n % 3 else "none" for n in range(6000)],
    }
    outcome = init(text(table))
    kinds = {column["name"]: column["kind"] for column in checked(outcome)["columns"]}
    assert kinds == {
        "shop": "category",
        "till_id": "category",
        "cents": "number",
        "card": "category",
    }
    said = (tmp_path / "conf").read_text().replace("\n# ", " ")
    assert "Column card is an identifier" in said
    assert "column shop are taken for codes, since each value says much" in said
    assert "column till_id are taken for codes, by its name" in said
    assert "receipt has 4,001 values in 6,000 rows, like a row's own key" in said


def test_each_doubt_stands_once_in_the_configuration(tmp_path):
    table = columns() | {"Dr. No": ["a"] * 100, "Dr. Who": [f"row {n}" for n in range(100)]}
    assert init(text(table)).status == 0
    written = (tmp_path / "conf").read_text()
    assert "Note: Column Dr. No is constant" in written
    assert written.count("Column Dr. Who") == 1


def test_bad_rows_are_counted_and_spellings_joined():
    table = columns()
    table["verdict"][:3], table["amount"][9] = ["", "FRAUD", "ok."], "tbd"
    outcome = init(text(table) + "1,2\n")
    found = checked(outcome)
    assert (found["rows"], found["bad_rows"], found["classes"]) == (98, 3, ["ok", "fraud"])
    assert "amount" in found["feature_names"]
    assert "3 of all 101 rows are bad. The first: table.csv, line 2" in outcome.err


def test_given_settings_win():
    table = columns() | {"id": list(range(100))}
    given = {"input.ignore": "amount", "input.positive": "ok", "nn.output": "a\\b é.safetensors"}
    found = checked(init(text(table), settings=given | {"input.categorical": "age,city"}))
    assert found["feature_names"] == ["age", "city", "id"]
    assert found["columns"][0]["kind"] == "category"
    assert found["classes"] == ["fraud", "ok"]
    assert found["settings"]["guagua.nn.output"] == given["nn.output"]


def test_a_name_cannot_add_a_setting():
    name = "x\nguagua.nn.seed=7\\"
    table = columns() | {name: [f"row {n}" for n in range(100)], "!#:=\\u": ["a", "b"] * 50}
    found = checked(init(text(table)))
    assert found["settings"]["guagua.nn.seed"] == 0
    assert found["settings"]["guagua.input.ignore"] == [name]
    assert found["feature_names"][-1] == "!#:=\\u"


def test_parquet_is_typed_by_its_schema():
    extra = {"id": range(100), "tags": [["a"]] * 100, "new": [True, False] * 50}
    pl.DataFrame(columns() | extra).write_parquet("table.parquet")
    found = checked(cli("init", "table.parquet", "--label", "amount", "-o", "conf"))
    assert found["feature_names"] == ["age", "city", "verdict", "new"]
    assert found["task"] == "regression"


def test_a_large_sorted_table_is_sampled_throughout(monkeypatch):
    monkeypatch.setattr(column_types, "CELLS_READ", 400)
    table = columns(4000) | {"verdict": ["ok"] * 3500 + ["fraud"] * 500}
    assert init(text(table), settings={"input.split.size": 4000}).status == 0
    with open("conf", encoding="utf-8") as conf:
        written = conf.read()
    assert "from a sample of" in written
    assert "guagua.input.positive=fraud" in written


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        (text(columns()), "verdikt", "Is it 'verdict'?"),
        ("a\n1\n2\n", "a", "no delimiter"),
        ("", "a", "no data rows"),
        ("a;b\n1,250;x\n2,500;y\n", "b", "decimal mark or part thousands"),
        ("a;b\n1.250;x\n2.500;y\n", "b", "decimal mark or part thousands"),
        ("a,b\nu,1,x\nv,2,y\n", "b", "line 2: 2 fields expected, 3 found"),
        ("a,b\n" + "".join(f"{'$€'[n % 2]}{n},{n % 2}\n" for n in range(30)), "b", "currencies"),
        ("a,b\n1. März 2024,x\n2. März 2024,y\n", "b", "Column a holds dates or times"),
        ("a,b\n1,x\n2,x\n", "b", "has 1 classes"),
    ],
)
def test_what_cannot_be_guessed_is_refused(tmp_path, content, label, message):
    outcome = init(content, label)
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "conf").exists()


def test_it_overwrites_nothing(tmp_path):
    (tmp_path / "conf").write_text("mine")
    assert init(text(columns())).status == 2
    assert (tmp_path / "conf").read_text() == "mine"


def test_adult_goes_from_its_raw_files_to_a_report(tmp_path):
    outcome = cli("init", DATA / "adult/adult.data.gz", "--label", 15)
    assert (outcome.status, outcome.err) == (0, "")
    assert "from all 32,561 rows" in outcome.out
    (tmp_path / "conf").write_text(outcome.out)
    assert cli("train", "conf", settings=QUICK | {"statistics.enable": True}).status == 0
    model = nn.load_model("out/adult.safetensors")
    assert (model.classes, len(model.feature_names)) == (["<=50K", ">50K"], 14)
    quirks = {"input.skip.lines": 1, "input.classes": "<=50K|<=50K.,>50K|>50K."}
    test = DATA / "adult/adult.test.gz"
    assert cli("report", "out/adult.safetensors", test, "-o", "r.html", settings=quirks).status == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert all(words in page for words in ("16,281 rows", "The bottleneck was"))


@pytest.fixture(params=["csv", "parquet"])
def partitioned(request, tmp_path):
    for month, region in [(8, "north"), (9, "south"), (10, "north")]:
        (folder := tmp_path / f"t/month={month}/region={region}").mkdir(parents=True)
        frame = pl.DataFrame(columns()).with_columns(pl.col("age") + month)
        if request.param == "csv":
            frame.write_csv(folder / "part.csv")
        else:
            frame.with_columns(tags=pl.concat_list("age")).write_parquet(folder / "part.parquet")
    return request.param


def test_partition_columns_choose_rows_and_are_no_inputs(partitioned):
    given = {"input.where": "month >= 9 AND age > 0", "validation.where": "month = 10"}
    outcome = cli("init", "t", "--label", "verdict", settings=given)
    assert "from all 100 rows" in outcome.out
    assert "columns (month, region) are no inputs unless guagua.input.features" in outcome.err
    assert ("Column tags is nested" in outcome.err) == (partitioned == "parquet")
    found = checked(cli("init", "t", "--label", "verdict", "-o", "conf", settings=given))
    assert (found["rows"], found["feature_names"]) == (100, ["amount", "age", "city"])


def test_given_features_are_typed_and_the_others_passed_over(partitioned):
    given = {"input.features": "age,region,month"}
    outcome = cli("init", "t", "--label", "verdict", "-o", "conf", settings=given)
    kinds = {column["name"]: column["kind"] for column in checked(outcome)["columns"]}
    assert kinds == {"age": "number", "region": "category", "month": "number"}
    assert outcome.err == ""
