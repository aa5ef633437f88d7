"""Setting a key changes only what that key means."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from guagua_py import configure
from nn.model.compiler import compile_graph
from nn.model.graph import Graph
from nn.training.application import NNApplication
from nn.training.spec import hyperparameters
from nn.training.spec.hyperparameters import Schedule, choose_hyperparameters
from nn.training.spec.network import describe_cost
from tests.support.jobs import train, write_table
from tests.support.networks import plain_encoder

RECIPE_KEYS = {
    "nn.hidden.nodes": "layers",
    "nn.activation": "activation",
    "nn.rate.schedule": "rate_schedule",
    "nn.bags": "bags",
    "nn.batch.size": "batch_size",
    "nn.learning.rate": "learning_rate",
    "nn.dropout": "dropout",
    "nn.average": "average",
    "nn.lanes": "shards",
    "nn.averaging.outer.momentum": "outer_momentum",
    "stop.patience": "patience",
}


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    folder = tmp_path_factory.mktemp("defaults")
    write_table(folder / "table", rows=1000)
    settings = {"input.dir": folder / "table", "nn.passes": 10}
    return settings, train(folder / "model", settings)


def test_stating_every_listed_default_changes_nothing(default, tmp_path):
    settings, model = default
    keys = configure(NNApplication).keys.values()
    stated = {key.name: key.default for key in keys if not key.operational}
    stated |= {"nn.loss": "logistic", "nn.output.activation": "sigmoid", "nn.task": "binary"}
    again = train(tmp_path / "model", stated | settings)
    assert again.weights.tobytes() == model.weights.tobytes()


@pytest.mark.parametrize("key", RECIPE_KEYS)
def test_stating_what_the_job_chose_changes_nothing(default, tmp_path, key):
    settings, model = default
    again = train(tmp_path / "model", settings | {key: model.record["recipe"][RECIPE_KEYS[key]]})
    assert again.weights.tobytes() == model.weights.tobytes()


@pytest.mark.parametrize(
    ("change", "meant"),
    [
        ({"nn.hidden.nodes": 8}, {"layers"}),
        ({"nn.algorithm": "adam"}, {"algorithms", "learning_rate"}),
        ({"nn.output.activation": "linear", "nn.loss": "squared"}, set()),
        ({"nn.batch.size": 50}, {"batch_size", "validation_interval", "patience"}),
        ({"iteration.count": 9}, set()),
        ({"nn.strategy": "gradient_sum"}, {"algorithms"}),
    ],
)
def test_another_value_leaves_the_other_choices_alone(default, tmp_path, change, meant):
    settings, model = default
    usual, own = model.record["recipe"], train(tmp_path / "m", settings | change).record["recipe"]
    rounds = {"iterations", "first_round", "longest_round"}
    assert {name for name in usual if own[name] != usual[name]} - rounds == meant


def test_no_split_size_changes_a_one_shard_model_of_a_large_file(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(60_000, 40))).rename(columns=str)
    frame.assign(y=frame["0"] > 0).to_parquet(path := tmp_path / "rows.parquet")
    assert path.stat().st_size > 16 << 20
    settings = {"input.dir": path, "input.label": "y", "nn.passes": 0.2}
    models = [train(tmp_path / "m", settings | {"input.split.size": n}) for n in (10**6, 10**8)]
    assert models[0].weights.tobytes() == models[1].weights.tobytes()


def test_the_network_and_its_cost_grow_with_the_rows():
    options, costs = NNApplication(configure(NNApplication)).options, []
    for rows in (300_000, 10**6, 10**7, 10**9):
        hyper = choose_hyperparameters(options, rows, Schedule(has_lanes=True))
        program = compile_graph(Graph.layered(hyper.layers), plain_encoder(30, 1, "binary"))
        line = describe_cost(program, hyper, rows)
        passes, time, unit = re.findall(r"most (\d+) passes .* about (\d+) CPU (\w+)", line)[0]
        seconds = int(time) * {"seconds": 1, "minutes": 60, "hours": 3600}[unit]
        costs.append((hyper.layers[0], int(passes), seconds))
    widths, passes, seconds = zip(*costs, strict=True)
    assert widths == (128, 192, 256, 256) and passes == (12, 13, 8, 6)
    assert seconds == tuple(sorted(set(seconds)))


@pytest.mark.parametrize(
    ("rows", "columns", "classes", "prior"),
    [
        (5000, 3, 2, 0.5),
        (5000, 64, 2, 2),
        (5000, 64, 3, 1),
        (5000, 64, 30, 0.5),
        (5000, 2000, 2, 8),
        (50_000, 64, 0, 0.4),
        (10**6, 64, 2, 2.5),
        (10**6, 160, 2, 5),
    ],
)
def test_the_penalty_grows_with_the_columns(rows, columns, classes, prior):
    options = NNApplication(configure(NNApplication)).options
    hyper = choose_hyperparameters(options, rows, Schedule(), classes, columns=columns)
    assert hyper.l1 * rows == pytest.approx(prior)


def test_a_wide_table_gains_from_its_heavier_penalty(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(8000, 100))).add_prefix("x")
    log_odds = 2 * frame.x0 + 2 * frame.x1.abs() + 3 * (frame.x2 > 0) - 3
    frame["y"] = (random.logistic(size=len(frame)) < log_odds).astype(int)
    frame[:3000].to_parquet(path := tmp_path / "rows.parquet")

    def later_loss():
        model = train(tmp_path / "model", {"input.dir": path, "input.label": "y"})
        return log_loss(frame.y[3000:], model.predict(frame[3000:].drop(columns="y")))

    usual = later_loss()
    monkeypatch.setattr(hyperparameters, "_MOST_PENALTY_FACTOR", 1)
    assert usual < 0.99 * later_loss()
