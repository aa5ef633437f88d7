"""Summarises a table's columns in statistics that workers can merge."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Self

from guagua_py.codec import Tagged
from guagua_py.wire import Json
from nn.data.columns import Batch


class ColumnSummary(Tagged):
    """A summary starts empty, and must merge to the same bits in any order and grouping."""

    @classmethod
    @abstractmethod
    def add(cls, summaries: Mapping[str, Self], batch: Batch) -> None:
        """Adds each named column to its summary, all in one call so that wide tables are quick."""

    @abstractmethod
    def merge(self, other: Self) -> None: ...

    @property
    @abstractmethod
    def is_constant(self) -> bool: ...

    @abstractmethod
    def describe(self) -> Json:
        """Returns the figures that the `check` command shows."""
