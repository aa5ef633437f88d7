"""Defines the messages between the roles, lays them out in NNParams, and averages the lanes.

Java's fields come first and the rest is in the trailer, whose names are a stored format.

Lanes are averaged in pairs, in a tree that their numbers alone decide: shard n with n + 4, then
with n + 2, and last with n + 1. So the result does not depend on which role averages a pair.
Workers get lanes and report to each other in that same pattern, which keeps each report small.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import numpy as np

from guagua_py.wire import Array, Arrays, Json
from nn.params import NNParams
from nn.training.exact_sums import Grid, add_up

_MARKS = "next/", "validated/"
_OF_EMBEDDINGS = "levels/", "vectors/", "counts/", *_MARKS


@dataclass(frozen=True)
class ValidationRequest:
    iteration: int
    """A validation is known by the iteration that opened it."""
    workers: list[int]
    """These workers have yet to answer."""
    weights: Array | None = None
    """If this is None, the task's own weights are validated."""
    needed: Array | None = None
    """If this has a bit for each weight, only the marked ones are sent. The rest become 0."""


@dataclass(frozen=True)
class RoundTask:
    """Carries the master's message to every worker."""

    weights: Array
    """The weights are empty when the strategy sends other arrays in their place."""
    shared: Arrays
    grid: Grid | None
    validation: ValidationRequest | None
    last_steps: int | None = None
    """If this is set, the held-out rows train too, and a lane takes at most so many steps."""

    def to_params(self, precision: str) -> NNParams:
        params = NNParams(arrays=in_group("shared", self.shared))
        if self.weights.size:
            _put_vector(params, "weights", self.weights, precision)
        if grid := self.grid:
            params.notes["grid"] = [grid.spacing, grid.ceiling] + [grid.levels] * (grid.levels > 1)
        if self.last_steps is not None:
            params.notes["last_steps"] = self.last_steps
        if request := self.validation:
            params.notes["judge"] = [request.iteration, request.workers]
            if request.weights is not None:
                params.arrays |= _narrowed(request.weights, request.needed)
        return params

    @classmethod
    def from_params(cls, params: NNParams) -> Self:
        grid, asked = params.notes.get("grid"), params.notes.get("judge")
        return cls(
            _get_vector(params, "weights"),
            group_of("shared", params.arrays),
            Grid(*grid) if grid else None,
            ValidationRequest(asked[0], asked[1], _widened(params.arrays)) if asked else None,
            params.notes.get("last_steps"),
        )


@dataclass(frozen=True)
class ValidationAnswer:
    iteration: int
    workers: list[int]
    sums: Array
    """The sums are laid out as `Learner.validate` returns them, with a row for each grid level."""


@dataclass(frozen=True)
class Report:
    """Carries a worker's answer to a task, or the sum of several workers' answers.

    Under `lanes`, the numbers in `workers` are those of lanes.
    """

    workers: list[int]
    vector: Array
    arrays: Arrays
    rows: int
    loss: float
    weight: float
    peak: float
    """This is the largest value in any term of the sums, from which the next grid is sized."""
    validation: ValidationAnswer | None = None
    levels: Array | None = None
    """On a grid of several levels, each row holds one level's vector, loss and weight."""
    timing: Json = field(default_factory=dict)

    def __add__(self, other: "Report") -> "Report":
        """Adds two reports of a strategy that `adds_up`, or all but the arrays of two lanes."""
        validation = self.validation or other.validation
        if (ours := self.validation) and (theirs := other.validation):
            sums = add_up([ours.sums, theirs.sums])
            validation = ValidationAnswer(ours.iteration, ours.workers + theirs.workers, sums)
        total = Report(
            self.workers + other.workers,
            add_up([self.vector, other.vector]),
            {},
            self.rows + other.rows,
            self.loss + other.loss,
            self.weight + other.weight,
            max(self.peak, other.peak),
            validation,
            timing=self.timing | other.timing,
        )
        if self.levels is None or other.levels is None:
            return total
        return total.with_levels(add_up([self.levels, other.levels]))

    def with_levels(self, levels: Array) -> "Report":
        """Returns the report with these exact levels, and their total, which is rounded."""
        total = add_up(levels)
        loss, weight = total[-2:].tolist()
        return replace(self, vector=total[:-2], loss=loss, weight=weight, levels=levels)

    def to_params(self, precision: str) -> NNParams:
        params = NNParams(train_error=mean(self.loss, self.weight), train_size=self.rows)
        params.arrays = in_group("own", self.arrays)
        _put_vector(params, "gradients", self.vector, precision)
        params.notes = {"loss": self.loss, "weight": self.weight, "peak": self.peak}
        params.notes |= {"workers": self.workers, "judges": [], "timing": self.timing}
        if answer := self.validation:
            params.test_error = mean(*add_up(answer.sums)[:2])
            params.notes |= {"judged": answer.iteration, "judges": answer.workers}
            params.arrays["validation"] = answer.sums.squeeze()
        if self.levels is not None:
            params.arrays["levels"] = self.levels
        return params

    @classmethod
    def from_params(cls, params: NNParams) -> Self:
        notes, arrays, answer = params.notes, params.arrays, None
        if notes["judges"]:
            sums = np.atleast_2d(arrays["validation"])
            answer = ValidationAnswer(notes["judged"], notes["judges"], sums)
        return cls(
            notes["workers"],
            _get_vector(params, "gradients"),
            group_of("own", arrays),
            params.train_size,
            notes["loss"],
            notes["weight"],
            notes["peak"],
            answer,
            arrays.get("levels"),
            notes["timing"],
        )


def mean(total: float, weight: float) -> float:
    return float(total / weight) if weight else 0.0


def in_group(group: str, arrays: Arrays) -> Arrays:
    return {f"{group}/{name}": array for name, array in arrays.items()}


def group_of(group: str, arrays: Arrays) -> Arrays:
    prefix = f"{group}/"
    return {name[len(prefix) :]: a for name, a in arrays.items() if name.startswith(prefix)}


def _narrowed(weights: Array, needed: Array | None) -> Arrays:
    if needed is None:
        return {"judged": weights}
    marks = np.unpackbits(needed, count=weights.size).view(bool)
    return {"judged": weights[marks], "judged/needed": needed, "judged/size": np.array(marks.size)}


def _widened(arrays: Arrays) -> Array | None:
    if "judged/needed" not in arrays:
        return arrays.get("judged")
    marks = np.unpackbits(arrays["judged/needed"], count=int(arrays["judged/size"])).view(bool)
    weights = np.zeros(marks.size, arrays["judged"].dtype)
    weights[marks] = arrays["judged"]
    return weights


def _put_vector(params: NNParams, name: str, vector: Array, precision: str) -> None:
    """Puts a vector in Java's field or, if it is narrower than doubles, in the trailer."""
    if precision == "float64":
        setattr(params, name, vector)
    else:
        with np.errstate(over="ignore"):
            params.arrays[name] = vector.astype(precision)


def _get_vector(params: NNParams, name: str) -> Array:
    return params.arrays.get(name, getattr(params, name)).astype(np.float64, copy=False)


def bundle_lanes(reports: Sequence[Report], shards: int, timing: Json) -> NNParams:
    """Returns the result of a worker that carries lanes, with their reports in its trailer."""
    reports = _joined(reports, shards)
    loss, weight = sum(one.loss for one in reports), sum(one.weight for one in reports)
    params = NNParams(train_error=mean(loss, weight), train_size=sum(one.rows for one in reports))
    params.notes = {"lanes": [], "shards": shards, "timing": timing}
    for place, report in enumerate(reports):
        own = report.to_params("float64")
        params.notes["lanes"].append([own.train_size, own.notes])
        params.arrays |= in_group(str(place), own.arrays)
    return params


def unbundle_lanes(results: Sequence[NNParams], shards: int) -> list[Report]:
    """Returns the reports in the lanes' order. Given all results, there is one for each bag."""
    reports = [
        Report.from_params(
            NNParams(train_size=rows, notes=notes, arrays=group_of(str(place), result.arrays))
        )
        for result in results
        for place, (rows, notes) in enumerate(result.notes["lanes"])
    ]
    return _joined(reports, shards)


def combine_lanes(first: NNParams, second: NNParams) -> NNParams:
    shards, timing = first.notes.get("shards", 1), first.notes["timing"] | second.notes["timing"]
    return bundle_lanes(unbundle_lanes([first, second], shards), shards, timing)


def is_dense(name: str) -> bool:
    return not name.startswith(_OF_EMBEDDINGS)


def marked(bits: Array) -> Array:
    return np.flatnonzero(np.unpackbits(bits).view(bool))


def _joined(reports: Sequence[Report], shards: int) -> list[Report]:
    """Joins each pair whose lanes are all here."""
    reports = sorted(reports, key=lambda report: report.workers)
    for power in reversed(range((shards - 1).bit_length())):
        stride, groups = 1 << power, defaultdict(list)
        for report in reports:
            bag, shard = divmod(report.workers[0] - 1, shards)
            groups[bag, shard % stride].append(report)
        reports = []
        for (_, first), group in groups.items():
            is_whole = sum(len(one.workers) for one in group) == len(range(first, shards, stride))
            reports += [reduce(_join, group)] if is_whole else group
        reports.sort(key=lambda report: report.workers)
    return reports


def _join(first: Report, second: Report) -> Report:
    ours, theirs = first.arrays, second.arrays
    arrays = theirs if second.weight and not first.weight else ours
    if first.weight and second.weight:
        share = second.weight / (first.weight + second.weight)
        with np.errstate(all="ignore"):  # The master checks what comes out.
            arrays = {n: a + share * (theirs[n] - a) for n, a in ours.items() if is_dense(n)}
            for place in group_of("levels", ours):
                arrays |= _mean_levels(place, ours, theirs)
    marks = {name: a | theirs[name] for name, a in ours.items() if name.startswith(_MARKS)}
    return replace(first + second, arrays=arrays | marks)


def _mean_levels(place: str, *sides: Arrays) -> Arrays:
    """Averages each level over the lanes that touched it, or a rare one would hardly move."""
    marks = sides[0][f"levels/{place}"] | sides[1][f"levels/{place}"]
    levels, positions = marked(marks), np.empty(8 * len(marks), np.int32)
    positions[levels] = np.arange(len(levels))
    sums = np.zeros((len(levels), sides[0][f"vectors/{place}"].shape[1]), np.float32)
    counts = np.zeros((len(levels), 1), np.float32)
    for side in sides:
        own, lanes = positions[marked(side[f"levels/{place}"])], side.get(f"counts/{place}", 1)
        sums[own] += lanes * side[f"vectors/{place}"]
        counts[own] += lanes
    return {f"levels/{place}": marks, f"vectors/{place}": sums / counts, f"counts/{place}": counts}
