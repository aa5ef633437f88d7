"""Says which history a model reads, and turns rows into events: records of whole numbers.

Whole numbers add up to the same bits in any order, and return to exactly 0.
"""

from array import array
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch, Coded
from nn.data.encode.field import Field
from nn.data.encode.kinds import NUMBER
from nn.data.history.columns import ALL, HistoryColumn, length_of
from nn.data.sampling import mix
from nn.data.spellings import Categories

MISSING = -(1 << 63)
ID, TIME, KNOWN = range(3)
"""These lines lead a record. Its labels, the keys of its entities and its values follow."""
Records = Array | Mapping[int, Array]
"""These are events, with a column for each. Lines that are not needed may be left out."""
_LATEST, _LARGEST = 1 << 61, 10**13
_MASK, _PRIME = (1 << 64) - 1, 0xC4CEB9FE1A85ECCD


@dataclass(frozen=True)
class History:
    columns: Sequence[HistoryColumn]
    fields: Sequence[Field]
    """Rows that agree in all of these are one event."""
    time: str
    ticks: float
    """A unit of the event time has so many whole steps."""
    label: Field
    rates: dict[str, str | None]
    """Each subject of a `rate` is the share of this class, or else the label's own value."""
    means: dict[str, float]
    """These are the training rows' means of those subjects."""
    known: Field | None
    delay: float
    """A label is known in that column, or else so long after its event."""
    scales: dict[str, float]
    """A unit of each value, and of each subject of a `rate`, has so many whole steps."""
    exact: Sequence[str] = ()
    """In these columns, letter case and leading zeros tell entities apart."""
    first: float = 0.0
    span: float = 0.0
    pause: float = 0.0
    """The training rows began at `first` and lasted `span`. This was the table's longest pause."""

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def inputs(self) -> list[Field]:
        return [Field(name, "feature", NUMBER, is_computed=True) for name in self.names]

    @cached_property
    def owners(self) -> dict[str, list[HistoryColumn]]:
        """Groups the columns by the first column of their entity."""
        names = dict.fromkeys(column.entity[0] for column in self.columns)
        return {name: [c for c in self.columns if c.entity[0] == name] for name in names}

    @cached_property
    def keys(self) -> dict[str, int]:
        """Returns the line of a record in which each column of an entity or a partner stands."""
        names = dict.fromkeys(name for c in self.columns for name in c.pair or c.entity)
        return {name: line for line, name in enumerate(names, KNOWN + 1 + len(self.rates))}

    @cached_property
    def lines(self) -> dict[str, int]:
        """Returns the line of each subject of a `rate`, and of each value."""
        values = (name for name in self.scales if name not in self.rates)
        lines = {name: line for line, name in enumerate(self.rates, KNOWN + 1)}
        return lines | {x: n for n, x in enumerate(values, KNOWN + 1 + len(lines) + len(self.keys))}

    @cached_property
    def windows(self) -> dict[str, int]:
        """Returns the length of each window in ticks."""
        spans = {column.window for column in self.columns} - {ALL}
        lengths = {span: min(round(length_of(span) * self.ticks), _LATEST) for span in spans}
        return lengths | {ALL: 2 * _LATEST + 1}

    @cached_property
    def longest(self) -> int:
        return max((n for span, n in self.windows.items() if span != ALL), default=0)

    def keeping(self, names: Container[str]) -> Self:
        columns = [column for column in self.columns if column.name in names]
        subjects = {column.subject for column in columns}
        rates = {name: own for name, own in self.rates.items() if name in subjects}
        scales = {name: scale for name, scale in self.scales.items() if name in subjects}
        return replace(self, columns=columns, rates=rates, scales=scales)

    def lines_of(self, owner: str) -> list[int]:
        """Returns the lines of a record from which the columns of one owner are computed."""
        columns = self.owners[owner]
        keys = {self.keys[name] for column in columns for name in column.pair or column.entity}
        lines = {self.lines[c.subject] for c in columns if c.subject and not c.pair}
        if any(column.subject in self.rates and not column.pair for column in columns):
            lines |= {KNOWN, *(self.lines[name] for name in self.rates)}
        return sorted({ID, TIME, *keys, *lines})

    @property
    def no_records(self) -> Array:
        return np.empty((KNOWN + 1 + len(self.lines) + len(self.keys), 0), np.int64)

    def records(self, batch: Batch) -> Array:
        """Returns the rows' events, with a column for each. Rows need not have labels."""
        records = np.full((len(self.no_records), batch.rows), MISSING)
        ids = np.zeros(batch.rows, np.uint64)
        for name, code in self._codes:
            if isinstance(column := batch.columns[name], Coded):
                bits = self._keys_of(name, column.levels)[column.codes]
            else:  # NaN and zero each have several bit patterns.
                bits = (np.fmin(column.astype(code), np.inf).astype(float) + 0).view(np.int64)
            if name in self.keys:
                records[self.keys[name]] = bits
            ids = mix(ids + bits.view(np.uint64))
        records[ID] = ids.view(np.int64)
        records[TIME] = times = _whole(batch.numbers(self.time), self.ticks, _LATEST)
        for name, line in self.lines.items():
            if name not in self.rates:
                values = batch.numbers(name).astype(np.float32)
                records[line] = _whole(values, self.scales[name], _LARGEST)
            elif self.label.name in batch.columns:
                records[line] = _whole(self._labels(batch, name), self.scales[name], _LARGEST)
        if self.rates and self.label.name in batch.columns:
            known = times + self.instant(self.delay)
            if self.known:
                known = _whole(batch.numbers(self.known.name), self.ticks, _LATEST)
            has_label = (records[[TIME, KNOWN + 1]] != MISSING).all(axis=0) & (known != MISSING)
            records[KNOWN] = np.where(has_label, np.maximum(known, times), MISSING)
        return records

    def record(self, cells: Mapping[str, Any]) -> list[int]:
        """Returns the event of one row of parsed cells, as `records` would without a label."""
        id, keys = 0, {}
        for name, code in self._codes:
            if isinstance(cell := cells[name], str):
                bits = keys[name] = self.key(name, cell)
            else:
                number = array(code, [cell if cell == cell else np.inf])[0] + 0
                bits = array("Q", array("d", [number]).tobytes())[0]
            id = _mix((id + bits) & _MASK)
        record = [_signed(id), self.instant(cells[self.time]), MISSING]
        record += [MISSING] * len(self.rates)
        record += map(keys.__getitem__, self.keys)
        for name in self.scales:
            if name not in self.rates:
                record.append(self.steps(name, cells[name]))
        return record

    def instant(self, time: float) -> int:
        return _whole_one(time, self.ticks, _LATEST)

    def steps(self, name: str, value: float) -> int:
        return _whole_one(array("f", [value])[0], self.scales[name], _LARGEST)

    def key(self, name: str, level: str) -> int:
        """Hashes an entity's value. Stored states hold these, so the rule must never change."""
        if not level:
            return MISSING
        text = level if name in self.exact else folded(level)
        return _signed(_mix(int.from_bytes(text.encode()) % _PRIME))

    def _keys_of(self, name: str, levels: Sequence[str]) -> Array:
        """Returns each level's `key`, with no call of Python's for each."""
        texts: Iterable[str] = levels
        if name not in self.exact:
            texts = map(str.lstrip, map(str.casefold, levels), repeat("0"))
        numbers = map(_PRIME.__rmod__, map(int.from_bytes, map(str.encode, texts)))
        keys = mix(np.fromiter(numbers, np.uint64, len(levels))).view(np.int64)
        return np.where(np.fromiter(map(bool, levels), bool, len(levels)), keys, MISSING)

    def class_of(self, level: str) -> str | None:
        classes = list((self.label.classes or {}).values())
        place = self._spellings.find(level)
        return None if place is None else classes[place]

    @cached_property
    def _spellings(self) -> Categories:
        return Categories(list(self.label.classes or ()))

    @cached_property
    def _codes(self) -> list[tuple[str, str]]:
        return [(f.name, np.dtype(f.kind.precision("float32")).char) for f in self.fields]

    def _labels(self, batch: Batch, subject: str) -> Array:
        if self.rates[subject] is None:
            return batch.numbers(self.label.name).astype(np.float32)
        cells = batch.coded(self.label.name)
        classes = map(self.class_of, cells.levels)
        return cells.translate((x == self.rates[subject] if x else np.nan for x in classes), float)

    def describe(self) -> str:
        """Says what was chosen, as the keys would."""
        parts = {
            "entities": dict.fromkeys("+".join(c.pair or c.entity) for c in self.columns),
            "values": [name for name in self.scales if name not in self.rates] or ["none"],
            "windows": sorted(self.windows.keys() - {ALL}, key=length_of) or ["none"],
        }
        chosen = "; ".join(f"{key} {','.join(names)}" for key, names in parts.items())
        return f"{len(self.columns)} columns, of the {chosen}"


def joined_keys(keys: Array, others: Array) -> Array:
    joined = (mix(keys.view(np.uint64)) + others.view(np.uint64)).view(np.int64)
    return np.where((keys == MISSING) | (others == MISSING), MISSING, joined)


def joined_key(key: int, other: int) -> int:
    return MISSING if MISSING in (key, other) else _signed((_mix(key & _MASK) + other) & _MASK)


def _signed(bits: int) -> int:
    return bits - (bits >> 63 << 64)


def folded(level: str) -> str:
    return level.casefold().lstrip("0")


def _mix(value: int) -> int:
    """Does for one number what `mix` does for an array."""
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ value >> 27) * 0x94D049BB133111EB & _MASK
    return value ^ value >> 31


def _whole(values: Array, scale: float, limit: int) -> Array:
    steps = np.rint(values.astype(float) * scale).clip(-limit, limit)
    return np.where(np.isnan(values), MISSING, np.nan_to_num(steps).astype(np.int64))


def _whole_one(value: float, scale: float, limit: int) -> int:
    return round(min(max(value * scale, -limit), limit)) if value == value else MISSING
