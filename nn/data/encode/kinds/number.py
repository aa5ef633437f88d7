"""Columns of numbers."""

from array import array
from bisect import bisect_right
from ctypes import c_double, c_int64
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import copysign
from typing import Any

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.cells import AS_NUMBERS
from nn.data.columns import Batch
from nn.data.encode.kinds.base import ColumnKind, EncodingStep, Fitting, Groups, OnnxNode
from nn.data.encode.kinds.groups import weight_of_evidence
from nn.data.profile.numbers import NumberSummary
from nn.kernels.library import LOOPS, load_library, pointer
from nn.kernels.operations import Feature

_MOST_DEFAULT_BINS = 128
# A wide table's columns share so many bins. With more, a lane's weights overflow the last cache.
_SHARED_BINS, _FEWEST_SHARED_BINS = 2048, 16
_MOST_DEFAULT_WOE_BINS = 20
_DRIFT_BINS = 10
_MOST_GROUPS = 32
_RECURRING_ROWS = 50
_FEW_ROWS, _BINS_OF_FEW_ROWS = 10_000, 32


@dataclass(frozen=True)
class Standard(EncodingStep, tag="standard"):
    """Gives `(x - mean) / std`, clipped unless `clip` is 0. Missing and constant cells give 0."""

    mean: float = 0.0
    std: float = 1.0
    clip: float = 0.0

    @property
    def _scale(self) -> float:
        return 1 / self.std if self.std else 0

    @cached_property
    def _float32_operands(self) -> list[float]:
        return array("f", [self.mean, self._scale]).tolist()

    def apply(self, batch: Batch) -> Array:
        scores = batch.numbers(self.column) - self.mean
        scores *= self._scale
        if self.clip:
            scores.clip(-self.clip, self.clip, out=scores)
        scores[np.isnan(scores)] = 0
        return scores

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        if precision == "float32":  # Each operand and result is rounded, as it is in `apply`.
            mean, scale = self._float32_operands
            score = array("f", [array("f", [cell - mean])[0] * scale])[0]
        else:
            score = (cell - self.mean) * self._scale
        if self.clip and abs(score) > self.clip:
            return copysign(self.clip, score)
        return score if score == score else 0.0

    def to_onnx(self, node: OnnxNode, x: str) -> str:
        scores = node("Mul", node("Sub", x, self.mean), self._scale)
        return node("Clip", scores, -self.clip, self.clip) if self.clip else scores


@dataclass(frozen=True)
class Absent(EncodingStep, tag="absent"):
    """Gives 1 for a missing cell and 0 for any other."""

    def apply(self, batch: Batch) -> Array:
        return np.isnan(batch.numbers(self.column))

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        return float(cell != cell)

    def to_onnx(self, node: OnnxNode, x: str) -> str:
        return node("Identity", 0)


@dataclass(frozen=True)
class Ramps(EncodingStep, tag="ramps"):
    """Gives the position between the edges: 2.5 is halfway from the third to the fourth."""

    edges: list[float]
    gain: float

    @property
    def middle(self) -> int:
        """Returns the position of a missing cell."""
        return (len(self.edges) - 1) // 2

    def apply(self, batch: Batch) -> Array:
        cells, edges = batch.numbers(self.column).astype(float), np.array(self.edges, float)
        if edges.size > 1 and (library := load_library(LOOPS)):
            given = pointer(cells), c_int64(cells.size), pointer(edges), c_int64(edges.size)
            library.ramps(*given, c_double(self.middle))
            return cells
        positions = np.interp(cells, edges, np.arange(len(edges)))
        return np.where(np.isnan(positions), self.middle, positions)

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        if cell != cell:
            return self.middle
        below = bisect_right(self.edges, cell, 1) - 1
        if cell <= self.edges[below] or below == len(self.edges) - 1:
            return below
        low, high = self.edges[below : below + 2]
        return 1 / (high - low) * (cell - low) + below  # `np.interp` rounds in this order.

    def feature(self, place: int) -> Feature:
        return Feature(place, "ramp", len(self.edges) - 1, self.gain)

    def to_onnx(self, node: OnnxNode, x: str) -> str:
        shares = node("Div", node("Sub", x, self.edges[:-1]), np.diff(self.edges).tolist())
        return node("ReduceSum", node("Clip", shares, 0, 1), np.array([1]))


@dataclass(frozen=True)
class BinValues(EncodingStep, tag="bin_values"):
    """Gives the value of a cell's bin, or the last value if the cell is missing.

    An edge belongs to the bin above it.
    """

    edges: list[float]
    values: list[float]

    def apply(self, batch: Batch) -> Array:
        numbers = batch.numbers(self.column)
        bins = np.searchsorted(self.edges, numbers, "right")
        return np.array(self.values)[np.where(np.isnan(numbers), len(self.edges) + 1, bins)]

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        return self.values[bisect_right(self.edges, cell) if cell == cell else -1]

    def to_onnx(self, node: OnnxNode, x: str) -> str:
        passed = node("GreaterOrEqual", x, [-np.inf, *self.edges])
        count = node("ReduceSum", node("CastLike", passed, np.array(0)), np.array([1]))
        return node("Gather", [0, *self.values], count)


class NumberKind(ColumnKind):
    name = "number"
    is_numeric = True
    parse = AS_NUMBERS
    summary_type = NumberSummary

    def fit(self, column: str, summary: NumberSummary, fitting: Fitting) -> list[EncodingStep]:
        options = fitting.options
        default_bins = int(np.clip(0.7 * fitting.rows**0.5, 2, _MOST_DEFAULT_BINS))
        if options.numbers == "woe":
            bins = options.bins or min(default_bins, _MOST_DEFAULT_WOE_BINS)
            edges = quantile_edges(summary, bins, by_rows=True)[1:-1]
            return [Standard(weight_of_evidence(_bins(column, edges), fitting.derived))]
        scaling = () if options.numbers == "none" else (*mean_and_std(summary), options.clip)
        steps: list[EncodingStep] = [Standard(column, *scaling)]
        if summary.missing and summary.count:
            steps.append(Absent(column))
        bins = options.bins or min(default_bins, fitting.most_bins)
        # Values that recur, such as round amounts, often have effects of their own.
        distinct = len(summary.histogram.buckets()[0])
        recurs = summary.histogram.is_exact and summary.count > _RECURRING_ROWS * distinct
        if not (options.bins or recurs):
            bins = min(bins, max(_FEWEST_SHARED_BINS, _SHARED_BINS // fitting.numbers))
            bins = min(bins, _BINS_OF_FEW_ROWS) if fitting.rows < _FEW_ROWS else bins
            # A table cannot fill more bins than it has rows.
            bins = min(bins, max(fitting.rows // fitting.numbers, 2))
        if options.numbers == "bins" and len(edges := quantile_edges(summary, bins)) > 2:
            steps.append(Ramps(column, edges, 1.0 if recurs else continuous_gain(edges)))
        return steps

    def groups(self, column: str, summary: NumberSummary) -> Groups | None:
        values = summary.histogram.buckets()[0].astype(np.float32).tolist()
        is_few = summary.histogram.is_exact and 1 < len(values) <= _MOST_GROUPS
        return _bins(column, values[1:]) if is_few else None

    def distribution(self, summary: NumberSummary) -> Json:
        values, rows = summary.histogram.buckets()
        edges = quantile_edges(summary, _DRIFT_BINS, by_rows=True)
        edges = edges[1:] if len(values) <= _DRIFT_BINS + 1 else edges[1:-1]
        counts = _bin_counts(summary, edges).round().astype(int).tolist()
        median = None
        if summary.count:
            middle = values[np.searchsorted(np.cumsum(rows), rows.sum() / 2)]
            median = max(float(middle), summary.low)
        return {"edges": edges, "counts": counts, "median": median}

    def drift_bins(self, column: str, distribution: Json) -> tuple[EncodingStep, list[str]]:
        edges = distribution["edges"]
        ends = pairwise(["-∞", *(f"{edge:.6g}" for edge in edges), "∞"])
        names = [*(f"[{low}, {high})" for low, high in ends), "missing"]
        return _bins(column, edges).step, names

    def typical(self, distribution: Json) -> float | str:
        return self.missing if distribution["median"] is None else distribution["median"]


NUMBER = NumberKind()


def continuous_gain(edges: list[float]) -> float:
    """Scales a column's bins so that together they weigh like its z-score, however many."""
    return round(2 / len(edges) ** 0.5, 3)


def mean_and_std(summary: NumberSummary) -> tuple[float, float]:
    """Rounds both to float32, the precision in which rows are encoded."""
    return float(np.float32(summary.mean)), float(np.float32(summary.std))


def quantile_edges(summary: NumberSummary, bins: int, by_rows: bool = False) -> list[float]:
    """Returns the edges of at most `bins` bins, from the least value to the greatest.

    They are quantiles of the distinct values if those are known and `by_rows` is false. Otherwise
    they are quantiles of the rows, where no one value, such as 0, may use up many bins.
    """
    values, counts = summary.histogram.buckets()
    if len(values) > bins + 1:
        by_values = summary.histogram.is_exact and not by_rows
        shares = np.ones(len(values)) if by_values else counts.astype(float)
        for _ in range(20):
            shares = np.minimum(shares, shares.sum() / bins)
        ends = np.cumsum(shares)
        values = values[np.searchsorted(ends, ends[-1] * np.arange(1, bins) / bins)]
    inner = np.clip(values, summary.low, summary.high)
    edges = np.concatenate([inner, [summary.low, summary.high]]) if summary.count else inner
    return sorted(set(edges.astype(np.float32).tolist()))


def _bins(column: str, edges: list[float]) -> Groups:
    """Groups the rows by their bins. Missing cells are the last group."""
    return Groups(BinValues(column, edges, list(range(len(edges) + 2))), len(edges) + 2)


def _bin_counts(summary: NumberSummary, edges: list[float]) -> Array:
    """Counts the rows in each bin, then the missing ones. It scales a sample up to all rows."""
    values, counts = summary.histogram.buckets()
    bins = np.bincount(np.searchsorted(edges, values, "right"), counts, len(edges) + 1)
    return np.append(bins * summary.count / max(bins.sum(), 1), summary.missing)
