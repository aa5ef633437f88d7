"""Computes the metrics that `evaluate` reports, from exact scores or from histograms."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.encode.encoder import Target
from nn.evaluation.outcomes import QUANTILE_TERMS, Outcomes

REVIEW_RATES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
LOWER_IS_BETTER = "log_loss", "brier", "deviance", "pinball", "rmse", "mae"
_CALIBRATION_GROUPS = 10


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


def error_metric(target: Target) -> str:
    if target.loss:
        return "deviance" if target.power else "pinball"
    return "log_loss" if target.classes else "rmse"


def measure(outcomes: Outcomes) -> Json:
    """Measures the rows that have a label. A metric that they do not define is None."""
    known = outcomes.labelled()

    def means(*names: str) -> Json:
        return {name: defined(known.mean(name)) for name in names}

    if known.target.power:
        return means("deviance", "rmse", "mae", "mean_label", "mean_prediction")
    if known.target.quantiles:
        return means("pinball", "rmse", "mae") | {"quantiles": _by_quantile(known)}
    if not known.target.classes:
        return means("rmse", "mae")
    figures = means("log_loss", "accuracy") | _confusion(known)
    if not known.is_binary:
        return figures
    mean_score = defined((known if len(known) else outcomes).mean("mean_score"))
    with np.errstate(all="ignore"):
        ranked = Ranking.of(known.scores, known.labels == 1, known.row_weights)
        ranking = _ranking(ranked)
        if known.counts is not None:
            ranking["auc_error"] = defined(ranked.tied_pairs() / 2)
        tenths = _tenths(known.scores, known.counts)
        sides = known.terms("mean_score"), known.labels
        points = zip(*_group_means(tenths, known.row_weights, *sides), strict=True)
    figures |= means("brier", "base_rate") | {"mean_score": mean_score}
    figures["calibration"] = [{"mean_score": x, "base_rate": y} for x, y in points]
    return ranking | figures


def calibration(
    scores: Array, labels: Array, weights: Array, masses: Array | None = None
) -> tuple[Array, Array]:
    """Returns the mean score and label of each tenth of the rows, or of their masses, by score."""
    return _group_means(_tenths(scores, masses), weights, scores, labels)


def _tenths(scores: Array, masses: Array | None) -> Array:
    shares = np.arange(1, _CALIBRATION_GROUPS) / _CALIBRATION_GROUPS
    method: Any = "linear" if masses is None else "inverted_cdf"
    edges: Any = np.quantile(scores, shares, method=method, weights=masses) if len(scores) else []
    return np.searchsorted(edges, scores)


def _group_means(groups: Array, weights: Array, first: Array, second: Array) -> tuple[Array, Array]:
    sizes, *sums = (np.bincount(groups, weights * part) for part in (1, first, second))
    return sums[0][sizes > 0] / sizes[sizes > 0], sums[1][sizes > 0] / sizes[sizes > 0]


def _by_quantile(known: Outcomes) -> list[Json]:
    """Where labels tie, as at 0, a quantile is right if it lies between `below` and `coverage`."""
    return [
        {"quantile": q} | {name: defined(known.mean(f"{name} {q}")) for name in QUANTILE_TERMS}
        for q in known.target.quantiles
    ]


def _confusion(known: Outcomes) -> Json:
    assert known.predicted is not None
    count = len(classes := known.target.classes)
    cells = known.labels.astype(np.int32) * count + known.predicted
    confusion = np.bincount(cells, known.row_weights, count * count).reshape(count, count)
    confusion = confusion.astype(int) if known.weights is None else confusion
    return {"classes": classes, "confusion": confusion.tolist()}


def _ranking(ranking: Ranking) -> Json:
    base_rate = ranking.positives.sum() / (ranking.positives.sum() + ranking.negatives.sum())
    gains = [
        {
            "review_rate": rate,
            "catch_rate": defined(caught := ranking.catch_rate(rate)),
            "precision": defined(caught * base_rate / rate),
            "lift": defined(caught / rate),
        }
        for rate in REVIEW_RATES
    ]
    return {
        "auc": defined(ranking.auc()),
        "average_precision": defined(ranking.average_precision()),
        "ks": defined(ranking.ks()),
        "gains": gains,
    }


def defined(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
