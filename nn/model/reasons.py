"""Scores rows as if one column held other values, and from that explains each score.

A column's effect is the mean of what its value adds to a typical row, and of what the row loses
without it. That is its Shapley value while columns interact in pairs at most. Whatever is left of
the row's distance goes to the columns whose two figures differ, since those are the ones that
interact. Last, each column's effect is measured from its mean effect, and not from a typical cell.
"""

from collections import defaultdict
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from guagua_py.errors import InputError
from guagua_py.wire import Array, Json
from nn.data.columns import Batch, Coded, listed, one_cell, spell
from nn.data.encode.encoder import Target
from nn.data.spellings import Categories
from nn.kernels import Rows
from nn.model.scorer import Scorer, with_odds

_ROWS_AT_ONCE = 8192
_TINY = 1e-15
_DROPPED_BITS = 18  # A float32 keeps six significant bits, so whole numbers to 64 stay exact.
_DECILE_EDGES = 9
_QUANTILES = np.linspace(0.05, 0.95, 10)
_TYPICAL_SHARE = 0.05
_UNSEEN = "\0"
_centres: WeakKeyDictionary[Scorer, list[Array]] = WeakKeyDictionary()


class Encoded(NamedTuple):
    batch: Batch
    """This has the derived columns too."""
    rows: Array


class Probe:
    """Keeps the encoded rows, so that a wide table is encoded once and not for each column."""

    def __init__(self, model: Scorer) -> None:
        self.model, encoder = model, model.encoder
        self._places: dict[str, list[int]] = defaultdict(list)
        self._shared: set[int] = set()
        self.derived: dict[str, list[str]] = defaultdict(list)
        """This names what is derived from each column."""
        for place, step in enumerate(encoder.inputs):
            for column in (sources := encoder.sources(step)):
                self._places[column].append(place)
            self._shared |= {place} if len(sources) > 1 else set()
        for name, step in encoder.derived.items():
            for column in encoder.sources(step):
                self.derived[column].append(name)

    def encode(self, batch: Batch) -> Encoded:
        batch = self.model.encoder.derive(batch, self.model.precision)
        return Encoded(batch, self.model.encoder.encode(batch, self.model.precision))

    def outputs(self, rows: Array, chosen: Array | None = None) -> list[Array]:
        """Returns each label's outputs, as `Model.score` gives them."""
        index = np.arange(len(rows)) if chosen is None else chosen
        return [x for _, x in self.model.by_target(self.model.score_encoded(Rows(rows, index)))]

    def outputs_with(self, encoded: Encoded, column: str, cells: Array | Coded) -> list[Array]:
        """Returns the outputs with other cells in one column. A lone row is repeated for each."""
        (batch, rows), places = encoded, self._places[column]
        count = len(cells.codes if isinstance(cells, Coded) else cells)
        rows = rows.repeat(count, axis=0) if len(rows) == 1 else rows
        own = rows[:, places]
        self._encode(rows, places, batch, {column: cells}, column)
        outputs = self.outputs(rows)
        rows[:, places] = own
        return outputs

    def outputs_as(
        self, encoded: Encoded, column: str, lone: Encoded, chosen: Array
    ) -> list[Array]:
        """Returns some rows' outputs with a lone row's cell, whose encoding mostly carries over."""
        (batch, rows), places = encoded, self._places[column]
        own, rows[:, places] = rows[:, places], lone.rows[:, places]
        if shared := [place for place in places if place in self._shared]:
            cell = Batch(1, {column: lone.batch.columns[column]})
            self._encode(rows, shared, batch, _repeated(cell, len(rows)), column)
        outputs = self.outputs(rows, chosen)
        rows[:, places] = own
        return outputs

    def outputs_across(self, lone: Encoded, column: str, shares: Array) -> list[Array]:
        """Returns outputs with a column's inputs at these quantiles, as its encoding suggests."""
        rows = lone.rows.repeat(len(shares), axis=0)
        for feature in self.model.encoder.features:
            if feature.column in self._places[column] and feature.kind != "level":
                z_scores = (shares - 0.5) * 12**0.5
                rows[:, feature.column] = (
                    shares * feature.size if feature.kind == "ramp" else z_scores
                )
        return self.outputs(rows)

    def _encode(
        self,
        rows: Array,
        places: list[int],
        batch: Batch,
        given: dict[str, Array | Coded],
        column: str,
    ) -> None:
        """Encodes these places anew, and derives only what they read."""
        encoder, changed = self.model.encoder, Batch(len(rows), given)

        def provide(names: tuple[str, ...]) -> None:
            for name in (name for name in names if name not in given):
                if name in self.derived[column]:
                    provide((step := encoder.derived[name]).columns)
                    given[name] = step.apply(changed).astype(self.model.precision)
                else:
                    given.update(
                        _repeated(Batch(batch.rows, {name: batch.columns[name]}), len(rows))
                    )

        with np.errstate(over="ignore", invalid="ignore"):
            for place in places:
                provide(encoder.inputs[place].columns)
                rows[:, place] = encoder.inputs[place].apply(changed)


def _repeated(batch: Batch, rows: int) -> dict[str, Array | Coded]:
    return (batch if batch.rows == rows else batch.select(np.zeros(rows, int))).columns


class Reasons:
    def __init__(self, model: Scorer, count: int, adverse: object = None) -> None:
        """By default the adverse class is the positive one of two, or the predicted one of more."""
        if count < 1:
            raise InputError(f"--reasons is {count}, but must be a whole number from 1.")
        self._model, self._probe = model, Probe(model)
        self._count = count
        self._adverse = None if adverse is None else Categories(model.classes).find(spell(adverse))
        if adverse is not None and self._adverse is None:
            raise InputError(
                f"--adverse is {adverse!r}, but the model's classes are "
                f"{listed(model.classes) or 'none'}."
            )
        self._has_classes = np.array([bool(target.classes) for target in model.encoder.targets])
        self._typical = self._probe.encode(typical_row(model))
        self._origin = self._probe.outputs(self._typical.rows)
        if model not in _centres:
            _centres[model] = self._find_centres()

    def of(self, batch: Batch) -> tuple[Array, list[tuple[Array, Array]]]:
        """Returns the outputs and, for each label, places in `feature_names` and their effects."""
        parts = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, batch.rows, _ROWS_AT_ONCE))
        found = [self._effects(batch.select(part)) for part in parts]
        outputs, effects = map(np.concatenate, zip(*found, strict=True))
        has_classes = self._has_classes[:, None]
        if self._count < effects.shape[2]:  # A column that spoke for the row is no reason.
            effects = np.where(has_classes & (effects <= 0), 0, effects)
        sizes = np.where(has_classes, effects, abs(effects))
        places = np.argsort(-sizes, axis=2, kind="stable")[:, :, : self._count]
        largest = np.take_along_axis(effects, places, axis=2)
        return outputs, list(zip(places.swapaxes(0, 1), largest.swapaxes(0, 1), strict=True))

    def named(self, batch: Batch) -> list[list[tuple[str, float]]]:
        """Returns each row's reasons for the first label, with their effects."""
        names, (places, effects) = self._model.feature_names, self.of(batch)[1][0]
        rows = zip(places.tolist(), effects.tolist(), strict=True)
        return [[(names[at], x) for at, x in zip(*row, strict=True) if x] for row in rows]

    def _effects(self, batch: Batch) -> tuple[Array, Array]:
        """Returns the outputs, and effects by row, label and column."""
        probe, names, rows = self._probe, self._model.feature_names, np.arange(batch.rows)
        encoded = probe.encode(batch)
        outputs = probe.outputs(encoded.rows)
        explained, signs = self._explained(outputs)

        def picked(parts: list[Array], places: Array | int, chosen: Array) -> Array:
            return np.array(
                [
                    part.take(places * part.shape[1] + output.take(chosen))
                    for part, output in zip(self._scaled(parts), explained, strict=True)
                ]
            )

        own, origin = picked(outputs, rows, rows), picked(self._origin, 0, rows)
        gained, lost = np.zeros((2, len(names), *own.shape))
        for place, name in enumerate(names):
            if len(chosen := self._unusual(encoded, name)):
                where = chosen if len(chosen) < batch.rows else slice(None)
                cells, numbers = self._distinct(encoded, name, chosen)
                alone = probe.outputs_with(self._typical, name, cells)
                gained[place][:, where] = picked(alone, numbers, chosen) - origin[:, where]
                without = probe.outputs_as(encoded, name, self._typical, chosen)
                lost[place][:, where] = own[:, where] - picked(without, rows[: len(chosen)], chosen)
        effects, gaps = (gained + lost) / 2, abs(gained - lost) + _TINY
        effects += gaps * ((own - origin - effects.sum(axis=0)) / gaps.sum(axis=0))
        for label, centres in enumerate(_centres[self._model]):
            effects[:, label] -= centres.take(explained[label], axis=1)
        return np.hstack(outputs), (effects.T * signs[:, None]).astype(np.float32)

    def _explained(self, scores: list[Array]) -> tuple[list[Array], Array]:
        """Returns the output to explain in each row of each label, and the labels' signs."""
        explained, signs = [part.argmax(axis=1) for part in scores], np.ones(len(scores))
        for label, target in enumerate(self._model.encoder.targets):
            if len(target.classes) <= 2:
                explained[label][:] = target.outputs - 1 if target.classes else target.middle
        if self._adverse is not None and scores[0].shape[1] > 1:
            explained[0][:] = self._adverse
        elif self._adverse == 0:  # The one score is the other class's.
            signs[0] = -1
        return explained, signs

    def _scaled(self, parts: list[Array]) -> list[Array]:
        return [*map(_linked, self._model.encoder.targets, parts)]

    def _unusual(self, encoded: Encoded, name: str) -> Array:
        cells, typical = encoded.batch.columns[name], self._typical.batch.columns[name]
        if isinstance(cells, Coded) and isinstance(typical, Coded):
            usual = typical.levels[0]
            return np.flatnonzero(cells.translate((x != usual for x in cells.levels), bool))
        return np.flatnonzero(cells != typical)

    def _distinct(self, encoded: Encoded, name: str, chosen: Array) -> tuple[Array | Coded, Array]:
        """Returns these rows' distinct cells, and which each row has. Plain numbers are rounded."""
        cells = encoded.batch.columns[name]
        if isinstance(cells, Coded):
            codes, numbers = _numbered(cells.codes[chosen])
            return Coded(cells.levels, codes).compact(), numbers
        typical = self._typical.batch.numbers(name)
        # The very value may have an effect, and an exposure must not be rounded to 0.
        if (
            self._probe.derived[name]
            or np.isnan(typical[0])
            or name == self._model.encoder.exposure
        ):
            return np.unique(cells[chosen], return_inverse=True)
        with np.errstate(over="ignore", invalid="ignore"):
            bits = (cells[chosen] - typical).astype(np.float32).view(np.uint32)
            kept, numbers = _numbered((bits + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS)
            return typical + (kept.astype(np.uint32) << _DROPPED_BITS).view(np.float32), numbers

    def _find_centres(self) -> list[Array]:
        """Returns, for each label, what to take from each column's effect on each output."""
        model, known = self._model, self._model.record.get("distributions", {})
        origin = self._scaled(self._origin)
        shape = len(model.features), sum(part.shape[1] for part in origin)
        means, spreads = np.zeros((2, *shape))
        for place, name in enumerate(model.feature_names):
            if found := _examples(known.get(name, {}), self._typical.batch.columns[name]):
                if name == model.encoder.exposure and isinstance(cells := found[0], np.ndarray):
                    cells[cells <= 0] = cells[cells > 0].min() / 2
                alone, rows = self._probe.outputs_with(self._typical, name, found[0]), found[1]
            elif name in known:  # No examples are kept of a text.
                alone = self._probe.outputs_across(self._typical, name, _QUANTILES)
                rows = np.ones(len(_QUANTILES))
            else:
                continue
            gains, shares = np.hstack(self._scaled(alone)) - np.hstack(origin), rows / rows.sum()
            means[place] = shares @ gains
            spreads[place] = (shares @ (gains - means[place]) ** 2) ** 0.5
        centres = [part for _, part in model.by_target(means)]
        if rate := model.record.get("base_rate"):
            base = with_odds(np.array(rate), model.calibration[0]) if model.calibration else rate
            base = _linked(model.encoder.targets[0], np.array(base))
            # The mean of log odds is not the log odds of the mean, so a gap remains to be shared.
            parts = model.by_target(spreads)[0][1] + _TINY
            centres[0] += (base - origin[0][0] - centres[0].sum(0)) * parts / parts.sum(0)
        return centres


def _linked(target: Target, outputs: Array) -> Array:
    """Turns chances into log odds, and amounts under a deviance into their logarithms."""
    if not target.classes:
        return np.log(outputs.clip(_TINY)) if target.power else outputs
    chances = outputs.astype(float, copy=False).clip(_TINY, 1 - _TINY)
    return np.log(chances / (1 - chances))


def _numbered(codes: Array) -> tuple[Array, Array]:
    """Does what `np.unique` does with its inverse, without sorting these small whole numbers."""
    is_used = np.bincount(codes) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[codes]


def _examples(distribution: Json, typical: Array | Coded) -> tuple[Array | Coded, Array] | None:
    """Returns a cell for each bin of a column's training rows, and the bins' rows."""
    counts = np.array(distribution.get("counts", ()))
    if not counts.any():
        return None
    if "levels" in distribution:
        levels = [*distribution["levels"], _UNSEEN]  # An unseen level stands for all the others.
        return Coded(levels, np.arange(len(levels))), counts
    if isinstance(typical, Coded) or "edges" not in distribution:
        return None
    edges = np.array(distribution["edges"], float)
    cells = np.full(len(edges) + 1, typical[0], float)
    if len(edges):
        first, last = np.diff(edges)[[0, -1]] if len(edges) > 1 else (1, 1)
        # Where deciles coincide, values recur, and a bin's rows mostly lie on its lower edge.
        cells = np.append(edges[0] - first, edges)
        if len(edges) == _DECILE_EDGES:
            cells = (
                np.append(edges[0] - 2 * first, edges) + np.append(edges, edges[-1] + 2 * last)
            ) / 2
        cells[np.searchsorted(edges, typical[0], "right")] = typical[0]
    return np.append(cells, np.nan).astype(typical.dtype), counts


def typical_row(model: Scorer) -> Batch:
    """Returns a row of typical values, or of missing cells if the model keeps no statistics."""
    known = model.record.get("distributions", {})
    cells = {}
    for field in model.features:
        kind, name = field.kind, field.name
        cell = kind.typical(known[name]) if name in known else kind.missing
        # No one card is typical, and it would bring its own pairs with other columns along.
        counts = known.get(name, {}).get("counts", ())
        if "levels" in known.get(name, ()) and counts[0] < _TYPICAL_SHARE * sum(counts):
            cell = _UNSEEN
        cells[name] = one_cell(cell, kind.precision(model.precision))
    return Batch(1, cells)
