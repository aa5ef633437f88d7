"""Adam in C: its settings and state, and one step on a summed gradient."""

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


class Adam(Structure):
    """What C steps in place, so it holds a copy of the state of `size` weights."""

    _fields_ = (
        *((name, c_double) for name in (*AdamRule._fields, "count")),
        *((name, c_void_p) for name in ("is_penalised", "mean", "squares")),
    )

    def __init__(self, rule: AdamRule, state: Arrays, penalised: Array, size: int) -> None:
        self._moments = {
            name: narrowed(state[name], size) if state else np.zeros(size, np.float32)
            for name in ("mean", "squares")
        }
        arrays = penalised, *self._moments.values()
        super().__init__(*rule, float(state.get("count", 0)), *map(pointer, arrays))

    def state(self) -> Arrays:
        return self._moments | {"count": np.array(self.count)} if self.count else {}


def step_adam(
    rule: AdamRule, penalised: Array, weights: Array, gradient: Array, rows: float, state: Arrays
) -> tuple[Array, Arrays]:
    """The weights and the state after one step. `penalised` is as long as one bag's weights."""
    library, bags = load_library(), weights.size // penalised.size
    assert library
    size = bags * penalised.size
    weights, gradient = (
        np.ascontiguousarray(checked(vector, size), np.float64) for vector in (weights, gradient)
    )
    reached, adam = np.empty(size), Adam(rule, state, penalised, size)
    adam.count += 1
    library.step_adam(
        *(byref(adam), c_int64(bags), c_int64(penalised.size)),
        *(pointer(gradient), c_double(rows), pointer(weights), pointer(reached)),
    )
    return reached, adam.state()
