"""What the training settings do."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from guagua_py import GuaguaError, InputError
from nn.training.descent import OPTIMIZERS
from nn.training.in_process import train_frame
from nn.training.job.state import ErrorWindow, LossHistory
from nn.training.spec import network
from tests.support.jobs import Figures, train, write_table

PLAIN = {"nn.batch.size": 0, "validation.rate": 0, "nn.algorithm": "sgd", "nn.learning.rate": 0.5}


@pytest.fixture
def fit(table, tmp_path):
    return lambda settings, *listeners: train(tmp_path / "model", table[0] | settings, listeners)


@pytest.fixture
def first_step(fit):
    """The first weights, and the change that one step makes to them."""
    start = fit(PLAIN | {"iteration.count": 1}).weights
    return (
        start,
        lambda settings={}, steps=1: (
            fit(PLAIN | {"iteration.count": steps + 1} | settings).weights - start
        ),
    )


@pytest.mark.parametrize("algorithm", OPTIMIZERS)
def test_every_update_rule_learns_at_its_default_rate(fit, algorithm):
    fit(
        {"nn.algorithm": algorithm, "iteration.count": 150, "nn.activation": "tanh"},
        figures := Figures(),
    )
    assert figures.all[150]["best"] < 0.93 * figures.all[2]["test_error"]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("sgd", [0.2, -0.1]),
        ("momentum", [0.2, 0.08]),
        ("nesterov", [0.38, -0.028]),
        ("adagrad", [0.1, -0.1 / 5**0.5]),
        ("rmsprop", [0.2 / 0.4**0.5, -0.1 / 0.46**0.5]),
        ("adam", [0.1, 0.1 * (0.08 / 0.19) / (0.004996 / 0.001999) ** 0.5]),
        ("adamw", [0.1 - 0.15, 0.1 * (0.08 / 0.19) / (0.004996 / 0.001999) ** 0.5 - 0.15]),
    ],
)
def test_two_steps_worked_by_hand(name, changes):
    rule, state = OPTIMIZERS[name](momentum=0.9, decay=0.5), {}
    for gradient, expected in zip((2.0, -1.0), changes, strict=True):
        change, state = rule.step(np.array([3.0]), np.array([gradient]), state, 0.1, 1)
        assert change == pytest.approx(expected, rel=1e-6)


def test_penalties_spare_the_biases_and_clipping_bounds_the_step(fit, first_step):
    start, change = first_step
    is_weight = np.ones(len(start))
    for matrix in fit({"iteration.count": 1}).program.matrices(is_weight)[1:]:
        matrix[:, -1] = 0
    penalty = (0.01 * np.sign(start) + 0.1 * start) * is_weight
    assert change({"nn.l1": 0.01, "nn.l2": 0.1}) == pytest.approx(
        change() - 0.5 * penalty, abs=1e-6
    )
    assert change({"nn.gradient.clip": 0.01}) == pytest.approx(
        0.005 * change() / np.linalg.norm(change()), abs=1e-7
    )


@pytest.mark.parametrize(
    ("settings", "total"),
    [
        ({"nn.rate.schedule": "linear"}, 1.515),
        ({"nn.rate.schedule": "cosine"}, 1.515),
        ({"nn.rate.schedule": "exponential"}, 1.11),
        ({"nn.rate.warmup": 4}, 1.5),
    ],
)
def test_the_rates_of_three_small_steps_add_up(first_step, settings, total):
    small, change = {"nn.learning.rate": 1e-4}, first_step[1]
    assert change(small | settings, steps=3) == pytest.approx(total * change(small), abs=1e-7)


def test_the_best_model_is_saved_and_patience_ends_the_job(fit, tmp_path):
    write_table(tmp_path / "few", rows=30)
    inputs, labels = write_table(tmp_path / "held", seed=1)
    settings = {
        "input.dir": tmp_path / "few",
        "validation.dir": tmp_path / "held",
        "nn.batch.size": 0,
        "nn.learning.rate": 0.05,
        "stop.patience": 15,
    }
    model = fit(settings, figures := Figures())
    errors = {
        iteration - 1: one["test_error"] for iteration, one in figures.all.items() if iteration > 1
    }
    best = min(errors, key=errors.get)
    assert (model.record["best_iteration"], max(errors)) == (best, best + 15)
    assert metrics.log_loss(labels, model.predict(inputs)) == pytest.approx(errors[best], abs=1e-6)


@pytest.mark.parametrize("metric", ["auc", "catch_rate"])
def test_the_histograms_metrics_are_those_of_the_rows(fit, metric, tmp_path):
    inputs, labels = write_table(tmp_path / "held", rows=1500, seed=7)
    stopping = {
        "validation.dir": tmp_path / "held",
        "stop.metric": metric,
        "stop.review.rate": 0.2,
        "iteration.count": 100,
        "nn.bags": 2,
    }
    scores = fit(stopping, figures := Figures()).predict(inputs)[:, 0]
    caught = labels[np.argsort(-scores)[:300]].sum() / labels.sum()
    assert figures.all[100]["best"] == pytest.approx(
        metrics.roc_auc_score(labels, scores) if metric == "auc" else caught, abs=2e-3
    )


def test_horns_rule_compares_whole_windows(fit):
    window, stops = ErrorWindow(), []
    for error in (5, 3, 1, 7, 4, 5):
        window, stop = window.extended(error, 2)
        stops.append(stop)
    assert stops == [False] * 5 + [True]
    fit({"stop.convergence.interval": 3, "stop.patience": 0}, figures := Figures())
    assert figures.all[max(figures.all)]["stop"] == "the training error rose"


def test_a_time_limit_ends_an_endless_job(fit):
    fit(
        {"stop.time.limit": 200, "stop.patience": 0, "iteration.count": 10**9}, figures := Figures()
    )
    assert figures.all[max(figures.all)]["stop"] == "the time limit was reached"


def test_the_history_stays_short_and_even():
    history = LossHistory()
    for iteration in range(5000):
        history = history.extended([iteration, 0, 0])
    assert history.rows[:, 0].tolist() == list(range(0, 5000, 32))


def test_bags_differ_and_their_scores_are_averaged(table, fit):
    model = fit({"nn.bags": 3, "iteration.count": 20})
    scores = [replace(model, weights=bag).predict(table[1]) for bag in model.bags]
    assert np.ptp(scores, axis=0).max() > 0.05
    assert model.predict(table[1]) == pytest.approx(np.mean(scores, axis=0))


def test_a_job_goes_on_from_a_saved_model(fit, tmp_path):
    fit(PLAIN | {"iteration.count": 6, "nn.output": tmp_path / "half"})
    continued = fit(PLAIN | {"iteration.count": 6, "nn.init.model": tmp_path / "half"})
    assert continued.weights == pytest.approx(
        fit(PLAIN | {"iteration.count": 11}).weights, abs=1e-7
    )
    child = fit(
        PLAIN | {"iteration.count": 6, "nn.init.model": tmp_path / "half", "input.ignore": 5}
    )
    assert child.weights.tobytes() == continued.weights.tobytes()
    write_table(tmp_path / "narrow", features=3)
    with pytest.raises(InputError, match=r"nn\.init\.model.*5"):
        fit({"nn.init.model": tmp_path / "half", "input.dir": tmp_path / "narrow"})


def test_divergence_stops_the_job_and_spares_the_earlier_model(fit, tmp_path):
    (tmp_path / "model").write_bytes(b"earlier")
    with pytest.raises(GuaguaError, match=r"diverged in iteration \d+.*guagua.nn.learning.rate"):
        fit(PLAIN | {"nn.task": "regression", "nn.learning.rate": 50, "nn.activation": "linear"})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize(
    ("settings", "score"),
    [
        ({"nn.negative.sample.rate": 0.2}, 0.05),
        ({"nn.negative.sample.rate": 0.2, "nn.batch.size": 2000}, 0.05),
        ({"nn.class.weights": "balanced"}, 0.5),
        ({"nn.class.weights": "fraud:4"}, 0.2 / 1.15),
    ],
)
def test_sampling_keeps_the_base_rate_and_class_weights_move_it(settings, score):
    frame = pl.DataFrame({"y": ["fraud", *["legit"] * 19] * 1000, "x": 1})
    model = train_frame(
        frame,
        PLAIN
        | {
            "input.positive": "fraud",
            "nn.hidden.nodes": 0,
            "nn.learning.rate": 2,
            "iteration.count": 150,
        }
        | settings,
    )
    assert model.predict([[1]]) == pytest.approx(score, rel=0.06)


@pytest.mark.parametrize(("loss", "middle"), [("squared", 1190), ("absolute", 1000)])
def test_regression_comes_back_in_the_labels_units(loss, middle):
    frame = pl.DataFrame({"a": [1000.0] * 9 + [2900.0], "b": [0.001] * 9 + [0.0029], "x": 1})
    settings = {
        "input.label": "a,b",
        "nn.task": "regression",
        "nn.loss": loss,
        "nn.hidden.nodes": 0,
        "nn.learning.rate": 0.1,
        "nn.rate.schedule": "cosine",
        "iteration.count": 200,
    }
    assert train_frame(frame, PLAIN | settings).predict([[1]])[0] == pytest.approx(
        [middle, middle / 1e6], rel=0.01
    )


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([0, 1], "binary"),
        ([-1, 1], "binary"),
        (["b", "a", "c"], "multiclass"),
        ([1, 2, 3], "multiclass"),
        ([3, 4, 5], "regression"),
        ([0, 1, 2.5], "regression"),
    ],
)
def test_the_task_follows_from_the_labels(labels, task):
    frame = pl.DataFrame({"y": labels, "x": range(len(labels))}, strict=False)
    assert train_frame(frame, PLAIN | {"iteration.count": 2}).encoder.targets[0].task == task


def test_defaults_shrink_to_fit_the_limit_on_weights(fit, monkeypatch):
    wide = {"encode.numbers": "bins", "iteration.count": 1}
    assert fit(wide).weights.size > 500
    monkeypatch.setattr(network, "MAX_WEIGHTS", 500)
    assert 450 < fit(wide).weights.size <= 500


def test_layers_that_cannot_fit_are_refused_before_the_rows_are_loaded(fit):
    with pytest.raises(InputError, match="With 4 feature columns, the network would be over"):
        fit({"nn.hidden.nodes": "5000,5000"})
