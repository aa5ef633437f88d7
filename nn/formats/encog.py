"""Reads and writes Encog's EG text files, in the forms of Encog 3.0, Encog 3.4 and Shifu."""

import re
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from guagua_py.errors import FormatError, InputError
from guagua_py.wire import Array
from nn.data.columns import Batch
from nn.data.encode.encoder import Encoder, Target
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, NUMBER
from nn.data.encode.kinds.number import Standard
from nn.kernels.functions import LEAK
from nn.kernels.operations import Affine, Program
from nn.model.graph import Dense, Graph, Input, Output, Vertex
from nn.model.model import Model

_NAMES = {
    "linear": "Linear",
    "sigmoid": "Sigmoid",
    "tanh": "TANH",
    "sin": "SIN",
    "log": "LOG",
    "relu": "ReLU",
    "leaky_relu": "LeakyReLU",
    "swish": "Swish",
    "ptanh": "PTANH",
}
_PARAMETERS = {"relu": (0.0, 0.0), "leaky_relu": (0.0, LEAK)}


def has_suffix(path: str) -> bool:
    return path.lower().endswith((".eg", ".nn"))


def is_encog(data: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*(//.*\s+)*encog,", data[:4096]))


def from_bytes(data: bytes) -> Model:
    values, activations = _parse(data.decode("utf-8-sig"))
    if values.get("hasContext", "f") != "f":
        raise FormatError("it is a recurrent network, which is not supported.")
    sizes = [int(n) for n in values["layerFeedCounts"].split(",")]
    counts = [int(n) for n in values["layerCounts"].split(",")]
    weights = np.array(values["weights"].split(","), float)
    neurons = np.array(values["output"].split(","), float)
    expected = sum(size * count for size, count in zip(sizes, counts[1:], strict=False))
    if not (
        2 <= len(sizes) == len(counts) == len(activations)
        and all(
            size > 0 and count - size in (0, 1) for size, count in zip(sizes, counts, strict=True)
        )
        and (len(weights), len(neurons)) == (expected, sum(counts))
        and np.isfinite(weights).all()
        and np.isfinite(neurons).all()
    ):
        raise FormatError(
            f"its {len(sizes)} layers, {len(activations)} activations and {len(weights)} weights "
            "do not fit together. Is it cut short?"
        )
    matrices: list[Array] = []
    start = 0
    functions = [_activation(line) for line in activations[:-1]]
    for size, inputs, count, end in zip(
        sizes, sizes[1:], counts[1:], np.cumsum(counts)[1:], strict=False
    ):
        matrix = weights[start : start + size * count].reshape(size, count)
        # The bias neuron's value stands in `output`, and a layer may have none.
        biases = matrix[:, -1] * neurons[end - 1] if count > inputs else np.zeros(size)
        # From Encog 3.1 on, SIN is sin(2z).
        is_doubled = functions[len(matrices)][0] == "sin" and values["release"][:3] != "3.0"
        matrices.append(np.column_stack([matrix[:, :inputs], biases]).ravel() * (1 + is_doubled))
        start += size * count
    return plain_model(sizes[::-1], functions[::-1], np.concatenate(matrices))


def _parse(text: str) -> tuple[dict[str, str], list[str]]:
    header, *lines = (x for line in text.splitlines() if (x := line.strip()) and x[:2] != "//")
    _, kind, _, release, version, *_ = header.split(",")
    if kind not in ("BasicNetwork", "BasicFloatNetwork") or int(version) > 1:
        raise FormatError(
            f"it is an Encog {kind} of file version {version}, not a BasicNetwork of 1."
        )
    parts = {"release": [release]}
    activations, section, key = [], "", ""
    for line in lines:
        if line.startswith("["):
            section = line
        elif section == "[BASIC:ACTIVATION]":
            activations.append(line)
        elif section == "[BASIC:NETWORK]" and "=" in line:
            key, _, value = line.partition("=")
            parts[key] = [] if value.startswith("##") else [value]
        elif section == "[BASIC:NETWORK]" and not line.startswith("##"):
            parts[key].append(line)  # A long array goes on over several lines.
    return {key: ",".join(lines) for key, lines in parts.items()}, activations


def _activation(line: str) -> tuple[str, tuple[float, ...]]:
    found = re.fullmatch(r'"(?:[\w.]+\.)?Activation(\w+)"((?:[,|][^,|]+)*)', line)
    name = next((ours for ours, theirs in _NAMES.items() if found and theirs == found[1]), None)
    if not found or not name:
        raise FormatError(f"the activation {line[:80]} is not supported.")
    parameters = tuple(map(float, re.split("[,|]", found[2])[1:])) if name in _PARAMETERS else ()
    return name, () if parameters == _PARAMETERS.get(name) else parameters


def plain_model(
    sizes: list[int], activations: list[tuple[str, tuple[float, ...]]], weights: Array
) -> Model:
    """Returns a model for Java's rows, the label and then the inputs, as Encog names nothing."""
    *hidden, (activation, parameters) = activations
    path: list[Vertex] = [Input("input")]
    for size, (name, given) in zip(sizes[1:], hidden, strict=False):
        path.append(Dense(f"hidden{len(path)}", path[-1].name, size, name, 0.0, given))
    path.append(Output("output", path[-1].name, None, "squared", activation, 1.0, parameters))
    outputs = sizes[-1]
    if activation == "sigmoid":
        classes = [str(number) for number in range(max(2, outputs))]
        targets = [Target("label", "binary" if outputs == 1 else "multiclass", classes)]
    elif outputs == 1:
        targets = [Target("label", "regression")]
    else:
        targets = [Target(f"label{n + 1}", "regression") for n in range(outputs)]
    labels = [target.column for target in targets]
    names = [str(len(labels) + number) for number in range(1, sizes[0] + 1)]
    fields = [Field(name, "feature", NUMBER) for name in names]
    fields += [
        Field(target.column, "label", CATEGORY if target.classes else NUMBER) for target in targets
    ]
    encoder = Encoder([Standard(name) for name in names], targets)
    return Model(Graph(path), encoder, weights, fields, labels + names)


def require_fit(program: Program, encoder: Encoder, bags: int) -> tuple[Affine, ...]:
    """Refuses a model whose scores an EG file could not reproduce from the raw numbers."""
    layers, obstacle = program.layers, None
    odd = [step for step in encoder.steps if type(step) is not Standard or step.clip]
    odd = [*encoder.derived.values(), *odd]
    if loss := encoder.targets[0].loss:
        obstacle = f"a model of the {loss} loss"
    elif odd:
        obstacle = (
            f"the encoding of column {odd[0].column!r}. It takes complete numeric columns only, "
            "with guagua.encode.numbers=zscore or none and guagua.encode.clip=0"
        )
    elif layers is None or program.operations[0].width != len(encoder.steps):
        obstacle = "a network that is not one path of dense layers over all columns"
    elif bags > 1:
        obstacle = "several networks (guagua.nn.bags)"
    elif layers[-1].activation not in _NAMES:
        obstacle = "a softmax output. Train with guagua.nn.loss=logistic"
    elif layers[-1].activation != "linear" and any(
        (t.mean, t.std) != (0, 1) for t in encoder.targets
    ):
        obstacle = "scaled labels behind an activation"
    if obstacle or layers is None:
        raise InputError(f"Encog's format cannot hold {obstacle}.")
    return layers


def to_bytes(model: Model) -> bytes:
    """Returns the file as Encog 3.0.0 writes it, which every later version reads."""
    layers = require_fit(model.program, model.encoder, len(model.bags))[::-1]
    sizes = [*(layer.width for layer in layers), layers[-1].inputs]
    counts = [sizes[0], *(size + 1 for size in sizes[1:])]
    zeros = [0] * len(sizes)
    values = {
        "beginTraining": [0],
        "connectionLimit": [0],
        "contextTargetOffset": zeros,
        "contextTargetSize": zeros,
        "endTraining": [len(layers)],
        "hasContext": ["f"],
        "inputCount": sizes[-1:],
        "layerCounts": counts,
        "layerFeedCounts": sizes,
        "layerContextCount": zeros,
        "layerIndex": np.cumsum([0, *counts[:-1]]).tolist(),
        "output": [0] * sizes[0] + [value for size in sizes[1:] for value in [0] * size + [1]],
        "outputCount": sizes[:1],
        "weightIndex": np.cumsum([0, *(a.width * (a.inputs + 1) for a in layers)]).tolist(),
        "weights": [_decimal(weight) for weight in _folded(model).tolist()],
        "biasActivation": [0] + [1] * len(layers),
    }
    activations = [
        ",".join([f'"Activation{_NAMES[a.activation]}"', *map(_decimal, _all_parameters(a))])
        for a in layers
    ]
    # Only Shifu has these activations, and it looks for them only under its own class.
    is_shifus = any(layer.activation in ("leaky_relu", "swish", "ptanh") for layer in layers)
    kind = "BasicFloatNetwork" if is_shifus else "BasicNetwork"
    header = f"encog,{kind},java,3.0.0,1,0"  # Its time stamp is 0, so equal models are equal files.
    lines = [header, "[BASIC]", "[BASIC:PARAMS]", "[BASIC:NETWORK]"]
    lines += [f"{key}={','.join(map(str, items))}" for key, items in values.items()]
    lines += ["[BASIC:ACTIVATION]", *activations, '"ActivationLinear"', ""]
    return "\n".join(lines).encode()


def scorer(content: bytes, original: Model) -> Callable[[Batch], Array]:
    """Returns a function that scores the original's raw columns with the exported file."""
    exported = from_bytes(content)
    names = dict(zip(exported.feature_names, original.feature_names, strict=True))
    return lambda batch: exported.score(
        Batch(batch.rows, {new: batch.numbers(old).astype(float) for new, old in names.items()})
    )


def _all_parameters(layer: Affine) -> tuple[float, ...]:
    return layer.parameters + _PARAMETERS.get(layer.activation, ())[len(layer.parameters) :]


def _folded(model: Model) -> Array:
    """Returns the weights, with the scales of inputs and labels and any calibration in them."""
    weights = model.weights.copy()
    matrices = model.program.matrices(weights)
    first, last = matrices[1], matrices[-1]
    for column, step in enumerate(model.encoder.steps):
        assert isinstance(step, Standard)
        first[:, column] *= 1 / step.std if step.std else 0
        if step.mean:
            first[:, -1] -= first[:, column] * step.mean
    for row, target in enumerate(model.encoder.targets):
        if (target.mean, target.std) != (0, 1):
            last[row] *= target.std
            last[row, -1] += target.mean
    if model.calibration:  # Only a sigmoid is calibrated, and its sum is the log odds.
        last[:, -1] += np.log(model.calibration)
    return weights


def _decimal(value: float) -> str:
    """Spells a number without an exponent, which Java misreads, and to its 20 decimal places."""
    text = f"{Decimal(repr(value)):.20f}"
    return text.rstrip("0").rstrip(".")
