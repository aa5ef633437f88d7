"""An application that moves vectors and computes nothing. Its roles import only the framework."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from examples.linear_regression import Regression, Vector
from guagua_py import Key, Master, Plan, Step, Worker
from guagua_py.values import integer
from guagua_py.wire import Json


class Echo(Worker[Vector]):
    def __init__(self, size: int) -> None:
        self.result = Vector(np.ones(size))

    def compute(self, iteration: int, last: Vector | None, constants: Json) -> Vector:
        return self.result if last else Vector(np.empty(0))


class Adder(Master[Vector]):
    def __init__(self, size: int) -> None:
        self.size = size

    def compute(
        self, iteration: int, results: Sequence[Vector], last: Step[Vector] | None
    ) -> Step[Vector]:
        return Step(results[0] if last else Vector(np.zeros(self.size)))

    def output(self, last: Step[Vector]) -> bytes:
        return b"%d" % last.result.values[0]


class Idle(Regression):
    keys = (*Regression.keys, Key("idle.size", integer(1), 1, "The doubles in each result."))
    combines = reads_views = True

    def combine(self, first: Vector, second: Vector) -> Vector:
        return Vector(first.values + second.values)

    def master(self, plan: Plan) -> Adder:
        return Adder(self.settings["idle.size"])

    def worker(self, plan: Plan, number: int, scratch: Path) -> Echo:
        return Echo(self.settings["idle.size"])
