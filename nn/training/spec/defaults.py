"""Sets the defaults that follow from other settings. What the user gave always wins."""

from typing import Any

from guagua_py.config import Settings
from nn.data.profile.levels import MAX_CATEGORIES
from nn.formats import encog
from nn.training.optim.optimizers import OPTIMIZERS


def output_defaults(settings: Settings) -> dict[str, Any]:
    """Returns the defaults that keep a model within what its file's format can hold."""
    if not encog.has_suffix(settings["nn.output"] or ""):
        return {}
    return {"encode.numbers": "zscore", "encode.clip": 0.0, "nn.bags": 1, "nn.activation": "relu"}


def with_implied_defaults(settings: Settings) -> Settings:
    defaults = output_defaults(settings)
    if settings["statistics.log"] or settings["statistics.trace"]:
        defaults["statistics.enable"] = True
    if (algorithm := settings["nn.algorithm"]) and OPTIMIZERS[algorithm].takes_sums:
        defaults["nn.batch.size"] = 0
    if settings["nn.monotone"]:  # Swish falls before it rises.
        defaults["nn.activation"] = "relu"
    if settings["nn.graph"] or settings["encode.numbers"] == "none":
        defaults["encode.categories"] = "onehot"
    if settings["encode.categories"] == "embedding":
        defaults["encode.max.levels"] = MAX_CATEGORIES
    for key, loss in (("nn.tweedie.power", "tweedie"), ("nn.quantiles", "quantile")):
        if settings.is_given(key):
            defaults["nn.loss"] = loss
    if settings["nn.device"] == "cuda":  # One card runs all lanes at once.
        defaults["worker.number"] = 1
    settings = settings.with_defaults(defaults)
    # A full batch is one sum over all rows, and lanes cannot leave stragglers out.
    if settings["nn.batch.size"] == 0 or settings["min.workers.ratio"] < 1:
        return settings.with_defaults({"nn.strategy": "gradient_sum"})
    return settings
