"""HDFS as it really answers: through HttpFS, with a data node down, and with injected refusals."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import nn
from guagua_py import Application, GuaguaError, InputError, configure
from guagua_py.config import read_options
from guagua_py.launch.spark.shipped_files import shipped_files_for
from guagua_py.storage import Storage
from guagua_py.storage.hadoop_conf import HDFS_SECRET_VARIABLE, HdfsOptions
from guagua_py.storage.hdfs_client import HdfsClient, HdfsSession
from sandbox.httpfs import HttpFs
from sandbox.ports import reserved_port
from tests.support.jobs import train, write_table
from tests.support.proxy import Proxy

NO_USER = "Failed to obtain user group information: org.apache.hadoop."


def storage_at(*addresses):
    return Storage(configure(Application, {"hdfs.web.address": ",".join(addresses)}))


@pytest.fixture(scope="module")
def httpfs(hdfs_server, tmp_path_factory):
    server = HttpFs(tmp_path_factory.mktemp("httpfs"), hdfs_server)
    try:
        server.start()
        yield server
    finally:
        server.stop()


@contextmanager
def refusing(status, exception="", message="", challenge=""):
    """Yields the address of a server that refuses every call, and the logins that it was sent."""
    logins = []

    class Handler(BaseHTTPRequestHandler):
        def refuse(self):
            logins.append(self.headers["Authorization"])
            self.send_response(status)
            self.send_header("WWW-Authenticate", challenge)
            self.end_headers()
            error = {"RemoteException": {"exception": exception, "message": message}}
            self.wfile.write(json.dumps(error).encode())

        do_GET = do_PUT = do_DELETE = refuse  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", logins
        finally:
            server.shutdown()


def before_the_second_step(monkeypatch, staged, act):
    """Calls `act` when a replace through HttpFS has set the old file aside."""
    ask = HdfsClient.ask

    def watch(client, method, operation, path, **params):
        if path == staged and "renameoptions" not in params:
            act()
        return ask(client, method, operation, path, **params)

    monkeypatch.setattr(HdfsClient, "ask", watch)


def test_a_job_through_httpfs_replaces_the_old_model(httpfs, hdfs, tmp_path):
    write_table(tmp_path / "table")
    settings = {"input.dir": hdfs.upload(tmp_path / "table"), "iteration.count": 5}
    expected = train(tmp_path / "model", settings)
    hdfs.client.write(f"{hdfs.path}/model", b"an old model")
    settings |= {"hdfs.web.address": httpfs.web_address}
    train(hdfs.url("model"), settings | {"transport": "direct", "direct.commit.interval": 0})
    assert nn.load_model(hdfs.url("model")).weights.tobytes() == expected.weights.tobytes()
    assert hdfs.names() == ["model", "table"]


def test_httpfs_reads_ranges_and_names_what_is_wrong(httpfs, hdfs):
    storage = storage_at(httpfs.web_address)
    storage.replace(hdfs.url("a b/file"), content := bytes(range(256)) * 4000)
    with storage.open(hdfs.url("a b/file")) as stream:
        stream.seek(300_001)
        assert stream.read(9) == content[300_001:300_010]
    assert storage.status(hdfs.url("none")) is None
    for path in ("a b", "a b/file/below"):
        with pytest.raises(InputError, match="Cannot write"):
            storage.replace(hdfs.url(path), b"x")
    assert hdfs.names() == ["a b"] and hdfs.client.list(f"{hdfs.path}/a b") == ["file"]
    stranger = {"hdfs.web.address": httpfs.web_address, "hdfs.user": "stranger"}
    with pytest.raises(InputError, match="Permission denied"):
        Storage(configure(Application, stranger)).replace(hdfs.url("file"), b"x")


@pytest.mark.parametrize("between_the_steps", [False, True])
def test_a_deposed_writer_leaves_the_old_file_through_httpfs(
    between_the_steps, httpfs, hdfs, monkeypatch
):
    storage, path = storage_at(httpfs.web_address), hdfs.url("model")
    storage.replace(path, b"old")
    staged = storage.stage(path, b"new", "job")
    if between_the_steps:
        before_the_second_step(monkeypatch, staged, lambda: storage.delete(staged))
    else:
        storage.delete(staged)
    with pytest.raises(GuaguaError, match="Cannot write"):
        storage.install(staged, path)
    assert storage.read(path, 10) == b"old" and hdfs.names() == ["model"]


def test_a_commit_file_outlives_a_writer_that_dies_between_the_steps(httpfs, hdfs):
    storage, path = storage_at(httpfs.web_address), hdfs.url(".model.job.commit")
    for finish in (lambda: storage.replace(path, b"new"), lambda: storage.delete(path)):
        storage.replace(path, b"old")
        hdfs.client.rename(
            f"{hdfs.path}/.model.job.commit", f"{hdfs.path}/.model.job.commit.replaced"
        )
        assert storage.read(path, 10) == b"old"
        finish()
        assert ".model.job.commit.replaced" not in hdfs.names()
    assert storage.status(path) is None


@pytest.mark.parametrize("lost", [1, 2])
def test_a_rename_whose_reply_is_lost_counts_once(lost, httpfs, hdfs):
    hdfs.client.write(f"{hdfs.path}/model", b"old")
    with Proxy(httpfs.port) as proxy:
        storage, renames = storage_at(f"127.0.0.1:{proxy.port}"), []
        staged = storage.stage(hdfs.url("model"), b"new")

        def should_cut(reply):
            if b'"boolean":true' in reply:
                renames.append(reply)
                return len(renames) == lost

        proxy.should_cut = should_cut
        storage.install(staged, hdfs.url("model"))
        assert proxy.cuts == 1
        assert storage.read(hdfs.url("model"), 10) == b"new" and hdfs.names() == ["model"]


@pytest.mark.parametrize(
    "refusal",
    [
        (403, "SecurityException", NO_USER + "ipc.RetriableException: Namenode is in startup mode"),
        (401, "SecurityException", NO_USER + "security.token.InvalidToken: StandbyException"),
        (403, "ObserverRetryOnActiveException", "Operation category WRITE is not supported"),
    ],
)
def test_a_name_node_that_is_not_active_is_passed_over(refusal, hdfs):
    with refusing(*refusal) as (address, calls):
        storage_at(address, hdfs.server.web_address).replace(hdfs.url("file"), b"x")
    assert hdfs.names() == ["file"] and len(calls) == 1


def test_any_other_security_exception_is_final(hdfs):
    refusal = refusing(403, "SecurityException", NO_USER + "security.token.InvalidToken: expired")
    with refusal as (address, _), pytest.raises(InputError, match="expired"):
        storage_at(address, hdfs.server.web_address).status(hdfs.url("file"))


def test_a_data_node_that_refuses_is_named(hdfs):
    hdfs.client.write(f"{hdfs.path}/file", b"x")
    with Proxy(hdfs.server.web_port) as proxy:
        closed, storage = reserved_port(), storage_at(f"127.0.0.1:{proxy.port}")
        proxy.rewrite = lambda reply: re.sub(rb":\d+/webhdfs", b":%d/webhdfs" % closed, reply)
        blame = f"the data node at http://127.0.0.1:{closed} is unavailable: Connection refused"
        with pytest.raises(GuaguaError, match=blame):
            storage.read(hdfs.url("file"), 10)
        with pytest.raises(GuaguaError, match=blame):
            storage.replace(hdfs.url("file"), b"y")


@pytest.mark.parametrize(
    ("secret", "remedy"), [("", "Put user:password in GUAGUA_HDFS_SECRET"), ("a:b", "https://")]
)
def test_a_password_is_asked_for_and_never_sent_in_the_clear(secret, remedy, monkeypatch):
    monkeypatch.setenv(HDFS_SECRET_VARIABLE, secret)
    gateway = refusing(401, challenge='BASIC realm="application"')
    with gateway as (address, logins), pytest.raises(InputError, match=remedy):
        storage_at(address).status("hdfs:///")
    assert logins == [None]


def test_the_password_is_not_for_a_server_that_only_a_path_names(monkeypatch):
    monkeypatch.setenv(HDFS_SECRET_VARIABLE, "a:b")
    settings = configure(Application, {"hdfs.web.address": "https://127.0.0.1:1/gateway"})
    session = HdfsSession(["https://127.0.0.1:2"], read_options(HdfsOptions, settings))
    session._log_in("https://127.0.0.1:1", "Basic")
    with pytest.raises(InputError, match="sent nowhere else"):
        session._log_in("https://127.0.0.1:2", "Basic")


def test_a_spark_task_gets_the_password_without_its_file(tmp_path):
    (file := tmp_path / "secret").write_text("alice:wonder\n")
    with shipped_files_for(configure(Application, {"hdfs.secret.file": file})) as shipped:
        file.unlink()
        with shipped.opened() as settings:
            assert read_options(HdfsOptions, settings).secret() == "alice:wonder"
        assert "wonder" not in repr(shipped.values)
