"""Runs a worker. It keeps no state, so any iteration can be redone from the znodes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from guagua_py.api import Share, Worker
from guagua_py.coordination.protocol.effects import Procedure, Read, call
from guagua_py.coordination.protocol.job import (
    Job,
    decode_json,
    guard_heap,
    heap_needed,
    is_too_much,
)
from guagua_py.coordination.protocol.lease import Lease
from guagua_py.coordination.protocol.role import Role
from guagua_py.coordination.protocol.roster import Deadline
from guagua_py.coordination.protocol.snapshots import Pointer, latest_iteration, read_pass
from guagua_py.coordination.protocol.znodes import (
    CHUNK_BYTES,
    Slot,
    numbered,
    prepare_write,
    read_payloads,
)
from guagua_py.coordination.store import Change, Children, Create, Delete, Get
from guagua_py.wire import Json

Compute = Callable[[int, Any], Procedure[Any]]
"""Takes an iteration and the master's last result, and returns the worker's result."""


class WorkerRole(Role):
    def __init__(
        self,
        job: Job,
        lease: Lease,
        number: int,
        computable: Worker[Any],
        scratch: Path,
        serve_direct: Callable[[Role, int, Compute], Procedure[int]],
    ) -> None:
        """`serve_direct` takes over if the master leaves the znodes, until the job ends."""
        super().__init__(job, lease, computable, scratch)
        self._number = number
        self._computable = computable
        self._serve_direct = serve_direct
        self._constants: Json | None = None

    def serve(self) -> Procedure[None]:
        job, znodes = self.job, self.job.znodes
        registration = znodes.worker(0, self._number).node
        published, registered = yield Read([Children(znodes.masters), Get(registration)])
        if not numbered(published) and not registered:
            yield from self.lease.commit([Create(registration)])
        if job.application.is_elastic:
            self.needed = False
            place = yield from self.roster.await_place(self._number)
            self._computable.share, self.needed = Share(place, len(self.roster.workers)), True
        awaited, reported = max(numbered(published), default=0), None
        while True:
            self.iteration, last = yield from self._await_master(awaited)
            if isinstance(last, Pointer):
                if not last.is_last:
                    self.iteration = yield from self._serve_direct(
                        self, self._number, self._compute
                    )
                break
            if job.is_last(self.iteration, last):
                break
            if self.iteration == 0:
                yield from self._answer_passes()
                awaited = 1
            elif job.takes_pushes(self.iteration + 1):
                awaited = yield from self._push(last)
            else:
                yield from self._report(last, in_step=reported == self.iteration)
                awaited = reported = self.iteration + 1
        self.needed = False
        if job.options.removes_znodes:
            yield from self._acknowledge_end()

    def _await_master(self, iteration: int) -> Procedure[tuple[int, Any]]:
        """Returns the iteration and result of the master: this one, or a later if there is one."""
        znodes = self.job.znodes
        deadline = Deadline(self.job, f"iteration {iteration}", allowance=2)
        while True:
            (names,) = yield from self.lease.look(Children(znodes.masters))
            if (latest := max(numbered(names), default=-1)) == iteration == 0:
                return 0, None
            if latest < iteration:
                yield from deadline.wait_for(["master"])
                if iteration == 0:  # It has no result to read.
                    continue
                latest = iteration  # Most likely it woke us, and to look first costs a round trip.
            slot = znodes.master(latest)
            (payload,) = yield from read_payloads([slot])
            if payload is not None:
                return latest, Pointer.within(payload) or self.decode("master", slot.node, payload)

    def _answer_passes(self) -> Procedure[None]:
        """Takes part in each pass of iteration 1, until the master has published that iteration."""
        znodes, answered = self.job.znodes, None
        while True:
            queries = Children(znodes.passes), Children(znodes.masters)
            passes, published = yield from self.lease.look(*queries)
            if max(numbered(published), default=0):
                return
            if (latest := max(numbered(passes), default=0)) != answered:
                yield from self._answer(latest) if latest else self._report(None, in_step=False)
                answered, deadline = latest, Deadline(self.job, "iteration 1", allowance=2)
            else:
                yield from deadline.wait_for(["master"])

    def _answer(self, pass_number: int) -> Procedure[None]:
        slot = self.job.result_slot(1, self._number, pass_number)
        (answered,) = yield Read([Get(slot.node)])
        if not answered:
            step = yield from read_pass(self.job.znodes, pass_number)
            result = yield from call(self._computable.answer, step)
            yield from self.lease.commit((yield from self._prepare_result(slot, result)))

    def _report(self, last: Any, in_step: bool) -> Procedure[None]:
        """Replaces our node of the last iteration with one for the next."""
        old, new = (self.job.znodes.worker(self.iteration + i, self._number) for i in (0, 1))
        has_old, has_new = (
            (True, False) if in_step else (yield Read([Get(old.node), Get(new.node)]))
        )
        changes: list[Change] = []
        if not has_new:
            result = yield from self._compute(self.iteration + 1, last)
            changes = yield from self._prepare_result(new, result)
        yield from self.lease.commit([*changes, Delete(old.node)] if has_old else changes)

    def _push(self, last: Any) -> Procedure[int]:
        """Leaves a result, and returns the latest iteration once the master has taken it."""
        znodes, slot = self.job.znodes, self.job.result_slot(self.iteration + 1, self._number)
        (waiting,) = yield Read([Children(znodes.pushes)])
        if self._number not in numbered(waiting):
            result = yield from self._compute(self.iteration + 1, last)
            yield from self.lease.commit((yield from self._prepare_result(slot, result)))
        deadline = Deadline(self.job, "it to take a result", allowance=2)
        while self._number in numbered((yield from self.lease.look(Children(znodes.pushes)))[0]):
            yield from deadline.wait_for(["master"])
        return (yield from latest_iteration(znodes))

    def _prepare_result(self, slot: Slot, result: Any) -> Procedure[list[Change]]:
        """Guards the server's heap in iteration 1, whose results the master cannot foresee."""
        payload, options = self.encode("worker", result), self.job.options
        size, workers = len(payload), len(self.roster.workers)
        if self.iteration == 0 and is_too_much(options, heap_needed(size, workers, workers)):
            # Workers with few rows send little, so only those count that have sent as we would.
            ours = slot.chunks if size > CHUNK_BYTES else slot.node
            (others,) = yield Read([Children(ours.rpartition("/")[0])])
            count = len({self._number, *numbered(others)})
            what, remedy = "The results of iteration 1", "Use fewer workers"
            yield from call(guard_heap, options, heap_needed(size, count, count), what, remedy)
        return (yield from prepare_write(slot, payload))

    def _acknowledge_end(self) -> Procedure[None]:
        old, new = (self.job.znodes.worker(self.iteration + i, self._number).node for i in (0, 1))
        has_old, has_new = yield Read([Get(old), Get(new)])
        changes: list[Change] = [Delete(old)] if has_old else []
        yield from self.lease.commit(changes if has_new else [*changes, Create(new)])

    def _compute(self, iteration: int, last: Any) -> Procedure[Any]:
        if self._constants is None and iteration > 1:
            slot = self.job.znodes.constants
            (payload,) = yield from read_payloads([slot])
            self._constants = decode_json(slot.node, payload)
        return (yield from call(self._computable.compute, iteration, last, self._constants or {}))
