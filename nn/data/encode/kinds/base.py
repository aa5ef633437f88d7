"""Defines what a kind of column provides, and the options and steps that all kinds share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from guagua_py.codec import Tagged
from guagua_py.errors import InputError
from guagua_py.wire import Array, Json
from nn.data.cells import CellRules, Parser
from nn.data.columns import Batch, one_cell
from nn.data.profile import ColumnSummary
from nn.data.profile.levels import MAX_CATEGORIES
from nn.kernels.operations import Feature

OnnxNode = Callable[..., str]
"""Adds a node to an ONNX graph, given its operator and inputs, and returns its output's name."""


@dataclass(frozen=True)
class EncodingOptions:
    numbers: Annotated[str, "encode.numbers"]
    categories: Annotated[str, "encode.categories"]
    bins: Annotated[int | None, "encode.bins"]
    clip: Annotated[float, "encode.clip"]
    max_levels: Annotated[int | None, "encode.max.levels"]
    min_count: Annotated[int | None, "encode.min.count"]
    labels: Annotated[list[str] | None, "input.label"]
    tasks: Annotated[list[str], "nn.task"]
    positive: Annotated[str | None, "input.positive"]
    output_nodes: Annotated[int | None, "nn.output.nodes"]
    loss: Annotated[str | None, "nn.loss"]
    tweedie_power: Annotated[float | None, "nn.tweedie.power"]
    quantiles: Annotated[list[float] | None, "nn.quantiles"]
    exposure: Annotated[str | None, "input.exposure"]

    @property
    def power(self) -> float | None:
        """Returns the power of the deviance, if the loss is one."""
        return {"poisson": 1.0, "tweedie": self.tweedie_power or 1.5}.get(self.loss or "")

    @property
    def uses_woe(self) -> bool:
        return "woe" in (self.numbers, self.categories)

    @property
    def uses_embeddings(self) -> bool:
        return self.categories == "embedding"

    def task(self, label: int) -> str | None:
        """Returns the task declared for the label at this place, if any."""
        count = len(self.labels) if self.labels else 1
        if len(self.tasks) not in (0, 1, count):
            raise InputError(f"guagua.nn.task has {len(self.tasks)} entries for {count} labels.")
        implied = "regression" if self.power or self.loss == "quantile" else None
        return self.tasks[min(label, len(self.tasks) - 1)] if self.tasks else implied


@dataclass(frozen=True)
class EncodingStep(Tagged):
    """Makes a column of numbers from raw or derived columns. Model files store its fields."""

    tag_key = "kind"
    noun = "encoding"
    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        """Returns all the columns that the step reads, of which `column` is the first."""
        return (self.column,)

    @abstractmethod
    def apply(self, batch: Batch) -> Array: ...

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        """Returns exactly what `apply` makes of one cell, or of a tuple with one of each column.

        A step may override this in plain Python, since calls on arrays would take most of the
        time of scoring one row.
        """
        cells = zip(self.columns, cell if isinstance(cell, tuple) else [cell], strict=True)
        return float(self.apply(Batch(1, {name: one_cell(x, precision) for name, x in cells}))[0])

    def feature(self, place: int) -> Feature:
        """Says which of the network's inputs the encoded column at `place` stands for."""
        return Feature(place)

    def to_onnx(self, node: OnnxNode, x: Any) -> str:
        """Adds nodes that apply the step to the numbers `x`, a tuple if it reads several columns.

        The caller fills in the rows that have a missing cell.
        """
        raise InputError(f"ONNX cannot hold the encoding of column {self.column!r}.")


class Derived(dict[str, EncodingStep]):
    """Collects the steps that make further columns, under the names of those."""

    def __init__(self, taken: Collection[str]) -> None:
        self._taken = taken

    def add(self, name: str, step: EncodingStep) -> str:
        """Returns the new column's name, which differs from all others."""
        while name in self or name in self._taken:
            name += "_"
        self[name] = step
        return name


class Groups(NamedTuple):
    """Holds a step that puts each row in one of `size` groups."""

    step: EncodingStep
    size: int


class Fitting(NamedTuple):
    """Holds what a kind may use to fit a column, besides the column's own summary."""

    options: EncodingOptions
    rows: int
    derived: Derived
    labels: list[int]
    """Identifiers get statistics of these classes of the first label, or of its mean if none."""
    most_bins: int
    """A column may give the network this many bins or levels, unless the user chose a number."""
    numbers: int = 1
    """The table has this many numeric features."""
    most_values: int = MAX_CATEGORIES
    """An identifier may keep so many values."""
    text_labels: Sequence[int] = ()
    """Texts get scores for these classes of the first label, or for its value if none."""


@dataclass(frozen=True)
class ColumnKind(ABC):
    """Defines how columns of one kind are parsed, summarised, encoded and explained."""

    name: ClassVar[str]
    is_numeric: ClassVar[bool]
    """This says whether parsed values are floats. Otherwise they are coded text."""
    parse: ClassVar[Parser]
    """This converts raw cells, from a file or from Python, to the parsed values."""
    summary_type: ClassVar[type[ColumnSummary]]

    @abstractmethod
    def fit(self, column: str, summary: Any, fitting: Fitting) -> list[EncodingStep]:
        """Returns one or more steps that encode the column."""

    def parts(self, columns: Sequence[str]) -> dict[str, EncodingStep]:
        """Returns numbers to derive from the table's features of this kind, with names for them.

        They are profiled and encoded as any column of numbers is.
        """
        return {}

    def groups(self, column: str, summary: Any) -> Groups | None:
        """Returns a group for each of the column's few values, to be paired with identifiers."""
        return None

    @abstractmethod
    def distribution(self, summary: Any) -> Json:
        """Returns what a model keeps of the training rows, with `counts` for each drift bin."""

    @abstractmethod
    def drift_bins(self, column: str, distribution: Json) -> tuple[EncodingStep, list[str]]:
        """Returns a step that gives the number of each row's bin, and the bins' names."""

    @abstractmethod
    def typical(self, distribution: Json) -> float | str:
        """Returns the value that `reasons` compares a row's own with."""

    def describe(self, summary: Any) -> Json:
        """Returns the figures that the `check` command shows."""
        return dict(summary.describe())

    def precision(self, usual: str) -> str:
        """Returns the type of parsed numbers, in a job whose own precision is `usual`."""
        return usual

    def markers(self, rules: CellRules) -> list[float]:
        """Returns the parsed numbers that stand for a missing cell."""
        return rules.codes

    @property
    def missing(self) -> float | str:
        """Returns the parsed value of a missing cell."""
        return np.nan if self.is_numeric else ""
