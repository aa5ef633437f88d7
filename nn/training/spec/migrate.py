"""Brings what an earlier release stored of a job to today's form."""

from guagua_py.config import Settings
from guagua_py.wire import Json, require_version

PLAN_VERSION = 3
_DEFAULTS_OF_VERSION_1 = {
    "encode.categories": "onehot",
    "encode.max.levels": 500,
    "nn.averaging.outer.momentum": 0.0,
    "nn.averaging.steps": 16,
    "nn.hidden.nodes": [128, 128],
    "nn.strategy": "gradient_sum",
}
_DEFAULTS_OF_VERSION_2 = {
    "nn.activation": "relu",
    "nn.algorithm": "adamw",
    "nn.momentum": 0.9,
    "nn.rate.schedule": "constant",
}


def inputs(details: Json) -> Json:
    """Returns the `Inputs` in a plan's details."""
    require_version(details.get("version", 1), PLAN_VERSION)
    tables = {part: dict(table) for part, table in details["tables"].items()}
    for table in tables.values():
        if "is_parquet" in table:
            table["format"] = "parquet" if table.pop("is_parquet") else "text"
    return {name: one for name, one in details.items() if name != "version"} | {"tables": tables}


def spec(constants: Json) -> Json:
    """Returns the `TrainingSpec` in a job's constants."""
    if "recipe" not in constants:
        return constants
    content = dict(constants)
    content["hyper"] = content.pop("recipe")
    if "fold_sums" in content:
        content["fold_sums"] = {"stored": content["fold_sums"], "in_time": "timeline" in content}
    return content


def is_earlier_profile(notes: Json) -> bool:
    """Such a profile lacks some of today's figures, so the rows must be profiled again."""
    return "statistics" in notes


def kept_defaults(settings: Settings, stored: Json, details: Json) -> Json:
    """Returns the defaults that the job began with, of those keys which are still unset."""
    earlier = {1: _DEFAULTS_OF_VERSION_1 | _DEFAULTS_OF_VERSION_2, 2: _DEFAULTS_OF_VERSION_2}
    return {
        name: value
        for name, value in earlier.get(details.get("version", 1), {}).items()
        if not settings.is_given(name) and stored.get(name) == value != settings[name]
    }
