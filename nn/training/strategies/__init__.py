"""The strategies, by the name that `guagua.nn.strategy` gives."""

from importlib.metadata import EntryPoint, entry_points

from guagua_py.config import Settings
from guagua_py.errors import InputError
from nn.training.strategies.asynchronous import Asynchronous
from nn.training.strategies.base import Contribution, Merged, TrainingMaster, TrainingWorker
from nn.training.strategies.gradient_sharing import GradientSharing
from nn.training.strategies.gradient_sum import GradientSum
from nn.training.strategies.parameter_averaging import ParameterAveraging

__all__ = [
    "Asynchronous",
    "Contribution",
    "GradientSharing",
    "GradientSum",
    "Merged",
    "ParameterAveraging",
    "TrainingMaster",
    "TrainingWorker",
    "make_strategy",
]

ENTRY_POINTS = "guagua_py.strategies"
_BUILT_IN: dict[str, type[TrainingMaster]] = {
    "gradient_sum": GradientSum,
    "parameter_averaging": ParameterAveraging,
    "async": Asynchronous,
    "gradient_sharing": GradientSharing,
}


def make_strategy(settings: Settings) -> TrainingMaster:
    name = settings["nn.strategy"]
    kind = _BUILT_IN.get(name.lower()) or TrainingMaster.subclasses.get(name) or _plug_in(name)
    return kind(settings)


def _plug_in(name: str) -> type[TrainingMaster]:
    installed = {entry.name: entry for entry in entry_points(group=ENTRY_POINTS)}
    if name not in installed and ":" not in name:
        known = ", ".join([*_BUILT_IN, *installed])
        raise InputError(f"guagua.nn.strategy is {name!r}, but must be one of {known}.")
    try:
        kind = installed.get(name, EntryPoint(name, name, ENTRY_POINTS)).load()
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"The strategy {name} must be importable by every role: {error}."
        ) from error
    if not isinstance(kind, type) or not issubclass(kind, TrainingMaster):
        raise InputError(f"The strategy {name} is not a TrainingMaster.")
    return kind
