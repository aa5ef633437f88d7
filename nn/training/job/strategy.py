"""Defines a strategy, which says what a worker does in a round and how the master merges."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from typing import ClassVar, Self

import numpy as np

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.wire import Array, Arrays, Json
from nn.training.descent import Descent
from nn.training.job.learner import Learner
from nn.training.spec.hyperparameters import Schedule

ENTRY_POINTS = "guagua_py.strategies"
# Ours are loaded as plug-ins are. Jobs store these paths, so the classes must not move.
_BUILT_IN = {
    "lanes": "nn.training.strategies.lanes:Lanes",
    "gradient_sum": "nn.training.strategies.gradient_sum:GradientSum",
    "parameter_averaging": "nn.training.strategies.parameter_averaging:ParameterAveraging",
    "async": "nn.training.strategies.asynchronous:Asynchronous",
    "gradient_sharing": "nn.training.strategies.gradient_sharing:GradientSharing",
}


@dataclass(frozen=True)
class Contribution:
    """Holds what a worker sends: a vector as long as the weights, or other arrays, or both."""

    vector: Array = field(default_factory=lambda: np.empty(0))
    arrays: Arrays = field(default_factory=dict)
    weight: float = 0.0
    """This is the weight of the rows that were used. It is filled in on the way to the master."""
    workers: int = 1
    """This many workers' vectors are added up here, under `adds_up` or with lanes."""


@dataclass(frozen=True)
class Merged:
    """Holds the master's result of a round. It is committed, and a new master starts from it."""

    weights: Array
    state: Arrays = field(default_factory=dict)
    shared: Arrays = field(default_factory=dict)
    """These arrays go to the workers too."""
    sends_weights: bool = True
    status: Json = field(default_factory=dict)
    """`inspect` shows this as the updater's status."""
    average: Array | None = None
    """If the round had several steps, this is the running average of their weights alone."""
    validated: Array | None = None
    """If validation rows read only some of the weights, this has a bit that marks each of those."""


class TrainingWorker(ABC):
    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    @abstractmethod
    def work(self, weights: Array, shared: Arrays) -> Contribution:
        """Does one round. Recovery is exact only if it keeps nothing for the next."""

    @classmethod
    def work_together(
        cls, workers: Sequence[Self], weights: Array, shared: Arrays
    ) -> list[Contribution]:
        """Does the round of several lanes that share a device."""
        return [worker.work(weights, shared) for worker in workers]


class Strategy(ABC):
    """Every role builds its own instance from the job's settings."""

    is_asynchronous: ClassVar[bool] = False
    adds_up: ClassVar[bool] = False
    """This is true if `merge` needs only the sum of vectors that come from `Learner.gradient`."""
    has_lanes: ClassVar[bool] = False
    """If true, there is a `TrainingWorker` for each lane, and any worker can carry any lane."""
    subclasses: ClassVar[dict[str, type["Strategy"]]] = {}
    """With this, a job on threads finds a class that no import would, such as a local one."""

    def __init_subclass__(cls) -> None:
        Strategy.subclasses[cls.import_name()] = cls

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @classmethod
    def import_name(cls) -> str:
        return f"{cls.__module__}:{cls.__qualname__}"

    @property
    def steps_per_round(self) -> float:
        """Returns the batches in a round, from which the default iteration counts follow."""
        return 1

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.steps_per_round, self.has_lanes)

    @abstractmethod
    def make_worker(self, learner: Learner) -> TrainingWorker:
        """Returns a worker's side of the strategy. The learner holds its rows and its network."""

    @abstractmethod
    def merge(
        self, descent: Descent, iteration: int, last: Merged, contributions: Sequence[Contribution]
    ) -> Merged:
        """Merges the contributions, which are in worker order. It must change no argument."""


def make_strategy(settings: Settings) -> Strategy:
    name = settings["nn.strategy"]
    path = _BUILT_IN.get(name.lower(), name)
    return (Strategy.subclasses.get(path) or _load(path))(settings)


def _load(name: str) -> type[Strategy]:
    entry = EntryPoint(name, name, ENTRY_POINTS)
    if ":" not in name:
        installed = entry_points(group=ENTRY_POINTS)
        if name not in installed.names:
            known = ", ".join([*_BUILT_IN, *sorted(installed.names)])
            raise InputError(f"guagua.nn.strategy is {name!r}, but must be one of {known}.")
        entry = installed[name]
    try:
        kind = entry.load()
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"The strategy {name} must be importable by every role: {error}."
        ) from error
    if not isinstance(kind, type) or not issubclass(kind, Strategy):
        raise InputError(f"The strategy {name} is not a TrainingMaster.")
    return kind
