"""Reads a table as a model needs it, and gives its rows the history that the model reads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from guagua_py.config import Settings, read_options
from guagua_py.keys import FRAMEWORK_KEYS
from guagua_py.storage import Storage
from guagua_py.values import TEXTS
from guagua_py.wire import Array
from nn.data.cells import inherited_formats
from nn.data.columns import Batch
from nn.data.history.coverage import Coverage
from nn.data.history.stage import Part
from nn.data.history.tables import as_read, event_table, label_fields
from nn.data.history.windows import history_of
from nn.data.read.frames import column_names, to_batch
from nn.data.read.options import DIALECT_KEYS, ENCODING_KEYS, INPUT_KEYS, LABEL_KEYS, InputOptions
from nn.data.read.preview import preview_table
from nn.data.read.reader import BadRows
from nn.model.scorer import Scorer

NO_HISTORY = "none"
_OPTION = "the argument `history`, or start from nothing with history='none'"


def reading_options(model: Scorer, settings: Settings) -> InputOptions:
    """Returns the given settings, with the dialect of training as their defaults."""
    inherited = {key.name: model.settings.get(key.name, key.default) for key in DIALECT_KEYS}
    # The model's own column names serve for a file without a header, label or no label.
    if not inherited["input.header"]:
        inherited["input.columns"] = None
    options = read_options(InputOptions, settings.with_defaults(inherited))
    formats = inherited_formats(model.rules.time_format, options.time_format)
    return replace(options, time_format=formats)


def patterns_of(storage: Storage, path: str) -> list[str]:
    return [path] if storage.status(path) else TEXTS.parse(path)


def events_in(model: Scorer, storage: Storage, options: InputOptions, path: str) -> Part:
    """Returns all the rows of a table, whatever `input.where` keeps."""
    assert model.history
    options, needed = replace(options, where=None), [field.name for field in model.history.fields]
    preview = preview_table(storage, options, patterns_of(storage, path), needed)
    return Part(
        event_table(model.history, preview, model.columns), preview.source(storage, options)
    )


def records_of(model: Scorer, events: Any) -> Array:
    """Returns the records of a frame, or of the table at a path."""
    history = model.history
    assert history
    if not isinstance(events, str) and not hasattr(events, "__fspath__"):
        return history.records(_parsed(model, events))
    settings = Settings([*FRAMEWORK_KEYS, *INPUT_KEYS, *ENCODING_KEYS, *LABEL_KEYS], [])
    storage = Storage(settings)
    table, source, *_ = events_in(model, storage, reading_options(model, settings), str(events))
    parts = [history.records(batch) for _, batch in source.read(storage, table, BadRows(0))]
    return np.hstack([history.no_records, *parts])


def with_history(model: Scorer, rows: Any, earlier: Sequence[Any], kept: Any = None) -> Batch:
    """Parses rows that Python holds, and adds their history among themselves and `earlier`.

    `kept` are further events. Unlike `earlier`, they do not turn off the check for gaps.
    """
    history = model.history
    assert history
    batch, coverage = _parsed(model, rows), Coverage()
    given = [one for one in earlier if not (isinstance(one, str) and one.lower() == NO_HISTORY)]
    parts = [history.records(batch), *(records_of(model, one) for one in given)]
    parts += [] if kept is None else [records_of(model, kept)]
    for number, records in enumerate(parts):
        coverage.add(history, records, is_asking=not number)
    if given or not earlier:
        coverage.require(history, bool(given), _OPTION)
    found = history_of(history, history.columns, np.hstack(parts), slice(batch.rows))
    return Batch(batch.rows, batch.columns | dict(zip(history.names, found, strict=True)))


def _parsed(model: Scorer, rows: Any) -> Batch:
    history = model.history
    assert history
    labels = label_fields(history, column_names(rows), "The input")
    exposures = {field.name: field for field in model.features if field.role == "exposure"}
    fields = [exposures.get(field.name, field) for field in as_read([*history.fields, *labels])]
    return to_batch(rows, fields, model.rules)
