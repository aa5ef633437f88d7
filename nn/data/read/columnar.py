"""Reads the formats that store rows in groups, column by column: Parquet and ORC."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, BinaryIO, ClassVar

from guagua_py.errors import GuaguaError, InputError, file_error
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile
from guagua_py.storage.splits import Split
from nn.data.encode.kinds import CATEGORY
from nn.data.read.options import InputOptions
from nn.data.read.reader import START_BYTES, Head, RawBatch, Reader, place_of_row, wrong_format
from nn.data.read.table import Table

_BATCH_CELLS = 1 << 20
_UNSUPPORTED = re.compile("support|implemented|compression codec|annotated|resolution|overflow")


class ColumnarFile(ABC):
    """Holds an open file. Its groups are Parquet's row groups or ORC's stripes."""

    schema: Any
    """This is the Arrow schema."""
    group_rows: list[int]
    """This counts the rows of each group."""
    repairs: dict[str, Callable[[Any], Any]]
    """These give some columns the values that their writer meant."""

    @abstractmethod
    def head(self) -> Head: ...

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

    def head(self, storage: Storage, paths: Sequence[str], options: InputOptions) -> Head | None:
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
        """Sorts pyarrow's errors by their words, since nearly all of them have one type."""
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
