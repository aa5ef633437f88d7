"""Judges each column alone: its strength, whether it is a key, and whether it looks wrong."""

import re
from collections import Counter
from enum import StrEnum
from itertools import islice

import numpy as np

from guagua_py.wire import Array, Json
from nn.data.columns import Batch, Coded, as_number
from nn.data.encode.encoder import Target
from nn.data.encode.field import Field
from nn.data.encode.kinds import NUMBER
from nn.data.encode.kinds.category import FEW_LEVELS
from nn.data.profile import ColumnSummary
from nn.data.profile.levels import LevelSummary
from nn.evaluation.drift import stability_index
from nn.evaluation.metrics import Ranking, defined

_CODE_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|key|no|nr|number|code|zip|zipcode|postcode|mcc))|.*[a-z](I[dD]|Code)"
)
_AMOUNT_NAME = re.compile(
    r"amount|(?<![a-z])amt|balance|income|salary|price|cost(?!.?cent)|revenue|total", re.IGNORECASE
)
_FEWEST_ROWS, _FEWEST_ROWS_OF_A_CODE = 30, 5
_MOST_ROUND_SHARE = 0.4
# In a small part of a large table, even a card that is used every week seldom recurs.
_LEAST_REPEATS_IN_A_TABLE, _LEAST_REPEATS_IN_A_PART = 0.1, 0.001
_RANGES = 128  # The network tells so many ranges of a number apart.
_PRIOR_ROWS, _LEAST_EVIDENCE = 3, 5  # The latter is in standard errors.
_PERSON = re.compile(
    r"(?i)(first|last|full|sur|given|family|customer|client|(card|account)?.?holder)?[\W_]*name"
)
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff"  # Thai to Burmese, Khmer, kana and Han
_WORD = re.compile(rf"[{_UNSPACED}]|(?<!\w)(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0dff]){{2,}}(?!\w)")
_PHRASE = re.compile(rf"[\s{_UNSPACED}]")
_JUDGED_TEXTS, _FEWEST_WORDS = 2000, 8

_LEAK = 0.98
_MOST_LEVELS = 20
_QUANTILES = np.arange(1, 10) / 10


def is_free_text(name: str, counts: Counter[str]) -> bool:
    """Tells whether a column's values are often new, but are phrases whose words recur."""
    rows = np.fromiter(counts.values(), int)
    if len(counts) < _FEWEST_ROWS or _PERSON.fullmatch(name):
        return False
    texts = [x[:200] for x in islice(counts, 0, None, 1 + len(counts) // _JUDGED_TEXTS)]
    words = [set(_WORD.findall(text.casefold().replace("_", " "))) for text in texts]
    shared = {word for word, n in Counter(w for own in words for w in own).items() if n > 1}
    has_phrases = sum(bool(_PHRASE.search(text)) for text in texts) >= 0.3 * len(texts)
    has_words = sum(not shared.isdisjoint(own) for own in words) >= 0.5 * len(texts)
    # Short values that recur, such as towns, are better known as identifiers.
    is_varied = (rows == 1).sum() >= 0.1 * rows.sum() and sum(map(len, words)) >= 3 * len(texts)
    is_wordy = has_phrases and has_words and len(shared) >= _FEWEST_WORDS
    return is_wordy and (is_key(rows, is_whole=True) or bool(is_varied))


def is_key(counts: Array, is_whole: bool) -> bool:
    """Tells from the rows of each value whether values hardly recur, one placeholder aside."""
    repeats = np.sort(counts)[:-1] - 1
    least = _LEAST_REPEATS_IN_A_TABLE if is_whole else _LEAST_REPEATS_IN_A_PART
    return len(counts) >= _FEWEST_ROWS and bool(repeats.sum() < least * len(counts))


def why_codes(name: str, values: Array, is_text: bool, target: Target, labels: Array) -> str | None:
    """Returns why a column's whole numbers are codes, or None if they seem to be amounts."""
    known = ~np.isnan(values) & ~np.isnan(labels)
    values, labels = values[known], labels[known]
    distinct, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) <= FEW_LEVELS or (distinct % 1).any() or is_key(counts, is_whole=False):
        return None
    if _CODE_NAME.fullmatch(name):
        return "by its name"
    is_round = (values[values != 0] % 10 == 0).mean() > _MOST_ROUND_SHARE
    if _AMOUNT_NAME.search(name) or distinct[1] < 0 or (is_round and not is_text):
        return None
    truth = labels == np.bincount(labels.astype(int)).argmax() if target.classes else labels
    # Neighbouring amounts have like labels, so ranges of several values say as much as they do.
    width = max(4, len(distinct) // _RANGES)
    by_value, by_range = (_evidence(x, truth.astype(float)) for x in (groups, groups // width))
    if is_text and by_range <= max(by_value, _LEAST_EVIDENCE):
        return "since they are stored as text"
    # A few customers who come back, or one usual fee, make amounts say much too.
    recur = len(distinct) > 2 * _RANGES and np.median(counts[groups]) >= _FEWEST_ROWS_OF_A_CODE
    if recur and by_value > max(1.5 * by_range, _LEAST_EVIDENCE):
        return "since each value says much about the label, and ranges of them little"
    return None


def _evidence(groups: Array, labels: Array) -> float:
    """Returns how well the other rows of a row's group predict its label, in standard errors."""
    errors = labels - labels.mean()
    others = np.bincount(groups, errors)[groups] - errors
    guesses = others / (np.bincount(groups)[groups] - 1 + _PRIOR_ROWS)
    return float(guesses @ errors / (np.linalg.norm(guesses) * errors.std() + 1e-12))


class Suspicion(StrEnum):
    """Says why a column may not belong in the model, in words that follow the column's name."""

    CONSTANT = "is constant"
    IDENTIFIER = "looks like an identifier"
    LEAK = "predicts the label almost alone, so it may leak it"


def preview(batch: Batch, fields: list[Field]) -> list[list[object]]:
    """Returns rows as they were parsed. A class that is a number shows as one."""

    def cells(field: Field) -> list[object]:
        column = batch.columns[field.name]
        if not isinstance(column, Coded):
            return [None if value != value else value for value in column.tolist()]
        texts = [column.levels[code] or None for code in column.codes]
        is_label = field.role == "label"
        return [n if is_label and t and (n := as_number(t)) is not None else t for t in texts]

    return [list(row) for row in zip(*map(cells, fields), strict=True)]


def suspicion(
    field: Field, summary: ColumnSummary, values: Array, target: Target, labels: Array
) -> Suspicion | None:
    """Judges a column by its summary, and by the `values` and `labels` of a sample of rows."""
    is_number = field.kind.is_numeric
    if summary.is_constant:
        return Suspicion.CONSTANT
    values, labels = values[~np.isnan(labels)], labels[~np.isnan(labels)]
    if len(values) < 30:
        return None
    distinct, groups = np.unique(values, return_inverse=True)
    if isinstance(summary, LevelSummary):
        if is_key(np.fromiter(summary.values(), int), is_whole=False):
            return Suspicion.IDENTIFIER
    elif field.kind is NUMBER and len(distinct) >= 0.98 * len(values) and not (values % 1).any():
        return Suspicion.IDENTIFIER
    if _explained(values, groups, is_number, target, labels) > _LEAK:
        return Suspicion.LEAK
    return None


def _explained(
    values: Array, groups: Array, is_number: bool, target: Target, labels: Array
) -> float:
    """Returns the share of the label's variance that the column's groups explain in new rows."""
    if is_number and groups.max() >= 32:  # Fine at the ends too, where a rare class would lie.
        ranks = (np.cumsum(counts := np.bincount(groups)) - counts / 2)[groups] / len(groups)
        groups = (ranks * min(len(values) // 5, 2000)).astype(int)
    sizes = np.bincount(groups)[groups]
    truths = [labels == place for place in range(len(target.classes))] or [labels]
    missed = spread = 0.0
    for truth in (one.astype(float) for one in truths[:100]):
        others = (np.bincount(groups, truth)[groups] - truth) / np.maximum(sizes - 1, 1)
        missed += ((truth - np.where(sizes > 1, others, truth.mean())) ** 2).sum()
        spread += ((truth - truth.mean()) ** 2).sum()
    explained = 1 - missed / spread if spread else 0.0
    if is_number and len(target.classes) == 2:  # One threshold may part the classes within a group.
        low, high = (values[labels == side] for side in (0, 1))
        if min(len(low), len(high)) >= 5 and (low.max() < high.min() or high.max() < low.min()):
            return 1.0
    return explained


def strength(column: Array | Coded, labels: Array | None, periods: Array | None) -> Json:
    """`labels` are 0, 1 or NaN, and `periods` count from 0. Without them, a figure is None."""
    bins, figures = bins_of(column, _MOST_LEVELS), dict.fromkeys(("iv", "ks", "psi"), None) | Json()
    is_used = np.bincount(bins) > 0

    def shares(rows: Array) -> Array:
        """Half a row in each bin keeps a rare one's logarithm in bounds."""
        counts = np.bincount(bins[rows], minlength=len(is_used))[is_used] + 0.5
        return counts / counts.sum()

    if labels is not None and (labels == 0).any() and (labels == 1).any():
        negatives, positives = shares(labels == 0), shares(labels == 1)
        figures["iv"] = stability_index(negatives, positives)
        if isinstance(column, Coded):  # Categories have no order but that of their rates.
            column = (positives / negatives)[np.cumsum(is_used)[bins] - 1]
        known = ~np.isnan(column + labels)
        ranking = Ranking.of(column[known], labels[known] == 1, np.ones(known.sum()))
        figures["ks"] = defined(ranking.ks())
    if periods is not None and periods.max() > 0:
        first, *later = (shares(periods == period) for period in range(periods.max() + 1))
        figures["psi"] = max(stability_index(first, one) for one in later)
    return figures


def bins_of(column: Array | Coded, most_levels: int) -> Array:
    """Numbers get tenths and a bin for missing cells. The rarest categories share a bin."""
    if isinstance(column, Coded):
        ranks = np.argsort(np.argsort(-np.bincount(column.codes), kind="stable"))
        return np.minimum(ranks, most_levels)[column.codes]
    present = np.sort(column[~np.isnan(column)])
    edges = np.unique(present[(_QUANTILES * len(present)).astype(int)]) if len(present) else present
    # A common value lies between two edges of its own, so rare ones on either side stay apart.
    sides = np.searchsorted(edges, column, "left") + np.searchsorted(edges, column, "right")
    is_own = np.bincount(sides)[sides] * 20 > len(column)
    sides += (sides % 2 == 1) & ~is_own
    return np.where(np.isnan(column), 2 * len(edges) + 1, sides)
