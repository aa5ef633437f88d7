"""A disk fills up, or the reader of a command's output leaves."""

import errno
import os
import pwd
import re
import subprocess
import tempfile
from contextlib import contextmanager
from unittest import mock

import pytest

from guagua_py import Listener, configure
from guagua_py.launch.standalone import run_role
from guagua_py.storage.filesystem import LocalFileSystem
from nn.training.application import NNApplication
from tests.support.jobs import COMMAND, ROOT, cli, flags, train, write_table
from tests.support.processes import Running, wait_until

ITERATIONS = 12
MODEL_DRAFT = r"out/\.model\.job\.[0-9a-f]{12}\.staged"
JOB_FILES = r"out/\.model\.(job|checkpoint|commit)\."
FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture(scope="module")
def short_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("short")
    write_table(folder / "table")
    values = {"input.dir": folder / "table", "worker.number": 2, "iteration.count": ITERATIONS}
    train(folder / "model", values)
    return values, (folder / "model").read_bytes()


@pytest.fixture
def values(short_job, tmp_path):
    place = {"app.id": "job", "nn.output": tmp_path / "out/model"}
    return short_job[0] | place | {"launcher": "threads", "zk.servers": "memory"}


@contextmanager
def full_disk(pattern, after=0):
    """Fails the writes to matching paths but the first few, and leaves a part as a disk would."""
    write, matches = LocalFileSystem.write, []

    def failing(system, path, source):
        write(system, path, source)
        matches.extend(re.findall(pattern, path)[:1])
        if re.search(pattern, path) and len(matches) > after:
            raise FULL

    with mock.patch.object(LocalFileSystem, "write", failing):
        yield


def run(values):
    return cli("train", "/dev/null", settings=values)


def assert_resumes(values, short_job, iteration):
    outcome = run(values)
    assert outcome.status == 0, outcome.err
    assert f"Resuming after iteration {iteration}." in outcome.err
    assert values["nn.output"].read_bytes() == short_job[1]
    assert os.listdir(values["nn.output"].parent) == ["model"]


@pytest.mark.parametrize(
    ("servers", "transport", "pattern"),
    [
        ("memory", "zookeeper", MODEL_DRAFT),
        ("memory", "direct", MODEL_DRAFT),
        ("private", "zookeeper", JOB_FILES),
        ("given", "zookeeper", JOB_FILES),
        ("given", "direct", MODEL_DRAFT),
        ("memory", "direct", MODEL_DRAFT + r"|\.checkpoint"),
    ],
)
def test_a_model_that_cannot_be_written_needs_no_second_training(
    values, short_job, zk, fresh_cache, servers, transport, pattern
):
    values |= {"transport": transport, "checkpoint.interval": 0}
    values["zk.servers"] = {"memory": "memory", "private": "", "given": zk}[servers]
    with full_disk(pattern):
        outcome = run(values)
    assert outcome.status == 1
    assert re.search("error: .*No space left.*guagua.app.id=job", outcome.err)
    assert_resumes(values, short_job, ITERATIONS)
    assert os.listdir(fresh_cache / "jobs") == []


def test_roles_of_another_scheduler_resume_after_a_failed_write(
    values, short_job, zk, znodes, tmp_path
):
    values |= {"zk.servers": zk}
    with Running(tmp_path, "master", values) as master:
        wait_until(lambda: "App id" in master.output, "the start")
        values["nn.output"].mkdir()
        with (
            Running(tmp_path, "worker", values, "--id", 1) as first,
            Running(tmp_path, "worker", values, "--id", 2) as second,
        ):
            master.finish(1)
            first.process.wait(400)
            second.process.wait(400)
    assert "guagua.app.id=job" in master.output
    values["nn.output"].rmdir()
    with Running(tmp_path, "master", values | {"recovery.timeout": "3s"}) as master:
        master.finish()  # It needs no worker, since nothing is left to train.
    assert values["nn.output"].read_bytes() == short_job[1]
    assert znodes.get_children("/_guagua") == []


def test_a_commit_that_cannot_be_written_keeps_the_one_before(values, short_job):
    values |= {"transport": "direct", "direct.commit.interval": 0}
    with full_disk(r"\.staged", after=6):  # The first write is the probe of the output.
        assert run(values).status == 1
    assert_resumes(values, short_job, 5)


def test_a_checkpoint_that_cannot_be_written_does_not_stop_the_job(values, short_job):
    with full_disk(r"\.checkpoint"):
        outcome = run(values | {"checkpoint.interval": 1})
    assert (outcome.status, "No checkpoint was written" in outcome.err) == (0, True)
    assert values["nn.output"].read_bytes() == short_job[1]


def test_a_disk_that_is_full_from_the_start_is_not_blamed_on_the_settings(values):
    with full_disk(""):
        assert run(values).status == 1
    with mock.patch.object(tempfile, "mkdtemp", side_effect=FULL):
        outcome = run(values)
    assert (outcome.status, "guagua.scratch.dir" in outcome.err) == (1, True)
    assert run(values | {"scratch.dir": values["input.dir"] / "below a file"}).status == 2


def test_an_exhausted_hdfs_quota_loses_no_training(values, hdfs):
    def quota(*arguments):
        hdfs.server.run("org.apache.hadoop.hdfs.tools.DFSAdmin", *arguments, hdfs.path)

    values |= {"nn.output": hdfs.url("model"), "transport": "zookeeper"}  # So no commit file.
    with mock.patch(
        "nn.cli.training.ProgressDisplay.on_start", lambda *_: quota("-setSpaceQuota", "1")
    ):
        outcome = run(values | {"recovery.timeout": "10s"})
    assert outcome.status == 1
    assert re.search("error: .*quota.*guagua.app.id=job", outcome.err), outcome.err
    quota("-clrSpaceQuota")
    assert f"Resuming after iteration {ITERATIONS}." in run(values).err
    assert hdfs.names() == ["model"]


class Interrupter(Listener):
    def on_iteration(self, iteration, figures):
        if iteration == 3:
            raise KeyboardInterrupt


@pytest.mark.parametrize("found_by", ["registry", "servers", "output"])
def test_clean_finds_a_checkpoint_whose_znodes_are_gone(values, found_by, zk, fresh_cache):
    output = values["nn.output"]
    servers = {"zk.servers": zk} if found_by == "servers" else {}
    endless = {"iteration.count": 10**6, "transport": "zookeeper"}
    with pytest.raises(KeyboardInterrupt):
        train(output, values | servers | endless, [Interrupter()])
    hints = servers
    if found_by == "output":
        next((fresh_cache / "jobs").iterdir()).unlink()
        hints = {"nn.output": output}
    assert ".model.job.checkpoint is kept" in cli("clean", settings=hints).out
    assert cli("clean", "other", "--checkpoints", settings=hints).status == 2
    assert cli("clean", "job", "--checkpoints", settings=hints).out.split() == ["job", "removed"]
    assert os.listdir(output.parent) == os.listdir(fresh_cache / "jobs") == []


def test_clean_spares_a_running_job_that_it_sees_in_no_zookeeper(values):
    class Cleaner(Listener):
        def on_start(self, app_id, servers):
            self.said = cli("clean", "--checkpoints").out

    train(values["nn.output"], values, [cleaner := Cleaner()])
    assert "kept: it is running" in cleaner.said


def test_clean_spares_the_caches_of_a_running_job_with_a_dead_ones_id(values, tmp_path):
    class Cleaner(Listener):
        def on_start(self, app_id, servers):
            cli("clean", settings={"scratch.dir": scratch})
            self.caches = os.listdir(scratch)

    scratch = values["scratch.dir"] = tmp_path / "scratch"
    dead = {"nn.output": tmp_path / "dead", "iteration.count": 10**6, "transport": "zookeeper"}
    with pytest.raises(KeyboardInterrupt):
        train(dead["nn.output"], values | dead, [Interrupter()])
    assert (tmp_path / ".dead.job.checkpoint").exists()
    train(values["nn.output"], values, [cleaner := Cleaner()])
    assert len(cleaner.caches) == 1


@pytest.mark.parametrize("servers", ["memory", ""])
def test_a_user_without_a_home_can_train(values, short_job, servers, monkeypatch, tmp_path):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", mock.Mock(side_effect=KeyError))
    monkeypatch.chdir(tmp_path)
    outcome = run(values | {"zk.servers": servers})
    assert outcome.status == 0, outcome.err
    assert values["nn.output"].read_bytes() == short_job[1]
    assert not (tmp_path / "~").exists()


def test_a_finished_job_leaves_no_note_on_a_workers_machine(values, zk, fresh_cache, tmp_path):
    class Waiter(Listener):
        def on_iteration(self, iteration, figures):
            if iteration == ITERATIONS:  # The worker leaves while the commit file exists.
                worker.finish()

    values |= {"zk.servers": zk, "transport": "direct", "worker.number": 1}
    with (
        Running(tmp_path, "worker", values, "--id", 1) as worker,
        mock.patch.dict(os.environ, XDG_CACHE_HOME=str(tmp_path / "masters")),
    ):
        run_role(NNApplication, configure(NNApplication, values), listeners=[Waiter()])
    assert not list(fresh_cache.glob("jobs/*"))


def run_unread(*arguments, stderr_too=True):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        stderr = pipe if stderr_too else subprocess.PIPE
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(command, stdout=pipe, stderr=stderr, cwd=ROOT, timeout=300)


def test_a_job_goes_on_to_its_model_when_nobody_reads_its_output(values, short_job, zk):
    values |= {"launcher": "local", "zk.servers": zk}
    assert run_unread("train", "/dev/null", *flags(values)).returncode == 0
    assert values["nn.output"].read_bytes() == short_job[1]

    done = run_unread("predict", values["nn.output"], values["input.dir"], stderr_too=False)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("command", ["evaluate", "predict"])
def test_results_that_a_full_disk_swallows_are_a_failure(values, command):
    model = values["input.dir"].with_name("model")
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*COMMAND, command, model, values["input.dir"]],
            stdout=full,
            stderr=subprocess.PIPE,
            cwd=ROOT,
            timeout=300,
        )
    assert (done.returncode, b"No space left" in done.stderr) == (1, True)
