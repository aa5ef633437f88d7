"""The master applies each gradient as it arrives, in a step that shrinks with its staleness."""

from collections.abc import Sequence

import numpy as np

from guagua_py.updater import BoundedStalenessUpdater, CountingStorage, Update
from guagua_py.wire import Array, Arrays
from nn.training.descent import Descent
from nn.training.learner import Learner
from nn.training.strategies.base import Contribution, Merged, TrainingMaster, TrainingWorker


class _Worker(TrainingWorker):
    def work(self, weights: Array, shared: Arrays) -> Contribution:
        return Contribution(self.learner.gradient(weights), shared)  # The version goes back.


class Asynchronous(TrainingMaster):
    is_asynchronous = True

    @property
    def steps_per_round(self) -> float:
        return 1 / self.settings["worker.number"]

    def make_worker(self, learner: Learner) -> TrainingWorker:
        return _Worker(learner)

    def merge(
        self, descent: Descent, iteration: int, last: Merged, contributions: Sequence[Contribution]
    ) -> Merged:
        workers, state = self.settings["worker.number"], last.state
        bound = self.settings["nn.async.max.staleness"] or 16 * workers
        version = int(last.shared.get("version", 0))
        updater = BoundedStalenessUpdater(
            last.weights.copy(), workers, CountingStorage(), bound, version
        )
        for push in contributions:
            reached, after = descent.step(updater.array, push.vector, push.weight, state, iteration)
            if updater.update(
                Update(reached - updater.array, version=int(push.arrays.get("version", 0)))
            ):
                state = after
        status = updater.status() | {"version": updater.version}
        return Merged(updater.array, state, {"version": np.array(updater.version)}, status=status)
