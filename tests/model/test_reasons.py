import io
import itertools
import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import nn
from nn.data.read.frames import to_batch
from nn.model.reasons import Reasons, typical_row
from tests.support.jobs import FIXTURES, cli, train

SMALL = {"input.delimiter": ",", "input.header": True, "nn.hidden.nodes": 8, "iteration.count": 160}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """The medians are plain: 2 for `level`, and 0 for the skewed `debt`."""
    random, count = np.random.default_rng(0), 9000
    frame = pl.DataFrame(
        {
            "level": random.integers(0, 5, count),
            "debt": random.choice([0, 0, 0, 0, 0, 0, 10, 500], count),
            "town": random.choice(["big", "big", "big", "small"], count),
        }
    )
    value = frame["level"] + 5 * (frame["town"] == "small").cast(int)
    frame = frame.with_columns(
        value=value + 0.5, risky=(value > 3).cast(pl.String), grade=(value // 3).cast(pl.String)
    )
    path = tmp_path_factory.mktemp("reasons") / "rows.csv"
    frame.write_csv(path)
    return path, frame


def trained(path, label):
    others = [name for name in ("value", "risky", "grade") if name not in label.split(",")]
    columns = {"input.label": label, "input.ignore": others, "input.categorical": "town"}
    return train(path.with_name(label), SMALL | columns | {"input.dir": path})


def predicted(*arguments):
    outcome = cli("predict", *arguments)
    assert outcome.status == 0, outcome.err
    return pl.read_csv(io.StringIO(outcome.out), infer_schema_length=None)


def scaled(model, outputs):
    return np.log(outputs / (1 - outputs)) if model.classes else outputs


def effects_of(model, frame, adverse=None):
    """Every column's effect, in the order of the columns."""
    batch = to_batch(frame, model.features, model.rules)
    _, ((places, effects),) = Reasons(model, 99, adverse).of(batch)
    return np.take_along_axis(effects, places.argsort(axis=1), axis=1)


@pytest.mark.parametrize("label", ["value", "risky", "grade"])
def test_effects_add_up_to_the_distance_from_the_base_rate(rows, label):
    path, frame = rows
    model = trained(path, label)
    scores = model.predict(frame)
    rates = [(frame[label] == name).mean() for name in model.classes] or [frame[label].mean()]
    distances = scaled(model, scores) - scaled(model, np.array(rates[-scores.shape[1] :]))
    every = predicted(path.with_name(label), path, "--reasons", 3)
    effects = every.select("effect_1", "effect_2", "effect_3").to_numpy()
    expected = distances[np.arange(frame.height), scores.argmax(axis=1)]
    np.testing.assert_allclose(effects.sum(axis=1), expected, atol=1e-4)
    found = predicted(path.with_name(label), path, "--reasons", 2)
    assert found.columns[-4:] == ["reason_1", "effect_1", "reason_2", "effect_2"]
    largest = effects[:, :2].clip(0) if model.classes else effects[:, :2]
    np.testing.assert_allclose(found.select("effect_1", "effect_2"), largest)
    assert found["reason_2"].is_null().equals(found["effect_2"] == 0)
    assert found.filter(frame["town"] == "small", frame["level"] == 2)["reason_1"].eq("town").all()


@pytest.fixture(scope="module")
def alarms(tmp_path_factory):
    """Each of a, b and c suffices for a high risk; x and z count in other rows, and noise never."""
    random, count = np.random.default_rng(0), 20_000
    frame = pl.DataFrame(
        {name: (random.random(count) < 0.15).astype(int) for name in "abc"}
        | {name: random.normal(size=count) for name in ("x", "z", "noise")}
    )
    a, b, c, x, z, _ = frame.to_numpy().T
    risk = np.where(a + b + c > 0, 3, x + z / 2 + x * z / 2 - 3)
    path = tmp_path_factory.mktemp("alarms") / "rows.csv"
    frame.with_columns(y=(random.logistic(size=count) < risk).astype(int)).write_csv(path)
    settings = {"input.dir": path, "input.label": "y", "nn.hidden.nodes": 16, "nn.bags": 1}
    settings |= {"input.delimiter": ",", "input.header": True, "nn.passes": 20}
    return train(path.with_name("model"), settings), frame


def test_effects_are_near_exact_shapley_values(alarms):
    model, frame = alarms
    explained, background = frame[:60].to_numpy(), frame[60:260].to_numpy()
    exact, count = np.zeros(explained.shape), frame.width
    for known in map(np.array, itertools.product([False, True], repeat=count)):
        mixed = np.where(known, explained[:, None], background).reshape(-1, count)
        worth = scaled(model, model.predict(mixed)).reshape(len(explained), -1).mean(axis=1)
        for column, is_known in enumerate(known):
            weight = 1 / count / math.comb(count - 1, known.sum() - is_known)
            exact[:, column] += worth * (weight if is_known else -weight)
    found = effects_of(model, frame[:60])
    assert np.corrcoef(found.ravel(), exact.ravel())[0, 1] > 0.97
    assert abs(found - exact).mean() < 0.3 * abs(exact).mean()


@pytest.mark.parametrize("raised", ["a", "ab", "abc"])
def test_columns_that_each_suffice_share_the_credit(alarms, raised):
    row = pl.DataFrame({name: [float(name in raised)] for name in alarms[1].columns})
    effects = effects_of(alarms[0], row)[0]
    own, others = np.split(effects, [len(raised)])
    assert own.min() > 0.7 * effects.sum() / len(raised) > others.max()


def test_a_rows_effects_depend_on_neither_other_rows_nor_calibration(alarms):
    model, frame = alarms
    effects = effects_of(model, frame[:500])
    np.testing.assert_allclose(effects_of(model, frame[7]), effects[7:8], atol=1e-5)
    calibrated = replace(model, calibration=[3.0])
    np.testing.assert_allclose(effects_of(calibrated, frame[:500]), effects, atol=1e-5)
    np.testing.assert_allclose(effects_of(model, frame[:500], model.classes[0]), -effects)


def test_each_label_has_its_reasons_and_the_scores_stay(rows, tmp_path):
    path, _ = rows
    trained(path, "value,risky")
    model, output = path.with_name("value,risky"), tmp_path / "out.parquet"
    assert cli("predict", model, path, "--reasons", 99, "-o", output).status == 0
    found = pl.read_parquet(output)
    reasons = [name for name in found.columns if name.startswith("reason")]
    assert reasons == [f"reason_{label}_{n}" for label in ("value", "risky") for n in (1, 2, 3)]
    np.testing.assert_allclose(found["score_risky"], predicted(model, path)["score_risky"])


def test_a_model_without_statistics_compares_with_missing_cells(tmp_path):
    path = FIXTURES / "guagua/models/sigmoid.eg"
    model = nn.load_model(path)
    row = np.eye(len(model.feature_names))[:1]
    np.savetxt(tmp_path / "rows", np.insert(row, 0, 1, axis=1), "%g", "|")
    found = predicted(path, tmp_path / "rows", "--reasons", 1).row(0, named=True)
    assert str(found["reason_1"]) == model.feature_names[0]
    change = scaled(model, model.predict(row)) - scaled(model, model.predict(0 * row))
    assert found["effect_1"] == pytest.approx(change.item(), rel=1e-5)


def test_a_negative_count_is_refused(rows):
    trained(rows[0], "risky")
    outcome = cli("predict", rows[0].with_name("risky"), rows[0], "--reasons", -1)
    assert (outcome.status, outcome.out) == (2, "")
    assert "--reasons is -1" in outcome.err


def test_the_gap_to_the_base_rate_goes_most_to_what_matters_and_no_card_is_typical(tmp_path):
    random, count = np.random.default_rng(0), 6000
    x, words = random.normal(size=count), random.integers(300, size=(count, 4))
    frame = pl.DataFrame(
        {
            "x": x,
            "memo": [" ".join(f"word{n}" for n in row) for row in words],
            "card": random.integers(100, size=count).astype(str),
            "y": (random.logistic(size=count) < 3 * x + 5).astype(int),
        }
    )
    frame.write_parquet(tmp_path / "rows.parquet")
    settings = {"input.dir": tmp_path / "rows.parquet", "input.label": "y", "input.text": "memo"}
    settings |= {"input.categorical": "card", "nn.hidden.nodes": 8, "nn.bags": 1}
    model = train(tmp_path / "model", settings)
    effects = effects_of(model, frame[:500])
    assert effects.sum(axis=1).mean() > 2
    assert effects.mean(axis=0).argmax() == model.feature_names.index("x")
    assert typical_row(model).coded("card").levels[0] not in frame["card"]
