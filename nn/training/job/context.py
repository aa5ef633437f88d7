"""Holds what the master and every worker of a job start from."""

from dataclasses import dataclass, replace

from guagua_py.storage import Storage
from nn.training.job.preset import Preset
from nn.training.job.strategy import Strategy
from nn.training.spec.inputs import ComputedHistory, Inputs
from nn.training.spec.options import TrainingOptions


@dataclass(frozen=True)
class JobContext:
    options: TrainingOptions
    inputs: Inputs
    strategy: Strategy
    preset: Preset
    storage: Storage
    shared_folder: str
    """Here the roles keep what they hand to each other in iteration 1."""

    def with_history(self, history: ComputedHistory | None) -> "JobContext":
        inputs = self.inputs.with_history(history)
        return self if inputs is self.inputs else replace(self, inputs=inputs)
