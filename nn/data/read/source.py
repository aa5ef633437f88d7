"""Holds a table's files and splits, and reads them in whatever format they are."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile
from guagua_py.storage.splits import Split
from guagua_py.wire import Array
from nn.data.cells import AS_NUMBERS
from nn.data.columns import Batch, Coded, Vocabulary
from nn.data.encode.kinds import ColumnKind
from nn.data.exchange import ComputedColumns
from nn.data.read.formats import READERS, read_declared
from nn.data.read.reader import BadRows, RawBatch
from nn.data.read.table import Table


@dataclass(frozen=True)
class TableSnapshot:
    """Names one version of a table that keeps a log."""

    format: str
    table: str
    """This is the table's folder."""
    id: str
    """This tells the table from an earlier one in the same folder."""
    version: int

    def __str__(self) -> str:
        return f"Snapshot {self.version} of the {self.format} table {self.table}"


@dataclass(frozen=True)
class Source:
    files: list[InputFile]
    splits: list[Split]
    snapshot: TableSnapshot | None = None
    history: ComputedColumns | None = None
    """Once they have been computed, this adds the history columns to the rows."""

    def read(
        self,
        storage: Storage,
        table: Table,
        bad_rows: BadRows,
        numbers: Sequence[int] | None = None,
    ) -> Iterator[tuple[int, Batch]]:
        """Yields the batches of rising splits (by default all), with the splits' numbers."""
        batches = self._converted(storage, table.as_stored(), bad_rows, numbers)
        if not self.history:
            return batches
        return self.history.attach(
            storage, batches, lambda split: has_changed(self.files[self.splits[split].file])
        )

    def _converted(
        self, storage: Storage, table: Table, bad_rows: BadRows, numbers: Sequence[int] | None
    ) -> Iterator[tuple[int, Batch]]:
        from nn.data.read.conversion import convert_all  # It imports polars, which no master needs.

        selected = self._selected(storage, table, numbers, bad_rows.is_quiet)
        for number, batch in convert_all(selected, table, bad_rows):
            if batch.rows and table.skips_unlabelled:
                batch = batch.select(_is_labelled(batch, table))
            if self.history:
                for field in table.context:
                    batch.columns.pop(field.name, None)
            if batch.rows:
                yield number, batch

    def read_cells(
        self,
        storage: Storage,
        table: Table,
        numbers: Sequence[int] | None = None,
        is_quiet: bool = False,
    ) -> Iterator[tuple[int, InputFile, RawBatch]]:
        """Yields every wanted column of all rows, with its cells as written, in a polars frame."""
        from nn.data.read.conversion import ColumnFiller

        numbers = range(len(self.splits)) if numbers is None else numbers
        chosen = {self.splits[number]: number for number in numbers}
        filler = ColumnFiller(table.wanted, table.partitions, is_quiet)
        read = read_declared if table.declared else READERS[table.format].read
        for file, run in itertools.groupby(chosen, lambda split: self.files[split.file]):
            for raw in read(storage, file, list(run), table):
                yield chosen[raw.split], file, filler.fill(raw, file)
            # Other splits of the file may have been read before it was replaced.
            if not self.snapshot and not _is_as_listed(storage, file):
                raise has_changed(file)

    def find_outside(
        self, storage: Storage, table: Table, column: str, low: float, high: float
    ) -> tuple[str, float]:
        """Returns the place and the value of a column's first number outside this range."""
        for _, _, raw in self._selected(storage, table.as_stored(), None, is_quiet=True):
            rules = table.dialect.cell_rules(raw.decimal).of(column)
            if raw.positions:
                values = np.asarray(AS_NUMBERS.column(raw.cells[column], rules))
                is_outside = np.isfinite(values) & (values.clip(low, high) != values)
                for row in np.flatnonzero(is_outside).tolist():
                    return raw.place(raw.positions[row], column), float(values[row])
        raise has_changed(self.files[0])

    def _selected(
        self, storage: Storage, table: Table, numbers: Sequence[int] | None, is_quiet: bool
    ) -> Iterator[tuple[int, InputFile, RawBatch]]:
        for number, file, raw in self.read_cells(storage, table, numbers, is_quiet):
            if table.where and raw.positions:
                from nn.data.read.where import select_rows  # Other jobs need no DuckDB.

                raw = select_rows(raw, table.where, table.dialect)
            yield number, file, raw


def _is_labelled(batch: Batch, table: Table) -> Array:
    labels = (batch.columns[field.name] for field in table.having("label"))
    known = [x.present() if isinstance(x, Coded) else x == x for x in labels]
    return np.all(known, axis=0)


def has_changed(file: InputFile) -> InputError:
    return InputError(
        f"{file.path} has changed since it was first read. Leave the input alone while a job runs, "
        "and give a job on other rows another guagua.app.id."
    )


def _is_as_listed(storage: Storage, file: InputFile) -> bool:
    status = storage.status(file.path)
    return bool(status and (status.size, status.modified) == (file.size, file.modified))


def kept_column(batch: Batch, table: Table, name: str, kind: ColumnKind) -> Array | Coded:
    """Parses a column that is read beside a table's fields, such as a segment."""
    cells = batch.kept[table.keep[Vocabulary(table.keep).find(name)]]
    values = kind.parse.column(cells, table.dialect.cell_rules(table.dialect.decimal).of(name))
    if not isinstance(values, Coded) and (is_bad := np.isinf(values)).any():
        raise InputError(
            f"The column {name} holds {str(cells[int(is_bad.argmax())])[:60]!r}, which is not a "
            f"{kind.name}. Fix it, or list it in guagua.input.missing."
        )
    return values
