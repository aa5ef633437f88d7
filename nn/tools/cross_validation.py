"""Measures a configuration on each of several folds, with a model that never saw that fold."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
import polars as pl

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.wire import Json
from nn.data.columns import Batch
from nn.evaluation.predictions import prediction_frame, save_frames
from nn.model.model import Model
from nn.tools.study import Study, StudyJob, open_study
from nn.tools.study.parts import Folds
from nn.tools.study.rows import typed

MAX_FOLDS = 100


def cross_validate(
    settings: Settings,
    folds: int,
    group: str | None = None,
    output: str | None = None,
    keep: Sequence[str] = (),
) -> Json:
    """In time, the rows are cut into one more part, and a fold trains on all parts before it."""
    if not 2 <= folds <= MAX_FOLDS:
        raise InputError(f"--folds is {folds}, but must be from 2 to {MAX_FOLDS}.")
    if keep and not output:
        raise InputError(
            "--keep copies columns to the out-of-fold scores. Name their file with -o."
        )
    cut = Folds(folds, group, count_in_time=folds + 1)
    with open_study(settings, cut, "cross-validate", output, keep) as study:
        tested = range(bool(study.rows.time), len(study.rows.sizes))
        jobs = [StudyJob(f"Fold {n}/{len(tested)}", [part]) for n, part in enumerate(tested, 1)]
        models = dict(zip(tested, study.train(jobs), strict=True))
        reports = [study.evaluate(model, part) for part, model in models.items()]
        if output:
            save_frames(Storage(settings), _out_of_fold(study, models), output)
    return {"folds": reports, "mean": _summary(reports, 0), "std": _summary(reports, 1)}


def _summary(reports: Sequence[Json], moment: int) -> Json:
    """Returns each figure's mean or deviation over the folds that define it."""
    summary: Json = {}
    for key, first in reports[0].items():
        if key == "validation":  # A fold's job may have had none.
            continue
        values: list[Any] = [report.get(key) for report in reports]
        if isinstance(first, dict):
            summary[key] = _summary(values, moment)
        elif not isinstance(first, list):
            known = [value for value in values if value is not None]
            summary[key] = (fmean, stdev)[moment](known) if len(known) > moment else None
    return summary


def _out_of_fold(
    study: Study,
    models: Mapping[int, Model],
) -> Iterator[pl.DataFrame]:
    """Yields every row in the input's order. Those that no fold measures get nulls."""
    rows, (first, model) = study.rows, next(iter(models.items()))
    table = study.table(model, None, [part := rows.columns["measured_in"], *rows.kept])
    labels = [one for one in table.table.having("label") if one.name not in rows.kept.values()]
    for batch in table.batches():
        folds = np.maximum(batch.kept[part].to_numpy() - first + 1, 0)
        kept = batch.kept.select(pl.col(ours).alias(name) for ours, name in rows.kept.items())
        columns = [*kept, *(typed(field, batch) for field in labels)]
        if "fold" in (column.name for column in columns):
            raise InputError("The kept column 'fold' has the name of an output. Rename it.")
        known = Batch(batch.rows, batch.columns, pl.DataFrame([*columns, pl.Series("fold", folds)]))
        own = [np.flatnonzero(folds == fold) for fold in range(len(models) + 1)]
        scorers = zip([model, *models.values()], own, strict=True)
        frames = [prediction_frame(one, known.select(at)) for one, at in scorers if at.size]
        frame = pl.concat(frames)[np.argsort(np.concatenate(own))]
        outputs = frame.columns[len(columns) :]
        yield frame.with_columns(pl.when(pl.col("fold") > 0).then(pl.col(outputs)))
