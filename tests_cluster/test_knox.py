"""A real HDFS behind a real Knox, which asks for a password."""

import base64
import logging

import pytest

import nn
from guagua_py import Application, InputError, configure
from guagua_py.storage import Storage
from guagua_py.storage.hadoop_conf import HDFS_SECRET_VARIABLE
from sandbox.knox import PASSWORD, USER, Knox
from tests.support.jobs import train, write_table
from tests.support.processes import Running

SECRET = f"{USER}:{PASSWORD}"


@pytest.fixture(scope="module")
def gateway(hdfs_server, tmp_path_factory):
    server = Knox(tmp_path_factory.mktemp("knox"), hdfs_server)
    try:
        server.start()
        yield {"hdfs.web.address": server.web_address, "hdfs.tls.ca": server.certificate}
    finally:
        server.stop()


def test_a_job_reads_its_input_and_replaces_its_model(gateway, hdfs, zk, tmp_path):
    write_table(tmp_path / "table")
    settings = {"input.dir": hdfs.upload(tmp_path / "table"), "iteration.count": 5}
    expected = train(tmp_path / "model", settings)
    hdfs.client.write(f"{hdfs.path}/model", b"an old model")
    (tmp_path / "secret").write_text(SECRET + "\n")
    settings |= {"hdfs.secret.file": tmp_path / "secret", "nn.output": hdfs.url("model")}
    with Running(tmp_path, "train", settings | gateway | {"zk.servers": zk}) as run:
        assert PASSWORD not in run.finish()
    assert nn.load_model(hdfs.url("model")).weights.tobytes() == expected.weights.tobytes()
    assert hdfs.names() == ["model", "table"]


def test_the_password_is_never_logged(gateway, hdfs, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv(HDFS_SECRET_VARIABLE, SECRET)
    storage = Storage(configure(Application, gateway))
    storage.replace(hdfs.url("file"), content := bytes(range(256)) * 8000)
    assert storage.read(hdfs.url("file"), len(content)) == content
    assert "op=OPEN" in caplog.text and PASSWORD not in caplog.text
    assert base64.b64encode(SECRET.encode()).decode() not in caplog.text


@pytest.mark.parametrize(
    ("secret", "message"),
    [("", "asks for a password"), (f"{USER}:guess", "refused the user and password")],
)
def test_a_missing_or_wrong_password_is_named(secret, message, gateway, monkeypatch):
    monkeypatch.setenv(HDFS_SECRET_VARIABLE, secret)
    with pytest.raises(InputError, match=f"{message}.*{HDFS_SECRET_VARIABLE}") as refusal:
        Storage(configure(Application, gateway)).status("hdfs:///")
    assert "guess" not in str(refusal.value)
