import numpy as np
import polars as pl
import pytest

from nn.data.encode.encoder import Target
from nn.evaluation.comparison import against_validation, result_of
from nn.evaluation.outcomes import Outcomes
from tests.support.jobs import cli, train
from tests.support.payments import QUICK, payments, saved


def dated(year, seed):
    return payments(6000, seed).with_columns(day=pl.date(year, "month", pl.col("id") % 28 + 1))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dated")
    rows = {"input.dir": saved(dated(2023, 0), folder / "old.parquet"), "input.label": "fraud"}
    found = train(folder / "model", QUICK | rows | {"input.features": "x,z,day"})
    return folder / "model", found.record["validation"]


@pytest.mark.parametrize("has_decayed", [False, True])
def test_later_rows_stand_beside_validation_and_their_time_is_no_drift(
    model, tmp_path, has_decayed
):
    frame, (path, validated) = dated(2024, 1), model
    frame = frame.with_columns(x=pl.col("x").reverse()) if has_decayed else frame
    rows, page = saved(frame, tmp_path / "new.parquet"), tmp_path / "page.html"
    found = cli("evaluate", path, rows, "--json").json
    beside = found["validation"]
    assert validated.items() <= beside.items() and list(found["drift"]) == ["x", "z"]
    assert beside["worse"] == ["auc", "log_loss"] * has_decayed
    gap = beside["differences"]["auc"]["difference"]
    assert gap == pytest.approx(found["auc"] - validated["auc"])
    outcome = cli("evaluate", path, rows)
    assert f"against {validated['rows']} validation rows" in outcome.out
    assert cli("report", path, rows, "-o", page).status == 0
    assert "Against validation" in (text := page.read_text()) and "have shifted" not in text
    assert ("clearly worse" in outcome.err) == ("clearly worse" in text) == has_decayed


def test_the_interval_allows_for_the_chance_in_both_sets_of_rows():
    random = np.random.default_rng(0)

    def rows(count):
        return Outcomes(Target("y", "", []), np.zeros(count), random.normal(size=count))

    def result():
        found = against_validation(rows(3000), {"rows": 300, "rmse": rows(300).mean("rmse")})
        return result_of("rmse", found["differences"]["rmse"])

    assert np.mean([result() == "unclear" for _ in range(600)]) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(
    ("classes", "validated", "worse"),
    [
        ([], {"rows": 2, "rmse": 0.01}, []),
        ([], {"rows": 49, "rmse": 0.01}, []),
        ([], {"rows": 50, "rmse": 0.01}, ["rmse"]),
        (["a", "b"], {"rows": 2, "base_rate": 0.5, "auc": 1.0}, []),
        (["a", "b"], {"rows": 500, "base_rate": 0.004, "auc": 1.0}, []),
        (["a", "b"], {"rows": 500, "base_rate": 0.02, "auc": 1.0}, ["auc"]),
    ],
)
def test_a_handful_of_validation_rows_proves_nothing(classes, validated, worse):
    random = np.random.default_rng(0)
    target = Target("y", "binary" if classes else "regression", classes)
    rows = Outcomes.of(target, np.arange(2000.0) % 2, random.random((2000, 1)), None)
    assert against_validation(rows, validated)["worse"] == worse
