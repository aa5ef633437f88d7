"""ONNX: one graph from the raw columns to the scores, computed in the model's precision."""

import os
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.data.columns import Batch, Coded
from nn.data.encode.encoder import Target
from nn.data.encode.field import Field
from nn.data.encode.kinds.base import EncodingStep
from nn.data.encode.kinds.category import Levels
from nn.formats.portable import (
    ascii_lower,
    lookup_table,
    origin,
    output_name,
    private_prefix,
    require_no_text,
)
from nn.kernels.functions import LARGEST_EXPONENT, LEAK
from nn.kernels.operations import (
    Affine,
    Combine,
    Concat,
    Embed,
    Feature,
    Operation,
    ReadInputs,
    Slice,
)
from nn.model.model import Model

# onnxruntime reports to Microsoft from its import on, unless this is set.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
try:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise InputError(f'ONNX needs {error.name}. Install it: pip install ".[onnx]"') from error

# StringSplit came with opset 20, and LabelEncoder's tensors with 4 of ai.onnx.ml.
_OPSETS = {"": 20, "ai.onnx.ml": 4}
_IR_VERSION = 9
_PLAIN_ACTIVATIONS = {"linear": "Identity", "tanh": "Tanh", "sin": "Sin", "softmax": "Softmax"}
_COMBINATIONS = {"add": "Add", "average": "Add", "product": "Mul", "max": "Max", "subtract": "Sub"}


def to_bytes(model: Model) -> bytes:
    require_no_text(model, "ONNX")
    graph = _Graph(model)
    inputs = [_declare(field.name, _input_type(field, model)) for field in model.features]
    outputs = graph.results(graph.network())
    exported = helper.make_model(
        helper.make_graph(graph.nodes, "guagua-nn", inputs, outputs, graph.constants),
        producer_name="guagua-py",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
    )
    helper.set_model_props(exported, origin(model))
    return exported.SerializeToString()


def scorer(content: bytes, original: Model) -> Callable[[Batch], Array]:
    """Returns a function that scores raw columns with the exported file, in onnxruntime."""
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [
        output_name(original, "score" if target.classes else "prediction", target)
        for target in original.encoder.targets
    ]

    def score(batch: Batch) -> Array:
        feed = {
            name: column.translate(column.levels, object) if isinstance(column, Coded) else column
            for name, column in batch.columns.items()
        }
        return np.column_stack(session.run(names, feed))

    return score


def _declare(name: str, element_type: int, *width: int) -> Any:
    return helper.make_tensor_value_info(name, element_type, ["rows", *width])


def _input_type(field: Field, model: Model) -> int:
    kind = field.kind.precision(model.precision) if field.kind.is_numeric else object
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(kind)))


def _int64s(*numbers: int) -> Array:
    return np.array(numbers, np.int64)


class _Graph:
    """Collects nodes. A `str` names a tensor, which has a row for each input row."""

    def __init__(self, model: Model) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.type = helper.np_dtype_to_tensor_dtype(np.dtype(model.precision))
        self._model = model
        self._prefix = private_prefix(model)
        self._rules = model.rules
        self._kinds = {field.name: field.kind for field in model.features}
        self._derived: dict[str, str] = {}

    def node(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Adds a node. Arrays become constants, as do numbers and lists, in the model's type."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        name = name or f"{self._prefix}{len(self.nodes)}"
        outputs = [name, f"{name}_unused"] if operator in ("StringSplit", "TopK") else [name]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        if not isinstance(value, np.ndarray):
            value = np.array(value, self._model.precision)
        name = f"{self._prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(value, name))
        return name

    def network(self) -> list[str]:
        """Returns each head's outputs, as the mean of the bags'."""
        program = self._model.program
        for name, step in self._model.encoder.derived.items():
            self._derived[name] = self._step(step)
        columns = [self._step(step) for step in self._model.encoder.steps]
        shared = {
            place: self.node("Concat", *(self._expand(f, columns) for f in op.features), axis=1)
            for place, op in enumerate(program.operations)
            if isinstance(op, ReadInputs)
        }
        bags = []
        for weights in self._model.bags.astype(self._model.precision):
            values: list[str] = []
            for op, matrix in zip(program.operations, program.matrices(weights), strict=True):
                sources = [values[at] for at in op.sources] or columns
                values.append(shared.get(len(values)) or self._operation(op, sources, matrix))
            bags.append([values[head.place] for head in program.heads])
        return [self._combine("average", heads) for heads in zip(*bags, strict=True)]

    def results(self, heads: list[str]) -> list[Any]:
        outputs = self.node("Cast", self.node("Concat", *heads, axis=1), to=TensorProto.DOUBLE)
        if factors := self._model.calibration:
            one = np.array(1.0)
            against = self.node("Sub", self.node("Div", one, outputs), one)
            against = self.node("Div", against, np.array(factors))
            outputs = self.node("Div", one, self.node("Add", one, against))
        places = np.arange(sum(target.outputs for target in self._model.encoder.targets))
        return [
            declared
            for target, (own,) in self._model.by_target(places[None])
            for declared in self._result(target, outputs, own)
        ]

    def _result(self, target: Target, outputs: str, places: Array) -> list[Any]:
        prediction, score = (output_name(self._model, k, target) for k in ("prediction", "score"))
        index = places if target.outputs > 1 else places.reshape(())
        values = self.node("Gather", outputs, index, axis=1, name=score if target.classes else "")
        if not target.classes:
            self.node("Identity", self._amounts(target, values), name=prediction)
            return [_declare(prediction, TensorProto.DOUBLE, *index.shape)]
        if target.outputs > 1:
            best = self.node("ArgMax", values, axis=1, keepdims=0)
        else:
            best = self._index(self.node("Greater", values, np.array(0.5)))
        self.node("Gather", np.array(target.classes, object), best, name=prediction)
        return [
            _declare(prediction, TensorProto.STRING),
            _declare(score, TensorProto.DOUBLE, *index.shape),
        ]

    def _amounts(self, target: Target, values: str) -> str:
        if target.outputs > 1:
            values = self.node("TopK", values, _int64s(target.outputs), largest=0)
        values = self.node("Mul", values, np.array(target.std, float))
        values = self.node("Add", values, np.array(target.mean, float))
        if target.floor is not None:
            values = self.node("Max", values, np.array(target.floor, float))
        if not target.exposure:
            return values
        # A graph cannot refuse a row, so one without a valid exposure gets NaN.
        _, missing = self._numbers(target.exposure)
        given = self.node("Cast", target.exposure, to=TensorProto.DOUBLE)
        is_valid = self.node("Not", self.node("Squeeze", missing, _int64s(1)))
        is_valid = self.node("And", is_valid, self.node("Greater", given, np.array(0.0)))
        factors = self.node("Div", given, np.array(target.usual_exposure, float))
        return self.node("Where", is_valid, self.node("Mul", values, factors), np.array(np.nan))

    def _step(self, step: EncodingStep) -> str:
        """Returns the column that the step makes, as a matrix."""
        if isinstance(step, Levels):
            return self._lookup(step)
        xs, gaps = zip(*map(self._numbers, step.columns), strict=True)
        x, blank = (xs, (np.nan,) * len(xs)) if len(xs) > 1 else (xs[0], np.nan)
        missing, value = (
            reduce(lambda a, b: self.node("Or", a, b), gaps),
            step.to_onnx(self.node, x),
        )
        return self.node("Where", missing, step.apply_one(blank), self._number(value))

    def _numbers(self, column: str) -> tuple[str, str]:
        """Returns a raw or derived column as a matrix, and which of its cells are missing."""
        if derived := self._derived.get(column):
            return derived, self.node("IsNaN", derived)
        x = self.node("Unsqueeze", column, _int64s(1))
        missing = self.node("IsNaN", x)
        kind = self._kinds[column]
        for code in np.array(
            kind.markers(self._rules.of(column)), kind.precision(self._model.precision)
        ):
            missing = self.node("Or", missing, self.node("Equal", x, np.array(code)))
        return x, missing

    def _lookup(self, step: Levels) -> str:
        folded, exact, other = lookup_table(step, self._rules.of(step.column), ascii_lower)
        # Splitting nowhere trims the spaces. One more row keeps the shape if all are blank.
        texts = self.node("Concat", step.column, np.array(["."], object), axis=0)
        texts = self.node("Reshape", self.node("StringSplit", texts, maxsplit=0), _int64s(-1))
        # No other locale is installed everywhere.
        lower = self.node("StringNormalizer", texts, case_change_action="LOWER", locale="C")
        values = [other, *folded.values(), *exact.values()]
        places = self._places(lower, list(folded), 1)
        if exact:
            places = self.node("Add", places, self._places(texts, list(exact), 1 + len(folded)))
        places = self.node("Slice", places, _int64s(0), _int64s(-1))
        return self.node("Gather", values, self.node("Unsqueeze", places, _int64s(1)))

    def _places(self, texts: str, keys: list[str], first: int) -> str:
        """Numbers the keys from `first`, and gives 0 for any other text."""
        return self.node(
            "LabelEncoder",
            texts,
            domain="ai.onnx.ml",
            keys_strings=keys,
            values_int64s=list(range(first, first + len(keys))),
            default_int64=0,
        )

    def _expand(self, feature: Feature, columns: list[str]) -> str:
        position = columns[feature.column]
        steps = list(range(feature.size))
        if feature.kind == "value":
            return position
        if feature.kind == "level":
            inputs = self._number(self.node("Equal", position, steps))
        else:
            shares = self.node("Clip", self.node("Sub", position, steps), 0, 1)
            inputs = self.node("Sub", shares, [step < feature.size // 2 for step in steps])
        return inputs if feature.gain == 1 else self.node("Mul", inputs, feature.gain)

    def _operation(self, op: Operation, sources: list[str], matrix: Array) -> str:
        match op:
            case Affine():
                sums = self.node("Gemm", sources[0], matrix[:, :-1], matrix[:, -1], transB=1)
                return self._activate(op, sums)
            case Embed():
                return self.node("GatherND", matrix, self._index(sources[op.column]))
            case Concat():
                return self.node("Concat", *sources, axis=1)
            case Slice(first=first, width=width):
                return self.node("Slice", sources[0], *map(_int64s, (first, first + width, 1)))
            case Combine():
                return self._combine(op.how, sources)
        raise InputError(f"ONNX cannot hold the operation {type(op).__name__}.")

    def _combine(self, how: str, sources: Sequence[str]) -> str:
        result = reduce(lambda a, b: self.node(_COMBINATIONS[how], a, b), sources)
        is_mean = how == "average" and len(sources) > 1
        return self.node("Div", result, len(sources)) if is_mean else result

    def _activate(self, layer: Affine, z: str) -> str:
        node = self.node
        given = layer.parameters
        match layer.activation:
            case name if name in _PLAIN_ACTIVATIONS:
                return node(_PLAIN_ACTIVATIONS[name], z)
            case "sigmoid":
                # The runtime's own Sigmoid is only good to 1e-7, which would tie the rarest scores.
                return node("Reciprocal", node("Add", node("Exp", node("Neg", z)), 1))
            case "exp":
                return node("Exp", node("Clip", z, -LARGEST_EXPONENT, LARGEST_EXPONENT))
            case "relu" if not any(given):
                return node("Relu", z)
            case "relu":
                knee, floor = (*given, 0)[:2]
                return node("Where", node("Greater", z, knee), z, floor)
            case "leaky_relu":
                knee, leak = given + (0, LEAK)[len(given) :]
                return node("Where", node("Greater", z, knee), z, node("Mul", z, leak))
            case "swish":
                # Older runtimes fuse a product with Sigmoid into an operator that lacks float64.
                return node("Div", z, node("Add", node("Exp", node("Neg", z)), 1))
            case "log":
                return node("Mul", node("Sign", z), node("Log", node("Add", node("Abs", z), 1)))
            case "ptanh":
                return node("Mul", node("Tanh", z), node("Where", node("Greater", z, 0), 1, 0.25))
        raise InputError(f"ONNX cannot hold the activation {layer.activation}.")

    def _number(self, tensor: str) -> str:
        return self.node("Cast", tensor, to=self.type)

    def _index(self, tensor: str) -> str:
        return self.node("Cast", tensor, to=TensorProto.INT64)
