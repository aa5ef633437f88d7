"""Neural networks for tables, trained on `guagua_py`."""

from typing import Any

from nn.data.datasets import DataSet, MultiDataSet, mini_batches
from nn.formats import load_model
from nn.model.graph import Graph
from nn.model.model import Model
from nn.model.vertices import Dense, ElementWise, Embedding, Input, Merge, Output, Subset
from nn.params import NNParams

__all__ = [
    "DataSet",
    "Dense",
    "ElementWise",
    "Embedding",
    "Graph",
    "Input",
    "Merge",
    "Model",
    "MultiDataSet",
    "NNParams",
    "Output",
    "Subset",
    "load_model",
    "mini_batches",
]


def __getattr__(name: str) -> Any:
    """The estimators need scikit-learn, so they are imported on first use."""
    if name in ("NNClassifier", "NNRegressor"):
        from nn import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module 'nn' has no attribute {name!r}")
