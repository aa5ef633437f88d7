"""The compiled C library, and the way arrays are handed to it."""

import ctypes
import functools
import importlib.util

import numpy as np

from guagua_py.wire import Array

INSTRUCTION_SETS = {"avx512": "AVX-512", "avx2": "AVX2", "portable": "portable"}


@functools.cache
def load_library() -> ctypes.CDLL | None:
    spec = importlib.util.find_spec("nn.kernels._fused")
    return ctypes.CDLL(spec.origin) if spec else None


def usable_instruction_sets() -> list[str]:
    """The best comes first."""
    library = load_library()
    return [name for name in INSTRUCTION_SETS if getattr(library, f"usable_{name}", bool)()]


def pointer(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def checked(vector: Array, size: int) -> Array:
    """C trusts that a vector is as long as the weights."""
    if vector.shape != (size,):
        raise ValueError(f"expected {size} weights, not {vector.shape}")
    return vector


def narrowed(vector: Array, size: int) -> Array:
    """A float32 copy."""
    with np.errstate(over="ignore"):  # Divergence shows as a loss that is not finite.
        return checked(vector, size).astype(np.float32, order="C")
