"""Trains one bag on one shard for a round. The result does not depend on the worker."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np

from guagua_py.config import Settings
from guagua_py.wire import Array
from nn.data.sampling import seed_of, shuffled
from nn.kernels import Kernel, Rows
from nn.kernels.fused import FusedKernel
from nn.kernels.interface import AdamRule, BatchStep, LaneRound, TrainsLanes, TrainState
from nn.training.descent import VECTOR_RATE, step_vectors
from nn.training.job.learner import Learner
from nn.training.job.shard import TRAIN, VALIDATE, Shard
from nn.training.spec.options import TrainingOptions
from nn.training.spec.training_spec import TrainingSpec

_ROWS_AT_ONCE = 1 << 18
_STEPS_BETWEEN_SAMPLES = 4  # Neighbouring steps are so alike that the average can skip them.


def _shares(numbers: range, decay_at: Callable[[int], float]) -> Iterator[float]:
    """Yields each step's share of a running average that covers these steps alone."""
    since_start = since_sample = 1.0
    for number in numbers:
        since_sample *= decay_at(number)
        if (numbers[-1] - number) % _STEPS_BETWEEN_SAMPLES:
            yield 0
            continue
        since_start *= since_sample
        yield (1 - since_sample) / (1 - since_start)
        since_sample = 1.0


class Lane(Learner):
    def __init__(
        self,
        settings: Settings,
        options: TrainingOptions,
        spec: TrainingSpec,
        shards: Sequence[Shard],
        number: int,
        kernel: Kernel,
    ) -> None:
        """A worker spends its threads on several lanes at once, and they share its kernel."""
        super().__init__(settings, replace(options, threads=1), spec, shards, number, kernel)
        self.program, self.bag = spec.program, spec.bag_and_shard(number)[0]
        self.descent = spec.descent(options, self.descent.precision, self.bag)
        self._levels: tuple[object, dict[int, Array]] = None, {}
        self._batch_seed = seed_of(options.seed, "batches", number)

    @property
    def _index(self) -> Array:
        return self._training.indexes[TRAIN]

    @property
    def _batch_size(self) -> int:
        if not (self._spec.hyper.batch_size and len(self._index)):
            return len(self._index)
        share = len(self._training.table) / sum(self._spec.rows["train"])
        return max(1, round(self._spec.hyper.batch_size * share))

    @staticmethod
    def train_all(train_states: Mapping["Lane", TrainState]) -> None:
        """Trains lanes that share a kernel, and all at once if that kernel can."""
        first = next(iter(train_states))
        kernel, spec = first._kernel, first._spec
        by_rule: dict[AdamRule, dict[Lane, LaneRound]] = defaultdict(dict)
        for lane, train_state in train_states.items():
            if not ((rule := lane.descent.fused_rule(2)) and isinstance(kernel, TrainsLanes)):
                lane.train(train_state)
            elif (own := lane._round(train_state)).batch_size:
                by_rule[rule][lane] = own
        usual_batch = (spec.hyper.batch_size or sum(spec.rows["train"])) / spec.hyper.shards
        for rule, rounds in by_rule.items():
            assert isinstance(kernel, TrainsLanes)
            totals = kernel.train_lanes(list(rounds.values()), rule, spec.lanes, usual_batch)
            for (lane, own), sums in zip(rounds.items(), totals, strict=True):
                lane.loss, lane.weight = sums.tolist()
                lane.rows = len(own.steps) * own.batch_size

    def train(self, train_state: TrainState) -> None:
        """Takes this round's steps, and leaves the average of their weights if one is wanted."""
        numbers, shares = self._start(train_state)
        for some, batches in self._batches(numbers):
            steps = list(map(self._step, some, batches, shares))
            self._take(train_state, steps, some)
            self.rows += batches.size

    def levels_of(self, iteration: int) -> dict[int, Array]:
        """Returns, by each embedding's place, a bit for each level that an iteration touches."""
        key = iteration, self._training.trained
        if self.program.embeddings and self._levels[0] != key:
            drawn = self._batches(self._spec.hyper.steps_of(iteration))
            table = self._shards[0].table
            self._levels = key, self._levels_in(Rows(table, index) for _, index in drawn)
        return self._levels[1]

    def validated_levels(self) -> dict[int, Array]:
        return self._levels_in(rows for shard in self._shards for rows in shard.units[VALIDATE])

    def _start(self, train_state: TrainState) -> tuple[range, Iterator[float]]:
        """Starts the round's average, and returns the steps' numbers and their shares in it."""
        hyper = self._spec.hyper
        numbers = hyper.steps_of(self.iteration)[: self._last_steps]
        if hyper.average and len(numbers) > 1:
            train_state.average = train_state.weights[: self.program.dense_count].copy()
        return numbers, _shares(numbers, hyper.decay_at)

    def _round(self, train_state: TrainState) -> LaneRound:
        numbers, shares = self._start(train_state)
        steps = list(map(self._step, numbers, repeat(self._index), shares))
        return LaneRound(
            self.number - 1, train_state, steps, numbers[0], self._batch_size, self._batch_seed
        )

    def _levels_in(self, parts: Iterable[Rows]) -> dict[int, Array]:
        tables = self.program.embeddings
        seen = {place: np.zeros(table.levels, bool) for place, table in tables.items()}
        for rows in parts:
            for place, table in tables.items():
                seen[place][rows.table[rows.index, table.column].astype(int)] = True
        return {place: np.packbits(marks) for place, marks in seen.items()}

    def _batches(self, numbers: range) -> Iterator[tuple[range, Array]]:
        """Yields some steps' numbers at a time, with a line of the shard's rows for each."""
        size, seed = self._batch_size, self._batch_seed
        count = max(1, _ROWS_AT_ONCE // max(size, 1))
        for start in range(0, len(numbers) * bool(size), count):
            some = numbers[start : start + count]
            drawn = shuffled(seed, len(self._index), some[0] * size, len(some) * size)
            yield some, self._index[drawn].reshape(len(some), size)

    def _step(self, number: int, batch: Array, share: float) -> BatchStep:
        rate, seed = self.descent.rate(number + 2), self._seed(self.number, number)
        vector_rate = VECTOR_RATE * rate / self.descent.learning_rate
        return BatchStep(Rows(self._shards[0].table, batch), seed, rate, vector_rate, share)

    def _take(self, train_state: TrainState, steps: Sequence[BatchStep], numbers: range) -> None:
        if (rule := self.descent.fused_rule(2)) and isinstance(self._kernel, FusedKernel):
            loss, weight = self._kernel.train(train_state, rule, steps)
        else:
            with np.errstate(all="ignore"):  # The master checks what comes out.
                pairs = zip(steps, numbers, strict=True)
                loss, weight = np.sum(
                    [self._take_one(train_state, *pair) for pair in pairs], axis=0
                )
        self.loss, self.weight = self.loss + float(loss), self.weight + float(weight)

    def _take_one(self, train_state: TrainState, step: BatchStep, number: int) -> Array:
        """Serves every graph and update rule, and is the reference for the loop in C."""
        kernel, dense = self._kernel, train_state.weights[: self.program.dense_count]
        (sums,) = kernel.gradients(kernel.prepare(train_state.weights), [step.rows], step.seed)
        if weight := float(sums[-1]):
            gradient = sums[: dense.size]
            dense[:], train_state.state = self.descent.step(
                dense, gradient, weight, train_state.state, number + 2
            )
            scaled = sums[:-2] * (len(step.rows.index) / weight)
            step_vectors(self.program, train_state, scaled, step.vector_rate)
        if train_state.average is not None and step.share:
            train_state.average += np.float32(step.share) * (dense - train_state.average)
        return sums[-2:].copy()
