"""The fitted preprocessing, which turns raw columns into the rows that a kernel reads."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array, Json
from nn.data.columns import Batch, listed
from nn.data.encode.kinds.base import EncodingStep
from nn.data.encode.kinds.category import Levels
from nn.data.encode.kinds.number import Standard
from nn.data.spellings import Categories
from nn.kernels.operations import Feature

_STRIP_ROWS = 512  # A transposition of this many rows stays in the cache.
AMOUNT_LOSSES = "poisson", "tweedie", "quantile"
"""These decide how a label is scaled and measured, so its `Target` knows of them."""


@dataclass(frozen=True)
class Target:
    """Describes a label. Of two classes, the later is the positive one."""

    column: str
    task: str
    classes: list[str] = field(default_factory=list)
    mean: float = 0.0
    std: float = 1.0
    power: float | None = None
    """If this is set, the link is the logarithm, and the loss is the deviance of this power."""
    exposure: str | None = None
    """The network gives the amount for `usual_exposure`, and this column scales it."""
    usual_exposure: float | None = None
    quantiles: Sequence[float] = ()
    """These rise, and each has an output."""
    floor: float | None = None
    """No quantile is predicted below this."""

    @property
    def loss(self) -> str | None:
        """Returns the one of `AMOUNT_LOSSES` that it is made for, if any."""
        if self.power:
            return "poisson" if self.power == 1 else "tweedie"
        return "quantile" if self.quantiles else None

    @property
    def aim(self) -> str:
        """Describes the task for a reader."""
        if self.quantiles:
            return f"{self.task} of the quantiles {', '.join(f'{q:g}' for q in self.quantiles)}"
        loss = f" under the {self.loss} loss" if self.power else ""
        power = f" of power {self.power:g}" if self.loss == "tweedie" else ""
        return self.task + loss + power + (f", per {self.exposure}" if self.exposure else "")

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.task == "multiclass" else len(self.quantiles) or 1

    @property
    def middle(self) -> int:
        """Returns the output that stands for an amount: of quantiles, that nearest the median."""
        return int(np.argmin([abs(one - 0.5) for one in self.quantiles or [0.5]]))

    def amounts(self, outputs: Array) -> Array:
        """Returns outputs in the label's units. Sorting quantiles never raises their loss."""
        amounts = (np.sort(outputs) if self.quantiles else outputs) * self.std + self.mean
        return amounts if self.floor is None else np.maximum(amounts, self.floor)

    def exposures(self, batch: Batch) -> Array | float:
        """Returns each row's exposure as a multiple of the usual one."""
        if not (self.exposure and self.usual_exposure):
            return 1.0
        return batch.numbers(self.exposure).astype(float) / self.usual_exposure

    def weights(self, exposures: Array | float) -> Array | float:
        """Returns the factors under which the deviance of the rates is that of the amounts."""
        return exposures ** (2 - (self.power or 1))

    def labels(self, batch: Batch) -> Array:
        """Returns each row's own value, or the number of its class."""
        return self.apply(batch) if self.classes else batch.numbers(self.column)

    def apply(self, batch: Batch) -> Array:
        """Returns each row's scaled value at the usual exposure, or the number of its class."""
        if self.task == "regression":
            return (batch.numbers(self.column) / self.exposures(batch) - self.mean) / self.std
        coded, classes = batch.coded(self.column), Categories(self.classes)
        places = (classes.find(level, -1) if level else np.nan for level in coded.levels)
        numbers = coded.translate(places, float)  # A masked label is NaN.
        if (numbers < 0).any():
            unknown = coded.levels[coded.codes[np.nanargmin(numbers)]]
            raise InputError(
                f"The label {unknown} is not one of the classes {listed(self.classes)}."
            )
        return numbers

    def to_json(self) -> Json:
        return {name: value for name, value in asdict(self).items() if value not in (None, ())}


@dataclass(frozen=True)
class Encoder:
    """An encoded row has a column for each step, any exposure, each target, and its weight."""

    steps: Sequence[EncodingStep]
    targets: Sequence[Target]
    derived: Mapping[str, EncodingStep] = field(default_factory=dict)
    """These steps run first and in order. Each adds a column that later ones may read."""

    @property
    def row_width(self) -> int:
        return len(self.inputs) + len(self.targets) + 1

    @property
    def exposure(self) -> str | None:
        """Returns the column that multiplies every label's prediction, if there is one."""
        return self.targets[0].exposure

    @cached_property
    def inputs(self) -> list[EncodingStep]:
        """Returns the steps, and then one for any exposure, which the network does not read."""
        name, usual = self.exposure, self.targets[0].usual_exposure
        return [*self.steps, *([Standard(name, 0.0, usual)] if name and usual else [])]

    @cached_property
    def features(self) -> list[Feature]:
        return [step.feature(place) for place, step in enumerate(self.steps)]

    @cached_property
    def level_steps(self) -> dict[str, Levels]:
        """Returns, for each column of categories, the step that knows its values."""
        steps = *self.derived.values(), *self.steps
        return {step.column: step for step in steps if isinstance(step, Levels)}

    def sources(self, step: EncodingStep) -> list[str]:
        """Returns the raw columns on which a step depends."""
        groups = (self.sources(self.derived[n]) if n in self.derived else [n] for n in step.columns)
        return list(dict.fromkeys(name for group in groups for name in group))

    def derive(self, batch: Batch, precision: str) -> Batch:
        """Returns the batch with the derived columns. Those that it has already are kept."""
        whole = Batch(batch.rows, dict(batch.columns))
        for name, step in self.derived.items():
            if name not in whole.columns:
                whole.columns[name] = step.apply(whole).astype(precision)
        return whole

    def groups(self, batch: Batch, name: str) -> Array:
        """Returns a derived column of whole numbers, and adds it and its sources to the batch."""
        if name not in batch.columns:
            for source in self.derived[name].columns:
                if source in self.derived:
                    self.groups(batch, source)
            batch.columns[name] = self.derived[name].apply(batch).astype(np.intp)
        return batch.numbers(name)

    def encode(self, batch: Batch, precision: str, labelled: bool = False) -> Array:
        """Returns encoded rows with a weight of 1. Their targets are 0 unless `labelled`."""
        batch = self.derive(batch, precision)
        columns = np.zeros((self.row_width, batch.rows), precision)
        parts: list[EncodingStep | Target] = [*self.inputs, *(self.targets if labelled else ())]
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
        if self.derived:
            cells, kind = dict(cells), np.dtype(precision).char
            for name, step in self.derived.items():
                value = step.apply_one(itemgetter(*step.columns)(cells), precision)
                cells[name] = value if isinstance(value, np.ndarray) else array(kind, [value])[0]
        row = [apply(cell_of(cells), precision) for apply, cell_of in self._appliers]
        return np.array([row + [0] * len(self.targets) + [1]], precision)

    @cached_property
    def _appliers(self) -> list[tuple[Callable[..., float], Callable[..., Any]]]:
        return [(step.apply_one, itemgetter(*step.columns)) for step in self.inputs]
