"""Holds what the metrics need of scored rows, in a few bytes each, however many classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from guagua_py.wire import Array, Arrays
from nn.data.encode.encoder import Target
from nn.kernels.functions import deviance, pinball

QUANTILE_TERMS = "pinball", "below", "coverage"
_COST_TERMS = "review", "lost", "is_worth_review", "expected_cost"


def predicted_classes(outputs: Array) -> Array:
    return outputs.argmax(axis=1) if outputs.shape[1] > 1 else (outputs[:, 0] > 0.5).astype(int)


@dataclass(frozen=True)
class Outcomes:
    target: Target
    labels: Array
    """These are amounts or class numbers. An unknown one is NaN."""
    scores: Array
    """This is the amount, its middle quantile, or the chance of the last class."""
    losses: Array | None = None
    """For classes, this is each row's log loss."""
    predicted: Array | None = None
    weights: Array | None = None
    costs: Array | None = None
    """These are each row's cost of a review and of a miss."""
    entities: Array | None = None
    """Each column numbers the rows' entities of one kind, such as their cards."""
    quantiles: Array | None = None
    """This has a column for each quantile that is predicted."""
    segments: Array | None = None
    draws: Array | None = None
    """A `Pool` keeps the rows whose draws are lowest."""
    counts: Array | None = None
    """If this is set, an entry stands for so many rows, and `weights` has their total."""
    squares: Array | None = None
    """This sums the squares of an entry's weights."""
    means: Array | None = None
    """This has an entry's mean of each of `term_names`: unweighted, and then weighted."""
    chances: Array | None = None
    """An entry that is a single row had this chance to be kept. The others have 0."""

    @classmethod
    def of(cls, target: Target, labels: Array, outputs: Array, weights: Array | None) -> Self:
        if not target.classes:
            quantiles = outputs if target.quantiles else None
            scores = outputs[:, target.middle]
            return cls(target, labels, scores, weights=weights, quantiles=quantiles)
        chances = np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs
        actual = chances[np.arange(len(labels)), np.nan_to_num(labels).astype(int)]
        with np.errstate(all="ignore"):
            losses = -np.log(np.clip(actual / chances.sum(axis=1), 1e-15, 1)).astype(np.float32)
        predicted = predicted_classes(outputs).astype(np.int16)
        # Half precision holds every class number exactly.
        return cls(target, labels.astype(np.float16), outputs[:, -1], losses, predicted, weights)

    @classmethod
    def joined(cls, parts: Sequence["Outcomes"]) -> Self:
        arrays = {n: np.concatenate([getattr(one, n) for one in parts]) for n in parts[0].arrays}
        return cls(parts[0].target, **arrays)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_binary(self) -> bool:
        return len(self.target.classes) == 2

    @property
    def arrays(self) -> Arrays:
        return {name: one for name, one in vars(self).items() if isinstance(one, np.ndarray)}

    @property
    def row_weights(self) -> Array:
        if self.weights is not None:
            return self.weights
        return np.broadcast_to(1.0, len(self)) if self.counts is None else self.counts

    @property
    def is_positive(self) -> Array:
        return (self.labels == 1) & self.is_binary

    @property
    def kept(self) -> int:
        """Returns how many entries are single rows. They come first."""
        return len(self) if self.chances is None else int(np.count_nonzero(self.chances))

    def rows(self, where: Any = True) -> int:
        counts = self.unweighted().row_weights
        return int(counts.sum(where=where))

    def unweighted(self) -> Self:
        return replace(self, weights=None, squares=None)

    def select(self, rows: Any) -> Self:
        """Returns the rows that a mask or an index picks. It copies none if all stay."""
        if rows.dtype == bool and rows.all():
            return self
        return type(self)(self.target, **{name: one[rows] for name, one in self.arrays.items()})

    def labelled(self) -> Self:
        return self.select(~np.isnan(self.labels))

    @property
    def term_names(self) -> list[str]:
        """Names the terms that do not follow from a row's class and its predicted one."""
        if self.is_binary:
            return ["log_loss", "brier", "mean_score", *(() if self.costs is None else _COST_TERMS)]
        if self.target.classes:
            return ["log_loss"]
        names = ["rmse", "mae", "mean_label", "mean_prediction"]
        names += ["deviance"] * bool(self.target.power) + ["pinball"] * bool(self.target.quantiles)
        return names + [f"{name} {q}" for q in self.target.quantiles for name in QUANTILE_TERMS]

    def terms(self, metric: str) -> Array:
        """Returns the values of which a metric is the mean, or for `rmse` the root of the mean."""
        if self.means is not None and metric in (names := self.term_names):
            return self.means[:, int(self.weights is not None), names.index(metric)]
        if metric in _COST_TERMS:
            return self._cost_terms(metric)
        if " " in metric:
            return self._quantile_terms(*metric.split())
        match metric:
            case "log_loss" if self.losses is not None:
                return self.losses
            case "accuracy":
                return self.labels == self.predicted
            case "deviance" if self.target.power:
                return deviance(self.labels, self.scores, self.target.power)
            case "pinball" if self.quantiles is not None:
                losses = pinball(self.labels[:, None], self.quantiles, *self.target.quantiles)
                return losses.mean(axis=1)
            case "mean_score" | "mean_prediction":
                return self.scores
            case "base_rate" | "mean_label":
                return self.labels
        misses = self.scores - self.labels
        return (np.abs if metric == "mae" else np.square)(misses, out=misses)

    def _cost_terms(self, name: str) -> Array:
        assert self.costs is not None
        review, miss = self.costs.T
        lost, is_worth = miss * self.labels, self.scores * miss > review
        terms = review, lost, is_worth, np.where(is_worth, review, lost)
        return terms[_COST_TERMS.index(name)]

    def _quantile_terms(self, name: str, quantile: str) -> Array:
        assert self.quantiles is not None
        amounts = self.quantiles[:, list(self.target.quantiles).index(float(quantile))]
        if name == "pinball":
            return pinball(self.labels, amounts, float(quantile))
        return self.labels < amounts if name == "below" else self.labels <= amounts

    def mean(self, metric: str) -> float:
        """Returns NaN if no row has any weight."""
        total = np.einsum("i,i", self.terms(metric), self.row_weights, dtype=float)
        with np.errstate(all="ignore"):
            mean = float(total / self.row_weights.sum())
        return mean**0.5 if metric == "rmse" else mean
