"""Stores the further passes that a master asks for in iteration 1.

Each pass has a folder of its own for the workers' answers, so it cannot see those of another.
"""

from guagua_py.coordination.protocol.effects import Procedure, Read
from guagua_py.coordination.protocol.lease import Lease
from guagua_py.coordination.protocol.znodes import (
    Znodes,
    ensure,
    numbered,
    prepare_write,
    read_payloads,
)
from guagua_py.coordination.store import Children, ConflictError
from guagua_py.passes import AnyPass, Pass
from guagua_py.wire import parsing


def post_pass(znodes: Znodes, lease: Lease, number: int, step: AnyPass) -> Procedure[None]:
    yield from ensure(znodes.answers(number))
    changes = yield from prepare_write(znodes.further_pass(number), step.to_bytes())
    yield from lease.commit(changes)


def latest_pass(znodes: Znodes) -> Procedure[int]:
    """Further passes count from 1, so 0 stands for the first pass."""
    (names,) = yield Read([Children(znodes.passes)])
    return max(numbered(names), default=0)


def read_pass(znodes: Znodes, number: int) -> Procedure[AnyPass]:
    (payload,) = yield from read_payloads([slot := znodes.further_pass(number)])
    if payload is None:
        raise ConflictError("iteration 1 is over")
    with parsing(f"The znode {slot.node} is damaged"):
        return Pass.from_bytes(payload)
