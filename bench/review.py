"""What `tune` gains, what `select` finds, and the memory of `evaluate` and `report`.

python -m bench.review tune TABLE...    # the tables of bench.suite
python -m bench.review select
python -m bench.review memory
"""

import json
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from bench.common import ROOT, command, interleave, ratio, row, run, scratch, seconds, spread
from bench.generated import write_parquet
from bench.suite import measure, ours

TRIALS = 30
COLUMNS, ALONE, PAIRS, WIDE_ROWS = 1000, 12, 4, 50_000
LONG_ROWS, SEGMENTS = 10_000_000, 500


def tune(*tables: str) -> None:
    """The error is that of the test file, which neither the search nor its own check has read."""
    row("Table", "Error at the defaults", f"After {TRIALS} trials", "Ratio", "Ratio of CPU time")
    ratios = []
    for table in (Path(name).absolute() for name in tables):
        usual, tuned = (measure(partial(ours, trials=count), table) for count in (0, TRIALS))
        error, time = np.divide(tuned, usual)
        ratios.append(error)
        row(table.name, f"{usual[0]:.5g}", f"{tuned[0]:.5g}", f"{error:.3f}", f"{time:.0f}")
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.3f}")


def write_wide(path: Path) -> set[str]:
    """Returns the columns that matter: straight, bent and stepped ones, and some only in pairs."""
    random = np.random.default_rng(0)
    values = random.standard_normal((COLUMNS, WIDE_ROWS), np.float32)
    places = random.permutation(COLUMNS)[: ALONE + 2 * PAIRS]
    alone, first, second = np.split(values[places], [ALONE, ALONE + PAIRS])
    shapes = np.positive, np.abs, lambda column: 2.0 * (column > 1)
    logits = sum(shapes[number % 3](column) for number, column in enumerate(alone)) * 0.5
    logits += (first * second).sum(axis=0) * 0.5
    labels = random.logistic(size=WIDE_ROWS) < logits - logits.mean() - 2
    columns = {f"x{number}": column for number, column in enumerate(values)}
    pl.DataFrame(columns | {"y": labels.astype(np.int8)}).write_parquet(path)
    return {f"x{place}" for place in places}


def select() -> None:
    with scratch() as folder:
        wanted, found = write_wide(table := folder / "table.parquet"), []
        job = {"input.dir": table, "input.label": "y", "nn.output": folder / "model"}
        flags = "--count", len(wanted), "-o", folder / "selected.properties", "--json"

        def choose() -> None:
            chosen = json.loads(run(command("select", os.devnull, *flags, settings=job)))
            found.append(len(wanted & set(chosen["features"])))

        sides = {
            "select": choose,
            "train": partial(run, command("train", os.devnull, settings=job)),
        }
        times = interleave({name: partial(seconds, side) for name, side in sides.items()}, 3)
    row(f"Found of {len(wanted)}", "Seconds", "One job's", "Ratio")
    row(min(found), *map(spread, times.values()), ratio(*times.values()))


def peak_and_seconds(arguments: list[str]) -> tuple[str, str]:
    """GNU time is a small parent, whose own memory cannot show in its child's peak."""
    timed = ["time", "--format", "%M %e", *arguments]
    done = subprocess.run(timed, cwd=ROOT, capture_output=True, text=True, check=True)
    kilobytes, elapsed = done.stderr.split()[-2:]
    return f"{int(kilobytes) * 1024 / 1e6:.0f}", elapsed


def memory() -> None:
    with scratch() as folder:
        job = write_parquet(plain := folder / "plain.parquet", LONG_ROWS, 20)
        number = pl.int_range(pl.len())
        further = {"segment": number % SEGMENTS, "old": pl.col("x0"), "amount": pl.col("x1").exp()}
        table, model = folder / "table.parquet", folder / "model"
        pl.scan_parquet(plain).with_columns(**further).sink_parquet(table)
        run(command("train", os.devnull, settings=job | {"nn.output": model, "nn.passes": 0.2}))
        questions = "--by", "segment", "--champion", "old", "-Dguagua.input.weight=amount"
        row(f"{LONG_ROWS:,} rows", "Peak MB", "Seconds")
        for name, *output in (["evaluate"], ["report", "-o", folder / "page.html"]):
            for flags in ((), questions):
                arguments = command(name, model, table, *output, *flags, settings={})
                row(" ".join([name, *flags]), *peak_and_seconds(arguments))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tune, select, memory)}
    if sys.argv[1:2] not in ([name] for name in parts):
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
