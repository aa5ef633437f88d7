"""Logs in to WebHDFS, and gets its answers despite failovers. No other module imports `hdfs`."""

import errno
import getpass
import json
import logging
import os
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
from guagua_py.storage.hadoop_conf import (
    HDFS_SECRET_VARIABLE,
    TOKENS_VARIABLE,
    HdfsOptions,
    configured_addresses,
)
from guagua_py.storage.paths import locate
from guagua_py.storage.tokens import TOKENS

_TOKEN = re.compile(r"\b(delegation|token)=[\w%-]+")
_NOT_ACTIVE = re.compile(r"\b(Standby|Retriable|ObserverRetryOnActive)Exception\b")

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


class NotActiveError(requests.ConnectionError):
    """This name node cannot serve the call now. The `hdfs` package then tries the next one."""


def server_of(url: str) -> str:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return f"{parts.scheme}://{parts.hostname}:{port}"


def without_tokens(text: str) -> str:
    """Hides the tokens that WebHDFS puts in URLs, since URLs end up in errors and logs."""
    return _TOKEN.sub(r"\1=...", text)


def _redact(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_tokens(record.getMessage()), None
    return True


for _name in ("urllib3.connection", "urllib3.connectionpool", "urllib3.util.retry", "hdfs.client"):
    logging.getLogger(_name).addFilter(_redact)


class HdfsSession(requests.Session):
    """Turns to Kerberos or a password when a server asks for it, so no setting has to say so."""

    def __init__(self, urls: list[str], options: HdfsOptions) -> None:
        super().__init__()
        self._options = options
        self._servers = set(map(server_of, urls))
        given = configured_addresses(options.web_address).values()
        self._gateways = {server_of(url) for addresses in given for url in addresses}
        self._login: Any = None
        self._active: str | None = None
        self._authority = options.tls_ca
        if self._authority and not os.path.isfile(self._authority):
            raise InputError(f"guagua.hdfs.tls.ca: there is no file {self._authority}.")
        self.token = _given_token(urls)
        self.uses_kerberos = False
        user = options.user or os.environ.get("HADOOP_USER_NAME")
        self._identity = (
            {"delegation": self.token} if self.token else {"user.name": user or getpass.getuser()}
        )

    def is_named(self, url: str) -> bool:
        """Tells whether the settings name this server, which they never do for a data node."""
        return server_of(url) in self._servers

    def request(self, method: Any, url: Any, *args: Any, **options: Any) -> requests.Response:
        login, is_first_leg = self._login, "params" in options
        # Given with each request, since REQUESTS_CA_BUNDLE would overrule the session's.
        extras: dict[str, Any] = {"verify": self._authority}
        if self.uses_kerberos or self.is_named(url):  # A redirect must not get the password.
            extras["auth"] = login
        access = dict(extras)
        if is_first_leg and not login:  # The name node signs the address of the second leg.
            extras["params"] = options["params"] | self._identity
        reply = super().request(method, url, *args, **options | extras)
        _require_active(reply)
        has_read = method == "GET" and (reply.ok or reply.status_code == requests.codes.not_found)
        if has_read and is_first_leg and len(self._servers) > 1 and server_of(url) != self._active:
            # An observer answers reads too, from a state that lags. Gateways lack this page.
            page = f"{server_of(url)}/isActive"
            state = super().request("GET", page, timeout=options.get("timeout"), **access)
            if "I am not Active" in state.text:
                raise NotActiveError("no name node is active")
            self._active = server_of(url)
        if reply.status_code != requests.codes.unauthorized or not is_first_leg:
            return reply
        server = server_of(url)
        if self.token:
            raise InputError(f"HDFS at {server} refused the delegation token.")
        if login and self.uses_kerberos:
            raise InputError(
                f"HDFS at {server} needs a valid Kerberos ticket. Run kinit, and check that the "
                "address names the host as its HTTP principal does."
            )
        if login:
            raise InputError(
                f"The gateway at {server} refused the user and password in "
                f"{self._options.secret_file or HDFS_SECRET_VARIABLE}."
            )
        self._log_in(server, reply.headers.get("WWW-Authenticate", ""))
        return self.request(method, url, *args, **options)

    def _log_in(self, server: str, challenge: str) -> None:
        offers = re.findall(r"(?:^|,)\s*(\w+)", challenge.lower())
        secret = self._options.secret() if "basic" in offers else None
        if "basic" not in offers or ("negotiate" in offers and not secret):
            self.uses_kerberos, self._login = True, _kerberos(server)
        elif not secret:
            raise InputError(
                f"The gateway at {server} asks for a password. Put user:password in "
                f"{HDFS_SECRET_VARIABLE}, or in a file that guagua.hdfs.secret.file names."
            )
        elif not server.startswith("https:") or server not in self._gateways:
            raise InputError(
                f"The gateway at {server} asks for a password. Give its https:// address in "
                "guagua.hdfs.web.address, since the password is sent nowhere else."
            )
        else:
            self._login = tuple(os.fsencode(secret).split(b":", 1))


def _require_active(reply: requests.Response) -> None:
    if reply.ok:
        return
    with suppress(ValueError, KeyError, TypeError):
        error = reply.json()["RemoteException"]
        # A name node that cannot check a token yet wraps its reason in one of these.
        is_wrapped = error["exception"] in ("SecurityException", "InvalidToken")
        if _NOT_ACTIVE.search(error["message" if is_wrapped else "exception"]):
            raise NotActiveError(error["message"])


def _given_token(urls: list[str]) -> str | None:
    try:
        tokens = {**json.loads(os.environ.get(TOKENS_VARIABLE) or "{}")}
    except (ValueError, TypeError):
        raise InputError(f"{TOKENS_VARIABLE} must be a JSON object of tokens by address.") from None
    return next((str(tokens[url]) for url in urls if url in tokens), None)


def _kerberos(server: str) -> Any:
    try:
        import requests_kerberos
    except ImportError:
        raise InputError(
            f'HDFS at {server} asks for Kerberos. Run pip install ".[kerberos]", then kinit.'
        ) from None
    # Its debug log holds the tickets that it sends.
    logging.getLogger("requests_kerberos").setLevel(logging.CRITICAL)
    # As in Hadoop's client, TLS vouches for the server: data nodes give no Kerberos answer.
    return requests_kerberos.HTTPKerberosAuth(requests_kerberos.DISABLED, send_cbt=False)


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
