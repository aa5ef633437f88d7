"""Offers PyTorch behind the kernels' interface, and trains groups of lanes on it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from guagua_py.wire import Array
from nn.kernels.adam import AdamRule
from nn.kernels.interface import LaneRound, Rows
from nn.kernels.operations import Program
from nn.kernels.pytorch.batches import strips_of
from nn.kernels.pytorch.descent import Trainees
from nn.kernels.pytorch.device import Tables, memory_errors
from nn.kernels.pytorch.network import Network, Strip

_MOST_SLOTS, _MOST_WEIGHTS_IN_A_GROUP = 8, 1 << 25
_SLACK = 1.125  # A shard, and so its batch, may be a tenth larger than the mean.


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

        A product's bits depend on its shape, and which lanes a worker carries must not show. So the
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
        trainees = Trainees(network, rule, {n: lane.trainee for n, lane in lanes.items()}, slots)
        in_a_step = math.ceil(padded / network.strip_rows(slots))
        shape = slots, in_a_step, math.ceil(padded / in_a_step)
        strips = strips_of(network, self._tables, lanes, shape)
        seeds, sizes = np.zeros((len(steps), slots), np.int64), np.zeros((slots, 1))
        for slot, lane in lanes.items():
            seeds[:, slot], sizes[slot] = [step.seed for step in lane.steps], lane.batch_size
        batch_sizes = torch.tensor(sizes, device=network.device)
        for step, own in zip(steps, torch.tensor(seeds, device=network.device), strict=True):
            trainees.step(step, islice(strips, in_a_step), own, batch_sizes)
        return trainees.finish()

    def _strips(self, rows: Rows) -> Iterator[Strip]:
        """Yields at least one strip, so that no rows still give outputs of the right width."""
        network = self._network
        for index in torch.tensor(rows.index, device=network.device).split(network.strip_rows(1)):
            taken = self._tables.take(rows.table, index).to(network.kind)
            yield Strip(taken[None], index[None] + rows.first_number)
