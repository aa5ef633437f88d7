"""Gives local files, HDFS and object stores one interface, with errors that name the path."""

import fcntl
import hashlib
import io
import json
import os
import re
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from guagua_py.config import Settings, read_options
from guagua_py.errors import BusyError, DeniedError, GuaguaError, InputError, file_error
from guagua_py.storage.audience import Audience
from guagua_py.storage.filesystem import INCOMPLETE, FileStatus, FileSystem, LocalFileSystem
from guagua_py.storage.hadoop_conf import TOKENS_VARIABLE, HdfsOptions, web_addresses
from guagua_py.storage.paths import (
    HDFS_SCHEMES,
    OBJECT_SCHEMES,
    Location,
    absolute,
    cache_folder,
    canonical,
    hidden_sibling,
    locate,
)
from guagua_py.storage.tokens import TOKENS

__all__ = ["Storage", "hidden_sibling"]

_STAGED = ".staged"
_NOTES = "temporary"
_MAX_PRIVATE_BYTES = 4096


class Storage:
    def __init__(self, settings: Settings, patient: bool = False) -> None:
        """If `patient`, as for a running job, calls wait out an outage instead of failing."""
        self.settings = settings
        """Spark's catalog, which knows where a table's files are, is reached with these too."""
        self._hdfs = read_options(HdfsOptions, settings)
        self._patience = self._hdfs.recovery_timeout if patient else 2
        self._systems: dict[str, FileSystem] = {"": LocalFileSystem()}
        self.audience = Audience.of_command
        """This limits who may read what is written. Without one, a new file is private."""

    def status(self, path: str) -> FileStatus | None:
        with self._system(path, "read") as system:
            return system.status(path)

    def children(self, path: str) -> list[FileStatus]:
        with self._system(path, "list") as system:
            return sorted(system.children(path), key=lambda child: child.path)

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        with self._system(path, "read") as system:
            stream = system.open(path)
        _note_input(path)
        with stream:
            yield stream

    def read(self, path: str, limit: int, is_input: bool = True) -> bytes:
        """`is_input` is false for a file of which nothing passes into an output, such as a key."""
        status = self.status(path)
        if status is None or status.is_folder:
            raise InputError(f"Cannot read {path}: there is no such file.")
        if status.size > limit:
            raise InputError(f"{path} has {status.size} bytes, over the limit of {limit}.")
        if is_input:
            _note_input(path)
        with self._system(path, "read") as system, system.open(path) as stream:
            return stream.read()

    def delete(self, path: str) -> None:
        with self._system(path, "delete") as system:
            system.delete(path)

    def make_private(self, folder: str) -> None:
        """Makes a folder that only this user can enter, unless it exists."""
        with self._system(folder, "make") as system:
            system.make_private(folder)
        if Audience.of_command:
            Audience.of_command.ignore(folder)

    def delete_folder(self, folder: str) -> None:
        for child in self.children(folder):
            (self.delete_folder if child.is_folder else self.delete)(child.path)
        self.delete(folder)

    def stage(self, path: str, content: bytes | BinaryIO, owner: str = "") -> str:
        """Writes what is to become `path` under a hidden name beside it, and returns that name."""
        with self._system(path, "write") as system:
            _write(system, staged := _staged_name(path, owner), content)
            self._share(system, staged, path)
        return staged

    def install(self, staged: str, path: str) -> None:
        with self._system(path, "write") as system:
            system.rename(staged, path)

    def staged(self, path: str, owner: str) -> list[str]:
        """Returns what `owner` staged for `path` and never installed."""
        return self.starting_with(hidden_sibling(path, owner), r"\.[0-9a-f]{12}" + _STAGED)

    def starting_with(self, start: str, rest: str) -> list[str]:
        """Returns the paths in one folder that are `start` and then match the pattern `rest`."""
        folder, _, prefix = start.rpartition("/")
        pattern = re.compile(re.escape(prefix) + rest)
        found = self.children(folder + "/") if self.status(folder + "/") else []
        return [f"{folder}/{child.name}" for child in found if pattern.fullmatch(child.name)]

    def replace(self, path: str, content: bytes | BinaryIO) -> None:
        """Writes `path` so that its readers see the old content or the new, never a part."""
        with self._staging(path, content) as (system, staged):
            self._share(system, staged, path)
            system.rename(staged, path)

    @contextmanager
    def new_folder(self, path: str) -> Iterator[str]:
        """Yields a hidden folder, which becomes `path` if the block succeeds, and is else deleted.

        Any process may `replace` parts in it. Names that start with a dot are working files, and
        are dropped. The folder gains `_SUCCESS`.
        """
        path = canonical(path)
        old = self.status(path)
        is_abandoned = old and old.is_folder and self.status(f"{path}/{INCOMPLETE}")
        if old and not is_abandoned and (not old.is_folder or self.children(path)):
            raise InputError(f"The output {path} already exists. Remove it, or name another.")
        self._discard_abandoned(path)
        with self.holding(staged := _staged_name(path, "")):
            try:
                self.replace(f"{staged}/_SUCCESS", b"")
                yield staged
                for child in self.children(staged):
                    if child.name.startswith("."):
                        (self.delete_folder if child.is_folder else self.delete)(child.path)
                with self._system(path, "write") as system:
                    for child in self.children(staged):  # A worker's files are private at first.
                        self._share(system, child.path, f"{path}/{child.name}")
                    if old:
                        self._share(system, staged, path)
                    system.rename_folder(staged, path)
            except BaseException:
                with suppress(GuaguaError):
                    self.delete_folder(staged)
                raise

    def create_private(self, path: str, text: str) -> None:
        """Writes a file that only this user can read, unless it exists. The first writer wins."""
        if self.status(path):
            return
        staged = _staged_name(path, "")
        with self.holding(staged), self._system(path, "write") as system:
            _write(system, staged, text.encode())
            try:
                system.rename_if_absent(staged, path)
            finally:
                system.delete(staged)

    def read_private(self, path: str) -> str:
        """Returns a short text, unless another user could have read or written it."""
        if (status := self.status(path)) and (status.mode & 0o077 or status.is_foreign):
            raise DeniedError(f"{path} is not private to this user.")
        return self.read(path, _MAX_PRIVATE_BYTES, is_input=False).decode(errors="replace")

    def require_writable(self, path: str) -> None:
        status = self.status(path)
        if path.endswith("/") or (status and status.is_folder):
            raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
        with self._staging(path, b"probe") as (system, staged):
            system.delete(staged)

    @contextmanager
    def holding(self, path: str) -> Iterator[None]:
        """Keeps a locked note of a temporary path, which stays for `clean` if the path does."""
        name = os.fsencode(absolute(path))
        note = cache_folder() / _NOTES / hashlib.sha256(name).hexdigest()[:32]
        with ExitStack() as stack:
            with suppress(OSError):  # A user without a home keeps no notes.
                note.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                file = stack.enter_context(note.open("ab", buffering=0))
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise BusyError(f"Another process is using {path}.") from None
                file.truncate(0)
                file.write(name)
            try:
                yield
            finally:
                with suppress(OSError, GuaguaError):
                    if not self.status(path):
                        note.unlink()

    def noted(self) -> list[str]:
        """Returns the temporary paths that this user's commands hold, or have left behind."""
        paths = []
        for note in (cache_folder() / _NOTES).glob("*"):
            with suppress(OSError):
                paths.append(os.fsdecode(note.read_bytes()))
        return sorted(filter(None, paths))

    def discard(self, path: str) -> bool:
        """Deletes a temporary file or folder, unless a process holds it. Tells whether it did."""
        with suppress(BusyError), self.holding(path):
            if status := self.status(path):
                (self.delete_folder if status.is_folder else self.delete)(path)
                return True
        return False

    def hosts(self, path: str, offset: int, length: int) -> Counter[str]:
        """Returns how many bytes of this range each machine stores."""
        with self._system(path, "read") as system:
            return system.hosts(path, offset, length)

    @contextmanager
    def delegated(self, paths: Iterable[str]) -> Iterator[dict[str, str]]:
        """Yields environment variables with which a process that has no ticket acts for us."""
        variables: dict[str, str] = {}
        tokens: dict[str, str] = {}
        with TOKENS.job():
            for path in {locate(path).system for path in paths} - {""}:
                with self._system(f"{path}/", "get a token for") as system:
                    variables |= system.variables()
                    tokens |= system.tokens()
            yield variables | ({TOKENS_VARIABLE: json.dumps(tokens)} if tokens else {})

    @contextmanager
    def _staging(self, path: str, content: bytes | BinaryIO) -> Iterator[tuple[FileSystem, str]]:
        """Yields a hidden, private file for the block to rename or delete."""
        self._discard_abandoned(path)
        staged = _staged_name(path, "")
        with self.holding(staged), self._system(path, "write") as system:
            _write(system, staged, content)
            with _deleted_on_error(system, staged):
                yield system, staged

    def _discard_abandoned(self, path: str) -> None:
        with suppress(GuaguaError):
            for abandoned in self.staged(path, ""):
                self.discard(abandoned)

    def _share(self, system: FileSystem, staged: str, path: str) -> None:
        """Gives a private file the mode and group of the old one, less what its inputs forbid."""
        old, new = system.status(path), system.status(staged)
        mode = old.mode if old else system.usual_mode() if self.audience else 0o600
        needed = self.audience.groups(self, path) if self.audience else set()
        group = new and new.group
        wanted = old.group if old else min(filter(None, needed), default=group)
        if wanted and wanted != group:
            with suppress(OSError):  # Only a member may give a file to a group.
                system.set_group(staged, wanted)
                group = wanted
        if old and new and (group, new.has_acl) != (old.group, old.has_acl):
            mode &= 0o707 | mode << 3  # The old group's rights are not the new one's.
        if needed:
            mode &= 0o770 if needed == {group} else 0o700
        with suppress(OSError):  # Some mounts have no modes.
            system.set_mode(staged, mode)

    @contextmanager
    def _system(self, path: str, verb: str) -> Iterator[FileSystem]:
        try:
            yield self._resolve(path)
        except OSError as error:
            cause = "a folder on its path is a file" if isinstance(error, FileExistsError) else None
            message = f"Cannot {verb} {path}: {cause or error.strerror or error}."
            raise file_error(error, message) from error

    def _resolve(self, path: str) -> FileSystem:
        place = locate(path)
        if place.system not in self._systems:
            self._systems[place.system] = self._connect(place)
        return self._systems[place.system]

    def _connect(self, place: Location) -> FileSystem:
        """Imports a store's client only when a path needs it, since that is slow."""
        if place.scheme in OBJECT_SCHEMES:
            from guagua_py.storage.objects import ObjectStore

            return ObjectStore(place, self._patience)
        if place.scheme in HDFS_SCHEMES:
            from guagua_py.storage.webhdfs import WebHdfs

            urls = web_addresses(place.scheme, place.authority, self._hdfs.web_address)
            return WebHdfs(urls, self._hdfs, self._patience)
        schemes = ", ".join(f"{scheme}://" for scheme in (*HDFS_SCHEMES, *OBJECT_SCHEMES))
        raise InputError(f"{place.system}{place.path}: use a local path, or one of {schemes}.")


def _note_input(path: str) -> None:
    if Audience.of_command:
        Audience.of_command.add(path)


def _staged_name(path: str, owner: str) -> str:
    return f"{hidden_sibling(path, owner)}.{secrets.token_hex(6)}{_STAGED}"


def _write(system: FileSystem, path: str, content: bytes | BinaryIO) -> None:
    with _deleted_on_error(system, path):
        system.write(path, io.BytesIO(content) if isinstance(content, bytes) else content)


@contextmanager
def _deleted_on_error(system: FileSystem, path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyboardInterrupt):
        with suppress(OSError, GuaguaError):
            system.delete(path)
        raise
