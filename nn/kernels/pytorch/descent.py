"""Takes the steps of several lanes at once. `training/optim` is the reference."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from guagua_py.wire import Array
from nn.kernels.adam import AdamRule
from nn.kernels.interface import Step, TrainState
from nn.kernels.muon import direction
from nn.kernels.pytorch.network import Network, Strip


class Trainees:
    """Holds a network and Adam's state in each slot. No step waits for the device's answer."""

    def __init__(
        self, network: Network, rule: AdamRule, trainees: Mapping[int, TrainState], slots: int
    ) -> None:
        self._network, self._rule, self._trainees = network, rule, trainees
        program, dense = network.program, network.program.dense_count

        def stacked(size: int, arrays: Iterable[Array | None], empty: float = 0) -> Tensor:
            whole = torch.full((slots, size), empty, dtype=network.kind, device=network.device)
            for slot, array in zip(trainees, arrays, strict=True):
                if array is not None:
                    whole[slot] = network.tensor(array)
            return whole

        given = trainees.values()
        self._weights = stacked(program.weight_count, (one.weights for one in given))
        self._average = stacked(dense, (one.average for one in given))
        self._level_squares = stacked(program.level_count, (one.level_squares for one in given), 1)
        self._mean = stacked(dense, (one.state.get("mean") for one in given))
        self._squares = stacked(dense, (one.state.get("squares") for one in given))
        self._count = torch.zeros(slots, 1, dtype=torch.float64, device=network.device)
        for slot, trainee in trainees.items():
            self._count[slot] = float(trainee.state.get("count", 0))
        self._gradient = torch.zeros_like(self._weights)
        self._totals = self._count.new_zeros(slots, 2)
        self._is_penalised = network.tensor(program.penalised[:dense])
        self._signs = None if program.signs is None else network.tensor(program.signs[:dense])

    def step(self, step: Step, strips: Iterable[Strip], seeds: Tensor, sizes: Tensor) -> None:
        """Takes the rates from `step`, and a seed and a batch's size for each slot."""
        network, sums, touched = self._network, torch.zeros_like(self._totals), []
        for strip in strips:
            sums += network.add_gradient(self._weights, strip, seeds, self._gradient)
            touched += [(at, network.levels(strip.rows, at)) for at in network.program.embeddings]
        self._totals += sums
        has_rows = sums[:, 1:] != 0
        share = torch.where(has_rows, 1 / sums[:, 1:], 0)
        self._step_layers(step, share.to(network.kind), has_rows)
        for place, levels in touched:
            self._step_vectors(place, levels, step.vector_rate, (sizes * share).to(network.kind))

    def finish(self) -> dict[int, Array]:
        """Updates the trainees, and returns the sums of each one's loss and rows' weight."""
        for slot, trainee in self._trainees.items():
            trainee.weights[:] = _on_host(self._weights[slot])
            trainee.level_squares[:] = _on_host(self._level_squares[slot])
            if trainee.average is not None:
                trainee.average[:] = _on_host(self._average[slot])
            if count := self._count[slot].item():
                mean, squares = _on_host(self._mean[slot]), _on_host(self._squares[slot])
                trainee.state = {"mean": mean, "squares": squares, "count": np.array(count)}
        return {slot: _on_host(self._totals[slot]) for slot in self._trainees}

    def _step_layers(self, step: Step, share: Tensor, has_rows: Tensor) -> None:
        """Leaves alone the slots whose batch weighs nothing."""
        rule, kind, dense = self._rule, self._network.kind, self._network.program.dense_count
        weights, gradient = self._weights[:, :dense], self._gradient[:, :dense]
        pull = gradient * share
        gradient.zero_()
        if rule.l1 or rule.l2:
            pull -= self._is_penalised * (rule.l1 * weights.sign() + rule.l2 * weights)
        self._count += has_rows
        self._mean.lerp_(pull, has_rows.to(kind) * (1 - rule.momentum))
        self._squares.lerp_(pull * pull, has_rows.to(kind) * 0.001)
        rate = (step.rate / (1 - rule.momentum**self._count)).to(kind)
        spread = (self._squares / (1 - 0.999**self._count).to(kind)).sqrt() + 1e-8
        change = rate * self._mean / spread
        for layer, shape in self._network.program.hidden_layers if rule.is_muon else ():
            ahead = pull[:, layer].lerp(self._mean[:, layer], rule.momentum)
            change[:, layer] = step.rate * direction(ahead.unflatten(1, shape)).flatten(1)
        weights += torch.where(has_rows, change - step.rate * rule.decay * weights, 0)
        if self._signs is not None:
            weights.masked_fill_(weights * self._signs < 0, 0)
        if step.share:
            self._average.lerp_(weights, step.share)

    def _step_vectors(
        self, place: int, levels: tuple[Tensor, Tensor], rate: float, scale: Tensor
    ) -> None:
        """Takes AdaGrad's step. Rows of one level all write the same values, in any order."""
        table = self._network.program.embeddings[place]
        vectors, gradient = (
            self._network.matrices(flat)[place] for flat in (self._weights, self._gradient)
        )
        squares = self._level_squares[:, table.first_level :][:, : table.levels]
        errors = gradient[levels] * scale[..., None]
        squares[levels] = reached = squares[levels] + (errors * errors).mean(dim=-1)
        vectors[levels] += rate * errors / reached.sqrt()[..., None]
        gradient[levels] = 0


def _on_host(tensor: Tensor) -> Array:
    return tensor.cpu().numpy()
