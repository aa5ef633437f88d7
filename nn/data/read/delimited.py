"""Reads the rows of delimited text, a block at a time, without a closing row of totals.

That row is recognised by its numbers, which are the sums of their columns, so its label may be in
any language or be absent. A look at the last lines rules nearly every other file out.

polars is fast, but pads short rows silently and knows no line numbers. So it takes only a block's
provably regular lines, and the csv module judges the odd ones. If one of those is a row after
all, the csv module reads the whole block.
"""

import codecs
import functools
import logging
import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

import polars as pl

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.splits import MAX_LINE_BYTES, LineReader, Split, count_lines, neighbours
from nn.data.cells import CellRules
from nn.data.read.reader import RawBatch
from nn.data.read.regular import RegularParser
from nn.data.read.table import Dialect, Table
from nn.data.read.text_file import (
    FRAME,
    TextFile,
    TextRecord,
    escape_advice,
    open_text,
    open_utf8,
    require_text,
    split_records,
    unclosed_quote,
)

_FOOTER_BYTES = 4096
_SPREADSHEET_BYTES = 256 << 20
_ENGINE_PART = re.compile(r"(^|/)(part-([mr]-)?\d{5}|\d{6}_\d)[^/]*$")
_LAST_LINES = 40
_SUMMARY_ROWS = 6  # Averages, counts and the like may follow the totals.
_MOST_COLUMNS = 8
_FEWEST_ROWS = 5
_FEWEST_TERMS = 3
_ROUNDING = 1e-3
_LABEL = re.compile(
    r"\b(total\w*|totaal|sum|summe|gesamt\w*|somme|suma|soma)\b|[合总總][计計]", re.I
)

_Rows = Iterable[list[str]]
_Parser = Callable[[str], float]

BLOCK_BYTES = 4 << 20

log = logging.getLogger("guagua")


def may_have_totals(path: str, reader: LineReader) -> bool:
    """Returns whether the reader is near the end of a file that a spreadsheet may have written."""
    is_spreadsheet = reader.position < _SPREADSHEET_BYTES and not _ENGINE_PART.search(path)
    return is_spreadsheet and len(reader.peek(_FOOTER_BYTES + 1)) <= _FOOTER_BYTES


def find_totals(block: bytes, dialect: Dialect, rows_before: Callable[[], _Rows]) -> int | None:
    """Returns the line of the totals in a file's last block, counted from 0, if it has any."""
    parse = _parser(dialect)
    last = block.rsplit(b"\n", _LAST_LINES)[-_LAST_LINES:]
    tail = b"".join(b"\n".join(last).splitlines(keepends=True)[-_LAST_LINES:])
    records = split_records(tail, dialect)[0]
    parsed = ((n, _numbers(records[n].fields, parse)) for n in reversed(range(len(records))))
    candidates = list(islice((pair for pair in parsed if pair[1]), _SUMMARY_ROWS))
    for place, numbers in reversed(candidates):
        line, row, _ = records[place]
        above = [record.fields for record in records[:place]]
        large = {c: x for c, x in numbers.items() if _exceeds(x, above, c, parse)}
        is_labelled = bool(large) and _LABEL.search(" ".join(row))
        needed = 1 if is_labelled else min(len(numbers), max(2, len(numbers) // 3))
        if len(large) >= needed:
            line += count_lines(block[: len(block) - len(tail)])
            in_block = [one.fields for one in split_records(block, dialect)[0] if one.line < line]
            checked = dict(islice(large.items(), _MOST_COLUMNS))
            if _count_sums(checked, chain(rows_before(), in_block), parse) >= min(needed, 2):
                return line
    return None


def _parser(dialect: Dialect) -> _Parser:
    """Returns `CellRules.number` for amounts in any format, made quick for plain and known ones."""
    rules = CellRules(dialect.markers, decimal=dialect.decimal, is_formatted=True)
    by_rule, markers = lru_cache(1024)(rules.number), rules.codes

    def parse(text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            return by_rule(text)
        return math.nan if number in markers else number

    return parse if dialect.decimal == "." else by_rule


def _numbers(row: list[str], parse: _Parser) -> dict[int, float]:
    return {column: x for column, x in enumerate(map(parse, row)) if math.isfinite(x)}


def _exceeds(total: float, rows: _Rows, column: int, parse: _Parser) -> bool:
    """Returns whether the total is above 1 and each of the column's cells, and not below all."""
    size, so_far = abs(total), 0.0
    if size <= 1:
        return False
    for row in rows:
        if column < len(row) and math.isfinite(number := parse(row[column])):
            if abs(number) >= size:
                return False
            so_far += number
    return size >= abs(so_far) * (1 - _ROUNDING)


def _count_sums(totals: dict[int, float], rows: _Rows, parse: _Parser) -> int:
    """Counts the columns whose cells add up to the number that is given for them."""
    sums, terms, row_count = dict.fromkeys(totals, 0.0), dict.fromkeys(totals, 0), 0
    for row in rows:
        row_count += 1
        for column in totals:
            if column < len(row) and math.isfinite(number := parse(row[column])):
                sums[column] += number
                terms[column] += number != 0
    if row_count < _FEWEST_ROWS:
        return 0
    return sum(
        terms[column] >= _FEWEST_TERMS and math.isclose(total, sums[column], rel_tol=_ROUNDING)
        for column, total in totals.items()
    )


def read_delimited(
    storage: Storage, path: str, splits: Sequence[Split], table: Table
) -> Iterator[RawBatch]:
    with open_text(storage, path, table.dialect) as file:
        if table.dialect.header and file.header is None:
            return
        for run in neighbours(splits):
            yield from _read_run(storage, path, file, run, table)


def _read_run(
    storage: Storage, path: str, file: TextFile, splits: Sequence[Split], table: Table
) -> Iterator[RawBatch]:
    if splits[0].start:
        file.reader.skip_through(splits[0].start)
    else:
        _warn_of_skipped_rows(file, path, table)
    start, lines_read = file.reader.position, 0
    lines_before = functools.cache(lambda: _count_lines_before(storage, path, table, start))
    parser = _BlockParser(path, file, table, lines_before)
    for split in splits:
        end, unclosed = split.start, b""
        # The blocks are even, since a small remainder costs nearly as much as a whole one.
        stride = max(BLOCK_BYTES, split.size // max(1, split.size // BLOCK_BYTES) + 1)
        while end < split.end and len(unclosed) <= MAX_LINE_BYTES:
            end = min(end + stride, split.end)
            position = file.reader.position
            block = file.reader.read_through(end)
            if not block and position <= end:
                break
            if position == 0:
                require_text(block, path)
            place = functools.partial(parser.place, lines_read)
            position, block = position - len(unclosed), unclosed + block
            parsed = parser.parse(block)
            if may_have_totals(path, file.reader):
                above = functools.partial(_rows_before, storage, path, table, position)
                parsed = _without_totals(parsed, find_totals(block, table.dialect, above))
            cells, lines, unreadable, line_count, unclosed = parsed
            yield RawBatch(split, cells, lines, place, unreadable, table.dialect.decimal)
            lines_read += line_count
        if unclosed:
            cause = unclosed_quote(unclosed, table.dialect)
            raise InputError(f"{parser.place(lines_read, 0, None)}: {cause}")


def _count_lines_before(storage: Storage, path: str, table: Table, offset: int) -> int:
    """Reads the file from its start, which is done only when a message needs a line's number."""
    with open_utf8(storage, path, table.dialect) as stream:
        lines, last = 0, b""
        while offset and (data := stream.read(min(offset, BLOCK_BYTES))):
            lines += count_lines(data) - (last == b"\r" and data[:1] == b"\n")
            offset, last = offset - len(data), data[-1:]
    return lines


def _rows_before(storage: Storage, path: str, table: Table, offset: int) -> Iterator[list[str]]:
    """Reads the file from its start, which is done only when a row seems to hold totals."""
    with open_text(storage, path, table.dialect) as file:
        unclosed = b""
        while block := file.reader.read_through(
            min(offset - 1, file.reader.position + BLOCK_BYTES)
        ):
            records, unclosed = split_records(unclosed[:MAX_LINE_BYTES] + block, table.dialect)
            yield from (record.fields for record in records)


def _warn_of_skipped_rows(file: TextFile, path: str, table: Table) -> None:
    if file.header or not file.skipped or not (places := table.numeric_places):
        return
    for line, cells, _ in split_records(file.skipped, table.dialect)[0]:
        if len(cells) == len(table.names) and all(
            table.dialect.is_number(cells[p]) for p in places
        ):
            message = "%s, line %d looks like a row, but guagua.input.skip.lines skips it."
            log.warning(message, path, line + 1)
            return


class _Block(NamedTuple):
    """Holds what a block of text gave. Its lines are counted from 0."""

    cells: pl.DataFrame
    lines: Sequence[int]
    """Each row starts in the line given here."""
    unreadable: list[tuple[int, str]]
    line_count: int
    """This leaves out the lines of `unclosed`."""
    unclosed: bytes = b""
    """These are the lines of a last record whose quote is still open."""


def _without_totals(block: _Block, totals: int | None) -> _Block:
    """Makes bad rows of the totals, if a line holds them, and of the rows below."""
    if totals is None:
        return block
    rows, remedy = bisect_left(block.lines, totals), "Remove it, or allow guagua.input.bad.rows."
    causes = dict(block.unreadable)
    causes |= dict.fromkeys(block.lines[rows:], f"the row stands below the totals. {remedy}")
    causes[totals] = f"the row holds the totals of the rows above it. {remedy}"
    return block._replace(
        cells=block.cells.head(rows), lines=block.lines[:rows], unreadable=sorted(causes.items())
    )


class _BlockParser:
    def __init__(
        self, path: str, file: TextFile, table: Table, lines_before: Callable[[], int]
    ) -> None:
        self._path = path
        self._header = file.repeated_header
        self._dialect = table.dialect
        self._lines_before = lines_before
        self._names = table.names_in(file.header, path) if file.header else table.names
        self._regular = RegularParser(table, self._names, file)
        self._wanted = table.wanted
        self._empty_width = len(self._names) * table.has_empty_rows

    def place(self, block_start: int, line: int, column: str | None) -> str:
        place = f"{self._path}, line {self._lines_before() + block_start + line + 1}"
        if column is None:
            return place
        number = str(self._names.index(column) + 1)
        return f"{place}, column {number}" + (f" ({column})" if column != number else "")

    def parse(self, block: bytes) -> _Block:
        if not block.isascii():  # Joined files bring their byte order marks along.
            block = block.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
        regular = self._regular.parse(block)
        if regular and (unreadable := self._judge(regular.odd_lines)) is not None:
            return _Block(regular.cells, regular.lines, unreadable, regular.line_count)
        records, unclosed = split_records(block, self._dialect, empty_width=self._empty_width)
        rows, unreadable = self._sort(records)
        columns = zip(self._names, zip(*(row.fields for row in rows), strict=False), strict=False)
        wanted = {name: cells for name, cells in columns if name in self._wanted}
        frame = pl.DataFrame(wanted, dict.fromkeys(wanted, pl.String))
        line_count = count_lines(block) - count_lines(unclosed)
        return _Block(frame, [row.line for row in rows], unreadable, line_count, unclosed)

    def _judge(self, lines: dict[int, bytes]) -> list[tuple[int, str]] | None:
        """Returns what is wrong with these lines, or None if they hold a row or part of one."""
        records: list[TextRecord] = []
        for number, line in lines.items():
            in_line, unclosed = split_records(line, self._dialect, empty_width=self._empty_width)
            if unclosed:
                return None
            records += [record._replace(line=number) for record in in_line]
        rows, unreadable = self._sort(records)
        return None if rows else unreadable

    def _sort(self, records: list[TextRecord]) -> tuple[list[TextRecord], list[tuple[int, str]]]:
        """Returns the rows, and the line and cause of each bad record. Headers are dropped."""
        width, header = len(self._names), self._header
        rows, unreadable = [], []
        for record in records:
            cells = record.fields
            if header and cells[:1] == header[:1] and [cell.strip() for cell in cells] == header:
                continue
            if len(cells) == width or (len(cells) > width and self._dialect.ignore_extra):
                rows.append(record)
            elif not FRAME.fullmatch(self._dialect.delimiter.join(cells).strip()):
                unreadable.append((record.line, record.error or self._wrong_width(cells)))
        return rows, unreadable

    def _wrong_width(self, cells: list[str]) -> str:
        expected, count = len(self._names), len(cells)
        remedy = "Fix the row, or allow guagua.input.bad.rows."
        if count > expected:
            remedy = (
                "Quote fields that hold the delimiter, and see that a header names every column. "
                "If the last fields are not needed, set guagua.input.extra.columns=ignore."
            )
        elif count == 1:
            remedy = f"Is this file's guagua.input.delimiter right? {remedy}"
        # A backslash at the end of a cell may have stood before the quote that closed it.
        closed = f"{self._dialect.quote}".join([*cells, ""]).encode()
        advice = escape_advice(closed, self._dialect)
        return f"{expected} fields expected, {count} found. {advice}{remedy}"
