import io

import numpy as np
import polars as pl
import pytest

import nn
from tests.support.jobs import FIXTURES, cli, train

SMALL = {"input.delimiter": ",", "input.header": True, "nn.hidden.nodes": 8, "iteration.count": 80}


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


@pytest.mark.parametrize("label", ["value", "risky", "grade"])
def test_an_effect_is_the_score_less_that_with_the_typical_value(rows, label):
    path, frame = rows
    model = trained(path, label)
    scores = model.predict(frame)
    cells = np.arange(frame.height), scores.argmax(axis=1)
    typical = {"level": 2, "debt": 0, "town": "big"}
    expected = {
        name: (scores - model.predict(frame.with_columns(pl.lit(value).alias(name))))[cells]
        for name, value in typical.items()
    }
    effects = np.column_stack(list(expected.values()))
    ranked = -np.sort(-(effects.clip(0) if model.classes else abs(effects)), axis=1)
    found = predicted(path.with_name(label), path, "--reasons", 2)
    assert found.columns[-4:] == ["reason_1", "effect_1", "reason_2", "effect_2"]
    for rank in (1, 2):
        names, effects = found[f"reason_{rank}"], found[f"effect_{rank}"].to_numpy()
        np.testing.assert_allclose(abs(effects), ranked[:, rank - 1], atol=1e-5)
        named = [expected[name][row] if name else 0 for row, name in enumerate(names)]
        np.testing.assert_allclose(effects, named, atol=1e-5)
    assert found.filter(frame["town"] == "small", frame["level"] == 2)["reason_1"].eq("town").all()
    assert found.filter(*(frame[n] == v for n, v in typical.items()))["reason_1"].is_null().all()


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
    change = model.predict(row) - model.predict(0 * row)
    assert found["effect_1"] == pytest.approx(change.item(), rel=1e-5)


def test_a_negative_count_is_refused(rows):
    trained(rows[0], "risky")
    outcome = cli("predict", rows[0].with_name("risky"), rows[0], "--reasons", -1)
    assert (outcome.status, outcome.out) == (2, "")
    assert "--reasons is -1" in outcome.err
