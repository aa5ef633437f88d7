"""The all-reduce with which DDP ends a step. Prints a round's seconds and the last sum."""

import sys
import time
from functools import partial

import numpy as np
import torch

from bench.peers.gloo import run_ranks


def reduce(size: int, rounds: int, skipped: int, rank: int) -> None:
    bucket, times = torch.empty(size), []
    for _ in range(rounds):
        torch.distributed.all_reduce(bucket.fill_(1))
        times.append(time.perf_counter())
    if rank == 0:
        print(np.diff(times[skipped:]).mean(), bucket[0].item(), flush=True)


if __name__ == "__main__":
    run_ranks(partial(reduce, *map(int, sys.argv[1:])))
