"""Committed iterations in ZooKeeper: writing one, reading the latest, and sweeping the rest."""

from guagua_py.coordination.effects import Procedure, Read
from guagua_py.coordination.job import Snapshot
from guagua_py.coordination.seat import Seat
from guagua_py.coordination.store import Change, Children, ConflictError, Create
from guagua_py.coordination.znodes import (
    Znodes,
    numbered,
    prepare_removal,
    prepare_write,
    read_payloads,
)
from guagua_py.errors import FormatError


def prepare_step(
    znodes: Znodes, iteration: int, result: bytes, state: bytes
) -> Procedure[list[Change]]:
    """The master's node comes last: an iteration is committed once that exists."""
    state_changes = yield from prepare_write(znodes.state(iteration), state)
    *chunks, node = yield from prepare_write(znodes.master(iteration), result)
    return [*state_changes, Create(znodes.round(iteration + 1)), *chunks, node]


def latest_iteration(znodes: Znodes) -> Procedure[int]:
    (published,) = yield Read([Children(znodes.masters)])
    return max(numbered(published), default=0)


def read_snapshot(znodes: Znodes) -> Procedure[Snapshot | None]:
    iteration = yield from latest_iteration(znodes)
    if iteration == 0:
        return None
    slots = [znodes.plan, znodes.constants, znodes.master(iteration), znodes.state(iteration)]
    payloads = yield from read_payloads(slots)
    found = [payload for payload in payloads if payload is not None]
    if len(found) == len(slots):
        return Snapshot(iteration, *found)
    if iteration != (yield from latest_iteration(znodes)):
        raise ConflictError("the job moved on")
    missing = slots[payloads.index(None)].node
    raise FormatError(f"{missing} is missing, so the job cannot go on from iteration {iteration}.")


def sweep(znodes: Znodes, seat: Seat, iteration: int) -> Procedure[None]:
    """Deletes what is outdated, and what a master that died in mid-commit left half written."""
    recent = (iteration - 1, iteration)
    kept = {
        znodes.masters: recent,
        f"{znodes.masters}/split": recent,
        znodes.states: recent,
        f"{znodes.states}/split": recent,
        znodes.workers: (*recent, iteration + 1),
        f"{znodes.workers}/split": (iteration + 1,),
    }
    listings = yield Read([Children(folder) for folder in kept])
    # Workers go on with the next iteration meanwhile, and never past it.
    stale = [
        f"{folder}/{number}"
        for folder, names in zip(kept, listings, strict=True)
        for number in numbered(names)
        if number not in kept[folder]
    ]
    if iteration == 0:
        stale += [znodes.constants.node, znodes.constants.chunks]
    yield from seat.commit((yield from prepare_removal(stale)))
