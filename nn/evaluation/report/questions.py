"""Writes the sections that a reviewer asks for: decisions, comparisons and segments."""

from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

import numpy as np

from guagua_py.wire import Json
from nn.data.columns import listed
from nn.evaluation.comparison import result_of
from nn.evaluation.decisions import FEWEST_FOR_BEST, RATES
from nn.evaluation.evaluation import Questions
from nn.evaluation.report.findings import FEWEST_ROWS
from nn.evaluation.report.markup import (
    Content,
    Line,
    card,
    chart,
    figure,
    folded_table,
    guide,
    percent,
    table,
    tag,
)
from nn.evaluation.report.performance import METRICS

RATE_TITLES = dict(zip(RATES, ("Flagged", "Negatives flagged", "Positives missed"), strict=True))
_MOST_SEGMENTS = 1000
_RATES = {"base_rate": "Base rate", "mean_score": "Mean score"}


def decisions(asked: Questions, figures: Json) -> Iterator[Element]:
    own = figures.get("weighted", figures)
    rows = (
        [RATE_TITLES[key], f"{one['rows']:,}", percent(one["value"]), interval(one)]
        for key, one in own["rates"].items()
    )
    yield card(
        f"At a score above {figures['threshold']:.4g}",
        "This cut-off costs least." if asked.threshold is None and own["cost"] else "",
        table(["", "Of rows", "Rate", "95 % interval"], rows, "numbers"),
    )
    if asked.cost and (cost := own["cost"]):
        yield tag("div.cards", _curve(cost), _rules(asked.cost, cost))


def interval(rate: Json) -> str:
    return "" if rate["value"] is None else f"{percent(rate['low'])} to {percent(rate['high'])}"


def _rules(names: tuple[str, str], cost: Json) -> Element:
    rules = {
        f"Score above {cost['given']['threshold']:.4g}": cost["given"],
        f"Best cut-off, {cost['threshold']:.4g}": cost,
        "Score times miss above review": cost["expected"],
    }
    rows: list[list[Content]] = [
        [
            name,
            percent(one["flag_rate"]),
            tag(
                "td",
                figure(one["total"]),
                tag("small", f"{figure(one['low'])} to {figure(one['high'])}"),
            ),
        ]
        for name, one in rules.items()
    ]
    caption = (
        f"The cost of a review is {names[0]}, and that of a missed positive is {names[1]}. Each "
        "total is that of the measured rows, with its 95 % interval. The best cut-off is chosen on "
        "these rows, which flatters it."
    )
    nothing = ["Review nothing", percent(0), figure(cost["without"])]
    listing = table(["Rule", "Reviewed", "Cost"], [nothing, *rows], "numbers.rates")
    return card("Cost of each rule", caption, listing)


def _curve(cost: Json) -> Element:
    x, y = (np.array([one[key] for one in cost["curve"]], float) for key in ("flag_rate", "total"))
    # Reviewing most rows can cost so much that the lowest part of the curve would look flat.
    shown = slice(np.flatnonzero(y <= 1.5 * max(y[0], 2 * y.min()))[-1] + 2)
    x, y, ends = x[shown], y[shown], (0, x[shown][-1])
    lines = [
        Line("best", "better", np.array([cost["flag_rate"]], float), np.array([cost["total"]])),
        Line("one cut-off", "first", x, y),
        Line(
            "score times miss",
            "second.dashed",
            np.array(ends),
            np.full(2, cost["expected"]["total"]),
        ),
        guide("review nothing", ends, [cost["without"]] * 2),
    ]
    caption = "The cost of reviewing from the highest score down."
    return card("Cost curve", caption, chart(lines, "Share reviewed", "Total cost"))


def comparison(own: str, found: Json) -> Iterator[Element]:
    other, swaps = found["name"], found.get("swap_set")
    titles = METRICS | ({"catch_rate": f"Caught at {swaps['review_rate']:.1%}"} if swaps else {})
    caption = f"Paired on {found['rows']:,} rows. A difference whose interval holds 0 is unclear."
    if found["entities"]:
        caption += f" The intervals allow for rows that share their {listed(found['entities'])}."
    if found.get("is_reversed"):
        caption += f" {other} gives the positive class lower scores, so its order is reversed."
    differences = found.get("weighted") or found["figures"]
    yield card(f"Against {other}", caption, _differences(own, other, differences, titles))
    if swaps:
        yield _swap_set(own, other, swaps)


def validation(found: Json, has_cut_off: bool) -> Element:
    caption = (
        f"These rows against the {found['rows']:,} that validated the model in training. "
        "A difference whose interval holds 0 is unclear."
    )
    titles = METRICS | ({"accuracy": "Accuracy at 0.5"} if has_cut_off else {})
    listing = _differences("These rows", "Validation", found["differences"], titles)
    return card("Against validation", caption, listing)


def _differences(own: str, other: str, differences: Json, titles: Mapping[str, str]) -> Element:
    rows: list[list[Content]] = []
    for metric, one in differences.items():
        values = [figure(one[key]) for key in ("model", "other", "difference")]
        interval, result = f"{figure(one['low'])} to {figure(one['high'])}", result_of(metric, one)
        rows.append([titles[metric], *values, interval, tag(f"b.badge.{result}", result)])
    return table(["", own, other, "Difference", "95 % interval", ""], rows, "numbers")


def _swap_set(own: str, other: str, swaps: Json) -> Element:
    names = {"both": "Both", "only_model": f"Only {own}", "only_other": f"Only {other}"}
    has_weight = swaps["both"]["caught_weight"] is not None
    rows = [
        [name, f"{swaps[key]['rows']:,}", f"{swaps[key]['caught']:,}"]
        + [figure(swaps[key]["caught_weight"])] * has_weight
        for key, name in names.items()
    ]
    heads = ["Reviewed by", "Rows", "Positives caught"] + ["Their weight"] * has_weight
    caption = (
        f"Each side reviews the {swaps['review_rate']:.1%} of the rows that it scores highest."
    )
    return card("Swap set", caption, table(heads, rows, "numbers"))


def segments(column: str, figures: Json) -> Iterator[Element]:
    every = sorted(figures["groups"].items(), key=lambda item: -item[1]["rows"])
    groups = [(name, one) for name, one in every if one["rows"] >= FEWEST_ROWS or not name]
    left_out = ("average_precision", "accuracy") if "auc" in figures else ()
    titles = {key: title for key, title in (_RATES | METRICS).items() if key not in left_out}
    titles["score_psi"] = "Score PSI"
    keys = [key for key in titles if figures.get(key) is not None]
    rows: list[list[Content]] = []
    for name, group in groups[:_MOST_SEGMENTS]:
        own = group.get("weighted", group)
        cells = ((percent if key in _RATES else figure)(own[key]) for key in keys)
        rows.append([name or "(missing)", f"{group['rows']:,}", *cells])
    caption = f"The {len(every):,} values of {column}, the commonest first."
    if rare := len(every) - len(groups):
        caption += f" The {rare:,} with under {FEWEST_ROWS} rows are left out."
    if len(groups) > _MOST_SEGMENTS:
        caption += f" Only {_MOST_SEGMENTS:,} are shown."
    if "score_psi" in keys:
        caption += (
            " The score PSI is against all validation rows in training. So it is high for any "
            "segment that is small or unlike the whole, and shows drift only if these are periods."
        )
    heads = [column, "Rows", *map(titles.__getitem__, keys)]
    yield card(f"By {column}", caption, folded_table(heads, rows, "numbers.segments"))
    if "rates" in figures:
        yield _rates(column, figures["threshold"], groups[:_MOST_SEGMENTS])


def _rates(column: str, threshold: float, groups: list[tuple[str, Json]]) -> Element:
    heads = [column, *(text for title in RATE_TITLES.values() for text in (title, "Ratio"))]
    rows: list[list[Content]] = []
    for name, group in groups:
        rows.append([name or "(missing)"])
        for one in group.get("weighted", group)["rates"].values():
            ratio = "n/a" if one["ratio"] is None else f"{one['ratio']:.2f}"
            rows[-1] += [tag("td", percent(one["value"]), tag("small", interval(one))), ratio]
    caption = (
        f"Every segment is flagged at a score above {threshold:.4g}. Each rate has its 95 % "
        f"interval, and its ratio to the lowest such rate that rests on {FEWEST_FOR_BEST} rows or "
        "more, unless that is 0."
    )
    listing = folded_table(heads, rows, "numbers.segments.rates")
    return card(f"Errors by {column}", caption, listing)
