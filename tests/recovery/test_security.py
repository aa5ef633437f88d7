import json
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
import zmq
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError

from guagua_py import Application, configure
from guagua_py.config import read_options
from guagua_py.coordination.link import Endpoint, Message, MessageKind
from guagua_py.coordination.link.zeromq import ZeroMqLink
from guagua_py.coordination.protocol.job import JobOptions
from sandbox.ports import reserved_port
from sandbox.zookeeper import Ensemble
from tests.support.jobs import cli
from tests.support.processes import ENDLESS, Running, wait_until
from tests.support.services import require
from tests.support.znodes import walk

PASSWORD = "correct-horse-battery"


def test_a_secret_guards_every_znode_and_shows_nowhere(settings, zk, znodes, tmp_path, monkeypatch):
    monkeypatch.setenv("GUAGUA_ZK_SECRET", f"alice:{PASSWORD}")
    large = {
        "nn.hidden.nodes": "400,400",
        "iteration.count": 3,
        "zk.cleanup.enable": False,
        "transport": "zookeeper",
    }
    with Running(tmp_path, "train", settings | large, "--debug") as run:
        seen = [" ".join(run.role(name).cmdline()) for name in ("master 1", "worker 1")]
        seen += [run.finish(), settings["nn.output"].read_text("latin-1")]
    for attempt in (znodes.get, znodes.get_children, lambda path: znodes.create(path + "/x")):
        with pytest.raises(NoAuthError):
            attempt("/_guagua/job")
    monkeypatch.setenv("GUAGUA_ZK_SECRET", "alice:wrong")
    assert "denied access" in cli("inspect", "job", "--zk", zk).err
    (tmp_path / "secret").write_text(f"alice:{PASSWORD}\n")
    assert (
        cli("inspect", "job", "--zk", zk, settings={"zk.secret.file": tmp_path / "secret"}).status
        == 0
    )
    znodes.add_auth("digest", f"alice:{PASSWORD}")
    paths = list(walk(znodes, "/_guagua/job"))
    assert "/_guagua/job/master/split/3/1" in paths
    assert {acl.id.scheme for path in paths for acl in znodes.get_acls(path)[0]} == {"digest"}
    seen += [(znodes.get(path)[0] or b"").decode("latin-1") for path in paths]
    assert PASSWORD not in "".join(seen)


def test_the_private_zookeeper_admits_no_stranger(settings, tmp_path):
    del settings["zk.servers"]
    with Running(tmp_path, "train", settings | ENDLESS) as run:
        address = wait_until(lambda: re.search(r"--zk (\S+)\n", run.output), "its address")[1]
        (java,) = (p for p in run.process.children(recursive=True) if p.name() == "java")
        listening = [c.laddr.ip for c in java.net_connections() if c.status == psutil.CONN_LISTEN]
        assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
        assert all(folder.stat().st_mode & 0o077 == 0 for folder in (tmp_path / "tmp").iterdir())
        stranger = KazooClient(address)
        stranger.start()
        for attempt in (
            lambda: stranger.get("/_guagua/job/plan"),
            lambda: stranger.create("/x"),
            lambda: stranger.create("/_guagua/x"),
        ):
            with pytest.raises(NoAuthError):
                attempt()
        stranger.stop()
        run.process.terminate()
        run.finish(1)


def test_sasl_over_tls(job, zookeeper_server, tmp_path, monkeypatch, assert_unharmed):
    key, cert, port = tmp_path / "key.pem", tmp_path / "cert.pem", reserved_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [require("openssl", "openssl"), *request.split(), "-keyout", key, "-out", cert],
        check=True,
        capture_output=True,
    )
    (tmp_path / "both.pem").write_text(key.read_text() + cert.read_text())
    (tmp_path / "jaas").write_text(
        "Server { org.apache.zookeeper.server.auth.DigestLoginModule required "
        f'user_alice="{PASSWORD}"; }};'
    )
    options = {
        "secureClientPort": port,
        "secureClientPortAddress": "127.0.0.1",
        "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
        "authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
        "ssl.keyStore.location": tmp_path / "both.pem",
        "ssl.trustStore.location": cert,
        "ssl.hostnameVerification": "false",
        "fips-mode": "false",
    }
    server = Ensemble(
        tmp_path / "zookeeper",
        1,
        options,
        (f"-Djava.security.auth.login.config={tmp_path / 'jaas'}",),
    )
    client = {
        "zk.tls.enable": True,
        "zk.tls.ca": cert,
        "zk.tls.cert": cert,
        "zk.tls.key": key,
        "zk.sasl.mechanism": "DIGEST-MD5",
    }
    try:
        server.start()
        monkeypatch.setenv("GUAGUA_ZK_SECRET", f"alice:{PASSWORD}")
        where = {
            "zk.servers": f"127.0.0.1:{port}/a/b",
            "nn.output": tmp_path / "out/model",
            "zk.connect.timeout": "60s",
        }
        outcome = cli("train", "/dev/null", settings=job[0] | client | where)
        assert outcome.status == 0, outcome.err
        untrusting = client | {"zk.tls.ca": "", "zk.connect.timeout": "1s"}
        assert "unreachable" in cli("inspect", "--zk", f"127.0.0.1:{port}", settings=untrusting).err
        monkeypatch.setenv("GUAGUA_ZK_SECRET", "alice:wrong")
        assert (
            "refused the login" in cli("inspect", "--zk", f"127.0.0.1:{port}", settings=client).err
        )
    finally:
        server.kill()
    assert_unharmed()


def test_a_connection_without_the_jobs_key_gets_nothing(
    settings, zk, znodes, tmp_path, monkeypatch, assert_unharmed
):
    monkeypatch.setenv("GUAGUA_ZK_SECRET", f"alice:{PASSWORD}")
    znodes.add_auth("digest", f"alice:{PASSWORD}")
    settings |= {"transport": "direct", "direct.commit.interval": 0}
    settings["scratch.dir"] = tempfile.gettempdir()  # A socket's path must be short.
    with Running(tmp_path, "train", settings) as run:
        run.advance(3)
        run.role("worker 1").suspend()  # Its task is now there for whoever may have it.
        address, local, nonce = (
            json.loads(znodes.get(f"/_guagua/job/{n}")[0])[k]
            for n, k in (("addresses/0", "address"), ("addresses/0", "local"), ("plan", "nonce"))
        )
        (roster,) = znodes.get_children("/_guagua/job/roster")
        nonce += f"/_guagua/job/roster/{roster}"
        assert Path(local).is_socket() and Path(local).parent.stat().st_mode & 0o077 == 0
        ours = read_options(JobOptions, configure(Application, {"zk.servers": zk}))
        endpoint = Endpoint(ours.zookeeper, nonce, False, None, None, tmp_path, 30)
        insider = ZeroMqLink(endpoint)
        monkeypatch.delenv("GUAGUA_ZK_SECRET")
        outsider = ZeroMqLink(endpoint)
        outsider.connect(address, None)
        outsider.send(Message(MessageKind.PING, 1))
        with (
            zmq.Context() as context,
            context.socket(zmq.DEALER) as plain,
            context.socket(zmq.DEALER) as curious,
        ):
            curious.curve_publickey, curious.curve_secretkey = zmq.curve_keypair()
            curious.curve_serverkey = insider._keys[1]
            for stranger in (plain, curious):
                stranger.linger = 0
                stranger.connect(address)
                stranger.send(b"1")
            with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as noise:
                noise.sendall(b"\xff" * 1000)
            insider.connect(address, None)

            def is_given_a_task():
                insider.send(Message(MessageKind.PING, 1))
                if (message := insider.receive(0.1)) and message.kind is MessageKind.PONG:
                    insider.send(Message(MessageKind.REPEAT, 1, message.ticket))
                return message and message.kind is MessageKind.TASK

            wait_until(is_given_a_task, "a task for the key's holder")
            assert (outsider.receive(1), plain.poll(0), curious.poll(0)) == (None, 0, 0)
        insider.close()
        outsider.close()
        run.role("worker 1").resume()
        run.finish()
    assert_unharmed()
