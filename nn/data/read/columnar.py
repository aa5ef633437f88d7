"""Reads Parquet and ORC through pyarrow. Both store rows in groups, column by column."""

import io
import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, islice, pairwise
from typing import Any, BinaryIO, ClassVar

from guagua_py.errors import GuaguaError, InputError, file_error
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile
from guagua_py.storage.splits import Split
from nn.data.encode.kinds import CATEGORY
from nn.data.read.options import InputOptions
from nn.data.read.reader import (
    START_BYTES,
    CellType,
    RawBatch,
    Reader,
    TableHead,
    from_julian,
    is_julian,
    place_of_row,
    wrong_format,
)
from nn.data.read.table import Table

_BATCH_CELLS = 1 << 20
_UNSUPPORTED = re.compile("support|implemented|compression codec|annotated|resolution|overflow")

# A page or the footer follows the mark, or else the length of an encrypted one.
_PARQUET_START = re.compile(rb"PAR[1E](\x15|...\0)", re.DOTALL)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
_SAMPLE_ROWS, _BUFFER_BYTES = 100, 1 << 20
_FEWEST_CODED_ROWS, _MOST_DICTIONARY_BYTES = 10_000, 1 << 16
# pandas counts periods from 1970. These are their lengths, as NumPy's units.
_PERIODS = {"Y-DEC": "Y", "A-DEC": "Y", "Q-DEC": "3M", "M": "M", "D": "D", "h": "h", "min": "m"}

# Text may start with these letters too, but it holds none of these control characters.
_ORC_START = re.compile(rb"ORC.*[\x00\x04-\x08\x0e-\x19]", re.DOTALL)
_ACID_COLUMNS = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]

# These are the numbers of fields in the messages of ORC's orc_proto.proto.
_TAIL_FOOTER = 2
_FOOTER_STRIPES = 3
_FOOTER_TYPES = 4
_FOOTER_WRITER = 9
_FOOTER_ENCRYPTION = 10
_FOOTER_CALENDAR = 11
_STRIPE_ROWS = 5
_TYPE_KIND = 1
_TYPE_CHILDREN = 2
_ENCRYPTION_VARIANTS = 3
_VARIANT_COLUMN = 1
_KIND_DATE = 15
_KIND_CHAR = 17
_JULIAN = 1


class ColumnarFile(ABC):
    """Holds an open file. Its groups are Parquet's row groups or ORC's stripes."""

    schema: Any
    """This is the Arrow schema."""
    group_rows: list[int]
    """This counts the rows of each group."""
    repairs: dict[str, Callable[[Any], Any]]
    """These give some columns the values that their writer meant."""

    @abstractmethod
    def head(self) -> TableHead: ...

    def keep_coded(self, columns: list[str]) -> None:
        """Allows these columns to come as dictionaries, which spares coding them again."""
        return None

    @abstractmethod
    def batches(self, group: int, columns: list[str], size: int) -> Iterator[Any]:
        """Yields at least these columns of one group, in Arrow batches of `size` rows."""


class ColumnarReader(Reader):
    title: ClassVar[str]
    """Messages call the format by this name."""

    @abstractmethod
    def open_file(self, stream: Any, path: str) -> ColumnarFile: ...

    def head(
        self, storage: Storage, paths: Sequence[str], options: InputOptions
    ) -> TableHead | None:
        for path in paths:
            with self._open(storage, path) as opened:
                if any(opened.group_rows):
                    return opened.head()
        return None

    def read(
        self, storage: Storage, file: InputFile, splits: Sequence[Split], table: Table
    ) -> Iterator[RawBatch]:
        """Gives a split the same share of the rows as of the bytes.

        Workers can thus share a large group, and each reads only the groups that hold its rows.
        """
        place = partial(place_of_row, file.path)
        with self._open(storage, file.path) as opened:
            names = table.wanted_in(opened.schema.names, file.path)
            coded = {one.name for one in table.fields if one.kind is CATEGORY} - table.verbatim
            opened.keep_coded([theirs for theirs, ours in names.items() if ours in coded])
            count = sum(opened.group_rows)

            def row_at(offset: int) -> int:
                return count * min(offset, file.size) // file.size

            size = max(256, _BATCH_CELLS // max(len(names), 1))
            ranges = {split: range(row_at(split.start), row_at(split.end)) for split in splits}
            for first, batch in _batches(opened, names, list(ranges.values()), size):
                for split, own in ranges.items():
                    if rows := range(max(own.start, first), min(own.stop, first + len(batch))):
                        yield RawBatch(split, batch.slice(rows[0] - first, len(rows)), rows, place)

    @contextmanager
    def _open(self, storage: Storage, path: str) -> Iterator[ColumnarFile]:
        """Opens the file, and gives the cause of any failure while it is open."""
        with storage.open(path) as raw:
            stream = _WatchedStream(raw, path)
            try:
                yield self.open_file(stream, path)
            except arrow_errors() as error:
                if stream.failure:
                    raise stream.failure from error
                stream.seek(0)
                if not self.recognises("", stream.read(START_BYTES)):
                    raise wrong_format(path, self.title) from error
                raise InputError(self._explain(path, error)) from error

    def _explain(self, path: str, error: Exception) -> str:
        """Classifies pyarrow's errors by their messages, since nearly all of them have one type."""
        cause = " ".join(str(error).split())[:200].rstrip(".")
        words = cause.lower()
        subject = path
        remedy = "Write the table again with Spark"
        if isinstance(error, _ColumnError):
            subject += f", column {error.column}"
            remedy = f"Name the column in guagua.input.ignore, or {remedy[0].lower()}{remedy[1:]}"
        if "crypt" in words:
            return f"{subject} is encrypted, which is not supported. {remedy}, without encryption."
        if _UNSUPPORTED.search(words):
            return f"{subject} has an unsupported codec, type or value ({cause}). {remedy}."
        if "time zone file" in words:
            return f"{subject} cannot be read on this machine. {cause.partition(': ')[2]}."
        if "checksum" in words:
            return f"{subject} is damaged: a page does not match its checksum. Copy the file again."
        if isinstance(error, _ColumnError):
            return f"{subject} is damaged ({cause}). Copy the file again."
        return f"{path} is not a whole {self.title} file: {cause}. Copy it again."


def arrow_errors() -> tuple[type[Exception], ...]:
    """Returns what pyarrow raises for a file that it cannot read."""
    import pyarrow

    return pyarrow.ArrowException, OSError, UnicodeError


class _ColumnError(OSError):
    def __init__(self, column: str, cause: Exception) -> None:
        super().__init__(str(cause))
        self.column = column


class _WatchedStream:
    """Remembers a failure of the disk or of HDFS, which pyarrow would report as a damaged file."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream = stream
        self._path = path
        self.failure: GuaguaError | None = None
        self.seek = stream.seek
        self.tell = stream.tell
        self.closed = False

    def read(self, size: int) -> bytes:
        if not self.failure:
            try:
                return self._stream.read(size)
            except GuaguaError as error:
                self.failure = error
            except OSError as error:
                self.failure = file_error(error, f"Cannot read {self._path}: {error}.")
        raise self.failure


def _batches(
    file: ColumnarFile, names: dict[str, str], ranges: Sequence[range], size: int
) -> Iterator[tuple[int, Any]]:
    """Yields batches that cover these rows, each with the number of its first row."""
    for group, (first, end) in enumerate(pairwise(accumulate(file.group_rows, initial=0))):
        if not (inside := [one for one in ranges if max(first, one.start) < min(end, one.stop)]):
            continue
        wanted = range(inside[0].start, inside[-1].stop)
        for batch in _group_batches(file, group, list(names), size):
            if first + len(batch) > end:
                raise OSError("it holds more rows than its footer says")
            if first + len(batch) > wanted.start:
                yield first, batch.select(list(names)).rename_columns(list(names.values()))
            first += len(batch)
            if wanted.stop <= first < end:
                break
        else:
            if first < end:
                raise OSError("it holds fewer rows than its footer says")


def _group_batches(file: ColumnarFile, group: int, columns: list[str], size: int) -> Iterator[Any]:
    """Yields a group's batches. After a failure, it reads each column alone to name the bad one."""
    try:
        for batch in file.batches(group, columns, size):
            for name in file.repairs.keys() & columns:
                place = batch.schema.get_field_index(name)
                batch = batch.set_column(place, name, file.repairs[name](batch[place]))
            yield batch
    except arrow_errors():
        for column in columns:
            try:
                for _ in file.batches(group, [column], size):
                    pass
            except arrow_errors() as error:
                raise _ColumnError(column, error) from error
        raise


class ParquetReader(ColumnarReader):
    name = "parquet"
    title = "Parquet"

    def recognises(self, path: str, start: bytes) -> bool:
        return bool(_PARQUET_START.match(start)) or path.endswith(".parquet")

    def open_file(self, stream: Any, path: str) -> ColumnarFile:
        return _ParquetFile(stream, path)


class _ParquetFile(ColumnarFile):
    def __init__(self, stream: Any, path: str) -> None:
        import pyarrow.parquet

        self._path = path
        self._open = partial(
            pyarrow.parquet.ParquetFile,
            stream,
            # Each column gets such a buffer, which a small file would only pay for.
            buffer_size=_BUFFER_BYTES if stream.seek(0, os.SEEK_END) > _BUFFER_BYTES else 0,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 would wrap round.
        )
        self._file = self._open()
        self.schema = self._file.schema_arrow
        self._periods = self._period_units()
        self.repairs = {n: partial(_starts, unit=unit) for n, unit in self._periods.items() if unit}
        self.repairs |= dict.fromkeys(self._julian_columns(), from_julian)
        # Some writers leave the file's own count of rows at 0.
        footer = self._file.metadata
        self.group_rows = [footer.row_group(n).num_rows for n in range(footer.num_row_groups)]

    def head(self) -> TableHead:
        types = list(map(self._cell_type, self.schema))
        return TableHead(self._path, self.schema.names, types, index_names=self._index_names())

    def keep_coded(self, columns: list[str]) -> None:
        """Each batch would repeat the whole dictionary, so that must be small."""
        footer = self._file.metadata
        if sum(self.group_rows) < _FEWEST_CODED_ROWS:
            return
        texts = {name for name in columns if str(self.schema.field(name).type) == "string"}
        places = {one.path: n for n, one in enumerate(self._file.schema) if one.path in texts}
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        coded = [x for x, n in places.items() if all(_has_few_values(g.column(n)) for g in groups)]
        self._file = self._open(metadata=footer, read_dictionary=coded)

    def batches(self, group: int, columns: list[str], size: int) -> Iterator[Any]:
        return self._file.iter_batches(size, [group], columns, use_threads=False)

    def _julian_columns(self) -> Iterator[str]:
        """Spark never stores a timestamp without a zone by the Julian calendar, but for INT96."""
        marks = self._file.metadata.metadata or {}
        if is_julian(marks) or is_julian(marks, is_int96=True):
            int96 = {one.path for one in self._file.schema if one.physical_type == "INT96"}
            for field in self.schema:
                is_dated = str(field.type) == "date32[day]" or getattr(field.type, "tz", None)
                if (is_dated or field.name in int96) and is_julian(marks, field.name in int96):
                    yield field.name

    def _cell_type(self, field: Any) -> CellType:
        if field.name in self._periods:
            return CellType.TIME if self._periods[field.name] else CellType.OTHER
        return CellType.TEXT if self._is_unmarked_text(field) else CellType.of_arrow(field.type)

    def _period_units(self) -> dict[str, str | None]:
        try:
            types = {
                x["field_name"]: x["numpy_type"] for x in self.schema.pandas_metadata["columns"]
            }
            return {n: _PERIODS.get(x[7:-1]) for n, x in types.items() if x[:7] == "period["}
        except (ValueError, LookupError, TypeError):
            return {}

    def _index_names(self) -> list[str]:
        """Returns the columns that pandas calls its index. It stores a plain range in none."""
        try:
            entries = (self.schema.pandas_metadata or {})["index_columns"]
            return [entry for entry in entries if isinstance(entry, str)]
        except (ValueError, LookupError, TypeError):
            return []

    def _is_unmarked_text(self, field: Any) -> bool:
        """Looks at a binary column's first cells, since Impala stores text as plain bytes."""
        if str(field.type) != "binary":
            return False
        group = next(number for number, rows in enumerate(self.group_rows) if rows)
        try:
            first = islice(self.batches(group, [field.name], _SAMPLE_ROWS), 1)
            cells = [cell for batch in first for cell in batch.column(0).drop_null().to_pylist()]
            return not _CONTROL_CHARACTER.search(b" ".join(cells).decode())
        except arrow_errors():
            return False  # The column may not be wanted, so it must not block the others.


def _has_few_values(chunk: Any) -> bool:
    """Writers give up on a dictionary that grows large, and then store the texts themselves."""
    start = chunk.dictionary_page_offset
    is_short = chunk.total_uncompressed_size < _MOST_DICTIONARY_BYTES + 2 * chunk.num_values
    return bool(start) and chunk.data_page_offset - start < _MOST_DICTIONARY_BYTES and is_short


def _starts(periods: Any, unit: str) -> Any:
    import pyarrow

    counts = getattr(periods, "storage", periods)
    times = counts.fill_null(0).to_numpy().astype(f"datetime64[{unit}]").astype("datetime64[us]")
    return pyarrow.array(times, mask=counts.is_null().to_numpy(zero_copy_only=False))


class OrcReader(ColumnarReader):
    name = "orc"
    title = "ORC"

    def recognises(self, path: str, start: bytes) -> bool:
        return bool(_ORC_START.match(start)) or path.endswith(".orc")

    def open_file(self, stream: Any, path: str) -> ColumnarFile:
        return _OrcFile(stream, path)


class _OrcFile(ColumnarFile):
    def __init__(self, stream: Any, path: str) -> None:
        import pyarrow.orc

        self._path = path
        self._file = pyarrow.orc.ORCFile(stream)
        self.schema = self._file.schema
        if self.schema.names == _ACID_COLUMNS:
            raise InputError(
                f"{path} belongs to a transactional (full ACID) Hive table, whose updates and "
                "deletes only Hive can apply. In Hive, copy the table with CREATE EXTERNAL TABLE "
                "... STORED AS ORC AS SELECT ..., and read the copy."
            )
        # pyarrow tells none of the following, but it gives the unpacked footer.
        footer = _fields(_fields(self._file.reader.serialized_file_tail())[_TAIL_FOOTER][0])
        self.group_rows = [sum(_fields(one)[_STRIPE_ROWS]) for one in footer[_FOOTER_STRIPES]]
        types = footer[_FOOTER_TYPES]
        children = io.BytesIO(b"".join(_fields(types[0])[_TYPE_CHILDREN]))
        numbers = {name: _varint(children) for name in self.schema.names}
        encrypted = {
            sum(_fields(variant)[_VARIANT_COLUMN])
            for encryption in footer[_FOOTER_ENCRYPTION]
            for variant in _fields(encryption)[_ENCRYPTION_VARIANTS]
        }
        self._encrypted = {name for name, number in numbers.items() if number in encrypted}
        # Java's writer, whose number is 0, has the Julian calendar unless it says otherwise.
        calendar = sum(footer[_FOOTER_CALENDAR])
        is_julian = calendar == _JULIAN if calendar else not sum(footer[_FOOTER_WRITER])
        self.repairs = {}
        for field in self.schema:
            kind = sum(_fields(types[numbers[field.name]])[_TYPE_KIND])
            if kind == _KIND_CHAR:
                self.repairs[field.name] = _without_padding
            elif kind == _KIND_DATE and is_julian:
                self.repairs[field.name] = from_julian
            elif _is_sparks_time(field):
                self.repairs[field.name] = lambda cells: cells.cast("timestamp[us]")

    def head(self) -> TableHead:
        types = [
            CellType.TIME if _is_sparks_time(f) else CellType.of_arrow(f.type) for f in self.schema
        ]
        head = TableHead(self._path, self.schema.names, types)
        if self.schema.names[:1] == ["_col0"]:
            head.naming_hint = "Hive stored no names here. List them in guagua.input.columns."
        return head

    def batches(self, group: int, columns: list[str], size: int) -> Iterator[Any]:
        if self._encrypted.intersection(columns):
            raise OSError("encrypted")  # pyarrow would give the masked cells without a word.
        return self._file.iter_batches(size, [group], columns)


def _is_sparks_time(field: Any) -> bool:
    """Spark stores a TIMESTAMP_NTZ as a number of microseconds."""
    return (field.metadata or {}).get(b"spark.sql.catalyst.type") == b"timestamp_ntz"


def _without_padding(cells: Any) -> Any:
    """Drops the spaces that fill a CHAR cell, which Hive ignores when it compares."""
    import pyarrow.compute

    return pyarrow.compute.ascii_rtrim(cells, " ")


def _fields(message: bytes) -> dict[int, list[Any]]:
    """Returns the values, as integers or bytes, of each field of a Protocol Buffers message."""
    fields = defaultdict(list)
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        number, wire_type = divmod(_varint(stream), 8)
        value: int | bytes
        if wire_type == 0:
            value = _varint(stream)
        else:
            value = stream.read({1: 8, 5: 4}.get(wire_type) or _varint(stream))
        fields[number].append(value)
    return fields


def _varint(stream: io.BytesIO) -> int:
    value = shift = 0
    while byte := stream.read(1):
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
        shift += 7
    return value
