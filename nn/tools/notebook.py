"""Explains a model by rows that Python holds."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import polars as pl

from guagua_py.launch.submit import configure
from guagua_py.storage import Storage
from guagua_py.wire import Array
from nn.data.read.frames import to_batch
from nn.evaluation.evaluation import Questions
from nn.evaluation.importance import for_every_column, permutation_importance
from nn.evaluation.report import ReportWriter
from nn.model.events import NO_HISTORY, with_history
from nn.model.model import Model
from nn.training.application import NNApplication
from nn.training.in_process import as_table, held_out

_FEWEST_UNSEEN_ROWS = 50
_ROWS_SCORED = 100_000


@dataclass(frozen=True, repr=False)
class Page:
    """A report, which a notebook shows inline."""

    html: str

    def save(self, path: Any) -> None:
        Storage(configure(NNApplication)).replace(str(path), self.html.encode())

    def _repr_html_(self) -> str:
        """A frame keeps the page's style and the notebook's apart."""
        style = "width:100%;height:800px;border:0"
        return f'<iframe sandbox style="{style}" srcdoc="{escape(self.html)}"></iframe>'


def page_of(
    name: str, model: Model, rows: pl.DataFrame, asked: Questions, earlier: pl.DataFrame | None
) -> Page:
    """Without `earlier` events, any history starts from nothing."""
    with as_table(rows) as folder, ExitStack() as stack:
        history = NO_HISTORY if earlier is None else stack.enter_context(as_table(earlier))
        settings = configure(NNApplication, {"history.input": history if model.history else None})
        report = ReportWriter(settings, (name, model), folder, asked)
        return Page(report.page("a data frame").decode())


def importances(
    model: Model,
    names: Sequence[str],
    trained: pl.DataFrame,
    validation: pl.DataFrame | None,
    events: pl.DataFrame | None,
) -> Array:
    """Returns each column's share of the rises in the error, on unseen rows if there are enough."""
    trained = _with_history_columns(model, trained, events)
    if validation is None:
        unseen = held_out(trained, model)
    else:
        unseen = _with_history_columns(model, validation, events)
    rows = unseen if unseen.height >= _FEWEST_UNSEEN_ROWS else trained
    effort = for_every_column(model, _ROWS_SCORED)
    rows = rows.sample(min(rows.height, effort.rows), seed=0)
    fields = [field for field in model.fields if field.name in rows.columns]
    weight = next((field.name for field in fields if field.role == "weight"), None)
    found = permutation_importance(model, to_batch(rows, fields, model.rules), effort, weight)
    rises = np.maximum(np.nansum(found.rises, (0, 2)), 0)
    columns = model.history.columns if model.history else ()
    made_of = {column.name: [*column.entity, column.subject] for column in columns}
    shares = dict.fromkeys(names, 0.0)
    for name, rise in zip(found.columns, rises / (rises.sum() or 1), strict=True):
        parts = [part for part in made_of.get(name, [name]) if part in shares]
        for part in parts:
            shares[part] += rise / len(parts)
    return np.array([*shares.values()])


def _with_history_columns(
    model: Model, rows: pl.DataFrame, events: pl.DataFrame | None
) -> pl.DataFrame:
    if not model.history:
        return rows
    batch = with_history(model, rows, [NO_HISTORY], events)
    return rows.with_columns(pl.Series(name, batch.numbers(name)) for name in model.history.names)
