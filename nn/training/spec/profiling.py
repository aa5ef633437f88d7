"""Profiles the data in iteration 1. Each worker reads its splits, and the master merges."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import astuple

import numpy as np

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.wire import Arrays, Json
from nn.data.columns import Batch
from nn.data.encode.field import empty_statistics
from nn.data.encode.kinds import NUMBER
from nn.data.read.bad_rows import BadRows, no_good_rows
from nn.params import NNParams
from nn.training.spec.inputs import Inputs
from nn.training.spec.lanes import LabelSums
from nn.training.spec.lineage import RowSet, require_apart, row_hashes
from nn.training.spec.options import TrainingOptions

log = logging.getLogger("guagua")

# Past this many bytes, the quantiles of features come from every n-th row.
_BYTES_FOR_QUANTILES = 16 << 20
_MAX_STRIDE = 64


class DataProfile:
    """Counts the rows in each split of each part, and summarises the columns."""

    def __init__(self, options: TrainingOptions, inputs: Inputs) -> None:
        self._options, self._inputs = options, inputs
        self.rows: dict[str, dict[int, int]] = {part: {} for part in inputs.tables}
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
        size = sum(split.size for split in source.splits)
        stride = min(1 + size // _BYTES_FOR_QUANTILES, _MAX_STRIDE)
        strides = {field.name: stride for field in table.having("feature")}
        rows = self.rows[part] = dict.fromkeys(splits, 0)
        # A validation table may lack the weights, so rows are compared without them.
        weights = [field.name for field in table.having("weight")]
        names = [field.name for field in table.fields if field.role != "weight"]
        for split, batch in source.read(storage, table, bad_rows, splits):
            hashes = row_hashes(batch, names)
            whole = hashes ^ row_hashes(batch, weights) if weights else hashes
            self._sets[part].add(whole, hashes if len(self._sets) > 1 else hashes[:0])
            rows[split] += batch.rows
            self.statistics[part].add(batch, strides)
            if part == "train":
                self._labels[split].add(batch, table.having("label")[0].name)
            keep(split, batch)
        self.bad_rows += bad_rows.count

    def to_bundle(self) -> tuple[Json, Arrays]:
        arrays: Arrays = {}
        statistics = {part: one.to_bundle(arrays) for part, one in self.statistics.items()}
        rows = {part: list(counts.items()) for part, counts in self.rows.items()}
        labels = [(split, astuple(sums)) for split, sums in self._labels.items()]
        notes = {"rows": rows, "bad_rows": self.bad_rows, "statistics": statistics}
        arrays |= {f"hashes/{p}": one.sample for p, one in self._sets.items() if one.sample.size}
        hashes = {part: one.total for part, one in self._sets.items()}
        return notes | {"labels": labels, "hashes": hashes}, arrays

    def merge(self, result: NNParams) -> None:
        """Adds the bundle that a worker sent in iteration 1."""
        if not result.notes:
            raise InputError(
                "A worker sent no statistics. Java workers need guagua.nn.preset=guagua."
            )
        self.bad_rows += result.notes["bad_rows"]
        self._labels |= {split: LabelSums(*sums) for split, sums in result.notes.get("labels", ())}
        for part, counts in result.notes["rows"].items():
            self.rows[part].update(counts)
            self.statistics[part].merge_bundle(result.notes["statistics"][part], result.arrays)
        for part, total in result.notes.get("hashes", {}).items():
            self._sets[part].merge(total, result.arrays.get(f"hashes/{part}", np.empty(0)))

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
