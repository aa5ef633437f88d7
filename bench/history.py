"""History's rate on a large table, and the live scorer's latency.

python -m bench.history large [EVENTS]  beside polars' rolling windows, each on one core
python -m bench.history job [EVENTS]    a whole job and its scores
python -m bench.history live [CARDS]
"""

import os
import resource
import statistics
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet

import nn
from bench.common import command, row, run, scratch, seconds, zookeeper
from guagua_py import configure
from nn.evaluation.scoring import ScoredTable
from nn.training.application import NNApplication
from nn.training.in_process import train_frame

WINDOWS, DAYS, HEAP_BYTES = ("1h", "1d", "7d", "30d"), 180, 1 << 30
ROLLING = [x for w in WINDOWS for x in (f"count(card, {w})", f"sum(amount, card, {w})")]
JOB = {"input.label": "fraud", "input.label.known": "7d", "history.entities": "auto"}
START = np.datetime64("2024-01-01", "us")


def payments(count: int, cards: int, part: int = 0, parts: int = 1) -> pl.DataFrame:
    """One card has a tenth of the rows. Each part of the table is a stretch of its days."""
    random, span = np.random.default_rng(part), DAYS * 86_400 * 10**6 // parts
    card = random.integers(1, cards, count) * (random.random(count) > 0.1)
    amount = random.lognormal(3, 1, count).round(2)
    rows = {
        "ts": START + np.sort(random.integers(part * span, (part + 1) * span, count)),
        "card": "c" + pl.Series(card).cast(str),
        "shop": "s" + pl.Series((card + random.geometric(0.3, count)) % 50_000).cast(str),
        "amount": amount,
        "fraud": random.random(count) < amount / 2000,
    }
    return pl.DataFrame(rows)


def write_payments(folder: Path, count: int) -> None:
    folder.mkdir()
    for part in range(parts := max(1, count // 10**6)):
        rows = payments(count // parts, count // 20, part, parts).to_arrow()
        pyarrow.parquet.write_table(rows, folder / f"{part:03}.parquet", row_group_size=1 << 17)


def cap_heap() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (HEAP_BYTES, HEAP_BYTES))


def rolling(side: str, folder: str) -> None:
    """Prints the sums of the columns, the CPU seconds and the peak megabytes."""
    start = time.process_time()
    if side == "polars":
        rows = pl.read_parquet(f"{folder}/events", columns=["ts", "card", "amount"])
        rows = rows.with_columns(one=1.0)
        columns = (
            pl.col(name).rolling_sum_by("ts", window, closed="left").alias(name + window)
            for window in WINDOWS
            for name in ("one", "amount")
        )
        sums = rows.group_by("card").agg(one.sum() for one in columns).drop("card").sum().row(0)
    else:
        model = nn.load_model(f"{folder}/model")
        settings = configure(NNApplication, {"worker.number": 1})
        table, totals = ScoredTable(model, f"{folder}/events", settings, False), 0
        with table.workers() as workers:
            lookup = table.rows(workers).history
            for block in lookup.blocks:
                totals += lookup.load(table.storage, block).sum(axis=1, dtype=float)
        sums = [totals[lookup.names.index(name)] for name in ROLLING]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(*sums, time.process_time() - start, peak)


def large(count: int = 20_000_000) -> None:
    with scratch() as folder:
        write_payments(folder / "events", count)
        few = JOB | {"input.features": ROLLING, "nn.output": folder / "model", "nn.passes": 1}
        train_frame(payments(20_000, 1000), few)
        found, one_core = {}, os.environ | {"POLARS_MAX_THREADS": "1"}
        for side, cap in (("ours", cap_heap), ("polars", None)):
            arguments = [sys.executable, "-m", "bench.history", "rolling", side, str(folder)]
            found[side] = [*map(float, run(arguments, env=one_core, preexec_fn=cap).split())]
    np.testing.assert_allclose(found["ours"][:-2], found["polars"][:-2], rtol=1e-6)
    row("Side", "CPU seconds", "Peak MB")
    for side, (*_, spent, peak) in found.items():
        row(side, f"{spent:.1f}", f"{peak:.0f}")
    print(f"Our rate over polars': {found['polars'][-2] / found['ours'][-2]:.2f}")


def job(count: int = 20_000_000) -> None:
    """Every process's heap is capped. Java would not start under the cap, so it starts first."""
    with scratch() as folder, zookeeper() as servers:
        write_payments(events := folder / "events", count)
        settings = JOB | {"input.dir": events, "nn.output": folder / "model", "worker.number": 2}
        settings["zk.servers"] = servers
        commands = {
            "train": command(
                "train",
                "/dev/null",
                settings=settings,
            ),
            "predict": command(
                "predict", folder / "model", events, "-o", folder / "scores.parquet", settings={}
            ),
        }
        for name, arguments in commands.items():
            row(name, f"{seconds(lambda x=arguments: run(x, preexec_fn=cap_heap)):.0f} s")


def live(cards: int = 1_000_000) -> None:
    model, rows = train_frame(payments(100_000, 20_000), JOB), payments(5 * cards, cards)
    earlier, events = rows[:-20_000], rows[-20_000:].to_dicts()
    tracemalloc.start()
    scorer = model.live(earlier)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    times = sorted(seconds(lambda event=event: scorer.score(event)) * 1e3 for event in events)
    row("Cards", "History columns", "Median ms", "99th percentile", "Bytes for each card")
    count, figures = earlier["card"].n_unique(), (statistics.median(times), times[-200])
    row(count, len(model.history.columns), *(f"{x:.3f}" for x in figures), held // count)


if __name__ == "__main__":
    name, *given = sys.argv[1:] or sys.exit(__doc__)
    if name == "rolling":
        rolling(*given)
    else:
        {"large": large, "job": job, "live": live}[name](*map(int, given))
