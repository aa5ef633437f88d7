"""Neural networks for tables, trained on `guagua_py`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nn.data.datasets import DataSet, MultiDataSet, mini_batches
    from nn.formats import load_model
    from nn.model.graph import Dense, ElementWise, Embedding, Graph, Input, Merge, Output, Subset
    from nn.model.model import Model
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

_HOMES = {
    "data.datasets": ("DataSet", "MultiDataSet", "mini_batches"),
    "estimators": ("NNClassifier", "NNRegressor"),
    "formats": ("load_model",),
    "model.model": ("Model",),
    "model.graph": (
        "Graph",
        "Dense",
        "ElementWise",
        "Embedding",
        "Input",
        "Merge",
        "Output",
        "Subset",
    ),
    "params": ("NNParams",),
}


def __getattr__(name: str) -> Any:
    """A name is imported on first use: commands start sooner, and scikit-learn stays optional."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"nn.{module}"), name)
    raise AttributeError(f"module 'nn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
