"""Trains on rows that are already in this process, by the same path as any table."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from guagua_py.api import Listener
from guagua_py.codec import from_json
from guagua_py.errors import InputError
from guagua_py.launch.roles.scratch import temporary_folder
from guagua_py.launch.submit import configure, in_memory_by_default, run_job
from guagua_py.storage import Storage
from nn.data.datasets import DataSet, MultiDataSet, Partitions
from nn.data.encode.field import Field
from nn.data.encode.kinds import ORDER, TIME
from nn.data.read.frames import to_batch
from nn.data.store.sampling import draws, seed_of
from nn.formats import read_model
from nn.model.graph import Graph
from nn.model.model import Model
from nn.training.application import NNApplication
from nn.training.spec.draws import HoldOut
from nn.training.tabulation import Tabulation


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
