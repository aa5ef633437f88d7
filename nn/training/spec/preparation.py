"""Takes iteration 1 through its passes over the rows, until the job's specification is whole.

The first pass profiles the columns. Each further one is asked for by a draft, and only if needed:

- `recount` counts the commonest values of columns that had too many to keep.
- `sample` gathers rows from which pairs of columns are chosen.
- `sums` sums up the labels of each group, now that it is known which rows are held out.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guagua_py.api import Draft
from guagua_py.errors import InputError
from guagua_py.wire import Array, Arrays, Json, array_from_json, array_to_json
from nn.data.columns import Batch
from nn.data.encode.folds import (
    FOLDS,
    FoldSums,
    Units,
    described_labels,
    statistics_of,
    sum_by_fold,
    summed_groups,
    terms,
    with_statistics,
)
from nn.data.encode.kinds.number import mean_and_std
from nn.data.encode.pairs import SAMPLE_ROWS, GroupSample, with_candidates, with_pairs
from nn.data.profile.levels import MAX_CATEGORIES, LevelSummary
from nn.data.profile.statistics import Statistics
from nn.data.store.cache import Summary
from nn.model.model import Model
from nn.params import NNParams
from nn.training.spec.draws import RowDraws
from nn.training.spec.hyperparameters import Pace
from nn.training.spec.inputs import Inputs
from nn.training.spec.options import TrainingOptions
from nn.training.spec.profiling import DataProfile
from nn.training.spec.training_spec import TrainingSpec, make_spec

log = logging.getLogger("guagua")

Batches = Iterable[tuple[int, Batch]]
"""These are the training rows of some splits, each batch with the number of its split."""


class Prepared(NamedTuple):
    spec: TrainingSpec
    peak: float = 1.0
    """This is the largest value that one row adds to a sum."""
    typical_weight: float = 1.0


class Preparation:
    def __init__(self, options: TrainingOptions, inputs: Inputs) -> None:
        self._options, self._inputs = options, inputs

    def answer(self, draft: Json, profile: Summary, batches: Batches) -> Summary:
        """Returns a worker's result for a draft, given its result of the first pass."""
        if draft["pass"] == "recount":
            return _recount(draft["admitted"], profile, batches)
        spec, units = TrainingSpec.from_json(draft["spec"]), Units(*draft["units"])
        if draft["pass"] == "sample":
            return {}, self._sample(spec, units, list(draft["candidates"]), batches)
        return {"sums": FoldSums.of(self._sums(spec, units, batches)).stored}, {}

    def advance(
        self, draft: Json | None, results: Sequence[NNParams], start: Model | None, pace: Pace
    ) -> Prepared | Draft:
        """Takes the workers' results for a draft, or for the first pass if that is None."""
        if draft is None or draft["pass"] == "recount":
            return self._fit(results, start, pace, is_recount=draft is not None)
        spec = TrainingSpec.from_json(draft["spec"])
        if draft["pass"] == "sample":
            fields, sample = self._inputs.table.fields, _merged_sample(results)
            spec = replace(
                spec, encoder=with_pairs(spec.encoder, fields, draft["candidates"], sample)
            )
            return Draft(draft | {"pass": "sums", "spec": spec.to_json()})
        sums = {
            name: np.asarray(sum(array_from_json(one.notes["sums"][name]) for one in results))
            for name in summed_groups(spec.encoder)
        }
        encoder = with_statistics(spec.encoder, sums, self._options.encoding.clip)
        return Prepared(
            replace(spec, encoder=encoder, fold_sums=FoldSums.of(sums)), *draft["scale"]
        )

    def _fit(
        self, results: Sequence[NNParams], start: Model | None, pace: Pace, is_recount: bool
    ) -> Prepared | Draft:
        options, table = self._options, self._inputs.table
        profile = DataProfile(options, self._inputs)
        for result in results:
            profile.merge(result)
        statistics = profile.statistics["train"]
        if admitted := self._admitted(statistics, is_recount):
            return Draft({"pass": "recount", "admitted": admitted})
        spec = make_spec(options, self._inputs, profile, start, pace)
        typical, largest = profile.row_weights()
        scale = largest * max([1.0, *profile.unscaled_sizes().values()]), typical
        steps = statistics_of(spec.encoder).values()
        if not steps:
            return Prepared(spec, *scale)
        if start and not self._shares_rows_with(start, spec):
            log.info("The initial model's label statistics stay, since its files are not these.")
            return Prepared(spec, *scale)
        draft: Json = {"pass": "sums", "scale": scale, "units": self._units(spec, statistics)}
        has_identifiers = any(step.measure == "count" for step in steps)
        if has_identifiers and not start and len(described_labels(spec.encoder)) < 2:
            encoder, sizes = with_candidates(spec.encoder, table.fields, statistics, spec.monotone)
            if len(sizes) > 1:
                spec = replace(spec, encoder=encoder)
                draft |= {"pass": "sample", "candidates": sizes}
        return Draft(draft | {"spec": spec.to_json()})

    def _admitted(self, statistics: Statistics, is_recount: bool) -> Json:
        """Returns, for each column that has too many values, which of them to count again."""
        admitted = {}
        for field in self._inputs.table.fields:
            summary = statistics.columns[field.name]
            if isinstance(summary, LevelSummary) and summary.buckets is not None:
                if is_recount or field.role == "label":
                    raise InputError(
                        f"The column {field.name!r} has far more than {MAX_CATEGORIES:,} values, "
                        "as a row's key would. Name it in guagua.input.ignore."
                    )
                admitted[field.name] = array_to_json(np.packbits(summary.fullest_buckets()))
        return admitted

    def _shares_rows_with(self, start: Model, spec: TrainingSpec) -> bool:
        """Tells whether an initial model's label statistics may hold the labels of our rows."""
        earlier = start.record.get("fingerprints", {}).get("train")
        is_same = earlier == spec.lineage["fingerprints"]["train"]
        return is_same or bool(start.trained_on(self._inputs.sources["train"].files))

    def _units(self, spec: TrainingSpec, statistics: Statistics) -> Units:
        target, units = spec.encoder.targets[0], Units()
        for field in self._inputs.table.having("weight"):
            units = Units(field.name, mean_and_std(statistics.numbers(field.name))[0])
        if target.classes:
            return units
        mean, std = mean_and_std(statistics.numbers(target.column))
        return units._replace(mean=mean, std=std or 1)

    def _training_rows(
        self, spec: TrainingSpec, batches: Batches, share: float = 1
    ) -> Iterator[tuple[Batch, Array, Array]]:
        """Yields a share of the rows that are not held out, with their folds and a random rank."""
        draws, ends = RowDraws(self._options, self._inputs, spec), dict[int, int]()
        for split, batch in batches:
            positions = ends.get(split, 0) + np.arange(batch.rows)
            ends[split] = ends.get(split, 0) + batch.rows
            folds, ranks = draws.folds(split, positions), draws.uniform(split, positions, "sample")
            kept = np.flatnonzero((folds < FOLDS) & (ranks < share))
            if kept.size:
                yield batch.select(kept), folds[kept], ranks[kept]

    def _sample(
        self, spec: TrainingSpec, units: Units, names: list[str], batches: Batches
    ) -> Arrays:
        share, encoder = SAMPLE_ROWS / sum(spec.rows["train"]), spec.encoder
        parts = [np.empty((4 + len(names), 0))]
        for batch, folds, ranks in self._training_rows(spec, batches, share):
            groups = [encoder.groups(batch, name) for name in names]
            parts.append(np.array([ranks, folds, *terms(encoder, batch, units), *groups]))
        return {"sample": np.hstack(parts)}

    def _sums(self, spec: TrainingSpec, units: Units, batches: Batches) -> Arrays:
        encoder, lines = spec.encoder, 1 + max(1, len(described_labels(spec.encoder)))
        sums = {
            name: np.zeros((lines, size, FOLDS)) for name, size in summed_groups(encoder).items()
        }
        for batch, folds, _ in self._training_rows(spec, batches):
            own = terms(encoder, batch, units)
            for name, total in sums.items():
                sum_by_fold(total, encoder.groups(batch, name), folds, own)
        return sums


def _recount(admitted: Json, profile: Summary, batches: Batches) -> Summary:
    """Returns the profile, with only the admitted values counted in these columns."""
    (notes, arrays), statistics = profile, Statistics({name: LevelSummary() for name in admitted})
    for name, marks in admitted.items():
        statistics.levels(name).admitted = np.unpackbits(array_from_json(marks)).view(bool)
    for _, batch in batches:
        statistics.add(batch, {})
    notes["statistics"]["train"]["columns"] |= statistics.to_bundle(arrays)["columns"]
    return notes, arrays


def _merged_sample(results: Sequence[NNParams]) -> GroupSample:
    """Puts the rows in the order of their ranks, so that the workers cannot show."""
    lines = np.hstack([result.arrays["sample"] for result in results])
    lines = lines[:, lines[2] > 0]
    _, folds, weights, labels, *groups = lines[:, np.argsort(lines[0])]
    return GroupSample(np.array(groups, np.int32), folds.astype(np.intp), weights, labels)
