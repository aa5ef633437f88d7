"""The model that a committed step amounts to."""

from importlib.metadata import version

import numpy as np

from guagua_py.api import Step
from guagua_py.wire import Json
from nn.model.model import Model
from nn.model.monotone import with_signs
from nn.params import NNParams
from nn.training.job.state import MasterState
from nn.training.job.validation import score_distribution
from nn.training.spec.inputs import Inputs
from nn.training.spec.training_spec import TrainingSpec

_MAX_LISTED_FILES = 1000


def model_so_far(settings: Json, inputs: Inputs, last: Step[NNParams]) -> Model:
    """Returns the best model yet. Timing aside, nothing in it differs between equal jobs."""
    state, spec = MasterState.from_step(last), TrainingSpec.from_json(last.constants)
    files, table = inputs.sources["train"].files, inputs.table
    record = {
        "rows": {part: sum(counts) for part, counts in spec.rows.items()},
        "files": [[file.full_name, file.size] for file in files[:_MAX_LISTED_FILES]],
        "recipe": vars(spec.hyper),
        "distributions": spec.distributions,
        "release": version("guagua-py"),
        "best_iteration": last.figures.get("best_iteration"),
        "best": last.figures.get("best"),
        "history": state.history.to_json(),
        **spec.lineage,
    }
    if state.best and state.best.scores is not None:
        held_out = sum(spec.rows["train"]) * settings["validation.rate"]
        rows = sum(spec.rows.get("validation", ())) or held_out
        record["scores"] = score_distribution(state.best.scores, rows)
    if inputs.snapshots:
        record["snapshots"] = {part: vars(one) for part, one in inputs.snapshots.items()}
    if "timing" in last.figures:
        record["timing"] = last.figures["timing"]
    weights = (state.best.weights if state.best else state.averaged_weights).astype(np.float64)
    weights = with_signs(weights, spec.program.signs)  # An average may be a rounding past 0.
    if spec.monotone:
        record["monotone"] = spec.monotone
    settings = {name: value for name, value in settings.items() if name != "worker.number"}
    return Model(
        spec.graph,
        spec.encoder,
        weights,
        table.fields,
        table.names,
        table.precision,
        settings,
        record,
    )
