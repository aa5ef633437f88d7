import re

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

import nn
from nn.data.encode.encoder import Target
from nn.evaluation.decisions import costs, cut, rates
from nn.evaluation.outcomes import Outcomes
from tests.support.jobs import cli, train
from tests.support.payments import QUICK, payments, saved

TARGET = Target("y", "binary", ["0", "1"])


@pytest.fixture(scope="module")
def scored(trained):
    frame = pl.read_parquet(trained / "new.parquet")
    return frame.with_columns(score=nn.load_model(trained / "model").predict(frame)[:, 0])


def evaluated(trained, *flags, settings=None):
    paths = trained / "model", trained / "new.parquet"
    return cli("evaluate", *paths, "--json", *flags, settings=settings).json


@pytest.mark.parametrize("weight", [None, "month"])
def test_each_rule_costs_what_its_decisions_do(trained, scored, weight):
    found = evaluated(trained, "--cost", "5,AMOUNT", settings=weight and {"input.weight": weight})
    own = found["weighted"] if weight else found
    cost, weights = own["cost"], scored[weight].to_numpy() if weight else 1
    scores, labels, amounts = scored.select("score", "fraud", "amount").to_numpy().T

    def total(is_flagged):
        return pytest.approx((np.where(is_flagged, 5, labels * amounts) * weights).sum())

    assert cost["total"] == total(scores > cost["threshold"])
    assert cost["total"] == min((total(scores > x) for x in [0, *scores]), key=lambda x: x.expected)
    assert cost["without"] == total(False) and cost["given"]["total"] == total(scores > 0.5)
    assert cost["expected"]["total"] == total(scores * amounts > 5)
    assert cost["low"] < cost["total"] < cost["high"]
    assert [x["total"] for x in cost["curve"]] == [
        total(scores > x["threshold"]) for x in cost["curve"]
    ]
    assert found["threshold"] == cost["threshold"]
    assert own["confusion"][1][1] == ((scores > cost["threshold"]) * labels * weights).sum()


@pytest.mark.parametrize(("prices", "threshold", "total"), [((1, 0), 1, 0), ((1, 9), 0, 4)])
def test_the_best_cut_off_may_flag_nothing_or_all_and_parts_no_tie(prices, threshold, total):
    scores, labels = np.array([[0.9], [0.2], [0.2], [0.2]]), np.array([1.0, 0, 1, 0])
    rows = Outcomes(TARGET, labels, scores[:, 0], costs=np.tile(prices, (4, 1)).astype(float))
    found = costs(rows, 0.5)
    assert (found["threshold"], found["total"]) == (threshold, total)


def test_groups_share_the_cut_off_and_are_set_against_the_best(trained, scored):
    found = evaluated(trained, "--threshold", 0.2, "--by", "channel", "--group", "id")
    is_flagged = pl.col("score") > 0.2
    assert found["accuracy"] == scored.select((is_flagged == pl.col("fraud")).mean()).item()
    assert found["validation"] == evaluated(trained, "--group", "id")["validation"]
    for key, hits in {
        "flag_rate": is_flagged,
        "false_positive_rate": is_flagged.filter(pl.col("fraud") == 0),
        "false_negative_rate": ~is_flagged.filter(pl.col("fraud") == 1),
    }.items():
        counts = scored.group_by("channel").agg(hits=hits.sum(), rows=hits.len())
        for name, count, rows in counts.rows():
            low, high = binomtest(count, rows).proportion_ci(method="wilson")
            ratio = count / rows / (counts["hits"] / counts["rows"]).min()
            expected = {"rows": rows, "value": count / rows, "low": low, "high": high}
            one = found["groups"][name]["rates"][key]
            assert one == pytest.approx(expected | {"ratio": ratio}, abs=0.002)


def test_intervals_hold_for_weighted_rows_that_err_together():
    random, cards = np.random.default_rng(0), np.arange(2000) // 20

    def holds():
        scores = random.random((100, 1))[cards]
        rows = Outcomes.of(TARGET, np.zeros(2000), scores, random.lognormal(size=2000))
        rows = Outcomes(**vars(rows) | {"entities": cards[:, None]})
        found = rates(cut(rows, 0.9))["false_positive_rate"]
        return found["low"] <= 0.1 <= found["high"]

    assert np.mean([holds() for _ in range(400)]) == pytest.approx(0.95, abs=0.035)


def test_a_rate_of_0_has_an_interval_and_one_of_no_rows_no_value():
    found = rates(Outcomes.of(TARGET, np.zeros(100), np.full((100, 1), 0.1), None))
    assert found["flag_rate"]["high"] == pytest.approx(0.037, abs=0.002)
    assert found["false_negative_rate"]["value"] is None


def test_rows_without_labels_have_a_flag_rate_and_no_cost(trained, scored, tmp_path):
    paths = trained / "model", saved(scored.drop("fraud"), tmp_path / "rows.parquet")
    flags = "--cost", "5,amount", "--by", "channel"
    found = cli("evaluate", *paths, *flags, "--json").json
    assert found["cost"] is None
    assert found["rates"]["flag_rate"]["value"] == (scored["score"] > 0.5).mean()
    assert cli("evaluate", *paths, *flags).status == 0
    assert cli("report", *paths, *flags, "-o", tmp_path / "page.html").status == 0


def test_the_text_and_the_page_show_the_rules_and_name_no_rare_group(trained, scored, tmp_path):
    teams = pl.when(pl.col("id") < 5).then(pl.lit("secret")).otherwise("channel")
    paths = trained / "model", saved(scored.with_columns(team=teams), tmp_path / "rows.parquet")
    flags = "--cost", "5,amount", "--by", "team", "--compare", trained / "weak"
    cost = cli("evaluate", *paths, *flags, "--json").json["cost"]
    assert cli("report", *paths, *flags, "-o", tmp_path / "page.html").status == 0
    text, page = cli("evaluate", *paths, *flags).out, (tmp_path / "page.html").read_text()
    for total in (cost["total"], cost["without"], cost["expected"]["total"]):
        assert f"{total:.6g}" in text and f"{total:,.0f}" in page
    assert {"Cost curve", "Errors by team"} <= set(re.findall("<h3>(.*?)</h3>", page))
    assert f"predicted, at a score above {cost['threshold']:.4g}." in page
    assert "ratio to lowest" in text and "secret" not in page


@pytest.mark.parametrize(
    ("flag", "cell", "complaint"),
    [
        ("--threshold=1.5", "1", "from 0 to 1"),
        ("--threshold=nan", "1", "from 0 to 1"),
        ("--cost=5", "1", "REVIEW,MISS"),
        ("--cost=", "1", "REVIEW,MISS"),
        ("--cost=-5,loss", "1", "cannot be negative"),
        ("--cost=5,los", "1", "--cost needs the column 'los'.*Is it 'loss'"),
        ("--cost=5,loss", "-2", "rows.csv, line 4.*the cost -2 is negative"),
        ("--cost=loss,5", None, "rows.csv, line 4.*the cost is missing"),
        ("--cost=5,loss", "much", "rows.csv, line 4.*'much' is not a number"),
        ("--cost=5,channel", "1", "rows.csv, line 2.*is not a number"),
    ],
)
def test_bad_cut_offs_and_costs_are_refused(trained, scored, tmp_path, flag, cell, complaint):
    scored[:4].with_columns(loss=pl.Series(["1", "1", cell, "1"])).write_csv(tmp_path / "rows.csv")
    dialect = {"input.delimiter": ",", "input.header": True}
    outcome = cli("evaluate", trained / "model", tmp_path / "rows.csv", flag, settings=dialect)
    assert outcome.status == 2 and re.search(complaint, outcome.err), outcome.err


def test_an_input_as_a_cost_leaves_the_scores_and_an_amount_has_no_cut_off(tmp_path):
    rows = saved(payments(1000), tmp_path / "rows.parquet")
    settings = QUICK | {"input.dir": rows, "input.features": "x,amount"}
    train(tmp_path / "fraud", settings | {"input.label": "fraud"})
    plain, priced = (
        cli("evaluate", tmp_path / "fraud", rows, "--json", *flags).json["brier"]
        for flags in ((), ("--cost", "amount,amount"))
    )
    assert plain == priced
    train(tmp_path / "z", settings | {"input.label": "z"})
    for flag in ("--threshold=0.5", "--cost=1,2"):
        outcome = cli("evaluate", tmp_path / "z", rows, flag)
        assert outcome.status == 2 and "two classes, but the model predicts a number" in outcome.err
