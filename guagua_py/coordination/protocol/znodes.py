"""Names a job's znodes, and stores payloads in Java's chunks.

`docs/reference/formats.md` has the tree.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from guagua_py.coordination.protocol.effects import Commit, Procedure, Read
from guagua_py.coordination.store import (
    MAX_REQUEST_BYTES,
    Change,
    Children,
    ConflictError,
    Create,
    Delete,
    Get,
    Node,
    Rights,
    request_size,
)
from guagua_py.errors import FormatError

ROOT = "/_guagua"
CHUNK_BYTES = 1_047_552
MAX_CHUNKS = 1024
PUSHES = "pushes"
# These hold no cell of the input. The workers' results of iteration 1 do.
_PUBLIC = re.compile(
    r"/(owner|(master|master_election|roster|seats|state)/.+|signals/failure"
    r"|workers/(?!(split/)?1/).+)"
)
_JAVAS = re.compile(r"(/(master|master_election|workers)(/.+)?)?")


@dataclass(frozen=True)
class Slot:
    """Says where a payload goes: in `node`, or, if it is too large, under `chunks`."""

    node: str
    chunks: str


class Znodes:
    def __init__(self, app_id: str) -> None:
        self.job = f"{ROOT}/{app_id}"
        self.masters = f"{self.job}/master"
        self.workers = f"{self.job}/workers"
        self.election = f"{self.job}/master_election"
        # Ours, beside Java's:
        self.owner = f"{self.job}/owner"
        self.states = f"{self.job}/state"
        self.leases = f"{self.job}/seats"
        self.signals = f"{self.job}/signals"
        self.roster = f"{self.job}/roster"
        self.passes = f"{self.job}/passes"
        self.pushes = f"{self.workers}/{PUSHES}"
        self.plan = _slot(self.job, "plan")
        self.constants = _slot(self.job, "constants")

    def rights(self, path: str, has_data: bool, for_java: bool = False) -> Rights:
        """Returns what everyone may do with a znode. Java's master removes ours at its end."""
        name = path.removeprefix(self.job)
        if for_java and _JAVAS.fullmatch(name):
            return Rights.ALL
        if has_data:
            return Rights.READ if _PUBLIC.fullmatch(name) else Rights.NONE
        return Rights.READ_AND_EMPTY if for_java else Rights.READ

    def master(self, iteration: int) -> Slot:
        return _slot(self.masters, iteration)

    def state(self, iteration: int) -> Slot:
        return _slot(self.states, iteration)

    def round(self, iteration: int) -> str:
        return f"{self.workers}/{iteration}"

    def worker(self, iteration: int | str, number: int) -> Slot:
        return _slot(self.workers, f"{iteration}/{number}")

    def further_pass(self, number: int) -> Slot:
        return _slot(self.passes, number)

    def answers(self, pass_number: int) -> str:
        """Returns the folder of the workers' results for a pass of iteration 1."""
        return f"{self.passes}/answers-{pass_number}" if pass_number else self.round(1)

    def answer(self, pass_number: int, number: int) -> Slot:
        if not pass_number:
            return self.worker(1, number)
        return _slot(self.passes, f"answers-{pass_number}/{number}")

    def lease(self, role: str) -> str:
        return self.election if role.startswith("master") else f"{self.leases}/{role}"

    def address(self, node: int) -> str:
        return f"{self.job}/addresses/{node}"

    def complaint(self, parent: int, child: int) -> str:
        return f"{self.address(parent)}/{child}"

    def signal(self, name: str) -> str:
        return f"{self.signals}/{name}"


def _slot(folder: str, name: str | int) -> Slot:
    return Slot(f"{folder}/{name}", f"{folder}/split/{name}")


def numbered(names: Iterable[str] | None) -> list[int]:
    return sorted(int(name) for name in names or () if name.isdecimal())


def read_payloads(slots: Sequence[Slot]) -> Procedure[list[bytes | None]]:
    """Returns each slot's payload, or None where its node is missing."""
    nodes = yield Read([Get(slot.node) for slot in slots])
    payloads = []
    for slot, node in zip(slots, nodes, strict=True):
        payloads.append((yield from payload_of(slot, node)))
    return payloads


def payload_of(slot: Slot, node: Node | None) -> Procedure[bytes | None]:
    """Returns the payload of a slot whose node has been read."""
    if node is None or node.data is not None:
        return node.data if node else None
    (names,) = yield Read([Children(slot.chunks)])
    count = len(names or ())
    if count > MAX_CHUNKS:
        raise FormatError(f"{slot.chunks} has {count} chunks, over the limit of {MAX_CHUNKS}.")
    # The node is read again last: it is deleted first, so if it stands, so did its chunks.
    *chunks, node = yield Read([*(Get(f"{slot.chunks}/{i}") for i in range(count)), Get(slot.node)])
    if node is None:
        return None
    if not chunks or not all(chunk and chunk.data for chunk in chunks):
        raise FormatError(f"{slot.node} has no data, and chunks under {slot.chunks} are missing.")
    return b"".join(chunk.data for chunk in chunks)


def prepare_write(slot: Slot, payload: bytes) -> Procedure[list[Change]]:
    """Returns the changes that store a payload. The last one makes it visible."""
    if len(payload) <= CHUNK_BYTES:
        return [Create(slot.node, payload)]
    starts = range(0, len(payload), CHUNK_BYTES)
    if len(starts) > MAX_CHUNKS:
        raise FormatError(f"{slot.node}: {len(payload)} bytes are too many for ZooKeeper.")
    yield from ensure(slot.chunks.rpartition("/")[0])
    half_written = yield from prepare_removal([slot.chunks])
    return [
        *half_written,
        Create(slot.chunks),
        *(
            Create(f"{slot.chunks}/{i}", payload[start : start + CHUNK_BYTES])
            for i, start in enumerate(starts)
        ),
        Create(slot.node),
    ]


def prepare_removal(roots: Sequence[str]) -> Procedure[list[Change]]:
    """Returns the changes that delete those of the trees that exist, one tree after the other."""
    children: dict[str, list[str]] = {}
    level = list(roots)
    while level:
        answers = yield Read([Children(path) for path in level])
        found = {
            path: [f"{path}/{name}" for name in names]
            for path, names in zip(level, answers, strict=True)
            if names is not None
        }
        children |= found
        level = [child for paths in found.values() for child in paths]

    def deletions(path: str) -> list[Change]:
        if path not in children:
            return []
        return [*(change for child in children[path] for change in deletions(child)), Delete(path)]

    return [change for root in roots for change in deletions(root)]


def commit_in_order(changes: Sequence[Change], fence: Sequence[Change] = ()) -> Procedure[None]:
    """Applies the changes in as few commits as the size limit allows, each behind the fence."""
    batch, size = list(fence), sum(map(request_size, fence))
    for change in changes:
        if size + request_size(change) > MAX_REQUEST_BYTES:
            yield Commit(batch)
            batch, size = list(fence), sum(map(request_size, fence))
        batch.append(change)
        size += request_size(change)
    if batch:
        yield Commit(batch)


def ensure(path: str, job_too: bool = False) -> Procedure[None]:
    """Creates a folder and those above it, but revives a removed job only if `job_too`."""
    parts = path.split("/")
    paths = ["/".join(parts[:end]) for end in range(2 if job_too else 4, len(parts) + 1)]
    nodes = yield Read([Get(path) for path in paths])
    for missing in (path for path, node in zip(paths, nodes, strict=True) if node is None):
        with suppress(ConflictError):  # Another role was first, or the job is gone.
            yield Commit([Create(missing, public=missing == ROOT)])
