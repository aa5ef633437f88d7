"""Opens compressed files by their suffix, as Hadoop does, and unpacks Hadoop's own codecs.

Other tools write the standard frame formats under the same suffixes, so those are read too.

A compressed file is split by its unpacked offsets. A worker inflates up to its run of splits, which
is cheap beside parsing.
"""

import bz2
import gzip
import io
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any, BinaryIO

from guagua_py.errors import InputError, file_error
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile

MAX_BLOCK_BYTES = 64 << 20
"""No block may be larger, packed or unpacked. Hadoop's hold 256 KiB by default."""

_PIECE_BYTES = 1 << 18
_SNAPPY_FRAMES = b"\xff\x06\0\0sNaPpY"
_LZ4_FRAMES = b"\x04\x22\x4d\x18"
_UNSUPPORTED = (".lzo", ".lzo_deflate")
_PROBE_BYTES = 8 << 20


class DamagedError(Exception):
    """The bytes are not what the codec writes."""


def open_snappy(raw: BinaryIO) -> BinaryIO:
    if _starts_with(raw, _SNAPPY_FRAMES):
        return _as_stream(_snappy_frames(raw))
    return _as_stream(_hadoop_blocks(raw, unpack_snappy))


def open_lz4(raw: BinaryIO) -> BinaryIO:
    if _starts_with(raw, _LZ4_FRAMES):
        return _as_stream(_lz4_frames(raw))
    return _as_stream(_hadoop_blocks(raw, _unpack_lz4))


def open_deflate(raw: BinaryIO) -> BinaryIO:
    return _as_stream(_zlib_streams(raw))


def unpack_snappy(chunk: bytes, limit: int) -> bytes:
    """Unpacks raw Snappy, unless it claims to hold more than `limit` bytes."""
    from cramjam import DecompressionError, snappy

    try:
        if (size := snappy.decompress_raw_len(chunk)) > limit:
            raise DamagedError(f"a chunk claims {size} bytes, where at most {limit} fit")
        return bytes(snappy.decompress_raw(chunk))
    except DecompressionError as error:
        raise DamagedError(str(error)) from error


def _unpack_lz4(chunk: bytes, limit: int) -> bytes:
    from cramjam import DecompressionError, lz4

    unpacked = bytearray(limit)
    try:
        return bytes(unpacked[: lz4.decompress_block_into(chunk, unpacked, output_len=limit)])
    except DecompressionError as error:
        raise DamagedError(str(error)) from error


def _hadoop_blocks(raw: BinaryIO, unpack: Callable[[bytes, int], bytes]) -> Iterator[bytes]:
    """Reads blocks, each of which is its unpacked length and then chunks with their lengths."""
    while first := raw.read(1):
        left = _length(first + _read_exactly(raw, 3))
        while left:
            piece = unpack(_read_exactly(raw, _length(_read_exactly(raw, 4))), left)
            left -= len(piece)
            yield piece


def _snappy_frames(raw: BinaryIO) -> Iterator[bytes]:
    from cramjam import DecompressionError, snappy

    while kind := raw.read(1):
        length = _read_exactly(raw, 3)
        frame = kind + length + _read_exactly(raw, int.from_bytes(length, "little"))
        try:
            yield bytes(snappy.decompress(_SNAPPY_FRAMES + frame))
        except DecompressionError as error:
            raise DamagedError(str(error)) from error


def _lz4_frames(raw: BinaryIO) -> Iterator[bytes]:
    import pyarrow  # cramjam can unpack these frames only all at once.

    frames = pyarrow.CompressedInputStream(raw, "lz4")
    try:
        while piece := frames.read(_PIECE_BYTES):
            yield piece
    except OSError as error:
        if error.errno:
            raise
        raise (EOFError if "Truncated" in str(error) else DamagedError)(str(error)) from error


def _zlib_streams(raw: BinaryIO) -> Iterator[bytes]:
    """Reads one stream after another, as `hadoop fs -getmerge` joins them."""
    data = b""
    while data := data or raw.read(_PIECE_BYTES):
        state = zlib.decompressobj()
        while not state.eof:
            data = data or raw.read(_PIECE_BYTES)
            piece = state.decompress(data, _PIECE_BYTES)
            if not (data or piece or state.eof):
                raise EOFError
            data = state.unused_data if state.eof else state.unconsumed_tail
            yield piece


def _starts_with(raw: BinaryIO, mark: bytes) -> bool:
    start = raw.read(len(mark))
    raw.seek(0)
    return start == mark


def _length(field: bytes) -> int:
    if (length := int.from_bytes(field)) > MAX_BLOCK_BYTES:
        raise DamagedError(
            f"a block claims {length} bytes, over the limit of {MAX_BLOCK_BYTES >> 20} MiB"
        )
    return length


def _read_exactly(raw: BinaryIO, size: int) -> bytes:
    if len(data := raw.read(size)) < size:
        raise EOFError
    return data


def _as_stream(pieces: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Joined(pieces))


class _Joined(io.RawIOBase):
    """Reads pieces as one stream. It seeks forward only."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._ahead = memoryview(b"")
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET or offset < self._position:
            raise io.UnsupportedOperation("a compressed file is read forward only")
        while self._position < offset and self._take(offset - self._position):
            pass
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, most: int) -> memoryview:
        ahead = self._ahead or memoryview(next(self._pieces, b""))
        self._ahead = ahead[most:]
        self._position += min(most, len(ahead))
        return ahead[:most]


if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd


_OPENERS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zstd": zstd.open,
    ".snappy": open_snappy,
    ".lz4": open_lz4,
    ".deflate": open_deflate,
}


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


@contextmanager
def open_inflated(storage: Storage, path: str) -> Iterator[BinaryIO]:
    """Yields a file's content. Seeking forward in a compressed one inflates what it skips."""
    with storage.open(path) as raw, _inflating(raw, path) as stream:
        yield stream


@contextmanager
def _inflating(raw: BinaryIO, path: str) -> Iterator[BinaryIO]:
    suffix = _suffix(path)
    if suffix in _UNSUPPORTED:
        raise InputError(
            f"{path}: Hadoop's LZO codec is not supported. Write the table with another codec, "
            "or unpack it with `hadoop fs -text`."
        )
    try:
        yield _OPENERS[suffix](raw) if suffix in _OPENERS else raw
    except EOFError as error:
        raise InputError(f"{path}: the compressed file ends early. Copy it again.") from error
    except OSError as error:
        raise file_error(error, f"Cannot read {path}: {error}.") from error
    except (zlib.error, lzma.LZMAError, zstd.ZstdError, DamagedError) as error:
        raise InputError(
            f"Cannot read {path}: it is damaged, or not compressed as its suffix says ({error}). "
            "Copy it again, or rename it."
        ) from error


def inflated_lengths(storage: Storage, files: list[InputFile]) -> list[int]:
    """Estimates each file's unpacked length from the head of the largest with its suffix."""
    ratios: dict[str, float] = {}
    for file in sorted(files, key=lambda file: -file.size):
        suffix = _suffix(file.path)
        if suffix in _OPENERS and suffix not in ratios and file.size:
            with storage.open(file.path) as raw, _inflating(raw, file.path) as stream:
                ratios[suffix] = len(stream.read(_PROBE_BYTES)) / max(raw.tell(), 1)
    return [
        max(round(file.size * ratios.get(_suffix(file.path), 1)), min(file.size, 1))
        for file in files
    ]
