"""Interleaves procedures one effect at a time on a fake clock, and lets effects go wrong."""

import contextlib
import heapq
import itertools
import math
from concurrent.futures import Future
from functools import partial

from guagua_py.coordination.protocol.effects import (
    Call,
    Commit,
    Join,
    Now,
    Open,
    Read,
    Receive,
    Send,
    Session,
    Start,
    Wait,
)
from guagua_py.coordination.store import ConflictError, OutageError
from guagua_py.coordination.store.memory import MemoryServer, MemoryStore
from guagua_py.errors import GuaguaError
from tests.support.simulator.network import FakeLink, Network
from tests.support.simulator.violations import Violation, ViolationError, require

MAX_STEPS, MAX_SECONDS = 100_000, 1800
STORE_FAULTS = ("expire", "lose_reply", "lose_request", "delay")
MESSAGE_FAULTS = ("lose_message", "late_message", "double_message", "break_connection")


class Actor:
    """Stands for one process, with its session."""

    def __init__(self, name, procedure, server, on_end):
        self.name, self.procedure, self.on_end = name, procedure, on_end
        self.store = MemoryStore(server)
        self.store.connect(0)
        self.effect, self.in_flight = next(procedure), None
        self.paused_until, self.waiting_until = 0, None

    def ready_at(self):
        if type(self.effect) is Join and not self.effect.future.done():
            return math.inf
        if self.waiting_until is None:
            return self.paused_until
        is_link = type(self.effect) is Receive
        is_woken = self.effect.link.inbox if is_link else self.store.woken.is_set()
        return self.paused_until if is_woken else max(self.paused_until, self.waiting_until)


def is_calling(actor, name):
    return type(actor.effect) is Call and actor.effect.function.func.__name__ == name


class Scheduler:
    def __init__(self, chance):
        self.chance, self.now = chance, 0.0
        self.server, self.network = MemoryServer(), Network(chance.random() < 0.5)
        # With quick calls, even a short job has a checkpoint to restore.
        self._call_seconds = chance.choice(((0,), (0, 0.001, 0.005, 0.05)))
        self.actors, self.timers, self._order = [], [], itertools.count()

    def start(self, name, procedure, on_end):
        """`on_end` is given the exception that ended the procedure, or None."""
        self.actors.append(actor := Actor(name, procedure, self.server, on_end))
        return actor

    def kill(self, actor):
        """Its sockets close at once, but its session stays."""
        self.actors.remove(actor)
        actor.procedure.close()

    def later(self, seconds, action):
        heapq.heappush(self.timers, (self.now + seconds, next(self._order), action))

    def run_until(self, is_done, turn):
        """Gives `turn` one ready actor after another. It may `step` that actor, or harm it."""
        for _ in range(MAX_STEPS):
            while self.timers and self.timers[0][0] <= self.now:
                heapq.heappop(self.timers)[2]()
            if is_done():
                return
            if ready := [actor for actor in self.actors if actor.ready_at() <= self.now]:
                self.now += 0.001
                turn(ready[int(self.chance.random() * len(ready))])
            else:
                times = [*map(Actor.ready_at, self.actors), *(at for at, *_ in self.timers[:1])]
                self.now = min(times, default=math.inf)
            require(self.now < MAX_SECONDS, Violation.STALL, "a wait is never ended")
        raise ViolationError(Violation.STALL, "the roles go round in circles")

    def step(self, actor, fault=None):
        if fault == "expire":
            self.server.expire(actor.store.session)
        try:
            answer = self._perform(actor, fault)
        except ViolationError:
            raise
        except Exception as error:
            if isinstance(error, OutageError):
                actor.store.watched.clear()  # As in kazoo, a disconnection drops every watch.
                actor.store.connect(0)
            return self._resume(actor, actor.procedure.throw, error)
        if actor.waiting_until is None:
            self._resume(actor, actor.procedure.send, answer)

    def land(self, session, changes):
        """Applies a commit that was on its way when its sender lost track of it."""
        if session in self.server.sessions:
            with contextlib.suppress(ConflictError):
                self.server.apply(changes, session)

    def _perform(self, actor, fault):
        store, effect = actor.store, actor.effect
        match effect:
            case Now():
                return self.now
            case Read() | Commit() if fault == "lose_request":
                raise OutageError
            case Read():
                return store.read(effect.queries, effect.watch)
            case Commit():
                self._commit(actor, effect.changes, fault)
            case Wait() | Receive() if actor.waiting_until is None and self._must_wait(actor):
                actor.waiting_until = self.now + effect.seconds
            case Wait():
                actor.waiting_until = None
                store.wait(0)
            case Receive():
                actor.waiting_until = None
                return effect.link.inbox.popleft() if effect.link.inbox else None
            case Send():
                self._send(effect.link, effect.message, fault)
            case Call():
                return effect.function()
            case Start():
                return self._start_call(actor, effect.function)
            case Join():
                return effect.future.result(0)
            case Session():
                return store.session, store.granted_timeout
            case Open():
                return FakeLink(self.network, effect.endpoint)

    def _start_call(self, actor, function):
        """The call ends now or later, if its process still lives. A frozen one's may end too."""

        def run():
            try:
                future.set_result(function() if actor in self.actors else None)
            except GuaguaError as error:
                future.set_exception(error)

        future = Future()
        if seconds := self.chance.choice(self._call_seconds):
            self.later(seconds, run)
        else:
            run()
        return future

    def _must_wait(self, actor):
        if isinstance(actor.effect, Receive):
            return actor.effect.seconds > 0 and not actor.effect.link.inbox
        return actor.effect.seconds > 0 and actor.store.session in self.server.sessions

    def _commit(self, actor, changes, fault):
        if actor.in_flight:  # A session's writes keep their order, but reads overtake them.
            self.land(*actor.in_flight)
        actor.in_flight = (actor.store.session, changes) if fault == "delay" else None
        if fault != "delay":
            actor.store.commit(changes)
        if fault in ("delay", "lose_reply"):
            raise OutageError

    def _send(self, link, message, fault):
        for target, routed in link.routed(message):
            deliver = partial(self.network.deliver, target, routed, not message.route)
            if fault in ("late_message", "double_message"):
                self.later(self.chance.choice((0, 0.01, 0.1, 3)), deliver)
            if fault == "break_connection":
                (target if message.route else link).reconnect()
            if fault not in ("lose_message", "late_message", "break_connection"):
                deliver()

    def _resume(self, actor, how, value):
        try:
            actor.effect = how(value)
        except Exception as end:
            self.actors.remove(actor)
            actor.store.close()
            actor.on_end(None if isinstance(end, StopIteration) else end)
