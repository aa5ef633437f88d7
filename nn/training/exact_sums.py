"""Makes sums that come to the same bits however their terms are grouped.

The data alone decides the terms. Each is rounded to a grid whose spacing is a power of two, and
kept below a ceiling, such that any sum of them fits a float64 exactly. Exact addition is
associative, so the result does not depend on the workers, the threads or the tree.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from guagua_py.wire import Array

# A term may be this many times the largest so far. One that jumps further is cut, for one step.
_HEADROOM_BITS = 14
# The finest spacing is at most this share of the row weight in a typical term.
_RESOLUTION = 2.0**-16


@dataclass(frozen=True)
class Grid:
    spacing: float
    ceiling: float
    levels: int = 1
    """Each level past the first sums, on a finer grid, what the one before it rounded off."""

    @classmethod
    def around(cls, peak: float, terms: int, typical_weight: float = math.inf) -> Self:
        """Fits sums of up to `terms` terms, in which the largest value so far was `peak`.

        One level serves unless the peak dwarfs a typical term, as an unscaled timestamp's
        gradient does. Everything else in the sum would then round to zero.
        """
        ceiling = math.ldexp(1, min(math.frexp(peak)[1], 900) + _HEADROOM_BITS)
        spacing, levels = math.ldexp(ceiling, max(terms, 4).bit_length() - 53), 1
        while cls(spacing, ceiling, levels).spacings[-1] > _RESOLUTION * typical_weight:
            levels += 1
        return cls(spacing, ceiling, levels)

    @property
    def spacings(self) -> list[float]:
        ratio = self.spacing / self.ceiling
        return [self.spacing * ratio**level for level in range(self.levels)]


def add_up(vectors: Iterable[Array]) -> Array:
    """Adds in the given order, which does not matter if the vectors lie on one grid."""
    return reduce(np.add, vectors)


class ExactSum:
    def __init__(self, size: int, grid: Grid | None) -> None:
        """Starts a sum at zero. Without a grid, the terms are added unrounded."""
        self._grid = grid
        self.levels = np.zeros((grid.levels if grid else 1, size))
        self.peak = 0.0

    @property
    def total(self) -> Array:
        return add_up(self.levels)

    def add(self, terms: Array) -> None:
        """Adds each row of `terms`, which it overwrites."""
        if self._grid is None:
            return _accumulate(self.levels[0], terms)
        peak, ceiling = max(float(terms.max()), -float(terms.min())), self._grid.ceiling
        if not math.isfinite(peak):
            return self.levels.fill(np.nan)
        self.peak = max(self.peak, peak)
        if peak > ceiling:
            np.clip(terms, -ceiling, ceiling, out=terms)
        *coarse, finest = self._grid.spacings
        for level, spacing in zip(self.levels, coarse, strict=False):
            rounded = _round(terms.copy(), spacing)
            _accumulate(level, rounded)
            terms -= rounded
        _accumulate(self.levels[-1], _round(terms, finest))


def _round(terms: Array, spacing: float) -> Array:
    rounder = 1.5 * 2**52 * spacing  # Adding it drops the bits below the spacing.
    terms += rounder
    terms -= rounder
    return terms


def _accumulate(total: Array, terms: Array) -> None:
    for term in terms:
        total += term
