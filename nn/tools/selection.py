"""Finds the columns that matter: it screens them all, and lets networks halve the candidates.

A network that is given a thousand columns hardly finds two that matter only together. The products
of all pairs take one multiplication of matrices, and show them at once.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.wire import Array, Json
from nn.data.columns import Batch, Coded, Vocabulary
from nn.data.encode.encoder import Target
from nn.data.encode.kinds import TEXT
from nn.data.history.columns import HistoryColumn
from nn.data.sampling import Sample
from nn.evaluation.evaluation import identifiers
from nn.evaluation.importance import for_every_column, permutation_importance
from nn.evaluation.metrics import error_metric
from nn.tools.column_checks import bins_of
from nn.tools.study import Study, StudyJob, open_study
from nn.tools.study.parts import Folds
from nn.tools.study.rows import log

COPY = 0.95
"""Columns whose ranks correlate more than this are near-copies."""
_MOST_CLASSES, _MOST_INDICATORS, _USUAL_WIDTH = 4, 4, 3000
_ROWS_OF_A_LEVEL = 10
_BLOCK = 1024

_PARTS = 5
_CELLS, _MOST_ROWS = 40_000_000, 200_000
_FEWEST_CANDIDATES = 40
_ROWS_SCORED = 1_000_000
_MOST_TRIED_WITHOUT = 8


class Screen:
    def __init__(self, sample: Batch, names: Sequence[str], target: Target) -> None:
        labels = target.labels(sample)
        self._rows = rows = sample.select(~np.isnan(labels))
        self._names, labels = list(names), labels[~np.isnan(labels)]
        sides = [_ranks(labels)]
        if target.classes:  # The rarest class follows from the others.
            commonest = np.argsort(-np.bincount(labels.astype(int), minlength=2))[:-1]
            sides = [labels == one for one in commonest[:_MOST_CLASSES]]
        self._residuals = np.array([_unit(side) for side in sides], float)
        self._residuals /= np.linalg.norm(self._residuals) or 1
        self.shares: dict[str, float] = {}
        """This is how much of the label's variance a candidate explains, beyond chance."""
        self.shares_in_pairs: dict[str, float] = {}
        # A category's mean of these is the same under any other names for its values.
        noise = np.random.default_rng(0).normal(size=rows.rows)
        columns = [rows.columns[name] for name in names]
        self._lines = np.array([_unit(_line(column, noise)) for column in columns])

    def candidates(self, count: int) -> list[str]:
        """Returns `count` columns that act alone, as many in pairs, and the rest if it is few."""
        chosen: list[int] = []
        pairs = self._in_pairs()
        for stream, most in ((self._alone(chosen), count), (pairs, 2 * count)):
            for place, share in stream:
                chosen += [place] * self._is_new(place, chosen)
                name = self._names[self._stand_in(place, chosen)]
                for shares in [self.shares] + [self.shares_in_pairs] * (stream is pairs):
                    shares[name] = max(shares.get(name, 0), share)
                if len(chosen) >= most:
                    break
        return [self._names[place] for place in chosen]

    def copies(self, chosen: Sequence[str]) -> dict[str, str]:
        """Returns the chosen column of which each other one is a near-copy, if any."""
        likeness = abs(self._lines @ self._lines[[*map(self._names.index, chosen)]].T)
        return {
            name: chosen[row.argmax()]
            for name, row in zip(self._names, likeness, strict=True)
            if name not in chosen and row.max() > COPY
        }

    def _is_new(self, place: int, chosen: list[int]) -> bool:
        """A constant column has a line of zeros, and is never wanted."""
        is_other = place not in chosen and self._stand_in(place, chosen) == place
        return is_other and bool(self._lines[place].any())

    def _stand_in(self, place: int, chosen: list[int]) -> int:
        """Returns a chosen near-copy of the column, or else the column itself."""
        alike = np.flatnonzero(abs(self._lines[chosen] @ self._lines[place]) > COPY)
        return chosen[alike[0]] if alike.size else place

    def _alone(self, chosen: list[int]) -> Iterator[tuple[int, float]]:
        """Yields the column that explains most of what the chosen ones leave, again and again."""
        heap = [(-self._explained(place)[0], place) for place in range(len(self._names))]
        heapq.heapify(heap)
        while heap:
            _, place = heapq.heappop(heap)
            gain, fitted = self._explained(place)  # Gains hardly rise, so only the top is renewed.
            if heap and gain < -heap[0][0]:
                heapq.heappush(heap, (-gain, place))
                continue
            if gain > 0 and self._is_new(place, chosen):
                self._residuals -= fitted
            yield place, gain

    def _explained(self, place: int) -> tuple[float, Array]:
        """Returns the squares that a column's bins explain beyond chance, and the bins' means."""
        column, rows = self._rows.columns[self._names[place]], self._rows.rows
        bins = bins_of(column, max(rows // _ROWS_OF_A_LEVEL, 1))
        sizes = np.bincount(bins)
        sums = np.array([np.bincount(bins, one) for one in self._residuals])
        freedom = np.count_nonzero(sizes) - 1
        by_chance = (freedom + 2 * np.sqrt(2 * freedom)) * (self._residuals**2).sum() / rows
        gain = (sums**2 / np.maximum(sizes, 1)).sum() - by_chance
        return float(gain), (sums / (sizes + _ROWS_OF_A_LEVEL))[:, bins]

    def _in_pairs(self) -> Iterator[tuple[int, float]]:
        """Yields each column and then its best partner, the surest pair first."""
        owners, lines = self._factors()
        squares, best = lines**2, np.zeros(len(lines))
        partners = np.zeros(len(lines), int)
        for residuals in self._residuals.astype(np.float32) * self._rows.rows:
            for start in range(0, len(lines), _BLOCK):
                block = slice(start, start + _BLOCK)
                terms = lines[block] * residuals
                scores = (terms @ lines.T) ** 2 / (terms**2 @ squares.T + 1e-30)
                scores[owners[block, None] == owners] = 0
                is_better = scores.max(axis=1) > best[block]
                partners[block] = np.where(is_better, scores.argmax(axis=1), partners[block])
                best[block] = np.maximum(best[block], scores.max(axis=1))
        by_chance = 4 * np.log(len(lines)) + 5  # The best of so many squared normal scores.
        shares = (best - by_chance) * (self._residuals**2).sum() / self._rows.rows
        for place in np.argsort(-best, kind="stable"):
            yield from ((int(one), shares[place]) for one in owners[[place, partners[place]]])

    def _factors(self) -> tuple[Array, Array]:
        """Returns lines to multiply, with their columns. A category adds its commonest values."""
        columns = enumerate(self._rows.columns[name] for name in self._names)
        coded = {n: one for n, one in columns if isinstance(one, Coded) and len(one.levels) > 2}
        each = min(_MOST_INDICATORS, (_USUAL_WIDTH - len(self._names)) // max(len(coded), 1))
        added = [
            (n, bins_of(one, each) == rank) for n, one in coded.items() for rank in range(each)
        ]
        owners = np.array([*range(len(self._names)), *(place for place, _ in added)])
        return owners, np.vstack([self._lines, *(_unit(marks) for _, marks in added)])


def _line(column: Array | Coded, noise: Array) -> Array:
    if not isinstance(column, Coded):
        return _ranks(column)
    return (np.bincount(column.codes, noise) / np.bincount(column.codes).clip(1))[column.codes]


def _ranks(values: Array) -> Array:
    """Equal values share their mean rank, and missing ones come last."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[groups]


def _unit(values: Array) -> Array:
    """Centres the values, and scales them to a length of 1 unless they are all equal."""
    centred = values - values.mean() if np.ptp(values.astype(float)) else np.zeros(len(values))
    return (centred / (np.linalg.norm(centred) or 1)).astype(np.float32)


def select(
    settings: Settings,
    count: int,
    group: str | None = None,
    output: str | None = None,
) -> Json:
    if count < 1:
        raise InputError(f"--count is {count}, but must be a whole number from 1.")
    if fixed := [key for key in ("nn.graph", "nn.init.model") if settings[key]]:
        raise InputError(f"guagua.{fixed[0]} fixes the columns. Unset it to select some.")
    with open_study(settings, Folds(_PARTS, group), ("select", count), output) as study:
        screen, columns, texts = _screen(study)
        names = screen.candidates(max(2 * count, _FEWEST_CANDIDATES))
        names += [name for name in texts if name not in names]
        if not names:
            raise InputError("Every column is constant, so none can be selected.")
        log.info("Screened %d columns, of which %d are candidates", columns, len(names))
        # Among many others, a network may not learn what the screen is sure of. But in time, what
        # a column explained alone in the past says little.
        shares = screen.shares_in_pairs if study.rows.time else screen.shares
        trial, is_in_doubt = _try(study, settings, names), bool(study.rows.time)
        while True:
            if is_in_doubt and len(trial.rises) // 2 <= count:
                trial, is_in_doubt = _without_harmful(study, settings, trial), False
            if len(rises := trial.rises) <= count:
                break
            names = sorted(rises, key=lambda name: -max(rises[name], shares.get(name, -np.inf)))
            trial = _try(study, settings, names[: max(count, len(names) // 2)])
    names = sorted(rises, key=rises.__getitem__, reverse=True)
    importance = {name: rises[name] for name in names}
    return {"features": names, "importance": importance, "copies": screen.copies(names)}


class _Trial(NamedTuple):
    errors: Array
    """This holds each label's error on the last part."""
    rises: dict[str, float]
    """This is the share by which they rise when a column is shuffled."""
    identifiers: list[str]


def _try(study: Study, settings: Settings, names: list[str]) -> _Trial:
    last, values = study.rows.last, chosen_settings(settings, names)
    (model,) = study.train([StudyJob(f"{len(names)} columns", [last], values)])
    table = study.table(model, last)
    rows = _sample(table.batches(), study.rows.sizes[last], len(names))
    found = permutation_importance(model, rows, for_every_column(model, _ROWS_SCORED), table.weight)
    shares = np.nansum(found.rises[:, :, 0].T / found.errors.clip(1e-12), axis=1)
    figures = study.evaluate(model, last)
    labels = figures.get("labels", {study.rows.target.column: figures})
    own = ((labels[target.column], error_metric(target)) for target in model.encoder.targets)
    errors = np.array([one.get("weighted", one)[metric] for one, metric in own], float)
    rises = dict(zip(found.columns, shares.tolist(), strict=True))
    rises.pop(model.encoder.exposure or "", None)  # It stays, whichever inputs are chosen.
    return _Trial(errors, rises, list(identifiers(model)))


def _without_harmful(study: Study, settings: Settings, trial: _Trial) -> _Trial:
    """Drops each identifier without which the later rows' error is no higher.

    Shuffling cannot tell: a network that leans on a stale identifier does worse still without it.
    """
    for name in sorted(trial.identifiers, key=trial.rises.__getitem__)[:_MOST_TRIED_WITHOUT]:
        if others := [other for other in trial.rises if other != name]:
            without = _try(study, settings, others)
            if np.nansum((without.errors - trial.errors) / trial.errors.clip(1e-12)) <= 0:
                log.info("Left out %s, which does not lower the error on later rows", name)
                trial = without
    return trial


def chosen_settings(settings: Settings, names: list[str]) -> Json:
    """Returns the settings that make these columns the only inputs."""
    values: Json = {"input.features": names}
    if settings["history.entities"] and not any(HistoryColumn.named(name, "") for name in names):
        values["history.entities"] = ""
    if pairs := settings["nn.monotone"]:
        known = Vocabulary(names)
        kept = (one for one in pairs if known.find(one.rpartition(":")[0].strip()) is not None)
        values["nn.monotone"] = list(kept)
    return values


def _screen(study: Study) -> tuple[Screen, int, list[str]]:
    """Also returns the columns of free text, whose words the screen cannot see."""
    table, batches = study.batches([study.rows.last])
    names = [field.name for field in table.having("feature")]
    sample = _sample(batches, study.rows.count * (_PARTS - 1) // _PARTS, len(names))
    texts = [field.name for field in table.having("feature") if field.kind is TEXT]
    return Screen(sample, names, study.rows.target), len(names), texts


def _sample(batches: Iterable[Batch], rows: int, columns: int) -> Batch:
    """Takes a random share of about so many rows."""
    share = min(_CELLS // columns, _MOST_ROWS) / max(rows, 1)
    random, sample = np.random.default_rng(0), Sample(2 * _CELLS)
    for batch in batches:
        sample.add(batch.select(random.random(batch.rows) < share))
    return sample.batch()
