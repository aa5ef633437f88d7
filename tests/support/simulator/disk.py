"""A disk in memory that can fill up."""

import re

from guagua_py.errors import InputError, MachineError

SCRATCH = "/scratch"


class Disk:
    def __init__(self):
        self.files, self.count = {}, 0
        self.is_full, self.refused = False, set()
        self.copies_late, self._copying = False, {}
        """If true, a commit is installed although it was deleted, as an object store's copy is."""

    def status(self, path):
        return path in self.files

    def read(self, path, limit):
        if path not in self.files:
            raise InputError(f"{path} is gone")
        return self.files[path]

    def delete(self, path):
        if (content := self.files.pop(path, None)) and ".commit#" in path:
            self._copying[path] = content

    def stage(self, path, content, owner):
        if self.is_full:
            self.refused |= set() if path.startswith(SCRATCH) else {path}
            raise MachineError(f"Cannot write {path}: No space left on device.")
        self.count += 1
        self.files[f"{path}#{self.count}"] = content
        return f"{path}#{self.count}"

    def staged(self, path, owner):
        return [name for name in self.files if name.startswith(f"{path}#")]

    def starting_with(self, start, rest):
        return sorted(name for name in self.files if re.fullmatch(re.escape(start) + rest, name))

    def install(self, staged, path):
        late = self.copies_late and self._copying.pop(staged, None)
        self.files[path] = late or self.read(staged, None)
        self.files.pop(staged, None)

    def replace(self, path, content):
        self.install(self.stage(path, content, ""), path)
