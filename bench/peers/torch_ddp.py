"""Full-batch Adam in PyTorch DDP: each of two ranks parses its half of the text with polars.

It saves the layers as `[weights | bias]` matrices, and prints the seconds that the updates took.
"""

import mmap
import sys
import time
from contextlib import nullcontext
from functools import partial

import numpy as np
import polars as pl
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from bench.peers.gloo import run_ranks

FEATURES, HIDDEN = 100, 50


def read_half(path: str, rank: int) -> list[torch.Tensor]:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        middle = text.find(b"\n", len(text) // 2) + 1
        half = text[middle:] if rank else text[:middle]
    schema = {str(column): pl.Float32 for column in range(FEATURES + 1)}
    frame = pl.read_csv(half, has_header=False, separator="|", schema=schema, quote_char=None)
    parts = frame.drop("0"), frame.select("0")
    return [torch.from_numpy(part.to_numpy(order="c", writable=True)) for part in parts]


def train(path: str, output: str, updates: int, batch: int, rate: float, rank: int) -> None:
    inputs, labels = read_half(path, rank)
    batches = list(zip(inputs.split(batch), labels.split(batch), strict=True))
    torch.manual_seed(0)
    layers = torch.nn.Linear(FEATURES, HIDDEN), torch.nn.Linear(HIDDEN, 1)
    network = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(layers[0], torch.nn.Sigmoid(), layers[1]), gradient_as_bucket_view=True
    )
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    start = time.perf_counter()
    for _ in range(updates):
        for number, (x, y) in enumerate(batches, 1):
            with nullcontext() if number == len(batches) else network.no_sync():
                # Adam ignores the gradient's scale, so the sum need not become a mean.
                binary_cross_entropy_with_logits(network(x), y, reduction="sum").backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    if rank == 0:
        print(time.perf_counter() - start, flush=True)
        np.savez(output, *(torch.column_stack((a.weight, a.bias)).detach() for a in layers))


if __name__ == "__main__":
    path, output, updates, batch, rate = sys.argv[1:]
    run_ranks(partial(train, path, output, int(updates), int(batch), float(rate)))
