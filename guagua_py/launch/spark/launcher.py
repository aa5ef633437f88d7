"""Launches roles on Spark, which schedules and restarts them, and follows them in ZooKeeper."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from guagua_py.api import Application, Plan
from guagua_py.config import read_options
from guagua_py.coordination.admin import view_job
from guagua_py.coordination.protocol.effects import drive, retry
from guagua_py.coordination.protocol.job import Job, JobOptions
from guagua_py.coordination.protocol.lease import DONE, FAILURE, SUBMITTER, read_failure
from guagua_py.coordination.store import Store
from guagua_py.errors import GuaguaError, InputError, MachineError
from guagua_py.keys import IN_MEMORY
from guagua_py.launch.roles import Events, Failed, Finished, Progress, opened_plan, session
from guagua_py.launch.spark.driver import RoleTasks, kill_application, run_remotely
from guagua_py.launch.spark.properties import SparkOptions
from guagua_py.launch.spark.shipped_files import ShippedFiles, shipped_files_for
from guagua_py.launch.spark.tasks import spark_context, spark_properties, stream_tasks
from guagua_py.launch.tasks import Order, class_location
from guagua_py.passes import ByteRange, Task
from guagua_py.storage import Storage
from guagua_py.storage.paths import locate

_POLL_SECONDS = 0.25
_WIND_DOWN_SECONDS = 30
_STOP_SECONDS = 90
_ABANDON_SECONDS = 5
_STANDALONE_SLOT_SECONDS = 20
_PROBED_RANGES = 16


@runtime_checkable
class ReadsFiles(Protocol):
    """Marks an application whose workers are best placed near their input."""

    def input_ranges(self, plan: Plan) -> list[list[ByteRange]]:
        """Returns for each worker the path, offset and length of what it reads."""


def nearest_hosts(storage: Storage, ranges: Iterable[ByteRange]) -> list[str]:
    """Returns the machines that store the most of the longest few of these ranges."""
    longest = sorted(ranges, key=lambda one: -one[2])[:_PROBED_RANGES]
    stored = sum((storage.hosts(*one) for one in longest), Counter[str]())
    return [host for host, _ in stored.most_common(3)]


def spark_answers(
    context: Any, shipped: ShippedFiles, storage: Storage, order: bytes, tasks: Sequence[Task]
) -> Iterator[bytes]:
    """Runs a pass's tasks, which Spark schedules and restarts."""
    hosts = [nearest_hosts(storage, task.reads) for task in tasks]
    answer = partial(_answer, shipped, order, [task.splits for task in tasks])
    return stream_tasks(context, answer, hosts)


def _answer(
    shipped: ShippedFiles, order: bytes, splits: list[range], index: int, attempt: int
) -> bytes:
    with shipped.opened() as settings:
        storage, taken = Storage(settings, patient=True), Order.from_bytes(order)
        return taken.answer(storage, splits[index], raises=True)


def require_fit(application: Application[Any], has_private_zookeeper: bool = False) -> None:
    """Refuses, before anything starts, a job that this Spark could never run."""
    options = read_options(JobOptions, application.settings)
    roles = len(options.role_names)
    properties = spark_properties(application.settings, "", roles)
    servers = options.zookeeper.servers
    is_private = has_private_zookeeper or not servers
    if servers == IN_MEMORY or (is_private and not properties.is_this_machine):
        raise InputError("Set guagua.zk.servers to a ZooKeeper that Spark's nodes can reach.")
    properties.require_shared(application.output_path)
    slots, name = properties.most_slots()
    if slots < roles:
        raise InputError(
            f"The job needs {roles} Spark tasks at once, one for each master and worker, but "
            f"{name}={properties[name]} allows {slots}. Raise it, or lower guagua.worker.number."
        )


class SparkLauncher:
    """Runs all roles as the tasks of one Spark job, so the first `start` starts them all."""

    def __init__(self, job: Job, scratch: Path) -> None:
        self._job = job
        self._scratch = scratch
        self._options = read_options(SparkOptions, job.settings)
        roles = len(job.options.role_names)
        self._properties = spark_properties(job.settings, f"guagua {job.app_id}", roles)
        self._cancelled = threading.Event()
        self._ended = Future[None]()
        self._connecting = False
        self._threads: list[threading.Thread] = []
        self.events = Events()

    def start(self, role: str, attempt: int) -> None:
        for target in () if self._threads else (self._launch, self._follow):
            self._threads.append(threading.Thread(target=target, daemon=True))
            self._threads[-1].start()

    def stop(self) -> None:
        self._cancelled.set()
        # Spark cannot be interrupted while it waits for its master, or in YARN's queue.
        if self._connecting and self._properties.tag and not self._ended.done():
            kill_application(self._properties)
        deadline = time.monotonic() + (_ABANDON_SECONDS if self._connecting else _STOP_SECONDS)
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _launch(self) -> None:
        settings, properties = self._job.settings, self._properties
        try:
            application = class_location(type(self._job.application))
            if self._options.archive:
                application["path"] = []
            ranges = self._input_ranges()
            # A table of the catalog may lie on a file system that no setting names.
            systems = {locate(path).system for runs in ranges for path, _, _ in runs}
            paths = [self._job.files.output, *systems]
            with shipped_files_for(settings, paths, self._job.key) as shipped:
                tasks = RoleTasks(application, self._hosts(ranges), self._slots_timeout(), shipped)
                if properties.has_remote_driver:
                    run_remotely(tasks, properties, self._scratch, self._cancelled)
                else:
                    self._connecting = True
                    with spark_context(properties) as context:
                        self._connecting = False
                        tasks.run(context, self._cancelled)
            self._ended.set_result(None)
        except BaseException as error:
            self._ended.set_exception(error)

    def _slots_timeout(self) -> float:
        on_yarn = self._job.options.recovery_timeout
        default = on_yarn if self._properties.is_yarn else _STANDALONE_SLOT_SECONDS
        return self._options.slots_timeout or default

    def _input_ranges(self) -> list[list[ByteRange]]:
        if not isinstance(self._job.application, ReadsFiles):
            return []
        with session(self._job.settings) as store:
            return self._job.application.input_ranges(opened_plan(self._job, store))

    def _hosts(self, ranges: list[list[ByteRange]]) -> dict[str, list[str]]:
        hosts: dict[str, list[str]] = {role: [] for role in self._job.options.role_names}
        storage = Storage(self._job.settings)
        for number, own in enumerate(ranges, 1):
            hosts[f"worker-{number}"] = nearest_hosts(storage, own)
        return hosts

    def _follow(self) -> None:
        try:
            with session(self._job.settings) as store:
                opened_plan(self._job, store)  # This logs in.
                self._await_done(store)
            wait([self._ended], _WIND_DOWN_SECONDS)  # So that Spark records a success.
            self.events.put(Finished("master-1"))
        except BaseException as error:
            self.events.put(Failed(error))

    def _await_done(self, store: Store) -> None:
        job, announced = self._job, 0
        allowance = job.options.iteration_timeout
        deadline = time.monotonic() + allowance
        while not self._cancelled.is_set():
            ended, began = self._ended.done(), time.monotonic()
            view = drive(view_job(job.app_id), store, job.outage_patience)
            if view.iteration > announced:
                announced = view.iteration
                self.events.put(Progress(view.iteration, view.figures))
            if DONE in view.signals:
                return
            if FAILURE in view.signals:
                raise drive(retry(lambda: read_failure(job.znodes)), store, job.outage_patience)
            if ended:
                raise self._ended.exception() or MachineError("Spark ended before the job did.")
            if view.leases.keys() - {SUBMITTER}:
                deadline = began + allowance
            elif began > deadline:
                raise GuaguaError(
                    f"Spark ran no role for {allowance:g} s (guagua.iteration.timeout). "
                    "Check its queue."
                )
            # A look at a large job is costly, so we take few of them.
            wait([self._ended], max(_POLL_SECONDS, 10 * (time.monotonic() - began)))
