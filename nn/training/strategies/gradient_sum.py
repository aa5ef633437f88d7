"""Workers send gradients, and the master takes one step with their sum."""

from collections.abc import Sequence

from guagua_py.wire import Array, Arrays
from nn.training.descent import Descent
from nn.training.exact_sums import add_up
from nn.training.job.learner import Learner
from nn.training.job.strategy import Contribution, Merged, TrainingWorker
from nn.training.strategies import TrainingMaster


class _Worker(TrainingWorker):
    def work(self, weights: Array, shared: Arrays) -> Contribution:
        return Contribution(self.learner.gradient(weights))


class GradientSum(TrainingMaster):
    adds_up = True

    def make_worker(self, learner: Learner) -> TrainingWorker:
        return _Worker(learner)

    def merge(
        self, descent: Descent, iteration: int, last: Merged, contributions: Sequence[Contribution]
    ) -> Merged:
        gradient = add_up(one.vector for one in contributions)
        rows = sum(one.weight for one in contributions)
        weights, state = descent.step(last.weights, gradient, rows, last.state, iteration)
        return Merged(weights, state, status=self._status(contributions))
