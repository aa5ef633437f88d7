"""Converts cells to times, which are seconds from 1970 in UTC. A time without a zone is in UTC.

As in `cells.py`, the rule for one cell is the definition, NaN is missing and infinity is bad.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from guagua_py.wire import Array
from nn.data.cells import (
    DURATION,
    CellRules,
    Parser,
    distinct_cells,
    distinct_texts,
    format_entries,
    is_polars,
    to_numbers,
)

TIME_REMEDY = (
    "Write it as 2024-01-31 or 2024-01-31 13:45:00, list it in guagua.input.missing, or give its "
    "column's pattern or unit in guagua.input.time.format, such as opened=%d/%m/%Y, opened=s "
    "for seconds from 1970, or opened=excel."
)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ISO, EXCEL = "iso", "excel"
UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}

_FIRST, _LAST = -62_135_596_800, 253_402_300_800  # The years 1 to 9999.
_MOST_SECONDS = 1e11  # A larger number is in a finer unit, since this is the year 5138.
_UNMISTAKABLE = 315_532_800, 4_102_444_800  # From 1980 to 2100, only one unit fits a number.
_EXCEL_EPOCH = 25_569
_DIGITS_OF_A_DATE = 1800_01_01, 9999_12_31
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?([ T].*?)??(?: ?(?:UTC|GMT))?", re.I)
_QUARTER = re.compile(r"(?=.*(\d{4}))(?=.*Q([1-4]))(?:\d{4}[- ]?Q\d|Q\d[-/ ]\d{4})")
_COMPACT = re.compile(r"\d{8}T[\d:.Z+-]+|\d{4}-?W\d\d(-?\d)?")
_USUAL = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S%.f%#z")


class TimeFormat(NamedTuple):
    """Says how a column spells its times, besides in ISO 8601."""

    patterns: tuple[str, ...] = ()
    unit: str | None = None
    last_year: int | None = None
    """A year of two digits is this one, or one of the 99 before it."""

    def __str__(self) -> str:
        parts = *self.patterns, self.unit, self.last_year and f"until {self.last_year}"
        return "|".join(part for part in parts if part) or ISO


@lru_cache(1024)
def parsed_format(text: str | None) -> TimeFormat:
    """Parses a text such as `%d/%m/%y|excel|until 2030`, or raises `ValueError`."""
    found = TimeFormat()
    for part in map(str.strip, (text or ISO).split("|")):
        if part in (*UNITS, EXCEL, DURATION) and not found.unit:
            found = found._replace(unit=part)
        elif re.fullmatch(r"until [12]\d{3}", part):
            found = found._replace(last_year=int(part[-4:]))
        elif re.search("%[YyG]", part):
            try:
                datetime.strptime(EPOCH.strftime(part), part)
            except re.error:
                raise ValueError(part) from None
            found = found._replace(patterns=(*found.patterns, part))
        elif part != ISO:
            raise ValueError(part)
    return found


def checked_format(text: str) -> str:
    """Returns a value of `input.time.format` that can be read, and else raises `ValueError`."""
    entries = format_entries(text.strip())
    for formats in (entries.shared, *entries.by_column.values()):
        if parsed_format("|".join(formats)).unit == DURATION and (
            formats != [DURATION] or formats is entries.shared
        ):
            raise ValueError(text)
    return text.strip()


def time_of(rules: CellRules, cell: Any) -> float:
    cell = getattr(cell, "start_time", cell)  # pandas' periods have one.
    if not (text := rules.level(cell)):
        return nan
    if isinstance(cell, date) and not hasattr(cell, "nanosecond"):
        seconds = _seconds(cell)
    else:
        seconds = _parsed(text, rules)
    return nan if seconds in time_markers(rules) else seconds


def time_markers(rules: CellRules) -> list[float]:
    """Returns the missing markers that are times, such as 9999-12-31."""
    return _markers(tuple(rules.missing), rules.time_format, rules.decimal)


@lru_cache(256)
def _markers(texts: tuple[str, ...], time_format: str | None, decimal: str) -> list[float]:
    rules = CellRules(decimal=decimal, time_format=time_format)
    return sorted({_parsed(text.strip(), rules) for text in texts} - {inf})


def _parsed(text: str, rules: CellRules) -> float:
    patterns, _, last_year = parsed_format(rules.time_format)
    for pattern in patterns:
        with suppress(ValueError):
            time = datetime.strptime(text, pattern)
            if last_year and "%y" in pattern:
                time = time.replace(year=last_year - (last_year - time.year) % 100)
            return _seconds(time)
    if match := _QUARTER.fullmatch(text):
        text = f"{match[1]}-{3 * int(match[2]) - 2}"
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day, clock = match.groups()
        with suppress(ValueError):  # The number 2024.5 is no month.
            if day or "." not in text:
                day = f"{year}-{month:0>2}-{day or 1:0>2}"
                return _seconds(datetime.fromisoformat(day + (clock or "").upper()))
    if _COMPACT.fullmatch(text):
        with suppress(ValueError):
            return _seconds(datetime.fromisoformat(text))
    if not text[-1:].isdigit():
        return inf
    return float(_of_numbers(np.array([CellRules(decimal=rules.decimal).number(text)]), rules)[0])


def _seconds(time: date) -> float:
    if not isinstance(time, datetime):
        time = datetime(time.year, time.month, time.day)
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - EPOCH) / timedelta(seconds=1)


def _of_numbers(numbers: Array, rules: CellRules) -> Array:
    """Without a unit, 20240131 is a date, and other numbers take the unit that fits their size."""
    unit = parsed_format(rules.time_format).unit
    if unit == EXCEL:
        seconds = ((numbers - _EXCEL_EPOCH) * 86_400).round()
    elif unit in UNITS:
        seconds = numbers / UNITS[unit]
    else:
        finer = np.searchsorted(_MOST_SECONDS * 1000.0 ** np.arange(3), abs(numbers), "right")
        seconds = numbers / 1000.0**finer
        if rules.is_own_format:
            seconds[(seconds < _UNMISTAKABLE[0]) | (seconds >= _UNMISTAKABLE[1])] = inf
        places = np.flatnonzero(
            (numbers >= _DIGITS_OF_A_DATE[0]) & (numbers <= _DIGITS_OF_A_DATE[1])
        )
        digits, inverse = np.unique(numbers[places], return_inverse=True)
        seconds[places] = np.array(list(map(_of_digits, digits.tolist())))[inverse]
    return np.where((seconds < _FIRST) | (seconds >= _LAST), inf, seconds)


def _of_digits(number: float) -> float:
    """Reads 20240131 as a date. Eight digits that are no date are bad, and never seconds."""
    with suppress(ValueError):
        if number.is_integer():
            return _seconds(
                date(int(number) // 10_000, int(number) // 100 % 100, int(number) % 100)
            )
    return inf


def to_times(column: Any, rules: CellRules) -> Array:
    """Returns `time_of` each cell of a NumPy, pandas or polars column."""
    has_pattern = bool(parsed_format(rules.time_format).patterns)
    if is_polars(column):
        seconds = _of_polars(column, rules, has_pattern)
    elif column.dtype.kind == "M":
        times = column.dt.tz_convert(None) if getattr(column.dtype, "tz", None) else column
        seconds = _of_datetime64(np.asarray(times, "datetime64[us]"))
    elif column.dtype.kind in "iuf" and not has_pattern:
        seconds = _of_numbers(to_numbers(column, CellRules(rules.missing)), rules)
    else:
        seconds = _one_by_one(*distinct_cells(column), rules)
    return np.where(np.isin(seconds, time_markers(rules)), nan, seconds)


def _of_polars(column: Any, rules: CellRules, has_pattern: bool) -> Array:
    import polars as pl

    if isinstance(column.dtype, pl.Date | pl.Datetime):
        return _of_datetime64(column.to_numpy())
    if column.dtype.is_numeric() and not has_pattern:
        return _of_numbers(to_numbers(column, CellRules(rules.missing)), rules)
    seconds = np.full(len(column), nan)
    if column.dtype == pl.String and not has_pattern:
        numbers = column.cast(pl.Int64, strict=False).cast(pl.Float64).to_numpy()
        numbers = np.where(np.isin(numbers, CellRules(rules.missing).codes), nan, numbers)
        seconds = _of_numbers(numbers, rules)
        if np.isnan(seconds).any():
            seconds = np.where(
                np.isnan(seconds), _of_datetime64(usual_times(column).to_numpy()), seconds
            )
    others = np.flatnonzero(np.isnan(seconds))
    seconds[others] = _one_by_one(*distinct_texts(column.gather(others)), rules)
    return seconds


def usual_times(texts: Any) -> Any:
    """Returns a polars column of text as timestamps, with null where it is not plain ISO 8601."""
    import polars as pl

    texts, times = texts.str.replace("T", " ", literal=True), None
    texts = pl.select(pl.when(texts.str.contains(r"^\d{4}-")).then(texts)).to_series()
    for form in _USUAL:
        if times is None or times.null_count() > texts.null_count():
            found = texts.str.to_datetime(form, time_unit="us", strict=False)
            found = found.dt.replace_time_zone(None)
            times = found if times is None else times.fill_null(found)
    return times


def _of_datetime64(times: Array) -> Array:
    seconds = (times.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    return np.where((seconds < _FIRST) | (seconds >= _LAST), inf, seconds)


def _one_by_one(distinct: list[Any], codes: Array, rules: CellRules) -> Array:
    return np.array([time_of(rules, cell) for cell in distinct], float)[codes]


def holds_only(cells: Array, *kinds: type) -> bool:
    """Tells whether an array's type, or that of each of its cells, is one of these."""
    if cells.dtype != object:
        return cells.dtype.type in kinds
    present = (cell for cell in cells if CellRules().level(cell))
    return isinstance(next(present, None), kinds) and all(isinstance(x, kinds) for x in present)


def spelt(seconds: float) -> str:
    """Writes a time to the minute, or only its date at midnight."""
    time = EPOCH + timedelta(seconds=min(max(seconds, _FIRST), _LAST - 1))
    return time.replace(tzinfo=None).isoformat(" ", "minutes").removesuffix(" 00:00")


AS_TIMES = Parser(time_of, to_times)


def as_timestamps(name: str, seconds: Array) -> Any:
    """Returns parsed times as a polars column, which every reader takes for times again."""
    import polars as pl

    microseconds = (pl.Series(name, seconds).fill_nan(None) * 1e6).round()
    return microseconds.cast(pl.Int64).cast(pl.Datetime("us"))
