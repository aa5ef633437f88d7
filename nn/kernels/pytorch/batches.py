"""Draws the lanes' batches on the device. They are those that a lane draws on the CPU."""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from nn.kernels.interface import LaneRound
from nn.kernels.pytorch.device import Tables
from nn.kernels.pytorch.functions import shifted, signed
from nn.kernels.pytorch.network import Network, Strip

CELLS_AT_ONCE = 1 << 24
_CELLS_OF_A_DRAW = 16


def _mix(values: Tensor) -> Tensor:
    values = (values ^ shifted(values, 30)) * signed(0xBF58476D1CE4E5B9, 64)
    values = (values ^ shifted(values, 27)) * signed(0x94D049BB133111EB, 64)
    return values ^ shifted(values, 31)


def shuffled(seed: int, total: int, positions: Tensor) -> Tensor:
    """Returns these entries of the series that `nn.data.store.sampling.shuffled` defines."""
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
