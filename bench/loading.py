"""Loading text beside a bare polars read, then a job's time and heap at 1 and 10 million rows."""

import os
import resource
from pathlib import Path

os.environ["POLARS_MAX_THREADS"] = "1"  # Both sides get one core. It must precede the import.

import polars as pl

from bench.common import command, interleave, ratio, row, run, scratch, seconds, spread, write_rows
from guagua_py import configure
from guagua_py.storage import Storage
from nn.data.cells import BadRows
from nn.training.application import NNApplication
from nn.training.plan import Inputs

FEATURES, HEAP_CAP = 20, 1 << 30


def compare_rates(folder: Path) -> None:
    write_rows(table := folder / "table", 1_000_000, FEATURES)
    values = {"input.dir": table, "nn.output": folder / "model", "worker.number": 1}
    application = NNApplication(configure(NNApplication, values))
    plan, schema = application.plan(), {str(n): pl.Float32 for n in range(FEATURES + 1)}
    inputs = Inputs.from_json(plan.details)

    def read() -> None:
        batches = inputs.sources["train"].read(
            Storage(application.settings), inputs.table, BadRows(0)
        )
        assert sum(batch.rows for _, batch in batches) == 1_000_000

    def load() -> float:
        with scratch() as cache:
            return seconds(lambda: application.worker(plan, 1, cache).compute(1, None, {}))

    def bare() -> None:
        assert (
            pl.read_csv(table, has_header=False, separator="|", schema=schema).height == 1_000_000
        )

    sides = {
        "polars": lambda: seconds(bare),
        "read and check": lambda: seconds(read),
        "and statistics and cache": load,
    }
    times = interleave(sides, 7)
    row("1 million rows of 21 fields", "Seconds", "Rate over polars'")
    for name, values in times.items():
        row(name, spread(values), ratio(times["polars"], values))


def run_capped(folder: Path) -> None:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (HEAP_CAP, HEAP_CAP))

    row("Rows, one worker, heap capped at 1 GB", "Seconds for 3 full-batch iterations", "Mapped MB")
    for rows in (1_000_000, 10_000_000):
        write_rows(table := folder / "table", rows, FEATURES)
        job = {
            "input.dir": table,
            "nn.output": folder / "model",
            "worker.number": 1,
            "zk.servers": "memory",
        }
        job |= {"nn.batch.size": 0, "iteration.count": 3, "nn.hidden.nodes": 8}
        elapsed = seconds(
            lambda job=job: run(command("train", os.devnull, settings=job), preexec_fn=cap)
        )
        row(f"{rows:,}", f"{elapsed:.1f}", rows * 4 * (2 * FEATURES + 2) >> 20)


if __name__ == "__main__":
    with scratch() as folder:
        compare_rates(folder)
        run_capped(folder)
