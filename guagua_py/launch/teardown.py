"""Clears up after a job, however it ended, and keeps the progress of one that can resume."""

import copy
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from guagua_py.coordination.protocol.driver import drive
from guagua_py.coordination.protocol.effects import Procedure, call, retry
from guagua_py.coordination.protocol.files import discard_versions
from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.protocol.lifecycle import close_job, prepare_signal_removal
from guagua_py.coordination.protocol.snapshots import Snapshot, read_snapshot, store_plan
from guagua_py.coordination.protocol.znodes import commit_in_order
from guagua_py.coordination.store import Store
from guagua_py.errors import GuaguaError, WriteError, is_resumable
from guagua_py.launch.interrupts import uninterrupted
from guagua_py.storage import Storage

log = logging.getLogger("guagua")


def tear_down(
    job: Job,
    store: Store,
    error: BaseException | None,
    store_lasts: bool = True,
    stop_roles: Callable[[], None] = lambda: None,
) -> None:
    """Stops the roles, saves the progress if `error` allows a resume, and removes the rest.

    `store_lasts` tells whether the store outlives the job. A failure here is only a warning,
    since the user must see the job's own outcome.
    """
    storage = Storage(job.settings)  # The user is waiting, so no long retries.
    storage.audience = job.storage.audience
    job = copy.copy(job)
    job.storage = storage
    with uninterrupted():
        stop_roles()
        try:
            ending = retry(lambda: _end(job, error, store_lasts))
            drive(ending, store, job.options.zookeeper.connect_timeout)
        except GuaguaError as failure:
            log.warning("The clean-up is incomplete; run `guagua-nn clean` later. %s", failure)
            if is_resumable(error):
                log.info("To resume instead, add -D guagua.app.id=%s", job.app_id)


def _end(job: Job, error: BaseException | None, store_lasts: bool) -> Procedure[None]:
    is_unwritten = isinstance(error, WriteError)
    must_save = is_unwritten or (is_resumable(error) and job.options.checkpoint_interval)
    snapshot = (yield from read_snapshot(job)) if must_save else None
    if snapshot and snapshot.iteration > 1:
        with suppress(WriteError):  # The checkpoint then holds the plan itself.
            job_plan = yield from store_plan(job, None, snapshot.job_plan)
            snapshot = replace(snapshot, job_plan=job_plan)
        place = yield from call(_save, job, snapshot, store_lasts)
        if store_lasts and (is_unwritten or place != job.files.checkpoint):
            # A rerun must not take this run's failure for its own.
            return (yield from commit_in_order((yield from prepare_signal_removal(job.znodes))))
        if snapshot.is_direct and place != job.files.checkpoint:
            return None
    yield from close_job(job)
    if not store_lasts:
        yield from call(discard_versions, job.storage, job.files.commit)
    if error is None and job.files.spare in (yield from call(job.files.saved, job.storage)):
        yield from call(job.storage.delete, job.files.spare)
    if error is None or not store_lasts:
        yield from call(job.files.discard_shared, job.storage)


def _save(job: Job, snapshot: Snapshot, store_lasts: bool) -> str | None:
    """Saves the snapshot in the first place that can hold it, and returns that place."""
    if _write(job, job.files.checkpoint, snapshot):
        place = job.files.checkpoint
    elif snapshot.is_direct:
        place = f"{job.files.commit}-*"
    elif store_lasts:
        place = "ZooKeeper"
    elif _write(job, job.files.spare, snapshot):
        place = job.files.spare
    else:
        log.warning("The iterations since the last checkpoint are lost: no disk can hold them.")
        return None
    message = "Iteration %d is saved in %s. To resume, add -D guagua.app.id=%s"
    log.info(message, snapshot.iteration, place, job.app_id)
    return place


def _write(job: Job, path: str, snapshot: Snapshot) -> bool:
    try:
        job.storage.replace(path, snapshot.to_bytes())
    except GuaguaError as error:
        log.warning("No checkpoint was written: %s", error)
        return False
    return True
