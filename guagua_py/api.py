"""Defines what an application implements. `docs/internals/framework.md` walks through it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

from guagua_py.config import Key, Settings
from guagua_py.passes import AnyPass
from guagua_py.wire import Arrays, Json

_IDLE = nullcontext()


class Stopwatch:
    def __init__(self, is_on: bool = False) -> None:
        self.is_on = is_on
        self.bytes_sent = 0
        self._spans: list[tuple[str, float, float]] = []
        self._free_since: float | None = None

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Times the block under this name. The time between phases counts as `waiting`."""
        return self._timed(name) if self.is_on else _IDLE

    def drain(self) -> Json:
        """Returns and forgets the spans of (phase, Unix start, seconds), and the bytes sent."""
        measured = {"spans": self._spans, "bytes": self.bytes_sent}
        self._spans = []
        self.bytes_sent = 0
        return measured

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        start = time.time()
        if self._free_since is not None:
            self._spans.append(("waiting", self._free_since, max(0, start - self._free_since)))
        yield
        self._free_since = time.time()
        self._spans.append((name, start, max(0, self._free_since - start)))


class Result(Protocol):
    """Carries a message between the master and the workers. The master's `halt` ends the job."""

    halt: bool

    def to_bytes(self) -> bytes: ...

    @classmethod
    def from_bytes(cls, data: bytes) -> Self: ...


R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Step(Generic[R]):
    """Holds all that the master knows after an iteration. A new master continues from it."""

    result: R
    """Every worker receives this result."""
    state: Arrays = field(default_factory=dict)
    """These arrays are committed with the result, but only masters read them."""
    constants: Json = field(default_factory=dict)
    """These values are published once, after iteration 1, and handed to every later call."""
    figures: Json = field(default_factory=dict)
    """The listeners receive these. An entry `iterations` is the most that the job will run.

    An elastic job's figures have an entry `lanes`, which is the most workers that it can use.
    """


class Share(NamedTuple):
    """Says which of an elastic job's lanes a worker carries. Lanes and places count from 0."""

    place: int
    workers: int

    def of(self, lanes: int) -> range:
        return range(self.place, lanes, self.workers)


class Computable:
    stopwatch = Stopwatch()
    """With `guagua.statistics.enable`, the role replaces this with one that is switched on."""


class Master(Computable, ABC, Generic[R]):
    """Merges the workers' results. Whatever it keeps, it must be able to rebuild from a `Step`."""

    current: AnyPass | None = None
    """In iteration 1, the role sets this to any further pass that `results` answer."""

    @abstractmethod
    def compute(
        self, iteration: int, results: Sequence[R], last: Step[R] | None
    ) -> Step[R] | AnyPass:
        """Returns the next step. `results` are in worker order; `last` is None in iteration 1.

        Iteration 1 may return a pass instead, and is then called again with the workers' answers.
        """

    def condense(self, results: Sequence[R]) -> Sequence[R]:
        """Returns fewer results that `compute` can take in place of these, in iteration 1.

        The role calls it with all that it holds whenever they grow large, to save memory.
        """
        return results

    @abstractmethod
    def output(self, last: Step[R]) -> bytes:
        """Returns the content of the job's output file."""


class Worker(Computable, ABC, Generic[R]):
    """Computes on a share of the data. It may cache, but its result depends only on arguments."""

    share = Share(0, 1)
    """In an elastic job, the role sets this, and changes it when workers come or go."""

    @abstractmethod
    def compute(self, iteration: int, last: R | None, constants: Json) -> R:
        """Returns this worker's result. `last` is the master's, and None in iteration 1."""

    def answer(self, step: AnyPass) -> R:
        """Returns this worker's result for a pass that the master has asked for in iteration 1."""
        raise NotImplementedError


@dataclass(frozen=True)
class Plan:
    """Holds what is decided once, before any role starts."""

    details: Json = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    """Each input has a fingerprint here. A job resumes only if they are all unchanged."""


class Application(ABC, Generic[R]):
    """Makes a job's roles. Each process builds its own instance from the settings."""

    keys: ClassVar[Sequence[Key]] = ()
    result_type: type[R]
    combines = False
    """This is true if the application implements `combine`."""
    reads_views = False
    """If true, the result's `from_bytes` may be given a memoryview, which spares a copy."""
    worker_imports: Sequence[str] = ()
    """A worker's process imports these slow modules while it waits for the job to open."""
    is_asynchronous = False
    """If true, each iteration after the first takes whichever results have arrived."""
    is_elastic = False
    """If true, any workers can share the work between them, each by its `Worker.share`."""
    admits_java = False
    """If true, everyone may write the znodes that Java's roles use, since those never log in."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    @abstractmethod
    def output_path(self) -> str:
        """Returns the path of the job's output. Checkpoints lie beside it."""

    def plan(self) -> Plan:
        """Checks the input and divides the work."""
        return Plan()

    def input_files(self, plan: Plan) -> list[str]:
        """Returns the paths of the inputs. Only those who can read them all may read the output."""
        return []

    def carried_over(self, settings: Json, plan: Plan) -> Json:
        """Returns the values that a job which resumes takes from its stored settings."""
        return {}

    def combine(self, first: R, second: R) -> R:
        """Adds two workers' results, after iteration 1. Order and grouping must not matter."""
        raise NotImplementedError

    @abstractmethod
    def master(self, plan: Plan) -> Master[R]: ...

    @abstractmethod
    def worker(self, plan: Plan, number: int, scratch: Path) -> Worker[R]:
        """Makes worker `number`, counted from 1. The folder `scratch` outlives a restart."""


class Listener:
    """Follows a job from the submitting process."""

    def on_start(self, app_id: str, servers: str | None) -> None:
        """This is called once the job's znode exists. `servers` is None for a job in memory."""

    def on_iteration(self, iteration: int, figures: Json) -> bool | None:
        """This is called after each iteration of the master. Return True to stop the job."""
