"""Reads and writes HDFS over WebHDFS, as a name node, HttpFS or a gateway speaks it."""

import errno
import os
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from guagua_py.errors import GuaguaError
from guagua_py.storage.filesystem import FileStatus, FileSystem, open_ranges
from guagua_py.storage.hadoop_conf import HdfsOptions
from guagua_py.storage.hdfs_client import HdfsClient
from guagua_py.storage.paths import hidden_sibling


class WebHdfs(FileSystem):
    """A file system on HDFS. It repeats each failed call for up to `patience` seconds."""

    def __init__(self, urls: list[str], options: HdfsOptions, patience: float) -> None:
        self._client = HdfsClient(urls, options, patience)
        self._retry = self._client.retry

    def status(self, path: str) -> FileStatus | None:
        found = self._look_up(self._whereabouts(path))
        return _status(path, found) if found else None

    def children(self, path: str) -> list[FileStatus]:
        listing = self._retry(path, lambda: self._client.list(path, status=True))
        return [_status(f"{path.rstrip('/')}/{name}", status) for name, status in listing]

    def open(self, path: str) -> BinaryIO:
        path = self._whereabouts(path)
        return open_ranges(self._require(path)["length"], partial(self._read_range, path))

    def _read_range(self, path: str, offset: int, length: int) -> bytes:
        def attempt() -> bytes:
            data = self._client.transfer("OPEN", path, offset=offset, length=length)
            if len(data) != length:  # A cut reply can look whole.
                raise ValueError(f"{len(data)} of {length} bytes arrived at offset {offset}")
            return data

        return self._retry(path, attempt)

    def write(self, path: str, source: BinaryIO) -> None:
        size = source.seek(0, os.SEEK_END)

        def attempt() -> None:
            # This finds the active name node. An observer would accept CREATE, and then lag behind.
            self._client.delete(path)
            source.seek(0)
            chunks = iter(lambda: source.read(1 << 20), b"")
            self._client.transfer("CREATE", path, chunks, overwrite=True, permission="600")
            if (stored := self._client.status(path)["length"]) != size:
                raise ValueError(f"{stored} of {size} bytes were stored")

        self._retry(path, attempt)

    def set_mode(self, path: str, mode: int) -> None:
        self._retry(path, lambda: self._client.set_permission(path, f"{mode:o}"))

    def set_group(self, path: str, group: str) -> None:
        self._retry(path, lambda: self._client.set_owner(path, group=group))

    def rename(self, source: str, target: str) -> None:
        if (old := self._look_up(target)) and old["type"] == "DIRECTORY":
            raise OSError(errno.EISDIR, "it is a folder")  # HttpFS would move the file into it.
        if not self._move(source, target, renameoptions="OVERWRITE"):
            self._replace_in_steps(source, target)
        with suppress(OSError, GuaguaError):  # The new file is in place, whatever happens here.
            self._remove(_aside(target))

    def rename_if_absent(self, source: str, target: str) -> None:
        self._move(source, target)

    def delete(self, path: str) -> None:
        if _is_hidden(path):
            self._remove(_aside(path))
        self._remove(path)

    def make_private(self, folder: str) -> None:
        self._retry(folder, lambda: self._client.makedirs(folder, permission="700"))

    def hosts(self, path: str, offset: int, length: int) -> Counter[str]:
        def attempt() -> Counter[str]:
            stored: Counter[str] = Counter()
            reply = self._client.ask(
                "GET", "GETFILEBLOCKLOCATIONS", path, offset=offset, length=length
            )
            for block in reply["BlockLocations"]["BlockLocation"]:
                end = min(offset + length, block["offset"] + block["length"])
                stored.update(dict.fromkeys(block["hosts"], end - max(offset, block["offset"])))
            return stored

        # Only a hint, which older name nodes and gateways do not give.
        with suppress(OSError, GuaguaError):
            return self._retry(path, attempt, 0)
        return Counter()

    def tokens(self) -> dict[str, str]:
        self.status("/")  # Only an answer tells whether the server asks for Kerberos.
        token = self._client.session.token or self._retry("/", self._client.token)
        return dict.fromkeys(self._client.urls, token) if token else {}

    def _replace_in_steps(self, source: str, target: str) -> None:
        """Sets the old file aside until the new one has its name, since HttpFS cannot overwrite."""
        aside = _aside(target)
        self._require(source)  # A deposed master's file is gone, and it must leave the target be.
        self._require(target)  # Otherwise the file that lies aside could be the only one.
        self._remove(aside)
        try:
            if not (self._move(target, aside) and self._move(source, target)):
                raise OSError(errno.EBUSY, "HDFS refused the rename; look for another writer")
        except BaseException:
            with suppress(OSError, GuaguaError):
                self._move(aside, target)
            raise

    def _whereabouts(self, path: str) -> str:
        """Finds a job's hidden file, such as its commit, even if its writer died between steps."""
        is_aside = _is_hidden(path) and not self._look_up(path) and self._look_up(_aside(path))
        return _aside(path) if is_aside else path

    def _move(self, source: str, target: str, **options: str) -> bool:
        """Tells whether the file has moved. HttpFS ignores the options, and refuses with False."""
        moving = _identity(self._require(source))

        def has_arrived() -> bool:  # An earlier try may have worked, and only its reply been lost.
            return _identity(self._look_up(target) or {}) == moving

        options["destination"] = self._client.resolve(target)
        try:
            reply = self._retry(
                target, partial(self._client.ask, "PUT", "RENAME", source, **options)
            )
        except FileNotFoundError:
            if has_arrived():
                return True
            raise
        return reply.get("boolean", True) or has_arrived()

    def _remove(self, path: str) -> None:
        if self._look_up(path):
            self._retry(path, lambda: self._client.delete(path))

    def _require(self, path: str) -> dict[str, Any]:
        return self._retry(path, lambda: self._client.status(path))

    def _look_up(self, path: str) -> dict[str, Any] | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return self._require(path)
        return None


def _status(path: str, status: dict[str, Any]) -> FileStatus:
    is_folder = status["type"] == "DIRECTORY"
    mode = int(status.get("permission", "600"), 8) & 0o777
    access = mode, status.get("group", ""), status.get("aclBit", False)
    return FileStatus(path, is_folder, status["length"], status["modificationTime"], *access)


def _identity(status: dict[str, Any]) -> list[int | None]:
    """Returns what a rename keeps. Some servers give no `fileId`."""
    return [status.get(name) for name in ("fileId", "modificationTime", "length")]


def _aside(path: str) -> str:
    return hidden_sibling(path, "replaced")


def _is_hidden(path: str) -> bool:
    return path.rpartition("/")[2].startswith(".")
