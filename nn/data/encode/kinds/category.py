"""Columns of categories."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.cells import AS_TEXT
from nn.data.columns import Batch
from nn.data.encode.kinds.base import ColumnKind, EncodingOptions, EncodingStep, Fitting, Groups
from nn.data.encode.kinds.groups import (
    Commonest,
    identifier_statistics,
    weight_of_evidence,
)
from nn.data.encode.kinds.number import Standard
from nn.data.profile import ColumnSummary
from nn.data.profile.levels import LevelSummary
from nn.data.spellings import Categories, respellings
from nn.kernels.operations import Feature

_DRIFT_LEVELS = 20
FEW_LEVELS = 20
"""A column with more values than this may be an identifier."""
_MOST_WELL_KNOWN, _WELL_KNOWN_ROWS = 100, 100
_MOST_LEVELS, _COMMONEST = 500, 32


@dataclass(frozen=True)
class Levels(EncodingStep, tag="levels"):
    """Gives the number of a category. The number after the last stands for rare and unseen ones.

    The kernel looks a level's weights up, so a column costs the same however many levels it has.
    ONNX and PMML hold this step and its subclasses as a table of `apply_one`'s results.
    """

    levels: list[str]

    @cached_property
    def categories(self) -> Categories:
        return Categories(self.levels)

    def apply(self, batch: Batch) -> Array:
        coded = batch.coded(self.column)
        return self.categories.find_all(coded.levels).take(coded.codes)

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        return self.categories.find(cell, len(self.levels))

    def are_unseen(self, cells: list[str]) -> Array:
        """Marks the cells that are neither missing nor one of the levels."""
        is_present = np.fromiter(map(bool, cells), bool, len(cells))
        return is_present & (self.categories.find_all(cells) == len(self.levels))

    def feature(self, place: int) -> Feature:
        return Feature(place, "level", len(self.levels) + 1)


@dataclass(frozen=True)
class LevelValues(Levels, tag="level_values"):
    """Gives the value of a cell's category, or the last value for a rare or unseen one."""

    values: list[float]

    def apply(self, batch: Batch) -> Array:
        return np.array(self.values)[super().apply(batch)]

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        return self.values[int(super().apply_one(cell))]

    def feature(self, place: int) -> Feature:
        return Feature(place)


class CategoryKind(ColumnKind):
    name = "category"
    is_numeric = False
    parse = AS_TEXT
    summary_type = LevelSummary

    def fit(self, column: str, summary: LevelSummary, fitting: Fitting) -> list[EncodingStep]:
        options = fitting.options
        least = options.min_count or int(np.clip(fitting.rows // 100, 1, 10))
        ranked = summary.ranked()
        levels = [x for x in ranked[: options.max_levels or _MOST_LEVELS] if summary[x] >= least]
        if is_identifier(summary, options):
            most = len(levels) if options.max_levels else min(len(levels), _COMMONEST)
            return _fit_identifier(column, ranked[: fitting.most_values], most, fitting)
        if options.categories in ("statistics", "onehot") and not options.max_levels:
            levels = levels[: fitting.most_bins]
        # Without a level of its own, a rare `7` would be taken for a common `007`.
        levels = sorted({*levels, *respellings(levels, list(summary))})
        if options.categories != "woe":
            return [Levels(column, levels)]
        groups = Groups(Levels(column, levels), len(levels) + 1)
        return [Standard(weight_of_evidence(groups, fitting.derived))]

    def groups(self, column: str, summary: LevelSummary) -> Groups | None:
        is_plain = len(summary) > 1 and _is_plain(summary)
        return Groups(Levels(column, sorted(summary)), len(summary) + 1) if is_plain else None

    def distribution(self, summary: LevelSummary) -> Json:
        levels = summary.ranked(_DRIFT_LEVELS)
        return {"levels": levels, "counts": _level_counts(summary, levels)}

    def drift_bins(self, column: str, distribution: Json) -> tuple[EncodingStep, list[str]]:
        levels = distribution["levels"]
        return Levels(column, levels), [*(level or "missing" for level in levels), "others"]

    def typical(self, distribution: Json) -> float | str:
        return next(iter(distribution["levels"]), self.missing)


CATEGORY = CategoryKind()


def is_identifier(summary: ColumnSummary, options: EncodingOptions) -> bool:
    has_many = isinstance(summary, LevelSummary) and not _is_plain(summary)
    return has_many and options.categories == "statistics"


def _is_plain(summary: LevelSummary) -> bool:
    """Tells whether to one-hot a category. Statistics of values with many rows only add noise."""
    well_known = min(summary.total() // _WELL_KNOWN_ROWS, _MOST_WELL_KNOWN)
    return len(summary) <= max(FEW_LEVELS, well_known) and not summary.pooled


def _fit_identifier(
    column: str, ranked: list[str], commonest: int, fitting: Fitting
) -> list[EncodingStep]:
    """The network learns the commonest values itself, and knows the others by their statistics."""
    groups = fitting.derived.add(f"group({column})", Levels(column, ranked))
    for step in identifier_statistics(groups, len(ranked) + 1, fitting.labels):
        fitting.derived.add(f"{step.measure}({groups})", step)
    return [Commonest(groups, min(commonest, len(ranked), fitting.most_bins))]


def _level_counts(summary: LevelSummary, levels: list[str]) -> list[int]:
    """Counts the rows of each of these levels, then those of all others."""
    counts = [summary[level] for level in levels]
    return [*counts, summary.total() + summary.pooled - sum(counts)]
