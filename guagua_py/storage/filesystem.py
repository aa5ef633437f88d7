"""Defines what the rest of the code needs from a file system."""

from collections import Counter
from dataclasses import dataclass
from typing import BinaryIO, Protocol

INCOMPLETE = "_INCOMPLETE"
"""This file marks a folder while its parts arrive, where a folder cannot be renamed at once."""


@dataclass(frozen=True)
class FileStatus:
    path: str
    is_folder: bool
    size: int
    modified: int
    mode: int = 0o600
    group: str = ""
    has_acl: bool = False
    is_foreign: bool = False
    """This is true if the file is known to be another user's."""

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]


class FileSystem(Protocol):
    """Takes whole paths, with their scheme if they have one, and raises `OSError`s."""

    def status(self, path: str) -> FileStatus | None: ...

    def children(self, path: str) -> list[FileStatus]: ...

    def open(self, path: str) -> BinaryIO:
        """Returns a seekable stream that raises rather than end early."""

    def write(self, path: str, source: BinaryIO) -> None:
        """Creates a private file, and any missing folder above it, from a seekable stream."""

    def usual_mode(self) -> int:
        """Returns the mode that another program's new file would get."""

    def set_mode(self, path: str, mode: int) -> None: ...

    def set_group(self, path: str, group: str) -> None: ...

    def rename(self, source: str, target: str) -> None:
        """Replaces `target`, atomically where the server can, and keeps it if that fails."""

    def rename_if_absent(self, source: str, target: str) -> None:
        """Leaves an existing `target` as it is. `source` may remain."""

    def rename_folder(self, source: str, target: str) -> None:
        """Replaces `target`, which is missing or empty."""
        self.delete(target)
        self.rename(source, target)

    def delete(self, path: str) -> None:
        """Deletes a file or an empty folder if it exists."""

    def make_private(self, folder: str) -> None: ...

    def hosts(self, path: str, offset: int, length: int) -> Counter[str]:
        """Returns how many bytes of this range each machine stores, as far as that is known."""
        return Counter()

    def tokens(self) -> dict[str, str]:
        """Returns by web address the tokens with which another process can act for us."""
        return {}
