"""Implements the store on a real ZooKeeper. No other module imports kazoo."""

import logging
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from kazoo import exceptions, security
from kazoo.client import KazooClient
from kazoo.handlers.threading import AsyncResult, KazooTimeoutError, SequentialThreadingHandler
from kazoo.protocol import serialization

from guagua_py.coordination.store import (
    MAX_REQUEST_BYTES,
    Change,
    Children,
    ConflictError,
    Create,
    Delete,
    Get,
    Node,
    OutageError,
    Policy,
    Query,
    Rights,
    request_size,
)
from guagua_py.coordination.store.credentials import (
    SECRET_VARIABLE,
    ZooKeeperOptions,
    client_options,
    find_secret,
)
from guagua_py.errors import DeniedError, GuaguaError, InputError, MachineError, UnreachableError

_MAX_CHROOT = 100
_EPHEMERAL_SEQUENTIAL = 3
_CONFLICTS = (
    exceptions.NoNodeError,
    exceptions.NodeExistsError,
    exceptions.NotEmptyError,
    exceptions.NoChildrenForEphemeralsError,
)
_OUTAGES = (
    exceptions.ConnectionLoss,
    exceptions.SessionExpiredError,
    exceptions.SessionMovedError,
    exceptions.OperationTimeoutError,
    KazooTimeoutError,
)
_LEAST_PAUSE, _MOST_PAUSE = 0.01, 1.0


class _ThrottledError(Exception):
    """The server is overloaded, and has not applied the request."""


class _QuotaError(Exception):
    """The request would pass a hard quota."""


# kazoo's connection dies of a code that it does not know. -124 asks for a SASL login.
exceptions.EXCEPTIONS.update(
    {-124: exceptions.AuthFailedError, -125: _QuotaError, -127: _ThrottledError}
)


class _Log(logging.Logger):
    """Discards kazoo's log, which holds passwords, after reading the granted timeout from it."""

    granted_timeout = 0.0

    def log(self, level: int, msg: object, *args: Any, **kwargs: Any) -> None:
        if "negotiated session timeout" in str(msg):
            self.granted_timeout = args[2] / 1000


class _Reply(AsyncResult):  # type: ignore[misc]
    """Raises a Ctrl-C that comes during a send, which kazoo catches and reports as an outage."""

    def __init__(self, handler: SequentialThreadingHandler) -> None:
        super().__init__(handler)
        self._handled = sys.exception()  # Requests also clear up after an earlier Ctrl-C.

    def set_exception(self, exception: Exception) -> None:
        caught = sys.exception()
        if isinstance(caught, KeyboardInterrupt | SystemExit) and caught is not self._handled:
            raise caught
        super().set_exception(exception)


class _Handler(SequentialThreadingHandler):  # type: ignore[misc]
    def async_result(self) -> _Reply:
        return _Reply(self)

    def dispatch_callback(self, callback: Any) -> None:
        """Runs it on the connection's own thread, so that an event precedes any later reply."""
        callback.func(*callback.args)

    def select(self, readers: Any, writers: Any, errors: Any, timeout: float | None = None) -> Any:
        """Uses plain `select`, since kazoo's new epoll object costs more than a request."""
        try:
            return select.select(readers, writers, errors, timeout and max(timeout, 0))
        except ValueError:  # A descriptor is past 1023, or closed.
            return super().select(readers, writers, errors, timeout)


class ZooKeeperStore:
    def __init__(self, options: ZooKeeperOptions) -> None:
        self._servers = options.servers
        hosts, _, chroot = self._servers.partition("/")
        # kazoo cannot create a chroot of several levels, so we apply the prefix ourselves.
        self._chroot = f"/{chroot.strip('/')}".rstrip("/")
        self._patience = options.reply_timeout
        self._watched: set[str] = set()
        # An answer holds until its watch fires. It is an empty list while on its way.
        self._watched_answers: dict[Query, list[Any]] = {}
        self._woken = threading.Event()
        self._started = self._closed = self._is_refused = False
        self.session = 0
        secret = find_secret(options)
        self._acl = _acl(secret, options.sasl_mechanism)
        self._policy: Policy = lambda path, has_data: Rights.NONE
        self._log = _Log("kazoo", logging.CRITICAL + 1)
        self._pause = _LEAST_PAUSE
        try:
            if len(self._chroot.encode()) > _MAX_CHROOT:
                raise ValueError(f"the chroot is over {_MAX_CHROOT} bytes")
            self._client = KazooClient(
                hosts.replace(" ", ""),
                timeout=options.session_timeout,
                connection_retry={"max_tries": -1, "delay": 0.02, "max_delay": 0.5},
                handler=_Handler(),
                logger=self._log,
                **client_options(options, secret),
            )
        except ValueError as error:
            raise InputError(f"guagua.zk.servers is {self._servers!r}: {error}.") from error
        self._client.add_listener(self._on_state)

    @property
    def granted_timeout(self) -> float:
        return self._log.granted_timeout

    def connect(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        if not self._started:
            self._started = True
            self._client.start_async()
        while True:
            self._woken.clear()
            if self._closed:
                raise GuaguaError("The store is closed.")
            if self._is_refused:
                raise self._login_refused()
            if identity := self._client.client_id:
                self.session = identity[0]
                with suppress(OutageError):
                    return self._create_chroot()
            if time.monotonic() >= deadline:
                raise UnreachableError(
                    f"ZooKeeper at {self._servers} is unreachable: no connection in {timeout:g} s. "
                    "Check guagua.zk.servers, the TLS settings, and that the servers are running."
                )
            self._woken.wait(min(deadline - time.monotonic(), _MOST_PAUSE))

    def log_in(self, key: str, policy: Policy) -> None:
        with self._translated():
            self._client.add_auth_async("digest", f"job:{key}").get(timeout=self._patience)
        self._acl, self._policy = _acl(f"job:{key}", None), policy

    def claim(self, path: str) -> None:
        with self._translated():
            try:
                self._claim(path)
            except exceptions.NoNodeError:
                raise ConflictError(f"{path} is being changed") from None

    def read(self, queries: Sequence[Query], watch: bool = False) -> list[Any]:
        with self._translated():
            if watch:
                self._watched.update(self._chroot + query.path for query in queries)
            answers = []
            # kazoo blocks for good once a few hundred calls are queued during an outage.
            for start in range(0, len(queries), 100):
                sent = [self._ask(query, watch) for query in queries[start : start + 100]]
                answers += [await_answer() for await_answer in sent]
            return answers

    def commit(self, changes: Sequence[Change]) -> None:
        if sum(map(request_size, changes)) > MAX_REQUEST_BYTES:
            # The server would just hang up, which looks like an outage and would be retried.
            raise GuaguaError("A commit is larger than ZooKeeper's limit on one request.")
        with self._translated():
            self._forget_watches()
            transaction = self._client.transaction()
            for change in changes:
                path = self._chroot + change.path
                if isinstance(change, Create):
                    acl = self._acl_of(change.path, bool(change.data), change.public)
                    # `transaction.create` refuses null data, which Java's protocol needs.
                    flags = _EPHEMERAL_SEQUENTIAL if change.ephemeral else 0
                    transaction.operations.append(
                        serialization.Create(path, change.data, acl, flags)
                    )
                elif isinstance(change, Delete):
                    transaction.delete(path)
                else:
                    transaction.check(path, -1)
            outcomes = transaction.commit_async().get(timeout=self._patience)
            for change, outcome in zip(changes, outcomes, strict=True):
                if isinstance(outcome, _CONFLICTS):
                    raise ConflictError(f"{type(outcome).__name__} at {change.path}")
                if isinstance(outcome, Exception) and not isinstance(
                    outcome, exceptions.RolledBackError
                ):
                    raise outcome

    def wait(self, timeout: float) -> None:
        if self._in_session():
            self._woken.wait(timeout)
        self._forget_watches()

    def close(self) -> None:
        self._closed = True
        self._woken.set()
        # kazoo waits for the server's goodbye, which a frozen server never sends.
        closer = threading.Thread(target=self._stop_client, daemon=True)
        closer.start()
        closer.join(2)

    def claim_server(self, root: str) -> None:
        """Shuts everyone without our secret out of a fresh private server."""
        with self._translated():
            self._client.set_acls_async("/", self._acl).get(timeout=self._patience)
            if self._client.get_children_async("/").get(timeout=self._patience) != ["zookeeper"]:
                raise GuaguaError("Another client wrote to the private ZooKeeper as it started.")
        self.commit([Create(root)])  # Elsewhere it is open, for other people's jobs.

    def _acl_of(self, path: str, has_data: bool, public: bool = False) -> Any:
        rights = Rights.ALL if public else self._policy(path, has_data)
        others = [security.ACL(int(rights), security.ANYONE_ID_UNSAFE)] if rights else []
        return others if rights is Rights.ALL else self._acl + others

    def _claim(self, path: str, is_root: bool = True) -> None:
        whole = self._chroot + path
        acl, status = self._client.get_acls_async(whole).get(timeout=self._patience)
        wanted = self._acl_of(path, status.dataLength > 0)
        if is_root and acl == wanted:
            return
        for name in self._client.get_children_async(whole).get(timeout=self._patience):
            self._claim(f"{path}/{name}", is_root=False)
        self._client.set_acls_async(whole, wanted).get(timeout=self._patience)

    def _login_refused(self) -> InputError:
        return InputError(f"ZooKeeper at {self._servers} refused the login. Check the credentials.")

    def _stop_client(self) -> None:
        with suppress(Exception):
            self._client.stop()
            self._client.close()

    def _create_chroot(self) -> None:
        if self._chroot:
            with self._translated():
                created = self._client.ensure_path_async(self._chroot, security.OPEN_ACL_UNSAFE)
                created.get(timeout=self._patience)

    def _ask(self, query: Query, watch: bool) -> Callable[[], Any]:
        """Sends the query, and returns a function that waits for the answer.

        A watched answer is reused until its watch fires, so a role asks only about what has
        changed.
        """
        if watch and (known := self._watched_answers.get(query)):
            # An earlier query's reply may yet bring news, and answers must not go back in time.
            return lambda: (
                known[0] if self._watched_answers.get(query) is known else self._ask(query, watch)()
            )
        place: list[Any] = []
        if watch:
            self._watched_answers[query] = place
        send = self._client.get_async if isinstance(query, Get) else self._client.get_children_async
        reply = send(self._chroot + query.path, self._on_event if watch else None)

        def await_answer() -> Any:
            if (answer := self._receive(query, reply, watch)) is not None:
                place.append(answer)
            return answer

        return await_answer

    def _receive(self, query: Query, reply: Any, watch: bool) -> Any:
        try:
            answer = reply.get(timeout=self._patience)
        except exceptions.NoNodeError:
            if watch:  # Only `exists` can watch a missing node.
                exists = self._client.exists_async(self._chroot + query.path, self._on_event)
                if exists.get(timeout=self._patience):
                    self._woken.set()
            return None
        return Node(answer[0]) if isinstance(query, Get) else sorted(answer)

    def _on_state(self, _state: Any) -> None:
        # kazoo goes on from this state to CLOSED, perhaps before any other thread has seen it.
        self._is_refused |= self._client.client_state == "AUTH_FAILED"
        self._on_change(None)

    def _on_event(self, event: Any) -> None:
        self._on_change(event.path)

    def _on_change(self, path: str | None) -> None:
        """Forgets the answers about `path`, or all answers if the connection itself changed."""
        if path is None:
            self._watched_answers.clear()
        else:
            for kind in (Get, Children):
                self._watched_answers.pop(kind(path.removeprefix(self._chroot)), None)
        if path is None or path in self._watched:
            self._woken.set()

    def _forget_watches(self) -> None:
        self._watched.clear()
        self._woken.clear()

    def _in_session(self) -> bool:
        identity = self._client.client_id
        return bool(identity) and identity[0] == self.session and not self._closed

    @contextmanager
    def _translated(self) -> Iterator[None]:
        # kazoo would queue the call and apply it after reconnecting, perhaps in a new session.
        if not self._in_session():
            raise OutageError
        try:
            yield
        except _ThrottledError as error:
            time.sleep(self._pause)
            self._pause = min(2 * self._pause, _MOST_PAUSE)
            raise OutageError("the server throttles requests") from error
        except _QuotaError:
            raise MachineError(
                f"ZooKeeper at {self._servers} refuses to hold more. Raise its quota, or set "
                "guagua.transport=direct."
            ) from None
        except _OUTAGES as error:
            raise OutageError from error
        except exceptions.AuthFailedError:
            raise self._login_refused() from None
        except (exceptions.NoAuthError, exceptions.InvalidACLError):
            raise DeniedError(
                f"ZooKeeper at {self._servers} denied access. "
                f"Give the job's secret in {SECRET_VARIABLE} or guagua.zk.secret.file."
            ) from None
        except exceptions.KazooException as error:
            raise GuaguaError(f"ZooKeeper at {self._servers} answered {error!r}.") from error
        # Slowly, since a throttled procedure starts over with requests that pass.
        self._pause = max(0.99 * self._pause, _LEAST_PAUSE)


def _acl(secret: str | None, mechanism: str | None) -> Any:
    if mechanism:
        return security.CREATOR_ALL_ACL
    if secret:
        user, _, password = secret.partition(":")
        return [security.make_digest_acl(user, password, all=True)]
    return security.OPEN_ACL_UNSAFE
