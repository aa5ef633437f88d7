"""The summaries of a table's columns."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from guagua_py.wire import Array, Arrays, Json
from nn.data.columns import Batch
from nn.data.profile.levels import LevelSummary
from nn.data.profile.numbers import NumberSummary
from nn.data.profile.summary import Summary

_PENDING_ROWS, _PENDING_CELLS = 50_000, 1 << 24


class Statistics:
    """Holds a summary of each column. `empty_statistics` makes one for a table's fields."""

    def __init__(
        self,
        columns: dict[str, Summary] | None = None,
        derived: Mapping[str, Callable[[Batch], Array]] | None = None,
    ) -> None:
        """`derived` makes the columns that have a summary, but are not in the table."""
        self._columns, self.derived = columns or {}, derived or {}
        self._pending: list[Batch] = []
        self._pending_rows = 0

    @property
    def columns(self) -> dict[str, Summary]:
        if self._pending:
            self._add_pending()
        return self._columns

    def add(self, batch: Batch) -> None:
        """Adds the batch's rows to the summaries, and ignores its other columns.

        Small batches wait for others, since each would take the time of a large one.
        """
        self._pending.append(Batch(batch.rows, dict(batch.columns)))
        self._pending_rows += batch.rows
        if self._pending_rows >= min(_PENDING_ROWS, _PENDING_CELLS // max(len(batch.columns), 1)):
            self._add_pending()

    def _add_pending(self) -> None:
        batch, self._pending, self._pending_rows = Batch.joined(self._pending), [], 0
        made = {name: make(batch).astype(np.float32) for name, make in self.derived.items()}
        batch.columns |= made
        alike: dict[type[Summary], dict[str, Summary]] = defaultdict(dict)
        for name, summary in self.columns.items():
            alike[type(summary)][name] = summary
        for summary_type, summaries in alike.items():
            summary_type.add(summaries, batch)

    def numbers(self, name: str) -> NumberSummary:
        summary = self.columns.get(name, NumberSummary())
        assert isinstance(summary, NumberSummary)
        return summary

    def levels(self, name: str) -> LevelSummary:
        summary = self.columns.get(name, LevelSummary())
        assert isinstance(summary, LevelSummary)
        return summary

    def to_bundle(self, arrays: Arrays) -> Json:
        """Returns JSON that refers to the arrays which it adds to `arrays`."""
        return {"columns": {name: one.to_bundle(arrays) for name, one in self.columns.items()}}

    def merge_bundle(self, content: Json, arrays: Arrays) -> None:
        """Merges what `to_bundle` gave for the same columns, whose kinds a bundle does not name."""
        for name, stored in content["columns"].items():
            self.columns[name].merge(self.columns[name].from_bundle(stored, arrays))
