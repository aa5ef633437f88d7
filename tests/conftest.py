"""Real services and shared tables, each made once in each process that runs tests."""

import os
import shutil
import tempfile
import uuid

import hdfs as hdfs_package
import pytest
from hypothesis import HealthCheck, settings
from kazoo.client import KazooClient
from pyarrow import fs

from guagua_py.errors import GuaguaError
from sandbox.hdfs import Hdfs
from sandbox.s3 import BUCKET, S3
from sandbox.zookeeper import Ensemble
from tests.support.jobs import train, write_table
from tests.support.payments import QUICK, ROLES, payments, saved
from tests.support.services import (
    NEEDS,
    hide_heavy_programs,
    require,
    take_turns_at_maven,
    unavailable,
    use_cache_in,
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
SERVICES = {"zookeeper_server", "hdfs_server", "s3_server", "standalone"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out services and slow tests")


def pytest_collection_modifyitems(config, items):
    """A test that asks for a heavy program only as it runs is skipped then, by `require`."""

    def is_quick(item):
        return not item.get_closest_marker("slow") and SERVICES.isdisjoint(item.fixturenames)

    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


def pytest_terminal_summary(terminalreporter):
    # Only the reports come back from the processes of a parallel run.
    reasons = {report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])}
    for remedy in sorted(filter(None, (one.partition(NEEDS)[2] for one in reasons))):
        terminalreporter.write_line(f"Tests were left out. To run them, install {remedy}.")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests' jobs out of the user's cache, and the user's jobs away from `clean`."""
    with pytest.MonkeyPatch.context() as patch:
        yield use_cache_in(tmp_path_factory.mktemp("cache"), patch)


@pytest.fixture(autouse=True)
def fresh_cache(private_cache):
    """Drops the notes of earlier tests, since `clean` would report what their kills left."""
    for entry in private_cache.iterdir():
        if entry.name != "jars":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    return private_cache


@pytest.fixture(scope="session", autouse=True)
def private_scratch(tmp_path_factory):
    """Many jobs share an id, and `clean` deletes that id's caches in the temporary folder."""
    tmp_path_factory.getbasetemp()  # It must not come to lie in this folder.
    # The name is short, since sockets lie below it.
    with tempfile.TemporaryDirectory(prefix="t") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        yield


@pytest.fixture(scope="session", autouse=True)
def programs(request, private_cache, tmp_path_factory):
    arrange = hide_heavy_programs if request.config.getoption("--quick") else take_turns_at_maven
    with pytest.MonkeyPatch.context() as patch:
        arrange(tmp_path_factory.mktemp("programs"), patch)
        yield


@pytest.fixture(scope="session")
def zookeeper_server(tmp_path_factory):
    require("java", "Java 17 and Maven (for ZooKeeper and HDFS)")
    folder = tmp_path_factory.mktemp("zookeeper")
    server = Ensemble(folder)
    try:
        server.start()
    except GuaguaError as error:
        unavailable(f"Maven or Debian's zookeeper package ({error})")
    yield server
    server.kill()
    shutil.rmtree(folder)


@pytest.fixture
def zk(zookeeper_server):
    """The address of a real ZooKeeper, with a chroot of this test's own."""
    return f"{zookeeper_server.address}/{uuid.uuid4().hex}"


@pytest.fixture
def znodes(zk):
    """A plain kazoo client inside that chroot."""
    servers, _, chroot = zk.partition("/")
    client = KazooClient(servers)
    client.start()
    client.ensure_path(chroot)
    client.chroot = f"/{chroot}"
    yield client
    client.stop()
    client.close()


@pytest.fixture(scope="session")
def hdfs_server(tmp_path_factory):
    require("java", "Java 17 and Maven (for ZooKeeper and HDFS)")
    require("mvn", "Java 17 and Maven (for ZooKeeper and HDFS)")
    server = Hdfs(tmp_path_factory.mktemp("hdfs"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


class HdfsFolder:
    def __init__(self, server):
        self.server, self.client = server, hdfs_package.InsecureClient(server.web_address)
        self.path = f"/{uuid.uuid4().hex}"
        self.client.makedirs(self.path)

    def url(self, name):
        return f"hdfs://{self.path}/{name}"

    def upload(self, local):
        self.client.upload(f"{self.path}/{os.path.basename(local)}", str(local))
        return self.url(os.path.basename(local))

    def names(self):
        return self.client.list(self.path)


@pytest.fixture
def hdfs(hdfs_server, monkeypatch):
    """A folder of this test's own on a real HDFS, which `HADOOP_CONF_DIR` points at."""
    monkeypatch.setenv("HADOOP_CONF_DIR", str(hdfs_server.conf))
    return HdfsFolder(hdfs_server)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    require("minio", "micromamba, with which bin/test.sh fetches MinIO (for S3)")
    server = S3(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, text in server.variables.items():
            patch.setenv(name, text)
        try:
            server.start()
            yield server
        finally:
            server.stop()


class S3Folder:
    def __init__(self, server):
        self.server, self.name = server, uuid.uuid4().hex
        self._key = f"{BUCKET}/{self.name}"

    def url(self, name):
        return f"s3://{self._key}/{name}"

    def write(self, name, content):
        with self.server.client.open_output_stream(f"{self._key}/{name}", None) as stream:
            stream.write(content)

    def upload(self, local):
        for file in filter(os.path.isfile, [local, *local.rglob("*")]):
            self.write(file.relative_to(local.parent), file.read_bytes())
        return self.url(local.name)

    def names(self, folder=""):
        found = self.server.client.get_file_info(fs.FileSelector(f"{self._key}/{folder}"))
        return sorted(child.base_name for child in found)


@pytest.fixture
def s3(s3_server):
    """A folder of this test's own on a real S3 server, which the environment points at."""
    return S3Folder(s3_server)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with `model`, a `weak` one that lacks x, their rows, and `new.parquet`."""
    folder = tmp_path_factory.mktemp("review")
    settings = QUICK | ROLES | {"input.dir": saved(payments(8000), folder / "old.parquet")}
    train(folder / "model", settings | {"nn.bags": 2})
    train(folder / "weak", settings | {"input.features": "z,channel"})
    saved(payments(seed=1), folder / "new.parquet")
    return folder


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """Settings for a small job on a binary table of several splits, and the table's two parts."""
    path = tmp_path_factory.mktemp("table") / "rows.txt"
    inputs, labels = write_table(path, rows=1500)
    settings = {
        "input.dir": path,
        "input.split.size": 4000,
        "nn.hidden.nodes": 8,
        "nn.bags": 1,
        "encode.numbers": "zscore",
    }
    return settings, inputs, labels
