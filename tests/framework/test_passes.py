"""A pass that is no neural network's, on each kind of local worker."""

import os
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from guagua_py import InputError
from guagua_py.codec import from_bundle, to_bundle
from guagua_py.errors import MachineError
from guagua_py.passes import steady_tasks
from guagua_py.storage.splits import Split
from guagua_py.wire import pack, unpack
from tests.support.passes import Table, table_of, visit


@pytest.mark.parametrize(
    ("values", "others"),
    [({}, 2), ({"launcher": "threads"}, 0), ({"worker.number": 1}, 0), ({"inline.bytes": 1201}, 0)],
)
def test_every_split_is_merged_once_and_in_order(tmp_path, caplog, values, others):
    seen = visit(tmp_path, **values)
    assert [one.splits.tolist() for one in seen] == [[n] for n in range(12)]
    assert len({one.process for one in seen} - {os.getpid()}) == others
    assert caplog.text.count("Every task says this.") == 1


def test_a_killed_worker_costs_only_its_task(tmp_path, caplog):
    seen = visit(tmp_path, {3: ["kill", "kill"], 11: ["kill"]})
    assert [one.splits[0] for one in seen] == list(range(12))
    attempts = Counter(int(file.stem) for file in tmp_path.iterdir())
    assert attempts == dict.fromkeys(range(12), 1) | {3: 3, 11: 2}
    assert caplog.text.count("was killed by SIGKILL; restarting it") == 3


@pytest.mark.parametrize(
    ("troubles", "values", "error", "message"),
    [
        ({0: ["kill"] * 2, 1: ["hang"]}, {"restart.limit": 1}, MachineError, "1 restarts"),
        ({0: ["hang"]}, {"iteration.timeout": "1s"}, MachineError, "No answer from a worker in 1"),
        ({4: ["refuse"], 5: ["refuse"], 6: ["hang"]}, {}, InputError, "Split 4 is bad"),
        ({4: ["refuse"], 5: ["refuse"]}, {"launcher": "threads"}, InputError, "Split 4 is bad"),
    ],
)
def test_the_first_failure_ends_the_pass_and_its_workers(
    tmp_path, troubles, values, error, message
):
    with pytest.raises(error, match=message):
        visit(tmp_path, troubles, **values)
    assert not (tmp_path / "11.0").exists()


def test_steady_tasks_cover_the_table_and_seldom_inflate_a_file_again():
    plain, packed = table_of(10**8, None, 10**6), table_of(10**8, 10**7, 10**6)
    assert [n for task in steady_tasks(plain) for n in task.splits] == list(range(100))
    assert len(steady_tasks(plain)) > 16 and len(steady_tasks(packed)) == 2
    assert steady_tasks(table_of(0)) == []


@dataclass
class Everything:
    splits: list[Split | Table | None]
    counts: Counter[tuple[int, str]]
    parts: tuple[range, bytes, float | None]


def test_a_value_comes_back_with_its_types():
    splits = [Split(0, 1, 2, 3), table_of(250), None]
    value = Everything(splits, Counter({(1, "a"): 2}), (range(2, 5), b"\0\1", np.float32(0.5)))
    back = from_bundle(Everything, unpack(pack(*to_bundle(Everything, value))))
    assert back == value and type(back.counts) is Counter and type(back.splits[0]) is Split
