"""The dry run behind `check`: iteration 1, with nothing written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from guagua_py.api import Share
from guagua_py.config import PREFIX, Settings
from guagua_py.launch.workers import Workers
from guagua_py.passes import Pass, Task
from guagua_py.storage import Storage
from guagua_py.storage.splits import deal
from guagua_py.wire import Array, Json
from nn.data.columns import Batch
from nn.data.encode.kinds import TEXT
from nn.data.history.choice import history_hint
from nn.data.sampling import Sample
from nn.tools.column_checks import preview, strength, suspicion
from nn.tools.study.parts import even_starts
from nn.training.application import NNApplication
from nn.training.spec.history import HistoryPasses
from nn.training.spec.inputs import Inputs, initial_model
from nn.training.spec.preparation import Preparation
from nn.training.spec.profiling import DataProfile, JobRows, Profile
from nn.training.spec.training_spec import TrainingSpec

_PROCESS_BYTES = 200 << 20  # The interpreter, the libraries and one block being parsed.
_PERIODS = 4
_USUALLY_SINGLE = ("nn.hidden.nodes", "input.dir", "validation.dir", "input.label", "nn.task")


class _Seen(NamedTuple):
    profile: DataProfile
    sample: Sample
    head: list[Batch]


@dataclass(frozen=True)
class Inspect(Pass[JobRows, _Seen, _Seen]):
    """Profiles the rows as `Profile` does, and also keeps a sample and the first few."""

    shown_rows: int

    def tasks(self, rows: JobRows, workers: int) -> list[Task]:
        return Profile().tasks(rows, workers)

    def map(self, storage: Storage, rows: JobRows, splits: Sequence[int]) -> _Seen:
        sample, head = Sample(), list[Batch]()

        def keep(part: str, split: int, batch: Batch) -> None:
            if part == "train":
                sample.add(batch, split)
                self._extend(head, [batch])

        return _Seen(rows.profile(storage, splits, keep), sample, head)

    def merge(self, rows: JobRows, summaries: Iterable[_Seen]) -> _Seen:
        profile, sample, head = rows.merged([]), Sample(), list[Batch]()
        for seen in summaries:
            profile.merge(seen.profile)
            sample.merge(seen.sample)
            self._extend(head, seen.head)
        return _Seen(profile, sample, head)

    def _extend(self, head: list[Batch], batches: Iterable[Batch]) -> None:
        for batch in batches:
            if (wanted := self.shown_rows - sum(part.rows for part in head)) > 0:
                head.append(batch.select(slice(wanted)))


def dry_run(settings: Settings, shown_rows: int) -> Json:
    application, storage = NNApplication(settings), Storage(settings)
    settings, options = application.settings, application.options
    start, planned = initial_model(storage, options), application.preview_inputs(storage)
    # Numbers are shown as they were written, not as float32 rounds them.
    tables = {part: replace(one, precision="float64") for part, one in planned.tables.items()}
    with Workers(settings, planned.all_sources, options.output) as workers:
        history = HistoryPasses(options, planned, storage).run(workers, start)
        exact = JobRows(options, replace(planned, tables=tables), history)
        profile, sample, head = workers.run(Inspect(shown_rows), exact)
        preparation = Preparation(options, planned, storage, start, application.strategy.schedule)
        step = preparation.advance(Profile(history), profile)
        while isinstance(step, Pass):
            step = preparation.advance(step, workers.run(step, preparation.rows(step)))
    spec, inputs, table = step.spec, exact.inputs, exact.inputs.table
    statistics = profile.statistics["train"]
    features, summaries = table.having("feature"), statistics.columns
    rows, target = sample.batch(), spec.encoder.targets[0]
    labels = target.apply(rows) if len(target.classes) == 2 else None
    time = spec.timeline and spec.timeline.column
    periods = _periods(rows.numbers(time)) if time else None

    def shown(role: str) -> list[Any]:
        fields = table.having(role)
        rows = [row for batch in head for row in preview(batch, fields)]
        return rows if role == "feature" or len(fields) > 1 else [row[0] for row in rows]

    return {
        "settings": {PREFIX + name: _typed(name, settings[name]) for name in settings.keys},
        "files": [file.path for file in inputs.sources["train"].files],
        "rows": sum(spec.rows["train"]),
        "bad_rows": profile.bad_rows,
        "feature_names": [field.name for field in features],
        "labels": shown("label"),
        "features": shown("feature"),
        "weights": shown("weight"),
        "task": spec.encoder.targets[0].task,
        "classes": spec.encoder.targets[0].classes,
        "plan": spec.describe(inputs.history),
        "columns": [
            {"name": f.name, "kind": f.kind.name}
            | f.kind.describe(summaries[f.name])
            | strength(
                rows.columns[f.name],
                None if f.kind is TEXT else labels,
                None if f.name == time or f.kind is TEXT else periods,
            )
            for f in features
        ],
        "hints": [] if inputs.history or not time else history_hint(features, statistics),
        "warnings": _warnings(sample, profile, inputs, spec),
        "memory_per_worker": _memory(options.workers, planned, spec),
    }


def _periods(times: Array) -> Array:
    """Numbers each row's period from 0. A row without a time has -1."""
    starts = even_starts(times[~np.isnan(times)], _PERIODS)
    return np.where(np.isnan(times), -1, np.searchsorted(starts, times, "right"))


def _typed(name: str, value: Any) -> Any:
    """A list that usually has one entry shows as that entry, as in Java's settings."""
    is_single = name in _USUALLY_SINGLE and value and len(value) == 1
    return value[0] if is_single else value


def _warnings(
    sample: Sample, profile: DataProfile, inputs: Inputs, spec: TrainingSpec
) -> list[str]:
    columns, target = sample.columns(), spec.encoder.targets[0]
    labels = target.apply(sample.batch())
    summaries = profile.statistics["train"].columns
    return [
        f"Column {field.name} {reason}. Consider guagua.input.ignore."
        for field in inputs.table.having("feature")
        if (reason := suspicion(field, summaries[field.name], columns[field.name], target, labels))
    ]


def _memory(workers: int, inputs: Inputs, spec: TrainingSpec) -> Json:
    """Estimates the fullest worker's bytes. Its rows are mapped from disk and can be paged out."""
    rows = sum(
        max(sum(spec.rows[part][n] for n in run) for run in deal(source.splits, workers))
        for part, source in inputs.sources.items()
    )
    if spec.sharding:  # A worker holds the shard of each of its lanes.
        shards = spec.sharding.count
        held = {lane % shards for lane in Share(0, min(workers, spec.lanes)).of(spec.lanes)}
        rows = sum(map(sum, spec.rows.values())) * len(held) // shards
    row_bytes = spec.encoder.row_width * np.dtype(inputs.precision).itemsize + 1
    return {
        "rows": rows * row_bytes,
        "heap": _PROCESS_BYTES + 12 * 8 * spec.bags * spec.program.weight_count,
    }
