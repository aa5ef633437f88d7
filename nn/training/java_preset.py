"""Gives `guagua.nn.preset=guagua` the network, numbers and bytes of Java Guagua's example.

Java's messages have no trailer, so they carry no profile, grid or validation request. The settings
alone decide the network, and every worker validates the weights in every iteration.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.wire import Array, Json, parsing
from nn.data.encode.encoder import Target
from nn.data.encode.labels import class_target
from nn.formats.encog import plain_model
from nn.model.compiler import draw_encog_weights
from nn.model.model import Model
from nn.params import NNParams
from nn.training.job.context import Preset
from nn.training.job.messages import Report, RoundTask, ValidationAnswer, ValidationRequest, mean
from nn.training.job.state import MasterState, Validation
from nn.training.job.strategy import Contribution
from nn.training.job.validator import Validator
from nn.training.spec.hyperparameters import Schedule, choose_hyperparameters
from nn.training.spec.inputs import Inputs
from nn.training.spec.network import adopted_encoder, choose_graph, plain_encoder
from nn.training.spec.options import NetworkOptions, TrainingOptions
from nn.training.spec.preparation import Prepared
from nn.training.spec.training_spec import TrainingSpec, require_consistent

_INPUTS, _HIDDEN, _ACTIVATION, _FLAT_SPOT = 100, [2], "sigmoid", 0.1
# These need more than Java's messages can carry, so they cannot be changed.
_FIXED: Json = {
    "encode.numbers": "none",
    "encode.categories": "onehot",
    "history.entities": [],
    "input.categorical": [],
    "input.event.time": "none",
    "input.label.known": None,
    "input.missing.labels": "error",
    "input.text": [],
    "input.times": [],
    "nn.average": 0.0,
    "nn.batch.size": 0,
    "nn.class.weights": [],
    "nn.monotone": [],
    "nn.strategy": "gradient_sum",
    "nn.wire.precision": "float64",
    "stop.metric": "loss",
}
_DEFAULTS = {
    "encode.categories": _FIXED["encode.categories"],
    "encode.numbers": _FIXED["encode.numbers"],
    "input.event.time": _FIXED["input.event.time"],
    "iteration.count": 50,
    "nn.activation": _ACTIVATION,
    "nn.algorithm": "Q",
    "nn.batch.size": _FIXED["nn.batch.size"],
    "nn.hidden.nodes": _HIDDEN,
    "nn.learning.rate": 0.1,
    "nn.loss": "squared",
    "nn.output.activation": _ACTIVATION,
    "nn.strategy": _FIXED["nn.strategy"],
    "stop.patience": 0,
    "transport": "zookeeper",
}


def _java_spec(options: TrainingOptions, inputs: Inputs, start: Model | None) -> TrainingSpec:
    targets: Sequence[Target] = [
        class_target(field.name, 0, field.class_names, options.encoding)
        if field.classes
        else Target(field.name, "regression")
        for field in inputs.table.having("label")
    ]
    encoder = plain_encoder(inputs.table, targets)
    if start:  # An Encog file does not say what its outputs mean.
        targets = start.encoder.targets if start.settings else targets
        encoder = adopted_encoder(start, targets, inputs.table, options.network.initial_model)
    hyper = choose_hyperparameters(options, rows=0, schedule=Schedule())
    hyper = replace(hyper, bags=len(start.bags) if start else options.given.bags or 1)
    spec = TrainingSpec(
        encoder=encoder,
        graph=choose_graph(options, encoder, hyper, start, inputs.graph),
        flat_spot=_FLAT_SPOT,
        bags=hyper.bags,
        hyper=hyper,
        rows={},
        training_share=1 - options.rows.held_out_rate,
        class_weights=[1.0] * len(encoder.targets[0].classes),
        distributions={},
    )
    require_consistent(options, spec)
    return spec


class JavaValidator(Validator):
    def request(self, *_: object, **__: object) -> None:
        """Java's workers validate unasked."""

    def take(
        self,
        iteration: int,
        task: RoundTask,
        reports: list[Report],
        state: MasterState,
        figures: Json,
    ) -> bool:
        (answer,) = (report.validation for report in reports if report.validation)
        loss = figures["test_error"] = mean(*answer.sums[0])
        state.history = state.history.extended([iteration, figures["train_error"], loss])
        # Java keeps the last weights, and so do we unless there is a patience.
        if not (loss and self.spec.hyper.patience and len(answer.workers) == self.options.workers):
            return False
        validation = Validation(iteration - 1, np.empty(0, np.int64), np.array([loss, 1]))
        self.compare(state.weights, validation, state, figures)
        return True


class JavaPreset(Preset):
    precision = "float64"
    usual_features = _INPUTS
    has_grid = False
    validator = JavaValidator
    draw_weights = staticmethod(draw_encog_weights)

    def configure(self, settings: Settings) -> Settings:
        defaults = dict(_DEFAULTS)
        if "regression" not in settings["nn.task"]:
            count = max(2, settings["nn.output.nodes"] or 1)
            defaults["input.classes"] = [str(number) for number in range(count)]
        settings = settings.with_defaults(defaults)
        for name, value in _FIXED.items():
            if settings[name] not in (value, None):
                raise InputError(f"guagua.{name} cannot be changed under guagua.nn.preset=guagua.")
        return settings

    def prepare(self, options: TrainingOptions, inputs: Inputs, start: Model | None) -> Prepared:
        return Prepared(_java_spec(options, inputs, start))

    def read_task(self, last: NNParams, iteration: int, worker: int) -> RoundTask:
        return RoundTask(last.weights, {}, None, ValidationRequest(iteration - 1, [worker]))

    def as_sent(self, result: NNParams) -> NNParams:
        return replace(result, notes={}, arrays={})

    def read_report(self, result: NNParams, weights: Array) -> Report:
        """Gives each worker's errors the weight 1, since Java takes their plain mean."""
        if result.gradients.size != weights.size:
            raise InputError(
                f"A worker sent {result.gradients.size} gradients for {weights.size} weights. "
                "Give every role the same settings."
            )
        answer = ValidationAnswer(0, [0], np.array([[result.test_error, 1]]))
        return Report(
            [0], result.gradients, {}, result.train_size, result.train_error, 1, 0, answer
        )

    def contribution(self, report: Report, bags: int) -> Contribution:
        return Contribution(report.vector, {}, report.rows, len(report.workers))


def model_of_java_master(weights: Array, network: NetworkOptions) -> Model:
    """Builds the model from the settings, since a Java master does not describe its network."""
    hidden = network.hidden or _HIDDEN
    sizes = [network.inputs or _INPUTS, *hidden, network.outputs or 1]
    remedy = "Give the Java job's guagua.nn.input.nodes, .hidden.nodes and .output.nodes with -D"
    with parsing(remedy):
        model = plain_model(sizes, [(_ACTIVATION, ())] * (len(sizes) - 1), weights)
        if len(model.bags) > 1:
            raise ValueError(f"the job has {model.weights.size} weights")
    return model
