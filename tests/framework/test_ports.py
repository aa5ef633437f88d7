"""The ports that the direct connection listens on, and what happens when one is blocked."""

import re
import socket

import pytest

from examples.linear_regression import Regression
from guagua_py import InputError, configure, run_job
from guagua_py.coordination.link.zeromq import ZeroMqLink
from guagua_py.errors import MachineError


def run(tmp_path, values):
    settings = {"zk.servers": "memory", "transport": "direct", "direct.host": "127.0.0.1"}
    settings |= {"worker.number": 3, "regression.output": tmp_path / "out"}
    run_job(Regression, configure(Regression, settings | values))
    return (tmp_path / "out").read_text()


@pytest.fixture
def taken_port():
    """It accepts connections and never answers, as some firewalls do."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.mark.parametrize(
    ("text", "ports"), [("42000-42099", range(42000, 42100)), ("7", range(7, 8))]
)
def test_a_range_includes_both_ends(text, ports):
    assert configure(Regression, {"direct.ports": text})["direct.ports"] == ports


@pytest.mark.parametrize("text", ["9-8", "0-5", "1-65536", "5-", "-5", "1-2-3", "1,2", "any"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(InputError, match="must be a range of ports such as 42000-42099"):
        configure(Regression, {"direct.ports": text})


def test_the_master_listens_on_a_free_port_of_the_range(taken_port, tmp_path, monkeypatch):
    ports, connect = set(), ZeroMqLink.connect

    def noting(link, address, local_path):
        ports.add(int(address.rpartition(":")[2]))
        connect(link, address, local_path)

    monkeypatch.setattr(ZeroMqLink, "connect", noting)
    last = min(taken_port + 50, 65_535)
    assert run(tmp_path, {"direct.ports": f"{taken_port}-{last}"}) == "2.000000 -3.000000 0.500000"
    (port,) = ports
    assert taken_port < port <= last


def test_a_range_with_no_free_port_is_named(taken_port, tmp_path):
    with pytest.raises(MachineError, match=r"every port that guagua\.direct\.ports allows"):
        run(tmp_path, {"direct.ports": taken_port})


def test_a_blocked_port_fails_the_job_and_names_both_ends(taken_port, tmp_path, monkeypatch):
    addresses, connect = set(), ZeroMqLink.connect

    def diverted(link, address, local_path):
        addresses.add(address)
        connect(link, f"tcp://127.0.0.1:{taken_port}", None)

    monkeypatch.setattr(ZeroMqLink, "connect", diverted)
    with pytest.raises(MachineError) as failure:
        run(tmp_path, {"recovery.timeout": "2s"})
    (address,) = addresses
    assert re.match(
        rf"Worker \d on 127.0.0.1 cannot reach the master at {address}, .* guagua.direct.ports",
        str(failure.value),
    )
