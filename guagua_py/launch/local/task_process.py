"""Runs a pass's tasks in child processes. Both ends of their pipes are here."""

import json
import logging
import os
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from guagua_py.config import PREFIX, Entry, Settings
from guagua_py.errors import MachineError
from guagua_py.keys import CORES, FRAMEWORK_KEYS
from guagua_py.launch.local.child import prepare_process
from guagua_py.launch.local.processes import how_it_ended, thread_limits
from guagua_py.launch.tasks import ALWAYS, Order
from guagua_py.storage import Storage
from guagua_py.storage.tokens import TOKENS

log = logging.getLogger("guagua")


class _DiedError(Exception):
    """Says how a worker's process ended."""


class _Process:
    def __init__(self, settings: Settings, number: int, count: int) -> None:
        """The process is one of `count`, which share the cores."""
        self._settings, self._order = settings, b""
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, "worker", str(number), str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=thread_limits(CORES // count) | dict(os.environ),
                start_new_session=True,  # Ctrl-C reaches the submitter alone, which stops the rest.
            )

    def answer(self, order: bytes, splits: range, path: Path) -> None:
        ours = {PREFIX + key.name for key in FRAMEWORK_KEYS}
        request = {
            "splits": [splits.start, splits.stop],
            "entries": [vars(entry) for entry in self._settings.entries if entry.key in ours],
            "path": str(path),
            "tokens": TOKENS.lend(),
        }
        try:
            self._pipe.send_bytes(json.dumps(request).encode())
            self._pipe.send_bytes(b"" if order is self._order else order)
            self._order = order
            if not self._pipe.poll(limit := self._settings.seconds("iteration.timeout")):
                raise MachineError(
                    f"No answer from a worker in {limit:g} s. If it is only slow, raise "
                    "guagua.iteration.timeout."
                )
            if cause := self._pipe.recv_bytes().decode():
                raise MachineError(f"Cannot write {path}: {cause}. See guagua.scratch.dir.")
        except (EOFError, OSError):
            raise _DiedError(how_it_ended(self.close())) from None

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> int:
        assert self._process.stdin
        self._process.kill()
        self._process.stdin.close()
        self._pipe.close()
        return self._process.wait()


class TaskProcesses:
    """Holds a process for each worker, and replaces one that dies."""

    def __init__(self, settings: Settings, count: int, folder: str) -> None:
        self._settings, self._count, self._folder = settings, count, folder
        self._running: dict[int, _Process] = {}
        self._idle = queue.LifoQueue[int]()
        self._lock, self._is_closed = threading.Lock(), False
        for number in range(count, 0, -1):
            self._idle.put(number)

    def answer(self, order: bytes, splits: range) -> Path:
        """Returns a file, where the answer waits for its turn and takes no memory."""
        path = Path(self._folder, f"answer-{splits.start}")
        number, limit = self._idle.get_nowait(), self._settings["restart.limit"]
        restarts = 0
        try:
            while True:
                try:
                    self._process(number).answer(order, splits, path)
                    return path
                except _DiedError as how:
                    del self._running[number]
                    if restarts == limit or self._is_closed:
                        raise MachineError(
                            f"Worker {number} {how}, and its {limit} restarts "
                            "(guagua.restart.limit) are used up."
                        ) from None
                    log.warning("Worker %d %s; restarting it.", number, how, extra=ALWAYS)
                    restarts += 1
        finally:
            self._idle.put(number)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for process in list(self._running.values()):
                process.kill()
        for _ in range(self._count):  # A task gives its worker back once that is dead.
            if (number := self._idle.get()) in self._running:
                self._running[number].close()

    def _process(self, number: int) -> _Process:
        with self._lock:
            if self._is_closed:
                raise MachineError("The workers have been stopped.")
            if number not in self._running:
                self._running[number] = _Process(self._settings, number, self._count)
            return self._running[number]


def _end_with_submitter() -> None:
    os.read(0, 1)
    os._exit(1)


def _serve(pipe: Connection) -> None:
    while True:
        request, new = json.loads(pipe.recv_bytes()), pipe.recv_bytes()
        TOKENS.borrow(request["tokens"])
        if new:
            settings = Settings(FRAMEWORK_KEYS, (Entry(**entry) for entry in request["entries"]))
            storage, order = Storage(settings, patient=True), Order.from_bytes(new)
        try:
            Path(request["path"]).write_bytes(order.answer(storage, range(*request["splits"])))
        except OSError as error:
            pipe.send_bytes(str(error.strerror).encode())
        else:
            pipe.send_bytes(b"")


if __name__ == "__main__":
    prepare_process(f"{sys.argv[1]}-{sys.argv[2]}")
    threading.Thread(target=_end_with_submitter, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[3])))
