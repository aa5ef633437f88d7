"""Writes the sections that say which columns matter, and which have drifted."""

from collections.abc import Mapping
from itertools import pairwise
from xml.etree.ElementTree import Element

import numpy as np

from guagua_py.wire import Array
from nn.evaluation.drift import MOVED, SHIFTED, Drift, score_shares, stability, stability_index
from nn.evaluation.metrics import error_metric
from nn.evaluation.report.findings import FEWEST_ROWS, Findings
from nn.evaluation.report.markup import (
    Content,
    absent,
    bar,
    card,
    folded_table,
    legend,
    percent,
    table,
    tag,
)
from nn.evaluation.report.performance import COLOURS, METRICS

_MOST_DRIFTS = 300
_DRIFT_TITLES = "Column", "Distribution", "Largest change", "PSI", ""


def importance(models: Mapping[str, Findings], label: int) -> Element:
    own = next(iter(models.values()))
    found, *others = (one.importance for one in models.values() if one.importance)
    rises = [dict(zip(one.columns, one.rises[label], strict=True)) for one in (found, *others)]
    means = [{column: np.nan_to_num(each.mean()) for column, each in r.items()} for r in rises]
    largest = max(abs(mean) for one in means for mean in one.values()) or 1
    style = f"z,.{np.clip(3 - np.floor(np.log10(largest)), 0, 8):.0f}f"
    columns = dict.fromkeys(c for one in means for c in sorted(one, key=one.__getitem__)[::-1])
    rows: list[list[Content]] = []
    for column in columns:
        bars = [bar(m.get(column, 0) / largest, c) for m, c in zip(means, COLOURS, strict=False)]
        texts = [_rise(each[column], style) if column in each else "unused" for each in rises]
        rows.append([column, tag("td.bars", *bars), *texts])
    target = own.scored[label].target
    metric = METRICS[error_metric(target)]
    shuffles = found.rises.shape[2]
    basis = f"the mean and deviation of {shuffles} shuffles" if shuffles > 1 else "one shuffle"
    caption = (
        f"{metric} rises by this much when one column is shuffled: {basis} of {found.rows:,} "
        "rows. Columns that stand in for each other share their credit."
    )
    if len(found.columns) < len(own.table.model.feature_names):
        caption += f" Only the first {len(found.columns):,} columns were measured."
    listing = folded_table(["Column", "", *models], rows, "numbers.ranked")
    key = legend(zip(models, COLOURS, strict=False)) if len(models) > 1 else None
    title = "Permutation importance" + (f": {target.column}" if len(own.scored) > 1 else "")
    return card(title, caption, listing, key)


def _rise(shuffles: Array, style: str) -> Element:
    deviation = tag("small", f" ± {shuffles.std():{style}}") if len(shuffles) > 1 else None
    return tag("span", f"{shuffles.mean():{style}}", deviation)


def drift(own: Findings) -> Element:
    if not own.drifts:
        return absent("This model keeps no training statistics, so drift cannot be measured.")
    drifts = sorted(own.drifts, key=Drift.psi, reverse=True)
    caption = (
        f"This input's {own.rows:,} rows against the training rows. By convention, below "
        f"{MOVED} is stable and from {SHIFTED} is a shift."
    )
    if any(one.stability() == "unclear" for one in drifts):
        caption += " A PSI that chance could give to so few rows is unclear."
    if len(drifts) > _MOST_DRIFTS:
        caption += f" These are the {_MOST_DRIFTS} highest of {len(drifts):,} columns."
    rows = [
        _drift_row(one.column, _bin_names(one), *one.shares(), one.stability())
        for one in drifts[:_MOST_DRIFTS]
    ]
    key = legend([("training", "neutral"), ("this input", "first")])
    return card(
        "Population stability index", caption, folded_table(_DRIFT_TITLES, rows, "drift"), key
    )


def score_drift(own: Findings) -> tuple[Element | None, str]:
    """Returns the card, if the model knows its usual scores, and their stability."""
    model = own.table.model
    if not (usual := model.record.get("scores")):
        return None, "unclear"
    shares = np.array(usual["shares"]), score_shares(usual, own.outcomes)
    level = stability(*shares, own.rows)
    names = [f"[{low:.3g}, {high:.3g})" for low, high in pairwise([0, *usual["edges"], 1])]
    row = _drift_row("score", names, *shares, level)
    caption = (
        "These rows' scores against those of the validation rows in training. Their mean is "
        f"{own.outcomes.unweighted().mean('mean_score'):.2%}."
    )
    return card("Score PSI", caption, table(_DRIFT_TITLES, [row], "drift")), level


def _bin_names(drift: Drift) -> list[str]:
    bins = zip(drift.bin_names, drift.trained, strict=True)
    return ["a rare value" if x in drift.levels and rows < FEWEST_ROWS else x for x, rows in bins]


def _drift_row(
    column: str, bin_names: list[str], trained: Array, seen: Array, level: str
) -> list[Content]:
    tallest, psi = max(trained.max(), seen.max()), stability_index(trained, seen)
    changes = [
        f"{name}: {percent(before)} → {percent(now)}"
        for name, before, now in zip(bin_names, trained, seen, strict=True)
    ]
    bins = tag("div.bins")
    for place in np.flatnonzero(trained + seen):
        pair = (("neutral", trained[place]), ("first", seen[place]))
        posts = (tag(f"i.{kind}", style=f"height:{share / tallest:.0%}") for kind, share in pair)
        bins.append(tag("span", *posts, title=changes[place]))
    badge = tag(f"b.badge.{level}", level)
    return [column, bins, changes[abs(seen - trained).argmax()], f"{psi:.4f}", badge]
