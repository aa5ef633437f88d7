"""Estimates what a job's steps will cost, from their arithmetic alone."""

from nn.kernels.operations import Affine, Program, Read
from nn.training.spec.hyperparameters import Hyperparameters

_PRODUCTS_A_SECOND = 27e9  # The C kernel reaches this on one core with AVX-512.
_LOOKUP_INPUTS = 4  # A column of bins or levels costs as much as so many plain inputs.
_MUON_SQUARE_PRODUCTS = 13


def describe_cost(program: Program, hyper: Hyperparameters, rows: int) -> str:
    steps, batch = hyper.steps_after(hyper.iterations), hyper.batch_size or rows
    muons = sum(hyper.algorithm_of(bag) == "muon" for bag in range(hyper.bags)) * hyper.shards
    in_a_step = hyper.bags * batch * _products_of_a_row(program) + muons * _muon_products(program)
    seconds = steps * in_a_step / _PRODUCTS_A_SECOND
    units = (3600, "hours"), (60, "minutes"), (1, "seconds")
    size, unit = next((one for one in units if seconds >= 2 * one[0]), units[-1])
    return (
        f"Cost: at most {steps * batch / max(rows, 1):,.0f} passes over the rows, or about "
        f"{max(seconds / size, 2):,.0f} CPU {unit} after loading"
    )


def _products_of_a_row(program: Program) -> int:
    """Each weight is used once forward and twice backward."""

    def inputs(layer: Affine) -> int:
        source = program.operations[layer.sources[0]]
        if not isinstance(source, Read):
            return layer.inputs
        return sum(1 if one.kind == "value" else _LOOKUP_INPUTS for one in source.features)

    return 3 * sum(op.width * inputs(op) for op in program.operations if isinstance(op, Affine))


def _muon_products(program: Program) -> int:
    sides = (sorted(shape) for _, shape in program.hidden_layers)
    return sum(short**2 * (2 * long + _MUON_SQUARE_PRODUCTS * short) for short, long in sides)
