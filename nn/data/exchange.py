"""Hands rows from one pass to the next, in files from which a reader takes only some groups."""

import math
import secrets
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO, cast

import numpy as np

from guagua_py.errors import GuaguaError, InputError
from guagua_py.storage import Storage
from guagua_py.wire import Array
from nn.data.columns import Batch

_ENTRY_BYTES = 24
_ROWS_AT_ONCE = _BLOCK_ROWS = 1 << 16


def write_groups(
    storage: Storage, folder: str, groups: Array, count: int, rows_at: Callable[[Array], Array]
) -> str:
    """Writes each row under its group, from 0 to `count`, and returns the new file's name.

    The file starts with each group's first byte, last byte and checksum. Its name is its own, since
    a role that was given up for dead may still be writing.
    """
    order, name = np.argsort(groups), secrets.token_hex(8)
    ends = np.cumsum(np.bincount(groups, minlength=count))
    entries = np.zeros((count, 3), "<i8")
    with tempfile.TemporaryFile() as spool:
        spool.seek(entries.nbytes)
        for group in np.flatnonzero(sizes := np.diff(ends, prepend=0)).tolist():
            own, first, checksum = order[ends[group] - sizes[group] : ends[group]], spool.tell(), 0
            for start in range(0, len(own), _ROWS_AT_ONCE):
                data = np.ascontiguousarray(rows_at(own[start : start + _ROWS_AT_ONCE])).data
                checksum = zlib.crc32(data, checksum)
                spool.write(data)
            entries[group] = first, spool.tell(), checksum
        spool.seek(0)
        spool.write(entries.data)
        spool.seek(0)
        storage.replace(f"{folder}/{name}", cast(BinaryIO, spool))
    return name


def read_groups(storage: Storage, path: str, groups: range, kind: str, width: int) -> Array:
    """Returns the rows of neighbouring groups."""
    try:
        with storage.open(path) as stream:
            stream.seek(groups.start * _ENTRY_BYTES)
            entries = np.frombuffer(stream.read(len(groups) * _ENTRY_BYTES), "<i8").reshape(-1, 3)
            filled = entries[entries[:, 1] > 0].tolist()
            first, last = (filled[0][0], filled[-1][1]) if filled else (0, 0)
            stream.seek(first)
            data = memoryview(stream.read(last - first))
    except (InputError, ValueError, MemoryError) as error:
        raise _lost(path) from error
    if len(entries) < len(groups) or any(
        zlib.crc32(data[start - first : end - first]) != checksum for start, end, checksum in filled
    ):
        raise _lost(path)
    return np.frombuffer(data, kind).reshape(-1, width)


@dataclass(frozen=True)
class ComputedColumns:
    """Says where the history columns of a table's rows lie."""

    folder: str
    owners: Sequence[tuple[list[str], list[str]]]
    """Each has the names of its columns, and its files."""
    starts: list[int]
    """Among the `rows` that have columns, each split begins at its number here."""
    rows: int

    @property
    def names(self) -> list[str]:
        return [name for own, _ in self.owners for name in own]

    @property
    def blocks(self) -> range:
        return range(-(-self.rows // block_rows(self.rows)))

    def attach(
        self,
        storage: Storage,
        batches: Iterable[tuple[int, Batch]],
        error: Callable[[int], Exception],
    ) -> Iterator[tuple[int, Batch]]:
        """Adds the columns to the batches of whole splits. `error` is for one that has grown."""
        size, ends, loaded = block_rows(self.rows), dict[int, int](), dict[int, Array]()
        for split, batch in batches:
            start = ends.get(split, self.starts[split])
            end = ends[split] = start + batch.rows
            if end > self.starts[split + 1]:
                raise error(split)
            parts = []
            for block in range(start // size, (end - 1) // size + 1):
                loaded = {block: loaded[block] if block in loaded else self.load(storage, block)}
                parts.append(loaded[block][:, max(start - block * size, 0) : end - block * size])
            columns = batch.columns | dict(zip(self.names, np.hstack(parts), strict=True))
            yield split, replace(batch, columns=columns)

    def load(self, storage: Storage, block: int) -> Array:
        """Returns a line for each column."""
        size, parts = block_rows(self.rows), []
        for names, files in self.owners:
            found = np.empty((min(size, self.rows - block * size), len(names)), np.float32)
            read = partial(read_groups, groups=range(block, block + 1), kind="<f4")
            for name in files:
                rows = read(storage, f"{self.folder}/{name}", width=1 + len(names))
                found[rows[:, 0].view("<i4")] = rows[:, 1:]
            parts.append(found.T)
        return np.vstack(parts)


def block_rows(rows: int) -> int:
    """Blocks grow with the square root of the rows, so that a file is read in few pieces."""
    return _BLOCK_ROWS * max(1, math.isqrt(int(rows) >> 24))


def _lost(path: str) -> GuaguaError:
    return InputError(
        f"The history in {path} is gone or damaged. All workers must reach that folder, and it "
        "must stay until the job has ended. Start again, with another guagua.app.id."
    )
