"""Writes files so that a master that has lost its lease cannot replace them.

A file system cannot check a lease. So a writer stages its file, proves its lease, and renames, and
its successor first deletes whatever is staged. A deposed writer fails the proof or the rename.

An object store's rename is a copy, which may land after its source was deleted. That does no harm:
a commit has a name of its own, any checkpoint is sound, and every master writes the same model.
"""

from contextlib import suppress

from guagua_py.coordination.protocol.effects import Procedure, call
from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.protocol.lease import Lease
from guagua_py.errors import GuaguaError, WriteError


def publish_file(
    job: Job, lease: Lease | None, path: str, content: bytes, version: str = ""
) -> Procedure[None]:
    """Writes the file `path + version`. There is no lease once the job's roles are gone."""
    try:
        staged = yield from call(job.storage.stage, path, content, job.app_id)
        try:
            if lease:
                yield from lease.commit([])
            yield from call(job.storage.install, staged, path + version)
        except Exception:
            with suppress(GuaguaError):
                yield from call(job.storage.delete, staged)
            raise
    except GuaguaError as error:
        # The folder was writable when the job began, so the settings are not to blame.
        raise WriteError(
            f"{error} Once that is mended, resume the job with -D guagua.app.id={job.app_id}"
        ) from error


def discard_staged(job: Job, lease: Lease | None) -> Procedure[None]:
    staged = yield from call(job.files.staged, job.storage)
    if lease and staged:
        yield from lease.commit([])  # Otherwise these could be our own successor's files.
    for path in staged:
        yield from call(job.storage.delete, path)
