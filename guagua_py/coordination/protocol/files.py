"""Names the files that a job keeps besides its output."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path

from guagua_py.storage import Storage, hidden_sibling
from guagua_py.storage.paths import OBJECT_SCHEMES, absolute, cache_folder, locate

VERSION = "(?:-[0-9a-f-]+)?"
"""This follows the name of a file that is never replaced, since each content has its own name."""


def local_folder() -> Path:
    return cache_folder() / "jobs"


@dataclass(frozen=True)
class JobFiles:
    output: str
    app_id: str

    @property
    def checkpoint(self) -> str:
        return hidden_sibling(self.output, f"{self.app_id}.checkpoint")

    @property
    def commit(self) -> str:
        """Each version of this file holds a commit of a job that uses the direct connection."""
        return hidden_sibling(self.output, f"{self.app_id}.commit")

    @property
    def plan(self) -> str:
        """A version of this file holds a large plan, which commits and checkpoints then name."""
        return hidden_sibling(self.output, f"{self.app_id}.plan")

    @property
    def key(self) -> str:
        """This private file holds the key to the job's znodes for as long as they exist."""
        return hidden_sibling(self.output, f"{self.app_id}.key")

    def key_with(self, digest: str) -> str:
        """An object store cannot let the first writer win, so there each key has its own file."""
        return self.key + f"-{digest[:12]}" * (locate(self.output).scheme in OBJECT_SCHEMES)

    @property
    def shared(self) -> str:
        """The roles hand each other files here, which last as long as the job can go on."""
        return hidden_sibling(self.absolute_output, f"{self.app_id}.shared")

    def discard_shared(self, storage: Storage) -> None:
        """Deletes what a commit or a checkpoint needs besides itself, unless one is left."""
        if not self.saved(storage):
            discard_versions(storage, self.plan)
            if storage.status(self.shared):
                storage.delete_folder(self.shared)

    @property
    def absolute_output(self) -> str:
        """`inspect` and `clean` look for the job's files from other working directories."""
        return absolute(self.output)

    @property
    def spare(self) -> str:
        """This local file takes the checkpoint when the output's disk cannot."""
        key = zlib.crc32(os.fsencode(self.absolute_output))
        return str(local_folder() / f"{self.app_id}.{key:08x}.checkpoint")

    def saved(self, storage: Storage) -> list[str]:
        """Returns the existing files from which the job can resume without its znodes."""
        beside = [self.checkpoint] if storage.status(self.checkpoint) else []
        beside += storage.starting_with(self.commit, VERSION)
        return [*beside, self.spare] if os.path.isfile(self.spare) else beside

    def staged(self, storage: Storage) -> list[str]:
        """Returns the files that the job began to write and never renamed."""
        targets = self.output, self.checkpoint, self.commit, self.plan
        return [path for target in targets for path in storage.staged(target, self.app_id)]


def discard_versions(storage: Storage, path: str) -> None:
    for version in storage.starting_with(path, VERSION):
        storage.delete(version)


def jobs_saved_beside(output: str, storage: Storage, keys_too: bool) -> list[JobFiles]:
    """Returns the jobs that have left a checkpoint, a commit file or a key beside `output`."""
    start, kinds = hidden_sibling(output, ""), "checkpoint|commit|plan|shared" + "|key" * keys_too
    paths = storage.starting_with(start, rf"\..+\.({kinds}){VERSION}")
    ids = {path[len(start) + 1 :].rpartition(".")[0] for path in paths}
    return [JobFiles(output, app_id) for app_id in sorted(ids)]
