"""Two PyTorch ranks of one thread each, joined by gloo on loopback or across `RANK_HOSTS`."""

import os
import tempfile
from collections.abc import Callable
from datetime import timedelta

import torch
from torch import distributed

from sandbox.network import enter


def _rank(rank: int, store: str, work: Callable[[int], None]) -> None:
    if hosts := os.environ.get("RANK_HOSTS"):
        enter(hosts.split()[rank])
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0" if hosts else "lo"
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    distributed.init_process_group("gloo", store, timedelta(minutes=5), world_size=2, rank=rank)
    work(rank)
    distributed.destroy_process_group()


def run_ranks(work: Callable[[int], None]) -> None:
    """Forks, which spares each rank the imports that `torchrun` would repeat."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = (f"file://{folder}/store", work)
        torch.multiprocessing.start_processes(_rank, arguments, nprocs=2, start_method="fork")
