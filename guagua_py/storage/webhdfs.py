"""Reads and writes HDFS over WebHDFS. No other module imports `hdfs`."""

import errno
import io
import logging
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, TypeVar

import hdfs
import requests
import urllib3

from guagua_py.errors import GuaguaError, InputError, MachineError
from guagua_py.storage.cluster import HdfsOptions
from guagua_py.storage.filesystem import FileStatus
from guagua_py.storage.hdfs_session import HdfsSession, without_tokens
from guagua_py.storage.paths import locate

T = TypeVar("T")

_MAX_REQUEST_BYTES = 16 << 20
_RENEWAL_RETRY_SECONDS = 600
_LASTING_ERRORS = {
    "FileNotFoundException": errno.ENOENT,
    "AccessControlException": errno.EACCES,
    "AuthorizationException": errno.EACCES,
    "SecurityException": errno.EACCES,
    "InvalidToken": errno.EACCES,
    "ParentNotDirectoryException": errno.ENOTDIR,
    "FileAlreadyExistsException": errno.EEXIST,
    "InvalidPathException": errno.EINVAL,
    "IllegalArgumentException": errno.EINVAL,
    "NSQuotaExceededException": errno.EDQUOT,
    "DSQuotaExceededException": errno.EDQUOT,
    "QuotaByStorageTypeExceededException": errno.EDQUOT,
}
# KeyError and ValueError are what the package raises when something other than HDFS answers.
_PASSING_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError, KeyError, ValueError)

log = logging.getLogger("guagua")
logging.getLogger("hdfs").addHandler(logging.NullHandler())


class _Client(hdfs.Client):  # type: ignore[misc]
    def request(self, method: str, operation: str, path: str, **params: Any) -> Any:
        """Runs a WebHDFS operation that the package lacks, with its failover between name nodes."""
        return hdfs.client._Request(method).to_method(operation)(self, path, **params)

    def resolve(self, hdfs_path: str) -> str:
        """Takes a path literally: the package would expand `#LATEST` in it."""
        return locate(hdfs_path).normal_path


class WebHdfs:
    """Is a file system on HDFS, which repeats each failed call for up to `patience` seconds."""

    def __init__(self, urls: list[str], options: HdfsOptions, patience: float) -> None:
        self._urls = urls
        self._patience = patience
        self._session = HdfsSession(urls, options)
        timeout = min(max(patience, 5), 30)
        self._client = _Client(";".join(urls), timeout=timeout, session=self._session)

    def status(self, path: str) -> FileStatus | None:
        try:
            return self._retry(path, lambda: _status(path, self._client.status(path)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def children(self, path: str) -> list[FileStatus]:
        listing = self._retry(path, lambda: self._client.list(path, status=True))
        return [_status(f"{path.rstrip('/')}/{name}", status) for name, status in listing]

    def open(self, path: str) -> BinaryIO:
        size = self._retry(path, lambda: self._client.status(path)["length"])
        return io.BufferedReader(_RangeReader(self, path, size), 1 << 18)

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        def attempt() -> bytes:
            with self._client.read(path, offset=offset, length=length) as reply:
                data: bytes = reply.read()
            if len(data) != length:  # A cut reply can look whole.
                raise ValueError(f"{len(data)} of {length} bytes arrived at offset {offset}")
            return data

        return self._retry(path, attempt)

    def write(self, path: str, source: BinaryIO) -> None:
        size = source.seek(0, os.SEEK_END)

        def attempt() -> None:
            source.seek(0)
            self._client.write(path, iter(lambda: source.read(1 << 20), b""), overwrite=True)
            if (stored := self._client.status(path)["length"]) != size:
                raise ValueError(f"{stored} of {size} bytes were stored")

        self._retry(path, attempt)

    def rename(self, source: str, target: str) -> None:
        file_id = self._retry(source, lambda: self._client.status(source)["fileId"])

        def attempt() -> None:
            try:  # The public `rename` cannot ask for an atomic replace.
                destination = self._client.resolve(target)
                self._client.request(
                    "PUT", "RENAME", source, destination=destination, renameoptions="OVERWRITE"
                )
            except hdfs.HdfsError:
                # An earlier try may have worked, and only its reply been lost.
                if (self._client.status(target, strict=False) or {}).get("fileId") != file_id:
                    raise

        self._retry(target, attempt)

    def delete(self, path: str) -> None:
        if self.status(path):
            self._retry(path, lambda: self._client.delete(path))

    def make_private(self, folder: str) -> None:
        self._retry(folder, lambda: self._client.makedirs(folder, permission="700"))

    def hosts(self, path: str, offset: int, length: int) -> Counter[str]:
        stored: Counter[str] = Counter()
        # Only a hint, which older name nodes and gateways do not give.
        with suppress(hdfs.HdfsError, *_PASSING_ERRORS):
            reply = self._client.request(
                "GET", "GETFILEBLOCKLOCATIONS", path, offset=offset, length=length
            )
            for block in reply.json()["BlockLocations"]["BlockLocation"]:
                end = min(offset + length, block["offset"] + block["length"])
                stored.update(dict.fromkeys(block["hosts"], end - max(offset, block["offset"])))
        return stored

    @contextmanager
    def delegated(self) -> Iterator[dict[str, str]]:
        self.status("/")
        if not self._session.uses_kerberos:
            yield dict.fromkeys(self._urls, self._session.token) if self._session.token else {}
            return
        client, ended = self._client, threading.Event()
        get_token = partial(client.request, "GET", "GETDELEGATIONTOKEN", "/")
        token = self._retry("/", lambda: get_token().json()["Token"]["urlString"])
        renew_token = partial(client.request, "PUT", "RENEWDELEGATIONTOKEN", "/", token=token)

        def renew() -> None:
            pause = 0.0
            while not ended.wait(pause):
                try:
                    reply = self._retry("/", lambda: renew_token().json())
                    pause = max(1, (reply["long"] / 1000 - time.time()) / 3)
                except (OSError, GuaguaError) as error:
                    if not ended.is_set():
                        log.warning("The tasks' HDFS token was not renewed: %s", error)
                    pause = _RENEWAL_RETRY_SECONDS

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield dict.fromkeys(self._urls, token)
        finally:
            ended.set()
            with suppress(InputError, hdfs.HdfsError, *_PASSING_ERRORS):  # It expires anyway.
                client.request("PUT", "CANCELDELEGATIONTOKEN", "/", token=token)

    def _retry(self, path: str, attempt: Callable[[], T]) -> T:
        deadline, pause = time.monotonic() + self._patience, 0.1
        while True:
            try:
                return attempt()
            except InputError:
                raise
            except (hdfs.HdfsError, *_PASSING_ERRORS) as error:
                cause = _cause(error)
                if code := _LASTING_ERRORS.get(getattr(error, "exception", None) or ""):
                    raise OSError(code, cause) from None
            if time.monotonic() + pause > deadline:
                raise MachineError(
                    f"{path}: HDFS at {', '.join(self._urls)} is unavailable: {cause}. Check the "
                    "cluster, and its WebHDFS address in HADOOP_CONF_DIR or "
                    "guagua.hdfs.web.address."
                )
            time.sleep(pause)
            pause = min(2 * pause, 2)


class _RangeReader(io.RawIOBase):
    """Reads a file with a request for each range, so that a cut reply is simply asked for again."""

    def __init__(self, source: WebHdfs, path: str, size: int) -> None:
        self._source = source
        self._path = path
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
            buffer[:length] = self._source.read_range(self._path, self._position, length)
            self._position += length
        return length

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_MAX_REQUEST_BYTES), b""))


def _status(path: str, status: dict[str, Any]) -> FileStatus:
    is_folder = status["type"] == "DIRECTORY"
    return FileStatus(path, is_folder, status["length"], status["modificationTime"])


def _cause(error: Exception) -> str:
    if isinstance(error, requests.Timeout):
        return "no answer in time"
    if found := re.search(r"certificate verify failed: ([^(]+)", str(error)):
        return f"its certificate is not trusted ({found[1].strip(' .')}); see guagua.hdfs.tls.ca"
    if isinstance(error, requests.ConnectionError):
        found = re.search(r"\[Errno -?\d+\] ([\w ]+)", str(error))
        return found[1] if found else "the connection broke"
    return without_tokens(str(error)).strip().partition("\n")[0][:300].rstrip(".")
