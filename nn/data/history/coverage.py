"""Notes when a table has events, to tell whether rows come with the history that they need."""

import logging
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.data.encode.kinds import TIME as DATED
from nn.data.history.columns import ALL
from nn.data.history.spec import MISSING, TIME, History
from nn.data.times import spelt

log = logging.getLogger("guagua")

_SLOTS, _STRAY_SHARE = 1024, 0.01


@dataclass
class Coverage:
    """Counts all events, and the rows that ask for their history, in short slots of time."""

    events: Counter[int] = field(default_factory=Counter)
    asking: Counter[int] = field(default_factory=Counter)

    def add(self, history: History, records: Array, is_asking: bool) -> None:
        times = records[TIME][records[TIME] != MISSING]
        slots, counts = np.unique(times // _slot(history), return_counts=True)
        found = Counter(dict(zip(slots.tolist(), counts.tolist(), strict=True)))
        self.merge(Coverage(found, found if is_asking else Counter()))

    def merge(self, other: "Coverage") -> None:
        self.events.update(other.events)
        self.asking.update(other.asking)

    def longest_pause(self, history: History) -> float:
        """Returns the longest gap between the rows that need history, ignoring a few outliers."""
        first, last = self._asking_at(_STRAY_SHARE), self._asking_at(1 - _STRAY_SHARE)
        return self._longest_gap(first, last) * _slot(history) / history.ticks

    def require(self, history: History, is_given: bool, option: str) -> None:
        """Refuses rows whose past is missing, unless the user has named their history."""
        reach, slot = history.longest, _slot(history)
        if any(column.window == ALL for column in history.columns):
            reach = max(reach, history.instant(history.span / 2))  # As a training row had.
        last = self._asking_at(_STRAY_SHARE)
        first = max(last - reach // slot, history.instant(history.first) // slot)
        usual = 2 * history.instant(history.pause) // slot + 2
        gap = self._longest_gap(first, last)
        if not self.asking or gap <= min(usual, max((last - first) // 2, _SLOTS // 32)):
            return
        is_dated = any(f.name == history.time and f.kind is DATED for f in history.fields)
        start, end = (
            spelt(round(time)) if is_dated else f"{time:.15g}"
            for time in (first * slot / history.ticks, last * slot / history.ticks)
        )
        fact = f"The model needs the events from {start} on, to score rows from {end}"
        earlier = sum(
            n - self.asking[slot] for slot, n in self.events.items() if first <= slot <= last
        )
        if is_given and earlier:
            return log.warning(f"{fact}, but some of that time has none. The scores may suffer.")
        raise InputError(f"{fact}. Give the earlier events with {option}.")

    def _asking_at(self, share: float) -> int:
        slots = sorted(self.asking) or [0]
        ends = np.cumsum([self.asking[slot] for slot in slots])
        return slots[int(np.searchsorted(ends, share * ends[-1]))]

    def _longest_gap(self, first: int, last: int) -> int:
        busy = sorted(slot for slot in self.events if first < slot < last)
        return int(np.diff([first, *busy, last]).max())


def _slot(history: History) -> int:
    return max(1, history.instant(history.span) // _SLOTS)
