"""Holds what the metrics need of scored rows, and gathers any number of them in bounded memory.

Up to `MOST_ROWS` of each class are kept as they are. Past that a random share is, and the rest are
pooled in cells, by segment, label and a narrow bin of the score. A cell keeps the sums of its rows'
terms, so counts and means stay exact. Only a ranking sees the bins, as ties.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from guagua_py.wire import Array, Arrays
from nn.data.encode.encoder import Target
from nn.data.sampling import share_to_keep
from nn.kernels.functions import deviance, pinball

QUANTILE_TERMS = "pinball", "below", "coverage"
_COST_TERMS = "review", "lost", "is_worth_review", "expected_cost"

MOST_ROWS = 250_000
_MOST_CELLS, _CELLS_OF_A_SEGMENT = 200_000, 100
_FINEST_BITS, _MANTISSA_BITS = 13, 52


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


class _Cells(NamedTuple):
    segments: Array
    labels: Array
    """These are class numbers, 0 for an amount, and -1 if unknown."""
    predicted: Array
    scores: Array
    sums: Array
    """Its lines sum 1 and each term, and with weights also those weighted and the squares."""


@dataclass
class Pool:
    edges: list[float] = field(default_factory=list)
    """No bin has scores both below one of these and from it on."""
    rows: list[Outcomes] = field(default_factory=list)
    cells: list[_Cells] = field(default_factory=list)
    seen: tuple[int, int] = (0, 0)
    """This counts the other rows, and the positives."""
    bits: int = _FINEST_BITS
    """A bin's scores agree in so many bits after the first, or their distances from 1 do."""

    def add(self, rows: Outcomes) -> None:
        positives = int(np.count_nonzero(rows.is_positive))
        self.merge(Pool(rows=[rows], seen=(len(rows) - positives, positives)))

    def merge(self, other: "Pool") -> Self:
        self.rows, self.cells = self.rows + other.rows, self.cells + other.cells
        self.seen = self.seen[0] + other.seen[0], self.seen[1] + other.seen[1]
        self.bits = min(self.bits, other.bits)
        waiting = sum(map(len, self.rows[1:])) + sum(len(one.labels) for one in self.cells[1:])
        if waiting > MOST_ROWS:
            self.compact()
        return self

    def compact(self) -> None:
        if not self.rows:
            return
        rows = Outcomes.joined(self.rows)
        is_kept = rows.draws <= self._chances(rows)
        self.rows = [rows.select(is_kept)]
        if not is_kept.all():
            self.cells.append(_as_cells(rows.select(~is_kept)))
        if self.cells:
            self._regroup()

    def outcomes(self) -> Outcomes:
        """Returns the kept rows, and then the cells."""
        self.compact()
        (rows,) = self.rows
        if rows.entities is not None and rows.entities.size:
            numbers = [np.unique(kind, return_inverse=True)[1] for kind in rows.entities.T]
            rows = replace(rows, entities=np.array(numbers, np.int32).T)
        if not self.cells:
            return replace(rows, draws=None)
        whole = _joined([_as_cells(rows), *self.cells])
        width, is_weighted = 1 + len(rows.term_names), rows.weights is not None
        sums = whole.sums[: width * (1 + is_weighted)].reshape(-1, width, len(whole.labels))
        sums[:, 1:] /= np.where(sums[:, :1] > 0, sums[:, :1], 1)
        spare = (0, len(whole.labels) - len(rows))
        return Outcomes(
            rows.target,
            np.where(whole.labels < 0, np.nan, whole.labels).astype(np.float32),
            self._binned(whole.scores),
            predicted=whole.predicted,
            weights=sums[1, 0].copy() if is_weighted else None,
            costs=None if rows.costs is None else np.empty((len(whole.labels), 0)),
            entities=None if rows.entities is None else np.pad(rows.entities, (spare, (0, 0))),
            segments=whole.segments,
            counts=sums[0, 0].copy(),
            squares=whole.sums[-1].copy() if is_weighted else None,
            means=sums[:, 1:].transpose(2, 0, 1),
            chances=np.pad(self._chances(rows), spare),
        )

    def _chances(self, rows: Outcomes) -> Array:
        others, positives = (share_to_keep(count, MOST_ROWS) for count in self.seen)
        return np.where(rows.is_positive, np.float32(positives), np.float32(others))

    def _regroup(self) -> None:
        """Joins the cells that are alike, in wider bins if they are still too many."""
        cells = _joined([part._replace(sums=part.sums[:0]) for part in self.cells])
        known, segments = np.unique(cells.segments, return_inverse=True)
        scores, bins = np.unique(self._binned(cells.scores), return_inverse=True)
        width = int(max(cells.labels.max(), cells.predicted.max())) + 2
        kinds = (segments * width + cells.labels + 1) * width + cells.predicted
        keys, groups = np.unique(kinds * len(scores) + bins, return_inverse=True)
        members = np.empty(len(keys), np.intp)
        members[groups] = np.arange(len(groups))
        sums = np.empty((len(self.cells[0].sums), len(keys)))
        for place, total in enumerate(sums):  # A line at a time, since all would be a large copy.
            total[:] = np.bincount(groups, np.concatenate([one.sums[place] for one in self.cells]))
        segments, labels, predicted = (part[members] for part in cells[:3])
        self.cells = [_Cells(segments, labels, predicted, scores[bins[members]], sums)]
        excess = len(keys) / (_MOST_CELLS + _CELLS_OF_A_SEGMENT * len(known))
        if excess > 1 and self.bits and len(scores) > 1:
            self.bits = max(0, self.bits - math.ceil(math.log2(excess)))
            self._regroup()

    def _binned(self, scores: Array) -> Array:
        """Returns the lowest score of each bin. Bins are finest near 0 and near 1."""
        dropped = np.int64((1 << _MANTISSA_BITS - self.bits) - 1)
        from_0 = (scores.view(np.int64) & ~dropped).view(float)
        from_1 = 1 - (((1 - scores).view(np.int64) + dropped) & ~dropped).view(float)
        lowest = np.where((scores > 0.5) & (scores <= 1), from_1, from_0)
        edges = np.array([-np.inf, *sorted(self.edges)])
        return np.maximum(lowest, edges[np.searchsorted(edges, scores, "right") - 1])


def _as_cells(rows: Outcomes) -> _Cells:
    count, none = len(rows), np.zeros(len(rows), np.int16)
    width = 1 + len(rows.term_names)
    sums = np.ones((width if rows.weights is None else 2 * width + 1, count))
    with np.errstate(all="ignore"):  # A row without a label has no terms.
        for line, name in zip(sums[1:], rows.term_names, strict=False):
            line[:] = rows.terms(name)
        if rows.weights is not None:
            np.multiply(sums[:width], rows.weights, out=sums[width:-1])
            sums[-1] = np.square(rows.weights, dtype=float)
    labels = np.where(np.isnan(rows.labels), -1, rows.labels if rows.target.classes else 0)
    return _Cells(
        none if rows.segments is None else rows.segments,
        labels.astype(np.int16),
        none if rows.predicted is None else rows.predicted,
        rows.scores.astype(float) if rows.is_binary else np.zeros(count),
        sums,
    )


def _joined(parts: list[_Cells]) -> _Cells:
    return _Cells(*(np.concatenate(lines, axis=-1) for lines in zip(*parts, strict=True)))
