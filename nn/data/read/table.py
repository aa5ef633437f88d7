"""Says how to read a table: its format and dialect, its columns, and their roles."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from guagua_py.errors import InputError
from nn.data.cells import CellRules, Entries
from nn.data.columns import Vocabulary, listed
from nn.data.encode.field import Field
from nn.data.encode.kinds import NUMBER

MAX_COLUMNS = 20_000


@dataclass(frozen=True)
class Dialect:
    """Says how text is spelt. The missing markers apply to every format."""

    delimiter: str
    header: bool
    skip_lines: int
    decimal: str
    quote: str | None
    encoding: str
    missing: list[str]
    ignore_extra: bool
    escape: str | None = None
    is_formatted: bool = False
    """This says whether numbers may be written as spreadsheets show them."""
    time_format: str | None = None

    @cached_property
    def _rules(self) -> CellRules:
        return CellRules(decimal=self.decimal, is_formatted=self.is_formatted)

    @cached_property
    def markers(self) -> list[str]:
        """Returns what marks a missing cell in any column, for a look at rows without names."""
        entries = Entries(self.missing)
        return sorted({*entries.shared, *(x for own in entries.by_column.values() for x in own)})

    def cell_rules(self, decimal: str, precision: str = "float64") -> CellRules:
        """Returns the rules for a batch whose numbers have this decimal mark."""
        is_formatted = self.is_formatted and decimal == self.decimal
        return CellRules(self.missing, precision, decimal, is_formatted, self.time_format)

    def is_number(self, text: str) -> bool:
        return self._rules.is_number(text)


@dataclass(frozen=True)
class RowFilter:
    """Holds an SQL condition, and for each name in it our column and the type to read it as."""

    sql: str
    columns: dict[str, str]
    types: dict[str, str]
    partitions: list[str] = field(default_factory=list)
    """These names stand for partition values, which the dialect of the files does not govern."""


@dataclass(frozen=True)
class DeclaredColumn:
    """Says how to find in a file a column that a table's log or the catalog declares."""

    name: str
    stored_names: tuple[str, ...]
    id: int | None = None
    """In a file that has field ids, this finds the column whatever its name is."""
    default: str | None = None
    """This is the value in files that were written before the column was added."""


@dataclass(frozen=True)
class Table:
    dialect: Dialect
    format: str
    """This is the name of the reader."""
    names: list[str]
    """These name every column that stands in the files, in the first file's order."""
    header: list[str] | None
    """These are the files' own names for them, if they have any. A file may lack some."""
    fields: list[Field]
    precision: str = "float32"
    keep: list[str] = field(default_factory=list)
    """These columns are passed through to the predictions as they are."""
    partitions: list[str] = field(default_factory=list)
    """These columns have one value for each file."""
    where: RowFilter | None = None
    declared: list[DeclaredColumn] = field(default_factory=list)
    """If the table declares its columns, these stand for those in `names`."""
    has_empty_rows: bool = False
    """This says whether a line of empty cells is a row, as it must be to get its score."""
    skips_unlabelled: bool = False
    """This says whether a row without a label is passed over, since it is only history."""
    context: list[Field] = field(default_factory=list)
    """History has read these columns. They are parsed again, so that the same rows are bad."""

    def as_stored(self) -> Self:
        """Returns the table as its files hold it."""
        fields = [
            replace(one, is_optional=True) if self.skips_unlabelled and one.role == "label" else one
            for one in (*self.fields, *self.context)
            if not one.is_computed
        ]
        return replace(self, fields=fields)

    def with_history(self, columns: Sequence[Field], unused: Collection[str] = ()) -> Self:
        """Adds these inputs, and sets aside the features and other columns that only they read."""
        context = [one for one in self.fields if one.role == "context" or one.name in unused]
        inputs = [one for one in self.fields if one.is_input and one not in context]
        others = [one for one in self.fields if not one.is_input and one not in context]
        return replace(self, fields=[*inputs, *columns, *others], context=context)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.names, *self.partitions]))

    @property
    def verbatim(self) -> set[str]:
        """Returns the columns whose cells are needed as they are written."""
        return {*self.keep, *(self.where.columns.values() if self.where else ())}

    @property
    def wanted(self) -> set[str]:
        """Returns the names of the columns that must be read."""
        return {one.name for one in self.fields} | self.verbatim

    @property
    def numeric_places(self) -> list[int]:
        """Returns the place in a file's row of each field that holds numbers."""
        places = {name: place for place, name in enumerate(self.names)}
        return [places[f.name] for f in self.fields if f.kind is NUMBER and f.name in places]

    def precision_of(self, one: Field) -> str:
        """Lets labels keep every digit, since a class may be a long number."""
        return one.kind.precision(self.precision) if one.is_input else "float64"

    def having(self, role: str) -> list[Field]:
        return [one for one in self.fields if one.role == role]

    def names_in(self, header: list[str], path: str) -> list[str]:
        """Returns our name for each column of a file. One that we do not know gets a new one."""
        if self.declared:
            return self._declared_names_in(header)
        if header == self.header:
            return self.names
        places = places_in(self.header or [], header)
        known = [place for place in places if place is not None]
        if not known:
            raise InputError(
                f"{path}: its columns differ wholly from those of the first file. It has "
                f"{listed(header, 4)}, and that has {listed(self.header or [], 4)}. "
                "Does it belong to the table, and does it have its header?"
            )
        if len(set(known)) < len(known):
            twice = next(place for place in known if known.count(place) > 1)
            raise InputError(f"{path}: two of its columns are named {self.names[twice]!r}.")
        return [f"\t{n}" if place is None else self.names[place] for n, place in enumerate(places)]

    def _declared_names_in(self, header: list[str]) -> list[str]:
        pairs = list(zip(self.declared, self.names, strict=False))
        stored = [name for column, _ in pairs for name in column.stored_names]
        ours = [name for column, name in pairs for _ in column.stored_names]
        places = enumerate(places_in(stored, header))
        return [f"\t{n}" if place is None else ours[place] for n, place in places]

    def wanted_in(self, header: list[str], path: str) -> dict[str, str]:
        """Maps a file's name for each column that must be read to our name for it."""
        pairs, wanted = zip(header, self.names_in(header, path), strict=False), self.wanted
        return {theirs: ours for theirs, ours in pairs if ours in wanted}


def places_in(known: Sequence[str], header: Sequence[str]) -> list[int | None]:
    """Finds each column of a part among the known ones: by name, or by Hive's `_col` number."""
    vocabulary = Vocabulary(known)

    def by_number(name: str) -> int | None:
        found = re.fullmatch(r"_col(\d{1,9})", name)
        return int(found[1]) if found and int(found[1]) < len(known) else None

    return [vocabulary.find(name, by_number(name)) for name in header]
