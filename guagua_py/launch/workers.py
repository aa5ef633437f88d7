"""Runs a command's passes: in this process, or on the workers of any launcher.

The submitter merges, so no ZooKeeper is needed. A worker that dies costs only its task.
"""

import logging
import math
import secrets
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guagua_py.config import Settings
from guagua_py.keys import CORES
from guagua_py.launch.interrupts import let_ctrl_c_end_waits, sigterm_interrupts
from guagua_py.launch.tasks import ALWAYS, MOST_WARNINGS, Order
from guagua_py.passes import Found, Pass, Rows, SplitFiles, Summary, Task, map_ahead
from guagua_py.storage import Storage, hidden_sibling
from guagua_py.storage.paths import absolute, has_scheme
from guagua_py.storage.tokens import TOKENS

if TYPE_CHECKING:
    from guagua_py.launch.local.task_process import TaskProcesses
    from guagua_py.launch.spark.properties import Properties
    from guagua_py.launch.spark.shipped_files import ShippedFiles

log = logging.getLogger("guagua")

_BYTES_OF_A_SPARK_TASK = 128 << 20


class Workers(ExitStack):
    """Starts the workers with the first pass that needs them, and ends them with its block."""

    def __init__(
        self, settings: Settings, tables: Iterable[SplitFiles], output: str | None = None
    ) -> None:
        """The passes read these tables. Their working files may lie beside `output`."""
        super().__init__()
        self.settings, self.storage, self._output = settings, Storage(settings), output
        tables = list(tables)
        self._paths = [file.path for table in tables for file in table.files]
        size = sum(split.size for table in tables for split in table.splits)
        self.launcher: str = settings["launcher"] if size >= settings["inline.bytes"] else "inline"
        self.count: int = 1 if self.launcher == "inline" else settings["worker.number"]
        if self.launcher == "spark" and self._spark.has_remote_driver:
            log.warning("Spark's driver is remote, so this machine's cores read the table.")
            self.launcher, self.count = "local", min(self.count, CORES)
        elif self.launcher == "spark" and not settings.is_given("worker.number"):
            self.count = max(self.count, math.ceil(size / _BYTES_OF_A_SPARK_TASK))
        if self.storage.audience:  # This process may never open the files itself.
            self.storage.audience.add(*self._paths)
        self._warned = set[str]()

    def run(self, step: Pass[Rows, Summary, Found], rows: Rows) -> Found:
        """Returns the pass's result. If that is a generator, use it up within the block."""
        summaries = self._summaries(step, rows, step.tasks(rows, self.count))
        return step.merge(rows, self.enter_context(closing(summaries)))

    def is_inline(self, tasks: int) -> bool:
        return self.launcher != "spark" and min(self.count, tasks) < 2

    @cached_property
    def folder(self) -> str:
        """Makes a private folder that every worker reaches, and that goes with the block."""
        name = f"guagua-{secrets.token_hex(8)}"
        folder = working_folder(self.settings, self._output, name, self.launcher == "spark")
        if self.launcher == "spark":
            self._spark.require_shared(folder, " in guagua.staging.dir")
        self._cleaning.enter_context(self.storage.holding(folder))
        self.storage.make_private(folder)
        self._cleaning.callback(self.storage.delete_folder, folder)
        return folder

    def new_folder(self, path: str) -> str:
        """Returns where to write parts. They appear at `path` if the block succeeds."""
        if self.launcher == "spark":
            self._spark.require_shared(path)
        return self._cleaning.enter_context(self.storage.new_folder(path))

    def __enter__(self) -> "Workers":
        self.enter_context(sigterm_interrupts())
        self._cleaning = self.enter_context(ExitStack())  # It ends once no worker can write.
        return self

    def _summaries(
        self, step: Pass[Rows, Summary, Any], rows: Rows, tasks: list[Task]
    ) -> Generator[Summary, None, None]:
        log.addFilter(self._is_news)
        try:
            if self.is_inline(len(tasks)):
                yield from (step.map(self.storage, rows, task.splits) for task in tasks)
            elif self.launcher == "threads":
                yield from self._in_order(partial(step.map, self.storage, rows), tasks)
            else:
                order = Order(step, rows)
                yield from map(order.summary_in, self._answers(order.to_bytes(), tasks))
        finally:
            log.removeFilter(self._is_news)

    def _answers(self, order: bytes, tasks: list[Task]) -> Iterator[bytes]:
        if self.launcher != "spark":
            return map(_taken, self._in_order(partial(self._processes.answer, order), tasks))
        from guagua_py.launch.spark.launcher import spark_answers

        return spark_answers(*self._spark_session, self.storage, order, tasks)

    def _in_order(self, work: Callable[[range], Summary], tasks: list[Task]) -> Iterator[Summary]:
        pool = ThreadPoolExecutor(self.count)
        let_ctrl_c_end_waits()
        try:
            yield from map_ahead(pool, work, (task.splits for task in tasks), 2 * self.count)
        finally:  # A process is killed with the block, but a thread cannot be.
            pool.shutdown(wait=self.launcher == "threads", cancel_futures=True)

    def _is_news(self, record: logging.LogRecord) -> bool:
        """Lets each warning through once, up to a limit, since every task may repeat it."""
        is_new = record.getMessage() not in self._warned and len(self._warned) < MOST_WARNINGS
        if is_new:
            self._warned.add(record.getMessage())
        return is_new or ALWAYS.keys() <= vars(record).keys()

    @cached_property
    def _processes(self) -> "TaskProcesses":
        from guagua_py.launch.local.task_process import TaskProcesses  # It is slow to import.

        folder = self.folder
        self.enter_context(TOKENS.job())
        return self.enter_context(closing(TaskProcesses(self.settings, self.count, folder)))

    @cached_property
    def _spark(self) -> "Properties":
        from guagua_py.launch.spark.tasks import spark_properties  # Others need no pyspark.

        unsized = spark_properties(self.settings, "guagua passes", None)
        if unsized.is_local or not self.settings.is_given("worker.number"):
            return unsized
        return spark_properties(self.settings, "guagua passes", self.settings["worker.number"])

    @cached_property
    def _spark_session(self) -> tuple[Any, "ShippedFiles"]:
        from guagua_py.launch.spark.shipped_files import shipped_files_for
        from guagua_py.launch.spark.tasks import spark_context

        paths = [*self._paths, *filter(None, [self._output])]
        shipped = self.enter_context(shipped_files_for(self.settings, paths))
        return self.enter_context(spark_context(self._spark)), shipped


def _taken(file: Path) -> bytes:
    answer = file.read_bytes()
    file.unlink()
    return answer


def working_folder(settings: Settings, output: str | None, name: str, is_shared: bool) -> str:
    """Names a folder for working files. A cluster's workers must reach one that `is_shared`."""
    staging = settings["staging.dir"] if is_shared else None
    if is_shared and not staging and has_scheme(output or ""):
        return hidden_sibling((output or "").rstrip("/"), name)
    parent = staging or settings["scratch.dir"] or tempfile.gettempdir()
    return f"{parent.rstrip('/') if has_scheme(parent) else absolute(parent)}/{name}"
