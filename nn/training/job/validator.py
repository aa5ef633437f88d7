"""Asks the workers to validate some weights, and keeps the best ones in the master's state."""

import math
from dataclasses import replace

import numpy as np

from guagua_py.wire import Array, Json
from nn.training.job.messages import Report, RoundTask, ValidationRequest, mean
from nn.training.job.outcome import is_no_better
from nn.training.job.state import Candidate, MasterState, Validation, keep_best
from nn.training.job.strategy import Merged
from nn.training.job.validation_sums import ValidationSums
from nn.training.spec.options import TrainingOptions
from nn.training.spec.training_spec import TrainingSpec


class Validator:
    def __init__(self, spec: TrainingSpec, options: TrainingOptions) -> None:
        self.spec, self.options, self._sums = spec, options, ValidationSums(spec)

    def request(
        self, iteration: int, merged: Merged, state: MasterState, earlier: ValidationRequest | None
    ) -> ValidationRequest | None:
        hyper, latest = self.spec.hyper, state.validation
        if state.finish and state.finish.taken < state.finish.steps:
            return None
        if earlier and latest and latest.pending is not None:
            return replace(earlier, workers=latest.pending.tolist())
        is_due = latest is None or (
            hyper.steps_between(latest.iteration, iteration) >= hyper.validation_interval
        )
        if state.best and (state.best.is_outdated or state.finish):
            weights = state.best.weights
        elif is_due or iteration + 1 == hyper.iterations:
            weights = state.averaged_weights
        else:
            return None
        sharding = self.spec.sharding  # The first bag's lanes cover all shards.
        workers = np.arange(sharding.count if sharding else self.options.workers) + 1
        whole = None if merged.validated is None else weights
        state.validation = Validation(iteration, workers, weights=whole)
        is_in_task = weights is merged.weights and merged.sends_weights
        sent = None if is_in_task else weights
        return ValidationRequest(iteration, workers.tolist(), sent, merged.validated)

    def take(
        self,
        iteration: int,
        task: RoundTask,
        reports: list[Report],
        state: MasterState,
        figures: Json,
    ) -> bool:
        """Updates `state` and `figures`, and returns whether new weights met the best ones."""
        # Sums that were cut at the grid's ceiling would flatter the model, so they are asked again.
        was_cut = task.grid and any(report.peak > task.grid.ceiling for report in reports)
        if was_cut or not task.validation or not state.validation:
            return False
        answers = (report.validation for report in reports if report.validation)
        validation = state.validation = state.validation.with_answers(answers)
        if validation.sums is None or not validation.is_over(iteration, self.options.workers):
            return False
        state.validation = Validation(validation.iteration)
        loss, weight = validation.sums[:2]
        if state.finish:  # These rows have been learnt, so only their scores are of use.
            assert state.best
            state.best = replace(state.best, scores=self._sums.found(validation.sums).scores)
            figures["stop"] = figures.pop("finishing")
            return False
        is_repeat = state.best is not None and state.best.is_outdated
        if not is_repeat:
            figures["test_error"] = mean(loss, weight)
            row = [iteration, figures["train_error"], figures["test_error"] if weight else -1]
            state.history = state.history.extended(row)
        if not weight:
            return False
        assert task.validation.weights is not None
        best = self.compare(task.validation.weights, validation, state, figures)
        return not (best.is_outdated or is_repeat)

    def compare(
        self, weights: Array, validation: Validation, state: MasterState, figures: Json
    ) -> Candidate:
        assert validation.sums is not None
        found = self._sums.found(validation.sums)
        latest = Candidate.of(
            weights, validation, found, self.options.stop, bool(self.spec.timeline)
        )
        best = state.best = keep_best(state.best, latest)
        figures["latest"] = found.figures
        if best.weights is weights:
            figures["is_base_rate"] = is_no_better(self.spec, self.options, best, found)
            figures["validation"] = found.base_figures if figures["is_base_rate"] else found.figures
        figures["metric"], figures["best_iteration"] = self.options.stop.metric, best.iteration
        figures["best"] = best.metric if math.isfinite(best.metric) else None
        return best
