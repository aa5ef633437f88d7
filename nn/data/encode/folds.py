"""Sums up labels by group and by fold, so that no row's statistics hold its own label.

A training row sees the sums of the other folds. A validation row is in no fold and sees them all,
as a row does when it is scored.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from guagua_py.wire import Array, Arrays, Json, array_from_json, array_to_json
from nn.data.columns import Batch, Coded
from nn.data.encode.encoder import Encoder
from nn.data.encode.kinds.base import Step
from nn.data.encode.kinds.groups import LabelStatistic
from nn.data.encode.kinds.number import Ramps, Standard, continuous_gain

FOLDS = 5
# Terms are whole multiples of 1 / _GRID, which doubles add exactly and so in any order.
_GRID = 4096
_LARGEST_LABEL = 8  # standard deviations
_BINS = 8


class Units(NamedTuple):
    """Says how to scale the weights to a mean of 1, and a label that is a number to a z-score."""

    weight_column: str | None = None
    mean_weight: float = 1.0
    mean: float = 0.0
    std: float = 1.0


def statistics_of(encoder: Encoder) -> dict[str, LabelStatistic]:
    return {name: s for name, s in encoder.derived.items() if isinstance(s, LabelStatistic)}


def summed_groups(encoder: Encoder) -> dict[str, int]:
    """Returns each group column that has label statistics, with the number of its groups."""
    return {step.column: len(step.values) for step in statistics_of(encoder).values()}


def described_labels(encoder: Encoder) -> list[int]:
    """Returns the classes that have odds, in the order of their sums."""
    return sorted({s.label for s in statistics_of(encoder).values() if s.measure == "odds"})


def terms(encoder: Encoder, batch: Batch, units: Units) -> Array:
    """Returns a line of the rows' weights, then one of their products with each described label."""
    target = replace(encoder.targets[0], mean=units.mean, std=units.std)
    labels, classes = target.apply(batch), described_labels(encoder)
    weights = ~np.isnan(labels) / units.mean_weight
    if units.weight_column:
        weights *= batch.numbers(units.weight_column)
    values = [labels == label for label in classes]
    values = values or [np.nan_to_num(labels).clip(-_LARGEST_LABEL, _LARGEST_LABEL)]
    return (np.array([np.ones(batch.rows), *values]) * weights * _GRID).round() / _GRID


def sum_by_fold(sums: Array, groups: Array, folds: Array, lines: Array) -> None:
    """Adds training rows to `sums`, which is indexed by the line of `terms`, group and fold."""
    for total, line in zip(sums, lines, strict=True):
        np.add.at(total.reshape(-1), groups * FOLDS + folds, line)


def estimate(
    step: LabelStatistic, line: int, sums: Array, groups: Array | slice, folds: Array | int
) -> Array:
    """Returns the statistic of these groups without these folds, given sums `without_folds`."""
    rows, labels = sums[0], sums[line]
    return step.estimate(rows[groups, folds], labels[groups, folds], *sums[[0, line], -1][:, folds])


def without_folds(sums: Array) -> Array:
    """Returns the sums without each fold, then without none. A further group is the whole table."""
    outside = np.empty((len(sums), sums.shape[1] + 1, FOLDS + 1))
    outside[:, :-1, -1] = sums.sum(axis=2)
    np.subtract(outside[:, :-1, -1:], sums, out=outside[:, :-1, :-1])
    outside[:, -1] = outside[:, :-1].sum(axis=1)
    return outside


@dataclass(frozen=True)
class FoldSums:
    """Holds the sums of each group column. They stay compressed until a worker encodes its rows."""

    stored: Json

    @classmethod
    def of(cls, sums: Arrays) -> Self:
        return cls({name: array_to_json(array) for name, array in sums.items()})

    @cached_property
    def _outside(self) -> Arrays:
        return {name: without_folds(array_from_json(one)) for name, one in self.stored.items()}

    def out_of_fold(
        self, encoder: Encoder, batch: Batch, folds: Array, poses: Callable[[str], Array]
    ) -> Batch:
        """Returns the batch with its label statistics.

        The training rows that `poses` picks for an identifier lose its value, so that the network
        learns what to do with an unseen one.
        """
        batch, statistics = Batch(batch.rows, dict(batch.columns)), statistics_of(encoder)
        for step in statistics.values():
            column = encoder.derived[step.column].column
            if step.measure == "count" and isinstance(batch.columns.get(column), Coded):
                groups = encoder.groups(batch, step.column)
                groups[poses(column) & (folds < FOLDS)] = len(step.values) - 1
        for name, step in statistics.items():
            groups, sums = encoder.groups(batch, step.column), self._outside[step.column]
            batch.columns[name] = estimate(step, _line(encoder, step), sums, groups, folds)
        return batch


def with_statistics(encoder: Encoder, sums: Arrays, clip: float) -> Encoder:
    """Fills in the label statistics, and makes inputs of those that no step reads yet."""
    derived, steps = dict(encoder.derived), list(encoder.steps)
    read = {step.column for step in steps}
    for name, step in statistics_of(encoder).items():
        outside, line = without_folds(sums[step.column]), _line(encoder, step)
        values = [estimate(step, line, outside, slice(-1), fold) for fold in range(FOLDS + 1)]
        derived[name] = replace(step, values=values[-1].tolist())
        if name not in read:
            steps += _inputs(name, np.ravel(values[:-1]), sums[step.column][0].T.ravel(), clip)
    steps.sort(key=lambda step: step.feature(0).kind != "value")
    return Encoder(steps, encoder.targets, derived)


def _line(encoder: Encoder, step: LabelStatistic) -> int:
    return 1 + (described_labels(encoder).index(step.label) if step.measure == "odds" else 0)


def _inputs(name: str, values: Array, rows: Array, clip: float) -> list[Step]:
    """Encodes a statistic as a number, given how many training rows get each of these values."""
    values, inverse = np.unique(values[rows > 0], return_inverse=True)
    if len(values) < 2:
        return []
    ends = np.cumsum(rows := np.bincount(inverse, rows[rows > 0]))
    mean = np.average(values, weights=rows)
    std = np.average((values - mean) ** 2, weights=rows) ** 0.5
    inner = values[np.searchsorted(ends, ends[-1] * np.arange(1, _BINS) / _BINS)]
    edges = np.unique(np.array([values[0], *inner, values[-1]], np.float32)).tolist()
    standard = Standard(name, float(np.float32(mean)), float(np.float32(std)), clip)
    return [standard, Ramps(name, edges, continuous_gain(edges))] if len(edges) > 2 else [standard]
