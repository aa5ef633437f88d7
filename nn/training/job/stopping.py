"""Decides when a job ends. A job in time first trains its best weights on the held-out rows too."""

import math
import time
from dataclasses import replace

from guagua_py.wire import Json
from nn.training.job.state import ErrorWindow, Finish, MasterState
from nn.training.job.strategy import Merged
from nn.training.spec.hyperparameters import Hyperparameters
from nn.training.spec.options import StopOptions
from nn.training.spec.training_spec import TrainingSpec

OUT_OF_TIME = "the time limit was reached"

_SHARE = 0.3  # of the steps that led to the best weights


class Stopping:
    def __init__(self, options: StopOptions) -> None:
        self._options = options
        self.start_clock()

    def start_clock(self) -> None:
        self._clock = time.monotonic()

    def reason(
        self,
        hyper: Hyperparameters,
        iteration: int,
        state: MasterState,
        train_error: float,
        validated: bool,
    ) -> str | None:
        options = self._options
        if length := options.convergence_interval:
            state.window, has_risen = (state.window or ErrorWindow()).extended(train_error, length)
            if has_risen:
                return "the training error rose"
        if options.time_limit:
            before, self._clock = self._clock, time.monotonic()
            state.seconds = (state.seconds or 0) + self._clock - before
            if state.seconds >= options.time_limit:
                return OUT_OF_TIME
        waited = hyper.steps_between(state.best.iteration, iteration) if state.best else 0
        # Long rounds validate seldom, and a single worse validation may be chance.
        is_sure = hyper.longest_round == 1 or (state.best and iteration > state.best.iteration + 2)
        if validated and is_sure and 0 < hyper.patience < waited:
            unit = "steps" if hyper.longest_round > 1 else "iterations"
            return f"{hyper.patience} {unit} brought no better model"
        return None


def begin_finish_if_due(
    spec: TrainingSpec, iteration: int, state: MasterState, merged: Merged, figures: Json
) -> Merged:
    """Goes back to the best weights, once they are known or the job's steps would run out."""
    if not (best := state.best) or figures.get("is_base_rate"):
        return merged
    hyper, rows = spec.hyper, sum(spec.rows["train"])
    taken, in_a_pass = hyper.steps_after(best.iteration), rows / (hyper.batch_size or rows)
    # Every held-out row should have its turn, unless a single pass already overfits.
    steps = math.ceil(max(_SHARE * taken, min(in_a_pass, taken), 1))
    # One iteration is kept for the scores of the last weights.
    if not figures["stop"] and hyper.steps_between(iteration + 2, hyper.iterations) >= steps:
        return merged
    figures["finishing"], figures["stop"] = figures["stop"] or "its steps were spent", None
    state.finish, state.validation, state.average = Finish(steps), None, None
    state.weights = best.weights.astype(merged.weights.dtype)
    return replace(merged, weights=state.weights, sends_weights=True)


def continue_finish(hyper: Hyperparameters, iteration: int, state: MasterState) -> None:
    """Counts an iteration's steps, and makes their outcome the model."""
    assert state.finish and state.best
    if steps := len(averaged_steps(hyper, iteration, state)):
        state.finish = replace(state.finish, taken=state.finish.taken + steps)
        state.best = replace(state.best, weights=state.averaged_weights, is_outdated=False)


def averaged_steps(hyper: Hyperparameters, iteration: int, state: MasterState) -> range:
    """Numbers an iteration's steps as the running average counts them."""
    steps = hyper.steps_of(iteration)
    if not (finish := state.finish):
        return steps
    return range(finish.taken, min(finish.taken + len(steps), finish.steps))
