"""Finite differences check the reference, and the reference checks the C kernels."""

import copy
import ctypes
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nn
from guagua_py import configure
from guagua_py.config import read_options
from nn.data.encode.kinds.category import Levels
from nn.data.encode.kinds.number import Ramps
from nn.kernels import Rows, fused, reference
from nn.kernels.functions import direction
from nn.kernels.library import usable_instruction_sets
from nn.kernels.reference import NumpyKernel
from nn.model.compiler import compile_graph, draw_weights
from nn.training.application import NNApplication
from nn.training.descent import Descent, DescentOptions
from tests.support.jobs import ROOT
from tests.support.networks import (
    HEADS,
    LOOKUPS,
    gradient,
    graph_of_every_vertex,
    plain_encoder,
    random_rows,
)
from tests.support.services import require

ACTIVATIONS = ["linear", "sigmoid", "tanh", "relu", "leaky_relu", "swish"]


def assert_gradient_is_the_slope(graph, encoder, scale):
    """`scale` is the gradient over the downhill slope of the reported loss."""
    program, random = compile_graph(graph, encoder), np.random.default_rng(1)
    kernel, weights = NumpyKernel(program), random.normal(0, 0.5, program.weight_count)
    rows = Rows(random_rows(encoder, 9, random), np.arange(9))

    def sums(at):
        return gradient(kernel, at, rows, seed=3)

    slopes = [
        (sums(weights - h)[-2] - sums(weights + h)[-2]) / 2e-6 for h in 1e-6 * np.eye(len(weights))
    ]
    assert np.abs(slopes).max() > 0.01
    np.testing.assert_allclose(sums(weights)[:-2], scale * np.array(slopes), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("activation", [*ACTIVATIONS, "sin", "log", "ptanh"])
@pytest.mark.parametrize(("task", "loss"), HEADS)
def test_layers_against_finite_differences(activation, task, loss):
    graph = nn.Graph.layered([4, 3], activation, 0.2, [{"loss": loss}])
    scale = {"softmax": 1, "squared": 3 / 2, "poisson": 3 / 2, "tweedie": 3 / 2}.get(loss, 3)
    assert_gradient_is_the_slope(graph, plain_encoder(2, 3, task, LOOKUPS), scale)


@pytest.mark.parametrize("operation", ["add", "average", "product", "max", "subtract"])
def test_every_vertex_against_finite_differences(operation):
    encoder = plain_encoder(3, 2, "binary", LOOKUPS)
    assert_gradient_is_the_slope(graph_of_every_vertex(operation), encoder, 1)


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("cells", [1, 400])
def test_strips_of_rows_add_up_to_the_whole(monkeypatch, cells, count):
    encoder = plain_encoder(3, 2, "binary", LOOKUPS)
    program = compile_graph(graph_of_every_vertex("product"), encoder)
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.5, program.weight_count)
    rows = Rows(random_rows(encoder, 60, random), random.permutation(60)[:count], first_number=7)
    whole = NumpyKernel(program)
    monkeypatch.setattr(reference, "STRIP_CELLS", cells)
    in_strips = NumpyKernel(program)
    prepared = whole.prepare(weights)
    outputs = in_strips.forward(prepared, rows)
    assert outputs.shape == (count, 2)
    np.testing.assert_allclose(outputs, whole.forward(prepared, rows), atol=1e-12)
    np.testing.assert_allclose(
        gradient(in_strips, weights, rows, 3), gradient(whole, weights, rows, 3), atol=1e-12
    )


@pytest.mark.parametrize(
    ("graph", "lookups"),
    [
        (nn.Graph.layered([2]), [Ramps(f"r{n}", list(range(101)), 0.5) for n in range(300)]),
        (graph_of_every_vertex("add"), [LOOKUPS[0], Levels("c", list(map(str, range(30_000))))]),
    ],
    ids=["bins", "levels"],
)
def test_the_numpy_kernels_memory_is_bounded_on_a_wide_table(graph, lookups):
    encoder = plain_encoder(3, 2, "binary", lookups)
    program = compile_graph(graph, encoder)
    kernel = NumpyKernel(program, "float32")
    prepared = kernel.prepare(draw_weights(program, 0))
    rows = Rows(random_rows(encoder, 3000, np.random.default_rng(0)), np.arange(3000))
    tracemalloc.start()
    try:
        kernel.gradients(prepared, [rows])
        kernel.forward(prepared, rows)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 200e6  # One expanded copy of these rows takes 360 MB.


@pytest.fixture(scope="module", params=["avx512", "avx2", "portable", "16 lanes"])
def make_fused(request, tmp_path_factory):
    require("cc", "a C compiler")
    assert "portable" in usable_instruction_sets(), "the kernel was not built"
    if request.param == "16 lanes":  # AVX-512's shapes, on whatever this CPU has.
        library = tmp_path_factory.mktemp("kernel") / "wide.so"
        source = ROOT / "nn/kernels/c/portable.c"
        options = ["-O1", "-w", "-shared", "-fPIC", "-DLANES=16", "-DREGISTERS=32"]
        subprocess.run(["cc", *options, source, "-lm", "-o", library], check=True)
        return lambda program: fused.FusedKernel(program, "portable", ctypes.CDLL(library))
    if request.param not in usable_instruction_sets():
        pytest.skip(f"this CPU lacks {request.param}")
    return lambda program: fused.FusedKernel(program, request.param)


SIZES = st.sampled_from([1, 2, 3, 4, 7, 8, 9, 16, 17, 33, 50, 70, 104, 128, 210])


@given(
    inputs=st.one_of(st.just(0), SIZES),
    hidden=st.lists(SIZES, max_size=3),
    outputs=SIZES,
    activation=st.sampled_from(ACTIVATIONS),
    head=st.sampled_from(HEADS),
    dropout=st.sampled_from([0, 0.3]),
    has_lookups=st.booleans(),
    count=st.sampled_from([0, 1, 5, 48, 101, 230]),
)
def test_c_agrees_with_the_reference(
    make_fused, inputs, hidden, outputs, activation, head, dropout, has_lookups, count
):
    encoder = plain_encoder(inputs, outputs, head[0], LOOKUPS if has_lookups or not inputs else ())
    program = compile_graph(
        nn.Graph.layered(hidden, activation, dropout, [{"loss": head[1]}]), encoder
    )
    random = np.random.default_rng(count)
    weights, table = random.normal(0, 0.15, program.weight_count), random_rows(encoder, 240, random)
    table[::7, -2] = np.nan  # masked targets
    rows = Rows(table, random.permutation(240)[:count], first_number=2**33)
    assert fused.can_run(program)
    ours, plain = make_fused(program), NumpyKernel(program)
    for method, arguments in (("gradients", ([rows], 77)), ("forward", (rows,))):
        actual, expected = (
            getattr(k, method)(k.prepare(weights), *arguments) for k in (ours, plain)
        )
        size = abs(expected[0, :-2] if method == "gradients" else expected).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5 * size)


@pytest.mark.parametrize(
    ("sizes", "activation", "dropout"),
    [
        ((9, 210, 70, 3), "relu", 0.1),  # products that skip zeros
        ((300, 140, 260, 66), "relu", 0.1),
        ((66, 64, 130, 1), "relu", 0.1),
        ((1100, 530, 7, 2), "tanh", 0),  # slices of the depth, and parts of the width
        ((100, 2, 1), "sigmoid", 0),  # rows across the lanes
        ((37, 1, 2, 2, 2), "tanh", 0),
        ((5, 50, 4, 3), "swish", 0),
    ],
)
def test_each_kind_of_product_agrees_with_the_reference(make_fused, sizes, activation, dropout):
    encoder = plain_encoder(sizes[0], sizes[-1])
    program = compile_graph(nn.Graph.layered(sizes[1:-1], activation, dropout), encoder)
    weights = draw_weights(program, 0)
    rows = Rows(random_rows(encoder, 301, np.random.default_rng(0)), np.arange(301))
    actual, expected = (
        gradient(k, weights, rows) for k in (make_fused(program), NumpyKernel(program))
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * abs(expected[:-2]).max())


@pytest.mark.parametrize(
    "values",
    [
        {"nn.algorithm": "adam", "nn.momentum": 0.5},
        {"nn.algorithm": "adamw", "nn.l1": 0.01, "nn.l2": 0.1},
    ],
)
def test_the_loop_in_c_takes_the_steps_of_the_reference(make_fused, values):
    encoder = plain_encoder(11, 3, "multiclass", LOOKUPS)
    program = compile_graph(nn.Graph.layered([70], "tanh", 0.2), encoder)
    descent = descent_of(program, values | {"nn.kernel": "numpy"})
    table = random_rows(encoder, 200, np.random.default_rng(0))
    parts = np.split(np.arange(200), [0, 30, 30, 130])  # An empty batch is no step.
    batches = [(Rows(table, index, 7), seed) for seed, index in enumerate(parts)]

    start = weights = draw_weights(program, 0)
    plain, state, totals = NumpyKernel(program), {}, 0
    for rows, seed in batches:
        sums = gradient(plain, weights, rows, seed)
        weights, state = descent.step(weights, sums[:-2], sums[-1], state, 2)
        totals += sums[-2:]

    kernel, rule = make_fused(program), descent.fused_rule(2)
    *halfway, early = kernel.descend(start, {}, rule, batches[:2])
    untouched = halfway[1]["mean"].copy()
    reached, after, late = kernel.descend(*halfway, rule, batches[2:])
    assert abs(weights - start).max() > 0.01
    np.testing.assert_allclose(reached, weights, atol=1e-5)
    np.testing.assert_allclose(early + late, totals, rtol=1e-5)
    assert after["count"] == state["count"] == 3
    assert (halfway[1]["mean"] == untouched).all()


@pytest.mark.parametrize("layers", [[], [1], [70, 5], [9, 130, 70]])
def test_muon_in_c_takes_the_steps_of_the_reference(make_fused, layers):
    encoder = plain_encoder(11, 3, "multiclass", LOOKUPS)
    program = compile_graph(nn.Graph.layered(layers, "swish", 0.1), encoder)
    values = {"nn.algorithm": "muon", "nn.kernel": "numpy", "nn.l1": 1e-4, "nn.l2": 1e-3}
    descent, table = (
        descent_of(program, values),
        random_rows(encoder, 600, np.random.default_rng(0)),
    )
    parts = np.split(np.arange(600), [0, 200, 200, 400])
    batches = [(Rows(table, index), seed) for seed, index in enumerate(parts)]
    start = weights = draw_weights(program, 0)
    plain, state = NumpyKernel(program), {}
    for rows, seed in batches:
        sums = gradient(plain, weights, rows, seed)
        weights, state = descent.step(weights, sums[:-2], sums[-1], state, 2)
    reached, *_ = make_fused(program).descend(start, {}, descent.fused_rule(2), batches)
    assert abs(weights - start).max() > 0.005
    np.testing.assert_allclose(reached, weights, atol=2e-5)


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muon_keeps_a_gradients_directions_and_evens_out_their_sizes(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), False)
    evened = direction(left * np.geomspace(1e-5, 2e-7, 8) @ right) / (0.2 * 40**0.5)
    sizes = left.T @ evened @ right.T
    np.testing.assert_allclose(sizes, np.diag(np.diag(sizes)), atol=1e-9)
    assert np.diag(sizes) == pytest.approx(1, abs=0.35)
    assert not direction(np.zeros(shape)).any()


def descents(values):
    """A network, and its descent in C and in NumPy."""
    program = compile_graph(nn.Graph.layered([7], "tanh"), plain_encoder(5, 1, "binary", LOOKUPS))
    kernels = ("auto", "numpy")
    return program, *(descent_of(program, values | {"nn.kernel": name}) for name in kernels)


def descent_of(program, values):
    options = read_options(DescentOptions, configure(NNApplication, values))
    algorithm = values.get("nn.algorithm", "adamw")
    return Descent(
        options, program, "float32", algorithm, "constant", 0.005, values.get("nn.l1", 0), 3000
    )


@pytest.mark.parametrize("algorithm", ["adam", "adamw"])
@pytest.mark.parametrize(("bags", "rows"), [(1, 30.0), (3, 1e-50), (2, 1e50)])
def test_the_masters_step_in_c_is_the_reference(algorithm, bags, rows):
    program, in_c, in_numpy = descents({"nn.algorithm": algorithm, "nn.l1": 0.1, "nn.l2": 0.2})
    random = np.random.default_rng(0)
    start = random.normal(size=bags * program.weight_count)
    actual = expected = start, {}
    for iteration in range(2, 6):
        sums = random.normal(0, rows, 2 * start.size)[::2]  # A strategy may pass any view.
        (weights, state), before = actual, copy.deepcopy(actual)
        actual = in_c.step(weights, sums, rows, state, iteration)
        np.testing.assert_equal((weights, state), before)
        expected = in_numpy.step(expected[0], sums, rows, expected[1], iteration)
    assert not np.array_equal(actual[0], expected[0]), "both sides ran the same code"
    np.testing.assert_allclose(actual[0] - start, expected[0] - start, atol=1e-7)
    assert actual[1].keys() == expected[1].keys()
    for name, array in expected[1].items():
        assert actual[1][name].dtype == array.dtype
        np.testing.assert_allclose(actual[1][name], array, rtol=1e-5, atol=1e-7)


def test_the_masters_step_refuses_vectors_of_another_length():
    program, in_c, _ = descents({})
    right, wrong = np.ones(program.weight_count), np.ones(program.weight_count + 1)
    damaged = {"mean": right[1:], "squares": right, "count": np.array(1.0)}
    for weights, sums, state in [(right, wrong, {}), (wrong, wrong, {}), (right, right, damaged)]:
        with pytest.raises(ValueError, match=f"expected {right.size} weights"):
            in_c.step(weights, sums, 1, state, 2)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_diverged_gradient_shows_in_the_masters_weights(value):
    program, in_c, _ = descents({})
    sums = np.append(np.ones(program.weight_count - 1), value)
    weights, _ = in_c.step(np.ones_like(sums), sums, 1, {}, 2)
    assert list(np.flatnonzero(~np.isfinite(weights))) == [sums.size - 1]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_nan_reaches_the_loss(make_fused, activation):
    program = compile_graph(
        nn.Graph.layered([5], activation), encoder := plain_encoder(3, 1, "binary")
    )
    weights, kernel = np.append(np.ones(program.weight_count - 1), np.nan), make_fused(program)
    rows = Rows(random_rows(encoder, 4, np.random.default_rng(0)), np.arange(4))
    assert np.isnan(gradient(kernel, weights, rows)[-2])


READ_UP_TO_A_GUARD_PAGE = """
import ctypes, mmap, sys
import numpy as np
import nn
from nn.kernels import Rows, make_kernel
from nn.model.compiler import compile_graph
from tests.support.networks import plain_encoder

memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.float32)
page, guard = np.split(memory, 2)
assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), mmap.PAGESIZE, 0) == 0
for inputs in (1, 3, 9, 65):
    for hidden in (1, 2, 9, 70):
        program = compile_graph(nn.Graph.layered([hidden], "relu"), plain_encoder(inputs))
        kernel = make_kernel(program, "float32", sys.argv[1])
        table = page[-7 * program.row_width :].reshape(7, -1)
        table[:] = 1
        prepared = kernel.prepare(np.ones(program.weight_count))
        assert kernel.gradients(prepared, [Rows(table, np.arange(7))])[0, -1] == 7
"""


@pytest.mark.parametrize("instructions", usable_instruction_sets())
def test_whole_vectors_never_pass_the_end_of_the_table(instructions):
    command = [sys.executable, "-c", READ_UP_TO_A_GUARD_PAGE, instructions]
    assert subprocess.run(command, cwd=ROOT, timeout=60, check=False).returncode == 0


@pytest.mark.parametrize("hidden", [2, 50])
def test_a_row_is_not_touched_by_its_neighbours(make_fused, hidden):
    program = compile_graph(nn.Graph.layered([hidden]), encoder := plain_encoder(9))
    kernel, table = make_fused(program), random_rows(encoder, 40, np.random.default_rng(0))
    prepared, rows = kernel.prepare(draw_weights(program, 0)), Rows(table, np.arange(1, 40, 2))
    clean = kernel.gradients(prepared, [rows])
    table[::2] = np.nan
    assert np.array_equal(kernel.gradients(prepared, [rows]), clean)


def test_a_score_has_the_same_bits_alone_as_in_a_batch(make_fused):
    encoder = plain_encoder(9, 1)
    program = compile_graph(nn.Graph.layered([140, 130], "relu", 0), encoder)  # It skips zeros.
    kernel, table = make_fused(program), random_rows(encoder, 31, np.random.default_rng(0))
    prepared = kernel.prepare(draw_weights(program, 0))
    alone = [kernel.forward(prepared, Rows(table, np.array([row]))) for row in range(31)]
    together = kernel.forward(prepared, Rows(table, np.arange(31)))
    np.testing.assert_array_equal(together, np.concatenate(alone))


@pytest.mark.parametrize("hidden", [2, 70])
def test_units_in_one_call_get_the_bits_that_they_get_alone(make_fused, hidden):
    encoder = plain_encoder(11, lookups=LOOKUPS * (hidden > 2))
    program = compile_graph(nn.Graph.layered([hidden], "tanh", 0.2 * (hidden > 2)), encoder)
    kernel, weights = make_fused(program), draw_weights(program, 0)
    table = random_rows(encoder, 400, np.random.default_rng(0))
    table[0, 0] = np.nan
    units = [Rows(table, index, 7) for index in np.split(np.arange(400), [101, 104])]
    together = kernel.gradients(kernel.prepare(weights), units, 3)
    assert np.isnan(together[0, -2])
    assert np.array_equal(together[1:], [gradient(kernel, weights, rows, 3) for rows in units[1:]])


@pytest.mark.parametrize("index", [[4], [-1]])
def test_c_never_gets_a_row_outside_the_table(make_fused, index):
    kernel = make_fused(program := compile_graph(nn.Graph.layered([]), plain_encoder(3)))
    with pytest.raises(ValueError, match="layout"):
        kernel.forward(
            kernel.prepare(np.zeros(program.weight_count)),
            Rows(np.zeros((4, 5), np.float32), np.array(index)),
        )


@pytest.mark.parametrize("others", [["x0", "x1", "r", "c"], ["c"], []])
@pytest.mark.parametrize("hidden", [[], [2], [37, 9]])
def test_embeddings_in_c_agree_with_the_reference(make_fused, others, hidden):
    shops, towns = (Levels(name, list(map(str, range(n)))) for name, n in (("s", 300), ("t", 2)))
    encoder = plain_encoder(2, 1, "binary", [LOOKUPS[0], shops, LOOKUPS[1], towns])
    sources = [nn.Embedding("towns", "t", 3), nn.Embedding("shops", "s", 8)]
    sources += [nn.Input("others", others)] * bool(others)
    merge = nn.Merge("input", [source.name for source in reversed(sources)])
    layers = nn.Graph.layered(hidden, "tanh", 0.2).given[1:]
    program = compile_graph(nn.Graph([*sources, merge, *layers]), encoder)
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.3, program.weight_count)
    rows = Rows(random_rows(encoder, 700, random), random.permutation(700)[:601], 5)
    fused, plain = make_fused(program), NumpyKernel(program)
    outputs = (kernel.forward(kernel.prepare(weights), rows) for kernel in (fused, plain))
    np.testing.assert_allclose(*outputs, atol=1e-5)
    for _ in range(2):  # The first call must leave no gradient behind.
        sums = (gradient(kernel, weights, rows, 3) for kernel in (fused, plain))
        np.testing.assert_allclose(*sums, rtol=1e-4, atol=1e-4)
