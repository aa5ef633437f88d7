"""Defines what the rest of the code needs from a file system, and implements the local one."""

import grp
import io
import os
import shutil
import stat
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from guagua_py.storage.paths import locate

INCOMPLETE = "_INCOMPLETE"
"""This file marks a folder while its parts arrive, where a folder cannot be renamed at once."""
_MAX_REQUEST_BYTES = 16 << 20

_UMASK_LOCK = threading.Lock()


@dataclass(frozen=True)
class FileStatus:
    path: str
    is_folder: bool
    size: int
    modified: int
    mode: int = 0o600
    group: str = ""
    has_acl: bool = False
    is_foreign: bool = False
    """This is true if the file is known to be another user's."""

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]


class FileSystem(Protocol):
    """Takes whole paths, with their scheme if they have one, and raises `OSError`s."""

    def status(self, path: str) -> FileStatus | None: ...

    def children(self, path: str) -> list[FileStatus]: ...

    def open(self, path: str) -> BinaryIO:
        """Returns a seekable stream that raises rather than end early."""

    def write(self, path: str, source: BinaryIO) -> None:
        """Creates a private file, and any missing folder above it, from a seekable stream."""

    def usual_mode(self) -> int:
        """Returns the mode that another program's new file would get."""
        return 0o644

    def set_mode(self, path: str, mode: int) -> None:
        """Does nothing where there are no modes, like `set_group` and `make_private`."""
        return

    def set_group(self, path: str, group: str) -> None:
        return

    def rename(self, source: str, target: str) -> None:
        """Replaces `target`, atomically where the server can, and keeps it if that fails."""

    def rename_if_absent(self, source: str, target: str) -> None:
        """Leaves an existing `target` as it is. `source` may remain."""

    def rename_folder(self, source: str, target: str) -> None:
        """Replaces `target`, which is missing or empty."""
        self.delete(target)
        self.rename(source, target)

    def delete(self, path: str) -> None:
        """Deletes a file or an empty folder if it exists."""

    def make_private(self, folder: str) -> None:
        return

    def hosts(self, path: str, offset: int, length: int) -> Counter[str]:
        """Returns how many bytes of this range each machine stores, as far as that is known."""
        return Counter()

    def tokens(self) -> dict[str, str]:
        """Returns by web address the tokens with which another process can act for us."""
        return {}

    def variables(self) -> dict[str, str]:
        """Returns what another machine needs of our environment to act for us."""
        return {}


class Backoff:
    """Spaces out the tries of one call, for `patience` seconds from now."""

    def __init__(self, patience: float) -> None:
        self._deadline, self._tries, self._pause = time.monotonic() + patience, 1, 0.1

    def wait(self, least_tries: int) -> bool:
        """Pauses after a failed try, or returns False if that was the last."""
        if self._tries >= least_tries and time.monotonic() + self._pause > self._deadline:
            return False
        time.sleep(self._pause)
        self._tries, self._pause = self._tries + 1, min(2 * self._pause, 2)
        return True


def open_ranges(size: int, read_range: Callable[[int, int], bytes]) -> BinaryIO:
    """Returns a stream over `read_range`, which takes an offset and a length."""
    return io.BufferedReader(_RangeReader(size, read_range), 1 << 18)


class _RangeReader(io.RawIOBase):
    """Reads a file with a request for each range, so that a cut reply is simply asked for again."""

    def __init__(self, size: int, read_range: Callable[[int, int], bytes]) -> None:
        self._read_range = read_range
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = max(0, min(len(buffer), self._size - self._position, _MAX_REQUEST_BYTES))
        if length:
            buffer[:length] = self._read_range(self._position, length)
            self._position += length
        return length

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_MAX_REQUEST_BYTES), b""))


class LocalFileSystem(FileSystem):
    def status(self, path: str) -> FileStatus | None:
        try:
            found = _plain(path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISDIR(found.st_mode) and not stat.S_ISREG(found.st_mode):
            raise OSError(f"{path} is a pipe or a device, not a file")
        access = found.st_mode & 0o777, _group_name(found.st_gid), _has_acl(_plain(path))
        is_folder, is_foreign = stat.S_ISDIR(found.st_mode), found.st_uid != os.geteuid()
        return FileStatus(path, is_folder, found.st_size, found.st_mtime_ns, *access, is_foreign)

    def children(self, path: str) -> list[FileStatus]:
        with os.scandir(_plain(path)) as entries:
            return [self._child(f"{path.rstrip('/')}/{entry.name}", entry) for entry in entries]

    def _child(self, path: str, entry: os.DirEntry[str]) -> FileStatus:
        # A broken link stays in the listing, so that reading it fails and no rows go missing.
        found = self.status(path) if entry.is_file() or entry.is_dir() else None
        return found or FileStatus(path, False, 1, 0)

    def open(self, path: str) -> BinaryIO:
        return _plain(path).open("rb")

    def write(self, path: str, source: BinaryIO) -> None:
        _plain(path).parent.mkdir(parents=True, exist_ok=True)
        with open(_plain(path), "xb", opener=partial(os.open, mode=0o600)) as file:
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())

    def usual_mode(self) -> int:
        with _UMASK_LOCK:  # The mask can be read only by setting it.
            os.umask(mask := os.umask(0o077))
        return 0o666 & ~mask

    def set_mode(self, path: str, mode: int) -> None:
        _plain(path).chmod(mode)

    def set_group(self, path: str, group: str) -> None:
        try:
            shutil.chown(_plain(path), group=int(group) if group.isdecimal() else group)
        except LookupError as error:
            raise PermissionError(error) from None

    def rename(self, source: str, target: str) -> None:
        _plain(source).replace(_plain(target))

    def rename_if_absent(self, source: str, target: str) -> None:
        with suppress(OSError):
            os.link(_plain(source), _plain(target))
        if not self.status(target):  # Some file systems have no hard links.
            self.rename(source, target)

    def delete(self, path: str) -> None:
        if (found := self.status(path)) and found.is_folder:
            _plain(path).rmdir()
        elif found:
            _plain(path).unlink(missing_ok=True)

    def make_private(self, folder: str) -> None:
        _plain(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        if _plain(folder).lstat().st_uid != os.getuid():
            raise PermissionError("it belongs to another user")


@cache
def _group_name(number: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(number).gr_name
    return str(number)


def _has_acl(path: Path) -> bool:
    with suppress(OSError, AttributeError):  # Only Linux has the call.
        return "system.posix_acl_access" in os.listxattr(path)
    return False


def _plain(path: str) -> Path:
    return Path(locate(path).path).expanduser()
