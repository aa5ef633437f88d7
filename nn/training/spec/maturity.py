"""Finds the latest rows of a table whose cases, such as chargebacks, have yet to be reported.

Those rows look harmless. A model that took them for the future would score everything too low.
"""

import logging
from collections.abc import Sequence

import numpy as np

from guagua_py.wire import Array
from nn.training.spec.events import Timeline

log = logging.getLogger("guagua")

_LEAST_FALL = 2.5
# These are gains in log likelihood.
_LEAST_EVIDENCE, _LASTING_EVIDENCE = 5, 3
_GROWTHS = np.linspace(-3, 3, 13)  # The rate's logarithm may move by so much across the table.
_EARLY_SHARE = 0.01  # A few cases are reported at once.


def immature_periods(
    timeline: Timeline, starts: Sequence[float], rows: Array, classes: Sequence[str]
) -> int:
    """Returns how many of the last periods have incomplete labels, and warns of them.

    `rows` counts both classes in each period, and `starts` has the periods' first times.
    """
    rarer = int(rows.sum(axis=0).argmin())
    cases, sizes = rows[:, rarer], rows.sum(axis=1)
    if length := fading_periods(cases, sizes):
        usual, last = _rates(cases, sizes, length)
        log.warning(
            f"The share of class {classes[rarer]} falls from {usual:.2%} to {last:.2%} in the "
            "latest rows, as it does when labels have yet to arrive. So the "
            f"{sizes[-length:].sum():,.0f} rows from {timeline.spelt(starts[-length])} on neither "
            "train nor validate. If their labels are complete, set "
            "guagua.input.label.complete=true."
        )
    return length


def fading_periods(cases: Array, sizes: Array) -> int:
    """Returns over how many of the last periods the rate of cases fades away, which may be 0.

    A rate that was as low a while before, or that has settled at a lower level, does not fade.
    """
    most = len(cases) // 3
    if not (most and cases.any()):
        return 0
    age = np.arange(len(cases))[::-1] + 0.5
    # No case is reported within a wait, and then they come in evenly until all are there.
    fit, length = max(
        (_fit(cases, sizes * np.clip((age - wait) / (end - wait + 1e-9), _EARLY_SHARE, 1)), end)
        for end in range(1, most + 1)
        for wait in range(end + 1)
    )
    usual, last = _rates(cases, sizes, length)
    if fit < _fit(cases, sizes) + _LEAST_EVIDENCE or usual < _LEAST_FALL * last:
        return 0
    window = np.ones(max(length // 2, 1))
    rates = np.convolve(cases, window, "valid") / (np.convolve(sizes, window, "valid") + 1e-9)
    was_as_low = rates[len(cases) // 4 : -length].min(initial=1) <= rates[-1]
    levels = np.geomspace(0.1, 1, 12)
    lasting = max(
        _fit(cases, sizes * np.where(age < end, level, 1))
        for end in range(1, most + 1)
        for level in levels
    )
    return 0 if was_as_low or lasting > fit + _LASTING_EVIDENCE else length


def _rates(cases: Array, sizes: Array, length: int) -> tuple[float, float]:
    """Returns the rate just before the last `length` periods, and that in their last quarter."""
    before, end = slice(-3 * length, -length), slice(-max(length // 4, 1), None)
    usual, last = (cases[part].sum() / max(sizes[part].sum(), 1) for part in (before, end))
    return usual, last


def _fit(cases: Array, sizes: Array) -> float:
    """Returns the log likelihood that cases fall in proportion to sizes, with the best growth."""
    shares = sizes * np.exp(np.outer(_GROWTHS, np.linspace(0, 1, len(sizes))))
    return float((np.log(shares / shares.sum(axis=1, keepdims=True) + 1e-12) @ cases).max())
