"""What more lanes cost in passes, what a round costs, and a job's growth with its rows.

python -m bench.lanes [passes | rows]
"""

import resource
import sys
from collections import Counter
from typing import Any

from bench.common import command, row, run, scratch, seconds, zookeeper
from bench.generated import write_parquet
from guagua_py import Listener, configure, run_job
from nn import load_model
from nn.training.application import NNApplication
from nn.training.spec.hyperparameters import Hyperparameters

ROWS, COLUMNS, LANE_BATCH, GOALS, MOST_PASSES = 2_000_000, 20, 1024, (0.36, 0.353), 40
HEAP_BYTES = 10**9


class Goal(Listener):
    """Stops the job at the last goal, and notes which iteration's weights first met each."""

    def __init__(self) -> None:
        self.reached: dict[float, int] = {}

    def on_iteration(self, iteration: int, figures: dict[str, Any]) -> bool:
        for goal in GOALS:
            if (figures.get("best") or 1) <= goal:
                self.reached.setdefault(goal, figures["best_iteration"])
        return len(self.reached) == len(GOALS)


def passes() -> None:
    titles = (f"{what} to {goal}" for goal in GOALS for what in ("Passes", "Steps", "Rounds"))
    row("Lanes", *titles, "A round: MB from the master", "MB from a lane", "Master's ms")
    with scratch() as folder:
        job = write_parquet(folder / "table.parquet", ROWS, COLUMNS)
        job |= {"nn.output": folder / "model", "statistics.enable": True, "stop.patience": 0}
        job |= {"validation.interval": 64, "validation.rate": 0.05, "nn.passes": MOST_PASSES}
        for lanes in (1, 2, 4, 8, 16, 32, 64):
            values = job | {"nn.lanes": lanes, "nn.batch.size": LANE_BATCH * lanes}
            settings, goal = configure(NNApplication, values), Goal()
            record = load_model(run_job(NNApplication, settings, [goal])).record
            hyper, timing, cells = Hyperparameters(**record["recipe"]), record["timing"], []
            for iteration in map(goal.reached.get, GOALS):
                steps = iteration and hyper.steps_after(iteration)
                spent = steps and f"{steps * hyper.batch_size / (0.95 * ROWS):.1f}"
                cells += (
                    [spent, steps, iteration - 1] if iteration else [f"over {MOST_PASSES}", "", ""]
                )
            sent, master = Counter(timing["bytes"]), timing["seconds"]["master"]
            costs = sent.pop("master") / 1e6, sent.total() / lanes / 1e6
            busy = 1e3 * (master["merging"] + master["encoding"])
            row(lanes, *cells, *(f"{x / timing['rounds']:.1f}" for x in (*costs, busy)))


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
    for name in sys.argv[1:] or ("passes", "rows"):
        {"passes": passes, "rows": rows}[name]()
