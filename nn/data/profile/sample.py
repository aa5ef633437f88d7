"""A bounded sample of a table's rows."""

from collections import defaultdict

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch, Coded

_SAMPLE_CELLS = 4_000_000


class Sample:
    """Keeps evenly spaced rows of a stream of batches, as numbers, in bounded memory."""

    def __init__(self, cells: int | None = None) -> None:
        self._cells = cells or _SAMPLE_CELLS
        self._stride = 1
        self._seen = 0
        self._names: list[str] = []
        self._parts: list[Array] = []
        self._codes: dict[str, dict[str, int]] = defaultdict(dict)

    def add(self, batch: Batch) -> None:
        chosen = batch.select(slice(-self._seen % self._stride, None, self._stride))
        self._seen += batch.rows
        self._names = self._names or list(batch.columns)
        self._parts.append(np.column_stack([self._numbers(chosen, name) for name in self._names]))
        if sum(part.size for part in self._parts) > self._cells:
            self._parts = [np.vstack(self._parts)[::2]]
            self._stride *= 2

    def columns(self) -> dict[str, Array]:
        """Returns the kept rows, with a number in place of each text."""
        return dict(zip(self._names, np.vstack(self._parts).T, strict=True))

    def batch(self) -> Batch:
        columns: dict[str, Array | Coded] = {}
        for name, cells in self.columns().items():
            levels = list(self._codes[name])
            columns[name] = Coded(levels, cells.astype(int)) if levels else cells
        return Batch(len(cells), columns)

    def _numbers(self, batch: Batch, name: str) -> Array:
        column, known = batch.columns[name], self._codes[name]
        if isinstance(column, Coded):
            return column.translate((known.setdefault(x, len(known)) for x in column.levels), float)
        return column
