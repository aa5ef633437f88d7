"""Scoring adult's raw rows from a pandas frame on one thread, beside a scikit-learn pipeline."""

import itertools
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from bench.common import ROOT, command, interleave, run, scratch, seconds
from bench.peers.sklearn_scoring import make_scorer, predict
from bench.race import Result, check, fastest
from nn import load_model
from nn.data.encode.kinds.category import Levels
from nn.model.model import Model

PEERS = ("scikit-learn", "pandas")
CHUNKS = (1 << 14, 1 << 16, 1 << 20)
# This is the preprocessing that scikit-learn has too: z-scores and one-hot levels.
PLAIN = {"encode.numbers": "zscore", "encode.clip": 0, "encode.categories": "onehot"}
PLAIN |= {"encode.min.count": 1, "input.missing": "", "validation.rate": 0, "iteration.count": 200}
PLAIN |= {"nn.bags": 1, "nn.hidden.nodes": "128,128"}


def train(settings: dict[str, object]) -> Model:
    with scratch() as folder:
        job = {"nn.output": folder / "model", "zk.servers": "memory"} | settings
        run(command("train", "conf/adult.properties", settings=job))
        return load_model(str(folder / "model"))


def copy_to_sklearn(model: Model, rows: pd.DataFrame, sparse: bool) -> Pipeline:
    steps, (first, *rest) = model.encoder.steps, model.program.matrices(model.weights)[1:]
    gains = np.concatenate([[one.gain] * one.size for one in model.encoder.features] + [[1]])
    # Our last input of a category, for unseen levels, is a level that no row has.
    levels = {step.column: [*step.levels, ""] for step in steps if isinstance(step, Levels)}
    scales = {step.column: (step.mean, step.std) for step in steps if step.column not in levels}
    return make_scorer(rows, scales, levels, [first * gains, *rest], sparse)


def race(options: Namespace) -> Iterator[Result]:
    model, usual, path = train(PLAIN), train({}), ROOT / "data/adult/adult.data.gz"
    adult = pd.read_csv(path, names=model.columns, skipinitialspace=True)[model.feature_names]
    rows = adult.iloc[np.arange(options.rows) % len(adult)].reset_index(drop=True)
    scorers = [copy_to_sklearn(model, adult, sparse) for sparse in (False, True)]
    pa.set_cpu_count(1)
    with threadpool_limits(1):
        choices = [partial(predict, *way) for way in itertools.product(scorers, CHUNKS)]
        theirs = fastest(choices, lambda choice: seconds(lambda: choice(rows[: 1 << 18])))
        gap = abs(model.predict(rows).ravel() - theirs(rows)).max()
        check(gap < 1e-4, f"our scores are up to {gap:.1e} from scikit-learn's")
        sides = {"ours": partial(model.predict, rows), "theirs": partial(theirs, rows)}
        sides["usual"] = partial(usual.predict, rows)
        times = interleave({name: partial(seconds, sides[name]) for name in sides}, options.repeats)
    work, notes = f"Scoring {len(rows):,} raw rows", f"scores within {gap:.0e}"
    yield Result(work, "scikit-learn's pipeline", times["ours"], times["theirs"], "s", 3, notes)
    work = "The same with our default model, which has bins and four bags of three layers"
    yield Result(work, "The same pipeline", times["usual"], times["theirs"], "s", 3)
