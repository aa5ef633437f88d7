"""Finds the columns that pushed a score to the adverse side, against their typical values."""

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.data.columns import Batch, listed, one_cell, spell
from nn.data.spellings import Categories
from nn.evaluation.probe import Probe
from nn.model.model import Model

_ROWS_AT_ONCE = 8192


class Reasons:
    def __init__(self, model: Model, count: int, adverse: str | None = None) -> None:
        """By default the adverse class is the positive one of two, or the predicted one of more."""
        if count < 1:
            raise InputError(f"--reasons is {count}, but must be a whole number from 1.")
        self._probe = Probe(model)
        self._count = count
        self._typical = typical_row(model)
        self._adverse = None if adverse is None else Categories(model.classes).find(spell(adverse))
        if adverse is not None and self._adverse is None:
            raise InputError(
                f"--adverse is {adverse!r}, but the model's classes are "
                f"{listed(model.classes) or 'none'}."
            )

    def of(self, batch: Batch) -> list[tuple[Array, Array]]:
        """Returns, for each label, places in `feature_names` and their effects, largest first."""
        parts = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, batch.rows, _ROWS_AT_ONCE))
        effects = np.concatenate([self._effects(batch.select(part)) for part in parts])
        places = np.argsort(-abs(effects), axis=2, kind="stable")[:, :, : self._count]
        largest = np.take_along_axis(effects, places, axis=2)
        return list(zip(places.swapaxes(0, 1), largest.swapaxes(0, 1), strict=True))

    def _effects(self, batch: Batch) -> Array:
        """Returns effects by row, label and column. One against the adverse class becomes 0."""
        model, encoded = self._probe.model, self._probe.encode(batch)
        scores = self._probe.outputs(encoded.rows)
        typical = self._typical.select(np.zeros(batch.rows, int))
        explained = [part.argmax(axis=1) if part.shape[1] > 2 else -1 for part in scores]
        rows, signs = np.arange(batch.rows), np.ones(len(scores))
        if self._adverse is not None and scores[0].shape[1] > 1:
            explained[0] = self._adverse
        elif self._adverse == 0:  # The one score is the other class's.
            signs[0] = -1
        effects = np.empty((batch.rows, len(scores), len(model.feature_names)), np.float32)
        for place, name in enumerate(model.feature_names):
            others = self._probe.outputs_with(encoded, name, typical.columns[name])
            for label, output in enumerate(explained):
                change = scores[label][rows, output] - others[label][rows, output]
                effects[:, label, place] = signs[label] * change
        has_classes = np.array([[bool(target.classes)] for target in model.encoder.targets])
        return np.where(has_classes & (effects <= 0), 0, effects)


def typical_row(model: Model) -> Batch:
    """Returns a row of typical values, or of missing cells if the model keeps no statistics."""
    known = model.record.get("distributions", {})
    cells = {}
    for field in model.features:
        kind, name = field.kind, field.name
        cell = kind.typical(known[name]) if name in known else kind.missing
        cells[name] = one_cell(cell, kind.precision(model.precision))
    return Batch(1, cells)
