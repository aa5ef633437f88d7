"""Runs the master's side of an iteration over the direct connection."""

from typing import Any

from guagua_py.api import Step
from guagua_py.coordination.direct.hub import Hub, open_link
from guagua_py.coordination.protocol.effects import Now, Procedure, Receive, call
from guagua_py.coordination.protocol.quorum import Quorum
from guagua_py.coordination.protocol.role import Role
from guagua_py.coordination.protocol.snapshots import commit_to_file, write_copy
from guagua_py.storage.paths import locate

_SECONDS_BETWEEN_LOOKS = 1.0
_COST_FACTOR = 10  # Commits keep a store busy for at most a tenth of the time, as do copies.


def _next_turn(began: float, interval: float) -> Procedure[float]:
    """Returns when to write again, after a write that has just ended."""
    now: float = yield Now()
    return now + max(interval, _COST_FACTOR * (now - began))


class DirectRounds:
    """Commits about once a second and in the background, to a file beside the output and a znode.

    All masters therefore need the same output path.
    """

    def __init__(self, role: Role) -> None:
        self._role = role
        self._job = role.job
        self._interval = role.job.options.transport.commit_interval
        self._hub: Hub | None = None
        self._next_commit = self._next_copy = self._next_look = float("-inf")

    def collect(self, iteration: int, pass_number: int) -> Procedure[list[Any]]:
        hub, background = self._hub, self._role.background
        assert hub
        quorum = Quorum(self._job, iteration, hub.children)
        while not (yield from quorum.is_met(quorum.present)):
            yield from background.turn()
            if (now := (yield Now())) >= self._next_look:
                yield from self._role.lease.look()
                yield from self._role.roster.review()
                yield from hub.require_contact(quorum.present)
                yield from quorum.wait(quorum.present, at_most=0)
                self._next_look = now + _SECONDS_BETWEEN_LOOKS
            seconds = background.until_turn(quorum.within_grace(self._next_look - now))
            while message := (yield Receive(hub.link, seconds)):
                yield from hub.take(message, quorum)
                if not self._job.is_lenient:  # A lenient job takes all that has arrived.
                    break
                seconds = 0
        return quorum.results()

    def publish(self, iteration: int, step: Step[Any], result: bytes) -> Procedure[None]:
        role, job = self._role, self._job
        is_last, began = job.is_last(iteration, step.result), (yield Now())
        if self._hub is None and not is_last:
            self._hub = Hub(role, 0, (yield from open_link(role, 0)))
            yield from self._hub.advertise()
        if self._hub and not is_last:  # First, so that the workers compute during the commit.
            yield from self._hub.offer(iteration + 1, result)
        is_new = iteration > role.iteration  # Otherwise the job has only just resumed here.
        # Workers learn of the connection from the first commit, and of the end from the last.
        if is_last or (is_new and (iteration == 1 or not self._interval)):
            yield from role.background.finish()
            yield from self._commit(iteration, result, role.encode_state(step), is_last)
        elif not is_new:
            self._next_commit = began + self._interval
        elif role.background.is_busy:
            return
        elif began >= self._next_commit:
            yield from role.background.add(self._commit(iteration, result, role.encode_state(step)))
        elif began >= self._next_copy and locate(job.files.commit).system:
            yield from role.background.add(self._copy(iteration, result, role.encode_state(step)))

    def _commit(
        self, iteration: int, result: bytes, state: bytes, is_last: bool = False
    ) -> Procedure[None]:
        role, began = self._role, (yield Now())
        snapshot = yield from role.snapshot_of(iteration, result, state)
        yield from commit_to_file(self._job, role.lease, snapshot, is_last)
        self._next_commit = yield from _next_turn(began, self._interval)

    def _copy(self, iteration: int, result: bytes, state: bytes) -> Procedure[None]:
        role, began = self._role, (yield Now())
        snapshot = yield from role.snapshot_of(iteration, result, state)
        yield from call(write_copy, self._job.storage, role.scratch, snapshot)
        self._next_copy = yield from _next_turn(began, self._interval / 10)

    def close(self) -> None:
        if self._hub:
            self._hub.link.close()
