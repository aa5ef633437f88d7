"""A worker's encoded rows, and what each is for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from guagua_py.config import Settings
from guagua_py.wire import Array, Json
from nn.data.cache import map_array, read_batches
from nn.data.columns import Batch
from nn.data.sampling import draws, seed_of
from nn.data.source import Source
from nn.kernels import Rows
from nn.training.plan import Inputs
from nn.training.presets import precision
from nn.training.setup import Setup, held_out_rate

TRAIN, VALIDATE, UNUSED = range(3)
UNIT_ROWS = 8192
# This share of training cells poses as an unseen category, so that its level is always trained.
_UNSEEN_RATE = 0.005


def units_at_once(weight_count: int) -> int:
    """In one call to the kernel. A small network takes several, to pay for the call."""
    return min(16, max(1, (1 << 15) // weight_count))


@dataclass(frozen=True)
class Shard:
    table: Array
    uses: Array
    """`TRAIN`, `VALIDATE` or `UNUSED` for each row."""
    split_rows: Sequence[int]
    first_number: int
    """Of its first row, among all the rows of its part."""

    def units(self, use: int) -> Iterator[Rows]:
        """The rows in pieces that never cross a split, so that the data alone decides them."""
        end = 0
        for count in self.split_rows:
            first, end = end, end + count
            for start in range(first, end, UNIT_ROWS):
                index = np.flatnonzero(self.uses[start : min(end, start + UNIT_ROWS)] == use)
                if len(index):
                    yield Rows(self.table, index + start, self.first_number)

    def training_rows(self, numbers: Array) -> Array:
        """The places of those of these rows that are ours and for training."""
        places = numbers - self.first_number
        places = places[(places >= 0) & (places < len(self.uses))]
        return places[self.uses[places] == TRAIN]


def open_shard(folder: Path, part: str, content: Json, width: int, kind: str) -> Shard:
    table = map_array(folder / f"{part}.rows", kind).reshape(-1, width)
    return Shard(table, map_array(folder / f"{part}.uses", "uint8"), **content)


class ShardWriter:
    """Encodes one part's parsed batches."""

    def __init__(self, settings: Settings, inputs: Inputs, setup: Setup, part: str) -> None:
        self._settings, self._setup, self._part = settings, setup, part
        self._source: Source = inputs.sources[part]
        self._weight_columns = inputs.tables[part].having("weight")
        self._ends = np.cumsum([0, *setup.rows.get(part, ())])
        self._first_split = {s.file: n for n, s in reversed(list(enumerate(self._source.splits)))}

    def write(self, parsed: Path, folder: Path, splits: Sequence[int]) -> Json:
        """Returns what `open_shard` needs besides the files."""
        rows = dict.fromkeys(splits, 0)
        with (
            (folder / f"{self._part}.rows").open("wb") as table,
            (folder / f"{self._part}.uses").open("wb") as uses,
        ):
            for split, batch in read_batches(parsed):
                encoded, use = self._encode(batch, split, rows[split])
                table.write(encoded.data)
                uses.write(use.data)
                rows[split] += batch.rows
        first = int(self._ends[splits[0]]) if splits and self._setup.rows else 0
        return {"split_rows": list(rows.values()), "first_number": first}

    def _encode(self, batch: Batch, split: int, offset: int) -> tuple[Array, Array]:
        settings, encoder = self._settings, self._setup.encoder
        rows = encoder.encode(batch, precision(settings), labelled=True)
        labels = rows[:, len(encoder.steps)]
        for field in self._weight_columns:
            rows[:, -1] = batch.numbers(field.name)
        if settings["nn.class.weights"]:
            rows[:, -1] *= np.array([*self._setup.class_weights, 1])[
                np.nan_to_num(labels, nan=-1).astype(int)
            ]
        if self._part != "train":
            return rows, np.full(batch.rows, VALIDATE, np.uint8)
        name, positions = self._identify(split, offset + np.arange(batch.rows))

        def chosen(purpose: object, rate: float) -> Array:
            return draws(seed_of(settings["nn.seed"], purpose, name), positions) < rate

        use = np.where(chosen("validation", held_out_rate(settings)), VALIDATE, TRAIN).astype(
            np.uint8
        )
        if (rate := settings["nn.negative.sample.rate"]) < 1:
            negative = (use == TRAIN) & (labels == 0)
            rows[negative, -1] /= rate
            use[negative & ~chosen("negatives", rate)] = UNUSED
        # A small table would get too few such cells at the usual rate.
        rate = min(max(_UNSEEN_RATE, 40 / max(int(self._ends[-1]), 1)), 0.05)
        for feature in encoder.features:
            if feature.kind == "level":
                rows[(use == TRAIN) & chosen(feature.column, rate), feature.column] = (
                    feature.size - 1
                )
        return rows, use

    def _identify(self, split: int, positions: Array) -> tuple[object, Array]:
        """A row is known by its file and its number there, however the file is cut or spelt."""
        file, start = self._source.splits[split][:2]
        name = self._source.files[file].name
        if not self._setup.rows:
            return (name, start), positions
        return name, positions + self._ends[split] - self._ends[self._first_split[file]]
