"""Keeps the master's latest iteration on its own machine, between two commits to HDFS.

Such a commit takes up to half a second, so they lie seconds apart. A master that restarts on the
same machine need not replay those. Nothing depends on the copy: without it, the commit serves.
"""

from contextlib import suppress
from dataclasses import replace

from guagua_py.coordination.protocol.effects import Procedure, call
from guagua_py.coordination.protocol.job import Snapshot
from guagua_py.coordination.protocol.role import Role
from guagua_py.coordination.protocol.snapshots import read_snapshot_file
from guagua_py.errors import GuaguaError
from guagua_py.storage.paths import locate


def wants_copy(role: Role) -> bool:
    return bool(locate(role.job.files.commit).system)


def write_copy(role: Role, snapshot: Snapshot) -> Procedure[None]:
    with suppress(GuaguaError):
        yield from call(role.job.storage.replace, _path(role), snapshot.to_bytes())


def later_copy(role: Role, committed: Snapshot) -> Procedure[Snapshot | None]:
    """Returns the copy if it is whole, of this very job, and further on than the commit."""
    with suppress(GuaguaError):
        copy = yield from call(read_snapshot_file, role.job.storage, _path(role))
        if copy.job_plan == committed.job_plan and copy.iteration > committed.iteration:
            return replace(copy, is_direct=True)
    return None


def _path(role: Role) -> str:
    return str(role.scratch / "latest-iteration")
