"""Reads and writes NNParams, the message of Java Guagua's neural network, in Java's bytes."""

import struct
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from guagua_py.errors import FormatError
from guagua_py.wire import (
    Array,
    Arrays,
    DataInput,
    Json,
    packed_parts,
    parsing,
    require_version,
    unpack,
    write_doubles,
)

TRAILER_MAGIC = b"\x89GPY"
TRAILER_VERSION = 1


def _empty() -> Array:
    return np.empty(0)


@dataclass(eq=False, repr=False)
class NNParams:
    halt: bool = False
    train_error: float = 0.0
    test_error: float = 0.0
    train_size: int = 0
    weights: Array = field(default_factory=_empty)
    gradients: Array = field(default_factory=_empty)
    """The gradients are summed over rows, and point downhill."""
    notes: Json = field(default_factory=dict)
    """The notes and `arrays` form a trailer, which Java ignores. An empty one is left out."""
    arrays: Arrays = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.weights = np.asarray(() if self.weights is None else self.weights, np.float64)
        self.gradients = np.asarray(() if self.gradients is None else self.gradients, np.float64)

    def to_bytes(self) -> bytes:
        parts = [
            struct.pack(">?", self.halt),
            *write_doubles(np.array([self.train_error, self.test_error]), counted=False),
            struct.pack(">q", self.train_size),
            *write_doubles(self.weights),
            *write_doubles(self.gradients),
        ]
        if self.notes or self.arrays:
            parts += [TRAILER_MAGIC, bytes([TRAILER_VERSION])]
            parts += packed_parts(self.notes, self.arrays)
        return b"".join(parts)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Reads a message. As in Java, trailing bytes are ignored, unless they are our trailer."""
        with parsing("Bad NNParams"):
            source = DataInput(data)
            head = source.read("?ddq", "the halt flag, the errors and the train size")
            params = cls(*head)
            params.weights = source.doubles("weights")
            params.gradients = source.doubles("gradients")
            trailer = source.rest()
            if trailer[:4] == TRAILER_MAGIC:
                require_version(trailer[4], TRAILER_VERSION)
                params.notes, params.arrays = unpack(bytes(trailer[5:]))
            return params

    def accumulate_gradients(self, gradients: Any) -> None:
        """Adds to the gradients. As in Java, they start at zero and the weights at random."""
        gradients = np.asarray(gradients, np.float64)
        if self.gradients.size and self.gradients.shape != gradients.shape:
            raise FormatError(f"Cannot add {gradients.size} gradients to {self.gradients.size}.")
        self.gradients = (self.gradients if self.gradients.size else 0.0) + gradients
        if not self.weights.size:
            self.weights = np.random.default_rng().uniform(-1, 1, gradients.size)

    def accumulate_train_size(self, size: int) -> None:
        self.train_size += size

    def reset(self) -> None:
        """Zeroes the train size and the gradients, and keeps the weights."""
        self.train_size = 0
        self.gradients = np.zeros_like(self.gradients)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NNParams) and self.to_bytes() == other.to_bytes()

    def __repr__(self) -> str:
        return (
            f"NNParams(halt={self.halt}, train_error={self.train_error:g}, "
            f"test_error={self.test_error:g}, train_size={self.train_size}, "
            f"weights={_brief(self.weights)}, gradients={_brief(self.gradients)})"
        )


def _brief(values: Array) -> str:
    more = f", ... {values.size} in all" if values.size > 4 else ""
    return "[" + ", ".join(f"{value:g}" for value in values[:4]) + more + "]"
