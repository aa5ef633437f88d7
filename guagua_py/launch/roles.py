"""Runs one role on one session, supervises all roles of a job, and can run them as threads."""

import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from guagua_py.api import Plan
from guagua_py.config import Settings, read_options
from guagua_py.coordination.direct import DirectRounds, serve_direct
from guagua_py.coordination.protocol.effects import drive
from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.protocol.lease import Lease
from guagua_py.coordination.protocol.lifecycle import join_job
from guagua_py.coordination.protocol.master import MasterRole
from guagua_py.coordination.protocol.role import Role
from guagua_py.coordination.protocol.worker import WorkerRole
from guagua_py.coordination.store import Store
from guagua_py.coordination.store.credentials import ZooKeeperOptions
from guagua_py.coordination.store.memory import MemoryServer, MemoryStore
from guagua_py.errors import GuaguaError, InputError, MachineError
from guagua_py.keys import IN_MEMORY
from guagua_py.wire import Json

log = logging.getLogger("guagua")

Announce = Callable[[int, Json], None]
"""Takes each iteration that the master has finished, and its figures."""

_STOP_SECONDS = 3


def new_store(settings: Settings, memory: MemoryServer | None = None) -> Store:
    if memory:
        return MemoryStore(memory)
    if settings.required("zk.servers") == IN_MEMORY:
        raise InputError("The in-memory store cannot be shared. Give a real ZooKeeper's address.")
    from guagua_py.coordination.store.zookeeper import ZooKeeperStore  # Scoring never needs kazoo.

    return ZooKeeperStore(read_options(ZooKeeperOptions, settings))


@contextmanager
def session(settings: Settings, memory: MemoryServer | None = None) -> Iterator[Store]:
    with closing(new_store(settings, memory)) as store:
        store.connect(read_options(ZooKeeperOptions, settings).connect_timeout)
        yield store


def make_role(
    job: Job, plan: Plan, name: str, attempt: int, scratch: Path, announce: Announce
) -> Role:
    kind, _, number = name.partition("-")
    lease = Lease(job, name, attempt)
    job.guard_files(plan)
    if kind == "master":
        return MasterRole(job, lease, job.application.master(plan), scratch, announce, DirectRounds)
    computable = job.application.worker(plan, int(number), scratch / name)
    return WorkerRole(job, lease, int(number), computable, scratch, serve_direct)


def opened_plan(job: Job, store: Store) -> Plan:
    """Returns the plan that the submitter has left in the job's znodes."""
    plan = drive(join_job(job), store, job.outage_patience)
    if plan is None:
        raise GuaguaError(f"The znodes of job {job.app_id} are gone.")
    return plan


def run_launched_role(
    job: Job, store: Store, name: str, attempt: int, scratch: Path, announce: Announce
) -> None:
    """Connects the store, and runs one role of a job that its submitter has opened."""
    store.connect(job.outage_patience)
    role = make_role(job, opened_plan(job, store), name, attempt, scratch, announce)
    drive(role.run(), store, job.outage_patience)


@dataclass(frozen=True)
class Progress:
    iteration: int
    figures: Json


@dataclass(frozen=True)
class Finished:
    role: str


@dataclass(frozen=True)
class Failed:
    """The role raised an error, and would raise it again."""

    error: BaseException


@dataclass(frozen=True)
class Died:
    role: str
    how: str


Event = Progress | Finished | Failed | Died
Events = queue.SimpleQueue[Event]


class Launcher(Protocol):
    """Starts roles. Each start ends in one `Finished`, `Failed` or `Died` event."""

    events: Events

    def start(self, role: str, attempt: int) -> None: ...

    def stop(self) -> None:
        """Ends every role that still runs."""


def _next_event(launcher: Launcher) -> Event:
    """Waits in short steps, since polars makes a wait without a timeout ignore Ctrl-C."""
    while True:
        with suppress(queue.Empty):
            return launcher.events.get(timeout=1)


def supervise(launcher: Launcher, job: Job, on_progress: Announce) -> None:
    """Starts every role, restarts those that die, and returns when a master has finished."""
    attempts = Counter(job.options.role_names)
    fruitless: Counter[str] = Counter()
    limit = job.options.restart_limit
    masters, workers = job.options.master_count, job.worker_count
    furthest = 0
    for role in attempts:
        launcher.start(role, 1)
    while True:
        match _next_event(launcher):
            case Progress(iteration, figures):
                if iteration > furthest:  # A replay is no progress.
                    furthest = iteration
                    fruitless.clear()
                on_progress(iteration, figures)
            case Finished(role) if role.startswith("master"):
                return
            case Failed(error):
                raise error
            case Died(role, how):
                name = role.replace("-", " ").capitalize()
                if fruitless[role] < limit:
                    log.warning("%s %s; restarting it.", name, how)
                    attempts[role] += 1
                    fruitless[role] += 1
                    launcher.start(role, attempts[role])
                elif role.startswith("master") and masters > 1:
                    masters -= 1
                    log.warning("%s %s; a standby carries on.", name, how)
                elif role.startswith("worker") and furthest and job.spares_workers and workers > 1:
                    workers -= 1
                    log.warning("%s %s; the others carry on.", name, how)
                else:
                    raise MachineError(
                        f"{name} {how}, and its {limit} restarts (guagua.restart.limit) "
                        "are used up."
                    )


class ThreadLauncher:
    def __init__(self, job: Job, scratch: Path, memory: MemoryServer | None) -> None:
        self._job = job
        self._scratch = scratch
        self._memory = memory
        self._running: list[tuple[threading.Thread, Store]] = []
        self.events = Events()

    def start(self, role: str, attempt: int) -> None:
        store = new_store(self._job.settings, self._memory)
        thread = threading.Thread(
            target=self._run, args=(role, attempt, store), name=role, daemon=True
        )
        thread.start()
        self._running.append((thread, store))

    def stop(self) -> None:
        """Closes each role's session. A thread cannot be killed, but can then change nothing."""
        for _, store in self._running:
            store.close()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread, _ in self._running:
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self, name: str, attempt: int, store: Store) -> None:
        def announce(iteration: int, figures: Json) -> None:
            self.events.put(Progress(iteration, figures))

        try:
            run_launched_role(self._job, store, name, attempt, self._scratch, announce)
            self.events.put(Finished(name))
        except BaseException as error:
            self.events.put(Failed(error))
