"""How far each column, and the score, has moved from its training distribution."""

import difflib
import logging
from collections import Counter
from dataclasses import dataclass, field
from itertools import compress
from math import log as ln

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.columns import Batch, Coded
from nn.data.encode.kinds import ColumnKind
from nn.data.encode.kinds.category import Levels
from nn.evaluation.outcomes import Outcomes
from nn.model.model import Model

log = logging.getLogger("guagua")

MOVED, SHIFTED = 0.1, 0.25
_LEAST_SHARE = 1e-4
_HARMLESS_SHARE = 0.05
_FEWEST_ROWS = 4
_MOST_COMPARED = 1000
_LEAST_EVIDENCE = 8  # Chance alone gives this much less than once in e^8, or 3,000, tables.


def stability_index(then: Array, now: Array) -> float:
    """Returns the PSI of two sets of shares, with a floor that keeps empty bins finite."""
    then, now = (np.maximum(shares, _LEAST_SHARE) for shares in (then, now))
    return float(((now - then) * np.log(now / then)).sum())


def stability(then: Array, now: Array, rows: float) -> str:
    """Returns `stable`, `moved` or `shifted`, or `unclear` if chance can do as much to few rows."""
    if (psi := stability_index(then, now)) < MOVED:
        return "stable"
    freedom, used = np.count_nonzero(then + now) - 1, now > 0
    evidence = rows * now[used] @ np.log(now[used] / np.maximum(then[used], _LEAST_SHARE))
    if evidence < freedom / 2 + 2 * freedom**0.5 + _LEAST_EVIDENCE / 2:  # This is a G-test.
        return "unclear"
    return "moved" if psi < SHIFTED else "shifted"


def score_shares(usual: Json, rows: Outcomes) -> Array:
    """Returns the share of these rows in each bin of a model's record of its usual scores."""
    below = [rows.rows(rows.scores < edge) for edge in usual["edges"]]
    return np.diff([0, *below, rows.rows()]) / rows.rows()


def score_psi(usual: Json | None, rows: Outcomes) -> float | None:
    return stability_index(usual["shares"], score_shares(usual, rows)) if usual else None


class Drift:
    """Counts one column's rows in the bins of its training distribution.

    Categories that the model does not know get a further bin. Among the other rare ones, even a
    wholly new set of identifiers would not show.
    """

    def __init__(
        self, column: str, distribution: Json, kind: ColumnKind, known: Levels | None = None
    ) -> None:
        self.column, self._known = column, known
        self.levels: list[str] = distribution.get("levels", [])
        self.trained = np.array(distribution["counts"], float)
        self._bins, self.bin_names = kind.drift_bins(column, distribution)
        if known:
            # An older model does not say how many were unseen, but each known level had a row.
            others, uncounted = self.trained[-1], len(known.levels) - len(distribution["levels"])
            self._usual_unseen = min(distribution.get("unseen", others - uncounted), others)
            self.trained, self.bin_names = np.append(self.trained, 0), [*self.bin_names, "unseen"]
        self.seen = np.zeros(len(self.trained))

    def add(self, batch: Batch) -> None:
        bins = self._bins.apply(batch).astype(int)
        if self._known:
            cells = batch.coded(self.column)
            is_unseen = self._known.are_unseen(cells.levels).take(cells.codes)
            bins += is_unseen & (bins == len(self.seen) - 2)
        self.seen += np.bincount(bins, minlength=len(self.seen))

    def shares(self) -> tuple[Array, Array]:
        """Returns each bin's share of the training rows, and of the rows seen now."""
        trained, seen = self.trained / self.trained.sum(), self.seen / self.seen.sum()
        if self._known:  # Fewer unseen categories than usual are no drift.
            unseen = min(max(self._usual_unseen, 0) / self.trained.sum(), seen[-1])
            trained[-2:] += -unseen, unseen
        return trained, seen

    def psi(self) -> float:
        return stability_index(*self.shares())

    def stability(self) -> str:
        return stability(*self.shares(), 1 / (1 / self.trained.sum() + 1 / self.seen.sum()))


def drifts_of(model: Model) -> list[Drift]:
    """Returns an empty count for each feature but the event time, which is bound to move on."""
    known, steps = model.record.get("distributions", {}), model.encoder.level_steps
    names = known.keys() - {model.record.get("event_time")}
    fields = (field for field in model.features if field.name in names)
    return [Drift(f.name, known[f.name], f.kind, steps.get(f.name)) for f in fields]


@dataclass
class UnknownCells:
    """Counts the missing and the unseen cells of each column, to warn of far too many."""

    rows: int = 0
    bad_rows: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    """This holds an unseen category of each column that has any."""

    def add(self, model: Model, batch: Batch) -> None:
        steps = model.encoder.level_steps
        self.rows += batch.rows
        for name in model.feature_names:
            if not isinstance(column := batch.columns[name], Coded):
                self.missing[name] += int(np.count_nonzero(np.isnan(column)))
                continue
            self.missing[name] += batch.rows - int(np.count_nonzero(column.present()))
            if name in steps:
                self._count_unseen(steps[name], column)

    def _count_unseen(self, step: Levels, column: Coded) -> None:
        is_unseen = step.are_unseen(column.levels).take(column.codes)
        if count := int(np.count_nonzero(is_unseen)):
            self.unseen[step.column] += count
            self.examples.setdefault(step.column, column.levels[column.codes[is_unseen.argmax()]])

    def merge(self, other: "UnknownCells") -> None:
        self.rows += other.rows
        self.bad_rows += other.bad_rows
        self.missing += other.missing
        self.unseen += other.unseen
        self.examples = other.examples | self.examples

    def warn(self, model: Model) -> None:
        steps = model.encoder.level_steps
        for name, distribution in model.record.get("distributions", {}).items():
            missing, unseen = _trained_shares(distribution, steps.get(name))
            if is_far_above(self.missing[name], self.rows, max(missing, _HARMLESS_SHARE)):
                log.warning(
                    f"Column {name}: {self.missing[name]:,} of {self.rows:,} cells are missing, "
                    f"against at most {missing:.1%} in training."
                )
            # A column that is wholly unseen needs little evidence, unless it mostly was before.
            was_mostly_seen = 2 * distribution.get("unseen", 0) < sum(distribution["counts"])
            is_all_unseen = self.unseen[name] == self.rows >= _FEWEST_ROWS and was_mostly_seen
            usual = max(unseen, _HARMLESS_SHARE)
            if is_all_unseen or is_far_above(self.unseen[name], self.rows, usual):
                log.warning(
                    f"Column {name}: {self.unseen[name]:,} of {self.rows:,} cells are unseen "
                    f"categories, against at most {unseen:.1%} in training. "
                    + _beside_a_known_level(self.examples[name], steps[name])
                )


def _trained_shares(distribution: Json, step: Levels | None) -> tuple[float, float]:
    """Returns the shares of missing and of unseen cells in training, or upper bounds of them."""
    *counts, last = distribution["counts"]
    rows = max(1, sum(counts) + last)
    if step is None:
        return last / rows, 0.0
    # Older models count only their commonest levels, so any other row may have been unseen.
    common = dict(zip(distribution["levels"], counts, strict=True))
    missing = common.get("", min([last, *counts]))
    unseen = last + sum(compress(common.values(), step.are_unseen(list(common))))
    return distribution.get("missing", missing) / rows, distribution.get("unseen", unseen) / rows


def is_far_above(count: int, rows: int, usual: float) -> bool:
    """Returns whether the share has doubled or is halfway to all rows, and not by chance."""
    share = count / max(rows, 1)
    if share <= min(2 * usual, (1 + usual) / 2):
        return False
    evidence = count * ln(share / usual)  # This is the log likelihood ratio of the two shares.
    if count < rows:
        evidence += (rows - count) * ln((1 - share) / (1 - usual))
    return evidence > _LEAST_EVIDENCE


def _beside_a_known_level(example: str, step: Levels) -> str:
    levels = [level[:60] for level in step.levels[:_MOST_COMPARED] if level]
    nearest = difflib.get_close_matches(example[:60], levels, 1, cutoff=0)
    known = f"knows ones like {nearest[0]!r}" if nearest else "knows none"
    return f"One is {example[:60]!r}, and the model {known}."
