"""Finds which files a list of paths and globs means, and their partitions, by Hadoop's rules."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.filesystem import INCOMPLETE, FileStatus
from guagua_py.storage.paths import absolute, canonical
from guagua_py.values import split_outside_braces
from guagua_py.wire import Json

_MAX_ALTERNATIVES = 100_000
_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\\.|[^]\\])*\]|.", re.DOTALL)

Partition = dict[str, str | None]

_NULL = "__HIVE_DEFAULT_PARTITION__"

MAX_DEPTH = 32
# Hadoop hides `_` and `.`. We also skip unfinished uploads, S3's folder markers and desktop files.
_NOT_DATA = re.compile(
    r"[_.].*|.*\._COPYING_|.*_\$folder\$|~\$.*|.*~|Thumbs\.db|desktop\.ini", re.DOTALL
)


def is_glob(text: str) -> bool:
    return re.search(r"[*?\[{\\]", text) is not None


def alternatives(glob: str) -> list[str]:
    """Returns globs without braces that together match the same. Braces may nest and hold `/`."""
    done: list[str] = []
    waiting = [glob]
    while waiting:
        one = waiting.pop()
        if braces := _first_braces(one):
            start, end = braces
            choices = split_outside_braces(one[start + 1 : end], escapable=",{}")
            waiting += [one[:start] + choice + one[end + 1 :] for choice in reversed(choices)]
        else:
            done.append(one)
        if len(done) > _MAX_ALTERNATIVES:
            raise ValueError(f"its braces make over {_MAX_ALTERNATIVES} paths")
    return done


def name_pattern(glob: str) -> re.Pattern[str]:
    """Compiles a glob that has neither braces nor slashes."""
    try:
        return re.compile("".join(map(_translate, _TOKEN.findall(glob))), re.DOTALL)
    except re.error as error:
        raise ValueError(error.msg) from None


def _first_braces(glob: str) -> tuple[int, int] | None:
    opened = []
    for token in _TOKEN.finditer(glob):
        if token[0] == "{":
            opened.append(token.start())
        elif token[0] == "}" and opened:
            start = opened.pop()
            if not opened:
                return start, token.start()
    if opened:
        raise ValueError("a { is not closed")
    return None


def _translate(token: str) -> str:
    if token in ("[", "\\"):
        raise ValueError("a [ is not closed" if token == "[" else "a backslash escapes nothing")
    if not token.startswith("["):
        return {"*": ".*", "?": "."}.get(token) or re.escape(token[-1])
    is_negated = token[1] in "!^"
    members = re.findall(r"\\.|.", token[1 + is_negated : -1], re.DOTALL)
    inside = "".join(one if one == "-" else re.escape(one[-1]) for one in members)
    return f"[^{inside}]" if is_negated else f"[{inside}]"


def partition_of(named: str, below: Iterable[str]) -> Partition:
    """Reads the partition folders that end the path `named`, and those among the folders below."""
    upwards = (name for name in reversed(named.split("/")) if name not in ("", "."))
    folders = [*reversed(list(itertools.takewhile(is_partition, upwards))), *below]
    pairs = (folder.split("=", 1) for folder in folders if is_partition(folder))
    return {_unescape(name): partition_value(_unescape(value)) for name, value in pairs}


def partition_value(text: str) -> str | None:
    return None if text == _NULL else text


def is_partition(folder: str) -> bool:
    return folder.find("=") > 0


def _unescape(text: str) -> str:
    # Arrow escapes the bytes of UTF-8, while Hive and Spark escape only ASCII.
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return unquote(text, "latin-1")


@dataclass(frozen=True)
class InputFile:
    path: str
    name: str
    """This is relative to the folder that the user named, so it survives a move of the data."""
    size: int
    modified: int
    partition: Partition = field(default_factory=dict)
    """These columns have one value in all the file's rows, and need not stand in the file."""
    deletes: list[Json] = field(default_factory=list)
    """Each of these says where a table has recorded rows of the file as deleted."""

    @property
    def full_name(self) -> str:
        """Returns `name`, after any partitions that the user's own path to the file went into."""
        above = self.path.removesuffix(self.name).split("/")
        folders = [one for one in above if "=" in one and self.has_partition(one.partition("=")[0])]
        return "/".join([*folders, self.name])

    def has_partition(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.partition)

    def partition_value(self, name: str) -> str | None:
        """Finds the column in any letter case, since Hive lowers the names of folders."""
        return {key.casefold(): value for key, value in self.partition.items()}[name.casefold()]


class Listing:
    """Matches globs and walks folders. It asks the file system for each folder only once."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._listed: dict[str, list[FileStatus]] = {}
        self._by_name: dict[str, dict[str, FileStatus]] = {}

    def children(self, folder: str) -> list[FileStatus]:
        key = folder.rstrip("/")
        if key not in self._listed:
            children = self._listed[key] = self.storage.children(folder)
            self._by_name[absolute(folder)] = {child.name: child for child in children}
        return self._listed[key]

    def child(self, folder: str, name: str) -> FileStatus | None:
        """Looks for one child without listing `folder`, which may be huge or forbidden."""
        if (known := self._by_name.get(absolute(folder))) is not None:
            return known.get(name)
        with suppress(InputError):
            return self.storage.status(f"{folder}/{name}")
        return None

    def visible(self, folder: str) -> list[FileStatus]:
        children = self.children(folder)
        if self.child(folder, INCOMPLETE):
            raise InputError(
                f"{folder} holds {INCOMPLETE}: its parts are still arriving, or their writer was "
                "killed. Wait, or write the folder again."
            )
        return list(filter(_is_visible, children))

    def match(self, pattern: str) -> tuple[str, list[FileStatus]]:
        """Returns the folder that a path or a glob starts from, and what it names."""
        if literal := self.storage.status(pattern):
            return pattern if literal.is_folder else pattern.rpartition("/")[0], [literal]
        try:
            found = {one.path: one for glob in alternatives(pattern) for one in self._glob(glob)}
        except ValueError as error:
            raise InputError(f"The input {pattern} is not a valid glob: {error}.") from None
        if not found:
            raise InputError(f"The input {pattern} does not exist. Check the path.")
        return _split_glob(pattern)[0], sorted(found.values(), key=lambda one: one.path.split("/"))

    def walk(
        self,
        status: FileStatus,
        stop: Callable[[str], object] | None = None,
        depth: int = MAX_DEPTH,
    ) -> Iterator[FileStatus]:
        """Yields the data files at or below `status`, or a whole folder where `stop` says so."""
        if not status.is_folder:
            yield status
        elif depth == 0:
            raise InputError(f"{status.path}: folders are nested more than {MAX_DEPTH} deep.")
        else:
            self.children(status.path)  # `stop` can then look for children at no cost.
            if stop and stop(status.path):
                yield status
                return
            for child in self.visible(status.path):
                yield from self.walk(child, stop, depth - 1)

    def _glob(self, glob: str) -> list[FileStatus]:
        root, parts = _split_glob(glob)
        start = self.storage.status(root)
        matches = [start] if start and (parts or _is_visible(start)) else []
        for pattern in map(name_pattern, parts):
            folders = (match.path for match in matches if match.is_folder)
            children = itertools.chain.from_iterable(map(self.visible, folders))
            matches = [child for child in children if pattern.fullmatch(child.name)]
        return matches


def input_file(root: str, file: FileStatus) -> InputFile:
    """Describes a file that was found from the folder `root`."""
    name = file.path.removeprefix(root).lstrip("/")
    partition = partition_of(root, name.split("/")[:-1])
    return InputFile(file.path, name, file.size, file.modified, partition)


def distinct(files: Iterable[InputFile]) -> list[InputFile]:
    """Keeps the first of several paths to one file."""
    found: dict[str, InputFile] = {}
    for file in files:
        found.setdefault(canonical(file.path), file)
    return list(found.values())


def _split_glob(glob: str) -> tuple[str, list[str]]:
    """Returns the path that comes before the first wildcard, and the names from there on."""
    parts = glob.split("/")
    first = next((number for number, part in enumerate(parts) if is_glob(part)), None)
    if first is None:
        return glob, []
    return "/".join(parts[:first]) + "/" if first else "./", list(filter(None, parts[first:]))


def _is_visible(status: FileStatus) -> bool:
    # As in Spark, `_day=1` is a partition and not a hidden folder.
    is_partition = status.is_folder and status.name.startswith("_") and "=" in status.name
    return is_partition or not _NOT_DATA.fullmatch(status.name)
