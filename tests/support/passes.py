"""A pass that meets planned troubles."""

import logging
import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from guagua_py import Application, InputError, configure
from guagua_py.launch.workers import Workers
from guagua_py.passes import Pass, tasks_of
from guagua_py.storage.listing import InputFile
from guagua_py.storage.splits import Split, cut
from guagua_py.wire import Array


@dataclass(frozen=True)
class Table:
    files: list[InputFile]
    splits: list[Split]


def table_of(size, stored=None, split_size=100):
    return Table([InputFile("rows", "rows", stored or size, 0)], cut([size], split_size))


class Seen(NamedTuple):
    splits: Array
    process: int


@dataclass(frozen=True)
class Visit(Pass):
    """Notes every attempt at a split in a folder, and meets the trouble that is planned there."""

    folder: str
    troubles: dict[int, list[str]] = field(default_factory=dict)

    def tasks(self, rows, workers):
        return tasks_of([rows], len(rows.splits))

    def map(self, storage, rows, splits) -> Seen:
        (split,) = splits
        attempt = len(list(Path(self.folder).glob(f"{split}.*")))
        Path(self.folder, f"{split}.{attempt}").touch()
        logging.getLogger("guagua").warning("Every task says this.")
        match self.troubles.get(split, [])[attempt : attempt + 1]:
            case ["kill"]:
                os.kill(os.getpid(), signal.SIGKILL)
            case ["hang"]:
                time.sleep(600)
            case ["refuse"]:
                raise InputError(f"Split {split} is bad.")
        return Seen(np.array(splits), os.getpid())

    def merge(self, rows, summaries):
        return list(summaries)


def visit(folder, troubles={}, **values):  # noqa: B006
    settings = configure(Application, {"worker.number": 2, "inline.bytes": 0} | values)
    before = psutil.Process().children()
    try:
        with Workers(settings, [table := table_of(1200)]) as workers:
            return workers.run(Visit(str(folder), troubles), table)
    finally:
        assert psutil.Process().children() == before
