"""Runs the master. All its state is committed, so any successor can go on from it."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from guagua_py.api import Master, Step
from guagua_py.coordination.protocol.effects import Now, Procedure, Read, Wait, call
from guagua_py.coordination.protocol.job import Job, decode_json, encode_json, guard_heap
from guagua_py.coordination.protocol.lease import DONE, STOP, Lease
from guagua_py.coordination.protocol.role import Role
from guagua_py.coordination.protocol.roster import REVIEW_SECONDS, Condense, Quorum
from guagua_py.coordination.protocol.snapshots import (
    Snapshot,
    discard_staged,
    later_copy,
    latest_iteration,
    latest_pass,
    post_pass,
    prepare_step,
    publish_file,
    read_pass,
    read_snapshot,
    sweep,
)
from guagua_py.coordination.protocol.znodes import (
    CHUNK_BYTES,
    ensure,
    numbered,
    payload_of,
    prepare_removal,
    prepare_write,
)
from guagua_py.coordination.store import Change, Children, ConflictError, Create, Delete, Get
from guagua_py.errors import WriteError
from guagua_py.passes import Pass
from guagua_py.wire import Json, parsing, unpack

_READS_AT_ONCE = 16
_CONDENSED_BYTES = 64 << 20

log = logging.getLogger("guagua")


class Rounds(Protocol):
    def collect(self, iteration: int, pass_number: int) -> Procedure[list[Any]]:
        """Returns the workers' results for this iteration, and in iteration 1 for this pass."""

    def publish(self, iteration: int, step: Step[Any], result: bytes) -> Procedure[None]:
        """Hands the step's encoded result to the workers, and commits it now or later."""

    def close(self) -> None: ...


class ZnodeRounds:
    def __init__(self, role: Role, condense: Condense) -> None:
        self._role = role
        self._condense = condense
        self._job = role.job
        self._lease = role.lease
        self._chunks_seen = False
        self._consumed: list[Change] = []

    def await_workers(self, quorum: Quorum, inbox: str) -> Procedure[list[int]]:
        roster, background = self._role.roster, self._role.background
        while True:
            yield from background.turn()
            yield from roster.review()
            (names,) = yield from self._lease.look(Children(inbox))
            if (yield from quorum.is_met(present := numbered(names))):
                return present
            seconds = background.until_turn(REVIEW_SECONDS if roster.node else math.inf)
            yield from quorum.wait(present, seconds)

    def collect(self, iteration: int, pass_number: int) -> Procedure[list[Any]]:
        job, quorum = self._job, Quorum(self._job, iteration, self._role.roster.workers)
        present = yield from self.await_workers(quorum, job.inbox(iteration, pass_number))
        slots = [job.result_slot(iteration, number, pass_number) for number in present]
        held = 0
        for start in range(0, len(slots), _READS_AT_ONCE):
            nodes = yield Read([Get(slot.node) for slot in slots[start : start + _READS_AT_ONCE]])
            for number, slot, node in zip(present[start:], slots[start:], nodes, strict=False):
                if iteration == 1 and held > _CONDENSED_BYTES:
                    yield from call(quorum.condense, self._condense)
                    held = 0
                if (payload := (yield from payload_of(slot, node))) is None:
                    raise ConflictError(f"{slot.node} vanished")
                held += len(payload)
                self._chunks_seen |= len(payload) > CHUNK_BYTES
                quorum.add(number, self._role.decode("worker", slot.node, payload))
        if job.takes_pushes(iteration):  # Deleted with the commit, so each is applied once.
            chunks = [slot.chunks for slot in slots if self._chunks_seen]
            self._consumed = [
                *(Delete(slot.node) for slot in slots),
                *(yield from prepare_removal(chunks)),
            ]
        return quorum.results()

    def publish(self, iteration: int, step: Step[Any], result: bytes) -> Procedure[None]:
        state = self._role.encode_state(step)
        self._chunks_seen |= max(len(result), len(state)) > CHUNK_BYTES
        *early, node = yield from prepare_step(self._job.znodes, iteration, result, state)
        changes, znodes, old = [*early, *self._consumed, node], self._job.znodes, iteration - 2
        # Usually one transaction both prunes and publishes, and needs no read.
        if old > 0 and not self._chunks_seen:
            outdated = znodes.master(old).node, znodes.state(old).node, znodes.round(old)
            with suppress(ConflictError):
                return (yield from self._lease.commit([*map(Delete, outdated), *changes]))
        yield from self._lease.commit(changes)
        yield from sweep(znodes, self._lease, iteration)

    def close(self) -> None:
        pass


class MasterRole(Role):
    def __init__(
        self,
        job: Job,
        lease: Lease,
        computable: Master[Any],
        scratch: Path,
        announce: Callable[[int, Json], None],
        direct_rounds: Callable[[Role], Rounds],
    ) -> None:
        """`direct_rounds` makes the transport that replaces the znodes for large results."""
        super().__init__(job, lease, computable, scratch)
        self._computable = computable
        self._announce = announce
        self._direct_rounds = direct_rounds
        self._checkpointed: float | None = None
        self._is_checkpointing = False
        self._rounds: Rounds = self._znode_rounds()

    def serve(self) -> Procedure[None]:
        yield from discard_staged(self.job, self.lease)
        self._rounds = self._znode_rounds()
        self._is_checkpointing = False
        try:
            last = yield from self._resume()
            while last is None or not self.job.is_last(self.iteration, last.result):
                last = yield from self._iterate(last)
            yield from self.background.finish()
        except Exception:
            while self.background.is_busy:  # A write either counts, or removes what it has staged.
                with suppress(Exception):
                    yield from self.background.finish()
            raise
        finally:
            self._rounds.close()
        yield from self._finish(last)

    def _znode_rounds(self) -> ZnodeRounds:
        return ZnodeRounds(self, self._computable.condense)

    def _resume(self) -> Procedure[Step[Any] | None]:
        znodes, storage = self.job.znodes, self.job.storage
        self.iteration = yield from latest_iteration(znodes)
        yield from sweep(znodes, self.lease, self.iteration)
        if self.job.application.is_asynchronous:
            yield from ensure(znodes.pushes)
        snapshot = yield from read_snapshot(self.job)
        if snapshot is None:
            yield from self._register()
            yield from self.roster.open({})
            return None
        step = self._decode(snapshot)
        goes_on = snapshot.is_direct and not self.job.is_last(snapshot.iteration, step.result)
        if goes_on and (copy := (yield from call(later_copy, storage, self.scratch, snapshot))):
            snapshot, step = copy, self._decode(copy)
        self.iteration, self.constants = snapshot.iteration, snapshot.constants
        yield from self.roster.open(step.figures)
        if snapshot.is_direct:
            self._rounds = self._direct_rounds(self)
            yield from self._rounds.publish(self.iteration, step, snapshot.result)
        return step

    def _register(self) -> Procedure[None]:
        znodes = self.job.znodes
        (published,) = yield Read([Children(znodes.masters)])
        if not numbered(published):
            yield from self._znode_rounds().await_workers(Quorum(self.job, 0), znodes.round(0))
            yield from self.lease.commit(
                [Create(znodes.round(1)), Create(znodes.masters), Create(znodes.master(0).node)]
            )

    def _decode(self, snapshot: Snapshot) -> Step[Any]:
        znodes, iteration = self.job.znodes, snapshot.iteration
        with parsing(f"The znode {znodes.state(iteration).node} is damaged"):
            figures, state = unpack(snapshot.state)
        result = self.decode("master", znodes.master(iteration).node, snapshot.result)
        return Step(result, state, decode_json(znodes.constants.node, snapshot.constants), figures)

    def _iterate(self, last: Step[Any] | None) -> Procedure[Step[Any]]:
        iteration = self.iteration + 1
        results, step = yield from self._compute(iteration, last)
        unanimous = self.job.options.workers_may_halt and all(r.halt for r in results)
        if unanimous or STOP in self.lease.signals:
            step.result.halt = True
        result = self.encode("master", step.result)
        if last is None:
            step = yield from self._begin(step, result)
        else:
            step = replace(step, constants=last.constants)
        yield from self._rounds.publish(iteration, step, result)
        if last is None:
            yield from self.roster.open(step.figures)
        self.iteration = iteration
        yield from call(self._announce, iteration, step.figures)
        yield from self._checkpoint_if_due(step, result)
        return step

    def _compute(
        self, iteration: int, last: Step[Any] | None
    ) -> Procedure[tuple[list[Any], Step[Any]]]:
        """Returns the workers' results and the step, after as many passes as iteration 1 takes."""
        znodes = self.job.znodes
        number = 0 if last else (yield from latest_pass(znodes))
        while True:
            self._computable.current = (yield from read_pass(znodes, number)) if number else None
            results = yield from self._rounds.collect(iteration, number)
            step = yield from call(self._computable.compute, iteration, results, last)
            if not isinstance(step, Pass):
                return results, step
            assert last is None, "Only iteration 1 can have further passes."
            number += 1
            yield from post_pass(znodes, self.lease, number, step)

    def _begin(self, step: Step[Any], result: bytes) -> Procedure[Step[Any]]:
        """Publishes the constants, and chooses the transport now that a result's size is known."""
        slot, self.constants = self.job.znodes.constants, encode_json(step.constants)
        yield from self.lease.commit((yield from prepare_write(slot, self.constants)))
        yield from self.roster.shorten(step.figures)
        if self.job.goes_direct(result, step.state, step.figures):
            self._rounds = self._direct_rounds(self)
            yield from call(log.info, "Results travel over a direct connection (guagua.transport).")
        else:
            needed = self.job.heap_needed(result, step.state, step.figures)
            remedy = "Set guagua.transport=direct"
            yield from call(guard_heap, self.job.options, needed, "The job's rounds", remedy)
        # Through JSON, so that this master sees exactly what its successor would.
        return replace(step, constants=decode_json(slot.node, self.constants))

    def _checkpoint_if_due(self, step: Step[Any], result: bytes) -> Procedure[None]:
        interval, now = self.job.options.checkpoint_interval, (yield Now())
        if self._checkpointed is None:
            self._checkpointed = now
        elif interval and now >= self._checkpointed + interval and not self._is_checkpointing:
            self._is_checkpointing, state = True, self.encode_state(step)
            yield from self.background.add(self._checkpoint(self.iteration, result, state))

    def _checkpoint(self, iteration: int, result: bytes, state: bytes) -> Procedure[None]:
        try:
            snapshot = yield from self.snapshot_of(iteration, result, state)
            content = yield from call(snapshot.to_bytes)
            yield from publish_file(self.job, self.lease, self.job.files.checkpoint, content)
        except WriteError as error:
            yield from call(log.warning, "No checkpoint was written: %s", error.__cause__)
        self._checkpointed, self._is_checkpointing = (yield Now()), False

    def _finish(self, last: Step[Any]) -> Procedure[None]:
        job = self.job
        if job.application.is_asynchronous:  # This releases workers whose push came too late.
            yield from self.lease.commit((yield from prepare_removal([job.znodes.pushes])))
        content = yield from call(self._computable.output, last)
        yield from publish_file(job, self.lease, job.files.output, content)
        yield from call(job.storage.delete, job.files.checkpoint)
        if job.options.removes_znodes:
            yield from self._await_acknowledgements()
        self.needed = False
        yield from self.lease.commit([Create(job.znodes.signal(DONE))])

    def _await_acknowledgements(self) -> Procedure[None]:
        """Waits a while for every worker to read the last result, which Java's workers need."""
        job = self.job
        options = job.options
        patience = options.min_workers_timeout if job.spares_workers else options.recovery_timeout
        deadline = (yield Now()) + patience
        while True:
            (names,) = yield from self.lease.look(Children(job.znodes.round(self.iteration + 1)))
            left = deadline - (yield Now())
            if len(names or ()) >= len(self.roster.workers) or left <= 0:
                return
            yield Wait(left)
