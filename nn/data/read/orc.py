"""Reads ORC files through pyarrow."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from guagua_py.errors import InputError
from nn.data.read.columnar import ColumnarFile, ColumnarReader
from nn.data.read.reader import CellType, Head, from_julian

# Text may start with these letters too, but it holds none of these control characters.
_START = re.compile(rb"ORC.*[\x00\x04-\x08\x0e-\x19]", re.DOTALL)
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


class OrcReader(ColumnarReader):
    name = "orc"
    title = "ORC"

    def recognises(self, path: str, start: bytes) -> bool:
        return bool(_START.match(start)) or path.endswith(".orc")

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

    def head(self) -> Head:
        types = [
            CellType.TIME if _is_sparks_time(f) else CellType.of_arrow(f.type) for f in self.schema
        ]
        head = Head(self._path, self.schema.names, types)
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
