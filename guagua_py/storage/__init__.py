"""Gives local files and HDFS one interface, with errors that name the path."""

import io
import json
import re
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from guagua_py.config import Settings
from guagua_py.errors import GuaguaError, InputError, file_error
from guagua_py.options import read_options
from guagua_py.storage.cluster import TOKENS_VARIABLE, HdfsOptions
from guagua_py.storage.filesystem import FileStatus, FileSystem
from guagua_py.storage.hadoop_conf import web_addresses
from guagua_py.storage.local import LocalFileSystem
from guagua_py.storage.paths import hidden_sibling, locate
from guagua_py.storage.tokens import TOKENS

__all__ = ["Storage", "hidden_sibling"]

_STAGED = ".staged"


class Storage:
    def __init__(self, settings: Settings, patient: bool = False) -> None:
        """If `patient`, as for a running job, calls wait for HDFS to restart instead of failing."""
        self.settings = settings
        """Spark's catalog, which knows where a table's files are, is reached with these too."""
        self._hdfs = read_options(HdfsOptions, settings)
        self._patience = self._hdfs.recovery_timeout if patient else 2
        self._systems: dict[str, FileSystem] = {"": LocalFileSystem()}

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
        with stream:
            yield stream

    def read(self, path: str, limit: int) -> bytes:
        status = self.status(path)
        if status is None or status.is_folder:
            raise InputError(f"Cannot read {path}: there is no such file.")
        if status.size > limit:
            raise InputError(f"{path} has {status.size} bytes, over the limit of {limit}.")
        with self._system(path, "read") as system, system.open(path) as stream:
            return stream.read()

    def delete(self, path: str) -> None:
        with self._system(path, "delete") as system:
            system.delete(path)

    def make_private(self, folder: str) -> None:
        """Makes a folder that only this user can enter, unless it exists."""
        with self._system(folder, "make") as system:
            system.make_private(folder)

    def delete_folder(self, folder: str) -> None:
        for child in self.children(folder):
            (self.delete_folder if child.is_folder else self.delete)(child.path)
        self.delete(folder)

    def stage(self, path: str, content: bytes | BinaryIO, owner: str = "") -> str:
        """Writes what is to become `path` under a hidden name beside it, and returns that name."""
        staged = f"{hidden_sibling(path, owner)}.{secrets.token_hex(6)}{_STAGED}"
        with self._system(path, "write") as system:
            try:
                system.write(staged, io.BytesIO(content) if isinstance(content, bytes) else content)
            except (OSError, KeyboardInterrupt):
                with suppress(OSError, GuaguaError):
                    system.delete(staged)
                raise
        return staged

    def install(self, staged: str, path: str) -> None:
        with self._system(path, "write") as system:
            system.rename(staged, path)

    def staged(self, path: str, owner: str) -> list[str]:
        """Returns what `owner` staged for `path` and never installed."""
        folder, _, prefix = hidden_sibling(path, owner).rpartition("/")
        pattern = re.compile(re.escape(prefix) + r"\.[0-9a-f]{12}" + _STAGED)
        found = self.children(folder + "/") if self.status(folder + "/") else []
        return [child.path for child in found if pattern.fullmatch(child.name)]

    def replace(self, path: str, content: bytes | BinaryIO) -> None:
        """Writes `path` so that its readers see the old content or the new, never a part."""
        staged = self.stage(path, content)
        try:
            self.install(staged, path)
        except GuaguaError:
            with suppress(GuaguaError):
                self.delete(staged)
            raise

    def require_writable(self, path: str) -> None:
        status = self.status(path)
        if path.endswith("/") or (status and status.is_folder):
            raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
        self.delete(self.stage(path, b"probe"))

    def hosts(self, path: str, offset: int, length: int) -> Counter[str]:
        """Returns how many bytes of this range each machine stores."""
        with self._system(path, "read") as system:
            return system.hosts(path, offset, length)

    @contextmanager
    def delegated(self, paths: Iterable[str]) -> Iterator[dict[str, str]]:
        """Yields environment variables with which a process that has no ticket acts for us."""
        tokens: dict[str, str] = {}
        with TOKENS.job():
            for path in {locate(path).system for path in paths} - {""}:
                with self._system(f"{path}/", "get a token for") as system:
                    tokens |= system.tokens()
            yield {TOKENS_VARIABLE: json.dumps(tokens)} if tokens else {}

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
            if place.scheme not in ("hdfs", "webhdfs", "swebhdfs"):
                raise InputError(f"{path}: use a local path, hdfs://, webhdfs:// or swebhdfs://.")
            from guagua_py.storage.webhdfs import WebHdfs  # Local jobs skip its import time.

            urls = web_addresses(place.scheme, place.authority, self._hdfs.web_address)
            self._systems[place.system] = WebHdfs(urls, self._hdfs, self._patience)
        return self._systems[place.system]
