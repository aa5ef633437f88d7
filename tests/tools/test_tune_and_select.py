import numpy as np
import polars as pl
import pytest

from guagua_py.errors import MachineError
from nn.tools import study
from nn.tools.tuning import SearchSpace
from tests.support.jobs import cli, train
from tests.support.payments import QUICK, ROLES, configuration, payments, saved


@pytest.fixture
def conf(tmp_path):
    rows = {"input.dir": saved(payments(), tmp_path / "rows.parquet")}
    return configuration(
        tmp_path / "job", QUICK | ROLES | rows | {"scratch.dir": tmp_path / "work"}
    )


def tuned(conf, *more, settings=None):
    return cli("tune", conf, "-o", conf.with_name("best"), "--json", *more, settings=settings)


def test_tune_finds_a_gain_on_unused_rows_and_writes_a_job(conf):
    # So short a job is far from done, and a higher rate must help it.
    found = tuned(conf, "--trials", 10, settings={"nn.passes": 2, "nn.dropout": 0.1}).json
    assert len(found["trials"]) == 10 and found["trials"][0]["settings"] == {}
    assert found["best"] == min(found["trials"], key=lambda one: one["value"] or 9)["settings"]
    assert found["gain"] > 0 and found["test"]["figures"]["log_loss"]["high"] < 0
    assert found["test"]["rows"] == 800
    tried = {key for one in found["trials"] for key in one["settings"]}
    assert not tried & {"nn.dropout", "nn.hidden.nodes", "nn.passes"}
    model = train(conf.with_name("model"), {}, conf=conf.with_name("best"))
    expected = found["best"] | {"nn.passes": 2}
    assert {key: model.settings[key] for key in expected} == expected
    assert conf.with_name("best").read_text().startswith("# Ours.")


def test_the_search_never_sees_the_labels_that_measure_it(conf):
    before = tuned(conf, "--trials", 3, "--time", "id").json
    flipped = pl.when(pl.col("id") >= 3200).then(1 - pl.col("fraud")).otherwise("fraud")
    saved(payments().with_columns(fraud=flipped), conf.with_name("rows.parquet"))
    after = tuned(conf, "--trials", 3, "--time", "id").json
    assert after["trials"] == before["trials"]
    assert (
        after["test"]["figures"]["auc"]["model"]
        < 0.3
        < 0.7
        < before["test"]["figures"]["auc"]["model"]
    )


def test_poor_trials_are_pruned_and_a_rerun_trains_only_what_is_left(conf, monkeypatch):
    more, settings = ("--trials", 11), {"nn.passes": 60, "stop.metric": "auc"}
    whole = tuned(conf, *more, settings=settings).json
    assert any(one["is_pruned"] for one in whole["trials"])
    assert whole["tested"] == max(whole["trials"], key=lambda one: one["value"] or 0)["settings"]
    started, run_job = [], study.run_job

    def failing_once(*arguments):
        started.append(1)
        if len(started) == 10:
            raise MachineError("The machine is gone.")
        return run_job(*arguments)

    monkeypatch.setattr(study, "run_job", failing_once)
    assert "run the same command again" in tuned(conf, *more, settings=settings).err
    assert tuned(conf, *more, settings=settings).json == whole
    assert len(started) <= 11 + 2 + 2  # The trials, the last two jobs, and the broken pair.


def test_settings_that_test_worse_are_not_written(conf):
    # The search prefers what learns more, and the last rows contradict all that it learnt.
    flipped = pl.when(pl.col("id") >= 3200).then(1 - pl.col("fraud")).otherwise("fraud")
    saved(payments().with_columns(fraud=flipped), conf.with_name("rows.parquet"))
    more = "--trials", 8, "--time", "id", "--group", "customer"
    found = tuned(conf, *more, settings={"nn.passes": 4}).json
    assert found["tested"] and found["gain"] < 0 and found["best"] == {}
    assert found["test"]["entities"] == ["customer"]
    written = conf.with_name("best").read_text()
    assert "learning.rate" not in written and "guagua.input.event.time=id" in written


def test_a_trial_that_diverges_is_passed_over(conf, monkeypatch):
    settings = SearchSpace.settings

    def reckless(space, choice):
        values = settings(space, choice)
        return values and values | {"nn.learning.rate": 1e30}

    monkeypatch.setattr(SearchSpace, "settings", reckless)
    outcome = tuned(conf, "--trials", 3)
    assert outcome.err.count(": diverged") == 2 and outcome.json["best"] == {}
    assert [one["value"] is None for one in outcome.json["trials"]] == [False, True, True]


def test_a_budget_of_time_ends_the_search_and_the_defaults_remain(conf):
    outcome = cli("tune", conf, "-o", conf.with_name("best"), "--budget", "1ms")
    assert "No trial did better" in outcome.out and "Trial 2" not in outcome.err


def test_an_output_that_would_destroy_an_input_is_refused(conf):
    for output in (conf, conf.with_name("rows.parquet")):
        assert cli("tune", conf, "-o", output).status == 2
        assert cli("select", conf, "--count", 1, "-o", output).status == 2


@pytest.mark.parametrize("task", ["classes", "amount"])
@pytest.mark.slow
def test_select_finds_columns_that_act_alone_or_in_pairs_and_drops_copies(tmp_path, task):
    random = np.random.default_rng(0)
    x, kinds = random.normal(size=(200, 6000)), random.integers(0, 4, (3, 6000))
    value = x[3] + x[50] ** 2 + 2 * x[80] * x[120] + 3 * (kinds[0] == kinds[1]) + x[199] / 4
    columns = {f"x{n}": x[n] for n in range(199)} | {"constant": np.ones(6000)}
    columns |= {f"k{n}": np.array(list("abcd"))[kinds[n]] for n in range(3)}
    columns |= {"x3 again": np.exp(x[3]), "x80 again": x[80] + x[0] / 20}
    columns["k0 again"] = np.array(list("zyxw"))[kinds[0]]
    frame = pl.DataFrame(columns | {"y": value if task == "amount" else value > 1.5})
    values = {"input.dir": saved(frame, tmp_path / "rows.parquet"), "input.label": "y"}
    conf = configuration(tmp_path / "job", values | {"input.categorical": "auto", "nn.bags": 1})
    found = cli("select", conf, "--count", 6, "-o", tmp_path / "out", "--json").json
    names = {name.removesuffix(" again") for name in found["features"]}
    assert names == {"x3", "x50", "x80", "x120", "k0", "k1"}
    assert {name.removesuffix(" again") for name in found["copies"]} == {"x3", "x80", "k0"}
    model = train(tmp_path / "model", {"nn.passes": 1}, conf=tmp_path / "out")
    assert model.feature_names == found["features"]


def test_select_drops_an_identifier_that_hurts_on_later_rows_and_keeps_one_that_helps(conf):
    frame, random = payments(8000), np.random.default_rng(1)
    shops, customers = random.normal(size=(2, 400)) * 1.5
    turned = np.where(frame["id"] < 6400, 1, -1) * shops[frame["shop"].str.slice(1).cast(int)]
    fraud = frame["x"] + turned + customers[frame["customer"]] + random.logistic(size=8000) > 0
    saved(frame.with_columns(fraud=fraud), conf.with_name("rows.parquet"))
    settings = {"input.features": "x,shop,customer", "input.categorical": "shop,customer"}
    for count in (2, 3):
        more = "--count", count, "--time", "id", "-o", conf.with_name("out"), "--json"
        assert {*cli("select", conf, *more, settings=settings).json["features"]} == {
            "x",
            "customer",
        }


def test_names_may_hold_any_separator(conf):
    frame = payments().with_columns(pl.col("fraud").replace_strict({0: "no, ok", 1: "a|{b"}))
    saved(frame.select("fraud", "z", pl.col("x").alias("x, raw")), conf.with_name("rows.parquet"))
    settings = {
        "input.features": '"x, raw",z',
        "input.categorical": "auto",
        "input.positive": "a|{b",
    }
    cli("select", conf, "--count", 1, "-o", conf.with_name("out"), settings=settings)
    assert train(conf.with_name("model"), {}, conf=conf.with_name("out")).feature_names == [
        "x, raw"
    ]
    found = cli("cross-validate", conf, "--folds", 2, "--json", settings=settings).json
    assert found["folds"][0]["classes"] == ["no, ok", "a|{b"]


def test_select_keeps_the_constraints_of_the_columns_that_stay(conf):
    output, settings = conf.with_name("out"), {"nn.monotone": "x:+,z:-"}
    outcome = cli("select", conf, "--count", 2, "-o", output, settings=settings)
    assert [line.split()[0] for line in outcome.out.splitlines()[1:3]] == ["x", "channel"]
    assert train(conf.with_name("model"), {}, conf=output).record["monotone"] == {"x": 1}
