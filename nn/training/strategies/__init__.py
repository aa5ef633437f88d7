"""The built-in strategies. A stored setting may name them by this module, as by their own."""

from nn.training.job.strategy import Contribution, Merged, TrainingWorker
from nn.training.strategies.asynchronous import Asynchronous
from nn.training.strategies.base import TrainingMaster
from nn.training.strategies.gradient_sharing import GradientSharing
from nn.training.strategies.gradient_sum import GradientSum
from nn.training.strategies.lanes import Lanes
from nn.training.strategies.parameter_averaging import ParameterAveraging

__all__ = [
    "Asynchronous",
    "Contribution",
    "GradientSharing",
    "GradientSum",
    "Lanes",
    "Merged",
    "ParameterAveraging",
    "TrainingMaster",
    "TrainingWorker",
]
