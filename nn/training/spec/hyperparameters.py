"""Chooses the training settings whose defaults depend on the data, once the rows are counted."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from nn.training.descent import OPTIMIZERS
from nn.training.spec.options import TrainingOptions

T = TypeVar("T")
WIDEST_LAYERS = 256, 64, 64
_FULL_BATCH_STEPS = 500
_ROWS_OF_ONE_SHARD, _MOST_SHARDS = 50_000, 64
# Rounds start short, when a model changes fastest, and grow so that they cost ever less.
_FIRST_ROUND, _LONGEST_ROUND, _LONGEST_AVERAGED_ROUND = 16, 128, 32
# The mean of several lanes has little noise, so momentum across rounds saves steps.
_OUTER_MOMENTUM = 0.5
_COLUMNS_OF_A_NARROW_TABLE, _MOST_PENALTY_FACTOR = 16, 16


class Schedule(NamedTuple):
    """Says how a strategy's rounds relate to steps."""

    steps_per_round: float = 1
    has_lanes: bool = False


@dataclass(frozen=True)
class Hyperparameters:
    iterations: int
    batch_size: int
    """A size of 0 means the full batch."""
    learning_rate: float
    dropout: float
    l1: float
    bags: int
    average: float
    validation_interval: int
    patience: int
    shards: int = 1
    first_round: int = 1
    """A lane's n-th round has n times so many steps, up to `longest_round`."""
    longest_round: int = 1
    outer_momentum: float = 0.0
    layers: Sequence[int] = ()
    """These are the hidden layers, unless a graph or an initial model brings its own."""
    penalises_all: bool = True
    """This is false for the default penalty, which only selects among the inputs."""
    activation: str = "relu"
    algorithms: Sequence[str] = ("adamw",)
    """The bags take these update rules in turn."""
    rate_schedule: str = "constant"

    def algorithm_of(self, bag: int) -> str:
        return self.algorithms[bag % len(self.algorithms)]

    def steps_after(self, iteration: int) -> int:
        """Counts the steps up to an iteration's end. Without lanes, each round counts as one."""
        growing = min(iteration - 1, self.longest_round // self.first_round)
        grown = (iteration - 1 - growing) * self.longest_round
        return self.first_round * growing * (growing + 1) // 2 + grown

    def steps_of(self, iteration: int) -> range:
        return range(self.steps_after(iteration - 1), self.steps_after(iteration))

    def steps_between(self, earlier: int, later: int) -> int:
        return self.steps_after(later) - self.steps_after(earlier)

    def decay_at(self, step: int) -> float:
        """Returns the running average's decay, which is low at first to forget the random start."""
        return min(self.average, step / (step + 4))


class _Defaults(NamedTuple):
    layers: Sequence[int]
    bags: int
    shard_batch: int
    """This is the most rows that a shard adds to a batch, up to a thousand batches in a pass."""
    steps: int
    learning_rate: float
    """This is AdamW's and Muon's. Each other update rule has its own."""
    dropout: float
    prior: float
    """The L1 penalty on the first layer is this over the rows."""
    decay: float
    """This is that of the running average, for each step."""
    activation: str = "relu"
    algorithms: Sequence[str] = "muon", "adamw", "adamw", "muon"
    """Muon finds more of a clear signal, and AdamW is misled less by noise. Their mean gains
    from both. In this order, each of two workers gets one of the slower Muon."""
    rate_schedule: str = "constant"


def _defaults(rows: int, columns: int, classes: int) -> _Defaults:
    """Returns the table's defaults, for every strategy and kernel."""
    prior = 0.5 if classes else 0.1  # An amount's errors are smaller.
    # The wider a table, the smaller the share of its columns that matter. More classes need more.
    width = columns / max(classes - 1, 1) / _COLUMNS_OF_A_NARROW_TABLE
    is_large = rows >= 4 * _ROWS_OF_ONE_SHARD
    prior *= min(max(width, 5 if is_large else 1), _MOST_PENALTY_FACTOR)
    if is_large:
        growth = rows / 1e6
        layers = [64 * min(max(round(3 * growth**0.25), 2), WIDEST_LAYERS[0] // 64), 64, 64]
        steps = round(1600 * min(growth, 16) ** 0.5)
        usual = _Defaults(layers, 1, 2048, steps, 0.01, 0.0, prior, 0.96)
        return usual._replace(activation="swish", algorithms=("muon",), rate_schedule="linear")
    if rows >= 10_000:
        return _Defaults([96 if classes > 2 else 64] * 3, 4, 1024, 4000, 0.004, 0.03, prior, 0.99)
    if classes:
        return _Defaults([64, 64], 4, 256, 2000, 0.004, 0.03, prior, 0.98)
    return _Defaults([64, 64], 4, 256, 2000, 0.005, 0.05, prior / 4, 0.98)


def choose_hyperparameters(
    options: TrainingOptions,
    rows: int,
    schedule: Schedule,
    classes: int = 2,
    noise: float = 1.0,
    columns: int = 1,
) -> Hyperparameters:
    """`rows` are those that train, and `noise` is an amount's variance in the network's units."""
    given, descent, usual = options.given, options.descent, _defaults(rows, columns, classes)
    shards = _or(given.shards if schedule.has_lanes else None, _usual_shards(rows))
    # Muon fits the noise of small batches, but a tiny table needs the steps.
    fewest_batches = 32 if rows < 2000 else 12
    usual_batch = max(min(rows // fewest_batches, shards * usual.shard_batch), rows // 1000, 32)
    batch_size = _or(given.batch_size, usual_batch)
    if is_full := batch_size == 0:  # Its steps are dear, and have no noise to average or to add to.
        usual = usual._replace(steps=_FULL_BATCH_STEPS, dropout=0.0, prior=0.0, decay=0.0)
    # Muon is dear where the master takes every step, and only lanes can give each bag its rule.
    algorithms = usual.algorithms if schedule.has_lanes else ("adamw",)
    algorithms = (given.algorithm,) if given.algorithm else algorithms
    rate = OPTIMIZERS[algorithms[0]].default_rate or usual.learning_rate
    if given.algorithm == "B":  # It steps by sums, which grow with the batch.
        rate /= max(batch_size or rows, 1)
    has_penalty = given.l1 is not None or descent.l2 > 0

    def rounds(steps: int) -> int:
        return math.ceil(steps / schedule.steps_per_round)

    steps_in_a_pass = 1 if is_full else math.ceil(rows / batch_size)
    steps = math.ceil(given.passes * steps_in_a_pass) if given.passes else usual.steps
    steps_between_validations = 1 if is_full else min(max(steps_in_a_pass, 10), 512)
    interval = _or(given.validation_interval, rounds(steps_between_validations))
    # Twelve validations of a large table would outlast its job.
    patience = min(max(rounds(150), 12 * interval), max(rounds(250), 3 * interval))
    hyper = Hyperparameters(
        iterations=_or(given.iterations, rounds(steps) + bool(given.passes)),
        batch_size=0 if batch_size >= rows else batch_size,
        learning_rate=_or(given.learning_rate, rate),
        dropout=_or(given.dropout, usual.dropout),
        l1=(given.l1 or 0.0) if has_penalty else usual.prior * noise / max(rows, 1000),
        bags=_or(given.bags, usual.bags),
        average=_or(given.average, usual.decay**schedule.steps_per_round),
        validation_interval=interval,
        patience=_or(given.patience, patience),
        shards=shards if schedule.has_lanes else 1,
        layers=_or(options.network.layers, usual.layers),
        penalises_all=has_penalty,
        activation=_or(given.activation, usual.activation),
        algorithms=algorithms,
        rate_schedule=_or(given.rate_schedule, usual.rate_schedule),
    )
    return _with_rounds(hyper, options, steps) if schedule.has_lanes else hyper


def _usual_shards(rows: int) -> int:
    """Doubles the shards as the rows grow fourfold, since each doubling costs further passes."""
    doublings = (max(1, rows // _ROWS_OF_ONE_SHARD).bit_length() - 1) // 2
    return min(1 << doublings, _MOST_SHARDS)


def _with_rounds(hyper: Hyperparameters, options: TrainingOptions, steps: int) -> Hyperparameters:
    """Gives lanes their rounds. If the user counts iterations, each stays a single step."""
    given = options.given
    if given.round_steps:
        hyper = replace(hyper, first_round=given.round_steps, longest_round=given.round_steps)
    elif not (given.iterations or options.stop.convergence_interval):
        longest = _LONGEST_ROUND if hyper.shards == 1 else _LONGEST_AVERAGED_ROUND
        longest = min(longest, given.validation_interval or longest, max(1, steps // 8))
        hyper = replace(hyper, first_round=min(_FIRST_ROUND, longest), longest_round=longest)
    # In short rounds, outer momentum would add to the update rule's own momentum.
    gains = hyper.shards > 1 and hyper.longest_round >= _FIRST_ROUND
    usual = _OUTER_MOMENTUM if gains else 0.0
    needed = 1 + bisect_left(range(1, steps + 2), steps, key=hyper.steps_after)
    return replace(
        hyper,
        iterations=_or(given.iterations, max(needed, 3)),  # Iteration 3 validates the first round.
        outer_momentum=_or(given.outer_momentum, usual),
    )


def _or(given: T | None, default: T) -> T:
    return default if given is None else given
