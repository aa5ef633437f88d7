"""Lets polars read those lines of a block of text that it provably reads as `csv` would."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from guagua_py.wire import Array
from nn.data.cells import DURATION, LARGEST, Entries
from nn.data.columns import as_number
from nn.data.encode.kinds import NUMBER
from nn.data.read.table import Table
from nn.data.read.text_file import (
    BLANKS,
    TextFile,
    has_backslashed_quote,
    split_records,
    without_escapes,
)

_BLOCKS_AS_TEXT = 32  # A column with an odd cell is read as text in so many blocks.


class Regular(NamedTuple):
    """Holds a block's regular rows. Its lines are counted from 0."""

    cells: pl.DataFrame
    lines: Sequence[int]
    """Each row stands in the line given here."""
    line_count: int
    odd_lines: dict[int, bytes]
    """These lines are neither among the rows nor empty."""


class RegularParser:
    def __init__(self, table: Table, names: list[str], file: TextFile) -> None:
        header = file.repeated_header
        self._dialect = table.dialect
        self._header_line = header and file.header_line.strip()
        self._has_empty_rows = table.has_empty_rows
        empty = None if table.has_empty_rows else [""] * len(names)
        self._passed_over = [row for row in (empty, header) if row]
        self._delimiter = self._dialect.delimiter.encode()
        self._texts: dict[str, pl.DataType] = dict.fromkeys(names, pl.String())
        # polars parses numbers as it reads, but kept columns must stay as they are written.
        rules = self._dialect.cell_rules(self._dialect.decimal)
        markers = Entries(rules.missing)
        parsed = {
            name
            for name in set(names) - table.verbatim
            if not markers.of(name) and rules.of(name).time_format != DURATION
        }
        self._numbers = {
            field.name: pl.Float32() if table.precision_of(field) == "float32" else pl.Float64()
            for field in table.fields
            if field.kind is NUMBER and field.name in parsed
        }
        padded = [padding + marker for marker in markers.shared for padding in ("", " ")]
        self._markers = padded if padded and not table.verbatim else None
        # A block is likely to be as untidy as the last, and each reading that fails takes time.
        self._had_odd_lines = False
        self._parsed, self._blocks_as_text = self._numbers, 0

    def parse(self, block: bytes) -> Regular | None:
        """Returns None if only the csv module can tell what the block holds."""
        if not (self._dialect.delimiter + (self._dialect.quote or "")).isascii():
            return None
        if self._has_empty_rows and len(self._texts) == 1:
            return None  # An empty line is a row then, and polars may pass over it.
        written = block = _with_line_feeds(block)
        block = without_escapes(block, self._dialect)
        if self._has_stray_quotes(block):
            return None
        self._blocks_as_text -= 1
        self._parsed = self._parsed if self._blocks_as_text > 0 else self._numbers
        is_tried = not self._had_odd_lines
        if is_tried and (frame := self._read(block, as_text=False)) is not None:
            return Regular(frame, range(frame.height), frame.height, {})
        starts = _line_starts(block)
        odd, count = self._odd_lines(block, starts), len(starts) - 1
        self._had_odd_lines = bool(odd)
        runs = zip([-1, *odd], [*odd, count], strict=True)
        rows = b"".join(memoryview(block)[starts[last + 1] : starts[end]] for last, end in runs)
        frame = self._read(rows, as_text=False) if odd or not is_tried else None
        if frame is None:
            if (frame := self._read(rows, as_text=True)) is None:
                return None
            self._blocks_as_text = _BLOCKS_AS_TEXT
            self._parsed = {n: kind for n, kind in self._numbers.items() if _casts(frame[n], kind)}
        starts = _line_starts(written) if self._dialect.escape else starts
        lines = {n: line for n in odd if (line := written[starts[n] : starts[n + 1] - 1])}
        return Regular(frame, np.delete(np.arange(count), odd).tolist(), count, lines)

    def _odd_lines(self, block: bytes, starts: Array) -> list[int]:
        """Looks closer only at the lines whose delimiters or first byte raise a doubt."""
        octets, width = np.frombuffer(block, np.uint8), len(self._texts)
        is_delimiter = (octets == ord(self._delimiter)).view(np.uint8)
        if self._dialect.ignore_extra:
            doubts = np.add.reduceat(is_delimiter, starts[:-1], dtype=np.int32) < width - 1
        else:  # Counts that wrap round are quicker, and `_read` refuses a line that they miss.
            doubts = np.add.reduceat(is_delimiter, starts[:-1], dtype=np.uint8) != (width - 1) % 256
        first_bytes = b"\n" + self._delimiter + BLANKS.encode() + (self._header_line or b"")[:1]
        doubts |= np.isin(octets[starts[:-1]], list(first_bytes))
        lines = ((n, block[starts[n] : starts[n + 1] - 1]) for n in np.flatnonzero(doubts).tolist())
        return [n for n, line in lines if not self._looks_like_a_row(line)]

    def _has_stray_quotes(self, block: bytes) -> bool:
        """polars would drop a quote that a backslash escapes, where the csv module refuses it."""
        dialect = replace(self._dialect, escape=None)
        if not has_backslashed_quote(block, dialect):
            return False
        lines = (line for line in block.splitlines(True) if has_backslashed_quote(line, dialect))
        records, unclosed = split_records(b"".join(lines), dialect)
        return bool(unclosed) or any(len(one.fields) != len(self._texts) for one in records)

    def _looks_like_a_row(self, line: bytes) -> bool:
        """This is only a guess if the line holds quotes, which may hide delimiters."""
        extra = line.count(self._delimiter) + 1 - len(self._texts)
        fits = extra == 0 or (extra > 0 and (self._dialect.ignore_extra or self._quote_in(line)))
        is_empty = not self._has_empty_rows and not line.strip(self._delimiter + BLANKS.encode())
        return bool(fits) and not is_empty and line.strip() != self._header_line

    def _quote_in(self, text: bytes) -> str | None:
        quote = self._dialect.quote
        return quote if quote and quote.encode() in text else None

    def _read(self, block: bytes, as_text: bool) -> pl.DataFrame | None:
        """Reads whole lines. With `as_text` it takes longer, but numbers may be padded or bad."""
        quote, has_commas = self._quote_in(block), self._dialect.decimal == ","
        if has_commas and not as_text and b"." in block:
            return None  # polars would accept points too.
        # polars does not look at what it cuts off, where quotes or bytes may be bad.
        cuts = self._dialect.ignore_extra and not quote and block.isascii()
        try:
            frame = pl.read_csv(
                block,
                has_header=False,
                separator=self._dialect.delimiter,
                quote_char=quote,
                schema=self._texts if as_text else self._texts | self._parsed,
                null_values=None if as_text else self._markers,
                decimal_comma=has_commas and not as_text,
                truncate_ragged_lines=cuts,
                extra_columns="ignore" if cuts else "raise",
            )
        except pl.exceptions.PolarsError:
            return None
        if not self._has_a_row_for_each_line(block, frame, quote, cuts):
            return None
        columns = frame.get_columns()
        if any(_may_hold(columns, row) for row in self._passed_over):
            return None
        # A NaN or a huge number must stay text, so that it is judged and shown as written.
        if not all(abs(float(one.sum())) <= LARGEST for one in columns if one.dtype.is_float()):
            return None
        return None if quote and _has_quotes_left(block, frame, quote) else frame

    def _has_a_row_for_each_line(
        self, block: bytes, frame: pl.DataFrame, quote: str | None, cuts: bool
    ) -> bool:
        """polars refuses long rows unless it `cuts`, but pads short ones and joins quoted lines."""
        octets, delimiter = np.frombuffer(block, np.uint8), self._dialect.delimiter
        if quote and np.count_nonzero(octets == ord("\n")) != frame.height:
            return False
        if not frame.to_series(-1).has_nulls():
            return True
        if cuts:
            return not self._odd_lines(block, _line_starts(block))
        if quote and f"{delimiter}{quote}\n".encode() in block:
            return False  # polars may take a quote that opens there for an empty cell.
        texts = frame.select(pl.col(pl.String)) if quote else ()
        quoted = sum(int(c.str.count_matches(delimiter, literal=True).sum()) for c in texts)
        separating = np.count_nonzero(octets == ord(delimiter)) - quoted
        return bool(separating == frame.height * (frame.width - 1))


def _casts(texts: pl.Series, kind: pl.DataType) -> bool:
    return texts.cast(kind, strict=False).null_count() == texts.null_count()


def _with_line_feeds(block: bytes) -> bytes:
    """Ends each line with a line feed alone."""
    if b"\r" in block:
        octets = np.frombuffer(block, np.uint8)
        is_paired = octets.take(np.flatnonzero(octets == ord("\r")) + 1, mode="clip") == ord("\n")
        if not is_paired.all():
            return b"\n".join([*block.splitlines(), b""])
        block = block.replace(b"\r", b"")
    return block if block.endswith(b"\n") or not block else block + b"\n"


def _line_starts(block: bytes) -> Array:
    """Returns the offset of each line, and then the block's length."""
    return np.concatenate([[0], np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1])


def _may_hold(columns: list[pl.Series], row: list[str]) -> bool:
    """Looks for the row. A missing cell matches any text, since it may have been a marker."""
    places = np.arange(len(columns[0]))
    pairs = zip(columns, row, strict=True)
    for column, text in sorted(pairs, key=lambda pair: not pair[0].dtype.is_float()):
        cells = column if len(places) == len(column) else column.gather(places)
        if cells.dtype.is_float():
            numbers, number = cells.to_numpy(), as_number(text)
            matches = np.isnan(numbers) | (numbers == (np.nan if number is None else number))
        else:  # This takes long, so numbers come first.
            texts = cells.str.strip_chars(BLANKS).str.strip_chars()
            matches = (texts == text).fill_null(True).to_numpy()
        if not len(places := places[matches]):
            return False
    return True


def _has_quotes_left(block: bytes, frame: pl.DataFrame, quote: str) -> bool:
    """polars takes a quote after a space for plain text."""
    return f" {quote}".encode() in block and any(
        cells.str.strip_chars().str.starts_with(quote).any()
        for cells in frame.select(pl.col(pl.String))
    )
