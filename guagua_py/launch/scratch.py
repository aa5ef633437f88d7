"""Keeps a job's files on this machine: its scratch folders, and a note by which `clean` finds it.

A note is locked while its job runs, and stays afterwards only if the job left a checkpoint.
"""

import fcntl
import getpass
import glob
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from guagua_py.config import Settings
from guagua_py.coordination.protocol.files import JobFiles, local_folder
from guagua_py.errors import GuaguaError, InputError, file_error
from guagua_py.keys import FRAMEWORK_KEYS
from guagua_py.storage import Storage


def new_scratch(scratch_dir: str | None, app_id: str) -> Path:
    with _parent(scratch_dir) as parent:
        return Path(tempfile.mkdtemp(prefix=f"guagua-{app_id}-", dir=parent))


def lasting_scratch(scratch_dir: str | None, app_id: str, role: str) -> Path:
    """Returns the same folder each time, for a role that some other scheduler restarts."""
    with _parent(scratch_dir) as parent:
        folder = parent / f"guagua-{app_id}-{getpass.getuser()}.{role}"
        folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise InputError(f"{folder} belongs to another user. Set guagua.scratch.dir.")
    return folder


@contextmanager
def temporary_folder() -> Iterator[str]:
    """Yields a private local folder, which `clean` finds if this process is killed."""
    folder = tempfile.TemporaryDirectory(prefix="guagua-")
    with Storage(Settings(FRAMEWORK_KEYS, [])).holding(folder.name), folder:
        yield folder.name


def remove_scratch(scratch_dir: str | None, app_id: str) -> None:
    prefix = f"guagua-{glob.escape(app_id)}"
    with _parent(scratch_dir) as parent:
        for pattern in (f"{prefix}-{getpass.getuser()}.*", f"{prefix}-????????"):
            for folder in parent.glob(pattern):
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _parent(scratch_dir: str | None) -> Iterator[Path]:
    folder = Path(scratch_dir or tempfile.gettempdir())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        message = f"Cannot use guagua.scratch.dir={folder}: {error.strerror}."
        raise file_error(error, message) from error


@contextmanager
def registered(files: JobFiles, servers: str | None, storage: Storage) -> Iterator[None]:
    """Holds the job's note for the block. A note that cannot be written fails no job.

    `servers` is None if they end with the job.
    """
    note = _note(files)
    content = json.dumps({"output": files.absolute_output, "id": files.app_id, "servers": servers})
    with ExitStack() as stack:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            note.write_text(content)
            fcntl.flock(stack.enter_context(note.open()), fcntl.LOCK_SH | fcntl.LOCK_NB)
        try:
            yield
        finally:
            with suppress(OSError, GuaguaError):
                note.write_text(content)  # Another role may have removed it.
                forget_unless_saved(files, storage)


def registered_jobs() -> dict[JobFiles, str | None]:
    """Returns each noted job with its servers."""
    jobs = {}
    for note in sorted(local_folder().glob("*.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):  # A full disk may have cut it.
            content = json.loads(note.read_text())
            jobs[JobFiles(content["output"], content["id"])] = content["servers"]
    return jobs


def discard_staged_by_dead_jobs(files: JobFiles, storage: Storage) -> None:
    """Deletes what earlier runs, under other ids, began to write for the same output."""
    for other in registered_jobs():
        is_earlier = other.output == files.absolute_output and other.app_id != files.app_id
        if is_earlier and not is_running_here(other.app_id):
            with suppress(GuaguaError):
                for path in other.staged(storage):
                    storage.delete(path)


def is_running_here(app_id: str) -> bool:
    """Tells whether any job of this id runs, whatever its output, since caches are named by id."""
    for path in local_folder().glob(f"{glob.escape(app_id)}.????????.json"):
        try:
            with path.open() as note:
                fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            continue
    return False


def forget_unless_saved(files: JobFiles, storage: Storage) -> None:
    if not files.saved(storage):
        with suppress(OSError):
            _note(files).unlink()


def _note(files: JobFiles) -> Path:
    return Path(files.spare).with_suffix(".json")
