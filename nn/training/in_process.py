"""Trains on frames and data sets that are in this process, by the same path as any table."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from guagua_py.api import Listener
from guagua_py.codec import from_json
from guagua_py.errors import InputError
from guagua_py.launch.scratch import temporary_folder
from guagua_py.launch.submit import configure, in_memory_by_default, run_job
from guagua_py.storage import Storage
from guagua_py.wire import Array, Json
from nn.data.datasets import DataSet, MultiDataSet, Partitions
from nn.data.encode.field import Field
from nn.data.encode.kinds import ORDER, TIME
from nn.data.read.frames import to_batch
from nn.data.sampling import draws, seed_of
from nn.formats import read_model
from nn.model.graph import Embedding, Graph, Input, Output, Vertex
from nn.model.model import Model
from nn.training.application import NNApplication
from nn.training.spec.draws import HoldOut


@dataclass(frozen=True)
class Tabulation:
    """The arrays of a set belong to the graph's inputs, and to its outputs, in their order."""

    graph: Graph
    """In this graph, every input and output names its columns."""
    inputs: list[list[str]]
    outputs: list[list[str]]
    tasks: list[str]
    widths: list[int]
    categorical: list[str]

    @classmethod
    def of(cls, graph: Graph, first: DataSet | MultiDataSet) -> "Tabulation":
        example = _multi(first)
        entries = [v for v in graph.given if isinstance(v, Input | Embedding)]
        exits = [v for v in graph.given if isinstance(v, Output)]
        if (len(entries), len(exits)) != (len(example.features), len(example.labels)):
            raise InputError(
                f"The network has {len(entries)} inputs and {len(exits)} outputs, but the data has "
                f"{len(example.features)} feature and {len(example.labels)} label arrays."
            )
        named: dict[str, Vertex] = {}
        inputs, outputs, tasks = [], [], []
        for entry, array in zip(entries, example.features, strict=True):
            given = [entry.column] if isinstance(entry, Embedding) else entry.columns
            inputs.append(list(given or _names(entry, array.shape[1])))
            named[entry.name] = (
                replace(entry, columns=inputs[-1]) if isinstance(entry, Input) else entry
            )
        for exit, array in zip(exits, example.labels, strict=True):
            tasks.append(_task(exit, array))
            count = 1 if tasks[-1] == "multiclass" else array.shape[1]
            outputs.append(list(exit.labels or _names(exit, count)))
            named[exit.name] = replace(exit, labels=outputs[-1])
        categorical = [entry.column for entry in entries if isinstance(entry, Embedding)]
        widths = [array.shape[1] for array in example.labels]
        graph = Graph(named.get(vertex.name, vertex) for vertex in graph.given)
        return cls(graph, inputs, outputs, tasks, widths, categorical)

    def values(self) -> Json:
        """Returns the settings that describe the table, whose arrays count as scaled already."""
        labels = list(zip(self.tasks, self.outputs, strict=True))
        values: Json = {
            "input.label": [name for names in self.outputs for name in names],
            "nn.task": [task for task, names in labels for _ in names],
            "input.categorical": self.categorical,
            "input.missing.labels": "mask",
            "encode.numbers": "none",
        }
        count = {"binary": 2, "multiclass": self.widths[0]}.get(self.tasks[0], 0)
        if count > 1:
            values["input.classes"] = list(range(count))
        return values

    def frame(self, data: DataSet | MultiDataSet) -> pl.DataFrame:
        """Returns the set's rows, in which a masked cell becomes a missing one."""
        multi, columns = _multi(data), dict[str, pl.Series]()
        slots = zip(
            [*self.inputs, *self.outputs],
            [*multi.features, *multi.labels],
            [*multi.feature_masks, *multi.label_masks],
            [*[None] * len(self.inputs), *self.tasks],
            strict=False,
        )
        for names, array, mask, task in slots:
            array = array.astype(np.uint8) if array.dtype == bool else array
            absent: Array = np.broadcast_to(False if mask is None else mask == 0, array.shape)
            if task == "multiclass" and array.shape[1] > 1:
                array = array.argmax(axis=1, keepdims=True)
                absent = np.reshape(absent.any(axis=1), (-1, 1))
            if array.shape[1] != len(names):
                raise InputError(
                    f"The array for {names[0]} has {array.shape[1]} columns, not {len(names)}."
                )
            for name, cells, holes in zip(names, array.T, absent.T, strict=True):
                columns[name] = pl.Series(name, cells).scatter(np.flatnonzero(holes), None)
        if len(multi.features + multi.labels) != len(self.inputs + self.outputs):
            raise InputError("The data sets have different numbers of inputs and outputs.")
        return pl.DataFrame(columns)


def _multi(data: DataSet | MultiDataSet) -> MultiDataSet:
    multi = data.to_multi() if isinstance(data, DataSet) else data
    if odd := [array.shape for array in multi.features + multi.labels if array.ndim != 2]:
        raise InputError(f"Training takes 2-D arrays, not one of shape {odd[0]}. Flatten it.")
    return multi


def _names(vertex: Vertex, count: int) -> list[str]:
    return [vertex.name] if count == 1 else [f"{vertex.name}_{number}" for number in range(count)]


def _task(output: Output, labels: Array) -> str:
    """Infers the task from the output's loss or, without one, from the first set's labels."""
    if output.loss:
        return {"softmax": "multiclass", "logistic": "binary"}.get(output.loss, "regression")
    if labels.dtype.kind in "OU":
        return "multiclass"
    if not np.isin(labels, (0, 1)).all():
        return "regression"
    return "multiclass" if labels.shape[1] > 1 and (labels.sum(axis=1) == 1).all() else "binary"


def train_table(values: Mapping[str, Any], listeners: Sequence[Listener] = ()) -> Model:
    """Runs a job and loads its model: on threads, unless `values` name a launcher or servers."""
    settings = in_memory_by_default(configure(NNApplication, values))
    with temporary_folder() as folder:
        if not settings["nn.output"]:
            settings = settings.with_values(
                {"nn.output": Path(folder, "model.safetensors"), "checkpoint.interval": 0}
            )
        return read_model(Storage(settings), run_job(NNApplication, settings, listeners))


def train_frame(
    frame: pl.DataFrame, values: Mapping[str, Any], validation: pl.DataFrame | None = None
) -> Model:
    with ExitStack() as stack:
        frames = {"input.dir": frame, "validation.dir": validation}
        folders = {k: stack.enter_context(as_table(v)) for k, v in frames.items() if v is not None}
        return train_table({**values, **folders})


@contextmanager
def as_table(frame: pl.DataFrame) -> Iterator[str]:
    """Yields a folder that holds the rows."""
    with temporary_folder() as folder:
        _write_part(frame, folder, 0)
        yield folder


def held_out(frame: pl.DataFrame, model: Model) -> pl.DataFrame:
    """Returns the rows that `train_frame` kept for validation, if it was given no others."""
    hold_out, labels = from_json(HoldOut, model.record["hold_out"]), model.encoder.targets
    fields = [one for one in model.fields if one.role != "weight"]
    if hold_out.time and hold_out.time not in model.feature_names:
        is_dated = not frame[hold_out.time].dtype.is_numeric()
        fields.append(Field(hold_out.time, "time", TIME if is_dated else ORDER))
    batch = to_batch(frame, fields, model.rules)
    seed = seed_of(*hold_out.purpose, model.record["files"][0][0])
    chances = hold_out.chances(hold_out.copies.hashes(batch), draws(seed, np.arange(frame.height)))
    return frame.filter(hold_out.holds(batch, labels[0], chances))


def train_tabulated(
    table: Tabulation, folder: str, values: Mapping[str, Any], listeners: Sequence[Listener]
) -> Model:
    """Trains on a folder of the table's frames as Parquet."""
    with tempfile.NamedTemporaryFile("w", prefix="guagua-", suffix=".json") as graph:
        json.dump(table.graph.to_json(), graph)
        graph.flush()
        return train_table(
            {**table.values(), **values, "input.dir": folder, "nn.graph": graph.name}, listeners
        )


def train_data_sets(
    network: Graph,
    partitions: Partitions,
    values: Mapping[str, Any],
    listeners: Sequence[Listener],
) -> Model:
    """Writes each partition as a Parquet file, so that one at a time is in memory, and trains."""
    parts = ([part] if isinstance(part, DataSet | MultiDataSet) else part for part in partitions)
    table = None
    with temporary_folder() as folder:
        for number, part in enumerate(parts):
            frames = []
            for data in filter(len, part):
                table = table or Tabulation.of(network, data)
                frames.append(table.frame(data))
            if frames:
                _write_part(pl.concat(frames, how="vertical_relaxed"), folder, number)
        if table is None:
            raise InputError("The partitions hold no examples.")
        return train_tabulated(table, folder, values, listeners)


def _write_part(frame: pl.DataFrame, folder: str, number: int) -> None:
    frame.write_parquet(Path(folder, f"part-{number:06d}.parquet"), compression="uncompressed")
