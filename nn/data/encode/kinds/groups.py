"""Steps on groups of rows, such as a merchant's: pairs of groups, and statistics of their labels.

A group column is derived, and holds numbers from 0. The last one stands for all other rows.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch
from nn.data.encode.kinds.base import Derived, EncodingStep, Groups, OnnxNode
from nn.kernels.operations import Feature

_DECIMALS = 3  # A model stores a value for each of a million groups.


@dataclass(frozen=True)
class Commonest(EncodingStep, tag="commonest"):
    """Gives a level to each of the first `count` groups, and one to all the others."""

    count: int

    def apply(self, batch: Batch) -> Array:
        return np.minimum(batch.numbers(self.column), self.count)

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        return cell if cell < self.count else self.count

    def feature(self, place: int) -> Feature:
        return Feature(place, "level", self.count + 1)

    def to_onnx(self, node: OnnxNode, x: str) -> str:
        return node("Min", x, self.count)


@dataclass(frozen=True)
class Pairs(EncodingStep, tag="pairs"):
    """Groups rows by two group columns at once. A pair's key is `first * size + second`."""

    other: str
    size: int
    keys: list[int]
    """These are sorted, and a pair's group is its place among them."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.column, self.other

    @cached_property
    def _keys(self) -> Array:
        return np.array([*self.keys, -1], np.int64)

    def apply(self, batch: Batch) -> Array:
        first, second = (batch.numbers(name).astype(np.int64) for name in self.columns)
        keys = first * self.size + second
        places = np.searchsorted(self._keys[:-1], keys)
        return np.where(self._keys[places] == keys, places, len(self.keys))

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        place = bisect_left(self.keys, key := cell[0] * self.size + cell[1])
        return place if self.keys[place : place + 1] == [key] else len(self.keys)

    def to_onnx(self, node: OnnxNode, x: tuple[str, str]) -> str:
        first, second = (node("CastLike", one, np.array(0)) for one in x)
        return node(
            "LabelEncoder",
            node("Add", node("Mul", first, np.array(self.size)), second),
            domain="ai.onnx.ml",
            keys_int64s=self.keys,
            values_int64s=list(range(len(self.keys))),
            default_int64=len(self.keys),
        )


@dataclass(frozen=True)
class LabelStatistic(EncodingStep, tag="label_statistic"):
    """Gives what the training rows of a row's group say. A group without any gets 0.

    `count` is the logarithm of their number plus one. `mean` is their mean label less the table's,
    and `odds` the same for the log odds of the class `label`, which is the weight of evidence.
    """

    measure: Literal["count", "mean", "odds"]
    label: int
    prior_rows: float
    """Each group counts as having so many further rows that are like the whole table."""
    prior_cases: float
    """For odds, it has at least enough of those to expect so many rows of the rarer side."""
    values: list[float]

    @cached_property
    def _values(self) -> Array:
        return np.array(self.values)

    def apply(self, batch: Batch) -> Array:
        return self._values[batch.numbers(self.column).astype(np.intp)]

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        return self.values[int(cell) if cell == cell else -1]

    def to_onnx(self, node: OnnxNode, x: str) -> str:
        return node("Gather", self.values, node("CastLike", x, np.array(0)))

    def estimate(self, rows: Array, labels: Array, all_rows: Array, all_labels: Array) -> Array:
        """Returns the statistic, given the sums of groups and those of their tables."""
        if self.measure == "count":
            return np.log1p(rows).round(_DECIMALS)
        if self.measure == "mean":
            mean = all_labels / np.maximum(all_rows, 1)
            return ((labels - rows * mean) / (rows + self.prior_rows)).round(_DECIMALS)
        rate, prior = self._prior(all_rows, all_labels)
        odds = (labels + prior * rate) / (rows - labels + prior * (1 - rate))
        return np.log(odds * (1 - rate) / rate).round(_DECIMALS)

    def labels(self, rows: Array, all_rows: Array, all_labels: Array) -> Array:
        """Returns the sums of labels from which `estimate` gives these values of a mean or odds."""
        if self.measure == "mean":
            mean = all_labels / np.maximum(all_rows, 1)
            return self._values * (rows + self.prior_rows) + rows * mean
        rate, prior = self._prior(all_rows, all_labels)
        odds = np.exp(self._values) * rate / (1 - rate)
        return np.clip((rows + prior) * odds / (1 + odds) - prior * rate, 0, rows)

    def _prior(self, all_rows: Array, all_labels: Array) -> tuple[Array, Array]:
        """Returns the table's rate, and the rows of that rate which each group is given."""
        rate = (all_labels + 0.5) / (all_rows + 1)
        return rate, np.maximum(self.prior_rows, self.prior_cases / np.minimum(rate, 1 - rate))


def identifier_statistics(groups: str, size: int, labels: Sequence[int]) -> list[LabelStatistic]:
    """Returns the count, then the odds of each of these classes, or else the mean.

    Their values stay 0 until the labels have been summed.
    """
    blank = [0.0] * size
    odds = [LabelStatistic(groups, "odds", label, 3, 0.2, blank) for label in labels]
    mean = LabelStatistic(groups, "mean", 0, 3, 0, blank)
    return [LabelStatistic(groups, "count", 0, 0, 0, blank), *(odds or [mean])]


def weight_of_evidence(groups: Groups, derived: Derived) -> str:
    """Derives the weight of evidence of a column's groups, and returns its name."""
    name = derived.add(f"group({groups.step.column})", groups.step)
    return derived.add(f"odds({name})", LabelStatistic(name, "odds", 1, 20, 1, [0.0] * groups.size))
