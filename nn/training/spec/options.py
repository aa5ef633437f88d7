"""Gives a job's settings as typed values, with the defaults that follow from other settings."""

from dataclasses import dataclass
from typing import Annotated, Any

from guagua_py.config import Settings
from nn.data.encode.kinds.base import EncodingOptions
from nn.data.history.choice import HistoryOptions
from nn.data.profile.levels import MAX_CATEGORIES
from nn.data.read.options import InputOptions
from nn.formats import encog
from nn.training.descent import OPTIMIZERS, DescentOptions


@dataclass(frozen=True)
class NetworkOptions:
    hidden: Annotated[list[int] | None, "nn.hidden.nodes"]
    loss: Annotated[str | None, "nn.loss"]
    output_activation: Annotated[str | None, "nn.output.activation"]
    inputs: Annotated[int | None, "nn.input.nodes"]
    outputs: Annotated[int | None, "nn.output.nodes"]
    monotone: Annotated[list[str], "nn.monotone"]
    graph: Annotated[str | None, "nn.graph"]
    initial_model: Annotated[str | None, "nn.init.model"]

    @property
    def layers(self) -> list[int] | None:
        """A size of 0 stands for no layer."""
        return None if self.hidden is None else [size for size in self.hidden if size]


@dataclass(frozen=True)
class RowOptions:
    """Which rows train, which validate, and how much each weighs."""

    paths: Annotated[list[str], "input.dir"]
    validation_paths: Annotated[list[str] | None, "validation.dir"]
    validation_where: Annotated[str | None, "validation.where"]
    validation_rate: Annotated[float, "validation.rate"]
    negative_rate: Annotated[float, "nn.negative.sample.rate"]
    class_weights: Annotated[list[str], "nn.class.weights"]

    @property
    def held_out_rate(self) -> float:
        return 0.0 if self.validation_paths or self.validation_where else self.validation_rate


@dataclass(frozen=True)
class EventOptions:
    time: Annotated[str | None, "input.event.time"]
    known: Annotated[str | None, "input.label.known"]
    are_labels_complete: Annotated[bool, "input.label.complete"]

    @property
    def is_off(self) -> bool:
        return (self.time or "").lower() == "none"


@dataclass(frozen=True)
class GivenHyperparameters:
    """The data decides each of these that is None."""

    iterations: Annotated[int | None, "iteration.count"]
    passes: Annotated[float | None, "nn.passes"]
    shards: Annotated[int | None, "nn.lanes"]
    round_steps: Annotated[int | None, "nn.averaging.steps"]
    outer_momentum: Annotated[float | None, "nn.averaging.outer.momentum"]
    activation: Annotated[str | None, "nn.activation"]
    algorithm: Annotated[str | None, "nn.algorithm"]
    rate_schedule: Annotated[str | None, "nn.rate.schedule"]
    batch_size: Annotated[int | None, "nn.batch.size"]
    learning_rate: Annotated[float | None, "nn.learning.rate"]
    dropout: Annotated[float | None, "nn.dropout"]
    l1: Annotated[float | None, "nn.l1"]
    bags: Annotated[int | None, "nn.bags"]
    average: Annotated[float | None, "nn.average"]
    validation_interval: Annotated[int | None, "validation.interval"]
    patience: Annotated[int | None, "stop.patience"]


@dataclass(frozen=True)
class StopOptions:
    metric: Annotated[str, "stop.metric"]
    review_rate: Annotated[float, "stop.review.rate"]
    time_limit: Annotated[float, "stop.time.limit"]
    convergence_interval: Annotated[int, "stop.convergence.interval"]


@dataclass(frozen=True)
class TrainingOptions:
    network: NetworkOptions
    rows: RowOptions
    events: EventOptions
    history: HistoryOptions
    input: InputOptions
    given: GivenHyperparameters
    descent: DescentOptions
    stop: StopOptions
    output: Annotated[str | None, "nn.output"]
    seed: Annotated[int, "nn.seed"]
    workers: Annotated[int, "worker.number"]
    threads: Annotated[int | None, "nn.threads"]
    launcher: Annotated[str, "launcher"]
    wire_precision: Annotated[str, "nn.wire.precision"]

    @property
    def encoding(self) -> EncodingOptions:
        return self.input.fitting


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
