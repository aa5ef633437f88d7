"""Draws a random sample of a table's rows, of bounded size, that is the same on any workers."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch, Coded
from nn.data.store.sampling import draws, seed_of

_SAMPLE_CELLS = 4_000_000
_MOST_PARTS = 64
_DRAW = "\tdraw"  # No column's name starts with a tab.


def share_to_keep(count: int, most: int) -> float:
    """Halves the share until it fits. It never rises with the count, so parts can thin alone."""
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
        names = self.parts[0].columns
        columns = {name: _joined([part.columns[name] for part in self.parts]) for name in names}
        return Batch(sum(part.rows for part in self.parts), columns)


def _thinned(part: Batch, share: float) -> Batch:
    is_kept = part.numbers(_DRAW) < share
    return part if is_kept.all() else part.select(is_kept)


def _joined(parts: list[Array | Coded]) -> Array | Coded:
    if not (coded := [part.compact() for part in parts if isinstance(part, Coded)]):
        return np.concatenate([np.asarray(part, float) for part in parts])
    levels = sorted({level for part in coded for level in part.levels})
    codes = {level: code for code, level in enumerate(levels)}
    joined = [part.translate(map(codes.__getitem__, part.levels), int) for part in coded]
    return Coded(levels, np.concatenate(joined))
