"""Defines what a launcher provides, and supervises the roles of any launcher."""

import logging
import queue
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from guagua_py.coordination.protocol.job import Job
from guagua_py.errors import MachineError
from guagua_py.launch.roles import Announce
from guagua_py.wire import Json

log = logging.getLogger("guagua")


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
