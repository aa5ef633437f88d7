"""Searches for better settings with Optuna, and measures them on rows that it has not used."""

import math
import time
from collections.abc import Iterator

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.wire import Json
from nn.evaluation.examination import Questions
from nn.evaluation.metrics import error_metric
from nn.model.model import Model
from nn.tools.search_space import SearchSpace
from nn.tools.study.jobs import Study, StudyJob, open_study
from nn.tools.study.parts import Parting
from nn.tools.study.progress import log

try:
    import optuna
except ImportError as error:
    raise InputError('tune needs Optuna. Install it: pip install ".[tune]"') from error

_PARTS = 5
_VALIDATION, _TEST = 3, 4  # In time, these are the latest rows.
_RANDOM_TRIALS = 8
_TRIALS_BEFORE_PRUNING, _ITERATIONS_BEFORE_PRUNING = 4, 8


def tune(
    settings: Settings,
    trials: int | None,
    seconds: float | None = None,
    group: str | None = None,
    time: str | None = None,
    output: str | None = None,
) -> Json:
    """Ends when either budget is spent. The first trial is the configuration as it stands."""
    if trials is not None and trials < 1:
        raise InputError(f"--trials is {trials}, but must be a whole number from 1.")
    with open_study(settings, Parting(_PARTS, group, time), "tune", output) as study:
        search = _Search(study, settings)
        results = list(search.run(trials or math.inf, seconds or math.inf))
        finished = (one for one in results if not one["is_pruned"] and one["value"] is not None)
        best = min(finished, key=lambda one: search.sign * one["value"], default=results[0])
        choices = {"The best settings": best["settings"], "The defaults": {}}
        jobs = [StudyJob(title, range(_TEST), values) for title, values in choices.items()]
        tuned, *rest = study.train(jobs if best["settings"] else jobs[:1])
        found = study.evaluate(tuned, _TEST, Questions(rival=("defaults", [tuned, *rest][-1])))
    target = tuned.encoder.targets[0]
    test = found.get("labels", {target.column: found})[target.column]["compare"]
    errors = test.get("weighted", test["figures"])[error_metric(target)]
    gain = -errors["difference"] / errors["other"] if errors["other"] else None
    return {"metric": search.metric, "trials": results, "best": best["settings"]} | {
        "gain": gain,
        "test": test,
    }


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
            for trial, model in zip(asked, self._study.train(jobs), strict=True):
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

        if self._study.has_validation:
            return StudyJob(title, range(_TEST), values, gives_up)
        held_out = {"validation.where": self._study.rows.where([_VALIDATION])}
        return StudyJob(title, range(_VALIDATION), values | held_out, gives_up)

    def _tell(self, trial: optuna.Trial, model: Model) -> Json:
        is_pruned, values = trial.number in self._pruned, self._space.settings(trial.params)
        value = None if is_pruned else model.record["best"]
        if value is None:
            self._optuna.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            self._optuna.tell(trial, self.sign * value)
        result = "pruned" if value is None else f"{self.metric} {value:.5f}"
        choices = " ".join(f"{key}={one}" for key, one in values.items()) or "the defaults"
        log.info("Trial %d: %s, with %s", trial.number + 1, result, choices)
        return {"settings": values, "value": value, "is_pruned": is_pruned}
