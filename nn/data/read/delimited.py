"""Reads the rows of delimited text, a block at a time.

polars is fast, but pads short rows silently and knows no line numbers. So it takes only a block's
provably regular lines, and the csv module judges the odd ones. If one of those is a row after
all, the csv module reads the whole block.
"""

import codecs
import functools
import logging
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.lines import MAX_LINE_BYTES, count_lines
from guagua_py.storage.splits import Split, neighbours
from nn.data.read.reader import RawBatch
from nn.data.read.regular import RegularParser
from nn.data.read.table import Table
from nn.data.read.text_file import (
    FRAME,
    Record,
    TextFile,
    escape_advice,
    open_text,
    open_utf8,
    require_text,
    split_records,
    unclosed_quote,
)
from nn.data.read.totals import find_totals, may_have_totals

BLOCK_BYTES = 4 << 20

log = logging.getLogger("guagua")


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
        records: list[Record] = []
        for number, line in lines.items():
            in_line, unclosed = split_records(line, self._dialect, empty_width=self._empty_width)
            if unclosed:
                return None
            records += [record._replace(line=number) for record in in_line]
        rows, unreadable = self._sort(records)
        return None if rows else unreadable

    def _sort(self, records: list[Record]) -> tuple[list[Record], list[tuple[int, str]]]:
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
