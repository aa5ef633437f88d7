"""Takes a first look at a table in any format: its files, its column names and its first rows."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile
from guagua_py.storage.splits import END, cut, default_split_size
from nn.data.columns import Vocabulary
from nn.data.encode.field import Field
from nn.data.read.options import InputOptions
from nn.data.read.reader import CellType, Guess, Reader, TableHead
from nn.data.read.source import Source
from nn.data.read.table import MAX_COLUMNS, Dialect, Table, places_in
from nn.data.read.table_files import TableFiles, find_files, no_rows

if TYPE_CHECKING:
    from nn.data.read.where import Selection
SAMPLED_PARTS = 32


@dataclass
class Preview:
    storage: Storage
    dialect: Dialect
    found: TableFiles
    """These are the files of the partitions that `where` leaves."""
    reader: Reader
    head: TableHead
    names: list[str] | None
    """This is None if the columns are known only by their numbers."""
    partitions: list[str]
    selection: "Selection | None"
    """This is None unless single rows have to be tested."""

    @property
    def width(self) -> int:
        return len(self.names) if self.names else self.head.width

    def columns(self, names: list[str]) -> list[str]:
        """Returns these names of the files' columns, followed by the other partition columns."""
        vocabulary = Vocabulary(names)
        return [*names, *(name for name in self.partitions if vocabulary.find(name) is None)]

    def share_of_numbers(self, name: str, place: int, rows: slice = slice(None)) -> float | None:
        """Judges a column of the files by these first rows, and a partition by all its values."""
        if place < self.width:
            return self.head.share_of_numbers(place, self.dialect, rows)
        values = {f.partition_value(name) for f in self.found.files if f.has_partition(name)}
        return TableHead("", rows=[[one] for one in values if one]).share_of_numbers(
            0, self.dialect
        )

    def table(self, names: list[str], fields: list[Field], precision: str) -> Table:
        """Makes the table whose files have the columns `names`, with its filter for rows."""
        wanted = dict.fromkeys([*names, *(field.name for field in fields)])
        columns, known = self.columns(list(wanted)), Vocabulary(self.partitions)
        partitions = [name for name in columns if known.find(name) is not None]
        reader, header = self.reader.name, self.head.header
        table = Table(self.dialect, reader, names, header, fields, precision, [], partitions)
        table = replace(table, declared=list(self.found.columns))
        if not self.selection:
            return table
        tested = self.selection.resolve(columns, self.head.path)
        # All the rows of the first file may have been deleted.
        files = [*itertools.dropwhile(lambda file: file.path != self.head.path, self.found.files)]
        first = Source(files, cut([file.size for file in files], END))
        bare = replace(table, fields=[], keep=[*tested.values()])
        cells = first.read_cells(self.storage, bare, is_quiet=True)
        if not (sample := next((raw for *_, raw in cells if raw.positions), None)):
            raise InputError(f"{self.head.path} has no good row on which to try `where`.")
        types = zip(names, self.head.types, strict=False)
        texts = {name for name, stored in types if stored is CellType.TEXT}
        texts |= set(self.found.strings)
        texts |= {field.name for field in table.having("feature") if not field.kind.is_numeric}
        return replace(table, where=self.selection.row_filter(table, tested, sample, texts))

    def source(self, storage: Storage, options: InputOptions) -> Source:
        """Cuts the files into splits."""
        lengths = self.reader.lengths(storage, self.found.files)
        size = options.split_size or default_split_size(sum(lengths))
        splits = cut(lengths, size if self.head.can_split else max(lengths))
        return Source(self.found.files, splits, self.found.snapshot)


def select(
    where: tuple[str, str | None], unless: tuple[str, str | None] = ("", None)
) -> "Selection | None":
    """Parses the conditions that are set. Each comes with the name that errors give it."""
    if not (where[1] or unless[1]):
        return None
    from nn.data.read.where import Selection  # Other jobs need no DuckDB.

    return Selection(where, unless)


def preview_table(
    storage: Storage, options: InputOptions, patterns: Sequence[str], needed: Sequence[str] = ()
) -> Preview:
    """Looks at the rows that meet `input.where`, for a model that needs only some columns."""
    selection = select(("guagua.input.where", options.where))
    found = find_files(storage, options, patterns)
    return preview_files(storage, options, found, selection, needed, is_for_a_model=True)


def preview_files(
    storage: Storage,
    options: InputOptions,
    whole: TableFiles,
    selection: "Selection | None",
    needed: Sequence[str] = (),
    is_for_a_model: bool = False,
) -> Preview:
    """Opens other partitions only to find a `needed` column that the selected ones lack."""
    options = replace(options, **whole.text_options)
    found = whole
    if selection:
        files, is_decided = selection.prune(whole.files, whole.strings)
        found = replace(whole, files=files)
        if not found.paths:
            raise InputError(f"No partition meets {selection.origin}. {_partitions_of(whole)}")
        needed, selection = [*needed, *selection.columns], None if is_decided else selection
    reader = found.reader(storage)
    if not (head := reader.head(storage, found.paths, options)):
        raise no_rows(found.paths[:3])
    keys = (name for file in whole.files for name in file.partition)
    partitions = list({name.casefold(): name for name in keys}.values())
    if whole.columns:
        head = TableHead(
            head.path, [one.name for one in whole.columns], list(whole.columns.values())
        )
    elif head.header and len(whole.paths) > 1:
        others = [file for file in found.files if file.path != head.path]
        for other in sampled_heads(storage, reader, others, options):
            merge_head(head, other)
        if not (is_for_a_model or options.features):
            for other in other_heads(storage, reader, others, options, head):
                merge_head(head, other)
        searched = other_heads(storage, reader, whole.files, options, head)
        while (lacking := _lacking(needed, [*(options.columns or head.header), *partitions])) and (
            further := next(searched, None)
        ):
            merge_head(head, further, lacking)
    dialect = replace(options.dialect, escape=options.dialect.escape or head.escape)
    names = _names(head, options.columns)
    preview = Preview(storage, dialect, found, reader, head, names, partitions, selection)
    if preview.width > MAX_COLUMNS:
        raise InputError(
            f"{head.path} has {preview.width} columns, over the limit of {MAX_COLUMNS}."
        )
    return preview


def _lacking(needed: Sequence[str], names: Sequence[str]) -> list[str]:
    vocabulary = Vocabulary(names)
    return [name for name in needed if vocabulary.find(name) is None]


def _partitions_of(found: TableFiles) -> str:
    first, last = (
        "/".join(f"{name}={value}" for name, value in file.partition.items())
        for file in (found.files[0], found.files[-1])
    )
    return f"They run from {first} to {last}." if first else "It is false for every row."


def guess_settings(
    storage: Storage, options: InputOptions, patterns: Sequence[str]
) -> dict[str, Guess]:
    """Proposes, by key, the settings that `preview_table` needs for this table."""
    found = find_files(storage, options, patterns)
    return {} if found.text_options else found.reader(storage).guess(storage, found.paths, options)


def _names(head: TableHead, declared: list[str] | None) -> list[str] | None:
    if declared and head.header and len(declared) != head.width:
        raise InputError(
            f"guagua.input.columns has {len(declared)} names, but {head.path} has {head.width}."
        )
    if not (names := declared or head.header or head.outside_names):
        return None
    names = [name or str(number) for number, name in enumerate(names, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{head.path}: two columns are named {repeated[0]!r}. Rename them in "
            "guagua.input.columns, or check guagua.input.header and guagua.input.skip.lines."
        )
    return names


def sampled_heads(
    storage: Storage, reader: Reader, files: Sequence[InputFile], options: InputOptions
) -> Iterator[TableHead]:
    """Looks at the newest part, and at others that are spread evenly over the table."""
    for path in _sample(files):
        with suppress(InputError):  # If its rows are wanted, reading them reports what is wrong.
            if head := reader.head(storage, [path], options):
                yield head


def other_heads(
    storage: Storage,
    reader: Reader,
    files: Sequence[InputFile],
    options: InputOptions,
    known: TableHead,
) -> Iterator[TableHead]:
    """Reads the names in every part, and looks at the first part that has each set of them."""
    seen = {frozenset(known.header or ())}
    for path in dict.fromkeys([*_sample(files), *(file.path for file in files if file.size)]):
        with suppress(InputError):
            names = frozenset(reader.names(storage, path, options))
            if names not in seen and (head := reader.head(storage, [path], options)):
                seen.add(names)
                yield head


def _sample(files: Sequence[InputFile]) -> list[str]:
    if not (files := [file for file in files if file.size]):
        return []
    newest = max(files, key=lambda file: file.modified)
    spread = (files[(len(files) - 1) * n // (SAMPLED_PARTS - 1)] for n in range(SAMPLED_PARTS))
    return list(dict.fromkeys(file.path for file in (*spread, newest)))


def merge_head(head: TableHead, other: TableHead, only: Collection[str] | None = None) -> None:
    """Adds to `head` the other part's further columns, or those of them that are in `only`."""
    head.escape = head.escape or other.escape
    if not (head.header and other.header):
        return
    places = places_in(head.header, other.header)
    if all(place is None for place in places):
        return  # This is no part of the same table, which reading it will report.
    width, wanted = len(head.header), Vocabulary(list(only or ()))
    for theirs, (name, place) in enumerate(zip(other.header, places, strict=True)):
        if place is None and (only is None or wanted.find(name) is not None):
            places[theirs] = len(head.header)
            head.header = [*head.header, name]
            head.types = [*head.types, *other.types[theirs : theirs + 1]]
        elif place is not None and other.types and head.types[place] is CellType.NUMBER:
            head.types[place] = other.types[theirs]  # A column of nulls, or numbers, became text.
    if len(head.header) > width:
        for row in other.rows:
            cells = dict(zip(places, row, strict=False))
            head.rows.append([cells.get(place, "") for place in range(len(head.header))])
