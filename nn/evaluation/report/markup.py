"""Makes the parts of a page and its charts as elements, so that text cannot become markup."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np

from guagua_py.wire import Array

Content = Element | str | None

_LEFT, _RIGHT, _TOP, _BOTTOM, _HEIGHT = 62, 18, 10, 44, 300
_MOST_POINTS = 400


def tag(name: str, /, *children: Content, **attributes: object) -> Element:
    """Makes an element. "p.note" has the class `note`, and `_` in an attribute's name is `-`."""
    name, *classes = name.split(".")
    given = attributes | ({"class": " ".join(classes)} if classes else {})
    element = Element(name, {key.replace("_", "-"): _legible(str(v)) for key, v in given.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + _legible(child)
        elif child:
            element.text = (element.text or "") + _legible(child)
    return element


def _legible(text: str) -> str:
    """Spells out control characters, since they could hide or reorder the text near them."""
    return "".join(one if one.isprintable() else repr(one)[1:-1] for one in text)


def figure(value: float | None) -> str:
    if value is None or value != value:
        return "n/a"
    if value == 0 or 0.01 <= abs(value) < 10:
        return f"{value:.4f}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def percent(share: float | None) -> str:
    if share is None or share != share:
        return "n/a"
    return f"{share:.{3 if 0 < share < 0.001 else 2 if 0 < share < 0.01 else 1}%}"


def section(anchor: str, title: str, *parts: Content) -> Element:
    return tag("section", tag("h2", title), *parts, id=anchor)


def card(title: str, caption: str, *parts: Content) -> Element:
    return tag("figure", tag("figcaption", tag("h3", title), tag("p", caption)), *parts)


def absent(reason: str) -> Element:
    return tag("p.absent", reason)


def table(titles: Sequence[Content], rows: Iterable[Sequence[Content]], kind: str) -> Element:
    """Makes a table that scrolls. A cell that is already a `td` is used as it is."""

    def cell(content: Content) -> Element:
        if isinstance(content, Element) and content.tag == "td":
            return content
        return tag("td", content)

    head = tag("thead", tag("tr", *(tag("th", title) for title in titles))) if titles else None
    body = tag("tbody", *(tag("tr", *map(cell, row)) for row in rows))
    return tag("div.scroll", tag(f"table.{kind}", head, body))


def folded_table(
    titles: Sequence[Content], rows: Sequence[Sequence[Content]], kind: str, shown: int = 20
) -> Element:
    """Makes a table whose rows past the first `shown` open on a click."""
    rest = rows[shown:]
    more = tag("details", tag("summary", f"{len(rest):,} more"), table(titles, rest, kind))
    return tag("div", table(titles, rows[:shown], kind), more if rest else None)


def bar(share: float, kind: str, hint: str = "") -> Element:
    return tag(f"span.bar.{kind}", style=f"width:{max(0.0, share):.2%}", title=hint)


def legend(entries: Iterable[tuple[str, str]]) -> Element:
    """Makes a legend from names, each with the CSS class that colours it."""
    return tag("ul.legend", *(tag("li", tag(f"i.{kind}"), name) for name, kind in entries))


@dataclass(frozen=True)
class Line:
    name: str
    kind: str
    """Its CSS classes, joined by dots, are a colour and any of `dashed`, `dotted` and `filled`."""
    x: Array
    y: Array


def guide(name: str, x: Sequence[float], y: Sequence[float]) -> Line:
    return Line(name, "guide.dashed", np.array(x, float), np.array(y, float))


class _Axis:
    def __init__(self, values: Array, start: float, end: float) -> None:
        low, high = float(values.min()), float(values.max())
        if high - low <= 1e-9 * abs(high):
            low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
        unit = 10 ** math.floor(math.log10((high - low) / 5))
        step = next(n * unit for n in (1, 2, 5, 10) if (high - low) / (n * unit) <= 6.001)
        first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
        self.ticks = step * np.arange(first, last + 1)
        self._pixels = start, end

    def place(self, values: Array) -> Array:
        return np.interp(values, self.ticks[[0, -1]], self._pixels).round(1)

    def marks(self) -> list[tuple[float, str]]:
        largest = abs(self.ticks).max()
        scales = ((1e15, 1, ""), (1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k"), (0, 1, ""))
        _, unit, suffix = next(scale for scale in scales if largest >= scale[0])
        texts = [f"{tick / unit:g}{suffix}" if tick else "0" for tick in self.ticks]
        return list(zip(self.place(self.ticks).tolist(), texts, strict=True))


class _LogAxis(_Axis):
    def __init__(self, values: Array, start: float, end: float) -> None:
        low, high = np.log10([values.min(), values.max()])
        powers = np.arange(math.floor(low + 1e-6), math.ceil(high - 1e-6) + 1.0)
        ticks = np.outer(10**powers, [1, 3] if len(powers) <= 4 else [1]).ravel()
        first = np.searchsorted(ticks, values.min() * 1.0001, "right") - 1
        self.ticks = ticks[first : np.searchsorted(ticks, values.max() / 1.0001) + 1]
        self._pixels = start, end

    def place(self, values: Array) -> Array:
        return np.interp(np.log(values), np.log(self.ticks[[0, -1]]), self._pixels).round(1)


def chart(
    lines: Sequence[Line], x_title: str, y_title: str, width: int = 440, logarithmic: str = ""
) -> Element:
    """`logarithmic` names those of the axes x and y that are."""
    lines = [line for line in map(_finite, lines) if len(line.x)]
    if all("guide" in line.kind for line in lines):
        return absent("These rows do not define this curve.")
    right, bottom = width - _RIGHT, _HEIGHT - _BOTTOM
    x_axis, y_axis = (_LogAxis if name in logarithmic else _Axis for name in "xy")
    across = x_axis(np.concatenate([line.x for line in lines]), _LEFT, right)
    up = y_axis(np.concatenate([line.y for line in lines]), bottom, _TOP)
    picture = tag(
        "svg.chart",
        tag("text.title", x_title, x=(_LEFT + right) / 2, y=_HEIGHT - 6),
        tag("text.title", y_title, transform=f"translate(13 {(_TOP + bottom) / 2}) rotate(-90)"),
        viewBox=f"0 0 {width} {_HEIGHT}",
        role="img",
        aria_label=f"{y_title} against {x_title}",
    )
    for x, text in across.marks():
        picture.append(tag("path.grid", d=f"M{x} {_TOP}V{bottom}"))
        picture.append(tag("text.across", text, x=x, y=bottom + 17))
    for y, text in up.marks():
        picture.append(tag("path.grid", d=f"M{_LEFT} {y}H{right}"))
        picture.append(tag("text.up", text, x=_LEFT - 7, y=y + 4))
    for line in reversed(lines):  # The first is drawn on top.
        picture.append(_draw(line, across.place(line.x), up.place(line.y), bottom))
    return tag("div", picture, legend((line.name, line.kind) for line in lines))


def _finite(line: Line) -> Line:
    known = np.isfinite(line.x) & np.isfinite(line.y)
    return Line(line.name, line.kind, line.x[known], line.y[known])


def _draw(line: Line, x: Array, y: Array, bottom: int) -> Element:
    if len(x) > _MOST_POINTS:
        # Points are kept evenly along the curve, so that steep parts keep their shape.
        length = np.cumsum(np.hypot(np.diff(x, prepend=x[0]), np.diff(y, prepend=y[0])))
        kept = np.searchsorted(length, np.linspace(0, length[-1], _MOST_POINTS))
        x, y = x[kept], y[kept]
    path = "L".join(f"{left:g} {top:g}" for left, top in zip(x, y, strict=True))
    drawn = tag(f"g.{line.kind}", tag("path.line", tag("title", line.name), d=f"M{path}"))
    if "filled" in line.kind:
        drawn.append(tag("path.area", d=f"M{x[0]:g} {bottom}L{path}V{bottom}Z"))
    if "dotted" in line.kind or len(x) == 1:
        for left, top, *values in zip(x, y, line.x, line.y, strict=False):
            hint = tag("title", "{:.4g}, {:.4g}".format(*values))
            drawn.append(tag("circle", hint, cx=left, cy=top, r=3.2))
    return drawn
