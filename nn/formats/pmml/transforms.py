"""The preprocessing as PMML's expressions."""

from collections.abc import Iterable, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from guagua_py.errors import InputError
from nn.data.cells import CellRules
from nn.data.encode.kinds.base import Step
from nn.data.encode.kinds.category import Levels
from nn.data.encode.kinds.groups import Commonest, LabelStatistic, Pairs
from nn.data.encode.kinds.number import Absent, BinValues, Ramps, Standard
from nn.formats.pmml.elements import element
from nn.formats.portable import lookup_table
from nn.kernels.operations import Feature


def derived(expression: Element, data_type: str = "double", **name: str) -> Element:
    optype = "continuous" if data_type == "double" else "categorical"
    return element("DerivedField", expression, **name, optype=optype, dataType=data_type)


def step_fields(step: Step, name: str, rules: CellRules, is_whole: bool) -> list[Element]:
    """Returns the step's derived fields. The last is called `name` and holds its result."""
    data_type = "integer" if is_whole or step.feature(0).kind == "level" else "double"
    if not isinstance(step, Levels):
        return [derived(_expression(step, rules.precision, data_type), data_type, name=name)]
    folded, exact, other = lookup_table(step, rules, str.lower)
    missing = folded.pop("")
    lookup = _table([f"{name}_text"], (folded | exact).items(), data_type, missing, other)
    key = lower = _apply("lowercase", _trimmed(step))
    if exact:
        texts = sorted(set(map(str.lower, exact)))
        cased = (element("Constant", text=text, dataType="string") for text in texts)
        key = _apply("if", _apply("isIn", lower, *cased), _trimmed(step), lower)
    # An `if` without a third argument gives a missing value.
    is_filled = _apply("greaterThan", _apply("stringLength", _trimmed(step)), _constant(0))
    is_given = _apply("isNotMissing", element("FieldRef", field=step.column))
    text = _apply("if", is_given, _apply("if", is_filled, key))
    return [derived(text, "string", name=f"{name}_text"), derived(lookup, data_type, name=name)]


def feature_inputs(feature: Feature, name: str) -> list[Element]:
    """Returns the inputs that the encoded column `name` stands for, before the gain."""
    if feature.kind == "value":
        return [element("FieldRef", field=name)]
    if feature.kind == "level":
        return [element("NormDiscrete", field=name, value=level) for level in range(feature.size)]
    lows = [-(step < feature.size // 2) for step in range(feature.size)]
    return [_line(name, [(step, low), (step + 1, low + 1)]) for step, low in enumerate(lows)]


def _table(
    fields: Sequence[str],
    rows: Iterable[Sequence[Any]],
    data_type: str,
    missing: float,
    other: float,
) -> Element:
    """Each row has a cell for each field, and then the result."""
    columns = [*["input", "second"][: len(fields)], "output"]
    lines = [
        element("row", *(element(name, text=x) for name, x in zip(columns, row, strict=True)))
        for row in rows
    ]
    return element(
        "MapValues",
        *(
            element("FieldColumnPair", field=f, column=c)
            for f, c in zip(fields, columns, strict=False)
        ),
        *([element("InlineTable", *lines)] if lines else []),
        outputColumn="output",
        dataType=data_type,
        mapMissingTo=missing,
        defaultValue=other,
    )


def _expression(step: Step, precision: str, data_type: str) -> Element:
    column = step.column
    missing = step.apply_one((np.nan, np.nan) if len(step.columns) > 1 else np.nan)
    match step:
        case Commonest(count=count):
            return _table([column], ((n, n) for n in range(count)), data_type, count, count)
        case LabelStatistic(values=values):
            return _table([column], enumerate(values), data_type, missing, missing)
        case Pairs(size=size, keys=keys):
            pairs = ((*divmod(key, size), place) for place, key in enumerate(keys))
            return _table(step.columns, pairs, data_type, missing, missing)
        case Absent():
            is_missing = _apply("isMissing", element("FieldRef", field=column))
            return _apply("if", is_missing, _constant(1), _constant(0))
        case Standard(std=0):
            return _constant(0)
        case Standard(mean=mean, std=std, clip=clip):
            points = [(mean + z * std, z) for z in (-(clip or 1), clip or 1)]
            return _line(column, points, "asExtremeValues" if clip else "asIs", mapMissingTo=0)
        case Ramps(edges=edges):
            return _line(column, [(x, y) for y, x in enumerate(edges)], mapMissingTo=missing)
        case BinValues(edges=edges, values=values):
            # An interval needs a margin, and not every engine heeds a default value.
            margins = [_margin(edge, precision) for edge in edges] or [0.0]
            values = values[:-1] if edges else values[:1] * 2
            bins = map(_bin, [None, *margins], [*margins, None], values)
            return element(
                "Discretize", *bins, field=column, mapMissingTo=missing, dataType=data_type
            )
    raise InputError(
        f"PMML cannot hold the encoding {step.tag!r} of column {column!r}. Try ONNX, or train "
        "with the column in guagua.input.ignore."
    )


def _margin(edge: float, precision: str) -> float:
    """Returns the least double that rounds to the edge, for engines that never round to float."""
    if precision == "float64":
        return edge
    below = float(np.nextafter(np.float32(edge), np.float32(-np.inf)))
    return float(np.nextafter((below + edge) / 2, edge))


def _bin(low: float | None, high: float | None, value: float) -> Element:
    margins = {k: x for k, x in (("leftMargin", low), ("rightMargin", high)) if x is not None}
    interval = element("Interval", closure="openOpen" if low is None else "closedOpen", **margins)
    return element("DiscretizeBin", interval, binValue=value)


def _line(
    field: str,
    points: Iterable[tuple[float, float]],
    outliers: str = "asExtremeValues",
    **attributes: float,
) -> Element:
    norms = (element("LinearNorm", orig=x, norm=y) for x, y in points)
    return element("NormContinuous", *norms, field=field, outliers=outliers, **attributes)


def _apply(function: str, *arguments: Element) -> Element:
    return element("Apply", *arguments, function=function)


def _trimmed(step: Step) -> Element:
    return _apply("trimBlanks", element("FieldRef", field=step.column))


def _constant(value: float) -> Element:
    return element("Constant", text=value, dataType="double")
