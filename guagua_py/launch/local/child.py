"""Runs a role in a child process, which reads its job on stdin and writes JSON lines."""

import ctypes
import importlib
import json
import logging
import os
import shutil
import sys
import threading
import traceback
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from guagua_py.config import Entry, Settings
from guagua_py.coordination.protocol.job import Job
from guagua_py.errors import describe
from guagua_py.keys import FRAMEWORK_KEYS
from guagua_py.launch.roles import new_store, run_launched_role
from guagua_py.launch.tasks import located_class
from guagua_py.storage import Storage
from guagua_py.storage.tokens import TOKENS
from guagua_py.wire import Json

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _Pipe(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._pipe = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)  # Whatever the application prints must not end up in the pipe.

    def send(self, **message: Any) -> None:
        self._pipe.write(json.dumps(message) + "\n")

    def emit(self, record: logging.LogRecord) -> None:
        self.send(level=record.levelno, text=record.getMessage())


def _follow_launcher(scratch: str, started: threading.Event) -> None:
    """Starts the role when the job's tokens arrive, and ends the process when the input ends."""
    while (line := sys.stdin.readline()).endswith("\n"):
        TOKENS.borrow(json.loads(line))
        started.set()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def _load_job(spec: Json) -> Job:
    kind = located_class(spec)
    entries = [Entry(**entry) for entry in spec["entries"]]
    settings = Settings([*FRAMEWORK_KEYS, *kind.keys], entries)
    return Job(kind(settings), Storage(settings, patient=True))


def _run(spec: Json, name: str, attempt: int, pipe: _Pipe, started: threading.Event) -> None:
    def announce(iteration: int, figures: Json) -> None:
        pipe.send(iteration=iteration, figures=figures)

    job = _load_job(spec)
    if name.startswith("worker") and attempt == 1:
        for module in job.application.worker_imports:
            importlib.import_module(module)
    with closing(new_store(job.settings)) as store:
        started.wait()
        run_launched_role(job, store, name, attempt, Path(spec["scratch"]), announce)


def prepare_process(role: str) -> None:
    with suppress(OSError):  # For `ps` and `top`, where a fork would look like the submitter.
        Path("/proc/self/comm").write_text(role)
    # glibc would hand each round's buffers back to the system, and fault them in again in the next.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def main(role: str, attempt: int) -> None:
    prepare_process(role)
    pipe, spec = _Pipe(), json.loads(sys.stdin.readline())
    started = threading.Event()
    watcher = threading.Thread(target=_follow_launcher, args=(spec["scratch"], started))
    watcher.start()
    logging.getLogger("guagua").addHandler(pipe)
    logging.getLogger("guagua").setLevel(logging.INFO)
    try:
        try:
            _run(spec, role, attempt, pipe, started)
            pipe.send(finished=True)
        except Exception as error:
            pipe.send(error=describe(error), traceback=traceback.format_exc())
    except BrokenPipeError:
        watcher.join()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main(f"{sys.argv[1]}-{sys.argv[2]}", int(sys.argv[3]))
