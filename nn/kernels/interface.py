"""What every kernel offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from guagua_py.wire import Array


@dataclass(frozen=True)
class Rows:
    """The encoded rows `table[index]`. A row's number in the whole job seeds its dropout."""

    table: Array
    index: Array
    first_number: int = 0


class Kernel(Protocol):
    """Threads may share a kernel and what it has prepared."""

    name: str

    def prepare(self, weights: Array) -> Any:
        """The flat float64 weights in the kernel's own form."""

    def gradients(self, prepared: Any, units: Sequence[Rows], seed: int = 0) -> Array:
        """Weighted sums over each unit: the downhill gradient, loss and weight."""

    def forward(self, prepared: Any, rows: Rows) -> Array:
        """Each row's output sums, before the activation."""
