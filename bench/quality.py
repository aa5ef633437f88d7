"""Test-set quality with default settings, as the mean of three seeds, beside scikit-learn."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import compose, ensemble, metrics, neural_network, pipeline, preprocessing
from threadpoolctl import threadpool_limits

from bench.common import ROOT, row, scratch
from guagua_py import configure, run_job
from nn import load_model
from nn.training.application import NNApplication

DATA, SEEDS = ROOT / "data", (0, 1, 2)


def every_fifth(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return frame[frame.index % 5 != 4], frame[frame.index % 5 == 4]


def data_sets() -> dict[str, tuple[pd.DataFrame, pd.DataFrame, str, tuple[int, ...], int]]:
    """Training and test rows with the label in `y`, the measure, and the MLP's shape and batch."""

    def read(name: str, label: object, **options: object) -> pd.DataFrame:
        frame = pd.read_csv(DATA / name, **{"header": None, "skipinitialspace": True} | options)
        return frame.rename(columns=lambda column: "y" if column == label else f"c{column}")

    adult_test = read("adult/adult.test.gz", 14, skiprows=1)
    wines = {
        color: read(f"wine-quality/winequality-{color}.csv", "quality", header=0, sep=";")
        for color in ("white", "red")
    }
    return {
        "adult": (
            read("adult/adult.data.gz", 14),
            adult_test.assign(y=adult_test["y"].str.rstrip(".")),
            "AUC",
            (64, 32),
            200,
        ),
        "letter": (
            read("letter/train.csv.gz", 0),
            read("letter/test.csv.gz", 0),
            "accuracy",
            (128, 128),
            200,
        ),
        "white wine": (*every_fifth(wines["white"]), "RMSE", (64, 32), 64),
        "red wine": (*every_fifth(wines["red"]), "RMSE", (64, 32), 64),
        "wdbc": (*every_fifth(read("wdbc/wdbc.data", 1).drop(columns="c0")), "AUC", (32,), 32),
    }


def judge(measure: str, labels: pd.Series, outputs: np.ndarray) -> float:
    if measure == "RMSE":
        return metrics.root_mean_squared_error(labels, outputs)
    if measure == "AUC":
        return metrics.roc_auc_score(labels, outputs[:, -1])
    return metrics.accuracy_score(labels, np.unique(labels)[outputs.argmax(axis=1)])


def ours(train: pd.DataFrame, test: pd.DataFrame, seed: int, folder: Path) -> np.ndarray:
    train.to_csv(folder / "train.csv", index=False)
    table = {
        "input.delimiter": ",",
        "input.header": True,
        "input.label": "y",
        "input.categorical": "auto",
        "input.missing": "?",
    }
    job = {
        "input.dir": folder / "train.csv",
        "nn.output": folder / "model",
        "nn.seed": seed,
        "worker.number": 2,
    }
    where = {"zk.servers": "memory", "transport": "zookeeper"}  # Neither changes the model.
    return load_model(
        run_job(NNApplication, configure(NNApplication, table | job | where))
    ).predict(test)


def peers(
    train: pd.DataFrame,
    test: pd.DataFrame,
    measure: str,
    hidden: tuple[int, ...],
    batch: int,
    seed: int,
) -> list[np.ndarray]:
    kind, texts = (
        "Regressor" if measure == "RMSE" else "Classifier",
        train.drop(columns="y").select_dtypes(exclude="number").columns,
    )
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore")
    inputs = compose.make_column_transformer(
        (one_hot, texts), remainder=preprocessing.StandardScaler(), sparse_threshold=0
    )
    mlp = getattr(neural_network, f"MLP{kind}")(
        hidden_layer_sizes=hidden,
        batch_size=batch,
        max_iter=300,
        early_stopping=True,
        n_iter_no_change=15,
        random_state=seed,
    )
    if measure == "RMSE":
        mlp = compose.TransformedTargetRegressor(mlp, transformer=preprocessing.StandardScaler())
    trees = getattr(ensemble, f"HistGradientBoosting{kind}")(
        max_iter=500, early_stopping=True, random_state=seed
    )
    x, x_test = (
        frame.drop(columns="y").astype(dict.fromkeys(texts, "category")) for frame in (train, test)
    )
    y = train["y"] if measure == "RMSE" else np.unique(train["y"], return_inverse=True)[1]
    models = [model.fit(x, y) for model in (pipeline.make_pipeline(inputs, mlp), trees)]
    return [
        model.predict(x_test) if measure == "RMSE" else model.predict_proba(x_test)
        for model in models
    ]


def main() -> None:
    row("Set", "Measure", "Ours", "scikit-learn's MLP", "Boosted trees")
    for name, (train, test, measure, hidden, batch) in data_sets().items():
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        with scratch() as folder:
            outputs = [
                [ours(train, test, seed, folder), *peers(train, test, measure, hidden, batch, seed)]
                for seed in SEEDS
            ]
        figures = np.array([[judge(measure, test["y"], one) for one in side] for side in outputs]).T
        row(name, measure, *(f"{f.mean():.4f} ({f.min():.3f}-{f.max():.3f})" for f in figures))


if __name__ == "__main__":
    with threadpool_limits(1):  # The peers' threads only spin on a small, shared machine.
        main()
