"""PMML 4.4: one NeuralNetwork, with the preprocessing as its local transformations."""

from nn.formats.pmml.document import to_bytes
from nn.formats.pmml.reader import scorer

__all__ = ["scorer", "to_bytes"]
