import re

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import nn
from tests.support.jobs import cli, train
from tests.support.payments import QUICK, ROLES, payments, saved


def evaluated(trained, frame, tmp_path, *more, settings=None):
    path = saved(frame, tmp_path / "rows.parquet")
    return cli("evaluate", trained / "model", path, *more, settings=settings)


def test_each_segment_has_the_figures_of_its_rows(trained, tmp_path):
    frame = payments(seed=1)
    found = evaluated(trained, frame, tmp_path, "--json", "--by", "Month").json
    assert list(found["groups"]) == [str(month) for month in range(1, 13)]
    model = nn.load_model(trained / "model")
    for figures, rows in ((found, frame), (found["groups"]["7"], frame.filter(month=7))):
        scores, labels = model.predict(rows)[:, 0], rows["fraud"]
        assert figures["rows"] == rows.height
        assert [
            figures[key] for key in ("auc", "brier", "mean_score", "base_rate")
        ] == pytest.approx(
            [
                metrics.roc_auc_score(labels, scores),
                metrics.brier_score_loss(labels, scores),
                scores.mean(),
                labels.mean(),
            ]
        )
    top = frame["fraud"].to_numpy()[np.argsort(model.predict(frame)[:, 0])[-400:]]
    assert found["calibration"][-1]["base_rate"] == pytest.approx(top.mean())


def test_a_segment_with_one_class_gets_nulls_and_a_missing_cell_is_a_segment(trained, tmp_path):
    frame = payments().with_columns(kind=pl.when(pl.col("fraud") == 1).then(pl.lit("bad")))
    groups = evaluated(trained, frame, tmp_path, "--json", "--by", "kind").json["groups"]
    assert {name: (one["auc"], one["base_rate"]) for name, one in groups.items()} == {
        "": (None, 0),
        "bad": (None, 1),
    }
    assert "bad" in evaluated(trained, frame, tmp_path, "--by", "kind").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--by", "chanel"], "--by needs the column 'chanel'"),
        (["--champion", "olde"], "--champion needs the column 'olde'"),
        (["--champion", "channel"], "which is not a number"),
        (["--by", "id"], "--by id has over 10,000 values"),
    ],
)
def test_a_wrong_column_is_named(trained, tmp_path, arguments, message):
    outcome = evaluated(trained, payments(10_001), tmp_path, *arguments)
    assert outcome.status == 2 and message in outcome.err


def test_like_rows_are_stable_and_so_are_the_training_rows(trained):
    for name in ("new", "old"):
        found = cli("evaluate", trained / "model", trained / f"{name}.parquet", "--json").json
        assert max(found["score_psi"], *found["drift"].values()) < 0.05
        assert found["unseen"] == {"channel": 0, "shop": 0}


@pytest.mark.parametrize("encoding", ["statistics", "onehot", "embedding", "woe"])
def test_an_identifier_whose_values_were_all_replaced_has_shifted(trained, tmp_path, encoding):
    settings = {"input.dir": trained / "old.parquet", "encode.categories": encoding}
    train(tmp_path / "model", QUICK | ROLES | settings | {"nn.passes": 1})
    found = evaluated(tmp_path, payments(seed=1, shops="t"), tmp_path, "--json").json
    assert found["unseen"]["shop"] == 1 and found["drift"]["shop"] > 5


@pytest.mark.parametrize("labels", ["absent", "empty"])
def test_drift_needs_no_labels(trained, tmp_path, labels):
    labelled = payments(seed=1).with_columns(pl.col("x") + 1)
    frame = labelled.drop("fraud") if labels == "absent" else labelled.with_columns(fraud=None)
    expected = evaluated(trained, labelled, tmp_path, "--json").json
    outcome = evaluated(trained, frame, tmp_path, "--json", "--by", "channel", "--champion", "old")
    keys = "rows", "drift", "score_psi", "mean_score"
    assert [outcome.json[key] for key in keys] == [expected[key] for key in keys]
    assert (
        min(
            expected["score_psi"],
            expected["drift"]["x"],
            outcome.json["groups"]["web"]["score_psi"],
        )
        > 0.25
    )
    assert outcome.json["auc"] is outcome.json["base_rate"] is None
    assert "without the label fraud" in outcome.err
    assert "drifted" in evaluated(trained, frame, tmp_path).out
    page = tmp_path / "page.html"
    rows = tmp_path / "rows.parquet"
    assert cli("report", trained / "model", rows, "-o", page, "--by", "channel").status == 0
    assert "The scores have shifted" in page.read_text() and "AUC" not in page.read_text()


def test_some_missing_labels_are_an_error_unless_they_are_masked(trained, tmp_path):
    frame = payments().with_columns(pl.when(pl.col("id") < 3000).then("fraud"))
    assert "row 3001, column fraud: the label is missing" in evaluated(trained, frame, tmp_path).err
    masked = evaluated(
        trained, frame, tmp_path, "--json", settings={"input.missing.labels": "mask"}
    )
    assert masked.json["auc"] == evaluated(trained, frame[:3000], tmp_path, "--json").json["auc"]
    assert masked.json["rows"] == 4000


def test_a_few_rows_drift_only_if_chance_cannot_explain_it(trained, tmp_path):
    frame, page = payments(30, seed=2).with_columns(pl.col("z") + 3), tmp_path / "page.html"
    found = evaluated(trained, frame, tmp_path, "--json").json
    assert found["drifted"] == ["z"] and min(found["drift"][name] for name in ("x", "shop")) > 0.1
    assert (
        cli("report", trained / "model", saved(frame, tmp_path / "few.parquet"), "-o", page).status
        == 0
    )
    assert re.findall("shifted since training[^.]*", page.read_text()) == [
        "shifted since training: z"
    ]


def test_check_gives_each_columns_strength_and_stability(tmp_path):
    frame = payments(20_000).with_columns(pl.col("z") + (pl.col("month") > 9))
    settings = ROLES | {"input.dir": saved(frame, tmp_path / "rows.parquet")}
    report = cli("check", "/dev/null", "--json", "--time", "month", settings=settings).json
    found = {column["name"]: column for column in report["columns"]}
    shares = frame.group_by("channel").agg(bad=pl.sum("fraud"), good=(1 - pl.col("fraud")).sum())
    bad, good = (shares[side].to_numpy() / shares[side].sum() for side in ("bad", "good"))
    assert found["channel"]["iv"] == pytest.approx(((bad - good) * np.log(bad / good)).sum(), 0.01)
    false, true, _ = metrics.roc_curve(frame["fraud"], frame["x"])
    assert found["x"]["ks"] == pytest.approx((true - false).max(), abs=1e-4)
    assert found["z"]["iv"] < 0.02 < 1 < found["x"]["iv"]
    assert found["x"]["psi"] < 0.02 < 0.5 < found["z"]["psi"]
    assert cli("check", "/dev/null", "--json", settings=settings).json["columns"][0]["psi"] is None
    assert "time needs" in cli("check", "/dev/null", "--time", "day", settings=settings).err
