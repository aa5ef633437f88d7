"""Makes the seeded choices about training rows, which no cut into splits or workers can change."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch, gathered
from nn.data.encode.encoder import Target
from nn.data.encode.folds import FOLDS
from nn.data.profile.copies import Copies
from nn.data.read.source import Source
from nn.data.sampling import draws, seed_of
from nn.training.spec.events import Timeline

Runs = list[tuple[int, Array]]
"""These list a batch's rows in order: a split, and their numbers in that split."""

_JOINED_CELLS, _JOINED_ROWS = 1 << 20, 1 << 14


def numbered(batches: Iterable[tuple[int, Batch]]) -> Iterator[tuple[int, Batch, Array]]:
    """Adds to each batch of a split its rows' numbers in that split."""
    ends = dict[int, int]()
    for split, batch in batches:
        start = ends.get(split, 0)
        ends[split] = start + batch.rows
        yield split, batch, np.arange(start, ends[split])


def in_large_batches(pieces: Iterable[tuple[int, Batch, Array]]) -> Iterator[tuple[Batch, Runs]]:
    for group in gathered(pieces, itemgetter(1), _JOINED_ROWS, _JOINED_CELLS):
        batch = Batch.joined([batch for _, batch, _ in group])
        yield batch, [(split, positions) for split, _, positions in group]


@dataclass(frozen=True)
class HoldOut:
    """Says which rows validate: a share of them by chance, or the latest."""

    rate: float
    seed: int
    copies: Copies = Copies()  # noqa: RUF009 (It is frozen.)
    class_rates: Sequence[float] = ()
    """If a rare class needs another rate to be on both sides, each class has its own here."""
    time: str | None = None
    cut: float | None = None
    """If this is set, the rows from this event time on are held out, and no others."""
    end: float | None = None
    """The labels from this event time on are incomplete, so their rows have no use."""

    @property
    def purpose(self) -> tuple[int, str]:
        """Seeds every draw that decides which rows validate."""
        return self.seed, "validation"

    def chances(self, hashes: Array, by_position: Array) -> Array:
        """Returns each row's chance, given its hash under `copies` and a draw by its place."""
        return self.copies.chances(hashes, seed_of(*self.purpose), by_position)

    def holds(self, batch: Batch, target: Target, chances: Array) -> Array:
        if self.time and self.cut is not None:
            return (batch.numbers(self.time) >= self.cut) & ~self.leaves_out(batch)
        if not self.class_rates:
            return chances < self.rate
        classes = np.nan_to_num(target.apply(batch), nan=-1).astype(int)
        return chances < np.array([*self.class_rates, self.rate])[classes]

    def leaves_out(self, batch: Batch) -> Array:
        if not self.time or self.end is None:
            return np.zeros(batch.rows, bool)
        return batch.numbers(self.time) >= self.end


class RowPlaces:
    """Knows where the rows of each split lie in their file, and in the table."""

    def __init__(self, source: Source, split_rows: Sequence[int] | None) -> None:
        self._source = source
        self._ends = np.cumsum([0, *split_rows]) if split_rows else None
        self._first_split = {s.file: n for n, s in reversed(list(enumerate(source.splits)))}

    def draws_by_file(self, runs: Runs, *purpose: object) -> Array:
        """A row keeps this draw when other files are added."""
        names, numbers = zip(*(self._in_file(*run) for run in runs), strict=True)
        seeds = np.array([seed_of(*purpose, name) for name in names], np.uint64)
        return draws(seeds.repeat(list(map(len, numbers))), np.concatenate(numbers))

    def _in_file(self, split: int, positions: Array) -> tuple[object, Array]:
        """Returns the rows' file and their numbers in it, however the file is cut or spelt."""
        file, start = self._source.splits[split][:2]
        name = self._source.files[file].name
        if self._ends is None:
            return (name, start), positions
        return name, positions + self._ends[split] - self._ends[self._first_split[file]]

    def in_table(self, runs: Runs) -> Array:
        assert self._ends is not None
        return np.concatenate([self._ends[split] + positions for split, positions in runs])


@dataclass(frozen=True)
class RowDraws:
    """Draws for the rows of one batch of the training part."""

    batch: Batch
    runs: Runs
    places: RowPlaces
    hold_out: HoldOut
    target: Target
    seed: int

    def chosen(self, purpose: object, rate: float) -> Array:
        return self.places.draws_by_file(self.runs, self.seed, purpose) < rate

    def uniform(self, purpose: object) -> Array:
        """Goes by a row's place in the whole table, whatever its file is called."""
        return draws(seed_of(self.seed, purpose), self.places.in_table(self.runs))

    @cached_property
    def by_position(self) -> Array:
        """Returns the chance of validating that each row has if it is no copy."""
        return self.places.draws_by_file(self.runs, *self.hold_out.purpose)

    @cached_property
    def is_held_out(self) -> Array:
        chances = self.hold_out.chances(self._hashes, self.by_position)
        return self.hold_out.holds(self.batch, self.target, chances)

    def folds(self, timeline: Timeline | None) -> tuple[Array, Array]:
        """Returns the fold whose sums get each row's label, and the view that the row has of them.

        In time, the folds are periods. Otherwise a held-out row is in `FOLDS`, which is none.
        """
        seed = seed_of(self.seed, "folds")
        chances = self.hold_out.copies.chances(self._hashes, seed, self.uniform("folds"))
        if timeline:
            return timeline.periods(self.batch), timeline.views(self.batch, chances)
        folds = np.where(self.is_held_out, FOLDS, (chances * FOLDS).astype(np.intp))
        return folds, folds

    @cached_property
    def _hashes(self) -> Array:
        return self.hold_out.copies.hashes(self.batch)
