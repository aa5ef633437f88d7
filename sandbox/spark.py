"""Runs a real Spark standalone cluster: a master and a node that starts executors."""

import json
import os
import re
import signal
import urllib.request
from pathlib import Path
from unittest.mock import patch

from guagua_py.launch.private_zookeeper import JavaServer
from guagua_py.launch.spark.tasks import spark_home
from sandbox.ports import reserved_port

_START_SECONDS = 180
_SMALL_JVM = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData"
LOOPBACK = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1"}
"""These variables keep a Spark process off other interfaces."""
GPUS = ["4", "5", "6", "7"]


def modest_properties(*java_flags: str) -> dict[str, object]:
    flags = " ".join([_SMALL_JVM, *java_flags])
    return {
        "spark.ui.enabled": "false",
        "spark.driver.memory": "512m",
        "spark.driver.extraJavaOptions": flags,
        "spark.executor.memory": "512m",
        "spark.executor.extraJavaOptions": flags,
        "spark.yarn.am.extraJavaOptions": flags,
    }


class Standalone:
    def __init__(self, folder: Path, cores: int) -> None:
        self.work = folder / "work"
        self._folder = folder
        self._cores = cores
        self._port = reserved_port()
        self._web_port = reserved_port()
        self.url = f"spark://127.0.0.1:{self._port}"
        self._servers: list[JavaServer] = []

    def start(self) -> None:
        self._start("master.Master", "--port", self._port, "--webui-port", self._web_port)
        self._servers[0].await_answer(self._web_port, *self._probe(0), _START_SECONDS)
        size = "--cores", self._cores, "--memory", "4g"
        # Spark only schedules a GPU's address, so the node can offer some that do not exist.
        gpus = [{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": GPUS}]
        (self._folder / "gpus.json").write_text(json.dumps(gpus))
        properties = {
            "spark.worker.resourcesFile": self._folder / "gpus.json",
            "spark.worker.resource.gpu.amount": len(GPUS),
        }
        (file := self._folder / "node.conf").write_text(
            "".join(f"{key} {value}\n" for key, value in properties.items())
        )
        size += "--properties-file", file
        self._start("worker.Worker", *size, "--webui-port", 0, "--work-dir", self.work, self.url)
        self._servers[1].await_answer(self._web_port, *self._probe(1), _START_SECONDS)

    def applications(self) -> dict[str, str]:
        """Returns the state of each application, by name."""
        with urllib.request.urlopen(f"http://127.0.0.1:{self._web_port}/json/", timeout=30) as page:
            status = json.load(page)
        return {app["name"]: app["state"] for app in status["activeapps"] + status["completedapps"]}

    def stop(self) -> None:
        for server in self._servers:
            server.send_signal(signal.SIGKILL)  # The whole group, so the executors go too.
            server.stop()

    def _probe(self, nodes: int) -> tuple[bytes, bytes]:
        return b"GET /json/ HTTP/1.0\r\n\r\n", b'"aliveworkers" : %d' % nodes

    def _start(self, main: str, *arguments: object) -> None:
        home = spark_home()
        (library,) = Path(home, "jars").glob("spark-core_*.jar")
        variables = LOOPBACK | {
            "SPARK_HOME": home,
            "SPARK_SCALA_VERSION": re.split("[_-]", library.name)[2],
            "SPARK_LOCAL_DIRS": str(self._folder),
        }
        # A node inherits nothing from the submitter: no Hadoop settings, secrets or tickets.
        variables |= {
            name: os.environ[name] for name in ("PATH", "JAVA_HOME") if name in os.environ
        }
        variables["KRB5CCNAME"] = str(self._folder / "no-ticket")
        java = ["-Xmx256m", "-Dspark.master.rest.enabled=false", "-cp", f"{home}/jars/*"]
        java += [f"org.apache.spark.deploy.{main}", "--host", "127.0.0.1", *map(str, arguments)]
        with patch.dict(os.environ, variables, clear=True):
            self._servers.append(JavaServer(java, self._folder / f"{main}.log"))
