"""Defines each history column once, for batches and for the live scorer alike.

A column is arithmetic on exact sums over an entity's past. Those are arrays in a batch and Python's
own numbers for one event, and both give the same bits.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

ALL = "all"
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
SPAN = re.compile(r"(\d{1,12}(?:\.\d+)?) *([smhdw]?)", re.IGNORECASE)
_PRIOR_LABELS = 2
_WITHOUT_SUBJECT = "count", "labels", "since_last", "since_first"


class Past(Protocol):
    """Sums up an entity's events from `window` before an event up to, but without, its instant."""

    def count(self, window: str) -> Any: ...

    def total(self, value: str, window: str) -> tuple[Any, Any]:
        """Returns the sum of a column, and the number of events that have it."""

    def labels(self, label: str, window: str) -> tuple[Any, Any]:
        """Returns the sum and the number of the labels that became known in the window."""

    def new(self, partner: str, window: str) -> Any:
        """Counts the partners that the entity first met in the window."""

    def distinct(self, partner: str, window: str) -> Any: ...

    def since_last(self) -> Any: ...

    def since_first(self) -> Any: ...

    def own(self, value: str) -> Any:
        """Returns the event's own value."""

    def usual(self, label: str) -> float:
        """Returns the mean label of the training rows."""

    def ratio(self, above: Any, below: Any) -> Any:
        """Divides, and gives NaN where `below` is 0."""


def _rate(past: Past, label: str, window: str) -> Any:
    """Shrinks a window's label rate towards the entity's, and that towards the table's."""
    total, count = past.labels(label, window)
    prior = past.usual(label) if window == ALL else _rate(past, label, ALL)
    return (total + _PRIOR_LABELS * prior) / (count + _PRIOR_LABELS)


def _mean(past: Past, value: str, window: str) -> Any:
    return past.ratio(*past.total(value, window))


MEASURES: dict[str, Callable[[Past, str, str], Any]] = {
    "count": lambda past, _, window: past.count(window),
    "sum": lambda past, value, window: past.total(value, window)[0],
    "mean": _mean,
    "over_mean": lambda past, x, window: past.ratio(past.own(x), _mean(past, x, window)),
    "since_last": lambda past, *_: past.since_last(),
    "since_first": lambda past, *_: past.since_first(),
    "new": lambda past, partner, window: past.new(partner, window),
    "distinct": lambda past, partner, window: past.distinct(partner, window),
    "labels": lambda past, label, window: past.labels(label, window)[1],
    "rate": _rate,
}


@dataclass(frozen=True)
class HistoryColumn:
    measure: str
    entity: tuple[str, ...]
    """Events belong to one entity if they agree in these columns. The first picks their bucket."""
    subject: str = ""
    """This is the value, the label or the partner that is measured."""
    window: str = ALL

    @property
    def name(self) -> str:
        shown = "" if self.measure in _WITHOUT_SUBJECT else self.subject
        window = self.window if self.window != ALL else ""
        return f"{self.measure}({', '.join(filter(None, [shown, '+'.join(self.entity), window]))})"

    @property
    def pair(self) -> tuple[str, ...] | None:
        """Returns the entity with its partner, if the column is about partners."""
        return (*self.entity, self.subject) if self.measure in ("new", "distinct") else None

    @classmethod
    def named(cls, name: str, label: str) -> "HistoryColumn | None":
        """Returns the column of this name, if it is the name of one."""
        if not (found := re.fullmatch(rf"({'|'.join(MEASURES)})\((.+)\)", name)):
            return None
        measure, parts = found[1], found[2].split(", ")
        subject = "" if measure in _WITHOUT_SUBJECT else parts.pop(0)
        if not (len(parts) == 1 or (len(parts) == 2 and SPAN.fullmatch(parts[1]))):
            return None
        if measure == "distinct" and len(parts) == 1:  # Over all time, `new` counts the same.
            return None
        subject = label if measure == "labels" else subject
        return cls(measure, tuple(parts[0].split("+")), subject, *parts[1:])

    def of(self, past: Past) -> Any:
        return MEASURES[self.measure](past, self.subject, self.window)


def length_of(span: str) -> float:
    """Returns a span such as `30d` in seconds, or a plain number as it is."""
    found = SPAN.fullmatch(span)
    assert found
    return float(found[1]) * SECONDS.get(found[2].lower(), 1)
