"""Times the listing and planning of 10,000 and 100,000 part files, and stores each plan."""

import io
import os
import time
import uuid
from pathlib import Path

import polars as pl

from bench.common import row, scratch, zookeeper
from guagua_py import configure
from guagua_py.coordination.protocol.effects import drive
from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.protocol.lease import SUBMITTER, Lease
from guagua_py.coordination.protocol.lifecycle import open_job
from guagua_py.coordination.protocol.snapshots import Snapshot, store_plan
from guagua_py.coordination.protocol.znodes import read_payloads
from guagua_py.launch.roles import opened_plan, session
from guagua_py.storage import Storage
from nn.training.application import NNApplication

FILES_IN_A_PARTITION = 20


def write_parts(table: Path, count: int) -> None:
    content = io.BytesIO()
    pl.DataFrame({"label": [0, 1], "amount": [1.5, 2.5]}).write_parquet(content)
    for partition in range(count // FILES_IN_A_PARTITION):
        folder = table / f"day={partition // 10}" / f"region={partition % 10}"
        folder.mkdir(parents=True)
        write = uuid.uuid4()
        for part in range(FILES_IN_A_PARTITION):
            (folder / f"part-{part:05}-{write}.c000.snappy.parquet").write_bytes(content.getvalue())


def measure(inputs: str, folder: Path, servers: str) -> tuple[float, float, int, int]:
    """Returns the CPU seconds to plan, the seconds to store and fetch the plan, its bytes, and
    those of a commit that holds nothing else."""
    values = {
        "input.dir": inputs,
        "input.where": "day >= 0",
        "nn.output": folder / "model",
        "zk.servers": servers,
        "app.id": f"listing_{os.urandom(4).hex()}",
    }
    application = NNApplication(configure(NNApplication, values))
    started = time.process_time()
    plan = application.plan()
    application.input_ranges(plan)
    planning = time.process_time() - started
    job = Job(application, Storage(application.settings))
    with session(job.settings) as store:
        started = time.monotonic()
        drive(open_job(job, plan, Lease(job, SUBMITTER)), store, job.outage_patience)
        assert opened_plan(job, store).inputs.keys() == plan.inputs.keys()
        storing = time.monotonic() - started
        (job_plan,) = drive(read_payloads([job.znodes.plan]), store, job.outage_patience)
        kept = drive(store_plan(job, None, job_plan), store, job.outage_patience)
    return planning, storing, len(job_plan), len(Snapshot(1, kept, b"", b"", b"").to_bytes())


def main() -> None:
    sizes = "Plan, MB", "To ZooKeeper and back, s", "An empty commit, kB"
    row("Files", "Named by", "Planning, CPU s", "µs a file", *sizes)
    row(*["---"] * 7)
    with zookeeper() as servers:
        for count in (100, 10_000, 100_000):
            with scratch() as folder:
                write_parts(folder / "table", count)
                for inputs in ("table", "table/*/*/*.parquet"):
                    planning, storing, size, commit = measure(f"{folder}/{inputs}", folder, servers)
                    if count > 100:  # The first round only pays for the imports.
                        figures = planning, planning / count * 1e6, size / 1e6, storing
                        figures += (commit / 1e3,)
                        row(f"{count:,}", f"`{inputs}`", *(f"{one:.1f}" for one in figures))


if __name__ == "__main__":
    main()
