"""Runs one role under any scheduler. The first role to arrive plans, and the last clears up."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

from guagua_py.api import Application, Listener, Plan
from guagua_py.config import Settings
from guagua_py.coordination.protocol.effects import Procedure, call, drive, retry
from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.protocol.lease import (
    DONE,
    FAILURE,
    SUBMITTER,
    Lease,
    lease_holders,
    read_failure,
    read_signals,
)
from guagua_py.coordination.protocol.lifecycle import join_job, open_job
from guagua_py.coordination.protocol.ownership import discard_key
from guagua_py.coordination.protocol.role import Role
from guagua_py.coordination.protocol.roster import read_roster
from guagua_py.coordination.store import ConflictError, OutageError, Store
from guagua_py.errors import GuaguaError, InputError, MachineError
from guagua_py.keys import MAX_WORKERS
from guagua_py.launch.interrupts import let_ctrl_c_end_waits
from guagua_py.launch.roles import make_role, session
from guagua_py.launch.scratch import lasting_scratch, registered
from guagua_py.launch.submit import announcer, tear_down
from guagua_py.storage import Storage


def run_role(
    kind: type[Application[Any]],
    settings: Settings,
    worker: int | None = None,
    listeners: Sequence[Listener] = (),
) -> str:
    """Runs a master or, with a number, a worker. Returns the path of the job's output."""
    servers = settings.required("zk.servers")
    job = Job(kind(settings), Storage(settings, patient=True))
    job.is_standalone = True
    most = MAX_WORKERS if job.application.is_elastic else job.worker_count
    if worker is not None and not 1 <= worker <= most:
        raise InputError(f"--id is {worker}, but the workers count from 1 to {most}.")
    name = "master-1" if worker is None else f"worker-{worker}"
    # A worker leaves before the commit file goes, so its note would stay on every machine.
    note = registered(job.files, servers, Storage(settings)) if worker is None else nullcontext()
    with session(settings) as store, note:
        plan = drive(_enter(job, is_master=worker is None), store, job.outage_patience)
        let_ctrl_c_end_waits()
        for listener in listeners:
            listener.on_start(job.app_id, servers)
        scratch = lasting_scratch(job.options.scratch_dir, job.app_id, name)
        role = make_role(job, plan, name, 0, scratch, announcer(job, store, listeners))
        try:
            drive(role.run(), store, job.outage_patience)
        except KeyboardInterrupt:
            if role.lease.was_taken:
                with suppress(ConflictError, OutageError, GuaguaError):
                    drive(_interrupt(role), store, 1)
            raise
        finally:
            if role.lease.was_taken or worker is None:  # A duplicate shares the holder's folder.
                shutil.rmtree(scratch, ignore_errors=True)
            _depart(role, store)
    # A standby cannot tell from znodes that are gone whether the job succeeded.
    if worker is None and not job.storage.status(job.files.output):
        raise GuaguaError(f"Job {job.app_id} has ended without writing {job.files.output}.")
    return job.files.output


def _enter(job: Job, is_master: bool) -> Procedure[Plan]:
    """Returns the job's plan. Workers trust one that they find, so that few list the input."""
    if not is_master and (found := (yield from join_job(job))):
        return found
    plan = yield from call(job.application.plan)
    if is_master:
        yield from call(Storage(job.settings).require_writable, job.files.output)
    if found := (yield from join_job(job, plan)):
        return found
    lease = Lease(job, SUBMITTER)
    plan = yield from open_job(job, plan, lease)
    yield from retry(lease.leave)
    return plan


def _interrupt(role: Role) -> Procedure[None]:
    """Fails the job, unless it is under way and other workers can take this one's lanes."""
    if role.lease.role.startswith("master") or not (yield from read_roster(role.job.znodes)):
        yield from role.report(MachineError(f"{role.lease.role} was interrupted."))


def _depart(role: Role, store: Store) -> None:
    """Gives up the lease, and clears up if the job is done, or has failed and has no role left."""
    job = role.job

    def leave() -> Procedure[tuple[bool, GuaguaError | None]]:
        yield from role.lease.leave()
        yield from discard_key(job)
        signals = yield from read_signals(job.znodes)
        if DONE in signals or FAILURE not in signals or (yield from lease_holders(job.znodes)):
            return DONE in signals, None
        return True, (yield from read_failure(job.znodes))

    with suppress(GuaguaError):
        is_over, failure = drive(retry(leave), store, job.options.zookeeper.connect_timeout)
        if is_over:
            with registered(job.files, job.options.zookeeper.servers, Storage(job.settings)):
                tear_down(job, store, failure)
