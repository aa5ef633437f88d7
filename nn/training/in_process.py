"""Trains on rows that are already in this process, by the same path as any table."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from guagua_py.api import Listener
from guagua_py.keys import IN_MEMORY
from guagua_py.launch import configure, run_job
from guagua_py.storage import Storage
from nn.formats import read_model
from nn.model.model import Model
from nn.training.application import NNApplication


def train_table(values: Mapping[str, Any], listeners: Sequence[Listener] = ()) -> Model:
    """Runs a job and loads its model. It runs on threads, unless `values` name a launcher or servers."""
    settings = configure(NNApplication, values)
    with tempfile.TemporaryDirectory(prefix="guagua-") as folder:
        if not settings["nn.output"]:
            settings = settings.with_values(
                {"nn.output": Path(folder, "model.safetensors"), "checkpoint.interval": 0}
            )
        if not settings.is_given("launcher") and not settings["zk.servers"]:
            settings = settings.with_values({"zk.servers": IN_MEMORY})
        return read_model(Storage(settings), run_job(NNApplication, settings, listeners))


def train_frames(
    frames: Iterable[pl.DataFrame], values: Mapping[str, Any], listeners: Sequence[Listener] = ()
) -> Model:
    """Each frame becomes a Parquet file, so only one needs to be in memory at a time."""
    with tempfile.TemporaryDirectory(prefix="guagua-") as folder:
        for number, frame in enumerate(frames):
            frame.write_parquet(
                Path(folder, f"part-{number:06d}.parquet"), compression="uncompressed"
            )
        return train_table({**values, "input.dir": folder}, listeners)


def train_frame(frame: pl.DataFrame, values: Mapping[str, Any]) -> Model:
    return train_frames([frame], values)
