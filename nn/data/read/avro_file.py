"""Finds the blocks of an Avro file by byte range, unpacks them, and decodes their records.

fastavro's own reader of files cannot start in the middle, trusts every size that it reads, and
passes over Snappy's checksums. polars' reader panics at a damaged block.
"""

import bz2
import io
import json
import lzma
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_int64
from functools import cached_property, partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from guagua_py.errors import GuaguaError, InputError, file_error
from guagua_py.storage import Storage
from guagua_py.storage.compression import MAX_BLOCK_BYTES, unpack_snappy, zstd
from guagua_py.storage.splits import END
from guagua_py.wire import Array
from nn.data.read.reader import is_julian, wrong_format
from nn.kernels.library import LOOPS, load_library, pointer

MAGIC = b"Obj\x01"
LOGICAL_TYPE = "guagua.logicalType"
"""A logical type is kept under this key, so that fastavro gives the plain numbers and bytes."""

_MARKER_BYTES = 16
_SEARCH_BYTES = 1 << 16
# These are the numbers of the types in avro.c.
_KINDS = {"null": 0, "boolean": 1, "int": 2, "long": 2, "float": 3, "double": 4, "bytes": 5}
_KINDS |= {"string": 5, "fixed": 6, "enum": 7, "union": 8, "record": 9, "error": 9}
_KINDS |= {"array": 10, "map": 10}


class Block(NamedTuple):
    offset: int
    """The packed records start at this byte."""
    size: int
    rows: int


class Cells(NamedTuple):
    """Holds some records' bytes, and a line of values and one of sizes for each wanted field."""

    data: Array
    values: Array
    """Text and bytes have their offset from the row's entry in `starts`."""
    sizes: Array
    """A null has the size -1."""
    starts: Array

    @classmethod
    def of(cls, pieces: list[tuple[bytes, int]], found: Array) -> "Cells":
        """Each piece has the bytes of so many records."""
        data, rows = zip(*pieces, strict=True)
        starts = np.repeat(np.cumsum([0, *map(len, data)])[:-1], rows)
        return cls(np.frombuffer(b"".join(data), np.uint8), found[..., 0], found[..., 1], starts)


@contextmanager
def open_avro(storage: Storage, path: str) -> Iterator["AvroFile"]:
    with storage.open(path) as stream:
        try:
            yield AvroFile(stream, path)
        except OSError as error:
            raise file_error(error, f"Cannot read {path}: {error}.") from error


class AvroFile:
    def __init__(self, stream: BinaryIO, path: str) -> None:
        import fastavro

        if stream.read(len(MAGIC)) != MAGIC:
            raise wrong_format(path, "Avro")
        self._stream = stream
        self._path = path
        self._size = stream.seek(0, os.SEEK_END)
        self._named_types: dict[str, Any] = {}
        stream.seek(len(MAGIC))
        with self._decoding("its header"):
            header = self._decode({"type": "map", "values": "bytes"})
            self._first_marker = stream.tell()
            self._marker = self.read(_MARKER_BYTES)
            schema = json.loads(header["avro.schema"], object_hook=_without_conversions)
            self._schema: Any = fastavro.parse_schema(schema, self._named_types)
        if not isinstance(self._schema, dict) or self._schema["type"] != "record":
            raise InputError(f"{path} is no table: its Avro schema is not a record of columns.")
        self.is_julian = is_julian({key.encode(): value for key, value in header.items()})
        codec = header.get("avro.codec", b"null").decode(errors="replace")
        if codec not in _CODECS:
            raise InputError(
                f"{path} uses the Avro codec {codec[:40]!r}, which is not supported. "
                f"Write it with one of {', '.join(_CODECS)}."
            )
        self._unpack = _CODECS[codec]

    def fields(self) -> dict[str, list[dict[str, Any]]]:
        """Returns the types that each field may hold besides null, each spelt out in full."""

        def branches(kind: Any) -> list[dict[str, Any]]:
            union = kind if isinstance(kind, list) else [kind]
            full = [
                self._named_types.get(one, {"type": one}) if isinstance(one, str) else one
                for one in union
            ]
            return [one for one in full if one["type"] != "null"]

        return {field["name"]: branches(field["type"]) for field in self._schema["fields"]}

    def blocks(self, start: int = 0, end: int = END) -> Iterator[Block]:
        """Yields each block that follows a sync marker which starts in this range of bytes."""
        marker = self._find_marker(max(start, self._first_marker), end)
        while marker < end and (offset := marker + _MARKER_BYTES) < self._size:
            self._stream.seek(offset)
            with self._decoding(f"the block at byte {offset}"):
                rows = self._decode("long")
                size = self._decode("long")
                block = Block(self._stream.tell(), size, rows)
                if rows < 0 or size < 0:
                    raise ValueError("its size is negative")
                marker = block.offset + size
                self._stream.seek(min(marker, self._size))
                if self.read(_MARKER_BYTES) != self._marker:
                    raise ValueError("no sync marker follows it")
            yield block

    def records(self, start: int, end: int) -> Iterator[Any]:
        """Yields the records of the blocks in this range of bytes."""
        for block in self.blocks(start, end):
            yield from self._records_in(block)

    def cells(self, start: int, end: int, names: list[str], size: int) -> Iterator[Cells]:
        """Yields some fields of the same records, `size` at a time. It needs `layout`."""
        library = load_library(LOOPS)
        assert library and self.layout is not None
        library.find_cells.restype = c_int64
        lines = {name: line * size for line, name in enumerate(names)}
        places = np.array([lines.get(field["name"], -1) for field in self._schema["fields"]])
        found = np.empty((len(names), size, 2), np.int64)
        tables = pointer(self.layout), pointer(places)
        pieces, filled = list[tuple[bytes, int]](), 0
        for block in self.blocks(start, end):
            data, offset, left = self._unpacked(block), 0, block.rows
            while rows := min(left, size - filled):
                numbers = map(c_int64, (offset, len(data), rows))
                following = library.find_cells(data, *numbers, *tables, pointer(found[:, filled:]))
                if following < 0:
                    self._refuse(block)
                pieces.append((data[offset:following], rows))
                offset, left, filled = following, left - rows, filled + rows
                if filled == size:
                    yield Cells.of(pieces, found)
                    pieces, filled = [], 0
            if offset != len(data):
                self._refuse(block)
        if filled:
            yield Cells.of(pieces, found[:, :filled])

    @cached_property
    def layout(self) -> Array | None:
        """Returns the schema as `avro.c` takes it, or None if it cannot, as with recursion."""

        def numbers(kind: Any) -> list[int]:
            if isinstance(kind, str):
                kind = self._named_types.get(kind, {"type": kind})
            name = "union" if isinstance(kind, list) else kind["type"]
            inner = kind if name == "union" else [x["type"] for x in kind.get("fields", ())]
            if name in ("array", "map"):
                inner = [kind["items"]] if name == "array" else ["string", kind["values"]]
            body = [number for one in inner for number in numbers(one)]
            if name in ("fixed", "enum"):
                body = [kind["size"] if name == "fixed" else len(kind["symbols"])]
            return [_KINDS[name], 2 + len(body), *body]

        with self._decoding("its header"), suppress(RecursionError, KeyError):
            return np.array(numbers(self._schema), np.int64)
        return None

    def _unpacked(self, block: Block) -> bytes:
        self._stream.seek(block.offset)
        with self._decoding(f"the block at byte {block.offset}"):
            data = self._unpack(self.read(block.size))
            if block.rows > len(data):
                raise ValueError("it counts more records than bytes")
        return data

    def _records_in(self, block: Block) -> Iterator[Any]:
        from fastavro import schemaless_reader

        # Bad text is an error only once a wanted column is made of it.
        decode = partial(schemaless_reader, handle_unicode_errors="surrogateescape")
        stream = io.BytesIO(data := self._unpacked(block))
        with self._decoding(f"the block at byte {block.offset}"):
            for _ in range(block.rows):
                yield decode(stream, self._schema)
            if stream.tell() != len(data):
                raise ValueError("its records do not fill it")

    def _refuse(self, block: Block) -> None:
        """Lets fastavro say what is wrong."""
        deque(self._records_in(block), 0)
        with self._decoding(f"the block at byte {block.offset}"):
            raise ValueError("a number in it is out of range")

    def read(self, size: int) -> bytes:
        """Reads exactly so many bytes, and checks the size before it allocates them."""
        if not 0 <= size <= self._size - self._stream.tell():
            raise EOFError
        if size > MAX_BLOCK_BYTES:
            raise _too_large()
        return self._stream.read(size)

    def _decode(self, schema: Any) -> Any:
        from fastavro import schemaless_reader

        source: Any = self
        return schemaless_reader(source, schema)

    def _find_marker(self, start: int, end: int) -> int:
        """Returns the offset of the first sync marker from `start` on, or else `end` or more."""
        for offset in range(start, min(end, self._size), _SEARCH_BYTES):
            self._stream.seek(offset)
            found = self._stream.read(_SEARCH_BYTES + _MARKER_BYTES).find(self._marker)
            if found >= 0:
                return offset + found
        return end

    @contextmanager
    def _decoding(self, part: str) -> Iterator[None]:
        """Blames the file for any error but the storage's, since fastavro's have no common type."""
        try:
            yield
        except Exception as error:
            if isinstance(error, GuaguaError) or getattr(error, "errno", None):
                raise
            cause = "it ends early" if isinstance(error, EOFError) else str(error)[:200]
            raise InputError(
                f"{self._path} is not a whole Avro file: {part} cannot be read ({cause}). "
                "Copy it again."
            ) from error


def _without_conversions(schema: dict[str, Any]) -> dict[str, Any]:
    """Drops what could make a column that is not wanted fail: its default and its logical type."""
    schema.pop("default", None)
    if "logicalType" in schema:
        schema[LOGICAL_TYPE] = schema.pop("logicalType")
    return schema


def _too_large() -> ValueError:
    return ValueError(f"it is over the limit of {MAX_BLOCK_BYTES >> 20} MiB")


def _unpack_stream(decompressor: Callable[[], Any], data: bytes) -> bytes:
    state = decompressor()
    unpacked: bytes = state.decompress(data, MAX_BLOCK_BYTES + 1)
    if len(unpacked) > MAX_BLOCK_BYTES:
        raise _too_large()
    if not state.eof:
        raise EOFError
    return unpacked


def _unpack_checked_snappy(data: bytes) -> bytes:
    unpacked = unpack_snappy(data[:-4], MAX_BLOCK_BYTES)
    if zlib.crc32(unpacked) != int.from_bytes(data[-4:]):
        raise ValueError("it does not match its checksum")
    return unpacked


_CODECS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": partial(_unpack_stream, partial(zlib.decompressobj, -zlib.MAX_WBITS)),
    "snappy": _unpack_checked_snappy,
    "zstandard": partial(_unpack_stream, zstd.ZstdDecompressor),
    "bzip2": partial(_unpack_stream, bz2.BZ2Decompressor),
    "xz": partial(_unpack_stream, lzma.LZMADecompressor),
}
