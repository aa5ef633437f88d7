"""Brings the stored plan of a job that an earlier release began to today's form."""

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


def plan(details: Json) -> Json:
    if "version" in details:
        require_version(details["version"], PLAN_VERSION)
        return details
    tables = {part: dict(table) for part, table in details["tables"].items()}
    for table in tables.values():
        if "is_parquet" in table:
            table["format"] = "parquet" if table.pop("is_parquet") else "text"
    return details | {"tables": tables, "events": [], "listed_history": []}


def kept_defaults(settings: Settings, stored: Json, details: Json) -> Json:
    """Returns the defaults that the job began with, of those keys which are still unset."""
    earlier = {1: _DEFAULTS_OF_VERSION_1 | _DEFAULTS_OF_VERSION_2, 2: _DEFAULTS_OF_VERSION_2}
    return {
        name: value
        for name, value in earlier.get(details.get("version", 1), {}).items()
        if not settings.is_given(name) and stored.get(name) == value != settings[name]
    }
