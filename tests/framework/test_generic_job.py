"""The framework with an application that is no neural network."""

import contextlib
import subprocess
import sys

import numpy as np
import psutil
import pytest

from examples.linear_regression import Fitter, Regression, Vector
from guagua_py import GuaguaError, Listener, Master, Step, configure, run_job
from guagua_py.coordination.protocol.effects import Read, drive
from guagua_py.coordination.store.memory import MemoryServer, MemoryStore
from sandbox.ports import reserved_port
from tests.support.jobs import ROOT
from tests.support.processes import wait_until


def run(kind, tmp_path, values=(), listeners=()):
    settings = {"zk.servers": "memory", "worker.number": 3, "regression.output": tmp_path / "out"}
    run_job(kind, configure(kind, settings | dict(values)), listeners)
    return (tmp_path / "out").read_text()


class Counter(Listener):
    def __init__(self, stop_at=None):
        self.seen, self.stop_at = [], stop_at

    def on_iteration(self, iteration, figures):
        self.seen.append(iteration)
        return iteration == self.stop_at


def test_the_example_runs_as_a_script_on_processes(zk, znodes, tmp_path):
    command = [sys.executable, ROOT / "examples/linear_regression.py", f"guagua.zk.servers={zk}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "2.000000 -3.000000 0.500000"
    assert znodes.get_children("/_guagua") == []


@pytest.mark.parametrize(
    "transport",
    [
        {"transport": "zookeeper"},
        {"transport": "direct"},
        {"transport": "direct", "direct.host": "127.0.0.1"},
        {"transport": "direct", "scratch.dir": "too long for a socket" * 6},
    ],
    ids=["znodes", "Unix socket", "TCP", "long path"],
)
@pytest.mark.parametrize("serializer", ["plain", "gzip", "bzip2"])
def test_the_master_halts_when_it_has_converged(
    tmp_path, serializer, transport, monkeypatch, tmp_path_factory
):
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
    values = transport | {"master.io.serializer": serializer, "worker.io.serializer": serializer}
    assert run(Regression, tmp_path, values) == "2.000000 -3.000000 0.500000"
    assert [file.name for file in tmp_path.iterdir()] == ["out"]


def test_listeners_hear_every_iteration(tmp_path):
    run(Regression, tmp_path, {"iteration.count": 5}, [counter := Counter()])
    assert counter.seen == [1, 2, 3, 4, 5]


class Endless(Regression):
    halt, fails = False, False

    def worker(self, plan, number, scratch):
        application = self

        class Constant(Fitter):
            def compute(self, iteration, last, constants):
                if application.fails and (number, iteration) == (2, 3):
                    raise ZeroDivisionError("the first real error")
                return Vector(self.inputs[0], application.halt and iteration >= number)

        return Constant(number)


def test_a_listener_can_stop_the_job(tmp_path):
    assert run(Endless, tmp_path, listeners=[Counter(stop_at=3)])


def test_the_workers_can_halt_the_job_together(tmp_path):
    class Halting(Endless):
        halt = True

    run(Halting, tmp_path, {"worker.halt.enable": True}, [counter := Counter()])
    assert counter.seen == [1, 2, 3]


def test_a_workers_error_ends_the_job_and_leaves_nothing(zk, znodes, tmp_path):
    class Failing(Endless):
        fails = True

    with pytest.raises((ZeroDivisionError, GuaguaError), match="the first real error"):
        run(Failing, tmp_path, {"zk.servers": zk, "launcher": "threads"})
    assert znodes.get_children("/_guagua") == list(tmp_path.iterdir()) == []


def test_a_role_that_fails_before_its_start_says_why(zk, tmp_path):
    class Unimportable(Regression):
        pass

    class Dawdler(Listener):
        def on_start(self, app_id, servers):
            wait_until(lambda: not live_roles(), "the roles' end")

    with pytest.raises(GuaguaError, match="no attribute 'Unimportable'"):
        run(Unimportable, tmp_path, {"zk.servers": zk}, [Dawdler()])


def test_an_unreachable_zookeeper_leaves_no_waiting_process(tmp_path):
    with pytest.raises(GuaguaError, match="unreachable"):
        run(
            Regression,
            tmp_path,
            {"zk.servers": f"127.0.0.1:{reserved_port()}", "zk.connect.timeout": 300},
        )
    assert live_roles() == []


def live_roles():
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if "guagua_py.launch.local.child" in child.cmdline():
                found.append(child)
    return found


class Strict(Vector):
    @classmethod
    def from_bytes(cls, data):
        assert type(data) is bytes
        return super().from_bytes(data)


class Large(Regression):
    """Its results are large enough to stay in ZeroMQ's buffers."""

    result_type = Strict

    def worker(self, plan, number, scratch):
        class Sender(Fitter):
            def compute(self, iteration, last, constants):
                return Strict(np.full(20_000, 1.0))

        return Sender(number)

    def master(self, plan):
        class Adder(Master):
            def compute(self, iteration, results, last):
                return Step(Strict(sum(result.values for result in results)))

            def output(self, last):
                return b"%d" % last.result.values.sum()

        return Adder()


def test_a_result_is_read_from_bytes_unless_it_takes_views(tmp_path):
    assert run(Large, tmp_path, {"transport": "direct", "iteration.count": 3}) == "60000"


def test_a_procedure_is_closed_when_its_store_cannot_reconnect():
    """Otherwise its sockets would stay open, and hang the interpreter as it exits."""
    closed = []

    def procedure():
        try:
            yield Read([])
        finally:
            closed.append(True)

    store, held = MemoryStore(MemoryServer()), procedure()
    store.close()
    with pytest.raises(GuaguaError, match="closed"):
        drive(held, store, 1)
    assert closed == [True]


def test_a_process_exits_after_an_interrupt_in_a_master_thread(tmp_path):
    script = """
import contextlib
from examples.linear_regression import Regression
from guagua_py import configure, run_job

class Interrupted(Regression):
    def master(self, plan):
        master = super().master(plan)
        compute = master.compute
        def compute_until(iteration, *rest):
            if iteration == 4:
                raise KeyboardInterrupt
            return compute(iteration, *rest)
        master.compute = compute_until
        return master

values = {"zk.servers": "memory", "transport": "direct", "regression.output": OUTPUT}
with contextlib.suppress(KeyboardInterrupt):
    run_job(Interrupted, configure(Interrupted, values))
""".replace("OUTPUT", repr(str(tmp_path / "out")))
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=120, check=True)
