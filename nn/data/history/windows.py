"""Computes history columns for many events at once, by searching them in the order of time."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from guagua_py.wire import Array
from nn.data.cache import spilled
from nn.data.history.columns import ALL, HistoryColumn
from nn.data.history.spec import ID, KNOWN, MISSING, TIME, History, Records, joined_keys
from nn.data.sampling import mix

_ROWS_AT_ONCE, _ALL_ROWS = 1 << 19, slice(None)


def history_of(
    history: History, columns: Sequence[HistoryColumn], records: Records, asking: Any = _ALL_ROWS
) -> Array:
    """Returns a line of float32 for each column, with a value for each record that `asking` picks.

    `records` has all the events of its entities.
    """
    events = Events(history, records)
    numbers = events.of_record[asking]
    found = spilled((len(columns), len(numbers)), "float32")
    stretches: list[Any] = [_ALL_ROWS]
    if len(numbers) > _ROWS_AT_ONCE:  # Only one stretch's searches are held.
        order = np.argsort(numbers).astype(np.int32)
        stretches = np.array_split(order, 1 + len(numbers) // _ROWS_AT_ONCE)
    for entity in dict.fromkeys(column.entity for column in columns):
        grouped = _Grouped(events, entity)
        for rows in stretches:
            past = _Past(grouped, numbers[rows])
            for place, column in enumerate(columns):
                if column.entity == entity:
                    found[place, rows] = past.values(column)
            del past  # Its memory is needed for the next.
        del grouped
    return found


def on_demand(history: History, records: Records, asking: Any) -> Callable[[HistoryColumn], Array]:
    """Returns a function that computes one column. It caches the latest entity's searches."""
    events = Events(history, records)

    @lru_cache(1)
    def past(entity: tuple[str, ...]) -> _Past:
        return _Past(_Grouped(events, entity), events.of_record[asking])

    return lambda column: past(column.entity).values(column)


class Events:
    """Holds each event that has a time once, in the order of time, and each label likewise."""

    def __init__(self, history: History, records: Records) -> None:
        self.history, self._records = history, records
        timed = np.flatnonzero(records[TIME] != MISSING)
        chosen, copies = _distinct(records[ID][timed])
        by_time = np.argsort(records[TIME][timed[chosen]])
        self._chosen, self.count = timed[chosen[by_time]], len(chosen)
        numbers = np.empty(self.count, np.intp)
        numbers[by_time] = np.arange(self.count)
        self.of_record = np.full(len(records[ID]), self.count, np.int32)
        """This numbers each record's event. One without a time has the number after the last."""
        self.of_record[timed] = numbers[copies]
        self.times = self.line(TIME)

    def line(self, line: int) -> Array:
        return self._records[line][self._chosen]

    def keys(self, entity: Sequence[str]) -> Array:
        """Returns each event's key, which is `MISSING` unless it has all of these columns."""
        keys, *others = (self.line(self.history.keys[name]) for name in entity)
        for other in others:
            keys = joined_keys(keys, other)
        return keys

    @cached_property
    def labels(self) -> Array:
        """Has lines of events' numbers, the times known and the mean labels of their copies."""
        records = self._records
        known = np.flatnonzero(records[KNOWN] != MISSING)
        known = known[np.argsort(records[KNOWN][known])]
        pairs = mix(records[KNOWN][known].view(np.uint64)) + records[ID][known].view(np.uint64)
        chosen, copies = _distinct(pairs)
        sums = np.zeros((len(self.history.rates), len(chosen)), np.int64)
        for line, own in enumerate(sums, KNOWN + 1):
            np.add.at(own, copies, records[line][known])
        means, first = sums // np.bincount(copies, minlength=len(chosen)), known[chosen]
        labels = np.vstack([self.of_record[first], records[KNOWN][first], means])
        return labels[:, np.argsort(chosen)]


def _distinct(values: Array) -> tuple[Array, Array]:
    """Returns the place of one copy of each value, and which value each place has."""
    order = np.argsort(values)
    values, is_first = values[order], np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    numbers = np.empty(len(values), np.int32)
    numbers[order] = np.cumsum(is_first, dtype=np.int32) - 1
    return order[is_first], numbers


class _Track:
    """Orders some moments by entity and then by time, so that a search finds a window's ends."""

    def __init__(self, groups: Array, times: Array) -> None:
        """`times` rise already, so a moment's place among them serves as its time."""
        self._times, self._size = times, len(times) + 1
        self._keys = np.sort(groups * np.int64(self._size) + np.arange(len(times)))
        self.order = (self._keys % self._size).astype(np.int32)

    def before(self, groups: Array, times: Array, order: Array) -> Array:
        """Returns where each group's moments from a time on begin. `times[order]` go with them."""
        is_early = not (len(times) and len(self._times)) or times[-1] <= self._times[0]
        places = 0 if is_early else np.searchsorted(self._times, times)[order]
        return np.searchsorted(self._keys, groups * np.int64(self._size) + places)

    def sums(self, values: Array) -> Array:
        """Returns running sums. They may wrap around, but their differences are exact."""
        return np.concatenate([[0], np.cumsum(values[self.order])])


class _Grouped:
    """Holds the events by entity, and caches the arrays that all slices of them share."""

    def __init__(self, events: Events, entity: tuple[str, ...]) -> None:
        self.events, self.entity, keys = events, entity, events.keys(entity)
        self.groups = np.where(keys == MISSING, -1, _distinct(keys)[1])
        self.all = _Track(self.groups, events.times)
        self.known: dict[Any, Any] = {}

    @cached_property
    def labelled(self) -> _Track:
        numbers, known, *_ = self.events.labels
        return _Track(self.groups[numbers], known)

    def meetings(self, partner: str) -> tuple[Array, Array]:
        """Returns the events with a partner, pair after pair, and the time of each one's next."""
        if ("met", partner) not in self.known:
            keys = self.events.keys([*self.entity, partner])
            present = np.flatnonzero(keys != MISSING)
            pairs, times = _distinct(keys[present])[1], self.events.times[present]
            order = _Track(pairs, times).order
            has_next = np.append(np.diff(pairs[order]) == 0, False)[: len(order)]
            following = np.where(has_next, np.roll(times[order], -1), MISSING)
            self.known["met", partner] = present[order], following
        return self.known["met", partner]


class _Past:
    """Computes the windows of a slice of the events, which are sorted by entity and time."""

    def __init__(self, grouped: _Grouped, numbers: Array) -> None:
        """`numbers` has the event of each row that asks."""
        self._grouped, self._events, self._history = grouped, grouped.events, grouped.events.history
        self._groups, self._all, self._known = grouped.groups, grouped.all, grouped.known
        spots = np.full(self._events.count + 1, -1, np.int32)
        is_asking = (np.bincount(numbers, minlength=len(spots))[:-1] > 0) & (self._groups >= 0)
        self.order = self._all.order[is_asking[self._all.order]]
        spots[self.order] = np.arange(len(self.order))
        self._spots = spots[numbers]
        self._own, self._times = self._groups[self.order], self._events.times[is_asking]
        self._ranks = (np.cumsum(is_asking) - 1)[self.order]
        self._found: dict[tuple[_Track, int], Array] = {}

    def values(self, column: HistoryColumn) -> Array:
        """Returns a value for each row that asks."""
        values = np.full(len(self.order) + 1, np.nan, np.float32)
        with np.errstate(all="ignore"):
            values[:-1] = column.of(self)
        return values[self._spots]

    def count(self, window: str) -> Array:
        start, end = self._ends(self._all, window)
        return end - start

    def total(self, value: str, window: str) -> tuple[Array, Array]:
        if value not in self._known:
            steps = self._events.line(self._history.lines[value])
            has = steps != MISSING
            self._known[value] = self._all.sums(steps * has), self._all.sums(has)
        (sums, counts), (start, end) = self._known[value], self._ends(self._all, window)
        return (sums[end] - sums[start]) / self._history.scales[value], counts[end] - counts[start]

    def labels(self, label: str, window: str) -> tuple[Array, Array]:
        start, end = self._ends(track := self._grouped.labelled, window)
        if label not in self._known:
            self._known[label] = track.sums(
                self._events.labels[self._history.lines[label] - KNOWN + 1]
            )
        sums = self._known[label]
        return (sums[end] - sums[start]) / self._history.scales[label], end - start

    def new(self, partner: str, window: str) -> Array:
        meetings, following = self._grouped.meetings(partner)
        if ("first", partner) not in self._known:
            firsts = np.sort(meetings[np.roll(following, 1) == MISSING])
            self._known["first", partner] = _Track(self._groups[firsts], self._events.times[firsts])
        start, end = self._ends(self._known["first", partner], window)
        return end - start

    def distinct(self, partner: str, window: str) -> Array:
        """A meeting counts until the window has passed it, or until the pair's next meeting."""
        (meetings, following), times = self._grouped.meetings(partner), self._events.times
        ends = times[meetings] + self._history.windows[window]
        ends = np.where(following == MISSING, ends, np.minimum(ends, following))
        return self._passed(meetings, times[meetings]) - self._passed(meetings, ends)

    def since_last(self) -> Array:
        return self._since(self._ends(self._all, ALL)[1] - 1)

    def since_first(self) -> Array:
        return self._since(self._ends(self._all, ALL)[0])

    def own(self, value: str) -> Array:
        steps = self._events.line(self._history.lines[value])[self.order]
        return np.where(steps == MISSING, np.nan, steps / self._history.scales[value])

    def usual(self, label: str) -> float:
        return self._history.means[label]

    def ratio(self, above: Array, below: Array) -> Array:
        return np.where(below == 0, np.nan, above / below)

    def _passed(self, events: Array, moments: Array) -> Array:
        """Counts those moments that lie before each event, or belong to entities before its own."""
        order = np.argsort(moments)
        track = _Track(self._groups[events[order]], moments[order])
        return track.before(self._own, self._times, self._ranks)

    def _since(self, places: Array) -> Array:
        times = self._events.times
        ticks = times[self.order] - times[self._all.order[places]]
        return np.where(self.count(ALL) > 0, ticks / self._history.ticks, np.nan)

    def _ends(self, track: _Track, window: str) -> tuple[Array, Array]:
        def before(length: int) -> Array:
            if (track, length) not in self._found:
                self._found[track, length] = track.before(
                    self._own, self._times - length, self._ranks
                )
            return self._found[track, length]

        return before(self._history.windows[window]), before(0)
