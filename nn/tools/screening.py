"""Finds candidates among many columns, alone and in pairs, without training a network.

A network that is given a thousand columns hardly finds two that matter only together. The products
of all pairs take one multiplication of matrices, and show them at once.
"""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch, Coded
from nn.data.encode.encoder import Target
from nn.tools.column_checks import bins_of

COPY = 0.95
"""Columns whose ranks correlate more than this are near-copies."""
_MOST_CLASSES, _MOST_INDICATORS, _USUAL_WIDTH = 4, 4, 3000
_ROWS_OF_A_LEVEL = 10
_BLOCK = 1024


class Screen:
    def __init__(self, sample: Batch, names: Sequence[str], target: Target) -> None:
        labels = target.labels(sample)
        self._rows = rows = sample.select(~np.isnan(labels))
        self._names, labels = list(names), labels[~np.isnan(labels)]
        sides = [_ranks(labels)]
        if target.classes:  # The rarest class follows from the others.
            commonest = np.argsort(-np.bincount(labels.astype(int), minlength=2))[:-1]
            sides = [labels == one for one in commonest[:_MOST_CLASSES]]
        self._residuals = np.array([_unit(side) for side in sides], float)
        self._residuals /= np.linalg.norm(self._residuals) or 1
        self.shares: dict[str, float] = {}
        """This is how much of the label's variance a candidate explains, beyond chance."""
        self.shares_in_pairs: dict[str, float] = {}
        # A category's mean of these is the same under any other names for its values.
        noise = np.random.default_rng(0).normal(size=rows.rows)
        columns = [rows.columns[name] for name in names]
        self._lines = np.array([_unit(_line(column, noise)) for column in columns])

    def candidates(self, count: int) -> list[str]:
        """Returns `count` columns that act alone, as many in pairs, and the rest if it is few."""
        chosen: list[int] = []
        pairs = self._in_pairs()
        for stream, most in ((self._alone(chosen), count), (pairs, 2 * count)):
            for place, share in stream:
                chosen += [place] * self._is_new(place, chosen)
                name = self._names[self._stand_in(place, chosen)]
                for shares in [self.shares] + [self.shares_in_pairs] * (stream is pairs):
                    shares[name] = max(shares.get(name, 0), share)
                if len(chosen) >= most:
                    break
        return [self._names[place] for place in chosen]

    def copies(self, chosen: Sequence[str]) -> dict[str, str]:
        """Returns the chosen column of which each other one is a near-copy, if any."""
        likeness = abs(self._lines @ self._lines[[*map(self._names.index, chosen)]].T)
        return {
            name: chosen[row.argmax()]
            for name, row in zip(self._names, likeness, strict=True)
            if name not in chosen and row.max() > COPY
        }

    def _is_new(self, place: int, chosen: list[int]) -> bool:
        """A constant column has a line of zeros, and is never wanted."""
        is_other = place not in chosen and self._stand_in(place, chosen) == place
        return is_other and bool(self._lines[place].any())

    def _stand_in(self, place: int, chosen: list[int]) -> int:
        """Returns a chosen near-copy of the column, or else the column itself."""
        alike = np.flatnonzero(abs(self._lines[chosen] @ self._lines[place]) > COPY)
        return chosen[alike[0]] if alike.size else place

    def _alone(self, chosen: list[int]) -> Iterator[tuple[int, float]]:
        """Yields the column that explains most of what the chosen ones leave, again and again."""
        heap = [(-self._explained(place)[0], place) for place in range(len(self._names))]
        heapq.heapify(heap)
        while heap:
            _, place = heapq.heappop(heap)
            gain, fitted = self._explained(place)  # Gains hardly rise, so only the top is renewed.
            if heap and gain < -heap[0][0]:
                heapq.heappush(heap, (-gain, place))
                continue
            if gain > 0 and self._is_new(place, chosen):
                self._residuals -= fitted
            yield place, gain

    def _explained(self, place: int) -> tuple[float, Array]:
        """Returns the squares that a column's bins explain beyond chance, and the bins' means."""
        column, rows = self._rows.columns[self._names[place]], self._rows.rows
        bins = bins_of(column, max(rows // _ROWS_OF_A_LEVEL, 1))
        sizes = np.bincount(bins)
        sums = np.array([np.bincount(bins, one) for one in self._residuals])
        freedom = np.count_nonzero(sizes) - 1
        by_chance = (freedom + 2 * np.sqrt(2 * freedom)) * (self._residuals**2).sum() / rows
        gain = (sums**2 / np.maximum(sizes, 1)).sum() - by_chance
        return float(gain), (sums / (sizes + _ROWS_OF_A_LEVEL))[:, bins]

    def _in_pairs(self) -> Iterator[tuple[int, float]]:
        """Yields each column and then its best partner, the surest pair first."""
        owners, lines = self._factors()
        squares, best = lines**2, np.zeros(len(lines))
        partners = np.zeros(len(lines), int)
        for residuals in self._residuals.astype(np.float32) * self._rows.rows:
            for start in range(0, len(lines), _BLOCK):
                block = slice(start, start + _BLOCK)
                terms = lines[block] * residuals
                scores = (terms @ lines.T) ** 2 / (terms**2 @ squares.T + 1e-30)
                scores[owners[block, None] == owners] = 0
                is_better = scores.max(axis=1) > best[block]
                partners[block] = np.where(is_better, scores.argmax(axis=1), partners[block])
                best[block] = np.maximum(best[block], scores.max(axis=1))
        by_chance = 4 * np.log(len(lines)) + 5  # The best of so many squared normal scores.
        shares = (best - by_chance) * (self._residuals**2).sum() / self._rows.rows
        for place in np.argsort(-best, kind="stable"):
            yield from ((int(one), shares[place]) for one in owners[[place, partners[place]]])

    def _factors(self) -> tuple[Array, Array]:
        """Returns lines to multiply, with their columns. A category adds its commonest values."""
        columns = enumerate(self._rows.columns[name] for name in self._names)
        coded = {n: one for n, one in columns if isinstance(one, Coded) and len(one.levels) > 2}
        each = min(_MOST_INDICATORS, (_USUAL_WIDTH - len(self._names)) // max(len(coded), 1))
        added = [
            (n, bins_of(one, each) == rank) for n, one in coded.items() for rank in range(each)
        ]
        owners = np.array([*range(len(self._names)), *(place for place, _ in added)])
        return owners, np.vstack([self._lines, *(_unit(marks) for _, marks in added)])


def _line(column: Array | Coded, noise: Array) -> Array:
    if not isinstance(column, Coded):
        return _ranks(column)
    return (np.bincount(column.codes, noise) / np.bincount(column.codes).clip(1))[column.codes]


def _ranks(values: Array) -> Array:
    """Equal values share their mean rank, and missing ones come last."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[groups]


def _unit(values: Array) -> Array:
    """Centres the values, and scales them to a length of 1 unless they are all equal."""
    centred = values - values.mean() if np.ptp(values.astype(float)) else np.zeros(len(values))
    return (centred / (np.linalg.norm(centred) or 1)).astype(np.float32)
