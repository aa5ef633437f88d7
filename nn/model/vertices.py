"""The vertices of a network. Each names its sources; sizes follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Vertex:
    name: str

    @property
    def reads(self) -> Sequence[str]:
        """The names of its sources."""
        return ()


@dataclass(frozen=True)
class Input(Vertex):
    """Columns of the table, as they are encoded. All of them if `columns` is None."""

    columns: Sequence[str] | None = None


@dataclass(frozen=True)
class Embedding(Vertex):
    """A trained vector for each category of a column."""

    column: str
    size: int


@dataclass(frozen=True)
class _Unary(Vertex):
    source: str

    @property
    def reads(self) -> Sequence[str]:
        return (self.source,)


@dataclass(frozen=True)
class Dense(_Unary):
    size: int
    activation: str = "relu"
    dropout: float = 0.0
    parameters: Sequence[float] = ()
    """The knee, and the floor or the leak, of a ReLU from Shifu."""


@dataclass(frozen=True)
class Output(_Unary):
    """A dense layer that predicts labels: all of them if `labels` is None.

    The loss and the activation follow from the labels' task unless they are given.
    """

    labels: Sequence[str] | None = None
    loss: str | None = None
    activation: str | None = None
    weight: float = 1.0
    parameters: Sequence[float] = ()


@dataclass(frozen=True)
class Subset(_Unary):
    """The units from `first` to `last`, counted from 0, both included."""

    first: int
    last: int


@dataclass(frozen=True)
class Merge(Vertex):
    """Its sources side by side."""

    sources: Sequence[str]

    @property
    def reads(self) -> Sequence[str]:
        return self.sources


@dataclass(frozen=True)
class ElementWise(Merge):
    """`add`, `average`, `product`, `max` or `subtract`, over sources of one size."""

    operation: str = "add"


VERTICES: dict[str, type[Vertex]] = {
    "input": Input,
    "embedding": Embedding,
    "dense": Dense,
    "output": Output,
    "subset": Subset,
    "merge": Merge,
    "elementwise": ElementWise,
}
