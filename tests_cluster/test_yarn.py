"""The Spark launcher on real YARN, from the packed environment."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.clusters import (
    LETTER,
    Submission,
    files_holding,
    letter_on,
    local_weights,
    role_process,
    same_bytes,
    spark_sandbox,
)
from tests.support.jobs import ROOT, cli

TRAIN = ["train", "conf/letter.properties"]
PASSWORD = "not-for-yarn-to-show"
pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("packed") / "environment.tar.gz"
    outcome = cli("pack", "-o", path)
    assert outcome.status == 0, outcome.err
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def yarn(tmp_path_factory, hdfs_server):
    spark_sandbox()
    from sandbox.yarn import Yarn

    cluster = Yarn(tmp_path_factory.mktemp("yarn"), hdfs_server)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture
def submit(yarn, archive, hdfs, zk, tmp_path):
    def start(mode, settings, **properties):
        from sandbox.yarn import QUEUE

        sandbox = spark_sandbox()
        properties = (
            sandbox.modest_properties()
            | {
                "spark.master": "yarn",
                "spark.submit.deployMode": mode,
                "spark.yarn.queue": QUEUE,
                "spark.executor.cores": 3,
                "spark.yarn.jars": f"local:{sandbox.spark_home()}/jars/*",  # Saves an upload.
            }
            | properties
        )
        settings = {"zk.servers": zk, "environment.archive": archive} | settings
        variables = {"HADOOP_CONF_DIR": str(yarn.conf), "GUAGUA_ZK_SECRET": f"alice:{PASSWORD}"}
        return Submission(tmp_path, TRAIN, settings, properties, variables)

    return start


def test_the_archive_holds_its_own_interpreter_libraries_and_kernel(archive, tmp_path):
    subprocess.run(["tar", "xzf", archive], cwd=tmp_path, check=True)
    script = (
        "import bz2, ctypes, lzma, ssl, hdfs, kazoo.client, polars, pyarrow.parquet, zmq, nn.cli\n"
        "import importlib.util, nn.training.application, sys\n"
        "print(importlib.util.find_spec('nn.kernels._fused').origin, *sys.path[1:])\n"
        "print(open('/proc/self/maps').read())"
    )
    paths = subprocess.check_output(
        ["bin/python", "-c", script], cwd=tmp_path, env={"PATH": "/usr/bin:/bin"}, text=True
    )
    assert all(path.startswith(str(tmp_path)) for path in paths.splitlines()[0].split())
    assert str(ROOT) + "/" not in paths and f"{sys.base_prefix}/lib/python" not in paths
    assert f"{tmp_path}/native/libssl" in paths or "libssl" not in paths


def test_a_standalone_cluster_runs_the_archive_too(archive, zk, tmp_path):
    sandbox = spark_sandbox()
    (nodes := tmp_path / "spark").mkdir()
    spark = sandbox.Standalone(nodes, cores=3)
    settings = LETTER | {"zk.servers": zk, "environment.archive": archive}
    properties = sandbox.modest_properties() | {"spark.master": spark.url}
    try:
        spark.start()
        with Submission(
            tmp_path, TRAIN, settings | {"nn.output": tmp_path / "m"}, properties
        ) as job:
            worker = job.until(lambda: role_process(nodes, "worker 1 1"))
            interpreter = Path(os.readlink(f"/proc/{worker}/exe"))
            status, _, err = job.outcome()
    finally:
        spark.stop()
    assert status == 0 and interpreter.is_relative_to(nodes), err


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_letter_trains_to_the_local_launchers_bytes(
    mode, submit, archive, yarn, hdfs, zk, tmp_path
):
    settings = letter_on(f"hdfs://{hdfs.path}", hdfs.upload) | {"app.id": mode}
    if mode == "cluster":
        settings["environment.archive"] = hdfs.upload(archive)
    with submit(mode, settings) as job:
        worker = job.until(lambda: role_process(yarn.folder, "worker 1 1"))
        interpreter = Path(os.readlink(f"/proc/{worker}/exe"))
        status, _, err = job.outcome()
    assert status == 0 and "Iteration 800/800" in err, err
    assert interpreter.is_relative_to(yarn.folder)
    assert same_bytes(settings["nn.output"], local_weights(tmp_path, zk + "/local"))
    report = yarn.applications()[f"guagua {mode}"]
    assert report["finalStatus"] == "SUCCEEDED" and report["queue"].endswith("models")
    assert not files_holding(yarn.folder / "logs", PASSWORD) and PASSWORD not in err


def test_ctrl_c_kills_an_application_whose_driver_is_on_the_cluster(submit, yarn, hdfs):
    settings = letter_on(f"hdfs://{hdfs.path}", hdfs.upload)
    with submit("cluster", settings | {"app.id": "halted", "iteration.count": 10**6}) as job:
        job.await_progress()
        job.process.send_signal(signal.SIGINT)
        status, _, err = job.outcome()
    assert status == 1 and err.endswith("Interrupted.\n"), err
    assert yarn.applications()["guagua halted"]["state"] == "KILLED"
    assert ".model.safetensors.halted.checkpoint" in hdfs.names()
    assert not hdfs.client.list(".sparkStaging")  # It held the secret.


def test_ctrl_c_ends_an_application_that_is_still_in_the_queue(submit, yarn, hdfs):
    settings = letter_on(f"hdfs://{hdfs.path}", hdfs.upload) | {"app.id": "queued"}
    with yarn.node_paused(), submit("client", settings) as job:
        job.until(lambda: yarn.applications().get("guagua queued", {}).get("state") == "ACCEPTED")
        job.process.send_signal(signal.SIGINT)
        status, _, err = job.outcome()
    assert status == 1 and err.endswith("Interrupted.\n"), err
    assert yarn.applications()["guagua queued"]["state"] == "KILLED"


def test_a_driver_on_the_cluster_reports_too_few_slots(submit, hdfs):
    settings = letter_on(f"hdfs://{hdfs.path}", hdfs.upload)
    with submit("cluster", settings | {"worker.number": 30, "slots.timeout": 1}) as job:
        status, _, err = job.outcome()
    assert status == 2 and "needs 31 Spark tasks at once, but only" in err, err


def test_an_unknown_queue_is_named(submit, hdfs):
    settings = letter_on(f"hdfs://{hdfs.path}", hdfs.upload)
    with submit("cluster", settings, **{"spark.yarn.queue": "nowhere"}) as job:
        status, _, err = job.outcome()
    assert status == 1 and "unknown queue: nowhere" in err.splitlines()[-1], err
