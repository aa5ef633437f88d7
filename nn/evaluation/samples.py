"""Sampled rows in the form that a model scores."""

from guagua_py.wire import Array
from nn.data.columns import Batch, Coded
from nn.evaluation.profile import Sample


def as_batch(sample: Sample) -> Batch:
    columns: dict[str, Array | Coded] = {}
    for name, cells in sample.columns().items():
        levels = list(sample.levels[name])
        columns[name] = Coded(levels, cells.astype(int)) if levels else cells
    return Batch(len(cells), columns)
