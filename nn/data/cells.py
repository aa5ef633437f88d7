"""Converts cells of any type to numbers or to coded text, for files and for Python alike.

The rule for one cell, in `CellRules`, is the definition. The functions for whole columns are
quicker ways to the same values. polars is imported only for a column that polars made.
"""

import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache
from math import inf, isfinite, nan
from typing import Any

import numpy as np

from guagua_py.values import TEXTS, joined
from guagua_py.wire import Array
from nn.data.columns import Coded, Vocabulary, spell, spell_all
from nn.data.spellings import BOOLEANS, amount, duration, plain_spelling

LARGEST = float(np.finfo(np.float32).max)

_FLOATS = (float, np.floating)
_NUMBERS = (float, int, np.floating, np.bool_)
# polars writes floats within these ranges without an exponent.
_PLAIN_FLOAT32 = np.array([1e-6, 1e13], np.float32).tolist()
_PLAIN_FLOAT64 = [1e-5, 1e16]
_TYPECODES = {"float32": "f", "float64": "d"}

DURATION = "duration"
"""A column with this time format holds numbers: durations or times of day, in seconds."""
_FOR_A_COLUMN = re.compile(r"(.*\w.*)=([^=]+)", re.DOTALL)

_spell_text = lru_cache(1024)(spell)  # Rows that are scored one at a time repeat their categories.


@dataclass(frozen=True)
class CellRules:
    """Says what one cell means, as a number or as a category."""

    missing: Sequence[str] = ()
    """These texts mark a missing cell, as an empty cell, None and NaN always do."""
    precision: str = "float64"
    decimal: str = "."
    is_formatted: bool = False
    """This says whether numbers may be written as spreadsheets show them."""
    time_format: str | None = None
    is_own_format: bool = False
    """This says whether the format is one column's, and so says all that its cells may hold."""

    def of(self, column: str) -> "CellRules":
        """Returns one column's rules, with the markers and the format given as `column=...`."""
        markers, formats = self._entries
        if not markers.by_column and not formats.by_column:
            return self
        own = formats.of(column)
        return replace(
            self,
            missing=(*markers.shared, *markers.of(column)),
            time_format="|".join(own or formats.shared) or None,
            is_own_format=bool(own),
        )

    @cached_property
    def _entries(self) -> tuple["Entries", "Entries"]:
        return Entries(self.missing), format_entries(self.time_format)

    @cached_property
    def texts(self) -> set[str]:
        """Returns the spelling of each missing marker, the empty one included."""
        # Typed decimals and times are spelt plainly, and so must the markers among them be.
        plain = (plain_spelling(text) for text in self.missing if "." in text or ":" in text)
        return {"", *map(spell, self.missing), *plain}

    @cached_property
    def codes(self) -> list[float]:
        """Returns the markers that are numbers, so that -999 also marks -999.0."""
        codes = (_float(text, self.decimal) for text in self.texts)
        return sorted(array(_TYPECODES[self.precision], {c for c in codes if c is not None}))

    def level(self, cell: Any) -> str:
        """Returns the cell as a category, which is "" if it is missing."""
        if type(cell) is not str:
            text = spell(_as_written(cell))
        else:  # Most identifiers are spelt as they stand, and would only flush the cache.
            text = (
                cell if cell.isascii() and cell.isalnum() and cell != "NaT" else _spell_text(cell)
            )
        return "" if text in self.texts else text

    def levels(self, cells: list[Any]) -> list[str]:
        """Returns the `level` of each cell."""
        if not set(map(type, cells)) <= {str}:
            return list(map(self.level, cells))
        texts, blanks = spell_all(cells), dict.fromkeys(self.texts, "")
        return list(map(blanks.get, texts, texts)) if len(blanks) > 1 else texts

    def number(self, cell: Any) -> float:
        """Returns the cell's number: NaN if it is missing, and infinity if it is bad.

        A cell is bad if it is no number or lies beyond float32. Booleans are 0 and 1.
        """
        if not isinstance(cell, _NUMBERS):
            if not (level := self.level(cell)):
                return nan
            if isinstance(cell, time | timedelta | np.timedelta64):
                return self.number(_seconds(cell))
            value = self._parsed(cell if isinstance(cell, str) else level)
            if (cell := BOOLEANS.get(level.lower(), value)) is None:
                return inf
        try:
            value = array(_TYPECODES[self.precision], (cell,))[0]
        except OverflowError:
            return inf
        return nan if value in self.codes else inf if abs(value) > LARGEST else value

    def is_number(self, text: str) -> bool:
        """Returns whether the text is a finite number in digits, be it a marker or not."""
        value = self._parsed(text)
        return value is not None and isfinite(value)

    def is_too_large(self, cell: Any) -> bool:
        """Returns whether a bad cell is a number, and so is bad only for its size."""
        return self._parsed(self.level(cell)) is not None

    def _parsed(self, text: str) -> float | None:
        value = _float(text, self.decimal)
        if value is None and self.time_format == DURATION:
            return duration(text)
        return amount(text, self.decimal) if value is None and self.is_formatted else value


class Entries:
    """Sorts a setting's entries into those for all columns, and those of the form `column=...`."""

    def __init__(self, entries: Sequence[str]) -> None:
        self.shared: list[str] = []
        self.by_column: dict[str, list[str]] = {}
        for entry in entries:
            if found := _FOR_A_COLUMN.fullmatch(entry):
                self.by_column.setdefault(found[1].strip(), []).append(found[2].strip())
            else:
                self.shared.append(entry)
        self._names = Vocabulary(list(self.by_column))

    def of(self, column: str) -> list[str]:
        place = self._names.find(column)
        return [] if place is None else self.by_column[self._names.names[place]]


def format_entries(text: str | None) -> Entries:
    """Parses `input.time.format`. A pattern that stands alone needs no quotes around a comma."""
    return Entries(TEXTS.parse(text) if text and "=" in text else [text] if text else [])


def with_formats(text: str | None, formats: Mapping[str, str]) -> str | None:
    """Returns a value of `input.time.format` in which these columns have these formats."""
    if not formats:
        return text
    entries, replaced = format_entries(text), Vocabulary(list(formats))
    own = {n: "|".join(x) for n, x in entries.by_column.items() if replaced.find(n) is None}
    return joined([*entries.shared, *(f"{n}={one}" for n, one in {**own, **formats}.items())])


def inherited_formats(trained: str | None, given: str | None) -> str | None:
    """Returns a model's time formats, but for those that are given anew."""
    if not given:
        return trained
    old, new = format_entries(trained), format_entries(given)
    shared = new.shared or old.shared
    own = {name: "|".join(x) for name, x in new.by_column.items() if not old.of(name)}
    for name, parts in old.by_column.items():
        text = "|".join(new.of(name) or (parts if parts == [DURATION] else new.shared or parts))
        century = re.search(r"\|until \d+", "|".join(parts))
        own[name] = text + century[0] if century and "%y" in text and "until" not in text else text
    return with_formats("|".join(shared) or None, own)


def _seconds(cell: time | timedelta | np.timedelta64) -> float:
    if isinstance(cell, time):
        cell = datetime.combine(datetime.min, cell, None) - datetime.min
    return float(np.timedelta64(cell, "us") / np.timedelta64(1, "s"))


def _float(text: str, decimal: str) -> float | None:
    # With a decimal comma, 1.250 may well mean 1250, so a point must not parse.
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        value = float(text.replace(decimal, "."))
    except ValueError:
        return None
    return value if value == value else None


def _as_written(cell: Any) -> Any:
    """Writes a typed cell in one spelling, whatever its width, scale or time zone.

    Floats are written as polars does, since the categories of files are spelt so.
    """
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, Decimal | datetime | np.datetime64):
        return plain_spelling(spell(cell))
    if not isinstance(cell, _FLOATS) or not cell or not isfinite(cell):
        return cell
    low, high = _PLAIN_FLOAT32 if isinstance(cell, np.float32) else _PLAIN_FLOAT64
    if low <= abs(float(cell)) < high:
        return np.format_float_positional(cell, trim="-")
    return np.format_float_scientific(cell, trim="-", exp_digits=1)


def to_numbers(column: Any, rules: CellRules) -> Array:
    """Returns `rules.number` of each cell of a NumPy, pandas or polars column."""
    if not is_polars(column):
        cells = np.asarray(column)
        if cells.dtype.kind in "biuf":
            return _checked(cells, rules)
        scalars = _scalars(cells)
        if set(map(type, scalars)) <= {float, int, bool, type(None)}:
            with suppress(OverflowError):
                return _checked(np.array(scalars, float), rules)
        return np.fromiter(map(rules.number, scalars), rules.precision, len(cells))

    import polars as pl

    dtype = pl.Float32 if rules.precision == "float32" else pl.Float64
    if isinstance(column.dtype, pl.Duration | pl.Time):
        column = column.cast(pl.Duration("us")).dt.total_microseconds() / 1e6
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return _checked(_floats(column, dtype), rules)
    texts = column if column.dtype == pl.String else to_texts(column)
    digits = texts
    if rules.decimal == ",":
        digits = digits.str.replace_all(".", "?", literal=True).str.replace_all(",", ".")
    is_padded = any(text and text != text.strip() for text in texts[:8].to_list())
    values = _floats(digits.str.strip_chars() if is_padded else digits, dtype)
    if (others := np.flatnonzero(np.isnan(values))).size and not is_padded:
        values = values.copy()
        values[others] = _floats(digits.gather(others).str.strip_chars(), dtype)
    # What polars takes for no number is left to the rule, which sees each distinct text once.
    others, values = np.flatnonzero(np.isnan(values)), _checked(values, rules)
    if others.size:
        values, (distinct, codes) = values.copy(), distinct_texts(texts.gather(others))
        values[others] = np.array([rules.number(text) for text in distinct])[codes]
    return values


def _floats(column: Any, dtype: Any) -> Array:
    """Gives NaN for a null and for a text that is no number."""
    return column.cast(dtype, strict=False).to_numpy()


def to_coded(column: Any, rules: CellRules) -> Coded:
    """Returns `rules.level` of each cell of a NumPy, pandas or polars column."""
    distinct, codes = (distinct_texts if is_polars(column) else distinct_cells)(column)
    return Coded(rules.levels(distinct), codes)


def to_texts(column: Any) -> Any:
    """Returns a polars column's cells as the text that `CellRules.level` starts from."""
    import polars as pl

    if isinstance(column.dtype, pl.Binary | pl.Decimal | pl.Datetime):
        distinct = column.drop_nulls().unique()
        if column.dtype == pl.Binary:
            texts = [_as_written(cell) for cell in distinct]
        else:
            texts = [plain_spelling(text) for text in distinct.cast(pl.String)]
        return column.replace_strict(distinct, texts, default="", return_dtype=pl.String)
    cells = column.fill_nan(None) if column.dtype.is_float() else column
    texts = cells.cast(pl.String)
    return texts.fill_null("") if texts.has_nulls() else texts


def is_polars(column: Any) -> bool:
    return type(column).__module__.startswith("polars.")


def _scalars(cells: Array) -> list[Any]:
    """Keeps NumPy's own floats and times, to which `tolist` would give other digits."""
    return list(cells) if cells.dtype.kind in "fmM" else cells.tolist()


def _checked(numbers: Array, rules: CellRules) -> Array:
    """Applies the rule to an array of numbers, which it copies only if some must change."""
    if numbers.dtype != rules.precision:
        with np.errstate(over="ignore"):
            numbers = numbers.astype(rules.precision)
    if rules.codes:
        numbers = np.where(np.isin(numbers, rules.codes), nan, numbers)
    is_large = abs(numbers) > LARGEST
    return np.where(is_large, inf, numbers) if is_large.any() else numbers


def distinct_texts(column: Any) -> tuple[list[str], Array]:
    """Returns a polars column's distinct cells as text, and each row's place among them."""
    import polars as pl

    if column.dtype != pl.Categorical:  # The usual categories would serve the whole process.
        texts = column if column.dtype == pl.String else to_texts(column)
        column = texts.cast(pl.Categorical(pl.Categories.random()))
    codes = np.fmax(column.to_physical().to_numpy() + 1.0, 0).astype(np.intp)  # A null gets 0.
    examples = np.full(codes.max(initial=0) + 1, -1)
    examples[codes] = np.arange(len(codes))
    is_used = examples >= 0
    distinct = column[examples[is_used]].to_list()
    if column.has_nulls():
        distinct[0] = ""
    return distinct, (is_used.cumsum() - 1).astype(np.min_scalar_type(len(distinct))).take(codes)


def distinct_cells(column: Any) -> tuple[list[Any], Array]:
    """Returns a NumPy or pandas column's distinct cells, and each row's place among them."""
    if hasattr(column, "factorize"):  # pandas finds them many times faster.
        codes, present = column.factorize()
        distinct, codes = ["", *_scalars(np.asarray(present))], codes + 1
    elif column.dtype.kind in "fmM":
        present, codes = np.unique(column, return_inverse=True)
        distinct = _scalars(present)
    else:
        cells = column.tolist()
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        distinct = list(places)
        codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    if column.dtype == object and _hides_booleans(column, distinct):
        return column.tolist(), np.arange(len(codes))
    return distinct, codes


def _hides_booleans(column: Any, distinct: list[Any]) -> bool:
    """Python takes True and 1 for one key, but they are two categories."""
    if not any(isinstance(cell, (*_NUMBERS, np.integer)) and cell in (0, 1) for cell in distinct):
        return False
    types = set(map(type, column.tolist())) - {str, type(None)}
    return len(types) > 1 and not types.isdisjoint((bool, np.bool_))


@dataclass(frozen=True)
class Parser:
    """Holds the two forms of one conversion, which give the same values."""

    cell: Callable[[CellRules, Any], float | str]
    column: Callable[[Any, CellRules], Array | Coded]


AS_NUMBERS = Parser(CellRules.number, to_numbers)
AS_TEXT = Parser(CellRules.level, to_coded)
