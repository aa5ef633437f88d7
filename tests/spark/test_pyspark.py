"""The PySpark interface, in a session on a real standalone cluster with HDFS as its file system."""

import io
import os
from functools import cache

import numpy as np
import polars as pl
import pytest

import nn
from guagua_py import InputError, configure
from guagua_py.launch.spark.properties import Properties
from nn.evaluation.predictions import predictions, save_predictions
from nn.evaluation.scoring import ScoredTable
from nn.strategies import GradientSum
from nn.training.application import NNApplication
from tests.support.clusters import PATIENT, spark_sandbox
from tests.support.jobs import cli, train, write_table
from tests.support.passes import visit

ON_SPARK = {"launcher": "spark", "worker.number": 3, "input.split.size": 9000, "inline.bytes": 0}
TINY = PATIENT | {"iteration.count": 30, "worker.number": 2, "validation.rate": 0, "nn.bags": 1}


@pytest.fixture(scope="module")
def spark(standalone, hdfs_server):
    from pyspark.sql import SparkSession

    from guagua_py.launch.spark.tasks import spark_context

    sandbox = spark_sandbox()
    properties = sandbox.modest_properties() | {
        "spark.master": standalone.url,
        "spark.app.name": "session",
        "spark.sql.shuffle.partitions": "2",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (sandbox.LOOPBACK | {"HADOOP_CONF_DIR": hdfs_server.conf}).items():
            patch.setenv(name, str(value))
        with spark_context(Properties(properties)) as context, SparkSession(context) as session:
            yield session


@pytest.fixture
def people(spark):
    random = np.random.default_rng(0)
    rows = [
        (number, float(a), None if number % 50 == 0 else float(b), town, int(a + (town == "x") > 0))
        for number, ((a, b), town) in enumerate(
            zip(random.normal(size=(400, 2)), random.choice(["x", "y"], 400).tolist(), strict=True)
        )
    ]
    return spark.createDataFrame(rows, "id int, a double, b double, town string, label int")


def test_free_text_is_learnt_and_scored_on_the_executors(spark, zk):
    from nn.spark import NNEstimator

    def memos(numbers):
        rows = [(f"{['rent for', 'casino chips'][n % 2]} {n}", n % 2) for n in numbers]
        return spark.createDataFrame(rows, "memo string, label int")

    settings = TINY | {"zk.servers": zk, "nn.learning.rate": 0.1, "input.text": "memo"}
    fitted = NNEstimator(inputCols=["memo"], settings=settings).fit(memos(range(200)))
    assert all(x.prediction == x.label for x in fitted.transform(memos(range(300, 340))).collect())


@pytest.mark.parametrize(
    "loss", [{"nn.loss": "poisson", "input.exposure": "years"}, {"nn.quantiles": "0.2,0.8"}]
)
def test_exposure_and_quantiles_reach_the_executors(spark, zk, loss):
    from nn.spark import NNEstimator

    rows = [(n % 7, 1 + n % 3, n % 5) for n in range(200)]
    frame = spark.createDataFrame(rows, "a int, years int, label int")
    settings = TINY | {"zk.servers": zk} | loss
    fitted = NNEstimator(inputCols=["a", "years"], settings=settings).fit(frame)
    found = [row.prediction for row in fitted.transform(frame).collect()]
    expected = fitted.model.predict([row[:2] for row in rows])
    assert fitted.model.encoder.exposure == loss.get("input.exposure")
    assert found == expected.squeeze().tolist()


def test_a_pipeline_fits_transforms_saves_and_loads(people, hdfs, zk):
    from pyspark.ml import Pipeline, PipelineModel
    from pyspark.ml.feature import VectorAssembler

    from nn.spark import NNEstimator

    assembler = VectorAssembler(inputCols=["a", "b"], outputCol="features", handleInvalid="keep")
    settings = TINY | {"zk.servers": zk, "nn.hidden.nodes": 4, "nn.learning.rate": 0.1}
    estimator = NNEstimator(inputCols=["features", "town"], settings=settings)
    Pipeline(stages=[assembler, estimator]).save(hdfs.url("recipe"))
    fitted = Pipeline.load(hdfs.url("recipe")).fit(people)
    fitted.save(f"{hdfs.path}/fitted")
    loaded = PipelineModel.load(f"{hdfs.path}/fitted")
    assert loaded.stages[1].uid == loaded.stages[1].widths.parent == fitted.stages[1].uid
    rows = loaded.transform(people).orderBy("id").collect()

    assert list(rows[0].asDict()) == [*people.columns, "features", "prediction", "probability"]
    assert np.mean([row.prediction == row.label for row in rows]) > 0.9
    raw = [{"features_0": row.a, "features_1": row.b, "town": row.town} for row in rows]
    expected = fitted.stages[1].model.predict(raw)[:, -1]
    np.testing.assert_allclose([row.probability[1] for row in rows], expected, atol=1e-6)
    assert hdfs.client.list(".guagua-staging") == []


def test_text_labels_stay_text_and_regression_adds_no_probability(people, zk):
    from nn.spark import NNEstimator

    settings = TINY | {"zk.servers": zk, "iteration.count": 3, "worker.number": 1}
    towns = NNEstimator(inputCols=["a"], labelCol="town", settings=settings).fit(people)
    assert {row.prediction for row in towns.transform(people).collect()} <= {"x", "y"}
    numbers = NNEstimator(inputCols=["b"], labelCol="a", settings=settings).fit(people)
    assert numbers.transform(people).dtypes[len(people.columns) :] == [("prediction", "double")]
    (row,) = numbers.transform(people.where("id = 1")).collect()
    assert row.prediction == pytest.approx(numbers.model.predict({"b": row.b})[0, 0], abs=1e-6)


def test_identifiers_and_times_score_alike_in_spark_in_any_time_zone(spark, zk):
    from nn.spark import NNEstimator

    rows = spark.range(600, numPartitions=2).selectExpr(
        "concat('m', id % 50) AS shop",
        "timestamp_seconds(1700000000 + 9000 * id) AS time",
        "date_add(date '2020-01-01', int(id % 70)) AS opened",
        "id % 50 + id % 7 AS label",
    )
    settings = TINY | {"zk.servers": zk, "iteration.count": 5, "worker.number": 1}
    fitted = NNEstimator(inputCols=rows.columns[:3], settings=settings).fit(rows)
    assert {"mean(group(shop))", "hour(time)", "gap(time, opened)"} <= {
        *fitted.model.encoder.derived
    }
    numbers = np.arange(600)
    expected = fitted.model.predict(
        {
            "shop": [f"m{n % 50}" for n in numbers],
            "time": 1700000000 + 9000 * numbers,
            "opened": np.datetime64("2020-01-01") + numbers % 70,
        }
    )
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        found = [row[0] for row in fitted.transform(rows).select("prediction").collect()]
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    assert found == expected[:, 0].tolist()


def test_a_typed_category_means_the_same_to_spark_and_in_its_files(spark, zk, hdfs):
    from nn.spark import NNEstimator

    rows = spark.range(48, numPartitions=1).selectExpr(
        "id AS label",
        "nullif(1152921504606846976 + id % 3, 1152921504606846976) AS device",
        "float((id % 4 + 1) / 10) AS tier",
        "id % 5 = 0 AS abroad",
        "decimal(id % 2) + 0.50 AS rate",
        "date_add(date '2024-01-01', int(id % 7)) AS day",
        "timestamp_seconds(1700000000 + 60 * (id % 6)) AS time",
        "if(id < 24, 'a \"b\", c', 'd') AS note",
    )
    inputs = rows.columns[1:]
    settings = TINY | {"zk.servers": zk, "iteration.count": 3, "worker.number": 1}
    settings |= {"input.categorical": inputs, "nn.task": "regression"}
    fitted = NNEstimator(inputCols=inputs, settings=settings).fit(rows)
    levels = {step.column: step.levels for step in fitted.model.encoder.steps}
    assert levels["device"] == ["", str(2**60 + 1), str(2**60 + 2)]
    assert levels["tier"] == ["0.1", "0.2", "0.3", "0.4"]
    expected = [row.prediction for row in fitted.transform(rows).collect()]
    dialect = configure(NNApplication, {"input.delimiter": ",", "input.header": True})
    for kind in ("csv", "parquet", "orc"):
        rows.write.save(hdfs.url(kind), kind, header=True)
        table = ScoredTable(fitted.model, hdfs.url(kind), dialect, False)
        assert pl.concat(predictions(table))["prediction"].to_list() == expected


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "no column 'features'"),
        ({"inputCols": ["a", "label"]}, "is an input, and the label"),
        ({"inputCols": ["a"], "settings": {"worker.numbr": 2}}, "nearest known key"),
        ({"hiddenNodes": 3}, "no parameter hiddenNodes"),
    ],
)
def test_a_wrong_estimator_is_refused(people, params, message):
    from nn.spark import NNEstimator

    with pytest.raises(InputError, match=message):
        NNEstimator(**params).fit(people)


def two_input_sets():
    random = np.random.default_rng(1)
    features = random.normal(size=(6, 2, 20, 3))
    return [nn.MultiDataSet([a, b], [(a[:, 0] > b[:, 0]).astype(float)]) for a, b in features]


NETWORK = nn.Graph(
    [
        nn.Input("left"),
        nn.Input("right"),
        nn.Merge("both", ["left", "right"]),
        nn.Dense("hidden", "both", 4),
        nn.Output("out", "hidden"),
    ]
)


def test_an_rdd_trains_to_the_weights_of_the_same_sets_in_this_process(spark, zk):
    from nn.spark import execute_training

    sets = two_input_sets()
    rdd = spark.sparkContext.parallelize(sets, 2)
    model = execute_training(GradientSum(TINY | {"zk.servers": zk}), NETWORK, rdd)
    expected = GradientSum(TINY).execute_training(NETWORK, [sets[:3], sets[3:]])
    np.testing.assert_allclose(model.weights, expected.weights, atol=1e-4)


@pytest.mark.parametrize(
    ("items", "message"),
    [([], "no examples"), ([1], "not a int"), ([nn.DataSet([1], [1])], "has 2 inputs")],
)
def test_an_rdd_that_does_not_fit_is_refused(spark, items, message):
    from nn.spark import execute_training

    with pytest.raises(InputError, match=message):
        execute_training(GradientSum(TINY), NETWORK, spark.sparkContext.parallelize(items, 1))


def test_an_rdd_is_cut_into_mini_batches_partition_by_partition(spark):
    from nn.spark import mini_batches

    rdd = spark.sparkContext.parallelize([nn.DataSet([n], [n]) for n in range(10)], 2)
    batches = mini_batches(rdd, 3).map(lambda batch: batch.features.ravel().tolist())
    assert batches.collect() == [[0, 1, 2], [3, 4], [5, 6, 7], [8, 9]]


@pytest.fixture
def scored(hdfs, tmp_path):
    """Makes the table to score, from settings, once `tmp_path / "rows"` is as the test wants it."""
    write_table(tmp_path / "rows", rows=3000)
    model = train(tmp_path / "model", {"input.dir": tmp_path / "rows", "iteration.count": 3})

    rows = cache(lambda: hdfs.upload(tmp_path / "rows"))

    def table(values):
        settings = configure(NNApplication, ON_SPARK | values)
        return ScoredTable(model, rows(), settings, False, ["2"])

    return table


@pytest.mark.parametrize(("name", "read"), [("a", pl.read_csv), ("a.parquet", pl.read_parquet)])
def test_predict_writes_the_local_scores_in_parts(spark, hdfs, scored, name, read):
    table = scored({})
    save_predictions(table, hdfs.url(name))
    marker, *parts = hdfs.client.list(f"{hdfs.path}/{name}")
    assert marker == "_SUCCESS" and len(parts) == 3
    frames = []
    for part in parts:
        with hdfs.client.read(f"{hdfs.path}/{name}/{part}") as stream:
            frames.append(read(io.BytesIO(stream.read())))
    alone = predictions(scored({"launcher": "local", "worker.number": 1}))
    np.testing.assert_allclose(pl.concat(frames)["score"], pl.concat(alone)["score"])
    with pytest.raises(InputError, match="already exists"):
        save_predictions(table, hdfs.url(name))


def test_predict_warns_of_the_missing_cells_in_all_parts(spark, hdfs, scored, tmp_path, caplog):
    (tmp_path / "rows").write_text("1|0.5|0.5|0.5|\n" * 2000)
    save_predictions(scored({}), hdfs.url("scores"))
    assert "Column 5: 2,000 of 2,000 cells are missing" in caplog.text


def test_a_failed_predict_names_the_row_and_leaves_no_part(spark, hdfs, scored, tmp_path):
    with (tmp_path / "rows").open("a") as rows:
        rows.write("1|2|oops|4|5\n")
    with pytest.raises(InputError, match=r"line 3001.*oops"):
        save_predictions(scored({}), hdfs.url("scores"))
    assert hdfs.names() == ["rows"]


def test_evaluate_and_check_give_what_one_process_does(spark, hdfs, scored, tmp_path):
    write_table(tmp_path / "more", rows=12_000, seed=1)
    rows, tracker = hdfs.upload(tmp_path / "more"), spark.sparkContext.statusTracker()
    for command in ("evaluate", tmp_path / "model", rows), ("check", os.devnull):
        before = max(tracker.getJobIdsForGroup(), default=-1)
        on_spark, alone = (
            cli(*command, "--json", settings=ON_SPARK | {"input.dir": rows} | values).json
            for values in ({}, {"inline.bytes": 10**9})
        )
        assert on_spark | {"settings": None} == alone | {"settings": None}
        assert on_spark["rows"] == 12_000 and max(tracker.getJobIdsForGroup()) > before


def test_spark_repeats_only_the_task_whose_worker_was_killed(spark, tmp_path):
    seen = visit(tmp_path, {3: ["kill"]}, launcher="spark")
    assert [one.splits[0] for one in seen] == list(range(12))
    assert [file.name for file in tmp_path.glob("*.1")] == ["3.1"]


def test_tasks_prefer_the_hosts_of_their_blocks(spark, scored):
    from guagua_py.launch.spark.launcher import nearest_hosts
    from guagua_py.launch.spark.tasks import _placed
    from guagua_py.passes import byte_ranges

    table = scored({})
    (file,), count = table.source.files, len(table.source.splits)
    ranges = byte_ranges(table.source, [range(2), range(2, count)])
    assert ranges == [[(file.path, 0, 18_000)], [(file.path, 18_000, file.size - 18_000)]]
    hosts = nearest_hosts(table.storage, ranges[1])
    assert hosts == ["127.0.0.1"]
    rdd = _placed(spark.sparkContext, [[], hosts])._jrdd.rdd()
    assert [rdd.preferredLocations(part).mkString() for part in rdd.partitions()] == ["", *hosts]
