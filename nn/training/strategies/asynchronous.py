"""The master applies each gradient as it arrives, in a step that shrinks with its staleness.

A late gradient makes momentum overshoot. So the published weights lead the master's own, and a
gradient is computed near the point where it will be applied.
"""

from collections.abc import Sequence

import numpy as np

from guagua_py.updater import BoundedStalenessUpdater, CountingStorage, Update
from guagua_py.wire import Array, Arrays
from nn.training.descent import Descent
from nn.training.job.learner import Learner
from nn.training.job.strategy import Contribution, Merged, TrainingWorker
from nn.training.strategies import TrainingMaster

_FREE_STALENESS = 3
# Staler steps are smaller, so however many workers there are, the weights move about this many
# whole steps while one of them computes.
_STEPS_AHEAD = 2


class _Worker(TrainingWorker):
    def work(self, weights: Array, shared: Arrays) -> Contribution:
        return Contribution(self.learner.gradient(weights), shared)  # The version goes back.


class Asynchronous(TrainingMaster):
    is_asynchronous = True

    @property
    def steps_per_round(self) -> float:
        return 1 / self._options.workers

    def make_worker(self, learner: Learner) -> TrainingWorker:
        return _Worker(learner)

    def merge(
        self, descent: Descent, iteration: int, last: Merged, contributions: Sequence[Contribution]
    ) -> Merged:
        workers, state = self._options.workers, dict(last.state)
        lead = state.pop("lead", np.zeros(last.weights.size, np.float32))
        updater = BoundedStalenessUpdater(
            last.weights - lead,
            workers,
            CountingStorage(),
            max_staleness=self._options.max_staleness or 16 * workers,
            version=int(last.shared.get("version", 0)),
            free_staleness=_FREE_STALENESS,
        )
        for push in contributions:
            if not push.weight:  # A worker without rows must not make the others stale.
                continue
            reached, after = descent.step(updater.array, push.vector, push.weight, state, iteration)
            step = reached - updater.array
            if updater.update(Update(step, version=int(push.arrays.get("version", 0)))):
                state = _part_way(state, after, self.steps_per_round)
                lead = (min(workers - 1, _STEPS_AHEAD) * step).astype(np.float32)
        return Merged(
            updater.array + lead,
            state | {"lead": lead},
            {"version": np.array(updater.version)},
            status=updater.status() | {"version": updater.version},
        )


def _part_way(before: Arrays, after: Arrays, share: float) -> Arrays:
    """Moves the state by a push's share, so momentum spans as many rows as in a synchronous job."""
    return {
        name: np.asarray(before[name] + share * (value - before[name])) if name in before else value
        for name, value in after.items()
    }
