"""Workers of the default job come and go, and the model stays that of the fault-free run."""

import signal

import pytest

from guagua_py import Listener
from tests.support.jobs import cli, train
from tests.support.processes import Running, wait_until

TRANSPORTS = pytest.mark.parametrize("transport", ["zookeeper", "direct"])


def states(settings):
    outcome = cli("inspect", "job", "--zk", settings["zk.servers"], "--json")
    return outcome.json["worker_states"] if outcome.status == 0 else {}


@TRANSPORTS
def test_one_worker_joins_and_another_leaves_for_good(transport, job, zk, tmp_path):
    values = job[0] | {"worker.number": 1, "iteration.count": 500, "nn.averaging.steps": 50}
    values |= {"min.workers.timeout": 100}
    train(tmp_path / "reference", values)
    settings = values | {"zk.servers": zk, "app.id": "job", "nn.output": tmp_path / "model"}
    settings |= {"transport": transport, "zk.session.timeout": "4s", "direct.commit.interval": 0}
    with (
        Running(tmp_path, "master", settings) as master,
        Running(tmp_path, "worker", settings, "--id", 1) as first,
    ):
        master.advance(3)
        first.process.suspend()  # So the job cannot end before the other has started.
        with Running(tmp_path, "worker", settings, "--id", 7) as second:
            wait_until(lambda: "goes on with" in master.output, "the new worker's place")
            first.process.resume()
            wait_until(lambda: "goes on with workers 1, 7" in master.output, "both workers")
            master.advance(3)
            first.process.send_signal(signal.SIGINT)
            assert "Interrupted." in first.finish(1)
            assert "goes on with worker 7" in master.finish().rpartition("workers 1, 7")[2]
            second.finish()
    assert (tmp_path / "model").read_bytes() == (tmp_path / "reference").read_bytes()


@TRANSPORTS
def test_a_standby_takes_the_lanes_of_a_worker_whose_restarts_are_spent(
    transport, settings, tmp_path, assert_unharmed
):
    settings |= {"worker.number": 3, "restart.limit": 0, "zk.session.timeout": "2s"}
    with Running(tmp_path, "train", settings | {"transport": transport}) as run:
        run.advance(2)
        run.kill("worker 1")
        assert states(settings)["3"] == "standby"
        assert "The job goes on with workers 2, 3." in run.finish()
    assert_unharmed()


def test_a_job_ends_when_its_last_worker_is_gone(settings, tmp_path):
    with Running(tmp_path, "train", settings | {"restart.limit": 0}) as run:
        run.advance(5)
        for name in ("worker 1", "worker 2"):
            run.kill(name)
        assert "restarts (guagua.restart.limit) are used up" in run.finish(1)


class InterruptAt(Listener):
    def __init__(self, iteration):
        self.iteration, self.first = iteration, None

    def on_iteration(self, iteration, figures):
        self.first = self.first or iteration
        if iteration == self.iteration:
            raise KeyboardInterrupt


@TRANSPORTS
def test_a_job_resumes_with_other_numbers_of_workers(transport, settings, assert_unharmed):
    settings |= {"transport": transport, "launcher": "threads", "direct.commit.interval": 0}
    for workers, stop in ((2, 50), (1, 250)):
        with pytest.raises(KeyboardInterrupt):
            train(settings["nn.output"], settings | {"worker.number": workers}, [InterruptAt(stop)])
    train(settings["nn.output"], settings | {"worker.number": 5}, [last := InterruptAt(0)])
    assert last.first > 250
    assert_unharmed()
