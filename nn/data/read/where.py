"""Applies `where`: it passes over whole partitions, and then over single rows."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from sqlglot import exp

from guagua_py.errors import InputError
from guagua_py.storage.listing import InputFile
from guagua_py.wire import Array
from nn.data.cells import CellRules
from nn.data.columns import Vocabulary
from nn.data.read.condition import SqlError, bound, columns_of, parse, rows_that_meet, without
from nn.data.read.condition_types import ColumnSample, as_type, typed, without_missing
from nn.data.read.reader import RawBatch
from nn.data.read.table import Dialect, RowFilter, Table

_SAMPLE_ROWS = 1000


class Selection:
    """Stands for the rows that meet `where` and do not meet `unless`. Each is a key and its SQL."""

    def __init__(self, where: tuple[str, str | None], unless: tuple[str, str | None]) -> None:
        self.origin = " with ".join(key for key, sql in (where, unless) if sql)
        self._where = parse(where[1] or "true", where[0])
        self._unless = parse(unless[1] or "false", unless[0])
        self._whole = without(self._where, self._unless)
        self.columns = columns_of(self._whole)
        self._partitions: dict[str, ColumnSample] = {}

    def prune(
        self, files: Sequence[InputFile], strings: Collection[str]
    ) -> tuple[list[InputFile], bool]:
        """Returns the files that may hold such rows, and whether they hold no others.

        The table declares the columns `strings` as text.
        """
        partitions = {tuple(file.partition.items()): file for file in files}
        cells = {
            name.lower(): pl.Series(
                [f.partition_value(name) for f in partitions.values()], dtype=pl.String
            )
            for name in self.columns
            if all(file.has_partition(name) for file in partitions.values())
        }
        rules, texts = CellRules(), set(map(str.lower, strings))
        self._partitions = {
            n: ColumnSample.of(c, rules, n in texts, True) for n, c in cells.items()
        }

        def is_known(name: str) -> bool:
            return name.lower() in cells

        may = without(bound(self._where, is_known, True), bound(self._unless, is_known, False))
        meets = self._tried(may, self._partitions, cells, len(partitions), rules)[1]
        kept = set(itertools.compress(partitions, meets))
        is_decided = all(map(is_known, self.columns))
        return [file for file in files if tuple(file.partition.items()) in kept], is_decided

    def resolve(self, names: Sequence[str], path: str) -> dict[str, str]:
        """Returns our name for each column that the SQL names."""
        vocabulary = Vocabulary(names)
        try:
            found = {n: names[vocabulary.require(n, self.origin, path)] for n in self.columns}
        except InputError as error:
            raise InputError(f"{error} Text goes in single quotes.") from None
        if len({name.casefold() for name in found}) < len(set(found.values())):
            raise InputError(f"{self.origin} names two columns that differ only in letter case.")
        return {name.lower(): ours for name, ours in found.items()}

    def row_filter(
        self, table: Table, columns: dict[str, str], sample: RawBatch, texts: set[str]
    ) -> RowFilter:
        """The columns `texts` stay text wherever text will do, so that `007` is not `7`."""
        frame = sample.cells.head(_SAMPLE_ROWS)
        cells = {name: frame[ours] for name, ours in columns.items()}
        rules = table.dialect.cell_rules(sample.decimal)
        samples = {
            n: ColumnSample.of(c, rules.of(c.name), c.name in texts) for n, c in cells.items()
        }
        found = self._tried(self._whole, samples | self._partitions, cells, frame.height, rules)[0]
        return replace(found, columns={view: columns[name] for view, name in found.columns.items()})

    def _tried(
        self,
        condition: exp.Expr,
        samples: dict[str, ColumnSample],
        cells: Mapping[str, pl.Series],
        rows: int,
        rules: CellRules,
    ) -> tuple[RowFilter, Array]:
        """Returns the filter, and which of these rows meet it."""
        try:
            sql, views = typed(condition, samples)
            columns = {view: name for view, (name, _) in views.items()}
            types = {view: kind for view, (_, kind) in views.items()}
            partitions = [view for view in views if columns[view] in self._partitions]
            row_filter = RowFilter(sql, columns, types, partitions)
            return row_filter, _evaluate(row_filter, rows, cells, rules)[0]
        except SqlError as error:
            raise InputError(f"{self.origin} cannot be evaluated. {error}.") from None


def select_rows(raw: RawBatch, row_filter: RowFilter, dialect: Dialect) -> RawBatch:
    """Returns the rows that meet the filter. One that it cannot read becomes a bad record."""
    frame, positions = raw.cells, np.asarray(raw.positions)
    cells = {name: frame[name] for name in row_filter.columns.values()}
    try:
        meets, bad = _evaluate(row_filter, frame.height, cells, dialect.cell_rules(raw.decimal))
    except SqlError as error:
        place = raw.place(raw.positions[0], None)
        raise InputError(f"{place} or a row after it: `where` fails. {error}.") from error
    unreadable = list(raw.unreadable)
    for row, view in bad.items():
        name, kind = row_filter.columns[view], row_filter.types[view]
        cause = f"`where` needs a {kind.replace('integer', 'whole number')} in column {name}"
        remedy = "Fix it, or list it in guagua.input.missing."
        text = str(cells[name][row])[:60]
        unreadable.append((raw.positions[row], f"{cause}, but finds {text!r}. {remedy}"))
    return raw._replace(
        cells=frame.filter(meets), positions=positions[meets].tolist(), unreadable=unreadable
    )


def _evaluate(
    row_filter: RowFilter, rows: int, cells: Mapping[str, pl.Series], rules: CellRules
) -> tuple[Array, dict[int, str]]:
    """Returns which rows meet the condition, and the name that each unreadable row is bad in."""
    columns: list[pl.Series] = []
    bad: dict[int, str] = {}
    for view, name in row_filter.columns.items():
        own_rules = CellRules() if view in row_filter.partitions else rules.of(cells[name].name)
        present = without_missing(cells[name], own_rules)
        values = as_type(present, row_filter.types[view], own_rules)
        columns.append(values.alias(view))
        bad |= dict.fromkeys((values.is_null() & present.is_not_null()).arg_true().to_list(), view)
    meets = rows_that_meet(row_filter.sql, rows, columns)
    meets[list(bad)] = False
    return meets, bad
