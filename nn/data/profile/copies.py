"""Knows a row by its content, so that its copies stay on one side of every split and fold.

In a table of few categories, rows are equal by coincidence. Those go by their position, or whole
combinations would be missing from training. A census of the rows tells the two cases apart.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch, Coded
from nn.data.profile import ColumnSummary
from nn.data.profile.levels import LevelSummary, TextSummary
from nn.data.profile.numbers import NumberSummary
from nn.data.profile.statistics import Statistics
from nn.data.sampling import draws, mix, seed_of

_SAMPLE, _BUCKETS = 4096, 4096
_STRIP_CELLS = 1 << 15
_COMMON_SHARE = 0.05  # Nobody writes one row so often on purpose.
_HARMLESS_SHARE = 0.1


def row_hashes(batch: Batch, salts: Mapping[str, str | int]) -> Array:
    """Returns 64 bits for each row, which depend on these columns' salts and parsed cells."""
    total, alike = np.zeros(batch.rows, np.uint64), defaultdict(list)
    for name, salt in salts.items():
        if isinstance(column := batch.columns[name], Coded):
            total += column.checksums() * _factor(salt)
        else:
            alike[column.itemsize].append((column, _factor(salt)))
    # Columns go together, or a wide table would spend its time on the calls.
    most = 1 + _STRIP_CELLS // (batch.rows + 1)
    for strip in (x[n : n + most] for x in alike.values() for n in range(0, len(x), most)):
        columns, factors = zip(*strip, strict=True)
        values = np.array(columns)
        np.fmin(values, np.full_like(values[0], np.inf), out=values)
        values += 0  # NaN and zero each had several bit patterns.
        bits = values.view(f"u{values.itemsize}")
        if values.itemsize == 8:  # A product would lose the high bits, where most is said.
            bits ^= bits >> np.uint64(32)
        products = bits.astype(np.uint64)
        products *= np.array(factors)[:, None]
        total += products.sum(axis=0)
    return mix(total)


@lru_cache(1 << 15)
def _factor(salt: str | int) -> np.uint64:
    return np.uint64(seed_of(salt) | 1)


@dataclass(frozen=True)
class Copies:
    """Rows that agree in `columns` are copies. Without columns, every row stands for itself."""

    columns: Sequence[str] = ()
    common: Sequence[int] = ()
    """These buckets of hashes hold a row that is too common to be a copy, such as all zeros."""

    def hashes(self, batch: Batch) -> Array:
        return row_hashes(batch, {name: place for place, name in enumerate(self.columns)})

    def chances(self, hashes: Array, seed: int, by_position: Array) -> Array:
        """Returns a number in [0, 1) for each row, which its copies share."""
        if not self.columns:
            return by_position
        is_common = np.isin(hashes % np.uint64(_BUCKETS), self.common)
        return np.where(is_common, by_position, draws(seed, hashes))


@dataclass
class _Tally:
    """Counts the rows that are equal in some columns."""

    buckets: Array = field(default_factory=lambda: np.zeros(_BUCKETS, np.int64))
    sample: Array = field(default_factory=lambda: np.empty((4, 0), np.int64))
    """The lines hold the lowest hashes, their rows, and their lowest and highest label."""

    def add(self, hashes: Array, labels: Array) -> None:
        buckets = np.bincount((hashes % np.uint64(_BUCKETS)).astype(np.intp), minlength=_BUCKETS)
        hashes = hashes.view(np.int64)
        if self.sample.shape[1] == _SAMPLE:
            is_low = hashes <= self.sample[0, -1]
            hashes, labels = hashes[is_low], labels[is_low]
        self.merge(_Tally(buckets, np.array([hashes, np.ones_like(hashes), labels, labels])))

    def merge(self, other: "_Tally") -> None:
        self.buckets = self.buckets + other.buckets
        if other.sample.size:
            lines = np.hstack([self.sample, other.sample])
            lines = lines[:, np.argsort(lines[0])]
            starts = np.unique(lines[0], return_index=True)[1]
            rules = np.minimum, np.add, np.minimum, np.maximum
            merged = [rule.reduceat(line, starts) for rule, line in zip(rules, lines, strict=True)]
            self.sample = np.array(merged)[:, :_SAMPLE]

    @property
    def common(self) -> list[int]:
        return np.flatnonzero(self.buckets > max(_COMMON_SHARE * self.buckets.sum(), 20)).tolist()

    def coincides(self, chance: float) -> bool:
        """`chance` is how many equals a row would have if its columns were independent."""
        _, rows, lowest, highest = self.sample[:, ~np.isin(self.sample[0] % _BUCKETS, self.common)]
        if rows[rows > 1].sum() <= _HARMLESS_SHARE * rows.sum():
            return False
        # Copies share their label, while rows that coincide often differ in it.
        shares = np.bincount(np.unique(lowest, return_inverse=True)[1], rows) / rows.sum()
        mixed = rows[lowest != highest].sum() / rows.sum()
        equals = rows @ (rows - 1) / rows.sum()
        return bool(mixed > _HARMLESS_SHARE * (1 - shares @ shares) or equals < 2 * chance)


@dataclass
class Census:
    """Chooses among rules for copies: first without the columns that may be keys, then with all."""

    candidates: Sequence[tuple[Sequence[str], float]]
    """Each has its columns, and the number of equals that a row would have by chance."""
    label: str
    tallies: list[_Tally] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.tallies = self.tallies or [_Tally() for _ in self.candidates]

    @classmethod
    def of(cls, features: Sequence[str], label: str, statistics: Statistics, rows: int) -> Self:
        summaries = statistics.columns
        keyless = [name for name in features if not _may_be_key(summaries[name])]
        lists = [keyless] * (0 < len(keyless) < len(features)) + [list(features)]
        chances = (rows * math.prod(_collision(summaries[n]) for n in names) for names in lists)
        return cls(list(zip(lists, chances, strict=True)), label)

    def add(self, batch: Batch) -> list[Array]:
        """Returns the rows' hashes under each candidate."""
        labels = row_hashes(batch, {self.label: 0}).view(np.int64)
        hashes = [Copies(names).hashes(batch) for names, _ in self.candidates]
        for tally, own in zip(self.tallies, hashes, strict=True):
            tally.add(own, labels)
        return hashes

    def merge(self, other: "Census") -> Self:
        for ours, theirs in zip(self.tallies, other.tallies, strict=True):
            ours.merge(theirs)
        return self

    def rule(self) -> Copies:
        for (names, chance), tally in zip(self.candidates, self.tallies, strict=True):
            is_last = tally is self.tallies[-1]
            if not tally.coincides(chance) and (is_last or not tally.common):
                return Copies(names, tally.common)
        return Copies()


def _may_be_key(summary: ColumnSummary) -> bool:
    """Tells whether a column may have a text or a whole number of its own for each row."""
    if isinstance(summary, TextSummary):
        return False
    if isinstance(summary, LevelSummary):
        return bool(summary.pooled) or len(summary) == summary.total()
    assert isinstance(summary, NumberSummary)
    values, counts = summary.histogram.buckets()
    repeats = summary.histogram.is_exact and counts.max(initial=0) > 1
    has_room = summary.high - summary.low + 1 >= summary.count
    return has_room and not (summary.missing or repeats or (values % 1).any())


def _collision(summary: ColumnSummary) -> float:
    """Returns a bound on the chance that two rows have the same value."""
    if isinstance(summary, TextSummary):
        return summary.collision
    if isinstance(summary, LevelSummary):
        counts = np.sort(summary.counts()) * 1.0  # The order must not reach the sum.
    else:
        assert isinstance(summary, NumberSummary)
        counts = summary.histogram.buckets()[1]
        counts = np.append(counts * summary.count / max(counts.sum(), 1), summary.missing)
    return float((counts**2).sum() / max(counts.sum(), 1) ** 2)
