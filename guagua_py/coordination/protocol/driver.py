"""Carries out a procedure's effects on a real store, network and clock."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from typing import Any, TypeVar

from guagua_py.coordination.protocol.effects import (
    Call,
    Claim,
    Commit,
    Effect,
    Join,
    LogIn,
    Now,
    Open,
    Procedure,
    Read,
    Receive,
    Send,
    Session,
    Start,
    Wait,
)
from guagua_py.coordination.store import OutageError, Store

T = TypeVar("T")

_LAST_CALL_SECONDS = 3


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
