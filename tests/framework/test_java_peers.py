"""Our roles beside Java's: the recorded traces, and Guagua's released core."""

import json
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import nn
from guagua_py.coordination.store import Create, Delete
from guagua_py.coordination.store.zookeeper import ZooKeeperStore
from guagua_py.launch.private_zookeeper import resolve_jars
from nn.formats import encog
from tests.support.jobs import FIXTURES, cli, train, write_table
from tests.support.processes import Running
from tests.support.services import require

TRACES = FIXTURES / "guagua/traces"


def trace(name):
    return json.loads((TRACES / f"{name}.json").read_text())


def save_network(path, sizes, weights):
    path.write_bytes(encog.to_bytes(encog.plain_model(sizes, [("sigmoid", ())] * 2, weights)))


@pytest.fixture
def changes():
    """Every change that a session of ours commits to the real ZooKeeper."""
    seen, commit = [], ZooKeeperStore.commit

    def recording(store, batch):
        commit(store, batch)
        seen.extend(batch)

    with mock.patch.object(ZooKeeperStore, "commit", recording):
        yield seen


def assert_javas_znodes(changes, recorded):
    """Under `master` and `workers`: the same nodes of the same lengths, and all deleted again."""
    javas = tuple(f"/_guagua/{recorded['app_id']}/{name}" for name in ("master/", "workers/"))
    created = {
        c.path: c.data and len(c.data)
        for c in changes
        if isinstance(c, Create) and c.path.startswith(javas)
    }
    events = [e for e in recorded["events"] if (e["op"], e.get("result")) == ("create", "ok")]
    assert created == {e["path"]: e["length"] for e in events if e["path"].startswith(javas)}
    assert {c.path for c in changes if isinstance(c, Delete)} >= created.keys()


def replaying(recorded, zk):
    config = {key.removeprefix("guagua."): value for key, value in recorded["config"].items()}
    return config | {
        "nn.preset": "guagua",
        "app.id": recorded["app_id"],
        "zk.servers": zk,
        "launcher": "threads",
    }


def test_the_recorded_job_gives_its_payloads_and_its_model(zk, changes, tmp_path):
    recorded = trace("basic")
    payloads = {
        e["path"]: bytes.fromhex(e["hex"])
        for e in recorded["events"]
        if e["op"] == "create" and e.get("hex")
    }
    for part in ("train", "test"):
        (tmp_path / part).mkdir()
        for worker, rows in recorded["rows"].items():
            table = np.hstack([rows[f"{part}_ideals"], rows[f"{part}_inputs"]])
            np.savetxt(tmp_path / part / worker, table, "%s", "|")
    first = nn.NNParams.from_bytes(payloads["/_guagua/job_101/master/1"])
    save_network(tmp_path / "first.eg", recorded["layers"], first.weights)
    inputs = {
        "input.dir": tmp_path / "train",
        "validation.dir": tmp_path / "test",
        "nn.init.model": tmp_path / "first.eg",
    }
    model = train(tmp_path / "model.eg", replaying(recorded, zk) | inputs)

    assert_javas_znodes(changes, recorded)
    ours = {change.path: change.data for change in changes if isinstance(change, Create)}
    assert len(payloads) == 9
    for path, expected in payloads.items():
        mine, javas = (nn.NNParams.from_bytes(data) for data in (ours[path], expected))
        for field in ("halt", "train_error", "test_error", "train_size", "weights", "gradients"):
            assert getattr(mine, field) == pytest.approx(getattr(javas, field), abs=1e-12, rel=0)
    assert model.weights == pytest.approx(
        nn.load_model(TRACES / "basic.eg").weights, abs=1e-12, rel=0
    )


def test_the_recorded_chunks(zk, changes, tmp_path):
    write_table(tmp_path / "table", rows=6, features=400)
    train(tmp_path / "model", replaying(trace("chunked"), zk) | {"input.dir": tmp_path / "table"})
    assert_javas_znodes(changes, trace("chunked"))


def test_inspect_reads_a_job_that_java_wrote(zk, znodes, tmp_path):
    for event in trace("basic")["events"]:
        if (event["op"], event.get("result")) == ("create", "ok") and "workers/4/" not in event[
            "path"
        ]:
            znodes.create(event["path"], bytes.fromhex(event["hex"]) if event.get("hex") else None)
    shape = {"nn.input.nodes": 4, "nn.hidden.nodes": 3}
    status = cli(
        "inspect", "job_101", "--zk", zk, "--json", "--save", tmp_path / "m.eg", settings=shape
    ).json
    assert (status["iteration"], status["weights"], status["workers"]) == (3, 19, [1, 2])
    assert (
        nn.load_model(tmp_path / "m.eg").weights.tolist()
        == nn.load_model(TRACES / "basic.eg").weights.tolist()
    )


def test_rows_as_ragged_as_guaguas_sample_train(tmp_path):
    (tmp_path / "a.txt").write_text(
        "\n".join(
            "|".join([str(n % 2), *["0.5"] * extra]) for n, extra in enumerate([101, 101, 152, 105])
        )
    )
    settings = {
        "input.dir": tmp_path / "a.txt",
        "nn.preset": "guagua",
        "input.extra.columns": "ignore",
        "validation.rate": 0,
    }
    assert train(tmp_path / "model.eg", settings).weights.size == 205


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    require("mvn", "Java 17 and Maven (for ZooKeeper and HDFS)")
    classes = tmp_path_factory.mktemp("classes")
    # The ZooKeeper client that Guagua names cannot connect on a current Java.
    jars = resolve_jars(["ml.shifu:guagua-core:0.7.7", "org.apache.zookeeper:zookeeper:3.8.4"])
    source = Path(__file__).with_name("java") / "Peer.java"
    subprocess.run(
        [require("javac", "a JDK"), "-cp", f"{jars}/*", "-d", classes, source], check=True
    )
    return ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{classes}:{jars}/*", "Peer"]


@pytest.mark.parametrize(
    ("hidden", "serializer"),
    [(3, "GZIPBytableSerializer"), (4, "Bzip2BytableSerializer"), (22_000, "BytableSerializer")],
)
@pytest.mark.parametrize("java_role", ["master", "worker"])
def test_a_mixed_job_ends_with_our_weights(
    java, java_role, hidden, serializer, zk, znodes, tmp_path
):
    (tmp_path / "rows").mkdir()
    for part in (1, 2):
        write_table(tmp_path / f"rows/{part}", rows=20, seed=part)
    weights = np.random.default_rng(0).normal(0, 1 / hidden, 6 * hidden + 1).round(12)
    save_network(tmp_path / "first.eg", [4, hidden, 1], weights)
    np.savetxt(tmp_path / "weights", [weights], delimiter="|")
    shared = {
        "worker.number": 2,
        "iteration.count": 4,
        "nn.hidden.nodes": hidden,
        "nn.learning.rate": 0.001,
    }
    shared |= {
        f"{role}.io.serializer": f"ml.shifu.guagua.io.{serializer}" for role in ("master", "worker")
    }
    ours = {
        "nn.preset": "guagua",
        "nn.algorithm": "B",
        "input.dir": tmp_path / "rows",
        "validation.rate": 0,
        "nn.init.model": tmp_path / "first.eg",
    }
    expected = train(tmp_path / "expected", shared | ours).weights

    shared |= {"zk.servers": zk, "app.id": "mixed", "coordinator.sleep.unit": 20}
    ours |= shared | {"nn.output": tmp_path / "model"}
    keys = [
        *(f"guagua.{key}={value}" for key, value in shared.items()),
        f"weights={tmp_path}/weights",
        f"rows={tmp_path}/rows/2",
    ]
    third = ("worker", ours, "--id", 2) if java_role == "master" else ("master", ours)
    with Running(tmp_path, "worker", ours, "--id", 1) as worker, Running(tmp_path, *third) as other:
        peer = subprocess.run(
            [*java, java_role, "0" if java_role == "master" else "2", *keys],
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert peer.returncode == 0, peer.stderr
        worker.finish()
        other.finish()
    if java_role == "master":
        actual = json.loads(next(line for line in peer.stdout.splitlines() if line.startswith("[")))
    else:
        actual = nn.load_model(tmp_path / "model").weights
    assert abs(expected - weights).max() > 1e-5
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)
    assert znodes.get_children("/_guagua") == []
