"""The summary of a column of coded text."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Arrays, Json
from nn.data.columns import Batch
from nn.data.profile.summary import Summary

MAX_CATEGORIES = 2_000_000


class LevelSummary(Counter[str], Summary):
    """Counts the rows of each level. The level "" counts the missing cells."""

    @classmethod
    def add(cls, summaries: Mapping[str, Self], batch: Batch, strides: Mapping[str, int]) -> None:
        for name, summary in summaries.items():
            levels, codes = batch.coded(name)
            for level, count in zip(levels, np.bincount(codes).tolist(), strict=False):
                if count:
                    summary[level] = summary.get(level, 0) + count

    def merge(self, other: Self) -> None:
        self.update(other)

    def ranked(self) -> list[str]:
        """Returns the levels, the commonest first. Ties go by spelling, never by arrival."""
        return sorted(self, key=lambda level: (-self[level], level))

    @property
    def is_constant(self) -> bool:
        return len(self) == 1

    def describe(self) -> Json:
        levels = [level for level in self.ranked() if level]
        top = {level: self[level] for level in levels[:5]}
        return {"missing": self[""], "distinct": len(levels), "top": top}

    def to_bundle(self, arrays: Arrays) -> Any:
        return dict(self)

    @classmethod
    def from_bundle(cls, content: Any, arrays: Arrays) -> Self:
        return cls(content)

    def require_bounded(self, column: str) -> None:
        if len(self) > MAX_CATEGORIES:
            raise InputError(
                f"The column {column!r} has more than {MAX_CATEGORIES} categories, which is the "
                "limit. If it is an identifier, name it in guagua.input.ignore."
            )
