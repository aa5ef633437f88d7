"""Keeps a worker's rows on local disk, so its heap stays small and a restart need not parse."""

import json
import logging
import mmap
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from guagua_py.errors import FormatError, GuaguaError
from guagua_py.wire import Array, Json, pack, unpack
from nn.data.columns import Batch, Coded

Stamps = dict[str, tuple[int, int, int]]

_CHUNK_BYTES, _MOST_HEAP_BYTES = 256 << 10, 64 << 20
# This process has written or verified these folders, and need not do so again until they change.
_trusted: dict[Path, Stamps] = {}

log = logging.getLogger("guagua")


def cached(folder: Path, fill: Callable[[Path], Json]) -> Json:
    """Returns the summary of the folder's files, and calls `fill` to write them if need be."""
    if (found := read_summary(folder)) is not None:
        return found
    with scratch_errors(folder.parent):
        if folder.exists():
            log.warning("The cached rows in %s fail their checksums, and are made again.", folder)
        folder.parent.mkdir(exist_ok=True)
        for stale in folder.parent.glob(folder.name.partition("-")[0] + "-*"):
            shutil.rmtree(stale, ignore_errors=True)
        # The draft has a name of its own, since this worker's predecessor may still be writing.
        draft = Path(tempfile.mkdtemp(prefix=folder.name, dir=folder.parent))
        summary = fill(draft)
        stamps = _stamps(draft)
        content = {"checksums": _checksums(draft, stamps), "summary": summary}
        (draft / "summary").write_bytes(pack(content, {}))
        draft.rename(folder)
        _trusted[folder] = stamps
    return summary


def read_summary(folder: Path) -> Json | None:
    """Returns None unless the folder holds a whole cache, with every byte as it was written."""
    with suppress(OSError, FormatError):
        content, _ = unpack((folder / "summary").read_bytes())
        stamps = _stamps(folder)
        if _trusted.get(folder) == stamps or content.get("checksums") == _checksums(folder, stamps):
            _trusted[folder] = stamps
            return dict(content["summary"])
    return None


@contextmanager
def scratch_errors(scratch: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GuaguaError(
            f"Cannot cache rows in {scratch}: {error.strerror}. See guagua.scratch.dir."
        ) from error


def _stamps(folder: Path) -> Stamps:
    found = {file.name: file.stat() for file in folder.iterdir() if file.name != "summary"}
    return {name: (stat.st_ino, stat.st_size, stat.st_ctime_ns) for name, stat in found.items()}


def _checksums(folder: Path, names: Iterable[str]) -> dict[str, int]:
    checksums = dict.fromkeys(names, 0)
    for name in checksums:
        with (folder / name).open("rb", buffering=0) as file:
            while chunk := file.read(_CHUNK_BYTES):
                checksums[name] = zlib.crc32(chunk, checksums[name])
    return checksums


def write_batch(path: Path, batch: Batch) -> None:
    """Adds to the file a line of JSON that describes the columns, then their bytes."""
    parts = {
        name: (column.codes, column.levels) if isinstance(column, Coded) else (column, None)
        for name, column in batch.columns.items()
    }
    layout = [(name, array.dtype.str, levels) for name, (array, levels) in parts.items()]
    with path.open("ab") as file:
        file.write(json.dumps([batch.rows, layout]).encode() + b"\n")
        file.writelines(np.ascontiguousarray(array).data for array, _ in parts.values())


def read_batches(path: Path) -> Iterator[Batch]:
    with path.open("rb") as file:
        while line := file.readline():
            rows, layout = json.loads(line)
            columns: dict[str, Array | Coded] = {}
            for name, kind, levels in layout:
                array = np.frombuffer(file.read(rows * np.dtype(kind).itemsize), kind)
                columns[name] = array if levels is None else Coded(levels, array)
            yield Batch(rows, columns)


def map_array(path: Path, kind: str) -> Array:
    """Returns the file's content as an array, which the system pages in as it is used."""
    with path.open("rb") as file:
        if not path.stat().st_size:
            return np.empty(0, kind)
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), kind)


def spilled(shape: tuple[int, int], kind: str) -> Array:
    """Returns an empty array. A large one lies in a file without a name, and not on the heap."""
    size = shape[0] * shape[1] * np.dtype(kind).itemsize
    if size <= _MOST_HEAP_BYTES:
        return np.empty(shape, kind)
    with scratch_errors(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as file:
        os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(mmap.mmap(file.fileno(), 0), kind).reshape(shape)
