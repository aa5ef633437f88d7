"""Gets WebHDFS's answer despite failovers and dead data nodes. No other module imports `hdfs`."""

import errno
import logging
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import hdfs
import requests
import urllib3

from guagua_py.errors import InputError, MachineError
from guagua_py.storage.filesystem import Backoff
from guagua_py.storage.hadoop_conf import HdfsOptions
from guagua_py.storage.hdfs_session import HdfsSession, NotActiveError, server_of, without_tokens
from guagua_py.storage.paths import locate
from guagua_py.storage.tokens import TOKENS

T = TypeVar("T")

_USUAL_REPLICAS = 3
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
_ERRORS = (hdfs.HdfsError, *_PASSING_ERRORS)

logging.getLogger("hdfs").addHandler(logging.NullHandler())


class _DataNodeError(Exception):
    """A data node has failed, and another may do better."""


class HdfsClient(hdfs.Client):  # type: ignore[misc]
    """Its methods try each name node once. `retry` repeats them, and translates their errors."""

    def __init__(self, urls: list[str], options: HdfsOptions, patience: float) -> None:
        self.session = HdfsSession(urls, options)
        self._patience = patience
        self._failed_nodes = frozenset[str]()
        super().__init__(";".join(urls), timeout=min(max(patience, 5), 30), session=self.session)

    def resolve(self, hdfs_path: str) -> str:
        """Takes a path literally: the package would expand `#LATEST` in it."""
        return locate(hdfs_path).normal_path

    def ask(self, method: str, operation: str, path: str, **params: Any) -> Any:
        """Runs an operation that the package lacks, and returns its JSON."""
        reply = hdfs.client._Request(method).to_method(operation)(self, path, **params)
        return reply.json() if reply.content else {}

    def transfer(
        self, operation: str, path: str, data: Iterator[bytes] | None = None, **params: Any
    ) -> bytes:
        """Runs OPEN or, with `data`, CREATE on the data node that the name node chooses."""
        method = "GET" if data is None else "PUT"
        request = hdfs.client._Request(method, allow_redirects=False, stream=True)
        token = self.token()  # Without one, the name node would make a new one for each request.
        begin = partial(request.to_method(operation), self, path, delegation=token, **params)
        try:
            reply = self._avoiding_failed_nodes(begin)
            if data is None and not reply.is_redirect:  # HttpFS serves the bytes itself.
                return _body(reply)
            return self._follow(method, reply.headers["location"], data)
        except hdfs.HdfsError as error:
            if token and "InvalidToken" in f"{error.exception} {error}":
                TOKENS.discard(self.url, token)  # It has lapsed, and our ticket can get another.
                raise ValueError(str(error)) from None
            raise

    def token(self) -> str | None:
        """Returns the token that stands for our Kerberos ticket, if the server asks for tickets."""
        if not self.session.uses_kerberos:
            return None

        def manage(operation: str, token: str) -> Any:
            return self.retry("/", partial(self.ask, "PUT", operation, "/", token=token), 0)

        return TOKENS.get(
            self.url,
            issue=lambda: (self.ask("GET", "GETDELEGATIONTOKEN", "/")["Token"] or {}).get(
                "urlString"
            ),
            renew=lambda token: manage("RENEWDELEGATIONTOKEN", token)["long"] / 1000,
            cancel=partial(manage, "CANCELDELEGATIONTOKEN"),
        )

    def retry(self, path: str, attempt: Callable[[], T], patience: float | None = None) -> T:
        """Raises an `OSError` for what no retry mends, and a `MachineError` when time is up."""
        backoff = Backoff(self._patience if patience is None else patience)
        while True:
            try:
                return attempt()
            except InputError:
                raise
            except _DataNodeError as error:
                # One silent node can use up a short deadline, which must not rule out the others.
                problem, least_tries = str(error), _USUAL_REPLICAS
            except _ERRORS as error:
                if code := _lasting_code(error):
                    raise OSError(code, _cause(error)) from None
                least_tries = 1
                problem = (
                    f"HDFS at {', '.join(self.urls)} is unavailable: {_cause(error)}. Check the "
                    "cluster, and its WebHDFS address in HADOOP_CONF_DIR or "
                    "guagua.hdfs.web.address."
                )
            if not backoff.wait(least_tries):
                raise MachineError(f"{path}: {problem}")

    def _avoiding_failed_nodes(self, begin: Callable[..., T]) -> T:
        if failed := self._failed_nodes:
            try:
                return begin(excludedatanodes=",".join(sorted(failed)))
            except hdfs.HdfsError:  # No other node is left, and these may be back by now.
                self._failed_nodes = frozenset()
        return begin()

    def _follow(self, method: str, url: str, data: Iterator[bytes] | None) -> bytes:
        try:
            reply = self._request(method, url, data=data, stream=True)
            if not reply:
                raise hdfs.client._to_error(reply)
            return _body(reply)
        except _ERRORS as error:
            if isinstance(error, InputError) or _lasting_code(error) or self.session.is_named(url):
                raise
            # The name node knows its data nodes by IP address, and not by their web ports.
            host = urlsplit(url).hostname or ""
            with suppress(OSError):
                host = socket.gethostbyname(host)
            self._failed_nodes |= {host}
            raise _DataNodeError(
                f"the data node at {server_of(url)} is unavailable: {_cause(error)}. Check that "
                "it runs, and that this machine can reach its web port."
            ) from None


def _body(reply: requests.Response) -> bytes:
    with reply:
        return reply.raw.read(decode_content=True)


def _lasting_code(error: Exception) -> int | None:
    return _LASTING_ERRORS.get(getattr(error, "exception", None) or "")


def _cause(error: Exception) -> str:
    if isinstance(error, requests.Timeout):
        return "no answer in time"
    if found := re.search(r"certificate verify failed: ([^(]+)", str(error)):
        return f"its certificate is not trusted ({found[1].strip(' .')}); see guagua.hdfs.tls.ca"
    if isinstance(error, requests.ConnectionError) and not isinstance(error, NotActiveError):
        found = re.search(r"\[Errno -?\d+\] ([\w ]+)", str(error))
        return found[1] if found else "the connection broke"
    return without_tokens(str(error)).strip().partition("\n")[0][:300].rstrip(".")
