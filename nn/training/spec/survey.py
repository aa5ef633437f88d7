"""Surveys the labels by class and by period, and decides from them which rows validate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array
from nn.data.columns import listed
from nn.data.encode.encoder import Target
from nn.data.encode.field import Field
from nn.data.encode.fit import with_later
from nn.data.encode.folds import Units, sum_by_fold, terms
from nn.data.encode.kinds.base import Groups
from nn.data.encode.pairs import SAMPLE_ROWS
from nn.data.profile.copies import Census, Copies
from nn.data.profile.statistics import Statistics
from nn.model.model import Model
from nn.training.spec.draws import HoldOut, RowDraws
from nn.training.spec.events import last_event, quantiles
from nn.training.spec.maturity import immature_periods
from nn.training.spec.options import TrainingOptions
from nn.training.spec.recency import bins_of, recent_periods
from nn.training.spec.training_spec import TrainingSpec, without_validation

_PERIODS = 64
_ENOUGH_CASES = 50  # With fewer, a useful model often cannot be told from the base rate.


@dataclass(frozen=True)
class Counts:
    census: Census
    sums: Array
    """The rows, those with a weight, their weights and their labels, by period and class."""
    lowest: Array
    highest: Array
    """These are each class's extreme chances of validating, under each rule for copies."""
    by_bin: list[Array]
    """These sum a sample's `terms` by bin and period, for each of the survey's `bins`."""

    def merge(self, other: "Counts") -> "Counts":
        ends = np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest)
        by_bin = list(map(np.add, self.by_bin, other.by_bin))
        return Counts(self.census.merge(other.census), self.sums + other.sums, *ends, by_bin)

    def without_last(self, periods: int) -> "Counts":
        by_bin = [sums[..., :-periods] for sums in self.by_bin]
        return replace(self, sums=self.sums[:, :-periods], by_bin=by_bin)


@dataclass(frozen=True)
class Survey:
    """Says which rules for copies, and which periods, the workers count rows by."""

    candidates: Sequence[tuple[Sequence[str], float]]
    """These are the rules for copies among which the `Census` chooses."""
    edges: list[float]
    """These cut the event time into periods of about equal rows, after the rows without one."""
    bins: list[Groups]
    """These are of the columns that may explain why the label moves in time."""

    @classmethod
    def of(cls, spec: TrainingSpec, features: Sequence[Field], statistics: Statistics) -> Self:
        target, rows = spec.encoder.targets[0], sum(spec.rows["train"])
        candidates = Census.of(
            [one.name for one in features], target.column, statistics, rows
        ).candidates
        assert spec.hold_out
        if inherited := spec.hold_out.copies.columns:
            candidates = [(inherited, 0.0)]
        edges, bins = set[float](), []
        if time := spec.hold_out.time:
            edges = {*quantiles(statistics.numbers(time), np.arange(_PERIODS) / _PERIODS).tolist()}
            edges |= {spec.hold_out.cut} if spec.hold_out.cut is not None else set()
            bins = bins_of(features, statistics, _lines(target))
        return cls(candidates, sorted(edges), bins)

    def count(self, spec: TrainingSpec, units: Units, batches: Iterable[RowDraws]) -> Counts:
        target, hold_out = spec.encoder.targets[0], spec.hold_out
        assert hold_out
        census, classes = Census(self.candidates, target.column), max(len(target.classes), 1)
        rules = [*(Copies(names) for names, _ in self.candidates), Copies()]
        sums = np.zeros((4, len(self.edges) + 1, classes))
        lowest, highest = np.ones((len(rules), classes)), np.zeros((len(rules), classes))
        by_bin = [np.zeros((_lines(target), one.size, sums.shape[1])) for one in self.bins]
        for rows in batches:
            hashes, labels = census.add(rows.batch), target.apply(rows.batch)
            known = np.flatnonzero(~np.isnan(labels))
            own = labels[known].astype(np.intp) if target.classes else np.zeros_like(known)
            periods = np.zeros_like(known)
            if hold_out.time:
                times = np.nan_to_num(rows.batch.numbers(hold_out.time)[known], nan=-np.inf)
                periods = np.searchsorted(self.edges, times, "right")
                is_kept = rows.uniform("sample")[known] < SAMPLE_ROWS / sum(spec.rows["train"])
                sample = rows.batch.select(known[is_kept])
                summed = terms(target, _scored_classes(target), sample, units, np.inf)
                for bins, total in zip(self.bins, by_bin, strict=True):
                    sum_by_fold(
                        total, bins.step.apply(sample).astype(np.intp), periods[is_kept], summed
                    )
            weighs = np.ones(rows.batch.rows, bool)
            if units.weight_column:
                weighs = rows.batch.numbers(units.weight_column) > 0
            lines = (
                np.ones(len(weighs)),
                weighs * 1.0,
                *terms(target, [], rows.batch, units, np.inf),
            )
            for total, line in zip(sums, lines, strict=True):
                np.add.at(total.reshape(-1), periods * classes + own, line[known])
            own, known = own[weighs[known]], known[weighs[known]]
            for n, (rule, ours) in enumerate(zip(rules, [*hashes, hashes[0]], strict=True)):
                chances = replace(hold_out, copies=rule).chances(ours, rows.by_position)[known]
                np.minimum.at(lowest[n], own, chances)
                np.maximum.at(highest[n], own, chances)
        return Counts(census, sums, lowest, highest, by_bin)

    def conclude(
        self,
        spec: TrainingSpec,
        options: TrainingOptions,
        units: Units,
        start: Model | None,
        found: Counts,
    ) -> TrainingSpec:
        """Returns the specification with its hold-out and its base rate."""
        target, (counts, rows) = spec.encoder.targets[0], found.sums[:2]
        hold_out = replace(spec.held_out(options), copies=found.census.rule())
        if target.classes:
            _require_weight(
                target.classes, counts.sum(axis=0), rows.sum(axis=0), units.weight_column
            )
        if spec.timeline and len(target.classes) == 2 and not options.events.are_labels_complete:
            late = immature_periods(spec.timeline, self.edges, counts[1:], target.classes)
            if late:
                found = found.without_last(late)
                hold_out = self._ending_early(hold_out, found.sums[0].sum(axis=1))
        weights, labels = found.sums[2:]
        if target.classes:
            totals = weights * spec.class_weights
            weights, labels = totals.sum(axis=1), totals[:, -target.outputs :]
        else:
            weights = weights[:, 0]
            labels = (
                labels * units.std + weights[:, None] * (units.mean - target.mean)
            ) / target.std
        base_rate = labels.sum(axis=0) / (weights.sum() or 1)
        spec = replace(spec, hold_out=hold_out, base_rate=spec.base_rate or base_rate.tolist())
        if hold_out.time:
            return self._in_time(spec, options, start, found)
        if not (target.classes and hold_out.rate):
            return spec
        place = [*(names for names, _ in self.candidates), ()].index(hold_out.copies.columns)
        return _on_both_sides(spec, options, found.lowest[place], found.highest[place])

    def _ending_early(self, hold_out: HoldOut, rows: Array) -> HoldOut:
        """Ends the table with the periods that `rows` counts, and holds out the last of those."""
        earlier = np.cumsum(rows)[:-1] / rows.sum()
        cut = self.edges[int(abs(earlier - (1 - hold_out.rate)).argmin())]
        return replace(hold_out, cut=cut if hold_out.rate else None, end=self.edges[len(earlier)])

    def _in_time(
        self, spec: TrainingSpec, options: TrainingOptions, start: Model | None, found: Counts
    ) -> TrainingSpec:
        """Settles the cut, and from when on the rows stand for the future."""
        _, rows, weights, labels = found.sums
        target, hold_out = spec.encoder.targets[0], spec.held_out(options)
        edges = self.edges[: len(rows) - 1]
        assert hold_out.time
        if hold_out.cut is not None:
            seen = -np.inf if (last := last_event(start, hold_out.time)) is None else last
            cut = _cut(np.array(edges), hold_out.cut, rows, seen)
            spec = replace(spec, hold_out=replace(hold_out, cut=cut))
            if cut is None:
                spec = without_validation(
                    spec,
                    options,
                    f"Too few rows are later than the initial model's, by {hold_out.time}"
                    if seen >= hold_out.cut
                    else f"No cut in {hold_out.time} leaves rows of each class on both sides",
                )
        if not start:
            cut = spec.held_out(options).cut
            later = edges[-1] if cut is None else cut
            spec = replace(spec, encoder=with_later(spec.encoder, hold_out.time, later))
        labels = weights[:, _scored_classes(target)] if target.classes else labels
        table = np.vstack([weights.sum(axis=1), labels.T])[:, None]
        # The first period is that of the rows without a time.
        recent = recent_periods(table[..., 1:], (sums[..., 1:] for sums in found.by_bin))
        return replace(spec, recent=edges[max(len(edges) - recent, 0)])


def _cut(edges: Array, usual: float, rows: Array, seen: float) -> float | None:
    """Moves the cut earlier until enough of the rarer class is held out, but not to `seen`."""
    rows = rows if rows.shape[1] == 2 else rows.sum(axis=1, keepdims=True)
    later, total = np.cumsum(rows[::-1], axis=0)[::-1][1:], rows.sum(axis=0)
    fits = (edges > seen) & (later > 0).all(axis=1) & (later < total).all(axis=1)
    fits &= (edges >= usual) | (2 * later.sum(axis=1) <= total.sum())
    is_enough = (later >= np.minimum(_ENOUGH_CASES, total // 4)).all(axis=1)
    for wanted in (is_enough & (edges <= usual), edges <= usual):
        if (fits & wanted).any():
            return float(edges[fits & wanted][-1])
    return float(edges[fits][0]) if fits.any() else None


def _scored_classes(target: Target) -> range:
    return range(len(target.classes))[-target.outputs :]


def _lines(target: Target) -> int:
    return 1 + max(len(_scored_classes(target)), 1)


def _require_weight(
    classes: Sequence[str], rows: Array, weighty: Array, column: str | None
) -> None:
    if weightless := [
        name for name, n, m in zip(classes, rows, weighty, strict=True) if n > m == 0
    ]:
        raise InputError(
            f"Every row of class {listed(weightless)} weighs 0 in column {column}, so no model "
            "could learn that class. Fix the weights, or unset guagua.input.weight."
        )


def _on_both_sides(
    spec: TrainingSpec, options: TrainingOptions, lowest: Array, highest: Array
) -> TrainingSpec:
    """Holds out at least one row of each class, given its rows' extreme chances, but never all."""
    hold_out, classes = spec.held_out(options), spec.encoder.targets[0].classes
    if len(classes) == 2 and (lowest == highest).any():
        lone = [name for name, a, b in zip(classes, lowest, highest, strict=True) if a == b]
        return without_validation(spec, options, f"Class {listed(lone)} has only one distinct row")
    rates = np.minimum(np.maximum(hold_out.rate, np.nextafter(lowest, 1)), highest)
    if (rates == hold_out.rate)[lowest <= highest].all():
        return spec
    return replace(spec, hold_out=replace(hold_out, class_rates=rates.tolist()))
