"""Defines a strategy that can also run a job of its own, as DL4J's TrainingMaster does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from guagua_py.api import Listener
from guagua_py.config import Settings, read_options
from guagua_py.launch.submit import configure
from guagua_py.wire import Json
from nn.data.datasets import Partitions
from nn.model.graph import Graph
from nn.model.model import Model
from nn.training.application import NNApplication
from nn.training.job.strategy import Contribution, Strategy


@dataclass(frozen=True)
class StrategyOptions:
    workers: Annotated[int, "worker.number"]
    measures_time: Annotated[bool, "statistics.enable"]
    local_steps: Annotated[int | None, "nn.averaging.steps"]
    local_state: Annotated[str, "nn.averaging.state"]
    outer_rate: Annotated[float, "nn.averaging.outer.rate"]
    outer_momentum: Annotated[float | None, "nn.averaging.outer.momentum"]
    max_staleness: Annotated[int | None, "nn.async.max.staleness"]
    shared_fraction: Annotated[float, "nn.sharing.fraction"]


class TrainingMaster(Strategy):
    def __init__(self, settings: Mapping[str, Any] | Settings | None = None) -> None:
        """`settings` are keys of the configuration, with or without `guagua.`."""
        if not isinstance(settings, Settings):
            settings = configure(NNApplication, settings or {})
        super().__init__(settings)
        self._options = read_options(StrategyOptions, settings)
        self.listeners: list[Listener] = []
        self.collect_training_stats = self._options.measures_time
        self._stats: Json | None = None

    def _status(self, contributions: Sequence[Contribution]) -> Json:
        """Describes a round as an updater of `guagua_py.updater` would."""
        updates = sum(one.workers for one in contributions)
        return {"workers": self._options.workers, "accumulatedUpdates": updates}

    def execute_training(self, network: Graph, partitions: Partitions) -> Model:
        """Runs a job on these rows, and returns its best model."""
        from nn.training.in_process import train_data_sets  # A role needs no polars.

        model = train_data_sets(network, partitions, self.job_values(), self.listeners)
        return self.keep_stats(model)

    def job_values(self) -> Json:
        """Returns the settings of a job that runs this strategy."""
        given = {entry.key: entry.text for entry in self.settings.entries}
        return given | {
            "nn.strategy": self.import_name(),
            "statistics.enable": self.collect_training_stats,
        }

    def keep_stats(self, model: Model) -> Model:
        self._stats = model.record.get("timing")
        return model

    def get_training_stats(self) -> Json | None:
        """Returns where the last job's time went, if `collect_training_stats` is set."""
        return self._stats if self.collect_training_stats else None
