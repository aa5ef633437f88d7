"""Computes the points of a report's curves. A point that the rows do not define is NaN."""

import numpy as np

from guagua_py.wire import Array
from nn.evaluation import metrics
from nn.evaluation.metrics import Ranking
from nn.evaluation.report.findings import Scored

Curve = tuple[Array, Array]
_RARE = 0.1


def class_ranking(scored: Scored, place: int) -> Ranking:
    """Ranks the rows of one class against the rest."""
    scores = scored.outputs[:, min(place, scored.outputs.shape[1] - 1)]
    return Ranking.of(scores, scored.labels == place, scored.weights)


def ranking(scored: Scored) -> Ranking:
    """Ranks the positive class or, with more than two, every pair of a row and a class."""
    count = len(scored.target.classes)
    if count == 2:
        return class_ranking(scored, 1)
    is_true = scored.labels[:, None] == np.arange(count)
    return Ranking.of(scored.outputs.ravel(), is_true.ravel(), scored.weights.repeat(count))


def precision_recall(ranked: Ranking) -> Curve:
    """Starts at the first positive, since negatives above it would draw a line up from 0."""
    first = int((ranked.positives > 0).argmax())
    precisions = ranked.precisions()[first:]
    return ranked.roc()[1][first:], np.append(precisions[0], precisions)


def gains(ranked: Ranking) -> Curve:
    reviewed = np.cumsum(np.append(0.0, ranked.negatives + ranked.positives))
    return reviewed / reviewed[-1], ranked.roc()[1]


def value_gains(scored: Scored) -> Curve:
    """Accumulates the share of the labels' total. Negative labels are first shifted up to 0."""
    order = np.argsort(-scored.outputs[:, scored.target.middle], kind="stable")
    amounts = (scored.labels - min(0, scored.labels.min())) * scored.weights
    rows, total = (np.cumsum(np.append(0.0, part[order])) for part in (scored.weights, amounts))
    return rows / rows[-1], total / total[-1]


def rare_class(scored: Scored) -> int | None:
    """Returns the one of two classes that is so rare that most scores crowd at one end."""
    rate = scored.metrics.get("base_rate")
    return None if rate is None or _RARE <= rate <= 1 - _RARE else int(rate < _RARE)


def calibration(scored: Scored, rare: int | None) -> Curve:
    """Returns the mean score and outcome of each tenth of the rows, or of the rare class's mass."""
    place = -1 if scored.target.classes else scored.target.middle
    scores, outcomes = scored.outputs[:, place], scored.labels
    if rare is not None:
        scores = (scores if rare else 1 - scores).clip(1e-15)
        return metrics.calibration(
            scores, outcomes == rare, scored.weights, scores * scored.weights
        )
    if len(scored.target.classes) > 2:
        scores, outcomes = scored.outputs.max(axis=1), scored.outputs.argmax(axis=1) == outcomes
    return metrics.calibration(scores, outcomes, scored.weights)


def residuals(scored: Scored) -> Array:
    return scored.outputs[:, scored.target.middle] - scored.labels


def tolerance(scored: Scored) -> Curve:
    """Returns the share of the rows within each error, leaving out the worst hundredth."""
    errors = abs(residuals(scored))
    order = np.argsort(errors)[: max(2, int(0.99 * len(errors)))]
    return errors[order], np.cumsum(scored.weights[order]) / scored.weights.sum()


def histogram(values: Array, weights: Array, low: float, high: float) -> Curve:
    """Returns the outline of 40 bins' shares. Values beyond the ends count in the outer bins."""
    counts, edges = np.histogram(values.clip(low, high), 40, (low, high), weights=weights)
    return edges.repeat(2), np.pad((counts / counts.sum()).repeat(2), 1)
