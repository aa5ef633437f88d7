"""A value means the same in any spelling or type, by whatever route it reaches a model."""

import csv
import datetime
import os
import subprocess
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nn.data.encode.kinds.category import Levels
from nn.data.spellings import Categories, plain_spelling
from nn.estimators import NNRegressor
from tests.support.jobs import COMMAND, check, cli, flags, train

QUICK = {"iteration.count": 4, "nn.hidden.nodes": 0, "worker.number": 1, "nn.bags": 1}
TABLE = {"input.label": "y", "input.delimiter": ",", "input.header": True}
DAYS = [datetime.datetime(2024, 1, day) for day in (1, 2)]
TIMES = [datetime.datetime(2024, 1, 1, hour, 30) for hour in (4, 23)]


def forms(values, types, *spellings):
    """Returns two values and a null as an Arrow array of each type, and of each spelling."""
    typed = [pa.array([*values, None]).cast(one) for one in types]
    return typed + [pa.array([*texts.split(";"), None]) for texts in spellings]


FORMS = {
    "flag": forms([True, False], ["bool", "int8", "double"], "TRUE;False", "1.0;0.0", "1;0"),
    "code": forms(
        [7, 41000000],
        ["int32", "uint64", "double", pa.decimal128(22, 2)],
        "007;041000000",
        "7.0;4.1E7",
        "+7;4.1e+07",
    ),
    "rate": [
        *forms([0.1, 2.5], ["float", "double"], "0.10;2.500", ".1;25e-1"),
        *forms([Decimal("0.1"), Decimal("2.5")], [pa.decimal128(9, 2), pa.decimal128(20, 8)]),
        pa.array([0.1, 2.5, None], pa.float32()).cast("double"),
    ],
    "id": forms([2**60 + 1, 2**60 + 2], ["int64", "uint64", "string", pa.decimal128(20, 0)]),
    "day": forms(DAYS, ["date32", "timestamp[ms]", "timestamp[ns]"], "2024-01-01;2024-01-02"),
    "time": forms(
        TIMES,
        ["timestamp[ms]", "timestamp[ns]", pa.timestamp("us", "Asia/Tokyo")],
        "2024-01-01T04:30:00.000Z;2024-01-02 00:30:00+01:00",
    ),
    "town": [
        *forms(["Köln", "Ulm"], ["string", "large_string", "binary"], " KÖLN;ulm "),
        pa.array(["Köln", "Ulm", None]).dictionary_encode(),
    ],
    "amount": forms([2, -3], ["int16", "float", "double", pa.decimal128(22, 2)], "2.0;-3e0"),
}
CATEGORIES = [name for name in FORMS if name != "amount"]
TABLES = st.fixed_dictionaries({name: st.sampled_from(one) for name, one in FORMS.items()})
# Each row differs from the first in one column, so that no mistake can hide behind another.
ROWS = np.vstack([np.zeros(len(FORMS), int), *(n * np.eye(len(FORMS), dtype=int) for n in (1, 2))])


def table_of(columns):
    cells = {name: columns[name].take(rows) for name, rows in zip(FORMS, ROWS.T, strict=True)}
    return pa.table(cells | {"y": np.linspace(0, 9, len(ROWS))})


def write_csv(table, path):
    with open(path, "w", encoding="utf-8", newline="") as file:
        columns = [
            [c.decode() if isinstance(c, bytes) else c for c in x.to_pylist()] for x in table
        ]
        csv.writer(file).writerows([table.column_names, *zip(*columns, strict=True)])


def write_orc(table, path):
    """ORC has no unsigned integers, and pyarrow writes no dictionaries to it."""
    others = {pa.uint64(): pa.int64(), pa.dictionary(pa.int32(), pa.string()): pa.string()}
    schema = pa.schema((one.name, others.get(one.type, one.type)) for one in table.schema)
    pyarrow.orc.write_table(table.cast(schema), path)


WRITERS = {"csv": write_csv, "parquet": pyarrow.parquet.write_table, "orc": write_orc}


@settings(max_examples=15)
@given(TABLES, TABLES, st.sampled_from([*WRITERS, "estimator"]))
def test_one_table_scores_alike_along_every_route(tmp_path_factory, trained, scored, route):
    folder = tmp_path_factory.mktemp("routes")
    trained, scored, path = table_of(trained), table_of(scored), folder / "model"
    values = QUICK | {"input.categorical": ",".join(CATEGORIES), "validation.rate": 0}
    if route == "estimator":
        frame = trained.to_pandas(types_mapper=pd.ArrowDtype).astype({"amount": object})
        estimator = NNRegressor(settings=values | {"nn.output": path})
        model = estimator.fit(frame.drop(columns="y"), frame["y"]).model_
    else:
        WRITERS[route](trained, folder / "trained")
        model = train(path, TABLE | values | {"input.dir": folder / "trained"})
    expected = model.predict(trained)[:, 0]
    assert len(set(expected[: 1 + len(FORMS)])) == 1 + len(FORMS)
    for suffix, write in WRITERS.items():
        write(scored, file := folder / f"scored.{suffix}")
        outcome = cli("predict", path, file, settings=TABLE)
        assert (outcome.status, outcome.err) == (0, "")
        np.testing.assert_array_equal(pl.read_csv(outcome.out.encode())["prediction"], expected)
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    for rows in (
        scored,
        pl.DataFrame(scored),
        scored.to_pandas(types_mapper=pd.ArrowDtype),
        scored.to_pandas(types_mapper=nullable.get).set_index("town"),
        scored.to_pylist(),
        scored.to_pydict(),
    ):
        np.testing.assert_array_equal(model.predict(rows)[:, 0], expected)
    assert [model.predict(row)[0, 0] for row in scored.to_pylist()] == expected.tolist()


@pytest.mark.parametrize(
    "text", ["1,250", "1e9999", "2024-13-01 00:00", "1_0", "0x10", "1.2.3", "9007199254740993", ""]
)
def test_other_text_is_its_own_plain_spelling(text):
    assert plain_spelling(text) == text


def test_a_spelling_that_fits_two_levels_is_unseen():
    step = Levels("c", ["007", "07", "1.1", "1.10", "true"])
    found = [step.apply_one(text) for text in ("007", "07", "7", "1.1", "1.10", "1.100", "1")]
    assert found == [0, 1, 5, 2, 3, 5, 4]


def train_on(folder, cells, **more):
    labels = np.arange(len(cells)) % 2
    pl.DataFrame({"y": labels, "c": cells, **more}).write_csv(folder / "t.csv")
    given = {"input.dir": folder / "t.csv", "input.categorical": "c", "validation.rate": 0}
    return train(folder / "m", TABLE | QUICK | given)


def test_a_rare_respelling_stays_a_category_of_its_own(tmp_path, caplog):
    model = train_on(tmp_path, ["007", "008"] * 200 + ["7", "9"])
    assert model.encoder.steps[0].levels == ["007", "008", "7"]
    assert "holds both '007' and '7', which stay two categories" in caplog.text


def test_parts_that_widen_a_category_agree_on_its_levels(tmp_path):
    for part, types in enumerate([(pa.decimal128(4, 2), "ms"), (pa.decimal128(9, 4), "ns")]):
        rates = pa.array([Decimal("1.5"), Decimal("2.5")], types[0])
        table = pa.table({"y": [0, 1], "r": rates, "t": pa.array(TIMES, pa.timestamp(types[1]))})
        pyarrow.parquet.write_table(table, tmp_path / f"{part}.parquet")
    found = check({"input.dir": tmp_path, "input.categorical": "r,t"}).json
    assert [column["distinct"] for column in found["columns"]] == [2, 2]


def test_bytes_that_are_no_text_stay_distinct(tmp_path):
    pl.DataFrame({"y": [0, 1], "c": [b"\xf6", b"\xfc"]}).write_parquet(tmp_path / "t")
    given = {"input.dir": tmp_path / "t", "input.categorical": "c", "input.features": "c"}
    assert check(given).json["features"] == [["\\xf6"], ["\\xfc"]]


@pytest.mark.parametrize(("ours", "theirs"), [("false true", "0 1.0"), ("0 1", "FALSE True")])
def test_validation_labels_may_be_spelt_otherwise(tmp_path, ours, theirs):
    def write(name, labels, x):
        (tmp_path / name).write_text("y,x\n" + "{0},-{2}\n{1},{2}\n".format(*labels.split(), x) * 5)

    write("t", ours, 2)
    write("v", theirs, 3)
    given = TABLE | QUICK | {"input.dir": tmp_path / "t", "validation.dir": tmp_path / "v"}
    model = train(tmp_path / "m", given)
    write("v", ours, 3)
    assert model.classes == ours.split()
    assert model.record["history"] == train(tmp_path / "same", given).record["history"]


@pytest.mark.parametrize("suffix", ["onnx", "pmml"])
def test_an_export_takes_the_usual_spellings_and_verify_names_another(tmp_path, suffix):
    train_on(tmp_path, ["007", "true", "1.5", "x"] * 10)

    def verify(*cells):
        pl.DataFrame({"c": cells}).write_csv(tmp_path / "s.csv")
        output = tmp_path / f"m.{suffix}"
        arguments = "--format", suffix, "-o", output, "--verify", tmp_path / "s.csv"
        return cli("export", tmp_path / "m", *arguments)

    refusal = verify("7", "0.7e1")
    assert "takes '0.7e1' in column 'c' for '007'" in refusal.err
    assert verify("007", "7", "7.0", "1", "TRUE", "1.50", "other").status == 0


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_far_too_many_unknown_cells_are_warned_of(tmp_path, monkeypatch, command, is_released):
    if is_released:
        monkeypatch.setattr("nn.data.encode.fit.LevelSummary", int)  # No exact counts are kept.
    train_on(tmp_path, ["web", "pos"] * 50, x=[*range(99), None])

    def warnings(cells, numbers):
        rows = pl.DataFrame({"y": np.arange(len(cells)) % 2, "c": cells, "x": numbers})
        rows.write_csv(tmp_path / "s.csv")
        outcome = cli(command, tmp_path / "m", tmp_path / "s.csv")
        assert outcome.status == 0
        return outcome.err.splitlines()

    assert warnings(["web-1"] * 4, [None] * 4) == [
        "Column c: 4 of 4 cells are unseen categories, against at most 0.0% in training. "
        "One is 'web-1', and the model knows ones like 'web'.",
        "Column x: 4 of 4 cells are missing, against at most 1.0% in training.",
    ]
    assert "Column c: 100 of 400 cells are missing" in warnings([None, *["web"] * 3] * 100, 1)[0]
    assert warnings(["atm"], [None]) == []
    assert warnings(["atm", "app", "web", "pos"], [None, None, 1, 2]) == []
    assert warnings(["atm", *["web"] * 19] * 50, 1) == []


def test_a_long_tail_that_training_had_too_is_no_news(tmp_path):
    train_on(tmp_path, ["web", "pos"] * 100 + [f"shop {n}" for n in range(300)])
    assert cli("predict", tmp_path / "m", tmp_path / "t.csv").err == ""


def test_any_cell_prints_under_an_ascii_locale(tmp_path):
    (tmp_path / "t").write_text("y,größe\n0,Köln\n1,東京\n", "utf-8")
    given = flags(TABLE | {"input.dir": tmp_path / "t", "input.categorical": "auto"})
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [*COMMAND, "check", "/dev/null", *given]
    done = subprocess.run(command, env=os.environ | ascii_only, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert b"K\\xf6ln" in done.stdout


_PIECES = (
    "0 00 1 7 . , - + e E a A ß ss ' \u2019 \uff17 inf inity true False 2024-01-31 T00:00 Z utc"
)
_SPELLINGS = st.lists(st.sampled_from([*_PIECES.split(), " "]), max_size=3).map("".join)


@given(st.lists(_SPELLINGS, max_size=40, unique=True), st.lists(_SPELLINGS, max_size=60))
def test_a_column_of_names_is_found_as_each_name_is(levels, names):
    categories = Categories(levels)
    for cells in (names, names, [*map(str.swapcase, levels)], [f"0{x}" for x in levels]):
        expected = [categories.find(cell, len(levels)) for cell in cells]
        assert categories.find_all(cells).tolist() == expected
