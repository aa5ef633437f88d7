"""Defines a pass over a table: a map from splits to summaries, and the merge of those.

`launch.workers.Workers` runs one for a command. A job's master may ask for some in iteration 1.
"""

import itertools
import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, get_type_hints

from guagua_py.codec import Bundle, Tagged, from_bundle, to_bundle
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile
from guagua_py.storage.splits import Split, deal, default_split_size, neighbours
from guagua_py.wire import pack, unpack

T = TypeVar("T")
Rows = TypeVar("Rows")
Summary = TypeVar("Summary")
Found = TypeVar("Found")

_MOST_STEADY_TASKS = 512

ByteRange = tuple[str, int, int]
"""This is a path, an offset and a length."""


class Task(NamedTuple):
    """The splits that a worker takes at a time. They are read again if that worker dies."""

    splits: range
    reads: Sequence[ByteRange] = ()
    """Spark places the task near these."""


class Pass(Tagged, Generic[Rows, Summary, Found]):
    """A subclass is a dataclass. It travels through `codec.py`, as do its `Rows` and `Summary`."""

    noun = "pass"

    @abstractmethod
    def tasks(self, rows: Rows, workers: int) -> list[Task]:
        """Divides the work. If the result depends on the division, it must ignore `workers`."""

    @abstractmethod
    def map(self, storage: Storage, rows: Rows, splits: Sequence[int]) -> Summary:
        """Summarises some splits. It may run twice for the same ones, and even twice at once."""

    @abstractmethod
    def merge(self, rows: Rows, summaries: Iterable[Summary]) -> Found:
        """Takes the summaries in the order of their tasks, as they become ready."""

    def to_bundle(self, summary: Summary) -> Bundle:
        return to_bundle(get_type_hints(self.map)["return"], summary)

    def from_bundle(self, bundle: Bundle) -> Summary:
        return from_bundle(get_type_hints(self.map)["return"], bundle)

    def to_bytes(self) -> bytes:
        return pack(*to_bundle(Pass, self))

    @staticmethod
    def from_bytes(data: bytes) -> "Pass[Any, Any, Any]":
        return from_bundle(Pass, unpack(data))


AnyPass = Pass[Any, Any, Any]


class SplitFiles(Protocol):
    @property
    def files(self) -> Sequence[InputFile]: ...

    @property
    def splits(self) -> Sequence[Split]: ...


def map_ahead(
    pool: Executor, work: Callable[[T], Found], items: Iterable[T], ahead: int
) -> Iterator[Found]:
    """Maps in order, but only so many items ahead, since results that wait take memory."""
    pending = deque[Future[Found]]()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def tasks_of(tables: Iterable[SplitFiles], count: int) -> list[Task]:
    """Gives each table up to `count` tasks. The splits' numbers run on from table to table."""
    tasks, first = [], 0
    for table in tables:
        runs = deal(table.splits, min(count, len(table.splits)))
        for run, reads in zip(runs, byte_ranges(table, runs), strict=True):
            tasks.append(Task(range(first + run.start, first + run.stop), reads))
        first += len(table.splits)
    return tasks


def steady_tasks(table: SplitFiles) -> list[Task]:
    """Divides a table by the data alone, so that float sums have the same bits on any workers."""
    size = sum(split.size for split in table.splits)
    count = min(math.ceil(size / (2 * default_split_size(size))), _MOST_STEADY_TASKS)
    if size > sum(file.size for file in table.files):  # A task inflates its file from the start.
        count = min(count, 2 * len(table.files))
    return tasks_of([table], count)


def byte_ranges(table: SplitFiles, runs: Sequence[Sequence[int]]) -> list[list[ByteRange]]:
    """Returns where each run of splits lies. In a compressed file these are estimates."""
    lengths = {split.file: split.start + split.size for split in table.splits}

    def stored(number: int, splits: list[Split]) -> ByteRange:
        file, ends = table.files[number], (splits[0].start, splits[-1].start + splits[-1].size)
        start, end = (file.size * offset // lengths[number] for offset in ends)
        return file.path, start, max(1, end - start)

    return [
        [
            stored(number, adjacent)
            for number, splits in itertools.groupby(
                (table.splits[place] for place in run), lambda split: split.file
            )
            for adjacent in neighbours(list(splits))
        ]
        for run in runs
    ]
