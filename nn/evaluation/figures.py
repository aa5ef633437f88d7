"""Puts together what `evaluate` says of a model."""

from collections.abc import Iterator, Mapping

import numpy as np

from guagua_py.config import Settings
from guagua_py.wire import Json
from nn.data.columns import as_number
from nn.evaluation.comparison import against_validation, compare
from nn.evaluation.decisions import USUAL_THRESHOLD, add_ratios, costs, cut, rates
from nn.evaluation.drift import score_psi
from nn.evaluation.evaluation import Evaluation, Measured, Questions
from nn.evaluation.metrics import measure
from nn.evaluation.outcomes import Outcomes
from nn.model.model import Model


def evaluate(model: Model, path: str, settings: Settings, asked: Questions | None = None) -> Json:
    evaluation = Evaluation(model, path, settings, asked or Questions())
    with evaluation.workers() as workers:
        found = evaluation.measure(workers)
    rows, targets = found.unknown.rows, enumerate(model.encoder.targets)
    reports = {target.column: label_figures(evaluation, found, n) for n, target in targets}
    categories = (field.name for field in model.features if not field.kind.is_numeric)
    return {
        "rows": rows,
        **(reports.popitem()[1] if len(reports) == 1 else {"labels": reports}),
        "unseen": {name: found.unknown.unseen[name] / rows for name in categories},
        "drift": {drift.column: drift.psi() for drift in evaluation.drifts},
        "drifted": [x.column for x in evaluation.drifts if x.stability() in ("moved", "shifted")],
    }


def label_figures(evaluation: Evaluation, found: Measured, label: int) -> Json:
    """Returns one label's figures, those of its segments, and its comparisons."""
    own, asked = found.outcomes(label), evaluation.asked
    usual = None if label else evaluation.model.record.get("scores")
    threshold, priced = USUAL_THRESHOLD if asked.threshold is None else asked.threshold, []
    if asked.cost:
        priced = [costs(rows, threshold) for rows in _views(own)]
        if asked.threshold is None and priced[-1]:
            threshold = priced[-1]["threshold"]
    decided, has_rates = cut(own, threshold), own.is_binary and bool(asked.decides or asked.by)
    figures = _figures(decided, usual, has_rates)
    figures |= {"threshold": threshold} if has_rates else {}
    for part, cost in zip((figures, figures.get("weighted", {})), priced, strict=False):
        part["cost"] = cost
    if asked.by:
        segments = _by_segment(found.segments, cut(found.outcomes(label, "segments"), threshold))
        groups: Json = {
            name: {"rows": rows.rows()} | _figures(rows, usual, has_rates)
            for name, rows in segments
        }
        figures["groups"] = groups
        if has_rates:
            add_ratios(one["rates"] for one in groups.values())
            add_ratios(one["weighted"]["rates"] for one in groups.values() if "weighted" in one)
    if not label and (validated := _validated(evaluation.model, own)):
        figures["validation"] = against_validation(own, validated)
    for side, name in evaluation.names.items():
        pair = found.outcomes(label, f"model {side}"), found.outcomes(label, side)
        figures[side] = compare(*pair, evaluation.review_rate, name, side == "champion")
        figures[side]["entities"] = evaluation.entities
    return figures


def _validated(model: Model, own: Outcomes) -> Json | None:
    """Returns the figures of validation, if they compare with these rows'."""
    is_weighted = any(field.role == "weight" for field in model.fields)
    is_alike = is_weighted == (own.weights is not None) and not np.isnan(own.labels).all()
    return model.record.get("validation") if is_alike else None


def _views(outcomes: Outcomes) -> list[Outcomes]:
    """Returns the rows without weights and, if they have any, with them."""
    return [outcomes] if outcomes.weights is None else [outcomes.unweighted(), outcomes]


def _figures(outcomes: Outcomes, usual_scores: Json | None, has_rates: bool) -> Json:
    shift = {"score_psi": score_psi(usual_scores, outcomes)} if outcomes.is_binary else {}
    figures, *weighted = (
        measure(rows) | shift | ({"rates": rates(rows)} if has_rates else {})
        for rows in _views(outcomes)
    )
    return figures | ({"weighted": weighted[0]} if weighted else {})


def _by_segment(names: Mapping[int, str], rows: Outcomes) -> Iterator[tuple[str, Outcomes]]:
    """Yields the segments in the order of their names, with numbers first."""
    assert rows.segments is not None
    order = np.argsort(rows.segments, kind="stable")
    numbers, starts = np.unique(rows.segments[order], return_index=True)
    runs = dict(zip(map(names.__getitem__, numbers), np.split(order, starts[1:]), strict=True))
    for name in sorted(runs, key=lambda name: (as_number(name) is None, as_number(name), name)):
        yield name, rows.select(runs[name])
