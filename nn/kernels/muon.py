"""Gives Muon's direction for a layer, on NumPy's arrays or on a stack of PyTorch's tensors."""

import math
from typing import Any

_TURNS, _POLYNOMIAL = 4, (3.4445, -4.775, 2.0315)


def direction(gradient: Any) -> Any:
    """Brings the singular values near 1 by Newton and Schulz's iteration, as muon.h does.

    A layer then learns in all directions at once, where Adam follows the few strongest. The result
    is scaled to the usual size of Adam's steps, so that both rules take one learning rate.
    """
    rows, columns = gradient.shape[-2:]
    wide = gradient if rows <= columns else gradient.swapaxes(-1, -2)
    wide = wide / (_norm(wide) + 1e-15)
    wide = wide / (_norm(wide @ wide.swapaxes(-1, -2)) ** 0.5 + 1e-15)
    first, third, fifth = _POLYNOMIAL
    for _ in range(_TURNS):
        gram = wide @ wide.swapaxes(-1, -2)
        wide = first * wide + (third * gram + fifth * gram @ gram) @ wide
    scale = 0.2 * math.sqrt(max(rows, columns))
    return scale * (wide if rows <= columns else wide.swapaxes(-1, -2))


def _norm(matrices: Any) -> Any:
    return ((matrices * matrices).sum((-1, -2)) ** 0.5)[..., None, None]
