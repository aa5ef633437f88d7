"""Five million transactions, tested on later months: the default job beside CatBoost and LightGBM.

Each side has both cores, and its time runs from the training file to the test rows' scores. Ours is
the commands `init`, `train` and `predict`. CatBoost is so slow that each side has a single turn.
"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from bench.common import command, run, scratch, seconds
from bench.generated_transactions import write_transactions
from bench.race import Result, peer, threads

PEERS, CORES = ("catboost", "lightgbm"), 2


def race(options: Namespace) -> Iterator[Result]:
    with scratch() as folder:
        write_transactions(folder, 5 * options.rows)
        job, model, scores = folder / "job.properties", folder / "model", folder / "out.parquet"
        commands = (
            command("init", folder / "train.parquet", "--label", "y", "-o", job, settings={}),
            command("train", job, settings={"nn.output": model}),
            command("predict", model, folder / "test.parquet", "-o", scores, settings={}),
        )
        ours = sum(seconds(partial(run, one)) for one in commands)
        is_fraud = pl.read_parquet(folder / "test.parquet")["y"] == "fraud"
        our_auc = roc_auc_score(is_fraud, pl.read_parquet(scores)["score"])
        work = f"{5 * options.rows:,} transactions, AUC {our_auc:.4f} on later months"
        for name, target in (("lightgbm", None), ("catboost", 2)):
            arguments = peer("trees", name, folder, folder / "outputs.npy", CORES)
            theirs = seconds(partial(run, arguments, env=threads(CORES)))
            auc = roc_auc_score(is_fraud, np.load(folder / "outputs.npy")[:, 0])
            notes = f"Its AUC is {auc:.4f}, which we {'reach' if our_auc >= auc else 'miss'}"
            yield Result(work, name, [ours], [theirs], "s", target, notes)
