"""Loading tidy and untidy text beside a bare polars read, and a job under a capped heap."""

import logging
import os
import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ["POLARS_MAX_THREADS"] = "1"  # Both sides get one core. It must precede the import.

import polars as pl

from bench.common import command, interleave, ratio, row, run, scratch, seconds, spread, write_rows
from guagua_py import configure
from nn.training.application import NNApplication
from nn.training.spec.profiling import Profile

FEATURES, HEAP_CAP = 20, 1 << 30
CELLS = 20_000_000


def at_times(line: bytes) -> Callable[[bytes], bytes]:
    """Puts the line between every 2,000 others."""

    def edit(text: bytes) -> bytes:
        lines = text.splitlines(keepends=True)
        return line.join(b"".join(lines[n : n + 2000]) for n in range(0, len(lines), 2000))

    return edit


def replacing(old: bytes, new: bytes) -> Callable[[bytes], bytes]:
    return lambda text: text.replace(old, new)


LENIENT = {"input.bad.rows": 1000}
UNTIDY: dict[str, tuple[Callable[[bytes], bytes], dict[str, Any]]] = {
    "CRLF": (replacing(b"\n", b"\r\n"), {}),
    "Spaces as delimiters": (replacing(b"|", b" "), {"input.delimiter": "space"}),
    "Decimal commas": (replacing(b".", b","), {"input.decimal": ","}),
    "A space after each cell": (replacing(b"|", b" |"), {}),
    "An extra column": (
        replacing(b"\n", b"|x\n"),
        {"input.extra.columns": "ignore", "nn.input.nodes": FEATURES},
    ),
    "An empty line in 2,000": (at_times(b"\n"), {}),
    "A short row in 2,000": (at_times(b"1|2\n"), LENIENT),
    "A bad cell in 2,000 rows": (at_times(b"1|x" + b"|0" * (FEATURES - 1) + b"\n"), LENIENT),
    "A row of bad cells in 2,000": (at_times(b"1" + b"|x" * FEATURES + b"\n"), LENIENT),
}


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def loader(table: Path, rows: int, values: dict[str, Any]) -> Callable[[], float]:
    """Times a worker's first iteration: parsing with its checks, statistics and the cache."""
    values = values | {"input.dir": table, "nn.output": table.parent / "model", "worker.number": 1}
    application = NNApplication(configure(NNApplication, values))
    plan = application.plan()

    def load() -> float:
        with scratch() as cache:
            worker, results = application.worker(plan, 1, cache), []
            elapsed = cpu_seconds(lambda: results.append(worker.compute(1, None, {})))
        profile = Profile().from_bundle((results[0].notes, results[0].arrays))
        assert sum(profile.rows["train"].values()) == rows
        return elapsed

    return load


def compare_rates(folder: Path, features: int, untidy: bool) -> None:
    rows = write_rows(table := folder / "table", CELLS // features, features)
    schema = {str(n): pl.Float32 for n in range(features + 1)}
    bare = partial(pl.read_csv, table, has_header=False, separator="|", schema=schema)
    sides = {"polars": partial(cpu_seconds, bare), "Tidy": loader(table, rows, {})}
    for name, (edit, values) in UNTIDY.items() if untidy else ():
        (edited := folder / f"table-{len(sides)}").write_bytes(edit(table.read_bytes()))
        sides[name] = loader(edited, rows, values)
    times = interleave(sides, 3)
    row(f"{rows:,} rows of {features + 1:,} fields", "CPU seconds", "Rate over polars'")
    for name, turns in times.items():
        row(name, spread(turns), ratio(times["polars"], turns))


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
    logging.disable(logging.WARNING)  # of the bad rows
    with scratch() as folder:
        compare_rates(folder, FEATURES, untidy=True)
        compare_rates(folder, 2000, untidy=False)
        run_capped(folder)
