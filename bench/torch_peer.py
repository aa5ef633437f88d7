"""PyTorch's side of `bench.kernel`, in PyTorch's own environment: a request in, a time out."""

import json
import sys
import time

import numpy as np
import torch
from torch.nn import functional

torch.set_num_threads(1)
LOSSES = {
    "squared": lambda z, y: ((torch.sigmoid(z[:, 0]) - y) ** 2).sum() / 2,
    "logistic": lambda z, y: functional.binary_cross_entropy_with_logits(
        z[:, 0], y, reduction="sum"
    ),
    "softmax": lambda z, y: functional.cross_entropy(z, y.long(), reduction="sum"),
}


def main() -> None:
    case = np.load(sys.argv[1])
    inputs, labels = torch.tensor(case["inputs"]), torch.tensor(case["labels"])
    activation = {"sigmoid": torch.nn.Sigmoid, "relu": torch.nn.ReLU}[str(case["activation"])]
    layers: list[torch.nn.Module] = []
    for matrix in (torch.tensor(case[name]).float() for name in case if name.startswith("arr_")):
        linear = torch.nn.Linear(matrix.shape[1] - 1, len(matrix))
        linear.weight.data, linear.bias.data = matrix[:, :-1].contiguous(), matrix[:, -1].clone()
        layers += [linear, activation()]
    network, loss = torch.nn.Sequential(*layers[:-1]), LOSSES[str(case["loss"])]
    optimizer = torch.optim.Adam(network.parameters(), 1e-9, fused=True)
    for line in sys.stdin:
        batch, rows, steps = json.loads(line)
        network.zero_grad()
        start = time.perf_counter()
        for x, y in zip(inputs[:rows].split(batch), labels[:rows].split(batch), strict=True):
            loss(network(x), y).backward()
            if steps:
                optimizer.step()
                optimizer.zero_grad()
        elapsed = time.perf_counter() - start
        norm = 0 if steps else sum(float((p.grad**2).sum()) for p in network.parameters()) ** 0.5
        print(json.dumps([elapsed, norm]), flush=True)


if __name__ == "__main__":
    main()
