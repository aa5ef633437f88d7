"""Measures the decision to flag the rows that score above a cut-off: its errors and its cost."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from guagua_py.wire import Array, Json
from nn.evaluation.comparison import DEVIATIONS, margin_of_rows
from nn.evaluation.metrics import defined, tie_groups
from nn.evaluation.outcomes import Outcomes

USUAL_THRESHOLD = 0.5
RATES = "flag_rate", "false_positive_rate", "false_negative_rate"
FEWEST_FOR_BEST = 20
"""A group with fewer rows has too noisy a rate to be the other groups' baseline."""
_CURVE_POINTS = 100


def cut(outcomes: Outcomes, threshold: float) -> Outcomes:
    if threshold == USUAL_THRESHOLD:
        return outcomes
    return replace(outcomes, predicted=(outcomes.scores > threshold).view(np.int8))


def rates(outcomes: Outcomes) -> Json:
    """Returns the rates of rows to which a cut-off was applied. The flag rate needs no labels."""
    assert outcomes.predicted is not None
    rows = replace(outcomes, scores=outcomes.predicted == 1, means=None)
    negatives, positives = (rows.select(rows.labels == label) for label in (0, 1))
    found = _rate(rows, rows.scores), _rate(negatives, negatives.scores)
    return dict(zip(RATES, [*found, _rate(positives, ~positives.scores)], strict=True))


def _rate(rows: Outcomes, hits: Array) -> Json:
    """Returns a rate with Wilson's interval, at the effective sample size."""
    if not (total := rows.row_weights.sum()):
        return {"rows": rows.rows(), "value": None, "low": None, "high": None}
    rate = min(float(np.einsum("i,i", hits, rows.row_weights, dtype=float) / total), 1)
    # Rows that all agree show no variance, so each entity's are taken to err as one.
    influence, variance = hits.astype(np.float32) - np.float32(rate), rate * (1 - rate)
    if variance < 1e-12:
        influence, variance = np.ones(len(rows), np.float32), 1
    influence /= total
    pull = np.fmin(margin_of_rows(rows, influence, is_even=True) ** 2 / variance, DEVIATIONS**2)
    reach = (pull * rate * (1 - rate) + pull**2 / 4) ** 0.5
    low, high = np.clip((rate + pull / 2 + np.array([-reach, reach])) / (1 + pull), 0, 1).tolist()
    return {"rows": rows.rows(), "value": rate, "low": min(low, rate), "high": max(high, rate)}


def add_ratios(groups: Iterable[Json]) -> None:
    """Gives each group's `rates` their ratio to the lowest group's, unless that is 0."""
    for column in zip(*(group.values() for group in groups), strict=True):
        known = [one for one in column if one["value"] is not None]
        best = min((one["value"] for one in known if one["rows"] >= FEWEST_FOR_BEST), default=0)
        for one in column:
            one["ratio"] = one["value"] / best if best and one["value"] is not None else None


def costs(outcomes: Outcomes, threshold: float) -> Json | None:
    """Returns the cost at the best cut-off, at the given one, and when each row has its own."""
    if not len(rows := outcomes.labelled()):
        return None
    review, lost, weights = rows.terms("review"), rows.terms("lost"), rows.row_weights

    def above(cut_off: float) -> Json:
        return rule(is_flagged := rows.scores > cut_off, np.where(is_flagged, review, lost))

    def rule(is_flagged: Array, each: Array) -> Json:
        total, weight = float(each @ weights), weights.sum() or np.nan
        margin = margin_of_rows(rows, each - total / weight)
        found = {"low": np.maximum(total - margin, 0), "high": total + margin}
        found["flag_rate"] = is_flagged @ weights / weight
        return {"total": total} | {key: defined(value) for key, value in found.items()}

    thresholds, flagged, totals = _curve(rows, (review - lost) * weights)
    best, without = int(totals.argmin()), float(lost @ weights)
    # The best cut-off is often among the few highest scores, so the points are denser there.
    points = np.unique([0, best, *np.geomspace(1, len(totals) - 1, _CURVE_POINTS).round()])
    return {
        "threshold": float(thresholds[best]),
        **above(thresholds[best]),
        "without": without,
        "given": {"threshold": threshold} | above(threshold),
        "expected": rule(rows.terms("is_worth_review"), rows.terms("expected_cost")),
        "curve": [
            {
                "threshold": float(thresholds[at]),
                "flag_rate": defined(flagged[at] / (flagged[-1] or np.nan)),
                "total": float(without + totals[at]),
            }
            for at in points.astype(int)
        ],
    }


def _curve(rows: Outcomes, changes: Array) -> tuple[Array, Array, Array]:
    """Returns each cut-off from the highest, the weight above it, and the sum of its `changes`."""
    groups, scores = tie_groups(rows.scores), np.unique(rows.scores)[::-1]
    between = np.nextafter(scores[:-1], -np.inf)
    if rows.counts is None:  # A cut-off midway between two scores still parts them when rounded.
        between = np.minimum((scores[:-1] + scores[1:]) / 2, between)
    last = 0 if scores[-1] > 0 else np.nextafter(scores[-1], -np.inf)
    weights, sums = (
        np.append(0, np.bincount(groups, x).cumsum()) for x in (rows.row_weights, changes)
    )
    return np.concatenate([[max(scores[0], 1)], between, [last]]), weights, sums
