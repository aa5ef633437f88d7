"""Finds where a run of splits lies in its files, so that a task can be placed near it."""

import itertools
from collections.abc import Sequence

from guagua_py.storage.splits import Split, neighbours
from nn.data.read.source import Source


def byte_ranges(source: Source, runs: Sequence[Sequence[int]]) -> list[list[tuple[str, int, int]]]:
    """Returns each run's paths, offsets and lengths. In a compressed file they are estimates."""
    lengths = {split.file: split.start + split.size for split in source.splits}

    def stored(number: int, splits: list[Split]) -> tuple[str, int, int]:
        file, ends = source.files[number], (splits[0].start, splits[-1].start + splits[-1].size)
        start, end = (file.size * offset // lengths[number] for offset in ends)
        return file.path, start, max(1, end - start)

    return [
        [
            stored(number, adjacent)
            for number, splits in itertools.groupby(
                (source.splits[place] for place in run), lambda split: split.file
            )
            for adjacent in neighbours(list(splits))
        ]
        for run in runs
    ]
