"""Opens a text file as unpacked UTF-8, reads its title and header, and splits its records."""

import codecs
import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import BinaryIO, NamedTuple, cast

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.compression import open_inflated
from guagua_py.storage.splits import MAX_LINE_BYTES, LineReader, LineTooLongError, count_lines
from nn.data.columns import KEY_NAME, NO_BREAK_SPACES, as_number
from nn.data.read.table import Dialect

csv.field_size_limit(MAX_LINE_BYTES)

DELIMITERS = ",;\t|\x01"
BLANKS = f"{NO_BREAK_SPACES} \t\x1a"
"""A row that holds nothing else is empty. The last one ends files from DOS."""
FRAME = re.compile(
    r"(?=.*[-=_]{2})[-=_+|: ]+|\(\d+ rows?( affected)?\)|\d+ rows? (selected|in set)(\.| \(.*\))"
)
"""A database's command line puts such lines around its rows."""
_PEEKED_BYTES, _PEEKED_ROWS = 1 << 18, 50
_OTHER_FORMATS = {
    rb"PAR1\x15": "a Parquet file among text files",
    rb"ORC[\x00-\x1f]": "an ORC file",
    rb"SEQ[\x04-\x06]": "a SequenceFile",
    rb"Obj\x01": "an Avro file",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a spreadsheet or a zip archive",
    rb"\x1f\x8b|BZh\d1AY|\x28\xb5\x2f\xfd": "compressed, but lacks its suffix (.gz, .bz2 or .zst)",
    rb'(?s).{8}\{"__metadata__"': "a model",
}
BACKSLASH = "\\"


class TextRecord(NamedTuple):
    line: int
    """Lines are counted from 0 within their block."""
    fields: list[str]
    error: str | None = None


def split_records(
    block: bytes, dialect: Dialect, at_most: float = math.inf, empty_width: int = 0
) -> tuple[list[TextRecord], bytes]:
    """Returns the records, and the lines of a last one with an open quote.

    An empty record is left out, unless it has `empty_width` fields.
    """
    lines = block.splitlines(keepends=True)
    readable = (
        without_escapes(block, dialect).splitlines(keepends=True) if dialect.escape else lines
    )
    reader = csv.reader(
        # Only an open quote reads on into the empty line at the end.
        (line.decode(errors="surrogateescape") for line in [*readable, b""]),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        skipinitialspace=dialect.delimiter != " ",
        strict=True,
    )
    records: list[TextRecord] = []
    is_ascii = block.isascii()
    while (first := reader.line_num) < len(lines) and len(records) < at_most:
        try:
            fields = next(reader) or [""]
            if (text := "".join(fields).strip(BLANKS)) or len(fields) == empty_width:
                if not is_ascii:
                    text.encode()
                records.append(TextRecord(first, fields))
        except UnicodeEncodeError:
            error = "the text is not UTF-8. Set guagua.input.encoding, for example to cp1252."
            records.append(TextRecord(first, [], error))
        except csv.Error as error:
            # How many rows an open quote has swallowed cannot be known.
            if reader.line_num > first + 1:
                return records, b"".join(lines[first:])
            after_quotes = re.findall(r'"(.)', lines[first].decode(errors="replace"))
            remedy = escape_advice(lines[first], dialect).strip()
            remedy = remedy or delimiter_advice("".join(after_quotes), dialect) or ""
            remedy = remedy or "If quotes are plain text, set guagua.input.quote=none."
            records.append(TextRecord(first, [], f"bad quoting ({error}). {remedy}"))
    return records, b""


def unclosed_quote(lines: bytes, dialect: Dialect) -> str:
    """Returns the cause and the remedies for a record that starts these lines and never ends."""
    return (
        f"a quote is not closed. {escape_advice(lines.splitlines()[0], dialect)}"
        "If fields hold line breaks, set guagua.input.multiline=true; "
        "if quotes are plain text, guagua.input.quote=none."
    )


def needs_backslashes(block: bytes, dialect: Dialect) -> bool:
    """Returns whether more records have one width if a backslash escapes quotes than if not."""

    def regular_records(escape: str | None) -> int:
        records, _ = split_records(block, replace(dialect, escape=escape))
        widths = Counter(len(record.fields) for record in records if not record.error)
        return max(widths.values(), default=0)

    if not has_backslashed_quote(block, dialect):
        return False
    return regular_records(BACKSLASH) > regular_records(None)


def delimiter_advice(text: str, dialect: Dialect) -> str | None:
    """Names the delimiter that this text seems to have in place of ours."""
    others = [other for other in DELIMITERS if other in text and other != dialect.delimiter]
    # A comma beside another separator is a decimal mark or plain text.
    likely = max(others, key=lambda other: (other != ",", text.count(other)), default=None)
    spelt = {"\t": "tab", "\x01": "\\u0001"}.get(likely or "", likely)
    return (
        likely
        and f"The fields seem to be separated by {likely!r}. Set guagua.input.delimiter={spelt}"
    )


class TextFile:
    """Holds a text file whose reader stands at the first line after the header."""

    def __init__(self, stream: BinaryIO, path: str, dialect: Dialect) -> None:
        self.reader = LineReader(stream)
        self.skipped = b"".join(self.reader.read_line() for _ in range(dialect.skip_lines))
        self.header: list[str] | None = None
        self.header_line = b""
        self.lines_before = count_lines(self.skipped)
        pending = b""
        while dialect.header and self.header is None and (line := self.reader.read_line()):
            self.lines_before += 1
            self.header_line = (pending + line).removeprefix(codecs.BOM_UTF8)
            records, pending = split_records(self.header_line, dialect)
            if len(pending) > 1 << 16 or self.lines_before > dialect.skip_lines + 10_000:
                break
            if records:
                require_text(self.header_line, path)
                if records[0].error:
                    raise InputError(f"{path}, line {self.lines_before}: {records[0].error}")
                self.header = [name.strip() for name in records[0].fields]
        if dialect.header and self.header is None and (pending or self.reader.read_line()):
            raise InputError(
                f"{path}: no header found. Check its quotes and guagua.input.skip.lines."
            )
        if self.header:
            below = self.reader.peek(_PEEKED_BYTES)
            lines = below.splitlines(keepends=True)[: -1 if len(below) == _PEEKED_BYTES else None]
            if lines and _is_rule(lines[0], dialect):
                self.reader.read_line()
                self.lines_before += 1
            elif not dialect.ignore_extra:
                self.header = _completed(self.header, lines[:_PEEKED_ROWS], dialect)

    @property
    def repeated_header(self) -> list[str] | None:
        """Returns the header that joined parts may repeat. One like `0,1,2` could be a row."""
        names = self.header or ()
        return self.header if any(name and as_number(name) is None for name in names) else None


def _is_rule(line: bytes, dialect: Dialect) -> bool:
    """Tells a line of dashes from a row of missing markers, such as `-,-,-`."""
    cells = [cell.strip() for cell in line.decode(errors="replace").split(dialect.delimiter)]
    return bool(FRAME.fullmatch("".join(cells))) and not {"", *dialect.markers} >= set(cells)


def _completed(header: list[str], lines: list[bytes], dialect: Dialect) -> list[str]:
    """Adds the field that a header lacks over a closing delimiter, or over R's row names."""
    for most in (1, len(lines)):  # The first row nearly always settles it.
        rows = [record.fields for record in split_records(b"".join(lines), dialect, most)[0]]
        if {len(row) for row in rows} != {len(header) + 1}:
            return header
    # Any delimiter too many, such as a decimal comma, gives such rows. So R's names must show.
    names = [row[0] for row in rows]
    is_quoted = all(line.startswith(f"{dialect.quote}".encode()) for line in lines if line.strip())
    if names == [str(n + 1) for n in range(len(rows))]:
        has_names = is_quoted or (len(rows) > 1 and not KEY_NAME.fullmatch(header[0]))
    else:
        digits = [
            all(x[-1:].isdigit() and "." not in x for x in one) for one in zip(*rows, strict=True)
        ]
        may_be_split = dialect.delimiter == "," and any(map(all, pairwise(digits[1:])))
        is_plausible = all(map(str.isdecimal, names)) or not may_be_split
        has_names = is_quoted and is_plausible and len(set(names)) == len(rows) > 1
    is_closed = not any(row[-1].strip() for row in rows)
    return header if has_names == is_closed else [""] * has_names + header + [""] * is_closed


def require_text(start: bytes, path: str) -> None:
    """Names the format of a file that starts with these bytes, unless it is text."""
    for magic, name in _OTHER_FORMATS.items():
        if re.match(magic, start):
            raise InputError(
                f"{path} is {name}. The input must be all text, all Parquet, all ORC or all Avro."
            )
    if b"\0" in start[:1024]:
        raise InputError(
            f"{path} is not UTF-8 text, for it holds NUL bytes. If it is UTF-16, set "
            "guagua.input.encoding=utf-16, and otherwise remove them."
        )


@contextmanager
def open_text(storage: Storage, path: str, dialect: Dialect) -> Iterator[TextFile]:
    with open_utf8(storage, path, dialect) as stream:
        yield TextFile(stream, path, dialect)


@contextmanager
def open_utf8(storage: Storage, path: str, dialect: Dialect) -> Iterator[BinaryIO]:
    with open_inflated(storage, path) as stream:
        try:
            yield (
                stream if dialect.encoding == "utf-8" else cast(BinaryIO, _Recoded(stream, dialect))
            )
        except UnicodeError as error:
            raise InputError(f"{path} is not {dialect.encoding} text: {error}.") from error
        except LineTooLongError:
            raise InputError(
                f"{path} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB."
            ) from None


class _Recoded:
    """Reads text in another encoding as UTF-8. It seeks forward only."""

    def __init__(self, stream: BinaryIO, dialect: Dialect) -> None:
        self._text = io.TextIOWrapper(stream, dialect.encoding, newline="")
        self._position = 0
        self._ahead = b""

    def read(self, size: int) -> bytes:
        data = self._ahead + self._text.read(max(0, size - len(self._ahead))).encode()
        data, self._ahead = data[:size], data[size:]
        self._position += len(data)
        return data

    def seek(self, offset: int) -> None:
        while self._position < offset and self.read(min(offset - self._position, 1 << 20)):
            pass


def without_escapes(block: bytes, dialect: Dialect) -> bytes:
    """Doubles the quotes that are escaped, as Spark's are. Outside quotes, an escape is text."""
    if not dialect.escape or not dialect.quote or dialect.escape.encode() not in block:
        return block
    quote, escape = dialect.quote.encode(), dialect.escape.encode()
    field, pair = _patterns(dialect.delimiter.encode(), quote, escape)
    meanings = {escape + quote: 2 * quote, escape + escape: escape}

    def rewritten(found: re.Match[bytes]) -> bytes:
        return pair.sub(lambda one: meanings[one[0]], found[0]) if escape in found[0] else found[0]

    return field.sub(rewritten, block)


@lru_cache
def _patterns(*characters: bytes) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Returns the patterns of a quoted field, which may still be open, and of an escaped pair."""
    delimiter, quote, escape = map(re.escape, characters)
    pair = b"%s(?:%s|%s)" % (escape, quote, escape)
    start = rb"(?:^|(?<=[\r\n])|(?<=%s)) *+%s" % (delimiter, quote)
    content = b"(?:%s|%s%s|(?!%s).)*+" % (pair, quote, quote, quote)
    return re.compile(b"%s%s(?:%s)?" % (start, content, quote), re.DOTALL), re.compile(pair)


def has_backslashed_quote(text: bytes, dialect: Dialect) -> bool:
    # Looking for one byte is many times quicker than looking for two.
    quote = dialect.quote
    return bool(quote) and b"\\" in text and f"{BACKSLASH}{quote}".encode() in text


def escape_advice(text: bytes, dialect: Dialect) -> str:
    """Returns a sentence that names the setting, if escapes may be why the text is unreadable."""
    if not has_backslashed_quote(text, dialect):
        return ""
    if dialect.escape:
        return "If a backslash before a quote is plain text, set guagua.input.escape=none. "
    return "If a backslash escapes quotes, as in Spark's CSV, set guagua.input.escape=backslash. "
