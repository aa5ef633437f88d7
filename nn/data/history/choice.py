"""Chooses the history columns from the settings and, where they are silent, from the table."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, NamedTuple

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.data.columns import Vocabulary, listed
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, NUMBER
from nn.data.encode.kinds.category import FEW_LEVELS
from nn.data.history.columns import ALL, SPAN, HistoryColumn, length_of
from nn.data.profile.levels import LevelSummary
from nn.data.profile.numbers import NumberSummary
from nn.data.profile.statistics import Statistics

MAX_COLUMNS = 500
_FEW_VALUES, _FEWEST_ROWS_OF_A_VALUE = 200, 1.5
_MOST_IDENTIFIERS, _MOST_SEGMENTS, _MOST_PAIRED, _MOST_VALUES = 4, 4, 2, 2
_MOST_EVENTS = 2_000_000  # All the events of one value must fit in a worker's memory.
_WINDOWS = "1m", "10m", "1h", "6h", "1d", "7d", "30d", "90d", "365d"

Measure = Callable[[HistoryColumn], Array]
"""Returns a column for a sample of the training rows."""

_LEAST_SHARE = {"count": 0.05, "labels": 0.15}
_LEAST_SEGMENT_SHARE, _ALIKE_SHARE = 0.8, 0.95
_MOST = {"count": 5, "rate": 5, "sum": 3, "mean": 1, "new": 2, "distinct": 1}
_MOST_OF_A_SEGMENT = {"count": 1, "rate": 3}


@dataclass(frozen=True)
class HistoryOptions:
    entities: Annotated[list[str], "history.entities"]
    values: Annotated[list[str] | None, "history.values"]
    windows: Annotated[list[str] | None, "history.windows"]

    @property
    def is_auto(self) -> bool:
        return "auto" in map(str.lower, self.entities)

    def named(self, columns: Sequence[str], source: str) -> tuple[list[tuple[str, ...]], list[str]]:
        """Returns the entities and the values that are set, as the table spells them."""
        known = Vocabulary(columns)

        def found(names: Sequence[str], key: str) -> tuple[str, ...]:
            return tuple(columns[known.require(x.strip(), f"guagua.{key}", source)] for x in names)

        entities = [
            found([one] if known.find(one) is not None else one.split("+"), "history.entities")
            for one in self.entities
            if one.lower() != "auto"
        ]
        values = [x for x in self.values or () if x.lower() != "none" or known.find(x) is not None]
        return list(dict.fromkeys(entities)), list(dict.fromkeys(found(values, "history.values")))


class Shape(NamedTuple):
    """Holds what the columns are made of."""

    windows: Sequence[str]
    values: Sequence[str]
    labels: Sequence[str]


def identifiers_among(fields: Sequence[Field], statistics: Statistics) -> list[str]:
    """Returns the categories of many values that recur, those with the most values first."""
    sizes = {name: _size(one) for name, one in _recurring(fields, statistics).items()}
    many = (name for name, size in sizes.items() if size > _FEW_VALUES)
    return sorted(many, key=lambda name: -sizes[name])


def history_hint(fields: Sequence[Field], statistics: Statistics) -> list[str]:
    """Returns advice for a table that has an event time, if it has entities too."""
    if not (names := identifiers_among(fields, statistics)):
        return []
    return [
        f"The rows look like events of {listed(names, 3)}. To learn from what each did before, set "
        "guagua.history.entities=auto. Scoring then needs the earlier events too."
    ]


def chosen_columns(
    fields: Sequence[Field], statistics: Statistics, shape: Shape
) -> list[HistoryColumn]:
    """Follows each identifier closely, and of each other category the recent labels."""
    recurring = _recurring(fields, statistics)
    names = sorted(recurring, key=lambda name: -_size(recurring[name]))
    # A small table's cards may be no more than a large one's trades.
    count = len(identifiers_among(fields, statistics)) or sum(
        _size(recurring[name]) > FEW_LEVELS for name in names[:_MOST_PAIRED]
    )
    identifiers, segments = names[:count][:_MOST_IDENTIFIERS], names[count:][:_MOST_SEGMENTS]
    columns = [column for name in identifiers for column in columns_of((name,), shape)]
    for name in segments:
        if max(recurring[name].values()) <= _MOST_EVENTS:
            columns += (HistoryColumn("count", (name,), "", x) for x in shape.windows)
            columns += _rates((name,), shape.labels, [*shape.windows, ALL])
    for place, name in enumerate(identifiers[:_MOST_PAIRED]):
        for partner in (*identifiers, *segments):
            if partner in identifiers and partner != name:
                columns += _partners(name, partner, shape.windows)
            if partner not in identifiers[: place + 1]:
                pair = name, partner
                columns.append(HistoryColumn("count", pair))
                columns += [HistoryColumn("since_last", pair)] * (partner in identifiers)
                columns += _rates(pair, shape.labels, [ALL])
    return columns


def columns_of(entity: tuple[str, ...], shape: Shape) -> Iterator[HistoryColumn]:
    """Yields all that is kept of an entity. Of a pair, that includes the first one's partners."""
    yield from (HistoryColumn("count", entity, "", window) for window in (*shape.windows, ALL))
    yield from (HistoryColumn("since_last", entity), HistoryColumn("since_first", entity))
    for value in shape.values:
        yield from (HistoryColumn("sum", entity, value, window) for window in shape.windows)
        yield from (HistoryColumn("mean", entity, value, x) for x in (*shape.windows, ALL))
        yield HistoryColumn("over_mean", entity, value)
    yield from _rates(entity, shape.labels, [*shape.windows, ALL])
    if len(entity) == 2:
        yield from _partners(*entity, shape.windows)


def _rates(
    entity: tuple[str, ...], labels: Sequence[str], windows: Sequence[str]
) -> Iterator[HistoryColumn]:
    return (HistoryColumn("rate", entity, label, x) for label in labels for x in windows)


def _partners(name: str, partner: str, windows: Sequence[str]) -> Iterator[HistoryColumn]:
    return (HistoryColumn(x, (name,), partner, w) for x in ("new", "distinct") for w in windows)


def _recurring(fields: Sequence[Field], statistics: Statistics) -> dict[str, LevelSummary]:
    names = (f.name for f in fields if f.role == "feature" and f.kind is CATEGORY)
    summaries = {name: statistics.levels(name) for name in names}
    return {
        name: one
        for name, one in summaries.items()
        if one.pooled or 1 < _size(one) <= (one.total() - one[""]) / _FEWEST_ROWS_OF_A_VALUE
    }


def _size(summary: LevelSummary) -> float:
    return math.inf if summary.pooled else len(summary) - ("" in summary)


def chosen_values(fields: Sequence[Field], statistics: Statistics) -> list[str]:
    """Returns the columns that look most like amounts: of many values, with a long upper tail."""
    tails = {}
    for name in (f.name for f in fields if f.role == "feature" and f.kind is NUMBER):
        values, counts = (summary := statistics.numbers(name)).histogram.buckets()
        if len(values) > _FEW_VALUES and summary.mean > 1.1 * abs(median_of(summary)):
            tails[name] = len(values) * counts[values > 0].sum()
    return sorted(tails, key=lambda name: -tails[name])[:_MOST_VALUES]


def usual_windows(span: float, is_dated: bool) -> list[str]:
    """Returns the windows that fit twice into the table's span. Each entity later keeps a few."""
    if is_dated:
        return [window for window in _WINDOWS if 2 * length_of(window) <= span] or [_WINDOWS[0]]
    lengths = (float(f"{span / 6**power:.0g}") for power in range(7, 0, -1))
    return list(dict.fromkeys(np.format_float_positional(x, trim="-") for x in lengths if x))


def checked_windows(given: Sequence[str], is_dated: bool, time: str) -> list[str]:
    for window in given:
        found = SPAN.fullmatch(window)
        if not (found and bool(found[2]) == is_dated and length_of(window)):
            example = "such as 1h or 30d" if is_dated else f"in the units of {time}, such as 30"
            raise InputError(f"guagua.history.windows has {window!r}, but needs spans {example}.")
    return sorted(dict.fromkeys(x.lower().replace(" ", "") for x in given), key=length_of)


def median_of(summary: NumberSummary) -> float:
    values, counts = summary.histogram.buckets()
    return float(values[np.searchsorted(np.cumsum(counts), counts.sum() / 2)])


def scale_of(summary: NumberSummary) -> float:
    """Returns a power of ten that gives a typical value six digits, so that cents stay exact."""
    values, counts = summary.histogram.buckets()
    sizes, counts = abs(values[values != 0]), counts[values != 0]
    if not sizes.size:
        return 1e6
    order = np.argsort(sizes)
    typical = sizes[order][np.searchsorted(np.cumsum(counts[order]), counts.sum() / 2)]
    return 10.0 ** (5 - math.floor(math.log10(typical)))


def pruned(
    columns: Sequence[HistoryColumn], measure: Measure, windows: bool, is_auto: bool
) -> list[HistoryColumn]:
    """Thins out one owner's `windows`, and with `is_auto` its pairs and values too.

    It never looks at a label's value, so the choice cannot flatter the validation.
    """
    spans = sorted({column.window for column in columns} - {ALL}, key=length_of)
    label = next((column.subject for column in columns if column.measure == "rate"), "")
    followed = {column.entity for column in columns if column.measure == "since_first"}

    def filling(entity: tuple[str, ...], what: str, window: str) -> Array:
        counts = measure(HistoryColumn(what, entity, label * (what == "labels"), window))
        return counts[~np.isnan(counts)] if np.isfinite(counts).any() else np.zeros(1)

    @cache
    def telling(entity: tuple[str, ...], what: str) -> list[str]:
        """Returns the windows that often hold events, and clearly more than the next shorter."""
        kept, last = list[str](), 0.0
        share = _LEAST_SHARE[what] if entity in followed else _LEAST_SEGMENT_SHARE
        for window in spans:
            counts = filling(entity, what, window)
            fullness = float(np.sort(np.log1p(counts, dtype=float)).mean())
            if np.mean(counts > 0) >= share and fullness >= min(1.7 * last, last + 0.9):
                kept, last = [*kept, window], fullness
        return kept

    @cache
    def is_telling(pair: tuple[str, ...]) -> bool:
        """A pair says nothing if it hardly recurs, or if its first column decides the other."""
        own, whole = (measure(HistoryColumn("count", one)) for one in (pair, pair[:1]))
        return bool(
            np.mean(own > 0) >= _LEAST_SHARE["count"] and np.mean(own == whole) < _ALIKE_SHARE
        )

    def varies(column: HistoryColumn) -> bool:
        """A value that the entity decides, as a flight does its distance, has no history."""
        ratios = measure(HistoryColumn("over_mean", column.entity, column.subject))
        return bool((abs(ratios - 1) > 0.01).sum() > (1 - _ALIKE_SHARE) * np.isfinite(ratios).sum())

    def is_kept(column: HistoryColumn) -> bool:
        pair = column.pair or column.entity
        if is_auto and len(pair) > 1 and pair not in followed and not is_telling(pair):
            return False
        if is_auto and column.measure in ("sum", "mean", "over_mean") and not varies(column):
            return False
        if not windows or column.window == ALL:
            return True
        kept = telling(column.entity, "labels" if column.measure == "rate" else "count")
        if column.entity not in followed:
            return column.window in kept[: _MOST_OF_A_SEGMENT[column.measure]]
        most = _MOST[column.measure]
        # Where few are kept, the shortest is too often empty.
        start = 0 if column.measure in ("count", "rate") else int(len(kept) > most)
        return column.window in kept[start : start + most]

    return [*filter(is_kept, columns)]
