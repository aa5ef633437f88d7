"""Least squares by gradient descent: the framework with no neural network.

python examples/linear_regression.py [key=value ...]
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from guagua_py import Application, Master, Plan, Settings, Step, Worker, configure, run_job
from guagua_py.config import Key
from guagua_py.values import TEXT
from guagua_py.wire import Array, Json

TRUE_COEFFICIENTS = np.array([2.0, -3.0, 0.5])


@dataclass
class Vector:
    values: Array
    halt: bool = False

    def to_bytes(self) -> bytes:
        return b"".join([self.values.data, bytes([self.halt])])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(np.frombuffer(data, count=len(data) // 8), bool(data[-1]))


class Fitter(Worker[Vector]):
    def __init__(self, number: int) -> None:
        self.inputs = np.random.default_rng(number).normal(size=(200, 3))
        self.targets = self.inputs @ TRUE_COEFFICIENTS

    def compute(self, iteration: int, last: Vector | None, constants: Json) -> Vector:
        misses = self.targets - (self.inputs @ last.values if last else 0)
        return Vector(self.inputs.T @ misses / len(misses))


class Stepper(Master[Vector]):
    def compute(
        self, iteration: int, results: Sequence[Vector], last: Step[Vector] | None
    ) -> Step[Vector]:
        gradient = np.mean([result.values for result in results], axis=0)
        coefficients = (last.result.values if last else 0) + 0.5 * gradient
        return Step(Vector(coefficients, halt=bool(abs(gradient).max() < 1e-9)))

    def output(self, last: Step[Vector]) -> bytes:
        return " ".join(f"{value:.6f}" for value in last.result.values).encode()


class Regression(Application[Vector]):
    keys = (Key("regression.output", TEXT, "out/coefficients.txt", "Where the result goes."),)
    result_type = Vector

    @property
    def output_path(self) -> str:
        return self.settings["regression.output"]

    def master(self, plan: Plan) -> Stepper:
        return Stepper()

    def worker(self, plan: Plan, number: int, scratch: Path) -> Fitter:
        return Fitter(number)


if __name__ == "__main__":
    settings: Settings = configure(Regression, flags=sys.argv[1:])
    print(Path(run_job(Regression, settings)).read_text())
