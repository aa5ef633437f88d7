"""Metrics of a ranking. The same code serves exact scores and the workers' histograms."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from guagua_py.wire import Array

_MOST_GROUPS = 1 << 21
_ROWS_AT_ONCE = 1 << 20


def tie_groups(scores: Array) -> Array:
    """Numbers the distinct scores from the highest. Past two million, close neighbours tie."""
    edges, groups = _edges(scores), np.empty(len(scores), np.int32)
    for part in _parts(len(scores)):
        order = np.argsort(scores[part])  # A search in order stays in the processor's cache.
        groups[part][order] = len(edges) - np.searchsorted(edges, scores[part][order], "right")
    return groups


def _edges(scores: Array) -> Array:
    """Returns the lowest score of each group, in rising order."""
    ordered, is_new = np.sort(scores), np.ones(len(scores), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    step = 1 + np.count_nonzero(is_new) // _MOST_GROUPS
    kept = (ordered[part][is_new[part]][::step].copy() for part in _parts(len(scores)))
    return np.concatenate([ordered[:0], *kept])


def _parts(rows: int) -> Iterator[slice]:
    """Cuts the rows so that NumPy's temporary copies stay small."""
    return (slice(start, start + _ROWS_AT_ONCE) for start in range(0, rows, _ROWS_AT_ONCE))


@dataclass(frozen=True)
class Ranking:
    """Holds the weight of each class in each group of tied rows, from the highest score down.

    A metric is NaN when a class that it needs is absent.
    """

    negatives: Array
    positives: Array

    @classmethod
    def of(cls, scores: Array, is_positive: Array, weights: Array) -> Self:
        return cls.of_groups(tie_groups(scores), is_positive, weights)

    @classmethod
    def of_groups(cls, groups: Array, is_positive: Array, weights: Array) -> Self:
        sums = np.zeros(2 * (groups.max(initial=0) + 1))
        for part in _parts(len(groups)):
            sums += np.bincount(2 * groups[part] + is_positive[part], weights[part], len(sums))
        return cls(sums[::2], sums[1::2])

    def roc(self) -> tuple[Array, Array]:
        """Returns the shares of the negatives and the positives down to each group, from 0."""
        with np.errstate(invalid="ignore"):
            false, true = (
                np.cumsum(np.append(0.0, side)) / side.sum()
                for side in (self.negatives, self.positives)
            )
        return false, true

    def auc(self) -> float:
        false, true = self.roc()
        return float(np.trapezoid(true, false))

    def ks(self) -> float:
        false, true = self.roc()
        return float(abs(true - false).max())

    def precisions(self) -> Array:
        reviewed = np.cumsum(self.negatives + self.positives)
        return np.cumsum(self.positives) / np.where(reviewed > 0, reviewed, 1)

    def average_precision(self) -> float:
        total = self.positives.sum()
        return float((self.precisions() * self.positives).sum() / total) if total else math.nan

    def reviewed(self, review_rate: float) -> Array:
        """Returns how much of each group lies within the highest-scored share of all weight."""
        sizes = self.negatives + self.positives
        left = review_rate * sizes.sum() - (np.cumsum(sizes) - sizes)
        return np.clip(left / np.where(sizes > 0, sizes, 1), 0, 1)

    def catch_rate(self, review_rate: float) -> float:
        """Returns the share of the positives within the highest-scored share of all weight."""
        reviewed = np.cumsum(np.append(0.0, self.negatives + self.positives))
        return float(np.interp(review_rate * reviewed[-1], reviewed, self.roc()[1]))
