"""The master's decisions. All its state is committed with each iteration."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from guagua_py.api import Master, Step
from guagua_py.coordination.effects import Now, Procedure, Read, Wait, call
from guagua_py.coordination.job import Job, Snapshot, decode_json, encode_json
from guagua_py.coordination.outputs import discard_staged, publish_file
from guagua_py.coordination.role import Role
from guagua_py.coordination.seat import DONE, STOP, Seat
from guagua_py.coordination.snapshots import prepare_step, read_snapshot, sweep
from guagua_py.coordination.store import Children, ConflictError, Create, Delete
from guagua_py.coordination.vigil import Vigil
from guagua_py.coordination.znodes import CHUNK_BYTES, numbered, prepare_write, read_payloads
from guagua_py.errors import GuaguaError
from guagua_py.wire import Json, pack, parsing, unpack

log = logging.getLogger("guagua")


class MasterRole(Role):
    def __init__(
        self, job: Job, seat: Seat, computable: Master[Any], announce: Callable[[int, Json], None]
    ) -> None:
        super().__init__(job, seat)
        self._computable, self._announce = computable, announce
        self._checkpointed: float | None = None
        self._chunks_seen = False

    def serve(self) -> Procedure[None]:
        yield from discard_staged(self.job, self.seat)
        last = yield from self._resume()
        while last is None or not self.job.is_last(self.iteration, last.result):
            results = yield from self._collect(self.iteration + 1)
            step = yield from call(self._computable.compute, self.iteration + 1, results, last)
            last = yield from self._commit(self._with_halt(step, results), last)
            yield from self._prune()
            yield from self._checkpoint_if_due()
        yield from self._finish(last)

    def _resume(self) -> Procedure[Step[Any] | None]:
        znodes = self.job.znodes
        snapshot = yield from read_snapshot(znodes)
        self.iteration = snapshot.iteration if snapshot else 0
        yield from sweep(znodes, self.seat, self.iteration)
        if snapshot:
            return self._decode(snapshot)
        (published,) = yield Read([Children(znodes.masters)])
        if not numbered(published):
            yield from self._await_workers(0, "registration")
            yield from self.seat.commit(
                [Create(znodes.round(1)), Create(znodes.masters), Create(znodes.master(0).node)]
            )
        return None

    def _decode(self, snapshot: Snapshot) -> Step[Any]:
        znodes, iteration = self.job.znodes, snapshot.iteration
        with parsing(f"The znode {znodes.state(iteration).node} is damaged"):
            figures, state = unpack(snapshot.state)
        result = self.job.decode("master", znodes.master(iteration).node, snapshot.result)
        return Step(result, state, decode_json(znodes.constants.node, snapshot.constants), figures)

    def _await_workers(self, iteration: int, purpose: str) -> Procedure[list[int]]:
        settings, everyone = self.job.settings, self.job.worker_count
        # Iteration 1 describes the data, so no worker may be left out of it.
        enough = (
            max(1, int(everyone * settings["min.workers.ratio"])) if iteration > 1 else everyone
        )
        vigil = Vigil(self.job, purpose)
        while True:
            (names,) = yield from self.seat.look(Children(self.job.znodes.round(iteration)))
            present = numbered(names)
            grace = settings.seconds("min.workers.timeout") - (yield from vigil.elapsed())
            if len(present) >= (everyone if grace > 0 else enough):
                return present
            missing = [f"worker-{n}" for n in sorted(set(range(1, everyone + 1)) - set(present))]
            yield from vigil.wait_for(missing, grace if grace > 0 else float("inf"))

    def _collect(self, iteration: int) -> Procedure[list[Any]]:
        present = yield from self._await_workers(iteration, f"iteration {iteration}")
        slots = [self.job.znodes.worker(iteration, number) for number in present]
        results = []
        for slot, payload in zip(slots, (yield from read_payloads(slots)), strict=True):
            if payload is None:
                raise ConflictError(f"{slot.node} vanished")
            self._chunks_seen |= len(payload) > CHUNK_BYTES
            results.append(self.job.decode("worker", slot.node, payload))
        return results

    def _with_halt(self, step: Step[Any], results: list[Any]) -> Step[Any]:
        unanimous = self.job.settings["worker.halt.enable"] and all(r.halt for r in results)
        if unanimous or STOP in self.seat.signals:
            step.result.halt = True
        return step

    def _commit(self, step: Step[Any], last: Step[Any] | None) -> Procedure[Step[Any]]:
        znodes, iteration = self.job.znodes, self.iteration + 1
        result, state = self.job.encode("master", step.result), pack(step.figures, step.state)
        self._chunks_seen |= max(len(result), len(state)) > CHUNK_BYTES
        changes = yield from prepare_step(znodes, iteration, result, state)
        if last is None:
            constants = encode_json(step.constants)
            changes = (yield from prepare_write(znodes.constants, constants)) + changes
            # Through JSON, so that this master sees exactly what its successor would.
            step = replace(step, constants=decode_json(znodes.constants.node, constants))
        else:
            step = replace(step, constants=last.constants)
        yield from self.seat.commit(changes)
        self.iteration = iteration
        yield from call(self._announce, iteration, step.figures)
        return step

    def _prune(self) -> Procedure[None]:
        """Runs while the workers compute. The usual case needs no reads."""
        znodes, old = self.job.znodes, self.iteration - 2
        if old > 0 and not self._chunks_seen:
            paths = znodes.master(old).node, znodes.state(old).node, znodes.round(old)
            try:
                return (yield from self.seat.commit([Delete(path) for path in paths]))
            except ConflictError:
                pass
        yield from sweep(znodes, self.seat, self.iteration)

    def _checkpoint_if_due(self) -> Procedure[None]:
        interval, now = self.job.settings.seconds("checkpoint.interval"), (yield Now())
        if self._checkpointed is None:
            self._checkpointed = now
        elif interval and now >= self._checkpointed + interval:
            snapshot = yield from read_snapshot(self.job.znodes)
            try:
                if snapshot:
                    path = self.job.checkpoint_path
                    yield from publish_file(self.job, self.seat, path, snapshot.to_bytes())
            except GuaguaError as error:
                yield from call(log.warning, "No checkpoint was written: %s", error)
            self._checkpointed = yield Now()

    def _finish(self, last: Step[Any]) -> Procedure[None]:
        job = self.job
        content = yield from call(self._computable.output, last)
        yield from publish_file(job, self.seat, job.output_path, content)
        yield from call(job.storage.delete, job.checkpoint_path)
        if job.settings["zk.cleanup.enable"]:
            yield from self._await_farewells()
        self.needed = False
        yield from self.seat.commit([Create(job.znodes.signal(DONE))])

    def _await_farewells(self) -> Procedure[None]:
        """Java's workers must read the last result before the clean-up. A lost one is let go."""
        job = self.job
        lenient = job.settings["min.workers.ratio"] < 1
        patience = job.settings.seconds("min.workers.timeout") if lenient else job.patience
        deadline = (yield Now()) + patience
        while True:
            (names,) = yield from self.seat.look(Children(job.znodes.round(self.iteration + 1)))
            left = deadline - (yield Now())
            if len(names or ()) >= job.worker_count or left <= 0:
                return
            yield Wait(left)
