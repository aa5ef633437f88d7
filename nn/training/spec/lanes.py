"""Cuts a table into shards, by the data alone. A lane trains one bag on one shard."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch, Coded

# A shard's rows, and its rate of a class, may differ from the table's by this share.
_TOLERANCE = 0.1
_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Sharding:
    """Deals whole splits to the shards, but for the `shared` ones, whose rows are dealt."""

    count: int
    shared: list[int] = field(default_factory=list)

    def splits(self, shard: int, total: int, part: str) -> list[int]:
        """Returns the splits of a part from which this shard takes rows."""
        return sorted({*dealt(total, shard, self.count), *self.shared * (part == "train")})


def dealt(total: int, place: int, count: int) -> list[int]:
    """Returns the splits of one of `count` shards or workers. They lie all over the table."""
    return np.flatnonzero(_owners(total, count) == place).tolist()


def _owners(total: int, count: int) -> Array:
    """Assigns splits to shards in Gray-code order, which evens out a trend along the table.

    If the workers divide the shards, each has thus parsed the very splits that its lanes need.
    """
    numbers = np.arange(total)
    return (numbers ^ numbers >> 1) % count


@dataclass
class LabelSums:
    """Sums up the labels of one split. Each text counts as a number of its own."""

    total: float = 0.0
    squares: float = 0.0
    low: float = np.inf
    high: float = -np.inf

    def add(self, batch: Batch, label: str) -> None:
        column = batch.columns[label]
        if isinstance(column, Coded):
            column = column.checksums()
        values = column[~np.isnan(column)].astype(float)
        self.total += float(values.sum())
        self.squares += float((values**2).sum())
        self.low = float(values.min(initial=self.low))
        self.high = float(values.max(initial=self.high))


def shard_evenly(count: int, rows: Sequence[int], labels: Sequence[LabelSums]) -> Sharding:
    """Shares splits among all shards until these are alike in size and labels.

    Lanes step on their own between rounds, so one that saw no fraud would unlearn it. That happens
    when a table is sorted by its label, or has a file for each class.
    """
    owners, sizes = _owners(len(rows), count), _in_tolerances(count, np.array(rows), labels)
    is_shared = np.zeros(len(rows), bool)
    while True:
        loads = np.stack([np.bincount(owners, size * ~is_shared, count) for size in sizes])
        excess = loads - loads.mean(axis=1, keepdims=True)
        if not abs(excess).max() > 1:
            return Sharding(count, np.flatnonzero(is_shared).tolist())
        # This is how much sharing a split would lower the sum of the squared excesses.
        gains = (sizes * (2 * excess[:, owners] - sizes * (1 - 1 / count))).sum(axis=0)
        ranked = np.argsort(np.where(is_shared, np.inf, -gains), kind="stable")
        is_shared[ranked[: 1 + is_shared.sum() // 16]] = True


def _in_tolerances(count: int, rows: Array, labels: Sequence[LabelSums]) -> Array:
    """Returns each split's rows and its surplus of the label, in units of a shard's tolerance."""
    totals, each = np.array([one.total for one in labels]), rows.sum() / count
    mean = totals.sum() / rows.sum()
    variance = sum(one.squares for one in labels) / rows.sum() - mean**2
    spread = max(one.high for one in labels) - min(one.low for one in labels)
    label_unit = np.inf
    if variance > 0 and spread > 0:
        by_chance = _STANDARD_ERRORS * np.sqrt(variance * each)
        label_unit = max(by_chance, _TOLERANCE * each * variance / spread)
    return np.stack([rows / (_TOLERANCE * each), (totals - mean * rows) / label_unit])
