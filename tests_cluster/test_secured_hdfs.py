"""A real HDFS with two NameNodes, Kerberos and HTTPS, found through HADOOP_CONF_DIR alone."""

import json
import logging
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import requests

from guagua_py import GuaguaError, InputError, Listener, Settings, configure, run_job
from guagua_py.config import entries_from
from guagua_py.keys import FRAMEWORK_KEYS
from guagua_py.storage import Storage
from guagua_py.storage.hadoop_conf import TOKENS_VARIABLE
from guagua_py.storage.tokens import TOKENS
from nn.training.application import NNApplication
from sandbox.kerberos import Kdc, find_program
from sandbox.secured_hdfs import TOKEN_SECONDS, SecuredHdfs
from tests.support.clusters import (
    Submission,
    files_holding,
    letter_on,
    local_weights,
    role_process,
    same_bytes,
    spark_sandbox,
)
from tests.support.jobs import COMMAND, ROOT, flags
from tests.support.services import require, unavailable

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def kdc(tmp_path_factory):
    if not (find_program("krb5kdc") and find_program("kadmin.local")):
        unavailable("Debian's krb5-kdc and krb5-admin-server")
    server = Kdc(tmp_path_factory.mktemp("kerberos") / "kdc")
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, kdc):
    require("mvn", "Java 17 and Maven (for ZooKeeper and HDFS)")
    server = SecuredHdfs(tmp_path_factory.mktemp("secured"), kdc)
    try:
        server.start()
        with pytest.MonkeyPatch.context() as patch:
            alice = kdc.log_in("alice", kdc.keytab("alice"))
            for name, value in (alice | {"HADOOP_CONF_DIR": str(server.conf)}).items():
                patch.setenv(name, value)
            yield server
            TOKENS.end()
    finally:
        server.stop()


@pytest.fixture
def trust(cluster):
    return {"hdfs.tls.ca": cluster.certificate}


def storage_with(settings):
    return Storage(Settings(FRAMEWORK_KEYS, entries_from(settings)), patient=True)


def letter_in(folder, trust):
    def upload(path):
        storage_with(trust).replace(f"{folder}/{path.name}", path.read_bytes())

    return letter_on(folder, upload) | trust


@pytest.mark.parametrize("root", ["hdfs://", "hdfs://company", "swebhdfs://company"])
def test_a_ticket_writes_replaces_reads_lists_and_deletes(root, trust):
    storage, path = storage_with(trust), f"{root}/plain/file"
    storage.replace(path, b"old")
    storage.replace(path, b"new")
    assert storage.read(path, 10) == b"new"
    assert [child.name for child in storage.children(f"{root}/plain")] == ["file"]
    assert list(storage.hosts(path, 0, 3).values()) == [3]
    storage.delete(path)
    assert storage.status(path) is None


def test_no_ticket_is_a_clear_error(trust, monkeypatch, tmp_path):
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{tmp_path}/none")
    with pytest.raises(InputError, match="Run kinit"):
        storage_with(trust).status("hdfs:///")


def test_the_ticket_decides_who_we_are(cluster, trust):
    cluster.shell("-mkdir", "/theirs")
    with pytest.raises(InputError, match="Permission denied: user=alice"):
        storage_with(trust | {"hdfs.user": "hdfs"}).replace("hdfs:///theirs/file", b"")


def test_a_certificate_from_an_unknown_authority_is_refused(cluster):
    with pytest.raises(GuaguaError, match=r"not trusted.*guagua\.hdfs\.tls\.ca"):
        storage_with({"recovery.timeout": 1}).status("hdfs:///")


def test_a_token_is_renewed_then_cancelled_and_never_shown(trust, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with storage_with(trust).delegated(["hdfs:///any"]) as variables:
        with monkeypatch.context() as task:
            task.setenv(TOKENS_VARIABLE, variables[TOKENS_VARIABLE])
            holder = storage_with(trust)
            holder.replace("hdfs:///delegated/file", b"mine")
        time.sleep(TOKEN_SECONDS + 5)
        assert holder.read("hdfs:///delegated/file", 10) == b"mine"
    with pytest.raises(InputError, match="token") as refusal:
        holder.read("hdfs:///delegated/file", 10)
    (token,) = set(json.loads(variables[TOKENS_VARIABLE]).values())
    assert "delegation=..." in caplog.text and token not in caplog.text + str(refusal.value)


def count_tokens(cluster):
    """Returns how many tokens the active NameNode has issued, and how many of them it holds."""
    from requests_kerberos import DISABLED, HTTPKerberosAuth

    def ask(method, query):
        url, login = cluster.address_of(cluster.active), HTTPKerberosAuth(DISABLED, send_cbt=False)
        verify = str(cluster.certificate)
        return requests.request(method, url + query, auth=login, verify=verify, timeout=30)

    def bean(name):
        return ask("GET", f"/jmx?qry=Hadoop:service=NameNode,name={name}").json()["beans"][0]

    for _ in range(2):  # The figures are cached for a second, and a look renews them for the next.
        bean("FSNamesystem"), bean("DelegationTokenSecretManagerMetrics")
        time.sleep(1.5)
    return (
        bean("DelegationTokenSecretManagerMetrics")["StoreTokenNumOps"],
        bean("FSNamesystem")["CurrentTokensCount"],
    )


@pytest.mark.parametrize("launcher", ["local", "threads"])
def test_a_job_uses_one_token_and_cancels_it(launcher, cluster, trust, zk):
    settings = letter_in(f"hdfs:///one-{launcher}", trust) | {
        "zk.servers": zk,
        "launcher": launcher,
    }
    settings |= {"iteration.count": 5}
    TOKENS.end()
    issued, held = count_tokens(cluster)
    run_job(
        NNApplication, configure(NNApplication, settings, path=str(ROOT / "conf/letter.properties"))
    )
    assert count_tokens(cluster) == (issued + 1, held)


@pytest.mark.parametrize("command", ["train", "check"])
def test_a_command_uses_one_token_and_cancels_it(command, cluster, trust, zk):
    settings = letter_in(f"hdfs:///one-{command}", trust) | {"zk.servers": zk, "iteration.count": 5}
    issued, held = count_tokens(cluster)
    arguments = [*COMMAND, command, "conf/letter.properties", *flags(settings)]
    subprocess.run(arguments, cwd=ROOT, check=True, timeout=300)
    assert count_tokens(cluster) == (issued + 1, held)


def test_a_token_of_our_own_is_replaced_once_it_has_lapsed(trust):
    storage = storage_with(trust)
    storage.replace("hdfs:///lapsed/file", b"mine")
    lapsed = TOKENS.lend()
    TOKENS.end()
    TOKENS.borrow(lapsed)
    assert storage.read("hdfs:///lapsed/file", 10) == b"mine"
    assert TOKENS.lend().keys() == lapsed.keys() and TOKENS.lend() != lapsed


def standby_first(cluster, trust):
    addresses = map(cluster.address_of, (cluster.standby, cluster.active))
    return trust | {"hdfs.web.address": ",".join(addresses)}


def test_reads_and_writes_leave_an_observer_for_the_active_name_node(cluster, trust):
    cluster.set_observer(True)
    try:
        storage = storage_with(standby_first(cluster, trust) | {"recovery.timeout": "5s"})
        storage.make_private("hdfs:///observed")
        assert storage.status("hdfs:///observed").is_folder
        reader = storage_with(standby_first(cluster, trust) | {"recovery.timeout": "5s"})
        assert reader.status("hdfs:///observed").is_folder
    finally:
        cluster.set_observer(False)


def test_a_local_job_sits_out_a_failover(cluster, trust, zk, tmp_path):
    class FailOver(Listener):
        def on_iteration(self, iteration, figures):
            if iteration == 5:  # The roles run on meanwhile, and write checkpoints.
                cluster.fail_over()

    before, settings = cluster.active, letter_in("hdfs:///local", trust)
    settings |= {"zk.servers": zk, "checkpoint.interval": 1000}
    settings = configure(NNApplication, settings, path=str(ROOT / "conf/letter.properties"))
    output = run_job(NNApplication, settings, [FailOver()])
    assert cluster.active != before
    assert same_bytes(output, local_weights(tmp_path, zk + "/local"), trust)


def test_spark_tasks_with_only_a_token_survive_a_failover(cluster, trust, zk, tmp_path):
    sandbox = spark_sandbox()
    (nodes := tmp_path / "spark").mkdir()
    spark = sandbox.Standalone(nodes, cores=3)
    properties = sandbox.modest_properties(cluster.java_flag) | {"spark.master": spark.url}
    settings = letter_in("hdfs:///spark", trust) | {"zk.servers": zk, "checkpoint.interval": 1000}
    try:
        spark.start()
        with Submission(tmp_path, ["train", "conf/letter.properties"], settings, properties) as job:
            job.await_progress()
            worker = role_process(nodes, "worker 1 1")
            os.kill(worker, signal.SIGSTOP)  # So that the job cannot end before the failover.
            variables = Path(f"/proc/{worker}/environ").read_text().split("\0")
            cluster.fail_over()
            os.kill(worker, signal.SIGKILL)  # Its successor reads the input from the new NameNode.
            status, _, err = job.outcome()
    finally:
        spark.stop()
    assert status == 0, err
    assert same_bytes(settings["nn.output"], local_weights(tmp_path, zk + "/local"), trust)
    seen = dict(variable.partition("=")[::2] for variable in variables)
    assert seen["KRB5CCNAME"].endswith("no-ticket")
    (token,) = set(json.loads(seen[TOKENS_VARIABLE]).values())
    assert not files_holding(tmp_path, token)
