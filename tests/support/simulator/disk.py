"""A disk in memory that can fill up."""

from guagua_py.errors import InputError, MachineError

SCRATCH = "/scratch"


class Disk:
    def __init__(self):
        self.files, self.count = {}, 0
        self.is_full, self.refused = False, set()

    def status(self, path):
        return path in self.files

    def read(self, path, limit):
        if path not in self.files:
            raise InputError(f"{path} is gone")
        return self.files[path]

    def delete(self, path):
        self.files.pop(path, None)

    def stage(self, path, content, owner):
        if self.is_full:
            self.refused |= set() if path.startswith(SCRATCH) else {path}
            raise MachineError(f"Cannot write {path}: No space left on device.")
        self.count += 1
        self.files[f"{path}#{self.count}"] = content
        return f"{path}#{self.count}"

    def staged(self, path, owner):
        return [name for name in self.files if name.startswith(f"{path}#")]

    def install(self, staged, path):
        self.files[path] = self.read(staged, None)
        del self.files[staged]

    def replace(self, path, content):
        self.install(self.stage(path, content, ""), path)
