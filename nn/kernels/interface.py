"""Declares what every kernel offers, and the rows and update rules that it takes."""

from collections.abc import Sequence
from ctypes import Structure, byref, c_double, c_int64, c_void_p
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, runtime_checkable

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


class AdamStruct(Structure):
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
    adam = AdamStruct(rule, state, penalised, size)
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


@dataclass(frozen=True)
class Rows:
    """Names the encoded rows `table[index]`. A row's number in the whole job seeds its dropout."""

    table: Array
    index: Array
    first_number: int = 0

    @cached_property
    def for_c(self) -> tuple[int, ...]:
        """Returns the fields of `Rows` in block.h. C trusts them, so they are checked here."""
        table, index = self.table, self.index
        if not (
            table.dtype == np.float32
            and index.dtype == np.int64
            and table.flags.c_contiguous
            and index.flags.c_contiguous
            and (index.size == 0 or index.view(np.uint64).max() < len(table))
        ):
            raise ValueError("the rows do not have the kernel's layout")
        return table.ctypes.data, index.ctypes.data, len(index), self.first_number, len(table)


class BatchStep(NamedTuple):
    """Describes one step of descent."""

    rows: Rows
    seed: int
    rate: float
    vector_rate: float = 0.0
    """This is the learning rate of the embeddings."""
    share: float = 0.0
    """The new weights make up this share of the running average."""


@dataclass
class TrainState:
    """Holds one network in training, in float32. Steps change it in place."""

    weights: Array
    state: Arrays
    """The update rule's state, like the average, leaves the embeddings out."""
    average: Array | None = None
    level_squares: Array = field(default_factory=lambda: np.empty(0, np.float32))
    """Each level of each embedding has a sum of squared gradients here, as AdaGrad keeps it."""


class LaneRound(NamedTuple):
    """Describes a lane's round to a kernel that draws the batches itself."""

    place: int
    """This counts the job's lanes from 0."""
    train_state: TrainState
    steps: Sequence[BatchStep]
    """Each names all the rows that it draws from. Only rows and seeds differ between lanes."""
    first_step: int
    batch_size: int
    seed: int
    """This seeds the shuffles of the rows."""


class Kernel(Protocol):
    """Computes outputs and gradients. Threads may share a kernel and the weights it prepared."""

    def prepare(self, weights: Array) -> Any:
        """Returns the flat float64 weights in the kernel's own form."""

    def gradients(self, prepared: Any, units: Sequence[Rows], seed: int = 0) -> Array:
        """Returns a row of weighted sums for each unit: the downhill gradient, loss and weight."""

    def forward(self, prepared: Any, rows: Rows) -> Array:
        """Returns each row's output sums, before the activation."""


@runtime_checkable
class TrainsLanes(Protocol):
    """Marks a kernel that is best given all of a worker's lanes at once."""

    def train_lanes(
        self, lanes: Sequence[LaneRound], rule: AdamRule, count: int, usual_batch: float
    ) -> list[Array]:
        """Trains some of a job's `count` lanes. Returns the sums of each one's loss and weight."""
