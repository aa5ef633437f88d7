"""Says how to reach HDFS, without importing its client: our settings, and Hadoop's addresses."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from xml.etree import ElementTree

from guagua_py.config import read_secret
from guagua_py.errors import InputError
from guagua_py.storage.paths import locate

HDFS_SECRET_VARIABLE = "GUAGUA_HDFS_SECRET"
TOKENS_VARIABLE = "GUAGUA_HDFS_TOKENS"
"""Holds a JSON object: a delegation token for each name node's web address."""
_XINCLUDE = "{http://www.w3.org/2001/XInclude}"
_MAX_DEPTH = 20


@dataclass(frozen=True)
class HdfsOptions:
    web_address: Annotated[str | None, "hdfs.web.address"]
    user: Annotated[str | None, "hdfs.user"]
    secret_file: Annotated[str | None, "hdfs.secret.file"]
    tls_ca: Annotated[str | None, "hdfs.tls.ca"]
    recovery_timeout: Annotated[float, "recovery.timeout"]

    def secret(self) -> str | None:
        """Returns `user:password` for a gateway, if there is one."""
        return read_secret(self.secret_file, HDFS_SECRET_VARIABLE)


def web_addresses(scheme: str, authority: str, configured: str | None) -> list[str]:
    """Returns the HTTP addresses of the name nodes. `configured` is `guagua.hdfs.web.address`."""
    given = configured_addresses(configured) if scheme == "hdfs" else {}
    host = _host(authority)
    if urls := given.get(authority.lower()) or given.get(host):
        return urls
    site = read_site()
    default_scheme, _, default = site.get("fs.defaultFS", "").partition("://")
    default = default.strip("/") if default_scheme.endswith("hdfs") else ""
    if not authority and default:
        return web_addresses(scheme, default, configured)
    if urls := given.get(""):
        if _is_default(authority, default, urls, site):
            return urls
        if not default and not _service(authority, site):
            raise InputError(
                f"Cannot tell whether {urls[0]} serves hdfs://{authority}. If it does, set "
                f"guagua.hdfs.web.address={host}={urls[0]}; if not, add {host}=ADDRESS to that "
                "key, or set HADOOP_CONF_DIR."
            )
    return _from_site(scheme, authority, default, site)


def configured_addresses(configured: str | None) -> dict[str, list[str]]:
    """Returns the addresses of each cluster that the key names. The default's name is empty."""
    clusters: dict[str, list[str]] = {}
    for entry in filter(str.strip, re.split("[,;]", configured or "")):
        name, _, url = (part.strip() for part in entry.rpartition("="))
        url = (url if "://" in url else f"http://{url}").rstrip("/")
        if url not in (urls := clusters.setdefault(name.lower(), [])):
            urls.append(url)
    return clusters


def _is_default(authority: str, default: str, urls: list[str], site: dict[str, str]) -> bool:
    """Tells whether `authority` names the cluster that is served at `urls`."""
    host = _host(authority)
    if not authority or host == _host(default):
        ports = {name.partition(":")[2] for name in (authority, default)} - {""}
        return len(ports) < 2 or bool(_service(authority, site))
    if _service(authority, site):
        ours = {locate(url).authority for url in urls}
        known = _from_site("hdfs", authority, default, site)
        return any(locate(url).authority in ours for url in known)
    return host in (_host(locate(url).authority) for url in urls)


def _host(authority: str) -> str:
    return authority.partition(":")[0].lower().replace("localhost", "127.0.0.1")


def _service(authority: str, site: dict[str, str]) -> str | None:
    """Returns the name service that `authority` names. As in Hadoop, its port does not count."""
    name = authority.partition(":")[0]
    keys = "dfs.ha.namenodes", "dfs.namenode.http-address", "dfs.namenode.https-address"
    return name if any(f"{key}.{name}" in site for key in keys) else None


def _from_site(scheme: str, authority: str, default: str, site: dict[str, str]) -> list[str]:
    secure = scheme == "swebhdfs" or (
        scheme == "hdfs" and site.get("dfs.http.policy") == "HTTPS_ONLY"
    )
    protocol, port = ("https", 9871) if secure else ("http", 9870)
    if not authority:
        raise InputError(
            f"{scheme}:/// names no cluster. Set HADOOP_CONF_DIR to a folder whose core-site.xml "
            "has fs.defaultFS, or set guagua.hdfs.web.address."
        )
    key = f"dfs.namenode.{protocol}-address"
    host, _, given_port = authority.partition(":")
    if nodes := site.get(f"dfs.ha.namenodes.{host}"):
        names = [f"{key}.{host}.{node.strip()}" for node in nodes.split(",")]
        if missing := [name for name in names if name not in site]:
            raise InputError(f"hdfs-site.xml in HADOOP_CONF_DIR lacks {missing[0]}.")
        return list(dict.fromkeys(f"{protocol}://{site[name]}" for name in names))
    if scheme != "hdfs" and given_port:
        return [f"{protocol}://{authority}"]
    if address := site.get(f"{key}.{host}"):
        return [f"{protocol}://{address}"]
    if _host(default) == _host(authority) and not _is_default(authority, default, [], site):
        raise InputError(
            f"{scheme}://{authority} has another port than fs.defaultFS, so its web address is "
            f"unknown. Add {authority}=ADDRESS to guagua.hdfs.web.address."
        )
    address = site.get(key, f"0.0.0.0:{port}")
    # The unqualified address describes the default cluster, not any other that a path names.
    if address.startswith("0.0.0.0:") or _host(authority) not in (_host(default), _host(address)):
        address = f"{host}:{address.rpartition(':')[2]}"
    return [f"{protocol}://{address}"]


def read_site() -> dict[str, str]:
    """Reads core-site.xml and hdfs-site.xml in HADOOP_CONF_DIR, with includes and variables."""
    values: dict[str, str] = {}
    if folder := os.environ.get("HADOOP_CONF_DIR"):
        for path in (Path(folder, "core-site.xml"), Path(folder, "hdfs-site.xml")):
            if path.exists():
                values |= _read_file(path, _MAX_DEPTH)
    return {name: _expand(value, values) for name, value in values.items()}


def write_site(path: Path, values: Mapping[str, object]) -> None:
    root = ElementTree.Element("configuration")
    for name, value in values.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.ElementTree(root).write(path)


def address_settings() -> dict[str, str]:
    """Returns the part of the site that `web_addresses` reads. The rest may hold passwords."""
    names = ("fs.defaultFS", "dfs.http.policy", "dfs.ha.namenodes.", "dfs.namenode.http")
    return {name: value for name, value in read_site().items() if name.startswith(names)}


def _read_file(path: Path, depth: int) -> dict[str, str]:
    if depth == 0:
        raise InputError(f"{path}: includes are nested more than {_MAX_DEPTH} deep.")
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    values, waiting = {}, [root]
    while waiting:
        element = waiting.pop()
        included = path.parent / locate(element.get("href", "")).path
        if element.tag == "property":
            values[element.findtext("name", "").strip()] = element.findtext("value", "").strip()
        elif element.tag == _XINCLUDE + "include" and (
            included.exists() or element.find(_XINCLUDE + "fallback") is None
        ):
            values |= _read_file(included, depth - 1)
        else:
            waiting += reversed(element)
    return values


def _expand(value: str, values: dict[str, str]) -> str:
    def lookup(found: re.Match[str]) -> str:
        if found[1].startswith("env."):
            name, _, default = found[1].removeprefix("env.").partition(":-")
            return os.environ.get(name) or default or found[0]
        return values.get(found[1], found[0])

    for _ in range(_MAX_DEPTH):
        value = re.sub(r"\$\{([^${}]+)\}", lookup, value[:4096])
    return value
