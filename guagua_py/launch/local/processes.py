"""Runs roles as processes on this machine. `child.py` is the other end of the pipes."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from guagua_py.config import Entry
from guagua_py.errors import revive
from guagua_py.launch.local.forks import Fork, can_fork, import_for_forks
from guagua_py.launch.roles import Died, Event, Events, Failed, Finished, Progress
from guagua_py.storage.tokens import TOKENS
from guagua_py.wire import Json

log = logging.getLogger("guagua")

Process = subprocess.Popen[bytes] | Fork


def how_it_ended(status: int) -> str:
    if status < 0:
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def thread_limits(threads: int) -> dict[str, str]:
    pools = ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return dict.fromkeys(pools, str(max(1, threads)))


class ProcessLauncher:
    def __init__(
        self, application: Json, entries: Sequence[Entry], scratch: Path, threads: int
    ) -> None:
        """`application` comes from `class_location`, and `threads` is the count for each role."""
        self._spec = application | {
            "entries": [vars(entry) for entry in entries],
            "scratch": str(scratch),
        }
        self._environment = thread_limits(threads) | dict(os.environ)
        self._processes: dict[str, Process] = {}
        self._gates: dict[str, threading.Event] = {}
        self._followers: dict[str, threading.Thread] = {}
        self.events = Events()

    def warm_up(self, roles: Sequence[str], may_fork: bool) -> None:
        """Starts the roles' processes, which import while ZooKeeper starts and await `start`."""
        begin = self._fork if may_fork and can_fork() else self._spawn
        for role in roles:
            self._processes[role] = begin(role, 1)
        for role in roles:  # Only now, since no fork may follow a thread.
            self._start_follower(role)

    def start(self, role: str, attempt: int) -> None:
        if role not in self._gates:
            self._processes[role] = self._spawn(role, attempt)
            self._start_follower(role)
        self._gates.pop(role).set()

    def stop(self) -> None:
        for process in self._processes.values():
            process.kill()
        for gate in self._gates.values():
            gate.set()
        for follower in self._followers.values():
            follower.join(30)

    def _command(self, role: str, attempt: int) -> list[str]:
        # The arguments are for `ps`. Settings travel through the pipe, where others cannot look.
        module = "guagua_py.launch.local.child"
        return [sys.executable, "-P", "-m", module, *role.split("-"), str(attempt)]

    def _spawn(self, role: str, attempt: int) -> Process:
        return subprocess.Popen(
            self._command(role, attempt),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            start_new_session=True,  # Ctrl-C reaches the submitter alone, which stops the rest.
        )

    def _fork(self, role: str, attempt: int) -> Process:
        from guagua_py.launch.local import child  # A spawned child runs it as `__main__`.

        import_for_forks()

        def main() -> None:
            os.environ.update(self._environment)
            child.main(role, attempt)

        return Fork(main)

    def _start_follower(self, role: str) -> None:
        gate = self._gates[role] = threading.Event()
        arguments = role, self._processes[role], gate
        self._followers[role] = threading.Thread(target=self._follow, args=arguments, daemon=True)
        self._followers[role].start()

    def _follow(self, role: str, process: Process, gate: threading.Event) -> None:
        assert process.stdin and process.stdout
        ending: Event | None = None
        with suppress(BrokenPipeError, json.JSONDecodeError), process.stdin, process.stdout:
            with suppress(BrokenPipeError):  # It may have left its reason before it went.
                process.stdin.write(json.dumps(self._spec).encode() + b"\n")
                process.stdin.flush()
                gate.wait()  # `start` or `stop` opens it.
                process.stdin.write(json.dumps(TOKENS.lend()).encode() + b"\n")
                process.stdin.flush()
            for line in process.stdout:
                match json.loads(line):
                    case {"iteration": iteration, "figures": figures}:
                        self.events.put(Progress(iteration, figures))
                    case {"level": level, "text": text}:
                        log.log(level, "%s", text)
                    case {"error": description, "traceback": traceback}:
                        error = revive(description)
                        error.add_note(f"In {role}:\n{traceback}")
                        ending = Failed(error)
                    case {"finished": True}:
                        ending = Finished(role)
        how = how_it_ended(process.wait())
        self.events.put(ending or Died(role, how))
