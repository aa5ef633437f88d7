"""A scikit-learn pipeline in float32 that holds given weights."""

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler


def make_scorer(
    rows: pd.DataFrame,
    scales: dict[str, tuple[float, float]],
    levels: dict[str, list[str]],
    layers: list[np.ndarray],
    sparse: bool,
) -> Pipeline:
    """`scales` are means and deviations, and `layers` are `[weights | bias]` matrices."""
    narrow = FunctionTransformer(np.asarray, kw_args={"dtype": np.float32})
    one_hot = OneHotEncoder(categories=[*levels.values()], dtype=np.float32, sparse_output=sparse)
    columns = make_column_transformer(
        (make_pipeline(narrow, StandardScaler()), [*scales]),
        (one_hot, [*levels]),
        sparse_threshold=float(sparse),
    )
    mlp = MLPClassifier([len(layer) for layer in layers[:-1]])
    mlp.partial_fit(columns.fit_transform(rows)[:200], [0, 1] * 100, classes=[0, 1])
    scaler = columns.named_transformers_["pipeline"][-1]
    scaler.mean_, scaler.scale_ = np.array([*scales.values()]).T
    mlp.coefs_ = [np.ascontiguousarray(layer[:, :-1].T, np.float32) for layer in layers]
    mlp.intercepts_ = [layer[:, -1].astype(np.float32) for layer in layers]
    return make_pipeline(columns, mlp)


def predict(scorer: Pipeline, chunk: int, rows: pd.DataFrame) -> np.ndarray:
    """In chunks, so that the hidden layers can stay in the cache."""
    with config_context(assume_finite=True):
        parts = [scorer.predict_proba(rows[at : at + chunk]) for at in range(0, len(rows), chunk)]
    return np.concatenate(parts)[:, 1]
