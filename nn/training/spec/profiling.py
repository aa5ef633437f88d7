"""Profiles the data in iteration 1. Each worker reads its splits, and the master merges."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property, partial

import numpy as np

from guagua_py.codec import Bundle
from guagua_py.errors import InputError
from guagua_py.passes import Pass, Task, tasks_of
from guagua_py.storage import Storage
from guagua_py.wire import Array, Arrays, Json, array_from_json
from nn.data.columns import Batch
from nn.data.encode.field import empty_statistics
from nn.data.encode.kinds import NUMBER
from nn.data.profile.copies import row_hashes
from nn.data.profile.levels import LevelSummary
from nn.data.profile.statistics import Statistics
from nn.data.read.bad_rows import BadRows, no_good_rows
from nn.data.read.source import has_changed
from nn.data.read.table import Table
from nn.training.spec.inputs import Inputs
from nn.training.spec.lanes import LabelSums
from nn.training.spec.lineage import RowSet, require_apart
from nn.training.spec.options import TrainingOptions

log = logging.getLogger("guagua")

_CONTENT = "feature", "exposure", "label"


def hashes_of(batch: Batch, table: Table) -> tuple[Array, Array]:
    """Hashes the rows without their weights, which a validation table may lack, and with them."""
    hashes = row_hashes(batch, {f.name: f.name for f in table.fields if f.role in _CONTENT})
    weights = {field.name: field.name for field in table.having("weight")}
    return hashes, hashes ^ row_hashes(batch, weights) if weights else hashes


def require_unchanged(inputs: Inputs, first: Mapping[str, list[int]], now: Json) -> None:
    """Compares the checksums of splits that were parsed again with those of their first reading."""
    for part, sums in now.items():
        for split, checksum in sums if first.get(part) else ():
            if checksum != first[part][split]:
                source = inputs.sources[part]
                raise has_changed(source.files[source.splits[split].file])


class DataProfile:
    """Counts the rows in each split of each part, and summarises the columns."""

    def __init__(self, options: TrainingOptions, inputs: Inputs) -> None:
        self._options, self._inputs = options, inputs
        self.rows: dict[str, dict[int, int]] = {part: {} for part in inputs.tables}
        self.checksums: dict[str, dict[int, int]] = {part: {} for part in inputs.tables}
        self.bad_rows = 0
        self._sets = {part: RowSet() for part in inputs.tables}
        self._labels: dict[int, LabelSums] = defaultdict(LabelSums)
        # Nothing is fitted to the features of validation rows.
        self.statistics = {
            part: empty_statistics(
                [field for field in table.fields if part == "train" or field.role != "feature"]
            )
            for part, table in inputs.tables.items()
        }

    def read(
        self, storage: Storage, part: str, splits: Sequence[int], keep: Callable[[int, Batch], None]
    ) -> None:
        """Profiles these splits, and hands each batch to `keep` with its split's number."""
        table, source = self._inputs.tables[part], self._inputs.sources[part]
        bad_rows = BadRows(self._options.input.bad_rows)
        rows = self.rows[part] = dict.fromkeys(splits, 0)
        checksums = self.checksums[part] = dict.fromkeys(splits, 0)
        for split, batch in source.read(storage, table, bad_rows, splits):
            hashes, whole = hashes_of(batch, table)
            self._sets[part].add(whole, hashes if len(self._sets) > 1 else hashes[:0])
            rows[split] += batch.rows
            checksums[split] = (checksums[split] + int(whole.sum())) % 2**64
            self.statistics[part].add(batch)
            if part == "train":
                self._labels[split].add(batch, table.having("label")[0].name)
            keep(split, batch)
        self.bad_rows += bad_rows.count

    def to_bundle(self) -> Bundle:
        arrays: Arrays = {}
        statistics = {part: one.to_bundle(arrays) for part, one in self.statistics.items()}
        rows = {part: list(counts.items()) for part, counts in self.rows.items()}
        labels = [(split, astuple(sums)) for split, sums in self._labels.items()]
        notes = {"rows": rows, "bad_rows": self.bad_rows, "statistics": statistics}
        arrays |= {f"hashes/{p}": one.sample for p, one in self._sets.items() if one.sample.size}
        hashes = {part: one.total for part, one in self._sets.items()}
        checksums = {part: list(sums.items()) for part, sums in self.checksums.items()}
        return notes | {"labels": labels, "hashes": hashes, "checksums": checksums}, arrays

    def merge(self, notes: Json, arrays: Arrays) -> None:
        """Adds the bundle that a worker sent in iteration 1."""
        if not notes:
            raise InputError(
                "A worker sent no statistics. Java workers need guagua.nn.preset=guagua."
            )
        self.bad_rows += notes["bad_rows"]
        self._labels |= {split: LabelSums(*sums) for split, sums in notes.get("labels", ())}
        for part, counts in notes["rows"].items():
            self.rows[part].update(counts)
            self.statistics[part].merge_bundle(notes["statistics"][part], arrays)
        for part, sums in notes.get("checksums", {}).items():
            self.checksums[part].update(sums)
        for part, total in notes.get("hashes", {}).items():
            self._sets[part].merge(total, arrays.get(f"hashes/{part}", np.empty(0)))

    def fingerprints(self) -> dict[str, str]:
        return {part: one.fingerprint for part, one in self._sets.items()}

    def label_sums(self) -> list[LabelSums]:
        return [self._labels[split] for split in sorted(self.rows["train"])]

    def require_good_rows(self) -> None:
        paths, allowance = self._options.rows.paths, self._options.input.bad_rows
        if self.bad_rows > allowance:
            raise InputError(
                f"The input has {self.bad_rows} bad rows, more than guagua.input.bad.rows allows "
                f"({allowance})."
            )
        if self.bad_rows:
            log.warning("Skipped %d bad rows in all.", self.bad_rows)
        if not any(self.rows["train"].values()):
            raise no_good_rows(", ".join(paths), self._options.input.where)
        where = self._options.rows.validation_where
        if where and not any(self.rows["validation"].values()):
            raise InputError(f"No row meets guagua.validation.where ({where}).")
        if "validation" in self._sets and self._sets["validation"].sample.size:
            require_apart(self._sets["train"], self._sets["validation"])

    def weight_unit(self) -> float:
        """Returns a weight near the mean, by which weights of any scale divide to equal bits."""
        for field in self._inputs.table.having("weight"):
            summary = self.statistics["train"].numbers(field.name)
            return summary.high * 2.0 ** round(math.log2(summary.mean / summary.high))
        return 1.0

    def row_weights(self) -> tuple[float, float]:
        """Returns the median and the largest of the row weights that are above 0."""
        for field in self._inputs.table.having("weight"):
            summary = self.statistics["train"].numbers(field.name)
            values, counts = summary.histogram.buckets()
            if (ends := np.cumsum(counts[values > 0])).size:
                return float(values[values > 0][np.searchsorted(ends, ends[-1] / 2)]), summary.high
        return 1.0, 1.0

    def unscaled_sizes(self) -> dict[str, float]:
        """Returns the largest magnitude in each column that is used as it stands."""
        fields = self._inputs.table.fields if self._options.encoding.numbers == "none" else ()
        summaries = {
            f.name: self.statistics["train"].numbers(f.name) for f in fields if f.kind is NUMBER
        }
        return {name: max(-summary.low, summary.high) for name, summary in summaries.items()}


@dataclass(frozen=True)
class JobRows:
    """Reads a job's rows for a pass. The validation rows' splits count on from training's."""

    options: TrainingOptions
    planned: Inputs
    history: Json | None

    @cached_property
    def inputs(self) -> Inputs:
        return self.planned.with_history({"history": self.history})

    def profile(
        self,
        storage: Storage,
        splits: Sequence[int],
        keep: Callable[[str, int, Batch], None] = lambda *_: None,
    ) -> Bundle:
        """Hands each batch to `keep` too, with its part and its split in that part."""
        profile, first = DataProfile(self.options, self.inputs), 0
        for part, source in self.inputs.sources.items():
            own = [split - first for split in splits if 0 <= split - first < len(source.splits)]
            profile.read(storage, part, own, partial(keep, part))
            first += len(source.splits)
        return profile.to_bundle()

    def batches(
        self, storage: Storage, splits: Sequence[int], checksums: Mapping[str, list[int]]
    ) -> Iterator[tuple[int, Batch]]:
        """Reads the training rows among these again. `checksums` are of their first reading."""
        source, quiet = self.inputs.sources["train"], BadRows(self.options.input.bad_rows, True)
        own = [split for split in splits if split < len(source.splits)]
        return source.read(storage, self.inputs.table, quiet, own)

    def merged(self, bundles: Iterable[Bundle]) -> DataProfile:
        profile = DataProfile(self.options, self.inputs)
        for bundle in bundles:
            profile.merge(*bundle)
        return profile


@dataclass(frozen=True)
class Profile(Pass[JobRows, Bundle, DataProfile]):
    history: Json | None = None
    admitted: Json | None = None
    """These columns had too many values to keep, so only their commonest are counted."""

    def tasks(self, rows: JobRows, workers: int) -> list[Task]:
        return tasks_of(rows.inputs.sources.values(), workers)

    def map(self, storage: Storage, rows: JobRows, splits: Sequence[int]) -> Bundle:
        notes, arrays = rows.profile(storage, splits)
        if self.admitted:
            statistics = Statistics({name: LevelSummary() for name in self.admitted})
            for name, marks in self.admitted.items():
                statistics.levels(name).admitted = np.unpackbits(array_from_json(marks)).view(bool)
            for _, batch in rows.batches(storage, splits, {}):
                statistics.add(batch)
            notes["statistics"]["train"]["columns"] |= statistics.to_bundle(arrays)["columns"]
        return notes, arrays

    def merge(self, rows: JobRows, summaries: Iterable[Bundle]) -> DataProfile:
        return rows.merged(summaries)
