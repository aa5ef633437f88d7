"""CPU time and error at the defaults, beside CatBoost and LightGBM, on real tables.

python -m bench.suite TABLE...

Each table is a folder with train.parquet and test.parquet, whose label is `y`: text for classes,
and floats for amounts. Every side runs on one thread. We pay for the whole commands `init`, `train`
and `predict`. A peer is left out of a table on which it takes over two minutes.
"""

import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

from bench.common import command, row, run, scratch
from bench.race import peer, require, threads

PEERS, PATIENCE = ("catboost", "lightgbm"), 120
Outcome = tuple[np.ndarray, float]
"""The outputs for the test rows, and the CPU seconds."""


def ours(table: Path, labels: pd.Series, folder: Path, trials: int = 0) -> Outcome:
    job, model, scores = folder / "job.properties", folder / "model", folder / "scores.parquet"
    settings = {"nn.output": model, "worker.number": 1, "nn.threads": 1, "zk.servers": "memory"}
    settings |= {"nn.task": "regression"} if labels.dtype.kind == "f" else {}
    settings |= {"input.positive": labels.max()} if labels.nunique() == 2 else {}
    before = sum(os.times()[2:4])
    run(command("init", table / "train.parquet", "--label", "y", "-o", job, settings={}))
    if trials:
        given, job = job, folder / "best.properties"
        run(command("tune", given, "--trials", trials, "-o", job, settings=settings))
    run(command("train", job, settings=settings))
    run(command("predict", model, table / "test.parquet", "-o", scores, settings={}))
    spent, outputs = sum(os.times()[2:4]) - before, pd.read_parquet(scores)
    if labels.dtype.kind == "f":
        return outputs["prediction"].to_numpy(), spent
    return outputs[sorted(name for name in outputs if name.startswith("score"))].to_numpy(), spent


def theirs(name: str, table: Path, labels: pd.Series, folder: Path) -> Outcome:
    arguments = peer("trees", name, table, folder / "outputs.npy", 1)
    spent = float(run(arguments, env=threads(1), timeout=PATIENCE).split()[-1])
    return np.load(folder / "outputs.npy"), spent


def measure(side: Callable[..., Outcome], table: Path) -> tuple[float, float] | None:
    """The error, which is RMSE, 1 - AUC or log loss, and the CPU seconds."""
    known, labels = (pd.read_parquet(table / f"{part}.parquet")["y"] for part in ("train", "test"))
    with scratch() as folder:
        try:
            outputs, spent = side(table, known, folder)
        except subprocess.TimeoutExpired:
            return None
    if labels.dtype.kind == "f":
        return metrics.root_mean_squared_error(labels, outputs), spent
    if known.nunique() == 2:
        return 1 - metrics.roc_auc_score(labels == known.max(), outputs[:, -1]), spent
    outputs = outputs / outputs.sum(axis=1, keepdims=True)
    return metrics.log_loss(labels, outputs, labels=sorted(set(known))), spent


def main(tables: list[Path]) -> None:
    print(f"Peers: {require(set(PEERS), None)}.\n")
    sides = {"ours": ours} | {name: partial(theirs, name) for name in PEERS}
    row("Table", *(f"{name}: error, CPU seconds" for name in sides))
    results = []
    for table in tables:
        results.append({name: measure(side, table) for name, side in sides.items()})
        cells = (f"{x[0]:.5g}, {x[1]:.1f}" if x else "too slow" for x in results[-1].values())
        row(table.name, *cells)
    for name in PEERS:
        ratios = [np.divide(one["ours"], one[name]) for one in results if one[name]]
        error, time = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"Ours over {name}'s on {len(ratios)} tables: error {error:.2f}, time {time:.2f}")
    best = [min(one[name][0] if one[name] else math.inf for name in PEERS) for one in results]
    errors = np.divide([one["ours"][0] for one in results], best)
    error = statistics.geometric_mean(errors)
    print(f"Our error over the better tree's: {error:.3f}, and at most {errors.max():.3f}")


if __name__ == "__main__":
    main([Path(name).absolute() for name in sys.argv[1:]] or sys.exit(__doc__))
