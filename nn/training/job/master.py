"""Runs the master, which takes each round's reports through the strategy and the validator."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from guagua_py.api import Master, Step
from guagua_py.errors import GuaguaError, InputError
from guagua_py.passes import AnyPass, Pass
from guagua_py.wire import Array, Json
from nn.formats import model_bytes
from nn.model.compiler import with_signs
from nn.model.model import Model
from nn.params import NNParams
from nn.training.descent import Descent
from nn.training.exact_sums import Grid
from nn.training.job.context import JobContext
from nn.training.job.learner import count_terms, rows_in_a_term
from nn.training.job.messages import RoundTask, ValidationRequest, mean, unbundle_lanes
from nn.training.job.outcome import model_so_far
from nn.training.job.state import MasterState, Scale
from nn.training.job.stopping import (
    OUT_OF_TIME,
    Stopping,
    averaged_steps,
    begin_finish_if_due,
    continue_finish,
)
from nn.training.job.strategy import Merged
from nn.training.job.timing import add_round
from nn.training.job.validator import Validator
from nn.training.spec.inputs import initial_model
from nn.training.spec.migrate import is_earlier_profile
from nn.training.spec.preparation import Preparation, Prepared, history_of
from nn.training.spec.profiling import JobRows, Profile
from nn.training.spec.training_spec import TrainingSpec

log = logging.getLogger("guagua")


class NNMaster(Master[NNParams]):
    def __init__(self, context: JobContext) -> None:
        self._context, self._options, self._strategy = context, context.options, context.strategy
        self._constants: Json = {}
        self._preset, self._stopping = context.preset, Stopping(context.options.stop)

    @cached_property
    def _spec(self) -> TrainingSpec:
        """Reads the specification from the constants, so that a successor sees the same one."""
        return TrainingSpec.from_constants(self._constants)

    @cached_property
    def _descent(self) -> Descent:
        return self._spec.descent(self._options, self._context.inputs.precision)

    @cached_property
    def _validator(self) -> Validator:
        return self._preset.validator(self._spec, self._options)

    def compute(
        self, iteration: int, results: Sequence[NNParams], last: Step[NNParams] | None
    ) -> Step[NNParams] | AnyPass:
        with self.stopwatch.phase("merging"):
            step = self._start(results) if last is None else self._advance(iteration, results, last)
        if isinstance(step, Pass):
            return step
        step.figures.pop("measured", None)
        totals = step.figures.pop("timing", None)
        if self.stopwatch.is_on:
            measured = {"master": self.stopwatch.drain()}
            for result in results:
                measured |= result.notes.get("timing", {})
            step.figures.update(measured=measured, timing=add_round(totals, measured))
        return step

    def condense(self, results: Sequence[NNParams]) -> Sequence[NNParams]:
        """Merges the workers' profiles into one, which gives the same bits in any grouping."""
        step = self.current or Profile()
        are_current = all(one.notes and not is_earlier_profile(one.notes) for one in results)
        if not (isinstance(step, Profile) and are_current):
            return results
        rows = JobRows(self._options, self._context.inputs, step.history)
        timing = Json()
        with self.stopwatch.phase("merging"):
            for result in results:
                timing |= result.notes.get("timing", {})
            notes, arrays = step.to_bundle(step.merge(rows, _summaries(step, results)))
        return [NNParams(notes=notes | {"timing": timing}, arrays=arrays)]

    def output(self, last: Step[NNParams]) -> bytes:
        model = model_so_far(self._strategy.settings.decisive(), self._context.inputs, last)
        if last.figures.get("is_base_rate"):
            log.warning(
                "No model was better than the base rate on the validation rows, so the saved "
                "model gives every row the base rate."
            )
        return model_bytes(model, self._options.output or "")

    def _prepare(self, start: Model | None, results: Sequence[NNParams]) -> Prepared | AnyPass:
        if not all(one.notes for one in results):
            raise InputError(
                "A worker sent no statistics. Java workers need guagua.nn.preset=guagua."
            )
        if any(is_earlier_profile(one.notes) for one in results):
            return Profile()
        context, step = self._context, self.current or Profile()
        given = context.storage, start, self._strategy.schedule, context.shared_folder
        preparation = Preparation(self._options, context.inputs, *given)
        return preparation.advance(
            step, step.merge(preparation.rows(step), _summaries(step, results))
        )

    def _start(self, results: Sequence[NNParams]) -> Step[NNParams] | AnyPass:
        options = self._options
        start = initial_model(self._context.storage, options)
        context = self._context.with_history(history_of(self.current))
        preset = self._preset.prepare(options, context.inputs, start)
        prepared = preset or self._prepare(start, results)
        if isinstance(prepared, Pass):
            return prepared
        spec, row_scale = prepared.spec, Scale(prepared.peak, prepared.typical_weight)
        self._constants = spec.to_constants()
        self._stopping.start_clock()
        kernel = options.descent.kernel.describe(spec.program, self._context.inputs.precision)
        for line in (*spec.describe(context.inputs.history), f"Kernel: {kernel}"):
            log.info("%s", line)
        weights = (
            start.weights if start else spec.draw_weights(self._preset.draw_weights, options.seed)
        )
        weights = with_signs(weights, spec.program.signs)
        figures: Json = {"train_error": 0.0, "test_error": 0.0, "stop": None}
        figures |= {"iterations": spec.hyper.iterations, "weights": weights.size}
        figures["event_time"] = spec.timeline.column if spec.timeline else None
        if len(spec.encoder.targets) == 1 and not spec.encoder.targets[0].classes:
            figures["label"] = {
                "std": spec.encoder.targets[0].std,
                "loss": spec.program.heads[0].loss,
            }
        if spec.sharding:
            figures["lanes"] = spec.lanes
        rows = rows_in_a_term(spec)
        state = MasterState(weights, Scale(row_scale.peak, row_scale.typical_weight * rows))
        # No worker has reported a peak yet, so the first grid allows for a term of extreme rows.
        task = self._task(1, Merged(weights), state, None, row_scale.peak * rows)
        return self._publish(1, task, state, figures)

    def _advance(
        self, iteration: int, results: Sequence[NNParams], last: Step[NNParams]
    ) -> Step[NNParams]:
        self._constants = last.constants
        state, task = MasterState.from_step(last), RoundTask.from_params(last.result)
        if self._strategy.has_lanes:
            reports = unbundle_lanes(results, self._spec.hyper.shards)
        else:
            reports = [self._preset.read_report(result, state.weights) for result in results]
        if self._strategy.adds_up:
            reports = [reduce(add, reports)]
        loss, weight = sum(one.loss for one in reports), sum(one.weight for one in reports)
        is_whole = not self._spec.hyper.batch_size and not self._strategy.is_asynchronous
        if not weight and is_whole and iteration == 2:
            raise InputError(
                "No row is left to train on. Check guagua.validation.rate and the row weights."
            )
        before = Merged(state.weights, state.strategy, task.shared)
        contributions = [self._preset.contribution(report, self._spec.bags) for report in reports]
        merged = self._strategy.merge(self._descent, iteration, before, contributions)
        # Outer momentum and shared updates can carry a weight past its bound.
        merged = replace(merged, weights=with_signs(merged.weights, self._spec.program.signs))
        figures: Json = last.figures | {"train_error": mean(loss, weight), "updater": merged.status}
        if (request := task.validation) and request.weights is None:
            # If the request has to be repeated, the next task will hold other weights.
            task = replace(task, validation=replace(request, weights=state.weights))
        elif request and state.validation and state.validation.weights is not None:
            task = replace(task, validation=replace(request, weights=state.validation.weights))
        validated = self._validator.take(iteration, task, reports, state, figures)
        _require_finite(iteration, figures["train_error"] + figures["test_error"], merged.weights)
        peak = max(state.scale.peak, *(report.peak for report in reports))
        state.scale = Scale(peak, state.scale.typical_weight)
        state.weights, state.strategy = merged.weights, merged.state
        self._update_average(iteration, state, merged.average)
        if not state.finish:
            figures["stop"] = self._stopping.reason(
                self._spec.hyper, iteration, state, figures["train_error"], validated
            )
            if self._spec.learns_held_out and figures["stop"] != OUT_OF_TIME:
                merged = begin_finish_if_due(self._spec, iteration, state, merged, figures)
        else:
            continue_finish(self._spec.hyper, iteration, state)
        task = self._task(iteration, merged, state, task.validation, peak)
        return self._publish(iteration, task, state, figures)

    def _update_average(self, iteration: int, state: MasterState, of_round: Array | None) -> None:
        if (hyper := self._spec.hyper).average:
            decay = math.prod(map(hyper.decay_at, averaged_steps(hyper, iteration, state)))
            latest = state.weights.astype(np.float32) if of_round is None else of_round
            before = latest if state.average is None else state.average
            state.average = latest + decay * (before - latest)

    def _task(
        self,
        iteration: int,
        merged: Merged,
        state: MasterState,
        earlier: ValidationRequest | None,
        peak: float,
    ) -> RoundTask:
        grid = None
        if self._strategy.adds_up and self._preset.has_grid:
            grid = Grid.around(peak, count_terms(self._spec), state.scale.typical_weight)
        request = self._validator.request(iteration, merged, state, earlier)
        weights = merged.weights if merged.sends_weights else np.empty(0)
        left = max(state.finish.steps - state.finish.taken, 1) if state.finish else None
        return RoundTask(weights, merged.shared, grid, request, left)

    def _publish(
        self, iteration: int, task: RoundTask, state: MasterState, figures: Json
    ) -> Step[NNParams]:
        # With a given count the flag stays false at the end, as in Java: every role knows it.
        is_spent = iteration >= self._spec.hyper.iterations and not self._options.given.iterations
        has_lanes = self._strategy.has_lanes
        result = task.to_params("float32" if has_lanes else self._options.wire_precision)
        result.halt = bool(figures["stop"]) or is_spent
        result.train_error, result.test_error = figures["train_error"], figures["test_error"]
        return Step(result, state.to_arrays(result), self._constants, figures)


def _summaries(step: AnyPass, results: Sequence[NNParams]) -> Iterator[Any]:
    return (step.from_bundle((one.notes, one.arrays)) for one in results)


def _require_finite(iteration: int, error: float, weights: Array) -> None:
    if not (math.isfinite(error) and np.isfinite(weights).all()):
        raise GuaguaError(
            f"Training diverged in iteration {iteration}: the loss or the weights are no longer "
            "finite. Lower guagua.nn.learning.rate, or set guagua.nn.gradient.clip."
        )
