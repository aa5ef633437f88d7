"""Decides whether future rows are like the latest ones, or like those of the whole table.

Its sums are indexed by line, bin and period. The first line has the rows' weights, and the others
their products with the labels.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from guagua_py.wire import Array
from nn.data.encode.field import Field
from nn.data.encode.kinds import NUMBER
from nn.data.encode.kinds.base import Groups
from nn.data.encode.kinds.category import CATEGORY
from nn.data.profile.statistics import Statistics

# A short stretch often wins by luck, such as a season that has yet to end.
_LEAST_GAIN = 1.5
_MOST_BINS = 30_000


def bins_of(features: Sequence[Field], statistics: Statistics, lines: int) -> list[Groups]:
    """Returns the bins of the numbers and plain categories, as far as their sums have room."""
    found, room = [], _MOST_BINS // lines
    for field in features:
        name, bins = field.name, None
        if field.kind is NUMBER:
            step, names = NUMBER.drift_bins(name, NUMBER.distribution(statistics.numbers(name)))
            bins = Groups(step, len(names))
        elif field.kind is CATEGORY:
            bins = CATEGORY.groups(name, statistics.levels(name))
        if bins and (room := room - bins.size) >= 0:
            found.append(bins)
    return found


def recent_periods(table: Array, columns: Iterable[Array]) -> int:
    """Returns over how many periods the mean label has best foretold that of the next ones.

    That is few if the level moves and stays, as with growth. It is all if the level returns, or if
    a column explains it, which the network can only learn from all periods. `table` has one bin.
    """
    count = table.shape[2]
    origins = np.arange(count // 4, count - count // 16)
    ends = origins + max(count // 16, 1)

    def error(sums: Array, sources: Array) -> float:
        coming = _between(sums, origins, ends)
        # A bin without rows among the sources is taken to be like all of them.
        means = _mean_rows(sources + _mean_rows(sources.sum(axis=1, keepdims=True)))
        gaps = _mean_rows((means * coming[0]).sum(axis=1)) - _mean_rows(coming.sum(axis=1))
        return float((gaps[1:] ** 2).sum())

    def error_by_column(sums: Array) -> float:
        """Leaves out the periods nearby, so that a month or a serial number explains nothing."""
        near = _between(sums, origins - count // 8, ends + count // 8)
        return error(sums, sums.sum(axis=2, keepdims=True) - near)

    lengths = [max(count >> halvings, 1) for halvings in range(5)]
    errors = [error(table, _between(table, origins - length, origins)) for length in lengths]
    least = min(errors)
    if errors[0] <= _LEAST_GAIN * least or any(error_by_column(one) < least for one in columns):
        return count
    return lengths[errors.index(least)]


def _between(sums: Array, firsts: Array, ends: Array) -> Array:
    """Returns the sums of each stretch of periods."""
    running = np.pad(np.cumsum(sums, axis=2), ((0, 0), (0, 0), (1, 0)))
    return running.take(ends, axis=2, mode="clip") - running.take(firsts, axis=2, mode="clip")


def _mean_rows(sums: Array) -> Array:
    return sums / (sums[0] + 1e-9)
