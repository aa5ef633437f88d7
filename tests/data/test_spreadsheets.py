"""Files from spreadsheets and from Spark give the clean result, or the line and the setting."""

import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nn.data.spellings import amount
from tests.support.jobs import FIXTURES, check, cli, train

CSV = {"input.dir": "t.csv", "input.delimiter": ",", "input.header": True, "input.label": "y"}
SPARK = FIXTURES / "inputs/spark-escapes.csv"
"""Spark wrote the notes below to this file, with its default options."""
NOTES = ['say "hi"', '5" disk', 'ends"', '"starts', 'a",b', "C:\\dir\\", "C:\\a,b\\"]
NOTES += ["\\\\host, x", 'a\\"b', "plain", 'two\nlines "x"', '""']


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def claims(count=60):
    random = np.random.default_rng(0)
    towns = random.choice(["Ulm", "Total"], count).tolist()
    amounts = random.uniform(1, 900, count).round(2).tolist()
    return [[towns[n], amounts[n], int(n % 4 == 0)] for n in range(count)]


def write(rows, header=("town", "x", "y"), path="t.csv", **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows([header, *rows])
    Path(path).write_bytes(stream.getvalue().encode())


def initialised(path="t.csv", settings=None):
    """Returns the warnings of `init`, and what `check` finds with its configuration."""
    outcome = cli("init", path, "--label", "y", "-o", "conf", settings=settings)
    assert outcome.status == 0, outcome.err
    return outcome.err, cli("check", "conf", "--json", "--rows", 10_000).json


def totals(rows):
    return [round(sum(row[column] for row in rows), 2) for column in (1, 2)]


X, Y = totals(claims())
FOOTERS = {
    "total": [["Total", X, Y]],
    "unlabelled": [["", X, Y]],
    "formatted": [["Grand Total", f"${X:,.0f}", Y]],
    "any language": [["Итого", X, Y]],
    "label only": [["", "", Y]],
    "with a mean": [["Summe", X / 60, Y]],
    "notes": [["Sum", X, Y], ["Average", X / 60, Y / 60], ["Source: us", "", ""], ["2024"]],
}


@pytest.mark.parametrize("footer", FOOTERS)
def test_totals_are_named_and_init_passes_over_them(footer):
    write(claims() + FOOTERS[footer])
    refusal = check(CSV | {"input.categorical": "town"}).err
    assert "t.csv, line 62: the row holds the totals" in refusal
    assert "guagua.input.bad.rows" in refusal
    warnings, found = initialised()
    assert "t.csv, line 62: the row holds the totals" in warnings
    assert (found["task"], found["bad_rows"]) == ("binary", len(FOOTERS[footer]))
    assert found["features"] == [row[:2] for row in claims()]


@pytest.mark.parametrize("path", ["t.csv", "t.csv.gz"])
@pytest.mark.parametrize("split", [300, 1000, 100_000])
def test_totals_are_found_wherever_the_splits_fall(path, split):
    rows = claims(500)
    write([*rows, ["", *totals(rows)]])
    Path("t.csv.gz").write_bytes(gzip.compress(Path("t.csv").read_bytes()))
    given = {
        "input.dir": path,
        "input.split.size": split,
        "input.label": "x",
        "input.ignore": "town",
    }
    assert "line 502: the row holds the totals" in check(CSV | given).err


def test_a_large_last_row_that_is_no_sum_stays():
    write([*claims(), ["Total", 2 * X, 1]])
    assert check(CSV | {"input.categorical": "town"}).json["rows"] == 61


def test_totals_amid_the_rows_do_not_make_regression():
    write([["Subtotal", X, Y], *claims()])
    given = CSV | {"input.categorical": "town"}
    assert "once 15, as a row of totals" in check(given).err
    assert "guagua.input.classes=0,1" in check(given).err
    assert check(given | {"nn.task": "regression"}).json["task"] == "regression"
    warnings, found = initialised()
    assert "line 2, column 3 (y): label 15 is not one of the classes" in warnings
    assert (found["task"], found["rows"]) == ("binary", 60)


@pytest.mark.parametrize("rows", [8, 60])
@pytest.mark.parametrize(
    ("cell", "value", "key"),
    [
        *((text, None, "missing") for text in ("#DIV/0!", "#NAME?", "#WERT!", "inf", "-Infinity")),
        ("1,234.50", 1234.5, "number.format"),
        ("$12", 12, "number.format"),
        ("12.5%", 0.125, "number.format"),
        ("(3.00)", -3, "number.format"),
    ],
)
def test_one_odd_cell_is_named_and_its_column_kept(cell, value, key, rows):
    table = claims(rows)
    table[4][1] = cell
    write(table)
    place = f"t.csv, line 6, column 2 (x): {cell!r} is"
    for message in (check(CSV | {"input.categorical": "town"}).err, (result := initialised())[0]):
        assert place in message
        assert f"guagua.input.{key}" in message
    table[4][1] = value
    assert result[1]["features"] == [row[:2] for row in table]


def test_a_typed_infinity_is_named_and_its_rows_kept():
    pl.DataFrame({"y": [0, 1] * 3, "x": [1.0, 2, -np.inf, 3, 4, 5.0]}).write_parquet("t.parquet")
    warnings, found = initialised("t.parquet")
    assert "t.parquet, row 3, column x: '-inf' is taken as missing" in warnings
    assert found["rows"] == 6


def test_a_german_spreadsheet_gives_its_amounts():
    swap = str.maketrans(",.", ".,")
    write([[t, f"{9 * x:,.2f} €".translate(swap), y] for t, x, y in claims()], delimiter=";")
    assert initialised()[1]["features"] == [[t, round(9 * x, 2)] for t, x, _ in claims()]


def test_a_model_reads_amounts_from_python_as_from_its_files(tmp_path):
    write(claims())
    given = {"input.ignore": "town", "input.number.format": "spreadsheet", "iteration.count": 3}
    model = train(tmp_path / "m", CSV | given | {"input.dir": tmp_path / "t.csv"})
    assert model.predict({"x": "$1,000"}) == model.predict({"x": 1000})


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("-$1,234,567.5", ".", -1234567.5),
        ("$ (1,000)", ".", -1000),
        ("(7.1%)", ".", -0.071),
        ("12,34,567", ".", 1234567),
        ("CHF 1'000.5", ".", 1000.5),
        ("1\u202f000,5-", ",", -1000.5),
        ("\u22125", ".", -5),
        ("$ -", ".", 0),
        ("$.5", ".", 0.5),
        *((text, ".", None) for text in ("1,5", "0,123", "1,234 567", "(5", "5%%", "$", "A12")),
        *((text, ".", None) for text in ("1.2.3", "-5-", "1-2", "$5K", "12+")),
        ("1.5", ",", None),
    ],
)
def test_amounts(text, decimal, value):
    assert amount(text, decimal) == value


def notes(settings):
    return [
        row[0] for row in check(CSV | {"input.categorical": "note"} | settings).json["features"]
    ]


@pytest.mark.parametrize("escape", [{}, {"input.escape": "backslash"}, {"input.escape": "\\"}])
def test_sparks_escapes_give_the_cells_that_it_wrote(escape):
    assert notes({"input.dir": SPARK} | escape) == NOTES


@pytest.mark.parametrize("row", [0, 1, 2, 3, 4, 8])
def test_a_late_escape_is_named_and_init_finds_it(row):
    header, *lines = SPARK.read_text().splitlines(keepends=True)
    plain = f"0,{'plain' * 60},1\n1,b,2\n" * 2000
    Path("t.csv").write_text(header + plain + lines[row] + lines[9])
    refusal = check(CSV | {"input.categorical": "note"}).err
    assert "line 4002" in refusal
    assert "guagua.input.escape=backslash" in refusal
    warnings, found = initialised()
    assert "bad" not in warnings
    assert found["features"][-2][0] == NOTES[row]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("cells", [NOTES, NOTES[5:8], ["C:\\dir\\", "b"]])
def test_a_backslash_stays_text_where_quotes_are_doubled(cells, quoting):
    write([[n % 2, c, n] for n, c in enumerate(cells)], ["y", "note", "x"], quoting=quoting)
    assert notes({}) == cells
    assert [row[0] for row in initialised()[1]["features"]] == cells


@pytest.mark.parametrize("name", [None, "customer"])
@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
def test_init_leaves_out_a_frames_index(path, name):
    frame = pd.DataFrame(claims(), [*range(30)] * 2, ["town", "x", "y"])
    if path == "t.csv":
        frame.to_csv(path, index_label=name and "Unnamed: 0")
    else:
        frame.rename_axis(name).to_parquet(path)
    warnings, found = initialised(path)
    assert "is the index of a data frame" in warnings
    assert found["feature_names"] == ["town", "x"]


@pytest.mark.parametrize("odd", ["", "\n \n", '"multi\nline",0,?,7\n'])
def test_text_parts_may_gain_lose_and_reorder_columns(odd):
    Path("t").mkdir()
    Path("t/a.csv").write_text("y,x,town\n0,1,Ulm\n1,2,Hof\n")
    Path("t/b.csv").write_text(f"TOWN,y,new,x\nUlm,1,5,3\nTOWN,y,new,x\n{odd}")
    Path("t/c.csv").write_text("x,y\n4,0\n")
    given = CSV | {"input.dir": "t", "input.categorical": "town", "input.missing": "?"}
    rows = [[1, "Ulm", None], [2, "Hof", None], [3, "Ulm", 5], [4, None, None]]
    rows[3:3] = [[7, "multi\nline", None]] if odd.strip() else []
    assert check(given).json["features"] == rows
    Path("t/c.csv").write_text("x,y\n4,0\nfour,1\n")
    assert "c.csv, line 3, column 1 (x): 'four'" in check(given).err


def test_a_first_row_whose_only_amount_is_bad_is_not_taken_for_a_header():
    write([["Ulm", "about 3", 1], *claims()])
    settings = CSV | {"input.categorical": "town", "nn.task": "binary"}
    assert "line 2, column 2 (x): 'about 3' is not a number. Fix it" in check(settings).err
    assert check(settings | {"input.bad.rows": 1}).json["rows"] == 60
