"""Profiles and fingerprints the rows in iteration 1. Each worker reads, and the master merges."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from guagua_py.errors import InputError
from guagua_py.passes import Pass, Task, tasks_of
from guagua_py.storage import Storage
from guagua_py.wire import Array
from nn.data.columns import Batch
from nn.data.encode.field import summarise_columns
from nn.data.encode.kinds import NUMBER
from nn.data.profile.copies import row_hashes
from nn.data.profile.levels import LevelSummary
from nn.data.profile.statistics import Statistics
from nn.data.read.reader import BadRows, no_good_rows, require_allowed
from nn.data.read.source import has_changed
from nn.data.read.table import Table
from nn.evaluation.drift import is_far_above
from nn.training.spec.draws import in_large_batches, numbered
from nn.training.spec.inputs import ComputedHistory, Inputs
from nn.training.spec.lanes import LabelSums
from nn.training.spec.options import TrainingOptions

_SAMPLE = 4096
_HARMLESS_SHARE = 0.005

log = logging.getLogger("guagua")

_CONTENT = "feature", "exposure", "label"

Checksums = dict[str, dict[int, int]]
"""These sum the hashes of the rows in each split of each part."""
Keep = Callable[[str, int, Batch], None]
"""This is handed each batch, with its part and its split in that part."""


@dataclass
class RowSet:
    """Sums the hashes of some rows, and counts the rows of the lowest hashes as a sample."""

    total: int = 0
    sample: Array = field(default_factory=lambda: np.empty((2, 0), np.int64))
    """The first line has distinct hashes in rising order, and the second has their rows."""

    @property
    def fingerprint(self) -> str:
        return f"{self.total:016x}"

    @property
    def bound(self) -> int:
        """Returns the hash up to which the sample has every row."""
        return int(self.sample[0, -1]) if self.sample.shape[1] == _SAMPLE else 2**63 - 1

    def add(self, hashes: Array, sampled: Array) -> None:
        low = sampled.view(np.int64)
        low = low[low <= self.bound]
        self.merge(RowSet(int(hashes.sum()), np.array([low, np.ones_like(low)])))

    def merge(self, other: "RowSet") -> None:
        self.total = (self.total + other.total) % 2**64
        if other.sample.size:
            hashes, counts = np.hstack([self.sample, other.sample])
            distinct, places = np.unique(hashes, return_inverse=True)
            self.sample = np.array([distinct, np.bincount(places, counts).astype(int)])[:, :_SAMPLE]


def require_apart(training: RowSet, validation: RowSet) -> None:
    """Refuses validation rows that are training rows far more often than those repeat each other.

    In a table of few columns, other rows are equal by chance, and that is no leak.
    """
    hashes, counts = training.sample
    asked = validation.sample[0][validation.sample[0] <= training.bound]
    found, by_chance = int(np.isin(asked, hashes).sum()), counts[counts > 1].sum() / counts.sum()
    is_copy = training.total == validation.total
    if is_copy or is_far_above(found, len(asked), max(by_chance, _HARMLESS_SHARE)):
        raise InputError(
            f"About {found / len(asked):.0%} of the validation rows are also training rows, so "
            "they would favour a model that has overfitted. Keep them apart with "
            "guagua.validation.dir or guagua.input.where, or use guagua.validation.rate."
        )


def hashes_of(batch: Batch, table: Table) -> tuple[Array, Array]:
    """Hashes the rows without their weights, which a validation table may lack, and with them."""
    hashes = row_hashes(batch, {f.name: f.name for f in table.fields if f.role in _CONTENT})
    weights = {f.name: f.name for f in table.having("weight")}
    return hashes, hashes ^ row_hashes(batch, weights) if weights else hashes


def require_unchanged(inputs: Inputs, first: Mapping[str, list[int]], now: Checksums) -> None:
    """Compares the checksums of splits that were parsed again with those of their first reading."""
    for part, sums in now.items():
        for split, checksum in sums.items() if first.get(part) else ():
            if checksum != first[part][split]:
                source = inputs.sources[part]
                raise has_changed(source.files[source.splits[split].file])


@dataclass
class DataProfile:
    """Counts the rows in each split of each part, and summarises the columns."""

    statistics: dict[str, Statistics] = field(default_factory=dict)
    rows: dict[str, dict[int, int]] = field(default_factory=dict)
    checksums: Checksums = field(default_factory=dict)
    row_sets: dict[str, RowSet] = field(default_factory=dict)
    labels: dict[int, LabelSums] = field(default_factory=dict)
    """These are of the training part's splits."""
    bad_rows: int = 0

    def add_part(
        self,
        part: str,
        inputs: Inputs,
        splits: Sequence[int],
        batches: Iterable[tuple[int, Batch]],
    ) -> None:
        table, row_set = inputs.tables[part], RowSet()
        rows, checksums = dict.fromkeys(splits, 0), dict.fromkeys(splits, 0)
        if part == "train":
            self.labels = {split: LabelSums() for split in splits}

        def counted() -> Iterator[Batch]:
            for split, batch in batches:
                hashes, whole = hashes_of(batch, table)
                row_set.add(whole, hashes if len(inputs.tables) > 1 else hashes[:0])
                rows[split] += batch.rows
                checksums[split] = (checksums[split] + int(whole.sum())) % 2**64
                if part == "train":
                    self.labels[split].add(batch, table.having("label")[0].name)
                yield batch

        # Nothing is fitted to the features of validation rows.
        fields = [one for one in table.fields if part == "train" or one.role != "feature"]
        self.statistics[part] = summarise_columns(fields, counted())
        self.rows[part], self.checksums[part], self.row_sets[part] = rows, checksums, row_set

    def merge(self, other: "DataProfile") -> None:
        self.bad_rows += other.bad_rows
        self.labels |= other.labels
        for part in other.rows:
            self.rows[part] |= other.rows[part]
            self.checksums[part] |= other.checksums[part]
            self.statistics[part].merge(other.statistics[part])
            self.row_sets[part].merge(other.row_sets[part])

    def fingerprints(self) -> dict[str, str]:
        return {part: one.fingerprint for part, one in self.row_sets.items()}

    def label_sums(self) -> list[LabelSums]:
        return [self.labels[split] for split in sorted(self.rows["train"])]

    def require_good_rows(self, options: TrainingOptions) -> None:
        require_allowed(self.bad_rows, options.input.bad_rows)
        if self.bad_rows:
            log.warning("Skipped %d bad rows in all.", self.bad_rows)
        if not any(self.rows["train"].values()):
            raise no_good_rows(", ".join(options.rows.paths), options.input.where)
        where = options.rows.validation_where
        if where and not any(self.rows["validation"].values()):
            raise InputError(f"No row meets guagua.validation.where ({where}).")
        if "validation" in self.row_sets and self.row_sets["validation"].sample.size:
            require_apart(self.row_sets["train"], self.row_sets["validation"])

    def weight_unit(self, table: Table) -> float:
        """Returns a weight near the mean, by which weights of any scale divide to equal bits."""
        for weight in table.having("weight"):
            summary = self.statistics["train"].numbers(weight.name)
            return summary.high * 2.0 ** round(math.log2(summary.mean / summary.high))
        return 1.0

    def row_weights(self, table: Table) -> tuple[float, float]:
        """Returns the median and the largest of the row weights that are above 0."""
        for weight in table.having("weight"):
            summary = self.statistics["train"].numbers(weight.name)
            values, counts = summary.histogram.buckets()
            if (ends := np.cumsum(counts[values > 0])).size:
                return float(values[values > 0][np.searchsorted(ends, ends[-1] / 2)]), summary.high
        return 1.0, 1.0

    def unscaled_sizes(self, options: TrainingOptions, table: Table) -> dict[str, float]:
        """Returns the largest magnitude in each column that is used as it stands."""
        fields = table.fields if options.encoding.numbers == "none" else ()
        summaries = {
            f.name: self.statistics["train"].numbers(f.name) for f in fields if f.kind is NUMBER
        }
        return {name: max(-summary.low, summary.high) for name, summary in summaries.items()}


@dataclass(frozen=True)
class JobRows:
    """Reads a job's rows for a pass. The validation rows' splits count on from training's."""

    options: TrainingOptions
    planned: Inputs
    history: ComputedHistory | None

    @cached_property
    def inputs(self) -> Inputs:
        return self.planned.with_history(self.history)

    def profile(
        self, storage: Storage, splits: Sequence[int], keep: Keep = lambda *_: None
    ) -> DataProfile:
        own, first = {}, 0
        for part, source in self.inputs.sources.items():
            own[part] = [n - first for n in splits if 0 <= n - first < len(source.splits)]
            first += len(source.splits)
        return self.profile_parts(storage, own, keep)

    def profile_parts(
        self, storage: Storage, splits: Mapping[str, Sequence[int]], keep: Keep
    ) -> DataProfile:
        profile, inputs = DataProfile(), self.inputs

        def batches(part: str) -> Iterator[tuple[int, Batch]]:
            table, bad_rows = inputs.tables[part], BadRows(self.options.input.bad_rows)
            for split, batch in inputs.sources[part].read(storage, table, bad_rows, splits[part]):
                keep(part, split, batch)
                yield split, batch
            profile.bad_rows += bad_rows.count

        for part, own in splits.items():
            profile.add_part(part, inputs, own, batches(part))
        return profile

    def batches(
        self, storage: Storage, splits: Sequence[int], checksums: Mapping[str, list[int]]
    ) -> Iterator[tuple[int, Batch]]:
        """Reads the training rows among these again. `checksums` are of their first reading."""
        source, quiet = self.inputs.sources["train"], BadRows(self.options.input.bad_rows, True)
        own = [split for split in splits if split < len(source.splits)]
        return source.read(storage, self.inputs.table, quiet, own)

    def merged(self, profiles: Iterable[DataProfile]) -> DataProfile:
        merged = DataProfile()
        for part in self.inputs.sources:
            merged.add_part(part, self.inputs, (), ())
        for profile in profiles:
            merged.merge(profile)
        return merged


@dataclass(frozen=True)
class Profile(Pass[JobRows, DataProfile, DataProfile]):
    history: ComputedHistory | None = None
    admitted: dict[str, Array] | None = None
    """These columns had too many values to keep, so only their commonest are counted."""

    def tasks(self, rows: JobRows, workers: int) -> list[Task]:
        return tasks_of(rows.inputs.sources.values(), workers)

    def map(self, storage: Storage, rows: JobRows, splits: Sequence[int]) -> DataProfile:
        profile = rows.profile(storage, splits)
        if self.admitted:
            statistics = Statistics({name: LevelSummary() for name in self.admitted})
            for name, marks in self.admitted.items():
                statistics.levels(name).admitted = np.unpackbits(marks).view(bool)
            for batch, _ in in_large_batches(numbered(rows.batches(storage, splits, {}))):
                statistics.add(batch)
            profile.statistics["train"].columns |= statistics.columns
        return profile

    def merge(self, rows: JobRows, summaries: Iterable[DataProfile]) -> DataProfile:
        return rows.merged(summaries)
