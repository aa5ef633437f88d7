"""Gives each role of a job, each ZooKeeper server and each HDFS daemon a host of its own."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen
from unittest import mock

from guagua_py import Application, configure
from guagua_py.launch import submit
from guagua_py.launch.local.processes import ProcessLauncher
from guagua_py.launch.private_zookeeper import JavaServer, find_classpath, resolve_jars
from guagua_py.storage import Storage
from sandbox.hdfs import ARTIFACTS, DATA_NODE, NAME_NODE, Hdfs
from sandbox.network import Network
from sandbox.zookeeper import Ensemble

# With a scratch folder in common, the roles would find each other's Unix sockets.
_WITH_OWN_FOLDER = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'


@contextmanager
def roles_on_hosts(
    network: Network, folder: Path, shared: Mapping[str, str] = {}
) -> Iterator[dict[str, Popen[bytes]]]:
    """Makes `run_job` start each role on the host of its name, and yields the latest processes.

    `shared` names the roles that run on another role's host instead.
    """
    processes: dict[str, Popen[bytes]] = {}

    class Launcher(ProcessLauncher):
        def _command(self, role: str, attempt: int) -> list[str]:
            (own := folder / shared.get(role, role)).mkdir(parents=True, exist_ok=True)
            prefix = ["unshare", "--mount", "sh", "-c", _WITH_OWN_FOLDER, "sh", str(own)]
            return [*prefix, self._spec["scratch"], *super()._command(role, attempt)]

        def _spawn(self, role: str, attempt: int) -> Popen[bytes]:
            with network.host(shared.get(role, role)).entered():
                processes[role] = super()._spawn(role, attempt)
            return processes[role]

    with mock.patch.object(submit, "ProcessLauncher", Launcher):
        yield processes


@dataclass(frozen=True)
class Cluster:
    network: Network
    settings: dict[str, str]
    servers: dict[str, JavaServer]
    roles: dict[str, Popen[bytes]]

    def signal(self, host: str, number: int) -> None:
        (self.servers.get(host) or self.roles[host]).send_signal(number)

    def upload(self, path: Path) -> str:
        storage = Storage(configure(Application, self.settings))
        storage.replace(url := f"hdfs:///{path.name}", path.read_bytes())
        return url


@contextmanager
def cluster(folder: Path) -> Iterator[Cluster]:
    """Runs three ZooKeeper servers, a NameNode and a DataNode. This thread is the submitter's."""
    find_classpath()  # Maven can fetch nothing from inside the network.
    resolve_jars(ARTIFACTS)
    with Network() as network, ExitStack() as stack:
        hosts = [network.host(f"zookeeper-{number}") for number in range(3)]
        zookeeper = Ensemble(folder / "zookeeper", len(hosts), hosts=hosts)
        hdfs = Hdfs(folder / "hdfs", network.host("name-node"), network.host("data-node"))
        stack.callback(zookeeper.kill)
        stack.callback(hdfs.stop)
        zookeeper.start()
        hdfs.start()
        settings = {"zk.servers": zookeeper.address, "hdfs.web.address": hdfs.web_address}
        servers = {f"zookeeper-{number}": one for number, one in zookeeper.servers.items()}
        servers |= {"name-node": hdfs.servers[NAME_NODE], "data-node": hdfs.servers[DATA_NODE]}
        roles = stack.enter_context(roles_on_hosts(network, folder / "roles"))
        yield Cluster(network, settings, servers, roles)
