"""A real HDFS with two DataNodes, of which the one that the NameNode prefers dies."""

import logging

import hdfs
import pytest

from guagua_py import Application, configure
from guagua_py.storage import Storage
from sandbox.hdfs import Hdfs
from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.services import require

CONTENT = bytes(range(256)) * 8000


@pytest.fixture
def cluster(tmp_path):
    require("mvn", "Java 17 and Maven (for ZooKeeper and HDFS)")
    server = Hdfs(tmp_path)
    # The NameNode knows a DataNode by the address from which it calls.
    with Proxy(server.rpc_port, source="127.0.0.2") as proxy:
        try:
            server.start()
            server.add_data_node("127.0.0.2", proxy.port)
            yield server
        finally:
            server.stop()


def test_a_read_avoids_a_dead_data_node_from_then_on(cluster, caplog):
    client = hdfs.InsecureClient(cluster.web_address)
    storage = Storage(configure(Application, {"hdfs.web.address": cluster.web_address}))

    def is_stored_twice():
        client.write("/file", CONTENT, overwrite=True, replication=2)
        return len(storage.hosts("hdfs:///file", 0, 1)) == 2

    wait_until(is_stored_twice, "the second DataNode")
    cluster.kill_first_data_node()
    caplog.set_level(logging.DEBUG, "urllib3")
    for _ in range(5):
        assert storage.read("hdfs:///file", len(CONTENT)) == CONTENT
    opened = [line for line in caplog.messages if "op=OPEN" in line and '" 307' in line]
    assert ["excludedatanodes=127.0.0.1" in line for line in opened] == [False] + [True] * 5
    writer = Storage(configure(Application, {"hdfs.web.address": cluster.web_address}))
    writer.replace("hdfs:///file", b"new")
    assert storage.read("hdfs:///file", 10) == b"new"
