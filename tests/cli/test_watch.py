import contextlib
import io
import json
import os
import pty
import subprocess
from itertools import count
from types import SimpleNamespace

import pytest
from rich.console import Console

from guagua_py import GuaguaError, configure
from guagua_py.config import read_options
from guagua_py.coordination.protocol.job import JobOptions
from nn.cli import watch
from nn.cli.watch import dashboard
from nn.training.application import NNApplication
from tests.support.jobs import COMMAND, cli, flags, write_table


def status(iteration, state="running", **more):
    return {
        "state": state,
        "iteration": iteration,
        "iterations": 100,
        "train_error": 0.5,
        "test_error": 0.25,
        "best_iteration": None,
        "worker_states": {1: "reported", 2: "computing"},
    } | more


@pytest.fixture
def follow(monkeypatch):
    """On a clock that takes two seconds for each look."""
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=count(0, 2).__next__, sleep=id))
    settings = configure(NNApplication, {"recovery.timeout": "5s"})
    options = read_options(JobOptions, settings)
    return lambda first, *later: watch.follow("job", first, iter(later).__next__, options)


def test_the_rate_leaves_out_the_loading(follow):
    seen = list(follow(status(0), status(1), status(10), status(30), {"state": "ended"}))
    paces = [(one["rate"], one["seconds_left"]) for one in seen]
    assert paces == [(None, None)] * 3 + [(10, 7), (10, None)]
    assert (seen[-1]["state"], seen[-1]["iteration"]) == ("ended", 30)


def test_a_job_that_is_being_removed_keeps_its_last_figures(follow):
    seen = list(follow(status(30), status(0, "unattended"), {"state": "unreachable"}))
    assert [one["iteration"] for one in seen] == [30, 30, 30]


@pytest.mark.parametrize(("state", "message"), [("failed", "failed"), ("unattended", "for 5 s")])
def test_a_dead_job_is_an_error(follow, state, message):
    with pytest.raises(GuaguaError, match=message):
        list(follow(status(5), *[status(5, state)] * 4))


def test_plain_lines_show_only_changes(follow, capsys):
    watch.print_lines(follow(status(10), status(10), status(30), status(30, "done")))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 3
    assert lines[1] == (
        "Iteration 30/100: running; train error 0.5  validation error 0.25; "
        "5 iterations/s, at most 0:00:14 left; workers: 1 computing, 1 reported"
    )


@pytest.mark.parametrize("size", [(80, 24), (200, 60), (50, 20)])
@pytest.mark.parametrize(
    "history", [[], [[2, 1, None]], [[n, 1 / n, 2 / n] for n in range(2, 99)]], ids=len
)
def test_the_view_fits_the_terminal_and_shows_the_missing_worker(size, history):
    console = Console(file=io.StringIO(), width=size[0], height=size[1])
    workers = dict.fromkeys(range(1, 500), "reported") | {321: "absent"}
    shown = status(30, rate=5.0, seconds_left=14.0, worker_states=workers)
    console.print(dashboard("[red]job", shown, history, console))
    text = console.file.getvalue()
    assert len(text.splitlines()) <= size[1]
    assert all(words in text for words in ("[red]job", "worker 321 absent", "0:00:14"))
    assert any("\u2800" < character <= "\u28ff" for character in text) == bool(history)


@contextlib.contextmanager
def running(*arguments, **options):
    with subprocess.Popen([*COMMAND, *arguments], encoding="utf-8", **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def endless_job(folder, servers):
    """Gives the arguments that name it."""
    write_table(folder / "rows")
    settings = {
        "input.dir": folder / "rows",
        "nn.output": folder / "model",
        "nn.hidden.nodes": 4,
        "iteration.count": 1_000_000,
        "stop.patience": 0,
        "worker.number": 2,
        "launcher": "threads",
        "zk.servers": servers,
    }
    with running("train", os.devnull, *flags(settings), stdout=subprocess.PIPE) as job:
        yield next(line for line in job.stdout if line.startswith("Inspect")).split()[3:]
        assert job.wait(60) == 0


@pytest.mark.parametrize("is_private", [False, True])
def test_json_lines_follow_a_real_job_to_its_end(tmp_path, zk, is_private):
    with (
        endless_job(tmp_path, "" if is_private else zk) as job,
        running("inspect", *job, "--watch", "--json", stdout=subprocess.PIPE) as watcher,
    ):
        moving = next(one for one in map(json.loads, watcher.stdout) if one["rate"])
        assert moving["seconds_left"] > 0
        assert list(moving["worker_states"]) == ["1", "2"]
        assert cli("stop", *job).status == 0
        *_, last = map(json.loads, watcher.stdout)
        assert last["state"] in ("done", "ended", "unreachable")
        assert watcher.wait(60) == 0


def test_a_terminal_gets_the_live_view(tmp_path, zk):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1", "TTY_INTERACTIVE": "1"}
    with (
        open(screen, "rb", buffering=0) as shown,
        endless_job(tmp_path, zk) as job,
        running("inspect", *job, "--watch", stdout=terminal, env=environment) as watcher,
    ):
        os.close(terminal)
        seen = b""
        while not all(words.encode() in seen for words in ("iterations/s", "━ train", "worker 2")):
            seen += (more := shown.read(4096))
            assert more, seen
        assert cli("stop", *job).status == 0
        with contextlib.suppress(OSError):  # Linux's way to say that the other end has closed.
            while shown.read(4096):
                pass
        assert watcher.wait(60) == 0
