"""Holds the settings that a job's roles and their launcher obey. Times are in seconds."""

from dataclasses import dataclass
from typing import Annotated

from guagua_py.coordination.store.credentials import ZooKeeperOptions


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
