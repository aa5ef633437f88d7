"""Says which workers share the work of an elastic job, and changes that as they come and go.

The roster is one znode, whose name is never used twice. A worker checks it in every write, as it
does its lease, and the master deletes it before it names other workers. So the results of one
iteration always stem from one roster, and a change takes the path of any other recovery.
"""

import logging
import math
import secrets
from collections.abc import Sequence

from guagua_py.coordination.protocol.effects import Now, Procedure, Read, call
from guagua_py.coordination.protocol.job import Job, decode_json, encode_json
from guagua_py.coordination.protocol.lease import Lease, lease_holders
from guagua_py.coordination.protocol.passes import latest_pass
from guagua_py.coordination.protocol.quorum import Deadline
from guagua_py.coordination.protocol.snapshots import latest_iteration
from guagua_py.coordination.protocol.znodes import Znodes, ensure
from guagua_py.coordination.store import Children, ConflictError, Create, Delete, Get
from guagua_py.wire import Json

log = logging.getLogger("guagua")

REVIEW_SECONDS = 1.0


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
