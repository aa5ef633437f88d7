"""Columns of free text. The network gets a text's length, and what linear models make of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from guagua_py.codec import array_from_json, array_to_json
from guagua_py.wire import Array, Json
from nn.data.cells import AS_TEXT
from nn.data.columns import Batch, Coded
from nn.data.encode.kinds.base import ColumnKind, EncodingStep, Fitting
from nn.data.encode.kinds.number import Standard
from nn.data.profile.levels import TextSummary
from nn.data.tokens import BUCKETS, FIRST_PIECE, Tokens, in_chunks

MODELS = "ridge", "means"
"""Each of these gives a score for each class."""
SHARE_BINS = 8


def tf_idf(tokens: Tokens, rarities: Array) -> Array:
    """Scales each token's rarity, so that a text's words have length 1, as do its pieces."""
    groups = tokens.halves
    return rarities / np.sqrt(np.bincount(groups, rarities**2))[groups]


def _by_text(cells: Coded, measure: Callable[[Tokens, int], Array]) -> Array:
    """Measures each distinct text once, and returns the rows' results."""
    return np.concatenate([measure(*chunk) for chunk in in_chunks(cells.levels)])[cells.codes]


@dataclass(frozen=True)
class Length(EncodingStep, tag="length"):
    """Gives the number of characters. An empty text is missing."""

    def apply(self, batch: Batch) -> Array:
        cells = batch.coded(self.column)
        return cells.translate((len(text) or np.nan for text in cells.levels), float)


@dataclass(frozen=True)
class TextScores(EncodingStep, tag="text_scores"):
    """Gives a matrix, with each linear model's scores for the words and for the pieces."""

    labels: list[int]
    """The models are of these classes of the first label, or of its value if there are none."""
    buckets: Json
    weights: Json
    """This has a line of the buckets' rarities, then a line of their weights in each model."""

    @staticmethod
    def stored(buckets: Array, weights: Array) -> Json:
        arrays = {"buckets": buckets.astype("<i4"), "weights": weights.astype("<f2")}
        return {name: array_to_json(array) for name, array in arrays.items()}

    @cached_property
    def _tables(self) -> tuple[Array, Array]:
        buckets, places = array_from_json(self.buckets), np.full(BUCKETS, -1, np.int32)
        places[buckets] = np.arange(len(buckets))
        return places, array_from_json(self.weights).astype(float)

    def scores(self, tokens: Tokens, count: int) -> Array:
        places, (rarities, *models) = self._tables[0][tokens.buckets], self._tables[1]
        tokens, places = tokens.select(places >= 0), places[places >= 0]
        values = tf_idf(tokens, rarities[places])
        sums = [np.bincount(tokens.halves, values * model[places], 2 * count) for model in models]
        return np.hstack([one.reshape(count, 2) for one in sums], dtype=float)

    def apply(self, batch: Batch) -> Array:
        return _by_text(batch.coded(self.column), self.scores)

    def apply_one(self, cell: Any, precision: str = "float64") -> Any:
        return self.scores(*next(in_chunks([cell])))[0].astype(precision)


@dataclass(frozen=True)
class Pick(EncodingStep, tag="pick"):
    """Gives one column of a matrix."""

    place: int

    def apply(self, batch: Batch) -> Array:
        return batch.numbers(self.column)[:, self.place]

    def apply_one(self, cell: Any, precision: str = "float64") -> float:
        return float(cell[self.place])


@dataclass(frozen=True)
class CommonShare(EncodingStep, tag="common_share"):
    """Gives a bin by the tenths of a text's words that are common, or the last if it has none."""

    common: list[int]

    def bins(self, tokens: Tokens, count: int) -> Array:
        texts, buckets = tokens.select(tokens.buckets < FIRST_PIECE)
        words = np.bincount(texts, minlength=count)
        common = np.bincount(texts[np.isin(buckets, self.common)], minlength=count)
        return np.where(words, (10 * common // words.clip(1)).clip(max=SHARE_BINS - 1), SHARE_BINS)

    def apply(self, batch: Batch) -> Array:
        return _by_text(batch.coded(self.column), self.bins)


class TextKind(ColumnKind):
    name = "text"
    is_numeric = False
    parse = AS_TEXT
    summary_type = TextSummary

    def parts(self, columns: Sequence[str]) -> dict[str, EncodingStep]:
        return {f"length({name})": Length(name) for name in columns}

    def fit(self, column: str, summary: TextSummary, fitting: Fitting) -> list[EncodingStep]:
        """The models stay blank, and their scores unscaled, until a later pass has fitted them."""
        names = [f"{model}{label}" for label in fitting.text_labels or [0] for model in MODELS]
        blank = TextScores.stored(np.empty(0), np.empty((1 + len(names), 0)))
        names = [f"{name}_{half}" for name in names for half in ("words", "pieces")]
        add, step = fitting.derived.add, TextScores(column, [*fitting.text_labels], **blank)
        scores = add(f"scores({column})", step)
        return [Standard(add(f"{x}({column})", Pick(scores, n))) for n, x in enumerate(names)]

    def distribution(self, summary: TextSummary) -> Json:
        """The common words are filled in later, by the pass that fits the models."""
        counts = [summary.rows - summary.missing, *[0] * (SHARE_BINS - 1), summary.missing]
        return {"common": [], "counts": counts, "length": round(summary.mean_length)}

    def drift_bins(self, column: str, distribution: Json) -> tuple[EncodingStep, list[str]]:
        ends = [*range(0, 10 * SHARE_BINS, 10), 100]
        names = (f"{ends[n]} to {ends[n + 1]} % common words" for n in range(SHARE_BINS))
        return CommonShare(column, distribution["common"]), [*names, "missing"]

    def typical(self, distribution: Json) -> float | str:
        """Returns spaces: without tokens they score as the mean label, but are not missing."""
        return " " * int(distribution["length"])


TEXT = TextKind()
