"""Workers take several steps of their own, and the master averages where they arrive."""

from collections.abc import Sequence

from guagua_py.wire import Array, Arrays
from nn.training.descent import Descent
from nn.training.exact_sums import add_up
from nn.training.job.learner import Learner
from nn.training.job.strategy import Contribution, Merged, TrainingWorker
from nn.training.strategies import StrategyOptions, TrainingMaster

_STEPS = 16


def outer_step(change: Array, state: Arrays, rate: float, momentum: float) -> tuple[Array, Arrays]:
    """Returns Nesterov's step for a round's mean change, and the next state."""
    if not momentum:
        return rate * change, {}
    velocity = momentum * state.get("velocity", 0) + change
    return rate * (change + momentum * velocity), {"velocity": velocity}


class _Worker(TrainingWorker):
    def __init__(self, learner: Learner, options: StrategyOptions) -> None:
        super().__init__(learner)
        self._steps = options.local_steps or _STEPS
        self._prefix = f"{learner.number}/" if options.local_state == "kept" else ""

    def work(self, weights: Array, shared: Arrays) -> Contribution:
        """Takes the round's steps. Its state goes through the master, so a restart loses none."""
        prefix, first_step = self._prefix, (self.learner.iteration - 2) * self._steps
        state = {
            name.removeprefix(prefix): a for name, a in shared.items() if name.startswith(prefix)
        }
        reached, state = self.learner.descend(weights, state, first_step, self._steps)
        return Contribution(reached - weights, {prefix + name: a for name, a in state.items()})


class ParameterAveraging(TrainingMaster):
    @property
    def steps_per_round(self) -> float:
        return self._options.local_steps or _STEPS

    def make_worker(self, learner: Learner) -> TrainingWorker:
        return _Worker(learner, self._options)

    def merge(
        self, descent: Descent, iteration: int, last: Merged, contributions: Sequence[Contribution]
    ) -> Merged:
        if not (rows := sum(one.weight for one in contributions)):
            return last
        change = add_up(one.vector * (one.weight / rows) for one in contributions)
        rate, momentum = self._options.outer_rate, self._options.outer_momentum or 0.0
        step, state = outer_step(change, last.state, rate, momentum)
        weights = last.weights + step
        shared = self._optimizer_state(last, contributions, rows)
        return Merged(weights, state, shared, status=self._status(contributions))

    def _optimizer_state(
        self, last: Merged, contributions: Sequence[Contribution], rows: float
    ) -> Arrays:
        if self._options.local_state == "kept":
            return last.shared | {
                name: a for one in contributions for name, a in one.arrays.items()
            }
        average: Arrays = {}
        for one in contributions:
            for name, array in one.arrays.items():
                average[name] = average.get(name, 0) + array * (one.weight / rows)
        return average
