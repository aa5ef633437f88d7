"""Offers updaters, which add workers' updates to an array, and storage for those updates.

An updater changes its array in place. An update that does not fit changes nothing.
"""

import json
import os
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from guagua_py.errors import InputError
from guagua_py.keys import CORES
from guagua_py.wire import Array, Json, pack, unpack


@dataclass(frozen=True, eq=False)
class Update:
    values: Array
    index: int = -1
    dimensions: Sequence[int] = (-1,)
    """The sub-tensor keeps these axes. As in ND4J, -1 with an index of -1 is the whole array."""
    version: int | None = None
    """The update was computed on this version of the array. None means the current one."""

    def target(self, array: Array) -> Array:
        """Returns the view of `array` that the values are for, after checking that they fit it."""
        is_whole = self.index == -1 and tuple(self.dimensions) == (-1,)
        view = array if is_whole else tensor_along(array, self.index, self.dimensions)
        values = np.asarray(self.values)
        # ND4J gives a vector as a row of a matrix.
        if values.shape != view.shape and (view.ndim != 1 or values.shape != (1, view.size)):
            raise InputError(f"The update has the shape {values.shape}, not {view.shape}.")
        if not np.can_cast(values.dtype, array.dtype, "same_kind"):
            raise InputError(f"An update of {values.dtype} cannot be added to {array.dtype}.")
        return view


def tensor_along(array: Array, index: int, dimensions: Sequence[int]) -> Array:
    """Acts as ND4J's `tensorAlongDimension`: `index` counts the other axes, the last fastest."""
    if not len(dimensions) or any(not -array.ndim <= axis < array.ndim for axis in dimensions):
        raise InputError(f"The dimensions {list(dimensions)} are not axes of {array.shape}.")
    kept = {axis % array.ndim for axis in dimensions}
    others = [axis for axis in range(array.ndim) if axis not in kept]
    if not others:
        return array
    sizes = [array.shape[axis] for axis in others]
    if not 0 <= index < np.prod(sizes):
        raise InputError(f"The index {index} is not one of the {np.prod(sizes)} sub-tensors.")
    places = dict(zip(others, np.unravel_index(index, sizes), strict=True))
    return array[tuple(places.get(axis, slice(None)) for axis in range(array.ndim))]


class UpdateStorage:
    def __init__(self) -> None:
        self.num_updates = 0

    def add_update(self, update: Update) -> None:
        self._keep(update)
        self.num_updates += 1

    def get_update(self, index: int) -> Update:
        if not 0 <= index < self.num_updates:
            raise IndexError(f"There is no update {index} among {self.num_updates}.")
        return self._fetch(index)

    def clear(self) -> None:
        self.num_updates = 0

    def close(self) -> None:
        self.clear()

    def _keep(self, update: Update) -> None:
        raise NotImplementedError

    def _fetch(self, index: int) -> Update:
        raise NotImplementedError


class CountingStorage(UpdateStorage):
    """Keeps the count alone, so its memory does not grow with the workers."""

    def _keep(self, update: Update) -> None:
        pass

    def _fetch(self, index: int) -> Update:
        raise LookupError("This storage only counts its updates.")


class MemoryStorage(UpdateStorage):
    def __init__(self) -> None:
        super().__init__()
        self._updates: list[Update] = []

    def clear(self) -> None:
        super().clear()
        self._updates.clear()

    def _keep(self, update: Update) -> None:
        self._updates.append(replace(update, values=np.array(update.values)))

    def _fetch(self, index: int) -> Update:
        return self._updates[index]


class DiskStorage(UpdateStorage):
    """Keeps the updates in a nameless file in `folder`, which is gone once it is closed."""

    def __init__(self, folder: str | Path | None = None) -> None:
        super().__init__()
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._ends = [0]

    def clear(self) -> None:
        super().clear()
        self._ends = [0]
        self._file.truncate(0)

    def close(self) -> None:
        if not self._file.closed:
            super().close()
            self._file.close()

    def _keep(self, update: Update) -> None:
        fields = {
            "index": int(update.index),
            "dimensions": [int(axis) for axis in update.dimensions],
            "version": update.version,
        }
        data = pack(fields, {"values": update.values})
        if os.pwrite(self._file.fileno(), data, self._ends[-1]) < len(data):
            raise OSError("The disk took only a part of the update.")
        self._ends.append(self._ends[-1] + len(data))

    def _fetch(self, index: int) -> Update:
        start, end = self._ends[index : index + 2]
        fields, arrays = unpack(os.pread(self._file.fileno(), end - start, start))
        return Update(
            arrays["values"], fields["index"], tuple(fields["dimensions"]), fields["version"]
        )


class Updater:
    is_async: ClassVar[bool]

    def __init__(
        self, array: Array, workers: int = CORES, storage: UpdateStorage | None = None
    ) -> None:
        if workers < 1:
            raise InputError(f"An updater needs at least one worker, not {workers}.")
        self.array, self.workers = array, workers
        self.storage = MemoryStorage() if storage is None else storage
        self._lock = threading.Lock()

    @property
    def required_updates_for_pass(self) -> int:
        return 1 if self.is_async else self.workers

    @property
    def num_updates(self) -> int:
        return self.storage.num_updates

    @property
    def should_replicate(self) -> bool:
        """Says whether the pass is complete, so that the array should go out to the workers."""
        return self.num_updates >= self.required_updates_for_pass

    def update(self, update: Update | Array) -> bool:
        """Applies the update unless it is too stale, and says which. An array updates the whole."""
        update = update if isinstance(update, Update) else Update(np.asarray(update))
        view = update.target(self.array)
        with self._lock:
            scale = self._scale(update)
            if scale:
                values = np.reshape(update.values, view.shape)
                change = values if scale == 1 else values * scale
                self.storage.add_update(update)
                view += change
                self._applied()
        return bool(scale)

    def partial_update(self, values: Array, index: int, dimensions: Sequence[int]) -> bool:
        return self.update(Update(np.asarray(values), index, tuple(dimensions)))

    def reset(self) -> None:
        """Starts the next pass. The array stays as it is."""
        with self._lock:
            self.storage.clear()

    def status(self) -> Json:
        return {"workers": self.workers, "accumulatedUpdates": self.num_updates}

    def to_json(self) -> str:
        return json.dumps(self.status())

    def _scale(self, update: Update) -> float:
        return 1

    def _applied(self) -> None:
        pass


class SynchronousUpdater(Updater):
    """Completes a pass when it has as many updates as there are workers."""

    is_async = False


class BoundedStalenessUpdater(Updater):
    """Applies each update at once, and drops one that is staler than `max_staleness`.

    Past `free_staleness`, an update shrinks in proportion to its staleness.
    """

    is_async = True

    def __init__(
        self,
        array: Array,
        workers: int = CORES,
        storage: UpdateStorage | None = None,
        max_staleness: int = 32,
        version: int = 0,
        free_staleness: int = 1,
    ) -> None:
        super().__init__(array, workers, storage)
        if array.dtype.kind != "f":
            raise InputError(f"Scaled updates need an array of floats, not of {array.dtype}.")
        if free_staleness < 1:
            raise InputError(f"The free staleness must be at least 1, not {free_staleness}.")
        self.max_staleness, self.free_staleness = max_staleness, free_staleness
        self.version = version

    def staleness(self, version: int | None) -> int:
        """Returns how many updates have been applied since that version."""
        if version is not None and version > self.version:
            raise InputError(
                f"The update is for version {version}, past the array's {self.version}."
            )
        return 0 if version is None else self.version - version

    def _scale(self, update: Update) -> float:
        staleness = self.staleness(update.version)
        if staleness > self.max_staleness:
            return 0
        return self.free_staleness / max(self.free_staleness, staleness)

    def _applied(self) -> None:
        self.version += 1
