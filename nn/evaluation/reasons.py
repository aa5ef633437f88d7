"""Finds the columns that moved a score most, by setting each in turn to its typical value."""

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.data.columns import Batch, one_cell
from nn.evaluation.probe import Probe
from nn.model.model import Model

_ROWS_AT_ONCE = 8192


class Reasons:
    def __init__(self, model: Model, count: int) -> None:
        if count < 1:
            raise InputError(f"--reasons is {count}, but must be a whole number from 1.")
        self._probe = Probe(model)
        self._count = count
        self._typical = typical_row(model)

    def of(self, batch: Batch) -> list[tuple[Array, Array]]:
        """Returns, for each label, places in `feature_names` and their effects, largest first."""
        parts = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, batch.rows, _ROWS_AT_ONCE))
        effects = np.concatenate([self._effects(batch.select(part)) for part in parts])
        places = np.argsort(-abs(effects), axis=2, kind="stable")[:, :, : self._count]
        largest = np.take_along_axis(effects, places, axis=2)
        return list(zip(places.swapaxes(0, 1), largest.swapaxes(0, 1), strict=True))

    def _effects(self, batch: Batch) -> Array:
        """Returns effects by row, label and column. Of many classes, the predicted one counts."""
        names, encoded = self._probe.model.feature_names, self._probe.encode(batch)
        scores = self._probe.outputs(encoded.rows)
        typical = self._typical.select(np.zeros(batch.rows, int))
        explained = [
            (np.arange(batch.rows), part.argmax(axis=1) if part.shape[1] > 2 else -1)
            for part in scores
        ]
        effects = np.empty((batch.rows, len(scores), len(names)), np.float32)
        for place, name in enumerate(names):
            others = self._probe.outputs_with(encoded, name, typical.columns[name])
            for label, cells in enumerate(explained):
                effects[:, label, place] = scores[label][cells] - others[label][cells]
        return effects


def typical_row(model: Model) -> Batch:
    """Returns a row of typical values, or of missing cells if the model keeps no statistics."""
    known = model.record.get("distributions", {})
    cells = {}
    for field in model.features:
        kind, name = field.kind, field.name
        cell = kind.typical(known[name]) if name in known else kind.missing
        cells[name] = one_cell(cell, kind.precision(model.precision))
    return Batch(1, cells)
