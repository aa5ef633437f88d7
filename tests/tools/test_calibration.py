import numpy as np
import polars as pl
import pytest

import nn
from tests.support.jobs import FIXTURES, cli, train
from tests.support.payments import QUICK, payments, saved


@pytest.fixture
def recent(tmp_path):
    return saved(payments(seed=2, odds=3), tmp_path / "recent.parquet")


def calibrated(model, rows, output):
    outcome = cli("calibrate", model, rows, "-o", output)
    assert outcome.status == 0, outcome.err
    return output


def test_scores_move_to_the_base_rate_and_keep_their_order(trained, recent, tmp_path):
    paths = [trained / "model", calibrated(trained / "model", recent, tmp_path / "new")]
    before, after = (cli("evaluate", path, recent, "--json").json for path in paths)
    assert before["mean_score"] < 0.7 * before["base_rate"]
    assert after["mean_score"] == pytest.approx(after["base_rate"], abs=1e-9)
    assert after["log_loss"] < before["log_loss"]
    assert (after["auc"], after["score_psi"]) == (before["auc"], before["score_psi"])
    old, new = (nn.load_model(path).predict(pl.read_parquet(recent))[:, 0] for path in paths)
    assert (np.diff(new[np.argsort(old)]) >= 0).all()
    assert nn.load_model(paths[1]).predict(pl.read_parquet(recent).row(0, named=True)) == new[0]


def test_a_second_calibration_replaces_the_first(trained, recent, tmp_path):
    later = trained / "new.parquet"
    twice = calibrated(calibrated(trained / "model", recent, tmp_path / "a"), later, tmp_path / "a")
    once = calibrated(trained / "model", later, tmp_path / "b")
    assert nn.load_model(twice).calibration == pytest.approx(nn.load_model(once).calibration)
    assert cli("report", twice, later, "-o", tmp_path / "page").status == 0
    assert "to fit 4,000 rows of new.parquet" in (tmp_path / "page").read_text()


@pytest.mark.parametrize("kind", ["onnx", "pmml", "eg"])
def test_exports_carry_it(trained, recent, tmp_path, kind):
    model = trained / "model"
    if kind == "eg":
        plain = {"input.features": "x,z", "encode.numbers": "zscore", "encode.clip": 0}
        train(
            model := tmp_path / "m", QUICK | plain | {"input.dir": recent, "input.label": "fraud"}
        )
        recent = trained / "new.parquet"
    model = calibrated(model, recent, tmp_path / "new")
    outcome = cli("export", model, "--format", kind, "-o", tmp_path / "out", "--verify", recent)
    assert "Verified on 4000 rows" in outcome.err


def test_what_cannot_be_calibrated_is_refused_and_nothing_is_written(trained, recent, tmp_path):
    good = "--where", "fraud = 0"
    outcome = cli("calibrate", trained / "model", recent, "-o", tmp_path / "out", *good)
    assert outcome.status == 2 and "only one class of fraud" in outcome.err
    amounts = FIXTURES / "formats/70ddab9/regression.safetensors"
    assert "two classes" in cli("calibrate", amounts, recent, "-o", tmp_path / "out").err
    assert not (tmp_path / "out").exists()
