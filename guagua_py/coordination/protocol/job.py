"""Describes a job to its roles: its options, its demands on ZooKeeper, and its stored plan."""

import json
import logging
import secrets
import zlib
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from guagua_py.api import Application, Plan, Result
from guagua_py.config import read_options
from guagua_py.coordination.protocol.files import JobFiles
from guagua_py.coordination.protocol.znodes import CHUNK_BYTES, PUSHES, Slot, Znodes
from guagua_py.coordination.store.credentials import ZooKeeperOptions
from guagua_py.errors import InputError, MachineError
from guagua_py.keys import IN_MEMORY
from guagua_py.storage import Storage
from guagua_py.storage.audience import Audience
from guagua_py.wire import Arrays, Json, parsing, require_version

log = logging.getLogger("guagua")

# A server keeps its last writes about threefold, even once their znodes are deleted.
_KEPT_WRITES, _COPIES = 500, 3
_IDLE_BYTES = 32 << 20
_USUAL_HEAP = 1000 << 20  # ZooKeeper's start script gives it this much.

FORMAT_VERSION = 2
SMALL_PLAN_BYTES = 32 << 10
_MAX_PLAN_BYTES = 1 << 30
# Results from this size may add up to so many thresholds: for ZooKeeper's log, then for its heap.
_TRAFFIC_LIMITS = ((16 << 10, 256), (192 << 10, 32))
# A lane's later rounds carry its optimizer's state too, both ways, and the master commits it.
_LANE_GROWTH = 8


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
    """The settings that the roles and their launcher obey. Times are in seconds."""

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
    """Protects a server that others may share: it refuses more than the stated heap.

    If none is stated, it warns of more than is usual.
    """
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


@dataclass(frozen=True)
class JobKey:
    secret: str = field(repr=False)
    files: JobFiles
    """The key lies among these, which are not a resumed job's own if its output has moved."""


class Job:
    def __init__(self, application: Application[Any], storage: Storage) -> None:
        self.application = application
        self.storage = storage
        self.settings = application.settings
        self.options = options = read_options(JobOptions, self.settings)
        self.app_id: str = self.settings.required("app.id")
        self.znodes = Znodes(self.app_id)
        self.files = JobFiles(application.output_path, self.app_id)
        self.key: JobKey | None = None
        self.is_standalone = False
        """This is true if another scheduler starts the roles, so that nobody hands them the key."""
        self.worker_count = options.worker_count
        self.last_iteration = options.iteration_count or 2**31 - 1
        tries = options.java_attempts
        java_retries = options.java_retry_wait * tries * (tries - 1) / 2
        self.outage_patience = max(options.recovery_timeout, java_retries)

    @property
    def is_lenient(self) -> bool:
        """Tells whether the job goes on without some of its workers."""
        return self.application.is_asynchronous or self.options.min_workers_ratio < 1

    @property
    def spares_workers(self) -> bool:
        """Tells whether the job can end although a worker is gone for good."""
        return self.is_lenient or self.application.is_elastic

    def resume(self, stored: "JobPlan") -> None:
        """Takes the values that the application carries over from a stored job."""
        if kept := self.application.carried_over(stored.settings, stored.plan):
            self.application = type(self.application)(self.settings.with_values(kept))
            self.settings = self.application.settings

    def guard_files(self, plan: Plan) -> None:
        """Makes the files that the job writes no more readable than its inputs."""
        self.storage.audience = Audience(self.application.input_files(plan))

    def takes_pushes(self, iteration: int) -> bool:
        return self.application.is_asynchronous and iteration > 1

    def inbox(self, iteration: int, pass_number: int = 0) -> str:
        if iteration == 1:
            return self.znodes.answers(pass_number)
        return self.znodes.pushes if self.takes_pushes(iteration) else self.znodes.round(iteration)

    def result_slot(self, iteration: int, worker: int, pass_number: int = 0) -> Slot:
        if iteration == 1:
            return self.znodes.answer(pass_number, worker)
        return self.znodes.worker(PUSHES if self.takes_pushes(iteration) else iteration, worker)

    def goes_direct(self, result: bytes, state: Arrays, figures: Json) -> bool:
        """Tells from one step of the master whether the job would ask too much of ZooKeeper.

        One large result slows a round. ZooKeeper also logs every byte, and keeps its last 500
        writes about threefold in a heap that is often 1 GB. A job just under the limit still needs
        about 640 MB of it.
        """
        if self.options.transport.choice != "auto":
            return self.options.transport.choice == "direct"
        if (heap := self.options.server_heap) and self.heap_needed(result, state, figures) > heap:
            return True
        size, workers = self._round(result, state, figures)
        iterations = self.options.iteration_count or figures.get("iterations", 1)
        traffic = size * (workers + 2) * iterations
        limit = self.options.transport.threshold
        return size > limit or any(
            size >= least and traffic > times * limit for least, times in _TRAFFIC_LIMITS
        )

    def heap_needed(self, result: bytes, state: Arrays, figures: Json) -> int:
        """Estimates from one step of the master what rounds in the znodes take of a server."""
        size, workers = self._round(result, state, figures)
        iterations = self.options.iteration_count or figures.get("iterations", self.last_iteration)
        return heap_needed(size, workers + 4, (workers + 2) * iterations)

    def _round(self, result: bytes, state: Arrays, figures: Json) -> tuple[int, int]:
        """Returns the size of a round's payloads, and how many workers send one."""
        size = max(len(result), sum(array.nbytes for array in state.values()))
        if self.application.is_elastic:
            return size * _LANE_GROWTH, figures["lanes"]
        return size, self.worker_count

    def is_last(self, iteration: int, result: Result | None) -> bool:
        return iteration >= self.last_iteration or (result is not None and result.halt)


def encode_json(content: Json) -> bytes:
    return json.dumps(content).encode()


def decode_json(path: str, payload: bytes | None) -> Json:
    with parsing(f"The znode {path} is damaged"):
        return {**json.loads(payload or b"{}")}


@dataclass(frozen=True)
class JobPlan:
    """Says in the `plan` znode what the job is, so that no other job resumes it."""

    settings: Json
    plan: Plan
    output: str
    nonce: str = field(default_factory=lambda: secrets.token_hex(16))
    """The key of the direct connection is made from this and the job's key or secret."""

    def to_bytes(self) -> bytes:
        content = {
            "settings": self.settings,
            "output": self.output,
            "nonce": self.nonce,
            **vars(self.plan),
        }
        text = encode_json({"version": FORMAT_VERSION, **content})
        return text if len(text) <= SMALL_PLAN_BYTES else zlib.compress(text, 3)

    @classmethod
    def from_bytes(cls, payload: bytes, source: str) -> Self:
        with parsing(f"The plan in {source} cannot be read"):
            if not payload.startswith(b"{"):
                payload = zlib.decompressobj().decompress(payload, _MAX_PLAN_BYTES)
            content = json.loads(payload)
            require_version(content["version"], FORMAT_VERSION)
            plan = Plan({**content["details"]}, {**content["inputs"]})
            return cls({**content["settings"]}, plan, str(content["output"]), str(content["nonce"]))

    def require_same(self, job: Job, plan: Plan | None, source: str, remedy: str) -> None:
        """Refuses other settings and, if `plan` is given, other inputs."""
        settings = json.loads(encode_json(job.settings.decisive()))
        # A key that an earlier release did not have counts as unset.
        stored = {name: None for name in settings if job.settings.is_given(name)} | self.settings
        if job.application.is_elastic:
            del stored["worker.number"]
        differences = [
            f"guagua.{name} was {_shown(value)} and is now {_shown(settings.get(name))}"
            for name, value in stored.items()
            if value != settings.get(name)
        ]
        if plan is not None:
            before, now = self.plan.inputs, json.loads(encode_json(plan.inputs))
            differences += [
                f"{name} "
                + ("is new" if name not in before else "has changed" if name in now else "is gone")
                for name in sorted(before.keys() | now.keys())
                if before.get(name) != now.get(name)
            ]
        if differences:
            more = f"; and {len(differences) - 5} more" if len(differences) > 5 else ""
            raise InputError(
                f"Job {job.app_id} cannot resume from {source}: "
                f"{'; '.join(differences[:5])}{more}. "
                f"Undo the change, use another guagua.app.id, or {remedy}."
            )


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "unset" if value is None else str(value)
