"""Drives the production protocol through seeded faults, on a fake clock, store and disk.

python -m tests.support.simulator FIRST_SEED COUNT
"""

import contextlib
import functools
import hashlib
import json
import random
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np

from guagua_py import Application, Master, Plan, Step, Worker, configure
from guagua_py.api import Draft
from guagua_py.coordination.protocol import lifecycle, rounds, znodes
from guagua_py.coordination.protocol.effects import Call, Commit, Now, Read, Session, Wait
from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.protocol.lease import DONE, SUBMITTER, FencedError, Lease
from guagua_py.coordination.store import ConflictError, OutageError
from guagua_py.coordination.store.memory import MemoryServer, MemoryStore
from guagua_py.errors import GuaguaError, InputError
from guagua_py.launch.roles import make_role

OUTPUT, LATER_MODEL = "/models/out", b"a later job's model"
ITERATIONS, SESSION_SECONDS, MAX_STEPS = 4, 4, 20_000
FAULTS = (
    "crash",
    "crash_in_flight",
    "expire",
    "lose_reply",
    "lose_request",
    "delay",
    "pause",
    "twin",
)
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


class Hasher(Master, Worker):
    """Every result depends on all that came before, so any slip shows in the output."""

    def __init__(self, size, number, drafts=0):
        self.size, self.number, self.drafts = size, number, drafts

    def compute(self, iteration, first, second):
        if self.number:
            return Digest(mix(self.size, iteration, self.number, first, second))
        if iteration == 1 and len(drafts := (self.draft or {}).get("drafts", [])) < self.drafts:
            return Draft({"drafts": [*drafts, mix(self.size, first).hex()]})
        memory = second and (second.state["memory"].tobytes(), second.result, second.constants)
        state = {"memory": np.frombuffer(mix(8, memory, iteration), np.uint8)}
        return Step(
            Digest(mix(self.size, first, memory)), state, {"fixed": mix(self.size, first).hex()}
        )

    def output(self, last):
        return last.result.data + last.state["memory"].tobytes()


class Hashing(Application):
    result_type, output_path, size, drafts = Digest, OUTPUT, 8, 0

    def master(self, plan):
        return Hasher(self.size, 0, self.drafts)

    def worker(self, plan, number, scratch):
        return Hasher(self.size, number)


class LaneHasher(Hasher):
    """A lane that is missing, doubled or stale shows in the output."""

    def compute(self, iteration, first, second):
        if self.number:
            lanes = self.share.of(LANES if first else SPLITS)
            parts = {
                lane: mix(self.size // 4, iteration, lane, first, second).hex() for lane in lanes
            }
            return Digest(json.dumps(list(parts.items())).encode())
        lanes = sorted(pair for result in first for pair in json.loads(result.data))
        step = super().compute(iteration, lanes, second)
        return step if isinstance(step, Draft) else replace(step, figures={"lanes": LANES})


class ElasticHashing(Hashing):
    is_elastic = True

    def master(self, plan):
        return LaneHasher(self.size, 0, self.drafts)

    def worker(self, plan, number, scratch):
        return LaneHasher(self.size, number)


class Disk:
    def __init__(self):
        self.files, self.count = {}, 0

    def status(self, path):
        return path in self.files

    def delete(self, path):
        self.files.pop(path, None)

    def stage(self, path, content, owner):
        self.count += 1
        self.files[f"{path}#{self.count}"] = content
        return f"{path}#{self.count}"

    def staged(self, path, owner):
        return [name for name in self.files if name.startswith(f"{path}#")]

    def install(self, staged, path):
        if staged not in self.files:
            raise InputError(f"{staged} is gone")
        self.files[path] = self.files.pop(staged)


class Actor:
    def __init__(self, world, name, procedure):
        self.name, self.procedure, self.store = name, procedure, MemoryStore(world.server)
        self.store.connect(0)
        self.effect, self.in_flight = next(procedure), None
        self.paused_until, self.waiting_until = 0, None


def in_turn(*procedures):
    for procedure in procedures:
        yield from procedure


@functools.cache
def settings_for(masters, workers):
    values = {"master.number": masters, "worker.number": workers, "iteration.count": ITERATIONS}
    times = {
        "zk.session.timeout": f"{SESSION_SECONDS}s",
        "recovery.timeout": "1h",
        "checkpoint.interval": 150,
        "min.workers.timeout": "1s",
    }
    return configure(Hashing, values | times | {"app.id": "sim", "transport": "zookeeper"})


class World:
    def __init__(self, seed, shape, faults):
        masters, workers, size, self.drafts, self.kind = shape
        self.random, self.faults = random.Random(seed), faults
        self.server, self.disk, self.now = MemoryServer(), Disk(), 0.0
        self.configure(masters, workers, size)
        self.moves, self.gone, self.rosters = faults * self.kind.is_elastic, set(), set()
        self.actors, self.timers, self.attempts, self.published = [], [], {}, {}
        # A launcher numbers its restarts. Another scheduler does not, and must outwait sessions.
        self.has_launcher = self.random.random() < 0.5
        self.fault_rate = self.random.choice((0.01, 0.03, 0.1))
        self.finished, self.is_over = set(), False

    def configure(self, masters, workers, size):
        self.job = Job(self.kind(settings_for(masters, workers)), self.disk)
        self.job.application.size, self.job.application.drafts = size, self.drafts

    def run(self):
        self.run_alone(lifecycle.open_job(self.job, Plan(), Lease(self.job, SUBMITTER)))
        for name in self.job.options.role_names:
            self.start(name)
        self.run_until(lambda: any(name.startswith("master") for name in self.finished))
        model, self.is_over = self.disk.files[OUTPUT], True
        self.run_alone(lifecycle.close_job(self.job))
        # Whoever still lives, or wakes now, must leave what comes after the job alone.
        self.faults, self.disk.files[OUTPUT] = 0, LATER_MODEL
        self.run_until(lambda: not self.actors)
        assert self.disk.files == {OUTPUT: LATER_MODEL}, f"files: {self.disk.files}"
        assert set(self.server.nodes) == {"", znodes.ROOT}, f"znodes: {sorted(self.server.nodes)}"
        return model, self.published

    def run_alone(self, procedure):
        self.actors.append(actor := Actor(self, SUBMITTER, procedure))
        self.run_until(lambda: actor not in self.actors)

    def start(self, name):
        attempt = self.attempts[name] = self.attempts.get(name, 0) + self.has_launcher
        role = make_role(self.job, Plan(), name, attempt, Path(), self.on_commit)
        self.actors.append(Actor(self, name, role.run()))

    def on_commit(self, iteration, figures):
        posted = (node for path, node in self.server.nodes.items() if "/roster/" in path)
        self.rosters |= {node.data for node in posted if iteration > 1}
        node = self.server.nodes.get(self.job.znodes.master(iteration).node)
        if node and node.data:
            assert self.published.setdefault(iteration, node.data) == node.data

    def run_until(self, is_done):
        for _ in range(MAX_STEPS):
            if is_done():
                return
            for timer in [timer for timer in self.timers if timer[0] <= self.now]:
                self.timers.remove(timer)
                timer[1]()
            if ready := [actor for actor in self.actors if self.ready_at(actor) <= self.now]:
                self.now += 0.001
                self.step(self.random.choice(ready))
            else:
                self.now = min([*map(self.ready_at, self.actors), *(at for at, _ in self.timers)])
                assert self.now < 1800, "a wait missed its wake-up"
        raise AssertionError("no end in sight")

    def ready_at(self, actor):
        is_asleep = actor.waiting_until is not None and not actor.store.woken.is_set()
        return max(actor.paused_until, actor.waiting_until if is_asleep else 0)

    def later(self, seconds, action):
        self.timers.append((self.now + seconds, action))

    def step(self, actor):
        is_running = actor.name != SUBMITTER and not self.is_over
        if self.moves and is_running and self.has_roster() and self.random.random() < 0.03:
            self.moves -= 1
            return self.random.choice((self.leave, self.join, self.join, self.resubmit))()
        fault = None
        if self.faults and self.random.random() < self.fault_rate:
            self.faults, fault = self.faults - 1, self.random.choice(FAULTS)
        if fault in ("crash", "crash_in_flight", "pause", "twin") and actor.name != SUBMITTER:
            return self.strike(actor, fault)
        if fault == "expire":
            self.server.expire(actor.store.session)
        try:
            answer = self.perform(actor, fault)
        except Exception as error:
            if isinstance(error, OutageError):
                actor.store.watched.clear()  # As in kazoo, a disconnection drops every watch.
                actor.store.connect(0)
            return self.resume(actor, actor.procedure.throw, error)
        if actor.waiting_until is None:
            self.resume(actor, actor.procedure.send, answer)

    def has_roster(self):
        return self.job.znodes.roster in self.server.nodes

    def leave(self):
        workers = {actor.name for actor in self.actors if actor.name.startswith("worker")}
        if len(workers) > 1:
            self.gone.add(name := self.random.choice(sorted(workers)))
            for actor in [actor for actor in self.actors if actor.name == name]:
                self.strike(actor, "crash_in_flight")

    def join(self):
        self.gone.discard(name := f"worker-{self.random.randint(1, 5)}")
        self.replace(name)

    def resubmit(self):
        """Kills every role, and runs the job again with another number of workers."""
        if self.server.nodes.get(self.job.znodes.signal(DONE)):
            return
        for session in list(self.server.sessions):
            self.server.expire(session)
        self.actors, self.timers, self.gone = [], [], set()
        options, size = self.job.options, self.job.application.size
        self.configure(options.master_count, self.random.randint(1, 4), size)
        lease = Lease(self.job, SUBMITTER)
        self.run_alone(
            in_turn(
                lifecycle.open_job(self.job, Plan(), lease), lifecycle.reset_job(self.job, lease)
            )
        )
        for name in self.job.options.role_names:
            self.start(name)

    def strike(self, actor, fault):
        expire = functools.partial(self.server.expire, actor.store.session)
        if fault in ("pause", "twin"):
            seconds = self.random.choice((0.05, 1, 3 * SESSION_SECONDS, 100))
            actor.paused_until = self.now + seconds
            if seconds > SESSION_SECONDS:
                self.later(SESSION_SECONDS, expire)
            if fault == "twin":  # It was taken for dead.
                self.start(actor.name)
            return
        if fault == "crash_in_flight" and isinstance(actor.effect, Commit):
            late = functools.partial(self.land, actor.store.session, actor.effect.changes)
            self.later(self.random.random() / 10, late)
        self.actors.remove(actor)
        self.later(SESSION_SECONDS, expire)
        self.later(self.random.random() / 20, lambda: self.replace(actor.name))

    def land(self, session, changes):
        if session in self.server.sessions:
            with contextlib.suppress(ConflictError):
                self.server.apply(changes, session)

    def replace(self, name):
        is_running = any(actor.name == name for actor in self.actors)
        if not (self.is_over or is_running or name in self.gone):
            self.start(name)

    def perform(self, actor, fault):
        store, effect = actor.store, actor.effect
        match effect:
            case Read() | Commit() if fault == "lose_request":
                raise OutageError
            case Read():
                return store.read(effect.queries, effect.watch)
            case Commit():
                if actor.in_flight:  # A session's writes keep their order, but reads overtake them.
                    self.land(*actor.in_flight)
                actor.in_flight = (store.session, effect.changes) if fault == "delay" else None
                if fault != "delay":
                    store.commit(effect.changes)
                if fault in ("delay", "lose_reply"):
                    raise OutageError
            case Wait() if actor.waiting_until is None and store.session in self.server.sessions:
                actor.waiting_until = self.now + effect.seconds
            case Wait():
                actor.waiting_until = None
                store.wait(0)
            case Now():
                return self.now
            case Session():
                return store.session
            case Call():
                # Work takes time, or no job would last until the master looks for new workers.
                actor.paused_until = self.now + self.kind.is_elastic * self.random.random()
                return effect.function()

    def resume(self, actor, how, value):
        try:
            actor.effect = how(value)
            return
        except StopIteration:
            self.finished.add(actor.name)
        except FencedError:
            self.later(0.01, lambda: self.replace(actor.name))
        except GuaguaError:
            if not self.is_over:  # Afterwards a zombie may well complain that its job is gone.
                raise
        self.actors.remove(actor)
        actor.store.close()


@contextlib.contextmanager
def small_requests():
    """Chunks of 512 bytes, each in a request of its own, so that crashes fall between them."""
    with (
        mock.patch.multiple(znodes, CHUNK_BYTES=512, MAX_REQUEST_BYTES=1500),
        mock.patch.object(rounds, "CHUNK_BYTES", 512),
    ):
        yield


@functools.cache
def fault_free(shape):
    masters, workers, *others, kind = shape
    # An elastic job must end as it would on a single worker.
    return World(0, (masters, 1 if kind.is_elastic else workers, *others, kind), faults=0).run()


def simulate(first_seed, count, kind=Hashing):
    """Returns in how many runs the lanes changed hands."""
    changed = 0
    with small_requests():
        for seed in range(first_seed, first_seed + count):
            chance = random.Random(seed)
            shape = (
                chance.choice((1, 1, 2)),
                chance.choice((1, 2, 2, 3)),
                chance.choice((8, 8, 600)),
                chance.choice((0, 2)),
                kind,
            )
            expected, payloads = fault_free(shape)
            try:
                world = World(seed, shape, chance.randint(1, 8))
                model, published = world.run()
                changed += len(world.rosters) > 1
                assert model == expected, "another model"
                assert published.items() <= payloads.items(), "another payload"
            except Exception as error:
                raise AssertionError(f"seed {seed} fails: {error!r}") from error
    return changed


if __name__ == "__main__":
    for kind in (Hashing, ElasticHashing):
        changed = simulate(*map(int, sys.argv[1:]), kind)
        print(f"{kind.__name__}: {sys.argv[2]} seeds ended with the fault-free model")
    print(f"In {changed} of them the lanes changed hands")
