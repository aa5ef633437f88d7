"""Lanes are averaged on the way to the master, which must not show in the model."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guagua_py.api import Share
from nn.training.job.messages import Report, bundle_lanes, combine_lanes, marked, unbundle_lanes


def report_of(lane):
    """Every third lane has no rows. Each touches some of an embedding's 16 levels."""
    random = np.random.default_rng(lane)
    touched, weight = (random.random(16) < 0.4) & bool(lane % 3), random.random() * (lane % 3)
    arrays = {
        "weights": random.normal(size=5).astype(np.float32),
        "levels/0": np.packbits(touched),
        "vectors/0": random.normal(size=(touched.sum(), 3)).astype(np.float32),
        "next/0": np.packbits(np.arange(16) == lane % 16),
    }
    return Report([lane], np.empty(0), arrays, 1, random.random(), weight, 0)


def results_of(workers, shards, bags=1):
    shares = (Share(place, workers).of(bags * shards) for place in range(workers))
    return [bundle_lanes([report_of(n + 1) for n in share], shards, {}) for share in shares]


@given(st.integers(1, 9), st.integers(1, 13), st.integers(1, 3), st.randoms())
def test_no_workers_and_no_order_of_arrival_change_a_bit(workers, shards, bags, chance):
    results = results_of(workers, shards, bags)
    chance.shuffle(results)
    cut = chance.randint(1, workers)
    actual = unbundle_lanes([reduce(combine_lanes, results[:cut]), *results[cut:]], shards)
    expected = unbundle_lanes(results_of(1, shards, bags), shards)
    assert len(actual) == bags
    np.testing.assert_equal([vars(one) for one in actual], [vars(one) for one in expected])


def test_weights_are_averaged_by_rows_and_levels_over_the_lanes_that_touched_them():
    lanes, (total,) = [report_of(n) for n in range(1, 12)], unbundle_lanes(results_of(3, 11), 11)
    mean = np.average([x.arrays["weights"] for x in lanes], 0, [x.weight for x in lanes])
    assert total.arrays["weights"] == pytest.approx(mean, abs=1e-6)
    vectors = np.full((11, 16, 3), np.nan)
    for own, lane in zip(vectors, lanes, strict=True):
        own[marked(lane.arrays["levels/0"])] = lane.arrays["vectors/0"]
    touched = np.flatnonzero(~np.isnan(vectors[..., 0]).all(axis=0))
    assert marked(total.arrays["levels/0"]).tolist() == touched.tolist()
    assert total.arrays["vectors/0"] == pytest.approx(np.nanmean(vectors[:, touched], 0), abs=1e-6)
    assert marked(total.arrays["next/0"]).tolist() == list(range(1, 12))


def test_a_subtree_of_workers_sends_a_single_report():
    subtree = reduce(combine_lanes, results_of(32, 64)[3::8])
    assert [len(notes["workers"]) for _, notes in subtree.notes["lanes"]] == [8]
