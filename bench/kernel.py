"""The gradient pass on one thread, beside PyTorch in eager float32 at its best batch size.

python -m bench.kernel PYTHON_WITH_TORCH
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bench.common import interleave, ratio, row, scratch, seconds, spread
from nn.data.encoding import Encoder, Standard, Target
from nn.kernels import Rows, make_kernel
from nn.model.compiler import compile_graph, draw_weights
from nn.model.graph import Graph
from nn.training.exact import ExactSum, Grid
from nn.training.optimizers import Adam
from nn.training.shard import UNIT_ROWS

NETWORKS = [
    ((100, 2, 1), "sigmoid", "squared", 1 << 20),
    ((100, 50, 1), "sigmoid", "squared", 1 << 19),
    ((400, 128, 64, 1), "relu", "logistic", 1 << 15),
    ((784, 512, 256, 10), "relu", "softmax", 1 << 13),
]
BATCHES, SMALL_BATCH, REPEATS = (512, 1024, 2048, 4096, 8192, 32768), 256, 7


def compare(
    python: str,
    folder: Path,
    sizes: tuple[int, ...],
    activation: str,
    loss: str,
    count: int,
    peak: float,
) -> None:
    classes = [str(number) for number in range(max(2, sizes[-1]))]
    target = Target("y", "multiclass" if loss == "softmax" else "binary", classes)
    encoder = Encoder([Standard(str(column)) for column in range(sizes[0])], [target])
    program = compile_graph(Graph.layered(sizes[1:-1], activation, 0, [{"loss": loss}]), encoder)
    kernel, weights, random = (
        make_kernel(program, "float32"),
        draw_weights(program, 0),
        np.random.default_rng(0),
    )
    table = random.standard_normal((count, encoder.row_width), np.float32)
    table[:, -2], table[:, -1] = random.integers(0, len(classes), count), 1
    case = {"inputs": table[:, :-2], "labels": table[:, -2], "activation": activation, "loss": loss}
    np.savez(folder / "case.npz", *program.matrices(weights)[1:], **case)

    def gradient() -> np.ndarray:
        """As a worker does it, the exact sum included."""
        total, prepared = (
            ExactSum(weights.size + 2, Grid.around(1e4, 1000)),
            kernel.prepare(weights),
        )
        for start in range(0, count, UNIT_ROWS):
            total.add(kernel.gradient(prepared, Rows(table, np.arange(start, start + UNIT_ROWS))))
        return total.total[:-2]

    def steps() -> None:
        current, state, rule = weights, {}, Adam()
        for start in range(0, few, SMALL_BATCH):
            sums = kernel.gradient(
                kernel.prepare(current), Rows(table, np.arange(start, start + SMALL_BATCH))
            )
            change, state = rule.step(
                current, sums[:-2].astype(np.float32), state, 1e-9, SMALL_BATCH
            )
            current = current + change

    script, few = Path(__file__).with_name("torch_peer.py"), min(count, 1 << 16)
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [python, "-P", script, folder / "case.npz"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
    ) as peer:

        def torch(batch: int, rows: int = count, steps: bool = False) -> list[float]:
            print(json.dumps([batch, rows, steps]), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        if not np.isclose(torch(1024)[1], np.linalg.norm(gradient()), rtol=1e-3):
            raise SystemExit(f"The gradients of {sizes} differ.")
        best = min(BATCHES, key=lambda batch: min(torch(batch)[0], torch(batch)[0]))
        large = interleave(
            {"ours": lambda: seconds(gradient), "torch": lambda: torch(best)[0]}, REPEATS
        )
        small = interleave(
            {"ours": lambda: seconds(steps), "torch": lambda: torch(SMALL_BATCH, few, True)[0]},
            REPEATS,
        )
    products = [a * b for a, b in itertools.pairwise(sizes)]
    flops = 2 * (3 * sum(products) - products[0]) * count / statistics.median(large["ours"])
    rates = [spread([count / time / 1e6 for time in large[side]]) for side in large]
    row(
        "-".join(map(str, sizes)),
        kernel.name,
        *rates,
        best,
        ratio(large["torch"], large["ours"]),
        f"{flops / peak:.0%}",
        ratio(small["torch"], small["ours"]),
    )


def main() -> None:
    square = np.ones((1500, 1500), np.float32)
    with threadpool_limits(1):
        peak = 2 * 1500**3 / min(seconds(lambda: square @ square) for _ in range(5))
    print(f"sgemm on one thread: {peak / 1e9:.0f} GFLOP/s. Rates are millions of rows a second.")
    row(
        "Network",
        "Kernel",
        "Ours",
        "PyTorch",
        "Its batch",
        "Ratio",
        "Of sgemm",
        "Ratio at batch 256 with Adam",
    )
    with scratch() as folder:
        for network in NETWORKS:
            compare(sys.argv[1], folder, *network, peak)


if __name__ == "__main__":
    main()
