"""Folders for the workers' caches, readable by their owner alone."""

import getpass
import glob
import os
import tempfile
from pathlib import Path

from guagua_py.config import Settings
from guagua_py.errors import InputError


def new_scratch(settings: Settings) -> Path:
    return Path(tempfile.mkdtemp(prefix=f"guagua-{settings['app.id']}-", dir=_parent(settings)))


def lasting_scratch(settings: Settings, role: str) -> Path:
    """The same folder each time, for a role that some other scheduler restarts."""
    folder = _parent(settings) / f"guagua-{settings['app.id']}-{getpass.getuser()}.{role}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise InputError(f"{folder} belongs to another user. Set guagua.scratch.dir.")
    return folder


def leftover_scratch(settings: Settings, app_id: str) -> list[Path]:
    parent, app_id = _parent(settings), glob.escape(app_id)
    found = parent.glob(f"guagua-{app_id}-{getpass.getuser()}.*")
    return [*found, *parent.glob(f"guagua-{app_id}-????????")]


def _parent(settings: Settings) -> Path:
    folder = Path(settings["scratch.dir"] or tempfile.gettempdir())
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use guagua.scratch.dir={folder}: {error.strerror}.") from error
    return folder
