"""The NumPy kernel. It runs any graph, and in float64 it is the reference for the others."""

from collections.abc import Sequence

import numpy as np

from guagua_py.wire import Array
from nn.kernels.functions import ACTIVATIONS, LOSSES, dropout_scales
from nn.kernels.interface import Rows
from nn.kernels.operations import Affine, Program


class NumpyKernel:
    def __init__(self, program: Program, precision: str = "float64") -> None:
        self._program, self._type = program, np.dtype(precision)
        self.name = f"NumPy ({precision})"

    def prepare(self, weights: Array) -> list[Array]:
        with np.errstate(over="ignore"):
            return self._program.matrices(weights.astype(self._type))

    def forward(self, prepared: list[Array], rows: Rows) -> Array:
        with np.errstate(all="ignore"):
            sums, _ = self._run(prepared, rows.table[rows.index].astype(self._type), {})
        return np.hstack([sums[head.place] for head in self._program.heads]).astype(np.float64)

    def gradients(self, prepared: list[Array], units: Sequence[Rows], seed: int = 0) -> Array:
        return np.stack([self._gradient(prepared, rows, seed) for rows in units])

    def _gradient(self, prepared: list[Array], rows: Rows, seed: int) -> Array:
        program, table = self._program, rows.table[rows.index].astype(self._type)
        numbers = rows.index + rows.first_number
        kept = {
            place: dropout_scales(op.dropout, seed, place, numbers, op.width).astype(self._type)
            for place, op in enumerate(program.operations)
            if isinstance(op, Affine) and op.dropout
        }
        result = np.zeros(program.weight_count + 2)
        with np.errstate(all="ignore"):  # Divergence shows as a loss that is not finite.
            sums, values = self._run(prepared, table, kept)
            outputs = np.hstack([sums[head.place] for head in program.heads]).astype(np.float64)
            result[-2:] = (
                program.loss(table, program.activate(outputs)),
                table[:, -1].sum(dtype=float),
            )
            self._run_back(prepared, table, kept, sums, values, program.matrices(result))
        return result

    def _run(
        self, matrices: list[Array], table: Array, kept: dict[int, Array]
    ) -> tuple[list[Array], list[Array]]:
        sums: list[Array] = []
        values: list[Array] = []
        for place, op in enumerate(self._program.operations):
            sums.append(op.forward([values[at] for at in op.sources] or [table], matrices[place]))
            value = op.activate(sums[place]) if isinstance(op, Affine) else sums[place]
            values.append(value * kept[place] if place in kept else value)
        return sums, values

    def _run_back(
        self,
        matrices: list[Array],
        table: Array,
        kept: dict[int, Array],
        sums: list[Array],
        values: list[Array],
        gradients: list[Array],
    ) -> None:
        operations = self._program.operations
        errors: dict[int, Array] = {}
        without_slope = set()
        for head in self._program.heads:
            targets, weights = head.targets(table, operations[head.place].width)
            loss = LOSSES[head.loss]
            errors[head.place] = weights * loss.pull(targets - values[head.place])
            without_slope |= {head.place} if loss.activation else set()
        for place in reversed(range(len(operations))):
            if place not in errors:
                continue
            op, error = operations[place], errors.pop(place)
            if isinstance(op, Affine) and place not in without_slope:
                output = op.activate(sums[place]) if place in kept else values[place]
                slope = ACTIVATIONS[op.activation].slope(sums[place], output, *op.parameters)
                flat_spot = self._program.flat_spot if op.activation == "sigmoid" else 0
                error = error * (slope + flat_spot) * kept.get(place, 1)
            inputs = [values[at] for at in op.sources] or [table]
            if gradients[place].size:
                gradients[place][:] = op.gradient(inputs, error)
            if any(operations[at].sources or matrices[at].size for at in op.sources):
                for at, share in zip(
                    op.sources, op.backward(inputs, matrices[place], error), strict=True
                ):
                    errors[at] = errors[at] + share if at in errors else share
