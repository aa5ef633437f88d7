"""A real S3 server, with the faults of a busy one. `test_storage.py` runs on it too."""

import io
import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from guagua_py import Application, InputError, configure
from guagua_py.errors import MachineError
from guagua_py.storage import Storage, objects
from guagua_py.storage.listing import Listing
from tests.support.proxy import Proxy

_BODY = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"
SLOW_DOWN = b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%b" % (
    len(_BODY),
    _BODY,
)
METHODS = (b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")
PART_BYTES = 10 << 20


def new_storage(patient=False):
    return Storage(configure(Application), patient)


@pytest.fixture
def proxy(s3, monkeypatch):
    with Proxy(s3.server.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
        yield proxy


def throttle(proxy, pattern):
    """Refuses requests as the pattern says, and returns the list of those refused."""
    refused, turns = [], iter(pattern)

    def answer(request):
        if request.startswith(METHODS) and next(turns, False):
            refused.append(request.partition(b"\r\n")[0].decode())
            return SLOW_DOWN

    proxy.answer = answer
    return refused


def walk(storage, folder):
    return [file.name for file in Listing(storage).walk(storage.status(folder))]


def test_a_throttled_listing_of_two_pages_misses_no_file(s3, proxy):
    names = [f"part-{number:04}" for number in range(1050)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: s3.write(f"table/{name}", b"x"), names))
    refused = throttle(proxy, itertools.cycle([True, False]))
    assert walk(new_storage(), s3.url("table")) == names
    assert any("continuation-token" in request for request in refused)


def test_throttled_writes_and_cut_reads_keep_every_byte(s3, proxy):
    content, storage = os.urandom(2 * PART_BYTES + 5), new_storage()
    # pyarrow loses an upload whose last request was refused once, so this one is made twice.
    refused = throttle(proxy, [True, False] * 8)
    storage.replace(s3.url("model"), io.BytesIO(content))
    assert any("partNumber=2" in request for request in refused)
    proxy.should_cut = lambda reply: len(reply) > 10_000 and proxy.cuts < 3
    assert storage.read(s3.url("model"), len(content)) == content
    assert proxy.cuts == 3 and s3.names() == ["model"]


def test_a_job_outwaits_throttling_that_a_command_gives_up_on(s3, proxy, monkeypatch):
    monkeypatch.setattr(objects, "_S3_TRIES", 1)
    s3.write("model", b"whole")
    assert new_storage().status(s3.url("model"))
    throttle(proxy, itertools.repeat(True))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(new_storage(patient=True).read, s3.url("model"), 5)
        with pytest.raises(MachineError, match=r"the store is unavailable: .*SLOW_DOWN"):
            new_storage().children(s3.url(""))
        throttle(proxy, [])
        assert waiting.result(60) == b"whole"


def killed_at(proxy, words, code):
    """Runs code that has a `storage`, and kills it when a request with these words is sent."""
    start = "from guagua_py import *; from guagua_py.storage import Storage\n"
    arrived = threading.Event()

    def answer(request):
        if request.startswith(METHODS) and words.encode() in request.partition(b"\r\n")[0]:
            writer.kill()
            arrived.set()
            return SLOW_DOWN

    proxy.answer = answer
    code = f"{start}storage = Storage(configure(Application))\n{code}"
    with subprocess.Popen([sys.executable, "-c", code]) as writer:
        assert writer.wait(120) == -9 and arrived.wait(10)
    throttle(proxy, [])


@pytest.mark.parametrize("moment", ["partNumber=2", "PUT /warehouse/{}/model "])
def test_a_writer_that_is_killed_leaves_the_old_file(s3, proxy, moment):
    storage, path = new_storage(), s3.url("model")
    storage.replace(path, b"old")
    killed_at(proxy, moment.format(s3.name), f"storage.replace({path!r}, bytes({3 * PART_BYTES}))")
    assert storage.read(path, 3) == b"old"
    storage.replace(path, b"new")
    assert s3.names() == ["model"]


def test_a_folder_whose_writer_was_killed_is_refused_until_it_is_written_again(s3, proxy):
    storage, path = new_storage(), s3.url("scores")
    code = f"with storage.new_folder({path!r}) as staged:\n"
    code += "    for name in 'abc': storage.replace(f'{staged}/{name}', b'x')"
    killed_at(proxy, f"PUT /warehouse/{s3.name}/scores/b ", code)
    assert s3.names("scores") == ["_INCOMPLETE", "a"]
    with pytest.raises(InputError, match="parts are still arriving"):
        walk(storage, path)
    with storage.new_folder(path) as staged:
        storage.replace(f"{staged}/d", b"x")
    assert (s3.names(), s3.names("scores")) == (["scores"], ["_SUCCESS", "d"])


def test_a_file_that_is_too_large_for_a_copy_is_sent_again(s3, proxy, monkeypatch):
    monkeypatch.setattr(objects, "_MAX_COPY_BYTES", 4)
    proxy.answer = lambda request: SLOW_DOWN if b"x-amz-copy-source" in request else None
    new_storage().replace(s3.url("large"), b"large")
    assert new_storage().read(s3.url("large"), 5) == b"large" and s3.names() == ["large"]


def test_a_file_has_one_time_however_it_is_found(s3):
    s3.write("rows", b"x")
    storage = new_storage()
    assert storage.children(s3.url("")) == [storage.status(s3.url("rows"))]
    assert storage.read(s3.url("rows").replace("s3:", "s3a:"), 1) == b"x"


def test_wrong_credentials_and_buckets_are_named_at_once(s3, monkeypatch):
    with pytest.raises(InputError, match=r"Cannot write s3://absent/model: .*NO_SUCH_BUCKET"):
        new_storage(patient=True).require_writable("s3://absent/model")
    with pytest.raises(InputError, match=r"there is no such file"), new_storage().open(s3.url("x")):
        pass
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the secret")
    for attempt in (new_storage(patient=True).status, new_storage(patient=True).children):
        with pytest.raises(InputError, match="credentials in the environment") as caught:
            attempt(s3.url("model"))
        assert "not the secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("s3:///table", "write s3://BUCKET/PATH"),
        ("gs://user@bucket/table", "write gs://BUCKET/PATH"),
        ("abfs://container/table", "write abfs://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH"),
        ("abfss://container@account.dfs.invalid/table", "write abfss://CONTAINER@"),
        ("s3a://key:hush@bucket/table", "cannot hold a port or a password"),
        ("ftp://host/table", "use a local path, or one of hdfs://, .*s3a://"),
    ],
)
def test_a_malformed_path_is_refused_before_any_client_is_made(path, message, monkeypatch):
    monkeypatch.setattr(objects, "fs", None)
    with pytest.raises(InputError, match=message) as caught:
        new_storage().status(path)
    assert "hush" not in str(caught.value)


def test_tasks_get_only_the_credentials_of_stores_that_are_named(s3):
    with new_storage().delegated([s3.url("model"), "/local"]) as variables:
        assert variables.items() < s3.server.variables.items()
        assert {"AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"} < variables.keys()
    with new_storage().delegated(["/local"]) as variables:
        assert variables == {}
