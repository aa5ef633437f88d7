"""Averages the lanes of each bag, wherever their reports meet on the way to the master.

Lanes are joined in pairs, in a tree that their numbers alone decide: shard n with n + 4, then with
n + 2, and last with n + 1. So it cannot show which role joined them. Workers are dealt lanes and
report to each other in that same pattern, so a report stays as small as a single lane's.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from guagua_py.wire import Array, Arrays, Json
from nn.params import NNParams
from nn.training.job.messages import Report, group_of, in_group, mean

_MARKS = "next/", "validated/"
_OF_EMBEDDINGS = "levels/", "vectors/", "counts/", *_MARKS


def bundle(reports: Sequence[Report], shards: int, timing: Json) -> NNParams:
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


def unbundle(results: Sequence[NNParams], shards: int) -> list[Report]:
    """Returns the reports in the lanes' order. Given all results, there is one for each bag."""
    reports = [
        Report.from_params(
            NNParams(train_size=rows, notes=notes, arrays=group_of(str(place), result.arrays))
        )
        for result in results
        for place, (rows, notes) in enumerate(result.notes["lanes"])
    ]
    return _joined(reports, shards)


def combine(first: NNParams, second: NNParams) -> NNParams:
    shards, timing = first.notes.get("shards", 1), first.notes["timing"] | second.notes["timing"]
    return bundle(unbundle([first, second], shards), shards, timing)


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
