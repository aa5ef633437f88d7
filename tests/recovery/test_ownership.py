"""What other users of a shared ZooKeeper can do with a job that was given no secret."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from kazoo.exceptions import NoAuthError
from kazoo.security import Permissions

import nn
from guagua_py import GuaguaError, InputError, configure
from guagua_py.coordination.link.zeromq import ZeroMqLink
from guagua_py.coordination.protocol import ownership
from guagua_py.coordination.protocol.lease import failure_signals
from guagua_py.coordination.protocol.znodes import Znodes
from guagua_py.coordination.store import Create, Rights
from guagua_py.coordination.store.zookeeper import ZooKeeperStore
from guagua_py.errors import MachineError
from guagua_py.launch.standalone import run_role
from nn.training.application import NNApplication
from tests.support.jobs import cli, train, write_table
from tests.support.processes import Running, wait_until
from tests.support.services import use_cache_in
from tests.support.znodes import log_in_as_owner, walk

ROOT, CELL = "/_guagua/job", "@example.org"
KEPT = {"zk.cleanup.enable": False}


@pytest.fixture
def small(zk, tmp_path):
    rows = [f"{n % 2}|{n % 7}|user{n % 40}{CELL}" for n in range(400)]
    (tmp_path / "table").write_text("\n".join(rows))
    return {
        "input.dir": tmp_path / "table",
        "input.categorical": 3,
        "nn.hidden.nodes": 4,
        "nn.output": tmp_path / "out/model",
        "iteration.count": 4,
        "worker.number": 2,
        "launcher": "threads",
        "transport": "zookeeper",
        "zk.servers": zk,
        "app.id": "job",
    }


def run(settings):
    return train(settings["nn.output"], settings)


@pytest.fixture
def created():
    """Each znode that a job has made, with its data and its ACL's rights for everyone."""
    seen, commit = {}, ZooKeeperStore.commit

    def recording(store, changes):
        commit(store, changes)
        for change in changes:
            if isinstance(change, Create) and not change.ephemeral and change.path != "/_guagua":
                acl = store._acl_of(change.path, bool(change.data))
                rights = sum(one.perms for one in acl if one.id.scheme == "world")
                seen[change.path.removeprefix(f"{ROOT}/")] = change.data or b"", rights

    with mock.patch.object(ZooKeeperStore, "commit", recording):
        yield seen


@pytest.mark.parametrize("chunk_bytes", [1_047_552, 300])
def test_no_znode_that_ever_holds_a_cell_is_readable(small, created, chunk_bytes, monkeypatch):
    monkeypatch.setattr("guagua_py.coordination.protocol.znodes.CHUNK_BYTES", chunk_bytes)
    run(small)
    with_cells = {path: rights for path, (data, rights) in created.items() if CELL.encode() in data}
    assert any("constants" in path for path in with_cells)
    assert any(path.startswith("workers/") for path in with_cells)
    assert set(with_cells.values()) == {0}
    assert {rights for _, rights in created.values()} == {0, Permissions.READ}


def test_a_plain_client_reads_the_progress_and_changes_nothing(small, znodes, tmp_path):
    run(small | KEPT)
    assert nn.NNParams.from_bytes(znodes.get(f"{ROOT}/master/4")[0]).train_error > 0
    assert nn.NNParams.from_bytes(znodes.get(f"{ROOT}/workers/4/1")[0]).train_size > 0
    for attempt in (
        lambda: znodes.get(f"{ROOT}/constants"),
        lambda: znodes.get(f"{ROOT}/plan"),
        lambda: znodes.set(f"{ROOT}/master/4", b""),
        lambda: znodes.delete(f"{ROOT}/master/4"),
        lambda: znodes.create(f"{ROOT}/signals/stop"),
        lambda: znodes.set_acls(ROOT, znodes.get_acls("/_guagua")[0]),
    ):
        with pytest.raises(NoAuthError):
            attempt()
    key = tmp_path / "out/.model.job.key"
    assert key.stat().st_mode & 0o777 == 0o600
    log_in_as_owner(znodes, small["nn.output"], "job")
    assert not any(key.read_bytes() in (znodes.get(path)[0] or b"") for path in walk(znodes, ROOT))


def test_commands_work_for_whoever_has_either_key(small, zk, znodes, tmp_path, monkeypatch):
    run(small | KEPT)
    key, saving = tmp_path / "out/.model.job.key", ("--save", tmp_path / "saved")
    as_owner = cli("inspect", "job", "--zk", zk, "--json").json
    key.rename(tmp_path / "key")
    assert cli("inspect", "job", "--zk", zk, *saving).status == 0

    use_cache_in(tmp_path / "elsewhere", monkeypatch)
    assert cli("inspect", "job", "--zk", zk, "--json").json == as_owner
    for words in (("inspect", "job", *saving), ("stop", "job")):
        assert "belongs to another user" in cli(*words, "--zk", zk).err
    assert "kept: it belongs to another user" in cli("clean", "--zk", zk).out
    with pytest.raises(InputError, match="belongs to another user"):
        run(small)

    (tmp_path / "key").rename(key)
    for words in (("inspect", "job", *saving), ("stop", "job"), ("clean",)):
        assert cli(*words, "--zk", zk).status == 0
    assert (znodes.get_children("/_guagua"), os.listdir(key.parent)) == ([], ["model"])


def test_clean_deletes_a_key_whose_znodes_are_lost(small, zk, znodes, tmp_path):
    run(small | KEPT)
    output = {"nn.output": small["nn.output"]}
    assert cli("clean", settings=output).status == 0
    log_in_as_owner(znodes, small["nn.output"], "job")
    znodes.delete(ROOT, recursive=True)
    assert cli("clean", "--zk", zk, settings=output).status == 0
    assert os.listdir(tmp_path / "out") == ["model"]


@pytest.mark.parametrize("place", ["local", "hdfs"])
def test_roles_with_homes_of_their_own_share_the_key(small, place, znodes, tmp_path, request):
    hdfs = place == "hdfs" and request.getfixturevalue("hdfs")
    small |= {"nn.output": hdfs.url("model")} if hdfs else {}
    small |= {"transport": "direct", "direct.host": "127.0.0.1"}
    homes = [{"XDG_CACHE_HOME": path} for path in (f"{tmp_path}/a", f"{tmp_path}/b", os.devnull)]
    with (
        Running(tmp_path, "worker", small, "--id", 1, env=homes[0]) as one,
        Running(tmp_path, "master", small, env=homes[1]) as master,
        Running(tmp_path, "worker", small, "--id", 2, env=homes[2]) as two,
    ):
        for role in (master, one, two):
            role.finish()
    assert (hdfs.names() if hdfs else os.listdir(tmp_path / "out")) == ["model"]
    assert znodes.get_children("/_guagua") == []


def test_a_worker_that_cannot_write_the_key_waits_for_the_master(small, monkeypatch):
    share = mock.Mock(wraps=ownership._share_key, side_effect=[InputError("No."), mock.DEFAULT])
    monkeypatch.setattr(ownership, "_share_key", share)
    settings = configure(NNApplication, small | {"worker.number": 1})
    with ThreadPoolExecutor() as pool:
        worker = pool.submit(run_role, NNApplication, settings, 1)
        wait_until(lambda: share.called, "the worker")
        assert run_role(NNApplication, settings) == worker.result(60)


def test_znodes_and_a_key_that_others_have_put_there_are_not_trusted(small, znodes, tmp_path):
    znodes.ensure_path(f"{ROOT}/signals")
    (planted := tmp_path / "out/.model.job.key").parent.mkdir()
    planted.write_text("known")
    planted.chmod(0o644)
    run(small | KEPT)
    znodes.add_auth("digest", "job:known")
    for attempt in (znodes.get, lambda _: znodes.create(f"{ROOT}/signals/stop")):
        with pytest.raises(NoAuthError):
            attempt(f"{ROOT}/constants")


def test_a_checkpoint_does_not_yield_the_direct_connections_key(small, tmp_path):
    with mock.patch.object(ZeroMqLink, "__init__", autospec=True) as opening:
        opening.side_effect = GuaguaError("No link.")
        with pytest.raises(GuaguaError, match="No link"):
            run(small | KEPT | {"transport": "direct"})
    assert (tmp_path / "out/.model.job.key").read_text() in opening.call_args.args[1].nonce


def test_only_the_owner_reads_an_error_that_quotes_a_cell(small, znodes):
    class Failing(NNApplication):
        def worker(self, *_):
            return mock.Mock(compute=mock.Mock(side_effect=InputError(f"Bad cell{CELL}")))

    settings = configure(Failing, small | KEPT | {"worker.number": 1})
    with ThreadPoolExecutor() as pool:
        pool.submit(run_role, Failing, settings, 1)
        with pytest.raises(InputError, match=CELL):
            run_role(Failing, settings)
    shown = json.loads(znodes.get(f"{ROOT}/signals/failure")[0])
    assert (shown["status"], CELL in shown["message"]) == (2, False)
    with pytest.raises(NoAuthError):
        znodes.get(f"{ROOT}/signals/cause")


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        (MachineError("No sign of worker 2."), "No sign of worker 2."),
        (MachineError("Cannot read /t/town=Rome/part."), "Cannot read /t/town=.../part."),
        (KeyError("Rome"), "KeyError. The message is for the job's owner, in signals/cause."),
    ],
)
def test_what_everyone_reads_of_a_failure(error, shown):
    assert json.loads(failure_signals(Znodes("job"), error)[-1].data)["message"] == shown


def test_the_preset_opens_only_what_java_uses(small, created):
    write_table(small["input.dir"])
    run(small | {"nn.preset": "guagua", "input.categorical": ""})
    for path in (ROOT, "master", "master/2", "workers/0", "workers/1/1", "master_election"):
        assert created[path][1] == Rights.ALL
    assert (created["plan"][1], created["constants"][1]) == (0, 0)
