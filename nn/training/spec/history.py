"""Gives a job's rows their history, in three further passes at the start of iteration 1.

- `Deal` sends every event of the table to the buckets of its entities.
- `Compute` makes the columns of each bucket's events.
- `Profile` repeats the first pass, now with those columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from guagua_py.errors import InputError
from guagua_py.launch.workers import Workers
from guagua_py.storage import Storage
from guagua_py.wire import Json
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, NUMBER
from nn.data.encode.labels import fit_target, label_counts, label_scale
from nn.data.history import choice
from nn.data.history.choice import pruned
from nn.data.history.columns import HistoryColumn
from nn.data.history.spec import History, folded
from nn.data.history.stage import Compute, Deal, Dealt, Part, Stage
from nn.data.history.tables import as_read, label_fields
from nn.data.profile.statistics import Statistics
from nn.model.model import Model
from nn.training.spec.events import choose_event_time, quantiles, span_of, timeline_of
from nn.training.spec.inputs import ComputedHistory, Inputs
from nn.training.spec.options import TrainingOptions
from nn.training.spec.profiling import DataProfile, JobRows, Profile

_MOST_CLASSES = 3
_MICROSECONDS, _LARGEST_FINE_TIME = 1e6, 1e12


@dataclass(frozen=True)
class _Choice:
    """Travels with a job's passes, so that a new master can go on from any of them."""

    history: History
    folder: str
    unused: list[str]
    may_prune: bool


@dataclass(frozen=True)
class JobDeal(Deal):
    choice: _Choice


@dataclass(frozen=True)
class JobCompute(Compute):
    choice: _Choice


class HistoryPasses:
    def __init__(self, options: TrainingOptions, inputs: Inputs, storage: Storage) -> None:
        self._options, self._inputs, self._storage = options, inputs, storage

    def begin(self, profile: DataProfile, start: Model | None, folder: str) -> JobDeal:
        profile.require_good_rows(self._options)
        statistics = profile.statistics["train"]
        history, unused = _choose(self._options, self._inputs, statistics, start)
        self._storage.make_private(folder)
        return JobDeal(_Choice(history, folder, unused, not (start or self._inputs.listed_history)))

    def after_deal(self, step: JobDeal, dealt: Dealt) -> JobCompute:
        stage = self.stage(step)
        kept = self._kept(stage, dealt) if step.choice.may_prune else stage.history.names
        return JobCompute(dealt, kept, step.choice)

    def after_compute(self, step: JobCompute, files: list[str]) -> Profile:
        stage, dealt, kept = self.stage(step), step.dealt, step.kept or []
        history = stage.history.keeping(kept)
        history = replace(history, pause=dealt.coverage.longest_pause(history))
        lookups = stage.lookups(dealt, files, kept)
        return Profile(ComputedHistory(history, lookups, step.choice.unused))

    def run(self, workers: Workers, start: Model | None) -> ComputedHistory | None:
        """Computes any history outside a job, and returns what `JobRows` needs of it."""
        if not self._inputs.events:
            return None
        profile = workers.run(Profile(), JobRows(self._options, self._inputs, None))
        stage = self.stage(deal := self.begin(profile, start, workers.folder))
        compute = self.after_deal(deal, workers.run(deal, stage))
        return self.after_compute(compute, workers.run(compute, stage)).history

    def _kept(self, stage: Stage, dealt: Dealt) -> list[str]:
        given, kept = self._options.history, list[str]()
        for owner, columns in enumerate(stage.history.owners.values()):
            measure = stage.sample(self._storage, dealt, owner)
            kept += (one.name for one in pruned(columns, measure, not given.windows, given.is_auto))
        if not 0 < len(kept) <= choice.MAX_COLUMNS:
            raise InputError(
                f"The history would have {len(kept)} columns, but needs 1 to {choice.MAX_COLUMNS}. "
                "See guagua.history.entities, .values and .windows."
            )
        return kept

    def stage(self, step: JobDeal | JobCompute) -> Stage:
        history, inputs = step.choice.history, self._inputs
        parts = [Part(inputs.tables[n], inputs.sources[n], n, False) for n in inputs.tables]
        for table, source in inputs.events:
            labels = label_fields(history, table.columns, source.files[0].path)
            parts.append(Part(replace(table, fields=as_read([*history.fields, *labels])), source))
        return Stage(history, parts, step.choice.folder, self._options.input.bad_rows)


def _choose(
    options: TrainingOptions, inputs: Inputs, statistics: Statistics, start: Model | None
) -> tuple[History, list[str]]:
    """Returns the history, and the features that it replaces as inputs."""
    table, parent = inputs.table, start and start.history
    time = parent.time if parent else choose_event_time(options, table, statistics)
    if not time:
        raise InputError(
            "guagua.history.entities needs an event time, but the job has none. Name its column "
            "in guagua.input.event.time."
        )
    times = statistics.numbers(time)
    line = timeline_of(time, options.events, table, statistics, 1)
    extent: Json = {"first": float(quantiles(times, np.array([0.01]))[0]), "span": span_of(times)}
    if parent:
        return replace(parent, **extent), []
    label, rates, means, scales = _labels(options, table.having("label")[0], statistics)
    windows = choice.usual_windows(extent["span"], line.is_dated)
    if given := options.history.windows:
        windows = choice.checked_windows(given, line.is_dated, time)
    columns, unused = _columns(options, inputs, statistics, windows, list(rates))
    rates = {name: one for name, one in rates.items() if any(c.subject == name for c in columns)}
    values = {c.subject: None for c in columns if c.subject not in ("", *rates) and not c.pair}
    keys = sorted({name for column in columns for name in column.pair or column.entity})
    fields = [f for f in table.fields if f.is_input or f.role == "context" or f.name == time]
    is_fine = line.is_dated or max(-times.low, times.high) < _LARGEST_FINE_TIME
    history = History(
        columns=columns,
        fields=[Field(field.name, "context", field.kind, is_optional=True) for field in fields],
        time=time,
        ticks=_MICROSECONDS if is_fine else 1.0,
        label=label,
        rates=rates,
        means={name: means[name] for name in rates},
        known=next(iter(table.having("known")), None),
        delay=line.delay + line.least_age,
        scales={name: scales[name] for name in rates}
        | {name: choice.scale_of(statistics.numbers(name)) for name in values},
        exact=[name for name in keys if _is_exact(statistics, name)],
        **extent,
    )
    return history, unused


def _columns(
    options: TrainingOptions,
    inputs: Inputs,
    statistics: Statistics,
    windows: Sequence[str],
    labels: Sequence[str],
) -> tuple[list[HistoryColumn], list[str]]:
    given, table = options.history, inputs.table
    features, kept = table.having("feature"), {x.casefold() for x in options.input.features or ()}
    if listed := inputs.listed_history:
        unused = [field.name for field in features if field.name.casefold() not in kept]
        return [_listed(name, table.fields, labels) for name in listed], unused
    entities, values = given.named([field.name for field in table.fields], "the input")
    values = choice.chosen_values(features, statistics) if given.values is None else values
    shape = choice.Shape(windows, values, labels)
    columns = [column for entity in entities for column in choice.columns_of(entity, shape)]
    columns += choice.chosen_columns(features, statistics, shape) if given.is_auto else []
    if not (columns := list(dict.fromkeys(columns))):
        raise InputError(
            "guagua.history.entities is auto, but no category has values that recur. Name the "
            "columns, such as card,terminal."
        )
    # An identifier's own label statistics would only be a staler copy of its rates.
    followed = {column.entity[0] for column in columns if len(column.entity) == 1}
    identifiers = choice.identifiers_among(features, statistics)
    return columns, [x for x in identifiers if x in followed and x.casefold() not in kept]


def _listed(name: str, fields: Sequence[Field], labels: Sequence[str]) -> HistoryColumn:
    column, kinds = HistoryColumn.named(name, labels[0]), {f.name: f.kind for f in fields}
    assert column
    if column.measure == "rate" and column.subject not in labels:
        raise InputError(f"guagua.input.features has {name}, but the rates are of {labels[0]}.")
    if any(kinds[x] is not CATEGORY for x in column.pair or column.entity):
        raise InputError(f"guagua.input.features has {name}, whose entity is no category.")
    return column


def _labels(
    options: TrainingOptions, field: Field, statistics: Statistics
) -> tuple[Field, dict[str, str | None], dict[str, float], dict[str, float]]:
    """Returns the label as history reads it, and the class, mean and scale of each rate."""
    target, name = fit_target(field, 0, statistics, options.encoding), field.name
    if not (classes := target.classes):
        summary = statistics.numbers(name)
        mean, scale = float(np.float32(label_scale(summary)[0])), choice.scale_of(summary)
        return Field(name, "label", NUMBER), {name: None}, {name: mean}, {name: scale}
    counts: dict[str, int] = label_counts(field, statistics) or {}
    rates: dict[str, str | None] = {name: classes[1]}
    if len(classes) > 2:
        commonest = sorted(classes, key=lambda one: -counts.get(one, 0))[:_MOST_CLASSES]
        rates = {f"{name}={one}": one for one in commonest}
    means = {n: counts.get(one or "", 0) / max(sum(counts.values()), 1) for n, one in rates.items()}
    spellings = {one: one for one in classes} | (field.classes or {})
    return Field(name, "label", CATEGORY, spellings), rates, means, dict.fromkeys(rates, 1e6)


def _is_exact(statistics: Statistics, name: str) -> bool:
    """Tells whether two values differ only in letter case or leading zeros, or may do so."""
    levels = statistics.levels(name)
    return bool(levels.pooled) or len(set(map(folded, levels))) < len(levels)
