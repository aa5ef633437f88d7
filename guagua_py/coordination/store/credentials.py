"""Finds a role's login for ZooKeeper. The secret is never a setting, so it is never copied."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from guagua_py.config import read_secret
from guagua_py.errors import InputError
from guagua_py.storage.paths import cache_folder

SECRET_VARIABLE = "GUAGUA_ZK_SECRET"


@dataclass(frozen=True)
class ZooKeeperOptions:
    servers: Annotated[str, "zk.servers"]
    session_timeout: Annotated[float, "zk.session.timeout"]
    connect_timeout: Annotated[float, "zk.connect.timeout"]
    reply_timeout: Annotated[float, "recovery.timeout"]
    secret_file: Annotated[str | None, "zk.secret.file"]
    sasl_mechanism: Annotated[str | None, "zk.sasl.mechanism"]
    sasl_service: Annotated[str, "zk.sasl.service"]
    tls_enable: Annotated[bool, "zk.tls.enable"]
    tls_ca: Annotated[str | None, "zk.tls.ca"]
    tls_cert: Annotated[str | None, "zk.tls.cert"]
    tls_key: Annotated[str | None, "zk.tls.key"]


def private_secret_file(servers: str) -> Path:
    """Holds a private ZooKeeper's secret while it runs, so that its owner can `inspect` it."""
    name = servers.replace("localhost", "127.0.0.1").replace("/", "_")[:200]
    return cache_folder() / "private" / name


def private_servers() -> list[str]:
    """Returns the addresses of this user's private ZooKeepers that are running."""
    return sorted(link.name for link in (cache_folder() / "private").glob("*") if link.exists())


def find_secret(zookeeper: ZooKeeperOptions) -> str | None:
    """Returns `user:password`, or None if each job is to have a key of its own."""
    private = private_secret_file(zookeeper.servers)
    source = private if os.path.isfile(private) else zookeeper.secret_file
    return read_secret(source, SECRET_VARIABLE)


def client_options(zookeeper: ZooKeeperOptions, secret: str | None) -> dict[str, Any]:
    """Returns the keyword arguments that make kazoo log in and encrypt."""
    options: dict[str, Any] = {}
    if mechanism := zookeeper.sasl_mechanism:
        options["sasl_options"] = {"mechanism": mechanism, "service": zookeeper.sasl_service}
        if mechanism == "DIGEST-MD5":
            if not secret:
                raise InputError(f"DIGEST-MD5 needs {SECRET_VARIABLE} or guagua.zk.secret.file.")
            user, _, password = secret.partition(":")
            options["sasl_options"] |= {"username": user, "password": password}
    elif secret:
        options["auth_data"] = [("digest", secret)]
    if zookeeper.tls_enable:
        files = {"ca": zookeeper.tls_ca, "cert": zookeeper.tls_cert, "key": zookeeper.tls_key}
        for name, file in files.items():
            if file and not os.path.isfile(file):
                raise InputError(f"guagua.zk.tls.{name}: there is no file {file}.")
        options |= {
            "use_ssl": True,
            "check_hostname": True,
            "ca": zookeeper.tls_ca,
            "certfile": zookeeper.tls_cert,
            "keyfile": zookeeper.tls_key,
            "keyfile_password": os.environ.get("GUAGUA_ZK_KEY_PASSWORD"),
        }
    return options
