"""Copies of rows, rare classes, odd weights and labels, and input that changes under a job."""

import os

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss

from guagua_py import InputError, Listener
from nn.training.in_process import held_out
from tests.support.jobs import cli, train

QUICK = {"input.label": "y", "input.categorical": "auto", "nn.hidden.nodes": 32, "nn.passes": 15}


def people(rows, seed=0, odds=0.0):
    random = np.random.default_rng(seed)
    x, shop = random.normal(size=(6, rows)), random.integers(500, size=rows)
    columns = {"y": (random.logistic(size=rows) < x[0] + x[1] + odds) * 1}
    columns |= {f"x{n}": line for n, line in enumerate(x)}
    return pl.DataFrame(columns | {"shop": [f"s{n}" for n in shop]})


def fitted(frame, folder, settings=()):
    frame.write_parquet(path := folder / "rows.parquet")
    return train(folder / "m", QUICK | {"input.dir": path} | dict(settings))


def loss(model, frame):
    return log_loss(frame["y"], model.predict(frame)[:, -1])


def test_rows_written_five_times_do_not_flatter(tmp_path):
    rows = pl.concat([people(2000)] * 5).sample(fraction=1, shuffle=True, seed=0)
    model = fitted(rows, tmp_path)
    assert set(held_out(rows, model)["x0"].value_counts()["count"]) == {5}
    assert model.record["validation"]["log_loss"] > loss(model, people(5000, 1)) - 0.08
    assert loss(model, people(5000, 1)) < 0.59


@pytest.mark.parametrize("key", [pl.int_range(pl.len()), "k" + pl.int_range(pl.len()).cast(str)])
def test_a_repeated_rare_class_stays_together_under_keys_of_its_own(key, tmp_path):
    rows = people(5000, odds=-4)
    rows = pl.concat([rows, *[rows.filter(y=1)] * 9]).sample(fraction=1, shuffle=True, seed=0)
    rows = rows.with_columns(key=key)
    held = held_out(rows, fitted(rows, tmp_path, {"nn.passes": 1}))
    assert set(held.filter(y=1)["x0"].value_counts()["count"]) == {10}


@pytest.mark.parametrize("noise", [0, 0.2])
def test_rows_that_merely_coincide_leave_no_combination_untrained(noise, tmp_path):
    random = np.random.default_rng(0)
    a, b = random.integers(6, size=(2, 6000))
    y = random.integers(2, size=(6, 6))[a, b] ^ (random.random(6000) < noise)
    rows = pl.DataFrame({"y": y, "a": [f"a{n}" for n in a], "b": [f"b{n}" for n in b]})
    held = held_out(rows, fitted(rows, tmp_path, {"nn.passes": 1}))
    assert held.group_by("a", "b").len()["len"].max() < 40 < held.height


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("in_time", [False, True])
def test_a_rare_class_is_on_both_sides_and_keeps_its_rate(in_time, seed, tmp_path):
    rows = people(8000, seed).with_columns(y=np.isin(np.arange(8000), [500, 3000, 5500]) * 1)
    rows = rows.with_row_index("step")
    model = fitted(rows, tmp_path, {"input.event.time": "step" if in_time else "none"})
    assert held_out(rows, model)["y"].sum() in (1, 2)
    assert 0.4 < model.predict(rows).mean() / rows["y"].mean() < 2.5


def test_a_class_of_one_row_does_without_early_stopping(tmp_path):
    rows = people(3000).with_columns(y=(np.arange(3000) == 7) * 1)
    rows.write_parquet(path := tmp_path / "rows.parquet")
    settings = {"input.dir": path, "input.label": "y", "input.categorical": "auto"}
    settings |= {"nn.output": tmp_path / "m", "zk.servers": "memory"}
    done = cli("train", "/dev/null", "--json", settings=settings)
    assert done.json["validation"] == {} and "does without early stopping" in done.err


@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_the_scale_of_the_weights_does_not_matter(scale, tmp_path):
    rows = people(2000).with_columns(w=np.random.default_rng(0).integers(1, 9, 2000) * 1.0)
    settings = {"input.weight": "w", "nn.passes": 3}
    usual = fitted(rows, tmp_path, settings)
    scaled = fitted(rows.with_columns(pl.col("w") * scale), tmp_path, settings)
    assert scaled.predict(rows) == pytest.approx(usual.predict(rows), abs=1e-6)


def test_a_class_that_weighs_nothing_is_refused(tmp_path):
    with pytest.raises(InputError, match="Every row of class 1 weighs 0 in column w"):
        fitted(people(500).with_columns(w=1 - pl.col("y")), tmp_path, {"input.weight": "w"})


def amounts(absurd=()):
    rows = people(4000).with_columns(y=10 + pl.col("x0") + pl.col("x1") / 2)
    return rows.with_columns(rows["y"].scatter(list(absurd), 1e12)) if absurd else rows


@pytest.mark.parametrize("name", ["huber", "absolute"])
def test_absurd_labels_do_not_ruin_a_robust_loss(name, tmp_path):
    model = fitted(amounts([5, 900, 3000]), tmp_path, {"nn.loss": name})
    assert abs(model.predict(amounts())[:, 0] - amounts()["y"].to_numpy()).mean() < 0.25


def test_absurd_labels_stop_a_squared_loss_by_row(tmp_path):
    amounts([900, 3000]).write_csv(path := tmp_path / "rows.csv")
    settings = {"input.dir": path, "input.header": True, "input.delimiter": ","}
    with pytest.raises(InputError, match=r"line 902, .* label 1000000000000 .*nn.loss=huber"):
        train(tmp_path / "m", QUICK | settings)


@pytest.mark.parametrize("zeros", [0, 0.95])
def test_an_honest_heavy_tail_trains(zeros, tmp_path):
    random, rows = np.random.default_rng(0), people(20_000)
    y = np.exp(rows["x0"].to_numpy() + random.normal(0, 2, 20_000)) * (
        random.random(20_000) >= zeros
    )
    model = fitted(rows.with_columns(y=y), tmp_path, {"nn.passes": 4})
    assert model.predict(rows).mean() == pytest.approx(y.mean(), rel=0.5)


@pytest.mark.parametrize("keeps_stamp", [False, True])
def test_a_file_that_changed_is_refused_when_it_is_read_again(keeps_stamp, tmp_path):
    path, rows = tmp_path / "rows.csv", people(2000)
    rows.write_csv(path)
    settings = QUICK | {"input.dir": path, "input.header": True, "input.delimiter": ","}
    settings |= {"app.id": "changing", "checkpoint.interval": 1}

    class Interrupt(Listener):
        def on_iteration(self, iteration, figures):
            if iteration == 4:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "m", settings, [Interrupt()])
    stat = path.stat()
    rows.with_columns(y=1 - pl.col("y")).write_csv(path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns + 5 * 10**9 * (not keeps_stamp)))
    with pytest.raises(InputError, match=r"rows\.csv"):
        train(tmp_path / "m", settings)
    assert not (tmp_path / "m").exists()


def test_progress_gives_a_regressions_error_in_the_labels_units(tmp_path):
    amounts().with_columns(pl.col("y") * 1000).write_parquet(path := tmp_path / "rows.parquet")
    settings = QUICK | {"input.dir": path, "nn.output": tmp_path / "m", "zk.servers": "memory"}
    done = cli("train", "/dev/null", "--json", settings=settings)
    rmse = done.json["validation"]["rmse"]
    assert 10 < rmse < 400 and f"best rmse {rmse:.5g}" in done.err
