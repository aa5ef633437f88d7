"""Tells how a study is doing, in place of the many lines that each of its jobs would log."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("guagua.study")
_SECONDS_BETWEEN_LINES = 5


class Ticker:
    """Logs a line now and then, so that work which ends soon logs none."""

    def __init__(self) -> None:
        self._shown_at = time.monotonic()

    def show(self, line: str) -> None:
        if time.monotonic() >= self._shown_at + _SECONDS_BETWEEN_LINES:
            self._shown_at = time.monotonic()
            log.info("%s", line)


@contextmanager
def quiet_jobs() -> Iterator[None]:
    """Lets only the jobs' warnings through, and each of them once."""
    jobs, seen = logging.getLogger("guagua"), set[str]()

    def is_news(record: logging.LogRecord) -> bool:
        is_new = record.levelno >= logging.WARNING and record.getMessage() not in seen
        seen.add(record.getMessage())
        return is_new

    jobs.addFilter(is_news)
    try:
        yield
    finally:
        jobs.removeFilter(is_news)
