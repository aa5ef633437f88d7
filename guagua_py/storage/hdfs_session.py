"""Logs in to HDFS with a plain user name, a Kerberos ticket, a delegation token or a password."""

import getpass
import json
import logging
import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import requests

from guagua_py.errors import InputError
from guagua_py.storage.hadoop_conf import (
    HDFS_SECRET_VARIABLE,
    TOKENS_VARIABLE,
    HdfsOptions,
    configured_addresses,
)

_TOKEN = re.compile(r"\b(delegation|token)=[\w%-]+")
_NOT_ACTIVE = re.compile(r"\b(Standby|Retriable|ObserverRetryOnActive)Exception\b")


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
