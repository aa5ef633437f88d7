"""Column statistics that merge to the same bits in any order and grouping."""

from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Self

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array, Arrays, Json
from nn.data.columns import Batch, Coded

MAX_CATEGORIES = 100_000
MAX_BUCKETS = 1024
_PENDING_VALUES = 1 << 15
_SIGN = np.uint64(1 << 63)


class Histogram:
    """Counts of distinct values. Past `MAX_BUCKETS`, the values lose their last bits."""

    def __init__(
        self, keys: Array | None = None, counts: Array | None = None, shift: int = 0
    ) -> None:
        self._keys = np.empty(0, np.uint64) if keys is None else keys
        self._counts = np.empty(0, np.int64) if counts is None else counts
        self._shift = shift
        self._pending: list[Array] = []

    def add(self, values: Array) -> None:
        self._pending.append(values.copy())
        if sum(map(len, self._pending)) >= _PENDING_VALUES or len(self._pending) > 64:
            self._settle()

    def merge(self, other: "Histogram") -> None:
        keys, counts, shift = other.parts()
        coarser = max(shift, self._shift)
        ours = self._keys >> np.uint64(coarser - self._shift)
        keys = np.concatenate([ours, keys >> np.uint64(coarser - shift)])
        order = np.argsort(keys, kind="stable")
        self._compress(keys[order], np.concatenate([self._counts, counts])[order], coarser)

    def parts(self) -> tuple[Array, Array, int]:
        self._settle()
        return self._keys, self._counts, self._shift

    @property
    def is_exact(self) -> bool:
        return self.parts()[2] == 0

    def buckets(self) -> tuple[Array, Array]:
        """Each bucket's least possible value, in order, and its count."""
        keys, counts, shift = self.parts()
        bits = keys << np.uint64(shift)
        return np.where(bits & _SIGN, bits ^ _SIGN, ~bits).view(np.float64), counts

    def _settle(self) -> None:
        if self._pending:
            values, self._pending = np.sort(np.concatenate(self._pending)), []
            bits = (values.astype(np.float64) + 0.0).view(np.uint64)
            keys = np.where(bits & _SIGN, ~bits, bits | _SIGN)  # Ordered as the values are.
            fresh = Histogram()
            fresh._compress(
                keys >> np.uint64(self._shift), np.ones(len(keys), np.int64), self._shift
            )
            self.merge(fresh)

    def _compress(self, keys: Array, counts: Array, shift: int) -> None:
        """Takes the smallest shift that fits, which the set of all values alone decides."""
        changes = keys[1:] ^ keys[:-1]
        if np.count_nonzero(changes) >= MAX_BUCKETS:
            further = int(np.partition(changes, -MAX_BUCKETS)[-MAX_BUCKETS]).bit_length()
            keys, shift = keys >> np.uint64(further), shift + further
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])
        self._keys, self._shift = keys[starts], shift
        self._counts = np.add.reduceat(counts, starts) if len(starts) else counts


@dataclass
class NumberSummary:
    """Sums are exact fractions of each batch's sums, so their order cannot show."""

    count: int = 0
    missing: int = 0
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)
    low: float = float("inf")
    high: float = float("-inf")
    histogram: Histogram = field(default_factory=Histogram)

    def add(self, values: Array, stride: int = 1) -> None:
        """Only every `stride`-th value enters the histogram."""
        size = len(values)
        if size and np.isnan(values.min()):
            values = values[~np.isnan(values)]
        self.missing += size - len(values)
        if len(values):
            centred = values.astype(np.float64)
            mean = float(centred.sum()) / len(values)
            centred -= mean
            total = Fraction(mean) * len(values)
            self.count += len(values)
            self.total += total
            self.squares += Fraction(float(np.einsum("i,i", centred, centred))) + total * Fraction(
                mean
            )
            self.low, self.high = (
                min(self.low, float(values.min())),
                max(self.high, float(values.max())),
            )
            self.histogram.add(values[::stride])

    def merge(self, other: "NumberSummary") -> None:
        self.count += other.count
        self.missing += other.missing
        self.total += other.total
        self.squares += other.squares
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.histogram.merge(other.histogram)

    @property
    def mean(self) -> float:
        return min(max(float(self.total / self.count), self.low), self.high) if self.count else 0.0

    @property
    def std(self) -> float:
        if self.low >= self.high:
            return 0.0
        return float(self.squares / self.count - (self.total / self.count) ** 2) ** 0.5


Summary = NumberSummary | Counter[str]


@dataclass
class Statistics:
    """A summary of each column: of all rows and, for weight of evidence, of each class's."""

    columns: dict[str, Summary] = field(default_factory=dict)
    by_class: dict[str, "Statistics"] = field(default_factory=dict)

    def add(self, batch: Batch, strides: dict[str, int], class_column: str | None = None) -> None:
        for name, column in batch.columns.items():
            if isinstance(column, Coded):
                counts: Counter[str] = Counter()
                for level, count in zip(
                    column.levels, np.bincount(column.codes).tolist(), strict=False
                ):
                    counts[level] += count
                self._merge_column(name, +counts)
            else:
                self.numbers(name).add(column, strides.get(name, 1))
        if class_column:
            labels = batch.coded(class_column)
            for label in set(labels.levels) - {""}:
                chosen = labels.translate((level == label for level in labels.levels), bool)
                self._of_class(label).add(batch.select(chosen), strides)

    def merge(self, other: "Statistics") -> None:
        for name, summary in other.columns.items():
            self._merge_column(name, summary)
        for label, statistics in other.by_class.items():
            self._of_class(label).merge(statistics)

    def numbers(self, name: str) -> NumberSummary:
        summary = self.columns.get(name) or self.columns.setdefault(name, NumberSummary())
        assert isinstance(summary, NumberSummary)
        return summary

    def levels(self, name: str) -> Counter[str]:
        summary = self.columns.setdefault(name, Counter())
        assert isinstance(summary, Counter)
        return summary

    def _of_class(self, label: str) -> "Statistics":
        if label not in self.by_class and len(self.by_class) == 2:
            raise InputError(WOE_NEEDS_TWO_CLASSES)
        return self.by_class.setdefault(label, Statistics())

    def _merge_column(self, name: str, summary: Summary) -> None:
        if isinstance(summary, NumberSummary):
            return self.numbers(name).merge(summary)
        self.levels(name).update(summary)
        if len(self.levels(name)) > MAX_CATEGORIES:
            raise InputError(
                f"The column {name!r} has more than {MAX_CATEGORIES} categories, which is the "
                "limit. If it is an identifier, name it in guagua.input.ignore."
            )

    def to_bundle(self, arrays: Arrays) -> Json:
        """JSON that refers to the arrays which it adds to `arrays`."""
        columns: Json = {}
        for name, summary in self.columns.items():
            if isinstance(summary, Counter):
                columns[name] = dict(summary)
                continue
            keys, counts, shift = summary.histogram.parts()
            array = f"histogram{len(arrays)}"
            arrays[array] = np.stack([keys, counts.astype(np.uint64)])
            sums = [*summary.total.as_integer_ratio(), *summary.squares.as_integer_ratio()]
            columns[name] = [
                summary.count,
                summary.missing,
                *sums,
                summary.low,
                summary.high,
                array,
                shift,
            ]
        return {
            "columns": columns,
            "by_class": {k: v.to_bundle(arrays) for k, v in self.by_class.items()},
        }

    @classmethod
    def from_bundle(cls, content: Json, arrays: Arrays) -> Self:
        columns: dict[str, Summary] = {}
        for name, stored in content["columns"].items():
            if isinstance(stored, dict):
                columns[name] = Counter(stored)
                continue
            count, missing, *sums, low, high, array, shift = stored
            histogram = Histogram(arrays[array][0], arrays[array][1].astype(np.int64), shift)
            total, squares = Fraction(*sums[:2]), Fraction(*sums[2:])
            columns[name] = NumberSummary(count, missing, total, squares, low, high, histogram)
        return cls(columns, {k: cls.from_bundle(v, arrays) for k, v in content["by_class"].items()})


WOE_NEEDS_TWO_CLASSES = "Weight of evidence (woe) needs one label with two classes."
