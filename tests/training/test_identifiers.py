"""Label statistics: what they learn, what they must not see, and how they stay bounded."""

import json
import logging
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import nn
from guagua_py import InputError, wire
from nn.data.columns import Batch, Coded
from nn.data.encode import fit
from nn.data.encode.kinds.category import is_identifier
from nn.data.profile import levels
from nn.data.profile.levels import LevelSummary
from nn.data.read.frames import to_batch
from nn.formats import pmml
from nn.model.reasons import Probe
from nn.training.job.shard import TRAIN, VALIDATE, ShardWriter
from tests.support.jobs import FIXTURES, Figures, check, cli, train
from tests.support.tables import as_sent
from tests.training.test_lanes import files_of

QUICK = {"input.categorical": "auto", "nn.hidden.nodes": 16, "nn.passes": 12}
FEW_ROWS = 3900  # With under 100 rows for each of its values, the bank is an identifier.


def payments(rows, seed=0):
    """Risk lies in 1,500 shops, and in a pair of columns of which neither says anything alone."""
    random, world = np.random.default_rng(seed), np.random.default_rng(99)
    shop, bank, hour = (random.integers(size, size=rows) for size in (1500, 40, 24))
    risk = 1.5 * world.normal(size=1500)[shop] + 1.5 * world.normal(size=(40, 24))[bank, hour]
    return pl.DataFrame(
        {
            "y": (random.logistic(size=rows) < risk) * 1,
            "shop": [f"s{n}" for n in shop],
            "bank": [f"b{n}" for n in bank],
            "hour": hour,
            "noise": [f"n{n}" for n in random.integers(300, size=rows)],
        }
    )


def saved(frame, folder, name="rows.parquet"):
    frame.write_parquet(folder / name)
    return QUICK | {"input.dir": folder / name}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("payments")
    settings = saved(payments(20_000), folder)
    return settings, train(folder / "m", settings), folder / "m"


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("guagua"), "propagate", True)
    return caplog


def auc(model, frame):
    return roc_auc_score(frame["y"], model.predict(frame)[:, 0])


def test_statistics_of_columns_and_pairs_beat_one_hot_levels(job, tmp_path):
    test, one_hot = payments(5000, 1), job[0] | {"encode.categories": "onehot"}
    assert auc(job[1], test) > 0.8 > 0.72 > auc(train(tmp_path / "m", one_hot), test)
    pairs = [name for name in job[1].encoder.derived if name.startswith("group(") and "," in name]
    assert pairs[0] == "group(bank, hour)" and len(pairs) <= 2
    assert "bank with hour" in "".join(check(job[0], 0).json["plan"])


def rentals(rows, hours, seed):
    """The hour of the day acts together with the kind of day and the weather."""
    random = np.random.default_rng(seed)
    hour, works, warmth = random.integers(hours, size=rows), *random.random((2, rows))
    mean = (2 + np.cos(hour * np.where(works > 0.3, 0.6, 0.25))) * (0.3 + warmth)
    columns = {"y": random.normal(mean, 0.05), "works": (works > 0.3) * 1, "warmth": warmth}
    return pl.DataFrame(columns | {"hour": [f"h{n}" for n in hour]})


@pytest.mark.parametrize("hours", [24, 48])
def test_a_few_dozen_common_values_do_as_well_as_one_hot_levels(hours, tmp_path):
    settings, test = saved(rentals(8000, hours, 0), tmp_path), rentals(2000, hours, 1)
    errors = {}
    for kind in ("statistics", "onehot"):
        model = train(tmp_path / kind, settings | {"encode.categories": kind})
        errors[kind] = np.std(model.predict(test)[:, 0] - test["y"].to_numpy())
    assert errors["statistics"] == pytest.approx(errors["onehot"], rel=0.01)


@pytest.mark.parametrize(
    ("values", "rows", "expected"),
    [(20, 1, False), (21, 99, True), (21, 100, False), (100, 100, False), (101, 10**6, True)],
)
def test_an_identifier_has_many_values_or_few_rows_for_each(values, rows, expected):
    summary = LevelSummary({str(n): rows for n in range(values)})
    assert is_identifier(summary, mock.Mock(categories="statistics")) is expected


def test_an_unseen_value_scores_like_the_average_one(job):
    rows = payments(3000, 1)
    unseen = job[1].predict(rows.with_columns(shop=pl.lit("new")))[:, 0]
    assert unseen.mean() == pytest.approx(rows["y"].mean(), abs=0.04)
    assert roc_auc_score(rows["y"], unseen) > 0.68


def test_reasons_and_exports_go_through_the_pairs(job, tmp_path):
    (rows := payments(300, 1)).write_parquet(path := tmp_path / "new.parquet")
    assert cli("predict", job[2], path, "--reasons", 9, "-o", tmp_path / "out.parquet").status == 0
    found = pl.read_parquet(tmp_path / "out.parquet")
    scores, rate = found["score"].to_numpy(), job[1].record["base_rate"][0]
    distances = np.log(scores / (1 - scores) * (1 - rate) / rate)
    np.testing.assert_allclose(found.select("^effect_.*$").sum_horizontal(), distances, atol=1e-5)
    # The probe's short cuts must give what scoring the changed rows does.
    probe, batch = Probe(job[1]), to_batch(rows, job[1].features, job[1].rules)
    every, first = probe.encode(batch), probe.encode(batch.select([0]))
    for name in job[1].feature_names:
        (without,) = probe.outputs_as(every, name, first, np.arange(300))
        np.testing.assert_allclose(without, job[1].predict(rows.with_columns(pl.first(name))))
        (alone,) = probe.outputs_with(first, name, batch.columns[name])
        others = pl.exclude(name).first()
        np.testing.assert_allclose(alone, job[1].predict(rows.with_columns(others)))
    for kind in ("onnx", "pmml"):
        done = cli("export", job[2], "--format", kind, "-o", tmp_path / kind, "--verify", path)
        assert "Verified on 300 rows" in done.err
    with mock.patch.object(pmml, "MAX_GROUPS", 100):
        done = cli("export", job[2], "--format", "pmml", "-o", tmp_path / "large")
    assert "guagua.encode.categories=onehot" in done.err


@pytest.mark.parametrize("numbers", ["bins", "woe"])
@pytest.mark.parametrize("categories", ["statistics", "onehot", "embedding", "woe"])
def test_noise_validates_at_chance(categories, numbers, tmp_path):
    random = np.random.default_rng(0)
    columns = {f"c{n}": [f"v{x}" for x in random.integers(400, size=6000)] for n in range(6)}
    columns |= {f"x{n}": random.normal(size=6000) for n in range(20)}
    settings = saved(pl.DataFrame({"y": random.integers(2, size=6000)} | columns), tmp_path)
    settings |= {"encode.categories": categories, "encode.numbers": numbers, "nn.passes": 4}
    train(
        tmp_path / "m",
        settings | {"stop.metric": "auc", "validation.rate": 0.4},
        [seen := Figures()],
    )
    assert seen.all[max(seen.all)]["best"] < 0.535  # That is three standard errors.


def statistics_seen(frame, settings, folder):
    """Returns the label statistics that each row is trained or validated with, and its use."""
    found, as_trained = [], ShardWriter._as_trained

    def spy(self, drawn, unseen_rate):
        whole = as_trained(self, drawn, 0)
        names = [name for name in self._spec.encoder.derived if name.startswith(("odds", "mean"))]
        uses = np.where(drawn.is_held_out, VALIDATE, TRAIN)
        found.append((np.column_stack([whole.columns[name] for name in names]), uses))
        return as_trained(self, drawn, unseen_rate)

    with mock.patch.object(ShardWriter, "_as_trained", spy):
        train(folder / "m", saved(frame, folder) | settings | {"worker.number": 1, "nn.passes": 1})
    return map(np.concatenate, zip(*found, strict=True))


@pytest.mark.parametrize("settings", [{}, {"encode.categories": "woe", "encode.numbers": "woe"}])
def test_a_row_sees_neither_its_own_label_nor_a_validation_rows(settings, tmp_path):
    frame = payments(FEW_ROWS).drop("noise", "shop")
    before, uses = statistics_seen(frame, settings, tmp_path)

    def flipped(rows):
        labels = frame["y"].to_numpy() ^ np.isin(np.arange(FEW_ROWS), rows)
        return next(statistics_seen(frame.with_columns(y=labels), settings, tmp_path))

    assert (flipped(np.flatnonzero(uses == VALIDATE)) == before).all()
    after = flipped(row := np.flatnonzero(uses == TRAIN)[0])
    assert (after[row] == before[row]).all() and (after != before).any()


def test_a_further_job_on_the_same_rows_does_not_see_their_labels(job, tmp_path):
    further = train(tmp_path / "m", job[0] | {"nn.init.model": job[2], "validation.rate": 0})
    assert auc(further, payments(5000, 1)) > auc(job[1], payments(5000, 1)) - 0.005
    assert further.encoder.derived != job[1].encoder.derived  # No row is held out any more.


def test_a_models_own_rows_under_another_name_do_not_flatter_its_child(job, tmp_path):
    merged = pl.concat([payments(2000, 2), payments(20_000)]).select(pl.all().reverse())
    child = train(
        tmp_path / "m", saved(merged, tmp_path, "all.parquet") | {"nn.init.model": job[2]}
    )
    assert child.record["validation"]["auc"] < auc(child, payments(5000, 1)) + 0.025


@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
def test_the_model_is_the_same_on_any_workers(task, tmp_path):
    frame, random = payments(5000), np.random.default_rng(0)
    more = {"binary": 0, "regression": random.normal(size=5000), "multiclass": frame["hour"] % 3}
    frame = frame.with_columns(
        y=frame["y"] + pl.Series(np.zeros(5000) + more[task]), w=random.random(5000)
    )
    settings = saved(frame, tmp_path) | {"input.weight": "w", "input.split.size": 9000}
    shapes = [{"worker.number": 1}, {"worker.number": 3, "transport": "direct"}]
    assert len(files_of(tmp_path, settings | {"nn.lanes": 2, "nn.passes": 2}, shapes)) == 1
    assert len(nn.load_model(tmp_path / "m").encoder.derived) >= 9


@pytest.mark.parametrize("strategy", ["gradient_sum", "async", "parameter_averaging"])
def test_other_strategies_learn_from_the_statistics_too(strategy, job, tmp_path):
    model = train(tmp_path / "m", job[0] | {"nn.strategy": strategy, "nn.passes": 6})
    assert model.encoder == job[1].encoder
    assert auc(model, payments(5000, 1)) > 0.78


def test_past_the_limit_the_rarest_values_are_pooled(tmp_path, monkeypatch, logged):
    monkeypatch.setattr(fit, "MAX_IDENTIFIER_VALUES", 740)
    frame = payments(FEW_ROWS)
    kept = train(tmp_path / "m", saved(frame, tmp_path)).encoder.level_steps
    assert [len(kept[name].levels) for name in ("shop", "bank", "noise")] == [400, 40, 300]
    counts = dict(frame["shop"].value_counts().rows())
    least = min(map(counts.pop, kept["shop"].levels))
    assert least >= max(counts.values())
    assert (
        f"400 commonest stay apart, and the others are pooled, which is {sum(counts.values()):,}"
        in logged.text
    )


def test_a_column_too_large_to_count_is_read_again_for_its_commonest(tmp_path, monkeypatch, logged):
    monkeypatch.setattr(levels, "MAX_CATEGORIES", 400)
    cards = [f"often{n % 50}" if n % 2 else f"once{n}" for n in range(3000)]
    settings = saved(pl.DataFrame({"y": np.arange(3000) % 3 // 2, "card": cards}), tmp_path)
    settings |= {"input.split.size": 2000, "nn.passes": 1}
    assert len(files_of(tmp_path, settings, [{"worker.number": n} for n in (1, 6)])) == 1
    assert {*nn.load_model(tmp_path / "m").encoder.level_steps["card"].levels} == {*cards[1::2]}
    assert "the others are pooled, which is 1,500 rows" in logged.text
    monkeypatch.setattr(levels, "_hashed", lambda texts: np.zeros(len(texts), int))
    with pytest.raises(InputError, match=r"'card' has far more than .* guagua.input.ignore"):
        train(tmp_path / "m", settings)


@given(st.lists(st.lists(st.integers(0, 12), min_size=1, max_size=400), min_size=1, max_size=4))
def test_levels_merge_alike_however_the_rows_are_divided(parts):
    def summary_of(codes):
        column = Coded([str(n) for n in range(13)], np.array(codes))
        LevelSummary.add({"x": (summary := LevelSummary())}, Batch(len(codes), {"x": column}))
        return as_sent(summary)

    def by_number(texts):
        return np.array([int(text) % 5 for text in texts], int)

    with mock.patch.multiple(levels, MAX_CATEGORIES=6, _BUCKETS=5, _hashed=by_number):
        whole, merged = summary_of([code for part in parts for code in part]), LevelSummary()
        for part in parts:
            merged.merge(summary_of(part))
    assert (merged, merged.pooled) == (whole, whole.pooled)
    assert np.array_equal(merged.buckets, whole.buckets)


def test_a_description_too_long_for_a_header_is_stored_as_an_array(monkeypatch):
    monkeypatch.setattr(wire, "_MAX_METADATA", 100)
    description = {"levels": ["é" * 200]}
    data = wire.pack(description, {"a": np.arange(3)})
    assert int.from_bytes(data[:8], "little") < 200
    content, arrays = wire.unpack(data)
    assert (content, list(arrays)) == (description, ["a"])


def test_a_model_of_version_2_gives_its_recorded_scores():
    recorded = json.loads((FIXTURES / "formats/model-2.json").read_text())
    model = nn.load_model(FIXTURES / "formats/model-2.safetensors")
    assert model.predict(recorded["rows"])[:, 0] == pytest.approx(recorded["scores"], rel=1e-5)
