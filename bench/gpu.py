"""The torch kernel beside an eager PyTorch loop on the same card, and beside our CPU path.

Run it with a Python that has PyTorch. `--device cpu --rows 20000` tries it where there is no GPU.
Our training time runs from the end of the first round, which encodes the rows, to that of the last.
"""

import argparse
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bench.common import Clock, command, interleave, row, run, scratch
from bench.generated import write_for_network
from bench.generated_transactions import write_transactions
from bench.race import HEADINGS, Result, check, peer
from guagua_py import configure, run_job
from nn import load_model
from nn.training.application import NNApplication
from nn.training.spec.hyperparameters import Hyperparameters

NETWORKS = ((100, 50, 1), (400, 128, 64, 1), (784, 512, 256, 10))
PRECISIONS, BATCH, TARGET, AUC_TOLERANCE = ("float32", "bfloat16"), 2048, 5, 0.002


class Run(NamedTuple):
    whole: float
    training: float
    steps: int
    weights: bytes


def train(values: dict[str, Any], conf: Path | None = None) -> Run:
    settings = configure(NNApplication, values, path=conf and str(conf))
    began = time.perf_counter()
    path = run_job(NNApplication, settings, [clock := Clock()])
    whole, model, last = time.perf_counter() - began, load_model(path), max(clock.times)
    steps = Hyperparameters(**model.record["recipe"]).steps_between(2, last)
    return Run(whole, clock.times[last] - clock.times[2], steps, model.weights.tobytes())


def beside_a_loop(
    folder: Path, sizes: tuple[int, ...], precision: str, options: argparse.Namespace
) -> Result:
    rows, weights = max(options.rows // 25, 4 * BATCH), set()
    job = write_for_network(folder / "rows.parquet", rows, sizes) | {"nn.output": folder / "model"}
    job |= {"nn.kernel": "torch", "nn.device": options.device, "nn.precision": precision}
    job |= {"nn.batch.size": BATCH, "nn.lanes": 1, "nn.dropout": 0, "nn.l1": 0, "nn.passes": 20}

    def ours() -> float:
        done = train(job)
        weights.add(done.weights)
        return done.training / done.steps

    def eager() -> float:
        arguments = options.device, precision, 20 * rows // BATCH, BATCH, *sizes
        seconds, first, last = map(float, run(peer("torch_steps", *arguments)).split())
        check(last < first, "the loop's loss does not fall")
        return seconds

    times = interleave({"ours": ours, "eager": eager}, options.repeats)
    check(len(weights) == 1, "the same seed gave other weights")
    work = f"A step of {'-'.join(map(str, sizes))} in {precision}"
    return Result(work, "An eager loop", *times.values(), "µs", TARGET)


def beside_the_cpu(folder: Path, options: argparse.Namespace) -> Iterator[Result]:
    write_transactions(folder, options.rows)
    conf, model = folder / "job.properties", folder / "model"
    run(command("init", folder / "train.parquet", "--label", "y", "-o", conf, settings={}))

    def scored(values: dict[str, Any]) -> tuple[Run, float]:
        done = train(values | {"nn.output": model}, conf)
        figures = run(command("evaluate", model, folder / "test.parquet", "--json", settings={}))
        return done, json.loads(figures)["auc"]

    cpu, cpu_auc = scored({})
    for precision in PRECISIONS:
        values = {"nn.kernel": "torch", "nn.device": options.device, "nn.precision": precision}
        ours, auc = scored(values)
        verdict = "within" if abs(auc - cpu_auc) <= AUC_TOLERANCE else "not within"
        notes = f"AUC {auc:.4f}, {verdict} {AUC_TOLERANCE} of {cpu_auc:.4f}"
        result = partial(Result, peer="Our CPU path", unit="s")
        work = f"Training on {options.rows:,} transactions in {precision}"
        yield result(work, ours=[ours.training], theirs=[cpu.training], target=TARGET, notes=notes)
        yield result("The whole job", ours=[ours.whole], theirs=[cpu.whole], target=None)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    row(*HEADINGS)
    with scratch() as folder:
        for sizes in NETWORKS:
            for precision in PRECISIONS:
                row(*beside_a_loop(folder, sizes, precision, options).cells())
        for result in beside_the_cpu(folder, options):
            row(*result.cells())


if __name__ == "__main__":
    main()
