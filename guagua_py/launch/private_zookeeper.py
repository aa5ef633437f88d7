"""Runs a real ZooKeeper for a job that names none, on loopback and closed to other users."""

import logging
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from guagua_py.coordination.protocol.znodes import ROOT
from guagua_py.coordination.store.credentials import ZooKeeperOptions, private_secret_file
from guagua_py.errors import GuaguaError, InputError
from guagua_py.storage.paths import cache_folder

_MAVEN_SECONDS = 600
_EXITED = "[server exited]"
# The shell outlives a `kill -9` of ours: its input ends, and it removes the server and its files.
_GUARD = f"""
disposable=$1; shift
exec 3<&0
"$@" </dev/null & server=$!
{{ read -r _ <&3; kill -9 $server 2>/dev/null; }} &
wait $server
echo "{_EXITED}"
wait
[ -z "$disposable" ] || rm -rf -- "$disposable"
"""

ARTIFACTS = (
    "org.apache.zookeeper:zookeeper:3.9.4",
    "io.dropwizard.metrics:metrics-core:4.1.12.1",
    "org.xerial.snappy:snappy-java:1.1.10.5",
)
DEBIAN_JAR = Path("/usr/share/java/zookeeper.jar")
# The jar's manifest names the rest of what it needs. TLS needs all of Netty.
_DEBIAN_NAMES = (
    "zookeeper",
    "metrics-core",
    "snappy-java",
    "netty-codec",
    "netty-resolver",
    "netty-transport-native-unix-common",
)
_START_SECONDS = 60

log = logging.getLogger("guagua")


def find_java() -> str | None:
    home = os.environ.get("JAVA_HOME")
    return (shutil.which(f"{home}/bin/java") if home else None) or shutil.which("java")


def cached_jars(artifacts: Sequence[str]) -> Path:
    return cache_folder() / "jars" / "-".join(artifacts[0].split(":")[1:])


def resolve_jars(artifacts: Sequence[str]) -> Path:
    """Returns a folder with these `group:artifact:version` jars and all that they need."""
    target = cached_jars(artifacts)
    if target.is_dir():
        return target
    if not shutil.which("mvn"):
        raise GuaguaError(f"Maven is needed to fetch {artifacts[0]}")
    dependencies = "".join(
        "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
        "</dependency>".format(*artifact.split(":"))
        for artifact in artifacts
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        Path(folder, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>guagua-py</groupId>"
            "<artifactId>jars</artifactId><version>1</version>"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        command = ["mvn", "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
        try:
            subprocess.run(
                command, cwd=folder, capture_output=True, timeout=_MAVEN_SECONDS, check=True
            )
        except subprocess.SubprocessError as error:
            raise GuaguaError(f"Maven could not fetch {artifacts[0]}") from error
        with suppress(OSError):  # Another process was quicker.
            Path(folder, "jars").rename(target)
    return target


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class JavaServer:
    def __init__(self, arguments: Sequence[str], log: Path, disposable: Path | None = None) -> None:
        """Starts at once. The folder `disposable` is removed when the server stops."""
        self._log = log
        java = [
            find_java() or "java",
            "-XX:+IgnoreUnrecognizedVMOptions",
            "-XX:+UseTransparentHugePages",
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
            "-XX:TieredStopAtLevel=1",
            "-XX:CompileThresholdScaling=8",  # What runs only at the start is not worth compiling.
        ]
        with log.open("wb") as output:
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, "guard", str(disposable or ""), *java, *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def await_answer(
        self, port: int, request: bytes, expected: bytes, seconds: float, host: str = "127.0.0.1"
    ) -> None:
        """Waits for the expected answer, since a starting server may accept a client and hang."""
        deadline = time.monotonic() + seconds
        while True:
            with suppress(OSError), socket.create_connection((host, port), 0.25) as probe:
                probe.sendall(request)
                if expected in probe.makefile("rb").read():
                    return
            output = self._log.read_text(errors="replace")
            if time.monotonic() > deadline or _EXITED in output:
                tail = " ".join(output.replace(_EXITED, "").strip().splitlines()[-3:])
                raise GuaguaError(f"The server did not start on port {port}: {tail or 'no output'}")
            time.sleep(0.01)

    def send_signal(self, number: int) -> None:
        os.killpg(self._guard.pid, number)

    def stop(self) -> None:
        if self._guard.poll() is None:
            self.send_signal(signal.SIGCONT)
            self._guard.communicate(timeout=30)


def find_classpath() -> str:
    """Returns the path of ZooKeeper's jars, or raises an error that says what is missing."""
    if not find_java():
        raise GuaguaError("Java is not installed")
    if home := os.environ.get("ZOOKEEPER_HOME"):
        if not any(any(Path(home, folder).glob("zookeeper*.jar")) for folder in ("", "lib")):
            raise InputError(f"ZOOKEEPER_HOME is {home}, which holds no ZooKeeper jar.")
        return f"{home}/*:{home}/lib/*"
    if DEBIAN_JAR.exists():
        return ":".join(f"{DEBIAN_JAR.parent}/{name}.jar" for name in _DEBIAN_NAMES)
    if not cached_jars(ARTIFACTS).is_dir():
        log.info("Looking for ZooKeeper's jars with Maven (once).")
    return f"{resolve_jars(ARTIFACTS)}/*"


def start_server(
    classpath: str, folder: Path, options: dict[str, object], *flags: str, disposable: bool = False
) -> JavaServer:
    """Starts a server on loopback with its data in `folder`; `options` go to its zoo.cfg."""
    options = {
        "dataDir": folder,
        "clientPortAddress": "127.0.0.1",
        "tickTime": 250,
        "maxSessionTimeout": 600_000,
        "maxClientCnxns": 0,
        "admin.enableServer": "false",
        "forceSync": "no",
    } | options
    (folder / "zoo.cfg").write_text("".join(f"{key}={value}\n" for key, value in options.items()))
    main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
    # The server keeps its last 500 writes in memory, threefold, and ours reach 1 MB each.
    arguments = [
        "-Xmx2g",
        "-Dzookeeper.digest.enabled=false",
        *flags,
        "-cp",
        classpath,
        main,
        str(folder / "zoo.cfg"),
    ]
    return JavaServer(arguments, folder / "server.log", folder if disposable else None)


def await_serving(server: JavaServer, port: int, host: str = "127.0.0.1") -> None:
    server.await_answer(port, b"srvr", b"Mode: ", _START_SECONDS, host)


class PrivateZooKeeper:
    """Starts a server in the background, so that the job is planned meanwhile."""

    def __init__(self, classpath: str) -> None:
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"
        self._secret = private_secret_file(self.address)
        self._secret.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._folder = Path(tempfile.mkdtemp(prefix="guagua-zookeeper-"))
        self._stopped = threading.Event()
        options = {
            "clientPort": self._port,
            "snapSizeLimitInKb": 256 << 10,
            # Nobody reads its metrics, and one job's requests need no pool of threads.
            "metricsProvider.className": "org.apache.zookeeper.metrics.impl.NullMetricsProvider",
            "nio.numWorkerThreads": 0,
        }
        # The secret lies in the server's own folder, so that it goes when that goes.
        try:
            (self._folder / "secret").write_text(f"guagua:{secrets.token_hex(16)}")
            self._secret.unlink(missing_ok=True)
            self._secret.symlink_to(self._folder / "secret")
        except OSError:
            shutil.rmtree(self._folder)
            raise
        self._server = start_server(classpath, self._folder, options, disposable=True)

    def await_ready(self, options: ZooKeeperOptions) -> None:
        from guagua_py.coordination.store.zookeeper import ZooKeeperStore

        await_serving(self._server, self._port)
        with closing(ZooKeeperStore(options)) as store:
            store.connect(_START_SECONDS)
            store.claim_server(ROOT)
        threading.Thread(target=self._drop_old_logs, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._secret.unlink(missing_ok=True)
        self._server.stop()

    def _drop_old_logs(self) -> None:
        """Deletes old logs. Every payload lands in one, and the server purges hourly at best."""
        while not self._stopped.wait(2):
            for kind in ("log", "snapshot"):
                files = (self._folder / "version-2").glob(f"{kind}.*")
                for old in sorted(files, key=lambda file: int(file.suffix[1:], 16))[:-1]:
                    old.unlink(missing_ok=True)
