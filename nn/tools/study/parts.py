"""Cuts a table into parts. Each row gets a position, and a part is a range of positions."""

from dataclasses import dataclass

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.data.columns import Batch, Coded
from nn.data.encode.kinds import CATEGORY, TIME
from nn.data.read.kept import kept_column
from nn.data.read.table import Table
from nn.data.store.sampling import draws, seed_of


@dataclass(frozen=True)
class Parting:
    """The parts keep each group together, or follow the time, or else have equal labels."""

    count: int
    group: str | None = None
    time: str | None = None

    @property
    def columns(self) -> dict[str, str]:
        """Returns the column that decides, if any, with the flag that names it."""
        return {n: flag for flag, n in {"--group": self.group, "--time": self.time}.items() if n}

    def positions(self, batch: Batch, table: Table, seed: int, first_row: int) -> Array:
        """Returns whole numbers that a float holds exactly."""
        if self.time:
            return (times_of(batch, table, self.time) * 1e3).round().astype(np.int64)
        numbers = first_row + np.arange(batch.rows)
        chance = draws(seed_of(seed, "parts"), numbers)
        if self.group:
            groups = kept_column(batch, table, self.group, CATEGORY)
            assert isinstance(groups, Coded)
            # Rows without a group have nothing in common, so each goes its own way.
            own = groups.translate(
                (seed_of(seed, x) >> 16 if x else -1 for x in groups.levels), int
            )
            return np.where(own < 0, (chance * 2**48).astype(np.int64), own)
        # Dealing the rows in the order of their labels gives each part its share of every class.
        labels = batch.columns[table.having("label")[0].name]
        order = np.lexsort((chance, labels.codes if isinstance(labels, Coded) else labels))
        return numbers[np.argsort(order)] % self.count

    def starts(self, positions: Array) -> list[int]:
        """Returns the first position of each part but the first, given a sample of all."""
        if not (self.group or self.time) and len(positions) >= self.count:
            return list(range(1, self.count))
        if len(found := even_starts(positions, self.count)) == self.count - 1:
            return [int(start) for start in found]
        what = f"values of {self.group or self.time}" if self.columns else "rows"
        raise InputError(
            f"The table is to be cut into {self.count} parts, but has only {len(found) + 1} "
            f"{what}, so a part would be empty. Ask for fewer folds, or see --group and --time."
        )


def times_of(batch: Batch, table: Table, column: str) -> Array:
    """Any numbers that rise with time will do, such as a month's."""
    if np.isnan(times := np.asarray(kept_column(batch, table, column, TIME))).any():
        raise InputError(
            f"--time {column} has a missing cell. Fill it in, or leave such rows out with "
            "guagua.input.where."
        )
    return times


def even_starts(values: Array, count: int) -> Array:
    """Cuts between distinct values into parts of about equal rows: `count`, if there are enough."""
    distinct, rows = np.unique(values, return_counts=True)
    count, before = min(count, len(distinct)), np.cumsum(rows) - rows
    places = [0]
    for left in range(count - 1, 0, -1):
        taken = before[places[-1]]
        nearest = abs(before - taken - (len(values) - taken) / (left + 1)).argmin()
        places.append(int(np.clip(nearest, places[-1] + 1, len(distinct) - left)))
    return distinct[places[1:]]
