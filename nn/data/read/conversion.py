"""Turns a reader's raw cells into a batch of parsed values, and reports the bad rows."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from guagua_py.errors import GuaguaError, InputError
from guagua_py.storage.listing import InputFile
from guagua_py.wire import Array
from nn.data.cells import CellRules
from nn.data.columns import Batch, Coded, listed, spell
from nn.data.encode.field import Field
from nn.data.encode.kinds import TIME
from nn.data.read.reader import BadRows, RawBatch
from nn.data.read.table import Table
from nn.data.spellings import Categories, amount, duration
from nn.data.times import TIME_REMEDY

log = logging.getLogger("guagua")

_CELLS_AT_ONCE, _ROWS_ALONE = 1 << 16, 1 << 13
_GATHERED_CELLS, _GATHERED_BATCHES = 1 << 18, 256
_MISSING = "the {} is missing. Fill it in, or allow guagua.input.bad.rows."
_OUT_OF_RANGE = {
    "label": "the label {:g} is negative, which the poisson and tweedie losses cannot take. Fix "
    "it, or leave such rows out with guagua.input.where.",
    "exposure": "the exposure {:g} is not above 0. Fix it, or leave such rows out with "
    "guagua.input.where.",
}


Selected = tuple[int, InputFile, RawBatch]
"""This has the number of a split, its file, and some of its rows."""


class ColumnFiller:
    """Fills in the wanted columns, and warns once of each that has to be missing."""

    def __init__(self, wanted: set[str], partitions: list[str], is_quiet: bool) -> None:
        self._wanted, self._partitions = wanted, wanted.intersection(partitions)
        self._reported = set(wanted if is_quiet else ())

    def fill(self, raw: RawBatch, file: InputFile) -> RawBatch:
        """Also makes a polars frame of the cells, which shares a reader's Arrow buffers."""
        if not isinstance(raw.cells, pl.DataFrame):
            try:
                raw = raw._replace(cells=pl.DataFrame(raw.cells))
            except pl.exceptions.PolarsError as error:
                raise _neither_numbers_nor_text(file.path, self._wanted, error) from error
        values = {n: file.partition_value(n) for n in self._partitions if file.has_partition(n)}
        absent = self._wanted.difference(raw.cells.columns, values)
        if not raw.positions or not (values or absent):
            return raw
        for name in sorted(absent - self._reported):
            log.warning("%s has no column %s, so its cells count as missing.", file.path, name)
        self._reported |= absent
        added = dict.fromkeys(absent) | values
        columns = [column for column in raw.cells if column.name not in added] + [
            pl.Series(name, [value], pl.String).new_from_index(0, len(raw.positions))
            for name, value in added.items()
        ]

        def place(position: int, column: str | None) -> str:
            if column not in added:
                return raw.place(position, column)
            why = "which the file lacks" if column in absent else "from its partition"
            return f"{raw.place(position, None)}, column {column} ({why})"

        return raw._replace(cells=pl.DataFrame(columns), place=place)


class _BadCells(NamedTuple):
    """Lists the rows in which one column is bad."""

    column: str
    rows: Array
    explain: Callable[[int], str]


def convert_all(
    selected: Iterable[Selected], table: Table, bad_rows: BadRows
) -> Iterator[tuple[int, Batch]]:
    """Converts each batch. Small ones go together, as each would take the time of a large one."""
    for group in _gathered(selected):
        raws, whole, first = [raw for _, _, raw in group], None, 0
        if len(group) > 1:
            with suppress(pl.exceptions.PolarsError):
                frame = pl.concat([raw.cells for raw in raws], rechunk=True)
                batch, flaws = _parse(frame, table, raws[0].decimal)
                whole = None if any(len(flaw.rows) for flaw in flaws) else batch
        for number, file, raw in group:
            if whole:
                yield number, whole.select(slice(first, first := first + raw.cells.height))
            else:
                yield number, convert(raw, file.path, table, bad_rows)


def _gathered(selected: Iterable[Selected]) -> Iterator[list[Selected]]:
    group, cells = list[Selected](), 0
    try:
        for one in selected:
            raw = one[2]
            size = raw.cells.height * raw.cells.width
            is_alone = bool(raw.unreadable) or not 0 < size < _GATHERED_CELLS // 4
            if group and (is_alone or raw.decimal != group[0][2].decimal):
                yield group
                group, cells = [], 0
            group.append(one)
            cells += size
            if is_alone or cells >= _GATHERED_CELLS or len(group) >= _GATHERED_BATCHES:
                yield group
                group, cells = [], 0
    except GuaguaError:
        yield group  # A bad row that comes earlier must be named first.
        raise
    yield group


def convert(raw: RawBatch, path: str, table: Table, bad_rows: BadRows) -> Batch:
    """Returns the good rows. The others go to `bad_rows`, in the order of the file."""
    frame = raw.cells
    try:
        batch, flaws = _parse(frame, table, raw.decimal) if frame.height else (Batch(0, {}), [])
    except pl.exceptions.PolarsError as error:
        odd = {n for n, kind in frame.schema.items() if kind.is_nested() or kind.is_extension()}
        raise _neither_numbers_nor_text(path, odd or table.wanted, error) from error

    def describe_cell(row: int, flaw: _BadCells) -> str:
        return f"{raw.place(raw.positions[row], flaw.column)}: {flaw.explain(row)}"

    def describe_record(position: int, cause: str) -> str:
        return f"{raw.place(position, None)}: {cause}"

    bad = dict(_first_flaws(flaws))
    reports = [(raw.positions[row], partial(describe_cell, row, bad[row])) for row in bad]
    reports += [(at, partial(describe_record, at, cause)) for at, cause in raw.unreadable]
    for _, describe in sorted(reports, key=lambda report: report[0]):
        bad_rows.add(describe)
    return batch.select(np.delete(np.arange(batch.rows), list(bad))) if bad else batch


def _neither_numbers_nor_text(path: str, columns: set[str], error: Exception) -> InputError:
    return InputError(
        f"{path} has a column that is neither numbers nor text, among {listed(sorted(columns))} "
        f"({error}). Name it in guagua.input.ignore."
    )


def _parse(frame: pl.DataFrame, table: Table, decimal: str) -> tuple[Batch, list[_BadCells]]:
    given = frame.to_dict()
    alike: defaultdict[object, list[Field]] = defaultdict(list)
    shared = table.dialect.cell_rules(decimal)
    for field in table.fields:
        own = shared.of(field.name)
        spelling = given[field.name].dtype, *own.missing, own.time_format, own.is_own_format
        alike[spelling, field.kind.name, field.role, field.is_optional, field.is_unsigned].append(
            field
        )
    columns: dict[str, Array | Coded] = {}
    flaws: list[_BadCells] = []
    # Like columns go end to end, or a wide table would spend its time on the calls.
    most = _CELLS_AT_ONCE // frame.height if frame.height < _ROWS_ALONE else 1
    for fields, rules in _in_groups(alike.values(), most, table, shared):
        names = [field.name for field in fields]
        cells = pl.concat([given[x] for x in names], rechunk=True) if names[1:] else given[names[0]]
        values = fields[0].kind.parse.column(cells, rules)
        if isinstance(values, Coded):
            for field, codes in zip(fields, np.split(values.codes, len(fields)), strict=True):
                coded = Coded(values.levels, codes).compact() if fields[1:] else values
                columns[field.name] = coded
                if field.role == "label":
                    columns[field.name], flaw = _classes(coded, field, rules)
                    flaws.append(flaw)
        else:
            values = values.reshape(len(fields), -1)
            columns.update(zip(names, values, strict=True))
            flaws += _bad_numbers(values, given, fields, rules)
    places = {field.name: place for place, field in enumerate(table.fields)}
    flaws.sort(key=lambda flaw: places[flaw.column])
    kept = pl.DataFrame([given[name] for name in table.keep]) if table.keep else None
    return Batch(frame.height, {name: columns[name] for name in places}, kept), flaws


def _in_groups(
    alike: Iterable[list[Field]], most: int, table: Table, shared: CellRules
) -> Iterator[tuple[list[Field], CellRules]]:
    for fields in alike:
        rules = replace(shared.of(fields[0].name), precision=table.precision_of(fields[0]))
        yield from ((fields[n : n + most], rules) for n in range(0, len(fields), most))


def _first_flaws(flaws: list[_BadCells]) -> Iterator[tuple[int, _BadCells]]:
    """Yields each bad row once, with the first column that is bad in it."""
    if flaws:
        rows, first = np.unique(np.concatenate([flaw.rows for flaw in flaws]), return_index=True)
        owners = np.searchsorted(np.cumsum([len(flaw.rows) for flaw in flaws]), first, "right")
        yield from ((int(row), flaws[owner]) for row, owner in zip(rows, owners, strict=True))


def _bad_numbers(
    values: Array, given: dict[str, pl.Series], fields: list[Field], rules: CellRules
) -> list[_BadCells]:
    """Takes a row of `values` for each of the fields, which all have one role."""
    role, is_bad = fields[0].role, np.isinf(values)
    if role != "feature" and not fields[0].is_optional:
        is_bad |= np.isnan(values)
    if role == "exposure":
        is_bad |= values <= 0
    elif role in ("weight", "cost") or fields[0].is_unsigned:
        is_bad |= values < 0

    def explain(column: int, row: int) -> str:
        value, cell = values[column, row], given[fields[column].name][row]
        if np.isnan(value):
            return _MISSING.format(role)
        if np.isfinite(value):
            return _OUT_OF_RANGE.get(role, f"the {role} {{:g}} is negative.").format(value)
        text = str(cell).strip()[:60]
        if fields[column].kind is TIME:
            return f"{text!r} is not a time. {TIME_REMEDY}"
        if rules.is_too_large(cell):
            return f"{text!r} is too large a number. Fix it, or list it in guagua.input.missing."
        return f"{text!r} is not a number. {_remedy(text, role, rules)}"

    return [
        _BadCells(fields[column].name, np.flatnonzero(is_bad[column]), partial(explain, column))
        for column in np.flatnonzero(is_bad.any(axis=1)).tolist()
    ]


def _remedy(text: str, role: str, rules: CellRules) -> str:
    digits, value = text.replace(",", "").replace(".", ""), amount(text, rules.decimal)
    remedies = []
    if value is not None and not rules.is_formatted:
        remedies.append(f"To read it as {value:.15g}, set guagua.input.number.format=spreadsheet.")
    if digits != text and CellRules(is_formatted=True).is_number(digits):
        remedies.append(f"guagua.input.decimal is {rules.decimal!r}: change it if that is wrong.")
    if duration(text) is not None:
        remedies.append("To read it as seconds, add COLUMN=duration to guagua.input.time.format.")
    if remedies:
        return " ".join(remedies)
    if role == "label":
        return "Fix it, or set guagua.nn.task if the labels are classes."
    return (
        "Fix it, list it in guagua.input.missing, or name the column in "
        "guagua.input.categorical, guagua.input.text, guagua.input.times or guagua.input.ignore."
    )


def _classes(labels: Coded, field: Field, rules: CellRules) -> tuple[Coded, _BadCells]:
    """Returns each label's class, and the rows whose label is missing or of no known class."""
    levels = [
        spell(rules.number(level)) if "," in level and rules.is_number(level) else level
        for level in labels.levels
    ]
    classes = levels
    if field.classes is not None:
        known, names = Categories(list(field.classes)), [*field.classes.values(), ""]
        classes = [names[known.find(level, -1)] for level in levels]

    def explain(row: int) -> str:
        if not (level := levels[labels.codes[row]]):
            return _MISSING.format("label")
        known = listed(field.class_names, 30)
        return (
            f"label {level[:60]} is not one of the classes {known}. "
            "Fix it, or add it to guagua.input.classes, where | joins the spellings of one class."
        )

    is_bad = (
        not name and (bool(level) or not field.is_optional)
        for name, level in zip(classes, levels, strict=True)
    )
    rows = np.flatnonzero(labels.translate(is_bad, bool))
    return Coded(classes, labels.codes), _BadCells(field.name, rows, explain)
