"""Calls the C kernel, which runs layered networks, with or without embeddings before them."""

import ctypes
import threading
from collections.abc import Sequence
from ctypes import (
    POINTER,
    Structure,
    byref,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_uint32,
    c_void_p,
)
from typing import Any

import numpy as np

from guagua_py.wire import Array, Arrays
from nn.kernels.functions import PLACE_SEED
from nn.kernels.interface import AdamRule, AdamStruct, BatchStep, Rows, TrainState
from nn.kernels.library import INSTRUCTION_SETS, checked, load_library, narrowed, pointer
from nn.kernels.operations import Concat, Feature, Program, ReadInputs

MAX_DEPTH = 64
_ACTIVATIONS = ("linear", "sigmoid", "tanh", "relu", "leaky_relu", "swish", "softmax", "exp")
_LOSSES = ("squared", "absolute", "huber", "logistic", "softmax", "poisson", "tweedie", "quantile")


class _Layer(Structure):
    _fields_ = (("size", c_int32), ("activation", c_int32), ("dropout", c_float))


class _Lookup(Structure):
    _fields_ = (
        ("size", c_int32),
        ("is_ramp", c_int32),
        ("gain", c_float),
        *((name, c_int32) for name in ("column", "levels", "first_level", "first_weight")),
    )


class _Step(Structure):
    _fields_ = (
        ("rate", c_double),
        ("vector_rate", c_float),
        ("share", c_float),
        ("seed", c_uint32),
    )


class _Network(Structure):
    _fields_ = (
        ("depth", c_int32),
        ("values", c_int32),
        ("lookup_count", c_int32),
        ("loss", c_int32),
        ("target_is_class", c_int32),
        ("target_column", c_int32),
        ("row_width", c_int32),
        ("layers", POINTER(_Layer)),
        ("lookups", POINTER(_Lookup)),
        ("loss_parameters", POINTER(c_float)),
    )


class _Rows(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("table", "index")),
        *((name, c_int64) for name in ("count", "first_number", "length")),
    )


def _sources(program: Program) -> tuple[Sequence[Feature], Sequence[int]] | None:
    """Returns the features and then the embeddings' places, if the layers read just those."""
    before = program.operations[: len(program.operations) - len(program.path)]
    places = list(before[-1].sources) if isinstance(before[-1], Concat) else [len(before) - 1]
    if sorted(places) != list(range(len(before) - isinstance(before[-1], Concat))):
        return None
    first = before[places[0]]
    features, places = (
        (first.features, places[1:]) if isinstance(first, ReadInputs) else ((), places)
    )
    return (features, places) if set(places) == set(program.embeddings) else None


def can_run(program: Program) -> bool:
    layers, sources = program.path, _sources(program)
    if not (layers and sources) or len(layers) > MAX_DEPTH or program.flat_spot:
        return False
    values = [feature.column for feature in sources[0] if feature.kind == "value"]
    return (
        values == [feature.column for feature in sources[0][: len(values)]]
        and values == list(range(len(values)))
        and program.heads[0].weight == 1
        and all(layer.activation in _ACTIVATIONS and not layer.parameters for layer in layers)
    )


class FusedKernel:
    def __init__(
        self, program: Program, instructions: str, library: ctypes.CDLL | None = None
    ) -> None:
        head, layers, sources = program.heads[0], program.path, _sources(program)
        assert sources
        features, tables = sources[0], [program.embeddings[place] for place in sources[1]]
        self.name = f"C ({INSTRUCTION_SETS[instructions]})"
        self._program, self._outputs = program, layers[-1].width
        lookups = [
            *(
                _Lookup(f.size, f.kind == "ramp", f.gain, f.column)
                for f in features
                if f.kind != "value"
            ),
            *(
                _Lookup(t.width, 0, 1, t.column, t.levels, t.first_level, t.first_weight)
                for t in tables
            ),
        ]
        # C numbers the layers from 1, and the reference by their places among all operations.
        self._seed_shift = (len(program.operations) - len(layers) - 1) * PLACE_SEED
        shapes = [_Layer(a.width, _ACTIVATIONS.index(a.activation), a.dropout) for a in layers]
        self._network = byref(
            _Network(
                len(layers),
                sum(feature.kind == "value" for feature in features),
                len(lookups),
                _LOSSES.index(head.loss),
                head.is_class,
                program.row_width + head.column,
                program.row_width,
                (_Layer * len(shapes))(*shapes),
                (_Lookup * len(lookups))(*lookups),
                (c_float * len(head.parameters))(*head.parameters),
            )
        )
        measure, self._pack, self._gradients, self._descend, self._forward = (
            getattr(library or load_library(), f"{function}_{instructions}")
            for function in ("measure", "pack", "gradients", "descend", "forward")
        )
        sizes = (c_int64 * 2)()
        measure(self._network, sizes)
        self._packed_size, self._scratch_size = sizes
        self._per_thread = threading.local()

    def prepare(self, weights: Array) -> Any:
        weights = narrowed(weights, self._program.weight_count)
        packed = _aligned(self._packed_size)
        self._pack(self._network, pointer(weights), packed)
        return packed

    def gradients(self, prepared: Any, units: Sequence[Rows], seed: int = 0) -> Array:
        sums = np.empty((len(units), self._program.weight_count + 2))
        shifted = c_uint32(seed + self._seed_shift)
        self._gradients(self._network, prepared, *self._inputs(units), pointer(sums), shifted)
        return sums

    def descend(
        self, weights: Array, state: Arrays, rule: AdamRule, batches: Sequence[tuple[Rows, int]]
    ) -> tuple[Array, Arrays, Array]:
        """Takes an Adam step for each batch, with the batch's seed, in a network of layers alone.

        Returns the weights, Adam's state, and the sums of the loss and of the rows' weight.
        """
        start = narrowed(weights, self._program.weight_count)
        train_state = TrainState(start.copy(), state)
        totals = self.train(
            train_state, rule, [BatchStep(rows, seed, rule.rate) for rows, seed in batches]
        )
        with np.errstate(invalid="ignore"):
            return weights + (train_state.weights - start), train_state.state, totals

    def train(self, train_state: TrainState, rule: AdamRule, steps: Sequence[BatchStep]) -> Array:
        """Takes the steps in place, and returns the sums of the loss and of the rows' weight.

        The loop is in C because, at a batch of 256, a return to Python costs more than a step.
        """
        program, totals = self._program, np.zeros(2)
        adam = AdamStruct(rule, train_state.state, program.penalised, program.dense_count)
        paces = (_Step(s.rate, s.vector_rate, s.share, s.seed + self._seed_shift) for s in steps)
        self._descend(
            self._network,
            self._buffer("packed", self._packed_size),
            *self._inputs([step.rows for step in steps]),
            (_Step * len(steps))(*paces),
            byref(adam),
            _floats(train_state.weights, program.weight_count),
            None
            if train_state.average is None
            else _floats(train_state.average, program.dense_count),
            _floats(train_state.level_squares, program.level_count),
            None if program.signs is None else _floats(program.signs, program.weight_count),
            pointer(totals),
        )
        train_state.state = adam.state()
        return totals

    def forward(self, prepared: Any, rows: Rows) -> Array:
        sums = np.empty((len(rows.index), self._outputs))
        self._forward(
            self._network, prepared, self._described([rows]), self._scratch(), pointer(sums)
        )
        return sums

    def _inputs(self, parts: Sequence[Rows]) -> tuple[Any, c_int64, Any]:
        return self._described(parts), c_int64(len(parts)), self._scratch()

    def _described(self, parts: Sequence[Rows]) -> Any:
        if any(rows.table.shape[1:] != (self._program.row_width,) for rows in parts):
            raise ValueError("the rows do not have the width of the kernel's layout")
        return (_Rows * len(parts))(*(_Rows(*rows.for_c) for rows in parts))

    def _scratch(self) -> Any:
        return self._buffer("scratch", self._scratch_size)

    def _buffer(self, name: str, floats: int) -> Any:
        """Returns this thread's buffer of that name, which is kept from call to call."""
        if not hasattr(self._per_thread, name):
            setattr(self._per_thread, name, _aligned(floats))
        return getattr(self._per_thread, name)


def _floats(vector: Array, size: int) -> c_void_p:
    if vector.dtype != np.float32 or not (vector.flags.c_contiguous and vector.flags.writeable):
        raise ValueError("C cannot change this vector in place")
    return pointer(checked(vector, size))


def _aligned(floats: int) -> Any:
    """Returns a pointer to zeros that start on a cache line. The pointer keeps them alive."""
    spare = np.zeros(floats + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :].ctypes.data_as(c_void_p)
