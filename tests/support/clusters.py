"""Submitting to a cluster as its users do, and looking at the processes that result."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

import nn
from guagua_py.launch.local import child
from tests.support.jobs import COMMAND, DATA, ROOT, Outcome, flags, train
from tests.support.processes import heed_ctrl_c
from tests.support.services import require, unavailable

LETTER = {"iteration.count": 800, "nn.hidden.nodes": 8, "validation.rate": 0}
PATIENT = {"slots.timeout": 300_000, "zk.connect.timeout": 30_000}
"""For a machine so busy that a JVM takes a minute to start."""


def spark_sandbox():
    require("java", "Java 17 and Maven (for ZooKeeper and HDFS)")
    try:
        from sandbox import spark
    except ValueError:
        unavailable('pyspark (pip install ".[spark]")')
    return spark


def letter_on(hdfs_folder, upload):
    """The settings of a small job on letter, whose input `upload` puts in that folder."""
    upload(DATA / "letter/train.csv.gz")
    output = f"{hdfs_folder}/model.safetensors"
    return LETTER | {"input.dir": f"{hdfs_folder}/train.csv.gz", "nn.output": output}


def local_weights(tmp_path, zk):
    settings = LETTER | {"launcher": "local", "zk.servers": zk}
    return train(tmp_path / "local.safetensors", settings, conf="letter.properties").weights


def same_bytes(path, weights, settings={}):  # noqa: B006
    return nn.load_model(path, settings).weights.tobytes() == weights.tobytes()


class Submission:
    """A `guagua-nn` process. `properties` are Spark's."""

    def __init__(self, folder, arguments, settings, properties, variables=None):
        self._out, self._err = folder / "submitter.out", folder / "submitter.err"
        spark = [part for item in properties.items() for part in ("-D", "{}={}".format(*item))]
        settings = {"launcher": "spark"} | PATIENT | settings
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*COMMAND, *map(str, arguments), *flags(settings), *spark],
                cwd=ROOT,
                env=os.environ | spark_sandbox().LOOPBACK | (variables or {}),
                stdout=out,
                stderr=err,
                preexec_fn=heed_ctrl_c,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(100)
        self.process.kill()

    def await_progress(self):
        self.until(lambda: "Iteration " in self._err.read_text())

    def until(self, condition, seconds=400):
        deadline = time.monotonic() + seconds
        while not (answer := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"The job did not get that far:\n{self._err.read_text()}")
            time.sleep(0.02)
        return answer

    def outcome(self):
        return Outcome(self.process.wait(500), self._out.read_text(), self._err.read_text())


def processes_under(folder):
    """The command line of each process that keeps its files in this folder, by id."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"={folder}".encode() in (entry / "environ").read_bytes():
                found[int(entry.name)] = (entry / "cmdline").read_text().replace("\0", " ")
    return found


def role_process(folder, role):
    command = f"{child.__name__} {role}"
    ids = [pid for pid, line in processes_under(folder).items() if command in line]
    return ids[0] if ids else None


def executor_of(pid):
    while "ExecutorBackend" not in Path(f"/proc/{pid}/cmdline").read_text():
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return pid


def files_holding(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file() and path.stat().st_size < 1 << 24)
    return [path for path in files if text.encode() in path.read_bytes()]
