import signal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from nn.data.read.text import TextReader
from nn.tools import study
from nn.tools.study.parts import even_starts
from tests.support.jobs import cli
from tests.support.payments import QUICK, ROLES, configuration, payments, saved
from tests.support.processes import Running, wait_until


@pytest.fixture
def conf(tmp_path):
    rows = {"input.dir": saved(payments(), tmp_path / "rows.parquet")}
    return configuration(
        tmp_path / "job", QUICK | ROLES | rows | {"scratch.dir": tmp_path / "work"}
    )


def folded(conf, *more, settings=None):
    output = conf.with_name("scores.parquet")
    arguments = "--folds", 3, "--json", "-o", output, "--keep", "id,customer,month"
    found = cli("cross-validate", conf, *arguments, *more, settings=settings).json
    return found, pl.read_parquet(output)


def test_folds_are_stratified_and_the_figures_are_those_of_the_out_of_fold_scores(conf):
    found, scores = folded(conf)
    assert scores.columns == ["id", "customer", "month", "fraud", "fold", "prediction", "score"]
    assert scores["id"].to_list() == list(range(4000))
    for number, fold in enumerate(found["folds"], 1):
        own = scores.filter(fold=number)
        assert fold["auc"] == pytest.approx(roc_auc_score(own["fraud"] == "1", own["score"]))
        assert abs(fold["base_rate"] * fold["rows"] - payments()["fraud"].sum() / 3) < 1
    aucs = [fold["auc"] for fold in found["folds"]]
    assert (found["mean"]["auc"], found["std"]["auc"]) == pytest.approx(
        (np.mean(aucs), np.std(aucs, ddof=1))
    )
    assert min(aucs) > 0.75
    assert list(conf.with_name("work").iterdir()) == []
    assert folded(conf, settings={"worker.number": 1})[0] == found


def test_a_group_stays_in_one_fold_so_that_its_labels_cannot_leak(conf):
    frame = payments().with_columns(fraud=pl.col("customer").hash(1) % 2)
    saved(frame, conf.with_name("rows.parquet"))
    settings = {"input.features": "customer,z", "input.categorical": "customer"}
    found, scores = folded(conf, "--group", "customer", settings=settings)
    assert scores.group_by("customer").agg(pl.n_unique("fold"))["fold"].max() == 1
    assert all(abs(fold["rows"] - 4000 / 3) < 40 for fold in found["folds"])
    assert [fold["unseen"]["customer"] for fold in found["folds"]] == [1, 1, 1]
    assert found["mean"]["auc"] < 0.6 < 0.99 < folded(conf, settings=settings)[0]["mean"]["auc"]


def test_a_fold_in_time_knows_only_earlier_rows(conf):
    period = ((pl.col("month") - 1) // 3).alias("period")
    flipped = pl.when(period == 3).then(1 - pl.col("fraud")).otherwise("fraud")
    before = folded(conf, "--time", "month")
    saved(payments().with_columns(fraud=flipped), conf.with_name("rows.parquet"))
    found, scores = folded(conf, "--time", "month")
    assert scores.select((pl.col("fold").fill_null(0) == period).all()).item()
    assert scores["score"].is_null().equals(scores["fold"].is_null())
    assert scores["score"].equals(before[1]["score"])
    assert found["folds"][2]["auc"] == pytest.approx(1 - before[0]["folds"][2]["auc"])


def test_folds_follow_the_event_time_that_a_job_would_choose(conf):
    days = {"born": pl.date(1930 + pl.col("id") % 70, 1, 1), "day": pl.date(2024, "month", 1)}
    frame = payments().with_columns(**days)
    frame = frame.with_columns(day=pl.when(pl.col("id") % 50 > 0).then("day"))
    saved(frame, conf.with_name("rows.parquet"))
    found, scores = folded(conf)
    periods = pl.when((pl.col("id") % 50 > 0) & (pl.col("month") > 3)).then(
        (pl.col("month") - 1) // 3
    )
    assert scores["fold"].to_list() == scores.select(periods).to_series().to_list()
    assert all(list(fold["drift"]) == ["x", "z", "channel", "shop"] for fold in found["folds"])
    assert found == folded(conf, "--time", "day")[0]
    assert folded(conf, "--time", "none")[1]["fold"].null_count() == 0
    few = cli("cross-validate", conf, "--json", settings={"input.where": "month < 5"}).json
    assert len(few["folds"]) == 3


@pytest.mark.parametrize("first", [18_010_001, 10**11 - 2000, 10**15])
def test_any_rising_numbers_order_the_folds(conf, first):
    saved(payments().with_columns(turn=pl.col("id") + first), conf.with_name("rows.parquet"))
    folds = folded(conf, "--time", "turn")[1]["fold"].fill_null(0)
    assert folds.to_list() == (np.arange(4000) // 1000).tolist()


@pytest.mark.parametrize("known", ["known", "400"])
def test_a_fold_trains_on_no_label_that_was_not_yet_known(conf, known):
    def scores(flipped):
        fraud = pl.when(flipped).then(1 - pl.col("fraud")).otherwise("fraud")
        frame = payments().with_columns(known=pl.col("id") + 400, fraud=fraud)
        saved(frame, conf.with_name("rows.parquet"))
        return folded(conf, "--time", "id", settings={"input.label.known": known})[1]

    before = scores(pl.lit(False))
    start = before.filter(fold=3)["id"].min()
    assert scores(pl.col("id") >= start - 400)["score"].equals(before["score"])
    assert not scores(pl.col("id") == start - 401)["score"].equals(before["score"])


@pytest.mark.parametrize(
    ("group", "share"), [(pl.col("customer"), 0.22), (pl.col("id") // 9, 0.73)]
)
def test_folds_in_time_measure_later_rows_of_other_groups(conf, group, share):
    frame = payments().with_columns(customer=group, fraud=group.hash(1) % 2)
    saved(frame, conf.with_name("rows.parquet"))
    settings = {"input.features": "customer,z", "input.categorical": "customer"}
    found, scores = folded(conf, "--time", "id", "--group", "customer", settings=settings)
    scores = scores.drop_nulls("fold")
    assert scores["fold"].to_list() == (scores["id"] // 1000).to_list()
    assert scores.group_by("customer").agg(pl.n_unique("fold"))["fold"].max() == 1
    assert [fold["unseen"]["customer"] for fold in found["folds"]] == [1, 1, 1]
    assert len(scores) > share * 4000


@pytest.mark.parametrize("features", ["x,z,channel", "x,z,channel,id"])
def test_copies_of_a_row_stay_in_one_fold_whatever_their_keys(conf, features):
    once = payments(1500).with_columns(customer="id")
    frame = pl.concat([once, *[once.filter(fraud=1)] * 4]).with_columns(id=pl.row_index())
    saved(frame, conf.with_name("rows.parquet"))
    found, scores = folded(conf, settings={"input.features": features})
    assert scores.group_by("customer").agg(pl.n_unique("fold"))["fold"].max() == 1
    assert np.ptp([fold["base_rate"] for fold in found["folds"]]) < 0.005


def test_rows_that_merely_coincide_are_in_every_fold(conf):
    scores = folded(conf, settings={"input.features": "channel,month"})[1]
    assert scores.group_by("month", "fraud").agg(pl.n_unique("fold"))["fold"].min() == 3


def test_a_study_runs_beside_its_twin_and_removes_what_an_earlier_run_left(conf, monkeypatch):
    run_job, work, found = study.run_job, conf.with_name("work"), []

    def run_study():
        return cli("cross-validate", conf, "--folds", 2, "--json", settings={"worker.number": 1})

    def interrupted(*_):
        raise KeyboardInterrupt

    def with_twin(*arguments):
        monkeypatch.setattr(study, "run_job", run_job)
        found.append(run_study().json)
        return run_job(*arguments)

    for rows in (1000, 2000):
        saved(payments(rows), conf.with_name("rows.parquet"))
        monkeypatch.setattr(study, "run_job", interrupted)
        assert run_study().status and len(list(work.iterdir())) == 1
    assert "guagua-study" in cli("clean").out and not list(work.iterdir())
    monkeypatch.setattr(study, "run_job", with_twin)
    assert [run_study().json] == found and not list(work.iterdir())


def test_text_is_parsed_once_and_gives_the_folds_of_parquet(conf, monkeypatch):
    frame = payments().with_columns(pl.col("x", "z").round(3), day=pl.date(2024, "month", 1))
    saved(frame, conf.with_name("rows.parquet"))
    frame.write_csv(text := conf.with_name("rows.csv"), separator=";", decimal_comma=True)
    reads, read = [], TextReader.read
    monkeypatch.setattr(TextReader, "read", lambda *given: reads.append(1) or read(*given))
    shared = {"input.features": "x,z,channel,day", "input.weight": "amount", "input.positive": 0}
    dialect = {"input.delimiter": ";", "input.decimal": ",", "input.header": True}
    settings = shared | dialect | {"input.dir": text, "input.times": "day"}
    found = folded(conf, "--time", "day", settings=settings)[0]
    assert len(reads) == 2  # The first is the sample that settles the format of the times.
    assert found == folded(conf, "--time", "day", settings=shared)[0]
    assert found["folds"][0]["classes"] == ["1", "0"] and found["mean"]["weighted"]["auc"] > 0.7


@pytest.mark.parametrize("label", ["amount", "channel", "fraud,amount"])
def test_other_labels_get_a_table(conf, label):
    outcome = cli(
        "cross-validate", conf, "--folds", 2, settings={"input.label": label, "input.features": "x"}
    )
    assert outcome.status == 0, outcome.err
    assert outcome.out.count("\nmean ") == len(label.split(",")) and "Fold 2/2" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--folds", 1], "--folds is 1"),
        (["--group", "custmer"], "--group needs the column 'custmer'"),
        (["--group", "channel"], "only 3 values of channel, so a part would be empty"),
        (["-D", "guagua.input.where=id < 4"], "only 4 rows"),
        (["--time", "channel"], "row 1, column channel"),
        (["--time", "month", "--folds", 12], "only 12 values of month"),
        (["--time", "month", "--group", "channel"], "too few values of channel"),
        (["--time", "month", "-D", "guagua.input.label.known=11"], "too few labels were known"),
        (["--keep", "id"], "-o"),
        (["-D", "guagua.input.where=id < 0"], "no good data rows"),
    ],
)
def test_a_wrong_request_is_explained_and_leaves_nothing(conf, arguments, message):
    outcome = cli("cross-validate", conf, *arguments)
    assert outcome.status == 2 and message in outcome.err
    assert list(conf.parent.glob("work/*")) == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_command_resumes_to_the_same_figures(conf, stop):
    settings = {"nn.passes": 40, "stop.patience": 0}
    arguments = "--folds", 6, "--json"
    with Running(conf.parent, "cross-validate", settings, *arguments, conf=conf) as run:
        wait_until(lambda: "trained" in run.output, "the first fold")
        run.process.send_signal(stop)
        assert run.process.wait(60) != 0
    resumed, whole = (cli("cross-validate", conf, *arguments, settings=settings) for _ in range(2))
    assert resumed.json == whole.json
    assert 0 < resumed.err.count("trained") < whole.err.count("trained") == 6


@pytest.mark.parametrize("store", ["hdfs", "s3"])
def test_the_jobs_run_as_processes_on_a_store_and_zookeeper(conf, store, zk, request):
    folder = request.getfixturevalue(store)
    rows = folder.upload(conf.with_name("rows.parquet"))
    settings = {"input.dir": rows, "nn.output": folder.url("model"), "zk.servers": zk}
    outcome = cli("cross-validate", conf, "--folds", 2, "--json", settings=settings)
    assert f"into {folder.url('.model')}" in outcome.err and folder.names() == ["rows.parquet"]
    assert outcome.json == cli("cross-validate", conf, "--folds", 2, "--json").json


@given(st.lists(st.integers(0, 12), min_size=1, max_size=60), st.integers(2, 8))
def test_no_part_is_empty_while_there_are_values_enough(values, count):
    parts = np.searchsorted(even_starts(np.array(values), count), values, "right")
    assert set(parts) == set(range(min(count, len(set(values)))))
