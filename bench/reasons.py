"""What `predict --reasons` costs and how near it is to exact Shapley values, beside substitution.

python -m bench.reasons MODEL ROWS.parquet [MODEL ROWS.parquet ...]

Substitution sets one column at a time to its typical value, which takes a pass for each column.
"""

import itertools
import math
import sys
import time

import numpy as np
import polars as pl

import nn
from bench.common import row
from nn.data.columns import Batch
from nn.data.read.frames import to_batch
from nn.model.reasons import Probe, Reasons, typical_row

ROWS, EXPLAINED, BACKGROUND, MOST_COLUMNS = 8192, 60, 60, 10


def substitution(model: nn.Model, batch: Batch) -> np.ndarray:
    probe, typical = Probe(model), typical_row(model).select(np.zeros(batch.rows, int)).columns
    model.score(batch)
    encoded = probe.encode(batch)
    (scores,) = probe.outputs(encoded.rows)
    others = (probe.outputs_with(encoded, name, typical[name])[0] for name in model.feature_names)
    return scores - np.hstack(list(others))


def ours(model: nn.Model, batch: Batch) -> np.ndarray:
    _, ((places, effects),) = Reasons(model, len(model.features)).of(batch)
    return np.take_along_axis(effects, places.argsort(axis=1), axis=1)


def shapley(model: nn.Model, explained: Batch, background: Batch) -> np.ndarray:
    names = model.feature_names
    own, other = np.divmod(np.arange(explained.rows * background.rows), background.rows)
    sides = background.select(other).columns, explained.select(own).columns
    values = np.zeros((explained.rows, len(names)))
    for known in itertools.product([0, 1], repeat=len(names)):
        cells = {name: sides[side][name] for name, side in zip(names, known, strict=True)}
        scores = model.score(Batch(len(own), cells)).reshape(explained.rows, -1)
        worth = (np.log(scores / (1 - scores)) if model.classes else scores).mean(axis=1)
        for place, side in enumerate(known):
            weight = 1 / len(names) / math.comb(len(names) - 1, sum(known) - side)
            values[:, place] += worth * (weight if side else -weight)
    return values


def measure(path: str, table: str) -> None:
    model, frame = nn.load_model(path), pl.read_parquet(table)
    batch = to_batch(frame.sample(min(ROWS, len(frame)), seed=0), model.features, model.rules)
    times = np.zeros((9, 2))
    for turn, (place, side) in itertools.product(range(9), enumerate([ours, substitution])):
        start = time.process_time()
        side(model, batch)
        times[turn, place] = time.process_time() - start
    cells = []
    if len(model.features) <= MOST_COLUMNS:
        highest = batch.select(np.argsort(-model.score(batch)[:, 0])[: batch.rows // 20])
        explained = highest.select(np.linspace(0, highest.rows - 1, EXPLAINED, dtype=int))
        exact = shapley(model, explained, batch.select(slice(BACKGROUND)))
        for found in (ours(model, explained), substitution(model, explained)):
            same = np.mean(found.argmax(axis=1) == exact.argmax(axis=1))
            cells.append(f"{np.corrcoef(found.ravel(), exact.ravel())[0, 1]:.2f}, {same:.0%}")
    row(table, len(model.features), f"{np.median(times[:, 0] / times[:, 1]):.2f}", *cells)


if __name__ == "__main__":
    pairs = list(zip(sys.argv[1::2], sys.argv[2::2], strict=True)) or sys.exit(__doc__)
    row("Rows", "Columns", "CPU over substitution's", "Correlation, same first", "Substitution's")
    for pair in pairs:
        measure(*pair)
