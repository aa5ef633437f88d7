"""Ends a YARN application that no driver of ours can end, with the Hadoop client in Spark."""

import logging
import re
import subprocess

from guagua_py.launch.spark.properties import Properties
from guagua_py.launch.spark.tasks import spark_program

log = logging.getLogger("guagua")

_COMMAND = "org.apache.hadoop.yarn.client.cli.ApplicationCLI"
_SECONDS = 30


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
