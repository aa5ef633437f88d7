"""Links a role to its children in the tree, hands them one task at a time, and takes results.

A child keeps no state and answers whatever it is given, so any loss is mended by giving the task
again. Each handing has a ticket of its own, and a ticket admits one result. That shuts out results
that come twice, or late, or that were meant for an earlier master.
"""

import itertools
import secrets
from collections.abc import Collection, Sequence
from typing import NamedTuple

from guagua_py.coordination.link import Endpoint, Kind, Link, Message
from guagua_py.coordination.protocol.effects import Now, Open, Procedure, Read, Send
from guagua_py.coordination.protocol.job import decode_json, encode_json
from guagua_py.coordination.protocol.quorum import Quorum
from guagua_py.coordination.protocol.role import Role
from guagua_py.coordination.protocol.znodes import ensure, numbered, prepare_removal
from guagua_py.coordination.store import Children, Create, Get
from guagua_py.errors import MachineError

# These shares of `recovery.timeout` leave room for the roles to poll ZooKeeper.
SILENCE_SHARE = 1 / 4
"""A child complains in ZooKeeper once its pings have gone unanswered for this long."""
COMPLAINT_SHARE = 1 / 2
"""Its parent fails the job once it has listened in vain for this much longer."""


def _parents(role: Role) -> dict[int, int]:
    """Returns each worker's parent, which is 0 for the master.

    A subtree holds the places on the roster that leave one remainder by a power of the fanout.
    Lanes are dealt by remainders too, so its results are those that combine best.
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
        if message.kind is Kind.PING:
            yield Send(self.link, message._replace(kind=Kind.PONG, ticket=ticket))
        elif task and message.ticket == ticket:
            del self._unanswered[child]
            if message.kind is Kind.RESULT:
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
            yield Send(self.link, Message(Kind.TASK, child, ticket, *self._task, route))

    def _blocked(self, child: int, host: str) -> MachineError:
        parent = f"worker {self._number}" if self._number else "the master"
        return MachineError(
            f"Worker {child} on {host} cannot reach {parent} at {self.link.address}, although both "
            "reach ZooKeeper. Set guagua.direct.ports to a range that the firewall lets through, "
            "and check guagua.direct.host. If the network is only slow, raise "
            "guagua.recovery.timeout."
        )
