"""The NumPy reference checks the torch kernel, for every loss, activation, encoding and vertex."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nn
from guagua_py import configure
from guagua_py.config import read_options
from nn.data import sampling
from nn.kernels import KernelOptions, Rows, functions
from nn.kernels.interface import AdamRule, BatchStep, LaneRound, TrainState
from nn.kernels.pytorch import device as devices
from nn.kernels.pytorch import kernel as torch_kernel
from nn.kernels.pytorch import network
from nn.kernels.pytorch.kernel import LaneStates
from nn.kernels.reference import NumpyKernel
from nn.model.compiler import compile_graph, draw_weights
from nn.training.application import NNApplication
from nn.training.descent import Descent, DescentOptions, step_vectors
from tests.support.networks import (
    HEADS,
    LOOKUPS,
    gradient,
    graph_of_every_vertex,
    plain_encoder,
    random_rows,
)

ACTIVATIONS = sorted(functions.ACTIVATIONS.keys() - {"softmax", "exp"})


def kernel_of(program, device, kind="float32", products="float32"):
    return KernelOptions("torch", device, products).make(program, kind, 1)


def assert_agrees(program, encoder, device, kind="float32", count=50):
    random, tolerance = np.random.default_rng(0), {"float32": 2e-5, "float64": 1e-7}[kind]
    weights, table = random.normal(0, 0.4, program.weight_count), random_rows(encoder, 70, random)
    table[::7, -2] = np.nan  # These targets are masked.
    rows = Rows(table, random.permutation(70)[:count], first_number=2**33)
    ours, plain = kernel_of(program, device, kind), NumpyKernel(program)
    for method, arguments in (("gradients", ([rows], 2**32 - 1)), ("forward", (rows,))):
        actual, expected = (
            getattr(one, method)(one.prepare(weights), *arguments) for one in (ours, plain)
        )
        assert actual.shape == expected.shape
        size = abs(expected[0, :-2] if method == "gradients" else expected).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * size)


def test_the_cases_cover_every_loss():
    assert {loss for _, loss in HEADS} == functions.LOSSES.keys()


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("task", "loss"), HEADS)
def test_every_loss_and_activation_on_values_bins_and_levels(device, activation, task, loss):
    encoder = plain_encoder(2, 3, task, LOOKUPS)
    graph = nn.Graph.layered([9, 5], activation, 0.2, [{"loss": loss}])
    assert_agrees(compile_graph(graph, encoder), encoder, device)


@pytest.mark.parametrize("operation", ["add", "average", "product", "max", "subtract"])
@pytest.mark.parametrize(("cells", "count"), [(1 << 25, 0), (1 << 25, 50), (400, 50)])
def test_every_vertex_whole_and_in_strips(device, monkeypatch, operation, cells, count):
    monkeypatch.setattr(network, "STRIP_CELLS", cells)
    encoder = plain_encoder(3, 2, "binary", LOOKUPS)
    program = compile_graph(graph_of_every_vertex(operation), encoder)
    assert_agrees(program, encoder, device, count=count)


@pytest.mark.parametrize(
    ("activation", "parameters"), [("sigmoid", ()), ("relu", (0.2, -1)), ("leaky_relu", (0.2, 0.3))]
)
def test_encogs_flat_spot_and_shifus_knees_in_float64(device, activation, parameters):
    encoder = plain_encoder(4, 1, "binary")
    program = compile_graph(nn.Graph.layered([6], activation, 0, [{"loss": "squared"}]), encoder)
    read, hidden, output = program.operations
    operations = read, replace(hidden, parameters=parameters), output
    program = replace(program, operations=operations, flat_spot=0.1)
    assert_agrees(program, encoder, device, "float64")


def test_bfloat16_rounds_the_gradient_but_not_the_scores(device):
    encoder = plain_encoder(20, 1, "binary", LOOKUPS)
    program = compile_graph(nn.Graph.layered([32, 32], "tanh", 0), encoder)
    weights = draw_weights(program, 0)
    rows = Rows(random_rows(encoder, 300, np.random.default_rng(0)), np.arange(300))
    kernels = [kernel_of(program, device, products=name) for name in ("bfloat16", "float32")]
    rough, exact = (gradient(kernel, weights, rows)[:-2] for kernel in kernels)
    assert 1e-4 < np.linalg.norm(rough - exact) / np.linalg.norm(exact) < 0.03
    assert np.array_equal(*(kernel.forward(kernel.prepare(weights), rows) for kernel in kernels))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_nan_reaches_the_loss(device, activation):
    encoder = plain_encoder(3, 1, "binary")
    program = compile_graph(nn.Graph.layered([5], activation), encoder)
    weights = np.append(np.ones(program.weight_count - 1), np.nan)
    rows = Rows(random_rows(encoder, 4, np.random.default_rng(0)), np.arange(4))
    assert np.isnan(gradient(kernel_of(program, device), weights, rows)[-2])


@given(st.integers(0, 2**64 - 1), st.integers(1, 2**40), st.integers(0, 2**50))
def test_the_device_draws_the_rows_that_the_host_does(device, seed, total, start):
    drawn = torch_kernel.shuffled(seed, total, torch.arange(start, start + 200, device=device))
    assert drawn.tolist() == sampling.shuffled(seed, total, start, 200).tolist()


class Lanes:
    """Eleven lanes, of which one has larger batches and one has only rows that weigh nothing."""

    COUNT, RULE = 11, AdamRule(0.01, 0.9, 0.2, 0.001, 0.01)

    def __init__(self):
        encoder = plain_encoder(3, 2, "binary", LOOKUPS)
        self.program = compile_graph(graph_of_every_vertex("add"), encoder)
        self.rounds = []
        for place in range(self.COUNT):
            table = random_rows(encoder, 90, np.random.default_rng(place))
            table[:, -1] *= place != 4
            index = np.arange(10, 90)
            table.flags.writeable = index.flags.writeable = False
            weights = draw_weights(self.program, place).astype(np.float32)
            average = weights[: self.program.dense_count].copy()
            train_state = TrainState(
                weights, {}, average, np.ones(self.program.level_count, np.float32)
            )
            steps = [BatchStep(Rows(table, index), place + n, 0.01, 0.05, 0.5) for n in range(6)]
            self.rounds.append(
                LaneRound(place, train_state, steps, 3, 70 if place == 2 else 31, place)
            )

    def trained(self, device, places=range(COUNT)):
        """Returns each lane's weights, then its average, its squares, and its loss and weight."""
        rounds = [
            self.rounds[n]._replace(train_state=copy.deepcopy(self.rounds[n][1])) for n in places
        ]
        totals = kernel_of(self.program, device).train_lanes(rounds, self.RULE, self.COUNT, 30)
        return {
            place: np.hstack(
                [train_state.weights, train_state.average, train_state.level_squares, sums]
            )
            for (place, train_state, *_), sums in zip(rounds, totals, strict=True)
        }


@pytest.mark.parametrize("places", [[0], [2], [10], [1, 4, 7, 10], [0, 2, 4, 6, 8, 10]])
def test_a_lanes_bits_do_not_depend_on_the_lanes_beside_it(device, places):
    lanes = Lanes()
    together = lanes.trained(device)
    np.testing.assert_equal(lanes.trained(device, places), {n: together[n] for n in places})


def test_muon_takes_the_steps_of_the_reference(device):
    lanes = Lanes()
    lanes.RULE = lanes.RULE._replace(is_muon=True, momentum=0.95)
    program, lane = lanes.program, lanes.rounds[0]
    trained, dense = lanes.trained(device, [0])[0], program.dense_count
    values = {"nn.kernel": "numpy", "nn.l2": lanes.RULE.l2}
    options = read_options(DescentOptions, configure(NNApplication, values))
    descent = Descent(
        options, program, "float32", "muon", "constant", 0.01, lanes.RULE.l1, 9, dense
    )
    plain, train_state = NumpyKernel(program), copy.deepcopy(lane.train_state)
    for number, step in enumerate(lane.steps, lane.first_step):
        drawn = sampling.shuffled(lane.seed, len(step.rows.index), number * 31, 31)
        rows = Rows(step.rows.table, step.rows.index[drawn])
        (sums,) = plain.gradients(plain.prepare(train_state.weights), [rows], step.seed)
        train_state.weights[:dense], train_state.state = descent.step(
            train_state.weights[:dense], sums[:dense], sums[-1], train_state.state, 2
        )
        step_vectors(program, train_state, sums[:-2] * 31 / sums[-1], step.vector_rate)
    assert abs(train_state.weights - lane.train_state.weights)[:dense].max() > 0.01
    np.testing.assert_allclose(trained[: program.weight_count], train_state.weights, atol=1e-4)


def test_a_lane_whose_rows_weigh_nothing_takes_no_step(device):
    lanes = Lanes()
    trained, size = lanes.trained(device), lanes.program.weight_count
    moved = [n for n, lane in enumerate(lanes.rounds) if any(trained[n][:size] != lane[1].weights)]
    assert moved == [0, 1, 2, 3, 5, 6, 7, 8, 9, 10]


def test_steps_in_strips_are_the_whole_steps(device, monkeypatch):
    whole = Lanes().trained(device)
    monkeypatch.setattr(network, "STRIP_CELLS", 4000)
    monkeypatch.setattr(torch_kernel, "CELLS_AT_ONCE", 8000)
    strips = Lanes().trained(device)
    np.testing.assert_allclose(list(strips.values()), list(whole.values()), rtol=1e-4, atol=1e-5)
    assert not np.array_equal(strips[0], whole[0]), "both sides ran in the same strips"


def test_rows_that_stream_give_the_bits_of_rows_that_stay(device, monkeypatch):
    lanes, results, crossings = Lanes(), [], []
    monkeypatch.setattr(devices, "WORKING_BYTES", 0)
    monkeypatch.setattr(torch, "from_numpy", lambda x: crossings.append(x) or torch.as_tensor(x))
    for free, streams in ((1 << 30, False), (1000, True)):
        monkeypatch.setattr(devices, "free_bytes", lambda _, free=free: free)
        results.append(lanes.trained(device))
        assert bool(crossings) == streams
    np.testing.assert_equal(*results)


def test_rows_leave_the_device_with_their_lane(device, monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda _: 1 << 40)
    tables, rows = devices.Tables(torch.device(device)), np.arange(6.0)
    rows.flags.writeable = False
    assert tables.take(rows, torch.tensor([4, 1], device=device)).tolist() == [4, 1]
    assert len(tables._copies) == 1
    del rows
    assert not tables._copies


def test_a_step_reads_nothing_back_and_uses_no_tensor_of_the_host():
    """The meta device holds no values, and refuses to be mixed with another."""
    lanes, meta = Lanes(), torch.device("meta")
    program, first = replace(lanes.program, signs=lanes.program.penalised), lanes.rounds[0]
    on_meta = network.Network(program, meta, "float32", "bfloat16")
    train_states = LaneStates(on_meta, lanes.RULE, {1: first.train_state}, 2)
    seeds, sizes = torch.zeros(2, dtype=torch.int64, device=meta), torch.ones(2, 1, device=meta)
    rows = torch.empty(2, 5, program.row_width, device=meta)
    strip = network.Strip(rows, seeds.new_zeros(2, 5))
    train_states.step(first.steps[0], [strip, strip], seeds, sizes)
    with pytest.raises(NotImplementedError, match="meta tensor"):
        train_states.finish()
