"""Stores the drafts with which a master asks for further passes of iteration 1.

Each draft has a folder of its own for the workers' answers, so no pass can see those of another.
"""

from guagua_py.coordination.protocol.effects import Procedure, Read
from guagua_py.coordination.protocol.job import decode_json, encode_json
from guagua_py.coordination.protocol.lease import Lease
from guagua_py.coordination.protocol.znodes import (
    Znodes,
    ensure,
    numbered,
    prepare_write,
    read_payloads,
)
from guagua_py.coordination.store import Children, ConflictError
from guagua_py.wire import Json


def post_draft(znodes: Znodes, lease: Lease, number: int, constants: Json) -> Procedure[None]:
    yield from ensure(znodes.answers(number))
    changes = yield from prepare_write(znodes.draft(number), encode_json(constants))
    yield from lease.commit(changes)


def latest_draft(znodes: Znodes) -> Procedure[int]:
    """Drafts count from 1, so 0 stands for the first pass."""
    (names,) = yield Read([Children(znodes.drafts)])
    return max(numbered(names), default=0)


def read_draft(znodes: Znodes, number: int) -> Procedure[Json | None]:
    if not number:
        return None
    (payload,) = yield from read_payloads([znodes.draft(number)])
    if payload is None:
        raise ConflictError("iteration 1 is over")
    return decode_json(znodes.draft(number).node, payload)
