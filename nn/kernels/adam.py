"""Hands the settings and the state of Adam to the C library, which takes the steps."""

from ctypes import Structure, byref, c_double, c_int64, c_void_p
from typing import NamedTuple

import numpy as np

from guagua_py.wire import Array, Arrays
from nn.kernels.library import checked, load_library, narrowed, pointer


class AdamRule(NamedTuple):
    rate: float
    momentum: float
    decay: float
    l1: float
    l2: float
    is_muon: bool = False
    """The hidden layers then take Muon's steps."""


class Adam(Structure):
    """Mirrors `Adam` in adam.h. It holds a copy of the state, because C changes it in place."""

    _fields_ = (
        *((name, c_double) for name in (*AdamRule._fields, "count")),
        *((name, c_void_p) for name in ("is_penalised", "mean", "squares")),
    )

    def __init__(self, rule: AdamRule, state: Arrays, penalised: Array, size: int) -> None:
        self._moments = {
            name: narrowed(state[name], size) if name in state else np.zeros(size, np.float32)
            for name in ("mean", "squares")
        }
        moments = map(pointer, self._moments.values())
        super().__init__(*rule, float(state.get("count", 0)), pointer(penalised), *moments)

    def state(self) -> Arrays:
        return self._moments | {"count": np.array(self.count)} if self.count else {}


def step_adam(
    rule: AdamRule, penalised: Array, weights: Array, gradient: Array, rows: float, state: Arrays
) -> tuple[Array, Arrays]:
    """Returns the weights and the state after one step. `penalised` covers one bag's weights."""
    library = load_library()
    assert library
    bags = weights.size // penalised.size
    size = bags * penalised.size
    weights = np.ascontiguousarray(checked(weights, size), np.float64)
    gradient = np.ascontiguousarray(checked(gradient, size), np.float64)
    reached = np.empty(size)
    adam = Adam(rule, state, penalised, size)
    adam.count += 1
    library.step_adam(
        byref(adam),
        c_int64(bags),
        c_int64(penalised.size),
        pointer(gradient),
        c_double(rows),
        pointer(weights),
        pointer(reached),
    )
    return reached, adam.state()
