"""The summaries of a table's columns."""

from collections import defaultdict
from dataclasses import dataclass

from nn.data.columns import Batch
from nn.data.profile import ColumnSummary
from nn.data.profile.levels import LevelSummary
from nn.data.profile.numbers import NumberSummary


@dataclass
class Statistics:
    """Holds a summary of each column. `summarise_columns` makes one for a table's fields."""

    columns: dict[str, ColumnSummary]

    def add(self, batch: Batch) -> None:
        """Adds the batch's rows to the summaries, and ignores its other columns."""
        alike: dict[type[ColumnSummary], dict[str, ColumnSummary]] = defaultdict(dict)
        for name, summary in self.columns.items():
            alike[type(summary)][name] = summary
        for summary_type, summaries in alike.items():
            summary_type.add(summaries, batch)

    def merge(self, other: "Statistics") -> None:
        for name, summary in other.columns.items():
            self.columns[name].merge(summary)

    def numbers(self, name: str) -> NumberSummary:
        summary = self.columns.get(name, NumberSummary())
        assert isinstance(summary, NumberSummary)
        return summary

    def levels(self, name: str) -> LevelSummary:
        summary = self.columns.get(name, LevelSummary())
        assert isinstance(summary, LevelSummary)
        return summary
