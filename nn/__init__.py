"""Neural networks for tables, trained on `guagua_py`."""

from nn.formats import load_model
from nn.model.model import Model
from nn.params import NNParams

__all__ = ["Model", "NNParams", "load_model"]
