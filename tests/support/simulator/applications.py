"""Applications in which any slip of the protocol shows, one for each way to merge results."""

import hashlib
import itertools
import json
from dataclasses import dataclass, replace

import numpy as np

from guagua_py import Application, Master, Step, Worker
from guagua_py.passes import Pass
from tests.support.simulator.violations import Violation, ViolationError

OUTPUT = "hdfs:///models/out"
SPLITS, LANES = 5, 3


@dataclass
class Digest:
    data: bytes
    halt: bool = False

    def to_bytes(self):
        return self.data

    @classmethod
    def from_bytes(cls, data):
        return cls(data)


def mix(size, *parts):
    return hashlib.shake_128(repr(parts).encode()).digest(size)


def add(*results):
    total = sum(np.frombuffer(result.data, np.uint8) for result in results)
    return Digest(total.tobytes())


@dataclass
class Again(Pass):
    """The roles hash it, so it needs no tasks of its own."""

    seen: list[str]
    tasks = map = merge = None


class Hasher(Master, Worker):
    """Every result depends on all that came before, so any slip shows in the output."""

    def __init__(self, size, number, passes=0):
        self.size, self.number, self.passes = size, number, passes

    def compute(self, iteration, *rest):
        return self.work(iteration, *rest) if self.number else self.merge(iteration, *rest)

    def answer(self, step):
        return self.work(1, None, vars(step))

    def work(self, iteration, last, constants):
        return Digest(mix(self.size, iteration, self.number, last, constants))

    def merge(self, iteration, results, last):
        if iteration == 1 and len(seen := self.current.seen if self.current else []) < self.passes:
            return Again([*seen, mix(self.size, results).hex()[:1100]])
        memory = last and (last.state["memory"].tobytes(), last.result, last.constants)
        state = {"memory": np.frombuffer(mix(8, memory, iteration), np.uint8)}
        result = Digest(mix(self.size, results, memory))
        figures = {"lanes": LANES, "digest": result.data[:8].hex()}
        return Step(result, state, {"fixed": mix(self.size, results).hex()}, figures)

    def output(self, last):
        return last.result.data + last.state["memory"].tobytes()


class Adder(Hasher):
    def merge(self, iteration, results, last):
        return super().merge(iteration, add(*results), last)


class LaneHasher(Hasher):
    """A lane that is missing, doubled or stale shows in the output."""

    def work(self, iteration, last, constants):
        lanes = self.share.of(LANES if last else SPLITS)
        parts = [(n, mix(self.size // 4, iteration, n, last, constants).hex()) for n in lanes]
        return Digest(json.dumps(parts).encode())

    def merge(self, iteration, results, last):
        lanes = sorted(pair for result in results for pair in json.loads(result.data))
        return super().merge(iteration, lanes, last)


class Auditor(Hasher):
    """No two runs are equal, so the master checks each result against its own history.

    A deposed master may read results meant for its successor, but cannot commit the step. So a
    slip is noted in its step, and counts once the job goes on from there.
    """

    serials = itertools.count(10**12)
    takes_stale = False

    def work(self, iteration, last, constants):
        base = last and last.data[:8].hex()
        return Digest(json.dumps([next(self.serials), base]).encode().ljust(self.size))

    def merge(self, iteration, results, last):
        if isinstance(step := super().merge(iteration, results, last), Pass):
            return step
        applied, history = self.audited(last) if last else ([], [])
        figures = {"applied": list(applied), "history": [*history, step.figures["digest"]]}
        for serial, base in (json.loads(result.data) for result in results if last):
            if serial in figures["applied"]:
                figures.setdefault("slip", Violation.APPLIED_TWICE.name)
            if base not in (history if self.takes_stale else history[-1:]):
                figures.setdefault("slip", Violation.WRONG_BASE.name)
            figures["applied"].append(serial)
        return replace(step, figures=figures)

    def audited(self, last):
        if slip := last.figures.get("slip"):
            raise ViolationError(Violation[slip])
        return last.figures["applied"], last.figures["history"]

    def output(self, last):
        return b"%d iterations" % len(self.audited(last)[1])


class PushAuditor(Auditor):
    takes_stale = True


class Star(Application):
    """Every worker reports to the master, as under `parameter_averaging`."""

    result_type, output_path, size, passes = Digest, OUTPUT, 8, 0
    role, worker_counts, values, is_exact = Hasher, (1, 2, 2, 3), (), True

    def master(self, plan):
        return self.role(self.size, 0, self.passes)

    def worker(self, plan, number, scratch):
        return self.role(self.size, number)


class Tree(Star):
    """Results are added on their way, as under `gradient_sum`."""

    role, worker_counts, combines = Adder, (3, 3, 4, 4, 7), True
    combine = staticmethod(add)


class Elastic(Star):
    """Workers come and go, as under `lanes`."""

    role, worker_counts, is_elastic, combines = LaneHasher, (1, 2, 3, 3), True, True

    def combine(self, first, second):
        return Digest(json.dumps(json.loads(first.data) + json.loads(second.data)).encode())


class Asynchronous(Star):
    role, is_asynchronous, is_exact = PushAuditor, True, False


class Lenient(Star):
    """Iterations go on without stragglers."""

    role, is_exact = Auditor, False
    values = (("min.workers.ratio", 0.5), ("min.workers.timeout", 20))
