"""Runs a worker, which carries lanes. Under a strategy without them, it is its own only lane."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from guagua_py.api import Share, Worker
from guagua_py.codec import to_json
from guagua_py.errors import InputError
from guagua_py.passes import AnyPass
from guagua_py.wire import Json
from nn.kernels import Kernel
from nn.kernels.interface import TrainsLanes
from nn.params import NNParams
from nn.training.job.context import JobContext
from nn.training.job.lane import Lane
from nn.training.job.lane_reports import bundle
from nn.training.job.learner import Learner, count_threads
from nn.training.job.messages import Report, Task, ValidationAnswer
from nn.training.job.strategy import Contribution, TrainingWorker
from nn.training.job.worker_rows import WorkerRows, digest
from nn.training.spec.history import HistoryPasses, JobCompute, JobDeal
from nn.training.spec.inputs import ComputedHistory, Inputs, initial_model
from nn.training.spec.preparation import history_of
from nn.training.spec.profiling import Profile
from nn.training.spec.training_spec import TrainingSpec


class NNWorker(Worker[NNParams]):
    def __init__(self, context: JobContext, number: int, scratch: Path) -> None:
        self._context, self._number, self._scratch = context, number, scratch
        self._key = digest(to_json(Inputs, context.inputs), context.strategy.settings.decisive())
        self._lanes: dict[int, TrainingWorker] = {}
        self._constants: Json = {}
        self._pool = ThreadPoolExecutor(count_threads(context.options))
        self._has_device = False
        self.share = Share(number - 1, context.options.workers)  # An elastic job changes it.

    def compute(self, iteration: int, last: NNParams | None, constants: Json) -> NNParams:
        if last is None:
            return self.answer(Profile())
        self._constants = constants
        context = self._ready(self._spec.history)
        task = context.preset.read_task(last, iteration, self._number)
        return context.preset.as_sent(self._train(iteration, task))

    def answer(self, step: AnyPass) -> NNParams:
        context = self._ready(history_of(step))
        with self.stopwatch.phase("loading"):
            notes, arrays = step.to_bundle(step.map(context.storage, *self._own_rows(step)))
        notes = notes | {"timing": self._timing()}
        return context.preset.as_sent(NNParams(notes=notes, arrays=arrays))

    def _ready(self, history: ComputedHistory | None) -> JobContext:
        if not self._has_device:
            self._context.options.descent.kernel.require_device(self._number)
            self._has_device = True
        if (context := self._context.with_history(history)) is not self._context:
            self._context, self._key = context, digest(self._key, history)
        return context

    @property
    def _rows(self) -> WorkerRows:
        return WorkerRows(self._context, self.share, self._scratch, self._key)

    def _own_rows(self, step: AnyPass) -> tuple[Any, Sequence[int]]:
        if not isinstance(step, JobDeal | JobCompute):
            return self._rows.parsed(), ()
        context, share = self._context, self.share
        stage = HistoryPasses(context.options, context.inputs, context.storage).stage(step)
        tasks = step.tasks(stage, share.workers)
        return stage, [split for place in share.of(len(tasks)) for split in tasks[place].splits]

    @cached_property
    def _spec(self) -> TrainingSpec:
        if self._constants:
            return TrainingSpec.from_constants(self._constants)
        context = self._context
        start = initial_model(context.storage, context.options)
        if not (prepared := context.preset.prepare(context.options, context.inputs, start)):
            raise InputError(
                "The master published no preprocessing. A Java master needs "
                "guagua.nn.preset=guagua."
            )
        return prepared.spec

    @cached_property
    def _kernel(self) -> Kernel:
        options, inputs = self._context.options, self._context.inputs
        return options.descent.kernel.make(self._spec.program, inputs.precision, self._number)

    def _train(self, iteration: int, task: Task) -> NNParams:
        spec = self._spec
        if task.weights.size not in (0, count := spec.bags * spec.program.weight_count):
            raise InputError(
                f"The master sent {task.weights.size} weights, but this worker's network has "
                f"{count}. Give every role the same settings."
            )
        places = self.share.of(spec.lanes if spec.sharding else self.share.workers)
        if (numbers := [place + 1 for place in places]) != list(self._lanes):
            with self.stopwatch.phase("loading"):
                self._lanes = self._open_lanes(numbers)
        lanes = list(self._lanes.values())
        groups = [lanes] if isinstance(self._kernel, TrainsLanes) else [[lane] for lane in lanes]
        with self.stopwatch.phase("computing"):
            spread = self._pool.map if len(groups) > 1 else map
            by_group = spread(partial(self._work, iteration, task), filter(None, groups))
            reports = list(chain.from_iterable(by_group))
        if spec.sharding:
            return bundle(reports, spec.hyper.shards, self._timing())
        report = replace(reports[0], timing=self._timing())
        return report.to_params(self._context.options.wire_precision)

    def _open_lanes(self, numbers: list[int]) -> dict[int, TrainingWorker]:
        spec, strategy = self._spec, self._context.strategy
        shard_of = {n: spec.bag_and_shard(n)[1] if spec.sharding else n - 1 for n in numbers}
        key = digest(self._constants, spec.sharding or self.share)
        shards = self._rows.shards(spec, key, sorted(set(shard_of.values())))
        kind = Lane if spec.sharding else Learner
        lane = partial(kind, strategy.settings, self._context.options, spec, kernel=self._kernel)
        return {n: strategy.make_worker(lane(shards[shard_of[n]], n)) for n in numbers}

    def _timing(self) -> Json:
        return {f"worker {self._number}": self.stopwatch.drain()} if self.stopwatch.is_on else {}

    def _work(self, iteration: int, task: Task, workers: Sequence[TrainingWorker]) -> list[Report]:
        for worker in workers:
            worker.learner.begin(iteration, task.grid if self._context.strategy.adds_up else None)
            worker.learner.take_held_out(task.last_steps)
        sent = workers[0].work_together(workers, task.weights, task.shared)
        return [self._report(task, w.learner, one) for w, one in zip(workers, sent, strict=True)]

    def _report(self, task: Task, learner: Learner, sent: Contribution) -> Report:
        request, answer = task.validation, None
        if request and learner.number in request.workers:
            sums = learner.validate(task.weights if request.weights is None else request.weights)
            answer = ValidationAnswer(request.iteration, [learner.number], sums)
        return Report(
            [learner.number],
            sent.vector,
            sent.arrays,
            learner.rows,
            learner.loss,
            learner.weight,
            learner.peak,
            answer,
            learner.levels,
        )
