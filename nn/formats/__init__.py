"""Model files: our own, and those of other tools."""

from collections.abc import Mapping
from typing import Any

from guagua_py.config import Settings, entries_from
from guagua_py.keys import FRAMEWORK_KEYS
from guagua_py.storage import Storage
from guagua_py.wire import parsing
from nn.formats import encog, model_file
from nn.model.model import Model

MAX_MODEL_BYTES = 1 << 30


def load_model(path: Any, settings: Mapping[str, Any] = {}) -> Model:
    """Loads our model file or an Encog file, from disk or HDFS. `settings` may set `hdfs.` keys."""
    return read_model(_storage(settings), str(path))


def save_model(model: Model, path: Any, settings: Mapping[str, Any] = {}) -> None:
    _storage(settings).replace(str(path), model_bytes(model, str(path)))


def _storage(settings: Mapping[str, Any]) -> Storage:
    return Storage(Settings(FRAMEWORK_KEYS, entries_from(settings)))


def read_model(storage: Storage, path: str) -> Model:
    data = storage.read(path, MAX_MODEL_BYTES)
    with parsing(f"Cannot load the model {path}"):
        return (encog if encog.is_encog(data) else model_file).from_bytes(data)


def model_bytes(model: Model, path: str) -> bytes:
    """Returns the model in the format that the path's suffix asks for."""
    return (encog if encog.has_suffix(path) else model_file).to_bytes(model)
