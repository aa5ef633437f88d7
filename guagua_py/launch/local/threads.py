"""Runs roles as threads of the submitter."""

import threading
import time
from pathlib import Path

from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.store import Store
from guagua_py.coordination.store.memory import MemoryServer
from guagua_py.launch.roles import Events, Failed, Finished, Progress, new_store, run_launched_role
from guagua_py.wire import Json

_STOP_SECONDS = 3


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
