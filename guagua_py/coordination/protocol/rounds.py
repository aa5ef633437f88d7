"""Runs the master's side of an iteration through the znodes, as in Java."""

import math
from contextlib import suppress
from typing import Any, Protocol

from guagua_py.api import Step
from guagua_py.coordination.protocol.effects import Procedure, Read, call
from guagua_py.coordination.protocol.quorum import Condense, Quorum
from guagua_py.coordination.protocol.role import Role
from guagua_py.coordination.protocol.roster import REVIEW_SECONDS
from guagua_py.coordination.protocol.snapshots import prepare_step, sweep
from guagua_py.coordination.protocol.znodes import (
    CHUNK_BYTES,
    numbered,
    payload_of,
    prepare_removal,
)
from guagua_py.coordination.store import Change, Children, ConflictError, Delete, Get

_READS_AT_ONCE = 16
_CONDENSED_BYTES = 64 << 20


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
