"""Applies `where`: it passes over whole partitions, and then over single rows.

Cells of text and partition values have no type, so each column is read as the first of the types
that its sample suggests with which the condition can be evaluated. A missing cell is NULL.
"""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from guagua_py.errors import InputError
from guagua_py.storage.listing import InputFile
from guagua_py.wire import Array
from nn.data.cells import CellRules, to_numbers
from nn.data.columns import Vocabulary
from nn.data.read.reader import RawBatch
from nn.data.read.sql import Condition, SqlError, rows_that_meet
from nn.data.read.table import Dialect, RowFilter, Table
from nn.data.times import usual_times

_MOST_TRIALS = 64
_SAMPLE_ROWS = 1000
# A double cannot tell such whole numbers apart, so they are compared as long integers.
_LONG_INTEGER = r"^[-+]?\d{16,}$"


class Selection:
    """Stands for the rows that meet `where` and do not meet `unless`. Each is a key and its SQL."""

    def __init__(self, where: tuple[str, str | None], unless: tuple[str, str | None]) -> None:
        self.origin = " with ".join(key for key, sql in (where, unless) if sql)
        self._where = Condition.parse(where[1] or "true", where[0])
        self._unless = Condition.parse(unless[1] or "false", unless[0])
        self._whole = self._where.without(self._unless)
        self.columns = self._whole.columns
        self._partition_types: dict[str, list[str]] = {}

    def prune(self, files: Sequence[InputFile]) -> tuple[list[InputFile], bool]:
        """Returns the files that may hold such rows, and whether they hold no others."""
        partitions = {tuple(file.partition.items()): file for file in files}
        values = {
            name: [file.partition_value(name) for file in partitions.values()]
            for name in self.columns
            if all(file.has_partition(name) for file in partitions.values())
        }
        may = self._where.bound(values.__contains__, True)
        must_not = self._unless.bound(values.__contains__, False)
        sql, rules = may.without(must_not).sql, CellRules()
        cells = {name.lower(): pl.Series(name, one, pl.String) for name, one in values.items()}
        self._partition_types = {n: _likely_types(c, rules, misfits=0) for n, c in cells.items()}
        types = self._choose_types(sql, cells, self._partition_types, rules)
        meets = _evaluate(sql, len(partitions), cells, types, rules)[0]
        kept = set(itertools.compress(partitions, meets))
        is_decided = len(values) == len(self.columns)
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
        """The columns `texts` stay text if any text will do there, so that `007` is not `7`."""
        frame = pl.DataFrame(sample.cells).head(_SAMPLE_ROWS)
        cells = {name: frame[ours] for name, ours in columns.items()}
        rules, sql = table.dialect.cell_rules(sample.decimal), self._whole.sql
        choices = {
            name: _likely_types(column, rules, misfits=0.5) for name, column in cells.items()
        }
        for name, ours in columns.items():
            if ours in texts and cells[name].dtype == pl.String:
                letters = {name: pl.Series(["x"] * frame.height)}
                with suppress(InputError):
                    self._choose_types(sql, cells | letters, choices | {name: ["text"]}, rules)
                    choices[name] = ["text"]
        choices |= self._partition_types
        return RowFilter(sql, columns, self._choose_types(sql, cells, choices, rules))

    def _choose_types(
        self,
        sql: str,
        cells: Mapping[str, pl.Series],
        choices: Mapping[str, list[str]],
        rules: CellRules,
    ) -> dict[str, str]:
        rows = max(map(len, cells.values()), default=1)
        complaints = []
        for choice in itertools.islice(itertools.product(*choices.values()), _MOST_TRIALS):
            types = dict(zip(choices, choice, strict=True))
            try:
                _evaluate(sql, rows, cells, types, rules)
            except SqlError as error:
                complaints.append(error)
            else:
                return types
        raise InputError(f"{self.origin} cannot be evaluated. {complaints[0]}.")


def select_rows(raw: RawBatch, row_filter: RowFilter, dialect: Dialect) -> RawBatch:
    """Returns the rows that meet the filter. One that it cannot read becomes a bad record."""
    frame, positions = pl.DataFrame(raw.cells), np.asarray(raw.positions)
    cells = {name: frame[ours] for name, ours in row_filter.columns.items()}
    rules = dialect.cell_rules(raw.decimal)
    try:
        meets, bad = _evaluate(row_filter.sql, frame.height, cells, row_filter.types, rules)
    except SqlError as error:
        place = raw.place(raw.positions[0], None)
        raise InputError(f"{place} or a row after it: `where` fails. {error}.") from error
    if bad and "time" not in (row_filter.types[name] for name in bad.values()):
        # A code among numbers is no fault if the condition does not need it to be a number.
        rows, types = list(bad), row_filter.types | dict.fromkeys(bad.values(), "text")
        with suppress(SqlError):
            odd = {name: column.gather(rows) for name, column in cells.items()}
            meets[rows], bad = _evaluate(row_filter.sql, len(rows), odd, types, rules)[0], {}
    unreadable = list(raw.unreadable)
    for row, name in bad.items():
        cause = f"`where` needs a {row_filter.types[name]} in column {row_filter.columns[name]}"
        remedy = "Fix it, or list it in guagua.input.missing."
        text = str(cells[name][row])[:60]
        unreadable.append((raw.positions[row], f"{cause}, but finds {text!r}. {remedy}"))
    return raw._replace(
        cells=frame.filter(meets), positions=positions[meets].tolist(), unreadable=unreadable
    )


def _evaluate(
    sql: str, rows: int, cells: Mapping[str, pl.Series], types: Mapping[str, str], rules: CellRules
) -> tuple[Array, dict[int, str]]:
    """Returns which rows meet the condition, and a column that each unreadable row is bad in."""
    columns: list[pl.Series] = []
    bad: dict[int, str] = {}
    for name, column in cells.items():
        present = _without_missing(column, rules)
        typed = _as_type(present, types[name], rules)
        columns.append(typed.alias(name))
        bad |= dict.fromkeys((typed.is_null() & present.is_not_null()).arg_true().to_list(), name)
    meets = rows_that_meet(sql, rows, columns)
    meets[list(bad)] = False
    return meets, bad


def _likely_types(column: pl.Series, rules: CellRules, misfits: float) -> list[str]:
    """Lists the types that all cells have, but for the share `misfits` of them."""
    present = _without_missing(column, rules).drop_nulls()
    if present.dtype.is_numeric() or present.dtype == pl.Boolean:
        return ["number", "text"]
    if present.dtype != pl.String:
        return ["time", "text"]
    has_long = present.str.contains(_LONG_INTEGER).any()
    fitting = [
        name
        for name in ("whole number" if has_long else "number", "time")
        if _as_type(present, name, rules).null_count() <= misfits * len(present)
    ]
    return [*fitting, "text"]


def _without_missing(column: pl.Series, rules: CellRules) -> pl.Series:
    if column.dtype.is_numeric():
        return column.clone().scatter(np.flatnonzero(np.isnan(to_numbers(column, rules))), None)
    if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary, pl.Null):
        return column.cast(pl.String).str.strip_chars().replace(list(rules.texts), None)
    return column


def _as_type(column: pl.Series, name: str, rules: CellRules) -> pl.Series:
    """Gives null for a cell that is not of the type. A column with a stored type keeps it."""
    if name == "text":
        return column.cast(pl.String)
    if column.dtype != pl.String:
        return column
    if name == "whole number":
        return column.cast(pl.Decimal(38, 0), strict=False)
    if name == "number":
        values = to_numbers(column, rules)
        return pl.Series(np.where(np.isinf(values), np.nan, values)).fill_nan(None)
    return usual_times(column)
