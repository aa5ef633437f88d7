"""Moves a model's scores to the base rate of recent rows, by one factor on all their odds."""

from dataclasses import replace

import numpy as np

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.wire import Json
from nn.data.read.reader import no_good_rows
from nn.evaluation.evaluation import Measure, Sides
from nn.evaluation.outcomes import Outcomes
from nn.evaluation.predictions import require_output
from nn.evaluation.scoring import ScoredTable
from nn.formats import model_bytes
from nn.formats.model_file import identity
from nn.model.model import Model
from nn.model.scorer import with_odds

_WIDEST_SHIFT = 30.0
_HALVINGS = 45
_MAX_LISTED_FILES = 100


def calibrate(model: Model, path: str, settings: Settings, output: str) -> list[Json]:
    """Writes the new model, and returns what was found for each label."""
    targets, program, storage = model.encoder.targets, model.program, Storage(settings)
    is_sigmoid = all(program.layer(head).activation == "sigmoid" for head in program.heads)
    if not is_sigmoid or any(target.task != "binary" for target in targets):
        raise InputError(
            "calibrate needs a model whose labels have two classes and one score each."
        )
    table = ScoredTable(model, path, settings, labelled=True)
    require_output(storage, output, [file.path for file in table.source.files])
    with table.workers(output) as workers:
        measured = workers.run(Measure(), Sides(rows := table.rows(workers)))
    rows.warn(measured.unknown)
    if not measured.unknown.rows:
        raise no_good_rows(path, table.options.where)
    found = [_fit(measured.outcomes(label).labelled()) for label in range(len(targets))]
    factors = np.array([one["factor"] for one in found])
    files = [[file.full_name, file.size] for file in table.source.files[:_MAX_LISTED_FILES]]
    fitted = {"model": identity(model), "rows": measured.unknown.rows, "files": files}
    record = model.record | {"calibration": fitted | {"where": table.options.where}}
    if usual := record.get("scores"):  # The same rows keep the same score PSI.
        edges = with_odds(np.array(usual["edges"]), factors[0])
        record["scores"] = usual | {"edges": edges.tolist()}
    factors *= model.calibration or 1
    storage.replace(
        output, model_bytes(replace(model, calibration=factors.tolist(), record=record), output)
    )
    return found


def _fit(rows: Outcomes) -> Json:
    """Finds the factor that makes the mean score the base rate. It has the least log loss."""
    label, scores = rows.target.column, rows.terms("mean_score")
    weights, is_positive = rows.row_weights, rows.is_positive
    cases, total = weights[is_positive].sum(), weights.sum()
    if not (cases and weights[~is_positive].any()):
        raise InputError(f"The rows hold only one class of {label}. Calibrate on more of them.")
    low, high = -_WIDEST_SHIFT, _WIDEST_SHIFT
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_low = with_odds(scores, np.exp(middle)) @ weights < cases
        low, high = (middle, high) if is_low else (low, middle)
    rates = {"mean_score": scores @ weights / total, "base_rate": cases / total}
    return {"label": label, "factor": float(np.exp(low))} | rates
