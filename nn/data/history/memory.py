"""Remembers events one at a time, and gives each the history columns that a batch would."""

from array import array
from collections import deque
from collections.abc import Sequence
from functools import reduce
from math import nan
from statistics import median_low

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array, Arrays, Json
from nn.data.history.columns import ALL
from nn.data.history.spec import ID, KNOWN, MISSING, TIME, History, joined_key
from nn.data.history.tracks import COUNT, Tracks, wrapped
from nn.data.history.windows import Events

_RECENT, _FEWEST_RECENT = 1001, 101
_SWEEP_INTERVAL = 32


class Memory:
    """The caller must hold a lock if threads share it."""

    def __init__(self, history: History) -> None:
        self._history = history
        pairs = (column.pair for column in history.columns if column.measure == "new")
        names = dict.fromkeys([*(c.entity for c in history.columns), *filter(None, pairs)])
        self._entities = {name: _Entity(history, name) for name in names}
        self._askers = [(column.of, self._entities[column.entity]) for column in history.columns]
        self._recent, self._count = deque[int](maxlen=_RECENT), 0
        self._earliest = MISSING
        """Events from this time on can be scored exactly. What none of them needs is forgotten."""

    def columns(self, record: Sequence[int]) -> list[float]:
        self._require_in_time(record[TIME], "event")
        for entity in self._entities.values():
            entity.look_at(record)
        return [of(entity) if entity.has_past else nan for of, entity in self._askers]

    def add_event(self, record: Sequence[int]) -> None:
        """Adds the event that `columns` was last asked about."""
        if (time := record[TIME]) == MISSING:
            return
        for entity in self._entities.values():
            for partner, firsts in entity.firsts.items():
                pair = self._entities[(*entity.names, partner)]
                first = pair.events.first(pair.key)
                if pair.has_past and (first == MISSING or time < first):
                    if first != MISSING:
                        firsts.put(entity.key, first, pair.key, None)
                    firsts.put(entity.key, time, pair.key, ())
        for entity in self._entities.values():
            entity.add_event(record)
        self._recent.append(time)
        self._count += 1
        if not self._count % _SWEEP_INTERVAL:
            self._advance()
            for tracks in self._tracks().values():
                tracks.sweep(self._horizon, 2 * _SWEEP_INTERVAL)

    def add_label(self, record: Sequence[int]) -> None:
        """Adds the event too, unless it is older than what is remembered."""
        self._require_in_time(record[KNOWN], "label")
        labels = record[KNOWN + 1 :][: len(self._history.rates)]
        for entity in self._entities.values():
            entity.look_at(record)
            if entity.has_past and entity.labelled:
                entity.labelled.put(entity.key, record[KNOWN], record[ID], labels)
        if record[TIME] >= self._horizon:
            self.add_event(record)

    def fill(self, records: Array) -> None:
        events = Events(self._history, records)
        self._recent.extend(events.times[-_RECENT:].tolist())
        self._advance()
        for entity in self._entities.values():
            entity.fill(events, self._horizon)

    def to_bundle(self) -> tuple[Json, Arrays]:
        arrays: Arrays = {}
        for name, tracks in self._tracks().items():
            arrays |= {f"{name}/{part}": array for part, array in tracks.arrays().items()}
        return {"earliest": self._earliest, "recent": list(self._recent)}, arrays

    def load(self, content: Json, arrays: Arrays) -> None:
        self._earliest = int(content["earliest"])
        self._recent.extend(map(int, content["recent"]))
        for name, tracks in self._tracks().items():
            tracks.load({part: arrays[f"{name}/{part}"] for part in ("keys", "sizes", "rows")})

    @property
    def _horizon(self) -> int:
        return max(self._earliest - self._history.longest, MISSING + 1)

    def _advance(self) -> None:
        """Follows the median of the recent times, which a few stray ones cannot move."""
        if len(self._recent) >= _FEWEST_RECENT:
            history = self._history
            lateness = max(history.longest, history.instant(history.span / 20))
            self._earliest = max(self._earliest, median_low(self._recent) - lateness)

    def _require_in_time(self, time: int, what: str) -> None:
        if MISSING != time < self._earliest:
            raise InputError(
                f"This {what} comes too late: the live scorer has forgotten events that it would "
                "need. Score it with predict and its history, and start the live scorer again "
                "from a history that holds it."
            )

    def _tracks(self) -> dict[str, Tracks]:
        found: dict[str, Tracks] = {}
        for number, entity in enumerate(self._entities.values()):
            own = entity.events, entity.labelled, *entity.firsts.values()
            found |= {f"{number}/{n}": tracks for n, tracks in enumerate(own) if tracks}
        return found


class _Entity:
    """Holds the tracks of one kind of entity, and is the `Past` of the event last looked at."""

    def __init__(self, history: History, names: tuple[str, ...]) -> None:
        self._history, self.names = history, names
        columns = [column for column in history.columns if column.entity == names]

        def subjects(*measures: str) -> list[str]:
            return list(dict.fromkeys(c.subject for c in columns if c.measure in measures))

        self._values, self._partners = subjects("sum", "mean", "over_mean"), subjects("distinct")
        self._key_lines = [history.keys[name] for name in names]
        self._lines, self._scales, self._windows = history.lines, history.scales, history.windows
        self.events = Tracks(2 * len(self._values), len(self._partners))
        self.labelled = Tracks(len(history.rates)) if subjects("rate", "labels") else None
        self.firsts = {partner: Tracks(0) for partner in subjects("new")}
        """These hold the first meeting with each partner."""

    def look_at(self, record: Sequence[int]) -> None:
        self._record, self._time = record, record[TIME]
        self.key = reduce(joined_key, [record[line] for line in self._key_lines])
        self.has_past = MISSING not in (self.key, self._time)
        self._track, _, self._end = whole = self._find(self.events, ALL)
        self._windows_seen = {(self.events, ALL): whole}

    def add_event(self, record: Sequence[int]) -> None:
        if self.has_past:
            cells: list[int] = []
            for name in self._values:
                steps = record[self._lines[name]]
                cells += (0, 0) if steps == MISSING else (steps, 1)
            cells += (record[self._history.keys[name]] for name in self._partners)
            self.events.put(self.key, self._time, record[ID], cells)

    def fill(self, events: Events, horizon: int) -> None:
        keys, ids, cells = events.keys(self.names), events.line(ID), list[Array]()
        for name in self._values:
            steps = events.line(self._lines[name])
            cells += steps * (steps != MISSING), steps != MISSING
        cells += (events.keys([name]) for name in self._partners)
        self.events.fill(keys, np.vstack([events.times, ids, *cells]), horizon)
        if self.labelled:
            numbers, known, *labels = events.labels
            self.labelled.fill(keys[numbers], np.vstack([known, ids[numbers], *labels]), horizon)
        for partner, tracks in self.firsts.items():
            pairs = events.keys([*self.names, partner])
            firsts = np.sort(np.unique(pairs, return_index=True)[1])
            firsts = firsts[pairs[firsts] != MISSING]
            tracks.fill(keys[firsts], np.vstack([events.times, pairs])[:, firsts], horizon)

    def count(self, window: str) -> int:
        return self._sum(self.events, window, COUNT)[0]

    def total(self, value: str, window: str) -> tuple[float, int]:
        line = COUNT + 1 + 2 * self._values.index(value)
        steps, count = self._sum(self.events, window, line, line + 1)
        return float(steps) / self._scales[value], count

    def labels(self, label: str, window: str) -> tuple[float, int]:
        assert self.labelled
        steps, count = self._sum(self.labelled, window, COUNT + self._lines[label] - KNOWN, COUNT)
        return float(steps) / self._scales[label], count

    def new(self, partner: str, window: str) -> int:
        return self._sum(self.firsts[partner], window, COUNT)[0]

    def distinct(self, partner: str, window: str) -> int:
        width = self.events.width
        line = 2 * width - len(self._partners) + self._partners.index(partner)
        start = self.events.before(self._track, self._time - self._windows[window])
        return len(set(self._track[start + line : self._end + width : width]) - {MISSING})

    def since_last(self) -> float:
        return self._since(self._track[self._end])

    def since_first(self) -> float:
        return self._since(self.events.first(self.key))

    def own(self, value: str) -> float:
        steps = self._record[self._lines[value]]
        return nan if steps == MISSING else steps / self._scales[value]

    def usual(self, label: str) -> float:
        return self._history.means[label]

    def ratio(self, above: float, below: float) -> float:
        return above / below if below else nan

    def _since(self, time: int) -> float:
        has_any = self._track[self._end + COUNT]
        return float(self._time - time) / self._history.ticks if has_any else nan

    def _sum(self, tracks: Tracks, window: str, line: int, other: int = COUNT) -> tuple[int, int]:
        """Returns the sums of two lines over a window."""
        if (found := self._windows_seen.get((tracks, window))) is None:
            found = self._windows_seen[tracks, window] = self._find(tracks, window)
        track, start, end = found
        if window == ALL:
            return track[end + line], track[end + other]
        total = track[end + line] - track[start + line]
        return total and wrapped(total), track[end + other] - track[start + other]

    def _find(self, tracks: Tracks, window: str) -> tuple["array[int]", int, int]:
        """Returns our track, and its last rows before the window's start and before its end."""
        if window == ALL:
            track = tracks.by_key.get(self.key, tracks.empty)
            return track, 0, tracks.before(track, self._time)
        track, _, end = self._windows_seen.get((tracks, ALL)) or self._find(tracks, ALL)
        self._windows_seen[tracks, ALL] = track, 0, end
        start = self._time - self._windows[window]
        return track, tracks.before(track, start) if track[end] >= start else end, end
