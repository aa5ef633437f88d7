"""Outside CI a test that lacks a program is skipped, and the summary says what to install."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from guagua_py.storage.paths import cache_folder

NEEDS = "left out for lack of "
HEAVY = {
    "java",
    "javac",
    "mvn",
    "minio",
    "chromium",
    "qemu-aarch64",
    "aarch64-linux-gnu-gcc",
    "bochs",
}
"""These programs run services, browsers and emulators, so `--quick` does without them."""
_HIDDEN = set()


def unavailable(remedy):
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {remedy}")
    pytest.skip(NEEDS + remedy)


def require(program, remedy):
    if program in _HIDDEN:
        pytest.skip(f"--quick runs no {program}")
    return shutil.which(program) or unavailable(remedy)


def hide_heavy_programs(folder, monkeypatch):
    """Takes them off the path, so that not even a job's private ZooKeeper can start."""
    _HIDDEN.update(HEAVY)
    places = os.get_exec_path()
    for number, place in enumerate(map(Path, places)):
        if any(os.path.exists(place / program) for program in HEAVY):
            (rest := folder / str(number)).mkdir()
            for name in set(os.listdir(place)) - HEAVY:
                (rest / name).symlink_to(place.absolute() / name)
            places[number] = str(rest)
    monkeypatch.setenv("PATH", os.pathsep.join(places))
    monkeypatch.delenv("JAVA_HOME", raising=False)


def take_turns_at_maven(folder, monkeypatch):
    """Maven can damage its repository when two processes fetch the same file."""
    if (maven := shutil.which("mvn")) and (flock := shutil.which("flock")):
        command = shlex.join([flock, str((cache_folder() / "jars").resolve()), maven])
        (folder / "mvn").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "mvn").chmod(0o755)
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def use_cache_in(folder, monkeypatch):
    """Switches to an empty cache that shares only the jars, and returns it."""
    (jars := cache_folder() / "jars").mkdir(parents=True, exist_ok=True)
    (cache := folder / "guagua-py").mkdir(parents=True)
    (cache / "jars").symlink_to(jars)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return cache
