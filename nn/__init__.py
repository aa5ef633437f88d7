"""Neural networks for tables, trained on `guagua_py`."""

from typing import Any

from nn.formats import load_model
from nn.model.model import Model
from nn.params import NNParams

__all__ = ["Model", "NNParams", "load_model"]


def __getattr__(name: str) -> Any:
    """The estimators need scikit-learn, so they are imported on first use."""
    if name in ("NNClassifier", "NNRegressor"):
        from nn import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module 'nn' has no attribute {name!r}")
