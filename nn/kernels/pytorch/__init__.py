"""Runs any graph with PyTorch, on a GPU or on its CPU device. No other package imports torch."""

from guagua_py.errors import InputError

try:
    import torch  # noqa: F401
except ImportError as error:
    raise InputError(
        f'The torch kernel, and so a GPU, needs PyTorch ({error}). Run pip install ".[gpu]" '
        "where the workers run."
    ) from None
