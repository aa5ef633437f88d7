"""`nn.monotone` must hold for every row, however the network was trained."""

import numpy as np
import polars as pl
import pytest

from guagua_py import InputError
from tests.support.jobs import train

GRID = np.concatenate([[-1e30, -1e4], np.linspace(-5, 5, 201), [1e4, 1e30]])
JOB = {"input.categorical": "shop", "nn.monotone": "debt:+, Age:-", "nn.passes": 20}


def loans(rows, seed=0):
    """Risk mostly rises with debt and falls with age, but has a dip in each."""
    random = np.random.default_rng(seed)
    debt, other = random.normal(size=(2, rows))
    age, shop = random.integers(-3, 4, rows).astype(float), random.integers(120, size=rows)
    risk = 2 * np.tanh(2 * debt) - 3 * (abs(debt - 1) < 0.2) - age / 2 + 2 * (age == 2)
    risk += np.sin(2 * other) + np.sin(shop * (1 + (age > 0)))
    columns = {"y": (random.logistic(size=rows) < risk) * 1, "debt": np.where(shop, debt, np.nan)}
    return pl.DataFrame(columns | {"age": age, "other": other, "shop": shop})


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    loans(6000).write_parquet(path := tmp_path_factory.mktemp("loans") / "rows.parquet")
    return JOB | {"input.dir": path}


def worst_turn(model):
    """Returns the largest step of any row's score against a column's direction."""
    rows = loans(40, 1).with_columns(pl.col("other") * np.geomspace(1, 100, 40))
    worst = 0
    for name, sign in (("debt", 1), ("age", -1)):
        swept = rows.drop(name).join(pl.DataFrame({name: GRID}), how="cross")
        worst = max(worst, -(sign * np.diff(model.predict(swept).reshape(40, -1))).min())
    return worst


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"nn.lanes": 4, "nn.average": 0, "nn.hidden.nodes": "16,16"},
        {"nn.kernel": "numpy", "nn.hidden.nodes": 8, "nn.activation": "tanh", "nn.passes": 5},
        {"nn.hidden.nodes": 0, "nn.task": "regression"},
        {"nn.hidden.nodes": 16, "encode.categories": "embedding"},
        {"nn.hidden.nodes": 16, "nn.strategy": "gradient_sum", "nn.algorithm": "nesterov"},
        {"nn.hidden.nodes": 16, "nn.strategy": "gradient_sharing"},
        {"nn.hidden.nodes": 16, "nn.strategy": "parameter_averaging"},
    ],
    ids=lambda more: ",".join(map(str, more.values())),
)
def test_scores_are_monotone_far_outside_the_training_range(more, job, tmp_path):
    model, rows = train(tmp_path / "m", job | more), loans(3000, 2)
    assert worst_turn(model) < 1e-6
    assert np.corrcoef(model.predict(rows)[:, 0], rows["y"])[0, 1] > 0.45


def test_without_the_key_they_are_not_and_a_further_job_keeps_it(job, tmp_path):
    free = job | {"nn.monotone": "", "nn.hidden.nodes": 16}
    assert worst_turn(train(tmp_path / "m", free)) > 0.01
    train(tmp_path / "first", job | {"nn.hidden.nodes": 16})
    assert worst_turn(train(tmp_path / "m", free | {"nn.init.model": tmp_path / "first"})) < 1e-6


def test_the_loop_in_c_keeps_the_signs_as_the_reference_does(job, tmp_path):
    short = job | {"nn.hidden.nodes": "16,8", "nn.passes": 0.5, "nn.learning.rate": 0.02}
    short |= {"nn.algorithm": "adamw"}

    def gap(seed):
        jobs = (short | {"nn.kernel": kernel, "nn.seed": seed} for kernel in ("auto", "numpy"))
        ours, reference = (train(tmp_path / "m", one) for one in jobs)
        return abs(ours.weights - reference.weights).max()

    # Now and then a rounding puts a unit on the other side of ReLU's kink, and the jobs part.
    assert np.median([gap(seed) for seed in range(3)]) < 1e-5


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"nn.monotone": "debt"}, r"takes column:\+ or column:-"),
        ({"nn.monotone": "dept:+"}, "Is it 'debt'"),
        ({"nn.monotone": "shop:+"}, "shop, which is a category"),
        ({"nn.monotone": "age:+,age:-"}, "both directions"),
        ({"nn.activation": "swish"}, "activations that never fall"),
        ({"encode.numbers": "woe"}, "encode.numbers=woe"),
        ({"input.label": "age", "nn.monotone": "debt:+", "nn.task": "multiclass"}, "two classes"),
    ],
)
def test_what_cannot_be_monotone_is_refused(more, message, job, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "m", job | more)
