"""Defines the programs that kernels run on encoded rows and one flat weight vector.

An encoded row starts with its features, and ends with its targets and its weight. Errors and
gradients point downhill, as in Encog.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from guagua_py.wire import Array
from nn.kernels.functions import ACTIVATIONS, LOSSES


class Feature(NamedTuple):
    """Describes one column of the encoded row, which stands for `size` inputs.

    A `level` p is one-hot. A `ramp` p makes input j `clip(p - j, 0, 1)`, less 1 in the lower
    half, so that the middle position is all zeros.
    """

    column: int
    kind: Literal["value", "level", "ramp"] = "value"
    size: int = 1
    gain: float = 1.0

    def expand(self, rows: Array) -> Array:
        position = rows[:, self.column, None]
        if self.kind == "value":
            return position
        steps = np.arange(self.size, dtype=rows.dtype)
        if self.kind == "ramp":
            return self.gain * (np.clip(position - steps, 0, 1) - (steps < self.size // 2))
        return rows.dtype.type(self.gain) * (position == steps)


@dataclass(frozen=True)
class Operation:
    sources: tuple[int, ...]
    """The operations at these places are its inputs. With none, it reads the encoded rows."""
    width: int

    @property
    def weight_shape(self) -> tuple[int, int]:
        return 0, 0

    def forward(self, inputs: Sequence[Array], weights: Array) -> Array:
        raise NotImplementedError

    def backward(self, inputs: Sequence[Array], weights: Array, error: Array) -> Sequence[Array]:
        """Returns the error of each input, given the error of the operation's output."""
        return ()

    def gradient(self, inputs: Sequence[Array], error: Array) -> Array:
        return np.empty(0)


@dataclass(frozen=True)
class ReadInputs(Operation):
    features: tuple[Feature, ...]

    def forward(self, inputs: Sequence[Array], weights: Array) -> Array:
        if all(feature.kind == "value" for feature in self.features):
            return inputs[0][:, [feature.column for feature in self.features]]
        return np.hstack([feature.expand(inputs[0]) for feature in self.features])


@dataclass(frozen=True)
class Affine(Operation):
    """Computes a dense layer's sums. The kernel applies the activation and the dropout."""

    inputs: int
    activation: str
    parameters: tuple[float, ...] = ()
    dropout: float = 0.0

    @property
    def weight_shape(self) -> tuple[int, int]:
        return self.width, self.inputs + 1

    def forward(self, inputs: Sequence[Array], weights: Array) -> Array:
        return inputs[0] @ weights[:, :-1].T + weights[:, -1]

    def backward(self, inputs: Sequence[Array], weights: Array, error: Array) -> Sequence[Array]:
        return [error @ weights[:, :-1]]

    def gradient(self, inputs: Sequence[Array], error: Array) -> Array:
        return np.column_stack([error.T @ inputs[0], error.sum(axis=0)])

    def activate(self, sums: Array) -> Array:
        return ACTIVATIONS[self.activation].apply(sums, *self.parameters)


@dataclass(frozen=True)
class Embed(Operation):
    """Looks up the trained vector of each row's level in one column."""

    column: int
    levels: int

    @property
    def weight_shape(self) -> tuple[int, int]:
        return self.levels, self.width

    def forward(self, inputs: Sequence[Array], weights: Array) -> Array:
        return weights[inputs[0][:, self.column].astype(np.intp)]

    def gradient(self, inputs: Sequence[Array], error: Array) -> Array:
        levels = inputs[0][:, self.column].astype(np.intp)
        return np.column_stack([np.bincount(levels, unit, self.levels) for unit in error.T])


@dataclass(frozen=True)
class Concat(Operation):
    def forward(self, inputs: Sequence[Array], weights: Array) -> Array:
        return np.hstack(inputs)

    def backward(self, inputs: Sequence[Array], weights: Array, error: Array) -> Sequence[Array]:
        return np.split(error, np.cumsum([x.shape[1] for x in inputs[:-1]], dtype=int), axis=1)


@dataclass(frozen=True)
class Slice(Operation):
    first: int

    def forward(self, inputs: Sequence[Array], weights: Array) -> Array:
        return inputs[0][:, self.first : self.first + self.width]

    def backward(self, inputs: Sequence[Array], weights: Array, error: Array) -> Sequence[Array]:
        after = inputs[0].shape[1] - self.first - self.width
        return [np.pad(error, ((0, 0), (self.first, after)))]


@dataclass(frozen=True)
class Combine(Operation):
    how: str

    def forward(self, inputs: Sequence[Array], weights: Array) -> Array:
        if self.how == "subtract":
            return inputs[0] - inputs[1]
        reductions = {"add": "sum", "average": "mean", "product": "prod", "max": "max"}
        return getattr(np.stack(inputs), reductions[self.how])(axis=0)

    def backward(self, inputs: Sequence[Array], weights: Array, error: Array) -> Sequence[Array]:
        stacked, places = np.stack(inputs), range(len(inputs))
        if self.how == "product":
            return [error * np.delete(stacked, place, axis=0).prod(axis=0) for place in places]
        if self.how == "max":
            winners = stacked.argmax(axis=0)
            return [error * (winners == place) for place in places]
        if self.how == "subtract":
            return [error, -error]
        return [error / len(inputs) if self.how == "average" else error for _ in places]


@dataclass(frozen=True)
class Head:
    """Ties an output layer to its loss and its targets. A target that is NaN is masked."""

    place: int
    loss: str
    column: int
    """Its first target is in this column, which is negative: it counts from the row's end."""
    is_class: bool = False
    """If true, the row holds the number of a class, and not a value for each output."""
    weight: float = 1.0
    parameters: tuple[float, ...] = ()
    """These are the loss's: a deviance's power, or each output's quantile."""

    def columns(self, width: int) -> slice:
        """Locates its targets in a row. All classes share one, and so do all quantiles."""
        is_shared = self.is_class or self.loss == "quantile"
        return slice(self.column, self.column + (1 if is_shared else width))

    def targets(self, rows: Array, width: int) -> tuple[Array, Array]:
        """Returns the target of each output of each row, and the weights of those targets."""
        given = rows[:, self.columns(width)]
        targets = given == np.arange(width) if self.is_class else np.nan_to_num(given)
        return targets.astype(rows.dtype), self.weight * rows[:, -1:] * ~np.isnan(given)


class EmbeddingTable(NamedTuple):
    """Locates an embedding among all the embeddings of a network, whose weights come last."""

    column: int
    levels: int
    width: int
    first_level: int
    first_weight: int

    def vectors(self, weights: Array) -> Array:
        """Returns a view with a row for each level, given the weights of all embeddings."""
        return weights[self.first_weight :][: self.levels * self.width].reshape(self.levels, -1)

    def squares(self, squares: Array) -> Array:
        """Returns its part of an array that has a value for each level of all embeddings."""
        return squares[self.first_level :][: self.levels]


@dataclass(frozen=True)
class Program:
    operations: tuple[Operation, ...]
    heads: tuple[Head, ...]
    row_width: int
    flat_spot: float = 0.0
    """Encog adds this to a sigmoid's slope."""
    signs: Array | None = field(default=None, compare=False)
    """In training, each weight must keep its sign in this float32 vector, unless that is 0."""
    penalises_all: bool = True
    """If false, penalties apply to the first layer alone, where they select among the inputs."""

    @cached_property
    def weight_count(self) -> int:
        return sum(rows * columns for rows, columns in (op.weight_shape for op in self.operations))

    def matrices(self, flat: Array) -> list[Array]:
        """Returns each operation's view of a flat vector. The last one's weights come first."""
        views, end = [], self.weight_count
        for operation in self.operations:
            rows, columns = operation.weight_shape
            views.append(flat[end - rows * columns : end].reshape(rows, columns))
            end -= rows * columns
        return views

    @cached_property
    def embeddings(self) -> dict[int, EmbeddingTable]:
        """Returns them by their places. They read no other operation, so they are the first."""
        tables, level, weight = {}, 0, 0
        for place, op in reversed(list(enumerate(self.operations))):
            if isinstance(op, Embed):
                tables[place] = EmbeddingTable(op.column, op.levels, op.width, level, weight)
                level, weight = level + op.levels, weight + op.levels * op.width
        return tables

    @cached_property
    def dense_count(self) -> int:
        """Counts the weights before those of the embeddings."""
        return self.weight_count - sum(t.levels * t.width for t in self.embeddings.values())

    @cached_property
    def level_count(self) -> int:
        return sum(table.levels for table in self.embeddings.values())

    @cached_property
    def penalised(self) -> Array:
        """Returns 1 for each weight that penalties apply to, which no bias is, in float32."""
        mask = np.ones(self.weight_count, np.float32)
        pairs = zip(self.operations, self.matrices(mask), strict=True)
        for number, matrix in enumerate(matrix for op, matrix in pairs if isinstance(op, Affine)):
            matrix[:, -1 if self.penalises_all or not number else 0 :] = 0
        return mask

    @cached_property
    def hidden_layers(self) -> list[tuple[slice, tuple[int, int]]]:
        """Returns where each hidden layer's matrix lies among the weights, and its shape."""
        layers, end, outputs = [], self.weight_count, {head.place for head in self.heads}
        for place, op in enumerate(self.operations):
            start = end - math.prod(op.weight_shape)
            if isinstance(op, Affine) and place not in outputs:
                layers.append((slice(start, end), op.weight_shape))
            end = start
        return layers

    def layer(self, head: Head) -> Affine:
        layer = self.operations[head.place]
        assert isinstance(layer, Affine)
        return layer

    @cached_property
    def layers(self) -> tuple[Affine, ...] | None:
        """Returns the dense layers, if they form one path from one input to one output."""
        is_path = (
            isinstance(self.operations[0], ReadInputs)
            and len(self.path) == len(self.operations) - 1
        )
        return self.path if is_path and self.path else None

    @cached_property
    def path(self) -> tuple[Affine, ...]:
        """Returns the last dense layers that follow each other, if there is only one output."""
        path: list[Affine] = []
        for place, op in reversed(list(enumerate(self.operations))):
            if len(self.heads) > 1 or not isinstance(op, Affine) or op.sources != (place - 1,):
                break
            path.insert(0, op)
        return tuple(path)

    def by_head(self, outputs: Array) -> list[tuple[Head, Array]]:
        ends = np.cumsum([self.layer(head).width for head in self.heads])
        return list(zip(self.heads, np.split(outputs, ends[:-1], axis=1), strict=True))

    def activate(self, sums: Array) -> Array:
        """Returns the network's outputs, given the sums that a kernel's `forward` gives."""
        if len(self.heads) == 1:
            return self.layer(self.heads[0]).activate(sums)
        return np.hstack([self.layer(head).activate(part) for head, part in self.by_head(sums)])

    def loss(self, rows: Array, outputs: Array) -> float:
        """Returns the weighted sum of the rows' losses."""
        total = 0.0
        for head, part in self.by_head(outputs):
            targets, weights = head.targets(rows, part.shape[1])
            losses = LOSSES[head.loss].value(targets, part, *head.parameters)
            total += float((weights * losses).sum(dtype=np.float64))
        return total
