"""Reads Parquet files through pyarrow."""

import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from nn.data.read.columnar import ColumnarFile, ColumnarReader, arrow_errors
from nn.data.read.reader import CellType, Head, from_julian, is_julian

# A page or the footer follows the mark, or else the length of an encrypted one.
_START = re.compile(rb"PAR[1E](\x15|...\0)", re.DOTALL)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
_SAMPLE_ROWS, _BUFFER_BYTES = 100, 1 << 20
_FEWEST_CODED_ROWS, _MOST_DICTIONARY_BYTES = 10_000, 1 << 16
# pandas counts periods from 1970. These are their lengths, as NumPy's units.
_PERIODS = {"Y-DEC": "Y", "A-DEC": "Y", "Q-DEC": "3M", "M": "M", "D": "D", "h": "h", "min": "m"}


class ParquetReader(ColumnarReader):
    name = "parquet"
    title = "Parquet"

    def recognises(self, path: str, start: bytes) -> bool:
        return bool(_START.match(start)) or path.endswith(".parquet")

    def open_file(self, stream: Any, path: str) -> ColumnarFile:
        return _ParquetFile(stream, path)


class _ParquetFile(ColumnarFile):
    def __init__(self, stream: Any, path: str) -> None:
        import pyarrow.parquet

        self._path = path
        self._open = partial(
            pyarrow.parquet.ParquetFile,
            stream,
            # Each column gets such a buffer, which a small file would only pay for.
            buffer_size=_BUFFER_BYTES if stream.seek(0, os.SEEK_END) > _BUFFER_BYTES else 0,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 would wrap round.
        )
        self._file = self._open()
        self.schema = self._file.schema_arrow
        self._periods = self._period_units()
        self.repairs = {n: partial(_starts, unit=unit) for n, unit in self._periods.items() if unit}
        self.repairs |= dict.fromkeys(self._julian_columns(), from_julian)
        # Some writers leave the file's own count of rows at 0.
        footer = self._file.metadata
        self.group_rows = [footer.row_group(n).num_rows for n in range(footer.num_row_groups)]

    def head(self) -> Head:
        types = list(map(self._cell_type, self.schema))
        return Head(self._path, self.schema.names, types, index_names=self._index_names())

    def keep_coded(self, columns: list[str]) -> None:
        """Each batch would repeat the whole dictionary, so that must be small."""
        footer = self._file.metadata
        if sum(self.group_rows) < _FEWEST_CODED_ROWS:
            return
        texts = {name for name in columns if str(self.schema.field(name).type) == "string"}
        places = {one.path: n for n, one in enumerate(self._file.schema) if one.path in texts}
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        coded = [x for x, n in places.items() if all(_has_few_values(g.column(n)) for g in groups)]
        self._file = self._open(metadata=footer, read_dictionary=coded)

    def batches(self, group: int, columns: list[str], size: int) -> Iterator[Any]:
        return self._file.iter_batches(size, [group], columns, use_threads=False)

    def _julian_columns(self) -> Iterator[str]:
        """Spark never stores a timestamp without a zone by the Julian calendar, but for INT96."""
        marks = self._file.metadata.metadata or {}
        if is_julian(marks) or is_julian(marks, is_int96=True):
            int96 = {one.path for one in self._file.schema if one.physical_type == "INT96"}
            for field in self.schema:
                is_dated = str(field.type) == "date32[day]" or getattr(field.type, "tz", None)
                if (is_dated or field.name in int96) and is_julian(marks, field.name in int96):
                    yield field.name

    def _cell_type(self, field: Any) -> CellType:
        if field.name in self._periods:
            return CellType.TIME if self._periods[field.name] else CellType.OTHER
        return CellType.TEXT if self._is_unmarked_text(field) else CellType.of_arrow(field.type)

    def _period_units(self) -> dict[str, str | None]:
        try:
            types = {
                x["field_name"]: x["numpy_type"] for x in self.schema.pandas_metadata["columns"]
            }
            return {n: _PERIODS.get(x[7:-1]) for n, x in types.items() if x[:7] == "period["}
        except (ValueError, LookupError, TypeError):
            return {}

    def _index_names(self) -> list[str]:
        """Returns the columns that pandas calls its index. It stores a plain range in none."""
        try:
            entries = (self.schema.pandas_metadata or {})["index_columns"]
            return [entry for entry in entries if isinstance(entry, str)]
        except (ValueError, LookupError, TypeError):
            return []

    def _is_unmarked_text(self, field: Any) -> bool:
        """Looks at a binary column's first cells, since Impala stores text as plain bytes."""
        if str(field.type) != "binary":
            return False
        group = next(number for number, rows in enumerate(self.group_rows) if rows)
        try:
            first = islice(self.batches(group, [field.name], _SAMPLE_ROWS), 1)
            cells = [cell for batch in first for cell in batch.column(0).drop_null().to_pylist()]
            return not _CONTROL_CHARACTER.search(b" ".join(cells).decode())
        except arrow_errors():
            return False  # The column may not be wanted, so it must not block the others.


def _has_few_values(chunk: Any) -> bool:
    """Writers give up on a dictionary that grows large, and then store the texts themselves."""
    start = chunk.dictionary_page_offset
    is_short = chunk.total_uncompressed_size < _MOST_DICTIONARY_BYTES + 2 * chunk.num_values
    return bool(start) and chunk.data_page_offset - start < _MOST_DICTIONARY_BYTES and is_short


def _starts(periods: Any, unit: str) -> Any:
    import pyarrow

    counts = getattr(periods, "storage", periods)
    times = counts.fill_null(0).to_numpy().astype(f"datetime64[{unit}]").astype("datetime64[us]")
    return pyarrow.array(times, mask=counts.is_null().to_numpy(zero_copy_only=False))
