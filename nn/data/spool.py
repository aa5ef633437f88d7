"""Hands frames from one pass to the next, in the order in which they were written."""

import io
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
from typing import BinaryIO, NamedTuple, cast

import polars as pl

from guagua_py.storage import Storage


class Spooled(NamedTuple):
    """Says where a frame lies that one pass has left for another."""

    path: str
    offset: int
    size: int
    rows: int


class Spool(ExitStack):
    """Gathers frames in a local file, and stores that in `folder` when its block ends."""

    def __init__(self, storage: Storage, folder: str) -> None:
        super().__init__()
        self._storage, self._path = storage, f"{folder}/{secrets.token_hex(8)}"
        self._file = cast(BinaryIO, self.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        self.push(self._store)

    def add(self, frame: pl.DataFrame) -> Spooled:
        data, offset = frame.write_ipc(None, compression="lz4").getvalue(), self._file.tell()
        return Spooled(self._path, offset, self._file.write(data), frame.height)

    def _store(self, error: object, *_: object) -> None:
        if not error:
            self._file.seek(0)
            self._storage.replace(self._path, self._file)


def read_spooled(storage: Storage, pieces: Iterable[Spooled]) -> Iterator[pl.DataFrame]:
    for path, run in groupby(pieces, lambda piece: piece.path):
        with storage.open(path) as stream:
            for piece in run:
                stream.seek(piece.offset)
                yield pl.read_ipc(io.BytesIO(stream.read(piece.size)))
