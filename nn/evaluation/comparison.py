"""Compares two systems' scores of the same rows, or a model's figures with those of validation.

An interval comes from each row's influence on a metric, which is how far that row moves it. The two
systems' influences are subtracted row by row, so what both get wrong cancels. For AUC this is
DeLong's method. The rows of one entity, such as a card, err together, so their influences are
added up first.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from guagua_py.wire import Array, Json
from nn.evaluation.metrics import LOWER_IS_BETTER, Ranking, defined, error_metric, tie_groups
from nn.evaluation.outcomes import Outcomes

log = logging.getLogger("guagua")

DEVIATIONS = 1.96  # An interval of 95 %.
_STUDENT = 5.6, 2.8, 2.37, DEVIATIONS  # Student's t, nearly, in powers of 1 / degrees of freedom.
_RANK_METRICS = "auc", "catch_rate"
_AS_VALIDATED = "auc", "log_loss", "brier", "accuracy", "deviance", "pinball", "rmse", "mae"
_CLEAR_RISE = 0.05
_FEWEST_CASES = 5
_FEWEST_KEPT = 100
# Validation chose the weights, so the figures of a few rows flatter them beyond any interval.
_FEWEST_VALIDATED, _FEWEST_VALIDATED_CASES = 50, 10


def compare(
    own: Outcomes, other: Outcomes, review_rate: float, name: str, is_foreign: bool = False
) -> Json:
    """Takes the rows that have a label and both scores. A foreign score may be on any scale."""
    found: Json = {"name": name, "rows": own.rows()}
    metrics: Sequence[str] = ("log_loss", "accuracy") if own.target.classes else ("rmse", "mae")
    aims = {(side.target.power, *side.target.quantiles) for side in (own, other)}
    if own.target.loss and len(aims) == 1:
        metrics = [error_metric(own.target), *metrics]
    with np.errstate(all="ignore"):
        if own.is_binary:
            is_chance = bool(((other.scores >= 0) & (other.scores <= 1)).all())
            found["is_reversed"] = is_reversed = is_foreign and _runs_backwards(other)
            if is_reversed:
                log.warning(f"{name} gives the positive class lower scores, so it is reversed.")
                other = replace(other, scores=-other.scores)
            has_chances = is_chance and not is_reversed
            metrics = [*_RANK_METRICS, *(("log_loss", "brier") if has_chances else ())]
            found["swap_set"] = _swap_set(own, other, review_rate)
        pairs = {"figures": (own.unweighted(), other.unweighted())}
        pairs |= {} if own.weights is None else {"weighted": (own, other)}
        for key, pair in pairs.items():
            found[key] = {metric: _difference(*pair, metric, review_rate) for metric in metrics}
    return found


def against_validation(own: Outcomes, validated: Json) -> Json:
    """Returns validation's figures, how far these rows' differ, and which are clearly `worse`."""
    own, differences = own.labelled(), {}
    # Validation's rows are gone, so they are taken to vary as these do.
    share = own.rows() / validated["rows"] if _are_enough(own, validated) else np.nan
    widening = (1 + share) ** 0.5
    with np.errstate(all="ignore"):
        for metric in (name for name in _AS_VALIDATED if validated.get(name) is not None):
            value, influence = _influence(own, metric, 0)
            margin = widening * margin_of_rows(own, influence)
            differences[metric] = _interval(value, validated[metric], margin)
    worse = [
        name
        for name, one in differences.items()
        if name in ("auc", error_metric(own.target))
        and result_of(name, one) == "worse"
        and abs(one["difference"]) > _CLEAR_RISE * abs((name == "auc") - one["other"])
    ]
    return validated | {"differences": differences, "worse": worse}


def _are_enough(own: Outcomes, validated: Json) -> bool:
    """Tells whether both sets have enough rows, and enough of the rarer of two classes."""
    cases = min(own.rows(own.labels == n) for n in (0, 1)) if own.is_binary else own.rows()
    share = cases / own.rows()
    # A weighted base rate does not count rows.
    if own.is_binary and own.weights is None and (rate := validated.get("base_rate")) is not None:
        share = min(rate, 1 - rate)
    return bool(
        cases >= _FEWEST_CASES
        and validated["rows"] >= _FEWEST_VALIDATED
        and round(share * validated["rows"]) >= _FEWEST_VALIDATED_CASES
    )


def shortfall(figures: Json) -> str | None:
    """Says in which of a label's figures these rows fall clearly short of validation, if any."""
    found = figures.get("validation", {})
    pairs = ((name, found["differences"][name]) for name in found.get("worse", ()))
    gaps = [f"{name} {one['model']:.4g} against {one['other']:.4g}" for name, one in pairs]
    return f"The model does clearly worse than in validation: {', '.join(gaps)}." if gaps else None


def result_of(metric: str, difference: Json) -> str:
    """Says whether the model is surely `better` or `worse` by this metric, or else `unclear`."""
    if difference["low"] is None or difference["low"] <= 0 <= difference["high"]:
        return "unclear"
    return "better" if (difference["low"] > 0) != (metric in LOWER_IS_BETTER) else "worse"


def _runs_backwards(other: Outcomes) -> bool:
    """Tells whether the AUC is surely under a half, as that of a credit score for default is."""
    auc, influence = _influence(other.unweighted(), "auc", 0)
    return bool(auc + 3 * (influence**2 @ other.unweighted().row_weights) ** 0.5 < 0.5)


def _difference(own: Outcomes, other: Outcomes, metric: str, review_rate: float) -> Json:
    ours, influence = _influence(own, metric, review_rate)
    theirs, subtracted = _influence(other, metric, review_rate)
    influence[: own.kept] -= subtracted[: own.kept]
    return _interval(ours, theirs, margin_of_rows(own, influence))


def _interval(ours: float, theirs: float, margin: float) -> Json:
    gap = ours - theirs
    values = {"model": ours, "other": theirs, "difference": gap}
    values |= {"low": gap - margin, "high": gap + margin}
    return {key: defined(value) for key, value in values.items()}


def margin_of_rows(rows: Outcomes, influence: Array, is_even: bool = False) -> float:
    """Returns the widest of the margins that the rows and each kind of entity give.

    Of pooled rows, the kept ones stand for all. If the influence `is_even` within each entry, all
    count for the rows' own margin.
    """
    kept, chances = rows.kept, 1 if rows.chances is None else rows.chances[: rows.kept]
    parts = influence[:kept] * rows.row_weights[:kept] / chances
    variance = float((parts * parts * chances).sum())
    if is_even and rows.counts is not None:
        squares = rows.counts if rows.squares is None else rows.squares
        variance = float(np.square(influence, dtype=float) @ squares)
    margins, squared = [_margin_of(variance, rows.rows())], float(parts @ parts)
    if rows.entities is not None and kept >= min(len(rows), _FEWEST_KEPT):
        for numbers in rows.entities[:kept].T:
            if 32 * kept < numbers.max(initial=0):  # Counting over every number would take longer.
                numbers = np.unique(numbers, return_inverse=True)[1]
            if (count := int(np.count_nonzero(np.bincount(numbers)))) > 1:
                sums = np.bincount(numbers, parts)
                margins.append(_margin_of(max(variance + float(sums @ sums) - squared, 0), count))
    return float(np.max(margins))


def _margin_of(variance: float, count: int) -> float:
    """Takes the sum of the squared influences of `count` independent parts."""
    if count < 2:
        return np.nan
    return float(np.polyval(_STUDENT, 1 / (count - 1)) * (variance * count / (count - 1)) ** 0.5)


def _influence(rows: Outcomes, metric: str, review_rate: float) -> tuple[float, Array]:
    """Returns the metric, and how far each unit of a row's weight moves it."""
    if metric not in _RANK_METRICS:
        value, is_root = rows.mean(metric), metric == "rmse"
        influence = rows.terms(metric).astype(np.float32) - np.float32(value ** (1 + is_root))
        influence /= rows.row_weights.sum() * (2 * (value or 1) if is_root else 1)
        return value, influence
    groups, is_positive = tie_groups(rows.scores), rows.labels == 1
    ranking = Ranking.of_groups(groups, is_positive, rows.row_weights)
    positives = ranking.positives.sum()
    if metric == "auc":
        false, true = ((ends[1:] + ends[:-1]) / 2 for ends in ranking.roc())
        value = ranking.auc()
        table = [(true - value) / ranking.negatives.sum(), (1 - false - value) / positives]
    else:
        # A reviewed row pushes out one at the cut-off, which is positive at the curve's slope.
        value, reviewed = ranking.catch_rate(review_rate), ranking.reviewed(review_rate)
        low, high = review_rate * 0.8, min(review_rate * 1.2, 1)
        slope = (ranking.catch_rate(high) - ranking.catch_rate(low)) / (high - low)
        pushed = slope * (reviewed - review_rate) / rows.row_weights.sum()
        table = [-pushed, (reviewed - value) / positives - pushed]
    return value, np.array(table, np.float32)[is_positive.view(np.uint8), groups]


def _swap_set(own: Outcomes, other: Outcomes, review_rate: float) -> Json:
    """Each side reviews this share of the rows. Rows that tie at its cut-off count in part."""

    def reviewed(side: Outcomes) -> Array:
        groups = tie_groups(side.scores)
        ranking = Ranking.of_groups(groups, side.labels == 1, side.unweighted().row_weights)
        return ranking.reviewed(review_rate).astype(np.float32)[groups[: side.kept]]

    def totals(shares: Array) -> Json:
        shares = shares if own.chances is None else shares / own.chances[: own.kept]
        rows = np.flatnonzero(shares)
        caught = shares[rows].astype(float) * own.labels[rows]
        weight = None if own.weights is None else float(caught @ own.weights[rows])
        counts = {"rows": shares.sum(dtype=float), "caught": caught.sum()}
        return {key: round(count) for key, count in counts.items()} | {"caught_weight": weight}

    ours, theirs = reviewed(own), reviewed(other)
    both = np.minimum(ours, theirs)
    parts = {"both": both, "only_model": ours - both, "only_other": theirs - both}
    return {"review_rate": review_rate} | {name: totals(part) for name, part in parts.items()}
