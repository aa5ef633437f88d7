"""Writes and opens a worker's encoded rows, each marked for training, validation or neither."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.columns import Batch
from nn.data.store.cache import map_array, read_batches
from nn.data.store.sampling import draws, seed_of
from nn.kernels import Rows
from nn.training.spec.draws import RowDraws
from nn.training.spec.inputs import Inputs
from nn.training.spec.options import TrainingOptions
from nn.training.spec.training_spec import TrainingSpec

TRAIN, VALIDATE, UNUSED = range(3)
UNIT_ROWS = 8192
_TERMS_IN_A_CALL = 1 << 17
# This share of training cells poses as an unseen category, so that its level is always trained.
_UNSEEN_RATE, _UNSEEN_IDENTIFIER_RATE = 0.005, 0.02


def in_calls(units: Sequence[Rows], weight_count: int, threads: int) -> Iterator[Sequence[Rows]]:
    """Groups the units into calls to the kernel.

    A long call empties the caches, so the Python between calls is slow and they should be few.
    They get shorter towards the end, so that the threads finish together.
    """
    start, most = 0, max(1, _TERMS_IN_A_CALL // weight_count)
    while left := len(units) - start:
        count = min(most, max(1, left // threads))
        yield units[start : start + count]
        start += count


@dataclass(frozen=True)
class Shard:
    table: Array
    uses: Array
    """Each row is marked `TRAIN`, `VALIDATE` or `UNUSED`."""
    indexes: dict[int, Array]
    """This lists the rows of each use."""
    units: dict[int, list[Rows]]
    """Each use's rows come in pieces that never cross a split, so the data alone decides them."""
    first_number: int
    """This is the number of its first row among all the rows of its part."""

    def training_rows(self, numbers: Array) -> Array:
        """Returns where these rows lie in the shard, leaving out absent and held-out ones."""
        places = numbers - self.first_number
        places = places[(places >= 0) & (places < len(self.uses))]
        return places[self.uses[places] == TRAIN]


def open_shard(folder: Path, part: str, content: Json, width: int, kind: str) -> Shard:
    table = map_array(folder / f"{part}.rows", kind).reshape(-1, width)
    first_number = content["first_number"]
    starts = [
        start
        for first, end in pairwise(accumulate(content["split_rows"], initial=0))
        for start in range(first, end, UNIT_ROWS)
    ]

    def units(index: Array) -> list[Rows]:
        pieces = np.split(index, np.searchsorted(index, starts))
        return [Rows(table, piece, first_number) for piece in pieces if len(piece)]

    uses = map_array(folder / f"{part}.uses", "uint8")
    indexes = {use: map_array(folder / f"{part}.index{use}", "int64") for use in (TRAIN, VALIDATE)}
    return Shard(table, uses, indexes, {use: units(indexes[use]) for use in indexes}, first_number)


class ShardWriter:
    """Encodes one part's parsed batches."""

    def __init__(
        self,
        options: TrainingOptions,
        inputs: Inputs,
        spec: TrainingSpec,
        part: str,
        shard: int = 0,
    ) -> None:
        """`shard` says which rows to keep of the splits that all shards share."""
        self._shard, self._count, self._shared = shard, 1, set[int]()
        if spec.sharding and part == "train":
            self._count, self._shared = spec.sharding.count, set(spec.sharding.shared)
        self._options, self._spec, self._part = options, spec, part
        self._precision, self._draws = inputs.precision, RowDraws(options, inputs, spec)
        self._weight_columns = inputs.tables[part].having("weight")
        self._ends = np.cumsum([0, *spec.rows.get(part, ())])

    def write(self, parsed: dict[int, Path], folder: Path) -> Json:
        """Encodes each split's parsed file, and returns what `open_shard` needs."""
        rows, written = dict.fromkeys(parsed, 0), 0
        with ExitStack() as stack:
            table, uses, *indexes = (
                stack.enter_context((folder / f"{self._part}.{name}").open("wb"))
                for name in ("rows", "uses", f"index{TRAIN}", f"index{VALIDATE}")
            )
            for split, batch, positions in self._take_batches(parsed):
                encoded, use = self._encode(batch, split, positions)
                table.write(encoded.data)
                uses.write(use.data)
                for wanted, index in zip((TRAIN, VALIDATE), indexes, strict=True):
                    index.write((np.flatnonzero(use == wanted) + written).data)
                rows[split] += batch.rows
                written += batch.rows
        if self._spec.sharding:  # A lane's sums need not stop where a split does.
            return {"split_rows": [written], "first_number": 0}
        first = int(self._ends[min(parsed)]) if parsed and self._spec.rows else 0
        return {"split_rows": list(rows.values()), "first_number": first}

    def _take_batches(self, parsed: dict[int, Path]) -> Iterator[tuple[int, Batch, Array]]:
        """Yields each batch between its split and its rows' numbers in that split.

        It deletes the files that no other shard needs, so the disk never holds all rows twice.
        """
        for split, path in parsed.items():
            end = 0
            for batch in read_batches(path):
                start, end = end, end + batch.rows
                if split not in self._shared:
                    yield split, batch, np.arange(start, end)
                    continue
                # By chance, since a table may well alternate between its classes.
                name, numbers = self._draws.identify(split, np.arange(start, end))
                owners = draws(seed_of("shards", name), numbers) * self._count
                if (own := np.flatnonzero(owners.astype(int) == self._shard)).size:
                    yield split, batch.select(own), start + own
            if split not in self._shared:
                path.unlink()

    def _encode(self, batch: Batch, split: int, positions: Array) -> tuple[Array, Array]:
        options, encoder = self._options.rows, self._spec.encoder
        chosen = partial(self._draws.chosen, split, positions)
        # A small table would get too few cells that pose as unseen at the usual rate.
        unseen_rate = min(max(_UNSEEN_RATE, 40 / max(int(self._ends[-1]), 1)), 0.05)
        if self._part == "train" and (sums := self._spec.fold_sums):
            folds = self._draws.folds(split, positions)
            poses = partial(chosen, rate=max(unseen_rate, _UNSEEN_IDENTIFIER_RATE))
            batch = sums.out_of_fold(encoder, batch, folds, poses)
        rows = encoder.encode(batch, self._precision, labelled=True)
        labels = rows[:, len(encoder.steps)]
        for field in self._weight_columns:
            rows[:, -1] = batch.numbers(field.name)
        if options.class_weights:
            classes = np.nan_to_num(labels, nan=-1).astype(int)
            rows[:, -1] *= np.array([*self._spec.class_weights, 1])[classes]
        if self._part != "train":
            return rows, np.full(batch.rows, VALIDATE, np.uint8)
        is_held_out = self._draws.is_held_out(split, positions)
        use = np.where(is_held_out, VALIDATE, TRAIN).astype(np.uint8)
        if (rate := options.negative_rate) < 1:
            negative = (use == TRAIN) & (labels == 0)
            rows[negative, -1] /= rate
            use[negative & ~chosen("negatives", rate)] = UNUSED
        for feature in encoder.features:
            if feature.kind == "level":
                poses_as_unseen = (use == TRAIN) & chosen(feature.column, unseen_rate)
                rows[poses_as_unseen, feature.column] = feature.size - 1
        return rows, use
