"""Knows rows by their content, whatever files hold them and however those are cut or dealt."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.data.columns import Batch, Coded
from nn.data.store.sampling import mix, seed_of
from nn.evaluation.drift import is_far_above

_SAMPLE = 4096
_HARMLESS_SHARE = 0.005


def row_hashes(batch: Batch, names: Sequence[str]) -> Array:
    """Returns 64 bits for each row, which depend on these columns' names and parsed cells."""
    total = np.zeros(batch.rows, np.uint64)
    for name in names:
        column = batch.columns[name]
        if isinstance(column, Coded):
            bits = column.translate((zlib.crc32(x.encode()) for x in column.levels), np.uint64)
        else:
            # NaN and zero each have several bit patterns.
            bits = (np.fmin(column, np.inf) + 0).view(f"u{column.itemsize}")
            if column.itemsize == 8:  # A product would lose the high bits, where most is said.
                bits = bits ^ (bits >> np.uint64(32))
        total += bits * np.uint64(seed_of(name) | 1)
    return mix(total)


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
        self.merge(int(hashes.sum()), np.array([low, np.ones_like(low)]))

    def merge(self, total: int, sample: Array) -> None:
        self.total = (self.total + total) % 2**64
        if sample.size:
            hashes, counts = np.hstack([self.sample, sample])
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
