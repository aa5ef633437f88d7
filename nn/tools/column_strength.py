"""Measures each column as a scorecard's builder would: its information value, KS and stability."""

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.columns import Coded
from nn.evaluation.drift import stability_index
from nn.evaluation.metrics import defined
from nn.evaluation.ranking import Ranking
from nn.tools.bins import bins_of

_MOST_LEVELS = 20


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
