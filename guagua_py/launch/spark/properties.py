"""Builds a Spark application's properties from our defaults, the site's and the job's."""

import math
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import javaproperties

from guagua_py.config import Settings, read_entries, read_options
from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.paths import has_scheme

PACKED_PYTHON = "./environment/bin/python"
_DEFAULTS = {
    "spark.master": "local",
    "spark.log.level": "ERROR",
    "spark.ui.showConsoleProgress": "false",
    # The work is done in Python, outside the JVM's heap.
    "spark.executor.memory": "512m",
    "spark.executor.memoryOverhead": "2g",
    # A second driver would count its tasks' attempts from the start, and be fenced out.
    "spark.yarn.maxAppAttempts": "1",
}
_ON_LOOPBACK = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}


@dataclass(frozen=True)
class SparkOptions:
    archive: Annotated[str | None, "environment.archive"]
    slots_timeout: Annotated[float | None, "slots.timeout"]
    restart_limit: Annotated[int, "restart.limit"]


class Properties(dict[str, str]):
    tag = ""
    """YARN lists an application that we started under this tag."""

    @property
    def is_local(self) -> bool:
        return re.fullmatch(r"local(\[.*\])?", self["spark.master"]) is not None

    @property
    def is_yarn(self) -> bool:
        return self["spark.master"] == "yarn"

    @property
    def is_this_machine(self) -> bool:
        loopback = re.match(r"local|spark://(localhost|127\.[\d.]+):", self["spark.master"])
        return loopback is not None

    @property
    def has_remote_driver(self) -> bool:
        return self.get("spark.submit.deployMode") == "cluster"

    @property
    def is_elastic(self) -> bool:
        return self.get("spark.dynamicAllocation.enabled", "").lower() == "true"

    def number(self, name: str, default: int = 1) -> int:
        if not self.get(name, "0").strip().isdecimal():
            raise InputError(f"{name} is {self[name]!r}, but must be a whole number.")
        return int(self.get(name, default))

    def append(self, name: str, value: str) -> None:
        self[name] = ",".join(filter(None, [self.get(name), value]))

    def require_shared(self, path: str, place: str = "") -> None:
        if not has_scheme(path) and not self.is_this_machine:
            raise InputError(
                f"{path} would be written on one of Spark's nodes. Use an hdfs:// path{place}, or "
                "file:// for a folder that every node has mounted."
            )

    def most_slots(self) -> tuple[float, str]:
        """Returns the most tasks that can run at once, and the property that limits them."""
        cpus = max(1, self.number("spark.task.cpus"))
        if self.is_local:
            threads = re.match(r"local(?:\[(\d+|\*))?", self["spark.master"])
            assert threads
            count = (os.cpu_count() or 1) if threads[1] == "*" else int(threads[1] or 1)
            return count // cpus, "spark.master"
        if not self.is_yarn:
            name, slots = "spark.cores.max", 1 / cpus
        else:
            elastic = "spark.dynamicAllocation.maxExecutors"
            name = elastic if self.is_elastic else "spark.executor.instances"
            slots = self.number("spark.executor.cores") // cpus
        return int(self.number(name) * slots) if name in self else math.inf, name

    def submit_arguments(self, folder: Path) -> list[str]:
        """Returns arguments that name a file, since a command line would show passwords."""
        path = folder / "spark.properties"
        path.write_text(javaproperties.dumps(self))
        return ["--properties-file", str(path)]


def new_properties(settings: Settings, name: str, slots: int | None, home: str) -> Properties:
    """Returns a new application's properties, which ask for `slots` unless the user sized it."""
    given = _site_defaults(home) | {
        entry.key: entry.text for entry in settings.entries if entry.key.startswith("spark.")
    }
    options = read_options(SparkOptions, settings)
    tries = options.restart_limit + 1
    found = Properties(
        _DEFAULTS | {"spark.app.name": name, "spark.task.maxFailures": str(tries)} | given
    )
    cpus = max(1, found.number("spark.task.cpus"))
    cores = found.number("spark.executor.cores", cpus)
    if "spark.master" not in given:
        found["spark.master"] = f"local[{slots * cpus if slots else '*'},{tries}]"
    elif slots and not found.is_elastic and not found.is_local:
        executors = math.ceil(slots / max(1, cores // cpus))
        if found.is_yarn:
            found.setdefault("spark.executor.cores", str(cores))
            found.setdefault("spark.executor.instances", str(executors))
        else:
            found.setdefault("spark.cores.max", str(executors * cores))
    if found.is_local:  # No other machine has business with it.
        found = Properties(_ON_LOOPBACK | found)
    if found.is_yarn:
        found.tag = f"guagua-{uuid.uuid4().hex}"
        found.append("spark.yarn.tags", found.tag)
    if found.has_remote_driver and not found.is_yarn:
        raise InputError("spark.submit.deployMode=cluster needs spark.master=yarn. Use client.")
    if options.archive and not found.is_local:
        _ship(found, options.archive, Storage(settings))
    return found


def _site_defaults(home: str) -> dict[str, str]:
    """Reads spark-defaults.conf, which Spark skips when it is given another file."""
    path = Path(os.environ.get("SPARK_CONF_DIR") or f"{home}/conf", "spark-defaults.conf")
    entries = read_entries(str(path)) if path.exists() else []
    return {entry.key: entry.text.strip() for entry in entries}


def _ship(properties: Properties, archive: str, storage: Storage) -> None:
    if storage.status(archive) is None:
        raise InputError(
            f"guagua.environment.archive: there is no file {archive}. Make it with guagua-nn pack."
        )
    url = archive if has_scheme(archive) else Path(archive).expanduser().absolute().as_uri()
    name = "spark.yarn.dist.archives" if properties.is_yarn else "spark.archives"
    properties.append(name, f"{url}#environment")
    properties["spark.pyspark.python"] = PACKED_PYTHON
