"""What more lanes cost in passes, what a round costs, and a job's growth with its rows.

python -m bench.lanes [path | rows]
"""

import resource
import statistics
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from bench.common import command, row, run, scratch, seconds, zookeeper
from bench.generated import write_parquet
from bench.race import check
from guagua_py import Listener, configure, run_job
from guagua_py.api import Plan
from nn import load_model
from nn.params import NNParams
from nn.training.application import NNApplication
from nn.training.spec.hyperparameters import Hyperparameters

ROWS, COLUMNS, MOST_STEPS, FANOUT = 2_000_000, 20, 4096, 8
BYTES_A_SECOND, HEAP_BYTES = 125e6, 10**9


class Goal(Listener):
    """Stops the job once it has met the goal, and notes with which iteration's weights."""

    def __init__(self, loss: float) -> None:
        self.loss, self.iteration = loss, 0

    def on_iteration(self, iteration: int, figures: dict[str, Any]) -> bool:
        if (figures.get("best") or 1) <= self.loss:
            self.iteration = figures["best_iteration"]
        return bool(self.iteration)


class Timed(NNApplication):
    """Notes each role's CPU seconds in each round, and the sizes of the messages."""

    spent: ClassVar[dict[int, Counter[str]]] = defaultdict(Counter)
    sizes: ClassVar[dict[str, int]] = {}
    here = threading.local()

    def master(self, plan: Plan) -> Any:
        return self._timed(super().master(plan), "master")

    def worker(self, plan: Plan, number: int, scratch: Path) -> Any:
        return self._timed(super().worker(plan, number, scratch), f"worker {number}")

    def combine(self, first: NNParams, second: NNParams) -> NNParams:
        began, both = time.thread_time(), super().combine(first, second)
        self.spent[self.here.iteration][self.here.name] += time.thread_time() - began
        return both

    def _timed(self, role: Any, name: str) -> Any:
        def timed(iteration: int, *given: Any) -> Any:
            self.here.name, self.here.iteration = name, iteration + (name == "master")
            began, made = time.thread_time(), compute(iteration, *given)
            if iteration > 2:  # The first round encodes the rows.
                self.sizes[name] = len(getattr(made, "result", made).to_bytes())
                self.spent[iteration][name] += time.thread_time() - began
            return made

        compute, role.compute = role.compute, timed
        return role


def path(counts: Sequence[int] = (1, 8, 32, 64)) -> None:
    """Gives each lane a worker. A round takes its slowest worker, the master, and the links.

    The goal is the best validation loss that the first job reaches.
    """
    titles = "Passes", "Steps", "Rounds", "Master: ms a round", "MB a round"
    row("Lanes", *titles, "Seconds without the links", "With links of 1 Gbit/s")
    with scratch() as folder:
        job = write_parquet(folder / "table.parquet", ROWS, COLUMNS)
        job |= {"nn.output": folder / "model", "stop.patience": 0, "validation.rate": 0.05}
        job |= {"validation.interval": 32, "nn.rate.schedule": "constant", "nn.threads": 1}
        job |= {"zk.servers": "memory", "transport": "direct", "direct.fanout": FANOUT}
        loss = 0.0
        for lanes in counts:
            values = job | {"nn.lanes": lanes, "worker.number": lanes}
            values |= {"iteration.count": MOST_STEPS // 32, "nn.averaging.steps": 32}
            Timed.spent.clear()
            settings, goal = configure(Timed, values), Goal(loss)
            record = load_model(run_job(Timed, settings, [goal])).record
            hyper = Hyperparameters(**record["recipe"])
            if not loss:
                loss, goal.iteration = record["best"], record["best_iteration"]
            check(goal.iteration > 2, f"{lanes} lanes missed the goal")
            rounds = [Timed.spent[n] for n in range(3, goal.iteration + 1)]
            master = statistics.mean(one.pop("master") for one in rounds)
            work = master + statistics.mean(max(one.values()) for one in rounds)
            each = Timed.sizes["master"] + Timed.sizes["worker 1"]
            children, grandchildren = min(lanes, FANOUT), (lanes - 1) // FANOUT
            links = each * (children + grandchildren) / BYTES_A_SECOND
            count, steps = goal.iteration - 1, hyper.steps_after(goal.iteration)
            costs = 1e3 * master, each * children / 1e6, count * work, count * (work + links)
            passes = f"{steps * hyper.batch_size / (0.95 * ROWS):.1f}"
            row(lanes, passes, steps, count, *(f"{cost:.1f}" for cost in costs))
        print(f"The goal was a validation loss of {loss:.5f}.")


def cap_heap() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (HEAP_BYTES, HEAP_BYTES))


def rows() -> None:
    """Every process's heap is capped. Java would not start under the cap, so it starts first."""
    row("Rows", "Lanes", "Passes", "Seconds", "Seconds for a million rows", "Loading seconds")
    for count in (10**6, 10**7):
        with scratch() as folder, zookeeper() as servers:
            job = write_parquet(folder / "table.parquet", count) | {"nn.output": folder / "model"}
            job |= {"zk.servers": servers, "statistics.enable": True}
            arguments = command("train", "/dev/null", settings=job)
            elapsed = seconds(lambda arguments=arguments: run(arguments, preexec_fn=cap_heap))
            record = load_model(job["nn.output"]).record
        hyper = Hyperparameters(**record["recipe"])
        spent = hyper.steps_after(record["history"][-1][0]) * hyper.batch_size / (0.9 * count)
        loading = record["timing"]["seconds"]["worker 1"]["loading"]
        figures = spent, elapsed, elapsed * 1e6 / count, loading
        row(f"{count:,}", hyper.shards, *(f"{figure:.1f}" for figure in figures))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("path", "rows"):
        {"path": path, "rows": rows}[name]()
