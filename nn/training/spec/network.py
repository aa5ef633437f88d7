"""Chooses the network that a job trains, and the encoder that feeds it."""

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
from nn.model.compiler import MAX_WEIGHTS
from nn.model.graph import Graph
from nn.model.model import Model
from nn.model.vertices import Dense, Embedding, Input, Merge, Vertex
from nn.training.spec.hyperparameters import WIDEST_LAYERS, Hyperparameters
from nn.training.spec.options import TrainingOptions

EMBEDDING_SIZE = 8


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
