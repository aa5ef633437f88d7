"""Decides each label's task, and its classes or its scale."""

from collections import Counter
from dataclasses import replace

import numpy as np

from guagua_py.errors import InputError
from nn.data.columns import Vocabulary, as_number, listed, spell
from nn.data.encode.encoder import Target
from nn.data.encode.field import Field
from nn.data.encode.kinds.base import EncodingOptions
from nn.data.encode.kinds.number import mean_and_std
from nn.data.profile.numbers import NumberSummary
from nn.data.profile.statistics import Statistics
from nn.data.spellings import Categories

MAX_CLASSES = 1000
_MOST_NUMBERED_CLASSES = 32
_MOST_STRAYS = 12
_STRAY_SHARE = 0.1
_ABSURD_GAP, _ABSURD_SHARE = 1000, 0.01


def label_counts(field: Field, statistics: Statistics) -> Counter[str] | None:
    """Counts the rows of each label, unless there are too many distinct numbers to tell."""
    if not field.kind.is_numeric:
        return Counter({name: n for name, n in statistics.levels(field.name).items() if name})
    histogram = statistics.numbers(field.name).histogram
    values, counts = histogram.buckets()
    named = dict(zip(map(spell, values.tolist()), counts.tolist(), strict=True))
    return Counter(named) if histogram.is_exact else None


def stray_labels(counts: Counter[str] | None) -> list[str]:
    """Returns the few labels that occur once beside two classes, as totals and notes do."""
    ranked = (counts or Counter()).most_common()
    strays, rows = ranked[2:], sum(count for _, count in ranked)
    if not strays or strays[0][1] > 1:
        return []
    is_few = len(strays) <= min(_MOST_STRAYS, ranked[1][1] - 2, _STRAY_SHARE * rows)
    return [label for label, _ in strays] if is_few else []


def describe_strays(column: str, counts: Counter[str] | None, strays: list[str]) -> str:
    """Returns the start of a message, whose last sentence the caller ends."""
    classes = sorted(set(counts or ()).difference(strays))
    return (
        f"The label column {column!r} holds {' and '.join(classes)}, but once {listed(strays)}, as "
        f"a row of totals or a note would. Set guagua.input.classes={','.join(classes)} to have "
        "such lines named, and guagua.input.bad.rows to skip them"
    )


def plausible_range(summary: NumberSummary) -> tuple[float, float] | None:
    """Returns the range of a label without its absurd values, if it has any.

    Those are a few that lie a thousand times as far from the median as any other. A heavy tail has
    no such gap, however long it is.
    """
    values, counts = summary.histogram.buckets()
    if not summary.count:
        return None
    median = values[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    order = np.argsort(abs(values - median))[1:]
    distances, beyond = abs(values - median)[order], np.cumsum(counts[order][::-1])[::-1]
    is_gap = distances[1:] > _ABSURD_GAP * distances[:-1]
    is_gap &= beyond[1:] <= np.minimum(3 + _ABSURD_SHARE * beyond[:1], beyond[:1] / 10)
    if not is_gap.any():
        return None
    reach = 2 * distances[is_gap.argmax()]
    return float(median - reach), float(median + reach)


def label_scale(summary: NumberSummary) -> tuple[float, float]:
    """Returns the mean and the standard deviation of the plausible labels."""
    if not (bounds := plausible_range(summary)):
        return mean_and_std(summary)
    values, counts = summary.histogram.buckets()
    counts = counts * (values.clip(*bounds) == values)
    mean = np.average(values := values.clip(*bounds), weights=counts)
    std = np.average((values - mean) ** 2, weights=counts) ** 0.5
    return float(np.float32(mean)), float(np.float32(std))


def fit_target(
    field: Field, number: int, statistics: Statistics, options: EncodingOptions
) -> Target:
    """Returns the target of the label that has the place `number` among the labels."""
    task = options.task(number)
    counts = label_counts(field, statistics)
    if field.kind.is_numeric and (
        task == "regression" or counts is None or not _are_classes(counts)
    ):
        if not task and (strays := stray_labels(counts)):
            raise InputError(
                f"{describe_strays(field.name, counts, strays)}, or guagua.nn.task=regression if "
                "the label is an amount."
            )
        return _amount_target(field.name, statistics, options)
    if field.classes:
        return class_target(field.name, number, field.class_names, options)
    labels = sorted(counts or (), key=lambda name: (as_number(name) is None, as_number(name), name))
    if twins := [name for name, n in Counter(map(str.casefold, labels)).items() if n > 1]:
        raise InputError(
            f"The labels {listed([x for x in labels if x.casefold() == twins[0]])} in column "
            f"{field.name!r} differ only in letter case. List the classes in guagua.input.classes, "
            "where | joins the spellings of one class."
        )
    return class_target(field.name, number, labels, options)


def _amount_target(column: str, statistics: Statistics, options: EncodingOptions) -> Target:
    summary = statistics.numbers(column)
    mean, std = (0.0, 1.0) if options.numbers == "none" else label_scale(summary)
    if options.power:  # The network's sums then start at 0, the logarithm of the mean.
        target = Target(column, "regression", std=mean or 1, power=options.power)
        if not options.exposure:
            return target
        names = Vocabulary(list(statistics.columns))
        name = names.names[names.require(options.exposure, "guagua.input.exposure", "the input")]
        usual, _ = mean_and_std(statistics.numbers(name))
        return replace(target, exposure=name, usual_exposure=usual)
    target = Target(column, "regression", [], mean, std or 1)
    if options.loss != "quantile":
        return target
    floor = 0.0 if summary.low >= 0 else None
    return replace(target, quantiles=sorted(set(options.quantiles or [0.5])), floor=floor)


def class_target(column: str, number: int, classes: list[str], options: EncodingOptions) -> Target:
    """Returns the target of a label with these classes. The positive one comes last."""
    is_binary = len(classes) == 2 and options.output_nodes != 2
    task = options.task(number) or ("binary" if is_binary else "multiclass")
    if not 2 <= len(classes) <= (2 if task == "binary" else MAX_CLASSES):
        raise InputError(
            f"The label column {column!r} has {len(classes)} classes ({listed(classes)}), but the "
            f"task needs {'2' if task == 'binary' else f'from 2 to {MAX_CLASSES}'}. "
            "Check guagua.input.label, guagua.input.classes and guagua.nn.task."
        )
    if not number and (positive := options.positive):
        place = Categories(classes).find(spell(positive))
        if place is None or len(classes) != 2:
            raise InputError(
                f"guagua.input.positive is {positive!r}, but must be one of two classes, and the "
                f"classes are {listed(classes)}."
            )
        classes = [classes[1 - place], classes[place]]
    return Target(column, task, classes)


def _are_classes(counts: Counter[str]) -> bool:
    """Takes for classes any two values, and whole numbers that count up from 0 or 1."""
    count = len(counts)
    runs = [{str(n) for n in range(first, first + count)} for first in (0, 1)]
    return count <= 2 or (count <= _MOST_NUMBERED_CLASSES and set(counts) in runs)
