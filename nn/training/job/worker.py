"""Runs a worker, which parses its splits once and then computes on the published weights."""

import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from guagua_py.api import Share, Worker
from guagua_py.errors import InputError
from guagua_py.passes import AnyPass
from guagua_py.storage import Storage
from guagua_py.storage.splits import deal
from guagua_py.wire import Json
from nn.data.columns import Batch
from nn.data.history.stage import Compute, Deal
from nn.data.store.cache import Summary, cached, read_batches, write_batch
from nn.params import NNParams
from nn.training.job.context import JobContext
from nn.training.job.learner import Learner
from nn.training.job.messages import Report, Task, ValidationAnswer
from nn.training.job.shard import Shard, ShardWriter, open_shard
from nn.training.job.strategy import Contribution, TrainingWorker
from nn.training.spec.history import HistoryPasses
from nn.training.spec.inputs import initial_model
from nn.training.spec.preparation import history_of
from nn.training.spec.profiling import DataProfile, JobRows, Profile, require_unchanged
from nn.training.spec.training_spec import TrainingSpec


@dataclass(frozen=True)
class _CachedRows(JobRows):
    """Gives a pass the splits that this worker has parsed, whichever it asks for."""

    parsed: Summary
    read: Callable[[], Iterator[tuple[int, Batch]]]

    def profile(self, *_: Any, **__: Any) -> Summary:
        return self.parsed

    def batches(
        self, storage: Storage, splits: Sequence[int], checksums: Mapping[str, list[int]]
    ) -> Iterator[tuple[int, Batch]]:
        require_unchanged(self.inputs, checksums, self.parsed[0].get("checksums", {}))
        return self.read()


class NNWorker(Worker[NNParams]):
    def __init__(self, context: JobContext, number: int, scratch: Path) -> None:
        self._context, self._number, self._scratch = context, number, scratch
        # A cache is valid for these very files and settings only.
        self._key = digest(context.inputs.to_json(), context.strategy.settings.decisive())
        self._worker: TrainingWorker | None = None
        self._has_device = False

    @property
    def _splits(self) -> Mapping[str, Sequence[int]]:
        """Returns the splits of each part that this worker parses in iteration 1."""
        sources, workers = self._context.inputs.sources, self._context.options.workers
        return {part: deal(one.splits, workers)[self._number - 1] for part, one in sources.items()}

    @property
    def _parsed(self) -> Path:
        return self._scratch / f"parsed-{self._key}-{digest(self._splits)}"

    def compute(self, iteration: int, last: NNParams | None, constants: Json) -> NNParams:
        if last is None:
            return self.answer(Profile())
        context = self._ready(constants)
        task = context.preset.read_task(last, iteration, self._number)
        return context.preset.as_sent(self._answer(iteration, task, constants))

    def answer(self, step: AnyPass) -> NNParams:
        context = self._ready({"history": history_of(step)})
        with self.stopwatch.phase("loading"):
            notes, arrays = step.to_bundle(step.map(context.storage, *self._own_rows(step)))
        notes = notes | {"timing": self._timing()}
        return context.preset.as_sent(NNParams(notes=notes, arrays=arrays))

    def _ready(self, constants: Json) -> JobContext:
        if not self._has_device:
            self._context.options.descent.kernel.require_device(self._number)
            self._has_device = True
        if (context := self._context.with_history(constants)) is not self._context:
            self._context, self._key = context, digest(self._key, constants["history"])
        return context

    def _own_rows(self, step: AnyPass) -> tuple[Any, Sequence[int]]:
        options, inputs = self._context.options, self._context.inputs
        if not isinstance(step, Deal | Compute):
            profile = cached(self._parsed, self._parse)
            return _CachedRows(options, inputs, None, profile, self._batches), ()
        stage = HistoryPasses(options, inputs, self._context.storage).stage(step)
        fixed = Share(self._number - 1, options.workers)
        share = self.share if self._context.strategy.has_lanes else fixed
        tasks = step.tasks(stage, share.workers)
        return stage, [split for place in share.of(len(tasks)) for split in tasks[place].splits]

    def _answer(self, iteration: int, task: Task, constants: Json) -> NNParams:
        if self._worker is None:
            with self.stopwatch.phase("loading"):
                self._worker = self._context.strategy.make_worker(self._load(constants, task))
        with self.stopwatch.phase("computing"):
            (report,) = self._work(iteration, task, [self._worker])
        if self.stopwatch.is_on:
            report = replace(report, timing=self._timing())
        return report.to_params(self._context.options.wire_precision)

    def _read_spec(self, constants: Json) -> TrainingSpec:
        if constants:
            return TrainingSpec.from_json(constants)
        context = self._context
        start = initial_model(context.storage, context.options)
        if not (prepared := context.preset.prepare(context.options, context.inputs, start)):
            raise InputError(
                "The master published no preprocessing. A Java master needs "
                "guagua.nn.preset=guagua."
            )
        return prepared.spec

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

    def _parse(self, folder: Path) -> Summary:
        def keep(files: dict[int, Path], split: int, batch: Batch) -> None:
            write_batch(files[split], batch)

        profile = DataProfile(self._context.options, self._context.inputs)
        for part, splits in self._splits.items():
            files = self._split_files(folder, part)
            for file in files.values():
                file.touch()
            profile.read(self._context.storage, part, splits, partial(keep, files))
        return profile.to_bundle()

    def _batches(self) -> Iterator[tuple[int, Batch]]:
        for split, file in self._split_files(self._parsed, "train").items():
            yield from ((split, batch) for batch in read_batches(file))

    def _load(self, constants: Json, task: Task) -> Learner:
        context, spec = self._context, self._read_spec(constants)
        if task.weights.size not in (0, count := spec.bags * spec.program.weight_count):
            raise InputError(
                f"The master sent {task.weights.size} weights, but this worker's network has "
                f"{count}. Give every role the same settings."
            )
        folder = self._scratch / f"encoded-{digest(self._parsed.name, constants)}"
        parts, _ = cached(folder, partial(self._encode, spec))
        shutil.rmtree(self._parsed, ignore_errors=True)  # A restart finds the encoded rows.
        shards = self._open(spec, folder, parts)
        return Learner(context.strategy.settings, context.options, spec, shards, self._number)

    def _open(self, spec: TrainingSpec, folder: Path, parts: Json) -> list[Shard]:
        width, kind = spec.encoder.row_width, self._context.inputs.precision
        return [open_shard(folder, part, content, width, kind) for part, content in parts.items()]

    def _encode(self, spec: TrainingSpec, folder: Path) -> Summary:
        """Encodes each parsed split and deletes it, so the disk never holds all rows twice."""
        notes, _ = cached(self._parsed, self._parse)
        require_unchanged(self._context.inputs, spec.checksums, notes["checksums"])
        parsed, parts = self._parsed.rename(folder / "parsed"), {}  # A duplicate must not read it.
        for part in self._splits:
            writer = ShardWriter(self._context.options, self._context.inputs, spec, part)
            parts[part] = writer.write(self._split_files(parsed, part), folder)
        shutil.rmtree(parsed)
        return parts, {}

    def _split_files(self, folder: Path, part: str) -> dict[int, Path]:
        return {split: folder / f"{part}.{split}" for split in self._splits[part]}


def digest(*parts: object) -> str:
    return f"{zlib.crc32(repr(parts).encode()):08x}"
