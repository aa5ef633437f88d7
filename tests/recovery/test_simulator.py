"""Seeded faults on both transports. `test_safeguards.py` shows that these runs can fail."""

import itertools
import random
from collections import Counter

import pytest

from tests.support.simulator import SCENARIOS, run_seeds, simulate
from tests.support.simulator.applications import Asynchronous, Auditor, Elastic, Lenient, Star
from tests.support.simulator.faults import PROCESS_FAULTS
from tests.support.simulator.scheduler import MESSAGE_FAULTS, STORE_FAULTS, is_calling
from tests.support.simulator.world import Shape, World

SEEDS = {(Star, "zookeeper"): 3000, (Elastic, "zookeeper"): 1800, (Lenient, "zookeeper"): 1150}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "transport"), SCENARIOS)
def test_every_run_keeps_every_promise(kind, transport):
    count = SEEDS.get((kind, transport), 150)
    seen = Counter(event for seed in range(count) for event in simulate(kind, transport, seed))
    assert not kind.is_elastic or seen["lanes moved"] > count / 9
    expected = {*PROCESS_FAULTS, *STORE_FAULTS, "restored", "full disk"}
    if transport == "direct":
        expected |= {*MESSAGE_FAULTS, "partition", "blocked port", "slow"}
    # Some faults are rare: on the znodes, a job may meet a restore once in 450 seeds.
    for seed in range(count, count + 3000):
        if expected <= seen.keys():
            break
        seen.update(simulate(kind, transport, seed))
    assert expected - seen.keys() == set()


def test_a_seed_replays_its_run():
    assert run_seeds(range(30)) == run_seeds(range(30))


def test_a_restored_async_job_outlasts_a_master_that_is_slow_to_start():
    shape = Shape(Asynchronous, "zookeeper", 1, 1, 6, 8, 0, checkpoint_interval=1)
    world = World(shape, random.Random(0))

    def restore_once_saved(actor):
        if world.job.files.checkpoint not in world.disk.files:
            return world.scheduler.step(actor)
        world.turn = world.scheduler.step
        world.stop_roles()
        world.submit(world.lose_zookeeper())
        master = next(one for one in world.scheduler.actors if one.name == "master-1")
        master.paused_until = world.scheduler.now + 30

    world.turn = restore_once_saved
    assert world.run() == b"6 iterations"
    assert "restored" in world.seen


@pytest.mark.parametrize(
    ("name", "is_evicted"), [("worker-1", False), ("worker-1", True), ("master-1", False)]
)
def test_a_lease_lost_in_a_step_that_outlasts_the_timeout_costs_only_a_rerun(name, is_evicted):
    shape = Shape(Star, "direct", 1, 2, 6, 8, 0, recovery_seconds=40)
    world = World(shape, random.Random(0), has_launcher=True)
    scheduler = world.scheduler

    def turn(actor):
        if actor.name == name and world.committed() == 3 and is_calling(actor, "compute"):
            actor.paused_until = world.slow[actor] = scheduler.now + 90
            world.turn = kill_the_twin if is_evicted else scheduler.step
            return world.start(name) if is_evicted else scheduler.server.expire(actor.store.session)
        scheduler.step(actor)

    def kill_the_twin(actor):
        if actor.name == name and is_calling(actor, "compute"):
            world.turn = scheduler.step
            scheduler.kill(actor)
            return scheduler.server.expire(actor.store.session)
        scheduler.step(actor)

    world.turn = turn
    assert world.run() == World(shape, random.Random(0)).run()
    assert "lease lost in a slow step" in world.seen


def test_a_deposed_master_cannot_commit_the_pushes_meant_for_its_successor(monkeypatch):
    slips, merge = [], Auditor.merge

    def noting(self, *arguments):
        step = merge(self, *arguments)
        slips.append(getattr(step, "figures", {}).get("slip"))
        return step

    monkeypatch.setattr(Auditor, "merge", noting)
    shape = Shape(Asynchronous, "zookeeper", 1, 2, 12, 8, 0)
    for seed, effects in itertools.product(range(4), range(30)):
        world = World(shape, random.Random(seed), has_launcher=True)
        world.turn = deposing(world, effects)
        assert world.run() == b"12 iterations"
        if "WRONG_BASE" in slips:
            return
    pytest.fail("No deposed master has read its successor's pushes.")


def deposing(world, effects):
    """Deposes the master so many effects after iteration 2, and wakes it after iteration 6."""
    left, deposed = itertools.count(effects, -1), []

    def turn(actor):
        if actor.name == "master-1" and world.committed() >= 2 and next(left) == 0:
            deposed.append(actor)
            return world.depose(actor)
        if deposed and world.committed() >= 6:
            deposed.pop().paused_until = 0
        world.scheduler.step(actor)

    return turn
