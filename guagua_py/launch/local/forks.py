"""Starts a role as a copy of this process, which spares it the imports.

A small job is mostly imports, so this saves a default one about a tenth of its time. A process with
threads cannot fork safely, so restarts and `run_job` start new interpreters.
"""

import gc
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path


def stay_forkable() -> None:
    """Keeps NumPy from starting threads. It must be called before NumPy is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def import_for_forks() -> None:
    """Imports once what each role would import by itself."""
    import_module("guagua_py.coordination.store.zookeeper")
    import_module("guagua_py.coordination.link.zeromq")


def can_fork() -> bool:
    """Tells whether this is Linux and no other thread runs, whose locks a copy would inherit."""
    return sys.platform == "linux" and len(list(Path("/proc/self/task").glob("*"))) == 1


class Fork:
    """Runs `main` with pipes for stdin and stdout. It offers what the launcher uses of `Popen`."""

    def __init__(self, main: Callable[[], None]) -> None:
        (its_input, our_output), (our_input, its_output) = os.pipe(), os.pipe()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, `wait` gets no status.
        sys.stdout.flush()
        gc.freeze()  # A collection would touch, and so copy, every page.
        self._pid = os.fork()
        if not self._pid:
            try:
                _start_afresh(its_input, its_output)
                main()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.close(its_input)
        os.close(its_output)
        self.stdin = os.fdopen(our_output, "wb")
        self.stdout = os.fdopen(our_input, "rb")
        self._status: int | None = None
        self._reaping = threading.Lock()

    def kill(self) -> None:
        with self._reaping:  # Once it is reaped, its id may be another's.
            if self._status is None:
                os.kill(self._pid, signal.SIGKILL)

    def wait(self) -> int:
        os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
        with self._reaping:
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            return self._status


def _start_afresh(stdin: int, stdout: int) -> None:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    logging.getLogger("guagua").handlers.clear()
    os.dup2(stdin, 0)
    os.dup2(stdout, 1)
    sys.stdin = os.fdopen(0, closefd=False)
    # Whoever watches a pipe of the parent's must see it end with the parent. The numbers stay
    # taken, since inherited objects still own them.
    void = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in (0, 1, 2, void):
            os.dup2(void, descriptor, inheritable=False)
