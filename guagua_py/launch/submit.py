"""Submits a job: finds its servers, plans it, opens its znodes, supervises it and clears up."""

import copy
import logging
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from guagua_py.api import Application, Listener
from guagua_py.config import Settings, entries_from, read_entries, read_options
from guagua_py.coordination.admin import stop_job
from guagua_py.coordination.protocol.effects import Procedure, call, drive, retry
from guagua_py.coordination.protocol.files import discard_versions
from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.protocol.lease import DONE, SUBMITTER, Lease, read_signals
from guagua_py.coordination.protocol.lifecycle import (
    close_job,
    open_job,
    prepare_signal_removal,
    reset_job,
)
from guagua_py.coordination.protocol.snapshots import Snapshot, read_snapshot, store_plan
from guagua_py.coordination.protocol.znodes import commit_in_order
from guagua_py.coordination.store import Store
from guagua_py.coordination.store.credentials import ZooKeeperOptions
from guagua_py.coordination.store.memory import MemoryServer
from guagua_py.errors import GuaguaError, InputError, WriteError, is_resumable
from guagua_py.keys import CORES, FRAMEWORK_KEYS, IN_MEMORY
from guagua_py.launch.interrupts import let_ctrl_c_end_waits, uninterrupted
from guagua_py.launch.local.processes import ProcessLauncher
from guagua_py.launch.private_zookeeper import PrivateZooKeeper, find_classpath
from guagua_py.launch.roles import Announce, Launcher, ThreadLauncher, session, supervise
from guagua_py.launch.scratch import discard_staged_by_dead_jobs, new_scratch, registered
from guagua_py.launch.tasks import class_location
from guagua_py.storage import Storage
from guagua_py.storage.tokens import TOKENS
from guagua_py.wire import Json

log = logging.getLogger("guagua")


def tear_down(
    job: Job,
    store: Store,
    error: BaseException | None,
    store_lasts: bool = True,
    stop_roles: Callable[[], None] = lambda: None,
) -> None:
    """Stops the roles, saves the progress if `error` allows a resume, and removes the rest.

    `store_lasts` tells whether the store outlives the job. A failure here is only a warning,
    since the user must see the job's own outcome.
    """
    storage = Storage(job.settings)  # The user is waiting, so no long retries.
    storage.audience = job.storage.audience
    job = copy.copy(job)
    job.storage = storage
    with uninterrupted():
        stop_roles()
        try:
            ending = retry(lambda: _end(job, error, store_lasts))
            drive(ending, store, job.options.zookeeper.connect_timeout)
        except GuaguaError as failure:
            log.warning("The clean-up is incomplete; run `guagua-nn clean` later. %s", failure)
            if is_resumable(error):
                log.info("To resume instead, add -D guagua.app.id=%s", job.app_id)


def _end(job: Job, error: BaseException | None, store_lasts: bool) -> Procedure[None]:
    is_unwritten = isinstance(error, WriteError)
    must_save = is_unwritten or (is_resumable(error) and job.options.checkpoint_interval)
    snapshot = (yield from read_snapshot(job)) if must_save else None
    if snapshot and snapshot.iteration > 1:
        with suppress(WriteError):  # The checkpoint then holds the plan itself.
            job_plan = yield from store_plan(job, None, snapshot.job_plan)
            snapshot = replace(snapshot, job_plan=job_plan)
        place = yield from call(_save, job, snapshot, store_lasts)
        if store_lasts and (is_unwritten or place != job.files.checkpoint):
            # A rerun must not take this run's failure for its own.
            return (yield from commit_in_order((yield from prepare_signal_removal(job.znodes))))
        if snapshot.is_direct and place != job.files.checkpoint:
            return None
    yield from close_job(job)
    if not store_lasts:
        yield from call(discard_versions, job.storage, job.files.commit)
    if error is None and job.files.spare in (yield from call(job.files.saved, job.storage)):
        yield from call(job.storage.delete, job.files.spare)
    if error is None or not store_lasts:
        yield from call(job.files.discard_shared, job.storage)


def _save(job: Job, snapshot: Snapshot, store_lasts: bool) -> str | None:
    """Saves the snapshot in the first place that can hold it, and returns that place."""
    if _write(job, job.files.checkpoint, snapshot):
        place = job.files.checkpoint
    elif snapshot.is_direct:
        place = f"{job.files.commit}-*"
    elif store_lasts:
        place = "ZooKeeper"
    elif _write(job, job.files.spare, snapshot):
        place = job.files.spare
    else:
        log.warning("The iterations since the last checkpoint are lost: no disk can hold them.")
        return None
    message = "Iteration %d is saved in %s. To resume, add -D guagua.app.id=%s"
    log.info(message, snapshot.iteration, place, job.app_id)
    return place


def _write(job: Job, path: str, snapshot: Snapshot) -> bool:
    try:
        job.storage.replace(path, snapshot.to_bytes())
    except GuaguaError as error:
        log.warning("No checkpoint was written: %s", error)
        return False
    return True


def configure(
    kind: type[Application[Any]],
    values: Mapping[str, Any] = {},
    *,
    path: str | None = None,
    flags: Sequence[str] = (),
) -> Settings:
    """Reads settings from a .properties file, `key=value` flags and `values`. The last wins."""
    entries = [*read_entries(path, flags), *entries_from(values)]
    return Settings([*FRAMEWORK_KEYS, *kind.keys], entries)


def run_job(
    kind: type[Application[Any]],
    settings: Settings,
    listeners: Sequence[Listener] = (),
    *,
    may_fork: bool = False,
) -> str:
    """Runs a job to its end and returns the path of its output.

    With `may_fork`, the roles may be copies of this process, which must exist for this job alone.
    """
    if not settings["app.id"]:
        app_id = f"job_{time.strftime('%Y%m%d_%H%M%S')}_{secrets.token_hex(2)}"
        settings = settings.with_values({"app.id": app_id})
    with choose_servers(settings) as servers, TOKENS.job(), ExitStack() as stack:
        job = Job(kind(servers.settings), Storage(settings, patient=True))
        scratch = new_scratch(job.options.scratch_dir, job.app_id)
        local = stack.enter_context(ExitStack())
        local.callback(shutil.rmtree, scratch, ignore_errors=True)
        launcher = _choose_launcher(job, servers, scratch, may_fork)
        local.callback(launcher.stop)

        # A private ZooKeeper and the roles' processes are starting meanwhile.
        plan = job.application.plan()
        let_ctrl_c_end_waits()
        discard_staged_by_dead_jobs(job.files, Storage(settings))
        Storage(settings).require_writable(job.files.output)
        store = stack.enter_context(servers.connect())
        lease = Lease(job, SUBMITTER)
        job.guard_files(drive(open_job(job, plan, lease), store, job.outage_patience))
        drive(reset_job(job, lease), store, job.outage_patience)

        address = job.options.zookeeper.servers
        lasting = address if servers.outlive_job else None
        stack.enter_context(registered(job.files, lasting, Storage(settings)))
        # The caches go before a checkpoint is written, which makes room for it on a full disk.
        stack.push(lambda _, error, __: tear_down(job, store, error, bool(lasting), local.close))
        for listener in listeners:
            listener.on_start(job.app_id, None if servers.memory else address)
        supervise(launcher, job, announcer(job, store, listeners))
        if DONE not in drive(retry(lambda: read_signals(job.znodes)), store, job.outage_patience):
            raise GuaguaError(f"The znodes of job {job.app_id} were removed before it was done.")
    return job.files.output


def announcer(job: Job, store: Store, listeners: Sequence[Listener]) -> Announce:
    """Returns a function that tells every listener of an iteration, and obeys a wish to stop."""

    def announce(iteration: int, figures: Json) -> None:
        answers = [listener.on_iteration(iteration, figures) for listener in listeners]
        if any(answers):
            drive(stop_job(job.app_id), store, job.outage_patience)

    return announce


def _choose_launcher(job: Job, servers: "Servers", scratch: Path, may_fork: bool) -> Launcher:
    if job.options.launcher == "spark":
        # Other jobs need no pyspark.
        from guagua_py.launch.spark.launcher import SparkLauncher, require_fit

        require_fit(job.application, has_private_zookeeper=servers.private is not None)
        return SparkLauncher(job, scratch)
    if job.options.launcher == "threads" or servers.memory:
        return ThreadLauncher(job, scratch, servers.memory)
    location = class_location(type(job.application))
    launcher = ProcessLauncher(location, job.settings.entries, scratch, CORES // job.worker_count)
    launcher.warm_up(job.options.role_names, may_fork)
    return launcher


@dataclass(frozen=True)
class Servers:
    settings: Settings
    """These are the job's settings, with `zk.servers` filled in."""
    private: PrivateZooKeeper | None = None
    memory: MemoryServer | None = None

    @property
    def outlive_job(self) -> bool:
        return not self.private and not self.memory

    def connect(self) -> AbstractContextManager[Store]:
        """Opens the submitter's session, once a private server has started."""
        if self.private:
            self.private.await_ready(read_options(ZooKeeperOptions, self.settings))
        return session(self.settings, self.memory)


def in_memory_by_default(settings: Settings) -> Settings:
    """Makes a job run on threads in memory, unless its settings name a launcher or servers."""
    is_chosen = settings.is_given("launcher") or settings["zk.servers"]
    return settings if is_chosen else settings.with_values({"zk.servers": IN_MEMORY})


@contextmanager
def choose_servers(settings: Settings) -> Iterator[Servers]:
    """A private server starts in the background, and stops when the block ends."""
    address = settings["zk.servers"]
    private = None if address else _start_private()
    address = private.address if private else address or IN_MEMORY
    memory = MemoryServer() if address == IN_MEMORY else None
    try:
        yield Servers(settings.with_values({"zk.servers": address}), private, memory)
    finally:
        if private:
            private.stop()


def _start_private() -> PrivateZooKeeper | None:
    try:
        return PrivateZooKeeper(find_classpath())
    except InputError:
        raise
    except (GuaguaError, OSError) as error:
        log.warning("%s, so this job runs on threads, without ZooKeeper.", error)
        return None
