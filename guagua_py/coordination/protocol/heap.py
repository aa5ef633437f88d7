"""Keeps a job from exhausting the heap of a ZooKeeper server, which others may share."""

import logging

from guagua_py.coordination.protocol.options import JobOptions
from guagua_py.coordination.protocol.znodes import CHUNK_BYTES
from guagua_py.errors import MachineError
from guagua_py.keys import IN_MEMORY

log = logging.getLogger("guagua")

# A server keeps its last writes about threefold, even once their znodes are deleted.
_KEPT_WRITES, _COPIES = 500, 3
_IDLE_BYTES = 32 << 20
_USUAL_HEAP = 1000 << 20  # ZooKeeper's start script gives it this much.


def heap_needed(size: int, held: int, written: int) -> int:
    """Estimates the heap for `written` payloads of this size, of which `held` exist at once."""
    kept = min(written * size, _KEPT_WRITES * min(size, CHUNK_BYTES))
    return _IDLE_BYTES + _COPIES * kept + held * size


def is_too_much(options: JobOptions, needed: int) -> bool:
    return needed > (options.server_heap or _USUAL_HEAP)


def guard_heap(options: JobOptions, needed: int, what: str, remedy: str) -> None:
    """Refuses more than the stated heap. If none is stated, it warns of more than is usual."""
    if not is_too_much(options, needed):
        return
    need = f"{what} need about {needed >> 20} MiB of each ZooKeeper server's heap"
    if options.server_heap:
        raise MachineError(
            f"{need}, and guagua.zk.server.heap is {options.server_heap >> 20} MiB. "
            f"{remedy}, or give the servers more."
        )
    if options.zookeeper.servers != IN_MEMORY:
        advice = f"{remedy}, or state the heap in guagua.zk.server.heap"
        log.warning("%s, and a server with less will crash. %s.", need, advice)
