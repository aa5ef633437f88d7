"""Steps of AdamW in an eager loop. Prints a step's seconds, and the first and last loss.

The arguments are `ddp`, `cpu` or `cuda`, the products' type, the steps, the batch, and the layers.
"""

import sys
import time
from functools import partial
from itertools import pairwise

import torch
from torch.nn import functional

from bench.peers.gloo import run_ranks


def train(where: str, kind: str, steps: int, batch: int, sizes: list[int], rank: int = 0) -> None:
    device = "cpu" if where == "ddp" else where
    layers = [x for pair in pairwise(sizes) for x in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    network = torch.nn.Sequential(*layers[:-1]).to(device)
    if where == "ddp":
        network = torch.nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(network.parameters(), 0.001, fused=True)
    inputs = torch.randn(batch, sizes[0], device=device)
    labels = inputs[:, : max(2, sizes[-1])].argmax(dim=1)

    def step() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=kind == "bfloat16"):
            sums = network(inputs)
            if sizes[-1] == 1:
                loss = functional.binary_cross_entropy_with_logits(sums[:, 0], labels.float())
            else:
                loss = functional.cross_entropy(sums, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=where != "ddp")
        return loss.detach()

    first, *_ = [step().item() for _ in range(1 + steps // 5)]
    start = time.perf_counter()
    losses = [step() for _ in range(steps)]
    last = losses[-1].item()  # This waits for the device.
    if rank == 0:
        print((time.perf_counter() - start) / steps, first, last, flush=True)


if __name__ == "__main__":
    where, kind, *numbers = sys.argv[1:]
    steps, batch, *sizes = map(int, numbers)
    work = partial(train, where, kind, steps, batch, sizes)
    run_ranks(work) if where == "ddp" else work()
