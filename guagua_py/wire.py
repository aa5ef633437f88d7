"""Encodes bytes as Java's DataOutput and its serializers do, and bundles named arrays."""

import bz2
import gzip
import io
import json
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from guagua_py.errors import FormatError

Json = dict[str, Any]
Array = NDArray[Any]
Arrays = dict[str, Array]
Payload = TypeVar("Payload", bound=bytes | memoryview)

MAX_INFLATED_BYTES = 256 << 20
# safetensors refuses a header of 100 MB, so a longer description than this becomes an array.
_MAX_METADATA, _DESCRIPTION = 32 << 20, "__guagua__"


def write_doubles(values: Array, counted: bool = True) -> list[bytes | memoryview]:
    """Returns big-endian doubles after their count, with every NaN in Java's one spelling.

    They come in parts, so that a message is copied once, when it is joined.
    """
    doubles = np.array(values, dtype=">f8")
    if np.isnan(values.min(initial=0)):
        doubles[np.isnan(values)] = np.nan
    return [struct.pack(">i", doubles.size) if counted else b"", doubles.view(np.uint8).data]


class DataInput:
    """Reads what Java's DataOutput wrote, checking each length before it allocates."""

    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)

    def read(self, layout: str, what: str) -> tuple[Any, ...]:
        return struct.unpack(">" + layout, self._take(struct.calcsize(">" + layout), what))

    def doubles(self, what: str) -> Array:
        (count,) = self.read("i", f"the count of {what}")
        if count < 0:
            raise FormatError(f"the count of {what} is negative ({count})")
        return np.frombuffer(self._take(8 * count, f"{count} {what}"), ">f8").astype(np.float64)

    def rest(self) -> memoryview:
        return self._rest

    def _take(self, size: int, what: str) -> memoryview:
        if size > len(self._rest):
            raise FormatError(
                f"the data ends early: {size} bytes needed for {what}, {len(self._rest)} left"
            )
        taken = self._rest[:size]
        self._rest = self._rest[size:]
        return taken


@dataclass(frozen=True)
class Serializer:
    name: str
    java_class: str
    encode: Callable[[bytes], bytes] = bytes
    opener: Callable[[io.BytesIO], Any] | None = None

    def decode(self, data: Payload) -> Payload | bytes:
        if self.opener is None:
            return data
        try:
            inflated: bytes = self.opener(io.BytesIO(data)).read(MAX_INFLATED_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise FormatError(f"not a whole {self.name} stream ({error})") from error
        if len(inflated) > MAX_INFLATED_BYTES:
            raise FormatError(f"it inflates past the limit of {MAX_INFLATED_BYTES >> 20} MiB")
        return inflated


SERIALIZERS = {
    serializer.name: serializer
    for serializer in (
        Serializer("plain", "BytableSerializer"),
        Serializer(
            "gzip", "GZIPBytableSerializer", lambda b: gzip.compress(b, 1, mtime=0), gzip.open
        ),
        Serializer("bzip2", "Bzip2BytableSerializer", bz2.compress, bz2.open),
    )
}


def pack(description: Json, arrays: Arrays) -> bytes:
    """Returns safetensors bytes whose one metadata entry is JSON with a checksum of everything."""
    return b"".join(packed_parts(description, arrays))


def packed_parts(description: Json, arrays: Arrays) -> list[bytes | memoryview]:
    """Returns `pack`'s bytes in parts that are not copies.

    The library's writer copies every array twice, which cost a small job a tenth of its time.
    """
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description)
    text = f'{{"content": {text}, "crc32": {_checksum(text, arrays)}}}'
    header: Json = {"__metadata__": {"guagua": text}}
    if len(text) > _MAX_METADATA:
        header, arrays[_DESCRIPTION] = {}, np.frombuffer(text.encode(), np.uint8)
    parts, end = list[bytes | memoryview](), 0
    # The widest types come first, so that every array is aligned.
    for name, array in sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])):
        kind = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        start, end = end, end + array.nbytes
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [start, end]}
        parts.append(array.reshape(-1).view(np.uint8).data)
    head = json.dumps(header, separators=(",", ":")).encode()
    head += b" " * (-len(head) % 8)
    return [struct.pack("<Q", len(head)), head, *parts]


def unpack(data: bytes) -> tuple[Json, Arrays]:
    with parsing("not a whole guagua-py file"):
        arrays = safetensors.numpy.load(data)
        (size,) = struct.unpack_from("<Q", data)
        if _DESCRIPTION in arrays:
            text = arrays.pop(_DESCRIPTION).tobytes().decode()
        else:
            text = json.loads(data[8 : 8 + size])["__metadata__"]["guagua"]
        content, written = json.loads(text), text[len('{"content": ') : text.rfind(', "crc32"')]
        if content["crc32"] != _checksum(written, arrays):
            raise FormatError("its checksum does not match")
        return dict(content["content"]), arrays


def _checksum(description: str, arrays: Arrays) -> int:
    checksum = zlib.crc32(description.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turns whatever malformed content raises inside the block into one `FormatError`."""
    try:
        yield
    except KeyError as error:
        raise FormatError(f"{what}: {error} is missing or unknown") from error
    except (
        ValueError,
        TypeError,
        IndexError,
        AssertionError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        safetensors.SafetensorError,
        zlib.error,
    ) as error:
        raise FormatError(f"{what}: {error}") from error


def require_version(found: Any, newest: int) -> None:
    if found not in range(1, newest + 1):
        raise FormatError(
            f"it has format version {found!r}, and this release reads up to {newest}. "
            "Upgrade guagua-py."
        )
