"""Reads delimited text. This file looks at a table's start, and `delimited` reads its rows."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import replace

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.compression import inflated_lengths
from guagua_py.storage.lines import MAX_LINE_BYTES
from guagua_py.storage.listing import InputFile
from guagua_py.storage.splits import Split
from nn.data.read.guessing import guess_dialect
from nn.data.read.options import InputOptions
from nn.data.read.reader import Guess, Head, RawBatch, Reader
from nn.data.read.table import Dialect, Table
from nn.data.read.text_file import (
    BACKSLASH,
    DELIMITERS,
    delimiter_advice,
    needs_backslashes,
    open_text,
    require_text,
    split_records,
    unclosed_quote,
)

_SAMPLE_BYTES = 1 << 19
_SAMPLE_ROWS = 2000
_SAMPLE_FILES = 20


class TextReader(Reader):
    name = "text"

    def recognises(self, path: str, start: bytes) -> bool:
        return True

    def head(self, storage: Storage, paths: Sequence[str], options: InputOptions) -> Head | None:
        head, dialect = Head("", can_split=not options.multiline), options.dialect
        for number, path in enumerate(paths):
            if len(head.rows) >= _SAMPLE_ROWS or (head.rows and number >= _SAMPLE_FILES):
                break
            _add_first_rows(storage, path, options, head)
        if not head.rows:
            return None
        _require_delimiter(head, dialect)
        if head.header:
            _require_names(head.header, head.path, dialect)
            head.naming_hint = "If a title stands above the header, set guagua.input.skip.lines."
        elif not options.columns:
            head.outside_names = _pig_header(storage, paths, dialect)
            if not head.outside_names:
                head.naming_hint = "If its first line names them, set guagua.input.header=true."
        return head

    def read(
        self, storage: Storage, file: InputFile, splits: Sequence[Split], table: Table
    ) -> Iterator[RawBatch]:
        from nn.data.read.delimited import read_delimited

        return read_delimited(storage, file.path, splits, table)

    def names(self, storage: Storage, path: str, options: InputOptions) -> list[str]:
        with open_text(storage, path, options.dialect) as file:
            return file.header or []

    def lengths(self, storage: Storage, files: list[InputFile]) -> list[int]:
        """Counts unpacked bytes. Workers skip to their runs, as unpacking costs little."""
        return inflated_lengths(storage, files)

    def guess(
        self, storage: Storage, paths: Sequence[str], options: InputOptions
    ) -> dict[str, Guess]:
        return guess_dialect(storage, paths, options)


def _add_first_rows(storage: Storage, path: str, options: InputOptions, head: Head) -> None:
    dialect = options.dialect
    with open_text(storage, path, dialect) as file:
        head.header = head.header or file.header
        line = file.lines_before + 1
        while block := file.reader.read_through(file.reader.position + _SAMPLE_BYTES):
            require_text(block, path)
            if block.removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n"):
                break
            line += len(block.splitlines())
        else:
            return
    block = block.removeprefix(codecs.BOM_UTF8)
    if not options.escape and (head.escape or needs_backslashes(file.header_line + block, dialect)):
        head.escape = BACKSLASH
        dialect = replace(dialect, escape=BACKSLASH)
    records, unclosed = split_records(block, dialect, _SAMPLE_ROWS)
    if not head.rows and (records or unclosed):
        head.path = path
        head.line = line + (records[0].line if records else 0)
        if cause := records[0].error if records else unclosed_quote(unclosed, dialect):
            raise InputError(f"{path}, line {head.line}: {cause}")
    rows = [record.fields for record in records if record.fields]
    head.rows += rows
    if any("\n" in text or "\r" in text for text in map("".join, rows)):
        head.can_split = False


def _require_delimiter(head: Head, dialect: Dialect) -> None:
    """Refuses a table that starts with one field: a title, or a row with another delimiter."""
    rows = [*([head.header] if head.header else []), *head.rows[:20]]
    first, last = rows[0], rows[-1]
    if len(first) != 1:
        return
    is_regular = len(last) > 1 and len({len(row) for row in rows[-3:]}) == 1
    is_shared = any(other in first[0] and other in "".join(last) for other in DELIMITERS)
    if is_regular and not is_shared:
        raise InputError(
            f"{head.place}: {len(last)} fields expected, 1 found ({first[0][:60]!r}). "
            "If that is a title, set guagua.input.skip.lines."
        )
    if advice := delimiter_advice(last[0] if len(last) == 1 else first[0], dialect):
        raise InputError(
            f"{head.place}: found 1 field, since the delimiter {dialect.delimiter!r} does not "
            f"occur. {advice}"
        )


def _require_names(header: list[str], path: str, dialect: Dialect) -> None:
    """Refuses a header of numbers, unless they just count the columns."""
    counted = [[str(n) for n in range(first, first + len(header))] for first in (0, 1)]
    if header not in counted and all(dialect.is_number(name) for name in header if name):
        raise InputError(
            f"{path}: its first line holds numbers, not names, and would be lost as a header. "
            "Set guagua.input.header=false."
        )


def _pig_header(storage: Storage, paths: Sequence[str], dialect: Dialect) -> list[str] | None:
    names = None
    for folder in dict.fromkeys(path.rpartition("/")[0] or "." for path in paths):
        path = f"{folder}/.pig_header"
        if storage.status(path):
            records, _ = split_records(storage.read(path, MAX_LINE_BYTES), dialect)
            here = [name.strip() for record in records[:1] for name in record.fields] or None
            if names and here != names:
                raise InputError(f"{path} differs from the .pig_header of the folders before it.")
            names = here
        elif names is None:
            break  # A table of many partitions is not searched folder by folder.
    return names
