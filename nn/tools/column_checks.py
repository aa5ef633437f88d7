"""Judges each column alone: its strength as a scorecard would, and whether it looks wrong."""

from enum import StrEnum

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.columns import Batch, Coded, as_number
from nn.data.encode.encoder import Target
from nn.data.encode.field import Field
from nn.data.encode.kinds import NUMBER
from nn.data.profile.levels import LevelSummary
from nn.data.profile.summary import Summary
from nn.evaluation.drift import stability_index
from nn.evaluation.metrics import defined
from nn.evaluation.ranking import Ranking
from nn.tools.identifiers import is_key

_LEAK = 0.98
_MOST_LEVELS = 20
_QUANTILES = np.arange(1, 10) / 10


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


def strength(column: Array | Coded, labels: Array | None, periods: Array | None) -> Json:
    """`labels` are 0, 1 or NaN, and `periods` count from 0. Without them, a figure is None."""
    bins, figures = bins_of(column, _MOST_LEVELS), dict.fromkeys(("iv", "ks", "psi"), None) | Json()
    is_used = np.bincount(bins) > 0

    def shares(rows: Array) -> Array:
        """Half a row in each bin keeps a rare one's logarithm in bounds."""
        counts = np.bincount(bins[rows], minlength=len(is_used))[is_used] + 0.5
        return counts / counts.sum()

    if labels is not None and (labels == 0).any() and (labels == 1).any():
        negatives, positives = shares(labels == 0), shares(labels == 1)
        figures["iv"] = stability_index(negatives, positives)
        if isinstance(column, Coded):  # Categories have no order but that of their rates.
            column = (positives / negatives)[np.cumsum(is_used)[bins] - 1]
        known = ~np.isnan(column + labels)
        ranking = Ranking.of(column[known], labels[known] == 1, np.ones(known.sum()))
        figures["ks"] = defined(ranking.ks())
    if periods is not None and periods.max() > 0:
        first, *later = (shares(periods == period) for period in range(periods.max() + 1))
        figures["psi"] = max(stability_index(first, one) for one in later)
    return figures


def bins_of(column: Array | Coded, most_levels: int) -> Array:
    """Numbers get tenths and a bin for missing cells. The rarest categories share a bin."""
    if isinstance(column, Coded):
        ranks = np.argsort(np.argsort(-np.bincount(column.codes), kind="stable"))
        return np.minimum(ranks, most_levels)[column.codes]
    present = np.sort(column[~np.isnan(column)])
    edges = np.unique(present[(_QUANTILES * len(present)).astype(int)]) if len(present) else present
    # A common value lies between two edges of its own, so rare ones on either side stay apart.
    sides = np.searchsorted(edges, column, "left") + np.searchsorted(edges, column, "right")
    is_own = np.bincount(sides)[sides] * 20 > len(column)
    sides += (sides % 2 == 1) & ~is_own
    return np.where(np.isnan(column), 2 * len(edges) + 1, sides)
