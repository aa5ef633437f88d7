"""Cuts files into splits, from the data alone, and deals whole splits to workers."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guagua_py.errors import InputError

END = 1 << 62
MAX_SPLITS = 200_000


class Split(NamedTuple):
    """Owns the lines whose first byte lies in (start, end]; the first also owns byte 0."""

    file: int
    start: int
    end: int
    """This is `END` for a file's last split, since a compressed file's length is only estimated."""
    size: int


def default_split_size(total: int) -> int:
    """Returns a size that grows as the data's root: 5 splits for 1 MB, and 5,500 for 1 TB."""
    return max(1 << 16, math.isqrt(total << 15))


def cut(lengths: Sequence[int], split_size: int) -> list[Split]:
    if sum(length // split_size for length in lengths) > MAX_SPLITS:
        raise InputError(
            f"guagua.input.split.size={split_size} makes over {MAX_SPLITS} splits. Raise it."
        )
    splits = []
    for file, length in enumerate(lengths):
        start = 0
        while length - start > 1.1 * split_size:  # As in Hadoop, the last may be a tenth longer.
            splits.append(Split(file, start, start + split_size, split_size))
            start += split_size
        if length:
            splits.append(Split(file, start, END, length - start))
    return splits


def deal(splits: Sequence[Split], workers: int) -> list[range]:
    """Runs of neighbouring splits with about equal bytes; a run reads each file in one pass."""
    ends = list(itertools.accumulate(split.size for split in splits))
    runs, start = [], 0
    for worker in range(1, workers + 1):
        stop = min(start + 1, len(splits))
        while (
            stop < len(splits) - (workers - worker)
            and ends[stop] - splits[stop].size / 2 <= ends[-1] * worker / workers
        ):
            stop += 1
        runs.append(range(start, stop))
        start = stop
    return runs


def neighbours(splits: Sequence[Split]) -> Iterator[list[Split]]:
    """Yields the splits of one file in runs that have no gap."""
    run: list[Split] = []
    for split in splits:
        if run and run[-1].end != split.start:
            yield run
            run = []
        run.append(split)
    yield run
