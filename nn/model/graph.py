"""Describes a network as named vertices without cycles. A layered network has a single path."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from guagua_py.errors import InputError
from guagua_py.wire import Json, parsing

MAX_VERTICES = 1000


@dataclass(frozen=True)
class Vertex:
    name: str

    @property
    def reads(self) -> Sequence[str]:
        """Returns the names of the vertex's sources."""
        return ()


@dataclass(frozen=True)
class Input(Vertex):
    """Gives columns of the table as they are encoded, or all of them if `columns` is None."""

    columns: Sequence[str] | None = None


@dataclass(frozen=True)
class Embedding(Vertex):
    """Gives a trained vector for each category of a column."""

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
    """A ReLU from Shifu has two: its threshold, and its floor or its leak."""


@dataclass(frozen=True)
class Output(_Unary):
    """Predicts labels with a dense layer, or all of them if `labels` is None.

    The loss and the activation follow from the labels' task unless they are given.
    """

    labels: Sequence[str] | None = None
    loss: str | None = None
    activation: str | None = None
    weight: float = 1.0
    parameters: Sequence[float] = ()


@dataclass(frozen=True)
class Subset(_Unary):
    """Gives its source's units from `first` to `last`, counted from 0, both included."""

    first: int
    last: int


@dataclass(frozen=True)
class Merge(Vertex):
    """Puts its sources side by side."""

    sources: Sequence[str]

    @property
    def reads(self) -> Sequence[str]:
        return self.sources


@dataclass(frozen=True)
class ElementWise(Merge):
    """Combines sources of one size by `add`, `average`, `product`, `max` or `subtract`."""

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


class Graph:
    def __init__(self, vertices: Iterable[Vertex]) -> None:
        """Checks and sorts the vertices, which may come in any order."""
        given = list(vertices)
        if len(given) > MAX_VERTICES:
            raise InputError(
                f"The graph has {len(given)} vertices, over the limit of {MAX_VERTICES}."
            )
        if repeated := [name for name, n in Counter(v.name for v in given).items() if n > 1]:
            raise InputError(f"Two vertices are named {repeated[0]!r}.")
        named = {vertex.name: vertex for vertex in given}
        for vertex in given:
            for source in vertex.reads:
                if source not in named or isinstance(named[source], Output):
                    raise InputError(
                        f"Vertex {vertex.name!r} reads {source!r}, which is "
                        + ("an output." if source in named else "not in the graph.")
                    )
        try:
            order = graphlib.TopologicalSorter({v.name: v.reads for v in given}).static_order()
            self.vertices = [named[name] for name in order]
        except graphlib.CycleError as error:
            raise InputError(f"The vertices form a cycle: {' -> '.join(error.args[1])}.") from None
        read = {source for vertex in given for source in vertex.reads}
        if loose := [v.name for v in given if v.name not in read and not isinstance(v, Output)]:
            raise InputError(f"Vertex {loose[0]!r} leads to no output.")
        if not given:
            raise InputError("The graph has no vertices.")
        self.given = given
        """These are in the order given, whereas `vertices` are in an order that can be run."""

    @classmethod
    def layered(
        cls,
        hidden: Sequence[int],
        activation: str = Dense.activation,
        dropout: float = Dense.dropout,
        outputs: Sequence[Json] = ({},),
    ) -> Self:
        """Returns dense layers over all columns. Each of `outputs` holds an `Output`'s fields."""
        path: list[Vertex] = [Input("input")]
        for number, size in enumerate(hidden, 1):
            path.append(Dense(f"hidden{number}", path[-1].name, size, activation, dropout))
        last = path[-1].name
        for number, fields in enumerate(outputs, 1):
            path.append(Output(f"output{number}" if len(outputs) > 1 else "output", last, **fields))
        return cls(path)

    def to_json(self) -> Json:
        """Returns each vertex's fields under its name. A graph file holds the same as TOML."""
        kinds = {kind: name for name, kind in VERTICES.items()}
        return {
            vertex.name: {"type": kinds[type(vertex)]}
            | {key: value for key, value in asdict(vertex).items() if key != "name"}
            for vertex in self.given
        }

    @classmethod
    def from_json(cls, content: Json) -> Self:
        def build(name: str, type: str, **fields: Any) -> Vertex:
            return VERTICES[type](name, **fields)

        vertices = []
        for name, fields in content.items():
            with parsing(f"Vertex {name!r}"):
                vertices.append(build(name, **fields))
                if not all(isinstance(source, str) for source in vertices[-1].reads):
                    raise ValueError("its sources must be names")
        return cls(vertices)
