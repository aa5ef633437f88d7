"""Fingerprints a set of rows, whatever files hold them and however those are cut or dealt."""

from dataclasses import dataclass, field

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.evaluation.drift import is_far_above

_SAMPLE = 4096
_HARMLESS_SHARE = 0.005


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
