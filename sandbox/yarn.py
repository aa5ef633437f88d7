"""Runs a real ResourceManager and NodeManager, beside a running HDFS."""

import json
import os
import shutil
import signal
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from guagua_py.launch.private_zookeeper import JavaServer, find_java, free_port, resolve_jars
from guagua_py.storage.hadoop_conf import write_site
from sandbox.hdfs import OPEN_TO_JERSEY, START_SECONDS, Hdfs, new_conf
from sandbox.spark import LOOPBACK

ARTIFACTS = [
    f"org.apache.hadoop:hadoop-{part}:3.4.2"
    for part in (
        *("yarn-server-resourcemanager", "yarn-server-nodemanager"),
        *("yarn-server-timelineservice", "yarn-client", "common", "hdfs-client"),
    )
]
QUEUE = "models"
"""This is the only queue, so a job must name it."""


class Yarn:
    def __init__(self, folder: Path, hdfs: Hdfs) -> None:
        self.conf = folder / "conf"
        self.folder = folder
        self._web_port = free_port()
        self._servers: list[JavaServer] = []
        new_conf(self.conf)
        for name in ("core-site.xml", "hdfs-site.xml"):
            shutil.copy(hdfs.conf / name, self.conf)
        manager = ("address", "scheduler.address", "resource-tracker.address", "admin.address")
        node = ("address", "localizer.address", "webapp.address")
        site: dict[str, object] = {
            **{f"yarn.resourcemanager.{name}": f"127.0.0.1:{free_port()}" for name in manager},
            **{f"yarn.nodemanager.{name}": f"127.0.0.1:{free_port()}" for name in node},
            "yarn.resourcemanager.hostname": "127.0.0.1",
            "yarn.resourcemanager.webapp.address": f"127.0.0.1:{self._web_port}",
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 200,
            "yarn.scheduler.minimum-allocation-mb": 256,
            "yarn.nodemanager.hostname": "127.0.0.1",
            "yarn.nodemanager.local-dirs": folder / "local",
            "yarn.nodemanager.log-dirs": folder / "logs",
            "yarn.nodemanager.resource.memory-mb": 12 << 10,
            "yarn.nodemanager.vmem-check-enabled": "false",
            "yarn.nodemanager.disk-health-checker.enable": "false",
            "yarn.nodemanager.env-whitelist": ",".join(["JAVA_HOME", "PATH", *LOOPBACK]),
        }
        write_site(self.conf / "yarn-site.xml", site)
        queues = {
            "root.queues": QUEUE,
            f"root.{QUEUE}.capacity": 100,
            "maximum-am-resource-percent": 0.5,
        }
        write_site(
            self.conf / "capacity-scheduler.xml",
            {f"yarn.scheduler.capacity.{name}": value for name, value in queues.items()},
        )

    def start(self) -> None:
        classpath = f"{self.conf}:{resolve_jars(ARTIFACTS)}/*"
        java_home = str(Path(find_java() or "").resolve().parents[1])
        variables = LOOPBACK | {"JAVA_HOME": java_home, "PATH": "/usr/bin:/bin"}
        with patch.dict(os.environ, variables, clear=True):
            for main in ("resourcemanager.ResourceManager", "nodemanager.NodeManager"):
                java = ["-Xmx384m", OPEN_TO_JERSEY, "-cp", classpath]
                java.append(f"org.apache.hadoop.yarn.server.{main}")
                self._servers.append(JavaServer(java, self.folder / f"{main}.log"))
        request = b"GET /ws/v1/cluster/metrics HTTP/1.0\r\nAccept: application/json\r\n\r\n"
        self._servers[0].await_answer(self._web_port, request, b'"activeNodes":1', START_SECONDS)

    def applications(self) -> dict[str, dict[str, object]]:
        """Returns YARN's report on each application, by name."""
        url = f"http://127.0.0.1:{self._web_port}/ws/v1/cluster/apps"
        with urllib.request.urlopen(url, timeout=30) as page:
            return {app["name"]: app for app in (json.load(page)["apps"] or {}).get("app", [])}

    @contextmanager
    def node_paused(self) -> Iterator[None]:
        """Pauses the node, so that every new application waits in the queue."""
        self._servers[1].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._servers[1].send_signal(signal.SIGCONT)

    def stop(self) -> None:
        for server in self._servers:
            server.stop()
