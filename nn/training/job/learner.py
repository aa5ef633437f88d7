"""Computes gradients, steps and validations on a worker's rows, spread over its threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from guagua_py.config import Settings
from guagua_py.keys import CORES
from guagua_py.passes import map_ahead
from guagua_py.wire import Array, Arrays
from nn.data.sampling import seed_of, shuffled
from nn.kernels import Kernel, Rows
from nn.kernels.fused import FusedKernel
from nn.model.scorer import mean_outputs
from nn.training.exact_sums import ExactSum, Grid, add_up
from nn.training.job.shard import TRAIN, UNIT_ROWS, VALIDATE, Shard, in_calls
from nn.training.job.validation_sums import ValidationSums
from nn.training.spec.options import TrainingOptions
from nn.training.spec.training_spec import TrainingSpec

T = TypeVar("T")
_BATCH_UNIT_ROWS = 1024
_STEPS_AT_ONCE = 64
_DRAWS_AT_ONCE = 8192


def count_terms(spec: TrainingSpec) -> int:
    """Returns a bound on the terms in any sum that the workers of a job make together."""
    units = sum(rows // UNIT_ROWS + 1 for part in spec.rows.values() for rows in part)
    units *= 1 + spec.learns_held_out
    pieces = len(spec.rows["train"]) + _draws(spec) // _BATCH_UNIT_ROWS
    return spec.bags * max(units, pieces)


def rows_in_a_term(spec: TrainingSpec) -> int:
    return min(UNIT_ROWS, spec.hyper.batch_size or sum(spec.rows.get("train", ())))


def count_threads(options: TrainingOptions) -> int:
    """Returns a worker's threads. A launcher states its share of cores in `OMP_NUM_THREADS`."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    share = max(1, int(stated) if stated.isdecimal() else CORES // options.workers)
    # With threads to spare, a slow worker gets the cores of those that wait for it. But the other
    # cores of a cluster's machine belong to other jobs.
    default = share if options.launcher == "spark" else max(share, min(2 * share, CORES))
    return options.threads or default


def _draws(spec: TrainingSpec) -> int:
    """Returns how many rows a batch draws, which includes those that do not train."""
    return round(spec.hyper.batch_size / spec.training_share)


class Learner:
    """Computes for a strategy, and adds up a round's work in `loss`, `weight` and `rows`."""

    def __init__(
        self,
        settings: Settings,
        options: TrainingOptions,
        spec: TrainingSpec,
        shards: Sequence[Shard],
        number: int,
        kernel: Kernel,
    ) -> None:
        precision = shards[0].table.dtype.name
        self.number, self.settings = number, settings
        self.descent = spec.descent(options, precision)
        self._options, self._spec, self._shards = options, spec, shards
        self._kernel = kernel
        self._threads = count_threads(options)
        self._pool = ThreadPoolExecutor(self._threads)
        self._drawn: dict[int, tuple[int, Array]] = {}
        self.begin(1, None)
        self.take_held_out(None)

    def begin(self, iteration: int, grid: Grid | None) -> None:
        self.iteration, self._grid = iteration, grid
        self.loss = self.weight = self.peak = 0.0
        self.rows = 0
        self.levels: Array | None = None
        """On a grid of several levels, this holds each one's gradient, loss and weight."""

    def take_held_out(self, steps: int | None) -> None:
        """Trains on the validation rows too from now on, unless `steps` is None."""
        self._last_steps = steps
        self._training = self._shards[0] if steps is None else self._whole

    @cached_property
    def _whole(self) -> Shard:
        return self._shards[0].with_held_out()

    def gradient(self, weights: Array, step: int | None = None) -> Array:
        """Returns the downhill sum over this worker's share of a step's batch."""
        step = self.iteration - 2 if step is None else step
        bags, sums = weights.reshape(self._spec.bags, -1), []
        for bag, prepared in enumerate(map(self._kernel.prepare, bags)):
            units = self._units(bag, step)
            compute = partial(self._kernel.gradients, prepared, seed=self._seed(bag, step))
            calls = in_calls(units, bags.shape[1], self._threads)
            sums.append(self._add_up(bags.shape[1] + 2, compute, calls))
            self.rows += sum(len(rows.index) for rows in units) * (bag == 0)
        levels = sums[0]
        if len(sums) > 1:
            levels = np.hstack([*(one[:, :-2] for one in sums), add_up(s[:, -2:] for s in sums)])
        if len(levels) > 1:
            self.levels = levels if self.levels is None else self.levels + levels
        total = add_up(levels)
        self.loss += float(total[-2])
        self.weight += float(total[-1])
        return total[:-2]

    def descend(
        self, weights: Array, state: Arrays, step: int | None = None, steps: int = 1
    ) -> tuple[Array, Arrays]:
        """Returns the weights and the optimizer's state after steps on this worker's rows alone.

        Small steps loop in C, since a return to Python would cost more than each of them.
        """
        first = self.iteration - 2 if step is None else step
        rule, kernel = self.descent.fused_rule(self.iteration), self._kernel
        if rule and isinstance(kernel, FusedKernel) and self._takes_small_steps():
            for start in range(first, first + steps, _STEPS_AT_ONCE):
                some = range(start, min(start + _STEPS_AT_ONCE, first + steps))
                batches = [(self._batch(0, at), self._seed(0, at)) for at in some]
                weights, state, (loss, weight) = kernel.descend(weights, state, rule, batches)
                self.loss, self.weight = self.loss + float(loss), self.weight + float(weight)
                self.rows += sum(len(rows.index) for rows, _ in batches)
            return weights, state
        for step in range(first, first + steps):
            before = self.weight
            gradient = self.gradient(weights, step)
            rows = (self.weight - before) / self._spec.bags
            weights, state = self.descent.step(weights, gradient, rows, state, self.iteration)
        return weights, state

    def validate(self, weights: Array) -> Array:
        """Returns the `ValidationSums` of our rows, with a row for each level of the grid."""
        spec, sums = self._spec, ValidationSums(self._spec)
        bags = [self._kernel.prepare(bag) for bag in weights.reshape(spec.bags, -1)]

        def compute(rows: Rows) -> Array:
            with np.errstate(all="ignore"):
                outputs = mean_outputs(spec.program, self._kernel, bags, rows)
                # Only the targets and the weight are needed, not the features before them.
                tail = rows.table[rows.index, len(spec.encoder.steps) :].astype(np.float64)
                return sums.of(tail, outputs)[np.newaxis]

        units = (rows for shard in self._shards for rows in shard.units[VALIDATE])
        return self._add_up(sums.size, compute, units)

    def _takes_small_steps(self) -> bool:
        """Tells whether a loop in C suits the steps. Larger ones gain more from threads."""
        share = self._spec.hyper.batch_size / self._options.workers
        is_plain = self._spec.bags == 1 and not self._spec.program.embeddings
        return 0 < share <= _BATCH_UNIT_ROWS and is_plain

    def _seed(self, bag: int, step: int) -> int:
        return seed_of(self._options.seed, "dropout", bag, step) % 2**32

    def _batch(self, bag: int, step: int) -> Rows:
        """Returns this worker's part of a batch that all workers draw from the whole table.

        A batch is a slice of a keyed permutation, so any worker can compute it with no state.
        """
        shard, count = self._training, _draws(self._spec)
        steps = max(1, _DRAWS_AT_ONCE // count)  # A short draw costs nearly as much as a long one.
        group, place = divmod(step, steps)
        if self._drawn.get(bag, (None,))[0] != group:
            seed = seed_of(self._options.seed, "batches", bag)
            total, size = sum(self._spec.rows["train"]), steps * count
            self._drawn[bag] = group, shuffled(seed, total, group * size, size).reshape(steps, -1)
        places = shard.training_rows(self._drawn[bag][1][place])
        return Rows(shard.table, np.sort(places), shard.first_number)

    def _units(self, bag: int, step: int) -> list[Rows]:
        if not self._spec.hyper.batch_size:
            return self._training.units[TRAIN]
        batch = self._batch(bag, step)
        return [
            replace(batch, index=batch.index[start : start + _BATCH_UNIT_ROWS])
            for start in range(0, len(batch.index), _BATCH_UNIT_ROWS)
        ]

    def _add_up(self, size: int, compute: Callable[[T], Array], tasks: Iterator[T]) -> Array:
        total = ExactSum(size, self._grid)
        for terms in self._in_parallel(compute, tasks):
            total.add(terms)
        self.peak = max(self.peak, total.peak)
        return total.levels

    def _in_parallel(self, compute: Callable[[T], Array], tasks: Iterator[T]) -> Iterator[Array]:
        first = list(islice(tasks, 2))
        if self._threads == 1 or len(first) < 2:
            return map(compute, chain(first, tasks))
        return map_ahead(self._pool, compute, chain(first, tasks), 2 * self._threads)
