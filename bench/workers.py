"""`predict` and `evaluate` on workers.

python -m bench.workers speed [ROWS [TURNS]]  two workers beside one, each with one thread
python -m bench.workers memory [ROWS]         a narrow table, with every heap capped at 1 GB
"""

import contextlib
import json
import os
import resource
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from bench.common import ROOT, command, peak_megabytes, row, run, scratch, spread
from guagua_py.launch.local.processes import thread_limits
from nn.training.in_process import train_frame

HEAP_BYTES, FILE_ROWS = 10**9, 500_000


def payments(count: int, numbers: int, seed: int) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(count, numbers)).astype(np.float32)
    chance = 1 / (1 + np.exp(5 - inputs[:, 0] * inputs[:, 1] - inputs[:, 2]))
    shops = "s" + pl.Series(random.integers(0, 500, count)).cast(str)
    return pl.DataFrame(inputs).with_columns(shop=shops, fraud=random.random(count) < chance)


def prepare(folder: Path, count: int, numbers: int, different: int) -> None:
    """Writes a default `model`, and `rows` in files of which so many are `different`."""
    job = {"input.label": "fraud", "nn.output": folder / "model", "nn.passes": 2}
    train_frame(payments(50_000, numbers, 0), job)
    payments(1000, numbers, 1).write_parquet(folder / "few")
    (folder / "rows").mkdir()
    for part in range(count // FILE_ROWS):
        path = folder / f"rows/{part:04}.parquet"
        if part < different:
            payments(FILE_ROWS, numbers, 2 + part).write_parquet(path, row_group_size=100_000)
        else:
            os.link(folder / f"rows/{part % different:04}.parquet", path)


def timed(name: str, folder: Path, table: str, workers: int) -> tuple[float, float]:
    """Returns the wall seconds, and the CPU seconds of all the command's processes."""
    output = ["-o", f"{folder}/scores.parquet/"] if name == "predict" else []
    arguments = folder / "model", folder / table, *output, "--workers", workers
    before, start = sum(os.times()[2:4]), time.perf_counter()
    run(command(name, *arguments, settings={}), env=os.environ | thread_limits(1))
    spent = time.perf_counter() - start, sum(os.times()[2:4]) - before
    shutil.rmtree(folder / "scores.parquet", ignore_errors=True)
    return spent


def speed(count: int = 10_000_000, turns: int = 2) -> None:
    """The critical path is the command's start, and half of its other CPU seconds."""
    row("Command", "One worker, s", "Two, s", "Ratio", "CPU s of one", "Of two", "Critical path")
    with scratch() as folder:
        prepare(folder, count, 20, different=2)
        for name in ("predict", "evaluate"):
            start = timed(name, folder, "few", 1)[1]
            times = np.array(
                [[timed(name, folder, "rows", n) for n in (1, 2)] for _ in range(turns)]
            )
            (wall, cpu), (walls, cpus) = np.median(times, axis=0)
            path = start + (cpus - start) / 2
            row(
                name,
                *(spread(times[:, side, 0].tolist()) for side in (0, 1)),
                f"{wall / walls:.2f}",
                *(f"{cpu:.1f}", f"{cpus:.1f}", f"{path:.1f} s, a ratio of {cpu / path:.2f}"),
            )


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
        prepare(folder, count, 3, different=count)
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
