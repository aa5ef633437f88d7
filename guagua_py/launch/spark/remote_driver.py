"""Starts the driver on YARN with spark-submit, in cluster mode, and ends a YARN application."""

import json
import logging
import re
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path

from guagua_py.codec import to_json
from guagua_py.errors import GuaguaError, MachineError
from guagua_py.launch.spark.driver import RoleTasks
from guagua_py.launch.spark.properties import Properties
from guagua_py.launch.spark.tasks import spark_program

log = logging.getLogger("guagua")


_SCRIPT = "from guagua_py.launch.spark.driver import main\n\nmain()\n"
_TIDY_SECONDS = 10

_COMMAND = "org.apache.hadoop.yarn.client.cli.ApplicationCLI"
_SECONDS = 30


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
