"""Chooses the reader of a file. A new format is a `Reader` and an entry in `READERS`.

A table that declares its columns, as Delta, Iceberg and the catalog do, may have files that hold a
column under an older name, or rows that it has deleted.
"""

import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile
from guagua_py.storage.splits import Split
from guagua_py.wire import Array, Json, parsing
from nn.data.read.avro import AvroReader
from nn.data.read.columnar import OrcReader, ParquetReader
from nn.data.read.reader import START_BYTES, RawBatch, Reader
from nn.data.read.table import Table
from nn.data.read.text import TextReader

READERS: dict[str, Reader] = {
    reader.name: reader for reader in (TextReader(), ParquetReader(), OrcReader(), AvroReader())
}

_MAX_FILE_BYTES = 2 << 30
_VECTOR_MARK = (1681511377).to_bytes(4, "little")


def reader_of(storage: Storage, path: str) -> Reader:
    """Goes by the file's first bytes, and then by its suffix. Text takes whatever is left."""
    with storage.open(path) as stream:
        start = stream.read(START_BYTES)
    text, *others = READERS.values()
    claims = (reader for name in ("", path) for reader in others if reader.recognises(name, start))
    return next(claims, text)


def declared_reader(storage: Storage, path: str) -> Reader:
    with _explaining_loss(storage, [path]):
        reader = reader_of(storage, path)
    if reader is READERS["text"]:
        raise InputError(f"{path} is not Parquet, ORC or Avro, as the files of its table must be.")
    return reader


def read_declared(
    storage: Storage, file: InputFile, splits: Sequence[Split], table: Table
) -> Iterator[RawBatch]:
    """Yields the live rows of some splits, under the table's column names."""
    import pyarrow

    reader = declared_reader(storage, file.path)
    with _explaining_loss(storage, [one["path"] for one in file.deletes if "path" in one]):
        deleted = deleted_rows(storage, file)
    as_stored = _as_stored(storage, file.path, reader.name, table)
    pairs, wanted = zip(table.names, table.declared, strict=False), table.wanted
    defaults = {n: one.default for n, one in pairs if one.default is not None and n in wanted}
    for raw in reader.read(storage, file, splits, as_stored):
        for name in defaults:
            if name not in raw.cells.schema.names:
                cells = pyarrow.repeat(defaults[name], len(raw.positions))
                raw = raw._replace(cells=raw.cells.append_column(name, cells))
        if deleted.size:
            rows = np.asarray(raw.positions)
            low, high = np.searchsorted(deleted, [rows[0], rows[-1] + 1])
            is_live = ~np.isin(rows, deleted[low:high])
            raw = raw._replace(cells=raw.cells.filter(is_live), positions=rows[is_live].tolist())
        if raw.positions:
            yield raw


def _as_stored(storage: Storage, path: str, format_name: str, table: Table) -> Table:
    """Gives each declared column that has a field id the name that this file has for that id."""
    if all(column.id is None for column in table.declared):
        return table
    if names := _names_by_id(storage, path, format_name):
        found = [replace(one, stored_names=names.get(one.id, ())) for one in table.declared]
        return replace(table, declared=found)
    if not any(column.stored_names for column in table.declared):
        raise InputError(
            f"{path} has no field ids, so its columns are not known. "
            "In Spark, rewrite the table's data files."
        )
    return table


def _names_by_id(storage: Storage, path: str, format_name: str) -> dict[int | None, tuple[str]]:
    import pyarrow.orc
    import pyarrow.parquet

    with storage.open(path) as stream:
        try:
            is_orc = format_name == "orc"
            schema = (
                pyarrow.orc.ORCFile(stream).schema
                if is_orc
                else pyarrow.parquet.read_schema(stream)
            )
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"The columns of {path} cannot be read: {error}") from error
    key = b"iceberg.id" if is_orc else b"PARQUET:field_id"
    return {int(one.metadata[key]): (one.name,) for one in schema if key in (one.metadata or {})}


@contextmanager
def _explaining_loss(storage: Storage, paths: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if lost := next((path for path in paths if not storage.status(path)), None):
            raise InputError(
                f"{lost} belongs to the version of the table that is being read, but is gone. "
                "VACUUM and expire_snapshots delete the files of old versions. Start a new job on "
                "a later guagua.input.snapshot, or restore the file."
            ) from error
        raise


def deleted_rows(storage: Storage, file: InputFile) -> Array:
    """Returns the numbers of the deleted rows, counted from 0, in rising order."""
    parts = [np.empty(0, np.int64)]
    for delete in file.deletes:
        with parsing(f"The deleted rows of {file.path} in {delete.get('path', 'the log')}"):
            parts.append(np.asarray(_READERS[delete["format"]](storage, delete), np.int64))
    return np.unique(np.concatenate(parts))


def decode_z85(text: str) -> bytes:
    from zmq.utils import z85

    return z85.decode(text)


def _inline_vector(_: Storage, delete: Json) -> Array:
    return _bitmap(decode_z85(delete["text"])[: delete["size"]])


def _stored_vector(storage: Storage, delete: Json) -> Array:
    """Reads one of Delta's deletion vectors, which lies between its length and its checksum."""
    with storage.open(delete["path"]) as stream:
        stream.seek(delete["offset"] + 4)
        content = stream.read(delete["size"])
        if zlib.crc32(content) != int.from_bytes(stream.read(4)):
            raise ValueError("they do not match their checksum")
    return _bitmap(content)


def _bitmap(content: bytes) -> Array:
    from pyroaring import BitMap64

    if not content.startswith(_VECTOR_MARK):
        raise ValueError("they are in an unknown format")
    return np.asarray(BitMap64.deserialize(content.removeprefix(_VECTOR_MARK)).to_array())


def _puffin_vectors(storage: Storage, delete: Json) -> Array:
    from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
    from pyiceberg.table.puffin import PuffinFile

    puffin = PuffinFile(storage.read(delete["path"], _MAX_FILE_BYTES))
    for vector in deletion_vectors_from_puffin_file(puffin):
        if vector.referenced_data_file == delete["of"]:
            return vector.to_vector().to_numpy()
    return np.empty(0)


def _positions(storage: Storage, delete: Json) -> Array:
    """Reads one of Iceberg's position delete files, which may serve several data files."""
    import pyarrow.compute
    import pyarrow.orc
    import pyarrow.parquet

    content = io.BytesIO(storage.read(delete["path"], _MAX_FILE_BYTES))
    is_orc = delete["format"] == "orc"
    opened = pyarrow.orc.ORCFile(content) if is_orc else pyarrow.parquet.ParquetFile(content)
    rows = opened.read(["file_path", "pos"])
    return rows["pos"].filter(pyarrow.compute.equal(rows["file_path"], delete["of"])).to_numpy()


_READERS = {
    "inline vector": _inline_vector,
    "vector": _stored_vector,
    "puffin": _puffin_vectors,
    "parquet": _positions,
    "orc": _positions,
}
