"""Our model file: a safetensors bundle. `docs/reference/formats.md` describes it."""

import hashlib
from typing import cast

import numpy as np

from guagua_py.codec import from_json, to_json
from guagua_py.errors import FormatError
from guagua_py.wire import pack, require_version, unpack
from nn.data.columns import Batch, one_cell
from nn.data.encode.encoder import Encoder
from nn.data.encode.field import Field
from nn.data.history.spec import History
from nn.model.graph import Graph
from nn.model.model import Model
from nn.model.scorer import Record

FORMAT = "guagua-nn model"
FORMAT_VERSION, _CALIBRATED_VERSION = 4, 3


def to_bytes(model: Model) -> bytes:
    least = _CALIBRATED_VERSION if model.calibration else 1
    preprocessing = to_json(Encoder, model.encoder)
    if not model.encoder.derived:
        del preprocessing["derived"]
    description = {
        "format": FORMAT,
        "version": max(model.file_version or FORMAT_VERSION, least),
        "graph": model.graph.to_json(),
        "preprocessing": preprocessing,
        "fields": [field.to_json() for field in model.fields],
        "columns": model.columns,
        "precision": model.precision,
        "settings": model.settings,
        "record": model.record,
    }
    description |= {"calibration": model.calibration} if model.calibration else {}
    description |= {"history": to_json(History, model.history)} if model.history else {}
    return pack(description, {"weights": model.weights})


def identity(model: Model) -> str:
    """Returns the SHA-256 of the model's file."""
    return hashlib.sha256(to_bytes(model)).hexdigest()


def from_bytes(data: bytes) -> Model:
    content, arrays = unpack(data)
    if content.get("format") != FORMAT:
        raise FormatError("it is not a model file.")
    require_version(content["version"], FORMAT_VERSION)
    weights = arrays["weights"]
    if weights.dtype != np.float64 or not np.isfinite(weights).all():
        raise FormatError("its weights must be finite float64 numbers.")
    if content["precision"] not in ("float32", "float64"):
        raise FormatError(f"its precision is {content['precision']!r}.")
    fields = [Field.from_json(field) for field in content["fields"]]
    model = Model(
        Graph.from_json(content["graph"]),
        from_json(Encoder, content["preprocessing"]),
        weights,
        fields,
        [str(name) for name in content["columns"]],
        content["precision"],
        {**content["settings"]},
        cast(Record, {**content["record"]}),
        [float(factor) for factor in content.get("calibration", ())],
        content["version"],
        from_json(History | None, content.get("history")),
    )
    # Scoring a row of missing cells shows now whether the parts fit together.
    model.score(Batch(1, {f.name: one_cell(f.kind.missing, model.precision) for f in fields}))
    return model
