"""Finds the live files among paths and globs, which may name a table, a part of one, or neither."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import PurePosixPath
from typing import NamedTuple

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.filesystem import FileStatus
from guagua_py.storage.listing import InputFile, distinct, input_file, partition_of
from guagua_py.storage.paths import absolute, canonical, locate
from nn.data.read.options import InputOptions
from nn.data.read.table_files import delta, iceberg, streaming
from nn.data.read.table_files.found import EXPORT_ADVICE, TableFiles
from nn.data.read.table_files.hive import HiveListing

LiveFiles = Callable[[Storage, str, int | None], TableFiles]
"""Takes a table's folder and a version, and names each file from that folder."""

# Tables keep their files in these folders. The short ones are Delta's random prefixes.
_FOLDER_OF_TABLE = re.compile(r".+=.*|data|metadata|_change_data|\w\w", re.DOTALL)
_HUDI_MARKS = (".hoodie", ".hoodie_partition_metadata")


class _Table(NamedTuple):
    root: str
    live_files: LiveFiles


def search(storage: Storage, patterns: Sequence[str], options: InputOptions) -> TableFiles:
    version = options.snapshot
    if len(patterns) == 1 and iceberg.is_metadata(patterns[0]) and storage.status(patterns[0]):
        return iceberg.files_in_metadata(storage, absolute(patterns[0]), version)
    finder = _Finder(storage, options.uncommitted)
    for pattern in patterns:
        finder.add(pattern)
    if not options.uncommitted:
        iceberg.refuse_data_files(absolute(file.path) for file in finder.files)
    tables = {
        table.root: _within(table.live_files(storage, table.root, version), table.root, parts)
        for table, parts in finder.parts.items()
    }
    if len(tables) == 1 and not finder.files:
        return tables.popitem()[1]
    if declaring := [root for root, found in tables.items() if found.columns]:
        raise InputError(
            f"{declaring[0]} is a Delta or Iceberg table, which must be the whole input. "
            "Name it alone, or join the inputs into one table in Spark."
        )
    of_streams = (finder.as_listed(file) for found in tables.values() for file in found.files)
    return TableFiles(distinct([*finder.files, *of_streams]))


class _Finder:
    """Sorts what the patterns name into plain files, and parts of tables that keep a log."""

    def __init__(self, storage: Storage, uncommitted: list[str] | None) -> None:
        self._listing = HiveListing(storage, uncommitted)
        self._of_iceberg = partial(iceberg.live_files, uncommitted=uncommitted)
        self._table_at = cache(self._recognise)
        self.files: list[InputFile] = []
        self.parts: dict[_Table, set[str]] = defaultdict(set)
        """These paths start from their table's folder, so `.` stands for the whole table."""

    def add(self, pattern: str) -> None:
        root, matches = self._listing.match(pattern)
        for match in matches:
            if around := next(self._tables_around(match), None):
                self.parts[around[0]].add(around[1])
                continue
            self._listing.require_live(match)
            for found in self._listing.walk(match, stop=self._table_at):
                if not found.is_folder:
                    self.files.append(input_file(root, found))
                elif table := self._table_at(found.path):
                    self.parts[table].add(".")

    def as_listed(self, file: InputFile) -> InputFile:
        """Gives a file its present time, which differs from that in the log of a copied table."""
        folder, _, name = file.path.rpartition("/")
        self._listing.children(folder)
        status = self._listing.child(folder, name)
        return replace(file, modified=status.modified) if status else file

    def _tables_around(self, match: FileStatus) -> Iterator[tuple[_Table, str]]:
        """Yields each table above `match`, with the path from there. It follows links too."""
        for path in dict.fromkeys([absolute(match.path), canonical(match.path)]):
            place = locate(path)
            names = place.path.split("/")
            for depth in reversed(range(2, len(names))):
                is_file = depth == len(names) - 1 and not match.is_folder
                if (is_file or _FOLDER_OF_TABLE.fullmatch(names[depth])) and (
                    table := self._table_at(place.system + "/".join(names[:depth]))
                ):
                    yield table, "/".join(names[depth:])

    def _recognise(self, folder: str) -> _Table | None:
        listing = self._listing
        if any(listing.child(folder, name) for name in _HUDI_MARKS):
            raise hudi_refusal(folder)
        if listing.child(folder, delta.LOG):
            return _Table(canonical(folder), delta.live_files)
        if iceberg.is_table(listing, folder):
            return _Table(canonical(folder), self._of_iceberg)
        if listing.child(folder, streaming.LOG):
            return _Table(canonical(folder), streaming.live_files)
        return None


def hudi_refusal(table: str) -> InputError:
    return InputError(f"{table} is stored by Hudi, whose files hold old rows too. {EXPORT_ADVICE}")


def _within(found: TableFiles, root: str, parts: set[str]) -> TableFiles:
    """Keeps the table's files that are among these parts or below one of them."""

    def is_named(file: InputFile) -> bool:
        name = PurePosixPath(file.name)
        return any(str(path) in parts for path in (name, *name.parents))

    files = found.files if "." in parts else list(filter(is_named, found.files))
    if found.files and not files:
        raise InputError(
            f"{root}/{min(parts)} lies in the table {root}, but holds none of its live rows. "
            "Name the table's folder and choose rows with guagua.input.where, or copy the files "
            "out of the table."
        )
    # Only a table that declares its columns may keep a partition's rows in other folders.
    for part in parts if found.columns else ():
        inside = next((file for file in files if file.name.startswith(f"{part}/")), None)
        keys = partition_of(part, ())
        wanted = {k: v for k, v in inside.partition.items() if k in keys} if inside else {}
        for file in found.files if wanted else ():
            if wanted | file.partition == file.partition | wanted and not is_named(file):
                raise InputError(
                    f"The table {root} may keep rows of {part} in other folders too, as in "
                    f"{file.name}. Name the table's folder and choose rows with guagua.input.where."
                )
    return replace(found, files=sorted(files, key=lambda file: file.name))
