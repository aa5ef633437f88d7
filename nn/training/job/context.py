"""Holds what every role of a job starts from, and defines what `guagua.nn.preset` can replace."""

from dataclasses import dataclass, replace

from guagua_py.config import Settings
from guagua_py.storage import Storage
from guagua_py.wire import Array
from nn.model.compiler import draw_weights
from nn.model.model import Model
from nn.params import NNParams
from nn.training.job.messages import Report, RoundTask
from nn.training.job.strategy import Contribution, Strategy
from nn.training.job.validator import Validator
from nn.training.spec.inputs import ComputedHistory, Inputs
from nn.training.spec.options import TrainingOptions
from nn.training.spec.preparation import Prepared


class Preset:
    precision = "float32"
    usual_features: int | None = None
    has_grid = True
    """This is true if gradients are summed exactly, and so may be added in any order."""
    validator = Validator
    draw_weights = staticmethod(draw_weights)

    def configure(self, settings: Settings) -> Settings:
        """Returns the settings with the preset's defaults."""
        return settings

    def prepare(
        self, options: TrainingOptions, inputs: Inputs, start: Model | None
    ) -> Prepared | None:
        """Returns the job's specification, if the settings alone decide it."""
        return None

    def read_task(self, last: NNParams, iteration: int, worker: int) -> RoundTask:
        return RoundTask.from_params(last)

    def as_sent(self, result: NNParams) -> NNParams:
        """Returns what a worker's message can carry of its result."""
        return result

    def read_report(self, result: NNParams, weights: Array) -> Report:
        return Report.from_params(result)

    def contribution(self, report: Report, bags: int) -> Contribution:
        return Contribution(report.vector, report.arrays, report.weight / bags, len(report.workers))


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
