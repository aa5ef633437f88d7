"""Finds the format of a column of times from a sample of its cells.

A text's shape gives a pattern for each order of day, month and year, and `strptime` judges those.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import islice, pairwise
from math import isfinite
from statistics import median

from guagua_py.values import quoted
from nn.data.cells import DURATION, CellRules
from nn.data.columns import Vocabulary
from nn.data.spellings import duration
from nn.data.times import EPOCH, EXCEL, UNITS, TimeFormat, parsed_format, time_of

_TRIED, _GLANCED = 2000, 20
_STRAY_SHARE = 0.02
_FEWEST_PERIODS = 4
_YEAR = 365.25 * 86_400
_DIGITS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# C's, Java's and Oracle's clocks stand or are written otherwise than the rest.
_WHOLE_PATTERNS = "%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S UTC %Y", "%d-%b-%y %I.%M.%S.%f %p"
_WEEKDAY = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)([a-z]*day)?\b", re.I)
_CLOCK = re.compile(
    r"(?<!\d)\d\d?:\d\d(:\d\d)?([.,]\d+)?( ?[AP]M)?( ?(?:Z|[-+][\d:]+))?( UTC| GMT)?$", re.I
)
_MINUTES = re.compile(r"(2[4-9]|[3-5]\d):\d\d")
_PERIOD = re.compile(r"(19|20)\d{4,12}")
_MONTH_AND_YEAR = re.compile(r"\d\d?\.(19|20)\d\d")
# Between these years, no count of days from 1960 or 1970 can be taken for Excel's.
_PLAIN_SERIALS = range(1990, 2040)
_DATE_NAME = re.compile(r"(?i:(?<![a-z])date|date$|_(at|on)$)|[a-z](At$|Date)")
_TOKEN = re.compile(r"\d+|[A-Za-z]+")
_DATE = re.compile(r"(?:\w+[-/., ]{1,2}){1,2}\w+[,: ]*|\d\d[A-Za-z]{3}\d+[: ]?", re.ASCII)
_TIME_NAME = re.compile(r"(?i:date|time|(\b|_)(ts|at|on)$)|[a-z]At$")

Formats = dict[str, list[TimeFormat]]
"""These are the formats that fit each column. One with several is ambiguous."""


def find_formats(
    cells: Mapping[str, Counter[str]], rules: CellRules, declared: Iterable[str]
) -> Formats:
    """Returns the formats that fit each column of times or durations, given its counted texts."""
    known = Vocabulary(list(declared))
    found = {
        name: formats
        for name, counts in cells.items()
        if (formats := _formats(name, counts, rules.of(name), known.find(name) is not None))
    }
    # A table has one order of day and month, so a clear column settles the others.
    clear = {_order(formats[0]) for formats in found.values() if len(formats) == 1}
    return {
        name: [one for one in formats if _order(one) in clear - {""}] or formats
        for name, formats in found.items()
    }


def choice_among(name: str, formats: list[TimeFormat]) -> str:
    """Returns advice on how to give the format of an ambiguous column."""
    entries = " or ".join(quoted(f"{name}={one}") for one in formats)
    return (
        f"holds dates that can be read in several ways: add {entries} to guagua.input.time.format"
    )


def _order(one: TimeFormat) -> str:
    return "".join(re.findall("%[dm]", "".join(one.patterns[:1]))) * ("%d" in str(one))


def _formats(name: str, counts: Counter[str], rules: CellRules, is_time: bool) -> list[TimeFormat]:
    texts = [x for x in islice(counts, 0, None, 1 + len(counts) // _TRIED) if rules.level(x)]
    given, is_time = parsed_format(rules.time_format), is_time or rules.is_own_format
    allowed = (0.5 if is_time else _STRAY_SHARE) * sum(counts[text] for text in texts)
    if given.unit == DURATION or not texts:
        return [given] if is_time else []
    if not is_time and not _may_be_times(name, texts[:_GLANCED], rules):
        return []
    others = sum(counts[text] for text in texts if duration(text) is None)
    if not is_time and others <= allowed:
        # Beside 1:02:00, the cell 59:30 is more likely minutes than hours.
        is_mixed = any(x.count(":") == 2 for x in texts) and any(map(_MINUTES.fullmatch, texts))
        return [] if is_mixed else [TimeFormat(unit=DURATION)]
    numbers = [text for text in texts if rules.is_number(text)]
    words = [text for text in texts if not rules.is_number(text)]
    if rules.is_own_format or given.unit:
        candidates = [given]
    elif given.patterns:
        unread = [text for text in numbers if not _reads(given.patterns, text)]
        candidates = [_with_unit(name, given, words, unread, rules, is_time)]
    else:
        candidates = [
            _with_unit(name, one, words, numbers, rules, is_time) for one in _patterns(words)
        ]
    readings = {one: _read(one, texts, rules) for one in candidates}
    strays = {
        one: sum(counts[x] for x in texts if x not in times) for one, times in readings.items()
    }
    best = [one for one in readings if strays[one] == min(strays.values()) <= allowed]
    if not best:
        return [given] if is_time else []
    if not is_time and not any(text in readings[best[0]] for text in words):
        is_period = len(numbers) >= _FEWEST_PERIODS and best[0].patterns and not strays[best[0]]
        if not is_period and not _TIME_NAME.search(name):
            return []
    # 25/03/22 may have its year at either end, but a column has more days than years.
    years = {one: {_year(time) % 100 for time in readings[one].values()} for one in best}
    usual = min(len(years[one]) for one in best[:2])
    best = [one for one in best if not str(one).startswith("%y") or len(years[one]) <= usual]
    distinct = {tuple(readings[one].values()): one for one in reversed(best)}
    return [x for one in reversed(distinct.values()) for x in _with_centuries(one, years[one])]


def _may_be_times(name: str, texts: list[str], rules: CellRules) -> bool:
    """Rules most columns out at a glance, since a table may have thousands."""
    numbers = [text for text in texts if rules.is_number(text)]
    # One cell proves nothing, since the amount 3.2019 looks like a month.
    periods = sum(bool(_PERIOD.fullmatch(x) or _MONTH_AND_YEAR.fullmatch(x)) for x in numbers)
    if numbers and (2 * periods >= len(numbers) or _TIME_NAME.search(name)):
        return True
    return any(_may_be_time(text, rules) for text in texts if text not in numbers)


def _may_be_time(text: str, rules: CellRules) -> bool:
    if not re.search(r"\d", text):
        return False
    has_pattern = any(one.patterns for one in _patterns([text]))
    return (
        has_pattern
        or duration(text) is not None
        or bool(_read(parsed_format(rules.time_format), [text], rules))
    )


def _read(one: TimeFormat, texts: Iterable[str], rules: CellRules) -> dict[str, float]:
    rules = replace(rules, time_format=str(one), is_own_format=True)
    return {text: time for text in texts if isfinite(time := time_of(rules, text))}


def _year(seconds: float) -> int:
    return (EPOCH + timedelta(seconds=seconds)).year


def _patterns(texts: list[str]) -> list[TimeFormat]:
    """Returns, for each order, the patterns that read some of the texts that are not ISO 8601."""
    others = sorted(set(texts).difference(_read(TimeFormat(), texts, CellRules())))
    formats = []
    for order in ("dmy", "mdy", "ymd"):
        shapes: dict[str, list[str]] = {}
        for text in others:
            shapes.setdefault(_pattern(text, order), []).append(text)
        fitting = (x for x in sorted(shapes) if x and any(_reads([x], text) for text in shapes[x]))
        formats.append(TimeFormat(tuple(fitting)))
    return formats


def _reads(patterns: Iterable[str], text: str) -> bool:
    for pattern in patterns:
        with suppress(ValueError):
            return bool(datetime.strptime(text, pattern))
    return False


def _pattern(text: str, order: str) -> str:
    """Returns the pattern that the text has if its date is in this order, or ""."""
    if known := next((one for one in _WHOLE_PATTERNS if _reads([one], text)), None):
        return known
    start = end = ""
    if weekday := _WEEKDAY.match(text):
        rest = text[weekday.end() :].lstrip(", ")
        start, text = ("%A" if weekday[2] else "%a") + text[weekday.end() : -len(rest)], rest
    if clock := _CLOCK.search(text):
        seconds, fraction, half, zone, utc = clock.groups("")
        end = (
            ("%I" if half else "%H")
            + ":%M"
            + (seconds and ":%S")
            + (fraction and fraction[0] + "%f")
        )
        end += re.sub(r"\S+", "%p", half) + re.sub(r"\S+", "%z", zone) + utc
        text = text[: clock.start()]
    tokens = _TOKEN.findall(text)
    parts = order if len(tokens) == 3 else order.replace("d", "")
    if not _DATE.fullmatch(text) or len(tokens) != len(parts):
        return ""
    month, year = (tokens[parts.index(part)] for part in "my")
    # 07-Mar and Mar 07 are days, and 10-19 is a range.
    is_month = "/" in text or ("-" in text and month.isalpha())
    if len(year) != 4 and not (
        (parts != "ym" and is_month) if len(parts) == 2 else (order != "ymd" or month.isdecimal())
    ):
        return ""
    codes = {"d": "%d", "y": "%Y" if len(year) == 4 else "%y"}
    codes["m"] = "%m" if month.isdecimal() else "%b" if len(month) == 3 else "%B"
    following = iter(parts)
    return start + _TOKEN.sub(lambda _: codes[next(following)], text) + end


def _with_unit(
    name: str,
    one: TimeFormat,
    words: list[str],
    numbers: list[str],
    rules: CellRules,
    is_time: bool,
) -> TimeFormat:
    """Adds the way to read the column's numbers, if one gives nearly all of them a likely time."""
    if not numbers:
        return one

    def fits(other: TimeFormat, is_likely: Callable[[float], bool]) -> bool:
        return sum(map(is_likely, _read(other, numbers, rules).values())) >= 0.9 * len(numbers)

    if dates := _read(one, words, rules).values():
        low, high = min(dates) - 10 * _YEAR, max(dates) + 10 * _YEAR
        if fits(TimeFormat(unit=EXCEL), lambda time: low <= time <= high):
            return one._replace(unit=EXCEL)
    elif (is_time or _DATE_NAME.search(name)) and fits(
        TimeFormat(unit=EXCEL), lambda time: _year(time) in _PLAIN_SERIALS
    ):
        return one._replace(unit=EXCEL)
    if all(map(_MONTH_AND_YEAR.fullmatch, numbers)):
        return one._replace(patterns=(*one.patterns, "%m.%Y"))
    length = int(median(map(len, numbers)))
    if (digits := _DIGITS.get(length)) and (is_time or digits != "%Y"):
        is_even = all(len(text) == length or not _reads([digits], text) for text in numbers)
        if is_even and fits(TimeFormat((digits,)), lambda time: 1900 <= _year(time) <= 2100):
            return one._replace(patterns=(*one.patterns, digits))
    size = median(abs(rules.number(text)) for text in numbers)
    unit = next((u for u, scale in UNITS.items() if 3 * _YEAR < size / scale < 130 * _YEAR), None)
    # Numbers in a coarser unit would all fall in the first days of 1970.
    if is_time and unit and fits(TimeFormat(unit=unit), lambda time: abs(time) > _YEAR / 6):
        return one._replace(unit=unit)
    return one


def _with_centuries(one: TimeFormat, years: set[int]) -> list[TimeFormat]:
    """Puts years of two digits as late as is likely. Those that start now may be past or future."""
    if one.last_year or "%y" not in str(one):
        return [one]
    now, ends = date.today().year, [*sorted(years), min(years) + 100]
    gap, last = max((after - before, before) for before, after in pairwise(ends))
    if gap <= 2:
        return [one._replace(last_year=now)]
    last = now + 15 - (now + 15 - last) % 100
    lasts = [min(max(last + gap // 2, now), last + gap - 1)]
    if last + gap <= now + 1 and last + 100 <= now + 50:
        lasts = [last + gap // 2, last + gap // 2 + 100]
    return [one._replace(last_year=year) for year in lasts]
