"""Parses a table once, into typed Parquet files of which each job reads some parts."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, count, islice
from typing import Self

import numpy as np
import polars as pl

from guagua_py.storage import Storage
from guagua_py.wire import Array, Json
from nn.data.columns import Batch, Coded
from nn.data.encode.encoder import Target
from nn.data.encode.field import Field, empty_statistics
from nn.data.encode.kinds import TIME
from nn.data.encode.labels import fit_target
from nn.data.profile.sample import Sample
from nn.data.read.bad_rows import BadRows, no_good_rows
from nn.data.read.schema import kept_names
from nn.data.times import as_timestamps
from nn.evaluation.predictions import save_frames
from nn.formats.portable import free_name
from nn.tools.study.parts import Parting
from nn.tools.study.progress import Ticker
from nn.training.spec.inputs import Inputs
from nn.training.spec.options import TrainingOptions

_BATCHES_IN_A_FILE = 128
_MOST_BYTES = 16 << 20


@dataclass(frozen=True)
class ParsedRows:
    folder: str
    count: int
    values: Json
    """These settings describe the files."""
    label: Json
    """This describes the first label, as a `Target`."""
    has_validation: bool
    position: str
    """This column has each row's position."""
    starts: list[int]
    kept: dict[str, str]
    """This gives the user's name for each column that is only passed on."""

    @property
    def path(self) -> str:
        return f"{self.folder}/train"

    @property
    def target(self) -> Target:
        return Target(**self.label)

    def where(self, parts: Collection[int]) -> str:
        """Returns the condition that the rows of these parts meet."""
        lows = ["true", *(f"{self.position} >= {start}" for start in self.starts)]
        highs = [*(f"{self.position} < {start}" for start in self.starts), "true"]
        firsts = sorted(part for part in parts if part - 1 not in parts)
        lasts = sorted(part for part in parts if part + 1 not in parts)
        return " or ".join(
            f"({lows[a]} and {highs[b]})" for a, b in zip(firsts, lasts, strict=True)
        )

    def parts_of(self, batch: Batch) -> Array:
        return np.searchsorted(self.starts, batch.kept[self.position].to_numpy(), "right")

    @classmethod
    def open(cls, storage: Storage, folder: str, parser: "Parser") -> Self:
        """Takes the files of an interrupted command if they are whole, and else writes them."""
        if not storage.status(path := f"{folder}/rows.json"):
            storage.replace(path, json.dumps(asdict(parser.write(storage, folder))).encode())
        return cls(**json.loads(storage.read(path, _MOST_BYTES)))


class Parser:
    def __init__(
        self, options: TrainingOptions, inputs: Inputs, parting: Parting, keep: Sequence[str]
    ) -> None:
        self._options, self._inputs, self._parting = options, inputs, parting
        table, path = inputs.table, inputs.sources["train"].files[0].path
        further = kept_names(table.columns, dict.fromkeys(keep, "--keep") | parting.columns, path)
        self._tables = inputs.tables | {"train": replace(table, keep=further)}
        taken = {field.name.casefold() for field in table.fields}
        self._position = free_name("fold_position", taken)
        names = kept_names(table.columns, keep, path)
        self._kept = {free_name(f"kept_{n}", taken): name for n, name in enumerate(names)}
        self._labels = empty_statistics(table.having("label"))
        self._positions, self._rows = Sample(), 0
        self._bad_rows = BadRows(options.input.bad_rows)

    def write(self, storage: Storage, folder: str) -> ParsedRows:
        for part in self._tables:
            frames, numbers = self._frames(storage, part), count()
            for first in frames:
                some = chain([first], islice(frames, _BATCHES_IN_A_FILE - 1))
                save_frames(storage, some, f"{folder}/{part}/{next(numbers):06d}.parquet")
            if not next(numbers):
                rows, source = self._options.rows, self._inputs.sources[part]
                where = self._options.input.where if part == "train" else rows.validation_where
                raise no_good_rows(source.files[0].path, where)
        starts = self._parting.starts(self._positions.columns()["position"])
        # All rows fix the tasks and classes, so that every part's model has the same.
        labels, encoding = enumerate(self._inputs.table.having("label")), self._options.encoding
        targets = [fit_target(field, number, self._labels, encoding) for number, field in labels]
        return ParsedRows(
            folder=folder,
            count=self._rows,
            values=self._values(targets),
            label=asdict(targets[0]),
            has_validation="validation" in self._tables,
            position=self._position,
            starts=starts,
            kept=self._kept,
        )

    def _frames(self, storage: Storage, part: str) -> Iterator[pl.DataFrame]:
        table, ticker = self._tables[part], Ticker()
        for _, batch in self._inputs.sources[part].read(storage, table, self._bad_rows):
            columns = [typed(field, batch) for field in table.fields]
            if part == "train":
                positions = self._parting.positions(batch, table, self._options.seed, self._rows)
                self._positions.add(Batch(batch.rows, {"position": positions}))
                self._labels.add(batch, {})
                self._rows += batch.rows
                columns.append(pl.Series(self._position, positions))
                columns += (batch.kept[name].alias(ours) for ours, name in self._kept.items())
                ticker.show(f"Parsed {self._rows:,} rows")
            yield pl.DataFrame(columns)

    def _values(self, targets: Sequence[Target]) -> Json:
        table = self._inputs.table
        return _classes(targets[0]) | {
            "input.label": [target.column for target in targets],
            "nn.task": [target.task for target in targets],
            "input.weight": [field.name for field in table.having("weight")] or None,
            "input.categorical": "auto",
            "input.ignore": [self._position, *self._kept],
            "input.missing.labels": self._options.input.missing_labels,
        }


def _classes(target: Target) -> Json:
    """A list of classes cannot hold every name, but a job that finds them needs only the order."""
    if not any(set(name) & set(",|{") for name in target.classes):
        return {"input.classes": target.classes or None}
    return {"input.positive": target.classes[1] if len(target.classes) == 2 else None}


def typed(field: Field, batch: Batch) -> pl.Series:
    if isinstance(column := batch.columns[field.name], Coded):
        return pl.Series(field.name, column.levels, pl.String).gather(column.codes)
    return (
        as_timestamps(field.name, column) if field.kind is TIME else pl.Series(field.name, column)
    )
