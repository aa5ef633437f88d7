"""PyTorch's gradient pass on one thread: a request on each line, answered with its seconds.

Each request starts from the case's weights, and leaves what it computed in `outcome.npy`.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

LOSSES = {
    "squared": lambda z, y: ((torch.sigmoid(z[:, 0]) - y) ** 2).sum() / 2,
    "logistic": lambda z, y: functional.binary_cross_entropy_with_logits(
        z[:, 0], y, reduction="sum"
    ),
    "softmax": lambda z, y: functional.cross_entropy(z, y, reduction="sum"),
}


def main(folder: Path) -> None:
    case = np.load(folder / "case.npz")
    inputs, labels = torch.tensor(case["inputs"]), torch.tensor(case["labels"])
    labels = labels.long() if case["loss"] == "softmax" else labels
    activation, loss = getattr(torch, f"{case['activation']}_"), LOSSES[str(case["loss"])]
    matrices = [torch.tensor(case[name]).float() for name in case if name.startswith("arr_")]
    layers = torch.nn.ModuleList(torch.nn.Linear(m.shape[1] - 1, len(m)) for m in matrices)
    *hidden, last = layers

    def eager(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        for layer in hidden:
            x = activation(layer(x))
        return loss(last(x), y)

    def save(part: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """In Encog's order: the last layer first, and each bias after its neuron's weights."""
        parts = [torch.column_stack((part(a.weight), part(a.bias))).ravel() for a in layers[::-1]]
        np.save(folder / "outcome.npy", torch.cat(parts).numpy())

    compiled = torch.compile(eager, dynamic=False, fullgraph=True)
    for line in sys.stdin:
        mode, batch, rows = json.loads(line)
        with torch.no_grad():
            for layer, matrix in zip(layers, matrices, strict=True):
                layer.weight[:], layer.bias[:] = matrix[:, :-1], matrix[:, -1]
        optimizer = torch.optim.Adam(layers.parameters(), float(case["rate"]), fused=True)
        optimizer.zero_grad()
        forward = compiled if mode == "compiled" else eager
        batches = list(zip(inputs[:rows].split(batch), labels[:rows].split(batch), strict=True))
        start = time.perf_counter()
        for x, y in batches:
            forward(x, y).backward()
            if mode == "adam":
                optimizer.step()
                optimizer.zero_grad()
        elapsed = time.perf_counter() - start
        save(torch.detach if mode == "adam" else lambda weights: -weights.grad)
        print(elapsed, flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    main(Path(sys.argv[1]))
