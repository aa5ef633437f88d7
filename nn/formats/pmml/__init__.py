"""Writes PMML 4.4: one NeuralNetwork, with the preprocessing as its local transformations."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from guagua_py.errors import InputError
from nn.data.cells import CellRules
from nn.data.columns import as_number
from nn.data.encode.encoder import Encoder, Target
from nn.data.encode.field import Field
from nn.data.encode.folds import summed_groups
from nn.formats.pmml.network import Neurons, Sum, Units, derived, element, serialize, step_fields
from nn.formats.pmml.reader import scorer
from nn.formats.portable import origin, output_name, private_prefix, require_no_text
from nn.model.model import Model

MAX_WEIGHTS = 2_000_000
MAX_GROUPS = 100_000

__all__ = ["scorer", "to_bytes"]


def to_bytes(model: Model) -> bytes:
    require_no_text(model, "PMML")
    steps = model.encoder.steps
    targets = model.encoder.targets
    if len({bool(target.classes) for target in targets}) > 1:
        raise InputError("PMML cannot hold labels of both classes and numbers. ONNX can.")
    if any(len(target.quantiles) > 1 for target in targets):
        raise InputError("PMML cannot hold several quantiles of a label (nn.quantiles). ONNX can.")
    if model.weights.size > MAX_WEIGHTS:
        raise InputError(
            f"PMML cannot hold {model.weights.size} weights; the limit is {MAX_WEIGHTS}. ONNX can. "
            "For PMML, train with guagua.nn.bags=1, or fewer guagua.encode.bins."
        )
    groups = _group_columns(model.encoder)
    prefix = private_prefix(model)
    names = [f"{prefix}{place}" for place in range(len(steps))]
    neurons = Neurons(names, model.encoder.exposure)
    outputs = neurons.network(model.program, model.bags)
    if model.calibration:
        outputs = neurons.with_odds(outputs, model.calibration)
    ends = list(_output_neurons(model, neurons, outputs))
    units = neurons.layer("identity", [total for total, _ in ends])
    fields = [_feature_field(field, model.rules.of(field.name)) for field in model.features]
    transformations = [
        field
        for name, step in (*model.encoder.derived.items(), *zip(names, steps, strict=True))
        for field in step_fields(step, name, model.rules.of(step.column), name in groups)
    ]
    network = element(
        "NeuralNetwork",
        element(
            "MiningSchema",
            *(element("MiningField", name=name) for name in model.feature_names),
            *(element("MiningField", name=t.column, usageType="target") for t in targets),
        ),
        element("Output", *(field for t in targets for field in _output_fields(model, t))),
        element("LocalTransformations", *transformations),
        element("NeuralInputs", *neurons.inputs),
        *neurons.layers,
        element(
            "NeuralOutputs",
            *(
                element("NeuralOutput", derived(meaning), outputNeuron=unit.id)
                for unit, (_, meaning) in zip(units, ends, strict=True)
            ),
        ),
        functionName="classification" if targets[0].classes else "regression",
        activationFunction="identity",
    )
    return serialize(
        element(
            "PMML",
            _header(model),
            element("DataDictionary", *fields, *map(_target_field, targets)),
            network,
            xmlns="http://www.dmg.org/PMML-4_4",
            version="4.4",
        )
    )


def _header(model: Model) -> Element:
    facts = origin(model)
    return element(
        "Header",
        *(element("Extension", name=name, value=value) for name, value in facts.items()),
        element("Application", name="guagua-py"),
        modelVersion=facts["guagua.model_sha256"],
    )


def _group_columns(encoder: Encoder) -> set[str]:
    """Returns the derived columns that number groups, unless their tables would be too long."""
    sizes = summed_groups(encoder)
    if sum(sizes.values()) > MAX_GROUPS:
        raise InputError(
            f"PMML cannot hold label statistics of {sum(sizes.values()):,} values; the limit is "
            f"{MAX_GROUPS:,}. ONNX can. For PMML, train with guagua.encode.categories=onehot."
        )
    return {name for group in sizes for name in (group, *encoder.derived[group].columns)}


def _output_neurons(
    model: Model, neurons: Neurons, outputs: Units
) -> Iterator[tuple[Sum, Element]]:
    """Yields the sum of each output neuron, one for each number or class, and what it means."""
    units = iter(outputs)
    for target in model.encoder.targets:
        own = [next(units) for _ in range(target.outputs)]
        if not target.classes:
            amount: Sum = target.mean, [(own[0], target.std / (target.usual_exposure or 1))]
            if (floor := target.floor) is not None:
                (excess,) = neurons.layer("rectifier", [(amount[0] - floor, amount[1])])
                amount = floor, [(excess, 1)]
            yield amount, element("FieldRef", field=target.column)
            continue
        sums: list[Sum] = [(1, [(own[0], -1)])] if target.outputs == 1 else []
        sums += ((0, [(unit, 1)]) for unit in own)
        for total, name in zip(sums, target.classes, strict=True):
            yield total, element("NormDiscrete", field=target.column, value=name)


def _feature_field(field: Field, rules: CellRules) -> Element:
    if not field.kind.is_numeric:
        return element("DataField", name=field.name, optype="categorical", dataType="string")
    # An engine compares text before it parses it, and numbers after.
    texts = {"NaN", *rules.texts, *(str(float(t)) for t in rules.texts if as_number(t))}
    return element(
        "DataField",
        *(element("Value", value=text, property="missing") for text in sorted(texts)),
        name=field.name,
        optype="continuous",
        dataType="float" if rules.precision == "float32" else "double",
    )


def _type_of(target: Target) -> dict[str, str]:
    if target.classes:
        return {"optype": "categorical", "dataType": "string"}
    return {"optype": "continuous", "dataType": "double"}


def _target_field(target: Target) -> Element:
    classes = (element("Value", value=name) for name in target.classes)
    return element("DataField", *classes, name=target.column, **_type_of(target))


def _output_fields(model: Model, target: Target) -> Iterator[Element]:
    name = output_name(model, "prediction", target)
    yield element(
        "OutputField",
        name=name,
        **_type_of(target),
        feature="predictedValue",
        targetField=target.column,
    )
    for label in target.classes[-target.outputs :]:
        yield element(
            "OutputField",
            name=output_name(model, "score", target, label if target.outputs > 1 else ""),
            optype="continuous",
            dataType="double",
            feature="probability",
            targetField=target.column,
            value=label,
        )
