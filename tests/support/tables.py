"""Reading all the cells of a table, as a job's workers would."""

import json
from dataclasses import replace

import polars as pl

from guagua_py import configure
from guagua_py.codec import from_json, to_json
from guagua_py.config import read_options
from guagua_py.storage import Storage
from nn.data.read.options import InputOptions
from nn.data.read.preview import preview_table
from nn.data.read.reader import BadRows
from nn.training.application import NNApplication


def rows_of(path, values=None):
    """Returns the rows in the order of their column `id`, through a plan that was stored."""
    settings = configure(NNApplication, values or {})
    storage, options = Storage(settings), read_options(InputOptions, settings)
    preview = preview_table(storage, options, [str(path)])
    table = preview.table(preview.names, [], "float64")
    names = preview.columns(preview.names)
    table = replace(table, keep=names)
    table = as_sent(table)
    source = as_sent(preview.source(storage, options))
    rows = [
        row
        for *_, raw in source.read_cells(storage, table)
        for row in pl.DataFrame(raw.cells).select(names).to_dicts()
    ]
    for row in rows:
        # Partition values arrive as text.
        row |= {name: int(row[name]) for name in ("month", "period") if row.get(name)}
    return sorted(rows, key=lambda row: int(row["id"]))


def ids_where(path, where, values=None):
    """Returns the column `id` of the rows that meet the condition."""
    settings = configure(NNApplication, {"input.where": where} | (values or {}))
    storage, options = Storage(settings), read_options(InputOptions, settings)
    preview = preview_table(storage, options, [str(path)])
    table = replace(preview.table(preview.names, [], "float64"), keep=["id"])
    batches = preview.source(storage, options).read(storage, table, BadRows(0))
    return sorted(int(one) for _, batch in batches for one in batch.kept["id"])


def as_sent(value):
    """Returns what another process would make of it."""
    return from_json(type(value), json.loads(json.dumps(to_json(type(value), value))))
