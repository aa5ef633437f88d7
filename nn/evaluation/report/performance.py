"""Shows how well the model, and any that it is compared with, predicts one label."""

from collections.abc import Iterable, Mapping
from xml.etree.ElementTree import Element

import numpy as np

from guagua_py.wire import Json
from nn.evaluation.comparison import result_of
from nn.evaluation.decisions import USUAL_THRESHOLD
from nn.evaluation.report import curves
from nn.evaluation.report.findings import Scored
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

Models = Mapping[str, Scored]
"""The keys are the models' names, and the report's own model is the first."""

COLOURS = "first", "second"
METRICS = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "ks": "KS",
    "accuracy": "Accuracy",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "deviance": "Deviance",
    "pinball": "Pinball loss",
    "rmse": "RMSE",
    "mae": "MAE",
}
_MOST_IN_MATRIX = 30
_CROWDED = 4  # Axes are logarithmic if the highest value is so many times the median.


def performance(models: Models, figures: Json) -> list[Element]:
    """`figures` are those that `evaluate` gives for the first model."""
    own, tiles = next(iter(models.values())), _tiles(models, figures)
    count = len(own.target.classes)
    if not count:
        return [tiles, tag("div.cards", *_regression_charts(models, own))]
    cards = _ranking_charts(models, own)
    if count == 2:
        cards += [_scores(own), _matrix(own, figures.get("threshold", USUAL_THRESHOLD))]
        return [tiles, tag("div.cards", *cards), _gains(models)]
    matrix = [_matrix(own)] if count <= _MOST_IN_MATRIX else []
    return [tiles, tag("div.cards", *cards), _classes(models, own), *matrix]


def _tiles(models: Models, figures: Json) -> Element:
    (_, own), *rivals = models.items()
    paired = figures.get("compare", {})
    differences = paired.get("weighted") or paired.get("figures", {})
    others = [(name, rival.metrics, differences) for name, rival in rivals]
    tiles = tag("div.tiles")
    for key in (key for key in METRICS if key in own.metrics):
        text = figure(own.metrics[key])
        tile = tag("div.tile", tag("span", METRICS[key]), tag("strong", text))
        tile.set("style", f"--digits:{len(text)}")
        for name, theirs, differences in others:
            if theirs.get(key) is not None:
                result = result_of(key, differences[key]) if key in differences else "unclear"
                words = () if result == "unclear" else (tag(f"b.{result}", result), " than ")
                tile.append(tag("small", *words, f"{name}: {figure(theirs[key])}"))
        tiles.append(tile)
    return tiles


def _lines(models: Models, points: Iterable[curves.Curve], style: str = "") -> list[Line]:
    return [
        Line(name, colour + style, *curve)
        for name, colour, curve in zip(models, COLOURS, points, strict=False)
    ]


def _ranking_charts(models: Models, own: Scored) -> list[Element]:
    ranked = [curves.ranking(one) for one in models.values()]
    classes = own.target.classes
    rate = ranked[0].positives.sum() / (ranked[0].positives + ranked[0].negatives).sum()
    chance = guide("chance", (0, 1), (0, 1))
    is_binary = len(classes) == 2
    scope = f"The positive class is {classes[1]}." if is_binary else "Pooled over the classes."
    roc = [*_lines(models, (one.roc() for one in ranked)), chance]
    precision = _lines(models, map(curves.precision_recall, ranked))
    precision.append(guide("chance", (0, 1), (rate, rate)))
    gains = _lines(models, map(curves.gains, ranked))
    gains += [chance, Line("perfect", "guide", np.array([0, rate, 1]), np.array([0, 1, 1]))]
    return [
        card("ROC", scope, chart(roc, "False positive rate", "True positive rate")),
        card("Precision and recall", scope, chart(precision, "Recall", "Precision")),
        card(
            "Gains",
            "What reviewing from the highest score down would catch.",
            chart(gains, "Share reviewed", "Share of the positives caught"),
        ),
        _calibration(models, "Mean score", "Share of positives")
        if is_binary
        else _calibration(models, "Mean score of the predicted class", "Accuracy"),
    ]


def _calibration(models: Models, x_title: str, y_title: str) -> Element:
    first = next(iter(models.values()))
    caption, rare = "Each dot is a tenth of the rows, by score.", curves.rare_class(first)
    lines = _lines(models, (curves.calibration(one, rare) for one in models.values()), ".dotted")
    if rare is not None:
        name = "positives" if rare else "negatives"
        caption = f"Each dot's rows hold a tenth of the {name} that the scores predict."
        x_title, y_title = (x_title, y_title) if rare else ("1 - mean score", "Share of negatives")
    points = np.concatenate([part for line in lines for part in (line.x, line.y)])
    is_log = rare is not None and points.min() > 0 and points.max() > _CROWDED * np.median(points)
    ends = (0 if first.target.classes and not is_log else np.nanmin(points), np.nanmax(points))
    lines.append(guide("perfect", ends, ends))
    picture = chart(lines, x_title, y_title, logarithmic="xy" if is_log else "")
    if "base_rate" in (own := first.metrics):
        caption += (
            f" The mean score is {own['mean_score']:.2%}, and the base rate {own['base_rate']:.2%}."
        )
    return card("Calibration", caption, picture)


def _regression_charts(models: Models, own: Scored) -> list[Element]:
    low, high = np.quantile(curves.residuals(own), [0.005, 0.995])
    spreads = (curves.histogram(curves.residuals(m), m.weights, low, high) for m in models.values())
    within = _lines(models, map(curves.tolerance, models.values()))
    gains = _lines(models, map(curves.value_gains, models.values()))
    return [
        _coverage(own)
        if own.target.quantiles
        else _calibration(models, "Mean prediction", "Mean label"),
        card(
            "Residuals",
            "The outer bins also hold the values beyond them.",
            chart(_lines(models, spreads, ".filled"), "Prediction less label", "Share of rows"),
        ),
        card(
            "Error tolerance",
            "The counterpart of ROC: higher and further left is better.",
            chart(within, "Absolute error", "Share of rows within it"),
        ),
        card(
            "Gains",
            "Rows are taken from the highest prediction down.",
            chart([*gains, guide("chance", (0, 1), (0, 1))], "Share of rows", "Share of the total"),
        ),
    ]


def _coverage(own: Scored) -> Element:
    rows = (
        [str(x["quantile"]), percent(x["below"]), percent(x["coverage"]), figure(x["pinball"])]
        for x in own.metrics["quantiles"]
    )
    caption = (
        "A quantile is right if it lies between the shares of the labels that are below its "
        "prediction, and at or below it. RMSE, MAE and the charts are of the quantile "
        f"{own.target.quantiles[own.target.middle]}."
    )
    titles = ["Quantile", "Below", "At or below", "Pinball loss"]
    return card("Quantiles", caption, table(titles, rows, "numbers"))


def _scores(own: Scored) -> Element:
    lines, rare = [], curves.rare_class(own)
    scores, low, high = own.outputs[:, -1], 0.0, 1.0
    if rare is not None:
        scores = np.log10((scores if rare else 1 - scores).clip(1e-6))
        low, high = min(np.floor(np.quantile(scores, 0.01)), -1), 0
    for place, colour in ((1, "first"), (0, "neutral")):
        if (rows := own.labels == place).any():
            x, y = curves.histogram(scores[rows], own.weights[rows], low, high)
            x = x if rare is None else 10**x
            lines.append(Line(own.target.classes[place], f"{colour}.filled", x, y))
    title, axes = "1 - score" if rare == 0 else "Score", "" if rare is None else "x"
    picture = chart(lines, title, "Share of the class", logarithmic=axes)
    caption = "How each class's rows are scored." + " The first bin holds all below it." * bool(
        axes
    )
    return card("Scores", caption, picture)


def _gains(models: Models) -> Element:
    titles = ["Reviewed"]
    rows: list[list[str]] = []
    for name in models:
        titles += [f"Caught by {name}" if len(models) > 1 else "Caught", "Precision", "Lift"]
    for steps in zip(*(one.metrics["gains"] for one in models.values()), strict=True):
        rows.append([f"{steps[0]['review_rate']:.0%}"])
        for step in steps:
            lift = "n/a" if step["lift"] is None else f"{step['lift']:.2f}"
            rows[-1] += [percent(step["catch_rate"]), percent(step["precision"]), lift]
    caption = "The gains curve at some review rates."
    return card("Review rates", caption, table(titles, rows[:8], "numbers"))


def _classes(models: Models, own: Scored) -> Element:
    matrix = np.array(own.metrics["confusion"], float)
    recalls, precisions = (matrix.diagonal() / matrix.sum(axis) for axis in (1, 0))
    rows = [
        [
            own.target.classes[place],
            f"{np.count_nonzero(own.labels == place):,}",
            percent(recalls[place]),
            percent(precisions[place]),
            *(figure(curves.class_ranking(one, place).auc()) for one in models.values()),
        ]
        for place in np.argsort(recalls, kind="stable").tolist()
    ]
    aucs = [f"AUC of {name}" for name in models] if len(models) > 1 else ["AUC"]
    listing = folded_table(["Class", "Rows", "Recall", "Precision", *aucs], rows, "numbers", 10)
    return card("Classes", "Each against the rest, the lowest recall first.", listing)


def _matrix(own: Scored, threshold: float | None = None) -> Element:
    def cell(count: float, total: float) -> Element:
        share = count / total if total else 0
        text = f"{count:,.0f}" if count >= 10 or count % 1 == 0 else f"{count:.2g}"
        return tag("td.heat", text if count or is_roomy else "", style=f"--share:{share**0.5:.2f}")

    classes = own.target.classes
    is_roomy = len(classes) <= 4
    rows: Iterable[list[Content]] = (
        [name, *(cell(count, sum(row)) for count in row)]
        for name, row in zip(classes, own.metrics["confusion"], strict=True)
    )
    rule = "by the highest score" if threshold is None else f"at a score above {threshold:.4g}"
    kind = "matrix.roomy" if is_roomy else "matrix"
    caption = f"Rows are actual classes; columns are predicted, {rule}."
    return card("Confusion", caption, table(["", *classes], rows, kind))
