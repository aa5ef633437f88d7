"""Reads one metadata file of an Iceberg table, and its manifests, through our `Storage`."""

import gzip
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import pyiceberg.io
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import ValidationError
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, StaticTable
from pyiceberg.table.metadata import TableMetadataUtil
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import FloatType, IcebergType

from guagua_py.errors import GuaguaError, InputError
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile, Partition
from guagua_py.storage.paths import canonical, locate
from nn.data.read.reader import CellType
from nn.data.read.source import TableSnapshot
from nn.data.read.table import DeclaredColumn
from nn.data.read.table_files.found import EXPORT_ADVICE, TableFiles

_MAX_FILE_BYTES = 1 << 30
_GZIP_MARK = b"\x1f\x8b"


class Metadata:
    def __init__(self, storage: Storage, path: str) -> None:
        self._root = canonical(path.rsplit("/", 2)[0])
        content = storage.read(path, _MAX_FILE_BYTES)
        with self._explained():
            content = gzip.decompress(content) if content.startswith(_GZIP_MARK) else content
            self._metadata = TableMetadataUtil.parse_raw(content.decode())
        self._old_root = locate(self._metadata.location).path.rstrip("/") + "/"
        self._root = canonical(self._present_root(path.rpartition("/")[0]))
        files = _FileIO(lambda location: storage.read(self._moved(location), _MAX_FILE_BYTES))
        self._table = StaticTable(("table",), self._metadata, path, files, NoopCatalog("none"))
        self.table_id = str(self._metadata.table_uuid)

    def live_files(self, version: int | None) -> TableFiles:
        known = [snapshot.snapshot_id for snapshot in self._metadata.snapshots]
        if version is not None and version not in known:
            raise InputError(
                f"guagua.input.snapshot is {version}, but {self._root} has no such snapshot. "
                f"Its latest are {', '.join(map(str, known[-5:]))}."
            )
        with self._explained():
            scan = self._table.scan(snapshot_id=version)
            if not (current := scan.snapshot()):
                return TableFiles([])
            schema = scan.projection()
            files = [self._file(task, schema) for task in scan.plan_files()]
            snapshot = TableSnapshot("Iceberg", self._root, self.table_id, current.snapshot_id)
            files.sort(key=lambda file: file.name)
            return TableFiles(files, snapshot, self._columns(schema))

    def _present_root(self, folder: str) -> str:
        """A table has moved with its metadata only if that lay inside the table."""
        written = self._metadata.properties.get("write.metadata.path", f"{self._old_root}metadata")
        path = locate(written).path.rstrip("/")
        inside = "/" + path.removeprefix(self._old_root)
        if path.startswith(self._old_root) and folder.endswith(inside):
            return folder.removesuffix(inside)
        return self._metadata.location

    def _columns(self, schema: Schema) -> dict[DeclaredColumn, CellType]:
        # Files that were imported have no field ids, so the table records their columns' names.
        mapping = self._metadata.name_mapping()
        names = {one.field_id: tuple(one.names) for one in mapping.root} if mapping else {}
        columns = {}
        for field in schema.fields:
            stored = names.get(field.field_id, ())
            cell_type = CellType.of_arrow(schema_to_pyarrow(field.field_type))
            default = _text(field.field_type, field.initial_default)
            columns[DeclaredColumn(field.name, stored, field.field_id, default)] = cell_type
        return columns

    def _file(self, task: FileScanTask, schema: Schema) -> InputFile:
        if "AVRO" in {file.file_format.name for file in (task.file, *task.delete_files)}:
            raise ValueError("some of its files are Avro, and only Parquet and ORC are supported")
        path = self._moved(task.file.file_path)
        deletes = [
            {
                "format": delete.file_format.name.lower(),
                "path": self._moved(delete.file_path),
                "of": task.file.file_path,
            }
            for delete in sorted(task.delete_files, key=lambda delete: delete.file_path)
        ]
        name, size = path.removeprefix(f"{self._root}/"), task.file.file_size_in_bytes
        return InputFile(path, name, size, 0, self._partition(task.file, schema), deletes)

    def _partition(self, file: Any, schema: Schema) -> Partition:
        """Returns the columns that partition the file by their plain values."""
        partition: Partition = {}
        for place, field in enumerate(self._metadata.specs()[file.spec_id].fields):
            name = schema.find_column_name(field.source_id)
            if isinstance(field.transform, IdentityTransform) and name and "." not in name:
                partition[name] = _text(schema.find_type(field.source_id), file.partition[place])
        return partition

    def _moved(self, location: str) -> str:
        """Returns where a file is now, since a table that was moved still names its old place."""
        path = locate(location).path
        if path.startswith(self._old_root):
            return f"{self._root}/{path.removeprefix(self._old_root)}"
        return location

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except GuaguaError:
            raise
        except (ValidationError, ValueError, NotImplementedError, EOFError, OSError) as error:
            cause = " ".join(str(error).split())[:300].rstrip(".")
            remedy = EXPORT_ADVICE
            if "equality deletes" in cause:
                cause = "it has equality deletes, which pyiceberg does not apply"
                remedy = "In Spark, compact it with the procedure rewrite_data_files."
            raise InputError(
                f"The Iceberg table {self._root} cannot be read: {cause}. {remedy}"
            ) from error


def _text(kind: IcebergType, value: Any) -> str | None:
    """Spells a value as the name of a folder would."""
    if value is None:
        return None
    if isinstance(kind, FloatType):
        return str(np.float32(value))
    return IdentityTransform().to_human_string(kind, value)


class _FileIO(pyiceberg.io.FileIO):
    """Gives pyiceberg the manifests, each of which `read` returns whole. It writes nothing."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        super().__init__()
        self._read = read

    def new_input(self, location: str) -> pyiceberg.io.InputFile:
        return _Content(location, self._read(location))

    def new_output(self, location: str) -> NoReturn:
        raise io.UnsupportedOperation("write")

    def delete(self, location: object) -> NoReturn:
        raise io.UnsupportedOperation("delete")


class _Content(pyiceberg.io.InputFile):
    def __init__(self, location: str, content: bytes) -> None:
        super().__init__(location)
        self._content = content

    def __len__(self) -> int:
        return len(self._content)

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self._content)
