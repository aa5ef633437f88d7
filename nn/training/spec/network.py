"""Chooses the network that a job trains and the encoder that feeds it, and estimates its cost."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from guagua_py.errors import InputError
from guagua_py.wire import Json
from nn.data.columns import listed
from nn.data.encode.encoder import Encoder, Target
from nn.data.encode.kinds.category import Levels
from nn.data.encode.kinds.number import Standard
from nn.data.read.table import Table
from nn.formats import encog
from nn.kernels.operations import Affine, Program, ReadInputs
from nn.model.compiler import MAX_WEIGHTS
from nn.model.graph import Dense, Embedding, Graph, Input, Merge, Vertex
from nn.model.model import Model
from nn.training.spec.hyperparameters import WIDEST_LAYERS, Hyperparameters
from nn.training.spec.options import TrainingOptions

EMBEDDING_SIZE = 8

_PRODUCTS_A_SECOND = 27e9  # The C kernel reaches this on one core with AVX-512.
_LOOKUP_INPUTS = 4  # A column of bins or levels costs as much as so many plain inputs.
_MUON_SQUARE_PRODUCTS = 13


def plain_encoder(table: Table, targets: Sequence[Target]) -> Encoder:
    """Returns the narrowest encoder, which passes each feature on as it stands."""
    return Encoder([Standard(field.name) for field in table.having("feature")], targets)


def adopted_encoder(
    start: Model, targets: Sequence[Target], table: Table, path: str | None
) -> Encoder:
    """Returns the initial model's preprocessing, with these targets under the table's names."""
    features = [field for field in table.fields if field.is_input]
    labels, steps = table.having("label"), start.encoder.steps
    is_nameless = not start.settings  # The inputs of an Encog file take our columns in order.
    is_numeric = all(field.kind.is_numeric for field in features)
    if is_nameless and is_numeric and len(start.features) == len(features):
        steps = plain_encoder(table, targets).steps
    elif odd := {(f.name, f.kind) for f in start.features} ^ {(f.name, f.kind) for f in features}:
        raise InputError(
            f"guagua.nn.init.model ({path}) has {len(start.features)} feature columns and the "
            f"input {len(features)}; they differ in {listed(sorted({name for name, _ in odd}))}."
        )
    pairs = list(zip(targets, labels, strict=False))
    if len(labels) != len(targets) or any(
        target.task == "regression" and not field.kind.is_numeric for target, field in pairs
    ):
        raise InputError(f"The labels do not suit guagua.nn.init.model ({path}).")
    renamed = [replace(target, column=field.name) for target, field in pairs]
    return Encoder(steps, renamed, start.encoder.derived)


def choose_graph(
    options: TrainingOptions,
    encoder: Encoder,
    hyper: Hyperparameters,
    start: Model | None,
    described: Json | None,
) -> Graph:
    if start:
        if options.given.dropout is None:
            return start.graph
        return Graph(
            replace(v, dropout=hyper.dropout) if isinstance(v, Dense) else v
            for v in start.graph.given
        )
    if described:
        return Graph.from_json(described)
    network, targets = options.network, encoder.targets
    tasks = {target.task for target in targets}
    head = {"loss": network.loss, "activation": network.output_activation}
    if encog.has_suffix(options.output or "") and tasks == {"multiclass"}:
        head["loss"] = head["loss"] or "logistic"  # We write no softmax for Encog.
    is_one_head = len(targets) == 1 or tasks in ({"regression"}, {"binary"})
    is_one_head &= len(targets) == 1 or not targets[0].quantiles
    heads = [head] if is_one_head else [head | {"labels": [t.column]} for t in targets]
    graph = Graph.layered(hyper.layers, hyper.activation, hyper.dropout, heads)
    return _with_embeddings(graph, encoder) if options.encoding.uses_embeddings else graph


def _with_embeddings(graph: Graph, encoder: Encoder) -> Graph:
    """Gives a layered network an input in which columns of many levels are vectors."""
    columns = {name: step for step in encoder.steps for name in encoder.sources(step)}
    embedded = [
        name
        for name, step in columns.items()
        if isinstance(step, Levels) and len(step.levels) > EMBEDDING_SIZE
    ]
    if not embedded:
        return graph
    sources: list[Vertex] = [
        Embedding(f"embedding{n}", name, EMBEDDING_SIZE) for n, name in enumerate(embedded, 1)
    ]
    if others := [name for name in columns if name not in embedded]:
        sources.insert(0, Input("columns", others))
    first, *layers = graph.given
    return Graph([*sources, Merge(first.name, [source.name for source in sources]), *layers])


def most_inputs(options: TrainingOptions, outputs: int) -> int:
    """Returns how many inputs the layers can take within the limit on weights."""
    if options.network.graph or options.network.initial_model or options.encoding.uses_embeddings:
        return sys.maxsize
    layers = options.network.layers
    sizes = [*(WIDEST_LAYERS if layers is None else layers), outputs]
    later_weights = sum((before + 1) * after for before, after in pairwise(sizes))
    return (MAX_WEIGHTS - later_weights) // sizes[0] - 1


def describe_cost(program: Program, hyper: Hyperparameters, rows: int) -> str:
    steps, batch = hyper.steps_after(hyper.iterations), hyper.batch_size or rows
    muons = sum(hyper.algorithm_of(bag) == "muon" for bag in range(hyper.bags)) * hyper.shards
    in_a_step = hyper.bags * batch * _products_of_a_row(program) + muons * _muon_products(program)
    seconds = steps * in_a_step / _PRODUCTS_A_SECOND
    units = (3600, "hours"), (60, "minutes"), (1, "seconds")
    size, unit = next((one for one in units if seconds >= 2 * one[0]), units[-1])
    return (
        f"Cost: at most {steps * batch / max(rows, 1):,.0f} passes over the rows, or about "
        f"{max(seconds / size, 2):,.0f} CPU {unit} after loading"
    )


def _products_of_a_row(program: Program) -> int:
    """Each weight is used once forward and twice backward."""

    def inputs(layer: Affine) -> int:
        source = program.operations[layer.sources[0]]
        if not isinstance(source, ReadInputs):
            return layer.inputs
        return sum(1 if one.kind == "value" else _LOOKUP_INPUTS for one in source.features)

    return 3 * sum(op.width * inputs(op) for op in program.operations if isinstance(op, Affine))


def _muon_products(program: Program) -> int:
    sides = (sorted(shape) for _, shape in program.hidden_layers)
    return sum(short**2 * (2 * long + _MUON_SQUARE_PRODUCTS * short) for short, long in sides)
