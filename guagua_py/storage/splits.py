"""Cuts files into splits by the data alone, deals them to workers, and reads their whole lines."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from guagua_py.errors import InputError

END = 1 << 62
MAX_SPLITS = 200_000

MAX_LINE_BYTES = 4 << 20

_LINE_END = re.compile(rb"\r\n?|\n")
_READ_AHEAD = 1 << 16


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


class LineTooLongError(Exception):
    pass


class LineReader:
    """Reads a stream forward only, and always stands at the start of a line."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._ahead = b""
        self.position = 0

    def read_through(self, offset: int) -> bytes:
        """Returns the lines from here through the one that holds byte `offset`, if any."""
        wanted = offset - self.position
        if wanted < 0:
            return b""
        data = self._ahead
        if len(data) <= wanted:
            data += self._stream.read(wanted - len(data) + _READ_AHEAD)
        while True:
            found = _LINE_END.search(data, wanted)
            # A CR at the very end may be the first half of a CRLF.
            if found and (found.end() < len(data) or found[0] != b"\r"):
                length = found.end()
                break
            if len(data) - wanted > MAX_LINE_BYTES:
                raise LineTooLongError
            more = self._stream.read(max(_READ_AHEAD, len(data) - wanted))
            if not more:
                length = len(data)
                break
            data += more
        self._ahead = data[length:]
        self.position += length
        return data[:length]

    def peek(self, size: int) -> bytes:
        """Returns the next `size` bytes, or all that are left, and stays where it is."""
        if len(self._ahead) < size:
            self._ahead += self._stream.read(size - len(self._ahead))
        return self._ahead[:size]

    def read_line(self) -> bytes:
        return self.read_through(self.position)

    def skip_through(self, offset: int) -> None:
        """Passes over the lines that `read_through(offset)` would return."""
        if offset > self.position + len(self._ahead):
            self._stream.seek(offset)
            self._ahead = b""
            self.position = offset
        self.read_through(offset)


def count_lines(data: bytes) -> int:
    returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + returns
