"""How the workers' work is combined: the interface, and the plain sum of gradients."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.wire import Array, Arrays
from nn.training.descent import Descent
from nn.training.learner import Learner


@dataclass(frozen=True)
class Update:
    """What a worker sends."""

    vector: Array
    weight: float = 0.0
    """Of the rows that it was computed on. It is filled in on the way to the master."""


@dataclass(frozen=True)
class Merged:
    weights: Array
    state: Arrays = field(default_factory=dict)


class Strategy(ABC):
    @abstractmethod
    def work(self, learner: Learner, weights: Array) -> Update: ...

    @abstractmethod
    def merge(
        self, descent: Descent, iteration: int, last: Merged, updates: Sequence[Update]
    ) -> Merged: ...


class GradientSum(Strategy):
    def work(self, learner: Learner, weights: Array) -> Update:
        return Update(learner.gradient(weights))

    def merge(
        self, descent: Descent, iteration: int, last: Merged, updates: Sequence[Update]
    ) -> Merged:
        gradient = sum((update.vector for update in updates), np.zeros_like(last.weights))
        rows = sum(update.weight for update in updates)
        return Merged(*descent.step(last.weights, gradient, rows, last.state, iteration))


def make_strategy(settings: Settings) -> Strategy:
    if settings["nn.strategy"] != "gradient_sum":
        raise InputError(
            f"guagua.nn.strategy is {settings['nn.strategy']!r}, but must be gradient_sum."
        )
    return GradientSum()
