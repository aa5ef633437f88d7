"""Looks at the start of a text table, and guesses what the settings do not say of its spelling."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.compression import inflated_lengths
from guagua_py.storage.listing import InputFile
from guagua_py.storage.splits import MAX_LINE_BYTES, Split
from nn.data.cells import CellRules
from nn.data.columns import as_number, listed
from nn.data.read.options import InputOptions
from nn.data.read.reader import Guess, RawBatch, Reader, TableHead
from nn.data.read.table import Dialect, Table
from nn.data.read.text_file import (
    BACKSLASH,
    DELIMITERS,
    TextRecord,
    delimiter_advice,
    needs_backslashes,
    open_text,
    require_text,
    split_records,
    unclosed_quote,
)

_HEAD_BYTES = 1 << 18
_HEAD_ROWS = 500
_SEARCHED_BLOCKS = 64
_MOST_TITLES = _JUDGED_ROWS = 50
_WHOLE_AMOUNT = re.compile(r"[^\d_.,]{0,4}([1-9]\d{0,2}|0(?!_))((?:_\d{3})*)\D{0,4}")
_FEWEST_BARE = 3
MISSING_MARKERS = frozenset(
    {"?", "na", "n/a", "#n/a", "<na>", "nan", "null", "(null)", "\\n", "none", "nil", "missing"}
    | {"-", "--", ".", "n.a.", "unknown", "0000-00-00", "0000-00-00 00:00:00"}
)

_SAMPLE_BYTES = 1 << 19
_SAMPLE_ROWS = 2000
_SAMPLE_FILES = 20


def guess_dialect(
    storage: Storage, paths: Sequence[str], options: InputOptions
) -> dict[str, Guess]:
    """Returns the guesses by the key of their setting."""
    dialect = replace(options.dialect, header=False)
    path, head = _head(storage, paths, dialect)
    if not head:
        return {}
    candidates = dialect.delimiter if options.is_delimiter_given else f"{DELIMITERS} "
    readings = {one: _records(head, replace(dialect, delimiter=one), options) for one in candidates}
    labels = options.fitting.labels or []
    delimiter = max(readings, key=lambda one: _plausibility(readings[one], one, labels))
    records = readings[delimiter]
    if not records or _width(records) < 2:
        raise InputError(
            f"{path}: no delimiter parts its first lines into columns. Give it with -D "
            "guagua.input.delimiter, and see guagua.input.quote and guagua.input.encoding."
        )
    guesses = {"input.delimiter": Guess(delimiter, f"It gives {_width(records)} columns.")}
    if not options.escape and _has_escapes(storage, paths, replace(dialect, delimiter=delimiter)):
        guesses["input.escape"] = Guess(BACKSLASH, 'Quotes inside quotes are written as \\".')
    first = 0 if options.is_skip_lines_given else _table_start(records, labels)
    if first:
        title = listed([delimiter.join(record.fields)[:60] for record in records[:first]], 3)
        guesses["input.skip.lines"] = Guess(records[first].line, f"Above the table stands: {title}")
    top, *rows = (record.fields for record in records[first:])
    top = [""] * (_width(records) - len(top)) + top
    if not options.is_decimal_given and _has_decimal_comma(path, rows or [top], delimiter):
        guesses["input.decimal"] = Guess(",", "Numbers are written as 1,5 or 1.500.")
        dialect = replace(dialect, decimal=",")
    is_header = _holds_names(top, options.columns or labels) or _stands_out(top, rows, dialect)
    reason = "names the columns" if is_header else "is a row, so columns are known by their place"
    return guesses | {"input.header": Guess(is_header, f"The first line {reason}.")}


def _head(storage: Storage, paths: Sequence[str], dialect: Dialect) -> tuple[str, bytes]:
    """Returns the path and the start of the first file that holds more than white space."""
    for path in paths:
        with open_text(storage, path, dialect) as text:
            head = text.reader.read_through(text.reader.position + _HEAD_BYTES)
        require_text(head, path)
        if (head := head.removeprefix(codecs.BOM_UTF8)).strip():
            return path, head
    return "", b""


def _has_escapes(storage: Storage, paths: Sequence[str], dialect: Dialect) -> bool:
    """Looks further than the first lines, since few fields may hold a quote."""

    def blocks() -> Iterator[bytes]:
        for path in paths:
            with open_text(storage, path, dialect) as text:
                while block := text.reader.read_through(text.reader.position + _HEAD_BYTES):
                    yield block

    return any(needs_backslashes(block, dialect) for block in islice(blocks(), _SEARCHED_BLOCKS))


def _records(head: bytes, dialect: Dialect, options: InputOptions) -> list[TextRecord]:
    if not options.escape and needs_backslashes(head, dialect):
        dialect = replace(dialect, escape=BACKSLASH)
    # Bytes of another encoding are left for the reader to refuse, since it can name their line.
    return split_records(head.decode(errors="replace").encode(), dialect)[0][:_HEAD_ROWS]


def _width(records: list[TextRecord]) -> int:
    widths = Counter(len(record.fields) for record in records)
    return max(widths, key=lambda width: (widths[width], width))


def _is_numeric(cell: str) -> bool:
    return as_number(cell) is not None or _is_number(cell, ",") or _is_number(cell, ".")


def _plausibility(
    records: list[TextRecord], delimiter: str, labels: Sequence[str]
) -> tuple[float, ...]:
    """Ranks a delimiter. The right one gives rows of one width, the label, and whole numbers."""
    if not records or (width := _width(records)) < 2:
        return (0,)
    rows = [record.fields for record in records if len(record.fields) == width]
    cells = [cell for row in rows[:_JUDGED_ROWS] for cell in row]
    numbers, share = sum(map(_is_numeric, cells)) / len(cells), len(rows) / len(records)
    is_named = any(_holds_names(record.fields, labels) for record in records[:_MOST_TITLES])
    return share > 0.5, delimiter != " ", is_named, share + numbers, width


def _holds_names(fields: list[str], wanted: Sequence[str]) -> bool:
    """Looks for the wanted names, but not for numbers, which could as well be values."""
    cells = {cell.strip().casefold() for cell in fields}
    words = [name.casefold() for name in wanted if not name.isdecimal()]
    return bool(words) and cells.issuperset(words)


def _table_start(records: list[TextRecord], labels: Sequence[str]) -> int:
    """Counts the titles above the table. A spreadsheet pads them, but fills few of their cells."""
    width = _width(records)
    full = [n for n, record in enumerate(records[:_MOST_TITLES]) if len(record.fields) == width]

    def is_title(fields: list[str]) -> bool:
        filled = [cell for cell in fields if cell.strip()]
        return len(filled) <= max(1, min(2, width // 3)) and not _is_numeric(filled[0])

    short = [n for n, one in enumerate(records[:_MOST_TITLES]) if len(one.fields) == width - 1]
    named = (n for n in full + short if _holds_names(records[n].fields, labels))
    return next(named, next((n for n in full if not is_title(records[n].fields)), 0))


def _has_decimal_comma(path: str, rows: list[list[str]], delimiter: str) -> bool:
    cells = [cell.strip() for row in rows for cell in row]
    # With several points, a cell may as well be an address such as 10.100.200.100.
    marked = [cell for cell in cells if "," in cell or cell.count(".") == 1]
    commas, points = ([cell for cell in marked if _is_number(cell, mark)] for mark in ",.")
    if len(commas) != len(points):
        return len(commas) > len(points)
    # A number such as 1,250 or 1.250 can be read with either mark, so its column must decide.
    for mark in ".,":
        if any(grouped_example(rows, column, mark) for column in range(len(rows[-1]))):
            return mark == "."
    # Semicolons part the fields where the decimal mark is a comma.
    either = set(commas) & set(points)
    if doubtful := [x for x in commas if x in either and ("," in x or delimiter == ";")]:
        raise InputError(
            f"{path}: the mark in {doubtful[0]!r} may be a decimal mark or part thousands. Add "
            "-D guagua.input.decimal=, if the file's decimal mark is a comma, and otherwise "
            "-D guagua.input.decimal=."
        )
    return False


def grouped_example(rows: list[list[str]], column: int, mark: str) -> str | None:
    """Returns a cell such as `18.070`, if its column shows that the mark parts thousands.

    Fractions with a fixed number of digits are never bare, others never end in 0, and none has two
    marks.
    """
    bare, grouped = set[int](), []
    for cell in (row[column].strip() for row in rows if column < len(row)):
        if found := _WHOLE_AMOUNT.fullmatch(cell.replace(mark, "_")):
            grouped.append(found) if found[2] else bare.add(int(found[1]))
        elif _is_numeric(cell):
            return None
    if {one[2].count("_") > 1 for one in grouped} == {False, True}:
        return grouped[0][0].replace("_", mark)
    if len(bare) < _FEWEST_BARE:
        return None
    # Nor would only the small numbers of a column have fractions.
    are_small = max(bare) > max([99, *(int(one[1]) for one in grouped)])
    telling = (one for one in grouped if one[2].endswith("0") or are_small)
    return next((one[0].replace("_", mark) for one in telling), None)


def _is_number(cell: str, decimal: str) -> bool:
    return CellRules(decimal=decimal, is_formatted=True).is_number(cell)


def _stands_out(top: list[str], rows: list[list[str]], dialect: Dialect) -> bool:
    """Returns whether the first line has words above numbers, or just counts the columns."""
    if len(top) > 2 and [cell for cell in top if cell] in (
        [str(n) for n in range(count)] for count in (len(top), len(top) - 1)
    ):
        return True
    votes = []
    for cell, *below in zip(top, *(row for row in rows if len(row) == len(top)), strict=True):
        first, *rest = (
            _is_number(text, dialect.decimal)
            if text.strip() and text.strip().casefold() not in MISSING_MARKERS
            else None
            for text in (cell, *below)
        )
        if first is not None and rest.count(True) > rest.count(False):
            votes.append(not first)
    return sum(votes) > len(votes) / 2


class TextReader(Reader):
    name = "text"

    def recognises(self, path: str, start: bytes) -> bool:
        return True

    def head(
        self, storage: Storage, paths: Sequence[str], options: InputOptions
    ) -> TableHead | None:
        head, dialect = TableHead("", can_split=not options.multiline), options.dialect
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


def _add_first_rows(storage: Storage, path: str, options: InputOptions, head: TableHead) -> None:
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


def _require_delimiter(head: TableHead, dialect: Dialect) -> None:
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
