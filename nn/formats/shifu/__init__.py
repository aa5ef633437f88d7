"""Imports Shifu's model sets: `ModelConfig.json`, `ColumnConfig.json` and the `.nn` files."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.wire import Array, parsing
from nn.data.columns import as_number
from nn.data.encode.encoder import Encoder, Target
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, NUMBER
from nn.data.encode.kinds.base import EncodingStep
from nn.formats import MAX_MODEL_BYTES, encog
from nn.formats.shifu.columns import Column, default_inputs
from nn.formats.shifu.config import ModelConfig, to_properties
from nn.model.model import Model


class Imported(NamedTuple):
    model: Model
    properties: str
    """This is the text of the converted configuration."""
    notes: list[str]
    """Each note names something that did not carry over."""


class _Network(NamedTuple):
    path: str
    model: Model
    inputs: list[Column]


def read_model_set(storage: Storage, folder: str) -> Imported:
    folder = folder.rstrip("/")
    config_path, columns_path = f"{folder}/ModelConfig.json", f"{folder}/ColumnConfig.json"
    config_text = storage.read(config_path, MAX_MODEL_BYTES)
    columns_text = storage.read(columns_path, MAX_MODEL_BYTES)
    with parsing(f"Cannot import {config_path}"):
        config = ModelConfig(json.loads(config_text))
        _require_supported(config)
    with parsing(f"Cannot import {columns_path}"):
        columns = [Column(content) for content in json.loads(columns_text)]
        if len({column.name for column in columns}) < len(columns):
            raise ValueError("two columns have the same name.")
        labels = [column.name for column in columns if column.flag == "target"]
        if len(labels) != 1:
            raise ValueError(f"one column must have the columnFlag Target, but {len(labels)} do.")
    networks = [_read_network(storage, path, columns) for path in _network_paths(storage, folder)]
    read = {column for network in networks for column in network.inputs}
    inputs = [column for column in columns if column in read]
    with parsing(f"Cannot import {folder}"):
        model = _model(config, columns, inputs, labels[0], networks)
        settings = config.settings(columns, inputs, labels[0])
        notes = config.notes()
    return Imported(model, to_properties(settings, notes), notes)


def _require_supported(config: ModelConfig) -> None:
    if (algorithm := config.get("train.algorithm", "NN")).upper() != "NN":
        raise ValueError(f"its algorithm is {algorithm}, and only NN is supported.")
    if config.get("dataSet.segExpressionFile"):
        raise ValueError("segment expansion (segExpressionFile) is not supported.")
    method = config.get("train.multiClassifyMethod", "NATIVE")
    if method.upper() != "NATIVE" and len(config.classes()) > 2:
        raise ValueError(f"its multiClassifyMethod is {method}, and only NATIVE is supported.")


def _network_paths(storage: Storage, folder: str) -> list[str]:
    for place in (f"{folder}/models", folder):
        files = storage.children(place) if storage.status(place) else []
        if paths := [file.path for file in files if re.fullmatch(r"[^.].*\.nn", file.name)]:
            return sorted(paths, key=lambda path: (len(path), path))
    raise InputError(f"There is no .nn file in {folder}/models or in {folder}.")


def _read_network(storage: Storage, path: str, columns: Sequence[Column]) -> _Network:
    data = storage.read(path, MAX_MODEL_BYTES)
    with parsing(f"Cannot import {path}"):
        if not encog.is_encog(data):
            raise ValueError(
                "it is not Encog's text. Shifu's binary models (bmodels/) are not supported; "
                "use the files in models/."
            )
        model = encog.from_bytes(data)
        subset = re.search(rb"^SUBSETFEATURES=(\d.*)", data, re.MULTILINE)
        numbers = {int(number) for number in subset[1].split(b",")} if subset else None
        inputs = [c for c in columns if c.number in numbers] if numbers else default_inputs(columns)
        if len(inputs) != len(model.features):
            raise ValueError(
                f"it has {len(model.features)} inputs, but ColumnConfig.json gives it "
                f"{len(inputs)} columns. Were the variables selected again after training?"
            )
    return _Network(path, model, inputs)


def _model(
    config: ModelConfig,
    columns: Sequence[Column],
    inputs: Sequence[Column],
    label: str,
    networks: Sequence[_Network],
) -> Model:
    first, classes = networks[0].model, config.classes()
    task = "regression" if not classes else "binary" if len(classes) == 2 else "multiclass"
    target = Target(label, task, [spellings[0] for spellings in classes])
    outputs = first.program.operations[-1].width
    if outputs != target.outputs or len(classes) == 1:
        raise ValueError(f"the networks have {outputs} outputs, for {len(classes)} classes.")
    fields = [
        Field(column.name, "feature", NUMBER if column.is_number else CATEGORY) for column in inputs
    ]
    spellings = {text: texts[0] for texts in classes for text in texts}
    fields.append(Field(label, "label", CATEGORY if classes else NUMBER, spellings or None))
    if (weight := config.weight_column(columns)) and weight not in [f.name for f in fields]:
        fields.append(Field(weight, "weight", NUMBER))
    dialect = config.dialect(columns)
    # In scoring, Shifu takes whatever parses as a number for one.
    markers = [marker for marker in dialect["input.missing"] if as_number(marker) is None]
    return replace(
        first,
        encoder=Encoder([_step(config, column, markers) for column in inputs], [target]),
        weights=np.concatenate([_weights(network, networks[0], inputs) for network in networks]),
        fields=fields,
        columns=[column.name for column in columns],
        settings=dialect | {"input.missing": markers},
    )


def _step(config: ModelConfig, column: Column, markers: Sequence[str]) -> EncodingStep:
    with parsing(f"column {column.name!r}"):
        known = column.categories()
        marker = next((text for text in markers if text in known), None)
        if marker:
            config.note(
                f"Column {column.name!r} has the missing marker {marker!r} as a category. "
                "Its empty cells and other markers now score as that category does."
            )
        return config.normalisation.step(column, marker)


def _layers(model: Model) -> object:
    return model.graph.vertices, model.program.operations[-1].width


def _weights(network: _Network, first: _Network, inputs: Sequence[Column]) -> Array:
    """Returns a bag's weights for all the inputs, with 0 for those that it does not read."""
    if _layers(network.model) != _layers(first.model):
        raise ValueError(f"{network.path} and {first.path} differ in their layers.")
    _, own, *later = network.model.program.matrices(network.model.weights)
    widened = np.zeros((len(own), len(inputs) + 1))
    read = set(network.inputs)
    widened[:, [*(column in read for column in inputs), True]] = own
    return np.concatenate([matrix.ravel() for matrix in (*reversed(later), widened)])
