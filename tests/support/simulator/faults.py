"""Decides what goes wrong in a world, and when."""

from functools import partial

from guagua_py.coordination.protocol.effects import Call, Commit, Send
from guagua_py.coordination.protocol.lease import DONE, SUBMITTER
from tests.support.simulator.scheduler import MESSAGE_FAULTS, STORE_FAULTS, is_calling
from tests.support.simulator.violations import Violation, require
from tests.support.simulator.world import SESSION_SECONDS

PROCESS_FAULTS = ("crash", "crash_in_flight", "pause", "twin")


class Faults:
    def __init__(self, world, chance):
        self._world, self._scheduler, self._chance = world, world.scheduler, chance
        self._is_direct = world.shape.transport == "direct"
        self._faults, self._rate = chance.randint(1, 8), chance.choice((0.01, 0.03, 0.1))
        self._message_faults = chance.choice((0, 2, 6))
        self._moves = self._faults * world.shape.kind.is_elastic
        self._events = chance.choice((0, 1, 1, 2) if self._is_direct else (0, 0, 0, 1))
        self._slow_steps = 3 * (self._is_direct and chance.random() < 0.05)
        # Outages that add up to more than this would rightly fail the job.
        self._spare_seconds = 0.45 * world.shape.recovery_seconds
        # Some runs spare their faults for later iterations.
        self._pace = chance.choice((1, 0.3, 0.1) if self._is_direct else (1, 1, 0.3))

    def turn(self, actor):
        world = self._world
        if world.blocked_at is not None:
            waited = self._scheduler.now - max(world.blocked_at, world.announced_at)
            require(waited <= world.shape.recovery_seconds, Violation.UNREPORTED_BLOCK)
            return self._scheduler.step(actor)
        is_role = actor.name != SUBMITTER
        if is_role and not world.is_over:
            if self._moves and self._has(world.job.znodes.roster) and self._rolls(0.03):
                self._moves -= 1
                return self._chance.choice((self._leave, self._join, self._join, self._rerun))()
            if self._events and self._rolls(0.03) and world.committed():
                self._events -= 1
                events = [self._rerun, self._lose_zookeeper, self._fill_disk]
                events += [self._partition, self._block] * self._is_direct
                return self._chance.choice(events)()
        fault = None
        if self._message_faults and type(actor.effect) is Send and self._rolls(0.3):
            self._message_faults, fault = self._message_faults - 1, self._pick(MESSAGE_FAULTS)
        elif self._faults and self._rolls(self._rate):
            self._faults, fault = self._faults - 1, self._pick(PROCESS_FAULTS + STORE_FAULTS)
        if is_role and fault in PROCESS_FAULTS:
            return self._strike(actor, fault)
        if type(actor.effect) is Call:
            actor.paused_until = self._scheduler.now + self._duration(actor)
        self._scheduler.step(actor, fault)

    def _rolls(self, probability):
        return self._chance.random() < probability * self._pace

    def _pick(self, faults):
        self._world.seen.add(fault := self._chance.choice(faults))
        return fault

    def _has(self, path):
        return path in self._scheduler.server.nodes

    def _duration(self, actor):
        may_be_slow = self._slow_steps and is_calling(actor, "compute")
        if may_be_slow and self._world.committed() and self._chance.random() < 0.5:
            self._slow_steps -= 1
            self._world.seen.add("slow")
            seconds = 1.1 * self._world.shape.recovery_seconds
            self._world.slow[actor] = self._scheduler.now + seconds
            return seconds
        # Work takes time, or no job would last until the master looks for new workers.
        return self._world.shape.kind.is_elastic * self._chance.random()

    def _outage(self, *choices):
        seconds = self._chance.choice([s for s in choices if s <= max(self._spare_seconds, 0.05)])
        self._spare_seconds -= seconds
        return seconds

    def _strike(self, actor, fault):
        scheduler, session = self._scheduler, actor.store.session
        expire = partial(scheduler.server.expire, session)
        if fault in ("pause", "twin"):
            seconds = self._outage(0.05, 1, 3 * SESSION_SECONDS, 100)
            actor.paused_until = scheduler.now + seconds
            if seconds > SESSION_SECONDS:
                scheduler.later(SESSION_SECONDS, expire)
            if fault == "twin":  # It was taken for dead.
                self._world.start(actor.name)
            return
        if fault == "crash_in_flight" and isinstance(actor.effect, Commit):
            late = partial(scheduler.land, session, actor.effect.changes)
            scheduler.later(self._chance.random() / 10, late)
        scheduler.kill(actor)
        scheduler.later(SESSION_SECONDS, expire)
        scheduler.later(self._chance.random() / 20, partial(self._world.replace, actor.name))

    def _leave(self):
        actors = self._scheduler.actors
        workers = {actor.name for actor in actors if actor.name.startswith("worker")}
        if len(workers) > 1:
            self._world.gone.add(name := self._chance.choice(sorted(workers)))
            for actor in [actor for actor in actors if actor.name == name]:
                self._strike(actor, "crash_in_flight")

    def _join(self):
        self._world.gone.discard(name := f"worker-{self._chance.randint(1, 5)}")
        self._world.replace(name)

    def _rerun(self, saved_by=None):
        """Kills every role, and runs the job again with whatever a user may change."""
        world, shape = self._world, self._world.shape
        if self._has(world.job.znodes.signal(DONE)):
            return
        world.stop_roles()
        saved = (saved_by or world.committed)()
        if shape.kind.is_elastic:
            shape = shape._replace(workers=self._chance.randint(1, 4))
        if self._is_direct:
            shape = shape._replace(transport=self._chance.choice(("direct", "direct", "zookeeper")))
        world.shape, world.disk.is_full = shape, False
        world.submit(saved)

    def _lose_zookeeper(self):
        self._rerun(self._world.lose_zookeeper)

    def _fill_disk(self):
        disk = self._world.disk
        disk.is_full = True
        if seconds := self._chance.choice((0, 0.2, 2)):
            self._scheduler.later(seconds, lambda: setattr(disk, "is_full", False))

    def _cut(self):
        worker = self._chance.choice((None, *range(1, self._world.shape.workers + 1)))
        self._scheduler.network.cuts.append(cut := (worker, self._chance.random() < 0.5))
        return cut

    def _partition(self):
        """Cuts one way for a while, which may be long enough for a worker to complain."""
        self._world.seen.add("partition")
        heal = partial(self._scheduler.network.cuts.remove, self._cut())
        self._scheduler.later(self._outage(0.05, 1, 14), heal)

    def _block(self):
        """Cuts one way for good, while nothing else is amiss that could delay the verdict."""
        scheduler = self._scheduler
        is_calm = all(actor.paused_until < scheduler.now + 1 for actor in scheduler.actors)
        if is_calm and not scheduler.timers:
            self._world.blocked_at = scheduler.now
            self._cut()
