"""Holds the settings that a job's roles and their launcher obey. Times are in seconds.

One of them keeps a job from exhausting the heap of a ZooKeeper server, which others may share.
"""

import logging
from dataclasses import dataclass
from typing import Annotated

from guagua_py.coordination.protocol.znodes import CHUNK_BYTES
from guagua_py.coordination.store.credentials import ZooKeeperOptions
from guagua_py.errors import MachineError
from guagua_py.keys import IN_MEMORY

log = logging.getLogger("guagua")

# A server keeps its last writes about threefold, even once their znodes are deleted.
_KEPT_WRITES, _COPIES = 500, 3
_IDLE_BYTES = 32 << 20
_USUAL_HEAP = 1000 << 20  # ZooKeeper's start script gives it this much.


@dataclass(frozen=True)
class TransportOptions:
    choice: Annotated[str, "transport"]
    threshold: Annotated[int, "direct.threshold"]
    fanout: Annotated[int, "direct.fanout"]
    host: Annotated[str | None, "direct.host"]
    ports: Annotated[range | None, "direct.ports"]
    commit_interval: Annotated[float, "direct.commit.interval"]


@dataclass(frozen=True)
class JobOptions:
    launcher: Annotated[str, "launcher"]
    master_count: Annotated[int, "master.number"]
    worker_count: Annotated[int, "worker.number"]
    iteration_count: Annotated[int | None, "iteration.count"]
    measures_time: Annotated[bool, "statistics.enable"]
    workers_may_halt: Annotated[bool, "worker.halt.enable"]
    master_serializer: Annotated[str, "master.io.serializer"]
    worker_serializer: Annotated[str, "worker.io.serializer"]
    restart_limit: Annotated[int, "restart.limit"]
    recovery_timeout: Annotated[float, "recovery.timeout"]
    iteration_timeout: Annotated[float, "iteration.timeout"]
    checkpoint_interval: Annotated[float, "checkpoint.interval"]
    scratch_dir: Annotated[str | None, "scratch.dir"]
    min_workers_ratio: Annotated[float, "min.workers.ratio"]
    min_workers_timeout: Annotated[float, "min.workers.timeout"]
    java_attempts: Annotated[int, "zk.max.attempt"]
    java_retry_wait: Annotated[float, "zk.retry.wait.mills"]
    removes_znodes: Annotated[bool, "zk.cleanup.enable"]
    server_heap: Annotated[int | None, "zk.server.heap"]
    zookeeper: ZooKeeperOptions
    transport: TransportOptions

    @property
    def role_names(self) -> list[str]:
        masters = [f"master-{number + 1}" for number in range(self.master_count)]
        return masters + [f"worker-{number + 1}" for number in range(self.worker_count)]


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
