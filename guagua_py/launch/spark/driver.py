"""Runs a job's roles as Spark tasks, from a driver in the submitter or on the cluster."""

import json
import logging
import os
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guagua_py.codec import from_json
from guagua_py.coordination.protocol.driver import drive
from guagua_py.coordination.protocol.lease import failure_signals
from guagua_py.coordination.protocol.ownership import log_in
from guagua_py.coordination.protocol.znodes import Znodes
from guagua_py.coordination.store import ConflictError
from guagua_py.errors import GuaguaError
from guagua_py.launch.local.processes import ProcessLauncher
from guagua_py.launch.roles import Died, Failed, Finished, session
from guagua_py.launch.spark.shipped_files import ShippedFiles
from guagua_py.launch.spark.tasks import TaskLostError, run_tasks, spark_context
from guagua_py.launch.tasks import kept_warnings
from guagua_py.storage import Storage
from guagua_py.wire import Json

log = logging.getLogger("guagua")


@dataclass(frozen=True, repr=False)
class RoleTasks:
    application: Json
    hosts: dict[str, list[str]]
    """This maps every role to the machines that hold its input."""
    slots_timeout: float
    shipped: ShippedFiles

    def run(self, context: Any, cancelled: threading.Event | None = None) -> None:
        hosts = list(self.hosts.values())
        for warnings in run_tasks(context, self._task, hosts, self.slots_timeout, cancelled):
            for warning in warnings:
                log.warning("%s", warning)

    def _task(self, index: int, attempt: int) -> list[str]:
        """Returns the role's first warnings, such as those about skipped rows."""
        log.addHandler(executors := logging.StreamHandler())
        try:
            with kept_warnings() as warnings:
                self._run_role(index, attempt)
        finally:
            log.removeHandler(executors)
        return warnings

    def _run_role(self, index: int, attempt: int) -> None:
        """Runs the role in a child process that ends with this one, as the local launcher does."""
        role = list(self.hosts)[index]
        path = [*map(os.path.abspath, sys.path), *self.application["path"]]
        with self.shipped.unpacked() as (entries, scratch):
            launcher = ProcessLauncher(self.application | {"path": path}, entries, scratch, 1)
            launcher.start(role, attempt)
            while True:
                match launcher.events.get():
                    case Finished():
                        return
                    case Failed(error):
                        raise error
                    case Died(_, how):
                        raise TaskLostError(f"{role} {how}.")


def main() -> None:
    """Runs the driver in cluster mode. The program's argument is the file of its tasks."""
    tasks = from_json(RoleTasks, json.loads(Path(sys.argv[1]).read_text()))
    with spark_context(None) as context:
        try:
            tasks.run(context)
        except GuaguaError as error:
            _report(tasks.shipped, error)
            raise


def _report(shipped: ShippedFiles, error: GuaguaError) -> None:
    """Tells the submitter of an error through ZooKeeper, which is all that both can reach."""
    with shipped.opened() as settings, session(settings) as store:
        app_id = settings["app.id"]
        drive(log_in(app_id, Storage(settings)), store, settings.seconds("zk.connect.timeout"))
        with suppress(ConflictError):  # A role has said it first.
            store.commit(failure_signals(Znodes(app_id), error))
