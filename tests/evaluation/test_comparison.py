from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import nn
from nn.data.encode.encoder import Target
from nn.evaluation.comparison import compare, result_of
from nn.evaluation.outcomes import Outcomes
from tests.support.jobs import cli
from tests.support.payments import payments, saved


def against(trained, frame, tmp_path, *more, settings=None):
    path = saved(frame, tmp_path / "rows.parquet")
    return cli("evaluate", trained / "model", path, "--json", *more, settings=settings).json


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("classes", [["0", "1"], []])
def test_an_interval_is_as_wide_as_the_difference_varies_between_samples(classes, is_weighted):
    random, target = np.random.default_rng(0), Target("y", "", classes)

    def sample():
        x, first, second = random.normal(size=(3, 2000))
        labels = (random.random(2000) < 1 / (1 + np.exp(2 - 2 * x))) * 1.0 if classes else x / 9
        weights = random.uniform(0.2, 3, 2000) if is_weighted else None
        scores = (1 / (1 + np.exp(2 - 2 * x - noise)) for noise in (first / 2, second))
        found = compare(
            *(Outcomes.of(target, labels, s[:, None], weights) for s in scores), 0.1, ""
        )
        return found["weighted" if is_weighted else "figures"]

    samples = [sample() for _ in range(300)]
    assert list(samples[0]) == (
        ["auc", "catch_rate", "log_loss", "brier"] if classes else ["rmse", "mae"]
    )
    for metric in samples[0]:
        gaps, highs = np.transpose(
            [[one[metric][k] for k in ("difference", "high")] for one in samples]
        )
        assert (highs - gaps).mean() == pytest.approx(1.96 * gaps.std(), rel=0.15), metric


@pytest.mark.parametrize("customers", [4, 60])
def test_an_interval_holds_the_truth_when_each_customers_rows_err_together(customers):
    random, owners = np.random.default_rng(0), np.arange(1200) % customers
    blank = Outcomes(Target("y", "", []), np.zeros(1200), np.zeros(1200), entities=owners[:, None])

    def result():  # Neither side is better.
        errors = 5 + random.normal(size=(2, customers))[:, owners] + random.normal(size=(2, 1200))
        found = compare(*(replace(blank, scores=one) for one in errors), 0.1, "")
        return result_of("mae", found["figures"]["mae"])

    assert np.mean([result() == "unclear" for _ in range(600)]) == pytest.approx(0.95, abs=0.03)


def test_intervals_follow_the_models_identifiers_or_the_given_group(trained, tmp_path):
    once = payments(400, seed=1).with_columns(shop=pl.format("s{}", "id"))
    repeated = pl.concat([once] * 25).with_columns(key=pl.row_index(), blank=None)

    def width(frame, *more):
        found = against(trained, frame, tmp_path, "--champion", "old", *more)["champion"]
        assert found["entities"] == list(more[1:] or ["shop"])
        return found["figures"]["auc"]["high"] - found["figures"]["auc"]["low"]

    usual = width(once)
    assert [width(repeated), width(repeated, "--group", "id")] == pytest.approx([usual] * 2, 0.02)
    for alone in ("key", "blank"):
        assert width(repeated, "--group", alone) == pytest.approx(usual / 5, 0.05)


def test_the_swap_set_is_what_each_side_catches_alone_by_count_and_weight(trained, tmp_path):
    frame = payments(seed=1)
    more = "--champion", "old", "--review-rate", 0.1
    found = against(trained, frame, tmp_path, *more, settings={"input.weight": "amount"})[
        "champion"
    ]
    frame = frame.with_columns(new=nn.load_model(trained / "model").predict(frame)[:, 0])
    ours, theirs = (pl.col(name).rank(descending=True) <= 400 for name in ("new", "old"))
    sets = {"both": ours & theirs, "only_model": ours & ~theirs, "only_other": theirs & ~ours}
    for name, condition in sets.items():
        rows = frame.filter(condition)
        caught = rows.filter(fraud=1)
        expected = {
            "rows": rows.height,
            "caught": caught.height,
            "caught_weight": caught["amount"].sum(),
        }
        assert found["swap_set"][name] == pytest.approx(expected)
    for key, weights in (("figures", None), ("weighted", frame["amount"])):
        auc = metrics.roc_auc_score(frame["fraud"], frame["old"], sample_weight=weights)
        assert found[key]["auc"]["other"] == pytest.approx(auc) and found[key]["auc"]["low"] > 0


def test_points_that_fall_with_risk_are_reversed_and_compared_by_rank_alone(trained, tmp_path):
    frame = payments(seed=1).with_columns(points=850 - 500 * pl.col("old"))
    plain, points = (
        against(trained, frame, tmp_path, "--champion", c)["champion"] for c in ("old", "points")
    )
    assert (plain["is_reversed"], points["is_reversed"]) == (False, True)
    assert points["figures"] == {key: plain["figures"][key] for key in ("auc", "catch_rate")}


def test_rows_without_the_champions_score_are_left_out_of_both_sides(trained, tmp_path):
    frame = payments(seed=1)
    holed = frame.with_columns(pl.when(pl.col("id") < 900).then("old"))
    found, cut = (
        against(trained, rows, tmp_path, "--champion", "old") for rows in (holed, frame[:900])
    )
    assert found["champion"] == cut["champion"] and found["rows"] == 4000


def test_a_second_model_with_other_columns_is_paired_in_the_json_and_the_report(trained, tmp_path):
    rows, weak, page = payments(150_000, seed=1), trained / "weak", tmp_path / "page.html"
    found = against(trained, rows, tmp_path, "--compare", weak)["compare"]
    alone = cli("evaluate", weak, tmp_path / "rows.parquet", "--json").json
    assert found["rows"] == 150_000
    for metric in ("auc", "log_loss", "brier"):
        assert found["figures"][metric]["other"] == pytest.approx(alone[metric])
    more = "--compare", weak, "--champion", "old", "--by", "channel"
    assert "better" in cli("evaluate", trained / "model", trained / "new.parquet", *more).out
    assert cli("report", trained / "model", trained / "new.parquet", "-o", page, *more).status == 0
    for text in ("Against old", "Against weak", "Only weak", "By channel", "Score PSI", "Brier"):
        assert text in page.read_text()


def test_models_that_skip_different_rows_are_not_paired_wrongly(trained, tmp_path):
    frame = payments(seed=1).with_columns(x=pl.when(pl.col("id") > 0).then("x").otherwise(np.inf))
    more = "--compare", trained / "weak"
    found = against(trained, frame, tmp_path, *more, settings={"input.bad.rows": 1})["compare"]
    assert (found["rows"], found["figures"]["auc"]["difference"]) == (0, None)
