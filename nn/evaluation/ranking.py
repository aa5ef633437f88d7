"""Metrics of a ranking. The same code serves exact scores and the workers' histograms."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from guagua_py.wire import Array


def tie_groups(scores: Array) -> Array:
    """Numbers the distinct scores from the highest."""
    distinct, groups = np.unique(scores, return_inverse=True)
    return len(distinct) - 1 - groups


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
        sums = np.bincount(2 * groups + is_positive, weights, 2 * groups.max(initial=0) + 2)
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

    def tied_pairs(self) -> float:
        """Returns the share of the pairs of a positive and a negative that lie in one group."""
        pairs = self.positives.sum() * self.negatives.sum()
        return float(self.positives @ self.negatives / pairs) if pairs else math.nan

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
