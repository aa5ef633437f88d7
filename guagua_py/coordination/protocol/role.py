"""Does what the master and the workers share: leasing, encoding, starting over and failing."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from guagua_py.api import Computable, Result, Step, Stopwatch
from guagua_py.coordination.protocol.effects import Background, Procedure, Read, retry
from guagua_py.coordination.protocol.job import Job, JobPlan
from guagua_py.coordination.protocol.lease import (
    FAILURE,
    FencedError,
    JobEndedError,
    JobFailedError,
    Lease,
    failure_signals,
)
from guagua_py.coordination.protocol.roster import Roster
from guagua_py.coordination.protocol.snapshots import Snapshot, store_plan
from guagua_py.coordination.protocol.znodes import read_payloads
from guagua_py.coordination.store import ConflictError, Get, OutageError
from guagua_py.errors import GuaguaError
from guagua_py.wire import SERIALIZERS, pack, parsing

_NOT_OUR_FAILURE = (ConflictError, OutageError, FencedError, JobEndedError, JobFailedError)


class Role(ABC):
    def __init__(self, job: Job, lease: Lease, computable: Computable, scratch: Path) -> None:
        self.job = job
        self.lease = lease
        self.roster = Roster(job, lease)
        self.scratch = scratch
        self._stopwatch = computable.stopwatch = Stopwatch(job.options.measures_time)
        self._serializers = {
            "master": SERIALIZERS[job.options.master_serializer],
            "worker": SERIALIZERS[job.options.worker_serializer],
        }
        self._job_plan: bytes | None = None
        self._stored_plan: bytes | None = None
        self.constants = b""
        self.background = Background()
        """A master writes its files here, so that no round waits for them."""
        self.iteration = 0
        """This is the last iteration known to be committed."""
        self.needed = False
        """This is true from taking the lease until the role's work is over."""

    @abstractmethod
    def serve(self) -> Procedure[None]:
        """Does the role's work from wherever the job stands."""

    def run(self) -> Procedure[None]:
        try:
            yield from retry(self._attempt, lambda: self.iteration)
        except JobFailedError as failed:
            raise failed.cause from None
        except JobEndedError as end:
            if self.needed and not end.done:
                raise GuaguaError(
                    f"The znodes of job {self.job.app_id} are gone. Run it again with the same "
                    "guagua.app.id to resume from its last checkpoint."
                ) from None

    def encode(self, sender: str, result: Result) -> bytes:
        with self._stopwatch.phase("encoding"):
            payload = self._serializers[sender].encode(result.to_bytes())
        self._stopwatch.bytes_sent += len(payload)
        return payload

    def decode(self, sender: str, source: str, payload: bytes | memoryview) -> Any:
        complaint = f"The result {source} is damaged, or guagua.{sender}.io.serializer differs"
        with self._stopwatch.phase("encoding"), parsing(complaint):
            data = self._serializers[sender].decode(payload)
            application = self.job.application
            given = data if application.reads_views else bytes(data)
            return application.result_type.from_bytes(given)

    def encode_state(self, step: Step[Any]) -> bytes:
        with self._stopwatch.phase("encoding"):
            return pack(step.figures, step.state)

    def job_plan(self) -> Procedure[JobPlan]:
        return JobPlan.from_bytes((yield from self._job_plan_bytes()), self.job.znodes.plan.node)

    def snapshot_of(self, iteration: int, result: bytes, state: bytes) -> Procedure[Snapshot]:
        if self._stored_plan is None:
            job_plan = yield from self._job_plan_bytes()
            self._stored_plan = yield from store_plan(self.job, self.lease, job_plan)
        return Snapshot(iteration, self._stored_plan, self.constants, result, state)

    def _job_plan_bytes(self) -> Procedure[bytes]:
        if self._job_plan is None:
            (self._job_plan,) = yield from read_payloads([self.job.znodes.plan])
        if self._job_plan is None:
            raise JobEndedError(done=False)
        return self._job_plan

    def _attempt(self) -> Procedure[None]:
        yield from self.lease.take()
        self.needed = True
        try:
            yield from self.serve()
        except _NOT_OUR_FAILURE:
            raise
        except Exception as error:
            yield from self.report(error)
            raise

    def report(self, error: BaseException) -> Procedure[None]:
        """Fails the job, unless this role has lost its lease, which may well be the cause."""
        (earlier,) = yield Read([Get(self.job.znodes.signal(FAILURE))])
        if earlier is None:
            yield from self.lease.commit(failure_signals(self.job.znodes, error))
