"""Raw rows from Python: arrays, data frames and dicts. It imports no data frame library."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.data.columns import Batch, Coded, Vocabulary, as_number, listed, spell
from nn.data.table import Field


def to_batch(rows: Any, fields: Sequence[Field], missing: Sequence[str], precision: str) -> Batch:
    markers = {"", *map(spell, missing)}
    columns: dict[str, Array | Coded] = {}
    count = 0
    for field, cells in zip(fields, _columns(rows, [field.name for field in fields]), strict=True):
        if cells.ndim != 1 or (columns and len(cells) != count):
            raise InputError(f"The column {field.name!r} must have one value for each row.")
        count = len(cells)
        columns[field.name] = (
            _numbers(cells, field.name, markers, precision)
            if field.is_number
            else _coded(cells, markers)
        )
    return Batch(count, columns)


def _columns(rows: Any, names: list[str]) -> list[Array]:
    if isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        rows = {key: np.array([row.get(key) for row in rows], object) for key in keys}
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):
        keys = list(rows if isinstance(rows, Mapping) else rows.columns)
        given = Vocabulary([str(key).strip() for key in keys])
        # Columns that were only ever numbered are matched by position.
        is_positional = all(name.isdecimal() for name in names) and len(keys) == len(names)
        if not is_positional or all(given.find(name) is not None for name in names):
            keys = [keys[given.require(name, "The model", "the input")] for name in names]
        return [np.asarray(rows[key]) for key in keys]
    table = rows if isinstance(rows, np.ndarray) else np.array(rows, object)
    if table.ndim != 2 or table.shape[1] != len(names):
        raise InputError(
            f"The model needs a 2-D array with {len(names)} columns ({listed(names)}), "
            f"not one of shape {table.shape}."
        )
    return list(np.asarray(table).T)


def _numbers(cells: Array, name: str, markers: set[str], precision: str) -> Array:
    if cells.dtype.kind not in "biuf":
        cells = np.array([_number(cell, name, markers) for cell in cells.tolist()], float)
    with np.errstate(over="ignore"):
        values = cells.astype(precision, copy=False)
    if codes := [code for text in markers if (code := as_number(text)) is not None]:
        values = np.where(np.isin(values, np.array(codes, precision)), np.nan, values)
    if np.isinf(values).any():
        raise InputError(
            f"The column {name!r} holds too large a number, in row {np.isinf(values).argmax()}."
        )
    return values


def _number(cell: Any, name: str, markers: set[str]) -> float:
    if isinstance(cell, int | float):
        return cell
    text = spell(cell)
    value = float("nan") if text in markers else as_number(text)
    if value is None:
        raise InputError(f"The column {name!r} holds {text[:60]!r}, which is not a number.")
    return value


def _coded(cells: Array, markers: set[str]) -> Coded:
    places: dict[Any, int] = {}
    codes = [places.setdefault(cell, len(places)) for cell in cells.tolist()]
    levels = ["" if text in markers else text for text in map(spell, places)]
    return Coded(levels, np.array(codes, np.intp))
