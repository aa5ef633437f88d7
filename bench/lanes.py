"""What more lanes gain, what a round costs, and a job's growth with its rows.

python -m bench.lanes [path | rows]
"""

import resource
import statistics
import sys
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, ClassVar

from bench.common import command, row, run, scratch, seconds, zookeeper
from bench.generated import write_parquet
from guagua_py import configure, run_job
from guagua_py.api import Plan
from nn import load_model
from nn.params import NNParams
from nn.training.application import NNApplication
from nn.training.spec.hyperparameters import Hyperparameters

ROWS, COLUMNS, ROUND, FANOUT = 2_000_000, 20, 32, 8
LANES_AND_STEPS = (1, 2048), (1, 512), (8, 512), (32, 256), (64, 128)
BYTES_A_SECOND, HEAP_BYTES = 125e6, 10**9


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


def path() -> None:
    """Gives each lane a worker. A round takes its slowest worker, the master, and the links."""
    titles = "Steps", "Validation loss", "Master: ms a round", "MB a round"
    row("Lanes", *titles, "Seconds without the links", "With links of 1 Gbit/s")
    with scratch() as folder:
        job = write_parquet(folder / "table.parquet", ROWS, COLUMNS)
        job |= {"nn.output": folder / "model", "stop.patience": 0, "validation.rate": 0.05}
        job |= {"validation.interval": 4 * ROUND, "nn.averaging.steps": ROUND, "nn.threads": 1}
        job |= {"zk.servers": "memory", "transport": "direct", "direct.fanout": FANOUT}
        for lanes, steps in LANES_AND_STEPS:
            count = steps // ROUND
            values = job | {"nn.lanes": lanes, "worker.number": lanes, "iteration.count": count + 1}
            Timed.spent.clear()
            loss = load_model(run_job(Timed, configure(Timed, values))).record["best"]
            rounds = [Timed.spent[n] for n in range(3, count + 2)]
            master = statistics.mean(one.pop("master") for one in rounds)
            work = master + statistics.mean(max(one.values()) for one in rounds)
            each = Timed.sizes["master"] + Timed.sizes["worker 1"]
            children, grandchildren = min(lanes, FANOUT), (lanes - 1) // FANOUT
            links = each * (children + grandchildren) / BYTES_A_SECOND
            costs = 1e3 * master, each * children / 1e6, count * work, count * (work + links)
            row(lanes, steps, f"{loss:.4f}", *(f"{cost:.1f}" for cost in costs))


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
