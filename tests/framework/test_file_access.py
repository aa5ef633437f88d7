"""Who can read what we write, and what an interrupted write leaves behind."""

import grp
import os
import subprocess
import sys

import pytest

from guagua_py import Application, configure
from guagua_py.errors import BusyError
from guagua_py.storage import Storage
from guagua_py.storage.audience import Audience
from nn.formats import save_model
from tests.support.jobs import cli, flags, train, write_table
from tests.support.services import use_cache_in


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def storage():
    return Storage(configure(Application))


@pytest.fixture(params=["local", "hdfs"])
def place(request, tmp_path):
    """A folder, a function that sets a path's mode and group, and a group that is not the usual."""
    if request.param == "hdfs":
        hdfs = request.getfixturevalue("hdfs")

        def permit(name, mode, group=None):
            hdfs.client.set_permission(f"{hdfs.path}/{name}", f"{mode:o}")
            if group:
                hdfs.client.set_owner(f"{hdfs.path}/{name}", group=group)

        return hdfs.url("").rstrip("/"), permit, "risk"

    def permit(name, mode, group=None):
        (tmp_path / name).chmod(mode)
        if group:
            os.chown(tmp_path / name, -1, grp.getgrnam(group).gr_gid)

    ours = [g for g in grp.getgrall() if not os.getuid() or g.gr_gid in os.getgroups()]
    return str(tmp_path), permit, next((g.gr_name for g in ours if g.gr_gid != os.getgid()), None)


@pytest.mark.parametrize(
    ("folder_mode", "file_mode", "old_mode", "expected"),
    [
        (0o755, 0o644, None, 0o644),
        (0o755, 0o640, None, 0o640),
        (0o755, 0o604, None, 0o600),
        (0o750, 0o644, None, 0o640),
        (0o700, 0o644, None, 0o600),
        (0o755, 0o644, 0o600, 0o600),
        (0o755, 0o644, 0o664, 0o664),
        (0o755, 0o640, 0o664, 0o660),
        (0o755, 0o600, 0o644, 0o600),
    ],
)
def test_an_output_is_as_closed_as_its_most_closed_input(
    storage, place, folder_mode, file_mode, old_mode, expected
):
    root, permit, group = place
    inputs = [f"table/part-{number}" for number in range(5)]
    for name in inputs:
        storage.replace(f"{root}/{name}", b"rows")
        permit(name, 0o644)
    permit("table", folder_mode, group)
    permit(inputs[3], file_mode, group)
    if old_mode:
        storage.replace(f"{root}/model", b"old")
        permit("model", old_mode, group)
    storage.audience = Audience(f"{root}/{name}" for name in inputs)
    staged = storage.status(storage.stage(f"{root}/model", b"new", "job"))
    storage.replace(f"{root}/model", b"new")
    for written in (staged, storage.status(f"{root}/model")):
        assert written.mode == expected
        if old_mode or expected == 0o640:
            assert written.group == storage.status(f"{root}/table").group


def test_an_old_file_of_another_group_is_closed_to_it(storage, place):
    root, permit, group = place
    for name, its_group in (("table", group), ("model", None)):
        storage.replace(f"{root}/{name}", b"x")
        permit(name, 0o640, its_group)
    storage.audience = Audience([f"{root}/table"])
    storage.replace(f"{root}/model", b"new")
    assert storage.status(f"{root}/model").mode == (0o600 if group else 0o640)


def test_a_link_counts_as_the_file_behind_it_and_a_lost_input_as_private(storage, tmp_path):
    (tmp_path / "closed").mkdir(0o700)
    (tmp_path / "closed/table").touch(0o644)
    (tmp_path / "link").symlink_to(tmp_path / "closed/table")
    for name in ("link", "lost"):
        storage.audience = Audience([str(tmp_path / name)])
        storage.replace(output := str(tmp_path / f"{name}.out"), b"x")
        assert storage.status(output).mode == 0o600


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_every_command_passes_its_inputs_mode_on(mode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "table")
    (tmp_path / "table").chmod(mode)
    model = train(tmp_path / "model", {"input.dir": tmp_path / "table", "iteration.count": 3})
    for words in (
        "predict model table -o scores.csv",
        "calibrate model table -o calibrated",
        "export model --format pmml -o model.pmml",
    ):
        assert (outcome := cli(*words.split())).status == 0, outcome.err
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [mode] * 5
    save_model(model, "from-python")
    assert os.stat("from-python").st_mode & 0o777 == 0o600


def kill_while_writing(path):
    script = (
        "import os, sys; from guagua_py import Application, configure; "
        "from guagua_py.storage import Storage; os.fsync = lambda _: os._exit(9); "
        "Storage(configure(Application)).replace(sys.argv[1], b'cells')"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    (staged,) = path.parent.glob(".*.staged")
    assert staged.stat().st_mode & 0o777 == 0o600


def test_a_killed_write_ends_with_the_next_one_or_with_clean(storage, tmp_path, monkeypatch):
    kill_while_writing(output := tmp_path / "out/scores.csv")
    assert ".staged" in cli("clean").out
    assert list(output.parent.iterdir()) == storage.noted() == []
    kill_while_writing(output)
    use_cache_in(tmp_path / "another-host", monkeypatch)
    storage.replace(str(output), b"whole")
    assert list(output.parent.iterdir()) == [output]


def test_clean_spares_a_folder_for_as_long_as_it_is_held(storage, tmp_path):
    with storage.holding(folder := str(tmp_path / "rows")):
        storage.replace(f"{folder}/train/part", b"cells")
        with pytest.raises(BusyError), storage.holding(folder):
            pass
        assert cli("clean").status == 0
        assert os.path.exists(folder)
    assert cli("clean").status == 0
    assert not os.path.exists(folder)


def test_clean_deletes_the_rows_of_a_killed_fit(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    script = (
        "import os, polars; from nn.training import in_process; "
        "in_process.run_job = lambda *_: os._exit(9); "
        "in_process.train_frame(polars.DataFrame({'y': [0, 1], 'x': [2, 3]}), {})"
    )
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(temporary)})
    assert list(temporary.glob("*/*.parquet"))
    assert cli("clean").status == 0
    assert list(temporary.iterdir()) == []


def test_a_job_deletes_what_a_dead_one_staged_for_its_output(storage, tmp_path):
    write_table(tmp_path / "table")
    script = (
        "import os, sys, nn.cli; from guagua_py.storage import Storage; "
        "Storage.install = lambda *_: os._exit(9); nn.cli.main(sys.argv[1:])"
    )
    settings = {"input.dir": tmp_path / "table", "iteration.count": 2, "scratch.dir": tmp_path}
    dying = settings | {"zk.servers": "memory", "nn.output": tmp_path / "out/model"}
    command = [sys.executable, "-c", script, "train", "/dev/null", *flags(dying)]
    assert subprocess.run(command, capture_output=True).returncode == 9
    assert list((tmp_path / "out").glob(".*.staged"))
    train(tmp_path / "out/model", settings)
    assert os.listdir(tmp_path / "out") == ["model"]
