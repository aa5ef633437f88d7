"""Drives the production protocol through seeded faults, on a fake clock, store, network and disk.

One seed replays one run: `simulate(kind, transport, seed)`.
"""

import functools
import itertools
import logging
import random
from collections import Counter
from unittest import mock

from guagua_py.coordination.protocol import master, snapshots, znodes
from tests.support.simulator.applications import Asynchronous, Elastic, Lenient, Star, Tree
from tests.support.simulator.faults import Faults
from tests.support.simulator.violations import Violation, require
from tests.support.simulator.world import Shape, World

SCENARIOS = list(
    itertools.product((Star, Tree, Elastic, Asynchronous, Lenient), ("zookeeper", "direct"))
)


# Chunks of 512 bytes, each in a request of its own, so that crashes fall between them.
@mock.patch.multiple(znodes, CHUNK_BYTES=512, MAX_REQUEST_BYTES=1500)
@mock.patch.object(master, "CHUNK_BYTES", 512)
@mock.patch.object(snapshots, "SMALL_PLAN_BYTES", 100)  # So the plan has a file of its own.
@mock.patch.object(logging.getLogger("guagua"), "disabled", True)
def simulate(kind, transport, seed):
    """Raises `ViolationError` if a promise is broken, and else returns what befell the job."""
    chance = random.Random(seed)
    shape = Shape(
        kind,
        "zookeeper",
        masters=chance.choice((1, 1, 2)),
        workers=chance.choice(kind.worker_counts),
        iterations=6 if transport == "direct" else 4,
        size=chance.choice((8, 8, 600)),
        passes=chance.choice((0, 2)),
    )
    # An elastic job must end as it would on a single worker, and a direct one as on the znodes.
    model, published = _fault_free(shape._replace(workers=1) if kind.is_elastic else shape)
    shape = shape._replace(checkpoint_interval=chance.choice((10, 150, 150)))
    if transport == "direct":
        interval = chance.choice((0, 100, 1000))
        shape = shape._replace(transport=transport, commit_interval=interval, recovery_seconds=40)
    world = World(shape, chance)
    world.turn = Faults(world, chance).turn
    try:
        require(world.run() == model, Violation.OTHER_MODEL)
        require(world.published <= published, Violation.OTHER_RESULT)
    except Exception as error:
        error.add_note(f"To replay: simulate({kind.__name__}, {transport!r}, {seed})")
        raise
    return world.seen


def run_seeds(seeds):
    """Deals the seeds to the scenarios in turn, and counts the runs in which each thing befell."""
    return Counter(
        event for seed in seeds for event in simulate(*SCENARIOS[seed % len(SCENARIOS)], seed)
    )


@functools.cache
def _fault_free(shape):
    world = World(shape, random.Random(0))
    return world.run(), world.published
