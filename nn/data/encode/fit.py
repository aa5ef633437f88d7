"""Fits the preprocessing to merged statistics, or carries an initial model's over to them."""

import logging
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array, Arrays, Json
from nn.data.columns import Batch
from nn.data.encode.encoder import Encoder, Target
from nn.data.encode.field import Field, parts_of
from nn.data.encode.folds import line_of, statistics_of
from nn.data.encode.kinds import NUMBER
from nn.data.encode.kinds.base import Derived, EncodingOptions, EncodingStep, Fitting
from nn.data.encode.kinds.category import Levels, is_identifier
from nn.data.encode.kinds.groups import LabelStatistic, Pairs
from nn.data.encode.kinds.number import Standard
from nn.data.encode.kinds.time import Later, Trend, is_telling
from nn.data.encode.labels import describe_strays, fit_target, label_counts, stray_labels
from nn.data.profile.levels import LevelSummary
from nn.data.profile.statistics import Statistics
from nn.data.spellings import respellings

log = logging.getLogger("guagua")

MAX_IDENTIFIER_VALUES = 1_000_000
"""The identifiers of a table share so many values, or fewer with several classes."""
_MOST_CLASSES, _MOST_TEXT_CLASSES = 7, 32
_HISTORY_BINS = 6  # These columns are many and alike, and mostly act in one direction.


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
    for summary in statistics.columns.values():
        if isinstance(summary, LevelSummary):
            summary.join_typeset()
    labels = [field for field in fields if field.role == "label"]
    targets = [fit_target(one, number, statistics, options) for number, one in enumerate(labels)]
    counts = label_counts(labels[0], statistics)
    if not (options.task(0) or labels[0].classes) and (strays := stray_labels(counts)):
        log.warning(f"{describe_strays(labels[0].name, counts, strays)}.")
    if options.uses_woe and (len(targets) != 1 or len(targets[0].classes) != 2):
        raise InputError("Weight of evidence (woe) needs one label with two classes.")
    classes = _described_classes(targets[0], counts or Counter(), _MOST_CLASSES)
    text_classes = _described_classes(targets[0], counts or Counter(), _MOST_TEXT_CLASSES)
    summaries = (statistics.columns[field.name] for field in _features(fields))
    sizes = [len(x) for x in summaries if isinstance(x, LevelSummary) and is_identifier(x, options)]
    most_values = _equal_share(sizes, 2 * MAX_IDENTIFIER_VALUES // (1 + max(1, len(classes))))
    numbers = sum(field.kind.is_numeric for field in _features(fields))

    parts = {
        name: step for name, step in parts_of(fields).items() if is_telling(name, step, statistics)
    }
    derived = Derived({field.name for field in fields})

    def fit_steps(most_bins: int) -> list[EncodingStep]:
        derived.clear()
        fitting = Fitting(
            options, rows, derived, classes, most_bins, max(numbers, 1), most_values, text_classes
        )
        derived.update(parts)
        kinds = {field.name: field.kind for field in _features(fields)}
        kinds.update(dict.fromkeys(parts, NUMBER))
        coarse = fitting._replace(most_bins=min(most_bins, _HISTORY_BINS))
        computed = {field.name for field in fields if field.is_computed}
        return [
            step
            for name, kind in kinds.items()
            for step in kind.fit(
                name, statistics.columns[name], coarse if name in computed else fitting
            )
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
    _warn_of_respellings([*derived.values(), *steps])
    _warn_of_pooling(fields, statistics, options, most_values)
    # The C kernel wants plain values before the inputs that it looks up.
    steps.sort(key=lambda step: step.feature(0).kind != "value")
    return Encoder(steps, targets, derived)


def _described_classes(target: Target, counts: Counter[str], most: int) -> list[int]:
    """Returns the classes that get statistics or scores: the positive or the commonest."""
    places = range(len(target.classes))
    if len(places) == 2:
        return [1]
    return sorted(sorted(places, key=lambda place: -counts[target.classes[place]])[:most])


def _equal_share(sizes: Sequence[int], total: int) -> int:
    """Returns the highest limit on each size under which their sum is at most `total`."""
    return bisect_right(range(1, total + 1), total, key=lambda n: sum(min(n, x) for x in sizes))


def _warn_of_pooling(
    fields: Sequence[Field], statistics: Statistics, options: EncodingOptions, most_values: int
) -> None:
    for field in _features(fields):
        if isinstance(summary := statistics.columns[field.name], LevelSummary):
            kept = min(
                len(summary), most_values if is_identifier(summary, options) else sys.maxsize
            )
            if summary.pooled or kept < len(summary):
                rows = summary.pooled + sum(sorted(summary.values(), reverse=True)[kept:])
                log.warning(
                    f"Column {field.name} has more values than a model can keep. Its {kept:,} "
                    f"commonest stay apart, and the others are pooled, which is {rows:,} rows."
                )


def _warn_of_respellings(steps: Sequence[EncodingStep]) -> None:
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
    kept = {f.name: f.kind.distribution(statistics.columns[f.name]) for f in fields if f.is_input}
    for name, step in encoder.level_steps.items():
        if isinstance(summary := statistics.columns.get(name), LevelSummary):
            # A value that occurs once would have been unseen, had its row come later.
            counts = summary.counts()
            recurring = list(filter(None, compress(summary, (counts > 1).tolist())))
            new = compress(recurring, step.are_unseen(recurring).tolist())
            once = int((counts == 1).sum()) - (summary[""] == 1)
            unseen = summary.pooled + once + sum(summary[level] for level in new)
            kept[name] |= {"missing": summary[""], "unseen": unseen}
    return kept


def _features(fields: Sequence[Field]) -> list[Field]:
    return [field for field in fields if field.role == "feature"]


def _inputs(steps: Sequence[EncodingStep]) -> int:
    return sum(step.feature(0).size for step in steps)


def with_later(encoder: Encoder, column: str, start: float) -> Encoder:
    """Ends the column's trend at `start`. A column that is no input has none, and gains nothing.

    All rows from then on are `later`, so that they are not taken for the last days of training. The
    network learns what that means from recent rows that are encoded as later.
    """
    derived = Derived({name for step in encoder.steps for name in encoder.sources(step)})
    derived.update(encoder.derived)
    for name, step in encoder.derived.items():
        if isinstance(step, Trend) and step.column == column:
            derived[name] = replace(step, last=max(start, step.first))
            later = Standard(derived.add(f"later({column})", Later(column, start)))
            return Encoder([later, *encoder.steps], encoder.targets, derived)
    return encoder


def marked_as_later(encoder: Encoder, batch: Batch, column: str, is_later: Array) -> Batch:
    """Returns the batch with the column's trend, in which these rows lie in the future."""
    columns = dict(batch.columns)
    steps = {n: s for n, s in encoder.derived.items() if s.column == column}
    for later in (step for step in steps.values() if isinstance(step, Later)):
        times = Batch(batch.rows, {column: np.where(is_later, later.start, batch.numbers(column))})
        for name, step in steps.items():
            if isinstance(step, Trend | Later):
                columns[name] = step.apply(times).astype(np.float32)
    return Batch(batch.rows, columns)


def with_new_values(encoder: Encoder, statistics: Statistics) -> Encoder:
    """Gives a group to each value that an identifier has gained. The network's inputs stay."""
    derived, sizes = dict(encoder.derived), dict[str, tuple[int, int]]()
    counted = {step.column for step in statistics_of(encoder).values() if step.measure == "count"}
    grown = {n: s for n, s in derived.items() if n in counted and isinstance(s, Levels)}
    room = max(MAX_IDENTIFIER_VALUES - sum(len(step.levels) for step in grown.values()), 0)
    for name, step in derived.items():
        if name in grown:
            known = grown[name]
            ranked = statistics.levels(step.column).ranked()
            new = [x for x in ranked if known.categories.find(x) is None][: room // len(grown)]
            derived[name] = Levels(step.column, [*known.levels, *new])
            sizes[name] = len(known.levels), len(new)
        elif isinstance(step, Pairs) and step.other in sizes:
            size = step.size + sizes[step.other][1]
            keys = [key // step.size * size + key % step.size for key in step.keys]
            derived[name] = replace(step, size=size, keys=keys)
        elif isinstance(step, LabelStatistic) and step.column in sizes:
            old, added = sizes[step.column]
            values = [*step.values[:old], *[0.0] * added, *step.values[old:]]
            derived[name] = replace(step, values=values)
    return Encoder(encoder.steps, encoder.targets, derived)


def with_earlier_sums(encoder: Encoder, sums: Arrays) -> Arrays:
    """Puts into period 0 the sums behind the encoder's statistics, for a table like this one.

    A weight of evidence has no count beside it, so its sums cannot be known.
    """
    sums, rows = {name: array.copy() for name, array in sums.items()}, dict[str, Array]()
    for step in statistics_of(encoder).values():
        own, line = sums[step.column], line_of(encoder, step)
        if step.measure == "count":
            rows[step.column] = np.expm1(step.values)
        elif step.column in rows:
            totals = own[[0, line], :, 1:].sum(axis=(1, 2))
            own[0, :, 0], own[line, :, 0] = (
                rows[step.column],
                step.labels(rows[step.column], *totals),
            )
    return sums
