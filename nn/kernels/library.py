"""Loads the compiled C library, and hands arrays to it.

It uses ctypes, which needs no Python headers and releases the GIL around each call.
"""

import ctypes
import functools
import importlib.util

import numpy as np

from guagua_py.wire import Array

INSTRUCTION_SETS = {"avx512": "AVX-512", "avx2": "AVX2", "portable": "portable"}
LOOPS = "nn.data._loops"
"""This library has the loops of loading that no other library offers."""


@functools.cache
def load_library(name: str = "nn.kernels._fused") -> ctypes.CDLL | None:
    spec = importlib.util.find_spec(name)
    return ctypes.CDLL(spec.origin) if spec else None


def usable_instruction_sets() -> list[str]:
    """Returns the instruction sets that this CPU and the library both have, the fastest first."""
    library = load_library()
    return [name for name in INSTRUCTION_SETS if getattr(library, f"usable_{name}", bool)()]


def pointer(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def checked(vector: Array, size: int) -> Array:
    """Returns the vector if it has that size, which C takes on trust."""
    if vector.shape != (size,):
        raise ValueError(f"expected {size} weights, not {vector.shape}")
    return vector


def narrowed(vector: Array, size: int) -> Array:
    """Returns a float32 copy of a vector of that size."""
    with np.errstate(over="ignore"):  # Divergence shows as a loss that is not finite.
        return checked(vector, size).astype(np.float32, order="C")
