"""`predict` and `evaluate` on workers.

python -m bench.workers speed [SECONDS [TURNS]]  two workers beside one, each with one thread, on as
                                                 many rows as one evaluates in so many seconds
python -m bench.workers memory [ROWS]            a narrow table, with every heap capped at 1 GB
"""

import contextlib
import json
import math
import os
import resource
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from bench.common import ROOT, command, peak_megabytes, row, run, scratch
from guagua_py.launch.local.processes import thread_limits
from nn.training.in_process import train_frame

HEAP_BYTES, FILE_ROWS = 10**9, 500_000


def payments(count: int, numbers: int, seed: int) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(count, numbers)).astype(np.float32)
    chance = 1 / (1 + np.exp(5 - inputs[:, 0] * inputs[:, 1] - inputs[:, 2]))
    shops = "s" + pl.Series(random.integers(0, 500, count)).cast(str)
    return pl.DataFrame(inputs).with_columns(shop=shops, fraud=random.random(count) < chance)


def prepare(folder: Path, files: int, numbers: int) -> None:
    """Writes a default `model`, a `few` rows, and the files of `rows`."""
    job = {"input.label": "fraud", "nn.output": folder / "model", "nn.passes": 2}
    train_frame(payments(50_000, numbers, 0), job)
    payments(1000, numbers, 1).write_parquet(folder / "few")
    (folder / "rows").mkdir()
    for part in range(files):
        rows = payments(FILE_ROWS, numbers, 2 + part)
        rows.write_parquet(folder / f"rows/{part}.parquet", row_group_size=50_000)


def timed(name: str, folder: Path, table: str, workers: int) -> tuple[float, float]:
    """Returns the wall seconds, and the CPU seconds of all the command's processes."""
    output = ["-o", f"{folder}/scores.parquet/"] if name == "predict" else []
    arguments = folder / "model", folder / table, *output, "--workers", workers
    before, start = sum(os.times()[2:4]), time.perf_counter()
    run(command(name, *arguments, settings={}), env=os.environ | thread_limits(1))
    spent = time.perf_counter() - start, sum(os.times()[2:4]) - before
    shutil.rmtree(folder / "scores.parquet", ignore_errors=True)
    return spent


def speed(seconds: int = 25, turns: int = 1) -> None:
    """The critical path is the command's start, and half of its other CPU seconds."""
    with scratch() as folder:
        prepare(folder, 2, 20)
        start = timed("evaluate", folder, "few", 1)[1]
        pairs = math.ceil(seconds / (timed("evaluate", folder, "rows", 1)[1] - start))
        for part in range(2, 2 * pairs):  # Copies cost the same.
            os.link(folder / f"rows/{part % 2}.parquet", folder / f"rows/{part}.parquet")
        print(f"{2 * pairs * FILE_ROWS:,} rows of 20 numbers and an identifier")
        row("Command", "One worker, s", "Two", "Ratio", "CPU s of one", "Of two", "Critical path")
        for name in ("predict", "evaluate"):
            times = [[timed(name, folder, "rows", n) for n in (1, 2)] for _ in range(turns)]
            (wall, cpu), (walls, cpus) = np.median(times, axis=0)
            path = start + (cpus - start) / 2
            cells = (f"{one:.2f}" for one in (wall, walls, wall / walls, cpu, cpus))
            row(name, *cells, f"{path:.2f} s, a ratio of {cpu / path:.2f}")


def capped(arguments: list[str], output: Path) -> tuple[float, float]:
    """Returns the peak megabytes of the submitter and of its largest worker."""
    peaks: dict[int, float] = {}
    with output.open("w") as file:
        process = psutil.Popen(
            arguments,
            cwd=ROOT,
            stdout=file,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (HEAP_BYTES, HEAP_BYTES)),
        )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):  # One has just ended.
            peaks |= {one.pid: peak_megabytes(one) for one in (process, *process.children())}
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed.")
    return peaks.pop(process.pid), max(peaks.values(), default=0)


def memory(count: int = 100_000_000) -> None:
    row(
        "Command",
        "Rows",
        "Seconds",
        "CPU seconds",
        "Submitter's peak MB",
        "A worker's",
        "AUC error",
    )
    with scratch() as folder:
        prepare(folder, count // FILE_ROWS, 3)
        more = "--by", "shop", "--champion", "column_2", "--cost", "1,100"
        for flags in (), more:
            arguments = folder / "model", folder / "rows", "--json", "--workers", 2, *flags
            before, start = sum(os.times()[2:4]), time.perf_counter()
            peaks = capped(command("evaluate", *arguments, settings={}), folder / "figures")
            spent = time.perf_counter() - start, sum(os.times()[2:4]) - before
            found = json.loads((folder / "figures").read_text())
            cells = (f"{one:.0f}" for one in (*spent, *peaks))
            row(" ".join(["evaluate", *flags]), found["rows"], *cells, f"{found['auc_error']:.1e}")


if __name__ == "__main__":
    name, *given = sys.argv[1:] or sys.exit(__doc__)
    {"speed": speed, "memory": memory}[name](*map(int, given))
