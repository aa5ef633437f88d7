"""Scores rows as if one column held other values."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch, Coded
from nn.kernels import Rows
from nn.model.model import Model


class Encoded(NamedTuple):
    batch: Batch
    """This has the derived columns too."""
    rows: Array


class Probe:
    """Keeps the encoded rows, so that a wide table is encoded once and not for each column."""

    def __init__(self, model: Model) -> None:
        self.model, encoder = model, model.encoder
        self._places: dict[str, list[int]] = defaultdict(list)
        self._derived: dict[str, list[str]] = defaultdict(list)
        for place, step in enumerate(encoder.steps):
            for column in encoder.sources(step):
                self._places[column].append(place)
        for name, step in encoder.derived.items():
            for column in encoder.sources(step):
                self._derived[column].append(name)

    def encode(self, batch: Batch) -> Encoded:
        batch = self.model.encoder.derive(batch, self.model.precision)
        return Encoded(batch, self.model.encoder.encode(batch, self.model.precision))

    def outputs(self, rows: Array) -> list[Array]:
        """Returns each label's outputs, as `Model.score` gives them."""
        outputs = self.model.score_encoded(Rows(rows, np.arange(len(rows))))
        return [part for _, part in self.model.by_target(outputs)]

    def outputs_with(self, encoded: Encoded, column: str, cells: Array | Coded) -> list[Array]:
        """Returns the outputs with other cells in one column."""
        (batch, rows), encoder, places = encoded, self.model.encoder, self._places[column]
        changed = Batch(batch.rows, batch.columns | {column: cells})
        for name in self._derived[column]:
            del changed.columns[name]
        changed, own = encoder.derive(changed, self.model.precision), rows[:, places]
        with np.errstate(over="ignore", invalid="ignore"):
            for place in places:
                rows[:, place] = encoder.steps[place].apply(changed)
        outputs = self.outputs(rows)
        rows[:, places] = own
        return outputs
