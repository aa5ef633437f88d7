"""What `tune` gains, and what `select` finds.

python -m bench.review tune TABLE...    # the tables of bench.suite
python -m bench.review select
"""

import json
import os
import statistics
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from bench.common import command, interleave, ratio, row, run, scratch, seconds, spread
from bench.suite import measure, ours

TRIALS = 30
COLUMNS, ALONE, PAIRS, WIDE_ROWS = 1000, 12, 4, 50_000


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


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tune, select)}
    if sys.argv[1:2] not in ([name] for name in parts):
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
