"""Finds the columns that matter: it screens them all, and lets networks halve the candidates."""

from collections.abc import Iterable

import numpy as np

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.values import TEXTS
from guagua_py.wire import Json
from nn.data.columns import Batch, Vocabulary
from nn.data.profile.sample import Sample
from nn.evaluation.importance import for_every_column, permutation_importance
from nn.tools.screening import Screen
from nn.tools.study.jobs import Study, StudyJob, open_study
from nn.tools.study.parts import Parting
from nn.tools.study.progress import log

_PARTS, _TEST = 5, 4
_CELLS, _MOST_ROWS = 40_000_000, 200_000
_FEWEST_CANDIDATES = 40
_ROWS_SCORED = 1_000_000


def select(
    settings: Settings,
    count: int,
    group: str | None = None,
    time: str | None = None,
    output: str | None = None,
) -> Json:
    if count < 1:
        raise InputError(f"--count is {count}, but must be a whole number from 1.")
    if fixed := [key for key in ("nn.graph", "nn.init.model") if settings[key]]:
        raise InputError(f"guagua.{fixed[0]} fixes the columns. Unset it to select some.")
    with open_study(settings, Parting(_PARTS, group, time), ("select", count), output) as study:
        screen, columns = _screen(study)
        names = screen.candidates(max(2 * count, _FEWEST_CANDIDATES))
        if not names:
            raise InputError("Every column is constant, so none can be selected.")
        log.info("Screened %d columns, of which %d are candidates", columns, len(names))
        while True:
            job = StudyJob(f"{len(names)} columns", range(_TEST), chosen_settings(settings, names))
            (model,) = study.train([job])
            table = study.table(model, [_TEST])
            rows = _sample(table.batches(), study.rows.count // _PARTS, len(names))
            effort = for_every_column(model, _ROWS_SCORED)
            found = permutation_importance(model, rows, effort, table.weight)
            shares = np.nansum(found.rises[:, :, 0].T / found.errors.clip(1e-12), axis=1)
            rises = dict(zip(found.columns, shares.tolist(), strict=True))
            if len(names) <= count:
                break
            # Among many others, a network may not learn a pair that the screen is sure of.
            names.sort(key=lambda name: -max(rises[name], screen.shares[name]))
            del names[max(count, len(names) // 2) :]
    names.sort(key=rises.__getitem__, reverse=True)
    importance = {name: rises[name] for name in names}
    return {"features": names, "importance": importance, "copies": screen.copies(names)}


def chosen_settings(settings: Settings, names: list[str]) -> Json:
    """Returns the settings that make these columns the only inputs."""
    if odd := [name for name in names if TEXTS.parse(f"{name},}}")[0] != name]:
        raise InputError(f"guagua.input.features cannot list the column {odd[0]!r}. Rename it.")
    values: Json = {"input.features": names}
    if pairs := settings["nn.monotone"]:
        known = Vocabulary(names)
        kept = (one for one in pairs if known.find(one.rpartition(":")[0].strip()) is not None)
        values["nn.monotone"] = list(kept)
    return values


def _screen(study: Study) -> tuple[Screen, int]:
    table, batches = study.batches(range(_TEST))
    names = [field.name for field in table.having("feature")]
    sample = _sample(batches, study.rows.count * _TEST // _PARTS, len(names))
    return Screen(sample, names, study.rows.target), len(names)


def _sample(batches: Iterable[Batch], rows: int, columns: int) -> Batch:
    """Takes a random share of about so many rows."""
    share = min(_CELLS // columns, _MOST_ROWS) / max(rows, 1)
    random, sample = np.random.default_rng(0), Sample(2 * _CELLS)
    for batch in batches:
        sample.add(batch.select(random.random(batch.rows) < share))
    return sample.batch()
