"""Writes and opens a worker's encoded rows, each marked for training, validation or neither."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, repeat
from pathlib import Path

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.cache import map_array, read_batches
from nn.data.columns import Batch
from nn.data.encode.fit import marked_as_later
from nn.kernels import Rows
from nn.training.spec.draws import RowDraws, RowPlaces, Runs, in_large_batches, numbered
from nn.training.spec.inputs import Inputs
from nn.training.spec.options import TrainingOptions
from nn.training.spec.training_spec import TrainingSpec

TRAIN, VALIDATE, UNUSED = range(3)
UNIT_ROWS = 8192
_TERMS_IN_A_CALL = 1 << 17
# This share of training cells is masked as unseen, so that the level for unseen ones is trained.
_UNSEEN_RATE, _UNSEEN_IDENTIFIER_RATE = 0.005, 0.02

_LATER_RATE = 0.5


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

    trained: tuple[int, ...] = (TRAIN,)

    def with_held_out(self) -> "Shard":
        """Returns the shard in which the validation rows train too."""
        index = np.sort(np.concatenate([self.indexes[TRAIN], self.indexes[VALIDATE]]))
        units = [*self.units[TRAIN], *self.units[VALIDATE]]
        return replace(
            self,
            indexes=self.indexes | {TRAIN: index},
            units=self.units | {TRAIN: units},
            trained=(TRAIN, VALIDATE),
        )

    def training_rows(self, numbers: Array) -> Array:
        """Returns where these rows lie in the shard, leaving out absent and held-out ones."""
        places = numbers - self.first_number
        places = places[(places >= 0) & (places < len(self.uses))]
        return places[np.isin(self.uses[places], self.trained)]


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
        self._precision = inputs.precision
        self._places = RowPlaces(inputs.sources["train"], spec.rows.get("train"))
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
            for batch, runs in in_large_batches(self._take_batches(parsed)):
                encoded, use = self._encode(batch, runs)
                table.write(encoded.data)
                uses.write(use.data)
                for wanted, index in zip((TRAIN, VALIDATE), indexes, strict=True):
                    index.write((np.flatnonzero(use == wanted) + written).data)
                for split, positions in runs:
                    rows[split] += len(positions)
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
            pieces = numbered(zip(repeat(split), read_batches(path)))
            if split not in self._shared:
                yield from pieces
                path.unlink()
                continue
            for _, batch, positions in pieces:
                # By chance, since a table may well alternate between its classes.
                owners = self._places.draws_by_file([(split, positions)], "shards") * self._count
                if (own := np.flatnonzero(owners.astype(int) == self._shard)).size:
                    yield split, batch.select(own), positions[own]

    def _encode(self, batch: Batch, runs: Runs) -> tuple[Array, Array]:
        options, spec = self._options, self._spec
        if self._part != "train":
            return self._rows(self._as_known(batch)), np.full(batch.rows, VALIDATE, np.uint8)
        batch, rules = spec.plausible(batch), (spec.held_out(options), spec.encoder.targets[0])
        drawn = RowDraws(batch, runs, self._places, *rules, options.seed)
        # At the usual rate, a small table would have too few cells masked as unseen.
        unseen_rate = min(max(_UNSEEN_RATE, 40 / max(int(self._ends[-1]), 1)), 0.05)
        rows = self._rows(self._as_trained(drawn, max(unseen_rate, _UNSEEN_IDENTIFIER_RATE)))
        use = np.where(drawn.is_held_out, VALIDATE, TRAIN).astype(np.uint8)
        use[drawn.hold_out.leaves_out(batch)] = UNUSED
        if (rate := options.rows.negative_rate) < 1:
            negative = (use == TRAIN) & (rows[:, len(spec.encoder.steps)] == 0)
            rows[negative, -1] /= rate
            use[negative & ~drawn.chosen("negatives", rate)] = UNUSED
        for feature in spec.encoder.features:
            if feature.kind == "level":
                is_masked = (use == TRAIN) & drawn.chosen(feature.column, unseen_rate)
                rows[is_masked, feature.column] = feature.size - 1
        return rows, use

    def _as_trained(self, drawn: RowDraws, unseen_rate: float) -> Batch:
        """Returns the training part's rows with the derived columns that differ from scoring."""
        spec, batch = self._spec, drawn.batch
        if spec.timeline and spec.recent is not None:
            is_recent = batch.numbers(spec.timeline.column) >= spec.recent
            is_later = drawn.is_held_out | (is_recent & drawn.chosen("later", _LATER_RATE))
            batch = marked_as_later(spec.encoder, batch, spec.timeline.column, is_later)
        if not spec.fold_sums:
            return batch

        def is_unseen(column: str) -> Array:
            return drawn.chosen(column, unseen_rate) & ~drawn.is_held_out

        return spec.fold_sums.seen_by(spec.encoder, batch, drawn.folds(spec.timeline)[1], is_unseen)

    def _as_known(self, batch: Batch) -> Batch:
        """Keeps labels from the statistics of validation rows that came before they were known."""
        spec = self._spec
        batch = spec.plausible(batch)
        if not (spec.fold_sums and spec.timeline and spec.timeline.column in batch.columns):
            return batch
        return spec.fold_sums.seen_by(spec.encoder, batch, spec.timeline.views(batch, None), None)

    def _rows(self, batch: Batch) -> Array:
        spec = self._spec
        rows = spec.encoder.encode(batch, self._precision, labelled=True)
        for field in self._weight_columns:
            rows[:, -1] = batch.numbers(field.name) / spec.weight_unit
        if spec.encoder.exposure:
            rows[:, -1] *= spec.encoder.targets[0].weights(rows[:, len(spec.encoder.steps)])
        if self._options.rows.class_weights:
            classes = np.nan_to_num(rows[:, len(spec.encoder.steps)], nan=-1).astype(int)
            rows[:, -1] *= np.array([*spec.class_weights, 1])[classes]
        return rows
