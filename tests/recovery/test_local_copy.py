"""The copy of its latest iteration that a master keeps beside its commits to HDFS."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from guagua_py import Application, configure
from guagua_py.coordination.protocol.snapshots import Snapshot, later_copy, write_copy
from guagua_py.storage import Storage

COMMITTED = Snapshot(5, b"plan", b"constants", b"result 5", b"state 5", is_direct=True)
LATER = replace(COMMITTED, iteration=8, result=b"result 8", state=b"state 8")


@pytest.fixture
def master(tmp_path):
    return SimpleNamespace(storage=Storage(configure(Application)), scratch=tmp_path)


def resumed_from(master, copy=None):
    if copy:
        write_copy(master.storage, master.scratch, copy)
    return later_copy(master.storage, master.scratch, COMMITTED) or COMMITTED


def test_only_a_later_copy_of_the_same_job_counts(master):
    assert resumed_from(master) == COMMITTED
    assert resumed_from(master, LATER) == LATER
    assert resumed_from(master, replace(LATER, iteration=4)) == COMMITTED
    assert resumed_from(master, replace(LATER, job_plan=b"another plan")) == COMMITTED


def test_a_damaged_copy_is_ignored(master):
    assert resumed_from(master, LATER) == LATER
    (file,) = master.scratch.iterdir()
    file.write_bytes(file.read_bytes().replace(b"state 8", bytes(7)))
    assert resumed_from(master) == COMMITTED


def test_a_copy_that_cannot_be_written_fails_nothing(master):
    (master.scratch / "file").touch()
    master.scratch /= "file"
    assert resumed_from(master, LATER) == COMMITTED
