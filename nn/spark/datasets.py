"""Stages rows on the executors for a job on the same Spark, and trains on RDDs of data sets."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, cast

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.launch.spark.launcher import require_fit
from guagua_py.launch.spark.shipped_files import ShippedFiles, shipped_files_for
from guagua_py.launch.spark.tasks import explained, java_objects, reported, spark_properties
from guagua_py.launch.submit import configure
from guagua_py.storage import Storage
from guagua_py.storage.paths import has_scheme
from guagua_py.wire import Json
from nn.data import datasets
from nn.data.datasets import DataSet, MultiDataSet
from nn.evaluation.predictions import write_parquet
from nn.model.graph import Graph
from nn.model.model import Model
from nn.training.application import NNApplication
from nn.training.in_process import Tabulation, train_tabulated
from nn.training.strategies import TrainingMaster

_ROWS_AT_ONCE = 1 << 16


def qualified(context: Any, path: str) -> str:
    """Returns a path as Spark means it: one with no scheme lies on the default file system."""
    system, place = _locate(context, path)
    found: str = system.makeQualified(place).toString()
    return found.replace("file:", "file://", 1) if found.startswith("file:") else found


@contextmanager
def staged_job(context: Any, given: Mapping[str, Any]) -> Iterator[tuple[Json, Settings]]:
    """Yields the values of a job on Spark, whose new `input.dir` is removed after the block."""
    settings = configure(NNApplication, given)
    properties = spark_properties(settings, "", None)
    parent = settings["staging.dir"] or _default_parent(context)
    properties.require_shared(parent)
    url = parent if has_scheme(parent) else f"file://{os.path.abspath(parent)}"
    folder = qualified(context, f"{url}/guagua-{uuid.uuid4().hex}")
    slots = context.defaultParallelism // properties.number("spark.task.cpus")
    values = {
        "worker.number": max(1, slots - settings["master.number"]),
        **({} if settings["nn.output"] else {"checkpoint.interval": 0}),
        **given,
        "launcher": "spark",
        "input.dir": f"{folder}/rows",
        "nn.output": settings["nn.output"] or f"{folder}/model.safetensors",
    }
    settings = configure(NNApplication, values)
    require_fit(NNApplication(settings))
    system, place = _locate(context, folder)
    jvm, _ = java_objects(context)
    with Storage(settings).holding(folder):
        system.mkdirs(place, jvm.org.apache.hadoop.fs.permission.FsPermission("700"))
        try:
            yield values, settings
        finally:
            system.delete(place, True)


def _default_parent(context: Any) -> str:
    home = qualified(context, ".guagua-staging")
    return tempfile.gettempdir() if home.startswith("file:") else home


def _locate(context: Any, path: str) -> tuple[Any, Any]:
    jvm, java_context = java_objects(context)
    place = jvm.org.apache.hadoop.fs.Path(path)
    return place.getFileSystem(java_context.hadoopConfiguration()), place


def mini_batches(rdd: Any, size: int) -> Any:
    """Returns an RDD of sets of `size` examples. The last of each partition may be short."""
    if size < 1:
        raise InputError(f"A batch needs at least one example, not {size}.")
    return rdd.mapPartitions(partial(datasets.mini_batches, size=size))


def execute_training(master: TrainingMaster, network: Graph, rdd: Any) -> Model:
    """Does what `master.execute_training` does, with the roles as tasks of the RDD's Spark."""
    with staged_job(rdd.context, master.job_values()) as (values, settings):
        folder = values["input.dir"]
        with explained(), shipped_files_for(settings) as shipped:
            tables = rdd.mapPartitions(partial(_describe, network)).take(1)
            if not tables:
                raise InputError("The partitions hold no examples.")
            rdd.mapPartitionsWithIndex(partial(_stage, shipped, tables[0], folder)).collect()
        return master.keep_stats(train_tabulated(tables[0], folder, values, master.listeners))


def _examples(partition: Iterable[Any]) -> Iterator[Any]:
    for data in partition:
        if not isinstance(data, DataSet | MultiDataSet):
            raise InputError(f"The RDD must hold data sets, not a {type(data).__name__}.")
        if len(data):
            yield data


def _describe(network: Graph, partition: Iterable[Any]) -> list[Tabulation]:
    with reported():
        first = next(_examples(partition), None)
        return [] if first is None else [Tabulation.of(network, first)]


def _stage(
    shipped: ShippedFiles, table: Tabulation, folder: str, number: int, partition: Iterable[Any]
) -> list[None]:
    with reported(), tempfile.TemporaryFile() as spool:
        batches = datasets.mini_batches(_examples(partition), _ROWS_AT_ONCE)
        write_parquet(map(table.frame, batches), cast(BinaryIO, spool))
        if spool.tell():
            spool.seek(0)
            with shipped.opened() as settings:  # Only now: the RDD's own functions must not see it.
                path = f"{folder}/part-{number:06d}.parquet"
                Storage(settings, patient=True).replace(path, cast(BinaryIO, spool))
    return []
