"""Summarises a column of floats in exact sums and a histogram, which merge in any order."""

from collections.abc import Callable, Mapping
from ctypes import c_int64
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.columns import Batch
from nn.data.profile import ColumnSummary
from nn.kernels.library import LOOPS, load_library, pointer

MAX_BUCKETS = 1024
_SIGN = np.uint64(1 << 63)
# The products of so many pairs of limbs add up within 64 bits.
_STRIP_VALUES, _LIMB_BITS = 1 << 16, 24
_ONE = 1 << 1074  # Every double is a whole multiple of 1 / _ONE.
_ONE_SQUARED = _ONE**2
_SWEPT = np.dtype(
    [
        ("shift", "u8"),
        ("buckets", "u8"),
        ("ends", "f8", 2),
        ("sums", "u8", (512, 2)),
        ("keys", "u8", MAX_BUCKETS + 1),
        ("counts", "i8", MAX_BUCKETS + 1),
    ]
)


@dataclass(eq=False)
class Histogram:
    """Counts distinct values. Past `MAX_BUCKETS`, it drops the last bits of every value.

    Buckets made by dropping bits nest, so the result does not depend on the order of merging.
    """

    keys: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: Array = field(default_factory=lambda: np.empty(0, np.int64))
    shift: int = 0
    """The buckets' keys have lost so many bits."""

    @classmethod
    def of(cls, values: Array, shift: int) -> "Histogram":
        """Counts sorted values, whose keys lose at least `shift` bits."""
        histogram, starts = cls(), _run_starts(values, shift)
        keys = _keys_of(values[starts]) >> np.uint64(shift)
        histogram._compress(keys, np.diff(starts, append=len(values)), shift)
        return histogram

    def merge(self, other: "Histogram") -> None:
        coarser = max(self.shift, other.shift)
        keys = np.concatenate([x.keys >> np.uint64(coarser - x.shift) for x in (self, other)])
        order = np.argsort(keys, kind="stable")
        self._compress(keys[order], np.concatenate([self.counts, other.counts])[order], coarser)

    @property
    def is_exact(self) -> bool:
        return self.shift == 0

    def buckets(self) -> tuple[Array, Array]:
        """Returns each bucket's least possible value, in order, and its count."""
        bits = self.keys << np.uint64(self.shift)
        return np.where(bits & _SIGN, bits ^ _SIGN, ~bits).view(np.float64), self.counts

    def mapped(self, rising: Callable[[Array], Array]) -> "Histogram":
        """Returns the histogram of a rising function of the values."""
        values, counts = self.buckets()
        shift = min(self.shift, 1)  # It stays inexact if it was.
        return Histogram(_keys_of(rising(values)) >> np.uint64(shift), counts, shift)

    def _compress(self, keys: Array, counts: Array, shift: int) -> None:
        """Takes the smallest shift that fits, which the set of all values alone decides."""
        changes = keys[1:] ^ keys[:-1]
        if np.count_nonzero(changes) >= MAX_BUCKETS:
            further = int(np.partition(changes, -MAX_BUCKETS)[-MAX_BUCKETS]).bit_length()
            keys, shift = keys >> np.uint64(further), shift + further
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])
        self.keys, self.shift = keys[starts], shift
        self.counts = np.add.reduceat(counts, starts) if len(starts) else counts


def _run_starts(values: Array, shift: int) -> Array:
    """Returns where sorted values may enter another bucket, without widening them to 64 bits."""
    bits = values.view(f"u{values.itemsize}")
    lost = min(shift - 29, 23) if values.itemsize == 4 else min(shift, 52)  # Of the mantissa.
    is_start = np.ones(len(values), bool)
    is_start[1:] = (bits[1:] ^ bits[:-1]) >= 1 << max(lost, 0)
    tiny = np.finfo(values.dtype).tiny  # Below this, a value's mantissa shifts when it is widened.
    is_start[slice(*np.searchsorted(values, np.array([-tiny, tiny], values.dtype)))] = True
    return np.flatnonzero(is_start)


def _keys_of(values: Array) -> Array:
    """Returns whole numbers that sort as the values do."""
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


@dataclass
class NumberSummary(ColumnSummary, tag="number_summary"):
    """Adds the values exactly, as whole numbers, so that order and batches do not matter."""

    count: int = 0
    missing: int = 0
    total: int = 0
    """This is the sum of the values, multiplied by `_ONE`."""
    squares: int = 0
    """This is the sum of their squares, multiplied by `_ONE_SQUARED`."""
    low: float = float("inf")
    high: float = float("-inf")
    histogram: Histogram = field(default_factory=Histogram)

    @classmethod
    def add(cls, summaries: Mapping[str, Self], batch: Batch) -> None:
        for name, summary in summaries.items():
            for first in range(0, batch.rows, _STRIP_VALUES):
                cells = batch.numbers(name)[first : first + _STRIP_VALUES]
                summary.merge(_swept(cells, summary.histogram.shift))

    def merge(self, other: "NumberSummary") -> None:
        self.count += other.count
        self.missing += other.missing
        self.total += other.total
        self.squares += other.squares
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.histogram.merge(other.histogram)

    def rescaled(self, origin: float, unit: int) -> "NumberSummary":
        """Returns the summary of `(x - origin) / unit`."""
        shift = _scaled(origin)
        squares = self.squares - 2 * shift * self.total + self.count * shift**2
        sums = (self.total - self.count * shift) // unit, -(-squares // unit**2)
        low, high = ((end - origin) / unit for end in (self.low, self.high))
        histogram = self.histogram.mapped(lambda values: (values - origin) / unit)
        return NumberSummary(self.count, self.missing, *sums, low, high, histogram)

    @property
    def mean(self) -> float:
        return (
            min(max(self.total / (self.count * _ONE), self.low), self.high) if self.count else 0.0
        )

    @property
    def std(self) -> float:
        if self.low >= self.high:
            return 0.0
        return ((self.squares * self.count - self.total**2) / (self.count * _ONE) ** 2) ** 0.5

    @property
    def is_constant(self) -> bool:
        return self.std == 0 and not (self.count and self.missing)

    def describe(self) -> Json:
        spread = {"mean": self.mean, "std": self.std, "min": self.low, "max": self.high}
        distinct = len(self.histogram.buckets()[0]) if self.histogram.is_exact else None
        counts = {"missing": self.missing, "distinct": distinct}
        return counts | (spread if self.count else dict.fromkeys(spread))


def _swept(cells: Array, shift: int) -> NumberSummary:
    """Summarises one strip of cells. The keys of its histogram lose at least `shift` bits."""
    with np.errstate(over="ignore"):
        narrow = np.ascontiguousarray(cells, np.float32)
    fits = cells.dtype == np.float32 or ((narrow == cells) | (cells != cells)).all()
    if not (fits and (library := load_library(LOOPS))):
        return _swept_by_numpy(cells, shift)
    cells, swept = narrow, np.zeros((), _SWEPT)
    swept["shift"] = shift
    library.sweep(pointer(cells), c_int64(len(cells)), pointer(swept))
    order = swept["keys"][: swept["buckets"]].argsort()
    histogram = Histogram(
        swept["keys"][order], counts := swept["counts"][order], int(swept["shift"])
    )
    heads, count = np.flatnonzero(swept["sums"][:, 0]), int(counts.sum())
    total, squares = _added_up(cells.dtype, heads, *swept["sums"][heads].T.tolist())
    low, high = swept["ends"].tolist()
    return NumberSummary(count, len(cells) - count, total, squares, low, high, histogram)


def _swept_by_numpy(cells: Array, shift: int) -> NumberSummary:
    """Sorted neighbours share their sign and exponent, so their mantissas add up as integers."""
    values = np.sort(cells[~np.isnan(cells)] + np.float32(0))  # This turns -0 into 0.
    if not len(values):
        return NumberSummary(missing=len(cells))
    width, bits = np.finfo(values.dtype).nmant, values.view(f"u{values.itemsize}")
    heads, is_normal = bits >> width, abs(values) >= np.finfo(values.dtype).tiny
    starts = np.concatenate([[0], np.flatnonzero(heads[1:] != heads[:-1]) + 1])
    mantissas = (bits & (1 << width) - 1) | is_normal.astype(np.uint64) << width
    limbs = {n: mantissas >> n & (1 << _LIMB_BITS) - 1 for n in range(0, width + 1, _LIMB_BITS)}

    def by_head(terms: Array) -> Array:
        return np.add.reduceat(terms, starts).astype(object)

    sums = sum(by_head(limb) << n for n, limb in limbs.items())
    pairs = combinations_with_replacement(limbs, 2)
    products = sum(by_head(limbs[n] * limbs[m]) << n + m + (n != m) for n, m in pairs)
    total, squares = _added_up(values.dtype, heads[starts], sums, products)
    low, high, missing = float(values[0]), float(values[-1]), len(cells) - len(values)
    histogram = Histogram.of(values, shift)
    return NumberSummary(len(values), missing, total, squares, low, high, histogram)


def _added_up(kind: np.dtype, heads: Array, sums: Any, products: Any) -> tuple[int, int]:
    """Takes the sums of mantissas and of their squares for each head, a sign and an exponent."""
    form, total, squares = np.finfo(kind), 0, 0
    unit, exponents = 1073 + form.minexp - form.nmant, 1 << form.nexp
    for head, own, own_squares in zip(heads.tolist(), sums, products, strict=True):
        shift = unit + max(head % exponents, 1)
        total += (own if head < exponents else -own) << shift
        squares += own_squares << 2 * shift
    return total, squares


def _scaled(value: float) -> int:
    """Returns `value * _ONE` exactly."""
    return int(Fraction(value) * _ONE)
