"""Iteration 1 beside a bare read by pyarrow or polars, and a worker's heap in each format."""

import io
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from bench.loading import cpu_seconds, loader  # It gives polars one thread, so it must be first.

# isort: split
import cramjam
import fastavro
import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet

from bench.common import interleave, peak_megabytes, ratio, row, scratch, spread

BASE_ROWS = 100_000
LEVELS = {"channel": 4, "country": 60, "merchant_type": 400, "device": 2000}
SETTINGS = {"input.ignore": "id", "input.categorical": ",".join(LEVELS)}
AVRO_TYPES = {"int32": "int", "int64": "long", "double": "double", "string": "string"}
AVRO_MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}


def transactions(rows: int) -> pa.Table:
    """Makes a label, an unused identifier and 28 features, a third of which have nulls."""
    random = np.random.default_rng(0)
    columns: dict[str, Any] = {}
    for n in range(4):
        columns[f"ratio{n}"] = random.beta(2, 5, rows)
    for n in range(8):
        columns[f"sum{n}"] = random.lognormal(4, 1.5, rows).round(2)
    for n in range(8):
        columns[f"count{n}"] = random.geometric(1 / (2 + n**3), rows).astype(np.int32)
    for n in range(2):
        columns[f"age{n}"] = random.integers(0, 10**7, rows)
        columns[f"amount{n}"] = random.lognormal(3, 1, rows).round(2)
    for name, count in LEVELS.items():
        levels = np.array([f"{name[:3].upper()}-{n:04}" for n in range(count)])
        columns[name] = levels[random.zipf(1.3, rows) % count]
    arrays = {
        "fraud": pa.array(random.random(rows) < 0.02).cast(pa.int32()),
        "id": pa.array(random.integers(0, 1 << 62, rows)).cast(pa.string()),
    }
    for n, (name, cells) in enumerate(columns.items()):
        array = pa.array(cells, mask=random.random(rows) < 0.1 if n % 3 == 0 else None)
        arrays[name] = array.cast(pa.decimal128(12, 2)) if name.startswith("amount") else array
    return pa.table(arrays)


def write_parquet(table: pa.Table, path: Path) -> None:
    """Writes as Spark does by default: one row group of this size, Snappy and checksums."""
    pa.parquet.write_table(table, path, write_page_checksum=True, store_decimal_as_integer=True)


def write_orc(table: pa.Table, path: Path) -> None:
    """Writes as Spark 4 does by default: stripes of 64 MiB, Zstandard and dictionaries."""
    options = {"compression_block_size": 1 << 18, "dictionary_key_size_threshold": 0.8}
    pa.orc.write_table(table, path, compression="zstd", **options)


def write_avro(table: pa.Table, path: Path) -> None:
    """Repeats the blocks of the first rows, since encoding all would take long."""
    fields = [
        {"name": field.name, "type": [AVRO_TYPES.get(str(field.type), AVRO_MONEY), "null"]}
        for field in table.schema
    ]
    schema = {"type": "record", "name": "row", "fields": fields}
    records = table.slice(0, BASE_ROWS // 10).to_pylist()
    fastavro.writer(stream := io.BytesIO(), schema, records, "snappy", sync_interval=64_000)
    header, marker, blocks = stream.getvalue().partition(stream.getvalue()[-16:])
    path.write_bytes(header + marker + blocks * (len(table) // len(records)))


def write_snappy_text(table: pa.Table, path: Path) -> None:
    """Writes the blocks of Hadoop's Snappy codec."""
    pl.DataFrame(table).write_csv(text := io.BytesIO(), separator="|")
    text.seek(0)
    with path.open("wb") as file:
        while block := text.read(200_000):
            chunk = bytes(cramjam.snappy.compress_raw(block))
            file.write(len(block).to_bytes(4) + len(chunk).to_bytes(4) + chunk)


WRITERS = {
    "parquet": write_parquet,
    "orc": write_orc,
    "avro": write_avro,
    "snappy": write_snappy_text,
}


def read_bare(path: Path, columns: list[str]) -> pa.Table | pl.DataFrame:
    if path.suffix == ".avro":
        return pl.read_avro(path, columns=columns)
    if path.suffix == ".orc":
        return pa.orc.ORCFile(path).read(columns)
    return pa.parquet.ParquetFile(path).read(columns, use_threads=False)


def compare_rates(folder: Path, rows: int, columns: list[str]) -> None:
    row(f"{rows:,} rows, {len(columns)} columns", "Bare, s", "Iteration 1, s", "Rate")
    for kind in ("parquet", "orc", "avro"):
        path = folder / f"{rows}.{kind}"
        bare = partial(cpu_seconds, partial(read_bare, path, columns))
        times = interleave({"bare": bare, "ours": loader(path, rows, SETTINGS)}, 3)
        row(kind, spread(times["bare"]), spread(times["ours"]), ratio(times["bare"], times["ours"]))


def load_once(path: Path, rows: int) -> tuple[float, float]:
    """Returns the seconds of iteration 1, and the most megabytes that this process has held."""
    elapsed = loader(path, rows, SETTINGS | {"input.header": path.suffix == ".snappy"})()
    return elapsed, peak_megabytes(psutil.Process())


def compare_heaps(folder: Path, sizes: list[int]) -> None:
    row("A fresh worker", *(f"Peak MB at {rows:,} rows" for rows in sizes), "Seconds at the last")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as new:
        for kind in WRITERS:
            runs = [new.submit(load_once, folder / f"{n}.{kind}", n).result() for n in sizes]
            row(kind, *(f"{peak:.0f}" for _, peak in runs), f"{runs[-1][0]:.1f}")


if __name__ == "__main__":
    pa.set_cpu_count(1)
    sizes = [BASE_ROWS, 10 * BASE_ROWS]
    whole = transactions(sizes[-1])
    with scratch() as folder:
        for rows in sizes:
            for kind, write in WRITERS.items():
                write(whole.slice(0, rows), folder / f"{rows}.{kind}")
        compare_rates(folder, sizes[-1], [name for name in whole.column_names if name != "id"])
        compare_heaps(folder, sizes)
