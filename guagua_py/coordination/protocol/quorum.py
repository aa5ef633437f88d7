"""Tracks which roles a wait is for, how long it may last, and the results that it has so far."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from guagua_py.coordination.protocol.effects import Now, Procedure, Read, Wait
from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.store import Children
from guagua_py.errors import MachineError

# Most waits are far shorter, and those never read the other roles' leases.
_GRACE_SECONDS = 1.0
Condense = Callable[[Sequence[Any]], Sequence[Any]]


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
