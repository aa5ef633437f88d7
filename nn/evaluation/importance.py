"""Permutation importance: how much worse a model does when one column is shuffled."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch
from nn.evaluation.metrics import error_metric
from nn.evaluation.outcomes import Outcomes
from nn.model.model import Model
from nn.model.reasons import Probe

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
    errors: Array
    """This holds each label's error with no column shuffled."""


class Effort(NamedTuple):
    columns: int
    shuffles: int
    rows: int


def affordable(model: Model) -> Effort:
    """Returns the rows and shuffles that a report can afford. A large model gets fewer rows."""
    rows_scored = max(_WEIGHTS_TOUCHED // model.weights.size, _FEWEST_ROWS)
    columns = min(len(model.feature_names), _MOST_COLUMNS, rows_scored // _FEWEST_ROWS)
    shuffles = min(_SHUFFLES, rows_scored // (_FEWEST_ROWS * columns))
    return Effort(columns, shuffles, min(_MOST_ROWS, rows_scored // (columns * shuffles)))


def for_every_column(model: Model, rows_scored: int) -> Effort:
    columns = len(model.feature_names)
    return Effort(columns, 1, max(rows_scored // columns, _FEWEST_ROWS))


def permutation_importance(
    model: Model, sample: Batch, effort: Effort, weight: str | None
) -> Importance:
    """The sample has the labels, and the column `weight` if there is one."""
    random = np.random.default_rng(0)
    columns, targets = model.feature_names[: effort.columns], model.encoder.targets
    batch = sample.select(random.permutation(sample.rows)[: effort.rows])
    probe = Probe(model)
    labels = [target.labels(batch) for target in targets]
    weights = batch.numbers(weight) if weight else None

    def errors(outputs: list[Array]) -> Array:
        each = (
            Outcomes.of(*parts, weights) for parts in zip(targets, labels, outputs, strict=True)
        )
        return np.array([one.labelled().mean(error_metric(one.target)) for one in each])

    encoded = probe.encode(batch)
    rises = np.empty((len(labels), len(columns), effort.shuffles))
    for shuffle in range(effort.shuffles):
        donors = batch.select(random.permutation(batch.rows)).columns
        for place, column in enumerate(columns):
            rises[:, place, shuffle] = errors(probe.outputs_with(encoded, column, donors[column]))
    usual = errors(probe.outputs(encoded.rows))
    return Importance(columns, rises - usual[:, None, None], batch.rows, usual)
