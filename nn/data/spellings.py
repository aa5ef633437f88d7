"""Recognises one value in its several spellings, such as `007` and `7`, or `$1,200` and `1200`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Vocabulary, folded_name, sole_places

BOOLEANS = {"false": 0, "true": 1}

_COMMA_OR_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d{1,3})?", re.ASCII)
_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d[ t]\d\d:\d\d(?::\d\d)?)(\.\d+)? ?(?:z|utc|([-+]\d\d(?::?\d\d)?))?", re.ASCII
)
_INFINITY = re.compile(r"\+?(-?inf)(inity)?")
# Words and plain whole numbers, and so most identifiers, have no plainer spelling.
_MAY_DIFFER = re.compile(r"(?![1-9][0-9]*\Z)[-+.\d]|(?:true|false|inf|infinity)\Z", re.I).match
_MAY_BE_FRACTION_OR_TIME = re.compile(r"(?![0-9]+\Z)[-+.0-9][-+.,:0-9 etzuc]*\Z").match
_SPELT_WORDS = (
    *BOOLEANS,
    *(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")),
)
_FLOAT32_DIGITS = 9
_CURRENCY = r"(?:[A-Z]{0,2}\$|[£¥\u20a0-\u20bf\uffe5]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)"
_AROUND_DIGITS = re.compile(r"(\D*?)([.,]?\d(?:.*\d)?)(\D*)", re.ASCII)
_SIGNS = {"|": "", "+|": "", "-|": "-", "|-": "-", "(|)": "-"}
# Digits stand in threes, or in India in twos before the last three.
_GROUPED = r"\d*|[1-9]\d{0,2}([%s'\u2019 ])(?:(?:\d{3}\1)*|(?:\d\d\1)+)\d{3}"
_WHOLE_PARTS = {".": re.compile(_GROUPED % ","), ",": re.compile(_GROUPED % ".")}
_DURATION = re.compile(
    r"(?:(-?\d+) days?,? ?)?(?:([-+]?)(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?\s?([AP]M)?)?", re.I
)
_PLAIN = str.maketrans("\u00a0\u202f\u2212", "  -")


@lru_cache(1024)  # Rows that are scored one at a time repeat their categories.
def plain_spelling(text: str) -> str:
    """Returns the one spelling that all those of a Boolean, a number or a time have in common."""
    if not _MAY_DIFFER(text):
        return text
    lower = text.lower()
    if lower in BOOLEANS:
        return str(BOOLEANS[lower])
    if _NUMBER.fullmatch(lower) and not _COMMA_OR_THOUSANDS.fullmatch(lower):
        return _plain_number(lower.replace(",", "."))
    if time := _TIME.fullmatch(lower):
        return _plain_time(*time.groups("")) or text
    return infinity[1] if (infinity := _INFINITY.fullmatch(lower)) else text


def _plain_number(text: str) -> str:
    whole, _, fraction = f"{Decimal(text):f}".partition(".")
    if not (fraction := fraction.rstrip("0")):
        return "0" if whole == "-0" else whole
    digits = f"{whole}.{fraction}"
    # A float32 that was widened to a double has gained digits, as 0.1 becomes 0.10000000149011612.
    if len(whole) < _FLOAT32_DIGITS < len((whole + fraction).lstrip("-0")):
        narrow = np.float32(digits)
        if Decimal(repr(float(narrow))) == Decimal(digits):
            return np.format_float_positional(narrow, trim="-")
    return digits


def _plain_time(clock: str, fraction: str, offset: str) -> str | None:
    """Returns the time in UTC, or only the date at midnight. A time without a zone is in UTC."""
    try:
        time = datetime.fromisoformat(clock + (offset or "Z")).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
    text = time.replace(tzinfo=None).isoformat(" ") + fraction.rstrip("0").rstrip(".")
    return text.removesuffix(" 00:00:00")


class Categories(Vocabulary):
    """Also finds a category by another spelling of its value, where only one has that value."""

    _latest: tuple[Sequence[str], Array] = (), np.empty(0, np.intp)

    @cached_property
    def _plain(self) -> dict[str, int | None]:
        return sole_places([plain_spelling(x) if _MAY_DIFFER(x) else x for x in self.names])

    def find(self, name: str, default: Any = None) -> Any:
        place = self._exact.get(name)
        place = super().find(name) if place is None else place
        place = self._plain.get(plain_spelling(name)) if place is None else place
        return default if place is None else place

    def find_all(self, names: Sequence[str]) -> Array:
        """Gives an unknown name the place after the last. The caller must not change the array.

        It remembers the latest list, since scoring, drift and the warnings all look it up.
        """
        (latest, places), unknown = self._latest, len(self.names)
        if latest is not names:
            places = np.fromiter(map(self._exact.get, names, repeat(unknown)), np.intp, len(names))
            if (others := np.flatnonzero(places == unknown)).size:
                others = others[self._may_be_respelt([*map(names.__getitem__, others.tolist())])]
                places[others] = [self.find(names[place], unknown) for place in others.tolist()]
            self._latest = names, places
        return places

    def _may_be_respelt(self, names: list[str]) -> Array:
        """Rules out most new identifiers without a call of `find`, which is ten times as slow."""
        lower = list(map(str.lower, names))
        is_near = map(self._known_stems.__contains__, _stems(lower))
        tests = is_near, map(bool, map(_MAY_BE_FRACTION_OR_TIME, lower)), map(str.isascii, names)
        near, odd, plain = (np.fromiter(test, bool, len(names)) for test in tests)
        return near | odd | ~plain

    @cached_property
    def _known_stems(self) -> set[str]:
        """A word or a whole number can only be found if its stem is among these."""
        plain = map(plain_spelling, filter(_MAY_DIFFER, self.names))
        return {
            *_stems(map(folded_name, self.names)),
            *_stems(map(str.lower, plain)),
            *_SPELT_WORDS,
        }


def _stems(lower: Iterable[str]) -> Iterator[str]:
    return map(str.lstrip, lower, repeat("0"))


def respellings(levels: Sequence[str], among: Sequence[str]) -> dict[str, str]:
    """Maps each text that has the value of a level, but is spelt otherwise, to that level."""
    if not any(map(_MAY_DIFFER, among if among is levels else [*levels, *among])):
        return {}
    by_value = {plain_spelling(level): level for level in levels}
    pairs = ((text, by_value.get(plain_spelling(text), text)) for text in among)
    return {text: level for text, level in pairs if text.casefold() != level.casefold()}


def amount(text: str, decimal: str) -> float | None:
    """Returns the number that the text shows, or None. `5%` is 0.05."""
    text, currencies = re.subn(_CURRENCY, "", text.translate(_PLAIN).strip(), count=1)
    if currencies and text.strip() == "-":  # The accounting format shows 0 as `$ -`.
        return 0.0
    if not (found := _AROUND_DIGITS.fullmatch(text)):
        return None
    before, digits, after = found.groups()
    sign = _SIGNS.get(f"{before}|{after.replace('%', '', 1)}".replace(" ", ""))
    whole, _, fraction = digits.partition(decimal)
    is_number = _WHOLE_PARTS[decimal].fullmatch(whole) and (not fraction or fraction.isdecimal())
    if sign is None or not is_number:
        return None
    whole = re.sub(r"\D", "", whole)
    return float(f"{sign}0{whole}.{fraction}e{-2 * ('%' in after)}")


def currencies(texts: Iterable[str]) -> set[str]:
    return {sign for text in texts for sign in re.findall(_CURRENCY, text)}


def duration(text: str) -> float | None:
    """Returns the seconds in `2 days 03:41:07`, or those from midnight to `3:41 PM`, or None."""
    if not text or not (found := _DURATION.fullmatch(text.strip())):
        return None
    days, sign, hours, minutes, seconds, half = found.groups("")
    hour = int(hours) % 12 + 12 * (half.upper() == "PM") if half else int(hours or 0)
    clock = 3600 * hour + 60 * int(minutes or 0) + float(seconds.replace(",", ".") or 0)
    return 86_400 * int(days or 0) + (-clock if sign == "-" else clock)
