"""The master's memory in iteration 1 of a job with many workers and a wide table.

python -m bench.profiles [WORKERS [COLUMNS]]

The master is the real one, on the in-memory store. The workers are simulated: their znodes repeat
the profile that one real worker made, and so share its bytes.
"""

import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from bench.common import peak_megabytes, scratch
from bench.generated import write_parquet
from guagua_py import Plan, configure
from guagua_py.coordination.protocol.effects import Procedure, drive
from guagua_py.coordination.protocol.job import Job
from guagua_py.coordination.protocol.lease import SUBMITTER, Lease
from guagua_py.coordination.protocol.lifecycle import open_job
from guagua_py.coordination.protocol.znodes import CHUNK_BYTES, commit_in_order, ensure
from guagua_py.coordination.store import Create
from guagua_py.coordination.store.memory import MemoryServer, MemoryStore
from guagua_py.launch.roles import make_role
from guagua_py.storage import Storage
from guagua_py.wire import Json
from nn.training.application import NNApplication

ROWS = 4000


def post_profiles(job: Job, plan: Plan, folder: Path) -> Procedure[int]:
    """Writes what all workers would have written, and returns the bytes of one."""
    payload = job.application.worker(plan, 1, folder).compute(1, None, {}).to_bytes()
    chunks = [payload[at : at + CHUNK_BYTES] for at in range(0, len(payload), CHUNK_BYTES)]
    yield from commit_in_order(
        [Create(job.znodes.round(1)), Create(job.znodes.masters), Create(job.znodes.master(0).node)]
    )
    yield from ensure(job.znodes.roster)
    roster = b'{"workers": %r}' % list(range(1, job.worker_count + 1))
    yield from commit_in_order([Create(f"{job.znodes.roster}/all", roster)])
    for number in range(1, job.worker_count + 1):
        slot = job.result_slot(1, number)
        yield from ensure(slot.chunks)
        parts = [Create(f"{slot.chunks}/{place}", chunk) for place, chunk in enumerate(chunks)]
        yield from commit_in_order([*parts, Create(slot.node)])
    return len(payload)


def main(workers: int = 1000, columns: int = 2000) -> None:
    class PublishedError(BaseException):
        """Ends the master after iteration 1."""

    def stop(iteration: int, figures: Json) -> None:
        print(f"The master has published iteration {iteration}, of {figures['weights']:,} weights.")
        raise PublishedError

    with scratch() as folder:
        values = write_parquet(folder / "table.parquet", ROWS, columns)
        values |= {"nn.output": folder / "model", "zk.servers": "memory", "app.id": "wide"}
        settings = configure(NNApplication, values | {"worker.number": workers})
        job, store = Job(NNApplication(settings), Storage(settings)), MemoryStore(MemoryServer())
        store.connect(0)
        plan = drive(open_job(job, job.application.plan(), Lease(job, SUBMITTER)), store, 0)
        size = drive(post_profiles(job, plan, folder / "worker"), store, 0)
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
        before, began = peak_megabytes(psutil.Process()), time.perf_counter()
        with suppress(PublishedError):
            drive(make_role(job, plan, "master-1", 1, folder, stop).run(), store, 0)
    print(
        f"{workers} profiles of {columns} columns have {workers * size / 1e9:.1f} GB in all. "
        f"It took {time.perf_counter() - began:.0f} s, and the process grew from {before:.0f} MB "
        f"to at most {peak_megabytes(psutil.Process()):.0f} MB."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
