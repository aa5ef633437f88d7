"""What Java Guagua and Encog were recorded to do."""

import json

import numpy as np
import pytest

import nn
from guagua_py import InputError
from guagua_py.wire import SERIALIZERS
from nn.formats import encog
from nn.kernels import Rows
from nn.kernels.reference import NumpyKernel
from nn.model.compiler import compile_graph
from nn.training.descent import OPTIMIZERS
from tests.support.jobs import FIXTURES
from tests.support.networks import plain_encoder

VECTORS = FIXTURES / "guagua"


def vectors(name):
    cases = json.loads((VECTORS / f"{name}.json").read_text())
    return pytest.mark.parametrize("case", cases, ids=[c.get("name") or c["file"] for c in cases])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


@vectors("params")
def test_params_bytes(case):
    serializer, data = SERIALIZERS[case["serializer"]], (VECTORS / case["file"]).read_bytes()
    errors = float(case["train_error"]), float(case["test_error"])
    arrays = (list(map(float, case[name])) for name in ("weights", "gradients"))
    expected = nn.NNParams(case["halt"], *errors, case["train_size"], *arrays)
    assert expected.to_bytes() == serializer.decode(data)
    read = nn.NNParams.from_bytes(serializer.decode(data))
    np.testing.assert_equal(vars(read), vars(expected))
    assert serializer.decode(serializer.encode(read.to_bytes())) == expected.to_bytes()


def test_every_nan_is_written_as_javas():
    assert nn.NNParams(weights=[-np.nan]).to_bytes()[29:37].hex() == "7ff8000000000000"


def test_params_accumulate_and_reset():
    params = nn.NNParams()
    for _ in range(2):
        params.accumulate_gradients([1, 2, 3])
        params.accumulate_train_size(5)
    assert (params.gradients.tolist(), params.train_size, len(set(params.weights))) == (
        [2, 4, 6],
        10,
        3,
    )
    assert "train_size=10" in repr(params)
    with pytest.raises(InputError):
        params.accumulate_gradients([1])
    params.reset()
    assert (params.gradients.tolist(), params.train_size, params.weights.size) == ([0, 0, 0], 0, 3)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (bytes(32), "ends early"),
        (bytes(25) + b"\x7f\xff\xff\xff", "2147483647 weights"),
        (bytes(25) + b"\xff" * 8, "negative"),
    ],
)
def test_bad_params_are_refused(data, complaint):
    with pytest.raises(InputError, match=complaint):
        nn.NNParams.from_bytes(data)


def test_foreign_trailing_bytes_are_ignored_and_our_trailer_survives():
    assert nn.NNParams.from_bytes(bytes(33) + b"junk") == nn.NNParams()
    ours = nn.NNParams(notes={"a": 1}, arrays={"b": np.arange(3)}).to_bytes()
    assert ours.startswith(bytes(33))
    assert nn.NNParams.from_bytes(ours).arrays["b"].tolist() == [0, 1, 2]


@vectors("networks")
@pytest.mark.parametrize(
    ("flat_spot", "gradient"), [(0.1, "gradient"), (0, "gradient_no_flat_spot")]
)
def test_networks(case, flat_spot, gradient):
    *hidden, last = (name.removeprefix("Activation").lower() for name in case["activations"])
    path = [nn.Input("0")]
    for size, activation in zip(case["layers"][1:], hidden, strict=False):
        path.append(nn.Dense(str(len(path)), path[-1].name, size, activation))
    graph = nn.Graph([*path, nn.Output("out", path[-1].name, activation=last)])
    program = compile_graph(graph, plain_encoder(case["layers"][0], case["layers"][-1]), flat_spot)
    table = np.column_stack([case["inputs"], case["ideals"], np.ones(len(case["inputs"]))])
    kernel, rows = NumpyKernel(program), Rows(table, np.arange(len(table)))
    weights = kernel.prepare(np.array(case["weights"]))
    sums = kernel.gradients(weights, [rows])[0]
    np.testing.assert_allclose(
        program.activate(kernel.forward(weights, rows)), case["predictions"], rtol=1e-12
    )
    assert_close(sums[:-2], case[gradient])
    assert_close(sums[-2] / sums[-1], case["error"])


@vectors("updates")
def test_update_rules(case):
    rule, weights, state = (
        OPTIMIZERS[case["algorithm"]](0, 0),
        np.array(case["initial_weights"]),
        {},
    )
    for step in case["steps"]:
        change, state = rule.step(
            weights, np.array(step["gradient"]), state, case["learning_rate"], case["train_size"]
        )
        weights = weights + change
        assert_close(weights, step["weights"])


@vectors("models")
def test_encog_files(case):
    model = nn.load_model(VECTORS / case["file"])
    assert model.weights.size == case["weight_count"]
    assert_close(model.predict(np.array(case["inputs"])), case["predictions"])
    if "weights_loaded" in case:
        assert model.weights.tolist() == case["weights_loaded"]
    assert_close(
        encog.from_bytes(encog.to_bytes(model)).predict(case["inputs"]), case["predictions"]
    )


@pytest.mark.parametrize(
    "name",
    ["models/sigmoid.eg", "models/tanh_linear.eg", "models/large_one_line.eg", "traces/basic.eg"],
)
def test_we_write_encogs_own_text(name):
    written = encog.to_bytes(nn.load_model(VECTORS / name)).decode().splitlines()
    assert written[1:] == (VECTORS / name).read_text().splitlines()[1:]
