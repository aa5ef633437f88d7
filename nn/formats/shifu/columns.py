"""Reads ColumnConfig.json, and turns Shifu's normalisations into our encoding steps.

The definitions are those of `Normalizer`, `BinUtils` and `NormalUtils` in Shifu 0.12.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Json
from nn.data.columns import spell
from nn.data.encode.kinds.base import EncodingStep
from nn.data.encode.kinds.category import LevelValues
from nn.data.encode.kinds.number import BinValues, Standard

_GROUP_SEPARATOR = "@^"
_LEAST_DEVIATION = 1e-5
# Each has a method for numbers and one for categories, whose z-score is that of the positive rate.
_METHODS = {
    "ZSCALE": ("zscore", "zscore"),
    "OLD_ZSCALE": ("zscore", "rate"),
    "WOE": ("woe", "woe"),
    "HYBRID": ("zscore", "woe"),
    "WOE_ZSCALE": ("woe_zscore", "woe_zscore"),
}
_METHODS |= {f"WEIGHT_{name}": _METHODS[name] for name in ("WOE", "HYBRID", "WOE_ZSCALE")}


class Column:
    def __init__(self, content: Json) -> None:
        self.number, self.name = int(content["columnNum"]), str(content["columnName"])
        self.kind = (content.get("columnType") or "N").upper()
        self.flag = (content.get("columnFlag") or "").lower()
        self.is_selected = bool(content.get("finalSelect")) and not self.is_meta
        self.statistics: Json = content.get("columnStats") or {}
        self.binning: Json = content.get("columnBinning") or {}

    @property
    def is_number(self) -> bool:
        return self.kind != "C"

    @property
    def is_meta(self) -> bool:
        return self.flag in ("target", "meta", "weight")

    @property
    def is_usable(self) -> bool:
        """Says whether the column passes Shifu's test of a candidate."""
        return (
            all(self.statistics.get(key) is not None for key in ("mean", "stdDev"))
            and all(float(self.statistics.get(key) or 0) > 0 for key in ("ks", "iv"))
            and bool(self.binning.get("binBoundary" if self.is_number else "binCategory"))
        )

    def categories(self) -> dict[str, int]:
        """Returns each category's bin. Shifu joins those of a merged bin into one text."""
        groups = enumerate([] if self.is_number else self.binning["binCategory"])
        return {x: n for n, group in groups for x in group.split(_GROUP_SEPARATOR) if x.strip()}

    def per_bin(self, key: str) -> list[float]:
        """Returns a number for each bin, the missing cells' last. NaN and infinity come as text."""
        if not self.binning.get(key):
            raise ValueError(f"it has no {key}. Run `shifu stats` with a newer Shifu.")
        listed = self.binning[key]
        return [float(listed[-1] if value is None else value) for value in listed]


def default_inputs(columns: Sequence[Column]) -> list[Column]:
    """Returns the selected columns or else the candidates, for a network that names no inputs."""
    if selected := [column for column in columns if column.is_selected]:
        return selected
    if any(column.flag == "candidate" for column in columns):
        candidates = [c for c in columns if c.flag in ("candidate", "forceselect")]
    else:
        candidates = [c for c in columns if not c.is_meta and c.flag != "forceremove"]
    return [column for column in candidates if column.is_usable]


@dataclass(frozen=True)
class Normalisation:
    name: str
    cutoff: float

    def __post_init__(self) -> None:
        if self._key not in _METHODS:
            raise InputError(
                f"the normType {self.name} is not supported. These are: {', '.join(_METHODS)}."
            )
        if self.cutoff <= 0:
            raise InputError(f"stdDevCutOff is {self.cutoff}, but must be above 0.")

    @property
    def _key(self) -> str:
        return self.name.upper().replace("ZSCORE", "ZSCALE")

    @property
    def methods(self) -> tuple[str, str]:
        return _METHODS[self._key]

    def step(self, column: Column, marker: str | None) -> EncodingStep:
        """Returns the column's encoding. Our reader takes the category `marker` for missing."""
        method = self.methods[not column.is_number]
        if column.is_number and method == "zscore":
            return self._standard(column.name, *_moments(column))
        if column.kind == "H":
            raise ValueError("a hybrid column (type H) has no weight of evidence here.")
        values = self._bin_values(column, method)
        if column.is_number:
            edges = column.per_bin("binBoundary")[1:]  # The first bin also takes all below it.
            if edges != sorted(edges) or not np.isfinite(edges).all():
                raise ValueError("its binBoundary must be finite and rising, after the first.")
            return BinValues(column.name, edges, [values[n] for n in (*range(len(edges) + 1), -1)])
        table: dict[str, float] = {}
        for category, place in column.categories().items():
            if table.setdefault(spell(category), values[place]) != values[place]:
                raise ValueError(
                    f"its category {category!r} differs from another only in its spaces or "
                    "trailing zeros, and they are one category here."
                )
        if marker is not None:
            table[""] = table[spell(marker)]
        return LevelValues(column.name, list(table), [*table.values(), values[-1]])

    def _bin_values(self, column: Column, method: str) -> list[float]:
        woe = "binWeightedWoe" if self._key.startswith("WEIGHT_") else "binCountWoe"
        values = column.per_bin(woe if "woe" in method else "binPosRate")
        if "zscore" in method:
            moments = _woe_moments(column, values) if "woe" in method else _moments(column)
            scale = self._standard(column.name, *moments)
            values = [x if math.isnan(x) and scale.std else scale.apply_one(x) for x in values]
        return [
            x if math.isfinite(x) else float(column.statistics.get("mean") or 0) for x in values
        ]

    def _standard(self, name: str, mean: float, deviation: float) -> Standard:
        if not deviation > _LEAST_DEVIATION:
            return Standard(name, 0.0, 0.0)
        if not math.isfinite(mean + deviation):
            raise ValueError("its mean and stdDev must be finite.")
        return Standard(name, mean, deviation, self.cutoff)


def _moments(column: Column) -> tuple[float, float]:
    return float(column.statistics["mean"]), float(column.statistics["stdDev"])


def _woe_moments(column: Column, values: list[float]) -> tuple[float, float]:
    """Returns the mean and deviation over unweighted rows, even if the evidence is weighted."""
    counts = np.add(column.per_bin("binCountNeg"), column.per_bin("binCountPos"))[: len(values)]
    rows, total, squares = (float(counts @ np.power(values, power)) for power in range(3))
    return total / rows, math.sqrt(abs((squares - total * total / rows) / (rows - 1)))
