"""Runs Python functions as Spark tasks. No other module of the framework imports pyspark."""

import json
import logging
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from guagua_py.config import Settings
from guagua_py.errors import GuaguaError, InputError, MachineError, describe, revive
from guagua_py.launch.private_zookeeper import find_java
from guagua_py.launch.spark.properties import Properties, new_properties

try:
    from py4j.protocol import Py4JError
    from pyspark import RDD, SparkConf, SparkContext, StorageLevel, TaskContext
    from pyspark.errors import PySparkException
    from pyspark.find_spark_home import _find_spark_home as spark_home
    from pyspark.serializers import UTF8Deserializer
except ImportError:
    raise InputError('Spark needs pyspark. Run pip install ".[spark]".') from None

log = logging.getLogger("guagua")

Task = Callable[[int, int], Any]
"""Takes the task's index and its attempt, which counts from 1."""

_POLL_SECONDS = 0.2
_EXIT_SECONDS = 20
_MARK = "guagua-error "
_NO_ENVIRONMENT = re.compile(
    r"No module named '?(guagua_py|nn)\b|Cannot run program.*|Python in worker has different.*"
)


class TaskLostError(Exception):
    """Fails an attempt for a reason that the next one need not meet."""


def running_context() -> Any:
    """Returns this process's context, or None. pyspark's public getter would start one."""
    return SparkContext._active_spark_context


def java_objects(context: Any) -> tuple[Any, Any]:
    """Returns the root of the JVM's packages and the Java context, which pyspark keeps private."""
    return context._jvm, context._jsc


def spark_properties(settings: Settings, name: str, slots: int | None) -> Properties:
    """Returns the properties of this process's Spark application, or else of a new one."""
    if context := running_context():
        # Its driver is here, wherever that is.
        return Properties(context.getConf().getAll(), **{"spark.submit.deployMode": "client"})
    if not find_java():
        raise InputError("Spark needs Java 17 or later. Install it, or set JAVA_HOME.")
    return new_properties(settings, name, slots, spark_home())


def spark_program(name: str) -> str:
    return f"{spark_home()}/bin/{name}"


@contextmanager
def spark_context(properties: Properties | None) -> Iterator[Any]:
    """Yields the running context, or one for this block. spark-submit needs no `properties`."""
    if context := running_context():
        yield context
        return
    with ExitStack() as stack:
        try:
            stack.enter_context(_own_jvm(properties))
            context = SparkContext(conf=SparkConf().setAll(list((properties or {}).items())))
        except Exception as error:
            raise GuaguaError(f"Spark did not start: {_reason(error)}") from error
        stack.callback(context.stop)
        if properties:
            python = properties.get("spark.pyspark.python") or os.environ.get("PYSPARK_PYTHON")
            context.pythonExec = python or sys.executable
        log.info("Spark application: %s", context.applicationId)
        yield context


@contextmanager
def _own_jvm(properties: Properties | None) -> Iterator[None]:
    """Runs a JVM for the block unless one runs already, through pyspark's private members.

    Left to itself, pyspark would put the properties and their passwords on a command line, and
    keep the JVM with those properties for the next context.
    """
    if SparkContext._gateway:
        yield
        return
    with _submit_arguments(properties) if properties else nullcontext():
        SparkContext._ensure_initialized()
    gateway: Any = SparkContext._gateway
    try:
        yield
    finally:
        SparkContext._gateway = SparkContext._jvm = None
        if gateway.proc:
            gateway.close()
            gateway.proc.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                gateway.proc.wait(_EXIT_SECONDS)
            gateway.proc.kill()


@contextmanager
def _submit_arguments(properties: Properties) -> Iterator[None]:
    before = os.environ.get("PYSPARK_SUBMIT_ARGS")
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*properties.submit_arguments(Path(folder)), "pyspark-shell"]
        os.environ["PYSPARK_SUBMIT_ARGS"] = shlex.join(arguments)
        try:
            yield
        finally:
            del os.environ["PYSPARK_SUBMIT_ARGS"]
            os.environ.update({"PYSPARK_SUBMIT_ARGS": before} if before else {})


def run_tasks(
    context: Any,
    task: Task,
    hosts: Sequence[Sequence[str]],
    slots_timeout: float = math.inf,
    cancelled: threading.Event | None = None,
) -> list[Any]:
    """Runs a task for each list of preferred hosts. With `slots_timeout`, all must run at once."""
    tasks = _tasks(context, task, hosts)
    return _followed(context, tasks.collect, len(hosts), slots_timeout, cancelled)


def stream_tasks(context: Any, task: Task, hosts: Sequence[Sequence[str]]) -> Iterator[Any]:
    """Runs the tasks, and fetches their results in order. Until then the executors keep them."""
    tasks = _tasks(context, task, hosts).persist(StorageLevel.DISK_ONLY)
    _followed(context, tasks.count, len(hosts), math.inf, None)
    with explained():
        yield from tasks.toLocalIterator(prefetchPartitions=True)
    tasks.unpersist()


def _tasks(context: Any, task: Task, hosts: Sequence[Sequence[str]]) -> Any:
    return _placed(context, hosts).mapPartitionsWithIndex(partial(_attempt, task))


def _followed(
    context: Any,
    action: Callable[[], Any],
    count: int,
    slots_timeout: float,
    cancelled: threading.Event | None,
) -> Any:
    """Returns the result of an action that runs `count` tasks."""
    group, results = uuid.uuid4().hex, Future[Any]()

    def collect() -> None:
        try:
            context.setJobGroup(group, context.appName)
            with explained():
                results.set_result(action())
        except BaseException as error:
            results.set_exception(error)

    threading.Thread(target=collect, daemon=True).start()
    started = failed = 0
    since = time.monotonic()
    try:
        while not wait([results], _POLL_SECONDS).done:
            if cancelled and cancelled.is_set():
                raise GuaguaError("The Spark job was cancelled.")
            running, failures = _count_tasks(context, group)
            if failures > failed:
                log.warning("Spark lost a task, and starts it again.")
            if running > started:
                since = time.monotonic()
            started, failed = max(started, running), max(failed, failures)
            if started < count and time.monotonic() > since + slots_timeout:
                raise InputError(
                    f"The job needs {count} Spark tasks at once, but only {started} have a "
                    f"slot after {slots_timeout:g} s. Lower guagua.worker.number or the "
                    "executors' memory, add executors, or raise guagua.slots.timeout."
                )
        return results.result()
    finally:
        with suppress(Py4JError, AttributeError):  # A context that has stopped has no jobs.
            context.cancelJobGroup(group)


def _placed(context: Any, hosts: Sequence[Sequence[str]]) -> Any:
    """Returns an RDD with a partition for each list of hosts, which only Scala's API can make."""
    if not any(hosts):
        return context.parallelize([], len(hosts))
    jvm, java_context = java_objects(context)
    pairs = [jvm.scala.Tuple2("", jvm.PythonUtils.toSeq(list(names))) for names in hosts]
    strings = jvm.scala.reflect.ClassTag.apply(jvm.java.lang.Class.forName("java.lang.String"))
    placed = java_context.sc().makeRDD(jvm.PythonUtils.toSeq(pairs), strings)
    return RDD(placed.toJavaRDD(), context, UTF8Deserializer())  # type: ignore[no-untyped-call]


def _attempt(task: Task, index: int, placeholder: Iterable[Any]) -> list[Any]:
    list(placeholder)
    context = TaskContext.get()
    assert context
    if gpus := context.resources().get("gpu"):  # Spark only names them, and hides no others.
        # A role's process inherits these. The order is that of the discovery script's nvidia-smi.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus.addresses)
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    with reported():
        return [task(index, context.attemptNumber() + 1)]


@contextmanager
def reported() -> Iterator[None]:
    """Rewords an error in a task so that `explained` finds it in Spark's text."""
    try:
        yield
    except TaskLostError:
        raise
    except Exception as error:
        traceback.print_exc()
        raise RuntimeError(_MARK + json.dumps(describe(error))) from None


@contextmanager
def explained() -> Iterator[None]:
    """Turns a failed Spark job, in the driver, into the error that failed it."""
    try:
        yield
    except (Py4JError, PySparkException) as error:
        raise _explain(error) from None


def _count_tasks(context: Any, group: str) -> tuple[int, int]:
    """Returns how many tasks run or are done, and how many attempts have failed."""
    tracker = context.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
    for stage in filter(None, (tracker.getStageInfo(job.stageIds[0]) for job in jobs)):
        return stage.numActiveTasks + stage.numCompletedTasks, stage.numFailedTasks
    return 0, 0


def _explain(error: Exception) -> GuaguaError:
    text = str(error)
    if found := re.search(_MARK + r"(\{.*\})", text):
        return revive(json.loads(found[1]))
    if found := _NO_ENVIRONMENT.search(text):
        return InputError(
            f"Spark's nodes cannot run this Python ({found[0][:200]}). Run guagua-nn pack, and "
            "name the archive in guagua.environment.archive."
        )
    lost = re.search(r"TaskLostError: (.*)", text)
    return MachineError(f"Spark gave the job up: {lost[1] if lost else _reason(error)}")


def _reason(error: Exception) -> str:
    """Returns a Java exception's own message, without its stack."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return next((line[2:] for line in lines if line.startswith(": ")), lines[0])[:1000]
