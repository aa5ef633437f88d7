"""Describes a table's columns, and says which look wrong for a model."""

from enum import StrEnum

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Batch, Coded, as_number
from nn.data.encode.encoder import Target
from nn.data.encode.field import Field
from nn.data.encode.kinds import NUMBER
from nn.data.profile.levels import LevelSummary
from nn.data.profile.summary import Summary
from nn.tools.identifiers import is_key

_LEAK = 0.98


class Suspicion(StrEnum):
    """Says why a column may not belong in the model, in words that follow the column's name."""

    CONSTANT = "is constant"
    IDENTIFIER = "looks like an identifier"
    LEAK = "predicts the label almost alone, so it may leak it"


def preview(batch: Batch, fields: list[Field]) -> list[list[object]]:
    """Returns rows as they were parsed. A class that is a number shows as one."""

    def cells(field: Field) -> list[object]:
        column = batch.columns[field.name]
        if not isinstance(column, Coded):
            return [None if value != value else value for value in column.tolist()]
        texts = [column.levels[code] or None for code in column.codes]
        is_label = field.role == "label"
        return [n if is_label and t and (n := as_number(t)) is not None else t for t in texts]

    return [list(row) for row in zip(*map(cells, fields), strict=True)]


def suspicion(
    field: Field, summary: Summary, values: Array, target: Target, labels: Array
) -> Suspicion | None:
    """Judges a column by its summary, and by the `values` and `labels` of a sample of rows."""
    is_number = field.kind.is_numeric
    if summary.is_constant:
        return Suspicion.CONSTANT
    values, labels = values[~np.isnan(labels)], labels[~np.isnan(labels)]
    if len(values) < 30:
        return None
    distinct, groups = np.unique(values, return_inverse=True)
    if isinstance(summary, LevelSummary):
        if is_key(np.fromiter(summary.values(), int), is_whole=False):
            return Suspicion.IDENTIFIER
    elif field.kind is NUMBER and len(distinct) >= 0.98 * len(values) and not (values % 1).any():
        return Suspicion.IDENTIFIER
    if _explained(values, groups, is_number, target, labels) > _LEAK:
        return Suspicion.LEAK
    return None


def _explained(
    values: Array, groups: Array, is_number: bool, target: Target, labels: Array
) -> float:
    """Returns the share of the label's variance that the column's groups explain in new rows."""
    if is_number and groups.max() >= 32:  # Fine at the ends too, where a rare class would lie.
        ranks = (np.cumsum(counts := np.bincount(groups)) - counts / 2)[groups] / len(groups)
        groups = (ranks * min(len(values) // 5, 2000)).astype(int)
    sizes = np.bincount(groups)[groups]
    truths = [labels == place for place in range(len(target.classes))] or [labels]
    missed = spread = 0.0
    for truth in (one.astype(float) for one in truths[:100]):
        others = (np.bincount(groups, truth)[groups] - truth) / np.maximum(sizes - 1, 1)
        missed += ((truth - np.where(sizes > 1, others, truth.mean())) ** 2).sum()
        spread += ((truth - truth.mean()) ** 2).sum()
    explained = 1 - missed / spread if spread else 0.0
    if is_number and len(target.classes) == 2:  # One threshold may part the classes within a group.
        low, high = (values[labels == side] for side in (0, 1))
        if min(len(low), len(high)) >= 5 and (low.max() < high.min() or high.max() < low.min()):
            return 1.0
    return explained
