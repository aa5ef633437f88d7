"""Gathers the outcomes of any number of rows in bounded memory.

Up to `MOST_ROWS` of each class are kept as they are. Past that a random share is, and the rest are
pooled in cells, by segment, label and a narrow bin of the score. A cell keeps the sums of its rows'
terms, so counts and means stay exact. Only a ranking sees the bins, as ties.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from guagua_py.wire import Array
from nn.data.profile.sample import share_to_keep
from nn.evaluation.outcomes import Outcomes

MOST_ROWS = 250_000
_MOST_CELLS, _CELLS_OF_A_SEGMENT = 200_000, 100
_FINEST_BITS, _MANTISSA_BITS = 13, 52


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
