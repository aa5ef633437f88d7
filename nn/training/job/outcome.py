"""The model that a committed step amounts to."""

import math
from importlib.metadata import version
from typing import cast

import numpy as np

from guagua_py.api import Step
from guagua_py.codec import to_json
from guagua_py.wire import Array, Json
from nn.model.compiler import with_signs
from nn.model.model import Model
from nn.model.scorer import Record
from nn.params import NNParams
from nn.training.job.state import Candidate, MasterState
from nn.training.job.validation_sums import Found, score_distribution
from nn.training.spec.draws import HoldOut
from nn.training.spec.inputs import Inputs
from nn.training.spec.options import TrainingOptions
from nn.training.spec.training_spec import TrainingSpec

_MAX_LISTED_FILES = 1000
_BY_CHANCE = 2.5  # The best of many useless models seldom gains more in log likelihood.


def is_no_better(
    spec: TrainingSpec, options: TrainingOptions, best: Candidate, found: Found
) -> bool:
    """Tells whether the base rate should be saved in place of the best weights."""
    if options.stop.metric != "loss" and (found.figures.get("auc") or 0) > 0.5:
        return False
    gain = float(found.base_loss - best.rank[1])
    if not spec.timeline:
        return best.iteration == 1 and gain <= 0 and not options.given.iterations
    if best.iteration == 1 and "parent" not in spec.lineage:  # These weights are random.
        return math.isfinite(gain)
    spread = 1 if spec.encoder.targets[0].classes else 2 * found.base_loss
    margin = _BY_CHANCE * spread / max(found.figures.get("rows", 0), 1)
    return bool(gain <= margin) and not found.skill > _BY_CHANCE


def _base_rate_weights(spec: TrainingSpec) -> Array:
    """Returns weights under which the output's biases alone give the base rate."""
    program, rate = spec.program, np.array(spec.base_rate)
    weights, activation = np.zeros(program.weight_count), program.layer(program.heads[0]).activation
    if activation == "exp":
        rate = np.log(rate.clip(1e-12))
    elif activation != "linear":
        rate = rate.clip(1e-12, 1 - 1e-12)
        rate = np.log(rate if activation == "softmax" else rate / (1 - rate))
    program.matrices(weights)[program.heads[0].place][:, -1] = rate
    return np.tile(weights, spec.bags)


def model_so_far(settings: Json, inputs: Inputs, last: Step[NNParams]) -> Model:
    """Returns the best model yet. Timing aside, nothing in it differs between equal jobs."""
    state, spec = MasterState.from_step(last), TrainingSpec.from_constants(last.constants)
    inputs = inputs.with_history(spec.history)
    files, table = inputs.sources["train"].files, inputs.table
    record: Record = {
        "rows": {part: sum(counts) for part, counts in spec.rows.items()},
        "files": [[file.full_name, file.size] for file in files[:_MAX_LISTED_FILES]],
        "recipe": vars(spec.hyper),
        "distributions": spec.distributions,
        "release": version("guagua-py"),
        "best_iteration": last.figures.get("best_iteration"),
        "best": last.figures.get("best"),
        "history": state.history.to_json(),
        "event_time": spec.timeline.column if spec.timeline else None,
        "validation": last.figures.get("validation", {}),
    }
    record.update(cast(Record, spec.lineage))
    if spec.base_rate:
        first = spec.encoder.targets[0]
        record["base_rate"] = [rate * first.std + first.mean for rate in spec.base_rate]
    if spec.hold_out:
        record["hold_out"] = to_json(HoldOut, spec.hold_out)
    if spec.timeline:
        record["last_event"] = spec.timeline.last
    if is_base_rate := last.figures.get("is_base_rate"):
        record["is_base_rate"] = True
    elif state.best and state.best.scores is not None:
        rows = record["validation"].get(
            "rows", sum(spec.rows["train"]) * settings["validation.rate"]
        )
        record["scores"] = score_distribution(state.best.scores, rows)
    if inputs.snapshots:
        record["snapshots"] = {part: vars(one) for part, one in inputs.snapshots.items()}
    if "timing" in last.figures:
        record["timing"] = last.figures["timing"]
    weights = (state.best.weights if state.best else state.averaged_weights).astype(np.float64)
    weights = with_signs(weights, spec.program.signs)  # An average may be a rounding past 0.
    weights = _base_rate_weights(spec) if is_base_rate else weights
    if spec.monotone:
        record["monotone"] = spec.monotone
    settings = {name: value for name, value in settings.items() if name != "worker.number"}
    settings["input.time.format"] = table.dialect.time_format
    settings["input.missing"] = table.dialect.missing
    return Model(
        spec.graph,
        spec.encoder,
        weights,
        [field for field in table.fields if field.role not in ("time", "known")],
        table.names,
        table.precision,
        settings,
        record,
        history=inputs.history,
    )
