import json

import numpy as np
import pytest

from guagua_py import InputError
from guagua_py.updater import (
    BoundedStalenessUpdater,
    CountingStorage,
    DiskStorage,
    MemoryStorage,
    SynchronousUpdater,
    Update,
    tensor_along,
)

A = np.fromfunction(lambda i, j, k: 100 * i + 10 * j + k, (2, 3, 4))


@pytest.mark.parametrize(
    ("dimensions", "count", "at"),
    [
        ((0,), 12, lambda t: A[:, t // 4, t % 4]),
        ((1,), 8, lambda t: A[t // 4, :, t % 4]),
        ((2,), 6, lambda t: A[t // 3, t % 3, :]),
        ((1, 0), 4, lambda t: A[:, :, t]),
        ((0, -1, 2), 3, lambda t: A[:, t, :]),
        ((1, 2), 2, lambda t: A[t]),
    ],
)
def test_sub_tensors_are_nd4js(dimensions, count, at):
    for index in range(count):
        assert np.array_equal(tensor_along(np.asfortranarray(A), index, dimensions), at(index))
        updater = SynchronousUpdater(np.zeros_like(A))
        updater.partial_update(at(index) + 1, index, dimensions)
        assert np.array_equal(updater.array, np.where(np.isin(A, at(index)), A + 1, 0))
    with pytest.raises(InputError):
        tensor_along(A, count, dimensions)


def test_a_synchronous_pass():
    updater = SynchronousUpdater(np.zeros(2), workers=2)
    assert (updater.required_updates_for_pass, updater.is_async) == (2, False)
    updater.update(np.ones(2))
    assert not updater.should_replicate
    updater.update(np.ones((1, 2)))
    assert updater.should_replicate
    assert (
        json.loads(updater.to_json()) == updater.status() == {"workers": 2, "accumulatedUpdates": 2}
    )
    updater.reset()
    assert (updater.num_updates, updater.array.tolist()) == (0, [2, 2])


def test_stale_updates_shrink_and_then_are_dropped():
    updater = BoundedStalenessUpdater(np.zeros(1), max_staleness=3)
    assert (updater.required_updates_for_pass, updater.is_async) == (1, True)
    assert [updater.update(Update(np.array([6.0]), version=0)) for _ in range(5)] == [True] * 4 + [
        False
    ]
    assert (updater.array[0], updater.version, updater.num_updates) == (6 + 6 + 3 + 2, 4, 4)


def test_updates_are_whole_up_to_the_free_staleness():
    updater = BoundedStalenessUpdater(np.zeros(7), max_staleness=5, free_staleness=3)
    for place in np.eye(7):
        updater.update(Update(place, version=0))
    assert updater.array == pytest.approx([1, 1, 1, 1, 3 / 4, 3 / 5, 0])
    with pytest.raises(InputError, match="at least 1, not 0"):
        BoundedStalenessUpdater(np.zeros(1), free_staleness=0)


@pytest.mark.parametrize(
    "update",
    [
        Update(np.ones(4)),
        Update(np.ones(4), 6, (2,)),
        Update(np.ones(4), 0, (3,)),
        Update(np.ones(3), 0, (2,)),
        Update(A, version=1),
        Update(A * 1j),
    ],
)
def test_an_update_that_does_not_fit_changes_nothing(update):
    updater = BoundedStalenessUpdater(A.copy())
    with pytest.raises(InputError):
        updater.update(update)
    assert np.array_equal(updater.array, A)
    assert updater.num_updates == updater.version == 0


@pytest.mark.parametrize("kind", [MemoryStorage, DiskStorage])
def test_storage_returns_what_was_added(kind):
    storage, values = kind(), np.arange(4.0)
    for index in range(3):
        storage.add_update(Update(values, index, (2,), 7))
        values += 1
    second = storage.get_update(1)
    assert (second.values.tolist(), second.index, second.dimensions, second.version) == (
        [1, 2, 3, 4],
        1,
        (2,),
        7,
    )
    storage.clear()
    with pytest.raises(IndexError):
        storage.get_update(0)
    storage.close()


def test_counting_storage_only_counts():
    storage = CountingStorage()
    storage.add_update(Update(A))
    assert storage.num_updates == 1
    with pytest.raises(LookupError, match="only counts"):
        storage.get_update(0)
