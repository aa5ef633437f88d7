"""Times: their spellings and types, the calendar, and what a model learns from them."""

import datetime as dt
import os
import subprocess
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import nn
from guagua_py import InputError
from nn.data import time_formats
from nn.data.cells import CellRules
from nn.data.encode.kinds.time import Cycle
from nn.data.time_formats import find_formats
from nn.data.times import time_of, to_times
from tests.support.jobs import COMMAND, check, cli, train

NOON, MIDNIGHT = 1_706_702_400, 1_706_659_200  # 31 January 2024
TOKYO = dt.timezone(dt.timedelta(hours=9))
QUICK = {"nn.hidden.nodes": 16, "nn.passes": 15}


@pytest.mark.parametrize(
    ("cell", "pattern", "seconds"),
    [
        *((x, None, NOON) for x in ("2024-01-31 12:00", "2024-01-31T12:00:00Z", "2024/1/31 12:00")),
        *((x, None, NOON) for x in ("2024-01-31t21:00:00+09:00", " 2024-01-31 12:00:00 UTC ")),
        *((x, None, NOON) for x in (NOON, str(NOON), NOON * 10**3, NOON * 10**6, NOON * 10**9)),
        *((x, None, MIDNIGHT) for x in ("2024-01-31", "2024.01.31", 20240131, "20240131")),
        (dt.date(2024, 1, 31), None, MIDNIGHT),
        (dt.datetime(2024, 1, 31, 12), None, NOON),
        (dt.datetime(2024, 1, 31, 21, tzinfo=TOKYO), None, NOON),
        ("2024-01-31 12:00:00.25", None, NOON + 0.25),
        ("2024-01", None, MIDNIGHT - 30 * 86_400),
        ("31/01/2024 12.00", "%d/%m/%Y %H.%M", NOON),
        ("2024-01-31", "%d/%m/%Y", MIDNIGHT),
        (31012024, "%d%m%Y", MIDNIGHT),
        (20240131, "s", 20240131),
        (-5000, "ms", -5),
        *((x, None, np.nan) for x in (None, "", "?", -1, "9999-12-31", dt.date(9999, 12, 31))),
        *((x, None, np.inf) for x in ("31/01/2024", "2024-02-30", "24-01-31", 20240230, "soon")),
        (1e30, None, np.inf),
    ],
)
def test_a_time_is_the_same_in_every_container(cell, pattern, seconds):
    rules = CellRules(["?", "-1", "9999-12-31"], time_format=pattern)
    columns = np.array([cell], object), pl.Series([cell]), pd.Series([cell])
    found = [time_of(rules, cell), *(to_times(column, rules)[0] for column in columns)]
    np.testing.assert_array_equal(found, [seconds] * 4)


@given(st.datetimes())
def test_the_cycles_follow_the_calendar(time):
    seconds = time_of(CellRules(), time.replace(microsecond=0))
    found = {part: Cycle("t", part).apply_one(seconds) for part in ("hour", "weekday", "day")}
    assert found == {"hour": time.hour, "weekday": time.weekday(), "day": time.day}
    if time.month >= 3:
        assert (
            Cycle("t", "season").apply_one(seconds)
            == (time - dt.datetime(time.year, 3, 1)).days // 7
        )


def orders(first_day, days, rows=8000):
    """Risk is high at night, on Sundays and for new accounts, and rises through 2024."""
    random = np.random.default_rng(first_day)
    day, age = first_day + days * random.random(rows), random.exponential(60, rows)
    at = np.datetime64("2024-01-01", "ms") + (day * 86_400).astype("m8[s]")
    risk = 2.0 * (day % 1 < 0.25) + 2 * (day % 7 >= 6) + 2 * (age < 14) + np.minimum(day, 366) / 183
    labels = (random.logistic(size=rows) < risk - 3) * 1
    frame = pl.DataFrame(
        {"y": labels, "at": at, "opened": (at - age.astype("m8[D]")).astype("M8[D]")}
    )
    return frame, risk


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    orders(0, 366)[0].write_parquet(folder / "rows")
    return train(folder / "m", QUICK | {"input.dir": folder / "rows"}), folder


def test_cycles_and_gaps_carry_over_to_later_years(job):
    for first_day in (366, 4000):
        rows, risk = orders(first_day, 90)
        scores = job[0].predict(rows)[:, 0]
        assert roc_auc_score(rows["y"], scores) > roc_auc_score(rows["y"], risk) - 0.02
        assert scores.mean() == pytest.approx(rows["y"].mean(), abs=0.06)


def test_only_cycles_that_recur_and_vary_become_inputs(job):
    cycles = {name for name, step in job[0].encoder.derived.items() if isinstance(step, Cycle)}
    assert cycles == {
        "hour(at)",
        "weekday(at)",
        "day(at)",
        "weekday(opened)",
        "day(opened)",
        "season(opened)",
    }


def test_text_and_numbers_train_the_model_that_typed_times_do(job, tmp_path):
    frame = orders(0, 366)[0].with_columns(pl.col("at").dt.epoch("ms"))
    frame.write_csv(tmp_path / "rows", date_format="%d.%m.%Y", separator=";")
    settings = {"input.dir": tmp_path / "rows", "input.delimiter": ";", "input.header": True}
    settings |= {"input.times": "AT,opened", "input.time.format": "%d.%m.%Y"}
    model = train(tmp_path / "m", QUICK | settings)
    assert model.weights.tobytes() == job[0].weights.tobytes()
    row = {"at": dt.datetime(2025, 1, 1), "opened": "24.12.2024"}
    assert model.predict(row) == job[0].predict(row | {"opened": dt.date(2024, 12, 24)})


def test_no_time_zone_shows_in_a_score(job, tmp_path):
    rows = orders(300, 90, 50)[0]
    zoned = rows.with_columns(pl.col("at").dt.convert_time_zone("America/New_York"))
    zoned.write_parquet(tmp_path / "rows")
    command = [*COMMAND, "predict", job[1] / "m", tmp_path / "rows", "-o", tmp_path / "o.parquet"]
    subprocess.run(command, env=os.environ | {"TZ": "Asia/Kolkata"}, check=True, timeout=60)
    expected = job[0].predict(rows)
    assert pl.read_parquet(tmp_path / "o.parquet")["score"].to_list() == expected[:, 0].tolist()
    for other in (zoned.to_pandas(), zoned.to_dicts(), rows.to_pandas(), rows.to_arrow()):
        assert (job[0].predict(other) == expected).all()
    assert job[0].predict(zoned.row(7, named=True)) == expected[7]


def test_times_are_reported_explained_and_exported(job, tmp_path):
    model, rows = job[1] / "m", job[1] / "rows"
    assert cli("report", model, rows, "-o", tmp_path / "page.html").status == 0
    assert "[2024-02-" in (tmp_path / "page.html").read_text()
    assert ",opened," in cli("predict", model, rows, "--reasons", 1).out
    done = cli("export", model, "--format", "onnx", "-o", tmp_path / "x", "--verify", rows)
    assert "Verified on 8,000 rows" in done.err.replace("8000", "8,000")
    refusal = cli("export", model, "--format", "pmml", "-o", tmp_path / "y").err
    assert "column 'at'" in refusal and "guagua.input.ignore" in refusal


def test_an_estimator_takes_pythons_dates_as_times():
    rows = orders(0, 366, 2000)[0]
    table = pd.DataFrame({"opened": rows["opened"].to_list(), "at": rows["at"].to_pandas()})
    table.loc[0] = None
    fitted = nn.NNClassifier(8, settings={"nn.passes": 20}).fit(table, rows["y"])
    assert [field.kind.name for field in fitted.model_.features] == ["time", "time"]
    assert roc_auc_score(rows["y"], fitted.predict_proba(table)[:, 1]) > 0.75


def test_a_bad_time_is_named_with_a_remedy(job, tmp_path):
    (tmp_path / "rows").write_text("0|2024-01-31\n1|03/04/2O24\n")
    error = check({"input.dir": tmp_path / "rows", "input.times": 2}).err
    assert "line 2, column 2" in error and "guagua.input.time.format" in error
    with pytest.raises(InputError, match="'at' holds 'soon', which is not a time"):
        job[0].predict({"at": "soon", "opened": None})
    assert "input.time.format" in check({"input.dir": tmp_path, "input.time.format": "dd/MM"}).err


def test_amounts_that_now_and_then_look_like_a_month_are_ruled_out_at_a_glance(monkeypatch):
    amounts = Counter(["3.2019", *(f"{n / 7:.4f}" for n in range(500))])
    months = Counter(f"{month}.2019" for month in range(1, 13))
    assert list(find_formats({"x": amounts, "y": months}, CellRules(), [])) == ["y"]
    monkeypatch.delattr(time_formats, "_read")  # Trying every format on a wide table takes minutes.
    assert find_formats({"x": amounts}, CellRules(), []) == {}
