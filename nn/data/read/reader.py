"""Defines what a file format must provide, and counts the rows that cannot be read."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

import numpy as np

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile
from guagua_py.storage.splits import Split
from nn.data.read.options import InputOptions
from nn.data.read.table import Dialect, Table

log = logging.getLogger("guagua")

_REPORTED = 10

START_BYTES = 16
"""A format is recognised by so many of a file's first bytes."""
_REFORM = -141_427  # 1582-10-15, in days from 1970.
_JULIAN_START = -719_470  # 1 March of the year 0, so that a leap day ends a year.


class BadRows:
    """Logs the first few bad rows, and raises an error at the first one past the allowance."""

    def __init__(self, allowance: int, is_quiet: bool = False) -> None:
        """`is_quiet` is for rows that were read, and logged, before."""
        self.is_quiet = is_quiet
        self.allowance = allowance
        self.count = 0

    def add(self, describe: Callable[[], str]) -> None:
        """Takes the message as a function, since finding a line's number may read the file."""
        self.count += 1
        if self.count > self.allowance:
            spent = f" That is bad row {self.count}; guagua.input.bad.rows allows {self.allowance}."
            raise InputError(describe() + (spent if self.allowance else ""))
        if self.count <= _REPORTED and not self.is_quiet:
            log.warning("Skipped a bad row. %s", describe())


def require_allowed(total: int, allowance: int) -> None:
    """Checks the sum of several readers' counts, each of which had the whole allowance."""
    if total > allowance:
        raise InputError(
            f"The input has at least {total} bad rows, more than guagua.input.bad.rows allows "
            f"({allowance})."
        )


def no_good_rows(path: str, where: str | None) -> InputError:
    condition = f" that meet the condition {where}" if where else ""
    return InputError(f"{path}: the input holds no good data rows{condition}.")


class Tally(BadRows):
    """Counts every bad row, and keeps what is wrong with the first."""

    def __init__(self) -> None:
        super().__init__(0)
        self.first = ""

    def add(self, describe: Callable[[], str]) -> None:
        self.count += 1
        self.first = self.first or describe()


class CellType(Enum):
    """Says what a column holds, in a format that stores types."""

    NUMBER = auto()
    """Durations and times of day count as numbers of seconds."""
    BOOLEAN = auto()
    TEXT = auto()
    TIME = auto()
    OTHER = auto()
    """The column is nested, or holds bytes that are not text."""

    @classmethod
    def of_arrow(cls, arrow_type: Any) -> "CellType":
        name = str(arrow_type).removeprefix("dictionary<values=").removeprefix("large_")
        if name.startswith(("int", "uint", "float", "halffloat", "double", "decimal", "null")):
            return cls.NUMBER
        if name.startswith(("date", "timestamp")):
            return cls.TIME
        if name.startswith(("time", "duration")):
            return cls.NUMBER
        if name.startswith(("string", "extension<arrow.json")):
            return cls.TEXT
        return cls.BOOLEAN if name.startswith("bool") else cls.OTHER


@dataclass
class TableHead:
    """Describes the start of a table: its columns, and either their types or its first rows."""

    path: str
    """This is the first file that holds rows."""
    header: list[str] | None = None
    """These are the columns' names as that file has them."""
    types: list[CellType] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    line: int = 1
    """The first of the rows stands in this line."""
    outside_names: list[str] | None = None
    """These are names that are stored beside files without a header."""
    naming_hint: str = ""
    """This is advice for a user who names a column that is not found."""
    can_split: bool = True
    """If this is false, each file is one split."""
    escape: str | None = None
    """This is the escape that the first rows need, although the settings name none."""
    index_names: list[str] = field(default_factory=list)
    """These columns were the index of the pandas frame that was saved."""

    @property
    def place(self) -> str:
        """Says for a message where the table starts. Only text has lines."""
        return f"{self.path}, line {self.line}" if self.rows else self.path

    @property
    def width(self) -> int:
        """Returns the commonest number of fields, so that a bad first row is reported as bad."""
        return (
            len(self.header) if self.header else Counter(map(len, self.rows)).most_common(1)[0][0]
        )

    def holds_numbers(self, column: int) -> bool:
        """Returns whether the stored type, if there is one, is read as a number."""
        return bool(self.types) and self.types[column] in (CellType.NUMBER, CellType.BOOLEAN)

    def share_of_numbers(
        self, column: int, dialect: Dialect, rows: slice = slice(None)
    ) -> float | None:
        """Returns the share of numbers among the cells that are not missing, or None if all are."""
        if self.types:
            return float(self.holds_numbers(column))
        cells = Counter(row[column].strip() for row in self.rows[rows] if column < len(row))
        present = {text: n for text, n in cells.items() if text and text not in dialect.markers}
        numbers = sum(n for text, n in present.items() if dialect.is_number(text))
        return numbers / sum(present.values()) if present else None


class RawBatch(NamedTuple):
    """Holds rows as a file has them, and what is needed to say where each one stands."""

    split: Split
    cells: Any
    """This is an Arrow batch or a polars frame, with at least the table's wanted columns."""
    positions: Sequence[int]
    """Each row has a number here that rises through a split, and that `place` understands."""
    place: Callable[[int, str | None], str]
    """This names the file, a position and perhaps a column, for a message."""
    unreadable: Sequence[tuple[int, str]] = ()
    """These are the positions of records that make no row, each with the cause."""
    decimal: str = "."
    """This is the decimal mark of numbers that are given as text."""


class Guess(NamedTuple):
    """Holds a value that `init` proposes for a setting."""

    value: Any
    reason: str


class Reader(ABC):
    """Reads one file format.

    Every process imports every reader, so a reader imports its library inside its methods.
    """

    name: ClassVar[str]
    """Plans and checkpoints store this name."""

    @abstractmethod
    def recognises(self, path: str, start: bytes) -> bool:
        """Returns whether a file with this path and these first bytes is in this format."""

    @abstractmethod
    def head(
        self, storage: Storage, paths: Sequence[str], options: InputOptions
    ) -> TableHead | None:
        """Looks at the first of these files, none of which is empty. None means no rows."""

    @abstractmethod
    def read(
        self, storage: Storage, file: InputFile, splits: Sequence[Split], table: Table
    ) -> Iterator[RawBatch]:
        """Yields the rows of some splits of one file, in order, under the table's column names.

        Each row belongs to exactly one split. Where batches end must depend on the data alone.
        """

    def names(self, storage: Storage, path: str, options: InputOptions) -> list[str]:
        """Returns the names that one file gives its columns, with as little reading as can be."""
        head = self.head(storage, [path], options)
        return (head and head.header) or []

    def lengths(self, storage: Storage, files: list[InputFile]) -> list[int]:
        """Returns how many bytes each file counts for when it is cut into splits."""
        return [file.size for file in files]

    def guess(
        self, storage: Storage, paths: Sequence[str], options: InputOptions
    ) -> dict[str, Guess]:
        """Proposes, by key, the settings without which these files cannot be read."""
        return {}


def wrong_format(path: str, title: str) -> InputError:
    """Returns the error for a file that lacks the first bytes of the format with this title."""
    return InputError(
        f"{path} is not in the {title} format, which its suffix or the table's first file calls "
        "for. All files of a table must have one format."
    )


def place_of_row(path: str, row: int, column: str | None) -> str:
    """Serves as `RawBatch.place` for a format whose positions are rows counted from 0."""
    return f"{path}, row {row + 1}" + (f", column {column}" if column else "")


def is_julian(marks: Mapping[bytes, bytes], is_int96: bool = False) -> bool:
    """Goes by what Spark and Hive write in the metadata of a Parquet or Avro file."""
    if version := marks.get(b"org.apache.spark.version"):
        mark, since = (b"legacyINT96", b"3.1") if is_int96 else (b"legacyDateTime", b"3.0")
        return version < since or b"org.apache.spark." + mark in marks
    keys = (b"writer.proleptic", b"writer.date.proleptic")
    return not is_int96 and b"false" in map(marks.get, keys)


def from_julian(cells: Any) -> Any:
    """Converts the Julian dates that Hive, Spark 2 and Java's ORC store before 1582-10-15."""
    import pyarrow

    is_date = pyarrow.types.is_date32(cells.type)
    per_day = 1 if is_date else 86_400 * 1000 ** ["s", "ms", "us", "ns"].index(cells.type.unit)
    numbers = cells.view(pyarrow.int32() if is_date else pyarrow.int64()).fill_null(0).to_numpy()
    days = numbers // per_day
    years = (4 * (days - _JULIAN_START) + 3) // 1461
    shifts = np.where(days < _REFORM, years // 100 - years // 400 - 2, 0)
    mask = cells.is_null().to_numpy(zero_copy_only=False)
    return pyarrow.array(numbers - shifts * per_day, mask=mask).view(cells.type)
