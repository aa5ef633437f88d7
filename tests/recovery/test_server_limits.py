"""A ZooKeeper that throttles, enforces a quota, or grants another timeout than was asked for."""

import struct
import time
from unittest import mock

import pytest

from guagua_py import Application, configure
from guagua_py.coordination.protocol.effects import drive, retry
from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.protocol.lease import SUBMITTER, Lease
from guagua_py.coordination.protocol.znodes import ensure
from guagua_py.coordination.store import Get
from guagua_py.errors import MachineError
from guagua_py.launch.roles import session
from guagua_py.storage import Storage
from nn.training.application import NNApplication
from sandbox.zookeeper import Ensemble
from tests.support.proxy import Proxy


@pytest.fixture(scope="module")
def strict(zookeeper_server, tmp_path_factory):
    limits = {"minSessionTimeout": 16_000, "maxSessionTimeout": 30_000}
    server = Ensemble(tmp_path_factory.mktemp("strict"), options=limits)
    server.start()
    yield server.address
    server.kill()


@pytest.mark.parametrize(("asked", "granted", "wait"), [(2, 16, 29), (20, 20, 25), (300, 30, 35)])
def test_a_successor_waits_for_the_granted_timeout(strict, asked, granted, wait):
    values = {"zk.servers": strict, "zk.session.timeout": f"{asked}s", "app.id": f"job{asked}"}
    settings = configure(NNApplication, values | {"nn.output": "model"})
    lease = Lease(job := Job(NNApplication(settings), Storage(settings)), SUBMITTER)
    with session(settings) as store:
        drive(ensure(job.znodes.leases, job_too=True), store, 30)
        drive(retry(lease.take), store, 30)
        assert (store.granted_timeout, lease.expiry) == (granted, wait)


@pytest.fixture
def refusing(zk):
    """A store, and the error codes that take the place of its next "no such node" answers."""
    codes, (server, _, chroot) = [], zk.partition("/")

    def rewrite(reply):
        is_due = codes and reply[16:] == struct.pack(">i", -101)
        return reply[:16] + struct.pack(">i", codes.pop()) if is_due else reply

    with Proxy(int(server.partition(":")[2])) as proxy:
        proxy.rewrite = rewrite
        values = {"zk.servers": f"127.0.0.1:{proxy.port}/{chroot}", "zk.connect.timeout": "60s"}
        with session(configure(Application, values)) as store:
            yield store, codes


def test_a_throttled_request_is_repeated_after_growing_pauses(refusing):
    store, codes = refusing
    codes += [-127] * 9
    before = store.session
    with mock.patch("guagua_py.coordination.store.zookeeper.time", wraps=time) as clock:
        clock.sleep = mock.Mock()
        drive(retry(lambda: ensure("/_guagua", job_too=True)), store, 30)
    pauses = [call.args[0] for call in clock.sleep.call_args_list]
    assert pauses == pytest.approx([0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1, 1], rel=0.1)
    assert store.read([Get("/_guagua")])[0]
    assert store.session == before


def test_a_quota_is_named(refusing):
    store, codes = refusing
    codes.append(-125)
    with pytest.raises(MachineError, match="quota"):
        store.read([Get("/none")])
