"""Closes a job's znodes to all but its owner, who is whoever has the job's key.

The key is derived from one in the user's cache. A private copy beside the job's output takes it to
other machines. The `owner` znode says where that is, and has a digest by which to know the key.
"""

import hashlib
import hmac
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from guagua_py.coordination.protocol.effects import (
    Claim,
    Commit,
    LogIn,
    Now,
    Procedure,
    Read,
    Wait,
    call,
)
from guagua_py.coordination.protocol.files import JobFiles, discard_versions
from guagua_py.coordination.protocol.job import Job, JobKey, decode_json, encode_json
from guagua_py.coordination.protocol.znodes import ROOT, Znodes, ensure
from guagua_py.coordination.store import Children, ConflictError, Create, Get
from guagua_py.coordination.store.credentials import SECRET_VARIABLE, find_secret
from guagua_py.errors import DeniedError, GuaguaError
from guagua_py.keys import IN_MEMORY
from guagua_py.storage import Storage
from guagua_py.storage.paths import cache_folder, locate
from guagua_py.wire import parsing

KEY_VARIABLE = "GUAGUA_JOB_KEY"
"""Takes the key to Spark's tasks, which may run as another user."""

log = logging.getLogger("guagua")

_REMEDY = f"give every role and command the same user:password in {SECRET_VARIABLE}"


def enter(job: Job, may_create: bool) -> Procedure[bool]:
    """Gives the session the owner's rights, and tells whether it may go on to read the plan."""
    znodes, zookeeper = job.znodes, job.options.zookeeper
    if zookeeper.servers in (None, IN_MEMORY):
        return True
    (names,) = yield Read([Children(znodes.job)])
    paths = [f"{znodes.job}/{name}" for name in names or ()]
    if znodes.plan.node not in paths and not may_create:
        return False
    if znodes.owner in paths:
        if not (key := (yield from _find_key(job.app_id, job.storage, job.files.output))):
            raise ConflictError("the job is being removed")
    elif zookeeper.sasl_mechanism or (yield from call(find_secret, zookeeper)):
        return True
    else:
        key = yield from _new_key(job)
    yield LogIn(key.secret, partial(znodes.rights, for_java=job.application.admits_java))
    job.key = key
    if znodes.owner not in paths:
        note = encode_json({"output": key.files.output, "digest": _digest(key.secret)})
        root = [Create(znodes.job)] if names is None else []
        try:
            yield from ensure(ROOT, job_too=True)
            yield Commit([*root, Create(znodes.owner, note)])
        except DeniedError:  # Either these servers or another role have shut us out.
            if (yield Read([Get(znodes.owner)])) != [None]:
                raise ConflictError("another role has made the key") from None
            yield from call(discard_versions, job.storage, key.files.key)
            raise
    return True


def claim(job: Job) -> Procedure[None]:
    """Closes znodes that were there before. Anyone can make some, since `ROOT` is open."""
    if job.key and not job.application.admits_java:
        yield Claim(job.znodes.job)


def log_in(app_id: str, storage: Storage) -> Procedure[JobKey | None]:
    """Gives a command the owner's rights. Returns None if the job has no key."""
    if key := (yield from _find_key(app_id, storage)):
        yield LogIn(key.secret, Znodes(app_id).rights)
    return key


def discard_key(job: Job) -> Procedure[None]:
    """Deletes the key's file once the znodes are gone, whoever has removed them."""
    if job.key and (yield Read([Get(job.znodes.job)])) == [None]:
        yield from call(discard_versions, job.storage, job.key.files.key)


def _find_key(app_id: str, storage: Storage, output: str | None = None) -> Procedure[JobKey | None]:
    path = Znodes(app_id).owner
    (node,) = yield Read([Get(path)])
    if node is None:
        return None
    note = decode_json(path, node.data)
    with parsing(f"The znode {path} is damaged"):
        files, digest = JobFiles(str(note["output"]), app_id), str(note["digest"])
    # A role must not take its key from a server that a stranger has named.
    is_near = output is None or locate(output).system == locate(files.output).system
    holders = [files] * is_near + ([JobFiles(output, app_id)] if output else [])
    places = [holder.key_with(digest) for holder in holders]
    known = (secret for secret in _candidates(app_id, storage, places) if _digest(secret) == digest)
    if secret := (yield from call(next, known, None)):
        return JobKey(secret, files)
    raise DeniedError(
        f"Job {app_id} belongs to another user, or its key {files.key_with(digest)} cannot be "
        "read here. Use another guagua.app.id, put the output where every machine can read it, or "
        f"{_REMEDY}."
    )


def _candidates(app_id: str, storage: Storage, places: list[str]) -> Iterator[str]:
    yield os.environ.get(KEY_VARIABLE, "")
    with suppress(GuaguaError):
        yield _derived(app_id, storage.read_private(_user_key_file()))
    for place in places:
        with suppress(GuaguaError):
            yield storage.read_private(place)


def _new_key(job: Job) -> Procedure[JobKey]:
    """A standalone role that cannot write beside the output waits for one that can."""
    files = JobFiles(job.files.absolute_output, job.app_id)
    secret = _derived(job.app_id, (yield from call(_user_key, job.storage)))
    try:
        secret = yield from call(
            _share_key, job.files.key_with(_digest(secret)), secret, job.storage
        )
    except GuaguaError as error:
        if not job.is_standalone:
            yield from call(
                log.warning, "%s So no other machine can stop or resume the job.", error
            )
            return JobKey(secret, files)
        deadline = (yield Now()) + job.options.recovery_timeout
        while (yield Read([Get(job.znodes.owner)], watch=True)) == [None]:
            if (left := deadline - (yield Now())) <= 0:
                raise type(error)(f"{error} Mend that, or {_REMEDY}.") from error
            yield Wait(left)
        raise ConflictError("another role has made the key") from None
    return JobKey(secret, files)


def _share_key(path: str, ours: str, storage: Storage) -> str:
    """Returns the key that lies beside the output, which is that of the first role to get here."""
    storage.create_private(path, ours)
    try:
        return storage.read_private(path)
    except DeniedError:  # The mount has no modes, or someone else has put the file there.
        with suppress(GuaguaError):
            storage.delete(path)
        return ours


def _user_key(storage: Storage) -> str:
    fresh = secrets.token_hex(32)
    with suppress(GuaguaError):  # A user without a home has only the job's copy.
        storage.create_private(_user_key_file(), fresh)
        return storage.read_private(_user_key_file())
    return fresh


def _user_key_file() -> str:
    return str(cache_folder() / "key")


def _derived(app_id: str, users: str) -> str:
    return hmac.digest(users.encode(), app_id.encode(), "sha256").hex()


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
