"""Defines the update rules. Their state is explicit, and a step changes none of its arguments.

Gradients point downhill. Java's four rules take the sum over the rows; the others take the mean.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from guagua_py.wire import Array, Arrays
from nn.kernels.muon import direction
from nn.kernels.operations import Program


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
