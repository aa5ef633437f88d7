"""Steps of Adam in PyTorch DDP. Prints a step's seconds, and the first and last loss."""

import sys
import time
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from bench.peers.gloo import run_ranks


def train(steps: int, batch: int, sizes: list[int], rank: int) -> None:
    layers = [x for pair in pairwise(sizes) for x in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    network = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*layers[:-1]), gradient_as_bucket_view=True
    )
    optimizer = torch.optim.AdamW(network.parameters(), 0.001, fused=True)
    inputs, times, losses = torch.randn(batch, sizes[0]), [], []
    labels = inputs[:, : max(2, sizes[-1])].argmax(dim=1)
    for _ in range(steps):
        sums = network(inputs)
        if sizes[-1] == 1:
            loss = functional.binary_cross_entropy_with_logits(sums[:, 0], labels.float())
        else:
            loss = functional.cross_entropy(sums, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        times.append(time.perf_counter())
        losses.append(loss.item())
    if rank == 0:
        print(np.diff(times[steps // 5 :]).mean(), losses[0], losses[-1], flush=True)


if __name__ == "__main__":
    steps, batch, *sizes = map(int, sys.argv[1:])
    run_ranks(partial(train, steps, batch, sizes))
