"""A real NameNode and DataNode with WebHDFS. `bin/hdfs-sandbox.sh` runs this module."""

import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from guagua_py.launch.java import JavaServer, find_java, free_port, resolve_jars

ARTIFACTS = [f"org.apache.hadoop:hadoop-{part}:3.4.2" for part in ("hdfs", "hdfs-client", "common")]
NAME_NODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
DATA_NODE = "org.apache.hadoop.hdfs.server.datanode.DataNode"
_START_SECONDS = 180
_OPEN_TO_JERSEY = "--add-opens=java.base/java.lang=ALL-UNNAMED"


def write_site(path: Path, values: dict[str, object]) -> None:
    root = ElementTree.Element("configuration")
    for name, value in values.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.ElementTree(root).write(path)


class Hdfs:
    def __init__(self, folder: Path) -> None:
        self.conf, self._folder = folder / "conf", folder
        self.web_port = free_port()
        self.web_address = f"http://127.0.0.1:{self.web_port}"
        self._servers: dict[str, JavaServer] = {}
        # The jars lack the web pages, and the servers only insist on their folders.
        for page in ("hdfs", "datanode", "static"):
            (self.conf / "webapps" / page).mkdir(parents=True)
        (self.conf / "log4j.properties").write_text(
            "log4j.rootLogger=WARN,out\nlog4j.appender.out=org.apache.log4j.ConsoleAppender\n"
            "log4j.appender.out.layout=org.apache.log4j.SimpleLayout\n"
        )
        core = {"fs.defaultFS": f"hdfs://127.0.0.1:{free_port()}", "hadoop.tmp.dir": folder}
        write_site(self.conf / "core-site.xml", core | {"ipc.client.connect.retry.interval": 100})
        site: dict[str, object] = {
            "dfs.namenode.http-address": f"127.0.0.1:{self.web_port}",
            "dfs.datanode.hostname": "127.0.0.1",
            "dfs.replication": 1,
            "dfs.heartbeat.interval": 1,
            "dfs.namenode.safemode.extension": 0,
            "dfs.namenode.safemode.min.datanodes": 1,
            "dfs.namenode.resource.du.reserved": 0,
        }
        site |= {
            f"dfs.datanode.{n}": "127.0.0.1:0" for n in ("address", "http.address", "ipc.address")
        }
        write_site(self.conf / "hdfs-site.xml", site)
        self._java = [
            "-Xmx512m",
            _OPEN_TO_JERSEY,
            "-cp",
            f"{self.conf}:{resolve_jars(ARTIFACTS)}/*",
        ]

    def start(self) -> None:
        self.run(NAME_NODE, "-format", "-nonInteractive")
        self._start(DATA_NODE)
        self.start_name_node()

    def start_name_node(self) -> None:
        self._start(NAME_NODE)
        request = (
            b"GET /jmx?get=Hadoop:service=NameNode,name=NameNodeInfo::Safemode HTTP/1.0\r\n\r\n"
        )
        self._servers[NAME_NODE].await_answer(
            self.web_port, request, b'"Safemode" : ""', _START_SECONDS
        )

    def kill_name_node(self) -> None:
        self._servers[NAME_NODE].stop()

    def set_safe_mode(self, on: bool) -> None:
        self.run("org.apache.hadoop.hdfs.tools.DFSAdmin", "-safemode", "enter" if on else "leave")

    def run(self, main: str, *arguments: str) -> None:
        command = [find_java() or "java", "-XX:TieredStopAtLevel=1", *self._java, main, *arguments]
        subprocess.run(command, check=True, capture_output=True, timeout=_START_SECONDS)

    def stop(self) -> None:
        for server in self._servers.values():
            server.stop()

    def _start(self, main: str) -> None:
        log = self._folder / f"{main.rpartition('.')[2]}.log"
        self._servers[main] = JavaServer([*self._java, main], log)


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
