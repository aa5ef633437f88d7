"""Measures all that a report says of one model, and masks the values that are rare."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from guagua_py.errors import InputError
from guagua_py.launch.workers import Workers
from guagua_py.wire import Array, Json
from nn.data.encode.encoder import Target
from nn.data.encode.kinds.category import FEW_LEVELS
from nn.evaluation.drift import Drift
from nn.evaluation.evaluation import Evaluation, identifiers
from nn.evaluation.figures import label_figures
from nn.evaluation.importance import Importance, affordable, permutation_importance
from nn.evaluation.outcomes import Outcomes
from nn.evaluation.scoring import ScoredTable
from nn.model.model import Model

FEWEST_ROWS = 20
"""A value that has fewer rows is not named."""
MASK = "…"

_PARTITION = re.compile(r"([^/=]+)=([^/]+)")
_PERIOD = re.compile(r"(19|20)\d\d-?[01]\d(-?[0-3]\d([ T][\d:.]+)?)?")
_TOKEN = re.compile(
    r"""(?P<bound>(?:(?<!<)>=?|<=?|\bbetween\s+\S+\s+and)\s*-?[\d.]+)
    | (?P<quote>['"`])(?P<text>(?:\\.|(?P=quote){2}|.)*?)(?:(?P=quote)(?!(?P=quote))|$)
    | (?P<number>\b\d[\w.]*)
    | --[^\n]* | /\*.*?\*/ | \$\$.*?\$\$""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


class Masking:
    """Masks the values in filters and paths, but for those that are known to have many rows."""

    def __init__(self, model: Model, measured: Iterable[str]) -> None:
        """`measured` are the paths of the files that the page is about."""
        self._shown = {"", "0", "1", *model.columns}
        for one in model.record.get("distributions", {}).values():
            levels = zip(one.get("levels", ()), one["counts"], strict=False)
            self._shown |= {level for level, rows in levels if rows >= FEWEST_ROWS}
        partitions = defaultdict(set)
        for path in (*measured, *(name for name, _ in model.record.get("files", ()))):
            for column, value in _PARTITION.findall(path):
                partitions[column].add(value)
        for column in partitions.keys() - identifiers(model):
            self._shown |= partitions[column] if len(partitions[column]) <= FEW_LEVELS else set()

    def path(self, path: str) -> str:
        return _PARTITION.sub(lambda found: f"{found[1]}={self._value(found[2])}", path)

    def condition(self, sql: str | None) -> str:
        """Masks a condition's values and drops its comments. The bounds of ranges stay."""

        def masked(found: re.Match[str]) -> str:
            if quote := found["quote"]:
                return quote + self._value(found["text"]) + quote
            return found["bound"] or self._value(found["number"] or MASK)

        return _TOKEN.sub(masked, sql or "")

    def _value(self, text: str) -> str:
        return text if text in self._shown or _PERIOD.fullmatch(text) else MASK


def with_masked_classes(target: Target, labels: Array) -> Target:
    """A label of many classes is an identifier too, so its rare ones go by their numbers."""
    if len(target.classes) <= FEW_LEVELS:
        return target
    rows = np.bincount(labels.astype(int), minlength=len(target.classes))
    names = (x if rows[n] >= FEWEST_ROWS else f"#{n + 1}" for n, x in enumerate(target.classes))
    return replace(target, classes=list(names))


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
