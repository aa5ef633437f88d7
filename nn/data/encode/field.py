"""A column that a job or a model uses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from guagua_py.errors import FormatError
from guagua_py.wire import Json
from nn.data.columns import Batch, gathered
from nn.data.encode.kinds import CATEGORY, KINDS, NUMBER, ColumnKind
from nn.data.encode.kinds.base import Derived
from nn.data.profile.statistics import Statistics

_SUMMED_ROWS, _SUMMED_CELLS = 50_000, 1 << 24
_FLAGS = "is_unsigned", "is_computed"


@dataclass(frozen=True)
class Field:
    name: str
    role: Literal["feature", "exposure", "label", "weight", "cost", "time", "known", "context"]
    """The last three are no inputs: a `time` may order the rows, `known` says when a label became
    known, and history reads a `context`."""
    kind: ColumnKind
    classes: dict[str, str] | None = None
    """For a label with declared classes, this gives the class of each spelling."""
    is_optional: bool = False
    """This says whether a label or a time may be missing."""
    is_unsigned: bool = False
    """This says whether a label below 0 is refused."""
    is_computed: bool = False
    """This says whether it is a history column, which no file holds."""

    @property
    def is_input(self) -> bool:
        """Tells whether a row needs it to be scored."""
        return self.role in ("feature", "exposure")

    @property
    def is_number(self) -> bool:
        return self.kind.is_numeric

    @property
    def class_names(self) -> list[str]:
        """Returns the declared classes, each once and in their order."""
        return list(dict.fromkeys((self.classes or {}).values()))

    def to_json(self) -> Json:
        """Names the kind only if `is_number` does not imply it, as in every version of the file."""
        content = {
            "name": self.name,
            "role": self.role,
            "is_number": self.is_number,
            "classes": self.classes,
            "is_optional": self.is_optional,
        } | ({} if self.kind in (NUMBER, CATEGORY) else {"kind": self.kind.name})
        return content | {flag: True for flag in _FLAGS if getattr(self, flag)}

    @classmethod
    def from_json(cls, content: Json) -> Self:
        name = content["name"]
        kind = content.get("kind", NUMBER.name if content["is_number"] else CATEGORY.name)
        if kind not in KINDS:
            raise FormatError(
                f"the column {name!r} is of the kind {kind!r}, but this release knows only "
                f"{', '.join(KINDS)}. Upgrade guagua-py."
            )
        flags = {flag: content.get(flag, False) for flag in ("is_optional", *_FLAGS)}
        return cls(name, content["role"], KINDS[kind], content["classes"], **flags)


def parts_of(fields: Sequence[Field]) -> Derived:
    """Returns the numbers that the features' kinds derive from them."""
    parts = Derived({field.name for field in fields})
    for kind in KINDS.values():
        names = [f.name for f in fields if f.role == "feature" and f.kind == kind]
        for name, step in kind.parts(names).items():
            parts.add(name, step)
    return parts


def summarise_columns(fields: Sequence[Field], batches: Iterable[Batch] = ()) -> Statistics:
    """Gives each field the summary that its kind asks for, and likewise the features' parts."""
    parts, columns = parts_of(fields), {field.name: field.kind.summary_type() for field in fields}
    statistics = Statistics(columns | {name: NUMBER.summary_type() for name in parts})

    def add(batch: Batch) -> None:
        batch.columns |= {n: step.apply(batch).astype(np.float32) for n, step in parts.items()}
        statistics.add(batch)

    for group in gathered(batches, lambda one: one, _SUMMED_ROWS, _SUMMED_CELLS):
        group[:] = [Batch.joined(group)]  # This frees the small batches.
        add(group.pop())
    return statistics
