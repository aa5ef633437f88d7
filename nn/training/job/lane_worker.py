"""Runs a worker that carries lanes. Which ones may change from one iteration to the next."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from guagua_py.wire import Json
from nn.data.read.bad_rows import BadRows
from nn.data.store.cache import Summary, cached, read_summary, scratch_errors, write_batch
from nn.kernels import Kernel
from nn.kernels.interface import TrainsLanes
from nn.params import NNParams
from nn.training.job.context import JobContext
from nn.training.job.lane import Lane
from nn.training.job.lane_reports import bundle
from nn.training.job.learner import count_threads
from nn.training.job.messages import Task
from nn.training.job.shard import Shard, ShardWriter
from nn.training.job.strategy import TrainingWorker
from nn.training.job.worker import NNWorker, digest
from nn.training.spec.lanes import dealt
from nn.training.spec.profiling import hashes_of, require_unchanged
from nn.training.spec.training_spec import TrainingSpec


class LaneWorker(NNWorker):
    def __init__(self, context: JobContext, number: int, scratch: Path) -> None:
        super().__init__(context, number, scratch)
        self._lanes: dict[int, TrainingWorker] = {}
        self._constants: Json = {}
        self._pool = ThreadPoolExecutor(count_threads(context.options))

    @property
    def _splits(self) -> Mapping[str, Sequence[int]]:
        sources = self._context.inputs.sources
        return {part: dealt(len(one.splits), *self.share) for part, one in sources.items()}

    @cached_property
    def _spec(self) -> TrainingSpec:
        return self._read_spec(self._constants)

    @cached_property
    def _kernel(self) -> Kernel:
        options, inputs = self._context.options, self._context.inputs
        return options.descent.kernel.make(self._spec.program, inputs.precision, self._number)

    def _answer(self, iteration: int, task: Task, constants: Json) -> NNParams:
        self._constants = constants
        numbers = [place + 1 for place in self.share.of(self._spec.lanes)]
        if numbers != list(self._lanes):
            with self.stopwatch.phase("loading"):
                self._lanes = self._open_lanes(numbers)

        lanes = list(self._lanes.values())
        groups = [lanes] if isinstance(self._kernel, TrainsLanes) else [[lane] for lane in lanes]
        with self.stopwatch.phase("computing"):
            by_group = self._pool.map(partial(self._work, iteration, task), filter(None, groups))
            reports = list(chain.from_iterable(by_group))
        return bundle(reports, self._spec.hyper.shards, self._timing())

    def _open_lanes(self, numbers: list[int]) -> dict[int, TrainingWorker]:
        context, spec = self._context, self._spec
        shard_of = {number: spec.bag_and_shard(number)[1] for number in numbers}
        shards = self._open_shards(sorted(set(shard_of.values())))
        lane = partial(Lane, context.strategy.settings, context.options, spec, kernel=self._kernel)
        return {n: context.strategy.make_worker(lane(shards[shard_of[n]], n)) for n in numbers}

    def _open_shards(self, numbers: list[int]) -> dict[int, list[Shard]]:
        """Maps the shards' rows, and first encodes those that this worker has never carried."""
        key = digest(self._key, self._constants)
        folders = {number: self._scratch / f"shard{number}-{key}" for number in numbers}
        lacking = [number for number in numbers if not read_summary(folders[number])]
        with scratch_errors(self._scratch):
            parsed = self._gather(lacking)
        opened = {}
        for number, folder in folders.items():
            parts, _ = cached(folder, partial(self._encode_shard, number, parsed))
            opened[number] = self._open(self._spec, folder, parts)
        shutil.rmtree(parsed, ignore_errors=True)
        return opened

    def _gather(self, shards: list[int]) -> Path:
        """Returns a new folder with the shards' parsed splits, which no duplicate worker shares.

        It takes over what iteration 1 left, and parses the rest.
        """
        self._scratch.mkdir(exist_ok=True)
        for abandoned in self._scratch.glob("encoding-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix="encoding-", dir=self._scratch))
        if left := next(filter(read_summary, self._scratch.glob(f"parsed-{self._key}-*")), None):
            left.replace(folder)
        for part in self._context.inputs.sources:
            wanted = sorted({split for shard in shards for split in self._splits_of(shard, part)})
            files = {split: folder / f"{part}.{split}" for split in wanted}
            self._parse_again(part, {n: file for n, file in files.items() if not file.exists()})
        return folder

    def _parse_again(self, part: str, files: dict[int, Path]) -> None:
        """Parses splits that another worker has read, and refuses them if they have changed."""
        context, sums = self._context, dict.fromkeys(files, 0)
        source, table = context.inputs.sources[part], context.inputs.tables[part]
        bad_rows = BadRows(context.options.input.bad_rows, is_quiet=True)
        for file in files.values():
            file.touch()
        for split, batch in source.read(context.storage, table, bad_rows, list(files)):
            write_batch(files[split], batch)
            sums[split] = (sums[split] + int(hashes_of(batch, table)[1].sum())) % 2**64
        require_unchanged(context.inputs, self._spec.checksums, {part: sums.items()})

    def _encode_shard(self, shard: int, parsed: Path, folder: Path) -> Summary:
        context, parts = self._context, {}
        for part in context.inputs.sources:
            writer = ShardWriter(context.options, context.inputs, self._spec, part, shard)
            files = {split: parsed / f"{part}.{split}" for split in self._splits_of(shard, part)}
            parts[part] = writer.write(files, folder)
        return parts, {}

    def _splits_of(self, shard: int, part: str) -> list[int]:
        assert self._spec.sharding
        return self._spec.sharding.splits(shard, len(self._spec.rows[part]), part)
