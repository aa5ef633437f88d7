"""Says which settings `tune` tries, around those that the data chose. Given ones stay."""

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from guagua_py.config import Settings
from guagua_py.wire import Json
from nn.model.model import Model
from nn.training.spec.hyperparameters import Hyperparameters

_LAYERS = "32", "64,64,64", "256,128"


class SearchSpace:
    def __init__(self, settings: Settings, default: Model) -> None:
        """`default` is the model of the configuration as it stands."""
        hyper = Hyperparameters(**default.record["recipe"])
        rate, rows = hyper.learning_rate, default.record["rows"]["train"]
        passes = round(hyper.steps_after(hyper.iterations) * (hyper.batch_size or rows) / rows, 1)
        ranges: dict[str, tuple[object, BaseDistribution]] = {
            "nn.learning.rate": (rate, FloatDistribution(rate / 4, rate * 4, log=True)),
            "nn.dropout": (hyper.dropout, FloatDistribution(0, max(0.25, hyper.dropout))),
        }
        if settings["nn.algorithm"] in (None, "adamw", "muon"):
            decay = settings["nn.weight.decay"]
            ranges["nn.weight.decay"] = decay, FloatDistribution(0.01, 4, log=True)
        choices: dict[str, tuple[object, ...]] = {"nn.l1": (1e-6, 1e-5, 1e-4)}
        if not settings["iteration.count"]:
            choices["nn.passes"] = (2 * passes,)
        if not settings["nn.init.model"] and settings["encode.numbers"] == "bins":
            choices["encode.bins"] = 3, 8, 24
        if not (settings["nn.init.model"] or settings["nn.graph"]):
            choices["nn.hidden.nodes"] = _LAYERS
            other = "relu" if hyper.activation == "swish" else "swish"
            choices |= {} if settings["nn.monotone"] else {"nn.activation": (other,)}
        ranges |= {k: (None, CategoricalDistribution([None, *v])) for k, v in choices.items()}  # type: ignore[list-item]
        free = {key: one for key, one in ranges.items() if not settings.is_given(key)}
        self.defaults: Json = {key: usual for key, (usual, _) in free.items()}
        self.distributions = {key: distribution for key, (_, distribution) in free.items()}

    def settings(self, choice: Json) -> Json:
        """Returns what differs from the defaults."""
        return {
            key: float(f"{value:.3g}") if isinstance(value, float) else value
            for key, value in choice.items()
            if value != self.defaults[key]
        }
