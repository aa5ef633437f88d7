"""Permutation importance: how much worse a model does when one column is shuffled."""

from dataclasses import dataclass

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch
from nn.data.encoding import Target
from nn.evaluation.metrics import measure
from nn.evaluation.probe import Probe
from nn.evaluation.scoring import ScoredTable

SHUFFLES = 3
_MOST_COLUMNS = 1000
_ROWS = 500, 20_000
_WEIGHTS_TOUCHED = 1e12


@dataclass(frozen=True)
class Importance:
    columns: list[str]
    rises: Array
    """Of the error, by label, column and shuffle."""
    rows: int


def error_metric(target: Target) -> str:
    return "log_loss" if target.classes else "rmse"


def permutation_importance(table: ScoredTable, sample: Batch) -> Importance:
    """A larger model is measured on fewer of the sample's rows, which bounds the time."""
    model, random = table.model, np.random.default_rng(0)
    columns = model.feature_names[:_MOST_COLUMNS]
    affordable = np.clip(_WEIGHTS_TOUCHED / (SHUFFLES * len(columns) * model.weights.size), *_ROWS)
    batch = sample.select(random.permutation(sample.rows)[: int(affordable)])
    probe, labels, weights = Probe(model), table.labels(batch), table.weights(batch)

    def error(target: Target, truth: Array, outputs: Array) -> float | None:
        known = ~np.isnan(truth)
        return measure(target, truth[known], outputs[known], weights[known])[error_metric(target)]

    def errors(outputs: list[Array]) -> Array:
        return np.array(list(map(error, model.encoder.targets, labels, outputs)), float)

    rows = probe.encode(batch)
    rises = np.empty((len(labels), len(columns), SHUFFLES))
    for shuffle in range(SHUFFLES):
        donors = random.permutation(rows)
        for place, column in enumerate(columns):
            rises[:, place, shuffle] = errors(probe.outputs_with(rows, column, donors))
    return Importance(columns, rises - errors(probe.outputs(rows))[:, None, None], batch.rows)
