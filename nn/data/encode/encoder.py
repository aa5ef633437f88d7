"""The fitted preprocessing, which turns raw columns into the rows that a kernel reads."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from guagua_py.errors import FormatError, InputError
from guagua_py.wire import Array, Json
from nn.data.columns import Batch, listed
from nn.data.encode.kinds import KINDS
from nn.data.encode.kinds.base import Step
from nn.data.spellings import Categories
from nn.kernels.operations import Feature

_STRIP_ROWS = 512  # A transposition of this many rows stays in the cache.


@dataclass(frozen=True)
class Target:
    """Describes a label. Of two classes, the later is the positive one."""

    column: str
    task: str
    classes: list[str] = field(default_factory=list)
    mean: float = 0.0
    std: float = 1.0

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1

    def apply(self, batch: Batch) -> Array:
        """Returns each row's scaled value, or the number of its class."""
        if self.task == "regression":
            return (batch.numbers(self.column) - self.mean) / self.std
        coded, classes = batch.coded(self.column), Categories(self.classes)
        places = (classes.find(level, -1) if level else np.nan for level in coded.levels)
        numbers = coded.translate(places, float)  # A masked label is NaN.
        if (numbers < 0).any():
            unknown = coded.levels[coded.codes[np.nanargmin(numbers)]]
            raise InputError(
                f"The label {unknown} is not one of the classes {listed(self.classes)}."
            )
        return numbers


@dataclass(frozen=True)
class Encoder:
    """An encoded row has a column for each step, then one for each target, then its weight."""

    steps: Sequence[Step]
    targets: Sequence[Target]

    @property
    def row_width(self) -> int:
        return len(self.steps) + len(self.targets) + 1

    @cached_property
    def features(self) -> list[Feature]:
        return [step.feature(place) for place, step in enumerate(self.steps)]

    def encode(self, batch: Batch, precision: str, labelled: bool = False) -> Array:
        """Returns encoded rows with a weight of 1. Their targets are 0 unless `labelled`."""
        columns = np.zeros((self.row_width, batch.rows), precision)
        parts: list[Step | Target] = [*self.steps, *(self.targets if labelled else ())]
        with np.errstate(over="ignore", invalid="ignore"):
            for place, part in enumerate(parts):
                columns[place] = part.apply(batch)
        columns[-1] = 1
        rows = np.empty((batch.rows, self.row_width), precision)
        for start in range(0, batch.rows, _STRIP_ROWS):
            rows[start : start + _STRIP_ROWS] = columns[:, start : start + _STRIP_ROWS].T
        return rows

    def encode_one(self, cells: Mapping[str, float | str], precision: str) -> Array:
        """Returns the same bits as `encode` does for a batch of this one row, but sooner."""
        row = [step.apply_one(cells[step.column], precision) for step in self.steps]
        return np.array([row + [0] * len(self.targets) + [1]], precision)

    def to_json(self) -> Json:
        steps = [  # `asdict` would copy each of a million levels.
            {"kind": step.name} | {one.name: getattr(step, one.name) for one in fields(step)}
            for step in self.steps
        ]
        return {"steps": steps, "targets": [asdict(target) for target in self.targets]}

    @classmethod
    def from_json(cls, content: Json) -> Self:
        types = {one.name: one for kind in KINDS.values() for one in kind.step_types}

        def build(kind: str, **values: Any) -> Step:
            if kind not in types:
                raise FormatError(f"this release knows no encoding {kind!r}. Upgrade guagua-py.")
            return types[kind](**values)

        steps = [build(**step) for step in content["steps"]]
        return cls(steps, [Target(**target) for target in content["targets"]])
