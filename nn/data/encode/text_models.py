"""Fits the linear models of text columns to a sample of rows, once for each view of the folds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guagua_py.wire import Array, Arrays, Json
from nn.data.columns import Batch
from nn.data.encode.encoder import Encoder
from nn.data.encode.field import Field
from nn.data.encode.folds import FOLDS, Units, statistic_inputs, terms, texts_of
from nn.data.encode.kinds.text import MODELS, SHARE_BINS, CommonShare, TextScores, tf_idf
from nn.data.encode.labels import label_counts
from nn.data.profile.levels import TextSummary
from nn.data.profile.statistics import Statistics
from nn.data.spellings import Categories
from nn.data.tokens import BUCKETS, FIRST_PIECE, Tokens, in_chunks

SAMPLE_CHARACTERS, _SAMPLE_ROWS = 4_000_000, 200_000
_FULL_LABELS = 8  # With more classes than this, the sample shrinks so that the cost stays.
_FEWEST_ROWS = 2  # A token of one row says nothing, and may be a person's name.
_MOST_BUCKETS, _MOST_WEIGHTS = 100_000, 600_000
_PENALTY, _STEPS, _PRIOR_ROWS = 3.0, 10, 10
_VIEWS_IN_TIME = 8
_COMMON_WORDS, _ROWS_OF_A_COMMON_WORD = 256, 10


class TextSample(NamedTuple):
    """Holds sampled training rows, sorted so that their order does not depend on the workers."""

    rates: Array
    """Each row had this chance to be in the sample."""
    folds: Array
    views: Array
    weights: Array
    labels: Array
    """This has a line for each class, or one for the label's value."""
    tokens: dict[str, Tokens]


class FittedTexts(NamedTuple):
    encoder: Encoder
    views: Json
    """For `FoldSums`, this has each column's models, and which of them each view has."""
    distributions: Json


def sample_rates(encoder: Encoder, label: Field, statistics: Statistics) -> list[float]:
    """Returns the share of each class to sample. Rare classes are taken whole."""
    if not (steps := texts_of(encoder).values()):
        return []
    summaries = [x for x in statistics.columns.values() if isinstance(x, TextSummary)]
    rows, characters = summaries[0].rows, sum(x.characters for x in summaries)
    room = min(SAMPLE_CHARACTERS * rows / max(characters, 1), _SAMPLE_ROWS)
    room *= _FULL_LABELS / max(_FULL_LABELS, *(len(step.labels) for step in steps))
    counts = np.array([rows])
    if classes := encoder.targets[0].classes:
        counts, places = np.zeros(len(classes)), Categories(classes)
        for name, count in (label_counts(label, statistics) or {}).items():
            counts[places.find(name)] += count
    ordered = np.sort(counts)
    most = ((room - np.cumsum(ordered) + ordered) / np.arange(len(counts), 0, -1)).max()
    return list(map(float, np.minimum(most / counts.clip(1), 1)))


def sample_texts(
    encoder: Encoder, batch: Batch, draws: Array, rates: Sequence[float], units: Units
) -> Arrays:
    """Returns a batch's part of the sample. `draws` has the rows' random ranks, folds and views."""
    target, steps = encoder.targets[0], texts_of(encoder)
    lines = terms(target, next(iter(steps.values())).labels, batch, units)
    classes = np.nan_to_num(target.apply(batch)) if target.classes else np.zeros(batch.rows)
    chances = np.array(rates)[classes.astype(int)]
    kept = np.flatnonzero((draws[0] < chances) & (lines[0] > 0))
    part = {"rows": np.array([*draws, chances, *lines])[:, kept].T}
    for name, step in steps.items():
        levels, codes = batch.coded(step.column)
        chunks = list(in_chunks([levels[code] for code in codes[kept].tolist()]))
        part[f"sizes/{name}"] = np.concatenate([np.bincount(x.texts, None, n) for x, n in chunks])
        part[f"buckets/{name}"] = np.concatenate([x.buckets for x, _ in chunks]).astype(np.int32)
    return part


def joined(parts: Iterable[Arrays]) -> Arrays:
    parts = [part for part in parts if part]
    return {name: np.concatenate([x[name] for x in parts]) for name in parts[0]} if parts else {}


def _ordered(arrays: Arrays, names: Iterable[str]) -> TextSample:
    order, tokens = np.argsort(arrays["rows"][:, 0]), {}
    _, folds, views, rates, weights, *sums = arrays["rows"][order].T
    for name in names:
        texts = np.repeat(np.argsort(order), arrays[f"sizes/{name}"])
        tokens[name] = Tokens(
            *np.divmod(np.sort(texts * BUCKETS + arrays[f"buckets/{name}"]), BUCKETS)
        )
    return TextSample(rates, folds, views.astype(int), weights, np.array(sums) / weights, tokens)


def fit_texts(
    encoder: Encoder, arrays: Arrays, periods: int | None, clip: float | None
) -> FittedTexts:
    """Fills in the models. Given a `clip`, it also scales their scores as inputs."""
    if not arrays:
        return FittedTexts(encoder, {}, {})
    sample = _ordered(arrays, texts_of(encoder))
    rows, seen = len(sample.folds), [sample.folds != view for view in range(FOLDS + 1)]
    of_view = np.arange(FOLDS + 1)
    if periods:  # Neighbouring views share the models of the earliest among them.
        ends = np.unique(np.linspace(0, periods, _VIEWS_IN_TIME + 1).astype(int))
        seen = [sample.folds < end for end in ends]
        of_view = np.searchsorted(ends, np.arange(periods + 1), "right") - 1
    derived, steps, views, distributions = dict(encoder.derived), encoder.steps, {}, {}
    for name, step in texts_of(encoder).items():
        tokens = sample.tokens[name]
        by_bucket = tokens.select(np.argsort(tokens.buckets * rows + tokens.texts))
        models = [_fit(by_bucket, sample, is_seen) for is_seen in seen]
        derived[name] = replace(step, **models[-1])
        views[name] = {"models": models[:-1], "of_view": of_view.tolist()}
        distributions[step.column] = _distribution(step.column, tokens, sample.rates)
        if clip is not None:
            own = of_view[sample.views][tokens.texts]
            parts = (
                replace(step, **x).scores(tokens.select(own == n), rows)
                for n, x in enumerate(models)
            )
            picks = (pick for pick, one in derived.items() if one.column == name)
            for pick, scores in zip(picks, np.asarray(sum(parts)).T, strict=True):
                if inputs := statistic_inputs(pick, scores, np.ones(rows), clip):
                    steps = [*(one for one in steps if one.column != pick), *inputs]
    return FittedTexts(Encoder(steps, encoder.targets, derived), views, distributions)


def _fit(tokens: Tokens, sample: TextSample, is_seen: Array) -> Json:
    """Fits the models of one view. Its vocabulary too comes from these rows alone."""
    tokens, outputs = tokens.select(is_seen[tokens.texts]), len(MODELS) * len(sample.labels)
    counts = np.bincount(tokens.buckets, minlength=BUCKETS)
    buckets = _commonest(counts, min(_MOST_BUCKETS, _MOST_WEIGHTS // outputs), _FEWEST_ROWS)
    if not buckets.size:
        return TextScores.stored(buckets, np.empty((1 + outputs, 0)))
    tokens, counts = tokens.select(np.isin(tokens.buckets, buckets)), counts[buckets]
    rarities = np.log(is_seen.sum() / counts) + 1
    values, starts = tf_idf(tokens, np.repeat(rarities, counts)), np.cumsum(counts) - counts
    weights = sample.weights * is_seen

    def by_bucket(line: Array) -> Array:
        return np.add.reduceat((weights * line)[tokens.texts] * values, starts)

    def curvature(direction: Array) -> Array:
        scores = np.bincount(tokens.texts, np.repeat(direction, counts) * values, len(weights))
        return by_bucket(scores) + _PENALTY * direction

    lines, rows = [rarities], np.add.reduceat(weights[tokens.texts], starts)
    for labels in sample.labels:
        errors = labels - np.average(labels, weights=weights)
        errors /= np.average(errors**2, weights=weights) ** 0.5 + 1e-9
        sums = np.add.reduceat((weights * errors)[tokens.texts], starts)
        lines += [_solve(curvature, by_bucket(errors)), sums / (rows + _PRIOR_ROWS)]
    return TextScores.stored(buckets, np.array(lines))


def _solve(product: Callable[[Array], Array], target: Array) -> Array:
    """Takes steps of conjugate gradients. BLAS is avoided, since its sums differ by machine."""
    solution, rest, direction = np.zeros_like(target), target, target
    for _ in range(_STEPS):
        if (size := (rest**2).sum()) < 1e-12:
            break
        bent = product(direction)
        step = size / (direction * bent).sum()
        solution, rest = solution + step * direction, rest - step * bent
        direction = rest + (rest**2).sum() / size * direction
    return solution


def _commonest(counts: Array, most: int, fewest_rows: int) -> Array:
    buckets = np.flatnonzero(counts >= fewest_rows)
    return np.sort(buckets[np.argsort(-counts[buckets], kind="stable")[:most]])


def _distribution(column: str, tokens: Tokens, rates: Array) -> Json:
    counts = np.bincount(tokens.buckets, minlength=BUCKETS)[:FIRST_PIECE]
    step = CommonShare(column, _commonest(counts, _COMMON_WORDS, _ROWS_OF_A_COMMON_WORD).tolist())
    rows = np.bincount(step.bins(tokens, len(rates)), 1 / rates, SHARE_BINS + 1)
    return {"common": step.common, "counts": rows.round().astype(int).tolist()}
