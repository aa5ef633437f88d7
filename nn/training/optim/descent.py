"""Takes a step of descent, with penalties, clipping and a rate schedule around an update rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from guagua_py.wire import Array, Arrays
from nn.kernels import KernelOptions, uses_c
from nn.kernels.adam import AdamRule, step_adam
from nn.kernels.operations import Program
from nn.model.monotone import with_signs
from nn.training.optim.optimizers import OPTIMIZERS, Adam, AdamW, Muon

_FINAL_SHARE = 0.01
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
