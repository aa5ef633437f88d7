"""Keeps a worker's rows in its scratch folder: parsed at first, and then as encoded shards."""

import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from guagua_py.api import Share
from guagua_py.codec import from_bundle, from_json, to_bundle, to_json
from guagua_py.storage import Storage
from guagua_py.storage.splits import deal
from guagua_py.wire import Json, pack, unpack
from nn.data.columns import Batch
from nn.data.read.bad_rows import BadRows
from nn.data.store.cache import (
    cached,
    read_batches,
    read_summary,
    scratch_errors,
    write_batch,
)
from nn.training.job.context import JobContext
from nn.training.job.shard import Shard, ShardWriter, open_shard
from nn.training.spec.lanes import dealt
from nn.training.spec.profiling import Checksums, DataProfile, JobRows, hashes_of, require_unchanged
from nn.training.spec.training_spec import TrainingSpec

_PROFILE = "profile"


@dataclass(frozen=True)
class _ParsedRows(JobRows):
    """Gives a pass the splits that this worker has parsed, whichever it asks for."""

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
    """This stands for the files and the settings, for which alone a cache is valid."""

    def parsed(self) -> JobRows:
        """Returns the rows for the passes of iteration 1."""
        sources = self.context.inputs.sources
        splits = {part: self._own_splits(part) for part in sources}
        folder = self.scratch / f"parsed-{self.key}-{digest(splits)}"

        def batches() -> Iterator[tuple[int, Batch]]:
            for split, file in _files(folder, "train", splits["train"]).items():
                yield from ((split, batch) for batch in read_batches(file))

        checksums = from_json(Checksums, cached(folder, self._parse))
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

    def _parse(self, folder: Path) -> Json:
        """Writes each split's rows and their profile, and returns the splits' checksums."""
        context = self.context
        splits = {part: self._own_splits(part) for part in context.inputs.sources}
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
