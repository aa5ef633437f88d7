"""What the master and the workers share: taking a seat, starting over, and reporting failure."""

from abc import ABC, abstractmethod

from guagua_py.coordination.effects import Procedure, Read, persist
from guagua_py.coordination.job import Job, encode_json
from guagua_py.coordination.seat import FAILURE, FencedError, JobEndedError, JobFailedError, Seat
from guagua_py.coordination.store import ConflictError, Create, Get, OutageError
from guagua_py.errors import GuaguaError, describe

_NOT_OUR_FAILURE = (ConflictError, OutageError, FencedError, JobEndedError, JobFailedError)
_MAX_MESSAGE = 20_000


class Role(ABC):
    def __init__(self, job: Job, seat: Seat) -> None:
        self.job, self.seat = job, seat
        self.iteration = 0
        """The last iteration known to be committed."""
        self.needed = False
        """True from taking the seat until the role's work is over."""

    @abstractmethod
    def serve(self) -> Procedure[None]:
        """Does the role's work from wherever the job stands."""

    def run(self) -> Procedure[None]:
        try:
            yield from persist(self._attempt, lambda: self.iteration)
        except JobFailedError as failed:
            raise failed.cause from None
        except JobEndedError as end:
            if self.needed and not end.done:
                raise GuaguaError(
                    f"The znodes of job {self.job.app_id} are gone. Run it again with the same "
                    "guagua.app.id to resume from its last checkpoint."
                ) from None

    def _attempt(self) -> Procedure[None]:
        yield from self.seat.take()
        self.needed = True
        try:
            yield from self.serve()
        except _NOT_OUR_FAILURE:
            raise
        except Exception as error:
            yield from self.report(error)
            raise

    def report(self, error: BaseException) -> Procedure[None]:
        """Fails the job. It is fenced: what a deposed role trips over is no failure of the job."""
        path, failure = self.job.znodes.signal(FAILURE), describe(error)
        failure["message"] = str(failure["message"])[:_MAX_MESSAGE]
        (earlier,) = yield Read([Get(path)])
        if earlier is None:
            yield from self.seat.commit([Create(path, encode_json(failure))])
