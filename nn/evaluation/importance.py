"""Permutation importance: how much worse a model does when one column is shuffled."""

from dataclasses import dataclass

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch
from nn.data.encode.encoder import Target
from nn.evaluation.metrics import measure
from nn.evaluation.probe import Probe
from nn.evaluation.scoring import ScoredTable
from nn.model.model import Model

_SHUFFLES = 3
_MOST_COLUMNS = 1000
_FEWEST_ROWS, _MOST_ROWS = 200, 20_000
_WEIGHTS_TOUCHED = 3 * 10**12


@dataclass(frozen=True)
class Importance:
    columns: list[str]
    rises: Array
    """This holds the rise of the error, by label, column and shuffle."""
    rows: int


def error_metric(target: Target) -> str:
    return "log_loss" if target.classes else "rmse"


def _affordable(model: Model) -> tuple[int, int, int]:
    """Returns how many columns, shuffles and rows to use. A large model gives up rows first."""
    rows_scored = max(_WEIGHTS_TOUCHED // model.weights.size, _FEWEST_ROWS)
    columns = min(len(model.feature_names), _MOST_COLUMNS, rows_scored // _FEWEST_ROWS)
    shuffles = min(_SHUFFLES, rows_scored // (_FEWEST_ROWS * columns))
    return columns, shuffles, min(_MOST_ROWS, rows_scored // (columns * shuffles))


def permutation_importance(table: ScoredTable, sample: Batch) -> Importance:
    model = table.model
    random = np.random.default_rng(0)
    column_count, shuffles, row_count = _affordable(model)
    columns = model.feature_names[:column_count]
    batch = sample.select(random.permutation(sample.rows)[:row_count])
    probe = Probe(model)
    labels = table.labels(batch)
    weights = table.weights(batch)

    def error(target: Target, truth: Array, outputs: Array) -> float | None:
        known = ~np.isnan(truth)
        return measure(target, truth[known], outputs[known], weights[known])[error_metric(target)]

    def errors(outputs: list[Array]) -> Array:
        return np.array(list(map(error, model.encoder.targets, labels, outputs)), float)

    encoded = probe.encode(batch)
    rises = np.empty((len(labels), len(columns), shuffles))
    for shuffle in range(shuffles):
        donors = batch.select(random.permutation(batch.rows)).columns
        for place, column in enumerate(columns):
            rises[:, place, shuffle] = errors(probe.outputs_with(encoded, column, donors[column]))
    rises -= errors(probe.outputs(encoded.rows))[:, None, None]
    return Importance(columns, rises, batch.rows)
