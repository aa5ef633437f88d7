"""`predict` and `evaluate`."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

import nn
from tests.support.jobs import DATA, FIXTURES, cli, train


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("scored"), np.random.default_rng(0)
    x, kind = random.integers(0, 9, 400), random.choice(["a", "b,c"], 400)
    frame = pd.DataFrame(
        {
            "id": [f"{n:05d}" for n in range(400)],
            "x": x,
            "kind": kind,
            "w": random.uniform(0, 3, 400),
        }
    )
    frame["y"] = np.where(random.random(400) < x / 10, "bad", "good")
    frame.to_csv(folder / "t.csv", sep=";", index=False)
    roles = {
        "input.label": "y",
        "input.ignore": "id",
        "input.weight": "w",
        "input.categorical": "kind",
        "input.positive": "bad",
    }
    model = train(
        folder / "m",
        roles
        | {
            "input.dir": folder / "t.csv",
            "input.delimiter": ";",
            "input.header": True,
            "iteration.count": 60,
            "nn.hidden.nodes": 4,
        },
    )
    return folder, frame, model.predict(frame)[:, 0]


def test_predict_keeps_columns_and_order_and_needs_no_label(scored, tmp_path):
    folder, frame, scores = scored
    frame[["kind", "id", "x"]].rename(columns=str.upper).to_csv(
        tmp_path / "new", sep=";", index=False
    )
    outcome = cli(
        "predict",
        folder / "m",
        tmp_path / "new",
        "--keep",
        "ID,kind,x",
        settings={"input.split.size": 500},
    )
    written = pd.read_csv(io.StringIO(outcome.out), dtype={"ID": str})
    assert list(written) == ["ID", "kind", "x", "prediction", "score"]
    assert (
        written[["ID", "kind", "x"]].to_numpy().tolist()
        == frame[["id", "kind", "x"]].to_numpy().tolist()
    )
    assert written["score"].tolist() == pytest.approx(scores, abs=1e-6)
    assert (written["prediction"] == np.where(scores > 0.5, "bad", "good")).all()


def test_predict_writes_no_formula_and_leaves_keys_as_they_are(scored, tmp_path):
    formulas = ["=1+1", ' =HYPERLINK("x")', "+SUM(A1)", "-2+3+cmd|'/c calc'!A0", "@SUM(\nA1)"]
    keys = ["-5", "+44 20 7946 0000", "-a_B9", "@user", "a=b", "-"]
    frame = pl.DataFrame({"=id": formulas + keys}).with_columns(x=1, kind=pl.lit("a"))
    frame.write_parquet(tmp_path / "t.parquet")
    command = ("predict", scored[0] / "m", tmp_path / "t.parquet", "--keep", "=id")
    written = pl.read_csv(cli(*command).out.encode())
    assert written["'=id"].to_list() == [f"'{text}" for text in formulas] + keys
    assert cli(*command, "-o", tmp_path / "out.parquet").status == 0
    assert pl.read_parquet(tmp_path / "out.parquet")["=id"].to_list() == formulas + keys


def test_predict_from_hdfs_to_parquet_on_hdfs(scored, hdfs):
    folder, frame, scores = scored
    assert (
        cli(
            "predict",
            hdfs.upload(folder / "m"),
            hdfs.upload(folder / "t.csv"),
            "--keep",
            "id",
            "-o",
            hdfs.url("out.parquet"),
        ).status
        == 0
    )
    with hdfs.client.read(f"{hdfs.path}/out.parquet") as reply:
        written = pl.read_parquet(reply.read())
    assert (written["id"].to_list(), written["score"].to_list()) == (
        frame["id"].tolist(),
        pytest.approx(scores, abs=1e-6),
    )


def test_a_failed_predict_damages_nothing(scored, tmp_path):
    (tmp_path / "bad").write_text("x;kind\n1;a\nx;a\n")
    (tmp_path / "out").write_text("earlier")
    assert (
        "line 3, column 1"
        in cli("predict", scored[0] / "m", tmp_path / "bad", "-o", tmp_path / "out").err
    )
    assert (
        "is one of the input files"
        in cli("predict", scored[0] / "m", tmp_path / "bad", "-o", tmp_path / "bad").err
    )
    assert sorted(file.read_text()[:7] for file in tmp_path.iterdir()) == ["earlier", "x;kind\n"]


@pytest.mark.parametrize("weighted", [False, True])
def test_binary_metrics_are_scikit_learns(scored, weighted):
    folder, frame, scores = scored
    report = cli("evaluate", folder / "m", folder / "t.csv", "--json").json
    report, weights, truth = (
        report["weighted"] if weighted else report,
        frame["w"] if weighted else None,
        frame["y"] == "bad",
    )
    false, true, _ = metrics.roc_curve(
        truth, scores, sample_weight=weights, drop_intermediate=False
    )
    expected = {
        "auc": metrics.roc_auc_score(truth, scores, sample_weight=weights),
        "average_precision": metrics.average_precision_score(truth, scores, sample_weight=weights),
        "ks": abs(true - false).max(),
        "log_loss": metrics.log_loss(truth, scores, sample_weight=weights),
        "accuracy": metrics.accuracy_score(truth, scores > 0.5, sample_weight=weights),
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected)
    assert np.array(report["confusion"]) == pytest.approx(
        metrics.confusion_matrix(truth, scores > 0.5, sample_weight=weights)
    )
    base = np.average(truth, weights=weights)
    for row in report["gains"]:
        caught = np.interp(row["review_rate"], base * true + (1 - base) * false, true)
        assert (row["catch_rate"], row["lift"] * base) == pytest.approx((caught, row["precision"]))


def test_multiclass_and_regression_metrics_are_scikit_learns(tmp_path):
    quick = {"iteration.count": 30, "nn.hidden.nodes": 8, "encode.numbers": "zscore"}
    letters, wines = (
        pd.read_csv(DATA / "letter/test.csv.gz", header=None),
        pd.read_csv(DATA / "wine-quality/winequality-red.csv", sep=";"),
    )
    outputs = train(tmp_path / "m", quick, conf="letter.properties").predict(
        letters.iloc[:, 1:].to_numpy()
    )
    report = cli("evaluate", tmp_path / "m", DATA / "letter/test.csv.gz", "--json").json
    assert (report["rows"], report["log_loss"]) == (
        4000,
        pytest.approx(metrics.log_loss(letters[0], outputs)),
    )
    assert cli("predict", tmp_path / "m", DATA / "letter/test.csv.gz").out.startswith(
        "prediction,score_A,score_B,"
    )
    outputs = train(tmp_path / "m", quick, conf="wine.properties").predict(wines)
    report = cli(
        "evaluate", tmp_path / "m", DATA / "wine-quality/winequality-red.csv", "--json"
    ).json
    assert report["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(wines["quality"], outputs)
    )
    assert report["mae"] == pytest.approx(metrics.mean_absolute_error(wines["quality"], outputs))


def test_an_unknown_label_is_named_and_can_be_mapped(scored, tmp_path):
    (tmp_path / "t").write_text("x;kind;y\n1;a;good\n8;a;bad.\n")
    assert (
        "line 3, column 3 (y): label bad. is not one of"
        in cli("evaluate", scored[0] / "m", tmp_path / "t").err
    )
    assert (
        cli(
            "evaluate",
            scored[0] / "m",
            tmp_path / "t",
            "--json",
            settings={"input.classes": "bad.|bad"},
        ).json["auc"]
        == 1
    )


@pytest.mark.parametrize("row", ["1|1.745|0.472|0|1", "1.745|0.472|0|1"])
def test_an_encog_file_scores_rows_with_or_without_a_label(row, tmp_path):
    (tmp_path / "t").write_text(row)
    path = FIXTURES / "guagua/models/sigmoid.eg"
    assert float(cli("predict", path, tmp_path / "t").out.split(",")[-1]) == nn.load_model(
        path
    ).predict([[1.745, 0.472, 0, 1]])


def test_an_encog_output_scores_raw_rows_or_is_refused_before_training(table, tmp_path):
    settings = {"input.dir": table[0]["input.dir"], "iteration.count": 20, "nn.hidden.nodes": 5}
    ours = train(
        tmp_path / "m", settings | {"encode.numbers": "zscore", "encode.clip": 0, "nn.bags": 1}
    )
    assert train(tmp_path / "m.eg", settings).predict(table[1]) == pytest.approx(
        ours.predict(table[1]), abs=1e-6
    )
    outcome = cli(
        "train",
        "/dev/null",
        settings=settings
        | {"encode.numbers": "bins", "nn.output": tmp_path / "n.nn", "zk.servers": "memory"},
    )
    assert (
        outcome.status,
        "Encog's format cannot hold" in outcome.err,
        "Iteration" in outcome.err,
    ) == (2, True, False)
