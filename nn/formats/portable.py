"""What the ONNX and PMML exports share: their origin, their names, and a category's spellings."""

import re
from collections.abc import Collection

from nn.data.cells import CellRules
from nn.data.encode.encoder import Target
from nn.data.encode.kinds.category import Levels
from nn.data.spellings import BOOLEANS, plain_spelling
from nn.formats.model_file import identity
from nn.model.model import Model


def origin(model: Model) -> dict[str, str]:
    """Returns what ties an export to its model file, and that to its rows and its parent."""
    facts = {
        "model_sha256": identity(model),
        "parent_sha256": model.record.get("parent"),
        "data_fingerprint": model.record.get("fingerprints", {}).get("train"),
    }
    return {f"guagua.{name}": str(value) for name, value in facts.items() if value}


def free_name(name: str, taken: Collection[str]) -> str:
    """Adds underscores until the name is free, since outputs share the columns' namespace."""
    while name in taken:
        name += "_"
    return name


def output_name(model: Model, stem: str, target: Target, label: str = "") -> str:
    """Names an output as the `predict` command names its column."""
    parts = [stem, target.column if len(model.encoder.targets) > 1 else "", label]
    return free_name("_".join(filter(None, parts)), {field.name for field in model.fields})


def private_prefix(model: Model) -> str:
    """Returns a prefix for inner names, with which no column's or output's name starts."""
    prefix = "nn_"
    while any(field.name.startswith(prefix) for field in model.fields):
        prefix += "_"
    return prefix


def lookup_table(step: Levels, markers: CellRules) -> tuple[dict[str, float], float]:
    """Returns the step's value for each trimmed text, and for all others.

    Neither format can fold letter case or parse a value as Python does, so the usual spellings
    are listed.
    """
    known = [*step.levels, *sorted(markers.texts)]
    plain = [plain_spelling(level) for level in step.levels]
    words = [word for word, digit in BOOLEANS.items() if str(digit) in plain]
    cents = [f"{text}0" for text in plain if re.fullmatch(r"-?\d+\.\d", text)]
    texts = [
        spelling
        for text in (*known, *plain, *words, *cents)
        for spelling in (text, text.lower(), text.upper(), text.title(), text.capitalize())
    ]
    texts += [f"{text}.0" for text in texts if text.removeprefix("-").isdecimal()]
    other = step.apply_one(" ")  # Levels are trimmed, so this is none of them.
    return {text: step.apply_one(markers.level(text)) for text in dict.fromkeys(texts)}, other
