"""Holds what the master carries from one iteration to the next, and stores it as named arrays.

One set of weights is validated until every worker has answered. Under a synchronous strategy that
takes one iteration. Otherwise answers trickle in, and those of a worker that is gone are given up.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from guagua_py.api import Step
from guagua_py.wire import Array, Arrays
from nn.kernels.functions import TINY
from nn.params import NNParams
from nn.training.exact_sums import add_up
from nn.training.job.messages import ValidationAnswer, group_of, in_group
from nn.training.job.validation_sums import Found
from nn.training.spec.options import StopOptions

_LONGEST_WAIT_PER_WORKER = 20  # iterations

MAX_HISTORY = 256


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
                own = add_up(answer.sums)  # An earlier release's sums are shorter.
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
    def of(
        cls,
        weights: Array,
        validation: Validation,
        found: Found,
        options: StopOptions,
        in_time: bool,
    ) -> "Candidate":
        """In time, it ranks by skill at the validation rows' base rate, which may have moved."""
        sums, absent = validation.sums, validation.pending
        assert sums is not None and absent is not None
        metric = cost = loss = float(sums[0] / sums[1])
        if (ranking := found.ranking) and options.metric != "loss":
            is_auc = options.metric == "auc"
            metric = ranking.auc() if is_auc else ranking.catch_rate(options.review_rate)
            cost = -metric
        elif in_time and math.isfinite(found.skill):
            ratio = max(found.base_loss, TINY) / max(loss, TINY)
            gain = found.base_loss - loss if ranking else math.log(ratio) / 2
            cost = -max(found.skill, gain * found.figures["rows"])
        rank, rows = np.array([np.nan_to_num(cost), loss]), float(sums[1])
        return cls(weights, validation.iteration, metric, rank, rows, absent, False, found.scores)


def keep_best(best: Candidate | None, latest: Candidate) -> Candidate:
    """Returns the better one, but compares only figures of the same rows, since some are easier."""
    if best is None:
        return latest
    if best.is_outdated:  # The latest validation was of the best weights again.
        return replace(latest, iteration=best.iteration)
    if not (np.array_equal(best.absent, latest.absent) and np.isclose(best.rows, latest.rows)):
        return replace(best, is_outdated=True)
    return latest if tuple(latest.rank) < tuple(best.rank) else best


@dataclass(frozen=True)
class Scale:
    """Holds the sizes from which the grid for exact sums is chosen."""

    peak: float
    typical_weight: float = math.inf


@dataclass(frozen=True)
class LossHistory:
    """Keeps every n-th validation, where n doubles whenever there are too many."""

    rows: Array = field(default_factory=lambda: np.empty((0, 3)))
    """Each row holds the iteration, the training error, and the validation error or -1."""
    counts: Array = field(default_factory=lambda: np.array([0, 1]))
    """These are the number of validations so far, and n."""

    def extended(self, row: list[float]) -> "LossHistory":
        seen, stride = self.counts
        rows = self.rows if seen % stride else np.vstack([self.rows, row])
        if len(rows) > MAX_HISTORY:
            rows, stride = rows[::2], 2 * stride
        return LossHistory(rows, np.array([seen + 1, stride]))

    def to_json(self) -> list[list[float | None]]:
        rows = self.rows.tolist()
        return [[int(at), train, None if test < 0 else test] for at, train, test in rows]


@dataclass(frozen=True)
class ErrorWindow:
    """Applies Horn's rule, which stops a job when a window's mean training error has risen."""

    sums: Array = field(default_factory=lambda: np.array([0, 0, np.inf]))
    """These are this window's total and count, and the last window's mean."""

    def extended(self, error: float, length: int) -> tuple["ErrorWindow", bool]:
        """Returns the next state, and whether the error has risen."""
        total, count, before = self.sums + np.array([error, 1, 0])
        if count < length:
            return ErrorWindow(np.array([total, count, before])), False
        return ErrorWindow(np.array([0, 0, total / count])), bool(total / count > before)


@dataclass(frozen=True)
class Finish:
    """Counts the last steps of a job in time, in which the held-out rows train too."""

    steps: int
    taken: int = 0


@dataclass
class MasterState:
    weights: Array
    scale: Scale
    strategy: Arrays = field(default_factory=dict)
    average: Array | None = None
    validation: Validation | None = None
    best: Candidate | None = None
    history: LossHistory = field(default_factory=LossHistory)
    window: ErrorWindow | None = None
    finish: Finish | None = None
    seconds: float | None = None
    """The training time so far is counted only under a time limit."""

    @property
    def averaged_weights(self) -> Array:
        return self.weights if self.average is None else self.average

    def to_arrays(self, result: NNParams) -> Arrays:
        """Returns the state under its stored names, without weights that `result` has whole."""
        values: dict[str, Any] = in_group("strategy", self.strategy) | {
            "current/weights": None if result.weights.size else self.weights,
            "average/weights": self.average,
            "time/spent": self.seconds,
        }
        for group, (name, _) in _PARTS.items():
            if part := getattr(self, name):
                values |= in_group(group, vars(part))
        return {name: np.asarray(value) for name, value in values.items() if value is not None}

    @classmethod
    def from_step(cls, step: Step[NNParams]) -> Self:
        arrays = step.state
        values: dict[str, Any] = {name: a if a.ndim else a.item() for name, a in arrays.items()}
        parts = {
            name: kind(**stored)
            for group, (name, kind) in _PARTS.items()
            if (stored := group_of(group, values))
        }
        return cls(
            weights=arrays.get("current/weights", step.result.weights),
            strategy=group_of("strategy", arrays),
            average=arrays.get("average/weights"),
            seconds=values.get("time/spent"),
            **parts,
        )


_PARTS: dict[str, tuple[str, Any]] = {
    "sums": ("scale", Scale),
    "validation": ("validation", Validation),
    "best": ("best", Candidate),
    "history": ("history", LossHistory),
    "window": ("window", ErrorWindow),
    "finish": ("finish", Finish),
}
