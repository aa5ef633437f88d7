"""Workers send only the signs of the steps that have added up past a threshold.

The master passes those on in place of the weights, and every worker applies them to its copy.
"""

from collections.abc import Sequence

import numpy as np

from guagua_py.updater import CountingStorage, SynchronousUpdater
from guagua_py.wire import Array, Arrays
from nn.training.descent import Descent
from nn.training.job.learner import Learner
from nn.training.job.strategy import Contribution, Merged, TrainingWorker
from nn.training.strategies import TrainingMaster

_RESIDUAL_LIMIT = 5  # In thresholds, as in DL4J.
_MOST_ADAPTATION = 1.25


def _decode(codes: Array, threshold: float, size: int) -> Array:
    """Returns the steps that the codes stand for. A code is a signed index, counted from 1."""
    change = np.zeros(size)
    change[abs(codes) - 1] = np.sign(codes) * threshold
    return change


def _apply(updater: SynchronousUpdater, shared: Arrays) -> None:
    """Applies the messages in order, which keeps every copy equal to the master's weights."""
    messages = np.split(shared["codes"], shared["ends"])
    for codes, threshold in zip(messages, shared["thresholds"], strict=False):
        updater.update(_decode(codes, threshold, updater.array.size))


class _Worker(TrainingWorker):
    def __init__(self, learner: Learner, fraction: float) -> None:
        super().__init__(learner)
        self._fraction = fraction
        self._weights = self._residual = np.empty(0)
        self._state: Arrays = {}
        self._threshold, self._iteration = 0.0, 0

    def work(self, weights: Array, shared: Arrays) -> Contribution:
        iteration = self.learner.iteration
        if weights.size:
            self._weights, self._iteration = weights.copy(), iteration
        elif iteration == self._iteration + 1 and self._weights.size:
            _apply(SynchronousUpdater(self._weights, storage=CountingStorage()), shared)
            self._iteration = iteration
        if iteration != self._iteration:
            return Contribution()  # We missed a round, and this asks for the weights.
        reached, self._state = self.learner.descend(self._weights, self._state)
        self._residual = reached - self._weights + (self._residual if self._residual.size else 0)
        return Contribution(arrays=self._encode())

    def _encode(self) -> Arrays:
        residual, fraction = self._residual, self._fraction
        sizes = abs(residual)
        threshold = self._threshold or float(np.quantile(sizes, 1 - fraction) or sizes.max())
        places = np.flatnonzero((sizes >= threshold) & (sizes > 0))
        codes = ((places + 1) * np.sign(residual[places])).astype(np.int32)
        residual -= _decode(codes, threshold, residual.size)
        if threshold:
            limit = _RESIDUAL_LIMIT * threshold
            np.clip(residual, -limit, limit, out=residual)
        surplus = (len(codes) + 1) / (fraction * residual.size + 1)
        adaptation = np.clip(surplus**0.1, 1 / _MOST_ADAPTATION, _MOST_ADAPTATION)
        self._threshold = threshold * float(adaptation)
        return {"codes": codes, "threshold": np.array(threshold)}


class GradientSharing(TrainingMaster):
    def make_worker(self, learner: Learner) -> TrainingWorker:
        return _Worker(learner, self._options.shared_fraction)

    def merge(
        self, descent: Descent, iteration: int, last: Merged, contributions: Sequence[Contribution]
    ) -> Merged:
        workers = self._options.workers
        sent = [one.arrays for one in contributions if one.arrays]
        shared = {
            "codes": np.concatenate([np.empty(0, np.int32), *(arrays["codes"] for arrays in sent)]),
            "ends": np.cumsum([len(arrays["codes"]) for arrays in sent], dtype=np.int64),
            # A mean where DL4J sums, so that the learning rate does not grow with the workers.
            "thresholds": np.array([arrays["threshold"] / workers for arrays in sent]),
        }
        updater = SynchronousUpdater(last.weights.copy(), workers, CountingStorage())
        _apply(updater, shared)
        return Merged(updater.array, {}, shared, not updater.should_replicate, updater.status())
