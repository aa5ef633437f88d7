"""The Spark launcher on a real standalone cluster, with real ZooKeeper and HDFS."""

import json
import os
import signal
from contextlib import suppress

import polars as pl
import psutil
import pytest
from kazoo.exceptions import NoAuthError

import nn
from tests.support.clusters import (
    Submission,
    executor_of,
    files_holding,
    letter_on,
    local_weights,
    processes_under,
    role_process,
    same_bytes,
    spark_sandbox,
)
from tests.support.jobs import cli, train, write_table
from tests.support.partitioned import FRAME, write_partitioned

TRAIN = ["train", "conf/letter.properties"]
PASSWORD = "not-for-spark-to-show"


def test_a_killed_executor_changes_no_byte_and_the_secret_shows_nowhere(
    standalone, on_standalone, hdfs, zk, znodes, tmp_path
):
    settings = letter_on(f"hdfs://{hdfs.path}", hdfs.upload) | {"zk.servers": zk, "app.id": "hit"}
    nodes, events = standalone.work.parent, tmp_path / "events"
    events.mkdir()
    # The event log holds all that Spark's pages show.
    properties = on_standalone | {
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": events.as_uri(),
    }
    secret = {"GUAGUA_ZK_SECRET": f"alice:{PASSWORD}"}
    with Submission(tmp_path, TRAIN, settings, properties, secret) as job:
        job.await_progress()
        worker = role_process(nodes, "worker 1 1")
        os.kill(worker, signal.SIGSTOP)  # So that the job cannot end while we look around.
        commands = processes_under(nodes).values()
        with pytest.raises(NoAuthError):
            znodes.get_children("/_guagua/hit")
        os.kill(executor_of(worker), signal.SIGKILL)
        job.until(lambda: role_process(nodes, "worker 1 2"))
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGCONT)
        status, _, err = job.outcome()

    assert status == 0, err
    assert "Spark lost a task" in err and "Iteration 800/800" in err
    assert sum("ExecutorBackend" in command for command in commands) == 2
    assert hdfs.names() == ["model.safetensors", "train.csv.gz"]
    assert same_bytes(settings["nn.output"], local_weights(tmp_path, zk + "/local"))
    assert files_holding(events, "guagua hit")
    assert not files_holding(tmp_path, PASSWORD) + files_holding(standalone.work, PASSWORD)
    assert not any(PASSWORD in command for command in commands)


def test_the_default_job_gives_the_weights_of_one_local_worker(on_standalone, hdfs, zk, tmp_path):
    write_table(tmp_path / "rows", rows=2000)
    local = train(tmp_path / "local", {"input.dir": tmp_path / "rows", "worker.number": 1})
    job = {"input.dir": hdfs.upload(tmp_path / "rows"), "nn.output": hdfs.url("model")}
    job |= {"zk.servers": zk, "worker.number": 2}
    with Submission(tmp_path, ["train", os.devnull], job, on_standalone) as submission:
        status, _, err = submission.outcome()
    assert status == 0, err
    assert same_bytes(job["nn.output"], local.weights)


def test_tasks_reach_s3_with_the_submitters_credentials(on_standalone, s3, zk, tmp_path):
    write_table(tmp_path / "rows")
    job = {"input.dir": tmp_path / "rows", "iteration.count": 5, "worker.number": 1}
    local = train(tmp_path / "local", job)
    job |= {"input.dir": s3.upload(tmp_path / "rows"), "nn.output": s3.url("model")}
    # The nodes have wrong credentials of their own, so they can ask nobody else for any.
    theirs = s3.server.variables | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    on_standalone |= {f"spark.executorEnv.{name}": text for name, text in theirs.items()}
    with Submission(
        tmp_path, ["train", os.devnull], job | {"zk.servers": zk}, on_standalone
    ) as run:
        status, _, err = run.outcome()
    assert status == 0, err
    assert same_bytes(job["nn.output"], local.weights)


def test_cross_validation_gives_the_local_figures(on_standalone, hdfs, zk, tmp_path):
    write_table(tmp_path / "rows", rows=2000)
    folds = ["cross-validate", os.devnull, "--folds", "2", "--json"]
    local = cli(*folds, settings={"input.dir": tmp_path / "rows", "nn.passes": 5})
    job = {"input.dir": hdfs.upload(tmp_path / "rows"), "nn.output": hdfs.url("model")}
    job |= {"zk.servers": zk, "worker.number": 2, "nn.passes": 5}
    with Submission(tmp_path, folds, job, on_standalone) as submission:
        status, out, err = submission.outcome()
    assert status == 0, err
    assert json.loads(out) == local.json and hdfs.names() == ["rows"]


def test_a_partitioned_table_on_hdfs_is_filtered_as_a_local_one(on_standalone, hdfs, zk, tmp_path):
    job = write_partitioned(tmp_path / "table", "orc")
    job |= {"input.where": "month <= 9 and n > 4", "validation.where": "month = 10"}
    job |= {"input.features": "n,region", "input.categorical": "region", "worker.number": 2}
    local = train(tmp_path / "local", job)
    table, model = hdfs.upload(tmp_path / "table"), f"hdfs:{hdfs.path}/model"
    job |= {"input.dir": table, "nn.output": model, "zk.servers": zk}
    scoring = ["predict", model, table, "--where", "month = 11 and n <> 100", "--keep", "n,month"]
    for command, settings in (["train", os.devnull], job), ([*scoring, "-o", tmp_path / "out"], {}):
        with Submission(tmp_path, command, settings, on_standalone) as submission:
            status, _, err = submission.outcome()
        assert status == 0, err
    assert nn.load_model(model).weights.tobytes() == local.weights.tobytes()
    scores = pl.read_csv(tmp_path / "out/*.csv").sort("n")
    assert scores.select("n", "month").rows() == [(n, 11) for n in range(101, 110)]
    assert scores["score"].to_list() == local.predict(FRAME[101:110])[:, 0].tolist()


def test_ctrl_c_cancels_the_application_and_leaves_a_checkpoint(
    standalone, on_standalone, zk, znodes, tmp_path
):
    settings = {"zk.servers": zk, "app.id": "halted", "nn.output": tmp_path / "model"}
    settings |= {"iteration.count": 10**6, "nn.hidden.nodes": 8, "validation.rate": 0}
    with Submission(tmp_path, TRAIN, settings | {"worker.number": 1}, on_standalone) as job:
        job.await_progress()
        assert standalone.applications()["guagua halted"] == "RUNNING"
        job.process.send_signal(signal.SIGINT)
        status, _, err = job.outcome()
    assert status == 1 and err.endswith("Interrupted.\n"), err
    assert standalone.applications()["guagua halted"] == "FINISHED"
    assert (tmp_path / ".model.halted.checkpoint").exists()
    assert znodes.get_children("/_guagua") == []


def test_a_cluster_with_too_few_slots_is_named(standalone, on_standalone, zk, tmp_path):
    settings = {"zk.servers": zk, "worker.number": 9, "slots.timeout": 1000}
    with Submission(
        tmp_path, TRAIN, settings | {"nn.output": tmp_path / "m"}, on_standalone
    ) as job:
        status, _, err = job.outcome()
    assert status == 2 and "needs 10 Spark tasks at once, but only" in err, err
    assert "RUNNING" not in standalone.applications().values()


@pytest.fixture
def in_local_mode(tmp_path, zk):
    """Runs a job on a table whose last row is bad, with no master named."""
    write_table(tmp_path / "table", rows=60_000)
    with (tmp_path / "table").open("a") as table:
        table.write("1|2|oops|4|5\n")
    usual = {"input.dir": tmp_path / "table", "nn.output": tmp_path / "m", "zk.servers": zk}
    usual |= {"worker.number": 1, "iteration.count": 3}

    def run(settings, properties):
        properties = spark_sandbox().modest_properties() | properties
        with Submission(tmp_path, ["train", os.devnull], usual | settings, properties) as job:
            return job.outcome()

    return run


def test_a_workers_own_error_reaches_the_submitter(in_local_mode):
    status, _, err = in_local_mode({}, {})
    assert status == 2, err
    assert "line 60001" in err.splitlines()[-1] and "oops" in err.splitlines()[-1]


def test_a_workers_warning_reaches_the_submitter(in_local_mode):
    status, _, err = in_local_mode({"input.bad.rows": 1}, {})
    # In local mode the executor's own log is this one too.
    assert status == 0 and err.count("line 60001") == 2, err


def test_nodes_without_this_python_are_told_to_pack(in_local_mode, tmp_path):
    status, _, err = in_local_mode({}, {"spark.pyspark.python": tmp_path / "absent"})
    assert status == 2 and "Run guagua-nn pack" in err.splitlines()[-1], err


def test_each_role_sees_only_the_gpu_of_its_task(standalone, on_standalone, zk, tmp_path):
    write_table(tmp_path / "table")
    settings = {"input.dir": tmp_path / "table", "nn.output": tmp_path / "model", "zk.servers": zk}
    settings |= {"worker.number": 2, "iteration.count": 10**6, "stop.patience": 0}
    gpus = {"spark.executor.resource.gpu.amount": 2, "spark.task.resource.gpu.amount": 1}
    with Submission(tmp_path, ["train", "/dev/null"], settings, on_standalone | gpus) as job:
        job.await_progress()
        seen = {
            psutil.Process(role_process(standalone.work.parent, role)).environ()[
                "CUDA_VISIBLE_DEVICES"
            ]
            for role in ("master 1", "worker 1", "worker 2")
        }
    assert len(seen) == 3 and seen < set(spark_sandbox().GPUS)
