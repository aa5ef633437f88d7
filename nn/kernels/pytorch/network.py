"""Runs a program for several lanes at once. The first axis of every tensor here is the lane."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nn.kernels import functions as reference
from nn.kernels.functions import LARGEST_EXPONENT, LEAK, PLACE_SEED, TINY
from nn.kernels.operations import Affine, Combine, Concat, Embed, Head, Program, ReadInputs, Slice

# Every bin and level becomes a column, so rows are taken in strips of about this many cells.
STRIP_CELLS = 1 << 25


def _signed_log(z: Tensor) -> Tensor:
    sign = torch.where(z < 0, -1, 1)  # Unlike `z.sign()`, this leaves a slope at 0.
    return sign * (sign * z).log1p()


ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "linear": lambda z: z,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": lambda z, knee=0, floor=0: functional.threshold(z, knee, floor),
    "leaky_relu": lambda z, knee=0, leak=LEAK: torch.where(z <= knee, leak * z, z),
    "swish": functional.silu,
    "exp": lambda z: z.clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT).exp(),
    "softmax": lambda z: z.softmax(dim=-1),
    "sin": torch.sin,
    "log": _signed_log,
    "ptanh": lambda z: torch.where(z > 0, 1, 0.25) * z.tanh(),
}


def _log(p: Tensor) -> Tensor:
    return p.clamp(min=TINY).log()


def _tweedie(y: Tensor, a: Tensor, power: float) -> Tensor:
    low, high = 1 - power, 2 - power
    return 2 * (y**high / (low * high) - y * a**low / low + a**high / high) / y.shape[-1]


def _pinball_slopes(y: Tensor, a: Tensor, *quantiles: float) -> Tensor:
    is_over = (y < a).to(a.dtype)
    return torch.stack([q - is_over[..., n] for n, q in enumerate(quantiles)], dim=-1)


LOSSES: dict[str, Callable[..., Tensor]] = {
    "squared": lambda y, a: (y - a) ** 2 / y.shape[-1],
    "absolute": lambda y, a: (y - a).abs() / y.shape[-1],
    "huber": lambda y, a: functional.huber_loss(a, y, reduction="none") / y.shape[-1],
    "logistic": lambda y, a: -(y * _log(a) + (1 - y) * _log(1 - a)) / y.shape[-1],
    "softmax": lambda y, a: -y * _log(a),
    "poisson": lambda y, a, _: 2 * (y * _log(y / a) - y + a) / y.shape[-1],
    "tweedie": _tweedie,
    "quantile": lambda y, a, *q: (y - a) * _pinball_slopes(y, a, *q) / len(q),
}
DESCENTS: dict[str, Callable[..., Tensor]] = {
    "absolute": lambda y, a: (y - a).sign(),
    "huber": lambda y, a: (y - a).clamp(-1, 1),
    "poisson": lambda y, a, _: y - a,
    "tweedie": lambda y, a, power: (y - a) * a ** (1 - power),
    "quantile": _pinball_slopes,
}
"""With any other loss, targets minus outputs are the downhill derivative already."""


def signed(number: int, bits: int) -> int:
    """Returns the signed number with these low bits, since tensors have no unsigned arithmetic."""
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def shifted(values: Tensor, places: int) -> Tensor:
    """Shifts to the right as if the values had no sign."""
    return (values >> places) & ((1 << 8 * values.element_size() - places) - 1)


def dropout_scales(rate: float, seeds: Tensor, place: int, numbers: Tensor, units: int) -> Tensor:
    """Takes a seed for each lane, and the numbers of each lane's rows."""
    rows = (seeds[:, None] + place * PLACE_SEED + numbers * 0x7FEB352D).int()
    columns = torch.arange(units, dtype=torch.int32, device=rows.device) * signed(0x9E3779B1, 32)
    hashes = rows[..., None] + columns
    hashes = (hashes ^ shifted(hashes, 16)) * signed(0x85EBCA6B, 32)
    hashes = (hashes ^ shifted(hashes, 13)) * signed(0xC2B2AE35, 32)
    return (shifted(hashes, 16) >= int(np.float32(rate) * 65536)) / (1 - rate)


class Strip(NamedTuple):
    rows: Tensor
    numbers: Tensor
    """The rows' numbers in the job, with their lane's seed, decide the dropout."""


class _Columns:
    """Expands all of a `ReadInputs`'s features at once, since each call to a GPU has its price."""

    def __init__(self, read: ReadInputs, device: torch.device, kind: torch.dtype) -> None:
        inputs = [(feature, step) for feature in read.features for step in range(feature.size)]
        tensor = partial(torch.tensor, device=device)
        self._columns = tensor([feature.column for feature, _ in inputs], dtype=torch.int64)
        self._steps = tensor([step for _, step in inputs], dtype=kind)
        self._gains = tensor([feature.gain for feature, _ in inputs], dtype=kind)
        self._lower = tensor([step < feature.size // 2 for feature, step in inputs], dtype=kind)
        self._is_value, self._is_level = (
            tensor([feature.kind == name for feature, _ in inputs], dtype=torch.bool)
            for name in ("value", "level")
        )
        self._is_plain = all(feature.kind == "value" for feature in read.features)

    def of(self, rows: Tensor) -> Tensor:
        positions = rows.index_select(-1, self._columns)
        if self._is_plain:
            return positions
        past = positions - self._steps
        expanded = torch.where(self._is_level, past == 0, past.clamp(0, 1) - self._lower)
        return torch.where(self._is_value, positions, self._gains * expanded)


class Network:
    def __init__(self, program: Program, device: torch.device, kind: str, products: str) -> None:
        """All is of the type `kind`, but with `products` at bfloat16 the hidden layers use that."""
        self.program, self.device, self.kind = program, device, getattr(torch, kind)
        self._products = torch.bfloat16 if products == "bfloat16" else self.kind
        self._columns = {
            place: _Columns(op, device, self.kind)
            for place, op in enumerate(program.operations)
            if isinstance(op, ReadInputs)
        }
        self._outputs = [head.place for head in program.heads]

    def strip_rows(self, lanes: int) -> int:
        cells = self.program.row_width + sum(op.width for op in self.program.operations)
        return max(1, STRIP_CELLS // (cells * lanes))

    def tensor(self, array: np.typing.ArrayLike) -> Tensor:
        return torch.tensor(array, dtype=self.kind, device=self.device)

    def matrices(self, flat: Tensor) -> list[Tensor]:
        """Returns each operation's view of the lanes' flat vectors, as `Program.matrices` does."""
        shapes = [op.weight_shape for op in reversed(self.program.operations)]
        parts = flat.split([rows * columns for rows, columns in shapes], dim=1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)][::-1]

    def levels(self, rows: Tensor, place: int) -> tuple[Tensor, Tensor]:
        """Returns the index of each row's vector among the lanes' copies of an embedding."""
        lanes = torch.arange(len(rows), device=self.device)[:, None]
        return lanes, rows[..., self.program.embeddings[place].column].long()

    def forward(self, weights: Tensor, rows: Tensor) -> Tensor:
        """Returns the sums of the output layers, in full precision, as a saved model scores."""
        sums, _ = self._run(self._parts(weights, rows), rows, {}, self.kind)
        return torch.cat([sums[place] for place in self._outputs], dim=-1)

    def add_gradient(self, weights: Tensor, strip: Strip, seeds: Tensor, total: Tensor) -> Tensor:
        """Adds the downhill gradient to `total`. Returns each lane's loss and weight in float64."""
        program, rows = self.program, strip.rows
        parts = self._parts(weights, rows)
        leaves = [part.requires_grad_() for own in parts.values() for part in own]
        dropout = {
            place: dropout_scales(op.dropout, seeds, place, strip.numbers, op.width)
            for place, op in enumerate(program.operations)
            if isinstance(op, Affine) and op.dropout
        }
        with torch.enable_grad():
            sums, values = self._run(parts, rows, dropout, self._products)
        ends, errors, losses = zip(
            *(self._end(head, rows, sums, values) for head in program.heads), strict=True
        )
        gradients = iter(torch.autograd.grad(ends, leaves, errors, materialize_grads=True))
        matrices = self.matrices(total)
        for place in parts:
            if place in program.embeddings:
                # Unlike `index_add_`, this adds in a fixed order on a GPU too.
                matrices[place].index_put_(self.levels(rows, place), next(gradients), True)
            else:
                matrices[place][..., :-1] += next(gradients)
                matrices[place][..., -1] += next(gradients)
        return torch.stack([sum(losses), rows[..., -1].sum(dim=1, dtype=torch.float64)], dim=1)

    def _parts(self, weights: Tensor, rows: Tensor) -> dict[int, list[Tensor]]:
        """Returns the weights that these rows use. Of an embedding, that is a vector for each."""
        parts = {}
        for place, matrix in enumerate(self.matrices(weights)):
            if isinstance(op := self.program.operations[place], Embed):
                parts[place] = [matrix[self.levels(rows, place)]]
            elif isinstance(op, Affine):
                parts[place] = [matrix[..., :-1].detach(), matrix[..., -1].detach()]
        return parts

    def _run(
        self,
        parts: dict[int, list[Tensor]],
        rows: Tensor,
        dropout: dict[int, Tensor],
        products: torch.dtype,
    ) -> tuple[dict[int, Tensor], list[Tensor]]:
        """Returns the sums of the layers, and the values of all operations."""
        sums: dict[int, Tensor] = {}
        values: list[Tensor] = []
        for place, op in enumerate(self.program.operations):
            inputs = [values[at] for at in op.sources]
            match op:
                case ReadInputs():
                    value = self._columns[place].of(rows)
                case Embed():
                    (value,) = parts[place]
                case Concat():
                    value = torch.cat(inputs, dim=-1)
                case Slice():
                    value = inputs[0][..., op.first : op.first + op.width]
                case Combine():
                    value = _combined(op.how, inputs)
                case Affine():
                    kind = self.kind if place in self._outputs else products
                    weights, biases = parts[place]
                    sums[place] = inputs[0].to(kind) @ weights.to(kind).mT + biases[:, None]
                    value = self._activated(op, sums[place])
            values.append(value * dropout[place] if place in dropout else value)
        return sums, values

    def _activated(self, layer: Affine, sums: Tensor) -> Tensor:
        value = ACTIVATIONS[layer.activation](sums, *layer.parameters)
        if self.program.flat_spot and layer.activation == "sigmoid":  # It adds to the slope alone.
            return value + self.program.flat_spot * (sums - sums.detach())
        return value

    def _end(
        self, head: Head, rows: Tensor, sums: dict[int, Tensor], values: list[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns where a head's error enters the network, that error, and each lane's loss."""
        layer, outputs = self.program.layer(head), values[head.place]
        given = rows[..., head.columns(layer.width)]
        targets = given.nan_to_num()
        if head.is_class:
            targets = (given == torch.arange(layer.width, device=self.device)).to(self.kind)
        weights = head.weight * rows[..., -1:] * ~given.isnan()
        error = weights * DESCENTS.get(head.loss, torch.sub)(
            targets, outputs.detach(), *head.parameters
        )
        exact = self._activated(layer, sums[head.place].detach().double())
        loss = (weights * LOSSES[head.loss](targets.double(), exact, *head.parameters)).sum(
            dim=(1, 2)
        )
        return sums[head.place] if reference.LOSSES[head.loss].activation else outputs, error, loss


def _combined(how: str, inputs: Sequence[Tensor]) -> Tensor:
    if how == "max":
        return reduce(lambda best, other: torch.where(other > best, other, best), inputs)
    total = reduce({"subtract": torch.sub, "product": torch.mul}.get(how, torch.add), inputs)
    return total / len(inputs) if how == "average" else total
