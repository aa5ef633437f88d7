"""Carries results that are too large or too many for ZooKeeper from role to role.

The roles form a tree, with the master as node 0. ZooKeeper keeps leases, addresses and commits.
Only some iterations are committed: a new master goes back to the last of them and replays the rest.

A child keeps no state and answers whatever it is given, so any loss is mended by giving the task
again. Each sending has a ticket of its own, and a ticket admits one result. That shuts out results
that come twice, or late, or that were meant for an earlier master.
"""

import itertools
import secrets
from collections.abc import Collection, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from guagua_py.api import Step
from guagua_py.coordination.link import Endpoint, Link, Message, MessageKind
from guagua_py.coordination.protocol.effects import Now, Open, Procedure, Read, Receive, Send, call
from guagua_py.coordination.protocol.job import decode_json, encode_json
from guagua_py.coordination.protocol.role import Role
from guagua_py.coordination.protocol.roster import Deadline, Quorum
from guagua_py.coordination.protocol.snapshots import Pointer, commit_to_file, write_copy
from guagua_py.coordination.protocol.worker import Compute
from guagua_py.coordination.protocol.znodes import ensure, numbered, prepare_removal
from guagua_py.coordination.store import Children, Create, Delete, Get, Node
from guagua_py.errors import MachineError
from guagua_py.storage.paths import locate

# These shares of `recovery.timeout` leave room for the roles to poll ZooKeeper.
SILENCE_SHARE = 1 / 4
"""A child complains in ZooKeeper once its pings have gone unanswered for this long."""
COMPLAINT_SHARE = 1 / 2
"""Its parent fails the job once it has listened in vain for this much longer."""

_SECONDS_BETWEEN_LOOKS = 1.0
_COST_FACTOR = 10  # Commits keep a store busy for at most a tenth of the time, as do copies.

_LONGEST_PAUSE = 2.0


def _parents(role: Role) -> dict[int, int]:
    """Returns each worker's parent, which is 0 for the master.

    A subtree holds the roster's places that are equal modulo a power of the fanout.
    Lanes are assigned in the same way, so a subtree's reports can be averaged early.
    """
    job, workers = role.job, role.roster.workers
    parents, fanout = dict.fromkeys(workers, 0), job.options.transport.fanout
    # A deep tree needs combinable results from all workers.
    stride = fanout if job.application.combines and not job.is_lenient else len(workers)
    while stride < len(workers):
        for place in range(stride, min(stride * fanout, len(workers))):
            parents[workers[place]] = workers[place % stride]
        stride *= fanout
    return parents


def parent_of(role: Role, number: int) -> int:
    return _parents(role)[number]


def children_of(role: Role, number: int) -> Sequence[int]:
    return [child for child, parent in _parents(role).items() if parent == number]


def open_link(role: Role, number: int) -> Procedure[Link]:
    options = role.job.options
    secret = role.job.key.secret if role.job.key else ""  # Others may read the plan's checkpoint.
    endpoint = Endpoint(
        options.zookeeper,
        # The key shuts out a worker that has yet to learn of a new roster.
        nonce=(yield from role.job_plan()).nonce + role.roster.node + secret,
        listens=bool(children_of(role, number)),
        host=options.transport.host,
        ports=options.transport.ports,
        scratch=role.scratch,
        stall_timeout=SILENCE_SHARE * options.recovery_timeout,
    )
    link: Link = yield Open(endpoint)
    return link


class _Task(NamedTuple):
    iteration: int
    payload: bytes | memoryview


class Hub:
    def __init__(self, role: Role, number: int, link: Link) -> None:
        self._role, self._number, self.link = role, number, link
        self.children = children_of(role, number)
        self._tickets = itertools.count(1 + secrets.randbits(63))
        self._task: _Task | None = None
        self._routes: dict[int, bytes] = {}
        self._unanswered: dict[int, tuple[int, _Task]] = {}
        self._answered: set[int] = set()
        self._complaining_since: dict[int, float] = {}

    def advertise(self) -> Procedure[None]:
        """Tells the children where we listen, and deletes their complaints about a predecessor."""
        if not self.children:
            return
        path = self._role.job.znodes.address(self._number)
        # The id makes the children connect afresh, even if a predecessor had the same port.
        advert = {"address": self.link.address, "local": self.link.local_path}
        advert["id"] = secrets.token_hex(8)
        yield from ensure(path.rpartition("/")[0])
        earlier = yield from prepare_removal([path])
        yield from self._role.lease.commit([*earlier, Create(path, encode_json(advert))])

    def offer(self, iteration: int, payload: bytes | memoryview) -> Procedure[None]:
        """Gives the task to each idle child now. A straggler gets the latest when it is idle."""
        self._task = _Task(iteration, payload)
        self._answered.clear()
        self._complaining_since.clear()
        for child in self._routes:
            yield from self._give(child)

    def take(self, message: Message, quorum: Quorum | None) -> Procedure[None]:
        """Handles a child's message, and adds its result to the quorum if that is wanted."""
        child = message.child
        if child not in self.children:
            return
        self._routes[child] = message.route
        ticket, task = self._unanswered.get(child, (0, None))
        is_wanted = False
        if message.kind is MessageKind.PING:
            yield Send(self.link, message._replace(kind=MessageKind.PONG, ticket=ticket))
        elif task and message.ticket == ticket:
            del self._unanswered[child]
            if message.kind is MessageKind.RESULT:
                is_wanted = task is self._task or self._role.job.takes_pushes(task.iteration)
                if task is self._task:
                    self._answered.add(child)
        yield from self._give(child)
        if quorum and is_wanted:
            quorum.add(child, self._role.decode("worker", f"from worker {child}", message.payload))

    def require_contact(self, present: Collection[int]) -> Procedure[None]:
        """Fails if a live child that we wait for keeps saying that it cannot reach us.

        Silence alone proves nothing, since either end may be computing for hours.
        """
        job = self._role.job
        now: float = yield Now()
        (names,) = yield Read([Children(job.znodes.address(self._number))], watch=True)
        earlier, self._complaining_since = self._complaining_since, {}
        for child in numbered(names):
            path, lease = job.znodes.complaint(self._number, child), f"worker-{child}"
            complaint, is_alive = yield Read([Get(path), Children(job.znodes.lease(lease))])
            if complaint and is_alive and child not in present:
                since = self._complaining_since[child] = earlier.get(child, now)
                if now >= since + COMPLAINT_SHARE * job.options.recovery_timeout:
                    raise self._blocked(child, decode_json(path, complaint.data)["host"])

    def _give(self, child: int) -> Procedure[None]:
        if self._task and child not in self._unanswered and child not in self._answered:
            ticket, route = next(self._tickets), self._routes[child]
            self._unanswered[child] = ticket, self._task
            yield Send(self.link, Message(MessageKind.TASK, child, ticket, *self._task, route))

    def _blocked(self, child: int, host: str) -> MachineError:
        parent = f"worker {self._number}" if self._number else "the master"
        return MachineError(
            f"Worker {child} on {host} cannot reach {parent} at {self.link.address}, although both "
            "reach ZooKeeper. Set guagua.direct.ports to a range that the firewall lets through, "
            "and check guagua.direct.host. If the network is only slow, raise "
            "guagua.recovery.timeout."
        )


def _next_turn(began: float, interval: float) -> Procedure[float]:
    """Returns when to write again, after a write that has just ended."""
    now: float = yield Now()
    return now + max(interval, _COST_FACTOR * (now - began))


class DirectRounds:
    """Commits about once a second and in the background, to a file beside the output and a znode.

    All masters therefore need the same output path.
    """

    def __init__(self, role: Role) -> None:
        self._role = role
        self._job = role.job
        self._interval = role.job.options.transport.commit_interval
        self._hub: Hub | None = None
        self._next_commit = self._next_copy = self._next_look = float("-inf")

    def collect(self, iteration: int, pass_number: int) -> Procedure[list[Any]]:
        hub, background = self._hub, self._role.background
        assert hub
        quorum = Quorum(self._job, iteration, hub.children)
        while not (yield from quorum.is_met(quorum.present)):
            yield from background.turn()
            if (now := (yield Now())) >= self._next_look:
                yield from self._role.lease.look()
                yield from self._role.roster.review()
                yield from hub.require_contact(quorum.present)
                yield from quorum.wait(quorum.present, at_most=0)
                self._next_look = now + _SECONDS_BETWEEN_LOOKS
            seconds = background.until_turn(quorum.within_grace(self._next_look - now))
            while message := (yield Receive(hub.link, seconds)):
                yield from hub.take(message, quorum)
                if not self._job.is_lenient:  # A lenient job takes all that has arrived.
                    break
                seconds = 0
        return quorum.results()

    def publish(self, iteration: int, step: Step[Any], result: bytes) -> Procedure[None]:
        role, job = self._role, self._job
        is_last, began = job.is_last(iteration, step.result), (yield Now())
        if self._hub is None and not is_last:
            self._hub = Hub(role, 0, (yield from open_link(role, 0)))
            yield from self._hub.advertise()
        if self._hub and not is_last:  # First, so that the workers compute during the commit.
            yield from self._hub.offer(iteration + 1, result)
        is_new = iteration > role.iteration  # Otherwise the job has only just resumed here.
        # Workers learn of the connection from the first commit, and of the end from the last.
        if is_last or (is_new and (iteration == 1 or not self._interval)):
            yield from role.background.finish()
            yield from self._commit(iteration, result, role.encode_state(step), is_last)
        elif not is_new:
            self._next_commit = began + self._interval
        elif role.background.is_busy:
            return
        elif began >= self._next_commit:
            yield from role.background.add(self._commit(iteration, result, role.encode_state(step)))
        elif began >= self._next_copy and locate(job.files.commit).system:
            yield from role.background.add(self._copy(iteration, result, role.encode_state(step)))

    def _commit(
        self, iteration: int, result: bytes, state: bytes, is_last: bool = False
    ) -> Procedure[None]:
        role, began = self._role, (yield Now())
        snapshot = yield from role.snapshot_of(iteration, result, state)
        yield from commit_to_file(self._job, role.lease, snapshot, is_last)
        self._next_commit = yield from _next_turn(began, self._interval)

    def _copy(self, iteration: int, result: bytes, state: bytes) -> Procedure[None]:
        role, began = self._role, (yield Now())
        snapshot = yield from role.snapshot_of(iteration, result, state)
        yield from call(write_copy, self._job.storage, role.scratch, snapshot)
        self._next_copy = yield from _next_turn(began, self._interval / 10)

    def close(self) -> None:
        if self._hub:
            self._hub.link.close()


def serve_direct(role: Role, number: int, compute: Compute) -> Procedure[int]:
    """Runs a worker's side, and returns the job's last iteration once that is committed."""
    with closing((yield from open_link(role, number))) as link:
        return (yield from _DirectWorker(role, number, compute, link).serve())


def _pause(idle: float, usual_silence: float) -> float:
    """Returns how long to listen on the link before reading ZooKeeper again.

    A link cannot wait on a ZooKeeper watch, so a worker polls, and less often as a silence grows.
    A silence no longer than usual is no reason for every worker to ask ZooKeeper.
    """
    return min(max(0.02, idle / 4, 2 * usual_silence - idle), _LONGEST_PAUSE)


class _DirectWorker:
    def __init__(self, role: Role, number: int, compute: Compute, link: Link) -> None:
        self._role, self._job, self._number = role, role.job, number
        self._compute, self._link = compute, link
        self._hub = Hub(role, number, link)
        self._parent = parent_of(role, number)
        self._advert: Node | None = None
        self._ticket = 0
        self._quorum: Quorum | None = None
        """This holds the results for the task with our ticket, until their sum is sent."""
        self._unanswered_since: float | None = None
        self._has_complained = False

    def serve(self) -> Procedure[int]:
        yield from self._hub.advertise()
        deadline = Deadline(self._job, "the next iteration", allowance=2)
        now = idle_since = next_look = yield Now()
        usual_silence = 0.0
        while True:
            message = yield Receive(self._link, max(next_look - now, 0))
            now = yield Now()
            if message:
                yield from self._take(message)
            if message and message.kind in (MessageKind.TASK, MessageKind.RESULT):
                usual_silence = max(usual_silence / 2, now - idle_since)
                deadline = Deadline(self._job, "the next iteration", allowance=2)
                now = idle_since = yield Now()
            elif now < next_look:
                continue
            elif (last := (yield from self._look())) is not None:
                return last
            else:
                yield from self._check_deadlines(deadline)
                now = yield Now()
            next_look = now + _pause(now - idle_since, usual_silence)

    def _take(self, message: Message) -> Procedure[None]:
        if message.route:
            yield from self._hub.take(message, self._quorum)
        else:
            self._unanswered_since = None
            yield from self._complain(False)
            if message.kind is MessageKind.TASK:
                yield from self._begin(message)
            elif message.ticket not in (0, self._ticket):
                # Any result that we sent is ahead of this, so only a loss makes the parent repeat.
                yield Send(self._link, Message(MessageKind.REPEAT, self._number, message.ticket))
        if self._quorum and len(self._quorum.present) > len(self._hub.children):
            payload = self._role.encode("worker", self._quorum.results()[0])
            result = Message(MessageKind.RESULT, self._number, self._ticket, payload=payload)
            self._ticket, self._quorum = 0, None
            yield Send(self._link, result)

    def _begin(self, task: Message) -> Procedure[None]:
        yield from self._hub.offer(task.iteration, task.payload)
        self._role.iteration = task.iteration - 1
        last = self._role.decode("master", "from the master", task.payload)
        self._ticket = task.ticket
        self._quorum = Quorum(self._job, task.iteration, [self._number, *self._hub.children])
        self._quorum.add(self._number, (yield from self._compute(task.iteration, last)))

    def _look(self) -> Procedure[int | None]:
        """Finds out whether the job is over, follows a parent that has moved, and pings it."""
        znodes, path = self._job.znodes, self._job.znodes.address(self._parent)
        published, advert, complaints = yield from self._role.lease.look(
            Children(znodes.masters), Get(path), Children(path)
        )
        latest = max(numbered(published), default=0)
        (node,) = yield Read([Get(znodes.master(latest).node)])
        if node and (pointer := Pointer.within(node.data)) and pointer.is_last:
            return latest
        if advert is None:
            return None
        if advert != self._advert:
            where = decode_json(path, advert.data)
            yield from call(self._link.connect, where["address"], where.get("local"))
            self._advert, self._unanswered_since = advert, None
        now = yield Now()
        if self._unanswered_since is None:
            self._unanswered_since = now
        self._has_complained = self._number in numbered(complaints)  # A predecessor may have.
        limit = SILENCE_SHARE * self._job.options.recovery_timeout
        yield from self._complain(now - self._unanswered_since > limit)
        yield Send(self._link, Message(MessageKind.PING, self._number))
        return None

    def _complain(self, is_cut_off: bool) -> Procedure[None]:
        """Posts or withdraws our complaint. Only the parent knows whether it has been listening."""
        if is_cut_off != self._has_complained:
            path = self._job.znodes.complaint(self._parent, self._number)
            complaint = Create(path, encode_json({"host": self._link.host}))
            yield from self._role.lease.commit([complaint if is_cut_off else Delete(path)])
            self._has_complained = is_cut_off

    def _check_deadlines(self, deadline: Deadline) -> Procedure[None]:
        if self._quorum:
            yield from self._hub.require_contact(self._quorum.present)
            yield from self._quorum.wait(self._quorum.present, at_most=0)
        else:
            yield from deadline.wait_for(["master"], at_most=0)
