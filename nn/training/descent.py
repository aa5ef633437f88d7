"""Takes a step of descent: an update rule, with penalties, clipping and a rate schedule.

Gradients point downhill. Java's four rules take the sum over the rows; the others take the mean.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from guagua_py.wire import Array, Arrays
from nn.kernels import KernelOptions, uses_c
from nn.kernels.functions import direction
from nn.kernels.interface import AdamRule, TrainState, step_adam
from nn.kernels.operations import Program
from nn.model.compiler import with_signs

VECTOR_RATE = 0.05
PRIOR_SQUARES = 1.0
"""Each level's sum starts here, so that a level of few rows moves little."""

_FINAL_SHARE = 0.01


@dataclass(frozen=True)
class Optimizer:
    """Does plain gradient descent. The other rules derive from it."""

    momentum: float
    decay: float
    program: Program | None = None

    usual_momentum: ClassVar[float] = 0.9
    default_rate: ClassVar[float | None] = 0.1
    takes_sums: ClassVar[bool] = False

    def step(
        self, weights: Array, gradient: Array, state: Arrays, rate: float, rows: float
    ) -> tuple[Array, Arrays]:
        """Returns the change to the weights and the next state. The first state is empty."""
        return rate * gradient, {}


def _stored(state: Arrays, name: str, like: Array, start: float = 0.0) -> Array:
    return state[name] if name in state else np.full_like(like, start)


class Backpropagation(Optimizer):
    takes_sums = True


class Manhattan(Optimizer):
    default_rate = 0.001
    takes_sums = True

    def step(
        self, weights: Array, gradient: Array, state: Arrays, rate: float, rows: float
    ) -> tuple[Array, Arrays]:
        return np.where(abs(gradient) < 1e-17, 0, rate * np.sign(gradient)), {}


class Quickprop(Optimizer):
    """As in Encog, the rate limits a step's growth and does not scale the first step."""

    takes_sums = True

    def step(
        self, weights: Array, gradient: Array, state: Arrays, rate: float, rows: float
    ) -> tuple[Array, Arrays]:
        last = _stored(state, "step", gradient)
        epsilon = state.get("epsilon", np.array(0.35 / rows))
        slope, before = -gradient + 0.0001 * weights, -_stored(state, "gradient", gradient)
        bound = rate / (1 + rate) * before
        # Java divides by zero where the two slopes are equal; the limited step stands in there.
        limited = (
            ((last < 0) & (slope >= bound)) | ((last > 0) & (slope <= bound)) | (slope == before)
        )
        parabola = last * slope / np.where(limited, 1, before - slope)
        descends = (last == 0) | (np.sign(slope) * np.sign(last) < 0)
        step = np.where(descends, -epsilon * slope, 0) + np.where(limited, rate * last, parabola)
        return step, {"step": step, "gradient": gradient, "epsilon": epsilon}


class Resilient(Optimizer):
    takes_sums = True

    def step(
        self, weights: Array, gradient: Array, state: Arrays, rate: float, rows: float
    ) -> tuple[Array, Arrays]:
        def sign(values: Array) -> Array:
            return np.where(abs(values) < 1e-13, 0, np.sign(values))

        turn = sign(gradient * _stored(state, "gradient", gradient))
        size = _stored(state, "size", gradient, 0.1)
        size = np.select(
            [turn > 0, turn < 0], [np.minimum(1.2 * size, 50), np.maximum(0.5 * size, 1e-6)], size
        )
        step = np.where(turn < 0, -_stored(state, "step", gradient), sign(gradient) * size)
        return step, {"step": step, "gradient": np.where(turn < 0, 0, gradient), "size": size}


class Momentum(Optimizer):
    default_rate = 0.03

    def step(
        self, weights: Array, gradient: Array, state: Arrays, rate: float, rows: float
    ) -> tuple[Array, Arrays]:
        velocity = self.momentum * _stored(state, "velocity", gradient) + gradient
        return rate * velocity, {"velocity": velocity}


class Nesterov(Momentum):
    def step(
        self, weights: Array, gradient: Array, state: Arrays, rate: float, rows: float
    ) -> tuple[Array, Arrays]:
        step, state = super().step(weights, gradient, state, rate, rows)
        return rate * gradient + self.momentum * step, state


class AdaGrad(Optimizer):
    default_rate = 0.03

    def step(
        self, weights: Array, gradient: Array, state: Arrays, rate: float, rows: float
    ) -> tuple[Array, Arrays]:
        squares = _stored(state, "squares", gradient) + gradient**2
        return rate * gradient / (np.sqrt(squares) + 1e-8), {"squares": squares}


class RmsProp(Optimizer):
    default_rate = 0.002

    def step(
        self, weights: Array, gradient: Array, state: Arrays, rate: float, rows: float
    ) -> tuple[Array, Arrays]:
        squares = 0.9 * _stored(state, "squares", gradient) + 0.1 * gradient**2
        return rate * gradient / (np.sqrt(squares) + 1e-8), {"squares": squares}


class Adam(Optimizer):
    default_rate: ClassVar[float | None] = 0.01

    def step(
        self, weights: Array, gradient: Array, state: Arrays, rate: float, rows: float
    ) -> tuple[Array, Arrays]:
        count = float(state.get("count", 0)) + 1
        mean = self.momentum * _stored(state, "mean", gradient) + (1 - self.momentum) * gradient
        squares = 0.999 * _stored(state, "squares", gradient) + 0.001 * gradient**2
        bias = math.sqrt(1 - 0.999**count)
        step = rate * bias / (1 - self.momentum**count) * mean / (np.sqrt(squares) + 1e-8 * bias)
        return step, {"mean": mean, "squares": squares, "count": np.array(count)}


class AdamW(Adam):
    default_rate = None  # It follows the rows.

    def step(
        self, weights: Array, gradient: Array, state: Arrays, rate: float, rows: float
    ) -> tuple[Array, Arrays]:
        step, state = super().step(weights, gradient, state, rate, rows)
        return step - rate * self.decay * weights.astype(step.dtype), state


class Muon(AdamW):
    """Orthogonalises the steps of the hidden layers. All other weights take AdamW's."""

    usual_momentum = 0.95

    def step(
        self, weights: Array, gradient: Array, state: Arrays, rate: float, rows: float
    ) -> tuple[Array, Arrays]:
        assert self.program
        step, state = super().step(weights, gradient, state, rate, rows)
        ahead = self.momentum * state["mean"] + (1 - self.momentum) * gradient
        # A lane leaves the embeddings out, and any other strategy steps all bags at once.
        size = min(step.size, self.program.weight_count)
        steps, aheads, bags = (flat.reshape(-1, size) for flat in (step, ahead, weights))
        for layer, shape in self.program.hidden_layers:
            change = direction(aheads[:, layer].reshape(-1, *shape)).reshape(len(bags), -1)
            steps[:, layer] = rate * (change - self.decay * bags[:, layer])
        return step, state


OPTIMIZERS: dict[str, type[Optimizer]] = {
    "adamw": AdamW,
    "muon": Muon,
    "adam": Adam,
    "sgd": Optimizer,
    "momentum": Momentum,
    "nesterov": Nesterov,
    "rmsprop": RmsProp,
    "adagrad": AdaGrad,
    "B": Backpropagation,
    "Q": Quickprop,
    "M": Manhattan,
    "R": Resilient,
}


def step_vectors(program: Program, train_state: TrainState, gradient: Array, rate: float) -> None:
    """Steps a lane's embeddings by AdaGrad, as `step_vectors` in `c/embeddings.h` does.

    `gradient` is the downhill sum over rows whose mean weight is 1. AdaGrad changes nothing where
    it is zero, so a step need only touch its batch's levels.
    """
    for table in program.embeddings.values():
        errors = table.vectors(gradient[program.dense_count :])
        squares = table.squares(train_state.level_squares)
        squares += (errors**2).mean(axis=1)
        vectors = table.vectors(train_state.weights[program.dense_count :])
        vectors += rate * errors / np.sqrt(squares)[:, None]


SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "cosine": lambda progress: (
        _FINAL_SHARE + (1 - _FINAL_SHARE) * (1 + math.cos(math.pi * progress)) / 2
    ),
    "linear": lambda progress: 1 - (1 - _FINAL_SHARE) * progress,
    "exponential": lambda progress: _FINAL_SHARE**progress,
}


@dataclass(frozen=True)
class DescentOptions:
    momentum: Annotated[float | None, "nn.momentum"]
    weight_decay: Annotated[float, "nn.weight.decay"]
    l2: Annotated[float, "nn.l2"]
    clip: Annotated[float, "nn.gradient.clip"]
    warmup: Annotated[int, "nn.rate.warmup"]
    kernel: KernelOptions


@dataclass
class Descent:
    options: DescentOptions
    program: Program
    precision: str
    algorithm: str
    schedule: str
    learning_rate: float
    l1: float
    iterations: int
    size: int | None = None
    """It steps so many of each bag's weights, from the first. By default that is all of them."""
    outer_momentum: float = 0.0
    """The master applies this across the rounds of lanes."""

    def __post_init__(self) -> None:
        options, rule = self.options, OPTIMIZERS[self.algorithm]
        momentum = rule.usual_momentum if options.momentum is None else options.momentum
        self._rule = rule(momentum, options.weight_decay, self.program)
        self._is_penalised = self.program.penalised[: self.size]
        # float32 halves the state that is committed with every iteration.
        self._type = "float64" if self._rule.takes_sums else self.precision
        self._uses_c = uses_c(self._type, options.kernel.choice)

    def rate(self, iteration: int) -> float:
        """Returns the learning rate of an iteration. Iteration 2 makes the first update."""
        progress = min(1.0, (iteration - 2) / max(1, self.iterations - 2))
        warmth = min(1.0, (iteration - 1) / max(1, self.options.warmup))
        return self.learning_rate * warmth * SCHEDULES[self.schedule](progress)

    def step(
        self, weights: Array, gradient: Array, rows: float, state: Arrays, iteration: int
    ) -> tuple[Array, Arrays]:
        """Returns the new weights and state, given the downhill sum over rows of weight `rows`."""
        if rows == 0:
            return weights, state
        weights, state = self._free_step(weights, gradient, rows, state, iteration)
        signs = self.program.signs
        return with_signs(weights, None if signs is None else signs[: self.size]), state

    def _free_step(
        self, weights: Array, gradient: Array, rows: float, state: Arrays, iteration: int
    ) -> tuple[Array, Arrays]:
        if self._uses_c and (rule := self.fused_rule(iteration)) and not rule.is_muon:
            return step_adam(rule, self._is_penalised, weights, gradient, rows, state)
        with np.errstate(all="ignore"):  # The master checks what comes out.
            scale = rows if self._rule.takes_sums else 1.0
            gradient = (self._clipped(gradient, rows) * (scale / rows)).astype(self._type)
            gradient = self._penalised(weights, gradient, scale)
            change, state = self._rule.step(weights, gradient, state, self.rate(iteration), rows)
            return weights + change, state

    def fused_rule(self, iteration: int) -> AdamRule | None:
        """Describes this step for the C kernel, unless C cannot take it."""
        rule = self._rule
        if not isinstance(rule, Adam) or self.options.clip:
            return None
        decay = rule.decay if isinstance(rule, AdamW) else 0.0
        rate, is_muon = self.rate(iteration), isinstance(rule, Muon)
        return AdamRule(rate, rule.momentum, decay, self.l1, self.options.l2, is_muon)

    def _clipped(self, gradient: Array, rows: float) -> Array:
        if not (limit := self.options.clip * rows):
            return gradient
        bags = gradient.reshape(-1, self._is_penalised.size)
        norms = np.sqrt((bags**2).sum(axis=1, keepdims=True))
        return (bags * (limit / np.maximum(norms, limit))).ravel()

    def _penalised(self, weights: Array, gradient: Array, rows: float) -> Array:
        """Applies the penalties, which `rows` scales to a gradient that is a sum or a mean."""
        l1, l2 = self.l1, self.options.l2
        if not l1 and not l2:
            return gradient
        bags = weights.astype(self._type).reshape(-1, self._is_penalised.size)
        pull = rows * l1 * np.sign(bags)
        if l2:
            pull += rows * l2 * bags
        pull *= self._is_penalised
        return gradient - pull.ravel()
