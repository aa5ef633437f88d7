"""A step with an identifier of a million values, beside one with an identifier of a hundred.

Both tables have 20 numbers besides, and every value keeps its own vector. The time runs from the
first round's end to the last's, so it holds merging, validation and commits, but not loading.
"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.common import Clock, interleave, scratch
from bench.generated import write_parquet
from bench.race import Result, check
from guagua_py import configure, run_job
from nn import load_model
from nn.training.application import NNApplication
from nn.training.spec.hyperparameters import Hyperparameters

PEERS = ()
SETTINGS = {"encode.categories": "embedding", "encode.min.count": 1, "stop.patience": 0}


def step_seconds(job: dict, levels: int, sent: list[float], model_path: Path) -> float:
    values = job | SETTINGS | {"nn.output": model_path, "statistics.enable": True}
    model = load_model(run_job(NNApplication, configure(NNApplication, values), [clock := Clock()]))
    check(model.program.level_count == levels + 1, "some values have no vector")
    hyper, last = Hyperparameters(**model.record["recipe"]), max(clock.times)
    sent.append(sum(model.record["timing"]["bytes"].values()) / hyper.steps_after(last) / 1e6)
    return (clock.times[last] - clock.times[2]) / hyper.steps_between(2, last)


def race(options: Namespace) -> Iterator[Result]:
    with scratch() as folder:
        sides, sent = {}, {options.rows: [], 100: []}
        for levels, own in sent.items():
            job = write_parquet(folder / f"{levels}.parquet", 2 * options.rows, 20, levels)
            sides[str(levels)] = partial(step_seconds, job, levels, own, folder / "model")
        times = interleave(sides, options.repeats)
    work, rival = f"A step with an identifier of {options.rows:,} values", "One of 100 values"
    yield Result(work, rival, *times.values(), "ms", round(1 / 1.5, 3))
    yield Result(f"{work}, bytes sent by all roles", rival, *sent.values(), "MB", 0.5)
