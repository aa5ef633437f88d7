"""Describes a job to its roles, and defines the plan that it keeps in a znode."""

import json
import secrets
import zlib
from dataclasses import dataclass, field
from typing import Any, Self

from guagua_py.api import Application, Plan, Result
from guagua_py.coordination.protocol.files import JobFiles
from guagua_py.coordination.protocol.options import JobOptions, heap_needed
from guagua_py.coordination.protocol.znodes import PUSHES, Slot, Znodes
from guagua_py.errors import InputError
from guagua_py.options import read_options
from guagua_py.storage import Storage
from guagua_py.storage.audience import Audience
from guagua_py.wire import Arrays, Json, parsing, require_version

FORMAT_VERSION = 2
SMALL_PLAN_BYTES = 32 << 10
_MAX_PLAN_BYTES = 1 << 30
# Results from this size may add up to so many thresholds: for ZooKeeper's log, then for its heap.
_TRAFFIC_LIMITS = ((16 << 10, 256), (192 << 10, 32))
# A lane's later rounds carry its optimizer's state too, both ways, and the master commits it.
_LANE_GROWTH = 8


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
