"""Opens a job's znodes before its roles run, and removes them afterwards."""

import logging

from guagua_py.api import Plan
from guagua_py.coordination.protocol.effects import Now, Procedure, Wait, call, retry
from guagua_py.coordination.protocol.files import discard_versions
from guagua_py.coordination.protocol.job import Job, JobPlan
from guagua_py.coordination.protocol.lease import (
    SUBMITTER,
    FencedError,
    Lease,
    lease_holders,
    read_signals,
)
from guagua_py.coordination.protocol.ownership import claim, discard_key, enter
from guagua_py.coordination.protocol.snapshots import (
    Snapshot,
    commit_to_file,
    discard_staged,
    latest_iteration,
    plan_of,
    prepare_step,
    read_saved,
)
from guagua_py.coordination.protocol.znodes import (
    Znodes,
    commit_in_order,
    ensure,
    prepare_removal,
    prepare_write,
    read_payloads,
)
from guagua_py.coordination.store import Create, Delete
from guagua_py.wire import unpack

log = logging.getLogger("guagua")


def read_job_plan(znodes: Znodes) -> Procedure[JobPlan | None]:
    (payload,) = yield from read_payloads([znodes.plan])
    return None if payload is None else JobPlan.from_bytes(payload, f"the znode {znodes.plan.node}")


def join_job(job: Job, plan: Plan | None = None) -> Procedure[Plan | None]:
    """Returns the plan in ZooKeeper if there is one, and refuses that of a different job."""

    def attempt() -> Procedure[Plan | None]:
        may_exist = yield from enter(job, may_create=False)
        if not may_exist or not (job_plan := (yield from read_job_plan(job.znodes))):
            return None
        job.resume(job_plan)
        job_plan.require_same(job, plan, "its znodes", "remove them with `guagua-nn clean`")
        yield from claim(job)
        return job_plan.plan

    return retry(attempt)


def open_job(job: Job, plan: Plan, lease: Lease) -> Procedure[Plan]:
    """Finds the job in ZooKeeper, or restores it from its checkpoint, or creates it."""

    def attempt() -> Procedure[Plan]:
        if not (yield from join_job(job, plan)):
            yield from _read_checkpoint(job, plan)  # Now, so that a refusal leaves no znode.
            yield from enter(job, may_create=True)
            yield from claim(job)
        yield from ensure(job.znodes.leases, job_too=True)
        yield from lease.take()
        return (yield from join_job(job, plan)) or (yield from _create(job, plan, lease))

    return retry(attempt)


def _read_checkpoint(job: Job, plan: Plan) -> Procedure[tuple[Snapshot, Plan] | None]:
    """Returns the latest iteration that a file holds, unless the file is another job's."""
    found = []
    for path, snapshot in (yield from call(read_saved, job.files, job.storage)).items():
        saved = yield from call(plan_of, job, snapshot, path)
        job.resume(saved)
        saved.require_same(job, plan, path, "delete that file")
        found.append((snapshot, saved.plan))
    return max(found, key=lambda one: one[0].iteration, default=None)


def _create(job: Job, plan: Plan, lease: Lease) -> Procedure[Plan]:
    znodes = job.znodes
    if saved := (yield from _read_checkpoint(job, plan)):
        snapshot, plan = saved  # Its splits stay.
        yield from _restore(job, snapshot, lease)
    job_plan = JobPlan(job.settings.decisive(), plan, job.files.absolute_output)
    for folder in (znodes.states, znodes.signals, znodes.workers if saved else znodes.round(0)):
        yield from ensure(folder)
    # The plan comes last: roles start once it exists.
    yield from lease.commit((yield from prepare_write(znodes.plan, job_plan.to_bytes())))
    return job_plan.plan


def _restore(job: Job, snapshot: Snapshot, lease: Lease) -> Procedure[None]:
    znodes = job.znodes
    folders = [znodes.masters, znodes.states, znodes.workers]
    leftovers = yield from prepare_removal(
        [*folders, znodes.constants.node, znodes.constants.chunks]
    )
    yield from lease.commit([*leftovers, *map(Create, folders)])
    if job.application.is_asynchronous:  # Workers may push before a master has started.
        yield from ensure(znodes.pushes)
    yield from lease.commit((yield from prepare_write(znodes.constants, snapshot.constants)))
    figures, state = unpack(snapshot.state)
    if job.goes_direct(snapshot.result, state, figures):
        yield from commit_to_file(job, lease, snapshot, is_last=False)
    else:
        step = yield from prepare_step(znodes, snapshot.iteration, snapshot.result, snapshot.state)
        yield from lease.commit(step)


def reset_job(job: Job, lease: Lease) -> Procedure[None]:
    """Waits for the roles of an earlier run to expire, and deletes that run's signals."""

    def attempt() -> Procedure[None]:
        yield from lease.take()
        deadline = (yield Now()) + lease.expiry
        while others := sorted(
            (yield from lease_holders(job.znodes, watch=True)).keys() - {SUBMITTER}
        ):
            if (left := deadline - (yield Now())) <= 0:
                raise FencedError(f"Job {job.app_id} is already running: its {others[0]} is alive.")
            yield Wait(left)
        yield from lease.commit((yield from prepare_signal_removal(job.znodes)))
        # This run may have other workers than the last.
        yield from lease.commit((yield from prepare_removal([job.znodes.roster])))
        if iteration := (yield from latest_iteration(job.znodes)):
            yield from call(log.info, "Resuming after iteration %d.", iteration)

    return retry(attempt)


def prepare_signal_removal(znodes: Znodes) -> Procedure[list[Delete]]:
    return [Delete(znodes.signal(name)) for name in (yield from read_signals(znodes))]


def close_job(job: Job) -> Procedure[None]:
    if job.options.removes_znodes:
        yield from remove_znodes(job.znodes)
        yield from call(discard_versions, job.storage, job.files.commit)
        yield from discard_key(job)
        yield from call(job.files.discard_shared, job.storage)
    yield from discard_staged(job, None)


def remove_znodes(znodes: Znodes) -> Procedure[None]:
    def attempt() -> Procedure[None]:
        # The plan and the signals go first, so that no role takes the remains for a job.
        first = yield from prepare_removal([znodes.plan.node, znodes.signals])
        rest = yield from prepare_removal([znodes.job])
        # The owner's note goes last, so that `clean` can finish an interrupted removal.
        last = Delete(znodes.owner), Delete(znodes.job)
        yield from commit_in_order(sorted(dict.fromkeys(first + rest), key=last.__contains__))

    return retry(attempt)
