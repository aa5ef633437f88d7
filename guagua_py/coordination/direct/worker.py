"""Runs a worker over the direct connection. It passes each task down the tree and the sum up."""

from contextlib import closing

from guagua_py.coordination.direct.hub import SILENCE_SHARE, Hub, open_link, parent_of
from guagua_py.coordination.link import Kind, Link, Message
from guagua_py.coordination.protocol.effects import Now, Procedure, Read, Receive, Send, call
from guagua_py.coordination.protocol.job import decode_json, encode_json
from guagua_py.coordination.protocol.quorum import Deadline, Quorum
from guagua_py.coordination.protocol.role import Role
from guagua_py.coordination.protocol.snapshots import Pointer
from guagua_py.coordination.protocol.worker import Compute
from guagua_py.coordination.protocol.znodes import numbered
from guagua_py.coordination.store import Children, Create, Delete, Get, Node

_LONGEST_PAUSE = 2.0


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
            if message and message.kind in (Kind.TASK, Kind.RESULT):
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
            if message.kind is Kind.TASK:
                yield from self._begin(message)
            elif message.ticket not in (0, self._ticket):
                # Any result that we sent is ahead of this, so only a loss makes the parent repeat.
                yield Send(self._link, Message(Kind.REPEAT, self._number, message.ticket))
        if self._quorum and len(self._quorum.present) > len(self._hub.children):
            payload = self._role.encode("worker", self._quorum.results()[0])
            result = Message(Kind.RESULT, self._number, self._ticket, payload=payload)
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
        yield Send(self._link, Message(Kind.PING, self._number))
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
