"""Sums up labels by group and by fold, so that no row's statistics hold its own label.

A row has a view of those sums. Without an event time, a training row sees the other folds, and a
validation row is in no fold and sees them all. In time, the folds are periods, and a row sees the
earlier ones. The last view is always that of all folds, which a row has when it is scored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from guagua_py.codec import array_from_json, array_to_json
from guagua_py.wire import Array, Arrays, Json
from nn.data.columns import Batch, Coded
from nn.data.encode.encoder import Encoder, Target
from nn.data.encode.kinds.base import EncodingStep
from nn.data.encode.kinds.groups import LabelStatistic, Pairs
from nn.data.encode.kinds.number import Ramps, Standard, continuous_gain
from nn.data.encode.kinds.text import TextScores

FOLDS = 5
_MOST_PERIODS, _MOST_CELLS = 32, 4_000_000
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


def texts_of(encoder: Encoder) -> dict[str, TextScores]:
    return {name: s for name, s in encoder.derived.items() if isinstance(s, TextScores)}


def summed_groups(encoder: Encoder) -> dict[str, int]:
    """Returns each group column that has label statistics, with the number of its groups."""
    return {step.column: len(step.values) for step in statistics_of(encoder).values()}


def described_labels(encoder: Encoder) -> list[int]:
    """Returns the classes that have odds, in the order of their sums."""
    return sorted({s.label for s in statistics_of(encoder).values() if s.measure == "odds"})


def affordable_periods(encoder: Encoder) -> int:
    """Returns into how many periods time can be cut. Each takes room for every group."""
    cells = sum(summed_groups(encoder).values()) * max(1, len(described_labels(encoder)))
    return min(max(_MOST_CELLS // max(cells, 1), FOLDS), _MOST_PERIODS)


def terms(
    target: Target, classes: Sequence[int], batch: Batch, units: Units, clip: float = _LARGEST_LABEL
) -> Array:
    """Returns a line of the rows' weights, then their products with each class, or the label."""
    labels = replace(target, mean=units.mean, std=units.std).apply(batch)
    weights = ~np.isnan(labels) / units.mean_weight * target.weights(target.exposures(batch))
    if units.weight_column:
        weights *= batch.numbers(units.weight_column)
    values = [labels == label for label in classes] or [np.nan_to_num(labels).clip(-clip, clip)]
    return (np.array([np.ones(batch.rows), *values]) * weights * _GRID).round() / _GRID


def sum_by_fold(sums: Array, groups: Array, folds: Array, lines: Array) -> None:
    """Adds training rows to `sums`, which is indexed by the line of `terms`, group and fold."""
    for total, line in zip(sums, lines, strict=True):
        np.add.at(total.reshape(-1), groups * sums.shape[2] + folds, line)


def in_view(sums: Array, in_time: bool) -> Array:
    """Turns the last axis from folds into views, and adds the whole table as a further group."""
    seen = np.zeros((len(sums), sums.shape[1] + 1, sums.shape[2] + 1))
    if in_time:
        np.cumsum(sums, axis=2, out=seen[:, :-1, 1:])
    else:
        seen[:, :-1, -1] = sums.sum(axis=2)
        np.subtract(seen[:, :-1, -1:], sums, out=seen[:, :-1, :-1])
    seen[:, -1] = seen[:, :-1].sum(axis=1)
    return seen


@dataclass(frozen=True)
class FoldSums:
    """Holds the sums of each group column. They stay compressed until a worker encodes its rows."""

    stored: Json
    """For the scores of a text, this has the `models` of all views but the last, and `of_view`."""
    in_time: bool = False
    _texts: dict[str, list[TextScores]] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, sums: Arrays, in_time: bool = False) -> Self:
        return cls({name: array_to_json(array) for name, array in sums.items()}, in_time)

    @cached_property
    def _seen(self) -> Arrays:
        sums = {name: one for name, one in self.stored.items() if "models" not in one}
        return {name: in_view(array_from_json(one), self.in_time) for name, one in sums.items()}

    def seen_by(
        self, encoder: Encoder, batch: Batch, views: Array, masked: Callable[[str], Array] | None
    ) -> Batch:
        """Returns the batch with its label statistics.

        `masked` picks rows whose identifier counts as unseen, so that the network learns
        what to do with an unseen one.
        """
        batch, statistics = Batch(batch.rows, dict(batch.columns)), statistics_of(encoder)
        for step in statistics.values():
            column = encoder.derived[step.column].column
            if masked and step.measure == "count" and isinstance(batch.columns.get(column), Coded):
                encoder.groups(batch, step.column)[masked(column)] = len(step.values) - 1
        for name, step in statistics.items():
            groups = encoder.groups(batch, step.column)
            batch.columns[name] = self._estimate(encoder, step, groups, views)
        for name, text in texts_of(encoder).items():
            batch.columns[name] = self._scores(name, text, batch, views)
        return batch

    def _scores(self, name: str, step: TextScores, batch: Batch, views: Array) -> Array:
        if name not in self._texts:
            self._texts[name] = [*(replace(step, **x) for x in self.stored[name]["models"]), step]
        places, cells = np.array(self.stored[name]["of_view"])[views], batch.coded(step.column)
        parts = []
        for place, model in enumerate(self._texts[name]):
            own = Coded(cells.levels, cells.codes[places == place]).compact()
            parts.append(model.apply(Batch(len(own.codes), {step.column: own})))
        return np.concatenate(parts)[np.argsort(np.argsort(places, kind="stable"))]

    def filled(self, encoder: Encoder, clip: float | None) -> Encoder:
        """Fills in the label statistics. Given a `clip`, each that no step reads becomes an input.

        A group without rows keeps its value, which may be that of an initial model.
        """
        derived, steps = dict(encoder.derived), list(encoder.steps)
        read = {step.column for step in steps}
        for name, step in statistics_of(encoder).items():
            rows = array_from_json(self.stored[step.column])[0]
            views = range(rows.shape[1] + 1)
            values = [self._estimate(encoder, step, slice(-1), view) for view in views]
            latest = np.where(rows.any(axis=1), values[-1], step.values)
            derived[name] = replace(step, values=latest.tolist())
            if clip is not None and name not in read:
                steps += statistic_inputs(name, np.ravel(values[:-1]), rows.T.ravel(), clip)
        steps.sort(key=lambda step: step.feature(0).kind != "value")
        return Encoder(steps, encoder.targets, derived)

    def _estimate(
        self, encoder: Encoder, step: LabelStatistic, groups: Array | slice, views: Array | int
    ) -> Array:
        rows, labels = (self._seen[step.column][line] for line in (0, line_of(encoder, step)))
        own = rows[groups, views]
        if self.in_time and step.measure == "count":
            # A plain count would rise with time, and be larger in use than ever in training.
            own = own * rows[-1, -1] / np.maximum(rows[-1, views], 1)
        values = step.estimate(own, labels[groups, views], rows[-1, views], labels[-1, views])
        if self.in_time and isinstance(encoder.derived[step.column], Pairs):
            # The pool of unlisted pairs fills up only with the latest rows, so none trains on it.
            return np.where(np.arange(len(rows))[groups] == len(step.values) - 1, 0.0, values)
        return values


def line_of(encoder: Encoder, step: LabelStatistic) -> int:
    """Returns the line of `terms` that a statistic reads beside the weights."""
    return 1 + (described_labels(encoder).index(step.label) if step.measure == "odds" else 0)


def statistic_inputs(name: str, values: Array, rows: Array, clip: float) -> list[EncodingStep]:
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
