"""Reads and writes the local file system."""

import os
import shutil
import stat
from pathlib import Path
from typing import BinaryIO

from guagua_py.storage.filesystem import FileStatus, FileSystem
from guagua_py.storage.paths import locate


class LocalFileSystem(FileSystem):
    def status(self, path: str) -> FileStatus | None:
        try:
            found = _plain(path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISDIR(found.st_mode) and not stat.S_ISREG(found.st_mode):
            raise OSError(f"{path} is a pipe or a device, not a file")
        return FileStatus(path, stat.S_ISDIR(found.st_mode), found.st_size, found.st_mtime_ns)

    def children(self, path: str) -> list[FileStatus]:
        with os.scandir(_plain(path)) as entries:
            return [self._child(f"{path.rstrip('/')}/{entry.name}", entry) for entry in entries]

    def _child(self, path: str, entry: os.DirEntry[str]) -> FileStatus:
        # A broken link stays in the listing, so that reading it fails and no rows go missing.
        found = self.status(path) if entry.is_file() or entry.is_dir() else None
        return found or FileStatus(path, False, 1, 0)

    def open(self, path: str) -> BinaryIO:
        return _plain(path).open("rb")

    def write(self, path: str, source: BinaryIO) -> None:
        _plain(path).parent.mkdir(parents=True, exist_ok=True)
        with _plain(path).open("wb") as file:
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())

    def rename(self, source: str, target: str) -> None:
        _plain(source).replace(_plain(target))

    def delete(self, path: str) -> None:
        if (found := self.status(path)) and found.is_folder:
            _plain(path).rmdir()
        elif found:
            _plain(path).unlink(missing_ok=True)

    def make_private(self, folder: str) -> None:
        _plain(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        if _plain(folder).lstat().st_uid != os.getuid():
            raise PermissionError("it belongs to another user")


def _plain(path: str) -> Path:
    return Path(locate(path).path).expanduser()
