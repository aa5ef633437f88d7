"""Kills, freezes and cuts off the hosts of a cluster, while a job runs on it."""

import random
import signal
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Condition
from typing import Any, NamedTuple

from guagua_py import Listener
from sandbox.cluster import Cluster

_PATIENCE_SECONDS = 300


class Fault(NamedTuple):
    kind: str
    """This is `kill`, `freeze` or `cut`. Only roles are killed, since a launcher restarts those."""
    host: str
    seconds: float = 0


class Outcome(NamedTuple):
    """Tells how long it took from a fault until the job was under way again."""

    fault: Fault
    seconds: float
    rounds: int


class Faults(Listener):
    """Strikes again whenever the job has got further, so that each fault's cost can be told."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._changed, self._is_over = cluster, Condition(), False
        self._furthest = 0
        self.outcomes: list[Outcome] = []
        self.times: dict[int, float] = {}
        self.errors: set[tuple[int, float]] = set()
        """A replayed iteration is here twice if its training error differed. One is missing if its
        master failed between saving and announcing it."""

    def on_iteration(self, iteration: int, figures: dict[str, Any]) -> None:
        with self._changed:
            self.times.setdefault(iteration, time.perf_counter())
            self.errors.add((iteration, figures["train_error"]))
            self._furthest = max(self._furthest, iteration)
            self._changed.notify()

    @contextmanager
    def striking(self, faults: Iterable[Fault]) -> Iterator[None]:
        """The block runs the job, which must outlast the faults."""
        with ThreadPoolExecutor(1) as pool:
            struck = pool.submit(self._strike_all, faults)
            try:
                yield
            finally:
                with self._changed:
                    self._is_over = True
                    self._changed.notify()
            struck.result()

    def _strike_all(self, faults: Iterable[Fault]) -> None:
        chance, reached = random.Random(0), self._await_rounds(4)
        for fault in faults:
            usual = self.times[4] - self.times[3]
            time.sleep(chance.random() * usual)  # Anywhere in the round.
            self._strike(fault)
            # The victim may have done its part of the first round already.
            before, reached = reached, self._await_rounds(2)
            seconds = self.times[reached] - self.times[before]
            self.outcomes.append(Outcome(fault, seconds, reached - before))

    def _await_rounds(self, count: int) -> int:
        with self._changed:
            goal = self._furthest + count
            self._changed.wait_for(
                lambda: self._is_over or self._furthest >= goal, _PATIENCE_SECONDS
            )
            if self._furthest < goal:
                raise TimeoutError(f"The job ended or stalled after {len(self.outcomes)} faults.")
            return self._furthest

    def _strike(self, fault: Fault) -> None:
        send = self._cluster.signal
        if fault.kind == "kill":
            send(fault.host, signal.SIGKILL)
        elif fault.kind == "freeze":
            send(fault.host, signal.SIGSTOP)
            time.sleep(fault.seconds)
            send(fault.host, signal.SIGCONT)
        else:
            with self._cluster.network.cut(fault.host):
                time.sleep(fault.seconds)
