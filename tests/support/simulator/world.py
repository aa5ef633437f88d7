"""Runs one job from its submission to its clean-up, as a launcher and its user would."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from guagua_py import Plan, configure
from guagua_py.coordination.protocol import lifecycle, znodes
from guagua_py.coordination.protocol.effects import retry
from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.protocol.lease import SUBMITTER, FencedError, Lease
from guagua_py.coordination.protocol.snapshots import Pointer, read_saved
from guagua_py.coordination.store import Children
from guagua_py.coordination.store.memory import MemoryServer
from guagua_py.errors import GuaguaError, WriteError
from guagua_py.launch import submit
from guagua_py.launch.roles import make_role
from tests.support.simulator.applications import OUTPUT
from tests.support.simulator.disk import SCRATCH, Disk
from tests.support.simulator.scheduler import Scheduler
from tests.support.simulator.violations import Violation, ViolationError, require

SESSION_SECONDS = 4
REPORT_SECONDS = 0.1  # From a role's last look until its error has passed through ZooKeeper.
LATER_MODEL = b"a later job's model"
BLOCKED = re.compile(r"Worker (\d) on simulated cannot reach .* at tcp://.*guagua\.direct\.ports")


class Shape(NamedTuple):
    kind: type
    transport: str
    masters: int
    workers: int
    iterations: int
    size: int
    passes: int
    checkpoint_interval: int = 150
    commit_interval: int = 0
    recovery_seconds: int = 3600


@functools.cache
def settings_for(shape):
    values = {
        "app.id": "sim",
        "transport": shape.transport,
        "master.number": shape.masters,
        "worker.number": shape.workers,
        "iteration.count": shape.iterations,
        "zk.session.timeout": f"{SESSION_SECONDS}s",
        "recovery.timeout": f"{shape.recovery_seconds}s",
        "checkpoint.interval": shape.checkpoint_interval,
        "min.workers.timeout": "1s",
        "direct.commit.interval": shape.commit_interval,
        "direct.fanout": 2,
    }
    return configure(shape.kind, values | dict(shape.kind.values))


class World:
    def __init__(self, shape, chance, has_launcher=None):
        self.scheduler, self.disk, self.shape = Scheduler(chance), Disk(), shape
        self.turn = self.scheduler.step
        """This decides what becomes of an actor that is ready. `Faults` replaces it."""
        # A launcher numbers its restarts. Another scheduler does not, and must outwait sessions.
        self.has_launcher = has_launcher or chance.random() < 0.5
        self.disk.copies_late = shape.transport == "direct" and chance.random() < 0.5
        self.attempts, self.gone, self.rosters = {}, set(), set()
        self.published, self.seen = set(), set()
        self.slow = {}
        """Each actor here computes for longer than `recovery.timeout`, until that time."""
        self.failure, self.announced_at, self.blocked_at = None, 0.0, None
        self.is_done = self.is_over = False

    def run(self):
        """Returns the model."""
        self.submit()
        while not self.is_done:
            self._run_until(lambda: self.is_done or self.failure)
            if self.failure:
                self._recover()
        model, self.is_over, self.blocked_at = self.disk.files[OUTPUT], True, None
        self.disk.copies_late = False  # A known limit: a copy can outlast the job, and then stays.
        self._run_alone(lifecycle.close_job(self.job))
        # Whoever still lives, or wakes now, must leave what comes after the job alone.
        self.turn, self.disk.files[OUTPUT] = self.scheduler.step, LATER_MODEL
        self._run_until(lambda: not self.scheduler.actors)
        files = {path: x for path, x in self.disk.files.items() if not path.startswith(SCRATCH)}
        nodes = self.scheduler.server.nodes.keys()
        require(files == {OUTPUT: LATER_MODEL}, Violation.WRONG_FILES, sorted(files))
        require(nodes == {"", znodes.ROOT}, Violation.LEFTOVER_ZNODES, sorted(nodes))
        return model

    def new_job(self):
        job = Job(self.shape.kind(settings_for(self.shape)), self.disk)
        job.application.size, job.application.passes = self.shape.size, self.shape.passes
        return job

    def submit(self, saved=0):
        """Opens the job, which must go on from iteration `saved` or a later one."""
        self.job = self.new_job()
        lease = Lease(self.job, SUBMITTER)

        def opening():
            yield from lifecycle.open_job(self.job, Plan(), lease)
            yield from lifecycle.reset_job(self.job, lease)

        is_new = self.job.znodes.job not in self.scheduler.server.nodes
        self._run_alone(opening())
        require(self.committed() >= saved, Violation.LOST_PROGRESS, (self.committed(), saved))
        if is_new and self.committed():
            self.seen.add("restored")
        for name in self.job.options.role_names:
            self.start(name)

    def stop_roles(self):
        scheduler = self.scheduler
        for actor in list(scheduler.actors):
            scheduler.kill(actor)
        for session in list(scheduler.server.sessions):
            scheduler.server.expire(session)
        for mendable in (scheduler.timers, scheduler.network.cuts, self.gone):
            mendable.clear()
        self.blocked_at = None

    def lose_zookeeper(self):
        """Wipes every znode, and returns the latest iteration that must be in a file."""
        latest = self.committed()
        saved = [one.iteration for one in read_saved(self.job.files, self.disk).values()]
        if Pointer.within(self._payload(latest)):
            saved.append(latest)
        self.scheduler.server = MemoryServer()
        return max(saved, default=0)

    def committed(self):
        names = self.scheduler.server.answer(Children(self.job.znodes.masters))
        return max(znodes.numbered(names), default=0)

    def start(self, name):
        attempt = self.attempts[name] = self.attempts.get(name, 0) + self.has_launcher
        scratch = Path(SCRATCH, self.scheduler.chance.choice("aab"))  # It may move to a machine b.
        role = make_role(self.job, Plan(), name, attempt, scratch, self._on_iteration)
        self.scheduler.start(name, role.run(), functools.partial(self._on_end, name))

    def depose(self, actor):
        """Freezes a role, and starts a successor that evicts it."""
        actor.paused_until = self.scheduler.now + 1000
        self.start(actor.name)

    def replace(self, name):
        is_running = any(actor.name == name for actor in self.scheduler.actors)
        if not (self.is_over or is_running or name in self.gone):
            self.start(name)

    def _run_until(self, is_done):
        self.scheduler.run_until(is_done, lambda actor: self.turn(actor))

    def _run_alone(self, procedure):
        def on_end(error):
            if isinstance(error, GuaguaError):
                raise ViolationError(Violation.NEEDLESS_FAILURE, str(error)) from error
            if error:
                raise error

        actor = self.scheduler.start(SUBMITTER, procedure, on_end)
        self._run_until(lambda: actor not in self.scheduler.actors)

    def _recover(self):
        """Tears the failed job down as its submitter does, mends the cause, and runs it again."""
        error, self.failure, committed = self.failure, None, self.committed()
        self.stop_roles()
        self._run_alone(retry(lambda: submit._end(self.job, error, store_lasts=True)))
        self.disk.is_full, self.disk.refused = False, set()
        self.submit(saved=committed if committed > 1 else 0)

    def _on_iteration(self, iteration, figures):
        self.announced_at = self.scheduler.now
        nodes = self.scheduler.server.nodes
        if self.shape.kind.is_elastic and iteration > 1:
            self.rosters |= {node.data for path, node in nodes.items() if "/roster/" in path}
            if len(self.rosters) > 1:
                self.seen.add("lanes moved")
        if self.shape.kind.is_exact:
            payload = self._payload(iteration)
            self.published.add((iteration, figures["digest"]))
            if payload and not Pointer.within(payload):
                self.published.add((iteration, payload))

    def _payload(self, iteration):
        node = self.scheduler.server.nodes.get(self.job.znodes.master(iteration).node)
        return node and node.data

    def _on_end(self, name, error):
        if error is None:
            self.is_done |= name.startswith("master")
        elif isinstance(error, FencedError):
            self.scheduler.later(0.01, lambda: self.replace(name))
        elif not isinstance(error, GuaguaError):
            raise error
        elif not self.is_over:  # Afterwards a zombie may well complain that its job is gone.
            self.seen.add(self._cause_of(error))
            self.failure = error

    def _cause_of(self, error):
        files = self.job.files
        needless = {files.checkpoint} | (
            {files.plan} if self.shape.transport != "direct" else set()
        )
        if isinstance(error, WriteError) and self.disk.refused - needless:
            return "full disk"
        cut_off = {worker for worker, _ in self.scheduler.network.cuts}
        named = BLOCKED.match(str(error))
        if self.blocked_at is not None and named and cut_off & {int(named[1]), None}:
            return "blocked port"
        # A known limit: a role can ask for its lease again only once it has finished computing.
        holders = {node.owner for node in self.scheduler.server.nodes.values()}
        for actor, until in self.slow.items():
            is_unseen = actor.store.session not in holders
            name = actor.name.replace("-", " ") if "worker" in actor.name else "the master"
            is_named = str(error).startswith("No sign of") and name in str(error)
            if is_unseen and is_named and self.scheduler.now < until + REPORT_SECONDS:
                return "lease lost in a slow step"
        raise ViolationError(Violation.NEEDLESS_FAILURE, str(error)) from error
