"""Each safeguard is cut out of the production code in turn, and the simulator must notice."""

import contextlib
import inspect
import random
import textwrap
from pathlib import Path

import pytest

from guagua_py import Plan
from guagua_py.coordination.direct import DirectRounds, Hub, _DirectWorker, open_link
from guagua_py.coordination.link import Message, MessageKind
from guagua_py.coordination.protocol import lifecycle, snapshots
from guagua_py.coordination.protocol.lease import Lease
from guagua_py.coordination.protocol.master import MasterRole, ZnodeRounds
from guagua_py.coordination.protocol.roster import Quorum, Roster
from guagua_py.launch import submit
from guagua_py.launch.roles import make_role
from tests.support.simulator import simulate
from tests.support.simulator.applications import Asynchronous, Elastic, Lenient, Star, Tree
from tests.support.simulator.scheduler import is_calling
from tests.support.simulator.violations import Violation, ViolationError
from tests.support.simulator.world import Shape, World


class Cut:
    def __init__(self, function, *edits):
        """`edits` are pieces of the function's source, each followed by its replacement."""
        self.function, self.edits = function, edits

    @contextlib.contextmanager
    def applied(self):
        source = textwrap.dedent(inspect.getsource(self.function))
        for text, replacement in zip(self.edits[::2], self.edits[1::2], strict=True):
            assert source.count(text) == 1, "The safeguard's code has changed."
            source = source.replace(text, replacement)
        module = compile(source, "<cut>", "exec")
        name = self.function.__name__
        (code,) = (one for one in module.co_consts if getattr(one, "co_name", "") == name)
        whole, self.function.__code__ = self.function.__code__, code
        try:
            yield
        finally:
            self.function.__code__ = whole


# Each has a cut, a scenario, its violation, and a seed from which one is soon found.
SAFEGUARDS = {
    "every write checks the lease": (
        Cut(Lease.commit, "in self._proofs", "in self._proofs[1:]"),
        (Star, "zookeeper", Violation.WRONG_FILES, 1825),
    ),
    "a writer proves its lease before it renames": (
        Cut(snapshots.publish_file, "yield from lease.commit([])", "pass"),
        (Star, "zookeeper", Violation.WRONG_FILES, 1825),
    ),
    "a successor deletes staged files": (
        Cut(snapshots.discard_staged, "for path in staged", "for path in ()"),
        (Star, "zookeeper", Violation.WRONG_FILES, 913),
    ),
    "a successor deletes what is half written": (
        Cut(MasterRole._resume, "yield from sweep(znodes, self.lease, self.iteration)", "pass"),
        (Star, "zookeeper", Violation.NEEDLESS_FAILURE, 61),
    ),
    "a worker's writes check the roster": (
        Cut(Lease.commit, "in self._proofs", "in self._proofs[:1]"),
        (Elastic, "zookeeper", Violation.OTHER_MODEL, 1186),
    ),
    "results go with their roster": (
        Cut(Roster.open, "[*outdated, posting]", "[posting]"),
        (Elastic, "zookeeper", Violation.OTHER_MODEL, 0),
    ),
    "a push is deleted with the commit that applies it": (
        Cut(ZnodeRounds.publish, "*self._consumed, ", ""),
        (Asynchronous, "zookeeper", Violation.APPLIED_TWICE, 0),
    ),
    "a full disk only skips a checkpoint": (
        Cut(MasterRole._checkpoint, "except WriteError", "except ()"),
        (Elastic, "zookeeper", Violation.NEEDLESS_FAILURE, 137),
    ),
    "a job that could not write keeps its znodes": (
        Cut(submit._end, "if store_lasts and (", "if False and ("),
        (Star, "zookeeper", Violation.LOST_PROGRESS, 33),
    ),
    "a rerun takes the newer of the two files": (
        Cut(lifecycle._read_checkpoint, "return max(", "return min("),
        (Elastic, "direct", Violation.LOST_PROGRESS, 261),
    ),
    "the commit file is written before its znode": (
        Cut(
            snapshots.commit_to_file,
            "yield from publish_file(",
            "writing = publish_file(",
            "yield from sweep(",
            "yield from writing; yield from sweep(",
        ),
        (Star, "direct", Violation.LOST_PROGRESS, 55),
    ),
    "a master that starts over ends its background writes": (
        Cut(
            MasterRole.serve, "while self.background.is_busy:", "while self.background.__init__():"
        ),
        (Star, "direct", Violation.WRONG_FILES, 1963),
    ),
    "a job that resumes at its last commit keeps the state's znode": (
        Cut(snapshots.commit_to_file, "if iteration == latest", "if False"),
        (Lenient, "direct", Violation.NEEDLESS_FAILURE, 130),
    ),
    "a result needs the awaited ticket": (
        Cut(Hub.take, " and message.ticket == ticket", ""),
        (Tree, "direct", Violation.OTHER_MODEL, 8),
    ),
    "a ticket admits one result": (
        Cut(Hub._give, "next(self._tickets)", "1"),
        (Asynchronous, "direct", Violation.APPLIED_TWICE, 343),
    ),
    "a straggler's result is dropped": (
        Cut(Hub.take, "self._role.job.takes_pushes(task.iteration)", "True"),
        (Lenient, "direct", Violation.WRONG_BASE, 7),
    ),
    "a lost task or result is asked for again": (
        Cut(_DirectWorker._take, "message.ticket not in (0, self._ticket)", "False"),
        (Star, "direct", Violation.STALL, 9),
    ),
    "a worker follows a parent that comes back on the same port": (
        Cut(_DirectWorker._look, "advert != self._advert", "self._advert is None"),
        (Star, "direct", Violation.NEEDLESS_FAILURE, 12),
    ),
    "the link's key depends on the roster": (
        Cut(open_link, " + role.roster.node", ""),
        (Elastic, "direct", Violation.OTHER_MODEL, 1044),
    ),
    "the master heeds complaints": (
        Cut(DirectRounds.collect, "yield from hub.require_contact(quorum.present)", "pass"),
        (Star, "direct", Violation.UNREPORTED_BLOCK, 37),
    ),
    "a worker heeds its children's complaints": (
        Cut(
            _DirectWorker._check_deadlines,
            "yield from self._hub.require_contact(self._quorum.present)",
            "pass",
        ),
        (Tree, "direct", Violation.UNREPORTED_BLOCK, 86),
    ),
    "a worker withdraws its complaint before it computes": (
        Cut(_DirectWorker._take, "yield from self._complain(False)", "pass"),
        (Star, "direct", Violation.NEEDLESS_FAILURE, 47),
    ),
}


def violation_of(kind, transport, seed):
    try:
        simulate(kind, transport, seed)
    except ViolationError as error:
        return error.violation


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_without_it_its_own_promise_is_broken(safeguard):
    cut, (kind, transport, violation, first) = SAFEGUARDS[safeguard]
    seeds = range(first, first + 5000)
    with cut.applied():
        seed = next((s for s in seeds if violation_of(kind, transport, s) is violation), None)
    assert seed is not None, f"No seed shows that {violation.value}."
    assert violation_of(kind, transport, seed) is None


def is_late_result_taken():
    """A master's successor listens on the same port, and gets an answer to an earlier iteration."""
    job = World(Shape(Star, "direct", 1, 1, 6, 8, 0), random.Random(0)).new_job()
    role = make_role(job, Plan(), "master-1", 1, Path(), print)
    predecessor, successor, quorum = Hub(role, 0, None), Hub(role, 0, None), Quorum(job, 3)
    for hub, iteration in ((predecessor, 5), (successor, 3)):
        list(hub.take(Message(MessageKind.PING, 1, route=b"1"), None))
        (task,) = hub.offer(iteration, b"weights")
        if hub is predecessor:
            answer = task.message._replace(kind=MessageKind.RESULT)
    list(successor.take(answer, quorum))
    return quorum.present == {1}


def test_without_random_first_tickets_a_master_takes_its_predecessors_result():
    """Seeds seldom reach this, since equal tickets mostly stand for the same iteration."""
    with Cut(Hub.__init__, "1 + secrets.randbits(63)", "1").applied():
        assert is_late_result_taken()
    assert not is_late_result_taken()


def outlasts_a_late_copy():
    """A deposed master's commit lands after its successor's, and then the znodes are lost."""
    shape = Shape(Star, "direct", 1, 1, 6, 8, 0, checkpoint_interval=0)
    world = World(shape, random.Random(0), has_launcher=True)
    scheduler, deposed = world.scheduler, []
    world.disk.copies_late = True

    def turn(actor):
        if not deposed and world.committed() == 2 and is_calling(actor, "install"):
            deposed.append(actor)
            return world.depose(actor)
        if deposed and world.committed() == 5:
            scheduler.step(deposed[0])
            world.turn = scheduler.step
            world.stop_roles()
            return world.submit(world.lose_zookeeper())
        scheduler.step(actor)

    world.turn = turn
    return world.run() and "restored" in world.seen


def test_without_a_name_for_each_commit_a_late_copy_takes_the_job_back():
    edits = 'f"-{iteration}-{secrets.token_hex(4)}"', '""', "if outdated := ", "if False and "
    with Cut(snapshots.commit_to_file, *edits).applied(), pytest.raises(ViolationError) as caught:
        outlasts_a_late_copy()
    assert caught.value.violation is Violation.LOST_PROGRESS
    assert outlasts_a_late_copy()
