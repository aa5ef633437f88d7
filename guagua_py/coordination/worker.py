"""A worker's decisions. It keeps no state: any iteration can be redone from the znodes."""

from typing import Any

from guagua_py.api import Worker
from guagua_py.coordination.effects import Procedure, Read, call
from guagua_py.coordination.job import Job, decode_json
from guagua_py.coordination.role import Role
from guagua_py.coordination.seat import Seat
from guagua_py.coordination.store import Change, Children, Create, Delete, Get
from guagua_py.coordination.vigil import Vigil
from guagua_py.coordination.znodes import numbered, payload_of, prepare_write, read_payloads
from guagua_py.wire import Json


class WorkerRole(Role):
    def __init__(self, job: Job, seat: Seat, number: int, computable: Worker[Any]) -> None:
        super().__init__(job, seat)
        self._number, self._computable = number, computable
        self._constants: Json | None = None

    def serve(self) -> Procedure[None]:
        znodes = self.job.znodes
        registration = znodes.worker(0, self._number).node
        published, registered = yield Read([Children(znodes.masters), Get(registration)])
        if not numbered(published) and not registered:
            yield from self.seat.commit([Create(registration)])
        awaited, reported = max(numbered(published), default=0), None
        while True:
            self.iteration, last = yield from self._await_master(awaited)
            ending = self.job.is_last(self.iteration, last)
            self.needed = not ending
            if ending and not self.job.settings["zk.cleanup.enable"]:
                return
            yield from self._report(last, ending, in_step=reported == self.iteration)
            if ending:
                return
            awaited = reported = self.iteration + 1

    def _await_master(self, iteration: int) -> Procedure[tuple[int, Any]]:
        """The master's result for this iteration or, if we have fallen behind, its latest."""
        znodes = self.job.znodes
        vigil = Vigil(self.job, f"iteration {iteration}", allowance=2)
        while True:
            slot = znodes.master(iteration)
            published, node = yield from self.seat.look(Children(znodes.masters), Get(slot.node))
            if (latest := max(numbered(published), default=0)) > iteration:
                iteration = latest
            elif node is None:
                yield from vigil.wait_for(["master"])
            elif iteration == 0:
                return 0, None
            elif (payload := (yield from payload_of(slot, node))) is not None:
                return iteration, self.job.decode("master", slot.node, payload)

    def _report(self, last: Any, ending: bool, in_step: bool) -> Procedure[None]:
        """Replaces our node of the last iteration with one for the next."""
        znodes = self.job.znodes
        old, new = (znodes.worker(self.iteration + i, self._number) for i in (0, 1))
        has_old, has_new = (
            (True, False) if in_step else (yield Read([Get(old.node), Get(new.node)]))
        )
        changes: list[Change] = []
        if not has_new and ending:
            changes = [Create(new.node)]
        elif not has_new:
            constants = yield from self._read_constants()
            result = yield from call(self._computable.compute, self.iteration + 1, last, constants)
            changes = yield from prepare_write(new, self.job.encode("worker", result))
        if has_old:
            changes.insert(0 if ending else len(changes), Delete(old.node))
        yield from self.seat.commit(changes)

    def _read_constants(self) -> Procedure[Json]:
        if self._constants is None and self.iteration > 0:
            slot = self.job.znodes.constants
            (payload,) = yield from read_payloads([slot])
            self._constants = decode_json(slot.node, payload)
        return self._constants or {}
