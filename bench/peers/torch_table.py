"""PyTorch trains our default network on encoded rows, and prints how many it takes a second.

Bins are looked up in one embedding bag, as an expert would have it, and never become columns.
"""

import sys
import time
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

WARM_STEPS, STEPS = 5, 60


def main(path: str, batch: int) -> None:
    case = np.load(path)
    table, bins, values = torch.tensor(case["table"]), int(case["bins"]), int(case["values"])
    lookups, hidden = table.shape[1] - values - 2, case["hidden"].tolist()
    ramps = torch.nn.Parameter(torch.zeros(lookups, bins + 1, hidden[0]))
    layers = torch.nn.ModuleList(
        torch.nn.Linear(*sizes) for sizes in pairwise([values, *hidden, 1])
    )
    optimizer = torch.optim.AdamW(
        [ramps, *layers.parameters()], 0.005, weight_decay=0.2, fused=True
    )
    offsets, losses = torch.arange(lookups) * (bins + 1), []
    for step, index in enumerate(torch.randint(len(table), (WARM_STEPS + STEPS, batch))):
        if step == WARM_STEPS:
            start = time.perf_counter()
        rows = table[index]
        positions = rows[:, values:-2]
        low = positions.long().clamp_(max=bins - 1)
        share, low = positions - low, low + offsets
        x = layers[0](rows[:, :values]) + functional.embedding_bag(
            torch.hstack([low, low + 1]),
            ramps.cumsum(1).flatten(0, 1),
            mode="sum",
            per_sample_weights=torch.hstack([1 - share, share]) * float(case["gain"]),
        )
        for layer in layers[1:]:
            x = layer(functional.dropout(x.relu_(), 0.05))
        loss = functional.binary_cross_entropy_with_logits(x[:, 0], rows[:, -2])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    print(STEPS * batch / (time.perf_counter() - start), losses[0], losses[-1])


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    main(sys.argv[1], int(sys.argv[2]))
