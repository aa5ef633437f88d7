"""Cuts a table into parts: by time, by group, by both, or else with equal shares of the labels."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from guagua_py.errors import InputError
from guagua_py.launch.workers import Workers
from guagua_py.passes import Found, Pass, Summary, Task
from guagua_py.storage import Storage
from guagua_py.wire import Array
from nn.data.columns import Batch, Coded
from nn.data.profile.copies import Census, Copies, row_hashes
from nn.data.sampling import Sample, draws, seed_of
from nn.data.spool import Spooled, read_spooled
from nn.training.spec.events import Timeline

# No column's name starts with a tab.
GROUP, ROW = "\tgroup", "\trow"
_MOST_BUCKETS = 1 << 24


@dataclass(frozen=True)
class Folds:
    count: int
    group: str | None = None
    count_in_time: int | None = None


class Places(NamedTuple):
    measured_in: Array
    """This is the part that measures the row, or -1."""
    belongs_to: Array
    """No model that is measured on this part trains on the row."""
    known_from: Array
    """Only the models of this part and of later ones train on the row."""


@dataclass(frozen=True)
class SpooledRows:
    """Holds the parsed rows until they are cut. Each batch serves as a split."""

    pieces: list[Spooled]
    kept: list[str]

    @property
    def count(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def batches(self, storage: Storage, splits: Sequence[int]) -> Iterator[Batch]:
        """Takes neighbouring splits, and adds each row's number as `ROW`."""
        end = sum(piece.rows for piece in self.pieces[: splits[0]])
        for frame in read_spooled(storage, map(self.pieces.__getitem__, splits)):
            columns = {one.name: _column(one) for one in frame if one.name not in self.kept}
            columns[ROW] = np.arange(end, end := end + frame.height)
            yield Batch(frame.height, columns, frame.select(self.kept))

    def tasks(self, size: int) -> list[Task]:
        splits = range(len(self.pieces))
        return [Task(splits[start : start + size]) for start in splits[::size]]


def _column(series: pl.Series) -> Array | Coded:
    if series.dtype != pl.String:
        return series.to_numpy()
    levels = series.unique()
    return Coded(levels.to_list(), series.cast(pl.Enum(levels)).to_physical().to_numpy())


@dataclass(frozen=True)
class _ByLabels:
    count: int
    seed: int
    label: str
    copies: Copies
    ladder: Array | None = None
    """These are the distinct keys in order, each as two numbers."""

    def keys(self, batch: Batch) -> list[Array]:
        labels, copies = batch.columns[self.label], self.copies
        order = row_hashes(batch, {self.label: 0}) if isinstance(labels, Coded) else labels
        by_position = draws(self.seed, batch.numbers(ROW))
        chances = copies.chances(copies.hashes(batch), self.seed, by_position)
        return [np.nan_to_num(order.astype(float)), chances]

    def places(self, batch: Batch) -> Places:
        assert self.ladder is not None
        steps = np.searchsorted(self.ladder.view(complex), _joined(*self.keys(batch)))
        return _unordered(steps % self.count)


@dataclass(frozen=True)
class _ByGroups:
    count: int
    seed: int
    starts: Sequence[float] = ()

    def keys(self, batch: Batch) -> list[Array]:
        return [draws(self.seed, _groups(batch))]

    def places(self, batch: Batch) -> Places:
        return _unordered(np.searchsorted(self.starts, self.keys(batch)[0], "right"))


@dataclass(frozen=True)
class _ByTime:
    count: int
    timeline: Timeline
    starts: Sequence[float] = ()
    owners: Array | None = None
    """This gives each bucket of groups to one period."""

    def keys(self, batch: Batch) -> list[Array]:
        line = self.timeline
        events = batch.numbers(line.column)
        known = batch.numbers(line.known) if line.known else events
        return [events, np.maximum(events + line.delay, np.fmax(known, events))]

    def places(self, batch: Batch) -> Places:
        periods, known = (np.searchsorted(self.starts, one, "right") for one in self.keys(batch))
        periods[np.isnan(batch.numbers(self.timeline.column))] = -1
        if self.owners is None:
            return Places(periods, periods, known + 1)
        own = self.owners[_groups(batch) % len(self.owners)]
        return Places(np.where(periods == own, periods, -1), own, known + 1)


Cut = _ByLabels | _ByGroups | _ByTime


class _OverSpool(Pass[SpooledRows, Summary, Found]):
    def tasks(self, rows: SpooledRows, workers: int) -> list[Task]:
        return rows.tasks(math.ceil(len(rows.pieces) / workers))


@dataclass(frozen=True)
class _CountCopies(_OverSpool[Census, Copies]):
    candidates: Sequence[tuple[Sequence[str], float]]
    label: str

    def map(self, storage: Storage, rows: SpooledRows, splits: Sequence[int]) -> Census:
        census = Census(self.candidates, self.label)
        for batch in rows.batches(storage, splits):
            census.add(batch)
        return census

    def merge(self, rows: SpooledRows, summaries: Iterable[Census]) -> Copies:
        return reduce(Census.merge, summaries).rule()


@dataclass(frozen=True)
class _SampleKeys(_OverSpool[Sample, list[Array]]):
    cut: Cut

    def map(self, storage: Storage, rows: SpooledRows, splits: Sequence[int]) -> Sample:
        sample = Sample()
        for split, batch in zip(splits, rows.batches(storage, splits), strict=True):
            keys = enumerate(self.cut.keys(batch))
            sample.add(Batch(batch.rows, {str(n): one for n, one in keys}), split)
        return sample

    def merge(self, rows: SpooledRows, summaries: Iterable[Sample]) -> list[Array]:
        return list(reduce(Sample.merge, summaries).columns().values())


@dataclass(frozen=True)
class _SpanGroups(_OverSpool[tuple[Array, Array], tuple[Array, Array]]):
    """Finds each bucket's first period after period 0, and its last."""

    cut: _ByTime

    def map(
        self, storage: Storage, rows: SpooledRows, splits: Sequence[int]
    ) -> tuple[Array, Array]:
        size = min(256 * rows.count, _MOST_BUCKETS)  # Groups that share a bucket count as one.
        first, last = np.full(size, self.cut.count, np.int8), np.zeros(size, np.int8)
        for batch in rows.batches(storage, splits):
            periods = self.cut.places(batch).measured_in.astype(np.int8)
            buckets = _groups(batch) % size
            np.minimum.at(first, buckets[periods > 0], periods[periods > 0])
            np.maximum.at(last, buckets, periods)
        return first, last

    def merge(
        self, rows: SpooledRows, summaries: Iterable[tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        return reduce(lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])), summaries)


def group_numbers(groups: Coded) -> Array:
    """Returns hashes that a float holds exactly, and NaN for a row without a group."""
    return groups.translate((seed_of(x) >> 16 if x else np.nan for x in groups.levels), float)


def by_labels(
    workers: Workers, rows: SpooledRows, count: int, census: Census, label: str, seed: int
) -> Cut:
    """Deals the rows in the order of their labels, and a row's copies along with it."""
    copies = workers.run(_CountCopies(census.candidates, label), rows)
    cut = _ByLabels(count, seed_of(seed, "parts"), label, copies)
    ladder = np.unique(_joined(*workers.run(_SampleKeys(cut), rows)))
    _require_parts(len(ladder), count, "rows")
    return replace(cut, ladder=ladder.view(float))


def by_groups(workers: Workers, rows: SpooledRows, count: int, group: str, seed: int) -> Cut:
    cut = _ByGroups(count, seed_of(seed, "parts"))
    starts = even_starts(workers.run(_SampleKeys(cut), rows)[0], count)
    _require_parts(len(starts) + 1, count, f"values of {group}")
    return replace(cut, starts=starts.tolist())


def by_time(
    workers: Workers, rows: SpooledRows, count: int, timeline: Timeline, may_be_fewer: bool
) -> _ByTime:
    """A row trains the models of the periods that start after its label became known."""
    sampled = workers.run(_SampleKeys(_ByTime(count, timeline)), rows)
    events, known = (column[~np.isnan(column)] for column in sampled)
    if may_be_fewer:
        count = min(count, len(np.unique(events)))
    _require_parts(len(np.unique(events)), count, f"values of {timeline.column}")
    # The first period lasts until it has its share of known labels.
    first = even_starts(known, count)[:1]
    later = events[events >= first.min(initial=np.inf)]
    if len(np.unique(later)) < count - 1:
        raise InputError(
            f"By guagua.input.label.known, too few labels were known before the last values of "
            f"{timeline.column} to cut the table into {count} periods. Ask for fewer folds, "
            "give rows of a longer time, or --time none."
        )
    return _ByTime(count, timeline, np.append(first, even_starts(later, count - 1)).tolist())


def with_groups_apart(workers: Workers, rows: SpooledRows, in_time: _ByTime) -> Cut:
    """Gives each group to one of the periods that it spans, and measures it only there."""
    first, last = workers.run(_SpanGroups(in_time), rows)
    # Groups take turns, so that even a few reach every period. The first period measures none.
    measured = np.flatnonzero(last)
    last[measured] = first[measured] + np.arange(len(measured)) % (last - first + 1)[measured]
    return replace(in_time, owners=last)


def _groups(batch: Batch) -> Array:
    """Rows without a group have nothing in common, so each goes its own way."""
    groups = batch.numbers(GROUP)
    return np.where(np.isnan(groups), batch.numbers(ROW), groups).astype(np.int64)


def _joined(order: Array, chances: Array) -> Array:
    return order + 1j * chances  # Complex numbers sort by the real part first.


def _unordered(parts: Array) -> Places:
    return Places(parts, parts, np.zeros_like(parts))


def _require_parts(found: int, count: int, what: str) -> None:
    if found < count:
        raise InputError(
            f"The table is to be cut into {count} parts, but has only {found} {what}, so a part "
            "would be empty. Ask for fewer folds, or see --group and --time."
        )


def even_starts(values: Array, count: int) -> Array:
    """Cuts between distinct values into parts of about equal rows: `count`, if there are enough."""
    distinct, rows = np.unique(values, return_counts=True)
    count, before = min(count, len(distinct)), np.cumsum(rows) - rows
    places = [0]
    for left in range(count - 1, 0, -1):
        taken = before[places[-1]]
        nearest = abs(before - taken - (len(values) - taken) / (left + 1)).argmin()
        places.append(int(np.clip(nearest, places[-1] + 1, len(distinct) - left)))
    return distinct[places[1:]]
