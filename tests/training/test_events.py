"""Jobs on events in time: which column orders the rows, what a row may know, and what validates."""

from datetime import UTC, datetime, timedelta
from unittest import mock

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import nn
from guagua_py import InputError, Listener
from nn.training.job.shard import ShardWriter
from tests.support.events import DAY, START, as_times, card_payments
from tests.support.jobs import FIXTURES, Figures, cli, train
from tests.training.test_lanes import files_of

QUICK = {"input.label": "y", "input.categorical": "auto", "nn.hidden.nodes": 16, "nn.passes": 10}
BRIEF = {"nn.passes": 1, "nn.bags": 1}


def saved(frame, folder, name="rows.parquet"):
    frame.write_parquet(folder / name)
    return QUICK | {"input.dir": folder / name}


def before(day):
    return pl.col("ts") < START + timedelta(days=day)


def loss(model, frame):
    return log_loss(frame["y"], model.predict(frame)[:, 0])


def constant_loss(training, frame):
    return log_loss(frame["y"], np.full(frame.height, training["y"].mean()))


@pytest.fixture(scope="module")
def payments():
    rows = card_payments(30_000)
    return rows.filter(before(180)), rows.filter(~before(180))


@pytest.fixture(scope="module")
def job(payments, tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    settings = saved(payments[0], folder)
    return settings, train(folder / "m", settings), folder / "m"


def test_validation_tells_the_truth_about_later_rows(job, payments, tmp_path):
    (training, later), model = payments, job[1]
    shuffled = train(tmp_path / "m", job[0] | {"input.event.time": "none"})

    def overclaim(one):
        return one.record["validation"]["auc"] - roc_auc_score(later["y"], one.predict(later)[:, 0])

    assert (model.record["event_time"], shuffled.record["event_time"]) == ("ts", None)
    assert overclaim(model) < 0.06 < 0.1 < overclaim(shuffled)
    assert loss(model, later) < constant_loss(training, later) < loss(shuffled, later)


def test_train_says_its_event_time_and_its_validation_figures(job, tmp_path):
    settings = job[0] | {"nn.output": tmp_path / "m", "zk.servers": "memory"}
    done = cli("train", "/dev/null", "--json", settings=settings)
    assert done.json.keys() == {"app_id", "model", "event_time", "validation"}
    assert (done.json["event_time"], done.json["validation"]) == ("ts", job[1].record["validation"])
    assert "Event time: ts; the rows from 2024-06-1" in done.err


def test_the_figures_of_validation_are_those_of_evaluate(job, tmp_path):
    where = "ts >= '2024-06-01'"
    settings = job[0] | {"validation.where": where, "encode.categories": "onehot"}
    claimed = train(tmp_path / "m", settings).record["validation"]
    found = cli("evaluate", tmp_path / "m", job[0]["input.dir"], "--where", where, "--json").json
    assert {"rows", "auc", "log_loss", "brier"} < claimed.keys()
    assert claimed == pytest.approx({name: found[name] for name in claimed}, abs=0.005)


@pytest.mark.parametrize("order", [1, -1])
def test_the_event_time_is_found_among_other_dates(order, tmp_path):
    rows, random = card_payments(2000), np.random.default_rng(0)
    days = {"opened": (-3000, 0), "birth_date": (-9000, -8900), "joined": (-25_000, -7000)}
    others = {n: as_times(random.integers(*ends, rows.height) * DAY) for n, ends in days.items()}
    others["loaded"] = as_times(300 * DAY + random.random(rows.height) * 600)
    rows = rows.with_columns(**others)
    model = train(tmp_path / "m", saved(rows.select(rows.columns[::order]), tmp_path) | BRIEF)
    assert model.record["event_time"] == "ts"
    rows = rows.drop("ts", "opened", "loaded")
    assert train(tmp_path / "m", saved(rows, tmp_path) | BRIEF).record["event_time"] is None


def test_a_wrong_event_time_costs_next_to_nothing(tmp_path):
    random = np.random.default_rng(0)
    shop, x, days = random.integers(300, size=30_000), *random.random((2, 30_000))
    risk = random.normal(size=300)[shop] + 4 * x - 3 * days
    rows = pl.DataFrame({"y": (random.logistic(size=30_000) < risk) * 1, "x": x})
    rows = rows.with_columns(
        shop=pl.Series([f"s{n}" for n in shop]), opened=as_times((days * 3000).round() * DAY)
    )
    settings, fresh = saved(rows[:20_000], tmp_path), rows[20_000:]
    guessed = train(tmp_path / "m", settings)
    right = train(tmp_path / "m", settings | {"input.event.time": "none"})
    assert guessed.record["event_time"] == "opened"
    assert loss(guessed, fresh) < 1.015 * loss(right, fresh)


def statistics_seen(frame, settings, folder):
    """Returns the label statistics that each row is trained or validated with."""
    found, as_trained = [], ShardWriter._as_trained

    def spy(self, drawn, unseen_rate):
        batch = as_trained(self, drawn, unseen_rate)
        names = [n for n in self._spec.encoder.derived if n.startswith("odds") and "," not in n]
        found.append(np.column_stack([batch.columns[name] for name in names]))
        return batch

    with mock.patch.object(ShardWriter, "_as_trained", spy):
        train(folder / "m", saved(frame, folder) | settings | BRIEF | {"worker.number": 1})
    return np.concatenate(found)


@pytest.mark.parametrize(
    ("settings", "delay"),
    [
        ({}, 14),
        ({"input.label.known": "0s"}, 0),
        ({"input.label.known": "45d"}, 45),
        ({"input.label.known": "settled"}, 60),
        ({"encode.categories": "woe", "encode.numbers": "woe", "input.label.known": "3w"}, 21),
    ],
)
def test_a_row_sees_only_labels_that_were_known_before_it(settings, delay, tmp_path):
    rows = card_payments(6000).with_columns(pl.col("ts").dt.truncate("1d"))
    if "settled" in settings.values():
        rows = rows.with_columns(settled=pl.col("ts") + timedelta(days=delay))
    flipped = rows.with_columns(y=pl.when(before(100)).then("y").otherwise(1 - pl.col("y")))
    ours, theirs = (statistics_seen(one, settings, tmp_path) for one in (rows, flipped))
    differs = (ours != theirs).any(axis=1)
    assert differs.any()
    assert rows.filter(differs)["ts"].min() > START + timedelta(days=100 + delay)
    assert "settled" not in nn.load_model(tmp_path / "m").feature_names


def test_scores_keep_their_level_when_most_pairs_are_new(tmp_path):
    random, world = np.random.default_rng(0), np.random.default_rng(1)
    user, item = (random.zipf(1.3, (2, 30_000)) % 1500).astype(int)
    risk = 2 * world.normal(size=(1500, 1500))[user, item]
    rows = pl.DataFrame({"y": (random.logistic(size=30_000) < risk) * 1, "u": user, "i": item})
    rows = rows.with_columns(pl.col("u", "i").cast(str) + "x", ts=as_times(np.arange(30_000) * 700))
    model, later = train(tmp_path / "m", saved(rows[:24_000], tmp_path)), rows[24_000:]
    new = later.join(rows[:24_000], on=["u", "i"], how="anti")
    (pair,) = (
        step
        for name, step in model.encoder.derived.items()
        if "count(group(" in name and "," in name
    )
    assert pair.values[-1] == 0
    assert model.predict(new).mean() == pytest.approx(new["y"].mean(), abs=0.05)


def with_a_new_channel(rows=8000):
    """Only the latest twelfth of the rows has a channel, in which nearly all are positive."""
    random = np.random.default_rng(0)
    x, is_new = (
        random.normal(size=rows),
        (np.arange(rows) > 0.92 * rows) & (random.random(rows) < 0.3),
    )
    y = random.logistic(size=rows) < 2 * x - 2 + 7 * is_new
    columns = {"y": y * 1, "x": x, "channel": np.where(is_new, "new", "old")}
    return pl.DataFrame(columns | {"ts": as_times(np.arange(rows) * 2500)})


@pytest.mark.parametrize("strategy", ["lanes", "gradient_sum", "parameter_averaging", "async"])
def test_the_latest_rows_validate_and_then_train(strategy, tmp_path):
    rows = with_a_new_channel()
    settings = {"nn.strategy": strategy, "nn.learning.rate": 0.01}  # The job has few steps.
    model = train(tmp_path / "m", saved(rows, tmp_path) | settings)
    cut = datetime.fromtimestamp(model.record["hold_out"]["cut"], UTC).replace(tzinfo=None)
    assert (
        model.record["validation"]["rows"]
        == (rows["ts"] >= cut).sum()
        == pytest.approx(800, abs=40)
    )
    old, new = (model.predict(rows[-200:].with_columns(channel=pl.lit(c))) for c in ("old", "new"))
    assert new.mean() > old.mean() + 0.1


def test_rows_named_for_validation_never_train(tmp_path):
    rows, settings = with_a_new_channel(), {"validation.where": "ts >= '2024-07-20'"}
    settings |= {"iteration.count": 30, "validation.interval": 100}
    is_named = pl.col("ts") >= datetime(2024, 7, 20)
    other = rows.with_columns(
        y=pl.when(is_named & (pl.col("channel") == "new")).then(0).otherwise("y")
    )
    ours, theirs = (train(tmp_path / "m", saved(one, tmp_path) | settings) for one in (rows, other))
    assert ours.record["validation"] != theirs.record["validation"]
    assert ours.weights.any() and ours.weights.tobytes() == theirs.weights.tobytes()


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("settings", [{}, {"validation.where": "ts >= '2024-07-01'"}])
def test_a_useless_model_is_saved_as_the_base_rate(task, settings, tmp_path):
    random, rows = np.random.default_rng(0), card_payments(6000)
    noise = (
        (random.random(rows.height) < 0.2) * 1
        if task == "binary"
        else random.normal(9, 2, rows.height)
    )
    rows = rows.with_columns(y=noise)
    settings = (
        saved(rows, tmp_path) | settings | {"nn.output": tmp_path / "m", "zk.servers": "memory"}
    )
    done = cli("train", "/dev/null", "--json", settings=settings)
    scores = nn.load_model(tmp_path / "m").predict(rows)
    assert np.ptp(scores) == 0 and scores.mean() == pytest.approx(noise.mean(), rel=0.03)
    assert "gives every row the base rate" in done.err
    assert done.json["validation"].get("auc", 0.5) == 0.5


def test_a_rare_class_is_validated_on_a_quarter_of_its_cases(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=20_000)
    y = random.logistic(size=20_000) < 0.8 * x - 5.5
    rows = pl.DataFrame({"y": y * 1, "x": x, "ts": as_times(np.arange(20_000) * 1000)})
    model = train(tmp_path / "m", saved(rows, tmp_path))
    held_out = y[-model.record["validation"]["rows"] :]
    assert y.sum() // 4 <= held_out.sum() < y.sum() / 3
    assert roc_auc_score(y, model.predict(rows)[:, 0]) > 0.65


def test_a_calm_last_month_does_not_hide_a_useful_model(tmp_path):
    random = np.random.default_rng(0)
    x, place = random.normal(size=20_000), np.arange(20_000) / 20_000
    y = random.logistic(size=20_000) < 0.6 * x - 0.5 - 2 * (place > 0.9)
    rows = pl.DataFrame({"y": y * 1, "x": x, "ts": as_times(place * 240 * DAY)})
    model = train(tmp_path / "m", saved(rows, tmp_path))
    assert model.record["validation"]["auc"] > 0.62 and not model.record.get("is_base_rate")


@pytest.mark.parametrize("effect", [0, 10])
def test_an_amount_that_grows_is_foretold_at_its_recent_level(effect, tmp_path):
    random = np.random.default_rng(0)
    x, place = random.normal(size=8000), np.arange(8000) / 8000
    y = 100 + 50 * place + effect * x + random.normal(size=8000)
    rows = pl.DataFrame({"y": y, "x": x, "ts": as_times(place * 240 * DAY)})
    model = train(tmp_path / "m", saved(rows[:7000], tmp_path))
    assert abs(model.predict(rows[7000:])[:, 0] - y[7000:]).mean() < 8  # The mean is 25 off.


@pytest.mark.parametrize(("has_shops", "most"), [(False, 17), (True, 25)])
def test_a_column_that_explains_the_season_foretells_the_next_one(has_shops, most, tmp_path):
    """Only the first rows are of a summer, so their trend and their statistics also mark it."""
    random, day = np.random.default_rng(0), np.arange(10_000) * 0.0425
    usual = 100 + 120 * np.cos(2 * np.pi * (day - 30) / 365).clip(0) ** 2
    shop = random.integers(300, size=10_000) * has_shops
    y = usual + 10 * random.normal(size=300)[shop] + random.normal(0, 10, 10_000)
    rows = pl.DataFrame({"y": y, "usual": random.normal(usual, 10), "ts": as_times(day * DAY)})
    rows = rows.with_columns(shop=pl.Series([f"s{n}" for n in shop]))
    model = train(tmp_path / "m", saved(rows[:7700], tmp_path) | {"nn.passes": 30})
    errors = model.predict(rows[7700:])[:, 0] - y[7700:]
    assert np.sqrt((errors**2).mean()) < most  # The mean is off by 69.


@pytest.mark.parametrize("count", [16, 150])
def test_values_that_come_and_go_do_not_explain_growth(count, tmp_path):
    random, place = np.random.default_rng(0), np.arange(8000) / 8000
    y = 100 + 50 * place + random.normal(size=8000)
    batch = [f"b{n}" for n in (place * count).astype(int)]
    rows = pl.DataFrame({"y": y, "batch": batch, "ts": as_times(place * 240 * DAY)})
    model = train(tmp_path / "m", saved(rows[:7000], tmp_path))
    assert abs(model.predict(rows[7000:])[:, 0] - y[7000:]).mean() < 10  # The mean is 25 off.


def test_a_late_and_lasting_change_of_level_is_followed(tmp_path):
    random = np.random.default_rng(0)
    x, is_late = random.normal(size=9000), np.arange(9000) > 6700
    y = np.where(is_late, 8, 4 + x) + random.normal(0, 0.5, 9000)
    rows = pl.DataFrame({"y": y, "x": x, "ts": as_times(np.arange(9000) * 2500)})
    model = train(tmp_path / "m", saved(rows[:8000], tmp_path))
    assert model.predict(rows[8000:]).mean() == pytest.approx(8, abs=0.7)


@pytest.mark.parametrize("first", [0, 18_010_001, 10**11 - 1500])
def test_any_rising_numbers_order_the_rows(first, tmp_path):
    rows = with_a_new_channel(3000).drop("ts").with_columns(step=first + np.arange(3000))
    settings = saved(rows, tmp_path) | {"input.event.time": "step"}
    parent = train(tmp_path / "parent", settings)
    assert parent.record["hold_out"]["cut"] - first == pytest.approx(2700, abs=60)
    del settings["input.event.time"]
    child = train(tmp_path / "m", settings | BRIEF | {"nn.init.model": tmp_path / "parent"})
    assert child.record["event_time"] == "step"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input.event.time": "when"}, "input.event.time.*when|when.*input.event.time"),
        ({"input.event.time": "y"}, "the label"),
        ({"input.label.known": "soon"}, "a delay such as 30d"),
        ({"input.label.known": "30"}, "needs a delay such as 30d"),
        ({"input.label.known": "amount"}, "only one of it and ts holds times"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "m", saved(card_payments(500), tmp_path) | settings)


def test_a_child_takes_its_parents_columns_and_adds_later_labels(job, payments, tmp_path):
    half_are_new = pl.col("card").str.replace("^c([0-9]*[02468])$", "new$1")
    later = payments[1].with_columns(half_are_new, extra=pl.col("y"))
    settings = saved(later.select(later.columns[::-1]), tmp_path) | {"nn.init.model": job[2]}
    child = train(tmp_path / "m", settings)
    assert child.feature_names == job[1].feature_names

    def counted(model):
        return np.expm1(model.encoder.derived["count(group(card))"].values).sum()

    assert counted(job[1]) == pytest.approx(payments[0].height, rel=0.01)
    assert counted(child) == pytest.approx(sum(map(len, payments)), rel=0.01)


@pytest.mark.parametrize("time", ["ts", "none"])
def test_a_child_neither_counts_nor_validates_on_its_parents_rows(time, job, payments, tmp_path):
    train(parent := tmp_path / "parent", job[0] | BRIEF | {"input.event.time": time})
    merged = pl.concat([payments[0], payments[1][:600]])
    child = train(
        tmp_path / "m", saved(merged, tmp_path, "all.parquet") | {"nn.init.model": parent}
    )
    counts = np.expm1(child.encoder.derived["count(group(card))"].values)
    assert counts.sum() == pytest.approx(merged.height, rel=0.01)
    assert 0 < child.record["validation"]["rows"] <= 600


@pytest.mark.parametrize(
    "settings", [{"nn.lanes": 2}, {"nn.strategy": "gradient_sum", "nn.batch.size": 0}]
)
def test_the_model_is_the_same_on_any_workers(settings, tmp_path):
    settings = saved(card_payments(6000), tmp_path) | settings | {"nn.learning.rate": 0.02}
    card_payments(6000).write_parquet(settings["input.dir"], row_group_size=1000)
    shapes = [{"worker.number": 1}, {"worker.number": 3, "transport": "direct"}]
    assert len(files_of(tmp_path, settings | {"input.split.size": 9000}, shapes)) == 1
    assert not nn.load_model(tmp_path / "m").record.get("is_base_rate")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"nn.lanes": 2, "encode.categories": "embedding", "input.ignore": "card"},
        {"nn.strategy": "parameter_averaging"},
    ],
)
def test_a_job_that_is_interrupted_around_its_finish_resumes_to_the_same_model(settings, tmp_path):
    settings = saved(card_payments(12_000), tmp_path) | settings | {"checkpoint.interval": 1}
    whole = train(tmp_path / "whole", settings, [seen := Figures()])
    first = min(at for at, figures in seen.all.items() if "finishing" in figures)

    class Interrupt(Listener):
        def on_iteration(self, iteration, figures):
            if iteration == stop:
                raise KeyboardInterrupt

    settings["app.id"] = "interrupted"
    for stop in (first - 1, first, first + 1):  # noqa: B007 (The listener reads it.)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "m", settings, [Interrupt()])
    resumed = train(tmp_path / "m", settings, [again := Figures()])
    assert min(again.all) >= first
    assert (resumed.weights.tobytes(), resumed.record) == (whole.weights.tobytes(), whole.record)


def test_a_model_of_version_4_gives_its_recorded_scores():
    rows = pl.read_json(FIXTURES / "formats/model-4.json")
    model = nn.load_model(FIXTURES / "formats/model-4.safetensors")
    assert "later(ts)" in model.encoder.derived
    assert model.predict(rows)[:, 0] == pytest.approx(rows["score"].to_list(), rel=1e-5)
