"""A pass that is no neural network's, on each kind of local worker."""

import json
import os
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest

from guagua_py import InputError
from guagua_py.codec import Tagged, from_bundle, from_json, to_bundle, to_json
from guagua_py.errors import FormatError, MachineError
from guagua_py.passes import steady_tasks
from guagua_py.storage.splits import Split
from guagua_py.wire import Array, pack, unpack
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


class Shape(Tagged):
    noun = "shape"


@dataclass
class Line(Shape, tag="line"):
    points: list[float]
    names: tuple[str, ...] = ()
    marks: Array | None = field(default=None, compare=False)


@pytest.mark.parametrize("count", [2, 2000])
def test_long_lists_and_arrays_come_back_from_json_and_from_a_bundle(count):
    line = Line([n / 7 for n in range(count)], ('"é\0',) * count, np.arange(3, dtype="u2"))
    sent = [json.loads(json.dumps(to_json(Shape, line, packs))) for packs in (False, True)]
    assert [isinstance(one["points"], list) for one in sent] == [True, count == 2]
    bundled = from_bundle(Shape, unpack(pack(*to_bundle(Shape, line))))
    for back in (bundled, *(from_json(Shape, one) for one in sent)):
        assert back == line
        np.testing.assert_array_equal(back.marks, line.marks, strict=True)


def test_an_absent_field_takes_its_default_and_a_tag_chooses_only_among_subclasses():
    assert from_json(Shape, {"class": "line", "points": [1.0]}) == Line([1.0])
    for tag in ("circle", "tests.support.passes.Visit", "os.system"):
        with pytest.raises(FormatError, match=f"knows no shape '{tag}'"):
            from_json(Shape, {"class": tag})
