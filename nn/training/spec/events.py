"""Finds the columns of a table's event time and history, and the labels that a row may know."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.data.columns import Batch, Vocabulary
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, NUMBER, ORDER, TIME, ColumnKind
from nn.data.encode.kinds.time import Trend
from nn.data.history.choice import HistoryOptions
from nn.data.history.columns import SPAN, HistoryColumn, length_of
from nn.data.profile.numbers import NumberSummary
from nn.data.profile.statistics import Statistics
from nn.data.read.options import InputOptions
from nn.data.read.preview import Preview
from nn.data.read.reader import CellType
from nn.data.read.schema import numbered
from nn.data.read.table import Table
from nn.data.times import spelt
from nn.model.model import Model
from nn.training.spec.options import EventOptions, TrainingOptions

_DAY = 86_400
_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])(-[0-3]\d)?|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
_NO_EVENT = re.compile(r"birth|(?<![a-z])(dob|born)(?![a-z])|expir", re.IGNORECASE)
_LIFETIME = 30 * 365 * _DAY
_MOST_MISSING, _FEWEST_TIMES = 0.1, 4
_USUAL_DELAY = 30 * _DAY
_STALE_SHARE = 0.25


class ContextColumns(NamedTuple):
    kinds: dict[str, ColumnKind]
    listed: list[str]
    """These history columns stand in `input.features`, and are then the only ones."""

    def reading(self, options: InputOptions) -> InputOptions:
        """Returns settings that name only the table's own columns, with entities as categories."""
        entities = [name for name, kind in self.kinds.items() if kind is CATEGORY]
        features = options.features
        if self.listed:
            features = [name for name in features or () if name not in self.listed] or entities
        return replace(options, features=features, categorical=[*options.categorical, *entities])

    def added_to(self, fields: Sequence[Field]) -> list[Field]:
        known = {field.name: field for field in fields}
        for name, kind in self.kinds.items():
            if name in known and (known[name].kind is not kind or known[name].role == "label"):
                raise InputError(
                    f"History takes the column {name!r} for a {kind.name}, but it is the job's "
                    f"{known[name].role} of the kind {known[name].kind.name}. See "
                    "guagua.history.entities and guagua.history.values."
                )
        further = ((name, kind) for name, kind in self.kinds.items() if name not in known)
        return [*fields, *(Field(name, "context", kind, None, True) for name, kind in further)]


def context_columns(
    preview: Preview, reading: InputOptions, options: HistoryOptions, start: Model | None
) -> ContextColumns | None:
    """Returns None for a job without history."""
    names, path = preview.columns(preview.names or numbered(preview.width)), preview.head.path
    known = Vocabulary(names)
    if start and start.history:
        for field in start.history.fields:
            known.require(field.name, "The history of guagua.nn.init.model", path)
        return ContextColumns({field.name: field.kind for field in start.history.fields}, [])
    if not options.entities:
        return None
    if start:
        raise InputError(
            "guagua.nn.init.model reads no history, and brings its own columns. Unset it, or "
            "guagua.history.entities."
        )
    given = (name for name in reading.features or () if known.find(name) is None)
    listed = {name: column for name in given if (column := HistoryColumn.named(name, ""))}
    entities, values = options.named(names, path)
    if listed:
        entities = [column.pair or column.entity for column in listed.values()]
        values = [c.subject for c in listed.values() if c.measure in ("sum", "mean", "over_mean")]
    kinds: dict[str, ColumnKind] = {name: CATEGORY for entity in entities for name in entity}
    if both := kinds.keys() & values:
        raise InputError(f"History cannot take {both.pop()!r} both as an entity and as a value.")
    kinds |= dict.fromkeys(values, NUMBER)
    for name in kinds.keys() - set(names):
        raise InputError(
            f"guagua.input.features names the history of {name!r}, which {path} lacks."
        )
    return ContextColumns(kinds, list(listed))


class EventColumns(NamedTuple):
    """Holds the columns that may be the event time, and any in which labels became known."""

    times: dict[str, ColumnKind]
    known: Field | None

    def reading(self, options: InputOptions) -> InputOptions:
        """Returns settings under which these columns are no categories, and `known` no input."""
        known = [self.known.name] if self.known else []
        ours, ignored = Vocabulary([*self.times, *known]), Vocabulary(options.ignore)
        return replace(
            options,
            categorical=[name for name in options.categorical if ours.find(name) is None],
            ignore=[*options.ignore, *(name for name in known if ignored.find(name) is None)],
        )

    def added_to(self, fields: Sequence[Field]) -> list[Field]:
        """Gives inputs among the times their kind, and appends the columns that are no inputs."""
        roles = {field.name: field.role for field in fields}
        if taken := [name for name in self.times if roles.get(name) in ("label", "weight")]:
            raise InputError(f"guagua.input.event.time is {taken[0]}, the {roles[taken[0]]}.")
        fields = [replace(one, kind=self.times.get(one.name, one.kind)) for one in fields]
        further = [(name, kind) for name, kind in self.times.items() if name not in roles]
        fields += (Field(name, "time", kind, is_optional=True) for name, kind in further)
        return fields + ([self.known] if self.known else [])


def event_columns(preview: Preview, reading: InputOptions, options: EventOptions) -> EventColumns:
    names = preview.columns(preview.names or numbered(preview.width))
    vocabulary, head = Vocabulary(names), preview.head
    typed = {name for name, kind in zip(names, head.types, strict=False) if kind is CellType.TIME}

    def found(given: Sequence[str]) -> set[str]:
        return {names[at] for at in map(vocabulary.find, given) if at is not None}

    def kind_of(name: str) -> ColumnKind:
        is_time = name in typed | found(reading.times) | dated
        return TIME if is_time or preview.share_of_numbers(name, names.index(name)) != 1 else ORDER

    dated = {name for name in found(preview.partitions) if _holds_dates(preview, name)}
    known = None
    if options.known and (
        vocabulary.find(options.known) is not None or not SPAN.fullmatch(options.known)
    ):
        needed_by = "guagua.input.label.known, unless it is a delay such as 30d,"
        name = names[vocabulary.require(options.known, needed_by, head.path)]
        known = Field(name, "known", kind_of(name), is_optional=True)
    if options.is_off:
        return EventColumns({}, known)
    if options.time:
        name = names[vocabulary.require(options.time, "guagua.input.event.time", head.path)]
        return EventColumns({name: kind_of(name)}, None if known and known.name == name else known)
    taken = [*reading.categorical, *(reading.fitting.labels or names[:1]), reading.weight or ""]
    # A text that is ignored may well be no time, whatever `input.times` says.
    times = (typed | dated | (found(reading.times) - found(reading.ignore))) - found(taken)
    times -= {known and known.name}
    return EventColumns({name: TIME for name in names if name in times}, known)


def _holds_dates(preview: Preview, partition: str) -> bool:
    files = (file for file in preview.found.files if file.has_partition(partition))
    values = {file.partition_value(partition) for file in files} - {None, ""}
    return bool(values) and all(_DATE.fullmatch(str(value)) for value in values)


def choose_event_time(
    options: TrainingOptions, table: Table, statistics: Statistics, inherited: str | None = None
) -> str | None:
    """Returns the column that orders the rows: the one set, an initial model's, or the likeliest.

    Events lie in the window that the table covers, while dates such as an account's opening lie
    far beyond it. So a time of day speaks for a column, and then a narrow spread.
    """
    events, fields = options.events, table.fields
    if events.is_off:
        return None
    if events.time:
        return fields[Vocabulary([one.name for one in fields]).find(events.time)].name
    if any(field.name == inherited and field.kind in (TIME, ORDER) for field in fields):
        return inherited
    ranks, is_asked = {}, bool(events.known or options.history.entities)
    for field in fields:
        if field.kind is TIME and field.role != "known" and not _NO_EVENT.search(field.name):
            summary, hours = statistics.numbers(field.name), f"hour({field.name})"
            if not _orders_rows(summary):
                continue
            has_clock = statistics.numbers(hours).high - statistics.numbers(hours).low > 1
            if (span := span_of(summary)) < _LIFETIME or has_clock or is_asked:
                # The times at which rows were loaded span less than any events.
                ranks[field.name] = span < _DAY, not has_clock, span
    if not ranks and events.known:
        raise InputError(
            "guagua.input.label.known is set, but no column looks like the event time. "
            "Name it in guagua.input.event.time."
        )
    # Of columns that are alike, such as a trip's start and end, the first is taken.
    best = min(ranks.values(), default=(False, False, 0.0))
    alike = (n for n, rank in ranks.items() if rank[:2] == best[:2] and rank[2] <= 1.2 * best[2])
    return next(alike, None)


def last_event(model: Model | None, column: str) -> float | None:
    """Returns the time of a model's latest row. If it did not follow time, its trend ends there."""
    if not model or model.record.get("event_time") == column:
        return model.record["last_event"] if model else None
    steps = model.encoder.derived.values()
    return next((s.last for s in steps if isinstance(s, Trend) and s.column == column), None)


def _orders_rows(summary: NumberSummary) -> bool:
    is_whole = summary.missing <= _MOST_MISSING * (summary.count + summary.missing)
    return is_whole and len(summary.histogram.buckets()[0]) >= _FEWEST_TIMES


def quantiles(summary: NumberSummary, shares: Array) -> Array:
    """Returns for each share the time before which most nearly that share of the rows lies."""
    values, counts = summary.histogram.buckets()
    before = (np.cumsum(counts) - counts) / counts.sum()
    return values[abs(before[:, None] - shares).argmin(axis=0)]


def span_of(summary: NumberSummary) -> float:
    """Returns how far the times spread, whatever a few stray ones say."""
    return float(np.ptp(quantiles(summary, np.array([0.01, 0.99]))))


@dataclass(frozen=True)
class Timeline:
    """Cuts time into periods. A row sees the labels of periods that had ended well before it.

    A deployed model's statistics age for as long as it is used. So a training row sees them as they
    were some time before, which is drawn for each row.
    """

    column: str
    is_dated: bool
    first: float
    last: float
    edges: list[float]
    """Period 0 is that of an initial model's rows, and each edge ends a further one."""
    known: str | None
    delay: float
    """A label is known in that column, or else so long after its event."""
    least_age: float
    further_age: float
    """Statistics are at least so old in training, and older by up to so much."""

    def spelt(self, time: float) -> str:
        return spelt(time) if self.is_dated else f"{time:.15g}"

    def periods(self, batch: Batch) -> Array:
        """Returns the period in which each label became known. A missing time gives the last."""
        known = batch.numbers(self.column) + self.delay
        if self.known:
            known = np.maximum(known, batch.numbers(self.known))
        return 1 + np.searchsorted(self.edges, known, "right")

    def views(self, batch: Batch, chances: Array | None) -> Array:
        """Counts the periods that each row sees. Without `chances`, it sees all that had ended."""
        times = batch.numbers(self.column)
        if chances is not None:
            times = times - self.least_age
            # Early rows keep some statistics, or having none would stand for their season.
            times -= np.clip(times - self.edges[0], 0, self.further_age) * chances
        return 1 + np.searchsorted(self.edges, np.nan_to_num(times, nan=-np.inf), "right")


def timeline_of(
    column: str, options: EventOptions, table: Table, statistics: Statistics, periods: int
) -> Timeline:
    summary, kind = statistics.numbers(column), {f.name: f.kind for f in table.fields}[column]
    if not summary.count:
        raise InputError(f"guagua.input.event.time is {column}, which is missing in every row.")
    known, span = next(iter(table.having("known")), None), span_of(summary)
    if known and known.kind is not kind:
        raise InputError(
            f"guagua.input.label.known is {known.name}, but only one of it and {column} holds "
            "times. Name both in guagua.input.times."
        )
    delay = 0.0
    if not known and (given := SPAN.fullmatch(options.known or "")):
        delay = length_of(given[0])
        if delay and bool(given[2]) != (kind is TIME):
            example = "such as 30d" if kind is TIME else f"in the units of {column}, such as 30"
            raise InputError(
                f"guagua.input.label.known is {given[0]}, but needs a delay {example}."
            )
    usual = np.clip(_USUAL_DELAY, span / 20, span / 8.0) if kind is TIME else span / 12
    last = max(summary.high + delay, statistics.numbers(known.name).high if known else -np.inf)
    edges = quantiles(summary, np.arange(1, periods) / periods) + delay
    return Timeline(
        column,
        kind is TIME,
        summary.low,
        summary.high,
        sorted({*edges.tolist(), float(np.nextafter(last, np.inf))}),
        known.name if known else None,
        delay,
        0.0 if options.known else float(usual),
        _STALE_SHARE * span,
    )
