"""Writes a table's predictions as text or Parquet."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import BinaryIO, cast

import polars as pl

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.listing import canonical
from nn.data.columns import Batch
from nn.evaluation.metrics import predicted_classes
from nn.evaluation.scoring import ScoredTable
from nn.model.model import Model


def prediction_frame(model: Model, batch: Batch) -> pl.DataFrame:
    """The kept columns, then `prediction` and the scores; with several labels, for each."""
    columns: list[pl.Series] = [] if batch.kept is None else list(batch.kept)
    for target, outputs in model.by_target(model.score(batch)):
        suffix = f"_{target.column}" if len(model.encoder.targets) > 1 else ""
        if not target.classes:
            columns.append(pl.Series(f"prediction{suffix}", outputs[:, 0]))
            continue
        columns.append(
            pl.Series(f"prediction{suffix}", target.classes).gather(predicted_classes(outputs))
        )
        if len(target.classes) == 2:
            columns.append(pl.Series(f"score{suffix}", outputs[:, -1]))
        else:
            names = [f"score{suffix}_{name}" for name in target.classes]
            columns += map(pl.Series, names, outputs.T)
    if repeated := [name for name, n in Counter(c.name for c in columns).items() if n > 1]:
        raise InputError(f"The kept column {repeated[0]!r} has the name of an output. Rename it.")
    return pl.DataFrame(columns)


def predictions(table: ScoredTable) -> Iterator[pl.DataFrame]:
    return (prediction_frame(table.model, batch) for batch in table.batches())


def write_text(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    for number, frame in enumerate(frames):
        stream.write(frame.write_csv(include_header=number == 0).encode())


def write_parquet(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    import pyarrow.parquet

    writer = None
    for frame in frames:
        part = frame.to_arrow()
        writer = writer or pyarrow.parquet.ParquetWriter(stream, part.schema)
        writer.write_table(part.cast(writer.schema))
    if writer:
        writer.close()


def save_predictions(storage: Storage, table: ScoredTable, path: str) -> None:
    """An earlier file at `path` stays until the new one is whole."""
    if canonical(path) in {canonical(file.path) for file in table.source.files}:
        raise InputError(f"The output {path} is one of the input files.")
    storage.require_writable(path)
    write = write_parquet if path.lower().endswith(".parquet") else write_text
    with tempfile.TemporaryFile() as spool:
        write(predictions(table), cast(BinaryIO, spool))
        spool.seek(0)
        storage.replace(path, cast(BinaryIO, spool))
