"""Finds the columns that matter: it screens them all, and lets networks halve the candidates."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.wire import Array, Json
from nn.data.columns import Batch, Vocabulary
from nn.data.encode.kinds import TEXT
from nn.data.history.columns import HistoryColumn
from nn.data.profile.sample import Sample
from nn.evaluation.evaluation import identifiers
from nn.evaluation.importance import for_every_column, permutation_importance
from nn.evaluation.metrics import error_metric
from nn.tools.screening import Screen
from nn.tools.study.jobs import Study, StudyJob, open_study
from nn.tools.study.parts import Folds
from nn.tools.study.rows import log

_PARTS = 5
_CELLS, _MOST_ROWS = 40_000_000, 200_000
_FEWEST_CANDIDATES = 40
_ROWS_SCORED = 1_000_000
_MOST_TRIED_WITHOUT = 8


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
