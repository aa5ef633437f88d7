"""Computes the history of a table of any size, in two passes whose tasks any process can take.

The first deals the events to buckets by the hash of each entity. The second takes a run of buckets
at a time, and deals the columns back to the blocks of the rows that asked for them.
"""

import logging
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from guagua_py.passes import Pass, Task, tasks_of
from guagua_py.storage import Storage
from guagua_py.wire import Array
from nn.data.cache import spilled
from nn.data.columns import Batch, listed
from nn.data.exchange import ComputedColumns, block_rows, read_groups, write_groups
from nn.data.history.columns import HistoryColumn
from nn.data.history.coverage import Coverage
from nn.data.history.spec import ID, MISSING, History, Records
from nn.data.history.windows import history_of, on_demand
from nn.data.read.reader import BadRows
from nn.data.read.source import Source
from nn.data.read.table import Table

log = logging.getLogger("guagua")

_BUCKETS, _BYTES_OF_THOSE = 256, 1 << 30
_DEALT_AT_ONCE, _RUN_ROWS = 1 << 20, 1 << 18
_SAMPLE_ROWS = 20_000
_POSITION_BITS = 40
_SHOWN_LABELS = 5


class Part(NamedTuple):
    """Holds rows that are history. Those that have a `name` are also given their columns."""

    table: Table
    source: Source
    name: str | None = None
    has_labels: bool = True
    """This is false if another part has the same rows, and supplies their labels."""


@dataclass
class Dealt:
    """Sums up the first pass. It merges in any order."""

    files: list[str] = field(default_factory=list)
    sizes: Counter[int] = field(default_factory=Counter)
    """This counts the records in each bucket of each owner."""
    rows: dict[int, int] = field(default_factory=dict)
    """This counts the rows in each split that asks for columns."""
    coverage: Coverage = field(default_factory=Coverage)
    strays: Counter[str] = field(default_factory=Counter)
    """This counts some labels that are of no class."""

    def merge(self, other: "Dealt") -> Self:
        self.files = sorted([*self.files, *other.files])
        self.sizes, self.strays = self.sizes + other.sizes, self.strays + other.strays
        self.rows |= other.rows
        self.coverage.merge(other.coverage)
        return self


class Run(NamedTuple):
    owner: int
    first: int
    end: int


@dataclass
class Stage:
    history: History
    parts: Sequence[Part]
    folder: str
    bad_rows: int

    def __post_init__(self) -> None:
        self._firsts = np.cumsum([0, *(len(one.splits) for one in self.sources)]).tolist()
        size = sum(split.size for source in self.sources for split in source.splits)
        self._buckets = _BUCKETS * (1 + size // _BYTES_OF_THOSE)
        self._lines = [self.history.lines_of(owner) for owner in self.history.owners]

    @property
    def sources(self) -> list[Source]:
        return [part.source for part in self.parts]

    @property
    def splits(self) -> range:
        """Numbers the splits of all parts."""
        return range(self._firsts[-1])

    def deal(self, storage: Storage, splits: Sequence[int]) -> Dealt:
        dealt, pending, history = Dealt(), list[Array](), self.history
        for part, split, batch in self._batches(storage, splits):
            records, places = history.records(batch), np.full(batch.rows, -1)
            if part.name:
                start = dealt.rows.get(split, 0)
                places = (split << _POSITION_BITS) + start + np.arange(batch.rows)
                dealt.rows[split] = start + batch.rows
            dealt.coverage.add(history, records, bool(part.name))
            dealt.strays += _strays(history, batch)
            pending.append(np.vstack([records, places]))
            if sum(one.size for one in pending) >= 8 * _DEALT_AT_ONCE:
                self._write(storage, pending, dealt)
        if pending:
            self._write(storage, pending, dealt)
        return dealt

    def runs(self, dealt: Dealt) -> list[Run]:
        """Joins neighbouring buckets into the tasks of the second pass."""
        runs = []
        for owner in range(len(self.history.owners)):
            buckets = range(owner * self._buckets, (owner + 1) * self._buckets)
            cuts, rows = [buckets.start], 0
            for bucket in buckets:
                if rows and rows + dealt.sizes[bucket] > _RUN_ROWS:
                    cuts, rows = [*cuts, bucket], 0
                rows += dealt.sizes[bucket]
            runs += [Run(owner, *ends) for ends in pairwise([*cuts, buckets.stop])]
        return runs

    def sample(
        self, storage: Storage, dealt: Dealt, owner: int
    ) -> Callable[[HistoryColumn], Array]:
        """Returns a function that computes any column on a sample: an owner's first buckets."""
        parts, first, size, asking = [], owner * self._buckets, 4, 0
        while (
            first < (end := min(first + size, (owner + 1) * self._buckets))
            and asking < _SAMPLE_ROWS
        ):
            parts.append(self._read(storage, dealt, Run(owner, first, end)))
            first, size, asking = end, 2 * size, asking + int((parts[-1][-1] >= 0).sum())
        records = spilled((len(parts[0]), sum(part.shape[1] for part in parts)), "int64")
        np.concatenate(parts, axis=1, out=records)
        # Where one value has most rows, a share of them chosen by their ids serves as well.
        is_chosen = (records[-1] >= 0) & (records[ID] % max(1, asking // _SAMPLE_ROWS) == 0)
        return on_demand(self.history, self._by_line(owner, records), is_chosen)

    def compute(
        self, storage: Storage, dealt: Dealt, run: Run, kept: Container[str] | None = None
    ) -> str:
        """Writes the columns of a run's rows, each row led by its number in its block."""
        records, columns = self._read(storage, dealt, run), self._columns(run.owner, kept)
        asking, starts = np.flatnonzero(records[-1] >= 0), self._starts(dealt)
        found = history_of(self.history, columns, self._by_line(run.owner, records), asking)
        splits, positions = np.divmod(records[-1, asking], 1 << _POSITION_BITS)
        blocks, numbers = np.divmod(starts[splits] + positions, size := block_rows(starts[-1]))

        def rows_at(chosen: Array) -> Array:
            leading = numbers[chosen].astype("<i4").view("<f4")
            return np.vstack([leading, found.take(chosen, axis=1)]).T

        return write_groups(storage, self.folder, blocks, starts[-1] // size + 1, rows_at)

    def lookups(
        self, dealt: Dealt, files: Sequence[str], kept: Container[str] | None = None
    ) -> dict[str, ComputedColumns]:
        """Returns where each named part finds its columns, given the file of each run."""
        if dealt.strays:
            log.warning(
                f"The history holds labels of no known class ({listed(sorted(dealt.strays))}), "
                "which count as not yet known. If they are spellings of a class, add them to "
                "guagua.input.classes."
            )
        pairs, starts = list(zip(self.runs(dealt), files, strict=True)), self._starts(dealt)
        owners = [
            (
                [one.name for one in self._columns(n, kept)],
                [f for run, f in pairs if run.owner == n],
            )
            for n in range(len(self.history.owners))
        ]
        return {
            part.name: ComputedColumns(
                self.folder, owners, starts[a : b + 1].tolist(), int(starts[-1])
            )
            for part, (a, b) in zip(self.parts, pairwise(self._firsts), strict=True)
            if part.name
        }

    def _columns(self, owner: int, kept: Container[str] | None) -> list[HistoryColumn]:
        columns = list(self.history.owners.values())[owner]
        return [column for column in columns if kept is None or column.name in kept]

    def _read(self, storage: Storage, dealt: Dealt, run: Run) -> Array:
        """Returns a run's records, whose last line has the place of each that asks."""
        width, buckets, end = len(self._lines[run.owner]) + 1, range(run.first, run.end), 0
        records = spilled((width, sum(dealt.sizes[bucket] for bucket in buckets)), "int64")
        for name in dealt.files:
            rows = read_groups(storage, f"{self.folder}/{name}", buckets, "<i8", width)
            records[:, end : (end := end + len(rows))] = rows.T
        return records

    def _by_line(self, owner: int, records: Array) -> Records:
        return dict(zip(self._lines[owner], records, strict=False))

    def _starts(self, dealt: Dealt) -> Array:
        return np.cumsum([0, *(dealt.rows.get(split, 0) for split in self.splits)])

    def _batches(
        self, storage: Storage, splits: Sequence[int]
    ) -> Iterator[tuple[Part, int, Batch]]:
        for part, (first, end) in zip(self.parts, pairwise(self._firsts), strict=True):
            own = [split - first for split in splits if first <= split < end]
            # Whoever asks for columns reads those rows again, and names the bad ones.
            bad_rows = BadRows(self.bad_rows, is_quiet=True)
            for split, batch in part.source.read(storage, part.table, bad_rows, own):
                if not part.has_labels:
                    batch.columns.pop(self.history.label.name, None)
                yield part, first + split, batch
            if bad_rows.count and not part.name:
                log.warning("The history leaves out %d bad rows.", bad_rows.count)

    def _write(self, storage: Storage, pending: list[Array], dealt: Dealt) -> None:
        """Writes each record once for each owner, with the lines that this owner needs."""
        history, records = self.history, np.hstack(pending)
        pending.clear()
        count, buckets = records.shape[1], []
        for number, owner in enumerate(history.owners):
            keys = records[history.keys[owner]]
            keys = np.where(keys == MISSING, records[ID], keys)  # These have no entity to join.
            buckets.append((keys % self._buckets + number * self._buckets).astype(np.int32))
        lines = [[*own, -1] for own in self._lines]

        def rows_at(chosen: Array) -> Array:
            return records[np.ix_(lines[chosen[0] // count], chosen % count)].T

        groups = np.concatenate(buckets)
        name = write_groups(storage, self.folder, groups, len(lines) * self._buckets, rows_at)
        dealt.merge(Dealt([name], Counter(dict(enumerate(np.bincount(groups).tolist())))))


@dataclass(frozen=True)
class Deal(Pass[Stage, Dealt, Dealt]):
    """Sends every event to the buckets of its entities."""

    def tasks(self, rows: Stage, workers: int) -> list[Task]:
        return tasks_of(rows.sources, workers)

    def map(self, storage: Storage, rows: Stage, splits: Sequence[int]) -> Dealt:
        return rows.deal(storage, splits)

    def merge(self, rows: Stage, summaries: Iterable[Dealt]) -> Dealt:
        return reduce(Dealt.merge, summaries, Dealt())


@dataclass(frozen=True)
class Compute(Pass[Stage, dict[int, str], list[str]]):
    """Takes runs of buckets as its splits, and finds the file of each."""

    dealt: Dealt
    kept: list[str] | None

    def tasks(self, rows: Stage, workers: int) -> list[Task]:
        return [Task(range(number, number + 1)) for number in range(len(rows.runs(self.dealt)))]

    def map(self, storage: Storage, rows: Stage, splits: Sequence[int]) -> dict[int, str]:
        runs = rows.runs(self.dealt)
        return {n: rows.compute(storage, self.dealt, runs[n], self.kept) for n in splits}

    def merge(self, rows: Stage, summaries: Iterable[dict[int, str]]) -> list[str]:
        return [name for _, name in sorted(run for files in summaries for run in files.items())]


def _strays(history: History, batch: Batch) -> Counter[str]:
    if not (history.label.classes and history.rates and history.label.name in batch.columns):
        return Counter()
    levels = batch.coded(history.label.name).compact().levels
    return Counter(sorted(x[:60] for x in levels if x and not history.class_of(x))[:_SHOWN_LABELS])
