"""Defines the sums that workers send of the validation rows, and the figures that they give."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from guagua_py.wire import Array, Json
from nn.evaluation.metrics import Ranking, defined, error_metric
from nn.kernels.functions import TINY, deviance, pinball
from nn.training.spec.training_spec import TrainingSpec

SCORE_BINS, COUNTED_BINS = 2048, 256
_MOST_SCORE_GROUPS, _ROWS_OF_A_GROUP = 10, 50
_LOGIT_RANGE, _HALVINGS = 14.0, 20
_INVERTIBLE = "linear", "sigmoid", "softmax", "exp"
_TERMS = {
    0: ("rmse", "mae", "bias"),
    2: ("log_loss", "accuracy", "brier", "base_rate", "mean_score"),
    3: ("log_loss", "accuracy"),
}


class Found(NamedTuple):
    """Holds what the sums say besides the loss."""

    ranking: Ranking | None = None
    scores: Array | None = None
    """For two classes, these are the rows' `score_counts`."""
    base_loss: float = math.nan
    """This is the mean loss of always predicting the base rate."""
    figures: Json = {}  # noqa: RUF012 (Nothing changes it.)
    """These are `evaluate`'s main figures of the first label."""
    base_figures: Json = {}  # noqa: RUF012
    """These are the same for the base rate."""
    skill: float = math.nan
    """This is the gain in log likelihood over a constant, once both match these rows' mean."""


class ValidationSums:
    """The sums are the loss, the weight, two histograms for two classes, and further terms.

    The terms come twice: for the network's outputs, and for the base rate.
    """

    def __init__(self, spec: TrainingSpec) -> None:
        self._spec, self._target = spec, spec.encoder.targets[0]
        self._names: tuple[str, ...] = _TERMS[min(len(self._target.classes), 3)]
        if self._target.loss:
            self._names += (
                error_metric(self._target),
                *("seen", "expected") * bool(self._target.power),
            )
        # Java's messages have room for the loss alone.
        self._is_plain = not spec.rows
        is_ranked = len(self._target.classes) == 2 and not self._is_plain
        self._bins = [2 * SCORE_BINS * is_ranked, COUNTED_BINS * is_ranked]
        self.size = 2 if self._is_plain else 5 + sum(self._bins) + 2 * len(self._names)

    def of(self, tail: Array, outputs: Array) -> Array:
        """`tail` has any exposures, the rows' targets, and then their weights."""
        program, target = self._spec.program, self._target
        weights, labels = tail[:, -1], tail[:, 1 if target.exposure else 0]
        if target.quantiles:  # They are judged as a model gives them.
            given = outputs[:, : target.outputs]
            given[:] = (target.amounts(given) - target.mean) / target.std
        sums = [program.loss(tail, outputs), weights.sum()]
        if self._is_plain:
            return np.array(sums)
        own, histograms = outputs[:, : self._target.outputs].astype(float), list[Array]()
        if self._bins[0]:
            histograms += (
                score_histogram(own[:, -1], labels, weights),
                score_counts(own[:, -1], weights),
            )
        base = np.broadcast_to(self._spec.base_rate if self.has_base else outputs, outputs.shape)
        base_loss = program.loss(tail, base)
        if target.exposure:  # The figures are of amounts, and not of rates.
            weights, labels = weights / target.weights(tail[:, 0]), labels * tail[:, 0]
            own, base = own * tail[:, :1], base * tail[:, :1]
        known = ~np.isnan(labels)
        weights = weights[known]
        if self._target.classes:  # These figures are of the rows as they are.
            factors = np.array(self._spec.class_weights)[labels[known].astype(int)]
            weights = weights / np.where(factors > 0, factors, 1)
        terms = [
            (weights * term).sum()
            for scores in (own, base[:, : self._target.outputs])
            for term in self._terms(labels[known], scores[known])
        ]
        return np.concatenate([sums, *histograms, [base_loss, len(weights), weights.sum()], terms])

    def found(self, sums: Array) -> Found:
        histogram, counts, rest = np.split(sums[2:], np.cumsum(self._bins))
        ranking = None
        if len(histogram) == 2 * SCORE_BINS:
            ranking = Ranking(*histogram.reshape(2, -1)[:, ::-1])
        scores = counts if counts.any() else None
        if not (rest.size and rest[2]):
            return Found(ranking, scores)
        own, base = (
            dict(zip(self._names, means, strict=True))
            for means in (rest[3:] / rest[2]).reshape(2, -1)
        )
        rows = round(rest[1])
        figures = self._figures(rows, own, ranking)
        if not self.has_base:
            return Found(ranking, scores, figures=figures)
        skill, loss = math.nan, self._spec.program.heads[0].loss
        if ranking and loss in ("logistic", "softmax"):
            skill = rows * _gain_at_own_level(*histogram.reshape(2, -1))
        elif (loss == "squared" and not self._target.classes) or self._target.power:
            ours, theirs = (max(self._at_own_level(one), TINY) for one in (own, base))
            skill = rows / 2 * math.log(theirs / ours)
        tied = ranking and Ranking(*histogram.reshape(2, -1).sum(axis=1, keepdims=True))
        base_figures = self._figures(rows, base, tied)
        return Found(ranking, scores, rest[0] / sums[1], figures, base_figures, skill)

    def _at_own_level(self, means: Json) -> float:
        """Returns an amount's loss once the outputs are shifted, or scaled, to suit the rows."""
        if not (power := self._target.power):
            return float(means["rmse"] - means["bias"] ** 2)
        expected = max(means["expected"], TINY)
        gain = expected * deviance(np.array(means["seen"] / expected), np.array(1.0), power)
        return float(means["deviance"] - gain)

    def _figures(self, rows: int, means: dict[str, float], ranking: Ranking | None) -> Json:
        if not self._target.classes:
            std, power = self._target.std, self._target.power or 1
            units = {"deviance": std ** (2 - power), "pinball": std, "rmse": std, "mae": std}
            means = means | {"rmse": means["rmse"] ** 0.5}
            means = {name: means[name] * unit for name, unit in units.items() if name in means}
        if ranking:
            sides = np.array([ranking.negatives, ranking.positives]).T / self._class_weights
            with np.errstate(all="ignore"):
                precision = Ranking(*sides.T).average_precision()
                ranks = {"auc": ranking.auc(), "average_precision": precision, "ks": ranking.ks()}
            means = ranks | means
        return {"rows": rows} | {name: defined(x) for name, x in means.items()}

    @cached_property
    def has_base(self) -> bool:
        """Tells whether the network can be set to give the base rate: one label, usually scaled."""
        program = self._spec.program
        is_usual = program.layer(program.heads[0]).activation in _INVERTIBLE
        return bool(self._spec.base_rate) and len(self._spec.encoder.targets) == 1 and is_usual

    @property
    def _class_weights(self) -> list[float]:
        return [weight or 1.0 for weight in self._spec.class_weights]

    def _terms(self, labels: Array, outputs: Array) -> list[Array]:
        if not self._target.classes:
            errors = (amounts := outputs[:, self._target.middle]) - labels
            terms = [errors**2, abs(errors), errors]
            if power := self._target.power:
                slopes = np.maximum(amounts, TINY) ** (1 - power)
                terms += deviance(labels, amounts, power), labels * slopes, amounts * slopes
            if quantiles := self._target.quantiles:
                terms.append(pinball(labels[:, None], outputs, *quantiles).mean(axis=1))
            return terms
        scores = outputs[:, -1]
        chances = np.column_stack([1 - scores, scores]) if outputs.shape[1] == 1 else outputs
        own = chances[np.arange(len(labels)), labels.astype(int)] / chances.sum(axis=1)
        terms = [-np.log(np.maximum(own, TINY)), chances.argmax(axis=1) == labels]
        return terms + [(scores - labels) ** 2, labels, scores] * (chances.shape[1] == 2)


def _gain_at_own_level(negatives: Array, positives: Array) -> float:
    """Returns by how much the log loss beats a constant's, once the scores have the rows' mean."""
    if not (negatives.any() and positives.any()):
        return math.nan
    (filled,) = (negatives + positives).nonzero()
    negatives, positives = (
        np.array([negatives, positives])[:, filled] / (negatives + positives).sum()
    )
    odds, rate = ((filled + 0.5) * 2 / SCORE_BINS - 1) * _LOGIT_RANGE, positives.sum()
    for halvings in range(_HALVINGS):
        mean = ((negatives + positives) / (1 + np.exp(-odds))).sum()
        odds += np.sign(rate - mean) * _LOGIT_RANGE / 2**halvings
    loss = (positives * np.logaddexp(0, -odds) + negatives * np.logaddexp(0, odds)).sum()
    return float(-rate * np.log(rate) - (1 - rate) * np.log1p(-rate) - loss)


def _bins(scores: Array, count: int) -> Array:
    """Returns each score's place among bins of equal log odds."""
    scores = np.clip(np.nan_to_num(scores), 1e-12, 1 - 1e-12)
    places = (np.log(scores / (1 - scores)) / _LOGIT_RANGE + 1) * count / 2
    return np.clip(places, 0, count - 1).astype(int)


def score_histogram(scores: Array, labels: Array, weights: Array) -> Array:
    """Returns the weight of the negatives in each bin, and then that of the positives."""
    bins = _bins(scores, SCORE_BINS) + SCORE_BINS * (labels == 1)
    return np.bincount(bins, weights * ~np.isnan(labels), 2 * SCORE_BINS)


def score_counts(scores: Array, weights: Array) -> Array:
    """Counts each row at the mean weight, since a larger term would widen the grid of the sums."""
    return np.bincount(_bins(scores, COUNTED_BINS), minlength=COUNTED_BINS) * weights.mean()


def score_distribution(counts: Array, rows: float) -> Json:
    """Joins the bins into about equal groups, but into fewer than ten if they would be noisy."""
    groups = int(np.clip(rows // _ROWS_OF_A_GROUP, 2, _MOST_SCORE_GROUPS))
    below = np.cumsum(counts) / counts.sum()
    ends = np.unique(abs(below[:, None] - np.arange(1, groups) / groups).argmin(axis=0))
    ends = ends[(below[ends] > 0) & (counts.nonzero()[0][-1] > ends)]
    edges = 1 / (1 + np.exp((1 - 2 * (ends + 1) / COUNTED_BINS) * _LOGIT_RANGE))
    shares = np.diff([0, *below[ends], 1])
    return {"edges": edges.tolist(), "shares": shares.round(6).tolist()}
