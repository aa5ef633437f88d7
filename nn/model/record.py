"""Lists what a model keeps about the job that trained it."""

from typing import Any, TypedDict

from guagua_py.wire import Json


class Lineage(TypedDict, total=False):
    fingerprints: dict[str, str]
    """Each part has a hash of its set of rows."""
    parent: str
    """This is the SHA-256 of the model that the job started from."""


class Record(Lineage, total=False):
    """Any entry may be absent: an imported model has none, and an earlier release wrote fewer."""

    release: str
    rows: dict[str, int]
    files: list[list[Any]]
    """Each has its name and its size."""
    snapshots: dict[str, Json]
    recipe: Json
    """These are the job's `Hyperparameters`."""
    monotone: dict[str, int]
    event_time: str | None
    last_event: float
    hold_out: Json
    history: list[list[Any]]
    """Each validation has its iteration, the training error and the validation error."""
    best_iteration: int | None
    best: float | None
    validation: Json
    base_rate: list[float]
    is_base_rate: bool
    distributions: dict[str, Json]
    scores: Json
    """This is the distribution of the validation rows' scores."""
    calibration: Json
    timing: Json
