"""Rows in memory, as DL4J has them. Axis 0 is examples; in a mask, 1 means present."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array


@dataclass(frozen=True, eq=False, init=False)
class MultiDataSet:
    """An array for each input and each output, and for each a mask or None."""

    features: list[Array]
    labels: list[Array]
    feature_masks: list[Array | None]
    label_masks: list[Array | None]

    def __init__(
        self,
        features: Sequence[Any],
        labels: Sequence[Any],
        feature_masks: Sequence[Any] | None = None,
        label_masks: Sequence[Any] | None = None,
    ) -> None:
        for kind, given, masks in (
            ("feature", features, feature_masks),
            ("label", labels, label_masks),
        ):
            arrays = [_with_columns(array) for array in given]
            masks = [None] * len(arrays) if masks is None else masks
            if len(masks) != len(arrays):
                raise InputError(f"There are {len(arrays)} {kind} arrays, but {len(masks)} masks.")
            vars(self)[f"{kind}s"] = arrays
            vars(self)[f"{kind}_masks"] = [_mask(*pair) for pair in zip(arrays, masks, strict=True)]
        if len(counts := {len(array) for array in self.features + self.labels}) > 1:
            raise InputError(f"The arrays have different numbers of examples: {sorted(counts)}.")

    def __len__(self) -> int:
        return len(self.features[0]) if self.features else 0

    def __getitem__(self, rows: slice) -> Self:
        """A copy of those examples."""
        parts = self.features, self.labels, self.feature_masks, self.label_masks
        return type(self)(
            *([None if a is None else a[rows].copy() for a in part] for part in parts)
        )

    @classmethod
    def merge(cls, sets: Iterable[Self]) -> Self:
        """Joins the examples. Series are padded to the longest, and masked where they were."""
        given = list(sets)
        filled = [one for one in given if len(one)] or given[:1]
        if len(counts := {(len(one.features), len(one.labels)) for one in filled}) > 1:
            raise InputError(
                f"The sets have different numbers of inputs and outputs: {sorted(counts)}."
            )
        features, labels = (
            [
                _join(arrays, masks)
                for arrays, masks in zip(
                    zip(*(getattr(one, f"{kind}s") for one in filled), strict=True),
                    zip(*(getattr(one, f"{kind}_masks") for one in filled), strict=True),
                    strict=True,
                )
            ]
            for kind in ("feature", "label")
        )
        return cls(
            *([pair[side] for pair in part] for side in (0, 1) for part in (features, labels))
        )


@dataclass(frozen=True, eq=False, init=False)
class DataSet:
    """The case of one input and one output."""

    features: Array
    labels: Array
    feature_mask: Array | None
    label_mask: Array | None

    def __init__(
        self, features: Any, labels: Any, feature_mask: Any = None, label_mask: Any = None
    ) -> None:
        multi = MultiDataSet([features], [labels], [feature_mask], [label_mask])
        vars(self).update(zip(self.__dataclass_fields__, _only(multi), strict=True))

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*_only(self.to_multi()[rows]))

    def to_multi(self) -> MultiDataSet:
        return MultiDataSet([self.features], [self.labels], [self.feature_mask], [self.label_mask])

    @classmethod
    def merge(cls, sets: Iterable[Self]) -> Self:
        if not (multis := [one.to_multi() for one in sets]):
            raise InputError("There is no data set to merge.")
        return cls(*_only(MultiDataSet.merge(multis)))


D = TypeVar("D", DataSet, MultiDataSet)


def mini_batches(partition: Iterable[D], size: int) -> Iterator[D]:
    """Copies of one partition's examples, `size` at a time. The last batch may be short."""
    if size < 1:
        raise InputError(f"A batch needs at least one example, not {size}.")
    pieces: list[D] = []
    held = 0
    for one in partition:
        start = 0
        while start < len(one):
            pieces.append(one[start : start + size - held])  # At once: the source may be reused.
            start, held = start + len(pieces[-1]), held + len(pieces[-1])
            if held == size:
                yield one.merge(pieces)
                pieces, held = [], 0
    if pieces:
        yield pieces[0].merge(pieces)


def _only(multi: MultiDataSet) -> list[Any]:
    return [multi.features[0], multi.labels[0], multi.feature_masks[0], multi.label_masks[0]]


def _with_columns(values: Any) -> Array:
    array = np.asarray(values)
    if not 1 <= array.ndim <= 4:
        raise InputError(f"An array must have from 1 to 4 axes, not the shape {array.shape}.")
    return array[:, None] if array.ndim == 1 else array


def _row_mask_shape(array: Array) -> tuple[int, ...]:
    """A value for each example or, in a series, for each example and time."""
    return len(array), array.shape[2] if array.ndim == 3 else 1


def _mask(array: Array, values: Any) -> Array | None:
    mask = None if values is None else _with_columns(values)
    if mask is not None and mask.shape not in (array.shape, _row_mask_shape(array)):
        raise InputError(
            f"A mask of shape {mask.shape} does not fit an array of shape {array.shape}."
        )
    return mask


def _join(arrays: Sequence[Array], masks: Sequence[Array | None]) -> tuple[Array, Array | None]:
    is_series = arrays[0].ndim == 3
    if len({(a.ndim, a.shape[1:2] if is_series else a.shape[1:]) for a in arrays}) > 1:
        raise InputError(
            f"Arrays of the shapes {sorted({a.shape[1:] for a in arrays})} cannot be joined."
        )
    longest = max(array.shape[-1] for array in arrays)

    def padded(array: Array) -> Array:
        missing = longest - array.shape[-1] if is_series else 0
        return np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, missing)]) if missing else array

    joined = np.concatenate([padded(array) for array in arrays])
    if all(
        mask is None and array.shape[-1] == longest
        for array, mask in zip(arrays, masks, strict=True)
    ):
        return joined, None
    whole = [
        np.ones(_row_mask_shape(a)) if m is None else m for a, m in zip(arrays, masks, strict=True)
    ]
    if any(mask.shape != _row_mask_shape(array) for array, mask in zip(arrays, whole, strict=True)):
        whole = [
            np.broadcast_to(
                m if m.ndim == a.ndim else m[:, None] if is_series else m[:, :, None, None], a.shape
            )
            for a, m in zip(arrays, whole, strict=True)
        ]
    return joined, np.concatenate([padded(mask) for mask in whole])
