"""Makes seeded choices and samples of rows, which any worker can repeat without any state."""

import hashlib
import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch, Coded

_SAMPLE_CELLS = 4_000_000
_MOST_PARTS = 64
_DRAW = "\tdraw"  # No column's name starts with a tab.


def seed_of(*parts: object) -> int:
    """Returns a 64-bit seed that depends on all the parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def mix(values: Array) -> Array:
    """Scrambles the bits of each value with SplitMix64's finaliser."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def draws(seed: int | Array, positions: Array) -> Array:
    """Returns a number in [0, 1) for each position."""
    mixed = mix(positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed))
    return (mixed >> np.uint64(11)) / 2.0**53


def shuffled(seed: int, total: int, start: int, count: int) -> Array:
    """Returns `count` entries, from `start`, of an endless series of shuffles of `range(total)`.

    A Feistel network on a grid a little larger than `total` permutes without a table, so any
    worker can compute any batch as a slice of that series.
    """
    epochs, places = np.divmod(np.arange(start, start + count, dtype=np.uint64), np.uint64(total))
    keys = mix(epochs + np.uint64(seed))
    side = np.uint64(np.ceil(np.sqrt(total)))
    pending = np.arange(count)
    while len(pending):
        left, right = np.divmod(places[pending], side)
        key = keys[pending]
        for turn in range(4):
            scrambled = mix(key + (right << np.uint64(2 + turn)) + np.uint64(turn))
            left, right = right, (left + scrambled % side) % side
        places[pending] = left * side + right
        pending = pending[places[pending] >= total]  # Those out of range are permuted again.
    return places.astype(np.int64)


def share_to_keep(count: int, most: int) -> float:
    """Returns a power of a half. It never rises with the count, so each part can sample alone."""
    return 0.5 ** math.ceil(math.log2(max(count / most, 1)))


class Draws(dict[int, int]):
    """Gives each row a number from 0 to 1 by its place in its split, and counts the rows."""

    def next(self, split: int, rows: int) -> Array:
        self[split] = self.get(split, 0) + rows
        return draws(seed_of("sample", split), np.arange(self[split] - rows, self[split]))


@dataclass
class Sample:
    """Keeps all rows while they have at most `cells` cells, and then at least half that many."""

    cells: int = field(default_factory=lambda: _SAMPLE_CELLS)
    seen: int = 0
    parts: list[Batch] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._draws = Draws()

    def add(self, batch: Batch, split: int = 0) -> Batch:
        """Returns the batch, so that it can be passed on."""
        drawn = batch.columns | {_DRAW: self._draws.next(split, batch.rows)}
        self.merge(Sample(self.cells, batch.rows, [Batch(batch.rows, drawn)]))
        return batch

    def merge(self, other: "Sample") -> Self:
        """Takes in a sample of later rows."""
        if other.parts:
            most = max(1, self.cells // (len(other.parts[0].columns) - 1))
            before, self.seen = share_to_keep(self.seen, most), self.seen + other.seen
            if (share := share_to_keep(self.seen, most)) < before:
                self.parts = [_thinned(part, share) for part in self.parts]
            self.parts += (_thinned(part, share) for part in other.parts)
            if len(self.parts) > _MOST_PARTS:
                self.parts = [self._whole()]
        return self

    def batch(self) -> Batch:
        whole = self._whole()
        del whole.columns[_DRAW]
        return whole

    def columns(self) -> dict[str, Array]:
        """Returns the kept rows, with a number in place of each text."""
        columns = self.batch().columns.items()
        return {n: one.codes.astype(float) if isinstance(one, Coded) else one for n, one in columns}

    def _whole(self) -> Batch:
        whole = Batch.joined(self.parts)
        return Batch(whole.rows, {name: _canonical(one) for name, one in whole.columns.items()})


def _thinned(part: Batch, share: float) -> Batch:
    is_kept = part.numbers(_DRAW) < share
    return part if is_kept.all() else part.select(is_kept)


def _canonical(column: Array | Coded) -> Array | Coded:
    """Sorts a column's levels, so that its codes do not depend on the batches that it came in."""
    if not isinstance(column, Coded):
        return np.asarray(column, float)
    column = column.compact()
    levels = sorted(set(column.levels))
    codes = dict(zip(levels, range(len(levels)), strict=True))
    return Coded(levels, column.translate(map(codes.__getitem__, column.levels), int))
