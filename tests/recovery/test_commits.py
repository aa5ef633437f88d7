"""What a master writes between its rounds, on local files and in a real object store."""

import threading
import uuid

import pytest

import nn
from guagua_py import InputError, Listener, configure, run_job
from guagua_py.storage import Storage
from tests.support.jobs import cli, train, write_table
from tests.support.processes import Running
from tests.support.release import interrupted_at
from tests.support.services import use_cache_in

SMALL = {"nn.preset": "guagua", "nn.input.nodes": 4, "nn.hidden.nodes": 2, "nn.seed": 1}
DIRECT = {"transport": "direct", "direct.commit.interval": 1}


@pytest.mark.parametrize(
    ("kind", "values"),
    [("commit", DIRECT), ("checkpoint", {"transport": "zookeeper", "checkpoint.interval": 1})],
)
def test_rounds_go_on_while_a_file_is_written(kind, values, tmp_path, monkeypatch):
    write_table(tmp_path / "table")
    values = values | SMALL | {"input.dir": tmp_path / "table", "iteration.count": 200}
    expected = train(
        tmp_path / "expected", values | {"transport": "zookeeper", "checkpoint.interval": 0}
    )
    install, seen, held, went_on = Storage.install, [], [], threading.Event()

    def hold_one_back(storage, staged, path):
        if f".{kind}" in path and seen and not held:
            held.append(len(seen))
            assert went_on.wait(60), "the rounds wait for the write"
        install(storage, staged, path)

    class Counting(Listener):
        def on_iteration(self, iteration, figures):
            seen.append(iteration)
            if held and len(seen) > held[0] + 20:
                went_on.set()

    monkeypatch.setattr(Storage, "install", hold_one_back)
    model = train(tmp_path / "out/model", values, [Counting()])
    assert went_on.is_set() and model.weights.tobytes() == expected.weights.tobytes()
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["model"]


@pytest.mark.parametrize("transport", ["direct", "zookeeper"])
def test_a_large_plan_is_stored_once(transport, tmp_path):
    (table := tmp_path / "table").mkdir()
    for number in range(1000):
        (table / f"part-{uuid.uuid4()}-{uuid.uuid4()}").write_text(f"{number % 2}|{number % 6}\n")
    values = SMALL | {"input.dir": table, "app.id": "job", "iteration.count": 6}
    values |= {"transport": transport, "direct.commit.interval": 0, "nn.input.nodes": 1}
    expected, output = train(tmp_path / "expected", values), tmp_path / "out/model"
    kind, own = interrupted_at(4), {"zk.servers": "memory", "worker.number": 2, "nn.output": output}
    with pytest.raises(KeyboardInterrupt):
        run_job(kind, configure(kind, values | own))
    checkpoint, plan = sorted(output.parent.iterdir())
    assert (checkpoint.suffix, plan.suffix[:6]) == (".checkpoint", ".plan-")
    assert checkpoint.stat().st_size < plan.stat().st_size / 3

    plan.rename(tmp_path / "away")
    with pytest.raises(InputError, match=f"{checkpoint} needs the job's plan, {plan}"):
        train(output, values)
    (tmp_path / "away").rename(plan)
    assert train(output, values).weights.tobytes() == expected.weights.tobytes()
    assert list(output.parent.iterdir()) == [output]


def test_a_job_on_s3_outlasts_its_master_and_its_submitter(settings, job, s3, tmp_path):
    settings |= {"input.dir": s3.upload(settings["input.dir"]), "nn.output": s3.url("model")}
    settings |= {"transport": "direct"}
    with Running(tmp_path, "train", settings | {"direct.commit.interval": 0}) as run:
        run.advance(10)
        run.role("master 1").kill()
        run.advance(10)
    assert "model" not in s3.names(), "the job was killed too late"
    # Another machine has only the key that lies in the store.
    with pytest.MonkeyPatch.context() as patch:
        use_cache_in(tmp_path / "elsewhere", patch)
        saving = ("--zk", settings["zk.servers"], "--save", s3.url("early"))
        assert cli("inspect", "job", *saving).status == 0
    # New servers have no znodes, so the job goes on from its commit file.
    with Running(tmp_path, "train", settings | {"zk.servers": settings["zk.servers"] + "b"}) as run:
        assert "Resuming after iteration" in run.finish()
    expected = nn.formats.model_file.from_bytes(job[1])
    assert nn.load_model(s3.url("model")).weights.tobytes() == expected.weights.tobytes()
    assert s3.names() == ["early", "model", "table"]
