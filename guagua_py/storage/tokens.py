"""Keeps one delegation token for each HDFS, renews it, and cancels it when the work ends."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from guagua_py.errors import GuaguaError

_FIRST_RENEWAL_SECONDS = 600

log = logging.getLogger("guagua")


@dataclass(frozen=True, repr=False)
class _Token:
    text: str | None
    cancel: Callable[[str], object] | None = None
    """A borrowed token is its lender's to renew and to cancel."""
    ended: threading.Event = field(default_factory=threading.Event)

    def keep_alive(self, renew: Callable[[str], float]) -> None:
        pause, expiry = 0.0, time.time() + _FIRST_RENEWAL_SECONDS
        while self.text and not self.ended.wait(pause):
            try:
                expiry = renew(self.text)
            except (OSError, GuaguaError) as error:
                if not self.ended.is_set():
                    log.warning("The HDFS token was not renewed: %s", error)
                if time.time() > expiry:
                    return
            pause = max(1, (expiry - time.time()) / 3)

    def end(self) -> None:
        self.ended.set()
        if self.text and self.cancel:
            with suppress(OSError, GuaguaError):  # It expires anyway.
                self.cancel(self.text)


class DelegationTokens:
    """Holds a process's tokens, since each of its many clients would otherwise get its own."""

    def __init__(self) -> None:
        self._held: dict[str, _Token] = {}
        self._jobs = 0
        self._lock = threading.RLock()

    def get(
        self,
        address: str,
        issue: Callable[[], str | None],
        renew: Callable[[str], float],
        cancel: Callable[[str], object],
    ) -> str | None:
        """Returns the token, unless the server issues none. `renew` returns the time of expiry."""
        with self._lock:
            if (key := _key(address)) not in self._held:
                token = self._held[key] = _Token(issue(), cancel)
                threading.Thread(target=token.keep_alive, args=(renew,), daemon=True).start()
            return self._held[key].text

    def discard(self, address: str, text: str) -> None:
        """Ends a token that was refused, unless another thread has replaced it already."""
        with self._lock:
            if (token := self._held.get(_key(address))) and token.text == text:
                self._held.pop(_key(address)).end()

    def lend(self) -> dict[str, str | None]:
        with self._lock:
            return {key: token.text for key, token in self._held.items()}

    def borrow(self, lent: dict[str, str | None]) -> None:
        with self._lock:
            self._held |= {key: _Token(text) for key, text in lent.items()}

    @contextmanager
    def job(self) -> Iterator[None]:
        """Gives the block new tokens and then cancels them. Blocks that overlap share theirs."""
        with self._lock:
            if not self._jobs:
                self.end()  # An old token might reach its greatest age in mid-job.
            self._jobs += 1
        try:
            yield
        finally:
            with self._lock:
                self._jobs -= 1
                if not self._jobs:
                    self.end()

    def end(self) -> None:
        with self._lock:
            while self._held:
                self._held.popitem()[1].end()


def _key(address: str) -> str:
    """Includes the ticket cache, since another cache may be another user's."""
    return f"{address} {os.environ.get('KRB5CCNAME', '')}"


TOKENS = DelegationTokens()
atexit.register(TOKENS.end)
