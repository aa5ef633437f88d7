"""Turns a table of Spark's catalog into files that our own readers take."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.listing import (
    InputFile,
    Partition,
    alternatives,
    name_pattern,
    partition_of,
    partition_value,
)
from guagua_py.storage.paths import absolute
from guagua_py.wire import Json
from nn.data.read.options import InputOptions
from nn.data.read.reader import CellType
from nn.data.read.table import DeclaredColumn
from nn.data.read.table_files import iceberg
from nn.data.read.table_files.found import EXPORT_ADVICE, TableFiles, type_of_spark
from nn.data.read.table_files.hive import HiveListing, acid_refusal, is_hives_own
from nn.data.read.table_files.search import hudi_refusal, search

if TYPE_CHECKING:
    from guagua_py.launch.spark.catalog import CatalogTable

TABLE_PREFIX = "table:"
_TYPED_FORMATS = ("parquet", "orc", "avro", "ParquetHiveSerDe", "OrcSerde", "AvroSerDe")
if TYPE_CHECKING:
    from guagua_py.launch.spark.catalog import CatalogFiles, CatalogTable

# With any other property, Spark's rows might differ from ours.
_CSV_PROPERTIES = {
    *("sep", "delimiter", "header", "quote", "escape", "nullvalue", "multiline", "encoding"),
    *("charset", "compression", "inferschema", "path", "serialization.format"),
    *("recursivefilelookup", "pathglobfilter"),
}


def catalog_files(storage: Storage, name: str, options: InputOptions) -> TableFiles:
    table = _look_up(storage, name)
    if table.is_view:
        raise InputError(f"{name} is a view, which has no files. {EXPORT_ADVICE}")
    if path := table.properties.get("metadata_location"):
        return iceberg.files_in_metadata(storage, path, options.snapshot)
    if table.provider == "delta":
        return search(storage, [table.files.location], options)
    if table.provider == "hudi" or "hudi" in table.files.input_format:
        raise hudi_refusal(name)
    is_transactional = table.properties.get("transactional", "").lower() == "true"
    if is_transactional and table.properties.get("transactional_properties") != "insert_only":
        raise acid_refusal(name)
    reading = _text_options(table, name, options)
    listing = {key.lower(): text for key, text in table.files.properties.items()}
    if timed := listing.keys() & {"modifiedbefore", "modifiedafter"}:
        raise InputError(
            f"{name} has the option {min(timed)}, which is not supported. {EXPORT_ADVICE}"
        )
    is_recursive = listing.get("recursivefilelookup", "").lower() == "true"
    if table.partitions is None and table.provider != "hive":
        # Spark itself lists such a table's folders, or reads a stream's log.
        found = search(storage, [table.files.location], options)
        files = list(_in_partitions(table, found.files, is_recursive))
    else:
        found = TableFiles([])
        files = list(
            _registered_files(HiveListing(storage, options.uncommitted), table, is_recursive)
        )
    patterns = list(map(name_pattern, alternatives(listing.get("pathglobfilter", "*"))))
    files = [f for f in files if any(p.fullmatch(f.path.rpartition("/")[2]) for p in patterns)]
    found = replace(found, files=files)
    types = {field["name"]: type_of_spark(field["type"]) for field in table.fields}
    if reading:
        return replace(found, text_options=reading, text_types=types)
    return replace(found, columns={_column(name, one): types[one["name"]] for one in table.fields})


def _column(table: str, field: Json) -> DeclaredColumn:
    """Spark records the value for older files as an SQL literal, such as `DATE '2024-01-01'`."""
    name, sql = field["name"], field["metadata"].get("EXISTS_DEFAULT")
    if sql is None or type_of_spark(field["type"]) is CellType.OTHER:
        return DeclaredColumn(name, (name,))
    from nn.data.read.condition import constant  # Other tables need no SQL library.

    try:
        return DeclaredColumn(name, (name,), default=constant(sql))
    except ValueError:
        raise InputError(
            f"{table} gives {name} the default {sql[:60]}, which is not supported. {EXPORT_ADVICE}"
        ) from None


@lru_cache(maxsize=2)
def _look_up(storage: Storage, name: str) -> "CatalogTable":
    """Remembers the answer for one command, which has its own `Storage`. Spark is slow to start."""
    from guagua_py.launch.spark.catalog import describe_table  # Other inputs need no pyspark.

    return describe_table(storage.settings, name)


def _text_options(table: "CatalogTable", name: str, options: InputOptions) -> Json:
    """Returns how to read a text table, and nothing for a format that stores its columns' names."""
    places = [table.files, *(files for _, files in table.partitions or ())]
    found: list[Json] = []
    for files in places if table.provider == "hive" else places[:1]:
        kind = files.serde.rpartition(".")[2] if table.provider == "hive" else table.provider
        is_typed = kind in _TYPED_FORMATS and "Symlink" not in files.input_format
        found.append({} if is_typed else text_options(name, kind, table, files, options))
    if any(one != found[0] for one in found):
        raise InputError(f"The partitions of {name} differ in their formats. {EXPORT_ADVICE}")
    return found[0]


def _in_partitions(
    table: "CatalogTable", files: list[InputFile], is_recursive: bool
) -> Iterator[InputFile]:
    """Keeps the files that lie in a partition, or in the folder of a table with none."""
    depth = len(table.partition_columns)
    for file in files:
        *folders, _ = file.name.split("/")
        if len(folders) == depth or (is_recursive and len(folders) > depth):
            yield replace(file, partition=partition_of("", folders[:depth]))


def _registered_files(
    listing: HiveListing, table: "CatalogTable", is_recursive: bool
) -> Iterator[InputFile]:
    places = [({}, table.files)] if table.partitions is None else table.partitions
    registered = {absolute(files.location) for _, files in places}
    for values, files in sorted(places, key=lambda place: place[1].location):
        partition: Partition = {name: partition_value(text) for name, text in values.items()}
        if not (status := listing.storage.status(files.location)):
            continue  # Hive takes a partition without a folder as empty.
        for child in listing.visible(status.path) if status.is_folder else [status]:
            is_stray = child.is_folder and not (is_recursive or is_hives_own(child.name))
            if is_stray and (table.provider != "hive" or absolute(child.path) in registered):
                continue
            for file in listing.walk(child):
                if is_stray:
                    raise InputError(
                        f"{file.path} lies in a subfolder, which Hive reads or not as its session "
                        f"is set. To read it, set guagua.input.dir={table.files.location}. To "
                        "leave it out, start the subfolder's name with _."
                    )
                name = file.path.removeprefix(f"{table.files.location}/")
                yield InputFile(file.path, name, file.size, file.modified, partition)


def text_options(
    name: str, kind: str, table: "CatalogTable", files: "CatalogFiles", options: InputOptions
) -> Json:
    """Returns values of `InputOptions`. `kind` is Spark's format, or the class of Hive's SerDe."""
    try:
        if kind == "csv":
            found = _of_csv({key.lower(): text for key, text in files.properties.items()})
        elif kind == "LazySimpleSerDe" and files.input_format.endswith(".TextInputFormat"):
            found = _of_hive(files.properties | table.properties)
        else:
            stored_as = f"{kind} {files.input_format.rpartition('.')[2]}".strip()
            raise ValueError(f"the format {stored_as if table.provider == 'hive' else kind}")
        if len(found["delimiter"]) != 1:
            raise ValueError(f"the delimiter {found['delimiter']!r}")
    except ValueError as error:
        raise InputError(f"{name} has {error}, which is not supported. {EXPORT_ADVICE}") from None
    names = [field["name"] for field in table.fields]
    return found | {
        "columns": [name for name in names if name not in table.partition_columns],
        "missing": [*options.missing, *filter(None, found["missing"])],
        "header": False,
        "decimal": ".",
        "extra_columns": "ignore",
    }


def _of_hive(properties: dict[str, str]) -> Json:
    for key in ("escape.delim", "skip.footer.line.count", "serialization.last.column.takes.rest"):
        if properties.get(key, "0") not in ("0", "false"):
            raise ValueError(f"the property {key}")
    delimiter = properties.get("field.delim") or properties.get("serialization.format", "1")
    encoding = properties.get("serialization.encoding", "utf-8")
    # Hive takes a number as a signed byte, and of other text only the first character.
    if re.fullmatch(r"[-+]?\d+", delimiter) and -128 <= int(delimiter) < 128:
        try:
            delimiter = bytes([int(delimiter) % 256]).decode(encoding)
        except (UnicodeError, LookupError):
            raise ValueError(f"the delimiter byte {delimiter} in {encoding} text") from None
    return {
        "delimiter": delimiter[0],
        "missing": [properties.get("serialization.null.format", r"\N")],
        "skip_lines": int(properties.get("skip.header.line.count", 0)),
        "encoding": encoding,
        "quote": "none",
        "escape": "none",
        "multiline": False,
    }


def _of_csv(properties: dict[str, str]) -> Json:
    if unknown := properties.keys() - _CSV_PROPERTIES:
        raise ValueError(f"the option {min(unknown)}")
    return {
        "delimiter": properties.get("sep", properties.get("delimiter", ",")).replace(r"\t", "\t"),
        "missing": [properties.get("nullvalue")],
        "skip_lines": int(properties.get("header", "").lower() == "true"),
        "encoding": properties.get("encoding", properties.get("charset", "utf-8")),
        "quote": properties.get("quote", '"') or "none",
        "escape": properties.get("escape", "\\") or "none",
        "multiline": properties.get("multiline", "").lower() == "true",
    }
