"""Writes a table's predictions as text or Parquet."""

import tempfile
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import BinaryIO, cast

import numpy as np
import polars as pl

from guagua_py.errors import InputError
from guagua_py.passes import Pass, Task, steady_tasks, tasks_of
from guagua_py.storage import Storage
from guagua_py.storage.paths import canonical
from guagua_py.wire import Array
from nn.data.columns import Batch
from nn.data.encode.encoder import Target
from nn.data.spool import Spool, Spooled, read_spooled
from nn.evaluation.drift import UnknownCells
from nn.evaluation.outcomes import predicted_classes
from nn.evaluation.scoring import ScoredRows, ScoredTable
from nn.model.model import Model
from nn.model.reasons import Reasons

# A leading sign makes a formula only if a call or a reference follows it.
_FORMULA = r"(?s)^\s*(=|[-+@].*[(|!])"


def prediction_frame(model: Model, batch: Batch, reasons: Reasons | None = None) -> pl.DataFrame:
    """Returns the kept columns, then `prediction`, the scores and the reasons of each label."""
    columns: list[pl.Series] = [] if batch.kept is None else list(batch.kept)
    scores, ranked = reasons.of(batch) if reasons else (model.score(batch), [])
    for label, (target, outputs) in enumerate(model.by_target(scores)):
        suffix = f"_{target.column}" if len(model.encoder.targets) > 1 else ""
        columns += _score_columns(target, outputs, suffix)
        if ranked:
            columns += _reason_columns(model.feature_names, *ranked[label], suffix)
    if repeated := [name for name, n in Counter(c.name for c in columns).items() if n > 1]:
        raise InputError(f"The kept column {repeated[0]!r} has the name of an output. Rename it.")
    return pl.DataFrame(columns)


def _score_columns(target: Target, outputs: Array, suffix: str) -> list[pl.Series]:
    if len(target.quantiles) > 1:
        return [*map(pl.Series, [f"prediction{suffix}_{q}" for q in target.quantiles], outputs.T)]
    if not (classes := target.classes):
        return [pl.Series(f"prediction{suffix}", outputs[:, 0])]
    prediction = pl.Series(f"prediction{suffix}", classes).gather(predicted_classes(outputs))
    if len(classes) == 2:
        return [prediction, pl.Series(f"score{suffix}", outputs[:, -1])]
    return [prediction, *map(pl.Series, [f"score{suffix}_{name}" for name in classes], outputs.T)]


def _reason_columns(
    names: list[str], places: Array, effects: Array, suffix: str
) -> Iterator[pl.Series]:
    """Yields each rank's name and effect. A rank without effect is left unnamed."""
    for rank, (place, effect) in enumerate(zip(places.T, effects.T, strict=True), 1):
        choices = pl.Series(f"reason{suffix}_{rank}", [*names, None])
        yield choices.gather(np.where(effect == 0, len(names), place))
        yield pl.Series(f"effect{suffix}_{rank}", effect)


def write_text(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    for number, frame in enumerate(frames):
        safe = pl.DataFrame([_as_text(column) for column in frame])
        safe.columns = _as_text(pl.Series(frame.columns)).to_list()
        stream.write(safe.write_csv(include_header=number == 0).encode())


def _as_text(cells: pl.Series) -> pl.Series:
    """Puts an apostrophe before formulas, so that a spreadsheet shows them and runs none."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    return cells.cast(pl.String).str.replace(_FORMULA, "'$0")


def write_parquet(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    import pyarrow.parquet

    writer = None
    for frame in frames:
        part = frame.to_arrow()
        writer = writer or pyarrow.parquet.ParquetWriter(
            stream, part.schema, write_page_checksum=True
        )
        writer.write_table(part.cast(writer.schema))
    if writer:
        writer.close()


def require_output(storage: Storage, path: str, inputs: Iterable[str]) -> None:
    if canonical(path) in set(map(canonical, inputs)):
        raise InputError(f"The output {path} is one of the input files.")
    storage.require_writable(path)


def save_frames(storage: Storage, frames: Iterable[pl.DataFrame], path: str) -> None:
    """An earlier file at `path` stays until the new one is whole."""
    write = write_parquet if path.lower().endswith(".parquet") else write_text
    with tempfile.TemporaryFile() as spool:
        write(frames, cast(BinaryIO, spool))
        spool.seek(0)
        storage.replace(path, cast(BinaryIO, spool))


_Written = tuple[UnknownCells, list[Spooled]]


@dataclass(frozen=True)
class Predict(Pass[ScoredRows, _Written, Iterator[list[Spooled]]]):
    reasons: int
    adverse: str | None
    folder: str = ""
    suffix: str | None = None
    """With this, each task writes a part of the output. Without, it spools its frames."""

    def tasks(self, rows: ScoredRows, workers: int) -> list[Task]:
        if self.suffix:
            return tasks_of([rows.source], workers)
        return max(steady_tasks(rows.source), tasks_of([rows.source], workers), key=len)

    def frames(
        self, storage: Storage, rows: ScoredRows, splits: Sequence[int], unknown: UnknownCells
    ) -> Iterator[pl.DataFrame]:
        reasons = Reasons(rows.model, self.reasons, self.adverse) if self.reasons else None
        for _, batch in rows.read(storage, splits, unknown):
            yield prediction_frame(rows.model, batch, reasons)

    def map(self, storage: Storage, rows: ScoredRows, splits: Sequence[int]) -> _Written:
        frames = self.frames(storage, rows, splits, unknown := UnknownCells())
        if (first := next(frames, None)) is None:
            return unknown, []
        frames = chain([first], frames)
        if self.suffix:
            save_frames(storage, frames, f"{self.folder}/part-{splits[0]:06d}.{self.suffix}")
            return unknown, []
        with Spool(storage, self.folder) as spool:
            return unknown, [spool.add(frame) for frame in frames]

    def merge(self, rows: ScoredRows, summaries: Iterable[_Written]) -> Iterator[list[Spooled]]:
        total = UnknownCells()
        for unknown, pieces in summaries:
            rows.count(total, unknown)
            yield pieces
        rows.warn(total)


def predictions(
    table: ScoredTable, reasons: int = 0, adverse: str | None = None
) -> Generator[pl.DataFrame, None, None]:
    """Yields the predictions in the input's order, while the workers go on."""
    with table.workers() as workers:
        step, storage = _checked(table, reasons, adverse), workers.storage
        rows, splits = table.rows(workers), range(len(table.source.splits))
        if workers.is_inline(len(splits)):
            yield from step.frames(storage, rows, splits, unknown := UnknownCells())
            return rows.warn(unknown)
        for pieces in workers.run(replace(step, folder=workers.folder), rows):
            yield from read_spooled(storage, pieces)
            if pieces:
                storage.delete(pieces[0].path)


def save_predictions(
    table: ScoredTable, path: str, reasons: int = 0, adverse: str | None = None
) -> None:
    """Writes one file, or a folder of parts on Spark or if `path` ends in a slash."""
    storage, step = table.storage, _checked(table, reasons, adverse)
    if not path.endswith("/") and storage.settings["launcher"] != "spark":
        require_output(storage, path, [file.path for file in table.source.files])
        with closing(predictions(table, reasons, adverse)) as frames:
            return save_frames(storage, frames, path)
    suffix = "parquet" if path.rstrip("/").lower().endswith(".parquet") else "csv"
    with table.workers(path) as workers:
        step = replace(step, folder=workers.new_folder(path), suffix=suffix)
        list(workers.run(step, table.rows(workers)))


def _checked(table: ScoredTable, reasons: int, adverse: str | None) -> Predict:
    if reasons:
        Reasons(table.model, reasons, adverse)  # It refuses a bad count or class.
    return Predict(reasons, adverse)
