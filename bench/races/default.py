"""The default job, from the command to the model, beside our bare kernel, PyTorch and one worker.

A rate counts the rows that the job's steps took, over all of the command's time.
"""

from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from bench.common import command, interleave, run, scratch, seconds
from bench.generated import write_parquet
from bench.race import Result, check, fastest, peer, threads
from nn import load_model
from nn.data.columns import Batch
from nn.kernels import Rows, make_kernel
from nn.kernels.interface import AdamRule, BatchStep, TrainState
from nn.model.compiler import draw_weights
from nn.training.spec.hyperparameters import Hyperparameters

PEERS = ("torch",)
CORES, KERNEL_STEPS, MOST_ENCODED_ROWS = 2, 200, 1 << 20


class Case:
    def __init__(self, folder: Path, rows: int) -> None:
        self.folder, self.rows = folder, rows
        self.job = write_parquet(folder / "table.parquet", rows) | {"nn.output": folder / "model"}

    def whole_job(self, settings: dict[str, int]) -> float:
        """The command's seconds for each row of its steps."""
        elapsed = seconds(lambda: run(command("train", "/dev/null", settings=self.job | settings)))
        self.model = load_model(self.job["nn.output"])
        self.hyper = Hyperparameters(**self.model.record["recipe"])
        steps = self.hyper.steps_after(self.model.record["history"][-1][0])
        self.trained = steps * self.hyper.batch_size * self.hyper.bags
        return elapsed / self.trained

    def encoded(self) -> np.ndarray:
        first = next(pq.ParquetFile(self.job["input.dir"]).iter_batches(MOST_ENCODED_ROWS))
        columns = {name: first[name].to_numpy().astype(np.float32) for name in first.column_names}
        return self.model.encoder.encode(Batch(len(first), columns), "float32", labelled=True)

    def bare_kernel(self, table: np.ndarray) -> float:
        """The seconds for a row in C alone, at a lane's batch, on as many cores as the job."""
        program, hyper = self.model.program, self.hyper
        kernel, cores = make_kernel(program, "float32"), min(CORES, hyper.shards * hyper.bags)
        shape = max(cores, hyper.bags), KERNEL_STEPS, hyper.batch_size // hyper.shards
        batches = np.random.default_rng(0).integers(len(table), size=shape)
        rule = AdamRule(hyper.learning_rate, 0.9, 0.2, hyper.l1, 0)
        rules = [rule._replace(is_muon=hyper.algorithm_of(n) == "muon") for n in range(shape[0])]
        steps = [[BatchStep(Rows(table, one), 0, rule.rate) for one in own] for own in batches]
        train_states = [TrainState(draw_weights(program, 0).astype(np.float32), {}) for _ in steps]
        with ThreadPoolExecutor(cores) as pool:
            elapsed = seconds(lambda: list(pool.map(kernel.train, train_states, rules, steps)))
        return elapsed / batches.size

    def save_for_pytorch(self, table: np.ndarray) -> None:
        ramps = [feature for feature in self.model.encoder.features if feature.kind == "ramp"]
        np.savez(
            self.folder / "case.npz",
            table=table,
            hidden=self.hyper.layers,
            bins=max(feature.size for feature in ramps),
            gain=ramps[0].gain,
            values=len(self.model.encoder.features) - len(ramps),
        )

    def pytorch(self, python: str | None, thread_count: int) -> float:
        arguments = peer(
            "torch_table", self.folder / "case.npz", self.hyper.batch_size, python=python
        )
        rate, first, last = map(float, run(arguments, env=threads(thread_count)).split())
        check(last < 0.8 * first, f"PyTorch's loss went from {first:.3f} only to {last:.3f}")
        return 1 / rate


def rates(case: Case, options: Namespace) -> Iterator[Result]:
    case.whole_job({"nn.passes": 0.01})  # It tells the peers the network and the batch.
    case.save_for_pytorch(table := case.encoded())
    thread_count = fastest((1, CORES), lambda count: case.pytorch(options.torch, count))
    sides = {
        "ours": lambda: case.whole_job({}),
        "kernel": lambda: case.bare_kernel(table),
        "torch": lambda: case.pytorch(options.torch, thread_count),
    }
    ours, kernel, torch = interleave(sides, options.repeats).values()
    work = f"The default job on {case.rows:,} rows, a row"
    notes = f"{case.hyper.shards} lanes, {case.trained / case.rows:.1f} passes"
    yield Result(work, "Our bare kernel", ours, kernel, "µs", 0.7, notes)
    yield Result(work, f"PyTorch on {thread_count} threads, its loop alone", ours, torch, "µs", 3)


def two_workers(case: Case, repeats: int) -> Result:
    digests = set()

    def turn(workers: int) -> float:
        elapsed = case.whole_job({"worker.number": workers, "nn.threads": 1}) * case.trained
        digests.add(hash(case.model.weights.tobytes()))
        return elapsed

    times = interleave({"two": lambda: turn(2), "one": lambda: turn(1)}, repeats)
    check(len(digests) == 1, "one worker and two reached different weights")
    work = f"The default job on {case.rows:,} rows, two workers of one thread"
    return Result(work, "One such worker", *times.values(), "s", 1.7)


def race(options: Namespace) -> Iterator[Result]:
    for rows in (options.rows // 20, 5 * options.rows):
        with scratch() as folder:
            yield from rates(Case(folder, rows), options)
    with scratch() as folder:
        yield two_workers(Case(folder, options.rows), options.repeats)
