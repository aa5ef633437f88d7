"""A bare master and two workers that pass vectors through znodes. Prints a round's seconds and
the last sum.

Each role makes one transaction a round, which also deletes its old node, and waits on watches.
"""

import multiprocessing
import sys
import threading
import time
import uuid

import numpy as np
from kazoo.client import KazooClient

WORKERS, PATIENCE = ("worker-1", "worker-2"), 60


def connect(servers: str) -> KazooClient:
    client = KazooClient(servers, PATIENCE)
    client.start()
    return client


def publish(client: KazooClient, role: str, number: int, data: bytes):
    transaction = client.transaction()
    transaction.create(f"/{role}-{number}", data)
    if number >= 2:
        transaction.delete(f"/{role}-{number - 2}")
    return transaction.commit_async()


def collect(client: KazooClient, paths: list[str]) -> list[np.ndarray]:
    """The watches go out together, and no read waits for the one before."""
    events, reads = {path: threading.Event() for path in paths}, []
    looks = [client.exists_async(path, lambda event: events[event.path].set()) for path in paths]
    for path, look in zip(paths, looks, strict=True):
        if not look.get(timeout=PATIENCE) and not events[path].wait(PATIENCE):
            raise TimeoutError(path)
        reads.append(client.get_async(path))
    return [np.frombuffer(read.get(timeout=PATIENCE)[0]) for read in reads]


def work(servers: str, name: str, size: int, rounds: int) -> None:
    client, result = connect(servers), np.ones(size)
    for number in range(rounds):
        sent = publish(client, name, number, result.tobytes())
        collect(client, [f"/master-{number}"])
        sent.get()
    client.stop()


def main(servers: str, size: int, rounds: int, skipped: int) -> None:
    root, times = f"/kazoo-{uuid.uuid4().hex}", []
    spawn = multiprocessing.get_context("spawn").Process
    workers = [
        spawn(target=work, args=(servers + root, name, size, rounds), daemon=True)
        for name in WORKERS
    ]
    client = connect(servers + root)
    client.ensure_path("/")
    for worker in workers:
        worker.start()
    for number in range(rounds):
        first, second = collect(client, [f"/{name}-{number}" for name in WORKERS])
        publish(client, "master", number, (total := first + second).tobytes())
        times.append(time.perf_counter())
    for worker in workers:
        worker.join(PATIENCE)
    client.stop()
    print(np.diff(times[skipped:]).mean(), total[0])


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
