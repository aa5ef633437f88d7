"""The summaries of columns of categories and of free text."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import compress, filterfalse
from typing import Self

import numpy as np

from guagua_py.codec import from_json, to_json
from guagua_py.wire import Array, Json
from nn.data.columns import Batch, add_counts, as_typed, checksums
from nn.data.profile import ColumnSummary
from nn.data.tokens import MOST_CHARACTERS

MAX_CATEGORIES = 2_000_000
_BUCKETS, _FULL = 1 << 24, 255
_TEXT_BUCKETS = 4096
_Stored = tuple[list[str], Array, int, Array | None]


class LevelSummary(Counter[str], ColumnSummary, tag="level_summary"):
    """Counts the rows of each level. The level "" counts the missing cells.

    Past `MAX_CATEGORIES` it forgets the levels, and counts rows in buckets by a hash. A second
    reading then counts only the levels of the fullest buckets, which include the commonest ones.
    """

    pooled = 0
    """So many rows are counted under no level."""
    buckets: Array | None = None
    admitted: Array | None = None
    """In a second reading, this says of each bucket whether its levels are counted."""

    @classmethod
    def add(cls, summaries: Mapping[str, Self], batch: Batch) -> None:
        for name, summary in summaries.items():
            levels, codes = batch.coded(name)
            counts = np.bincount(codes, minlength=len(levels))
            if summary.admitted is not None:
                counts *= summary.admitted[_hashed(levels)]
                summary.pooled += len(codes) - int(counts.sum())
            add_counts(summary, levels, counts)
            summary._stay_bounded()

    def merge(self, other: Self) -> None:
        add_counts(self, other, other.counts())
        self.pooled += other.pooled
        if other.buckets is not None:
            ours = np.uint8(0) if self.buckets is None else self.buckets
            self.buckets = ours + np.minimum(other.buckets, _FULL - ours)
        self._stay_bounded()

    def counts(self) -> Array:
        return np.fromiter(self.values(), np.int64, len(self))

    def join_typeset(self) -> None:
        """Counts a level with curly quotes or long dashes as its plain twin, if that occurs."""
        for level in list(filterfalse(str.isascii, self)):
            if (plain := as_typed(level)) != level and plain in self:
                self[plain] += self.pop(level)

    def fullest_buckets(self) -> Array:
        """Marks few enough buckets that their levels, with those that share them, can be kept."""
        assert self.buckets is not None
        at_least = np.cumsum(np.bincount(self.buckets, minlength=_FULL + 1)[::-1])[::-1]
        return self.buckets >= min(np.count_nonzero(at_least > MAX_CATEGORIES // 4), _FULL)

    def _stay_bounded(self) -> None:
        if self.buckets is None and len(self) > MAX_CATEGORIES:
            self.buckets = np.zeros(_BUCKETS, np.uint8)
        if self.buckets is not None:
            places, inverse = np.unique(_hashed(self), return_inverse=True)
            added = np.bincount(inverse, self.counts())
            self.buckets[places] = np.minimum(self.buckets[places] + added, _FULL)
            self.pooled += self.total()
            self.clear()

    def ranked(self, most: int = MAX_CATEGORIES) -> list[str]:
        """Returns the commonest levels, those first. Ties go by spelling, never by arrival."""
        counts = self.counts()
        least = np.partition(counts, -most)[-most] if 0 < most < len(counts) else 0
        levels = sorted(compress(self, (counts >= least).tolist()))
        return sorted(levels, key=self.__getitem__, reverse=True)[:most]

    @property
    def is_constant(self) -> bool:
        return len(self) == 1 and not self.pooled

    def describe(self) -> Json:
        top = {level: self[level] for level in list(filter(None, self.ranked(6)))[:5]}
        distinct = None if self.pooled else len(self) - ("" in self)
        return {"missing": self[""], "distinct": distinct, "top": top}

    def to_json(self) -> Json:
        stored = list(self), self.counts(), self.pooled, self.buckets
        return {"counts": to_json(_Stored, stored, packs=True)}

    @classmethod
    def from_json(cls, content: Json) -> Self:
        summary = cls()
        levels, counts, summary.pooled, summary.buckets = from_json(_Stored, content["counts"])
        dict.update(summary, zip(levels, counts.tolist(), strict=True))
        return summary


def _hashed(levels: Iterable[str]) -> Array:
    # The product spreads the checksums of levels that count up, which would share their low bits.
    return (checksums(levels) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)).astype(np.intp)


@dataclass
class TextSummary(ColumnSummary, tag="text_summary"):
    """Counts a text column's missing cells and characters, without keeping any text."""

    missing: int = 0
    characters: int = 0
    buckets: Array = field(default_factory=lambda: np.zeros(_TEXT_BUCKETS, np.int64))
    """These count the rows by a hash of their whole text."""

    @classmethod
    def add(cls, summaries: Mapping[str, Self], batch: Batch) -> None:
        for name, summary in summaries.items():
            cells = batch.coded(name)
            lengths = cells.translate(map(len, cells.levels), int).clip(max=MOST_CHARACTERS)
            hashes = cells.checksums().astype(int)
            buckets = np.bincount(hashes % _TEXT_BUCKETS, minlength=_TEXT_BUCKETS)
            summary.merge(cls(int((lengths == 0).sum()), int(lengths.sum()), buckets))

    def merge(self, other: Self) -> None:
        self.missing += other.missing
        self.characters += other.characters
        self.buckets = self.buckets + other.buckets

    @property
    def rows(self) -> int:
        return int(self.buckets.sum())

    @property
    def mean_length(self) -> float:
        return self.characters / max(self.rows - self.missing, 1)

    @property
    def collision(self) -> float:
        """Estimates the chance that two rows have the same text."""
        shares = self.buckets / max(self.rows, 1)
        return max(float((shares**2).sum()) - 1 / _TEXT_BUCKETS, 0.0)

    @property
    def is_constant(self) -> bool:
        return np.count_nonzero(self.buckets) == 1

    def describe(self) -> Json:
        return {"missing": self.missing, "mean_length": self.mean_length}
