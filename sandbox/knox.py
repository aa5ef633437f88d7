"""Runs a real Knox gateway in front of an HDFS, with HTTPS and one user who has a password."""

import getpass
import ssl
import subprocess
import time
import zipfile
from contextlib import suppress
from pathlib import Path

from guagua_py.launch.private_zookeeper import JavaServer, find_java, free_port, resolve_jars
from guagua_py.storage.hadoop_conf import write_site
from sandbox.certificates import make_certificate
from sandbox.hdfs import OPEN_TO_JERSEY, START_SECONDS, Hdfs, new_conf

_PARTS = (
    "server",
    "provider-security-shiro",
    "provider-identity-assertion-pseudo",
    "provider-rewrite-func-hostmap-static",
    "provider-rewrite-func-service-registry",
    "provider-rewrite-step-encrypt-uri",
    "service-definitions",
    "service-webhdfs",
)
# Later releases need a library that Maven Central lacks.
ARTIFACTS = [f"org.apache.knox:gateway-{part}:1.6.1" for part in _PARTS]
_SERVICES = "org.apache.knox.gateway.services"
_MASTER_SECRET = "sandbox"
USER, PASSWORD = getpass.getuser(), "open:sesame"


class Knox:
    def __init__(self, folder: Path, behind: Hdfs) -> None:
        self._port = free_port()
        self.web_address = f"https://localhost:{self._port}/gateway/default"
        self.certificate = folder / "authority.pem"
        self._folder = folder
        self._server: JavaServer | None = None
        new_conf(folder / "conf")
        for name in ("topologies", "descriptors", "shared-providers"):
            (folder / "conf" / name).mkdir()
        site = {"gateway.host": "127.0.0.1", "gateway.port": self._port}
        write_site(folder / "conf/gateway-site.xml", site)
        (folder / "conf/topologies/default.xml").write_text(_topology(behind.web_address))

    def start(self) -> None:
        jars = resolve_jars(ARTIFACTS)
        with zipfile.ZipFile(next(jars.glob("gateway-service-definitions-*"))) as jar:
            wanted = [name for name in jar.namelist() if name.startswith("services/webhdfs/")]
            jar.extractall(self._folder / "data", wanted)
        # Only Knox's own distribution has the file that names its services.
        (services := self._folder / "conf/META-INF/services").mkdir(parents=True)
        (services / f"{_SERVICES}.GatewayServices").write_text(
            f"{_SERVICES}.DefaultGatewayServices"
        )
        java = ["-Xmx512m", OPEN_TO_JERSEY, f"-DGATEWAY_HOME={self._folder}"]
        java += ["-cp", f"{self._folder}/conf:{jars}/*"]
        java.insert(0, f"-Dlog4j.configuration={self._folder}/conf/log4j.properties")
        store = self._folder / "data/security/keystores/gateway.jks"
        make_certificate(store, "gateway-identity", _MASTER_SECRET, self.certificate)
        command = [find_java() or "java", *java, "org.apache.knox.gateway.util.KnoxCLI"]
        command += ["create-master", "--master", _MASTER_SECRET]
        subprocess.run(command, check=True, capture_output=True, timeout=START_SECONDS)
        log = self._folder / "knox.log"
        self._server = JavaServer([*java, "org.apache.knox.gateway.GatewayServer"], log)
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            with suppress(OSError):
                ssl.get_server_certificate(("127.0.0.1", self._port), timeout=5)
                return
            time.sleep(0.1)
        raise TimeoutError(f"Knox did not start. See {log}.")

    def stop(self) -> None:
        if self._server:
            self._server.stop()


def _topology(name_node: str) -> str:
    def provider(role: str, name: str, params: dict[str, str]) -> str:
        pairs = "".join(f'<param name="{key}" value="{value}"/>' for key, value in params.items())
        head = f"<role>{role}</role><name>{name}</name><enabled>true</enabled>"
        return f"<provider>{head}{pairs}</provider>"

    login = {f"users.{USER}": PASSWORD, "urls./**": "authcBasic"}
    return (
        f"<topology><gateway>{provider('authentication', 'ShiroProvider', login)}"
        f"{provider('identity-assertion', 'Default', {})}</gateway>"
        f"<service><role>WEBHDFS</role><url>{name_node}/webhdfs</url></service></topology>"
    )
