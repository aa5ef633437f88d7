"""Reads and writes S3, Google Cloud Storage and Azure through `pyarrow.fs`.

An object appears whole, but nothing can be renamed: a rename is a copy and a delete. A folder is
only the start of its objects' names, and there are no modes.
"""

import errno
import io
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cache, cached_property, partial
from typing import Any, BinaryIO, TypeVar

from pyarrow import fs

from guagua_py.errors import InputError, MachineError
from guagua_py.storage.filesystem import INCOMPLETE, Backoff, FileStatus, FileSystem, open_ranges
from guagua_py.storage.paths import OBJECT_SCHEMES, Location, locate

T = TypeVar("T")

_MAX_COPY_BYTES = 5 << 30  # S3 copies no more in one request.
_REQUEST_SECONDS = 30
_S3_TRIES = 8  # They take 6 s, and spare a throttled listing from going back to its first page.
_REMEDY = "Check the bucket, and the address, region and credentials in the environment"
# A table's metadata can name any path, and must not send our credentials to a host of its choice.
_AZURE_HOST = r"[a-z0-9]+\.dfs\.core\.(windows\.net|usgovcloudapi\.net|chinacloudapi\.cn)"
# None of these names a file, so they mean the same on every machine.
_VARIABLES = {
    "s3": "AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|(DEFAULT_)?REGION|ENDPOINT_URL(_S3)?"
    "|EC2_METADATA_DISABLED)",
    "gcs": "CLOUD_STORAGE_EMULATOR_ENDPOINT",
    "azure": r"AZURE_(STORAGE_\w+|TENANT_ID|CLIENT_ID|CLIENT_SECRET)",
}
# pyarrow gives these failures no number, so only each store's words tell them from an outage.
_LASTING_ERRORS = {
    errno.ENOENT: "NO_SUCH_(BUCKET|KEY)|RESOURCE_NOT_FOUND|NOT_FOUND|(Container|Blob)NotFound",
    errno.EACCES: "ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|PERMISSION_DENIED"
    r"|UNAUTHENTICATED|Auth\w+(Failed|Failure|Mismatch)|Error: 40[13] ",
    errno.EINVAL: r"HTTP status (301|400)|PermanentRedirect|InvalidBucketName|INVALID_ARGUMENT",
}


class ObjectStore(FileSystem):
    """One bucket or container. It repeats each failed call for up to `patience` seconds."""

    def __init__(self, place: Location, patience: float) -> None:
        self._kind, self._patience = OBJECT_SCHEMES[place.scheme], patience
        self._bucket, _, self._host = place.authority.partition("@")
        if ":" in place.authority:  # The path is not quoted, since it may hold a secret.
            raise InputError(
                f"A {place.scheme}:// path cannot hold a port or a password. "
                "Give the store's address and credentials in the environment."
            )
        is_azure = self._kind == "azure"
        if not self._bucket or not re.fullmatch(_AZURE_HOST if is_azure else "", self._host):
            form = "CONTAINER@ACCOUNT.dfs.core.windows.net" if is_azure else "BUCKET"
            raise InputError(f"{place.system}{place.path}: write {place.scheme}://{form}/PATH.")

    def status(self, path: str) -> FileStatus | None:
        found = self._retry(path, lambda: self._client.get_file_info(self._key(path)))
        return None if found.type == fs.FileType.NotFound else _status(path, found)

    def children(self, path: str) -> list[FileStatus]:
        selector = fs.FileSelector(self._key(path), allow_not_found=True)
        listing = self._retry(path, lambda: self._client.get_file_info(selector))
        return [_status(f"{path.rstrip('/')}/{child.base_name}", child) for child in listing]

    def open(self, path: str) -> BinaryIO:
        file = self._retry(path, lambda: self._client.open_input_file(self._key(path)))

        def attempt(offset: int, length: int) -> bytes:
            if len(data := file.read_at(length, offset)) != length:
                raise OSError(f"{len(data)} of {length} bytes arrived at offset {offset}")
            return data

        return open_ranges(file.size(), lambda *span: self._retry(path, partial(attempt, *span)))

    def write(self, path: str, source: BinaryIO) -> None:
        def attempt() -> None:
            source.seek(0)
            with self._client.open_output_stream(self._key(path), compression=None) as stream:
                shutil.copyfileobj(source, stream, 1 << 20)

        self._retry(path, attempt)

    def rename(self, source: str, target: str) -> None:
        if (old := self.status(target)) and old.is_folder:
            raise OSError(errno.EISDIR, "it is a folder")
        if (new := self.status(source)) and new.size > _MAX_COPY_BYTES:
            self._copy_through_here(source, target)
        else:
            keys = self._key(source), self._key(target)
            self._retry(target, lambda: self._client.copy_file(*keys))
        self.delete(source)

    def rename_if_absent(self, source: str, target: str) -> None:
        """Two writers may both find `target` absent, so they must have the same content."""
        if not self.status(target):
            self.rename(source, target)

    def rename_folder(self, source: str, target: str) -> None:
        """Marks `target` for as long as the parts take to move, and moves `_SUCCESS` last."""
        self.write(mark := f"{target}/{INCOMPLETE}", io.BytesIO())
        for left_by_another in self.children(target):
            if left_by_another.path != mark:
                self.delete(left_by_another.path)
        for part in sorted(self.children(source), key=lambda part: part.name == "_SUCCESS"):
            self.rename(part.path, f"{target}/{part.name}")
        self.delete(mark)
        self.delete(source)

    def delete(self, path: str) -> None:
        if not (found := self.status(path)):
            return
        if found.is_folder and self.children(path):
            raise OSError(errno.ENOTEMPTY, "the folder is not empty")
        remove = self._client.delete_dir if found.is_folder else self._client.delete_file
        with suppress(FileNotFoundError):  # An earlier try may have worked, and lost its reply.
            self._retry(path, partial(remove, self._key(path)))

    def variables(self) -> dict[str, str]:
        names = _VARIABLES[self._kind]
        return {name: text for name, text in os.environ.items() if re.fullmatch(names, name)}

    def _copy_through_here(self, source: str, target: str) -> None:
        with self.open(source) as stream:
            try:
                self.write(target, stream)
            except BaseException:
                self.delete(target)  # pyarrow cannot abort an upload, so a part has been stored.
                raise

    def _key(self, path: str) -> str:
        return (self._bucket + locate(path).normal_path).rstrip("/")

    @cached_property
    def _client(self) -> Any:
        return _connect(self._kind, self._bucket, self._host, frozenset(self.variables().items()))

    def _retry(self, path: str, attempt: Callable[[], T]) -> T:
        """Raises an `OSError` for what no retry mends, and a `MachineError` when time is up."""
        backoff = Backoff(self._patience)
        while True:
            try:
                return attempt()
            except FileNotFoundError:
                raise FileNotFoundError(errno.ENOENT, "there is no such file") from None
            except ValueError as error:
                raise OSError(errno.EINVAL, _cause(error)) from None
            except OSError as error:
                cause = _cause(error)
                for code, words in _LASTING_ERRORS.items():
                    if re.search(words, str(error)):
                        raise OSError(code, f"{cause}. {_REMEDY}") from None
            if not backoff.wait(least_tries=2):  # One large upload can outlast the deadline.
                raise MachineError(f"{path}: the store is unavailable: {cause}. {_REMEDY}.")


@cache
def _connect(kind: str, bucket: str, host: str, environment: object) -> Any:
    """Makes one client for each environment, since pyarrow stops every thread to make one."""
    if kind == "gcs":
        return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=_REQUEST_SECONDS))
    return _azure(host) if kind == "azure" else _s3(bucket)


def _s3(bucket: str) -> Any:
    endpoint = _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region = _variable("AWS_REGION", "AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region if region or endpoint else fs.resolve_s3_region(bucket),
        tls_ca_file_path=_variable("AWS_CA_BUNDLE"),
        request_timeout=_REQUEST_SECONDS,
        connect_timeout=5,
        retry_strategy=fs.AwsDefaultS3RetryStrategy(max_attempts=_S3_TRIES),
        allow_delayed_open=True,  # A small file then takes one request.
        background_writes=False,  # Otherwise a large file would queue up in memory.
    )


def _azure(host: str) -> Any:
    account, _, suffix = host.partition(".dfs.")
    is_ours = _variable("AZURE_STORAGE_ACCOUNT") in (None, account)
    key, token, endpoint = (
        _variable(f"AZURE_STORAGE_{name}") if is_ours else None
        for name in ("KEY", "SAS_TOKEN", "SERVICE_ENDPOINT")
    )
    server = locate(endpoint or "https://")
    return fs.AzureFileSystem(
        account,
        account_key=key,
        sas_token=None if key else token,
        blob_storage_scheme=server.scheme,
        dfs_storage_scheme=server.scheme,
        blob_storage_authority=server.authority or f".blob.{suffix}",
        dfs_storage_authority=server.authority or f".dfs.{suffix}",
    )


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _status(path: str, found: Any) -> FileStatus:
    # A listing gives a finer time than a look at one object does.
    seconds = (found.mtime_ns or 0) // 10**9
    return FileStatus(path, found.type == fs.FileType.Directory, found.size or 0, seconds)


def _cause(error: Exception) -> str:
    """Drops any query from the URLs in a message, since that may hold a token."""
    return " ".join(re.sub(r"\?\S+", "", str(error)).split())[:400].rstrip(".")
