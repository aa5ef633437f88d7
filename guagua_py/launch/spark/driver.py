"""Runs a job's roles as Spark tasks, from a driver in the submitter or one that YARN starts."""

import json
import logging
import os
import re
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guagua_py.codec import from_json, to_json
from guagua_py.coordination.protocol.effects import drive
from guagua_py.coordination.protocol.lease import failure_signals
from guagua_py.coordination.protocol.ownership import log_in
from guagua_py.coordination.protocol.znodes import Znodes
from guagua_py.coordination.store import ConflictError
from guagua_py.errors import GuaguaError, MachineError
from guagua_py.launch.local.processes import ProcessLauncher
from guagua_py.launch.roles import Died, Failed, Finished, session
from guagua_py.launch.spark.properties import Properties
from guagua_py.launch.spark.shipped_files import ShippedFiles
from guagua_py.launch.spark.tasks import TaskLostError, run_tasks, spark_context, spark_program
from guagua_py.launch.tasks import kept_warnings
from guagua_py.storage import Storage
from guagua_py.wire import Json

log = logging.getLogger("guagua")


_SCRIPT = "from guagua_py.launch.spark.driver import main\n\nmain()\n"
_TIDY_SECONDS = 10

_COMMAND = "org.apache.hadoop.yarn.client.cli.ApplicationCLI"
_SECONDS = 30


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


def run_remotely(
    tasks: RoleTasks, properties: Properties, folder: Path, cancelled: threading.Event
) -> None:
    """Runs the tasks from a driver on YARN, and returns when it has ended.

    The tasks hold secrets, but `folder`, YARN's staging folder and its cache are all private.
    """
    script, tasks_file = folder / "guagua_driver.py", folder / "guagua-tasks.json"
    script.write_text(_SCRIPT)
    tasks_file.write_text(json.dumps(to_json(RoleTasks, tasks)))
    properties.append("spark.yarn.dist.files", tasks_file.as_uri())
    properties.setdefault("spark.pyspark.python", sys.executable)
    properties["spark.yarn.submit.waitAppCompletion"] = "true"
    command = [spark_program("spark-submit"), *properties.submit_arguments(folder)]
    process = subprocess.Popen(
        [*command, str(script), tasks_file.name],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,  # Ctrl-C would end it, and leave the application running.
    )
    output = _Output(process)
    while output.is_alive() and not cancelled.wait(0.2):
        pass
    if output.is_alive():
        kill_application(properties)
        output.join(_TIDY_SECONDS)  # spark-submit now removes its staging folder, and the tasks.
        process.kill()
    if process.wait() and not cancelled.is_set():
        reason = output.reason or " ".join(output.tail)
        if not output.application:
            raise GuaguaError(f"Spark did not start: {reason}")
        raise MachineError(f"{output.application} failed: {reason}")


class _Output(threading.Thread):
    """Follows what spark-submit prints."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        super().__init__(daemon=True)
        self._process = process
        self.application: str | None = None
        self.reason: str | None = None
        self.tail: deque[str] = deque(maxlen=3)
        self.start()

    def run(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in map(str.strip, lines):
                self.tail.append(line)
                if not self.application and (found := re.search(r"application_\d+_\d+", line)):
                    self.application = found[0]
                    log.info("Spark application: %s", self.application)
                if found := re.search(r'(diagnostics message:|in thread "main") (.*)', line):
                    self.reason = self.reason or found[2]


def kill_application(properties: Properties) -> None:
    """Finds it by its tag, since Spark tells its id only once it has left the queue."""
    try:
        listing = _yarn("-list", "-appTags", properties.tag)
        if applications := re.findall(r"^\s*(application_\d+_\d+)\s", listing, re.MULTILINE):
            _yarn("-kill", *applications)
    except subprocess.SubprocessError:
        log.warning("YARN did not answer. Kill the application tagged %s.", properties.tag)


def _yarn(*arguments: str) -> str:
    command = [spark_program("spark-class"), _COMMAND, "application", *arguments]
    return subprocess.run(
        command,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_SECONDS,
        check=True,
        start_new_session=True,  # A second Ctrl-C must not end it.
    ).stdout
