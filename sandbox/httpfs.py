"""Runs a real HttpFS, the proxy that offers WebHDFS on one port, in front of an HDFS."""

import getpass
from pathlib import Path

from guagua_py.launch.private_zookeeper import JavaServer, resolve_jars
from guagua_py.storage.hadoop_conf import write_site
from sandbox import hdfs
from sandbox.ports import reserved_port

ARTIFACTS = [f"org.apache.hadoop:hadoop-hdfs-httpfs:{hdfs.VERSION}", *hdfs.ARTIFACTS]
MAIN = "org.apache.hadoop.fs.http.server.HttpFSServerWebServer"


class HttpFs:
    def __init__(self, folder: Path, behind: hdfs.Hdfs) -> None:
        self.port = reserved_port()
        self.web_address = f"http://127.0.0.1:{self.port}"
        self._folder = folder
        self._server: JavaServer | None = None
        hdfs.new_conf(folder / "conf")
        site = {
            "httpfs.http.hostname": "127.0.0.1",
            "httpfs.http.port": self.port,
            "httpfs.hadoop.config.dir": behind.conf,
        }
        write_site(folder / "conf/httpfs-site.xml", site)

    def start(self) -> None:
        conf = self._folder / "conf"
        folders = {"home": self._folder, "config": conf, "log": self._folder, "temp": self._folder}
        arguments = [f"-Dhttpfs.{name}.dir={path}" for name, path in folders.items()]
        arguments += ["-Xmx256m", hdfs.OPEN_TO_JERSEY, "-cp", f"{conf}:{resolve_jars(ARTIFACTS)}/*"]
        self._server = JavaServer([*arguments, MAIN], self._folder / "httpfs.log")
        request = (
            f"GET /webhdfs/v1/?op=GETFILESTATUS&user.name={getpass.getuser()} HTTP/1.0\r\n\r\n"
        )
        self._server.await_answer(self.port, request.encode(), b"DIRECTORY", hdfs.START_SECONDS)

    def stop(self) -> None:
        if self._server:
            self._server.stop()
