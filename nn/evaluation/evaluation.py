"""Scores a table's rows for `evaluate` and `report`, beside their segments and rivals' scores."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.launch.workers import Workers
from guagua_py.passes import Pass, Task, steady_tasks
from guagua_py.storage import Storage
from guagua_py.wire import Array, Arrays, Json
from nn.data.columns import Batch, Coded, as_number, listed
from nn.data.encode.kinds import CATEGORY, NUMBER
from nn.data.encode.kinds.category import FEW_LEVELS
from nn.data.profile.levels import MAX_CATEGORIES
from nn.data.read.reader import no_good_rows
from nn.data.read.source import kept_column
from nn.data.sampling import Draws, Sample, seed_of
from nn.evaluation.decisions import USUAL_THRESHOLD
from nn.evaluation.drift import UnknownCells, drifts_of
from nn.evaluation.outcomes import Outcomes, Pool
from nn.evaluation.scoring import ScoredRows, ScoredTable
from nn.model.model import Model

log = logging.getLogger("guagua")

MAX_SEGMENTS = 10_000
_MOST_KINDS_OF_ENTITY = 8


@dataclass(frozen=True)
class Questions:
    """Says what to measure besides the model's own figures."""

    by: str | None = None
    champion: str | None = None
    rival: tuple[str, Model] | None = None
    """This is a second model, with its name."""
    group: str | None = None
    """Rows that share this column's value are not independent. By default the identifiers serve."""
    threshold: float | None = None
    cost: tuple[str, str] | None = None
    """These are the costs of a review and of a miss, each a number or a column's name."""

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"--threshold is {self.threshold:g}, but must be a score from 0 to 1.")
        if self.cost is not None and (len(self.cost) != 2 or not all(self.cost)):
            raise InputError("--cost takes REVIEW,MISS: two numbers or columns, as in 5,amount.")
        if negative := [text for text in self.cost or () if (as_number(text) or 0) < 0]:
            raise InputError(f"--cost has {negative[0]}, but a cost cannot be negative.")

    @property
    def decides(self) -> bool:
        return self.threshold is not None or self.cost is not None

    @property
    def cost_columns(self) -> list[str]:
        return [text for text in self.cost or () if as_number(text) is None]


@dataclass
class Measured:
    """Sums up some rows, in memory that does not grow with them."""

    unknown: UnknownCells
    drifts: list[Array]
    """These count the rows in the bins of each of the model's `drifts_of`."""
    segments: dict[int, str] = field(default_factory=dict)
    pools: dict[tuple[int, str], Pool] = field(default_factory=dict)
    """Each label has `model` and `segments`, and for each other side its own and `model` paired."""
    scores: Sample = field(default_factory=Sample)
    features: Sample = field(default_factory=Sample)
    """This samples the inputs. It has far fewer rows than the sample of scores, which is narrow."""

    def outcomes(self, label: int, name: str = "model") -> Outcomes:
        return self.pools[label, name].outcomes()


@dataclass(frozen=True)
class Sides:
    own: ScoredRows
    rival: ScoredRows | None = None


@dataclass(frozen=True)
class Measure(Pass[Sides, Measured, Measured]):
    by: str | None = None
    champion: str | None = None
    entities: Sequence[str] = ()
    cost: Sequence[str] = ()
    threshold: float | None = None
    keeps_samples: bool = False

    def tasks(self, rows: Sides, workers: int) -> list[Task]:
        return steady_tasks(rows.own.source)

    def map(self, storage: Storage, rows: Sides, splits: Sequence[int]) -> Measured:
        drifts, draws = drifts_of(rows.own.model), Draws()
        found = Measured(UnknownCells(), [drift.seen for drift in drifts])
        pending = rows.rival and _Pending(rows.rival, storage, splits)
        for split, batch in rows.own.read(storage, splits, found.unknown):
            for drift in drifts:
                drift.add(batch)
            labels = np.column_stack(rows.own.labels(batch))
            outputs = self._outputs(rows.own, batch)
            if pending:
                outputs["compare"] = pending.take(labels)
            shared = self._shared(rows.own, batch, draws.next(split, batch.rows), found)
            self._pool(rows, labels, outputs, shared, found)
            if self.keeps_samples:
                lines = shared.get("weights", np.ones(batch.rows)), *labels.T, *outputs["model"].T
                found.scores.add(Batch(batch.rows, {str(n): x for n, x in enumerate(lines)}), split)
                found.features.add(batch, split)
        for pool in found.pools.values():
            pool.compact()
        return found

    def merge(self, rows: Sides, summaries: Iterable[Measured]) -> Measured:
        total = Measured(UnknownCells(), [drift.seen for drift in drifts_of(rows.own.model)])
        for more in summaries:
            rows.own.count(total.unknown, more.unknown)
            total.drifts = [a + b for a, b in zip(total.drifts, more.drifts, strict=True)]
            self._add_segments(total, more.segments)
            for key, pool in more.pools.items():
                total.pools.setdefault(key, Pool(pool.edges)).merge(pool)
            total.scores.merge(more.scores)
            total.features.merge(more.features)
        return total

    def _outputs(self, own: ScoredRows, batch: Batch) -> Arrays:
        """Returns each side's outputs. NaN is no score."""
        outputs = {"model": own.model.score(batch)}
        if self.champion:
            scores = np.array(kept_column(batch, own.table, self.champion, NUMBER), float)[:, None]
            if (width := outputs["model"].shape[1]) == 2 and own.model.classes:
                scores = np.hstack([1 - scores, scores])
            outputs["champion"] = np.broadcast_to(scores, (batch.rows, width))
        return outputs

    def _shared(self, own: ScoredRows, batch: Batch, draws: Array, found: Measured) -> Arrays:
        """Returns the parts of `Outcomes` that are the same for every label and side."""
        shared = {"draws": draws.astype(np.float32)}
        if own.weight:
            shared["weights"] = batch.numbers(own.weight)
        if self.cost:
            shared["costs"] = np.column_stack([_cost(own, batch, text) for text in self.cost])
        if self.entities:
            columns = (_categories(own, batch, name) for name in self.entities)
            shared["entities"] = np.column_stack([_entities(one, draws) for one in columns])
        if self.by:
            column = _categories(own, batch, self.by).compact()
            numbers = [seed_of(level) >> 1 for level in column.levels]
            self._add_segments(found, dict(zip(numbers, column.levels, strict=True)))
            shared["segments"] = column.translate(numbers, np.int64)
        return shared

    def _pool(
        self, rows: Sides, labels: Array, outputs: Arrays, shared: Json, found: Measured
    ) -> None:
        usual = rows.own.model.record.get("scores") or {"edges": []}
        cut_offs = {USUAL_THRESHOLD, USUAL_THRESHOLD if self.threshold is None else self.threshold}
        edges = [*usual["edges"], *(math.nextafter(one, 2) for one in sorted(cut_offs))]

        def of(side: str, label: int) -> Outcomes:
            model = rows.rival.model if rows.rival and side == "compare" else rows.own.model
            target, own = model.by_target(outputs[side])[label]
            return replace(Outcomes.of(target, labels[:, label], own, None), **shared)

        for label in range(labels.shape[1]):
            own = of("model", label)
            parts = {"model": replace(own, segments=None)}
            parts |= {"segments": replace(own, costs=None)} if self.by else {}
            for side in list(outputs)[1:]:
                pair = [replace(x, segments=None, costs=None) for x in (own, of(side, label))]
                is_paired = ~(np.isnan(own.labels) | np.isnan(pair[1].scores))
                parts[f"model {side}"], parts[side] = (one.select(is_paired) for one in pair)
            for name, part in parts.items():
                found.pools.setdefault((label, name), Pool(edges)).add(part)

    def _add_segments(self, found: Measured, segments: dict[int, str]) -> None:
        found.segments |= segments
        if len(found.segments) > MAX_SEGMENTS:
            raise InputError(
                f"--by {self.by} has over {MAX_SEGMENTS:,} values. Name a column with fewer."
            )


def _categories(own: ScoredRows, batch: Batch, name: str) -> Coded:
    column = batch.columns.get(name)
    if not isinstance(column, Coded):
        column = kept_column(batch, own.table, name, CATEGORY)
    assert isinstance(column, Coded)
    return column


def _cost(own: ScoredRows, batch: Batch, text: str) -> Array:
    if (number := as_number(text)) is None:
        return np.asarray(kept_column(batch, own.table, text, NUMBER), float)
    return np.full(batch.rows, number)


def _entities(column: Coded, draws: Array) -> Array:
    """Hashes each row's entity. A row without one gets a random hash, and so stands alone."""
    own = column.checksums().astype(np.uint32)
    return np.where(own, own, (draws * 2**53).astype(np.uint64).astype(np.uint32))


class Evaluation:
    def __init__(self, model: Model, path: str, settings: Settings, asked: Questions) -> None:
        self.model, self.asked = model, asked
        self.review_rate: float = settings["stop.review.rate"]
        self.drifts, self._path = drifts_of(model), path
        self.entities = [asked.group] if asked.group else _entities_of(model, asked.rival)
        flags = {"--by": asked.by, "--champion": asked.champion}
        keep = {name: flag for flag, name in flags.items() if name}
        keep |= {name: "--group" for name in self.entities if name not in model.encoder.level_steps}
        if asked.decides and [len(target.classes) for target in model.encoder.targets] != [2]:
            raise InputError(
                "--threshold and --cost need one label of two classes, but the model predicts "
                f"{_predicted(model)}. Leave them out."
            )
        costs = dict.fromkeys(asked.cost_columns, "--cost")
        self.table = ScoredTable.with_any_labels(model, path, settings, keep | costs)
        self.table.require_costs(costs)
        if asked.champion and [len(t.classes) for t in model.encoder.targets] not in ([0], [2]):
            raise InputError("--champion needs one label, which is an amount or has two classes.")
        self._rival = None
        if asked.rival:
            _require_comparable(model, *asked.rival)
            self._rival = ScoredTable.with_any_labels(asked.rival[1], path, settings, costs)
            self._rival.require_costs(costs)

    @property
    def names(self) -> dict[str, str]:
        """Returns the name of each side but the model's own."""
        names = {
            "champion": self.asked.champion,
            "compare": self.asked.rival and self.asked.rival[0],
        }
        return {side: name for side, name in names.items() if name}

    def workers(self, output: str | None = None) -> Workers:
        return self.table.workers(output, *filter(None, [self._rival]))

    def measure(self, workers: Workers, keeps_samples: bool = False) -> Measured:
        """Scores every row, and fills `drifts`."""
        asked, own = self.asked, self.table.rows(workers)
        sides = Sides(own, self._rival.rows(workers) if self._rival else None)
        questions = asked.by, asked.champion, self.entities, asked.cost or (), asked.threshold
        found = workers.run(Measure(*questions, keeps_samples), sides)
        own.warn(found.unknown)
        if not found.unknown.rows:
            raise no_good_rows(self._path, self.table.options.where)
        for drift, seen in zip(self.drifts, found.drifts, strict=True):
            drift.seen = seen
        return found


class _Pending:
    """Scores a second model's reading of the same splits, whose batches may end elsewhere."""

    def __init__(self, rows: ScoredRows, storage: Storage, splits: Sequence[int]) -> None:
        self._table, targets = rows, rows.model.encoder.targets
        self._batches = (batch for _, batch in rows.read(storage, splits, UnknownCells()))
        self._labels = np.empty((0, len(targets)))
        self._outputs = np.empty((0, sum(target.outputs for target in targets)))
        self._is_in_step = True

    def take(self, labels: Array) -> Array:
        """Returns the outputs for the next rows, which must have these labels."""
        count = len(labels)
        while (
            self._is_in_step and len(self._labels) < count and (more := next(self._batches, None))
        ):
            self._labels = np.vstack([self._labels, np.column_stack(self._table.labels(more))])
            self._outputs = np.vstack([self._outputs, self._table.model.score(more)])
        own, self._labels = np.split(self._labels, [count])
        outputs, self._outputs = np.split(self._outputs, [count])
        if self._is_in_step and not np.array_equal(own, labels, equal_nan=True):
            self._is_in_step = False
            log.warning(
                "The two models read other labels or skip other bad rows, so some rows are "
                "left out of their comparison."
            )
        return outputs if self._is_in_step else np.full((count, outputs.shape[1]), np.nan)


def identifiers(model: Model) -> dict[str, int]:
    """Returns the columns of which the model knows many values, with the number of those."""
    sizes = {name: len(step.levels) for name, step in model.encoder.level_steps.items()}
    return {name: sizes[name] for name in model.feature_names if sizes.get(name, 0) > FEW_LEVELS}


def _entities_of(model: Model, rival: tuple[str, Model] | None) -> list[str]:
    sizes = (identifiers(rival[1]) if rival else {}) | identifiers(model)
    followed = model.history.owners if model.history else ()
    sizes |= {name: MAX_CATEGORIES for name in followed if name not in model.feature_names}
    names = (name for name in sizes if name in model.columns)
    return sorted(names, key=lambda name: -sizes[name])[:_MOST_KINDS_OF_ENTITY]


def _require_comparable(model: Model, name: str, rival: Model) -> None:
    classes = [[target.classes for target in one.encoder.targets] for one in (model, rival)]
    if classes[0] != classes[1]:
        raise InputError(
            f"The model predicts {_predicted(model)}, but {name} predicts {_predicted(rival)}. "
            "--compare needs the same labels, with their classes in the same order."
        )


def _predicted(model: Model) -> str:
    classes = (target.classes for target in model.encoder.targets)
    return " and ".join(f"the classes {listed(one)}" if one else "a number" for one in classes)
