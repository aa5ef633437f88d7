"""The gradient pass on one thread, in large batches and in small ones with Adam, beside PyTorch."""

import itertools
import json
import os
import statistics
import subprocess
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from bench.common import ROOT, interleave, scratch, seconds
from bench.machine import memory_rate, sgemm_rate
from bench.race import Result, check, fastest, peer, threads
from nn.data.encode.encoder import Encoder, Target
from nn.data.encode.kinds.number import Standard
from nn.kernels import Rows, make_kernel
from nn.kernels.interface import AdamRule
from nn.model.compiler import compile_graph, draw_weights
from nn.model.graph import Graph
from nn.training.exact_sums import ExactSum, Grid
from nn.training.job.shard import UNIT_ROWS, in_calls

PEERS = ("torch",)
BATCHES, SMALL_BATCH, RATE = (512, 1024, 2048, 4096, 8192, 32768), 256, 0.001


@dataclass(frozen=True)
class Network:
    sizes: tuple[int, ...]
    activation: str
    loss: str
    rows: int
    target: float
    adam_target: float


STEPS_IN_A_ROUND = 16  # As under parameter_averaging.
NETWORKS = (
    Network((100, 2, 1), "sigmoid", "squared", 1 << 20, 3.5, 10),
    Network((100, 50, 1), "sigmoid", "squared", 1 << 19, 2.5, 4),
    Network((400, 128, 64, 1), "relu", "logistic", 1 << 15, 1.7, 2),
    Network((784, 512, 256, 10), "relu", "softmax", 1 << 13, 1.2, 1.2),
)


class Case:
    """A network, its first weights, and rows whose labels it can learn."""

    def __init__(self, network: Network, kernel: str = "auto") -> None:
        self.network, (inputs, *hidden, outputs) = network, network.sizes
        self.name = "-".join(map(str, network.sizes))
        classes = [str(number) for number in range(max(2, outputs))]
        target = Target("y", "multiclass" if outputs > 1 else "binary", classes)
        encoder = Encoder([Standard(str(column)) for column in range(inputs)], [target])
        graph = Graph.layered(hidden, network.activation, 0, [{"loss": network.loss}])
        self.program = compile_graph(graph, encoder)
        self.kernel = make_kernel(self.program, "float32", kernel)
        self.weights = draw_weights(self.program, 0)
        shape = (network.rows, encoder.row_width)
        self.table = np.random.default_rng(0).standard_normal(shape, np.float32)
        self.table[:, -2], self.table[:, -1] = self.table[:, : len(classes)].argmax(axis=1), 1
        index = np.arange(network.rows).reshape(-1, UNIT_ROWS)
        self.units = [Rows(self.table, unit) for unit in index]
        self.adam_rows = min(network.rows, 1 << 16)

    def mean_loss(self, weights: np.ndarray) -> float:
        rows = Rows(self.table, np.arange(self.adam_rows))
        loss, weight = self.kernel.gradients(self.kernel.prepare(weights), [rows])[0, -2:]
        return loss / weight


def our_gradient(case: Case) -> np.ndarray:
    """Over all the rows, as a worker does it, the exact sum included."""
    total = ExactSum(case.weights.size + 2, Grid.around(1e6, 1000))
    prepared = case.kernel.prepare(case.weights)
    for units in in_calls(case.units, case.weights.size, threads=1):
        total.add(case.kernel.gradients(prepared, units))
    return total.total[:-2]


def our_adam(case: Case) -> np.ndarray:
    """The weights after a step on each small batch of the first `adam_rows` rows, in order."""
    parts = np.arange(case.adam_rows).reshape(-1, SMALL_BATCH)
    batches, rule = [(Rows(case.table, part), 0) for part in parts], AdamRule(RATE, 0.9, 0, 0, 0)
    weights, state = case.weights, {}
    for start in range(0, len(batches), STEPS_IN_A_ROUND):
        in_round = batches[start : start + STEPS_IN_A_ROUND]
        weights, state, _ = case.kernel.descend(weights, state, rule, in_round)
    return weights


@contextmanager
def pytorch(python: str | None, case: Case) -> Iterator[tuple[Callable, Callable]]:
    """A function that times a request, and one that loads what the last request computed."""
    network, table = case.network, case.table
    with scratch() as folder:
        np.savez(
            folder / "case.npz",
            *case.program.matrices(case.weights)[1:],
            inputs=table[:, :-2],
            labels=table[:, -2],
            activation=network.activation,
            loss=network.loss,
            rate=RATE,
        )
        command, pipe = peer("torch_kernel", folder, python=python), subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=threads(1)
        ) as process:

            def time(mode: str, batch: int, rows: int = network.rows) -> float:
                print(json.dumps([mode, batch, rows]), file=process.stdin, flush=True)
                check(bool(answer := process.stdout.readline()), f"PyTorch failed in {mode} mode")
                return float(answer)

            yield time, lambda: np.load(folder / "outcome.npy").astype(np.float64)


@contextmanager
def one_core() -> Iterator[None]:
    """For both sides, since two cores may run at different speeds."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def share_of_machine(case: Case, row_seconds: float) -> str:
    products = [a * b for a, b in itertools.pairwise(case.network.sizes)]
    flops = 2 * (3 * sum(products) - products[0])  # The first layer needs no input gradient.
    sgemm, bandwidth = sgemm_rate(), memory_rate()
    floor, limit = max(
        (flops / sgemm, f"sgemm's {sgemm / 1e9:.0f} GFLOP/s"),
        (case.table[0].nbytes / bandwidth, f"memory's {bandwidth / 1e9:.1f} GB/s"),
    )
    return f"{case.kernel.name}, at {floor / row_seconds:.0%} of {limit}"


def large_batches(case: Case, time: Callable, outcome: Callable, repeats: int) -> Iterator[Result]:
    network, gradient, best = case.network, our_gradient(case), {}
    for mode in ("eager", "compiled"):
        best[mode] = fastest((b for b in BATCHES if b <= network.rows), partial(time, mode))
        gap = np.linalg.norm(outcome() - gradient) / np.linalg.norm(gradient)
        check(gap < 1e-3, f"the gradient of {case.name} is {gap:.1e} from PyTorch's {mode} one")
    sides = {mode: partial(time, mode, batch) for mode, batch in best.items()}
    times = interleave({"ours": lambda: seconds(lambda: our_gradient(case))} | sides, repeats)
    ours, eager, compiled = ([one / network.rows for one in side] for side in times.values())
    work, share = f"Gradient of {case.name}, a row", share_of_machine(case, statistics.median(ours))
    yield Result(work, f"PyTorch, batch {best['eager']}", ours, eager, "µs", network.target, share)
    yield Result(work, f"`torch.compile`, batch {best['compiled']}", ours, compiled, "µs", None)


def small_batches(case: Case, time: Callable, outcome: Callable, repeats: int) -> Result:
    theirs = partial(time, "adam", SMALL_BATCH, case.adam_rows)
    theirs()
    first, our_loss, their_loss = map(case.mean_loss, (case.weights, our_adam(case), outcome()))
    losses = f"loss from {first:.4f} to {our_loss:.4f}, and to {their_loss:.4f} in PyTorch"
    check(
        abs(our_loss - their_loss) < 0.01 * (first - their_loss), f"{case.name} took the {losses}"
    )
    times = interleave({"ours": lambda: seconds(lambda: our_adam(case)), "torch": theirs}, repeats)
    steps = ([one * SMALL_BATCH / case.adam_rows for one in side] for side in times.values())
    work = f"{case.name} at batch {SMALL_BATCH} with Adam, a step"
    return Result(work, "PyTorch, fused Adam", *steps, "ms", case.network.adam_target, losses)


def race(options: Namespace) -> Iterator[Result]:
    for network in NETWORKS:
        case = Case(network, options.kernel)
        with one_core(), pytorch(options.torch, case) as (time, outcome), threadpool_limits(1):
            yield from large_batches(case, time, outcome, options.repeats)
            yield small_batches(case, time, outcome, options.repeats)
