from unittest import mock

import pytest

from guagua_py.coordination.protocol import master, roster, znodes
from guagua_py.coordination.protocol.lease import Lease
from guagua_py.coordination.store import Check, Delete
from tests.support.simulator import ElasticHashing, simulate


@pytest.mark.parametrize("first_seed", range(0, 3000, 1000))
def test_every_run_ends_with_the_fault_free_model(first_seed):
    simulate(first_seed, 1000)


def test_without_the_fence_a_seed_fails():
    def unfenced(lease, changes):
        return znodes.commit_in_order(changes)

    with (
        mock.patch.object(Lease, "commit", unfenced),
        pytest.raises(AssertionError, match=r"seed \d+ fails"),
    ):
        simulate(0, 3000)


def test_if_a_successor_left_staged_files_a_seed_fails():
    with (
        mock.patch.object(master, "discard_staged", lambda *_: iter(())),
        mock.patch("guagua_py.coordination.protocol.lifecycle.discard_staged", lambda *_: iter(())),
        pytest.raises(AssertionError, match=r"seed \d+ fails.*files"),
    ):
        simulate(0, 3000)


def test_workers_that_come_and_go_end_with_the_model_of_a_single_one():
    assert simulate(0, 1800, ElasticHashing) > 200


def test_if_a_worker_did_not_check_the_roster_in_its_writes_a_seed_fails():
    def unchecked(lease, changes):
        return znodes.commit_in_order(changes, [Check(lease._node)])

    with (
        mock.patch.object(Lease, "commit", unchecked),
        pytest.raises(AssertionError, match=r"seed \d+ fails.*another model"),
    ):
        simulate(0, 3000, ElasticHashing)


def test_if_results_outlived_their_roster_a_seed_fails():
    def only_the_roster(path):
        return Delete(path) if "/roster/" in path else Check(path)

    with (
        mock.patch.object(roster, "Delete", only_the_roster),
        pytest.raises(AssertionError, match=r"seed \d+ fails.*another model"),
    ):
        simulate(0, 3000, ElasticHashing)
