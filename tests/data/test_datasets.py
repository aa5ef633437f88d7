import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guagua_py import InputError
from nn import DataSet, MultiDataSet, mini_batches


def test_a_missing_mask_counts_as_ones_in_its_own_place():
    sets = [
        DataSet(np.ones((n, 2)), np.ones(n), None, mask)
        for n, mask in ((1, [0]), (2, None), (0, None), (2, [1, 0]))
    ]
    merged = DataSet.merge(sets)
    assert merged.label_mask.ravel().tolist() == [0, 1, 1, 1, 0]
    assert merged.feature_mask is None


def test_series_are_padded_and_masked():
    short, long = (
        MultiDataSet([np.ones((1, 2, n))], [np.ones((1, 1, n))], None, [mask])
        for n, mask in ((1, None), (3, np.array([[[1, 0, 1]]])))
    )
    merged = MultiDataSet.merge([short, long])
    assert (
        merged.features[0][:, 0].tolist()
        == merged.feature_masks[0].tolist()
        == [[1, 0, 0], [1, 1, 1]]
    )
    assert merged.label_masks[0].tolist() == [[[1, 0, 0]], [[1, 0, 1]]]


@pytest.mark.parametrize(
    "other",
    [([np.ones((1, 3))], [[1]]), ([np.ones((1, 2))] * 2, [[1]]), ([np.ones((1, 2, 1))], [[1]])],
)
def test_sets_that_differ_are_not_merged(other):
    with pytest.raises(InputError):
        MultiDataSet.merge([MultiDataSet([np.ones((1, 2))], [[1]]), MultiDataSet(*other)])


@given(st.lists(st.integers(0, 7), max_size=5), st.integers(1, 6))
def test_batches_copy_a_source_that_is_reused_and_keep_the_short_one(sizes, size):
    def partition():
        buffer = np.zeros(7)
        for start, count in zip(np.cumsum([0, *sizes]), sizes, strict=False):
            buffer[:] = start + np.arange(7)
            yield DataSet(buffer[:count], buffer[:count])

    numbers = list(range(sum(sizes)))
    expected = [numbers[start : start + size] for start in range(0, len(numbers), size)]
    assert [
        batch.features.ravel().tolist() for batch in list(mini_batches(partition(), size))
    ] == expected
