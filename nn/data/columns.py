"""Parsed rows, column by column, and the rules for matching names and categories."""

import difflib
import operator
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain, compress, repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np

from guagua_py.errors import InputError
from guagua_py.values import quoted
from guagua_py.wire import Array

T = TypeVar("T")

KEY_NAME = re.compile(r"\d+|(?i:(.*[\W_])?(id|key|no|nr|number|index|row)|unnamed.*)|.*[a-z]I[dD]")
NO_BREAK_SPACES = "\u00a0\u2007\u202f"

_SPACES = dict.fromkeys(map(ord, NO_BREAK_SPACES), " ")
_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_ZERO_FRACTION = re.compile(r"\.0+\n")
_WHOLE_DECIMAL = re.compile(r"(-?\d+)\.0+")


class Coded(NamedTuple):
    """Holds a text column, whose row i is `levels[codes[i]]`. The level "" is a missing cell."""

    levels: list[str]
    codes: Array

    def select(self, rows: Any, keeps_levels: bool = False) -> "Coded":
        """Returns these rows, by default with no more levels than rows, as each takes time."""
        chosen = Coded(self.levels, self.codes[rows])
        return chosen if keeps_levels or len(self.levels) <= len(chosen.codes) else chosen.compact()

    def compact(self) -> "Coded":
        """Returns the column without the levels that no row holds."""
        is_used = np.zeros(len(self.levels), bool)
        is_used[self.codes] = True
        used = np.flatnonzero(is_used)
        places = np.empty(len(is_used), np.min_scalar_type(len(used)))
        places[used] = np.arange(len(used))
        return Coded(list(map(self.levels.__getitem__, used.tolist())), places.take(self.codes))

    def counts(self) -> Counter[str]:
        """Returns the rows of each level that some row holds."""
        counts, rows = Counter[str](), np.bincount(self.codes, minlength=len(self.levels))
        add_counts(counts, self.levels, rows)
        return counts

    def present(self) -> Array:
        """Marks the rows whose cell is not missing."""
        return self.translate(map(bool, self.levels), bool)

    def checksums(self) -> Array:
        """Returns the CRC-32 of each row's text."""
        return checksums(self.levels).take(self.codes)

    def translate(self, values: Iterable[Any], dtype: Any) -> Array:
        """Returns each row's entry in `values`, which has one for each level."""
        return np.fromiter(values, dtype, len(self.levels)).take(self.codes)


def checksums(texts: Iterable[str]) -> Array:
    return np.fromiter(map(zlib.crc32, map(str.encode, texts)), np.uint64)


def add_counts(counter: dict[str, int], levels: Iterable[str], counts: Array) -> None:
    """Adds the counts that are not 0. `Counter.update` would take a Python loop for it."""
    held = list(compress(levels, counts.tolist()))
    sums = map(operator.add, map(counter.get, held, repeat(0)), counts[counts != 0].tolist())
    dict.update(counter, zip(held, sums, strict=True))


@dataclass
class Batch:
    rows: int
    columns: dict[str, Array | Coded]
    """This maps names to columns. A missing number is NaN."""
    kept: Any = field(default=None, repr=False)
    """This is a polars frame of the columns that `predict` passes through untouched."""

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        """Returns the rows of batches that have the same columns, without those that are kept."""
        columns = {n: _joined([one.columns[n] for one in batches]) for n in batches[0].columns}
        return cls(sum(one.rows for one in batches), columns)

    def select(self, rows: Any, whole: Container[str] = ()) -> "Batch":
        """Returns the rows that a mask, an index or a slice picks.

        The columns `whole` keep their list of levels, so that its lookup is reused.
        """
        columns = {
            name: column.select(rows, name in whole) if isinstance(column, Coded) else column[rows]
            for name, column in self.columns.items()
        }
        chosen = (range if isinstance(rows, slice) else np.arange)(self.rows)[rows]
        return Batch(len(chosen), columns, None if self.kept is None else self.kept[chosen])

    def numbers(self, name: str) -> Array:
        column = self.columns[name]
        assert not isinstance(column, Coded)
        return column

    def coded(self, name: str) -> Coded:
        """Returns a column as text, spelling its numbers if it has any."""
        column = self.columns[name]
        if isinstance(column, Coded):
            return column
        distinct, codes = np.unique(column, return_inverse=True)
        return Coded([spell(value) for value in distinct.tolist()], codes)


def _joined(parts: list[Any]) -> Array | Coded:
    if len(parts) == 1 or not isinstance(parts[0], Coded):
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
    starts = accumulate((len(part.levels) for part in parts), initial=0)
    codes = [part.codes + np.int32(start) for part, start in zip(parts, starts, strict=False)]
    return Coded(list(chain.from_iterable(part.levels for part in parts)), np.concatenate(codes))


def gathered(
    items: Iterable[T], batch_of: Callable[[T], Batch], rows: int, cells: int
) -> Iterator[list[T]]:
    """Groups batches up to so many rows or cells, as a small one takes as long as a large one."""
    group, held = list[T](), 0
    for item in items:
        group.append(item)
        held += (batch := batch_of(item)).rows
        if held >= rows or held * len(batch.columns) >= cells:
            yield group
            group, held = [], 0
    if group:
        yield group


def one_cell(value: float | str, precision: str) -> Array | Coded:
    """Returns a column of one row that holds this parsed value."""
    if isinstance(value, str):
        return Coded([value], np.zeros(1, int))
    return np.array([value], precision)


def spell(value: Any) -> str:
    """Spells a category alike whether it came as text or as a number, so `1.0` is `1`."""
    if (
        value is None
        or str(value) in ("<NA>", "NaT")
        or (not isinstance(value, str) and value != value)
    ):
        return ""
    text = str(value).lower() if isinstance(value, bool | np.bool_) else str(value).strip()
    whole = _WHOLE_DECIMAL.fullmatch(text)
    return whole[1] if whole else _normal(text)


def spell_all(texts: list[str]) -> list[str]:
    """Returns `spell` of each text. One look at them all shows whether stripping is enough."""
    stripped = list(map(str.strip, texts))
    lines = "\n".join([*stripped, ""])
    is_plain = not any(x in lines for x in ("<NA>", "NaT")) and not _ZERO_FRACTION.search(lines)
    return stripped if is_plain and _normal(lines) == lines else list(map(spell, texts))


def _normal(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text).translate(_SPACES)


def as_typed(text: str) -> str:
    """Undoes the curly quotes and long dashes that word processors put in."""
    return text.translate(_TYPED)


def folded_name(name: str) -> str:
    return name.lower() if name.isascii() else as_typed(_normal(name)).casefold()


def sole_places(keys: list[str]) -> dict[str, int | None]:
    """Returns the place of each key, or None for one that stands in several."""
    places: dict[str, int | None] = dict(zip(keys, range(len(keys)), strict=True))
    if len(places) < len(keys):
        places |= {key: None for place, key in enumerate(keys) if places[key] != place}
    return places


class Vocabulary:
    """Finds a name as spelt or, where only one fits, in another letter case."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact = dict(zip(names, range(len(names)), strict=True))

    @cached_property
    def _folded(self) -> dict[str, int | None]:
        return sole_places(list(map(folded_name, self.names)))

    def find(self, name: str, default: Any = None) -> Any:
        place = self._exact.get(name)
        place = self._exact.get(as_typed(name)) if place is None and not name.isascii() else place
        place = self._folded.get(folded_name(name)) if place is None else place
        return default if place is None else place

    def require(self, name: str, needed_by: str, source: str) -> int:
        place = self.find(name)
        if place is None:
            near = difflib.get_close_matches(name, self.names, 1)
            hint = f"Is it {near[0]!r}?" if near else f"Its columns are {listed(self.names)}."
            if whole := [
                one for one in self.names if folded_name(one).startswith(f"{folded_name(name)},")
            ]:
                hint = f"In a list, a name with a comma goes in double quotes: {quoted(whole[0])}."
            raise InputError(f"{needed_by} needs the column {name!r}, which {source} lacks. {hint}")
        return int(place)


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(name if name.isprintable() else repr(name) for name in names[:most])
    return shown[:600] + (f" and {len(names) - most} more" if len(names) > most else "")


def as_number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if np.isfinite(value) and "_" not in text else None
