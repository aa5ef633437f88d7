"""The summary of a column of free text, which keeps no text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from guagua_py.wire import Array, Arrays, Json
from nn.data.columns import Batch
from nn.data.profile.summary import Summary
from nn.data.tokens import MOST_CHARACTERS

_BUCKETS = 4096


@dataclass
class TextSummary(Summary):
    missing: int = 0
    characters: int = 0
    buckets: Array = field(default_factory=lambda: np.zeros(_BUCKETS, np.int64))
    """These count the rows by a hash of their whole text."""

    @classmethod
    def add(cls, summaries: Mapping[str, Self], batch: Batch) -> None:
        for name, summary in summaries.items():
            cells = batch.coded(name)
            lengths = cells.translate(map(len, cells.levels), int).clip(max=MOST_CHARACTERS)
            hashes = cells.checksums().astype(int)
            buckets = np.bincount(hashes % _BUCKETS, minlength=_BUCKETS)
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
        return max(float((shares**2).sum()) - 1 / _BUCKETS, 0.0)

    @property
    def is_constant(self) -> bool:
        return np.count_nonzero(self.buckets) == 1

    def describe(self) -> Json:
        return {"missing": self.missing, "mean_length": self.mean_length}

    def to_bundle(self, arrays: Arrays) -> Any:
        return [self.missing, self.characters, self.buckets.tolist()]

    @classmethod
    def from_bundle(cls, content: Any, arrays: Arrays) -> Self:
        missing, characters, buckets = content
        return cls(missing, characters, np.array(buckets, np.int64))
