"""Takes work to another process: a class by its location, and a pass with its rows."""

import importlib
import inspect
import logging
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from guagua_py.codec import from_bundle, to_bundle
from guagua_py.errors import describe, revive
from guagua_py.passes import AnyPass, Pass
from guagua_py.storage import Storage
from guagua_py.wire import Arrays, Json, pack, unpack

log = logging.getLogger("guagua")

MOST_WARNINGS = 20
ALWAYS = {"is_of_workers": True}
"""Marks a warning about the workers themselves, which is shown however many came before."""


def class_location(kind: type) -> Json:
    """Returns what another process needs to import a class."""
    return {
        "module": kind.__module__,
        "file": inspect.getfile(kind),
        "class": kind.__name__,
        "path": sys.path,
    }


def located_class(location: Json) -> Any:
    sys.path[:] = location["path"]
    if location["module"] == "__main__":
        return runpy.run_path(location["file"], run_name="__guagua__")[location["class"]]
    return getattr(importlib.import_module(location["module"]), location["class"])


class _Sent(NamedTuple):
    step: bytes
    rows: tuple[Json, Arrays]
    classes: list[Json]


@dataclass(frozen=True)
class Order:
    """Holds a pass with its rows, which a worker is sent once for all its tasks."""

    step: AnyPass
    rows: Any

    def to_bytes(self) -> bytes:
        classes = [class_location(type(one)) for one in (self.step, self.rows)]
        sent = _Sent(self.step.to_bytes(), to_bundle(type(self.rows), self.rows), classes)
        return pack(*to_bundle(_Sent, sent))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Imports the classes that the bytes name, so they must come from our own submitter."""
        step, rows, classes = from_bundle(_Sent, unpack(data))
        # A node's own environment comes first, since the submitter's may be of another Python.
        path = list(dict.fromkeys([*sys.path, *classes[0]["path"]]))
        _, kind = (located_class(one | {"path": path}) for one in classes)
        return cls(Pass.from_bytes(step), from_bundle(kind, rows))

    def answer(self, storage: Storage, splits: range, raises: bool = False) -> bytes:
        """Returns a task's summary or its error, with the warnings that it logged.

        Spark must see the error itself, or it would first run all the other tasks.
        """
        with kept_warnings() as warnings:
            try:
                content, arrays = self.step.to_bundle(self.step.map(storage, self.rows, splits))
            except Exception as error:
                if raises:
                    raise
                return pack({"error": describe(error), "warnings": warnings}, {})
        return pack({"summary": content, "warnings": warnings}, arrays)

    def summary_in(self, answer: bytes) -> Any:
        content, arrays = unpack(answer)
        for text in content["warnings"]:
            log.warning("%s", text)
        if "error" in content:
            raise revive(content["error"])
        return self.step.from_bundle((content["summary"], arrays))


@contextmanager
def kept_warnings() -> Iterator[list[str]]:
    """Yields a list that gains the block's first warnings, such as those about skipped rows."""
    texts: list[str] = []

    class Keeper(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if len(texts) < MOST_WARNINGS:
                texts.append(record.getMessage())

    log.addHandler(keeper := Keeper(logging.WARNING))
    try:
        yield texts
    finally:
        log.removeHandler(keeper)
