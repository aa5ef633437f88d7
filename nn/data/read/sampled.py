"""Settles from a bounded excerpt what stored strings hold, and how times are written."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from guagua_py.errors import InputError
from nn.data.cells import DURATION, CellRules, Entries, format_entries, with_formats
from nn.data.columns import Batch, Vocabulary
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, TIME
from nn.data.read.options import InputOptions
from nn.data.read.preview import Preview
from nn.data.read.reader import BadRows, CellType, Tally
from nn.data.read.schema import numbered
from nn.data.read.source import Source
from nn.data.read.table import Table
from nn.data.read.text import MISSING_MARKERS
from nn.data.spellings import BOOLEANS
from nn.data.time_formats import Formats, choice_among, find_formats

_BYTES_PER_CELL = 4
_CELLS_PER_PIECE = 1 << 20
_MOST_PIECES = 16

_CELLS = 200_000


class Excerpt:
    """Yields about `cells` cells, given a function that reads neighbouring splits."""

    def __init__(
        self, source: Source, read: Callable[[Sequence[int]], Iterator[Batch]], cells: int
    ) -> None:
        self._read = read
        count = len(source.splits)
        self._pieces: list[Sequence[int]] = [range(count)]
        self._share = _BYTES_PER_CELL * cells  # Parquet can pack many cells into a byte.
        if sum(split.size for split in source.splits) > _BYTES_PER_CELL * cells:
            pieces = min(count, _MOST_PIECES, max(4, cells // _CELLS_PER_PIECE))
            starts = np.linspace(0, count - 1, pieces).round().astype(int).tolist()
            self._pieces = [range(*ends) for ends in pairwise([*starts, count])]
            self._share = cells // pieces
        self.rows = 0
        self.is_whole = True
        """This and `rows` are final once the batches have been read."""

    def __iter__(self) -> Iterator[Batch]:
        for splits in self._pieces:
            cells = 0
            for batch in self._read(splits):
                if cells >= self._share:
                    self.is_whole = False
                    break
                kept = 0 if batch.kept is None else batch.kept.width
                cells += batch.rows * (len(batch.columns) + kept)
                self.rows += batch.rows
                yield batch


def excerpt_of(
    options: InputOptions, preview: Preview, table: Table, bad_rows: BadRows, cells: int
) -> Excerpt:
    storage = preview.storage
    source = preview.source(storage, options)

    def read(splits: Sequence[int]) -> Iterator[Batch]:
        return (batch for _, batch in source.read(storage, table, bad_rows, splits))

    return Excerpt(source, read, cells)


def with_column_types(preview: Preview, options: InputOptions) -> InputOptions:
    """Names the columns that have a time format, and the stored strings that hold no numbers."""
    names = preview.columns(preview.names or numbered(preview.width))
    vocabulary, formats = Vocabulary(names), format_entries(options.time_format)
    for key, entries in {"missing": Entries(options.missing), "time.format": formats}.items():
        for name in entries.by_column:
            vocabulary.require(name, f"guagua.input.{key}", preview.head.path)
    counts = _count_texts(preview, options, _unnamed_strings(preview, options, names))
    rules = preview.dialect.cell_rules(".")
    found = find_formats(counts, rules, ())
    categories = [name for name in counts if name not in found and _are_levels(counts[name])]
    found_text = with_formats(options.time_format, _clear(preview, found))
    taken = Vocabulary([*options.categorical, *options.text, *(options.fitting.labels or ())])
    own = format_entries(found_text).by_column
    times = [name for name in own if own[name] != [DURATION] and taken.find(name) is None]
    return replace(
        options,
        categorical=[*options.categorical, *categories],
        times=[*options.times, *times],
        time_format=found_text,
    )


def with_time_formats(preview: Preview, options: InputOptions, table: Table) -> Table:
    """Gives each column of times a format of its own, which the model keeps."""
    types = dict(zip(preview.names or (), preview.head.types, strict=False))
    times = [field.name for field in table.fields if field.kind is TIME]
    counts = _count_texts(preview, options, [x for x in times if types.get(x) is not CellType.TIME])
    cells = {name: counts.get(name, Counter()) for name in times}
    found = find_formats(cells, options.dialect.cell_rules(table.dialect.decimal), times)
    text = with_formats(options.time_format, _clear(preview, found))
    return replace(table, dialect=replace(table.dialect, time_format=text))


def _clear(preview: Preview, found: Formats) -> dict[str, str]:
    for name, formats in found.items():
        if len(formats) > 1:
            raise InputError(f"{preview.head.path}: column {name} {choice_among(name, formats)}.")
    return {name: str(formats[0]) for name, formats in found.items()}


def _unnamed_strings(preview: Preview, options: InputOptions, names: list[str]) -> list[str]:
    if options.named_categories != options.categorical:
        return []  # `auto` takes them all.
    roles = [
        *replace(options, features=None).named_columns,
        *format_entries(options.time_format).by_column,
    ]
    roles += [] if options.fitting.labels else names[:1]
    named = Vocabulary(roles + ([] if options.features else preview.partitions))
    chosen = Vocabulary(options.features or names)
    return [
        name
        for name, stored in zip(names, preview.head.types, strict=False)
        if stored is CellType.TEXT and named.find(name) is None and chosen.find(name) is not None
    ]


def _are_levels(counts: Counter[str]) -> bool:
    """Tells whether texts are categories. A few words among numbers stay bad cells instead."""
    rules = CellRules(is_formatted=True), CellRules(decimal=",", is_formatted=True)
    numbers = sum(
        count
        for text, count in counts.items()
        if text in BOOLEANS or any(one.is_number(text) for one in rules)
    )
    words = sum(n for text, n in counts.items() if text.casefold() not in MISSING_MARKERS) - numbers
    return not numbers or numbers < words or any(re.fullmatch(r"0\d+", text) for text in counts)


def _count_texts(
    preview: Preview, options: InputOptions, columns: list[str]
) -> dict[str, Counter[str]]:
    cells = {name: Counter[str]() for name in columns}
    if columns:
        fields = [Field(name, "feature", CATEGORY) for name in columns]
        table = preview.table(preview.names or numbered(preview.width), fields, "float64")
        for batch in excerpt_of(options, preview, table, Tally(), _CELLS):
            for name, counts in cells.items():
                counts.update(batch.coded(name).counts())
                del counts[""]
    return cells
