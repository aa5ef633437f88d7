"""Fits the preprocessing to merged statistics."""

import logging
import sys
from bisect import bisect_right
from collections.abc import Sequence

from guagua_py.errors import InputError
from guagua_py.wire import Json
from nn.data.encode.encoder import Encoder
from nn.data.encode.field import Field
from nn.data.encode.kinds.base import Derived, Fitting, Step
from nn.data.encode.kinds.category import Levels
from nn.data.encode.kinds.options import EncodingOptions
from nn.data.encode.labels import describe_strays, fit_target, label_counts, stray_labels
from nn.data.profile.levels import LevelSummary
from nn.data.profile.statistics import WOE_NEEDS_TWO_CLASSES, Statistics
from nn.data.spellings import respellings

log = logging.getLogger("guagua")


def fit_encoder(
    fields: Sequence[Field],
    statistics: Statistics,
    rows: int,
    options: EncodingOptions,
    most_inputs: int,
) -> Encoder:
    """Fits every field, with fewer bins and levels than usual if `most_inputs` calls for that.

    Numbers of bins or levels that the user chose are kept, so the result may still be too wide.
    """
    labels = [field for field in fields if field.role == "label"]
    targets = [fit_target(one, number, statistics, options) for number, one in enumerate(labels)]
    counts = label_counts(labels[0], statistics)
    if not (options.task(0) or labels[0].classes) and (strays := stray_labels(counts)):
        log.warning(f"{describe_strays(labels[0].name, counts, strays)}.")
    classes: list[Statistics] = []
    if options.uses_woe:
        if len(targets) != 1 or len(targets[0].classes) != 2:
            raise InputError(WOE_NEEDS_TWO_CLASSES)
        classes = [statistics.by_class.get(name, statistics.empty()) for name in targets[0].classes]

    numbers = sum(field.kind.is_numeric for field in _features(fields))

    derived = Derived({field.name for field in fields})

    def fit_steps(most_bins: int) -> list[Step]:
        derived.clear()
        fitting = Fitting(options, rows, derived, classes, most_bins, max(numbers, 1))
        return [
            step
            for field in _features(fields)
            for step in field.kind.fit(field.name, statistics.columns[field.name], fitting)
        ]

    steps = fit_steps(sys.maxsize)
    if (usual := _inputs(steps)) > most_inputs:
        limits = range(1, max(step.feature(0).size for step in steps))
        if most := bisect_right(limits, most_inputs, key=lambda limit: _inputs(fit_steps(limit))):
            steps = fit_steps(most)
            log.warning(
                f"The usual encoding has {usual:,} inputs, but the network has room for "
                f"{most_inputs:,}. Where guagua.encode.bins and guagua.encode.max.levels are "
                f"unset, a column gets at most {most} bins or levels."
            )
    _warn_of_respellings(steps)
    # The C kernel wants plain values before the inputs that it looks up.
    steps.sort(key=lambda step: step.feature(0).kind != "value")
    return Encoder(steps, targets, derived)


def _warn_of_respellings(steps: Sequence[Step]) -> None:
    for step in steps:
        if isinstance(step, Levels) and (pairs := respellings(step.levels, step.levels)):
            one, other = next(iter(pairs.items()))
            log.warning(
                f"Column {step.column} holds both {one[:60]!r} and {other[:60]!r}, which stay two "
                "categories. If they are one, spell them alike."
            )


def least_inputs(fields: Sequence[Field]) -> int:
    """Returns the fewest inputs that any rows could give, which is one for each feature."""
    return len(_features(fields))


def fit_distributions(fields: Sequence[Field], statistics: Statistics, encoder: Encoder) -> Json:
    """Returns what a model keeps of each feature's training rows, for drift and reasons."""
    kept = {f.name: f.kind.distribution(statistics.columns[f.name]) for f in _features(fields)}
    for step in encoder.steps:
        if isinstance(step, Levels) and isinstance(
            summary := statistics.columns.get(step.column), LevelSummary
        ):
            unseen = sum(n for level, n in summary.items() if step.is_unseen(level))
            kept[step.column] |= {"missing": summary[""], "unseen": unseen}
    return kept


def _features(fields: Sequence[Field]) -> list[Field]:
    return [field for field in fields if field.role == "feature"]


def _inputs(steps: Sequence[Step]) -> int:
    return sum(step.feature(0).size for step in steps)
