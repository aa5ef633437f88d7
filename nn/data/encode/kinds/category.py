"""Columns of categories."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.cells import AS_TEXT
from nn.data.columns import Batch
from nn.data.encode.kinds.base import ColumnKind, Fitting, Step, weights_of_evidence
from nn.data.profile.levels import LevelSummary
from nn.data.spellings import Categories, respellings
from nn.kernels.operations import Feature

_DRIFT_LEVELS = 20


@dataclass(frozen=True)
class Levels(Step):
    """Gives the number of a category. The number after the last stands for rare and unseen ones.

    The kernel looks a level's weights up, so a column costs the same however many levels it has.
    ONNX and PMML hold this step and its subclasses as a table of `apply_one`'s results.
    """

    name = "levels"
    levels: list[str]

    @cached_property
    def categories(self) -> Categories:
        return Categories(self.levels)

    def apply(self, batch: Batch) -> Array:
        coded = batch.coded(self.column)
        return np.array([self.apply_one(level) for level in coded.levels])[coded.codes]

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        return self.categories.find(cell, len(self.levels))

    def is_unseen(self, level: str) -> bool:
        """Returns whether a cell is neither missing nor one of the levels."""
        return bool(level) and self.categories.find(level) is None

    def feature(self, place: int) -> Feature:
        return Feature(place, "level", len(self.levels) + 1)


@dataclass(frozen=True)
class LevelValues(Levels):
    """Gives the value of a cell's category, or the last value for a rare or unseen one."""

    name = "level_values"
    values: list[float]

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        return self.values[int(super().apply_one(cell))]

    def feature(self, place: int) -> Feature:
        return Feature(place)


class CategoryKind(ColumnKind):
    name = "category"
    is_numeric = False
    parse = AS_TEXT
    summary_type = LevelSummary
    step_types = (Levels, LevelValues)

    def fit(self, column: str, summary: LevelSummary, fitting: Fitting) -> list[Step]:
        options = fitting.options
        least = options.min_count or int(np.clip(fitting.rows // 100, 1, 10))
        levels = [x for x in summary.ranked()[: options.max_levels] if summary[x] >= least]
        if options.categories == "onehot" and not options.is_max_levels_given:
            levels = levels[: fitting.most_bins]
        # Without a level of its own, a rare `7` would be taken for a common `007`.
        levels = sorted({*levels, *respellings(levels, list(summary))})
        if options.categories != "woe":
            return [Levels(column, levels)]
        counts = [np.array(_level_counts(one.levels(column), levels)) for one in fitting.classes]
        return [LevelValues(column, levels, weights_of_evidence(*counts))]

    def distribution(self, summary: LevelSummary) -> Json:
        levels = summary.ranked()[:_DRIFT_LEVELS]
        return {"levels": levels, "counts": _level_counts(summary, levels)}

    def drift_bins(self, column: str, distribution: Json) -> tuple[Step, list[str]]:
        levels = distribution["levels"]
        return Levels(column, levels), [*(level or "missing" for level in levels), "others"]

    def typical(self, distribution: Json) -> float | str:
        return distribution["levels"][0]


CATEGORY = CategoryKind()


def _level_counts(summary: LevelSummary, levels: list[str]) -> list[int]:
    """Counts the rows of each of these levels, then those of all others."""
    counts = [summary[level] for level in levels]
    return [*counts, summary.total() - sum(counts)]
