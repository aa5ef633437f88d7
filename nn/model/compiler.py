"""Sizes a graph for an encoder's columns, fixes any monotone signs, and draws its first weights.

In a monotone network, half of each layer's units rise with the constrained columns, and the others
fall. A weight between two units has the product of their signs, so every path from such a column to
the output has the column's sign. With both kinds of unit, ReLU layers can still bend either way.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array, parsing
from nn.data.columns import Vocabulary
from nn.data.encode.encoder import AMOUNT_LOSSES, Encoder
from nn.data.encode.field import Field
from nn.data.encode.kinds import NUMBER
from nn.data.encode.kinds.number import Ramps, Standard
from nn.kernels.functions import ACTIVATIONS, LOSSES
from nn.kernels.operations import (
    Affine,
    Combine,
    Concat,
    Embed,
    Feature,
    Head,
    Operation,
    Program,
    ReadInputs,
    Slice,
)
from nn.model.graph import (
    Dense,
    ElementWise,
    Embedding,
    Graph,
    Input,
    Merge,
    Output,
    Subset,
    Vertex,
)

MAX_WEIGHTS = 25_000_000
_COMBINATIONS = ("add", "average", "product", "max", "subtract")
_PER_UNIT = ACTIVATIONS.keys() - {"softmax", "exp"}
_TASK_LOSSES = {"binary": "logistic", "multiclass": "softmax", "regression": "squared"}

_DIRECTIONS = {"+": 1, "-": -1}
_RISING = ("relu", "leaky_relu", "sigmoid", "tanh", "linear", "exp")


def compile_graph(graph: Graph, encoder: Encoder, flat_spot: float = Program.flat_spot) -> Program:
    places = {vertex.name: place for place, vertex in enumerate(graph.vertices)}
    operations: list[Operation] = []
    heads: list[Head] = []
    covered: list[int] = []
    for vertex in graph.vertices:
        sources = tuple(places[name] for name in vertex.reads)
        widths = [operations[place].width for place in sources]
        with parsing(f"Vertex {vertex.name!r}"):
            if isinstance(vertex, Output):
                layer, head, targets = _output(vertex, sources, widths[0], len(operations), encoder)
                operations.append(layer)
                heads.append(head)
                covered += targets
            else:
                operations.append(_operation(vertex, sources, widths, encoder))
    if sorted(covered) != list(range(len(encoder.targets))):
        outputs = ", ".join(repr(v.name) for v in graph.vertices if isinstance(v, Output))
        raise InputError(f"The outputs ({outputs}) must predict each label exactly once.")
    heads.sort(key=lambda head: head.column)
    program = Program(tuple(operations), tuple(heads), encoder.row_width, flat_spot)
    if program.weight_count > MAX_WEIGHTS:
        raise InputError(
            f"The network has {program.weight_count} weights, over the limit of {MAX_WEIGHTS}."
        )
    return program


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint + ".")


def _size(size: int) -> int:
    _require(
        type(size) is int and size > 0, f"its size must be a whole number from 1, not {size!r}"
    )
    return size


def _operation(
    vertex: Vertex, sources: tuple[int, ...], widths: list[int], encoder: Encoder
) -> Operation:
    match vertex:
        case Input(columns=names):
            read = [encoder.sources(step) for step in encoder.steps]
            known = Vocabulary(list(dict.fromkeys(name for some in read for name in some)))
            wanted = {
                known.names[known.require(n, "it", "the input")] for n in names or known.names
            }
            features = [f for f in encoder.features if wanted.issuperset(read[f.column])]
            return ReadInputs((), _size(sum(feature.size for feature in features)), tuple(features))
        case Embedding(column=name, size=size):
            levels = [f for f in encoder.features if f.kind == "level"]
            names = [encoder.sources(encoder.steps[f.column])[0] for f in levels]
            found = Vocabulary(names).find(name)
            _require(found is not None, f"{name!r} is not a one-hot categorical column")
            return Embed((), _size(size), levels[found].column, levels[found].size)
        case Dense(size=size, activation=activation, dropout=dropout):
            _require(activation in _PER_UNIT, f"{activation!r} is no hidden activation")
            _require(0 <= dropout < 1, "its dropout must be from 0 and below 1")
            parameters = _parameters(vertex, activation)
            return Affine(sources, _size(size), widths[0], activation, parameters, dropout)
        case Subset(first=first, last=last):
            _require(
                0 <= first <= last < widths[0],
                f"its source has the units 0 to {widths[0] - 1}, not {first} to {last}",
            )
            return Slice(sources, _size(last - first + 1), first)
        case ElementWise(operation=how):
            _require(
                how in _COMBINATIONS, f"its operation must be one of {', '.join(_COMBINATIONS)}"
            )
            _require(len(set(widths)) == 1, f"its sources must have one size, not {widths}")
            _require(how != "subtract" or len(widths) == 2, "subtract takes exactly two sources")
            return Combine(sources, widths[0], how)
        case Merge():
            return Concat(sources, _size(sum(widths)))
    raise TypeError(f"{type(vertex).__name__} is no kind of vertex")


def _parameters(vertex: Dense | Output, activation: str) -> tuple[float, ...]:
    most = 2 if activation.endswith("relu") else 0
    _require(len(vertex.parameters) <= most, f"{activation} takes {most} parameters")
    return tuple(map(float, vertex.parameters))


def _output(
    vertex: Output, sources: tuple[int, ...], inputs: int, place: int, encoder: Encoder
) -> tuple[Affine, Head, list[int]]:
    known = Vocabulary([target.column for target in encoder.targets])
    numbers = [known.require(n, "it", "guagua.input.label") for n in vertex.labels or known.names]
    targets = [encoder.targets[number] for number in numbers]
    task = targets[0].task
    _require(
        numbers == list(range(numbers[0], numbers[-1] + 1))
        and all(target.task == task for target in targets)
        and (task != "multiclass" or len(targets) == 1),
        "its labels must be neighbours in guagua.input.label, and all binary or all numbers",
    )
    loss = vertex.loss or targets[0].loss or _TASK_LOSSES[task]
    _require(loss in LOSSES, f"its loss must be one of {', '.join(LOSSES)}")
    _require(
        all(target.loss == (loss if loss in AMOUNT_LOSSES else None) for target in targets),
        f"the {loss} loss needs guagua.nn.task=regression and guagua.nn.loss={loss}",
    )
    _require(loss != "quantile" or len(targets) == 1, "the quantile loss takes one label")
    _require(
        loss != "softmax" or task == "multiclass", f"the softmax loss does not suit a {task} task"
    )
    is_unbounded = task == "regression" and any((t.mean, t.std) != (0, 1) for t in targets)
    _require(
        loss != "logistic" or not is_unbounded, "the logistic loss does not suit scaled numbers"
    )
    required = LOSSES[loss].activation
    activation = vertex.activation or required or ("linear" if task == "regression" else "sigmoid")
    _require(
        activation == required if required else activation in _PER_UNIT,
        f"the {loss} loss does not go with the activation {activation!r}",
    )
    _require(0 <= vertex.weight < math.inf, "its weight must be a number from 0")
    width = sum(target.outputs for target in targets)
    layer = Affine(sources, width, inputs, activation, _parameters(vertex, activation))
    column = numbers[0] - len(encoder.targets) - 1
    parameters = (power,) if (power := targets[0].power) else tuple(targets[0].quantiles)
    head = Head(place, loss, column, task == "multiclass", vertex.weight, parameters)
    return layer, head, numbers


def draw_weights(program: Program, seed: int) -> Array:
    """Draws weights to suit each layer's size. Bins start at 0, as corrections to a z-score."""
    random = np.random.default_rng(seed)
    weights = np.zeros(program.weight_count)
    for operation, matrix in zip(program.operations, program.matrices(weights), strict=True):
        if isinstance(operation, Embed):
            matrix[:] = random.uniform(-0.3, 0.3, matrix.shape)
        elif isinstance(operation, Affine):
            features = _features(program, operation)
            fan_in = max(1, sum(feature.kind != "ramp" for feature in features))
            live = np.repeat([f.kind != "ramp" for f in features], [f.size for f in features])
            limit = math.sqrt(6 / (fan_in + operation.width))
            matrix[:] = random.uniform(-limit, limit, matrix.shape) * np.append(live, 1)
    return weights


def start_small(program: Program, weights: Array, bias: float | Sequence[float]) -> None:
    """Shrinks a drawn network's first and last layers, so that it starts near the base rate.

    Random weights on useless columns are noise that a small table cannot train away.
    """
    layers = zip(program.operations, program.matrices(weights), strict=True)
    next(matrix for operation, matrix in layers if isinstance(operation, Affine))[:] *= 0.2
    for head in program.heads:
        program.matrices(weights)[head.place][:] *= 0.3
    first = program.heads[0]
    # A single bias is in log odds, which only a sigmoid turns into the base rate.
    if isinstance(bias, Sequence) or program.layer(first).activation == "sigmoid" or not bias:
        program.matrices(weights)[first.place][: np.size(bias), -1] = bias


def _features(program: Program, layer: Affine) -> list[Feature]:
    """Describes a layer's inputs. Only a layer that stands first knows bins from plain values."""
    sources = [program.operations[layer.sources[0]]]
    if isinstance(sources[0], Concat) and layer in program.path:
        sources = [program.operations[place] for place in sources[0].sources]
    return [
        feature
        for source in sources
        for feature in (
            source.features if isinstance(source, ReadInputs) else [Feature(0)] * source.width
        )
    ]


def draw_encog_weights(program: Program, seed: int) -> Array:
    """Draws weights by Nguyen and Widrow's rule, as Encog applies it."""
    weights = np.random.default_rng(seed).uniform(-1, 1, program.weight_count)
    hidden = sum(operation.width for operation in program.operations[1:-1])
    length = 0.7 * max(hidden, 1) ** (1 / program.operations[0].width)
    for matrix in program.matrices(weights)[1:]:
        matrix *= length / np.linalg.norm(matrix, axis=1, keepdims=True)
    return weights


def directions_of(entries: Sequence[str], fields: Sequence[Field]) -> dict[str, int]:
    """Returns 1 or -1 for each column in entries such as `amount:+`."""
    features = {field.name: field for field in fields if field.role == "feature"}
    names, directions = Vocabulary(list(features)), dict[str, int]()
    for entry in entries:
        given, _, sign = (part.strip() for part in entry.rpartition(":"))
        if not given or sign not in _DIRECTIONS:
            raise InputError(f"guagua.nn.monotone has {entry!r}, but takes column:+ or column:-.")
        name = names.names[names.require(given, "guagua.nn.monotone", "the list of inputs")]
        if features[name].kind is not NUMBER:
            raise InputError(
                f"guagua.nn.monotone has {name}, which is a {features[name].kind.name}. Only "
                "columns of numbers can be monotone."
            )
        if directions.setdefault(name, _DIRECTIONS[sign]) != _DIRECTIONS[sign]:
            raise InputError(f"guagua.nn.monotone gives {name} both directions.")
    return directions


def weight_signs(program: Program, encoder: Encoder, directions: Mapping[str, int]) -> Array:
    """Returns 1 or -1 for each weight that must keep that sign, and 0 for a free one."""
    signs = np.zeros(program.weight_count, np.float32)
    before = _input_signs(program, encoder, directions)
    for layer, matrix in zip(
        program.path, program.matrices(signs)[-len(program.path) :], strict=True
    ):
        is_hidden = layer is not program.path[-1]
        units = np.where(np.arange(layer.width) % 2 * is_hidden, -1, 1)
        matrix[:, :-1], before = np.outer(units, before), units
    return signs


def with_signs(weights: Array, signs: Array | None) -> Array:
    """Returns the nearest weights that obey the signs, for one bag or several."""
    if signs is None:
        return weights
    bags = weights.reshape(-1, signs.size)
    return np.where(bags * signs < 0, 0, bags).ravel()


def _input_signs(program: Program, encoder: Encoder, directions: Mapping[str, int]) -> Array:
    layers, signs = program.path, list[int]()
    before = program.operations[: len(program.operations) - len(layers)]
    is_joined = isinstance(before[-1], Concat)
    sources = [program.operations[at] for at in before[-1].sources] if is_joined else before
    if not layers or len(sources) + is_joined != len(before) or any(x.sources for x in sources):
        _refuse("a network of layers with one output", "Unset guagua.nn.graph, or use one label")
    if program.heads[0].is_class:
        _refuse("a label with two classes, or a number", "See guagua.nn.task")
    if any(layer.activation not in _RISING or layer.parameters for layer in layers):
        _refuse("activations that never fall", "Set guagua.nn.activation=relu")
    if any(directions.keys() & step.columns for step in encoder.derived.values()):
        _refuse("columns whose encoding keeps their order", "Unset guagua.encode.numbers=woe")
    for source in sources:
        if not isinstance(source, ReadInputs):
            signs += [0] * source.width
            continue
        for feature in source.features:
            step = encoder.steps[feature.column]
            # Whether a cell is missing may have any effect, since a missing cell has no order.
            is_ordered = isinstance(step, Standard | Ramps)
            signs += [directions.get(step.column, 0) * is_ordered] * feature.size
    return np.array(signs)


def _refuse(need: str, remedy: str) -> None:
    raise InputError(f"guagua.nn.monotone needs {need}. {remedy}.")
