"""Defines the I/O that a procedure can ask for, and drives procedures on a real store and clock."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ParamSpec, TypeVar

from guagua_py.coordination.link import Endpoint, Link, Message
from guagua_py.coordination.store import Change, ConflictError, OutageError, Policy, Query, Store
from guagua_py.errors import GuaguaError

T = TypeVar("T")
P = ParamSpec("P")

MAX_SETBACKS = 200
_SECONDS_BETWEEN_TURNS = 0.01

_LAST_CALL_SECONDS = 3


@dataclass(frozen=True)
class Read:
    queries: Sequence[Query]
    watch: bool = False


@dataclass(frozen=True)
class Commit:
    changes: Sequence[Change]


@dataclass(frozen=True)
class Wait:
    """Waits until a watch fires, or for this long."""

    seconds: float


@dataclass(frozen=True)
class Now:
    """Asks for a monotonic time in seconds."""


@dataclass(frozen=True)
class Session:
    """Asks for the session's id and its granted timeout."""


@dataclass(frozen=True, repr=False)
class LogIn:
    key: str
    policy: Policy


@dataclass(frozen=True)
class Claim:
    """Closes an existing tree as `LogIn` does new nodes."""

    path: str


@dataclass(frozen=True)
class Call:
    """Runs the application's code or touches files."""

    function: Callable[[], Any]


@dataclass(frozen=True)
class Start:
    """Begins a `Call` beside the procedure. The answer is its `Future`."""

    function: Callable[[], Any]


@dataclass(frozen=True)
class Join:
    """Waits for a call that was started, and takes its result or its error."""

    future: Future[Any]


@dataclass(frozen=True)
class Open:
    """Asks for a `Link`, which the procedure must close."""

    endpoint: Endpoint


@dataclass(frozen=True)
class Send:
    link: Link
    message: Message


@dataclass(frozen=True)
class Receive:
    """Waits at most this long for a `Message`. The answer is None if there is none yet."""

    link: Link
    seconds: float


_StoreEffect = Read | Commit | Wait | Session | LogIn | Claim
Effect = _StoreEffect | Now | Call | Start | Join | Open | Send | Receive
Procedure = Generator[Effect, Any, T]


def call(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Procedure[T]:
    result: T = yield Call(partial(function, *args, **kwargs))
    return result


def retry(
    attempt: Callable[[], Procedure[T]], progress: Callable[[], object] = lambda: None
) -> Procedure[T]:
    """Starts over after a conflict or an outage.

    Recovery thus takes the path of a normal start, which every job exercises.
    """
    setbacks, reached = 0, progress()
    while True:
        try:
            return (yield from attempt())
        except (ConflictError, OutageError) as error:
            setbacks = setbacks + 1 if progress() == reached else 1
            reached = progress()
            if setbacks > MAX_SETBACKS:
                raise GuaguaError(
                    f"No progress in ZooKeeper after {MAX_SETBACKS} tries; the last met {error!r}."
                ) from error


class Background:
    """Runs procedures one after the other, beside the one that gives it turns.

    Their calls run on a thread, and their other effects during a turn, which raises their errors.
    """

    def __init__(self) -> None:
        self._procedures: deque[Procedure[None]] = deque()
        self._call: Future[Any] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._procedures)

    def add(self, procedure: Procedure[None]) -> Procedure[None]:
        self._procedures.append(procedure)
        yield from self.turn()

    def until_turn(self, seconds: float) -> float:
        """Cuts the owner's wait short while there is work."""
        return min(seconds, _SECONDS_BETWEEN_TURNS) if self.is_busy else seconds

    def turn(self) -> Procedure[None]:
        """Goes on for as long as that takes no waiting for a call."""
        while self.is_busy and (self._call is None or self._call.done()):
            yield from self._advance()

    def finish(self) -> Procedure[None]:
        while self.is_busy:
            yield from self._advance()

    def _advance(self) -> Procedure[None]:
        """Takes the first procedure to its next call, or to its end."""
        procedure, running, self._call = self._procedures.popleft(), self._call, None
        with suppress(StopIteration):
            effect = Join(running) if running else next(procedure)
            while not isinstance(effect, Call):
                try:
                    answer = yield effect
                except Exception as error:
                    effect = procedure.throw(error)
                else:
                    effect = procedure.send(answer)
            self._call = yield Start(effect.function)
            self._procedures.appendleft(procedure)


class _Caller:
    """Runs calls on daemon threads, since an executor's would hold up an interrupted process."""

    def __init__(self) -> None:
        self._running: list[Future[Any]] = []

    def start(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, name="background", daemon=True).start()
        self._running = [*(one for one in self._running if not one.done()), future]
        return future

    def close(self) -> None:
        """Waits a while, since a write that outlasts its role can leave a file behind."""
        wait(self._running, _LAST_CALL_SECONDS)


def drive(procedure: Procedure[T], store: Store, patience: float) -> T:
    """Runs a procedure to its end, and returns its result.

    An outage is raised in the procedure once the store is back, which may take `patience` seconds.
    """
    answer: Any = None
    failure: Exception | None = None
    # An abandoned procedure would hold its sockets until the interpreter exits, and hang it there.
    with closing(procedure), closing(_Caller()) as caller:
        while True:
            try:
                effect = procedure.throw(failure) if failure else procedure.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            answer = failure = None
            try:
                answer = _perform(effect, store, caller)
            except Exception as error:
                failure = error
            if isinstance(failure, OutageError):
                store.connect(patience)


def _perform(effect: Effect, store: Store, caller: _Caller) -> Any:
    match effect:
        case Now():
            return time.monotonic()
        case Send(link, message):
            return link.send(message)
        case Receive(link, seconds):
            return link.receive(seconds)
        case Read(queries, watch):
            return store.read(queries, watch)
        case Commit(changes):
            return store.commit(changes)
        case Wait(seconds):
            return store.wait(seconds)
        case Session():
            return store.session, store.granted_timeout
        case LogIn(key, policy):
            return store.log_in(key, policy)
        case Claim(path):
            return store.claim(path)
        case Call(function):
            return function()
        case Start(function):
            return caller.start(function)
        case Join(future):
            return future.result()
        case Open(endpoint):
            # Jobs on the znodes skip its import time.
            from guagua_py.coordination.link.zeromq import ZeroMqLink

            return ZeroMqLink(endpoint)
