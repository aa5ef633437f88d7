"""A histogram that merges to the same bits in any order and grouping."""

from collections.abc import Callable

import numpy as np

from guagua_py.wire import Array

MAX_BUCKETS = 1024
_SIGN = np.uint64(1 << 63)


class Histogram:
    """Counts distinct values. Past `MAX_BUCKETS`, it drops the last bits of every value.

    Buckets made by dropping bits nest in each other, so the order of merging cannot show.
    """

    def __init__(
        self, keys: Array | None = None, counts: Array | None = None, shift: int = 0
    ) -> None:
        self._keys = np.empty(0, np.uint64) if keys is None else keys
        self._counts = np.empty(0, np.int64) if counts is None else counts
        self._shift = shift

    @classmethod
    def of(cls, values: Array, shift: int) -> "Histogram":
        """Counts sorted values, whose keys lose at least `shift` bits."""
        histogram, starts = cls(), _run_starts(values, shift)
        keys = _keys_of(values[starts]) >> np.uint64(shift)
        histogram._compress(keys, np.diff(starts, append=len(values)), shift)
        return histogram

    def merge(self, other: "Histogram") -> None:
        keys, counts, shift = other.parts()
        coarser = max(shift, self._shift)
        ours = self._keys >> np.uint64(coarser - self._shift)
        keys = np.concatenate([ours, keys >> np.uint64(coarser - shift)])
        order = np.argsort(keys, kind="stable")
        self._compress(keys[order], np.concatenate([self._counts, counts])[order], coarser)

    def parts(self) -> tuple[Array, Array, int]:
        """Returns the buckets' keys, their counts, and how many bits the keys have lost."""
        return self._keys, self._counts, self._shift

    @property
    def is_exact(self) -> bool:
        return self.parts()[2] == 0

    def buckets(self) -> tuple[Array, Array]:
        """Returns each bucket's least possible value, in order, and its count."""
        keys, counts, shift = self.parts()
        bits = keys << np.uint64(shift)
        return np.where(bits & _SIGN, bits ^ _SIGN, ~bits).view(np.float64), counts

    def mapped(self, rising: Callable[[Array], Array]) -> "Histogram":
        """Returns the histogram of a rising function of the values."""
        values, counts = self.buckets()
        shift = min(self._shift, 1)  # It stays inexact if it was.
        return Histogram(_keys_of(rising(values)) >> np.uint64(shift), counts, shift)

    def _compress(self, keys: Array, counts: Array, shift: int) -> None:
        """Takes the smallest shift that fits, which the set of all values alone decides."""
        changes = keys[1:] ^ keys[:-1]
        if np.count_nonzero(changes) >= MAX_BUCKETS:
            further = int(np.partition(changes, -MAX_BUCKETS)[-MAX_BUCKETS]).bit_length()
            keys, shift = keys >> np.uint64(further), shift + further
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])
        self._keys, self._shift = keys[starts], shift
        self._counts = np.add.reduceat(counts, starts) if len(starts) else counts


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
