"""Ships to a task what it needs from the submitter: settings, small files and secrets."""

import getpass
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

from guagua_py.config import PREFIX, Entry, Settings, entries_from, read_options
from guagua_py.coordination.protocol.job import JobKey, JobOptions
from guagua_py.coordination.protocol.ownership import KEY_VARIABLE
from guagua_py.coordination.store.credentials import SECRET_VARIABLE, find_secret
from guagua_py.keys import FRAMEWORK_KEYS
from guagua_py.launch.local.processes import thread_limits
from guagua_py.launch.scratch import new_scratch
from guagua_py.storage import Storage
from guagua_py.storage.hadoop_conf import (
    HDFS_SECRET_VARIABLE,
    HdfsOptions,
    address_settings,
    write_site,
)
from guagua_py.storage.paths import HDFS_SCHEMES, OBJECT_SCHEMES

_FILE_KEYS = ("zk.tls.ca", "zk.tls.cert", "zk.tls.key", "hdfs.tls.ca")
_VARIABLES = ("GUAGUA_ZK_KEY_PASSWORD", "HADOOP_USER_NAME")
_MAX_FILE_BYTES = 4 << 20


@dataclass(frozen=True, repr=False)
class ShippedFiles:
    """Travels inside the task, so that no command line, log or page of Spark's shows it."""

    values: dict[str, str]
    files: dict[str, str]
    site: dict[str, str]
    variables: dict[str, str]
    working_folder: str

    @contextmanager
    def opened(self) -> Iterator[Settings]:
        """Does what `unpacked` does, but yields only the framework's settings."""
        known = {PREFIX + key.name for key in FRAMEWORK_KEYS}
        with self.unpacked() as (entries, _):
            yield Settings(FRAMEWORK_KEYS, [entry for entry in entries if entry.key in known])

    @contextmanager
    def unpacked(self) -> Iterator[tuple[list[Entry], Path]]:
        """Yields the settings' entries and a private folder, and then restores the process.

        Spark reuses the process for other tasks, which must not see the secrets.
        """
        spark_folder = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0]
        parent = self.values.get(PREFIX + "scratch.dir") or spark_folder
        folder = new_scratch(parent, "task").absolute()
        before = dict(os.environ)
        try:
            for key, text in self.files.items():
                (folder / key).write_text(text)
            write_site(folder / "hdfs-site.xml", self.site)
            os.environ.update(thread_limits(int(before.get("OMP_NUM_THREADS", 1))))
            os.environ.update(self.variables, HADOOP_CONF_DIR=str(folder))
            paths = {key: folder / key for key in self.files}
            shared = os.access(self.working_folder, os.X_OK)
            with chdir(self.working_folder if shared else "."):
                yield [*entries_from(self.values), *entries_from(paths)], folder
        finally:
            os.environ.clear()
            os.environ.update(before)
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def shipped_files_for(
    settings: Settings, paths: Sequence[str] = (), job_key: JobKey | None = None
) -> Iterator[ShippedFiles]:
    """Yields the files, with the credentials for each store that the settings or `paths` name."""
    storage = Storage(settings)
    options = read_options(JobOptions, settings)
    values = {entry.key: entry.text for entry in settings.entries if entry.key.startswith(PREFIX)}
    values.pop(PREFIX + "zk.secret.file", None)
    values.pop(PREFIX + "hdfs.secret.file", None)
    values[PREFIX + "worker.number"] = str(options.worker_count)  # Its default is our cores.
    files = {
        key: storage.read(settings[key], _MAX_FILE_BYTES, is_input=False).decode(errors="replace")
        for key in _FILE_KEYS
        if settings[key]
    }
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    if options.zookeeper.servers and (secret := find_secret(options.zookeeper)):
        variables[SECRET_VARIABLE] = secret
    if job_key:
        variables[KEY_VARIABLE] = job_key.secret
    if secret := read_options(HdfsOptions, settings).secret():
        variables[HDFS_SECRET_VARIABLE] = secret
    # YARN may run a container as another user.
    variables.setdefault("HADOOP_USER_NAME", getpass.getuser())
    schemes = "|".join([*HDFS_SCHEMES, *OBJECT_SCHEMES])
    named = re.findall(rf"\b(?:{schemes}):(?://[^/,\s]*|/)", " ".join([*values.values(), *paths]))
    with storage.delegated(named) as tokens:
        yield ShippedFiles(values, files, address_settings(), variables | tokens, os.getcwd())
