"""Columns of times. Each gives its trend and its cycles, and each two give the gap between them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.cells import AS_NUMBERS, CellRules
from nn.data.columns import Batch
from nn.data.encode.kinds.base import ColumnKind, EncodingStep, Fitting, OnnxNode
from nn.data.encode.kinds.number import NUMBER
from nn.data.profile.numbers import NumberSummary
from nn.data.profile.statistics import Statistics
from nn.data.times import AS_TIMES, spelt, time_markers

_DAY = 86_400
# A cycle needs rows of so many days. In a few months, the day of the month would name single days.
_LEAST_DAYS = {"hour": 2, "weekday": 14, "day": 360, "season": 730}
_MOST_WITH_GAPS = 8


class _Tensor:
    """Stands for doubles in an ONNX graph, so that one formula serves it, arrays and floats."""

    def __init__(self, node: OnnxNode, name: str) -> None:
        self._node, self.name = node, name

    def _with(self, operator: str, other: "_Tensor | float") -> "_Tensor":
        operand = other.name if isinstance(other, _Tensor) else np.array(other, float)
        return _Tensor(self._node, self._node(operator, self.name, operand))

    def __add__(self, other: "_Tensor | float") -> "_Tensor":
        return self._with("Add", other)

    def __sub__(self, other: "_Tensor | float") -> "_Tensor":
        return self._with("Sub", other)

    def __mul__(self, other: float) -> "_Tensor":
        return self._with("Mul", other)

    def __truediv__(self, other: float) -> "_Tensor":
        return self._with("Div", other)

    def floor(self) -> "_Tensor":
        return _Tensor(self._node, self._node("Floor", self.name))


def _whole(x: Any, divisor: int) -> Any:
    """Returns the quotient rounded down."""
    return (x / divisor).floor() if isinstance(x, _Tensor) else np.floor(x / divisor)


def _rest(x: Any, divisor: int) -> Any:
    return x - _whole(x, divisor) * divisor


@dataclass(frozen=True)
class _TimeStep(EncodingStep):
    """Computes in doubles whatever the model's precision is. A missing time gives NaN."""

    @abstractmethod
    def formula(self, time: Any, *others: Any) -> Any: ...

    def apply(self, batch: Batch) -> Array:
        return np.asarray(self.formula(*map(batch.numbers, self.columns)))

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        return float(self.formula(*(cell if isinstance(cell, tuple) else [cell])))

    def to_onnx(self, node: OnnxNode, x: Any) -> str:
        tensors = (_Tensor(node, name) for name in (x if isinstance(x, tuple) else [x]))
        return str(self.formula(*tensors).name)


@dataclass(frozen=True)
class Trend(_TimeStep, tag="trend"):
    """Gives the days from `first`. A time outside the training range counts as its nearer end."""

    first: float
    last: float

    def formula(self, time: Any, *others: Any) -> Any:
        return (time - self.first) / _DAY

    def apply(self, batch: Batch) -> Array:
        return super().apply(batch).clip(0, self.formula(self.last))

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        return super().apply_one(min(max(cell, self.first), self.last))

    def to_onnx(self, node: OnnxNode, x: str) -> str:
        return super().to_onnx(node, node("Clip", x, np.array(self.first), np.array(self.last)))


@dataclass(frozen=True)
class Later(_TimeStep, tag="later"):
    """Gives 1 for a time from `start` on, and 0 for an earlier one."""

    start: float

    def formula(self, time: Any, *others: Any) -> Any:
        return _whole(time - self.start, 2**100) + 1


@dataclass(frozen=True)
class Cycle(_TimeStep, tag="calendar"):
    """Gives the hour, the weekday from Monday, the day of the month or the week from 1 March."""

    part: str

    def formula(self, time: Any, *others: Any) -> Any:
        days = _whole(time, _DAY)
        if self.part == "hour":
            return _whole(time - days * _DAY, 3600)
        if self.part == "weekday":
            return _rest(days + 3, 7)
        # Counted from a March, leap days fall at the ends of years, centuries and 400 years.
        in_century = _whole(_rest(days * 4 + (719_468 * 4 + 3), 146_097), 4)
        in_year = _whole(_rest(in_century * 4 + 3, 1461), 4)
        return (
            _whole(in_year, 7)
            if self.part == "season"
            else _whole(_rest(in_year * 5 + 2, 153), 5) + 1
        )


@dataclass(frozen=True)
class Gap(_TimeStep, tag="gap"):
    """Gives the days from the other column's time to this one's."""

    other: str

    @property
    def columns(self) -> tuple[str, ...]:
        return self.column, self.other

    def formula(self, time: Any, *others: Any) -> Any:
        return (time - others[0]) / _DAY


def is_telling(name: str, part: EncodingStep, statistics: Statistics) -> bool:
    """Leaves out a part that is constant, and a cycle of which the rows cover too few turns.

    A single turn would only repeat the trend, and say wrong things about later times.
    """
    if isinstance(part, Cycle):
        times = statistics.numbers(part.column)
        if times.high - times.low < _LEAST_DAYS[part.part] * _DAY:
            return False
    return statistics.numbers(name).std > 0


class TimeKind(ColumnKind):
    name = "time"
    is_numeric = True
    parse = AS_TIMES
    summary_type = NumberSummary

    def precision(self, usual: str) -> str:
        return "float64"  # float32 would round today's times to two minutes.

    def describe(self, summary: NumberSummary) -> Json:
        figures = summary.describe()
        times = {name: spelt(figures[name]) for name in ("mean", "min", "max") if summary.count}
        return figures | times | {"std": None}

    def markers(self, rules: CellRules) -> list[float]:
        return time_markers(rules)

    def parts(self, columns: Sequence[str]) -> dict[str, EncodingStep]:
        cycles = {f"{part}({x})": Cycle(x, part) for x in columns for part in _LEAST_DAYS}
        pairs = combinations(columns[:_MOST_WITH_GAPS], 2)
        return {**cycles, **{f"gap({a}, {b})": Gap(a, b) for a, b in pairs}}

    def fit(self, column: str, summary: NumberSummary, fitting: Fitting) -> list[EncodingStep]:
        first, last = (summary.low, summary.high) if summary.count else (0.0, 0.0)
        name = fitting.derived.add(f"trend({column})", Trend(column, first, last))
        return NUMBER.fit(name, summary.rescaled(first, _DAY), fitting)

    def distribution(self, summary: NumberSummary) -> Json:
        return NUMBER.distribution(summary)

    def drift_bins(self, column: str, distribution: Json) -> tuple[EncodingStep, list[str]]:
        ends = pairwise(["-∞", *map(spelt, distribution["edges"]), "∞"])
        names = [*(f"[{low}, {high})" for low, high in ends), "missing"]
        return NUMBER.drift_bins(column, distribution)[0], names

    def typical(self, distribution: Json) -> float | str:
        return NUMBER.typical(distribution)


class OrderKind(TimeKind):
    """Numbers that rise with time but are no dates, such as a month's or a sequence number."""

    name = "order"
    parse = AS_NUMBERS

    def describe(self, summary: NumberSummary) -> Json:
        return summary.describe()

    def markers(self, rules: CellRules) -> list[float]:
        return rules.codes

    def parts(self, columns: Sequence[str]) -> dict[str, EncodingStep]:
        return {}

    def drift_bins(self, column: str, distribution: Json) -> tuple[EncodingStep, list[str]]:
        return NUMBER.drift_bins(column, distribution)


TIME, ORDER = TimeKind(), OrderKind()
