"""Runs a real NameNode and DataNode with WebHDFS. `bin/hdfs-sandbox.sh` runs this module."""

import getpass
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from guagua_py.launch.private_zookeeper import JavaServer, find_java, resolve_jars
from guagua_py.storage.hadoop_conf import write_site
from sandbox.network import LOOPBACK, Host
from sandbox.ports import reserved_port

VERSION = "3.4.2"
ARTIFACTS = [
    f"org.apache.hadoop:hadoop-{part}:{VERSION}" for part in ("hdfs", "hdfs-client", "common")
]
NAME_NODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
DATA_NODE = "org.apache.hadoop.hdfs.server.datanode.DataNode"
START_SECONDS = 180
OPEN_TO_JERSEY = "--add-opens=java.base/java.lang=ALL-UNNAMED"


def new_conf(conf: Path, pages: Sequence[str] = ()) -> None:
    conf.mkdir(parents=True)
    for page in pages:  # The jars lack the web pages, and the servers only insist on their folders.
        (conf / "webapps" / page).mkdir(parents=True)
    (conf / "log4j.properties").write_text(
        "log4j.rootLogger=WARN,out\nlog4j.appender.out=org.apache.log4j.ConsoleAppender\n"
        "log4j.appender.out.layout=org.apache.log4j.SimpleLayout\n"
    )


class Hdfs:
    def __init__(
        self, folder: Path, name_host: Host = LOOPBACK, data_host: Host = LOOPBACK
    ) -> None:
        self.conf = folder / "conf"
        self._folder = folder
        self._hosts = {NAME_NODE: name_host, DATA_NODE: data_host}
        self.web_port, self.rpc_port = reserved_port(), reserved_port()
        self.web_address = f"http://{name_host.address}:{self.web_port}"
        self.servers: dict[str, JavaServer] = {}
        new_conf(self.conf, ("hdfs", "datanode", "static"))
        self._core: dict[str, object] = {
            "fs.defaultFS": f"hdfs://{name_host.address}:{self.rpc_port}",
            "hadoop.tmp.dir": folder,
            "ipc.client.connect.retry.interval": 100,
        }
        # HttpFS acts for its callers.
        self._core |= {f"hadoop.proxyuser.{getpass.getuser()}.{n}": "*" for n in ("hosts", "users")}
        self._site: dict[str, object] = {
            "dfs.namenode.http-address": f"{name_host.address}:{self.web_port}",
            "dfs.namenode.datanode.registration.ip-hostname-check": "false",
            "dfs.datanode.hostname": data_host.address,
            "dfs.replication": 1,
            "dfs.heartbeat.interval": 1,
            "dfs.namenode.safemode.extension": 0,
            "dfs.namenode.safemode.min.datanodes": 1,
            "dfs.namenode.resource.du.reserved": 0,
        }
        self._site |= {
            f"dfs.datanode.{n}": f"{data_host.address}:0"
            for n in ("address", "http.address", "ipc.address")
        }
        write_site(self.conf / "core-site.xml", self._core)
        write_site(self.conf / "hdfs-site.xml", self._site)
        self._java = ["-Xmx512m", OPEN_TO_JERSEY, "-cp", f"{self.conf}:{resolve_jars(ARTIFACTS)}/*"]

    def start(self) -> None:
        self.run(NAME_NODE, "-format", "-nonInteractive")
        self._start(DATA_NODE)
        self.start_name_node()

    def start_name_node(self) -> None:
        self._start(NAME_NODE)
        request = (
            b"GET /jmx?get=Hadoop:service=NameNode,name=NameNodeInfo::Safemode HTTP/1.0\r\n\r\n"
        )
        self.servers[NAME_NODE].await_answer(
            self.web_port,
            request,
            b'"Safemode" : ""',
            START_SECONDS,
            self._hosts[NAME_NODE].address,
        )

    def add_data_node(self, host: str, name_node_port: int) -> None:
        """Starts one more on `host`, which reaches the NameNode through that port."""
        site = {
            "fs.defaultFS": f"hdfs://127.0.0.1:{name_node_port}",
            "hadoop.tmp.dir": self._folder / host,
            "dfs.datanode.hostname": host,
            "dfs.datanode.address": f"{host}:0",
            "dfs.datanode.http.address": f"{host}:0",
        }
        flags = [part for item in site.items() for part in ("-D", "{}={}".format(*item))]
        log = self._folder / f"{host}.log"
        self.servers[host] = JavaServer([*self._java, DATA_NODE, *flags], log)

    def kill_first_data_node(self) -> None:
        self.servers[DATA_NODE].stop()

    def kill_name_node(self) -> None:
        self.servers[NAME_NODE].stop()

    def set_safe_mode(self, on: bool) -> None:
        self.run("org.apache.hadoop.hdfs.tools.DFSAdmin", "-safemode", "enter" if on else "leave")

    def run(self, *arguments: str) -> None:
        """Runs a Java program. The arguments are Java's flags, a main class and its own."""
        command = [find_java() or "java", "-XX:TieredStopAtLevel=1", *self._java, *arguments]
        subprocess.run(command, check=True, capture_output=True, timeout=START_SECONDS)

    def stop(self) -> None:
        for server in self.servers.values():
            server.stop()

    def _start(self, main: str, *flags: str, name: str = "") -> None:
        log = self._folder / f"{name or main.rpartition('.')[2]}.log"
        with self._hosts.get(main, LOOPBACK).entered():
            self.servers[name or main] = JavaServer([*flags, *self._java, main], log)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="guagua-hdfs-") as folder, suppress(KeyboardInterrupt):
        hdfs = Hdfs(Path(folder))
        try:
            hdfs.start()
            print(f"HDFS is up at {hdfs.web_address}; Ctrl-C ends it and deletes its files.")
            print(f"export HADOOP_CONF_DIR={hdfs.conf}", flush=True)
            signal.pause()
        finally:
            hdfs.stop()


if __name__ == "__main__":
    main()
