"""Reads Avro files. `avro_file` finds their blocks, and this file makes columns of the records."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile
from guagua_py.storage.splits import Split, neighbours
from guagua_py.wire import Array
from nn.data.read.avro_file import LOGICAL_TYPE, MAGIC, AvroFile, Cells, open_avro
from nn.data.read.options import InputOptions
from nn.data.read.reader import CellType, RawBatch, Reader, TableHead, from_julian, place_of_row
from nn.data.read.table import Table
from nn.kernels.library import LOOPS, load_library

_BATCH_CELLS = 1 << 18  # Under fastavro, each is a Python object until its batch is complete.
_MAX_DECIMAL_DIGITS, _DECIMAL_BYTES = 38, 16
_ARROW_TYPES = {
    "null": "null",
    "boolean": "bool",
    "int": "int32",
    "long": "int64",
    "float": "float32",
    "double": "float64",
    "string": "string",
    "enum": "string",
    "bytes": "binary",
    "fixed": "binary",
    "int date": "date32",
    "int time-millis": "time32[ms]",
    "long time-micros": "time64[us]",
    "long local-timestamp-millis": "timestamp[ms]",
    "long local-timestamp-micros": "timestamp[us]",
    "long local-timestamp-nanos": "timestamp[ns]",
}
_UTC_UNITS = {
    "long timestamp-millis": "ms",
    "long timestamp-micros": "us",
    "long timestamp-nanos": "ns",
}


class AvroReader(Reader):
    name = "avro"

    def recognises(self, path: str, start: bytes) -> bool:
        # Hive's delimiter is the mark's last byte, so text could start with the mark alone.
        has_mark = start.startswith(MAGIC) and (b"avro." in start or start[4:5] < b" ")
        return has_mark or path.endswith(".avro")

    def head(
        self, storage: Storage, paths: Sequence[str], options: InputOptions
    ) -> TableHead | None:
        for path in paths:
            with open_avro(storage, path) as avro:
                if any(block.rows for block in avro.blocks()):
                    columns = _columns(avro)
                    return TableHead(
                        path, list(columns), [one.cell_type for one in columns.values()]
                    )
        return None

    def read(
        self, storage: Storage, file: InputFile, splits: Sequence[Split], table: Table
    ) -> Iterator[RawBatch]:
        with open_avro(storage, file.path) as avro:
            columns = _columns(avro)
            names = table.wanted_in(list(columns), file.path)
            wanted = {ours: columns[theirs] for theirs, ours in names.items()}
            size = max(64, _BATCH_CELLS // max(len(columns), 1))
            for run in neighbours(splits):
                place, first = partial(_place, storage, file.path, run[0].start), 0
                for split in run:
                    for count, given in _batches(avro, split, list(wanted.values()), size):
                        rows, first = range(first, first + count), first + count
                        yield RawBatch(
                            split, _to_arrow(wanted, given, count, file.path), rows, place
                        )


def _batches(
    avro: AvroFile, split: Split, columns: list["_Column"], size: int
) -> Iterator[tuple[int, Sequence[Callable[[], Any]]]]:
    """Yields each batch's count of rows, and for each column a function that makes its array."""
    if load_library(LOOPS) and avro.layout is not None and all(one.is_plain for one in columns):
        for cells in avro.cells(split.start, split.end, [one.name for one in columns], size):
            makers = [partial(one.of_cells, cells, line) for line, one in enumerate(columns)]
            yield len(cells.starts), makers
    else:
        records = avro.records(split.start, split.end)
        while batch := list(islice(records, size)):
            yield len(batch), [partial(one.of_records, batch) for one in columns]


def _place(storage: Storage, path: str, start: int, row: int, column: str | None) -> str:
    """Names a row that is counted from byte `start`. Only a message needs the rows before it."""
    with open_avro(storage, path) as avro:
        return place_of_row(path, row + sum(block.rows for block in avro.blocks(0, start)), column)


class _Column:
    """Turns one field of the records into an Arrow array."""

    def __init__(self, name: str, branches: list[dict[str, Any]], is_julian: bool) -> None:
        """Takes the field's type, or each type of its union, without null."""
        import pyarrow

        self.name, self._branches = name, branches
        self._scale: int | None = None
        self._type: Any = None
        kinds = {branch["type"] for branch in branches}
        if len(branches) == 1:
            self._type = self._arrow_type(branches[0])
        elif kinds <= {"int", "long", "float", "double"}:
            self._type = pyarrow.int64() if kinds <= {"int", "long"} else pyarrow.float64()
        elif kinds <= {"string", "enum"}:
            self._type = pyarrow.string()
        is_dated = self._type == pyarrow.date32() or getattr(self._type, "tz", None)
        self.is_julian = is_julian and is_dated
        self.cell_type = CellType.OTHER if self._type is None else CellType.of_arrow(self._type)

    @property
    def is_plain(self) -> bool:
        """Tells whether `of_cells` can make the column."""
        if self._type is None or len(self._branches) > 1:
            return False
        is_decimal = str(self._type).startswith("decimal")
        return self._scale is None or (
            is_decimal and self._branches[0].get("size", 0) <= _DECIMAL_BYTES
        )

    def of_cells(self, cells: Cells, line: int) -> Any:
        import pyarrow

        def array(kind: Any, *parts: Array) -> Any:
            bits = np.packbits(is_present, bitorder="little")
            buffers = [pyarrow.py_buffer(part) for part in (bits, *parts)]
            return pyarrow.Array.from_buffers(kind, len(values), buffers)

        values, sizes = cells.values[line], cells.sizes[line]
        stored, is_present = self._branches[0]["type"] if self._branches else "null", sizes >= 0
        if stored == "null":
            return pyarrow.nulls(len(values), self._type)
        if stored == "boolean":
            return array(self._type, np.packbits(values != 0, bitorder="little"))
        if stored == "enum":
            symbols = pyarrow.array(self._branches[0]["symbols"], self._type)
            return symbols.take(array(pyarrow.int64(), values.copy()))
        if stored not in ("string", "bytes", "fixed"):  # A float's bits stand in an integer.
            narrow = values.astype("u4" if stored == "float" else f"i{self._type.byte_width}")
            if stored == "int" and (narrow != values).any():
                raise OverflowError("a number is too large for an int")
            return array(self._type, narrow)
        starts, sizes = values + cells.starts, sizes * is_present
        if self._scale is not None:
            is_present = sizes > 0
            decimals = array(self._type, _little_endian(cells.data, starts, sizes))
            decimals.validate(full=True)
            return decimals
        offsets = np.concatenate([[0], sizes.cumsum()])
        octets = cells.data.take(np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1]))
        return array(pyarrow.large_binary(), offsets, octets).cast(self._type)

    def of_records(self, records: list[dict[str, Any]]) -> Any:
        import pyarrow

        cells = [record[self.name] for record in records]
        if self._scale is not None:
            number = Decimal if pyarrow.types.is_decimal(self._type) else float
            cells = [
                number(f"{int.from_bytes(cell, signed=True)}E{-self._scale}") if cell else None
                for cell in cells
            ]
        return pyarrow.array(cells, self._type)

    def _arrow_type(self, schema: dict[str, Any]) -> Any:
        """Returns None for a nested type. As Avro demands, an unknown logical type is ignored."""
        import pyarrow

        kind = f"{schema['type']} {schema.get(LOGICAL_TYPE)}"
        if kind in ("bytes decimal", "fixed decimal") and "precision" in schema:
            self._scale = int(schema.get("scale", 0))
            if (digits := int(schema["precision"])) > _MAX_DECIMAL_DIGITS:
                return pyarrow.float64()
            return pyarrow.decimal128(digits, self._scale)
        if kind in _UTC_UNITS:
            return pyarrow.timestamp(_UTC_UNITS[kind], "UTC")
        alias = _ARROW_TYPES.get(kind) or _ARROW_TYPES.get(schema["type"])
        return pyarrow.type_for_alias(alias) if alias else None


def _little_endian(data: Array, starts: Array, sizes: Array) -> Array:
    """Turns Avro's signed big-endian numbers of any size into those of Arrow's decimals."""
    if sizes.max() > _DECIMAL_BYTES:
        raise OverflowError("a decimal has more digits than its type")
    octets = np.zeros((len(sizes), _DECIMAL_BYTES), np.uint8)
    octets[data.take(starts, mode="clip") >= 128] = 255
    for place in range(sizes.max()):
        octet = data.take(starts + sizes - 1 - place, mode="clip")
        np.copyto(octets[:, place], octet, where=sizes > place)
    return octets


def _columns(avro: AvroFile) -> dict[str, _Column]:
    return {name: _Column(name, types, avro.is_julian) for name, types in avro.fields().items()}


def _to_arrow(
    columns: dict[str, _Column], makers: Sequence[Callable[[], Any]], rows: int, path: str
) -> Any:
    import pyarrow

    if not columns:
        return pyarrow.record_batch({"": pyarrow.nulls(rows)}).select([])
    arrays = {}
    for (name, column), make in zip(columns.items(), makers, strict=True):
        try:
            arrays[name] = from_julian(make()) if column.is_julian else make()
        except (pyarrow.ArrowException, ValueError, OverflowError) as error:
            is_not_text = isinstance(error, UnicodeError) or "UTF8" in str(error)
            cause = "its text is not UTF-8" if is_not_text else str(error)[:200]
            raise InputError(
                f"{path}, column {name} cannot be read: {cause}. "
                "Name it in guagua.input.ignore, or write the file again."
            ) from error
    return pyarrow.record_batch(arrays)
