"""Removes what dead jobs left: znodes, half-written files, caches and, on request, checkpoints."""

import time
from functools import partial

from guagua_py.config import Settings, read_options
from guagua_py.coordination.admin import list_jobs
from guagua_py.coordination.protocol.effects import Procedure, Read, drive, retry
from guagua_py.coordination.protocol.files import JobFiles, discard_versions, jobs_saved_beside
from guagua_py.coordination.protocol.job import JobOptions
from guagua_py.coordination.protocol.lease import lease_holders
from guagua_py.coordination.protocol.lifecycle import read_job_plan, remove_znodes
from guagua_py.coordination.protocol.ownership import log_in
from guagua_py.coordination.protocol.znodes import Znodes
from guagua_py.coordination.store import Get, Store
from guagua_py.coordination.store.credentials import private_servers
from guagua_py.errors import DeniedError, FormatError, GuaguaError, InputError
from guagua_py.launch.roles import session
from guagua_py.launch.scratch import (
    forget_unless_saved,
    is_running_here,
    registered_jobs,
    remove_scratch,
)
from guagua_py.storage import Storage

# A role that another scheduler starts holds no lease for a moment after it has made the job.
_SECOND_LOOK_SECONDS = 2


def clean(
    settings: Settings, app_id: str | None, output: str | None, checkpoints: bool
) -> list[tuple[str, str]]:
    """Returns each job and what became of it.

    Jobs are found in `zk.servers` if that is set, in this user's registry, and beside `output`.
    """
    options = read_options(JobOptions, settings)
    storage = Storage(settings)
    servers = options.zookeeper.servers
    outcomes = []
    if servers:
        with session(settings) as store:
            patience = options.zookeeper.connect_timeout
            for name, obstacle in _obstacles(store, storage, patience, app_id):
                if obstacle:
                    outcomes.append((name, f"kept: {obstacle}"))
                    continue
                key = drive(retry(partial(log_in, name, storage)), store, patience)
                found = drive(retry(partial(_output, Znodes(name))), store, patience)
                drive(remove_znodes(Znodes(name)), store, patience)
                if key:
                    discard_versions(storage, key.files.key)
                remove_scratch(options.scratch_dir, name)
                if found:
                    discard_versions(storage, JobFiles(found, name).commit)
                kept = _remove_files(JobFiles(found, name), storage, checkpoints) if found else ""
                outcomes.append((name, f"removed{kept}"))

    in_zookeeper = {name for name, _ in outcomes}
    lasting = None if servers in private_servers() else servers
    orphans = [files for files, used in registered_jobs().items() if used == lasting]
    orphans += jobs_saved_beside(output, storage, keys_too=bool(lasting)) if output else []
    for files in {files.spare: files for files in orphans}.values():
        if files.app_id in in_zookeeper or app_id not in (None, files.app_id):
            continue
        if is_running_here(files.app_id):
            outcomes.append((files.app_id, "kept: it is running"))
            continue
        remove_scratch(options.scratch_dir, files.app_id)
        try:
            if lasting:  # Otherwise the znodes that the key opens may still exist.
                discard_versions(storage, files.key)
            outcomes.append((files.app_id, f"removed{_remove_files(files, storage, checkpoints)}"))
        except GuaguaError as error:
            if app_id:
                raise
            outcomes.append((files.app_id, f"kept: {error}"))
    if app_id and not outcomes:
        raise InputError(
            f"There is no job {app_id}: neither znodes nor a checkpoint were found. "
            "Give the ZooKeeper or the output path that it used."
        )
    return outcomes if app_id else outcomes + _remove_temporary(storage, output)


def _remove_temporary(storage: Storage, output: str | None) -> list[tuple[str, str]]:
    """Deletes the staged files and working folders of interrupted commands."""
    outcomes = []
    for path in storage.noted() + (storage.staged(output, "") if output else []):
        try:
            outcomes += [(path, "removed")] if storage.discard(path) else []
        except GuaguaError as error:
            outcomes.append((path, f"kept: {error}"))
    return outcomes


def _remove_files(files: JobFiles, storage: Storage, checkpoints: bool) -> str:
    """Deletes the job's files, and returns the words that name each checkpoint that is kept."""
    for path in files.staged(storage) + (files.saved(storage) if checkpoints else []):
        storage.delete(path)
    files.discard_shared(storage)
    forget_unless_saved(files, storage)
    return "".join(f"; its checkpoint {path} is kept" for path in files.saved(storage))


def _obstacles(
    store: Store, storage: Storage, patience: float, app_id: str | None
) -> list[tuple[str, str | None]]:
    """Returns each job in ZooKeeper with the reason, if any, why it must be kept."""

    def obstacle(name: str) -> str | None:
        if is_running_here(name):  # It may have resumed on other servers.
            return "it is running"
        try:
            return drive(retry(lambda: _obstacle(name, storage, bool(app_id))), store, patience)
        except DeniedError:
            return "it belongs to another user or secret"
        except FormatError as error:
            return str(error)

    jobs = [name for name in drive(list_jobs(), store, patience) if app_id in (None, name)]
    first_look = {name: obstacle(name) for name in jobs}
    if None in first_look.values():
        time.sleep(_SECOND_LOOK_SECONDS)
    return [(name, first_look[name] or obstacle(name)) for name in jobs]


def _obstacle(app_id: str, storage: Storage, named: bool) -> Procedure[str | None]:
    if (yield from lease_holders(znodes := Znodes(app_id))):
        return "it is running"
    yield from log_in(app_id, storage)
    (ours,) = yield Read([Get(znodes.leases)])
    return None if ours or named else "Java's roles show no sign of life; name it to remove it"


def _output(znodes: Znodes) -> Procedure[str | None]:
    try:
        job_plan = yield from read_job_plan(znodes)
    except FormatError:
        return None
    return job_plan.output if job_plan else None
