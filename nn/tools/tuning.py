"""Searches for better settings with Optuna, and measures them on rows that it has not used."""

import math
import time
from collections.abc import Iterator

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.wire import Json
from nn.evaluation.comparison import result_of
from nn.evaluation.evaluation import Questions
from nn.evaluation.metrics import error_metric
from nn.model.model import Model
from nn.tools.study import Study, StudyJob, open_study
from nn.tools.study.parts import Folds
from nn.tools.study.rows import log
from nn.training.spec.hyperparameters import Hyperparameters

_LAYERS = "32", "64,64,64", "256,128"

_PARTS = 5
_RANDOM_TRIALS = 8
_TRIALS_BEFORE_PRUNING, _ITERATIONS_BEFORE_PRUNING = 4, 8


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


try:
    import optuna
except ImportError as error:
    raise InputError('tune needs Optuna. Install it: pip install ".[tune]"') from error


def tune(
    settings: Settings,
    trials: int | None,
    seconds: float | None = None,
    group: str | None = None,
    output: str | None = None,
) -> Json:
    """Ends when either budget is spent. The first trial is the configuration as it stands."""
    if trials is not None and trials < 1:
        raise InputError(f"--trials is {trials}, but must be a whole number from 1.")
    with open_study(settings, Folds(_PARTS, group), "tune", output) as study:
        search = _Search(study, settings)
        results = list(search.run(trials or math.inf, seconds or math.inf))
        finished = (one for one in results if not one["is_pruned"] and one["value"] is not None)
        best = min(finished, key=lambda one: search.sign * one["value"], default=results[0])
        test = _test(study, best["settings"], group)
    differences = test.get("weighted") or test.get("figures", {})
    metric, gain, is_better = error_metric(study.rows.target), None, False
    if errors := differences.get(metric):
        gain = -errors["difference"] / errors["other"] if errors["other"] else None
        # The best of many trials is often so by chance.
        metric = metric if search.metric == "loss" else search.metric
        is_better = (gain or 0) > 0 and result_of(metric, differences[metric]) == "better"
    found = {"metric": search.metric, "trials": results, "tested": best["settings"]}
    return found | {"best": best["settings"] if is_better else {}, "gain": gain, "test": test}


def _test(study: Study, values: Json, group: str | None) -> Json:
    """Compares these settings with the given ones on the last part, unless either diverges."""
    last, choices = study.rows.last, {"The best settings": values, "The defaults": {}}
    jobs = [StudyJob(title, [last], one) for title, one in choices.items()]
    models = study.attempt(jobs if values else jobs[:1])
    tuned, given = models[0], models[-1]
    if not (tuned and given):
        return {}
    asked = Questions(rival=("defaults", given), group=group and study.rows.columns["group"])
    found, label = study.evaluate(tuned, last, asked), study.rows.target.column
    test: Json = found.get("labels", {label: found})[label]["compare"]
    return test | ({"entities": [group]} if group else {})


class _Search:
    """Asks for as many trials as run at once, so a rerun meets the same ones and resumes."""

    def __init__(self, study: Study, settings: Settings) -> None:
        self._study, self._started = study, time.monotonic()
        self.metric: str = settings["stop.metric"]
        self.sign = 1 if self.metric == "loss" else -1
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._optuna = optuna.create_study(
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=settings["nn.seed"] % 2**32
            ),
            pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _ITERATIONS_BEFORE_PRUNING),
        )
        self._pruned: set[int] = set()
        self._space = SearchSpace(study.settings, study.train([self._job("Trial 1", {})])[0])
        self._optuna.enqueue_trial(self._space.defaults)

    def run(self, trials: float, seconds: float) -> Iterator[Json]:
        count = 0
        while not count or (count < trials and time.monotonic() < self._started + seconds):
            size = int(min(self._study.at_once, trials - count)) if count else 1
            asked = [self._optuna.ask(self._space.distributions) for _ in range(size)]
            jobs = [
                self._job(f"Trial {one.number + 1}", self._space.settings(one.params), one)
                for one in asked
            ]
            for trial, model in zip(asked, self._study.attempt(jobs), strict=True):
                yield self._tell(trial, model)
            count += size

    def _job(self, title: str, values: Json, trial: optuna.Trial | None = None) -> StudyJob:
        least = math.inf

        def gives_up(iteration: int, loss: float) -> bool:
            nonlocal least
            if trial:
                trial.report(least := min(least, loss), iteration)
                if trial.should_prune():
                    self._pruned.add(trial.number)
            return bool(trial and trial.number in self._pruned)

        rows = self._study.rows
        if rows.has_validation:
            return StudyJob(title, [rows.last], values, gives_up)
        held_out = {"validation.where": rows.measuring(rows.last - 1)}
        return StudyJob(title, [rows.last - 1, rows.last], values | held_out, gives_up)

    def _tell(self, trial: optuna.Trial, model: Model | None) -> Json:
        is_pruned, values = trial.number in self._pruned, self._space.settings(trial.params)
        value = None if is_pruned or not model else model.record["best"]
        if value is None:
            self._optuna.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            self._optuna.tell(trial, self.sign * value)
        failure = "pruned" if model else "diverged"
        result = failure if value is None else f"{self.metric} {value:.5f}"
        choices = " ".join(f"{key}={one}" for key, one in values.items()) or "the defaults"
        log.info("Trial %d: %s, with %s", trial.number + 1, result, choices)
        return {"settings": values, "value": value, "is_pruned": is_pruned}
