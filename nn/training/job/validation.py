"""Gathers the workers' validation results, and chooses the best weights.

One set of weights is validated until every worker has answered. Under a synchronous strategy that
takes one iteration. Otherwise answers trickle in, and those of a worker that is gone are given up.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from guagua_py.wire import Array, Json
from nn.evaluation.ranking import Ranking
from nn.training.job.messages import ValidationAnswer
from nn.training.optim.exact import add_up
from nn.training.spec.options import StopOptions

SCORE_BINS, COUNTED_BINS = 2048, 256
_MOST_SCORE_GROUPS, _ROWS_OF_A_GROUP = 10, 50
_LOGIT_RANGE = 14.0
_LONGEST_WAIT_PER_WORKER = 20  # iterations


def _bins(scores: Array, count: int) -> Array:
    """Returns each score's place among bins of equal log odds."""
    scores = np.clip(np.nan_to_num(scores), 1e-12, 1 - 1e-12)
    places = (np.log(scores / (1 - scores)) / _LOGIT_RANGE + 1) * count / 2
    return np.clip(places, 0, count - 1).astype(int)


def score_histogram(scores: Array, labels: Array, weights: Array) -> Array:
    """Returns the weight of the negatives in each bin, and then that of the positives."""
    bins = _bins(scores, SCORE_BINS) + SCORE_BINS * (labels == 1)
    return np.bincount(bins, weights * ~np.isnan(labels), 2 * SCORE_BINS)


def score_counts(scores: Array, weights: Array) -> Array:
    """Counts each row at the mean weight, since a larger term would widen the grid of the sums."""
    return np.bincount(_bins(scores, COUNTED_BINS), minlength=COUNTED_BINS) * weights.mean()


def score_distribution(counts: Array, rows: float) -> Json:
    """Joins the bins into about equal groups, but into fewer than ten if they would be noisy."""
    groups = int(np.clip(rows // _ROWS_OF_A_GROUP, 2, _MOST_SCORE_GROUPS))
    below = np.cumsum(counts) / counts.sum()
    ends = np.unique(abs(below[:, None] - np.arange(1, groups) / groups).argmin(axis=0))
    ends = ends[(below[ends] > 0) & (counts.nonzero()[0][-1] > ends)]
    edges = 1 / (1 + np.exp((1 - 2 * (ends + 1) / COUNTED_BINS) * _LOGIT_RANGE))
    shares = np.diff([0, *below[ends], 1])
    return {"edges": edges.tolist(), "shares": shares.round(6).tolist()}


@dataclass(frozen=True)
class Validation:
    """Holds the latest validation, which is open while it has pending workers."""

    iteration: int
    pending: Array | None = None
    sums: Array | None = None
    weights: Array | None = None
    """The weights in question are kept here if the workers are sent only some of them."""

    def with_answers(self, answers: Iterable[ValidationAnswer]) -> "Validation":
        assert self.pending is not None
        pending, sums = set(self.pending.tolist()), self.sums
        for answer in answers:
            if answer.iteration == self.iteration and pending.issuperset(answer.workers):
                own = add_up(answer.sums)  # An earlier release's sums end before the counts.
                sums = own if sums is None else own[: len(sums)] + sums
                pending -= set(answer.workers)
        return Validation(self.iteration, np.array(sorted(pending), np.int64), sums)

    def is_over(self, iteration: int, workers: int) -> bool:
        assert self.pending is not None
        is_overdue = iteration - self.iteration >= _LONGEST_WAIT_PER_WORKER * workers
        return is_overdue or not self.pending.size


@dataclass(frozen=True)
class Candidate:
    """Holds weights, and what their validation found."""

    weights: Array
    iteration: int
    metric: float
    """The metric is NaN if the rows lack a class."""
    rank: Array
    """A lower rank is better. The loss breaks ties, and decides where the metric is undefined."""
    rows: float
    absent: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """These workers' rows are missing from the figures."""
    is_outdated: bool = False
    """This is true if other workers answer now, so that these weights must be validated again."""
    scores: Array | None = None
    """For two classes, these are the rows' `score_counts`."""

    @classmethod
    def of(cls, weights: Array, validation: Validation, options: StopOptions) -> "Candidate":
        sums, absent = validation.sums, validation.pending
        assert sums is not None and absent is not None
        metric = cost = loss = float(sums[0] / sums[1])
        histogram, counts = np.split(sums[2:], [2 * SCORE_BINS * (options.metric != "loss")])
        if histogram.size:
            ranking = Ranking(*histogram.reshape(2, -1)[:, ::-1])
            is_auc = options.metric == "auc"
            metric = ranking.auc() if is_auc else ranking.catch_rate(options.review_rate)
            cost = -metric
        rank = np.array([np.nan_to_num(cost), loss])
        scores = counts if counts.any() else None
        return cls(
            weights, validation.iteration, metric, rank, float(sums[1]), absent, False, scores
        )


def keep_best(best: Candidate | None, latest: Candidate) -> Candidate:
    """Returns the better one, but compares only figures of the same rows, since some are easier."""
    if best is None:
        return latest
    if best.is_outdated:  # The latest validation was of the best weights again.
        return replace(latest, iteration=best.iteration)
    if not (np.array_equal(best.absent, latest.absent) and np.isclose(best.rows, latest.rows)):
        return replace(best, is_outdated=True)
    return latest if tuple(latest.rank) < tuple(best.rank) else best
