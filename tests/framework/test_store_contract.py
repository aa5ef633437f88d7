"""One contract, on the in-memory store and on a real ZooKeeper."""

import threading
from unittest import mock

import pytest

from guagua_py import Application, GuaguaError, configure
from guagua_py.coordination.store import (
    Check,
    Children,
    ConflictError,
    Create,
    Delete,
    Get,
    Node,
    OutageError,
)
from guagua_py.coordination.store.memory import MemoryServer
from guagua_py.launch.roles import new_store

FOREVER = 10_000  # A wait that is not woken runs into the test's timeout.


@pytest.fixture(params=["memory", "zookeeper"])
def connect(request):
    memory = MemoryServer() if request.param == "memory" else None
    settings = configure(
        Application, {"zk.servers": None if memory else request.getfixturevalue("zk")}
    )
    stores = []

    def connected():
        stores.append(new_store(settings, memory))
        stores[-1].connect(30)
        return stores[-1]

    yield connected
    for store in stores:
        store.close()


def test_null_data_differs_from_empty_data_and_from_no_node(connect):
    store = connect()
    store.commit([Create("/null"), Create("/empty", b""), Create("/full", b"\0\1")])
    answers = store.read(
        [Get("/null"), Get("/empty"), Get("/full"), Get("/none"), Children("/none")]
    )
    assert answers == [Node(None), Node(b""), Node(b"\0\1"), None, None]


@pytest.mark.parametrize(
    "culprit",
    [Create("/a"), Create("/missing/child"), Delete("/a"), Delete("/missing"), Check("/missing")],
)
def test_a_refused_commit_changes_nothing(connect, culprit):
    store = connect()
    store.commit([Create("/a"), Create("/a/1"), Create("/b")])
    with pytest.raises(ConflictError):
        store.commit([Create("/c"), Delete("/b"), culprit, Create("/d")])
    assert store.read([Children("/")]) == [["a", "b"]]


def test_ephemeral_nodes_are_ordered_and_end_with_their_session(connect):
    first, second = connect(), connect()
    first.commit([Create("/lease"), Create("/lease/z", ephemeral=True)])
    second.commit([Create("/lease/a", ephemeral=True)])
    assert first.session != second.session
    assert second.read([Children("/lease")], watch=True) == [["a0000000001", "z0000000000"]]
    first.close()
    second.wait(FOREVER)
    assert second.read([Children("/lease")]) == [["a0000000001"]]


@pytest.mark.parametrize(
    ("query", "change"),
    [
        (Get("/new"), Create("/new")),
        (Children("/new"), Create("/new")),
        (Children("/old"), Create("/old/child")),
        (Get("/old"), Delete("/old")),
    ],
)
def test_a_watch_ends_a_wait(connect, query, change):
    watcher, writer = connect(), connect()
    writer.commit([Create("/old")])
    before = watcher.read([query], watch=True)
    threading.Timer(0.05, writer.commit, [[change]]).start()
    watcher.wait(FOREVER)
    assert watcher.read([query]) != before


def test_closing_releases_a_waiting_thread_for_good(connect):
    store = connect()
    threading.Timer(0.05, store.close).start()
    store.wait(FOREVER)
    with pytest.raises(OutageError):
        store.read([Get("/a")])
    with pytest.raises(GuaguaError, match="closed"):
        store.connect(1)


def test_many_reads_come_back_in_order(connect):
    store = connect()
    store.commit([Create(f"/{n}", b"%d" % n) for n in range(350)])
    assert store.read([Get(f"/{n}") for n in range(350)]) == [Node(b"%d" % n) for n in range(350)]


def test_a_watched_answer_is_never_older_than_what_the_session_has_seen(connect):
    reader, writer = connect(), connect()
    writer.commit([Create("/folder")])
    listing = Children("/folder")
    for count in range(1, 101):
        assert len(reader.read([listing, listing], watch=True)[1]) == count - 1
        (reader if count % 2 else writer).commit([Create(f"/folder/{count}")])
        node, names = reader.read([Get(f"/folder/{count}"), listing], watch=True)
        assert node and len(names) == count


def test_a_watched_answer_is_asked_for_once(zk):
    store = new_store(configure(Application, {"zk.servers": zk}))
    store.connect(30)
    store.commit([Create("/a", b"1")])
    with mock.patch.object(store._client, "get_async", wraps=store._client.get_async) as ask:
        assert [store.read([Get("/a")], watch=True) for _ in range(3)] == [[Node(b"1")]] * 3
        assert ask.call_count == 1
        store.commit([Delete("/a"), Create("/a", b"2")])
        assert store.read([Get("/a")], watch=True) == [Node(b"2")]
    store.close()


@pytest.mark.parametrize("connect", ["zookeeper"], indirect=True)
@pytest.mark.parametrize(
    ("method", "argument"), [("read", Get("/a")), ("commit", Create("/a"))], ids=["read", "commit"]
)
@pytest.mark.parametrize(
    ("raised", "seen"),
    [(KeyboardInterrupt, KeyboardInterrupt), (SystemExit, SystemExit), (OSError, OutageError)],
)
def test_ctrl_c_during_a_send_is_no_outage(connect, method, argument, raised, seen):
    store = connect()
    socket = store._client._connection._write_sock

    def send(content):
        socket.send(content)
        raise raised

    failing = mock.patch.object(store._client._connection, "_write_sock", mock.Mock(send=send))
    with failing, pytest.raises(seen):
        getattr(store, method)([argument])
    assert store.read([Get("/b")]) == [None]


@pytest.mark.parametrize("connect", ["zookeeper"], indirect=True)
def test_an_outage_while_clearing_up_after_ctrl_c_is_an_outage(connect):
    store = connect()
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        closed = mock.patch.object(store._client._connection, "_write_sock", None)
        with closed, pytest.raises(BaseException) as caught:
            store.read([Get("/a")])
    assert caught.type is OutageError
