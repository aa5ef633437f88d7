"""Large results must exhaust neither ZooKeeper's heap nor the master's."""

import logging

import numpy as np
import polars as pl
import pytest

from examples.linear_regression import Regression, Vector
from guagua_py import Master, Step, Worker, configure, run_job
from guagua_py.errors import MachineError
from nn.data.profile import levels
from nn.training.job.master import NNMaster
from nn.training.spec.profiling import Profile
from tests.support.jobs import train
from tests.support.processes import wait_until

MIB = 1 << 20


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("guagua"), "propagate", True)
    caplog.set_level(logging.INFO, "guagua")
    return caplog


def run(tmp_path, values, first_sizes=(8,), later_size=8, before_work=lambda number: None):
    """Runs a job whose results have these many bytes, in iteration 1 and afterwards."""

    class Sender(Worker):
        def __init__(self, number):
            self.number = number

        def compute(self, iteration, last, constants):
            before_work(self.number)
            return last or Vector(np.zeros(first_sizes[self.number - 1] // 8))

    class Counter(Master):
        def compute(self, iteration, results, last):
            return Step(Vector(np.full(later_size // 8, float(iteration))))

        def output(self, last):
            return b"%d" % last.result.values[0]

    class Sized(Regression):
        def master(self, plan):
            return Counter()

        def worker(self, plan, number, scratch):
            return Sender(number)

    settings = {"zk.servers": "memory", "launcher": "threads", "iteration.count": 10}
    settings |= {"worker.number": len(first_sizes), "regression.output": tmp_path / "out"}
    run_job(Sized, configure(Sized, settings | {"app.id": "job"} | values))
    return int((tmp_path / "out").read_text())


def test_rounds_that_would_fill_the_stated_heap_are_refused_or_go_direct(tmp_path, logged):
    small = {"zk.server.heap": 64 * MIB}
    with pytest.raises(MachineError, match=r"about 127 MiB .* is 64 MiB. Set guagua.transport=dir"):
        run(tmp_path, small | {"transport": "zookeeper"}, later_size=MIB)
    assert run(tmp_path, {"zk.server.heap": 128 * MIB}, later_size=MIB) == 10
    assert "direct connection" not in logged.text
    assert run(tmp_path, small, later_size=MIB) == 10
    assert "direct connection" in logged.text


def test_with_no_heap_stated_the_job_warns_and_goes_on(zk, tmp_path, logged):
    values = {"zk.servers": zk, "transport": "zookeeper"}
    assert run(tmp_path, values, later_size=MIB) == 10
    assert "heap" not in logged.text

    def fail_later(number):
        if "a server with less will crash" in logged.text:
            raise RuntimeError("it went on")

    with pytest.raises(Exception, match="it went on"):
        run(tmp_path, values | {"iteration.count": 120}, later_size=MIB, before_work=fail_later)


def test_iteration_1_counts_the_large_results_that_are_there(zk, znodes, tmp_path):
    def after_the_first(number):
        if number == 2:
            wait_until(
                lambda: "1" in znodes.get_children("/_guagua/job/workers/1"), "worker 1's result"
            )

    values = {"zk.servers": zk, "zk.server.heap": 64 * MIB, "iteration.count": 1}
    assert run(tmp_path, values, (8, 5 * MIB, 8), before_work=after_the_first) == 1
    with pytest.raises(MachineError, match=r"iteration 1 need about 72 MiB .* Use fewer workers"):
        run(tmp_path, values, (5 * MIB, 5 * MIB), before_work=after_the_first)


@pytest.mark.parametrize("most_levels", [levels.MAX_CATEGORIES, 400])
def test_profiles_that_are_merged_on_the_way_give_the_same_model(
    most_levels, tmp_path, monkeypatch
):
    monkeypatch.setattr(levels, "MAX_CATEGORIES", most_levels)  # Past it, cards are counted again.
    random, rows = np.random.default_rng(0), np.arange(3000)
    table = {"y": rows % 3 // 2, "x": random.normal(size=3000), "w": random.random(3000)}
    table["card"] = [f"often{n % 50}" if n % 2 else f"once{n}" for n in rows]
    pl.DataFrame(table).write_parquet(tmp_path / "rows.parquet", row_group_size=300)
    settings = {"input.dir": tmp_path / "rows.parquet", "input.split.size": 4000, "nn.passes": 1}
    settings |= {"input.categorical": "auto", "input.weight": "w", "worker.number": 4}
    train(tmp_path / "whole", settings | {"nn.lanes": 2})
    held, compute = [], NNMaster.compute

    def counting(master, iteration, results, last):
        held.extend(
            [len(results)] * (iteration == 1 and isinstance(master.current, Profile | None))
        )
        return compute(master, iteration, results, last)

    monkeypatch.setattr(NNMaster, "compute", counting)
    monkeypatch.setattr("guagua_py.coordination.protocol.master._CONDENSED_BYTES", 0)
    train(tmp_path / "merged", settings | {"nn.lanes": 2})
    assert held == [2] * (1 + (most_levels == 400))
    assert (tmp_path / "merged").read_bytes() == (tmp_path / "whole").read_bytes()
