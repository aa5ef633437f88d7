"""Finds a Delta table's live files and columns through `deltalake`."""

import json
import re
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.filesystem import FileStatus
from guagua_py.storage.listing import InputFile
from guagua_py.storage.paths import has_scheme
from guagua_py.wire import Json
from nn.data.read.formats import decode_z85
from nn.data.read.source import TableSnapshot
from nn.data.read.table import DeclaredColumn
from nn.data.read.table_files.found import EXPORT_ADVICE, TableFiles, missing_extra, type_of_spark

LOG = "_delta_log"
_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\.(.*\.)?(parquet|json))")
_PART = re.compile(r"(\d{20})\.checkpoint\.\d{10}\.(\d{10})\.parquet")
_UUID_LETTERS = 20
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantType",
}


def live_files(storage: Storage, root: str, version: int | None) -> TableFiles:
    try:
        import deltalake
    except ImportError:
        raise missing_extra(root, "delta") from None

    # The library has its own way to HDFS, which knows nothing of our addresses and tokens.
    with tempfile.TemporaryDirectory() as folder:
        _copy_log(storage, f"{root}/{LOG}", Path(folder, LOG), version)
        try:
            return _describe(deltalake.DeltaTable(folder, version), root)
        except (deltalake.exceptions.DeltaError, OSError) as error:
            cause = " ".join(str(error).replace(folder, root).split())[:300].rstrip(".")
            at = "" if version is None else f" at guagua.input.snapshot={version}"
            raise InputError(
                f"The Delta table {root} cannot be read{at}: {cause}. {EXPORT_ADVICE}"
            ) from error


def _copy_log(storage: Storage, log: str, copy: Path, version: int | None) -> None:
    """Copies what makes up a version: the last whole checkpoint up to it, and the commits."""
    children = storage.children(log)
    numbers = {one: int(found[1]) for one in children if (found := _LOG_FILE.fullmatch(one.name))}
    if not numbers:
        raise InputError(f"{log} is empty, so the Delta table's files are not known.")
    last = max(numbers.values()) if version is None else version
    if last not in numbers.values():
        raise InputError(
            f"guagua.input.snapshot is {version}, but {log} has the versions "
            f"{min(numbers.values())} to {max(numbers.values())}."
        )
    numbers = {one: numbers[one] for one in _without_partial_checkpoints(list(numbers))}
    first = max((n for one, n in numbers.items() if n <= last and _is_checkpoint(one)), default=0)
    wanted = {one.name: one.path for one, number in numbers.items() if first <= number <= last}
    if any(child.name == "_sidecars" for child in children):
        sidecars = storage.children(f"{log}/_sidecars")
        wanted |= {f"_sidecars/{one.name}": one.path for one in sidecars}
    for name, path in wanted.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        with storage.open(path) as source, (copy / name).open("wb") as target:
            shutil.copyfileobj(source, target)


def _is_checkpoint(file: FileStatus) -> bool:
    return ".checkpoint." in file.name


def _without_partial_checkpoints(files: list[FileStatus]) -> Iterator[FileStatus]:
    """A checkpoint may lack some of its parts even if `_last_checkpoint` names it."""
    files = [file for file in files if file.size or not _is_checkpoint(file)]
    parts = {file: part.groups() for file in files if (part := _PART.fullmatch(file.name))}
    counts = Counter(parts.values())
    return (f for f in files if f not in parts or counts[parts[f]] == int(parts[f][1]))


def _describe(table: Any, root: str) -> TableFiles:
    import pyarrow

    features = {name.removesuffix("-preview") for name in table.protocol().reader_features or ()}
    if unknown := features - _KNOWN_FEATURES:
        raise InputError(
            f"The Delta table {root} uses {min(unknown)}, which is not supported. {EXPORT_ADVICE}"
        )
    metadata = table.metadata()
    mapping = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    if table.protocol().min_reader_version != 2 and "columnMapping" not in features:
        mapping = "none"  # The property counts only under a protocol that has the feature.
    fields = json.loads(table.schema().to_json())["fields"]
    columns = {_column(field, mapping): type_of_spark(field["type"]) for field in fields}
    types = {field["name"]: field["type"] for field in fields}
    partitions = {name: types[name] for name in metadata.partition_columns}
    actions = pyarrow.table(table.get_add_actions())
    needed = {"path", "size_bytes", "modification_time", "partition", "deletion_vector"}
    actions = actions.select([name for name in actions.column_names if name in needed])
    files = [_file(root, action, partitions) for action in actions.to_pylist()]
    return TableFiles(files, TableSnapshot("Delta", root, metadata.id, table.version()), columns)


def _column(field: Json, mapping: str) -> DeclaredColumn:
    name, notes = field["name"], field["metadata"]
    if mapping == "none":
        return DeclaredColumn(name, (name,))
    number = notes["delta.columnMapping.id"] if mapping == "id" else None
    return DeclaredColumn(name, (notes["delta.columnMapping.physicalName"],), number)


def _file(root: str, action: Json, partitions: dict[str, str]) -> InputFile:
    name = unquote(action["path"])
    path = name if has_scheme(name) or name.startswith("/") else f"{root}/{name}"
    partition = {key: _text(action["partition"][key], kind) for key, kind in partitions.items()}
    vector = action.get("deletion_vector")
    deletes = [_deletion_vector(root, vector)] if vector else []
    size, modified = action["size_bytes"], action["modification_time"]
    return InputFile(path, name, size, modified, partition, deletes)


def _text(value: Any, kind: str) -> str | None:
    """Spells a partition's value as the name of its folder would."""
    if kind == "float" and value is not None:
        return str(np.float32(value))
    if isinstance(value, datetime):
        return str(value.replace(tzinfo=None))
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)


def _deletion_vector(root: str, vector: Json) -> Json:
    kind, text, size = vector["storageType"], vector["pathOrInlineDv"], vector["sizeInBytes"]
    if kind == "i":
        return {"format": "inline vector", "text": text, "size": size}
    if kind == "u":
        name = f"deletion_vector_{uuid.UUID(bytes=decode_z85(text[-_UUID_LETTERS:]))}.bin"
        path = "/".join(filter(None, [root, text[:-_UUID_LETTERS], name]))
    else:
        path = unquote(text)
    return {"format": "vector", "path": path, "offset": vector["offset"] or 0, "size": size}
