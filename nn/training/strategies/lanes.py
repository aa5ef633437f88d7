"""Each lane takes a round of steps on its shard, and the master averages the lanes of each bag.

The layers and their optimizer's state travel whole, in float32. Of an embedding, only the levels
that a round touches or validates do: each lane says beforehand which those are.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from guagua_py.wire import Array, Arrays
from nn.kernels.interface import TrainState
from nn.kernels.operations import Program
from nn.training.descent import PRIOR_SQUARES, Descent
from nn.training.job.lane import Lane
from nn.training.job.learner import Learner
from nn.training.job.messages import group_of, in_group, is_dense, marked
from nn.training.job.strategy import Contribution, Merged, TrainingWorker
from nn.training.strategies import TrainingMaster
from nn.training.strategies.parameter_averaging import outer_step


class _Worker(TrainingWorker):
    learner: Lane

    def work(self, weights: Array, shared: Arrays) -> Contribution:
        return self.work_together([self], weights, shared)[0]

    @classmethod
    def work_together(
        cls, workers: Sequence[Self], weights: Array, shared: Arrays
    ) -> list[Contribution]:
        train_states = {worker: worker._unpack(weights, shared) for worker in workers}
        Lane.train_all(
            {worker.learner: train_state for worker, train_state in train_states.items()}
        )
        return [worker._pack(one, bool(weights.size)) for worker, one in train_states.items()]

    @cached_property
    def _has_squares(self) -> Array:
        """Muon's layers use no squared gradients, which spares a quarter of a round's bytes."""
        program = self.learner.program
        marks = np.ones(program.dense_count, bool)
        for layer, _ in program.hidden_layers:
            marks[layer] = self.learner.descent.algorithm != "muon"
        return marks

    def _unpack(self, weights: Array, shared: Arrays) -> TrainState:
        lane, program = self.learner, self.learner.program
        given = group_of(str(lane.bag), shared)
        train_state = TrainState(
            np.zeros(program.weight_count, np.float32),
            group_of("state", given),
            level_squares=np.full(program.level_count, PRIOR_SQUARES, np.float32),
        )
        if "squares" in train_state.state:
            squares = np.zeros(program.dense_count, np.float32)
            squares[self._has_squares] = train_state.state["squares"]
            train_state.state["squares"] = squares
        if weights.size:  # The first round brings them all.
            train_state.weights[:] = weights.reshape(-1, program.weight_count)[lane.bag]
        else:
            train_state.weights[: program.dense_count] = given["weights"]
            _put_levels(program, train_state, given)
        return train_state

    def _pack(self, train_state: TrainState, is_first_round: bool) -> Contribution:
        lane, program = self.learner, self.learner.program
        sent = in_group("state", train_state.state)
        if "squares" in train_state.state:
            sent["state/squares"] = train_state.state["squares"][self._has_squares]
        sent["weights"] = train_state.weights[: program.dense_count]
        if train_state.average is not None:
            sent["average"] = train_state.average
        sent |= _take_levels(program, train_state, lane.levels_of(lane.iteration))
        sent |= {f"next/{place}": a for place, a in lane.levels_of(lane.iteration + 1).items()}
        if is_first_round:
            sent |= {f"validated/{place}": a for place, a in lane.validated_levels().items()}
        return Contribution(arrays=sent)


class Lanes(TrainingMaster):
    has_lanes = True

    def make_worker(self, learner: Learner) -> TrainingWorker:
        return _Worker(learner)

    def merge(
        self, descent: Descent, iteration: int, last: Merged, contributions: Sequence[Contribution]
    ) -> Merged:
        """Takes a contribution for each bag, which is the mean of its lanes."""
        program, dense = descent.program, descent.program.dense_count
        weights = last.weights.astype(np.float32).reshape(-1, program.weight_count)
        squares = np.empty((len(weights), program.level_count), np.float32)
        squares[:] = last.state.get("level_squares", PRIOR_SQUARES)
        shared, averages = Arrays(), []
        state = last.state | {"level_squares": squares}
        rate, momentum = self._options.outer_rate, descent.outer_momentum
        for bag, (own, lanes) in enumerate(zip(weights, contributions, strict=True)):
            mean = {name: array for name, array in lanes.arrays.items() if is_dense(name)}
            # After a single step there is no average, and this view stands for the new weights.
            averages.append(mean.pop("average", own[:dense]))
            if momentum or rate != 1:
                change, before = mean["weights"] - own[:dense], group_of(str(bag), state)
                step, after = outer_step(change, before, rate, momentum)
                mean["weights"], state = own[:dense] + step, state | in_group(str(bag), after)
            own[:dense] = mean["weights"]
            train_state = TrainState(own, {}, level_squares=squares[bag])
            _put_levels(program, train_state, lanes.arrays)
            averages.append(own[dense:])
            wanted = {place: lanes.arrays[f"next/{place}"] for place in program.embeddings}
            shared |= in_group(str(bag), mean | _take_levels(program, train_state, wanted))
        if program.embeddings and "validated" not in state:
            state["validated"] = _validated_weights(program, contributions)
        count = sum(one.workers for one in contributions)
        return Merged(
            weights.ravel(),
            state,
            shared,
            sends_weights=False,
            status={"workers": count, "accumulatedUpdates": count},
            average=np.concatenate(averages),
            validated=state.get("validated"),
        )


def _validated_weights(program: Program, bags: Sequence[Contribution]) -> Array:
    marks = np.arange(program.weight_count) < program.dense_count
    for place, table in program.embeddings.items():
        levels = marked(np.bitwise_or.reduce([bag.arrays[f"validated/{place}"] for bag in bags]))
        table.vectors(marks[program.dense_count :])[levels] = True
    return np.packbits(np.tile(marks, len(bags)))


def _take_levels(program: Program, train_state: TrainState, wanted: dict[int, Array]) -> Arrays:
    """Returns these levels of each embedding, with a row for each: its vector, then its squares."""
    arrays = {}
    for place, table in program.embeddings.items():
        arrays[f"levels/{place}"], levels = wanted[place], marked(wanted[place])
        vectors = table.vectors(train_state.weights[program.dense_count :]).take(levels, axis=0)
        squares = table.squares(train_state.level_squares)[levels]
        arrays[f"vectors/{place}"] = np.column_stack([vectors, squares])
    return arrays


def _put_levels(program: Program, train_state: TrainState, arrays: Arrays) -> None:
    for place, table in program.embeddings.items():
        levels, rows = marked(arrays[f"levels/{place}"]), arrays[f"vectors/{place}"]
        table.vectors(train_state.weights[program.dense_count :])[levels] = rows[:, :-1]
        table.squares(train_state.level_squares)[levels] = rows[:, -1]
