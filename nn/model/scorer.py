"""Holds the preprocessing, the network, its weights and its record, and scores parsed rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict

import numpy as np

from guagua_py.errors import InputError
from guagua_py.storage.listing import InputFile
from guagua_py.wire import Array, Json
from nn.data.cells import CellRules
from nn.data.columns import Batch
from nn.data.encode.encoder import Encoder, Target
from nn.data.encode.field import Field
from nn.data.history.spec import History
from nn.kernels import Kernel, Rows, make_kernel
from nn.kernels.operations import Program
from nn.model.compiler import compile_graph
from nn.model.graph import Graph

_ROWS_AT_ONCE = 1 << 15
_FIRST_ROW = np.zeros(1, np.int64)


class Lineage(TypedDict, total=False):
    fingerprints: dict[str, str]
    """Each part has a hash of its set of rows."""
    parent: str
    """This is the SHA-256 of the model that the job started from."""


class Record(Lineage, total=False):
    """Any entry may be absent: an imported model has none, and an earlier release wrote fewer."""

    release: str
    rows: dict[str, int]
    files: list[list[Any]]
    """Each has its name and its size."""
    snapshots: dict[str, Json]
    recipe: Json
    """These are the job's `Hyperparameters`."""
    monotone: dict[str, int]
    event_time: str | None
    last_event: float
    hold_out: Json
    history: list[list[Any]]
    """Each validation has its iteration, the training error and the validation error."""
    best_iteration: int | None
    best: float | None
    validation: Json
    base_rate: list[float]
    is_base_rate: bool
    distributions: dict[str, Json]
    scores: Json
    """This is the distribution of the validation rows' scores."""
    calibration: Json
    timing: Json


@dataclass(frozen=True, eq=False)
class Scorer:
    graph: Graph
    encoder: Encoder
    weights: Array
    """This is one float64 vector, bag after bag, in Encog's order for a layered network."""
    fields: Sequence[Field]
    columns: Sequence[str]
    """These are the names of all the training table's columns, in order."""
    precision: str = "float64"
    settings: Json = field(default_factory=dict)
    """These are the training job's settings that shaped the model."""
    record: Record = field(default_factory=lambda: Record())
    calibration: Sequence[float] = ()
    """If given, each output's odds are multiplied by its factor here."""
    file_version: int | None = None
    """A model that was read keeps its file's version, so that writing it gives the same bytes."""
    history: History | None = None
    """This says how the fields that are computed follow from earlier events."""

    def __post_init__(self) -> None:
        count = self.program.weight_count
        if self.weights.ndim != 1 or not self.weights.size or self.weights.size % count:
            raise InputError(
                f"the network needs {count} weights, but there are {self.weights.size}"
            )
        if self.calibration and not (
            len(self.calibration) == len(self.encoder.targets)
            and all(0 < factor < np.inf for factor in self.calibration)
        ):
            raise InputError("its calibration needs one factor above 0 for each label")

    def __repr__(self) -> str:
        return f"<Model of {len(self.feature_names)} columns with {self.weights.size} weights>"

    @cached_property
    def program(self) -> Program:
        return compile_graph(self.graph, self.encoder)

    @property
    def features(self) -> list[Field]:
        """Returns the columns that scoring reads, which include any exposure."""
        return [one for one in self.fields if one.is_input]

    @property
    def missing(self) -> Sequence[str]:
        """Returns the texts that marked a missing cell in training, besides an empty field."""
        return self.settings.get("input.missing") or ()

    @property
    def feature_names(self) -> list[str]:
        """Returns the inputs, in the order of an array's columns. Any of history come last."""
        return [one.name for one in self.features]

    @property
    def classes(self) -> list[str]:
        """Returns the first label's classes, if it has any. Of two, the second is positive."""
        return list(self.encoder.targets[0].classes)

    @property
    def bags(self) -> Array:
        return self.weights.reshape(-1, self.program.weight_count)

    def trained_on(self, files: Iterable[InputFile]) -> list[str]:
        """Returns the files that the record lists. Older ones name a file without its partition."""
        known = set(map(tuple, self.record.get("files", ())))
        return [f.full_name for f in files if {(f.name, f.size), (f.full_name, f.size)} & known]

    def score_cells(self, cells: Mapping[str, Any]) -> Array:
        """Scores one row of parsed cells, without the cost of arrays."""
        return self.score_encoded(Rows(self.encoder.encode_one(cells, self.precision), _FIRST_ROW))

    def score(self, batch: Batch) -> Array:
        outputs = np.empty((batch.rows, sum(target.outputs for target in self.encoder.targets)))
        for start in range(0, batch.rows, _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            rows = batch.select(part, self.encoder.level_steps)
            table = self.encoder.encode(rows, self.precision)
            outputs[part] = self.score_encoded(Rows(table, np.arange(len(table))))
        return outputs

    def by_target(self, outputs: Array) -> list[tuple[Target, Array]]:
        """Returns each label's columns of the outputs, as views."""
        parts = []
        start = 0
        for target in self.encoder.targets:
            parts.append((target, outputs[:, start : start + target.outputs]))
            start += target.outputs
        return parts

    def score_encoded(self, rows: Rows) -> Array:
        outputs = mean_outputs(self.program, *self._engine, rows)
        for target, part in self.by_target(outputs):
            if not target.classes:
                part[:] = target.amounts(part)
        if self.encoder.exposure:
            outputs *= rows.table[rows.index, len(self.encoder.steps), None]
        return with_odds(outputs, np.array(self.calibration)) if self.calibration else outputs

    @cached_property
    def rules(self) -> CellRules:
        """Python's text has a decimal point, so formats with a decimal comma do not carry over."""
        is_formatted = self.settings.get("input.number.format") == "spreadsheet"
        has_points = self.settings.get("input.decimal", ".") == "."
        times = self.settings.get("input.time.format")
        return CellRules(self.missing, self.precision, ".", is_formatted and has_points, times)

    @cached_property
    def _engine(self) -> tuple[Kernel, list[Any]]:
        kernel = make_kernel(self.program, self.precision)
        return kernel, [kernel.prepare(weights) for weights in self.bags]


def mean_outputs(program: Program, kernel: Kernel, bags: Sequence[Any], rows: Rows) -> Array:
    """Averages the bags in order. `np.mean` would add a lone row's outputs in another order."""
    outputs = [program.activate(kernel.forward(prepared, rows)) for prepared in bags]
    return outputs[0] if len(bags) == 1 else sum(outputs[1:], outputs[0]) / len(bags)


def with_odds(chances: Array, factor: Array | float) -> Array:
    """Multiplies the odds. Each operation here keeps the order of the chances, rounding and all."""
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / (1 + (1 / chances.astype(float) - 1) / factor)
