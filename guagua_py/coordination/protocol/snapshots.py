"""Writes committed iterations to ZooKeeper, reads the latest, and deletes the rest."""

from dataclasses import dataclass, replace
from typing import Self

from guagua_py.coordination.protocol.effects import Procedure, Read, call
from guagua_py.coordination.protocol.job import MAX_CHECKPOINT_BYTES, Job, Snapshot
from guagua_py.coordination.protocol.lease import Lease
from guagua_py.coordination.protocol.outputs import publish_file
from guagua_py.coordination.protocol.znodes import (
    Znodes,
    numbered,
    prepare_removal,
    prepare_write,
    read_payloads,
)
from guagua_py.coordination.store import Change, Children, ConflictError, Create, Delete
from guagua_py.errors import FormatError
from guagua_py.storage import Storage
from guagua_py.wire import Arrays, Json, pack

_SHOWN_BYTES = 8 << 10
_POINTER_MAGIC = b"\x89GPD\x01"


@dataclass(frozen=True)
class Pointer:
    """Stands in the master's znode when the iteration itself is in the job's commit file."""

    is_last: bool

    def to_bytes(self) -> bytes:
        return _POINTER_MAGIC + bytes([self.is_last])

    @classmethod
    def within(cls, payload: bytes | None) -> Self | None:
        return cls(payload[-1] == 1) if payload and payload[:-1] == _POINTER_MAGIC else None


def commit_to_file(
    job: Job, lease: Lease, snapshot: Snapshot, pointer: Pointer, figures: Json, state: Arrays
) -> Procedure[None]:
    """Writes the commit file and then the znodes, so the file is never older than they say."""
    yield from publish_file(job, lease, job.files.commit, snapshot.to_bytes())
    if snapshot.iteration == (yield from latest_iteration(job.znodes)):
        # The job has resumed here, so the state's znode stands already.
        node = job.znodes.master(snapshot.iteration).node
        step: list[Change] = [Delete(node), Create(node, pointer.to_bytes())]
    else:
        small = {name: a for name, a in state.items() if a.nbytes <= _SHOWN_BYTES}  # For `inspect`.
        step = yield from prepare_step(
            job.znodes, snapshot.iteration, pointer.to_bytes(), pack(figures, small)
        )
    yield from lease.commit(step)
    yield from sweep(job.znodes, lease, snapshot.iteration)


def read_snapshot_file(storage: Storage, path: str) -> Snapshot:
    return Snapshot.from_bytes(storage.read(path, MAX_CHECKPOINT_BYTES), path)


def prepare_step(
    znodes: Znodes, iteration: int, result: bytes, state: bytes
) -> Procedure[list[Change]]:
    """Returns the changes that store an iteration. The last, the master's node, commits it."""
    state_changes = yield from prepare_write(znodes.state(iteration), state)
    *chunks, node = yield from prepare_write(znodes.master(iteration), result)
    return [*state_changes, Create(znodes.round(iteration + 1)), *chunks, node]


def latest_iteration(znodes: Znodes) -> Procedure[int]:
    (published,) = yield Read([Children(znodes.masters)])
    return max(numbered(published), default=0)


def read_snapshot(job: Job) -> Procedure[Snapshot | None]:
    znodes = job.znodes
    iteration = yield from latest_iteration(znodes)
    if iteration == 0:
        return None
    slots = [znodes.plan, znodes.constants, znodes.master(iteration), znodes.state(iteration)]
    payloads = yield from read_payloads(slots)
    found = [payload for payload in payloads if payload is not None]
    if Pointer.within(payloads[2]):
        return replace(
            (yield from call(read_snapshot_file, job.storage, job.files.commit)), is_direct=True
        )
    if len(found) == len(slots):
        job_plan, constants, result, state = found
        return Snapshot(iteration, job_plan, constants, result, state)
    if iteration != (yield from latest_iteration(znodes)):
        raise ConflictError("the job moved on")
    missing = slots[payloads.index(None)].node
    raise FormatError(f"{missing} is missing, so the job cannot go on from iteration {iteration}.")


def sweep(znodes: Znodes, lease: Lease, iteration: int) -> Procedure[None]:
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
    listings = yield Read([Children(folder) for folder in (*kept, znodes.passes)])
    # Workers go on with the next iteration meanwhile, and never past it.
    stale = [
        f"{folder}/{number}"
        for folder, names in zip(kept, listings, strict=False)
        for number in numbered(names)
        if number not in kept[folder]
    ]
    if iteration == 0:
        stale += [znodes.constants.node, znodes.constants.chunks]
    elif listings[-1] is not None:
        stale.append(znodes.passes)
    yield from lease.commit((yield from prepare_removal(stale)))
