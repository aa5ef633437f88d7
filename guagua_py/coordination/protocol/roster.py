"""Says which workers a round waits for, and for how long.

An elastic job's roster is one znode, whose name is never used twice. A worker checks it in every
write, as it does its lease, and the master deletes it before it names other workers. So the results
of one iteration always stem from one roster, and a change is handled like any other recovery.
"""

import logging
import math
import secrets
from collections.abc import Callable, Collection, Sequence
from typing import Any

from guagua_py.coordination.protocol.effects import Now, Procedure, Read, Wait, call
from guagua_py.coordination.protocol.job import Job, decode_json, encode_json
from guagua_py.coordination.protocol.lease import Lease, lease_holders
from guagua_py.coordination.protocol.snapshots import latest_iteration, latest_pass
from guagua_py.coordination.protocol.znodes import Znodes, ensure
from guagua_py.coordination.store import Children, ConflictError, Create, Delete, Get
from guagua_py.errors import MachineError
from guagua_py.wire import Json

# Most waits are far shorter, and those never read the other roles' leases.
_GRACE_SECONDS = 1.0
Condense = Callable[[Sequence[Any]], Sequence[Any]]

log = logging.getLogger("guagua")

REVIEW_SECONDS = 1.0


class Deadline:
    def __init__(self, job: Job, purpose: str, allowance: float = 1) -> None:
        """`allowance` multiplies the time limit, so that the master's error comes first."""
        self._job = job
        self._purpose = purpose
        self._limit = allowance * job.options.iteration_timeout
        self._began: float | None = None
        self._absent_since: dict[str, float] = {}

    def elapsed(self) -> Procedure[float]:
        now: float = yield Now()
        self._began = now if self._began is None else self._began
        return now - self._began

    def wait_for(self, roles: Sequence[str], at_most: float = float("inf")) -> Procedure[None]:
        """Waits for a watch to fire, unless one of the awaited roles has used up its time."""
        elapsed = yield from self.elapsed()
        if elapsed < _GRACE_SECONDS:
            yield Wait(min(_GRACE_SECONDS - elapsed, at_most))
            return
        leases = yield Read([Children(self._job.znodes.lease(role)) for role in roles], watch=True)
        self._absent_since = {
            role: self._absent_since.get(role, elapsed)
            for role, leases in zip(roles, leases, strict=True)
            if not leases
        }
        patience = self._job.options.recovery_timeout
        if lost := [r for r, since in self._absent_since.items() if elapsed >= since + patience]:
            raise MachineError(
                f"No sign of {_named(lost)} for {patience:g} s while waiting for {self._purpose}. "
                "Check that it was started, or raise guagua.recovery.timeout."
            )
        if elapsed >= self._limit:
            raise MachineError(
                f"No answer from {_named(roles)} in {self._limit:g} s while waiting for "
                f"{self._purpose}. If it is only slow, raise guagua.iteration.timeout."
            )
        deadline = min([self._limit, *(since + patience for since in self._absent_since.values())])
        yield Wait(min(deadline - elapsed, at_most))


def _named(roles: Sequence[str]) -> str:
    names = ["the master" if role == "master" else role.replace("-", " ") for role in roles]
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


class Quorum:
    def __init__(self, job: Job, iteration: int, workers: Sequence[int] | None = None) -> None:
        """`workers` are those who report here: all of them, unless they form a tree."""
        self._job = job
        self._workers = range(1, job.worker_count + 1) if workers is None else workers
        self._deadline = Deadline(job, f"iteration {iteration}" if iteration else "registration")
        self._is_pushed = job.takes_pushes(iteration)
        # Iteration 1 describes the data, so no worker may be left out of it.
        ratio = job.options.min_workers_ratio if iteration > 1 else 1
        self._enough = max(1, int(len(self._workers) * ratio))
        self._grace = 0.0
        self._combines = job.application.combines and iteration > 1
        self._results: dict[int, Any] = {}
        self.present: set[int] = set()

    def is_met(self, present: Collection[int]) -> Procedure[bool]:
        if len(present) >= (1 if self._is_pushed else len(self._workers)):
            return True
        self._grace = self._job.options.min_workers_timeout - (yield from self._deadline.elapsed())
        return self._grace <= 0 and len(present) >= self._enough

    def wait(self, present: Collection[int], at_most: float = float("inf")) -> Procedure[None]:
        missing = [f"worker-{number}" for number in sorted(set(self._workers) - set(present))]
        return self._deadline.wait_for(missing, self.within_grace(at_most))

    def within_grace(self, seconds: float) -> float:
        """Cuts a wait short where the workers who are present may become enough."""
        return min(seconds, self._grace) if self._grace > 0 else seconds

    def add(self, number: int, result: Any) -> None:
        """Records a worker's result. If the application combines results, only the sum is held."""
        if number in self.present:
            return
        self.present.add(number)
        if self._combines and self._results:
            number, earlier = self._results.popitem()
            result = self._job.application.combine(earlier, result)
        self._results[number] = result

    def condense(self, function: Condense) -> None:
        """Replaces the results so far. What stands for them comes before any further worker's."""
        fewer = function(self.results())
        self._results = dict(enumerate(fewer, -len(fewer)))

    def results(self) -> list[Any]:
        return [result for _, result in sorted(self._results.items(), key=lambda item: item[0])]


class Roster:
    """Holds a role's view of the roster. A job that is not elastic has all its workers on it."""

    def __init__(self, job: Job, lease: Lease) -> None:
        self._job, self._lease = job, lease
        self.workers: Sequence[int] = range(1, job.worker_count + 1)
        self.node = ""
        self._is_chosen = False
        self._lanes: int | None = None
        self._absent_since: dict[int, float] = {}
        self._next_review = -math.inf

    def open(self, figures: Json) -> Procedure[None]:
        """Adopts the posted roster, or else posts one. `figures` are those of the latest step."""
        if not self._job.application.is_elastic:
            return
        znodes, self._lanes = self._job.znodes, figures.get("lanes")
        if posted := (yield from read_roster(znodes)):
            (self.node, self.workers), self._is_chosen = posted, False
            return
        # Results that are already there were computed for other shares of the work.
        iteration = yield from latest_iteration(znodes)
        inbox = self._job.inbox(iteration + 1, (yield from latest_pass(znodes)))
        (names,) = yield Read([Children(inbox)])
        yield from ensure(znodes.roster)
        if not self._is_chosen:
            self._choose(self.workers[: self._lanes])
        self._is_chosen = False
        outdated = [Delete(f"{inbox}/{name}") for name in names or ()]
        posting = Create(self.node, encode_json({"workers": self.workers}))
        yield from self._lease.commit([*outdated, posting])

    def shorten(self, figures: Json) -> Procedure[None]:
        """Withdraws a roster that has more workers than lanes. The next `open` posts the rest."""
        if self.node and len(self.workers) > figures["lanes"]:
            yield from self._withdraw(self.workers[: figures["lanes"]])

    def review(self) -> Procedure[None]:
        """Makes the master start over if a worker is gone, or if a new one can take a lane."""
        if not self.node:
            return
        now: float = yield Now()
        if now < self._next_review:
            return
        self._next_review, options = now + REVIEW_SECONDS, self._job.options
        live = live_workers((yield from lease_holders(self._job.znodes)))
        self._absent_since = {
            number: self._absent_since.get(number, now) for number in set(self.workers) - live
        }
        # A worker that is only restarting keeps its lanes, since it has their rows.
        grace = min(options.min_workers_timeout, options.recovery_timeout / 2)
        gone = {number for number, since in self._absent_since.items() if now >= since + grace}
        staying = [number for number in self.workers if number not in gone]
        room = self._lanes or len(self.workers)  # Nobody is added while the data is being loaded.
        workers = [*staying, *sorted(live.difference(staying))][:room]
        if live and workers != self.workers:
            yield from self._withdraw(workers)
            yield from call(log.info, "The job goes on with %s.", _described(workers))
            raise ConflictError("the roster has changed")

    def await_place(self, number: int) -> Procedure[int]:
        """Stands by until this worker is on the roster, and returns its place there."""
        job, seen = self._job, None
        while True:
            yield from self._lease.look(Children(job.znodes.roster))
            if (posted := (yield from read_roster(job.znodes))) and number in posted[1]:
                self.node, self.workers = posted
                self._lease.condition = self.node
                return self.workers.index(number)
            if (latest := (yield from latest_iteration(job.znodes))) != seen:
                seen, deadline = latest, Deadline(job, "a share of the work", allowance=2)
            yield from deadline.wait_for(["master"])

    def _withdraw(self, successors: Sequence[int]) -> Procedure[None]:
        outdated = self.node
        self._choose(successors)
        yield from self._lease.commit([Delete(outdated)])

    def _choose(self, workers: Sequence[int]) -> None:
        self.workers, self._is_chosen = list(workers), True
        self.node = f"{self._job.znodes.roster}/{secrets.token_hex(8)}"


def read_roster(znodes: Znodes) -> Procedure[tuple[str, list[int]] | None]:
    """Returns the roster's znode and its workers, if one is posted."""
    (names,) = yield Read([Children(znodes.roster)])
    for path in (f"{znodes.roster}/{name}" for name in names or ()):
        (node,) = yield Read([Get(path)])
        if node:
            return path, decode_json(path, node.data)["workers"]
    return None


def live_workers(leases: dict[str, list[str]]) -> set[int]:
    return {int(role.removeprefix("worker-")) for role in leases if role.startswith("worker-")}


def _described(workers: Sequence[int]) -> str:
    if len(workers) > 8:
        return f"{len(workers)} workers"
    return f"worker{'s' * (len(workers) > 1)} {', '.join(map(str, sorted(workers)))}"
