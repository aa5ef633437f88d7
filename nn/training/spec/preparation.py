"""Takes iteration 1 through its passes over the rows, until the job's specification is whole.

`Profile` comes first, and the passes of `history.py` may follow. Then come:

- `Profile` again, if some columns had too many values to keep.
- `CountRows`.
- `SampleGroups`, if there are identifiers.
- `SumLabels`, if there are label statistics or texts.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from guagua_py.codec import array_from_json
from guagua_py.errors import InputError
from guagua_py.passes import AnyPass, Found, Pass, Summary, Task, tasks_of
from guagua_py.storage import Storage
from guagua_py.wire import Array, Arrays
from nn.data.encode.fit import with_earlier_sums
from nn.data.encode.folds import (
    FOLDS,
    FoldSums,
    Units,
    described_labels,
    statistics_of,
    sum_by_fold,
    summed_groups,
    terms,
    texts_of,
)
from nn.data.encode.labels import label_scale
from nn.data.encode.pairs import SAMPLE_ROWS, GroupSample, with_candidates, with_pairs
from nn.data.encode.text_models import fit_texts, joined, sample_rates, sample_texts
from nn.data.profile.levels import MAX_CATEGORIES, LevelSummary
from nn.data.profile.statistics import Statistics
from nn.data.read.table import Table
from nn.model.model import Model
from nn.training.spec.draws import RowDraws, RowPlaces, in_large_batches, numbered
from nn.training.spec.events import last_event
from nn.training.spec.history import HistoryPasses, JobCompute, JobDeal
from nn.training.spec.hyperparameters import Schedule
from nn.training.spec.inputs import ComputedHistory, Inputs
from nn.training.spec.options import TrainingOptions
from nn.training.spec.profiling import DataProfile, JobRows, Profile
from nn.training.spec.survey import Counts, Survey
from nn.training.spec.training_spec import TrainingSpec, make_spec


class Prepared(NamedTuple):
    spec: TrainingSpec
    peak: float = 1.0
    """This is the largest value that one row adds to a sum."""
    typical_weight: float = 1.0


@dataclass(frozen=True)
class _Fitted(Pass[JobRows, Summary, Found]):
    """A pass over the training rows after the encoder is fitted. It carries the findings so far."""

    spec: TrainingSpec
    units: Units
    scale: tuple[float, float]
    survey: Survey
    text_rates: list[float]
    candidates: dict[str, int]
    """Pairs may be made of these columns, each of which has its number of groups."""

    @property
    def history(self) -> ComputedHistory | None:
        return self.spec.history

    def then(self, kind: type["_Fitted[Any, Any]"], spec: TrainingSpec) -> AnyPass:
        return kind(spec, self.units, self.scale, self.survey, self.text_rates, self.candidates)

    def tasks(self, rows: JobRows, workers: int) -> list[Task]:
        return tasks_of([rows.inputs.sources["train"]], workers)

    def drawn(self, storage: Storage, rows: JobRows, splits: Sequence[int]) -> Iterator[RowDraws]:
        spec, options = self.spec, rows.options
        places = RowPlaces(rows.inputs.sources["train"], spec.rows["train"])
        rules = spec.held_out(options), spec.encoder.targets[0], options.seed
        pieces = numbered(rows.batches(storage, splits, spec.checksums))
        for batch, runs in in_large_batches(pieces):
            yield RowDraws(spec.plausible(batch), runs, places, *rules)


class CountRows(_Fitted[Counts, Counts]):
    """Counts copies of rows, and labels by period, to decide which rows are held out."""

    def map(self, storage: Storage, rows: JobRows, splits: Sequence[int]) -> Counts:
        return self.survey.count(self.spec, self.units, self.drawn(storage, rows, splits))

    def merge(self, rows: JobRows, summaries: Iterable[Counts]) -> Counts:
        return reduce(Counts.merge, summaries)


class SampleGroups(_Fitted[Array, GroupSample]):
    """Gathers some rows' random ranks, folds, views, terms and groups, to choose pairs by."""

    def map(self, storage: Storage, rows: JobRows, splits: Sequence[int]) -> Array:
        spec, encoder = self.spec, self.spec.encoder
        share = SAMPLE_ROWS / sum(spec.rows["train"])
        parts = [np.empty((5 + len(self.candidates), 0))]
        for drawn in self.drawn(storage, rows, splits):
            ranks = drawn.uniform("sample")
            if (kept := np.flatnonzero(~drawn.is_held_out & (ranks < share))).size:
                batch = drawn.batch.select(kept)
                draws = np.array([ranks, *drawn.folds(spec.timeline)])
                own = terms(encoder.targets[0], described_labels(encoder), batch, self.units)
                groups = [encoder.groups(batch, name) for name in self.candidates]
                parts.append(np.array([*draws[:, kept], *own, *groups]))
        return np.hstack(parts)

    def merge(self, rows: JobRows, summaries: Iterable[Array]) -> GroupSample:
        """Sorts the rows by their ranks, so that their order does not depend on the workers."""
        lines = np.hstack(list(summaries))
        lines = lines[:, lines[3] > 0]
        _, folds, views, weights, labels, *groups = lines[:, np.argsort(lines[0])]
        seen = views.astype(np.intp) if self.spec.timeline else None
        return GroupSample(np.array(groups, np.int32), folds.astype(np.intp), seen, weights, labels)


_Summed = tuple[FoldSums, Arrays]


class SumLabels(_Fitted[_Summed, tuple[Arrays, Arrays]]):
    """Sums up the labels of each group, and gathers the hashed tokens of a sample of the texts."""

    def map(self, storage: Storage, rows: JobRows, splits: Sequence[int]) -> _Summed:
        spec, encoder, classes = self.spec, self.spec.encoder, described_labels(self.spec.encoder)
        count, texts = _periods(spec) or FOLDS, []
        sums = {
            name: np.zeros((1 + max(1, len(classes)), size, count))
            for name, size in summed_groups(encoder).items()
        }
        for drawn in self.drawn(storage, rows, splits):
            folds, views = drawn.folds(spec.timeline)
            if (kept := np.flatnonzero(folds < count)).size:
                batch = drawn.batch.select(kept)
                own = terms(encoder.targets[0], classes, batch, self.units)
                for name, total in sums.items():
                    sum_by_fold(total, encoder.groups(batch, name), folds[kept], own)
            if self.text_rates:
                ranks = np.where(folds < count, drawn.uniform("sample"), 1)
                draws = np.array([ranks, folds, views])
                texts.append(sample_texts(encoder, drawn.batch, draws, self.text_rates, self.units))
        return FoldSums.of(sums), joined(texts)

    def merge(self, rows: JobRows, summaries: Iterable[_Summed]) -> tuple[Arrays, Arrays]:
        sums, texts = Arrays(), []
        for own, sample in summaries:
            texts.append(sample)
            for name in summed_groups(self.spec.encoder):
                sums[name] = sums.get(name, 0) + array_from_json(own.stored[name])
        return sums, joined(texts)


def history_of(step: AnyPass | None) -> ComputedHistory | None:
    """Returns what a pass says of the history that its rows have."""
    return step.history if isinstance(step, Profile | _Fitted) else None


@dataclass(frozen=True)
class Preparation:
    """Chooses each pass from what the last one found."""

    options: TrainingOptions
    planned: Inputs
    storage: Storage
    start: Model | None
    schedule: Schedule
    shared_folder: str = ""

    def rows(self, step: AnyPass) -> Any:
        if isinstance(step, JobDeal | JobCompute):
            return HistoryPasses(self.options, self.planned, self.storage).stage(step)
        return JobRows(self.options, self.planned, history_of(step))

    def advance(self, step: AnyPass, found: Any) -> Prepared | AnyPass:
        """`found` is the merge of the pass."""
        history = HistoryPasses(self.options, self.planned, self.storage)
        match step:
            case Profile() if self.planned.events and not step.history:
                return history.begin(found, self.start, self.shared_folder)
            case JobDeal():
                return history.after_deal(step, found)
            case JobCompute():
                return history.after_compute(step, found)
            case Profile():
                return self._fit(step, found)
            case CountRows():
                spec = step.survey.conclude(step.spec, self.options, step.units, self.start, found)
                if not (statistics_of(spec.encoder) or texts_of(spec.encoder)):
                    return Prepared(spec, *step.scale)
                return step.then(SampleGroups if step.candidates else SumLabels, spec)
            case SampleGroups():
                fields = self.rows(step).inputs.table.fields
                encoder = with_pairs(step.spec.encoder, fields, step.candidates, found)
                return step.then(SumLabels, replace(step.spec, encoder=encoder))
        assert isinstance(step, SumLabels)
        return Prepared(self._with_statistics(step.spec, *found), *step.scale)

    def _fit(self, step: Profile, profile: DataProfile) -> Profile | CountRows:
        inputs, start, statistics = self.rows(step).inputs, self.start, profile.statistics["train"]
        table = inputs.table
        if admitted := _admitted(table, statistics, bool(step.admitted)):
            return Profile(step.history, admitted)
        spec = make_spec(self.options, inputs, profile, start, self.schedule)
        spec = replace(spec, history=step.history)
        self._refuse_absurd_labels(inputs, spec)
        typical, largest = (weight / spec.weight_unit for weight in profile.row_weights(table))
        scale = largest * max([1.0, *profile.unscaled_sizes(self.options, table).values()]), typical
        survey = Survey.of(spec, table.having("feature"), statistics)
        units, candidates = _units(table, spec, statistics), dict[str, int]()
        text_rates = sample_rates(spec.encoder, table.having("label")[0], statistics)
        has_identifiers = any(
            one.measure == "count" for one in statistics_of(spec.encoder).values()
        )
        if has_identifiers and not start and len(described_labels(spec.encoder)) < 2:
            stored = [field for field in table.fields if not field.is_computed]
            encoder, sizes = with_candidates(spec.encoder, stored, statistics, spec.monotone)
            if len(sizes) > 1:
                spec, candidates = replace(spec, encoder=encoder), sizes
        return CountRows(spec, units, scale, survey, text_rates, candidates)

    def _refuse_absurd_labels(self, inputs: Inputs, spec: TrainingSpec) -> None:
        """Refuses them under a loss that fits the mean, where a few would decide the model."""
        losses = {head.loss for head in spec.program.heads}
        if not spec.label_ranges or losses.isdisjoint(("squared", "poisson", "tweedie")):
            return
        column, (low, high) = next(iter(spec.label_ranges.items()))
        source, table = inputs.sources["train"], inputs.table
        place, label = source.find_outside(self.storage, table, column, low, high)
        raise InputError(
            f"{place}: the label {label:.15g} is over a thousand times as far from the median as "
            "nearly all others, and would decide the whole model. Fix such labels, leave their "
            "rows out with guagua.input.where, or set guagua.nn.loss=huber."
        )

    def _with_statistics(self, spec: TrainingSpec, sums: Arrays, sample: Arrays) -> TrainingSpec:
        start = self.start
        # Only time can show that none of an initial model's rows is among ours.
        line = spec.timeline
        if line and (last := last_event(start, line.column)) is not None and last < line.first:
            sums = with_earlier_sums(spec.encoder, sums)
        clip = None if start else self.options.encoding.clip
        texts = fit_texts(spec.encoder, sample, _periods(spec), clip)
        fold_sums = FoldSums(FoldSums.of(sums).stored | texts.views, bool(spec.timeline))
        return replace(
            spec,
            encoder=fold_sums.filled(texts.encoder, clip),
            fold_sums=fold_sums,
            distributions={
                n: x | texts.distributions.get(n, {}) for n, x in spec.distributions.items()
            },
        )


def _periods(spec: TrainingSpec) -> int | None:
    return len(spec.timeline.edges) + 2 if spec.timeline else None


def _admitted(table: Table, statistics: Statistics, is_recount: bool) -> Arrays:
    """Returns, for each column that has too many values, which of them to count again."""
    admitted = {}
    for field in table.fields:
        summary = statistics.columns[field.name]
        if isinstance(summary, LevelSummary) and summary.buckets is not None:
            if is_recount or field.role == "label":
                raise InputError(
                    f"The column {field.name!r} has far more than {MAX_CATEGORIES:,} values, "
                    "as a row's key would. Name it in guagua.input.ignore."
                )
            admitted[field.name] = np.packbits(summary.fullest_buckets())
    return admitted


def _units(table: Table, spec: TrainingSpec, statistics: Statistics) -> Units:
    target, units = spec.encoder.targets[0], Units()
    for field in table.having("weight"):
        ratio = np.float32(statistics.numbers(field.name).mean / spec.weight_unit)
        units = Units(field.name, float(ratio) * spec.weight_unit)
    if target.classes:
        return units
    mean, std = label_scale(statistics.numbers(target.column))
    return units._replace(mean=mean, std=std or 1)
