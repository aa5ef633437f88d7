"""History on a real standalone cluster with HDFS gives the bits that it gives in one process."""

import io
import os

import numpy as np
import polars as pl
import pytest

import nn
from guagua_py import InputError
from tests.spark.test_pyspark import spark  # noqa: F401
from tests.support.clusters import PATIENT
from tests.support.jobs import cli, train

JOB = {
    "history.entities": "card,shop,card+shop",
    "input.label.known": "known",
    "iteration.count": 20,
    "nn.learning.rate": 0.03,
    "validation.rate": 0,
    "nn.hidden.nodes": 4,
}
TABLE = {"input.label": "fraud", "input.delimiter": ",", "input.header": True}
TABLE |= {"input.times": "time,known"}
ON_SPARK = PATIENT | {"launcher": "spark", "worker.number": 2, "input.split.size": 9000}
pytestmark = pytest.mark.usefixtures("spark")


def payments(rows=1500):
    """Covers 40 days. Some events share their time, some come twice, and some have no card."""
    random = np.random.default_rng(0)
    times = np.datetime64("2024-01-01", "us") + np.sort(random.integers(0, 960, rows)).astype(
        "m8[h]"
    )
    amounts = random.lognormal(3, 1, rows).round(2)
    columns = {
        "card": [f"c{card}" if card else None for card in random.integers(0, 60, rows)],
        "shop": [f"s{shop}" for shop in random.integers(0, 40, rows)],
        "time": times,
        "amount": amounts,
        "known": times + random.integers(0, 4, rows).astype("m8[D]"),
        "fraud": (amounts > random.uniform(20, 60, rows)).astype(int),
    }
    events = pl.DataFrame(columns)[np.sort([*range(rows), *range(0, rows, 100)])]
    return events.with_columns(pl.col("time", "known").dt.replace_time_zone("UTC"))


EVENTS = payments()
EARLIER, LATER = EVENTS[:1100], EVENTS[1100:].with_row_index("n")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    EARLIER.write_csv(folder / "earlier.csv")
    LATER.write_csv(folder / "later.csv")
    train(folder / "model", JOB | TABLE | {"input.dir": folder / "earlier.csv"})
    return folder


def predict(files, hdfs, *arguments):
    later, output = hdfs.upload(files / "later.csv"), hdfs.url("out.parquet")
    return cli("predict", files / "model", later, "-o", output, *arguments, settings=ON_SPARK)


def written(hdfs):
    marker, *parts = hdfs.client.list(f"{hdfs.path}/out.parquet")
    assert marker == "_SUCCESS" and len(parts) == 2
    frames = []
    for part in parts:
        with hdfs.client.read(f"{hdfs.path}/out.parquet/{part}") as stream:
            frames.append(pl.read_parquet(io.BytesIO(stream.read())))
    return pl.concat(frames)


def test_training_gives_the_model_of_threads_and_leaves_no_folder(files, hdfs, zk):
    job = TABLE | {"input.dir": hdfs.upload(files / "earlier.csv")}
    job |= {"nn.output": hdfs.url("model"), "zk.servers": zk}
    outcome = cli("train", os.devnull, settings=JOB | ON_SPARK | job)
    assert outcome.status == 0, outcome.err
    found, expected = nn.load_model(hdfs.url("model")), nn.load_model(files / "model")
    assert found.weights.tobytes() == expected.weights.tobytes()
    assert found.history == expected.history
    assert hdfs.names() == ["earlier.csv", "model"]


def test_predict_gives_the_scores_history_and_reasons_of_one_process(files, hdfs, tmp_path):
    asked = "--history", hdfs.upload(files / "earlier.csv"), "--keep", "n,history", "--reasons", 2
    outcome = predict(files, hdfs, *asked)
    assert outcome.status == 0, outcome.err
    found, model = written(hdfs), nn.load_model(files / "model")
    assert found["score"].to_list() == model.predict(LATER, history=EARLIER)[:, 0].tolist()
    assert found["score"].to_list() != model.predict(LATER, history="none")[:, 0].tolist()
    assert {"n", "reason_2", *model.history.names} < {*found.columns}
    cli("predict", files / "model", files / "later.csv", *asked, "-o", tmp_path / "local.parquet")
    assert found.equals(pl.read_parquet(tmp_path / "local.parquet"))


def test_predict_takes_the_rows_that_it_does_not_score_as_history(files, hdfs):
    outcome = predict(files, hdfs, "--history", "none", "--where", "n >= 100")
    assert outcome.status == 0, outcome.err
    expected = nn.load_model(files / "model").predict(LATER, history="none")[100:, 0]
    assert written(hdfs)["score"].to_list() == expected.tolist()


def test_predict_refuses_rows_without_their_history_and_leaves_nothing(files, hdfs):
    outcome = predict(files, hdfs)
    assert outcome.status == 2 and "--history TABLE" in outcome.err
    assert not [name for name in hdfs.names() if "out" in name]


def test_a_bad_earlier_event_is_named_and_leaves_nothing(files, hdfs, tmp_path):
    (tmp_path / "bad.csv").write_text(EARLIER.write_csv() + "c1,s1,2024-01-20,oops,2024-01-21,0\n")
    outcome = predict(files, hdfs, "--history", hdfs.upload(tmp_path / "bad.csv"))
    assert outcome.status == 2 and "line 1102" in outcome.err and "oops" in outcome.err
    assert not [name for name in hdfs.names() if "out" in name]


@pytest.fixture(scope="module")
def frame(spark):  # noqa: F811
    """Makes a DataFrame. Spark would otherwise join all partitions of so small a shuffle."""
    spark.conf.set("spark.sql.adaptive.coalescePartitions.enabled", "false")
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", "300")
    return lambda rows: spark.sparkContext.parallelize(rows.rows(), 2).toDF(rows.columns)


@pytest.fixture(scope="module")
def fitted(frame, zookeeper_server):
    from nn.spark import NNEstimator

    settings = PATIENT | JOB | {"zk.servers": zookeeper_server.address, "worker.number": 1}
    estimator = NNEstimator(inputCols=EARLIER.columns[:-1], labelCol="fraud", settings=settings)
    return estimator.fit(frame(EARLIER))


def scores(scored):
    return [row.probability[1] for row in sorted(scored.collect(), key=lambda row: row.n)]


@pytest.mark.parametrize("dropped", [(), ("fraud", "known")])
def test_transform_gives_the_scores_of_the_model(fitted, frame, dropped):
    later = LATER.drop(dropped)
    scored = fitted.transform(frame(later), {fitted.history: frame(EARLIER)})
    assert scored.columns == [*later.columns, "prediction", "probability"]
    assert scores(scored) == fitted.model.predict(later, history=EARLIER)[:, 0].tolist()


def test_the_data_frame_is_history_too(fitted, frame):
    events = EVENTS.with_row_index("n")
    assert scores(fitted.transform(frame(events))) == fitted.model.predict(events)[:, 0].tolist()


def test_transform_refuses_rows_without_their_history(fitted, frame):
    with pytest.raises(InputError, match=r"Give the earlier events with transform\(rows, "):
        fitted.transform(frame(LATER))
    with pytest.raises(InputError, match="takes a DataFrame or 'none'"):
        fitted.transform(frame(LATER), {fitted.history: "earlier.csv"})
    with pytest.raises(InputError, match="not the column 'known'"):
        fitted.transform(frame(LATER.drop("known")))
    found = scores(fitted.transform(frame(LATER), {fitted.history: "none"}))
    assert found == fitted.model.predict(LATER, history="none")[:, 0].tolist()
    assert found != fitted.model.predict(LATER, history=EARLIER)[:, 0].tolist()


def test_a_saved_pipeline_holds_no_events_and_passes_other_columns_on(fitted, frame, hdfs):
    from pyspark.ml import PipelineModel
    from pyspark.ml.feature import VectorAssembler

    assembler = VectorAssembler(inputCols=["amount"], outputCol="vector")
    stage = fitted.copy({fitted.history: frame(EARLIER)})
    PipelineModel([assembler, stage]).save(hdfs.url("pipeline"))
    loaded = PipelineModel.load(hdfs.url("pipeline"))
    assert not loaded.stages[1].isSet("history") and stage.isSet("history")
    later = frame(LATER).selectExpr("*", "named_struct('a', 1) AS nested", "rand() AS chance")
    scored = loaded.transform(later, {loaded.stages[1].history: frame(EARLIER)}).cache()
    assert scores(scored) == fitted.model.predict(LATER, history=EARLIER)[:, 0].tolist()
    assert all(x.vector[0] == x.amount and x.nested.a == 1 for x in scored.collect())
