"""Default jobs whose roles, ZooKeeper servers and HDFS daemons each have a host of their own."""

import re
import time

import pytest

from guagua_py import configure, run_job
from guagua_py.errors import MachineError
from guagua_py.storage import Storage
from nn.training.application import NNApplication
from sandbox.cluster import cluster
from sandbox.faults import Fault, Faults
from sandbox.network import Network
from tests.support.jobs import write_table
from tests.support.services import require, unavailable

FAULTS = [
    Fault("kill", "worker-1"),
    Fault("kill", "master-1"),
    Fault("freeze", "master-1", 0.5),
    Fault("cut", "worker-2", 1),
    Fault("cut", "master-1", 5),  # Its session ends.
    Fault("cut", "worker-1", 8),  # Its lane moves, and comes back.
    Fault("cut", "name-node", 0.5),
    Fault("freeze", "data-node", 0.5),
    Fault("kill", "master-1"),
]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    require("mvn", "Java 17 and Maven (for ZooKeeper and HDFS)")
    require("tc", "iproute2")
    try:
        with Network():
            pass
    except PermissionError:
        unavailable("a shell that may make network namespaces, as root's may")
    with cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="module")
def job(hosts, tmp_path_factory):
    write_table(table := tmp_path_factory.mktemp("input") / "table", rows=12_000)
    values = {"input.dir": hosts.upload(table), "input.split.size": 50_000, "worker.number": 2}
    values |= {"nn.lanes": 2, "nn.passes": 500, "stop.patience": 0, "direct.ports": "42000-42009"}
    return hosts.settings | values | {"zk.session.timeout": "3s", "min.workers.timeout": "2s"}


def train(values, name, *listeners):
    settings = configure(NNApplication, values | {"nn.output": f"hdfs:///{name}"})
    return Storage(settings).read(run_job(NNApplication, settings, listeners), 1 << 30)


def test_kills_freezes_and_cut_links_leave_the_fault_free_model(hosts, job):
    calm, chaos = Faults(hosts), Faults(hosts)
    with chaos.striking(FAULTS):
        model = train(job, "chaos", chaos)
    assert [outcome.fault for outcome in chaos.outcomes] == FAULTS
    assert model == train(job, "calm", calm)
    assert chaos.errors <= calm.errors


def test_a_firewall_before_the_direct_ports_is_named_in_time(hosts, job):
    with hosts.network.blocked("master-1", "42000-42009"), pytest.raises(MachineError) as failure:
        train(job | {"recovery.timeout": "20s"}, "blocked", started := Faults(hosts))
    assert time.perf_counter() - started.times[1] < 20
    address = {name: host.address for name, host in hosts.network.hosts.items()}
    number, source = re.match(r"Worker (\d) on (\S+) cannot", str(failure.value)).groups()
    assert source == address[f"worker-{number}"]
    assert f"the master at tcp://{address['master-1']}:42000," in str(failure.value)
    assert "guagua.direct.ports" in str(failure.value)
