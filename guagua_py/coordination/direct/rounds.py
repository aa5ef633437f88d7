"""Runs iterations over the direct connection. ZooKeeper keeps leases, addresses and commits.

The roles form a tree, with the master as node 0. Only some iterations are committed: a new
master goes back to the last of them and replays the rest.
"""

import secrets
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from guagua_py.api import Step
from guagua_py.coordination.protocol.deadline import Deadline
from guagua_py.coordination.protocol.effects import Now, Procedure, Read, call
from guagua_py.coordination.protocol.job import Job, decode_json, encode_json
from guagua_py.coordination.protocol.quorum import Quorum
from guagua_py.coordination.protocol.role import Role
from guagua_py.coordination.protocol.snapshots import Pointer, commit_to_file, latest_iteration
from guagua_py.coordination.protocol.worker import Compute
from guagua_py.coordination.protocol.znodes import ensure, numbered, prepare_removal
from guagua_py.coordination.store import Children, Create, Get

if TYPE_CHECKING:
    from guagua_py.coordination.direct.link import Link, Message

_SECONDS_BETWEEN_LOOKS = 1.0
_LONGEST_PAUSE = 2.0
_COMMIT_COST_FACTOR = 10  # Commits take at most a tenth of the time.


def _is_tree(job: Job) -> bool:
    """A tree needs combinable results from all workers. Otherwise each reports to the master."""
    return job.application.combines and not job.spares_workers


def _children(role: Role, number: int) -> Sequence[int]:
    workers, fanout = role.roster.workers, role.job.options.transport.fanout
    if _is_tree(role.job):
        return workers[fanout * number : fanout * (number + 1)]
    return () if number else workers


def _open_link(role: Role, number: int) -> Procedure["Link"]:
    from guagua_py.coordination.direct.link import Link  # Jobs on the znodes skip its import time.

    # The key shuts out a worker that has yet to learn of a new roster.
    nonce = (yield from role.job_plan()).nonce + role.roster.node
    children = _children(role, number)
    return (yield from call(Link, role.job.options, nonce, number, children, role.scratch))


def _advertise(role: Role, number: int, link: "Link") -> Procedure[None]:
    if link.address:
        path = role.job.znodes.address(number)
        yield from ensure(path.rpartition("/")[0])
        earlier = yield from prepare_removal([path])
        yield from role.lease.commit(
            [
                *earlier,
                Create(path, encode_json({"address": link.address, "local": link.local_path})),
            ]
        )


def _pause(idle_seconds: float) -> float:
    """Returns how long to listen on the link before reading ZooKeeper again.

    ZeroMQ cannot wait on a ZooKeeper watch, so a role polls, and less often as a silence grows.
    """
    return min(max(0.02, idle_seconds / 4), _LONGEST_PAUSE)


class DirectRounds:
    """Runs the master's side of the direct connection.

    It commits about once a second, to a file beside the output and a small znode. All masters
    therefore need the same output path.
    """

    def __init__(self, role: Role) -> None:
        self._role = role
        self._job = role.job
        self._link: Link | None = None
        self._epoch = secrets.token_bytes(8)
        self._next_commit = self._next_look = float("-inf")

    def collect(self, iteration: int, draft: int) -> Procedure[list[Any]]:
        link, job = self._link, self._job
        assert link
        quorum = Quorum(job, iteration, link.children)

        def listen(seconds: float) -> None:
            for reply in link.receive(seconds):
                is_wanted = reply.iteration == iteration or job.takes_pushes(iteration)
                if reply.epoch == self._epoch and is_wanted:
                    source = f"from worker {reply.child}"
                    quorum.add(reply.child, self._role.decode("worker", source, reply.payload))

        while not (yield from quorum.is_met(quorum.present)):
            if (now := (yield Now())) >= self._next_look:
                yield from self._role.lease.look()
                yield from self._role.roster.review()
                yield from quorum.wait(quorum.present, at_most=0)
                self._next_look = now + _SECONDS_BETWEEN_LOOKS
            yield from call(listen, quorum.within_grace(self._next_look - now))
        return quorum.results()

    def publish(self, iteration: int, step: Step[Any], result: bytes) -> Procedure[None]:
        from guagua_py.coordination.direct.link import Message

        role, job = self._role, self._job
        is_last, began = job.is_last(iteration, step.result), (yield Now())
        if self._link is None and not is_last:
            self._link = yield from _open_link(role, 0)
            yield from _advertise(role, 0, self._link)
        if self._link and not is_last:  # First, so that the workers compute during the commit.
            yield from call(self._link.offer, Message(self._epoch, iteration + 1, result))
        if is_last or began >= self._next_commit:
            if is_last or iteration > (yield from latest_iteration(job.znodes)):
                snapshot = yield from role.snapshot_of(iteration, step, result)
                yield from commit_to_file(
                    job, role.lease, snapshot, Pointer(is_last), step.figures, step.state
                )
            now = yield Now()
            interval = job.options.transport.commit_interval
            self._next_commit = now + (
                interval and max(interval, _COMMIT_COST_FACTOR * (now - began))
            )

    def close(self) -> None:
        if self._link:
            self._link.close()


def serve_direct(role: Role, number: int, compute: Compute) -> Procedure[int]:
    """Runs a worker's side, and returns the job's last iteration once that is committed."""
    with closing((yield from _open_link(role, number))) as link:
        yield from _advertise(role, number, link)
        return (yield from _DirectWorker(role, number, compute).serve(link))


class _DirectWorker:
    """Passes each task down the tree, computes, and passes the sum up."""

    def __init__(self, role: Role, number: int, compute: Compute) -> None:
        self._role = role
        self._job = role.job
        self._number = number
        self._compute = compute
        self._parent = (number - 1) // role.job.options.transport.fanout * _is_tree(role.job)

    def serve(self, link: "Link") -> Procedure[int]:
        job = self._job
        task: Message | None = None
        quorum: Quorum | None = None
        deadline, idle_since = Deadline(job, "the next iteration", allowance=2), (yield Now())
        pause = usual_silence = 0.0
        while True:
            messages: list[Message] = yield from call(list, link.receive(pause))
            received_at = yield Now()
            for message in messages:
                if not message.child:
                    task, quorum = message, (yield from self._begin(link, message))
                elif task and quorum and message[:2] == task[:2]:
                    source = f"from worker {message.child}"
                    quorum.add(message.child, self._role.decode("worker", source, message.payload))
            if task and quorum and len(quorum.present) > len(link.children):
                yield from call(link.answer, task, self._role.encode("worker", quorum.results()[0]))
                task = quorum = None
            if messages:
                usual_silence = max(usual_silence / 2, received_at - idle_since)
                deadline = Deadline(job, "the next iteration", allowance=2)
                idle_since = yield Now()
            elif (last := (yield from self._check_zookeeper(link))) is not None:
                return last
            elif quorum and not (yield from quorum.is_met(quorum.present)):
                yield from quorum.wait(quorum.present, at_most=0)
            else:
                yield from deadline.wait_for(["master"], at_most=0)
            # A silence no longer than usual is no reason for every worker to ask ZooKeeper.
            idle = (yield Now()) - idle_since
            pause = max(_pause(idle), min(2 * usual_silence - idle, _LONGEST_PAUSE))

    def _begin(self, link: "Link", task: "Message") -> Procedure[Quorum]:
        yield from call(link.offer, task)
        self._role.iteration = task.iteration - 1
        last = self._role.decode("master", "from the master", task.payload)
        workers: Sequence[int] = [self._number, *link.children]
        quorum = Quorum(self._job, task.iteration, workers)
        quorum.add(self._number, (yield from self._compute(task.iteration, last)))
        return quorum

    def _check_zookeeper(self, link: "Link") -> Procedure[int | None]:
        """Follows a parent that has moved, and finds out whether the job is over."""
        znodes, path = self._job.znodes, self._job.znodes.address(self._parent)
        published, advert = yield from self._role.lease.look(Children(znodes.masters), Get(path))
        latest = max(numbered(published), default=0)
        (node,) = yield Read([Get(znodes.master(latest).node)])
        if node and (pointer := Pointer.within(node.data)) and pointer.is_last:
            return latest
        where = decode_json(path, advert and advert.data)
        if where.get("address") not in (None, link.parent_address):
            yield from call(link.connect, where["address"], where.get("local"))
        else:
            yield from call(link.greet)
        return None
