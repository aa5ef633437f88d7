"""Parses a table once, into typed Parquet files of which each job reads some parts."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from time import monotonic
from typing import Self

import numpy as np
import polars as pl

from guagua_py.codec import from_json, to_json
from guagua_py.errors import InputError
from guagua_py.launch.workers import Workers
from guagua_py.passes import Pass, Task
from guagua_py.storage import Storage
from guagua_py.wire import Array, Json
from nn.data.columns import Batch, Coded
from nn.data.encode.encoder import Target
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, TEXT, TIME
from nn.data.encode.labels import fit_target
from nn.data.profile.copies import Census
from nn.data.profile.statistics import Statistics
from nn.data.read.options import class_entry
from nn.data.read.schema import kept_names
from nn.data.read.source import kept_column
from nn.data.read.table import Table
from nn.data.spool import Spool, Spooled
from nn.data.times import as_timestamps
from nn.evaluation.predictions import save_frames
from nn.formats.portable import free_name
from nn.tools.study import parts
from nn.tools.study.parts import GROUP, Cut, Folds, Places, SpooledRows
from nn.training.spec.events import choose_event_time, timeline_of
from nn.training.spec.profiling import DataProfile, JobRows, Profile

log = logging.getLogger("guagua.study")

_SECONDS_BETWEEN_LINES = 5
_BATCHES_IN_A_FILE = 32
_MOST_BYTES = 16 << 20


@dataclass(frozen=True)
class ParsedRows:
    folder: str
    count: int
    values: Json
    """These settings describe the files."""
    target: Target
    """This is that of the first label."""
    has_validation: bool
    time: str | None
    """The parts follow this column."""
    sizes: list[int]
    """Each part measures so many rows."""
    columns: dict[str, str]
    """This names the column of each of a row's `Places`, and that of its `group`."""
    kept: dict[str, str]
    """This gives the user's name for each column that is only passed on."""

    @property
    def path(self) -> str:
        return f"{self.folder}/train"

    @property
    def last(self) -> int:
        return len(self.sizes) - 1

    def measuring(self, part: int) -> str:
        """Returns the condition that the rows of this part meet."""
        return f"{self.columns['measured_in']} = {part}"

    def training(self, held: Collection[int]) -> str:
        """Returns the condition for the rows of a model that is measured on the parts `held`."""
        others = (f"{self.columns['belongs_to']} <> {part}" for part in sorted(held))
        return " and ".join([f"{self.columns['known_from']} <= {min(held)}", *others])

    @classmethod
    def open(cls, storage: Storage, folder: str, parse: Callable[[str], Self]) -> Self:
        """Takes the files of an interrupted command if they are whole, and else writes them."""
        if not storage.status(path := f"{folder}/rows.json"):
            storage.replace(path, json.dumps(to_json(cls, parse(folder))).encode())
        return from_json(cls, json.loads(storage.read(path, _MOST_BYTES)))


class Ticker:
    """Logs a line now and then, so that work which ends soon logs none."""

    def __init__(self) -> None:
        self._shown_at = monotonic()

    def show(self, line: str) -> None:
        if monotonic() >= self._shown_at + _SECONDS_BETWEEN_LINES:
            self._shown_at = monotonic()
            log.info("%s", line)


_Parsed = tuple[DataProfile, dict[str, list[Spooled]]]


@dataclass(frozen=True)
class _Parse(Pass[JobRows, _Parsed, _Parsed]):
    """Profiles the rows, and spools those of each part."""

    folder: str
    group: str | None
    kept: dict[str, str]

    def tasks(self, rows: JobRows, workers: int) -> list[Task]:
        return Profile().tasks(rows, workers)

    def map(self, storage: Storage, rows: JobRows, splits: Sequence[int]) -> _Parsed:
        pieces, ticker = defaultdict[str, list[Spooled]](list), Ticker()

        def keep(part: str, split: int, batch: Batch) -> None:
            columns = [_series(name, column) for name, column in batch.columns.items()]
            if part == "train":
                columns.append(pl.Series(GROUP, self._groups(rows.inputs.table, batch)))
                columns += (batch.kept[name].alias(ours) for ours, name in self.kept.items())
                ticker.show(f"Parsing split {split + 1:,}")
            pieces[part].append(spool.add(pl.DataFrame(columns)))

        with Spool(storage, self.folder) as spool:
            return rows.profile(storage, splits, keep), pieces

    def merge(self, rows: JobRows, summaries: Iterable[_Parsed]) -> _Parsed:
        profile, pieces = rows.merged([]), defaultdict[str, list[Spooled]](list)
        for found, more in summaries:
            profile.merge(found)
            for part, own in more.items():
                pieces[part] += own
        return profile, pieces

    def _groups(self, table: Table, batch: Batch) -> Array:
        if not self.group:
            return np.full(batch.rows, np.nan)
        column = kept_column(batch, table, self.group, CATEGORY)
        assert isinstance(column, Coded)
        return parts.group_numbers(column)


@dataclass(frozen=True)
class _Write(Pass[SpooledRows, Array, Array]):
    """Writes the rows as Parquet. With a cut, it adds their places and counts each part's rows."""

    folder: str
    fields: list[Field]
    cut: Cut | None = None
    added: Sequence[str] = ()

    def tasks(self, rows: SpooledRows, workers: int) -> list[Task]:
        return rows.tasks(_BATCHES_IN_A_FILE)

    def map(self, storage: Storage, rows: SpooledRows, splits: Sequence[int]) -> Array:
        sizes = np.zeros(self.cut.count if self.cut else 0, int)
        frames = (self._frame(batch, sizes) for batch in rows.batches(storage, splits))
        save_frames(storage, frames, f"{self.folder}/{splits[0] // _BATCHES_IN_A_FILE:06d}.parquet")
        return sizes

    def merge(self, rows: SpooledRows, summaries: Iterable[Array]) -> Array:
        return np.sum(list(summaries), axis=0)

    def _frame(self, batch: Batch, sizes: Array) -> pl.DataFrame:
        columns = [typed(field, batch) for field in self.fields]
        if self.cut:
            places = self.cut.places(batch)
            sizes += np.bincount(places.measured_in + 1, minlength=len(sizes) + 1)[1:]
            added = zip(self.added, (*places, batch.numbers(GROUP)), strict=True)
            columns += (pl.Series(n, one, nan_to_null=True).cast(pl.Int64) for n, one in added)
        return pl.DataFrame([*columns, *batch.kept])


class TableParser:
    def __init__(self, rows: JobRows, folds: Folds, keep: Sequence[str]) -> None:
        self._options, self._folds, planned = rows.options, folds, rows.planned
        columns, path = planned.table.columns, planned.sources["train"].files[0].path
        flags = dict.fromkeys(keep, "--keep") | ({folds.group: "--group"} if folds.group else {})
        tables = {"train": replace(planned.table, keep=kept_names(columns, flags, path))}
        self._rows = replace(rows, planned=replace(planned, tables=planned.tables | tables))
        self._table = self._rows.inputs.table
        taken = {field.name.casefold() for field in self._table.fields}
        self._columns = {one: free_name(f"fold_{one}", taken) for one in (*Places._fields, "group")}
        names = kept_names(columns, keep, path)
        self._kept = {free_name(f"kept_{n}", taken): name for n, name in enumerate(names)}

    def write(self, workers: Workers, folder: str) -> ParsedRows:
        step, inputs = _Parse(workers.folder, self._folds.group, self._kept), self._rows.inputs
        profile, pieces = workers.run(step, self._rows)
        profile.require_good_rows(self._options)
        statistics, history = profile.statistics["train"], inputs.history
        time = choose_event_time(
            self._options, self._table, statistics, history.time if history else None
        )
        rows = SpooledRows(pieces["train"], list(self._kept))
        cut, added = self._cut(workers, rows, statistics, time), list(self._columns.values())
        sizes = workers.run(_Write(f"{folder}/train", self._table.fields, cut, added), rows)
        if time and not sizes[1:].all():
            raise InputError(
                f"The table is to be cut into {cut.count} periods of {time}, but has too few "
                f"values of {self._folds.group} to measure others in each. Ask for fewer "
                "folds, or leave out --group."
            )
        # Validation rows of a later time would tell a forward fold about its future.
        if has_validation := "validation" in inputs.tables and not time:
            write = _Write(f"{folder}/validation", inputs.tables["validation"].fields)
            workers.run(write, SpooledRows(pieces["validation"], []))
        # All rows fix the tasks and classes, so that every part's model has the same.
        labels, encoding = enumerate(self._table.having("label")), self._options.encoding
        targets = [fit_target(field, number, statistics, encoding) for number, field in labels]
        return ParsedRows(
            folder=folder,
            count=rows.count,
            values=self._values(targets, time),
            target=targets[0],
            has_validation=has_validation,
            time=time,
            sizes=sizes.tolist(),
            columns=self._columns,
            kept=self._kept,
        )

    def _cut(
        self, workers: Workers, rows: SpooledRows, statistics: Statistics, time: str | None
    ) -> Cut:
        count, group, count_in_time = astuple(self._folds)
        options, table = self._options, self._table
        if time:
            line = timeline_of(time, options.events, table, statistics, 1)
            count, may_be_fewer = count_in_time or count, not options.events.time
            cut = parts.by_time(workers, rows, count, line, may_be_fewer)
            return parts.with_groups_apart(workers, rows, cut) if group else cut
        if group:
            return parts.by_groups(workers, rows, count, group, options.seed)
        features, label = [f.name for f in table.having("feature")], table.having("label")[0].name
        census = Census.of(features, label, statistics, rows.count)
        return parts.by_labels(workers, rows, count, census, label, options.seed)

    def _values(self, targets: Sequence[Target], time: str | None) -> Json:
        table = self._table
        known = [field.name for field in table.having("known")]
        times = [field.name for field in table.having("time")]
        return {
            "input.classes": [*map(class_entry, targets[0].classes)] or None,
            "input.label": [target.column for target in targets],
            "nn.task": [target.task for target in targets],
            "input.weight": [field.name for field in table.having("weight")] or None,
            "input.exposure": targets[0].exposure,
            "input.categorical": "auto",
            "input.text": [field.name for field in table.fields if field.kind is TEXT],
            "input.ignore": [*self._columns.values(), *self._kept, *times, *known],
            "input.missing.labels": self._options.input.missing_labels,
            "input.event.time": time or "none",
            "input.label.known": self._options.events.known,
            "input.label.complete": self._options.events.are_labels_complete,
        }


def typed(field: Field, batch: Batch) -> pl.Series:
    if field.kind is TIME:
        return as_timestamps(field.name, batch.numbers(field.name))
    return _series(field.name, batch.columns[field.name])


def _series(name: str, column: Array | Coded) -> pl.Series:
    if isinstance(column, Coded):
        return pl.Series(name, column.levels, pl.String).gather(column.codes)
    return pl.Series(name, column)
