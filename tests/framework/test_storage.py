import io
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guagua_py import Application, InputError, configure
from guagua_py.config import read_options
from guagua_py.storage import Storage
from guagua_py.storage.hadoop_conf import web_addresses
from guagua_py.storage.paths import locate
from guagua_py.storage.splits import END, LineReader, cut, deal
from guagua_py.values import TEXTS
from nn.data.read.options import InputOptions
from nn.data.read.table_files.search import search
from nn.training.application import NNApplication


def list_input(storage, patterns):
    options = read_options(InputOptions, configure(NNApplication))
    return search(storage, patterns, options).files


@pytest.fixture(params=["local", "hdfs", "s3"])
def folder(request, tmp_path):
    place = request.param
    return str(tmp_path) if place == "local" else request.getfixturevalue(place).url("d")


WITH_FOLDERS = pytest.mark.parametrize("folder", ["local", "hdfs"], indirect=True)


@pytest.fixture
def storage():
    return Storage(configure(Application))


@pytest.mark.parametrize("name", ["model", "a b%20c+d=e#LATEST", "modèle"])
def test_a_replace_leaves_only_the_new_content(storage, folder, name):
    storage.replace(f"{folder}/{name}", b"old")
    staged = storage.stage(f"{folder}/{name}", b"new" * 100_000, "job")
    assert storage.read(f"{folder}/{name}", 10) == b"old"
    assert storage.staged(f"{folder}/{name}", "job") == [staged]
    storage.install(staged, f"{folder}/{name}")
    assert storage.read(f"{folder}/{name}", 10**6) == b"new" * 100_000
    assert [child.name for child in storage.children(folder)] == [name]


def names(storage, folder):
    return [child.name for child in storage.children(folder)]


def test_a_new_folder_appears_whole_and_never_replaces_one(storage, folder):
    with storage.new_folder(f"{folder}/scores/") as staged:
        for name in ("part-0", "part-1", ".history/rows"):
            storage.replace(f"{staged}/{name}", b"x")
        assert storage.status(f"{folder}/scores") is None
    assert names(storage, folder) == ["scores"]
    assert names(storage, f"{folder}/scores") == ["_SUCCESS", "part-0", "part-1"]
    with pytest.raises(InputError, match="already exists"), storage.new_folder(f"{folder}/scores"):
        pytest.fail("The block must not run.")


def test_a_failed_folder_leaves_nothing(storage, folder):
    with pytest.raises(KeyboardInterrupt), storage.new_folder(f"{folder}/scores") as staged:
        storage.replace(f"{staged}/part-0", b"x")
        raise KeyboardInterrupt
    assert names(storage, folder) == []


@WITH_FOLDERS
def test_a_new_folder_takes_the_place_and_the_mode_of_an_empty_one(storage, folder):
    storage.make_private(f"{folder}/scores")
    mode = storage.status(f"{folder}/scores").mode
    with storage.new_folder(f"{folder}/scores") as staged:
        storage.replace(f"{staged}/part-0", b"x")
    assert names(storage, f"{folder}/scores") == ["_SUCCESS", "part-0"]
    assert storage.status(f"{folder}/scores").mode == mode


def test_listing_follows_hadoops_rules(storage, folder):
    data = ["_d=1/p", "a/1.txt", "b/2.txt", "b/deep/3.txt"]
    for name in [*data, "_SUCCESS", "a/.1.crc", "a/_tmp/x", "a/4.txt._COPYING_", "a/~$1.txt"]:
        storage.replace(f"{folder}/{name}", b"x")
    assert [file.name for file in list_input(storage, [folder, f"{folder}/a/1.txt"])] == data
    assert [file.name for file in list_input(storage, [f"{folder}/{{a,b}}/*.txt"])] == data[1:3]
    with pytest.raises(InputError, match="does not exist"):
        list_input(storage, [f"{folder}/c*"])


@pytest.mark.parametrize("named", ["t", "t/a%3Ab=x%2F%25", "t/*/m=*", "t/a%3Ab=x%2F%25/m=9/p"])
def test_partition_folders_give_columns(storage, tmp_path, named):
    for month in ("9", "__HIVE_DEFAULT_PARTITION__"):
        storage.replace(f"{tmp_path}/run=1/t/a%3Ab=x%2F%25/m={month}/p", b"x")
    found = [file.partition for file in list_input(storage, [f"{tmp_path}/run=1/{named}"])]
    expected = [{"a:b": "x/%", "m": "9"}, {"a:b": "x/%", "m": None}]
    assert found == (expected[:1] if named.endswith("/p") else expected)


GLOBS = {
    "m[^2]": "m1 m3",
    "m[!2]": "m1 m3",
    "m[1-2]": "m1 m2",
    "m{1,{2,3}}": "m1 m2 m3",
    "m{3,[13]}": "m1 m3",
    "{a/b,c/d}": "a/b c/d",
    "{a/{b,d},c/?}": "a/b a/d c/d",
    r"x\*": "x*",
    r"x\{*": "x{1,2}",
    r"{x\{1\,2\},m1}": "m1 x{1,2}",
    "x[*{]*": "x* x{1,2}",
    "{m1,_hidden}": "m1",
}


@pytest.mark.parametrize("glob", GLOBS)
def test_a_glob_means_what_it_does_in_hadoop(storage, tmp_path, glob):
    for name in ["m1", "m2", "m3", "a/b", "a/d", "c/d", "x*", "xy", "x{1,2}", "_hidden"]:
        storage.replace(f"{tmp_path}/{name}", b"x")
    patterns = TEXTS.parse(f"{tmp_path}/{glob},{tmp_path}/xy")
    assert [file.name for file in list_input(storage, patterns)] == [*GLOBS[glob].split(), "xy"]


@pytest.mark.parametrize("glob", ["m[1", "m{1", "m*\\", "m[3-1]"])
def test_a_broken_glob_is_named(storage, tmp_path, glob):
    with pytest.raises(InputError, match="not a valid glob"):
        list_input(storage, [f"{tmp_path}/{glob}"])


@WITH_FOLDERS
def test_a_scheme_may_be_followed_by_one_slash(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place, values = locate(folder), {}
    if place.scheme:
        values["hdfs.web.address"] = web_addresses(place.scheme, place.authority, None)[0]
    storage, scheme = Storage(configure(Application, values)), "hdfs" if place.scheme else "file"
    storage.replace(f"{scheme}:{place.path}//short/model", b"x")
    assert storage.read(f"{folder}/short/model", 1) == b"x"
    spellings = [f"{scheme}:{place.path}/short/*", f"{scheme}://{place.path}/short"]
    assert [file.name for file in list_input(storage, spellings)] == ["model"]
    assert not (tmp_path / f"{scheme}:").exists()


def test_unwritable_paths_are_named(storage, folder):
    storage.replace(f"{folder}/file", b"x")
    below_a_file = [] if folder.startswith("s3:") else [f"{folder}/file/model"]  # S3 allows that.
    for path in (folder, *below_a_file):
        with pytest.raises(InputError, match=f"Cannot write {path}"):
            storage.require_writable(path)


@given(
    st.lists(st.sampled_from([b"a", b"bcd", b"\n", b"\r", b"\r\n"]), max_size=30).map(b"".join),
    st.integers(1, 20),
)
def test_each_line_belongs_to_exactly_one_split(data, size):
    lines = []
    for split in cut([len(data)], size):
        reader = LineReader(io.BytesIO(data))
        if split.start:
            reader.skip_through(split.start)
        lines += reader.read_through(min(split.end, len(data))).splitlines(keepends=True)
    assert lines == data.splitlines(keepends=True)


def test_the_last_split_may_be_a_tenth_longer():
    assert [split[:3] for split in cut([110, 0, 111], 100)] == [
        (0, 0, END),
        (2, 0, 100),
        (2, 100, END),
    ]


@given(st.lists(st.integers(0, 1000), max_size=12), st.integers(1, 9))
def test_every_split_is_dealt_once_and_no_worker_idles_needlessly(lengths, workers):
    splits = cut(lengths, 100)
    runs = deal(splits, workers)
    assert list(itertools.chain(*runs)) == list(range(len(splits)))
    assert sum(map(bool, runs)) == min(workers, len(splits))
