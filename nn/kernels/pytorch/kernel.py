"""Offers PyTorch behind the kernels' interface, and trains groups of lanes on it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from guagua_py.wire import Array
from nn.kernels.functions import direction
from nn.kernels.interface import AdamRule, BatchStep, LaneRound, Rows, TrainState
from nn.kernels.operations import Program
from nn.kernels.pytorch.device import Tables, memory_errors
from nn.kernels.pytorch.network import Network, Strip, shifted, signed

CELLS_AT_ONCE = 1 << 24
_CELLS_OF_A_DRAW = 16

_MOST_SLOTS, _MOST_WEIGHTS_IN_A_GROUP = 8, 1 << 25
_SLACK = 1.125  # A shard, and so its batch, may be a tenth larger than the mean.


def _mix(values: Tensor) -> Tensor:
    values = (values ^ shifted(values, 30)) * signed(0xBF58476D1CE4E5B9, 64)
    values = (values ^ shifted(values, 27)) * signed(0x94D049BB133111EB, 64)
    return values ^ shifted(values, 31)


def shuffled(seed: int, total: int, positions: Tensor) -> Tensor:
    """Returns these entries of the series that `nn.data.sampling.shuffled` defines."""
    places, keys = (
        positions.flatten() % total,
        _mix(positions.flatten() // total + signed(seed, 64)),
    )
    side = math.ceil(math.sqrt(total))
    pending = torch.arange(len(places), device=places.device)
    while len(pending):
        left, right, key = places[pending] // side, places[pending] % side, keys[pending]
        for turn in range(4):
            scrambled = _mix(key + (right << 2 + turn) + turn)
            unsigned = scrambled % side + (scrambled < 0) * (2**64 % side)
            left, right = right, (left + unsigned) % side
        places[pending] = left * side + right
        pending = pending[places[pending] >= total]
    return places.view(positions.shape)


def strips_of(
    network: Network, tables: Tables, lanes: Mapping[int, LaneRound], shape: tuple[int, int, int]
) -> Iterator[Strip]:
    """Yields all the steps' strips. `shape` counts the slots, a step's strips and a strip's rows.

    Rows past the end of a lane's batch, and those of an empty slot, weigh nothing.
    """
    (slots, in_a_step, length), width = shape, network.program.row_width
    count = in_a_step * len(next(iter(lanes.values())).steps)
    at_once = max(1, CELLS_AT_ONCE // (slots * length * (width + _CELLS_OF_A_DRAW)))
    for some in torch.arange(count, device=network.device)[:, None].split(at_once):
        offsets = some % in_a_step * length + torch.arange(length, device=network.device)
        numbers = offsets.new_zeros(len(some), slots, length)
        rows = numbers.new_zeros(len(some), slots, length, width, dtype=network.kind)
        for slot, lane in lanes.items():
            source, size = lane.steps[0].rows, lane.batch_size
            positions = (lane.first_step + some // in_a_step) * size + offsets
            index = tables.take(source.index, shuffled(lane.seed, len(source.index), positions))
            numbers[:, slot] = index + source.first_number
            rows[:, slot] = tables.take(source.table, index)
            rows[:, slot, :, -1] *= offsets < size
        yield from map(Strip, rows, numbers)


class LaneStates:
    """Holds a network and Adam's state in each slot. No step waits for the device's answer."""

    def __init__(
        self, network: Network, rule: AdamRule, train_states: Mapping[int, TrainState], slots: int
    ) -> None:
        self._network, self._rule, self._states = network, rule, train_states
        program, dense = network.program, network.program.dense_count

        def stacked(size: int, arrays: Iterable[Array | None], empty: float = 0) -> Tensor:
            whole = torch.full((slots, size), empty, dtype=network.kind, device=network.device)
            for slot, array in zip(train_states, arrays, strict=True):
                if array is not None:
                    whole[slot] = network.tensor(array)
            return whole

        given = train_states.values()
        self._weights = stacked(program.weight_count, (one.weights for one in given))
        self._average = stacked(dense, (one.average for one in given))
        self._level_squares = stacked(program.level_count, (one.level_squares for one in given), 1)
        self._mean = stacked(dense, (one.state.get("mean") for one in given))
        self._squares = stacked(dense, (one.state.get("squares") for one in given))
        self._count = torch.zeros(slots, 1, dtype=torch.float64, device=network.device)
        for slot, train_state in train_states.items():
            self._count[slot] = float(train_state.state.get("count", 0))
        self._gradient = torch.zeros_like(self._weights)
        self._totals = self._count.new_zeros(slots, 2)
        self._is_penalised = network.tensor(program.penalised[:dense])
        self._signs = None if program.signs is None else network.tensor(program.signs[:dense])

    def step(self, step: BatchStep, strips: Iterable[Strip], seeds: Tensor, sizes: Tensor) -> None:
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
        """Updates the states, and returns the sums of each one's loss and rows' weight."""
        for slot, train_state in self._states.items():
            train_state.weights[:] = _on_host(self._weights[slot])
            train_state.level_squares[:] = _on_host(self._level_squares[slot])
            if train_state.average is not None:
                train_state.average[:] = _on_host(self._average[slot])
            if count := self._count[slot].item():
                mean, squares = _on_host(self._mean[slot]), _on_host(self._squares[slot])
                train_state.state = {"mean": mean, "squares": squares, "count": np.array(count)}
        return {slot: _on_host(self._totals[slot]) for slot in self._states}

    def _step_layers(self, step: BatchStep, share: Tensor, has_rows: Tensor) -> None:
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


class TorchKernel:
    def __init__(self, program: Program, device: torch.device, kind: str, products: str) -> None:
        self._network, self._tables = Network(program, device, kind, products), Tables(device)

    @memory_errors()
    def prepare(self, weights: Array) -> Tensor:
        return self._network.tensor(weights)[None]

    @memory_errors()
    def forward(self, prepared: Tensor, rows: Rows) -> Array:
        parts = [self._network.forward(prepared, strip.rows)[0] for strip in self._strips(rows)]
        return torch.cat(parts).double().cpu().numpy()

    @memory_errors()
    def gradients(self, prepared: Tensor, units: Sequence[Rows], seed: int = 0) -> Array:
        totals = np.zeros((len(units), self._network.program.weight_count + 2))
        seeds = torch.tensor([seed], device=prepared.device)
        for total, rows in zip(totals, units, strict=True):
            gradient = torch.zeros_like(prepared)
            for strip in self._strips(rows):
                sums = self._network.add_gradient(prepared, strip, seeds, gradient)
                total[-2:] += sums[0].cpu().numpy()
            total[:-2] = gradient[0].cpu().numpy()
        return totals

    @memory_errors()
    def train_lanes(
        self, lanes: Sequence[LaneRound], rule: AdamRule, count: int, usual_batch: float
    ) -> list[Array]:
        """Trains some of a job's `count` lanes. Returns the sums of each one's loss and weight.

        A product's bits depend on its shape, but the model must not depend on the workers. So the
        job alone gives a lane its group, its slot there and the padded size of its batch, and the
        slots of other workers' lanes run empty.
        """
        room = max(1, _MOST_WEIGHTS_IN_A_GROUP // self._network.program.weight_count)
        group_count = math.ceil(count / min(room, _MOST_SLOTS))
        slots, unit = math.ceil(count / group_count), math.ceil(_SLACK * usual_batch)
        groups: dict[tuple[int, int], dict[int, LaneRound]] = defaultdict(dict)
        for lane in lanes:
            slot, group = divmod(lane.place, group_count)  # Workers are dealt lanes likewise.
            groups[group, unit * math.ceil(lane.batch_size / unit)][slot] = lane
        totals = {
            members[slot].place: sums
            for (_, padded), members in groups.items()
            for slot, sums in self._train_group(members, rule, slots, padded).items()
        }
        return [totals[lane.place] for lane in lanes]

    def _train_group(
        self, lanes: Mapping[int, LaneRound], rule: AdamRule, slots: int, padded: int
    ) -> dict[int, Array]:
        network, steps = self._network, next(iter(lanes.values())).steps
        states = LaneStates(
            network, rule, {n: lane.train_state for n, lane in lanes.items()}, slots
        )
        in_a_step = math.ceil(padded / network.strip_rows(slots))
        shape = slots, in_a_step, math.ceil(padded / in_a_step)
        strips = strips_of(network, self._tables, lanes, shape)
        seeds, sizes = np.zeros((len(steps), slots), np.int64), np.zeros((slots, 1))
        for slot, lane in lanes.items():
            seeds[:, slot], sizes[slot] = [step.seed for step in lane.steps], lane.batch_size
        batch_sizes = torch.tensor(sizes, device=network.device)
        for step, own in zip(steps, torch.tensor(seeds, device=network.device), strict=True):
            states.step(step, islice(strips, in_a_step), own, batch_sizes)
        return states.finish()

    def _strips(self, rows: Rows) -> Iterator[Strip]:
        """Yields at least one strip, so that no rows still give outputs of the right width."""
        network = self._network
        for index in torch.tensor(rows.index, device=network.device).split(network.strip_rows(1)):
            taken = self._tables.take(rows.table, index).to(network.kind)
            yield Strip(taken[None], index[None] + rows.first_number)
