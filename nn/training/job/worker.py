"""Runs a worker, which keeps its rows in its scratch folder and trains lanes on them."""

import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from guagua_py.api import Share, Worker
from guagua_py.codec import from_bundle, from_json, to_bundle, to_json
from guagua_py.errors import InputError
from guagua_py.passes import AnyPass
from guagua_py.storage import Storage
from guagua_py.storage.splits import deal
from guagua_py.wire import Json, pack, unpack
from nn.data.cache import (
    cached,
    read_batches,
    read_summary,
    scratch_errors,
    write_batch,
)
from nn.data.columns import Batch
from nn.data.read.reader import BadRows
from nn.kernels import Kernel
from nn.kernels.interface import TrainsLanes
from nn.params import NNParams
from nn.training.job.context import JobContext
from nn.training.job.lane import Lane
from nn.training.job.learner import Learner, count_threads
from nn.training.job.messages import Report, RoundTask, ValidationAnswer, bundle_lanes
from nn.training.job.shard import Shard, ShardWriter, open_shard
from nn.training.job.strategy import Contribution, TrainingWorker
from nn.training.spec.history import HistoryPasses, JobCompute, JobDeal
from nn.training.spec.inputs import ComputedHistory, Inputs, initial_model
from nn.training.spec.lanes import dealt
from nn.training.spec.preparation import history_of
from nn.training.spec.profiling import (
    Checksums,
    DataProfile,
    JobRows,
    Profile,
    hashes_of,
    require_unchanged,
)
from nn.training.spec.training_spec import TrainingSpec

_PROFILE = "profile"


@dataclass(frozen=True)
class _ParsedRows(JobRows):
    """Serves a pass from the splits that this worker has parsed, ignoring its `splits`."""

    folder: Path
    checksums: Checksums
    read: Callable[[], Iterator[tuple[int, Batch]]]

    def profile(self, *_: Any, **__: Any) -> DataProfile:
        with scratch_errors(self.folder.parent):
            return from_bundle(DataProfile, unpack((self.folder / _PROFILE).read_bytes()))

    def batches(
        self, storage: Storage, splits: Sequence[int], checksums: Mapping[str, list[int]]
    ) -> Iterator[tuple[int, Batch]]:
        require_unchanged(self.inputs, checksums, self.checksums)
        return self.read()


@dataclass(frozen=True)
class WorkerRows:
    context: JobContext
    share: Share
    scratch: Path
    key: str
    """This digest of the files and the settings tells whether a cache is still valid."""

    def parsed(self) -> JobRows:
        """Returns the rows for the passes of iteration 1."""
        sources = self.context.inputs.sources
        splits = {part: self._own_splits(part) for part in sources}
        folder = self.scratch / f"parsed-{self.key}-{digest(splits)}"

        def batches() -> Iterator[tuple[int, Batch]]:
            for split, file in _files(folder, "train", splits["train"]).items():
                yield from ((split, batch) for batch in read_batches(file))

        checksums = from_json(Checksums, cached(folder, partial(self._parse, splits)))
        return _ParsedRows(
            self.context.options, self.context.inputs, None, folder, checksums, batches
        )

    def shards(self, spec: TrainingSpec, key: str, numbers: list[int]) -> dict[int, list[Shard]]:
        """Maps the shards' rows, and first encodes those that this worker has never carried."""
        folders = {n: self.scratch / f"shard{n}-{digest(self.key, key)}" for n in numbers}
        lacking = [number for number in numbers if not read_summary(folders[number])]
        with scratch_errors(self.scratch):
            parsed = self._gather(spec, lacking)
        opened, layout = {}, (spec.encoder.row_width, self.context.inputs.precision)
        for number, folder in folders.items():
            parts = cached(folder, partial(self._encode, spec, number, parsed))
            opened[number] = [open_shard(folder, *part, *layout) for part in parts.items()]
        shutil.rmtree(parsed, ignore_errors=True)
        return opened

    def _own_splits(self, part: str) -> Sequence[int]:
        splits = self.context.inputs.sources[part].splits
        if self.context.strategy.has_lanes:
            return dealt(len(splits), *self.share)
        return deal(splits, self.share.workers)[self.share.place]

    def _splits_of(self, spec: TrainingSpec, shard: int, part: str) -> Sequence[int]:
        if spec.sharding:
            return spec.sharding.splits(shard, len(spec.rows[part]), part)
        return self._own_splits(part)

    def _parse(self, splits: Mapping[str, Sequence[int]], folder: Path) -> Json:
        """Writes each split's rows and their profile, and returns the splits' checksums."""
        context = self.context
        files = {part: _files(folder, part, own) for part, own in splits.items()}
        for file in (file for own in files.values() for file in own.values()):
            file.touch()
        profile = JobRows(context.options, context.inputs, None).profile_parts(
            context.storage, splits, lambda part, n, batch: write_batch(files[part][n], batch)
        )
        (folder / _PROFILE).write_bytes(pack(*to_bundle(DataProfile, profile)))
        return to_json(Checksums, profile.checksums)

    def _gather(self, spec: TrainingSpec, shards: list[int]) -> Path:
        """Returns a new folder with the shards' parsed splits, which no duplicate worker shares.

        It takes over what iteration 1 left, and parses the rest.
        """
        self.scratch.mkdir(exist_ok=True)
        for abandoned in self.scratch.glob("encoding-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix="encoding-", dir=self.scratch))
        for left in self.scratch.glob(f"parsed-{self.key}-*"):
            if summary := read_summary(left):
                found = from_json(Checksums, summary)
                require_unchanged(self.context.inputs, spec.checksums, found)
                left.replace(folder)
                break
        for part in self.context.inputs.sources:
            wanted = {split for shard in shards for split in self._splits_of(spec, shard, part)}
            files = _files(folder, part, sorted(wanted))
            self._parse_again(spec, part, {n: f for n, f in files.items() if not f.exists()})
        return folder

    def _parse_again(self, spec: TrainingSpec, part: str, files: dict[int, Path]) -> None:
        """Parses splits that a worker has read before, and refuses them if they have changed."""
        context, sums = self.context, dict.fromkeys(files, 0)
        source, table = context.inputs.sources[part], context.inputs.tables[part]
        bad_rows = BadRows(context.options.input.bad_rows, is_quiet=True)
        for file in files.values():
            file.touch()
        for split, batch in source.read(context.storage, table, bad_rows, list(files)):
            write_batch(files[split], batch)
            sums[split] = (sums[split] + int(hashes_of(batch, table)[1].sum())) % 2**64
        require_unchanged(context.inputs, spec.checksums, {part: sums})

    def _encode(self, spec: TrainingSpec, shard: int, parsed: Path, folder: Path) -> Json:
        context, parts = self.context, {}
        for part in context.inputs.sources:
            writer = ShardWriter(context.options, context.inputs, spec, part, shard)
            files = _files(parsed, part, self._splits_of(spec, shard, part))
            parts[part] = writer.write(files, folder)
        return parts


def _files(folder: Path, part: str, splits: Sequence[int]) -> dict[int, Path]:
    return {split: folder / f"{part}.{split}" for split in splits}


def digest(*parts: object) -> str:
    return f"{zlib.crc32(repr(parts).encode()):08x}"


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

    def _train(self, iteration: int, task: RoundTask) -> NNParams:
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
            return bundle_lanes(reports, spec.hyper.shards, self._timing())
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

    def _work(
        self, iteration: int, task: RoundTask, workers: Sequence[TrainingWorker]
    ) -> list[Report]:
        for worker in workers:
            worker.learner.begin(iteration, task.grid if self._context.strategy.adds_up else None)
            worker.learner.take_held_out(task.last_steps)
        sent = workers[0].work_together(workers, task.weights, task.shared)
        return [self._report(task, w.learner, one) for w, one in zip(workers, sent, strict=True)]

    def _report(self, task: RoundTask, learner: Learner, sent: Contribution) -> Report:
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
