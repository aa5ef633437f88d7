"""Shows the model's figures for each value of one column."""

from xml.etree.ElementTree import Element

from guagua_py.wire import Json
from nn.evaluation.report.inputs import stability
from nn.evaluation.report.markup import Content, card, figure, folded_table, percent
from nn.evaluation.report.performance import METRICS

_MOST_SEGMENTS = 1000
_FEWEST_ROWS_JUDGED = 200
_RATES = {"base_rate": "Base rate", "mean_score": "Mean score"}


def segments(column: str, figures: Json) -> Element:
    groups = sorted(figures["groups"].items(), key=lambda item: -item[1]["rows"])
    left_out = ("average_precision", "accuracy") if "auc" in figures else ()
    titles = {key: title for key, title in (_RATES | METRICS).items() if key not in left_out}
    keys = [key for key in titles if figures.get(key) is not None]
    has_psi = figures.get("score_psi") is not None
    rows: list[list[Content]] = []
    for name, group in groups[:_MOST_SEGMENTS]:
        own = group.get("weighted", group)
        cells = ((percent if key in _RATES else figure)(own[key]) for key in keys)
        rows.append([name or "(missing)", f"{group['rows']:,}", *cells])
        if has_psi:
            is_judged = group["rows"] >= _FEWEST_ROWS_JUDGED
            rows[-1] += [figure(psi := own["score_psi"]), stability(psi) if is_judged else None]
    caption = f"The {len(groups):,} values of {column}, the commonest first."
    if len(groups) > _MOST_SEGMENTS:
        caption += f" Only {_MOST_SEGMENTS:,} are shown."
    if has_psi:
        caption += (
            " A segment's score PSI is against all validation rows in training, and is not judged "
            f"under {_FEWEST_ROWS_JUDGED} rows."
        )
    heads = [column, "Rows", *map(titles.__getitem__, keys), *(("Score PSI", "") * has_psi)]
    return card(f"By {column}", caption, folded_table(heads, rows, "numbers.segments"))
