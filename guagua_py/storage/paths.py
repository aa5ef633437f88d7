"""Parses paths as Hadoop does, so that `hdfs:/data` and `hdfs:///data` are the same."""

import os
import posixpath
import re
from pathlib import Path
from typing import NamedTuple

HDFS_SCHEMES = ("hdfs", "webhdfs", "swebhdfs")
OBJECT_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gcs", "abfs": "azure", "abfss": "azure"}
_SCHEME = re.compile(r"([A-Za-z][\w+.-]*):(?://([^/]*)|(?=/))")


class Location(NamedTuple):
    scheme: str
    """This is empty for a plain local path."""
    authority: str
    path: str

    @property
    def system(self) -> str:
        """Returns the start of the paths on this file system, which is empty for the local one."""
        is_local = self.scheme in ("", "file") and not self.authority
        return "" if is_local else f"{self.scheme}://{self.authority}"

    @property
    def normal_path(self) -> str:
        """Returns the path from the root, without dots and doubled slashes."""
        return posixpath.normpath("/" + self.path.lstrip("/"))


def locate(path: str) -> Location:
    found = _SCHEME.match(path)
    if not found:
        return Location("", "", path)
    return Location(found[1], found[2] or "", path[found.end() :])


def has_scheme(path: str) -> bool:
    return bool(locate(path).scheme)


def absolute(path: str) -> str:
    """Returns a path that means the same in every working directory. It keeps symbolic links."""
    place = locate(path)
    if place.system:
        return place.system + place.normal_path
    return os.path.abspath(os.path.expanduser(place.path))


def canonical(path: str) -> str:
    """Returns the one spelling of a file's path, however the file was reached."""
    place = locate(path)
    return absolute(path) if place.system else os.path.realpath(os.path.expanduser(place.path))


def cache_folder() -> Path:
    """A user without a home, as in some containers, gets a folder that can never be made."""
    home = os.path.expanduser("~")
    usual = Path(home if os.path.isabs(home) else os.devnull, ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual, "guagua-py")


def hidden_sibling(path: str, suffix: str) -> str:
    """Returns a name beside `path` that Hadoop's listings skip."""
    folder, slash, name = path.rpartition("/")
    return f"{folder if slash else '.'}/.{name.lstrip('.')}" + (f".{suffix}" if suffix else "")
