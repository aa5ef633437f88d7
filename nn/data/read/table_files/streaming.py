"""Reads the log of a file sink of Spark's Structured Streaming, which lists the committed files."""

import json
import re
from urllib.parse import unquote

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile, is_partition, partition_of
from guagua_py.storage.paths import locate
from guagua_py.wire import Json, parsing
from nn.data.read.source import TableSnapshot
from nn.data.read.table_files.found import TableFiles

LOG = "_spark_metadata"
_MAX_LOG_BYTES = 2 << 30


def live_files(storage: Storage, root: str, version: int | None) -> TableFiles:
    """Returns the files of the batches up to `version`, and by default of all."""
    logs = {
        int(child.name.removesuffix(".compact")): child.path
        for child in storage.children(f"{root}/{LOG}")
        if re.fullmatch(r"\d+(\.compact)?", child.name)
    }
    last = max(logs, default=-1) if version is None else version
    # A compacted log repeats all those before it.
    first = max((n for n in logs if n <= last and logs[n].endswith(".compact")), default=0)
    files: dict[str, InputFile] = {}
    for batch in range(first, last + 1):
        if batch not in logs:
            raise InputError(
                f"{root}/{LOG} has no batch {batch}, so the stream's files are not known. "
                "Check guagua.input.snapshot, or copy the log again."
            )
        with parsing(f"The log {logs[batch]} is damaged"):
            heading, *lines = storage.read(logs[batch], _MAX_LOG_BYTES).splitlines()
            if heading != b"v1":
                raise ValueError("it does not start with v1")
            for entry in map(json.loads, filter(None, lines)):
                file = _file(root, entry)
                files[file.name] = file
                if entry["action"] != "add":
                    del files[file.name]
    return TableFiles(list(files.values()), TableSnapshot("streaming", root, "", last))


def _file(root: str, entry: Json) -> InputFile:
    """Finds the file below `root`, since the log still names the old place of a moved table."""
    path = unquote(locate(entry["path"]).path)
    *folders, name = path.removeprefix(locate(root).path + "/").split("/")
    start = max((n for n, folder in enumerate(folders, 1) if not is_partition(folder)), default=0)
    name = "/".join([*folders[start:], name])
    partition = partition_of(root, folders[start:])
    return InputFile(f"{root}/{name}", name, entry["size"], entry["modificationTime"], partition)
