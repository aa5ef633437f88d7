"""Proves that an exported model scores rows as the original does."""

from collections.abc import Callable

import numpy as np

from guagua_py.errors import GuaguaError
from guagua_py.wire import Array
from nn.data.columns import Batch
from nn.evaluation.scoring import ScoredTable

TOLERANCE = 1e-5


def require_parity(table: ScoredTable, score: Callable[[Batch], Array]) -> tuple[int, float]:
    """The rows compared and their largest difference. Regression is in units of its deviation."""
    model, rows, largest = table.model, 0, 0.0
    units = np.concatenate([np.full(t.outputs, t.std) for t in model.encoder.targets])
    for batch in table.batches():
        differences = (abs(score(batch) - model.score(batch)) / units).max(axis=1)
        if not differences.max() <= TOLERANCE:
            row = int(np.argmin(differences <= TOLERANCE))
            raise GuaguaError(
                f"The export differs from the model by {differences[row]:.1e} in row "
                f"{rows + row + 1}, over the tolerance of {TOLERANCE:g}. Nothing was written."
            )
        rows, largest = rows + batch.rows, max(largest, float(differences.max()))
    return rows, largest
