"""Provides a folder in which executors leave rows for a job on the same Spark to read."""

import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from guagua_py.config import Settings
from guagua_py.launch.spark.launcher import require_fit
from guagua_py.launch.spark.tasks import java_objects, spark_properties
from guagua_py.launch.submit import configure
from guagua_py.storage import Storage
from guagua_py.storage.paths import has_scheme
from guagua_py.wire import Json
from nn.training.application import NNApplication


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
