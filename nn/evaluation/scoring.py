"""Runs a model over a table of any size, a batch at a time."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import polars as pl

from guagua_py.codec import AsBytes
from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.launch.workers import Workers
from guagua_py.storage import Storage
from guagua_py.wire import Array
from nn.data.columns import Batch, Vocabulary, listed
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, NUMBER
from nn.data.exchange import ComputedColumns
from nn.data.history.stage import Compute, Deal, Part, Stage
from nn.data.read.preview import preview_table
from nn.data.read.reader import BadRows, require_allowed
from nn.data.read.schema import scoring_table
from nn.data.read.source import Source
from nn.data.read.table import Table
from nn.evaluation.drift import UnknownCells
from nn.formats import model_file
from nn.model.events import NO_HISTORY, events_in, patterns_of, reading_options
from nn.model.model import Model

log = logging.getLogger("guagua")

_SCORED = "scored"
_OPTION = "--history TABLE, or start from nothing with --history none"


@dataclass(frozen=True)
class ScoredRows:
    """Holds what a worker needs to read a table for a model."""

    model: Annotated[Model, AsBytes(model_file.to_bytes, model_file.from_bytes)]
    table: Table
    source: Source
    kept_history: list[str]
    bad_rows: int
    history: ComputedColumns | None = None

    def read(
        self, storage: Storage, splits: Sequence[int], unknown: UnknownCells
    ) -> Iterator[tuple[int, Batch]]:
        """Yields each batch with its split, and counts its rows and cells in `unknown`."""
        source, bad_rows = replace(self.source, history=self.history), BadRows(self.bad_rows)
        inputs = self.model.history.inputs if self.model.history and self.history else []
        table = self.table.with_history(inputs) if inputs else self.table
        for split, batch in source.read(storage, table, bad_rows, splits):
            unknown.add(self.model, batch)
            yield split, _with_kept(batch, self.kept_history)
        unknown.bad_rows += bad_rows.count

    def count(self, total: UnknownCells, more: UnknownCells) -> None:
        """Adds a task's counts. Each task allows all the bad rows that the table may have."""
        total.merge(more)
        require_allowed(total.bad_rows, self.bad_rows)

    def warn(self, total: UnknownCells) -> None:
        _warn_of_skipped(total)
        total.warn(self.model)

    def labels(self, batch: Batch) -> list[Array]:
        """Returns the values or the class numbers of each target. An unknown one is NaN."""
        targets = self.model.encoder.targets
        if not self.table.having("label"):
            return [np.full(batch.rows, np.nan) for _ in targets]
        return [target.labels(batch) for target in targets]

    @property
    def weight(self) -> str | None:
        return next((field.name for field in self.table.having("weight")), None)


class ScoredTable:
    """Reads the table at `path` as the model needs it, by default in the dialect of training."""

    def __init__(
        self,
        model: Model,
        path: str,
        settings: Settings,
        labelled: bool,
        keep: Collection[str] = (),
    ) -> None:
        """`keep` names further columns to read. A dict also gives the flag that asks for each."""
        self.model, self.options = model, reading_options(model, settings)
        self.storage, self._earlier = Storage(settings), settings["history.input"]
        patterns, self._path = patterns_of(self.storage, path), path
        keep, self._kept_history = _parted(model, keep)
        layout, fields = list(model.columns), self._fields()
        roles = "feature", "exposure", "context", *["label"] * labelled
        needed = [field.name for field in fields if field.role in roles]
        preview = preview_table(self.storage, self.options, patterns, [*needed, *keep])
        if not model.settings:  # An Encog file names nothing, so its columns go by position.
            preview.names = None
        self.table = scoring_table(preview, fields, layout, keep, labelled, model.precision)
        if labelled and (weight := self.options.weight) and not self.table.having("weight"):
            raise InputError(f"{path} has no column {weight!r} (guagua.input.weight).")
        self.source = preview.source(self.storage, self.options)
        if self.source.snapshot:
            log.info("%s", self.source.snapshot)

    @classmethod
    def with_any_labels(
        cls, model: Model, path: str, settings: Settings, keep: Collection[str] = ()
    ) -> Self:
        """Takes rows that have no labels yet too, whether their column is absent or empty."""
        try:
            table = cls(model, path, settings, True, keep)
        except InputError as refusal:
            try:
                table = cls(model, path, settings, False, keep)
            except InputError:
                raise refusal from None
            columns = Vocabulary(table.table.columns)
            if any(columns.find(target.column) is not None for target in model.encoder.targets):
                raise
        else:
            if not table._allow_missing_labels():
                return table
        names = listed([target.column for target in model.encoder.targets])
        log.warning(f"{path} has rows without the label {names}. They count only for drift.")
        return table

    def require_costs(self, names: Collection[str]) -> None:
        """Makes a row bad unless these kept columns hold numbers from 0."""
        kept = Vocabulary(self.table.keep)
        costs = [Field(kept.names[kept.find(name)], "cost", NUMBER) for name in names]
        # A column that has another role too is parsed for that one last, and so stays as it was.
        self.table = replace(self.table, fields=[*costs, *self.table.fields])

    def _allow_missing_labels(self) -> bool:
        """Allows them if the settings say so, or if none of the first rows has a label."""
        fields = [replace(f, is_optional=f.role == "label") for f in self.table.fields]
        lenient = replace(self.table, fields=fields)
        bad_rows = BadRows(self.options.bad_rows, is_quiet=True)
        if self.options.missing_labels == "mask":
            self.table = lenient
            return False
        _, first = next(self.source.read(self.storage, lenient, bad_rows), (0, None))
        if is_empty := bool(first and np.isnan(self._plain_rows().labels(first)).all()):
            self.table = lenient
        return is_empty

    def batches(self) -> Iterator[Batch]:
        """Reads the rows in this process."""
        with self.workers() as workers:
            rows, unknown = self.rows(workers), UnknownCells()
            splits = range(len(self.source.splits))
            yield from (batch for _, batch in rows.read(self.storage, splits, unknown))
        _warn_of_skipped(unknown)

    def workers(self, output: str | None = None, *others: "ScoredTable") -> Workers:
        parts = (part for one in (self, *others) for part in one._events)
        events = (part.source for part in parts if not part.name)
        return Workers(self.storage.settings, [self.source, *events], output)

    def rows(self, workers: Workers) -> ScoredRows:
        """Computes any history of the rows. All of their table is history too."""
        rows = self._plain_rows()
        if not (history := self.model.history):
            return rows
        stage = Stage(history, self._events, workers.folder, self.options.bad_rows)
        dealt = workers.run(Deal(), stage)
        if self._is_given or not self._earlier:
            dealt.coverage.require(history, self._is_given, _OPTION)
        files = workers.run(Compute(dealt, None), stage)
        return replace(rows, history=stage.lookups(dealt, files)[_SCORED])

    @property
    def weight(self) -> str | None:
        return self._plain_rows().weight

    def _plain_rows(self) -> ScoredRows:
        allowance = self.options.bad_rows
        return ScoredRows(self.model, self.table, self.source, self._kept_history, allowance)

    @cached_property
    def _events(self) -> list[Part]:
        if not self.model.history:
            return []
        paths = [self._path, *([self._earlier] if self._is_given else [])]
        parts = [events_in(self.model, self.storage, self.options, path) for path in paths]
        if self.options.where or self.options.bad_rows:
            return [*parts, Part(self.table, self.source, _SCORED, has_labels=False)]
        # One reading serves both.
        table = replace(parts[0].table, has_empty_rows=self.table.has_empty_rows)
        return [Part(table, self.source, _SCORED), *parts[1:]]

    @property
    def _is_given(self) -> bool:
        return bool(self._earlier) and self._earlier.lower() != NO_HISTORY

    def _fields(self) -> list[Field]:
        targets = {target.column: target for target in self.model.encoder.targets}
        fields = [
            replace(
                field, kind=CATEGORY, classes=self._spellings(field, targets[field.name].classes)
            )
            if field.role == "label" and targets[field.name].classes
            else field
            for field in self.model.fields
            if not field.is_computed
        ]
        if history := self.model.history:  # As in training, a row without a label is history.
            fields = [replace(f, is_optional=True) if f.role == "label" else f for f in fields]
            fields += [one for one in history.fields if all(one.name != f.name for f in fields)]
        if weight := self.options.weight:
            fields = [*(f for f in fields if f.role != "weight"), Field(weight, "weight", NUMBER)]
        return fields

    def _spellings(self, field: Field, classes: list[str]) -> dict[str, str]:
        """Returns the class of each spelling that is known from training or is given now."""
        spellings = {name: name for name in classes} | (field.classes or {})
        known, given = Vocabulary(list(spellings)), self.options.spellings or {}
        for group in set(given.values()):
            texts = [text for text, name in given.items() if name == group]
            ours = {
                spellings[known.names[at]] for text in texts if (at := known.find(text)) is not None
            }
            if len(ours) != 1:
                raise InputError(
                    f"guagua.input.classes has {'|'.join(texts)}, which must name one of the "
                    f"model's classes ({listed(classes)})."
                )
            spellings |= dict.fromkeys(texts, ours.pop())
        return spellings


def _parted(model: Model, keep: Collection[str]) -> tuple[Collection[str], list[str]]:
    """Returns the columns to keep that are the table's, and those of history."""
    if not model.history or isinstance(keep, Mapping):
        return keep, []
    names, spelt = model.history.names, {x.replace(" ", ""): x for x in model.history.names}
    own, kept, pending = [], [], ""
    for name in keep:  # A list is cut at the commas within a name too.
        pending += name
        if pending.count("(") > pending.count(")"):
            pending += ","
            continue
        if pending == "history" and pending not in model.columns:
            kept += names
        elif found := spelt.get(pending.replace(" ", "")):
            kept.append(found)
        else:
            own.append(pending)
        pending = ""
    return [*own, *filter(None, [pending[:-1]])], list(dict.fromkeys(kept))


def _warn_of_skipped(unknown: UnknownCells) -> None:
    if unknown.bad_rows:
        log.warning("Skipped %d bad rows in all.", unknown.bad_rows)


def _with_kept(batch: Batch, names: Sequence[str]) -> Batch:
    """Adds these history columns to those that are passed through."""
    if not names:
        return batch
    added = [pl.Series(name, batch.numbers(name), nan_to_null=True) for name in names]
    return replace(batch, kept=pl.DataFrame([*([] if batch.kept is None else batch.kept), *added]))
