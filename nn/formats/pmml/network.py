"""Expresses the preprocessing as PMML's transformations, and the program as its neurons."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, indent, tostring

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.data.cells import CellRules
from nn.data.encode.kinds.base import EncodingStep
from nn.data.encode.kinds.category import Levels
from nn.data.encode.kinds.groups import Commonest, LabelStatistic, Pairs
from nn.data.encode.kinds.number import Absent, BinValues, Ramps, Standard
from nn.formats.portable import lookup_table
from nn.kernels.functions import LEAK
from nn.kernels.operations import (
    Affine,
    Combine,
    Concat,
    Embed,
    Feature,
    Operation,
    Program,
    ReadInputs,
    Slice,
)

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

_ACTIVATIONS = {"linear": "identity", "sigmoid": "logistic", "tanh": "tanh", "sin": "sine"}


def element(tag: str, *children: Element, text: Any = None, **attributes: Any) -> Element:
    node = Element(tag, {key: _spelt(value) for key, value in attributes.items()})
    node.extend(children)
    node.text = None if text is None else _spelt(text)
    return node


def serialize(root: Element) -> bytes:
    indent(root, " ")
    # A parser would read a bare carriage return as a line feed.
    return tostring(root, "UTF-8", xml_declaration=True).replace(b"\r", b"&#13;") + b"\n"


def _spelt(value: Any) -> str:
    if isinstance(value, str) and _NOT_XML.search(value):
        raise InputError(f"PMML cannot hold {value[:60]!r}: XML has no such control character.")
    return str(value)


def derived(expression: Element, data_type: str = "double", **name: str) -> Element:
    optype = "continuous" if data_type == "double" else "categorical"
    return element("DerivedField", expression, **name, optype=optype, dataType=data_type)


def step_fields(step: EncodingStep, name: str, rules: CellRules, is_whole: bool) -> list[Element]:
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


def _expression(step: EncodingStep, precision: str, data_type: str) -> Element:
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


def _trimmed(step: EncodingStep) -> Element:
    return _apply("trimBlanks", element("FieldRef", field=step.column))


def _constant(value: float) -> Element:
    return element("Constant", text=value, dataType="double")


class Unit(NamedTuple):
    """Stands for a neuron's output times a gain, which goes into its readers' weights."""

    id: int
    gain: float = 1.0


Units = Sequence[Unit]
Sum = tuple[float, Iterable[tuple[Unit, float]]]
"""A sum is a bias and a weight for each of some units."""


class Neurons:
    def __init__(self, column_names: Sequence[str], exposure: str | None = None) -> None:
        """Takes the names of the derived fields that hold the encoded row, and of any exposure."""
        self.inputs: list[Element] = []
        self.layers: list[Element] = []
        self._column_names = column_names
        self._count = 0
        self._features: dict[Feature, Units] = {}
        self._offsets: list[tuple[Unit, float]] = []
        if exposure:  # No neuron multiplies, so its logarithm is added before the exponential.
            self._offsets.append((unit := self._new_unit(), 1))
            logarithm = element("Apply", element("FieldRef", field=exposure), function="ln")
            self.inputs.append(element("NeuralInput", derived(logarithm), id=unit.id))

    def network(self, program: Program, bags: Array) -> Units:
        """Adds every bag's neurons, and returns the means of their outputs."""
        outputs = []
        for weights in bags:
            values: list[Units] = []
            for op, matrix in zip(program.operations, program.matrices(weights), strict=True):
                values.append(self._operation(op, [values[at] for at in op.sources], matrix))
            outputs.append([unit for head in program.heads for unit in values[head.place]])
        return outputs[0] if len(outputs) == 1 else self._combine("average", outputs)

    def with_odds(self, chances: Units, factors: Sequence[float]) -> Units:
        """Multiplies the odds. A floor far below any score that counts keeps 1 / chance finite."""
        inverses = self.layer("reciprocal", [(1e-100, [(unit, 1)]) for unit in chances])
        pairs = zip(inverses, factors, strict=True)
        return self.layer("reciprocal", [(1 - 1 / k, [(unit, 1 / k)]) for unit, k in pairs])

    def layer(self, function: str, sums: Iterable[Sum], **attributes: str) -> Units:
        units, neurons = [], []
        for bias, terms in sums:
            weights: dict[int, float] = {}
            for unit, weight in terms:
                weights[unit.id] = weights.get(unit.id, 0) + weight * unit.gain
            links = (Element("Con", {"from": str(k), "weight": str(w)}) for k, w in weights.items())
            units.append(self._new_unit())
            neurons.append(element("Neuron", *links, id=units[-1].id, bias=bias))
        size = len(neurons)
        self.layers.append(
            element(
                "NeuralLayer",
                *neurons,
                numberOfNeurons=size,
                activationFunction=function,
                **attributes,
            )
        )
        return units

    def _new_unit(self, gain: float = 1.0) -> Unit:
        self._count += 1
        return Unit(self._count, gain)

    def _read(self, feature: Feature) -> Units:
        if feature not in self._features:
            expressions = feature_inputs(feature, self._column_names[feature.column])
            self._features[feature] = units = [self._new_unit(feature.gain) for _ in expressions]
            self.inputs += (
                element("NeuralInput", derived(expression), id=unit.id)
                for unit, expression in zip(units, expressions, strict=True)
            )
        return self._features[feature]

    def _operation(self, op: Operation, sources: list[Units], matrix: Array) -> Units:
        match op:
            case ReadInputs():
                return [unit for feature in op.features for unit in self._read(feature)]
            case Affine():
                rows = matrix.tolist()
                return self._dense(op, [(r[-1], zip(sources[0], r, strict=False)) for r in rows])
            case Embed():
                levels = self._read(Feature(op.column, "level", op.levels))
                rows = matrix.T.tolist()
                return self.layer("identity", [(0, zip(levels, r, strict=True)) for r in rows])
            case Concat():
                return [unit for source in sources for unit in source]
            case Slice():
                return sources[0][op.first : op.first + op.width]
            case Combine():
                return self._combine(op.how, sources)
        raise InputError(f"PMML cannot hold the operation {type(op).__name__}.")

    def _dense(self, layer: Affine, sums: list[Sum]) -> Units:
        """Adds a dense layer. It builds the activations that PMML lacks from those that it has."""
        name = layer.activation
        given = layer.parameters
        if name in _ACTIVATIONS:
            return self.layer(_ACTIVATIONS[name], sums)
        if name == "exp":
            return self.layer("exponential", [(b, [*terms, *self._offsets]) for b, terms in sums])
        if name == "softmax":
            return self.layer("identity", sums, normalizationMethod="softmax")
        if name == "relu" and not any(given):
            return self.layer("rectifier", sums)
        z = self.layer("identity", sums)
        if name == "leaky_relu" and not any(given[:1]):
            leak = given[1] if given[1:] else LEAK
            return self._mix("identity", (leak, z), (1 - leak, self._mix("rectifier", (1, z))))
        if name == "swish":
            return self._product(z, self._mix("logistic", (1, z)))
        if name == "ptanh":
            tanh = self._mix("tanh", (1, z))
            return self._mix("identity", (0.25, tanh), (0.75, self._mix("rectifier", (1, tanh))))
        detail = f" with the parameters {', '.join(map(str, given))}" if given else ""
        raise InputError(f"PMML cannot hold the activation {name}{detail}. ONNX can.")

    def _combine(self, how: str, sources: Sequence[Units]) -> Units:
        if how in ("product", "max"):
            return reduce(self._product if how == "product" else self._larger, sources)
        count = len(sources)
        shares = {"add": [1.0] * count, "average": [1 / count] * count, "subtract": [1.0, -1.0]}
        return self._mix("identity", *zip(shares[how], sources, strict=True))

    def _larger(self, a: Units, b: Units) -> Units:
        return self._mix("identity", (1, a), (1, self._mix("rectifier", (1, b), (-1, a))))

    def _product(self, a: Units, b: Units) -> Units:
        """Multiplies with squares, since 4ab is (a + b)² - (a - b)²."""
        plus, minus = (self._mix("square", (1, a), (sign, b)) for sign in (1, -1))
        return self._mix("identity", (0.25, plus), (-0.25, minus))

    def _mix(self, function: str, *parts: tuple[float, Units]) -> Units:
        """Adds a layer that applies the function to a weighted sum of the parts, unit by unit."""
        terms = [[(unit, share) for unit in units] for share, units in parts]
        return self.layer(function, [(0, own) for own in zip(*terms, strict=True)])
