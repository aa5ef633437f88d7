"""Ctrl-C, resuming, `inspect`, `stop` and `clean`."""

import os
import re
import signal

import pytest

import nn
from tests.support.jobs import cli
from tests.support.processes import ENDLESS, Running, wait_until
from tests.support.znodes import log_in_as_owner


@pytest.mark.parametrize(("before", "after"), [("zookeeper", "direct"), ("direct", "zookeeper")])
def test_ctrl_c_leaves_a_checkpoint_that_only_the_same_job_resumes(
    settings, before, after, tmp_path, znodes, assert_unharmed
):
    with Running(
        tmp_path, "train", settings | {"transport": before, "direct.commit.interval": 0}
    ) as run:
        run.advance(20)
        roles = run.process.children()
        run.process.send_signal(signal.SIGINT)
        assert "To resume, add -D guagua.app.id=job" in run.finish(1)
    assert not any(role.is_running() for role in roles)
    assert znodes.get_children("/_guagua") == list((tmp_path / "tmp").iterdir()) == []

    changed = cli("train", "/dev/null", settings=settings | {"nn.seed": 5})
    assert (changed.status, "guagua.nn.seed was 0 and is now 5" in changed.err) == (2, True)
    original = settings["input.dir"].stat()
    settings["input.dir"].touch()
    changed = cli("train", "/dev/null", settings=settings)
    os.utime(settings["input.dir"], ns=(original.st_atime_ns, original.st_mtime_ns))
    assert f"the input {settings['input.dir']} has changed" in changed.err
    assert znodes.get_children("/_guagua") == []

    with Running(tmp_path, "train", settings | {"transport": after}) as run:
        assert "Resuming after iteration" in run.finish()
    assert_unharmed()


def test_ctrl_c_on_a_waiting_role_ends_the_whole_job(settings, tmp_path, znodes):
    with (
        Running(tmp_path, "master", settings) as master,
        Running(tmp_path, "worker", settings, "--id", 1) as worker,
    ):
        wait_until(
            lambda: (
                znodes.exists("/_guagua/job/workers/0/1")
                and znodes.exists("/_guagua/job/state")
                and znodes.exists("/_guagua/job/master_election")
            ),
            "both roles",
        )
        wait_until(
            lambda: znodes.get_children("/_guagua/job/master_election"), "the master's lease"
        )
        worker.process.send_signal(signal.SIGINT)
        worker.finish(1)
        assert "worker-1 was interrupted" in master.finish(1)
    assert znodes.get_children("/_guagua") == list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_private_zookeeper_goes_with_its_job(settings, how, tmp_path):
    del settings["zk.servers"]
    with Running(tmp_path, "train", settings | ENDLESS) as run:
        wait_until(lambda: "Iteration" in run.output, "progress")
        family = run.process.children(recursive=True)
        assert "java" in [process.name() for process in family]
        assert cli(*re.search("guagua-nn (inspect .*)", run.output)[1].split(), "--json").json[
            "workers"
        ] == [1, 2]
        assert cli("inspect", "--json").json == ["job"]
        run.process.send_signal(how)
        wait_until(
            lambda: not any(p.is_running() and p.status() != "zombie" for p in family),
            "the end of every process",
        )
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize("transport", ["zookeeper", "direct"])
def test_inspect_save_and_stop(settings, transport, zk, tmp_path):
    with Running(tmp_path, "train", settings | ENDLESS | {"transport": transport}) as run:
        run.advance(30)
        assert cli("inspect", "--zk", zk, "--json").json == ["job"]
        status = cli("inspect", "job", "--zk", zk, "--json", "--save", tmp_path / "early").json
        assert cli("clean", "--zk", zk).out.split(None, 1) == ["job", "kept: it is running\n"]
        assert (
            "already has a live submitter"
            in cli(
                "train", "/dev/null", settings=settings | ENDLESS | {"zk.session.timeout": 500}
            ).err
        )
        assert cli("stop", "job", "--zk", zk).status == 0
        run.finish()
    assert status["iteration"] >= 30
    assert 0 < status["train_error"] < 2
    assert 0 < status["test_error"] < 2
    assert status["master"]
    assert status["updater"] == {"workers": 2, "accumulatedUpdates": 2}
    early, final = nn.load_model(tmp_path / "early"), nn.load_model(settings["nn.output"])
    assert status["weights"] == early.weights.size == final.weights.size
    assert final.record["best_iteration"] >= early.record["best_iteration"]
    assert cli("inspect", "job", "--zk", zk).status == 2


@pytest.fixture
def dead_job(settings, tmp_path, znodes):
    with Running(tmp_path, "train", settings | {"zk.session.timeout": "2s"}) as run:
        run.advance(10)
    wait_until(
        lambda: (
            cli("inspect", "job", "--zk", settings["zk.servers"], "--json").json["state"]
            == "unattended"
        ),
        "expiry",
    )
    return max(map(int, znodes.get_children("/_guagua/job/master")))


def test_a_rerun_resumes_from_the_znodes(dead_job, settings, assert_unharmed):
    assert (
        f"Resuming after iteration {dead_job}." in cli("train", "/dev/null", settings=settings).err
    )
    assert_unharmed()


def test_clean_removes_our_dead_jobs_and_leaves_javas(dead_job, zk, znodes, tmp_path):
    znodes.ensure_path("/_guagua/java_job/workers/0")
    (tmp_path / "out/.model.job.0123456789ab.staged").touch()
    assert cli("clean", "--zk", zk, settings={"scratch.dir": tmp_path / "tmp"}).status == 0
    assert znodes.get_children("/_guagua") == ["java_job"]
    assert list((tmp_path / "out").iterdir()) == list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize("node", ["master/{}", "state/{}", "plan", "constants"])
def test_a_damaged_znode_is_named(dead_job, settings, znodes, node):
    log_in_as_owner(znodes, settings["nn.output"], "job")
    path = f"/_guagua/job/{node.format(dead_job)}"
    znodes.set(path, znodes.get(path)[0][:-20])
    outcome = cli("train", "/dev/null", settings=settings | {"launcher": "threads"})
    assert outcome.status == 2
    assert path in outcome.err
