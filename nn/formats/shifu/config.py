"""Turns ModelConfig.json into our settings, with a note for whatever does not carry over."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import javaproperties

from guagua_py.config import entries_from
from guagua_py.storage.paths import has_scheme
from guagua_py.wire import Json
from nn.data.columns import as_number, spell
from nn.data.read.options import DIALECT_KEYS
from nn.formats.shifu.columns import Column, Normalisation

_CHOICES = {
    "Propagation": {name.lower(): name for name in "BQMR"}
    | {name: name for name in ("adam", "adagrad", "rmsprop", "momentum", "nesterov")},
    "Loss": {"squared": "squared", "log": "logistic", "absolute": "absolute"},
    "ActivationFunc": {"leakyrelu": "leaky_relu"}
    | {name: name for name in ("sigmoid", "tanh", "linear", "relu", "swish")},
}
# These need no note: they only describe the model set, or ColumnConfig.json holds their effect.
_COVERED = (
    "basic.name",
    "basic.author",
    "basic.description",
    "basic.version",
    "dataSet.metaColumnNameFile",
    "dataSet.categoricalColumnNameFile",
    "dataSet.headerDelimiter",
    "dataSet.targetColumnName",
    "train.algorithm",
    "train.multiClassifyMethod",
)
# At these values, as when they are empty, off or 0, the settings have no effect.
_NO_EFFECT = {
    "sampleRate": 1,
    "baggingSampleRate": 1,
    "upSampleWeight": 1,
    "epochsPerIteration": 1,
    "numKFold": -1,
    "baggingSampleSeed": -1,
    "runMode": "local",
}
_ADVICE = {
    "basic.runMode": "see guagua.launcher",
    "dataSet.filterExpressions": "filter the rows beforehand",
    "dataSet.validationFilterExpressions": "filter the rows beforehand",
    "dataSet.weightColumnName": "guagua.input.weight takes a column, not an expression",
    "dataSet.dataDelimiter": "guagua.input.delimiter takes one character",
    "stats.binningMethod": "bins are quantiles of all rows",
    "train.params.RegularizedConstant": "see guagua.nn.l1 and guagua.nn.l2",
    "train.params.MiniBatchs": "see guagua.nn.batch.size",
    "train.params.LearningDecay": "see guagua.nn.rate.schedule",
    "train.upSampleWeight": "see guagua.nn.class.weights",
    "train.isContinuous": "see guagua.nn.init.model",
    "train.workerThreadCount": "see guagua.nn.threads",
    "varSelect": "no variables are selected; the network's columns are kept",
    "evals": "use `guagua-nn evaluate`; scores are the mean of the bags, without the factor 1000",
}


class ModelConfig:
    """Remembers which settings were taken, so that the rest can be listed."""

    def __init__(self, content: Json) -> None:
        self._given = dict(_flattened(content))
        self._left = {path: v for path, v in self._given.items() if path not in _COVERED}
        self._notes: list[str] = []
        cutoff = self.take("normalize.stdDevCutOff", 6.0)
        self.normalisation = Normalisation(
            self.take("normalize.normType", "ZSCALE"),
            float(cutoff) if math.isfinite(float(cutoff)) else 4.0,
        )

    def get(self, path: str, default: Any = None) -> Any:
        value = self._given.get(path)
        return default if value is None else value

    def take(self, path: str, default: Any = None) -> Any:
        self._left.pop(path, None)
        return self.get(path, default)

    def note(self, text: str) -> None:
        self._notes.append(text)

    def notes(self) -> list[str]:
        notes = list(self._notes)
        for path, value in self._left.items():
            if value and _folded(value) != _NO_EFFECT.get(path.rpartition(".")[2]):
                shown = "" if isinstance(value, dict) or path == "evals" else f"={_shown(value)}"
                notes.append(f"{path}{shown}: {_ADVICE.get(path, 'no setting does this')}.")
        return [note if note.isprintable() else ascii(note) for note in notes]

    def classes(self) -> list[list[str]]:
        """Returns each class's spellings, with the positive class last. Regression has none."""
        positive, negative = (
            [[spell(text) for text in str(tag).split("|") if text.strip()] for tag in tags]
            for tags in (self.take("dataSet.posTags", []), self.take("dataSet.negTags", []))
        )
        if positive and negative:
            return [[text for tag in tags for text in tag] for tags in (negative, positive)]
        tags = positive or negative
        return tags[::-1] if len(tags) == 2 else tags  # Shifu's one output is for the first.

    def dialect(self, columns: Sequence[Column]) -> Json:
        kinds = {key.name: key.kind for key in DIALECT_KEYS}
        markers = self.take("dataSet.missingOrInvalidValues", ["?"])
        # Without a header file, Shifu names the columns by the first line, or numbers them.
        is_numbered = all(column.name == str(column.number) for column in columns)
        settings = {
            "input.header": not self.take("dataSet.headerPath", "").strip() and not is_numbered,
            "input.quote": "none",
            "input.missing": [str(marker).strip() for marker in markers if str(marker).strip()],
        }
        try:
            delimiter = kinds["input.delimiter"].parse(self.get("dataSet.dataDelimiter") or "|")
        except ValueError:
            return settings
        self.take("dataSet.dataDelimiter")
        return {"input.delimiter": delimiter} | settings

    def weight_column(self, columns: Sequence[Column]) -> str | None:
        name = self.get("dataSet.weightColumnName")
        return self.take("dataSet.weightColumnName") if name in [c.name for c in columns] else None

    def settings(self, columns: Sequence[Column], inputs: Sequence[Column], label: str) -> Json:
        """Returns the settings that train a model like Shifu's."""
        weight, classes = self.weight_column(columns), self.classes()
        used = {label, weight, *(column.name for column in inputs)}
        settings = {
            "input.dir": self._path("dataSet.dataPath"),
            "validation.dir": self._path("dataSet.validationDataPath"),
            "validation.rate": self.take("train.validSetRate", 0.2),
            **self.dialect(columns),
            "input.columns": [column.name for column in columns],
            "input.label": label,
            "input.classes": ["|".join(spellings) for spellings in classes],
            "input.weight": weight,
            "input.categorical": [column.name for column in inputs if not column.is_number],
            "input.ignore": [column.name for column in columns if column.name not in used],
            "nn.task": None if classes else "regression",
            **self._encoding(inputs, len(classes) == 2),
            **self._training(),
            "nn.output": f"out/{self.get('basic.name') or 'model'}.safetensors",
        }
        lists = [value for value in settings.values() if isinstance(value, list)]
        if odd := [text for items in lists for text in items if "," in str(text)]:
            self.note(f"{odd[0]!r} holds a comma, which a list of settings cannot. Rename it.")
        return {name: value for name, value in settings.items() if value not in (None, [])}

    def _path(self, key: str) -> str | None:
        path, source = self.take(key) or None, self.take("dataSet.source", "LOCAL").upper()
        if path and source == "HDFS" and not has_scheme(path):
            if not path.startswith("/"):
                self.note(f"{key} is relative to an HDFS home folder. Put that before it.")
            return f"hdfs:///{path.lstrip('/')}"
        return path

    def _encoding(self, inputs: Sequence[Column], is_binary: bool) -> Json:
        numbers, _ = self.normalisation.methods
        settings = {
            "encode.numbers": "woe" if "woe" in numbers and is_binary else "zscore",
            "encode.categories": "woe" if is_binary else "onehot",
            "encode.clip": self.normalisation.cutoff,
        }
        if settings["encode.numbers"] == "woe":
            settings["encode.bins"] = self.take("stats.maxNumBin", 10)
        is_plain = all(column.is_number for column in inputs) and numbers == "zscore"
        if is_plain:
            self._left = {k: v for k, v in self._left.items() if not k.startswith("stats.")}
        else:
            self.note(
                f"normalize.normType={self.normalisation.name}: the imported model has it, but "
                f"new training fits our own {settings['encode.numbers']} for numbers and "
                f"{settings['encode.categories']} for categories."
            )
        return settings

    def _training(self) -> Json:
        settings = {
            "nn.activation": self._choice("ActivationFunc"),
            "nn.loss": self._choice("Loss") or "squared",
            "nn.algorithm": self._choice("Propagation"),
            "nn.learning.rate": self._number("LearningRate"),
            "nn.momentum": self._number("Momentum"),
            "nn.dropout": self._number("DropoutRate"),
            "nn.batch.size": 0,
            "nn.bags": self.take("train.baggingNum"),
            "iteration.count": int(self.take("train.numTrainEpochs", 100)) + 1,
        }
        sizes = self.get("train.params.NumHiddenNodes")
        if not isinstance(sizes, list) or not all(isinstance(size, int) for size in sizes):
            return settings
        self.take("train.params.NumHiddenNodes")
        depth = self._number("NumHiddenLayers")
        return {"nn.hidden.nodes": sizes[: None if depth is None else int(depth)] or [0]} | settings

    def _number(self, name: str) -> float | None:
        """Takes a parameter that is a number. A list asks for a grid search, so it is left."""
        path = f"train.params.{name}"
        return None if as_number(str(self.get(path))) is None else float(self.take(path))

    def _choice(self, name: str) -> str | None:
        """Takes a parameter that we have a name for. A list counts if its entries are alike."""
        path = f"train.params.{name}"
        given = self.get(path)
        names = {str(one).lower() for one in (given if isinstance(given, list) else [given])}
        ours = _CHOICES[name].get(names.pop()) if len(names) == 1 else None
        if ours:
            self.take(path)
        return ours


def to_properties(settings: Json, notes: Sequence[str]) -> str:
    lines = ["# Converted from Shifu's ModelConfig.json and ColumnConfig.json."]
    spelt = {name: _shown(v) if isinstance(v, bool) else v for name, v in settings.items()}
    for entry in entries_from(spelt):
        lines.append(javaproperties.join_key_value(entry.key, entry.text, ensure_ascii=False))
    lines += ["", "# Not carried over:", *(f"# - {note}" for note in notes)] if notes else []
    return "\n".join(lines) + "\n"


def _flattened(content: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict) and key != "varSelect":
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _folded(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)[:200]
