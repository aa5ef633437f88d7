"""The latest rows of a table may lack cases that have yet to be reported."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import nn
from nn.training.spec.maturity import fading_periods
from tests.support.events import DAY, as_times
from tests.support.jobs import cli, train
from tests.training.test_events import saved

AGE = np.arange(64)[::-1] + 0.5


@pytest.mark.parametrize(
    ("reported", "periods"),
    [
        (np.minimum(AGE / 12, 1), 12),
        (np.clip((AGE - 4) / 6, 0, 1), 10),
        (AGE > 16, 16),
        (1 - np.exp(-AGE / 4), 6),
        (np.exp(-AGE / 40) * np.minimum(AGE / 9, 1), 9),
    ],
    ids=["evenly", "after a wait", "all at once", "with a long tail", "under growth"],
)
def test_a_rate_that_fades_is_found(reported, periods):
    cases = np.random.default_rng(0).poisson(200 * reported)
    assert fading_periods(cases, np.full(64, 10_000)) == pytest.approx(periods, abs=1)


@pytest.mark.parametrize(
    "rate",
    [AGE * 0, AGE * 0 + 1, np.exp(AGE / 40), np.where(AGE < 7, 0.2, 1), 1.05 - np.cos(AGE / 4)],
    ids=["no cases", "steady", "declining", "a lower level", "seasons"],
)
def test_other_falls_are_real(rate):
    assert not fading_periods(np.random.default_rng(0).poisson(200 * rate), np.full(64, 10_000))


def extract(rows=20_000):
    """Returns rows whose cases are reported within the last fifth's span, and their true risks."""
    random, place = np.random.default_rng(0), np.arange(rows) / rows
    risk = 1 / (1 + np.exp(3 - (x := random.normal(size=rows))))
    y = random.random(rows) < risk * np.minimum((1 - place) / 0.2, 1)
    return pl.DataFrame({"y": y * 1, "x": x, "ts": as_times(place * 300 * DAY)}), risk


def in_future(rows):
    return rows.with_columns(ts=datetime(2030, 1, 1))


@pytest.mark.parametrize(
    "settings", [{}, {"validation.rate": 0}, {"nn.strategy": "gradient_sum"}, {"nn.lanes": 2}]
)
def test_scores_keep_the_level_of_the_complete_labels(settings, tmp_path):
    rows, risk = extract()
    settings = saved(rows, tmp_path) | settings | {"nn.output": tmp_path / "m"}
    done = cli("train", "/dev/null", settings=settings | {"zk.servers": "memory"})
    model = nn.load_model(tmp_path / "m")
    assert model.predict(in_future(rows)).mean() == pytest.approx(risk.mean(), rel=0.15)
    end = datetime.fromtimestamp(model.record["hold_out"]["end"], UTC).replace(tzinfo=None)
    left_out = (rows["ts"] >= end).sum()
    assert left_out == pytest.approx(4000, rel=0.2)
    assert f"the {left_out:,} rows from {end:%Y-%m-%d}" in done.err
    assert "guagua.input.label.complete=true" in done.err
    if "validation.rate" not in settings:
        assert model.record["validation"]["rows"] == pytest.approx(1600, rel=0.15)


def test_labels_that_are_said_to_be_complete_are_followed(tmp_path):
    rows, risk = extract()
    model = train(tmp_path / "m", saved(rows, tmp_path) | {"input.label.complete": True})
    assert model.record["hold_out"]["end"] is None
    assert model.predict(in_future(rows)).mean() < 0.6 * risk.mean()
