"""The flops a second of a large float32 matrix product. As a program it prints PyTorch's."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

SIZE = 1500


def best_rate(convert: Callable[[np.ndarray], Any]) -> float:
    square = convert(np.random.default_rng(0).standard_normal((SIZE, SIZE), np.float32))
    return 2 * SIZE**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=10))


if __name__ == "__main__":
    import torch

    print(best_rate(torch.from_numpy))
