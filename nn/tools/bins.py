"""Groups a sample's rows by one column, to see what that column alone says."""

import numpy as np

from guagua_py.wire import Array
from nn.data.columns import Coded

_QUANTILES = np.arange(1, 10) / 10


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
