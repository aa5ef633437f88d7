"""The training strategies' public names. `docs/internals/distributed.md` explains them."""

from nn.training.descent import Descent
from nn.training.job.learner import Learner
from nn.training.job.strategy import Contribution, Merged, TrainingWorker
from nn.training.strategies import TrainingMaster
from nn.training.strategies.asynchronous import Asynchronous
from nn.training.strategies.gradient_sharing import GradientSharing
from nn.training.strategies.gradient_sum import GradientSum
from nn.training.strategies.lanes import Lanes
from nn.training.strategies.parameter_averaging import ParameterAveraging

__all__ = [
    "Asynchronous",
    "Contribution",
    "Descent",
    "GradientSharing",
    "GradientSum",
    "Lanes",
    "Learner",
    "Merged",
    "ParameterAveraging",
    "TrainingMaster",
    "TrainingWorker",
]
