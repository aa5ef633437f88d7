"""What whole commands cost outside their steps, with tables of several shapes."""

import os
import resource
import sys
from functools import partial
from pathlib import Path
from typing import Any

from bench.loading import cpu_seconds, loader  # It gives polars one thread, so it must be first.

# isort: split
import numpy as np
import polars as pl

from bench.common import command, interleave, ratio, row, run, scratch, spread

ROWS = 400_000
CATEGORIES = ["card", "merchant", "channel"]
READING = {"input.header": True, "input.delimiter": ",", "input.label": "fraud"}
ONE_ROUND = {"iteration.count": 2}
IN_ONE_PROCESS = {"worker.number": 1, "zk.servers": "memory"}


def payments(rows: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "fraud": (random.random(rows) < 0.1).astype(int),
            "card": [f"c{n:07}" for n in random.integers(0, rows // 2, rows)],
            "merchant": [f"m-{n}" for n in random.zipf(1.2, rows) % (rows // 8)],
            "channel": random.choice(["web", "shop", "cash"], rows),
            "amount": random.lognormal(3, 1, rows).round(2),
            "risk": random.normal(size=rows).round(4),
        }
    )


def commands_seconds(*commands: list[str]) -> float:
    """Returns the CPU seconds of these commands and of all their processes."""
    before = os.times()
    for one in commands:
        run(one)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def train(table: Path, settings: dict[str, Any]) -> float:
    with scratch() as out:
        paths = {"input.dir": table, "nn.output": out / "model"}
        return commands_seconds(command("train", os.devnull, settings=READING | paths | settings))


def many_columns(folder: Path) -> None:
    """It comes first, since the system keeps one peak for all children."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(3000, 1000)).round(4))
    frame.with_columns(fraud=random.integers(0, 2, 3000)).write_csv(table := folder / "wide.csv")
    train(table, IN_ONE_PROCESS | {"iteration.count": 5})
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    row("1,000 columns of 3,000 rows, peak MB", peak)


def identifiers(folder: Path) -> None:
    def read_count_and_code() -> None:
        frame = pl.read_csv(table)
        for name in CATEGORIES:
            frame[name].cast(pl.Enum(frame[name].value_counts(sort=True)[name]))

    payments(ROWS).write_csv(table := folder / "payments.csv")
    settings = {"input.categorical": ",".join(CATEGORIES)} | ONE_ROUND | IN_ONE_PROCESS
    sides = {
        "polars": partial(cpu_seconds, read_count_and_code),
        "ours": partial(train, table, settings),
    }
    theirs, ours = interleave(sides, 3).values()
    row(f"{ROWS:,} rows: polars, ours, times", spread(theirs), spread(ours), ratio(ours, theirs))


def small_job(folder: Path) -> None:
    def from_init_to_scores() -> float:
        with scratch() as out:
            conf, model = out / "job.properties", {"nn.output": out / "model"}
            return commands_seconds(
                command("init", table, "--label", "fraud", "-o", conf, settings={}),
                command("train", conf, settings=ONE_ROUND | model),
                command("predict", out / "model", table, "-o", out / "scores.csv", settings={}),
            )

    payments(3000).drop("card", "merchant").write_csv(table := folder / "small.csv")
    imports = partial(commands_seconds, [sys.executable, "-c", "import numpy, polars"])
    theirs, ours = interleave({"imports": imports, "ours": from_init_to_scores}, 5).values()
    row("3,000 rows: the imports, ours, times", spread(theirs), spread(ours), ratio(ours, theirs))


def many_files(folder: Path) -> None:
    frame, settings = payments(ROWS), READING | {"input.categorical": ",".join(CATEGORIES)}
    for kind in ("csv", "parquet"):
        tables = {count: folder / f"{kind}{count}" for count in (30, 3000)}
        for count, table in tables.items():
            table.mkdir()
            for part in range(count):
                getattr(frame[part::count], f"write_{kind}")(table / f"part-{part:05}.{kind}")
        for name, sides in {
            "iteration 1": {n: loader(table, ROWS, settings) for n, table in tables.items()},
            "the job": {
                n: partial(train, table, settings | ONE_ROUND | IN_ONE_PROCESS)
                for n, table in tables.items()
            },
        }.items():
            few, many = interleave({str(n): side for n, side in sides.items()}, 1).values()
            row(
                f"{kind}, {name}: 30 files, 3,000, times",
                spread(few),
                spread(many),
                ratio(many, few),
            )


if __name__ == "__main__":
    with scratch() as folder:
        for measure in (many_columns, identifiers, small_job, many_files):
            measure(folder)
