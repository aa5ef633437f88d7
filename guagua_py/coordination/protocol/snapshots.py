"""Stores a job's passes and committed iterations in ZooKeeper and in files, and prunes them.

A file system cannot check a lease. So a writer stages its file, proves its lease, and renames, and
its successor first deletes whatever is staged. A deposed writer fails the proof or the rename.

An object store's rename is a copy, which may land after its source was deleted. That does no harm:
a commit has a name of its own, any checkpoint is sound, and every master writes the same model.

Each pass has a folder of its own for the workers' answers, so it cannot see those of another.
"""

import hashlib
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from guagua_py.coordination.protocol.effects import Procedure, Read, call
from guagua_py.coordination.protocol.files import VERSION, JobFiles
from guagua_py.coordination.protocol.job import FORMAT_VERSION, SMALL_PLAN_BYTES, Job, JobPlan
from guagua_py.coordination.protocol.lease import Lease
from guagua_py.coordination.protocol.znodes import (
    Znodes,
    ensure,
    numbered,
    prepare_removal,
    prepare_write,
    read_payloads,
)
from guagua_py.coordination.store import Change, Children, ConflictError, Create, Delete, Get
from guagua_py.errors import FormatError, GuaguaError, InputError, WriteError
from guagua_py.passes import AnyPass, Pass
from guagua_py.storage import Storage
from guagua_py.wire import pack, parsing, require_version, unpack

_MAX_FILE_BYTES = 4 << 30
_SHOWN_BYTES = 8 << 10
_READ_TRIES = 20
_POINTER_MAGIC = b"\x89GPD\x01"
_POINTER = re.compile(_POINTER_MAGIC + f"([\0\1])({VERSION})".encode())
_LOCAL_COPY = "latest-iteration"


def publish_file(
    job: Job, lease: Lease | None, path: str, content: bytes, version: str = ""
) -> Procedure[None]:
    """Writes the file `path + version`. There is no lease once the job's roles are gone."""
    try:
        staged = yield from call(job.storage.stage, path, content, job.app_id)
        try:
            if lease:
                yield from lease.commit([])
            yield from call(job.storage.install, staged, path + version)
        except Exception:
            with suppress(GuaguaError):
                yield from call(job.storage.delete, staged)
            raise
    except GuaguaError as error:
        # The folder was writable when the job began, so the settings are not to blame.
        raise WriteError(
            f"{error} Once that is mended, resume the job with -D guagua.app.id={job.app_id}"
        ) from error


def discard_staged(job: Job, lease: Lease | None) -> Procedure[None]:
    staged = yield from call(job.files.staged, job.storage)
    if lease and staged:
        yield from lease.commit([])  # Otherwise these could be our own successor's files.
    for path in staged:
        yield from call(job.storage.delete, path)


def post_pass(znodes: Znodes, lease: Lease, number: int, step: AnyPass) -> Procedure[None]:
    yield from ensure(znodes.answers(number))
    changes = yield from prepare_write(znodes.further_pass(number), step.to_bytes())
    yield from lease.commit(changes)


def latest_pass(znodes: Znodes) -> Procedure[int]:
    """Further passes count from 1, so 0 stands for the first pass."""
    (names,) = yield Read([Children(znodes.passes)])
    return max(numbered(names), default=0)


def read_pass(znodes: Znodes, number: int) -> Procedure[AnyPass]:
    (payload,) = yield from read_payloads([slot := znodes.further_pass(number)])
    if payload is None:
        raise ConflictError("iteration 1 is over")
    with parsing(f"The znode {slot.node} is damaged"):
        return Pass.from_bytes(payload)


@dataclass(frozen=True)
class Snapshot:
    """Holds the payloads from which a job goes on after `iteration`, as a checkpoint does."""

    iteration: int
    job_plan: bytes
    """This may only name a version of the job's plan file."""
    constants: bytes
    result: bytes
    state: bytes
    is_direct: bool = False
    """This is true if the snapshot came from a commit file and not from the znodes."""

    def to_bytes(self) -> bytes:
        payloads = {
            "charter": self.job_plan,
            "constants": self.constants,
            "result": self.result,
            "state": self.state,
        }
        arrays = {name: np.frombuffer(data, np.uint8) for name, data in payloads.items()}
        return pack({"version": FORMAT_VERSION, "iteration": self.iteration}, arrays)

    @classmethod
    def from_bytes(cls, data: bytes, path: str) -> Self:
        with parsing(f"The checkpoint {path} cannot be read (delete it to start afresh)"):
            description, payloads = unpack(data)
            require_version(description["version"], FORMAT_VERSION)
            job_plan, constants, result, state = (
                payloads[name].tobytes() for name in ("charter", "constants", "result", "state")
            )
            return cls(int(description["iteration"]), job_plan, constants, result, state)


@dataclass(frozen=True)
class Pointer:
    """Stands in the master's znode when the iteration itself is in a commit file."""

    is_last: bool
    version: str

    def to_bytes(self) -> bytes:
        return _POINTER_MAGIC + bytes([self.is_last]) + self.version.encode()

    @classmethod
    def within(cls, payload: bytes | None) -> Self | None:
        found = _POINTER.fullmatch(payload or b"")
        return cls(found[1] == b"\1", found[2].decode()) if found else None


def commit_to_file(job: Job, lease: Lease, snapshot: Snapshot, is_last: bool) -> Procedure[None]:
    """Writes a file under a new name, points the znodes at it, and deletes its predecessor.

    Only the pointer commits, so ZooKeeper fences a deposed master even where a store cannot.
    """
    znodes, iteration = job.znodes, snapshot.iteration
    pointer = Pointer(is_last, f"-{iteration}-{secrets.token_hex(4)}")
    content = yield from call(snapshot.to_bytes)
    yield from publish_file(job, lease, job.files.commit, content, pointer.version)
    latest = yield from latest_iteration(znodes)
    (before,) = yield Read([Get(node := znodes.master(latest).node)])
    if iteration == latest:  # The job has resumed here, so the state's znode stands already.
        step: list[Change] = [Delete(node), Create(node, pointer.to_bytes())]
    else:
        shown = yield from call(_shown_part, snapshot.state)
        step = yield from prepare_step(znodes, iteration, pointer.to_bytes(), shown)
    yield from lease.commit(step)
    if outdated := Pointer.within(before and before.data):
        with suppress(GuaguaError):  # The job's end deletes it otherwise.
            yield from call(job.storage.delete, job.files.commit + outdated.version)
    yield from sweep(znodes, lease, iteration)


def _shown_part(state: bytes) -> bytes:
    """Returns what `inspect` shows of a state."""
    figures, arrays = unpack(state)
    return pack(figures, {name: a for name, a in arrays.items() if a.nbytes <= _SHOWN_BYTES})


def store_plan(job: Job, lease: Lease | None, job_plan: bytes) -> Procedure[bytes]:
    """Returns what a snapshot holds of a plan: a small one itself, or the version of its file."""
    if len(job_plan) <= SMALL_PLAN_BYTES:
        return job_plan
    version = f"-{hashlib.sha256(job_plan).hexdigest()[:16]}"
    if not (yield from call(job.storage.status, job.files.plan + version)):
        yield from publish_file(job, lease, job.files.plan, job_plan, version)
    return version.encode()


def plan_of(job: Job, snapshot: Snapshot, source: str) -> JobPlan:
    if not re.fullmatch(VERSION.encode(), snapshot.job_plan):
        return JobPlan.from_bytes(snapshot.job_plan, source)
    path = job.files.plan + snapshot.job_plan.decode()
    if not job.storage.status(path):
        raise InputError(
            f"{source} needs the job's plan, {path}. Put that back, or delete {source} to start "
            "afresh."
        )
    return JobPlan.from_bytes(job.storage.read(path, _MAX_FILE_BYTES), path)


def read_saved(files: JobFiles, storage: Storage) -> dict[str, Snapshot]:
    """Reads every file from which a job can resume, even while its master commits."""
    for _ in range(_READ_TRIES):
        paths = files.saved(storage)
        try:
            return {path: _read_file(storage, path) for path in paths}
        except GuaguaError:
            if paths == files.saved(storage):
                raise
    raise GuaguaError("The job commits faster than it can be read. Try again.")


def _read_file(storage: Storage, path: str) -> Snapshot:
    return Snapshot.from_bytes(storage.read(path, _MAX_FILE_BYTES), path)


def write_copy(storage: Storage, scratch: Path, snapshot: Snapshot) -> None:
    """Keeps an iteration on the master's machine, since commits to a remote store lie far apart.

    A master that restarts there need not replay as much. Nothing depends on the copy.
    """
    with suppress(GuaguaError):
        storage.replace(str(scratch / _LOCAL_COPY), snapshot.to_bytes())


def later_copy(storage: Storage, scratch: Path, committed: Snapshot) -> Snapshot | None:
    """Returns the copy if it is whole, of this very job, and further on than the commit."""
    with suppress(GuaguaError):
        copy = _read_file(storage, str(scratch / _LOCAL_COPY))
        if copy.job_plan == committed.job_plan and copy.iteration > committed.iteration:
            return replace(copy, is_direct=True)
    return None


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
    if pointer := Pointer.within(payloads[2]):
        snapshot = yield from call(_read_file, job.storage, job.files.commit + pointer.version)
        return replace(snapshot, is_direct=True)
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
