"""Keeps a worker's rows on local disk, so its heap stays small and a restart need not parse."""

import json
import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from guagua_py.errors import FormatError, GuaguaError
from guagua_py.wire import Array, Arrays, Json, pack, unpack
from nn.data.columns import Batch, Coded

Summary = tuple[Json, Arrays]


def cached(folder: Path, fill: Callable[[Path], Summary]) -> Summary:
    """Returns the summary of the folder's files, and calls `fill` to write them if need be."""
    if found := read_summary(folder):
        return found
    with scratch_errors(folder.parent):
        folder.parent.mkdir(exist_ok=True)
        for stale in folder.parent.glob(folder.name.partition("-")[0] + "-*"):
            shutil.rmtree(stale, ignore_errors=True)
        # The draft has a name of its own, since this worker's predecessor may still be writing.
        draft = Path(tempfile.mkdtemp(prefix=folder.name, dir=folder.parent))
        summary, arrays = fill(draft)
        (draft / "summary").write_bytes(pack({"sizes": _sizes(draft), "summary": summary}, arrays))
        draft.rename(folder)
    return summary, arrays


def read_summary(folder: Path) -> Summary | None:
    """Returns None unless the folder holds a whole cache."""
    with suppress(OSError, FormatError):
        content, arrays = unpack((folder / "summary").read_bytes())
        if content["sizes"] == _sizes(folder):
            return content["summary"], arrays
    return None


@contextmanager
def scratch_errors(scratch: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GuaguaError(
            f"Cannot cache rows in {scratch}: {error.strerror}. See guagua.scratch.dir."
        ) from error


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.name != "summary"}


def write_batch(path: Path, batch: Batch) -> None:
    """Adds to the file a line of JSON that describes the columns, then their bytes."""
    parts = {
        name: (column.codes, column.levels) if isinstance(column, Coded) else (column, None)
        for name, column in batch.columns.items()
    }
    layout = [(name, array.dtype.str, levels) for name, (array, levels) in parts.items()]
    arrays = (np.ascontiguousarray(array).data for array, _ in parts.values())
    with path.open("ab") as file:
        file.write(b"".join([json.dumps([batch.rows, layout]).encode(), b"\n", *arrays]))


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
