"""Each safeguard is cut out of the production code in turn, and the simulator must notice."""

import contextlib
import inspect
import textwrap
from types import CodeType

import pytest

from guagua_py.coordination.direct import tree
from guagua_py.coordination.direct.hub import Hub
from guagua_py.coordination.direct.master import DirectRounds
from guagua_py.coordination.direct.worker import _DirectWorker
from guagua_py.coordination.protocol import lifecycle, outputs, snapshots
from guagua_py.coordination.protocol.lease import Lease
from guagua_py.coordination.protocol.master import MasterRole
from guagua_py.coordination.protocol.roster import Roster
from guagua_py.coordination.protocol.rounds import ZnodeRounds
from guagua_py.launch import teardown
from tests.support.simulator import simulate
from tests.support.simulator.applications import Asynchronous, Elastic, Lenient, Star, Tree
from tests.support.simulator.violations import Violation, ViolationError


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
        (code,) = (one for one in module.co_consts if isinstance(one, CodeType))
        whole, self.function.__code__ = self.function.__code__, code
        try:
            yield
        finally:
            self.function.__code__ = whole


# Each has a cut, a scenario, its violation, and a seed from which one is soon found.
SAFEGUARDS = {
    "every write checks the lease": (
        Cut(Lease.commit, "in self._proofs", "in self._proofs[1:]"),
        (Star, "zookeeper", Violation.WRONG_FILES, 323),
    ),
    "a writer proves its lease before it renames": (
        Cut(outputs.publish_file, "yield from lease.commit([])", "pass"),
        (Star, "zookeeper", Violation.WRONG_FILES, 708),
    ),
    "a successor deletes staged files": (
        Cut(outputs.discard_staged, "for path in staged", "for path in ()"),
        (Star, "zookeeper", Violation.WRONG_FILES, 492),
    ),
    "a successor deletes what is half written": (
        Cut(MasterRole._resume, "yield from sweep(znodes, self.lease, self.iteration)", "pass"),
        (Star, "zookeeper", Violation.NEEDLESS_FAILURE, 28),
    ),
    "a worker's writes check the roster": (
        Cut(Lease.commit, "in self._proofs", "in self._proofs[:1]"),
        (Elastic, "zookeeper", Violation.OTHER_MODEL, 92),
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
        Cut(MasterRole._checkpoint_if_due, "except WriteError", "except ()"),
        (Elastic, "zookeeper", Violation.NEEDLESS_FAILURE, 14),
    ),
    "a job that could not write keeps its znodes": (
        Cut(teardown._end, "if store_lasts and (", "if False and ("),
        (Star, "zookeeper", Violation.LOST_PROGRESS, 1),
    ),
    "a rerun takes the newer of the two files": (
        Cut(lifecycle._read_checkpoint, "return max(", "return min("),
        (Elastic, "direct", Violation.LOST_PROGRESS, 29),
    ),
    "the commit file is written before its znode": (
        Cut(
            snapshots.commit_to_file,
            "yield from publish_file(",
            "writing = publish_file(",
            "yield from sweep(",
            "yield from writing; yield from sweep(",
        ),
        (Star, "direct", Violation.LOST_PROGRESS, 19),
    ),
    "a result needs the awaited ticket": (
        Cut(Hub.take, " and message.ticket == ticket", ""),
        (Tree, "direct", Violation.OTHER_MODEL, 0),
    ),
    "a ticket admits one result": (
        Cut(Hub._give, "next(self._tickets)", "1"),
        (Asynchronous, "direct", Violation.APPLIED_TWICE, 238),
    ),
    "a straggler's result is dropped": (
        Cut(Hub.take, "self._role.job.takes_pushes(task.iteration)", "True"),
        (Lenient, "direct", Violation.WRONG_BASE, 5),
    ),
    "a lost task or result is asked for again": (
        Cut(_DirectWorker._take, "message.ticket not in (0, self._ticket)", "False"),
        (Star, "direct", Violation.STALL, 5),
    ),
    "a worker follows a parent that comes back on the same port": (
        Cut(_DirectWorker._look, "advert != self._advert", "self._advert is None"),
        (Star, "direct", Violation.NEEDLESS_FAILURE, 0),
    ),
    "the link's key depends on the roster": (
        Cut(tree.open_link, " + role.roster.node", ""),
        (Elastic, "direct", Violation.OTHER_MODEL, 501),
    ),
    "the master heeds complaints": (
        Cut(DirectRounds.collect, "yield from hub.require_contact(quorum.present)", "pass"),
        (Star, "direct", Violation.UNREPORTED_BLOCK, 4),
    ),
    "a worker heeds its children's complaints": (
        Cut(
            _DirectWorker._check_deadlines,
            "yield from self._hub.require_contact(self._quorum.present)",
            "pass",
        ),
        (Tree, "direct", Violation.UNREPORTED_BLOCK, 72),
    ),
    "a worker withdraws its complaint before it computes": (
        Cut(_DirectWorker._take, "yield from self._complain(False)", "pass"),
        (Star, "direct", Violation.NEEDLESS_FAILURE, 42),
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


def test_a_master_resumes_at_a_direct_commit_whose_state_has_chunks():
    assert violation_of(Lenient, "direct", 1309) is None
