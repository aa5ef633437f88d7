"""Measures all that a report says of one model, in one pass of bounded memory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from guagua_py.errors import InputError
from guagua_py.launch.workers import Workers
from guagua_py.wire import Array, Json
from nn.data.encode.encoder import Target
from nn.evaluation.drift import Drift
from nn.evaluation.evaluation import Evaluation
from nn.evaluation.figures import label_figures
from nn.evaluation.importance import Importance, affordable, permutation_importance
from nn.evaluation.outcomes import Outcomes
from nn.evaluation.report.masking import Masking, with_masked_classes
from nn.evaluation.scoring import ScoredTable


@dataclass(frozen=True)
class Scored:
    """Holds the sampled rows in which one label is known. `labels` are values or class numbers."""

    target: Target
    labels: Array
    outputs: Array
    weights: Array
    metrics: Json


@dataclass(frozen=True)
class Findings:
    model_path: str
    evaluation: Evaluation
    rows: int
    sampled: int
    """The curves rest on so many of the rows."""
    outcomes: Outcomes
    """These are the first label's."""
    figures: list[Json]
    """These are each label's, as `evaluate` gives them."""
    scored: list[Scored]
    """This is empty, and `importance` is None, if the rows have no labels yet."""
    importance: Importance | None

    @property
    def table(self) -> ScoredTable:
        return self.evaluation.table

    @property
    def drifts(self) -> list[Drift]:
        return self.evaluation.drifts

    @cached_property
    def masking(self) -> Masking:
        return Masking(self.table.model, (file.path for file in self.table.source.files))


def examine(model_path: str, evaluation: Evaluation, workers: Workers) -> Findings:
    model, table = evaluation.model, evaluation.table
    found, count = evaluation.measure(workers, keeps_samples=True), len(model.encoder.targets)
    figures = [label_figures(evaluation, found, label) for label in range(count)]
    weights, *lines = found.scores.columns().values()
    facts = model_path, evaluation, found.unknown.rows, len(weights), found.outcomes(0), figures
    if np.isnan(lines[:count]).all():
        return Findings(*facts, [], None)
    scored, outputs = [], model.by_target(np.column_stack(lines[count:]))
    for labels, (target, scores), own in zip(lines, outputs, figures, strict=False):
        if not weights[known := ~np.isnan(labels)].any():
            raise InputError(
                f"{table.source.files[0].path}: no row has both the label {target.column!r} and a "
                "weight above 0."
            )
        metrics, target = own.get("weighted", own), with_masked_classes(target, labels[known])
        scored.append(Scored(target, labels[known], scores[known], weights[known], metrics))
    rows = found.features.batch()
    return Findings(
        *facts, scored, permutation_importance(model, rows, affordable(model), table.weight)
    )
