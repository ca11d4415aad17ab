"""A pair of axes drawn straight into SVG: importing Matplotlib would double a small audit."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from numpy.typing import ArrayLike

BLUE, ORANGE, GREY, INK = "#0b63a5", "#d55e00", "#8a93a1", "#1d2430"
_WIDTH, _HEIGHT, _ROW = 576, 270, 24
_GRID = "#e8ebf0"
_LETTER, _CAPITAL = 7, 9  # about the width of one, in pixels
_MAX_NAME = 36


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Mapping[float, str]

    @classmethod
    def spanning(cls, title: str, values: ArrayLike, *, whole: bool = False) -> "Axis":
        """An axis that holds the values, with round ticks; `whole` keeps them whole numbers."""
        known = np.asarray(values, np.float64).ravel()
        known = known[np.isfinite(known)]
        low, high = (float(known.min()), float(known.max())) if len(known) else (0, 1)
        span = high - low or abs(high) or 1
        power = 10.0 ** math.floor(math.log10(span / 6))
        step = max(next(s * power for s in (1, 2, 5, 10) if 7 * s * power >= span), whole)
        low, high = low - span / 30, high + span / 30
        ticks = (i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1))
        return cls(title, low, high, {tick: f"{tick:z,.10g}" for tick in ticks})

    @classmethod
    def of_shares(cls, title: str, values: ArrayLike) -> "Axis":
        """As `spanning`, with ticks in per cent."""
        axis = cls.spanning(title, values)
        return cls(title, axis.low, axis.high, {at: f"{100 * at:z.6g}%" for at in axis.ticks})

    @classmethod
    def of_rows(cls, names: Sequence[str]) -> "Axis":
        """Names from the top down, at 0, 1, 2..."""
        return cls("", len(names) - 0.4, -0.6, dict(enumerate(map(_short, names))))

    def share(self, values: ArrayLike) -> np.ndarray:
        return (np.asarray(values, np.float64) - self.low) / (self.high - self.low)


class Plot:
    """Marks are given in the axes' units. A point with a NaN is left out."""

    def __init__(self, x: Axis, y: Axis, legend: Sequence[tuple[str, str]] = ()) -> None:
        """`legend` has a name and a colour for each entry."""
        self.x, self.y = x, y
        self.root = Element("svg", xmlns="http://www.w3.org/2000/svg")
        self._add("rect", width="100%", height="100%", fill="white")
        self.top = self._legend(legend)
        self.left = 16 + max(map(_width, y.ticks.values()), default=0) + 20 * bool(y.title)
        self.width = _WIDTH - 24 - self.left
        self.height = _HEIGHT if y.low < y.high else _ROW * len(y.ticks) + 6
        bottom, right = self.top + self.height, self.left + self.width
        size = {"width": _WIDTH, "height": bottom + 46, "viewBox": f"0 0 {_WIDTH} {bottom + 46}"}
        font = {"font-family": "Helvetica, Arial, sans-serif", "font-size": 12, "fill": INK}
        self.root.attrib |= {key: str(value) for key, value in (size | font).items()}
        for tick, name in x.ticks.items():
            self.line([tick, tick], [y.low, y.high], _GRID, 1)
            self._text(name, self._points(tick, y.low)[0, 0], bottom + 17, "middle")
        for tick, name in y.ticks.items():
            self.line([x.low, x.high], [tick, tick], _GRID, 1)
            self._text(name, self.left - 7, self._points(x.low, tick)[0, 1] + 4, "end")
        self._add("path", d=f"M{self.left} {self.top}V{bottom}H{right}", fill="none", stroke=INK)
        self._text(x.title, self.left + self.width / 2, bottom + 38, "middle")
        self._text(y.title, -self.top - self.height / 2, 16, "middle", transform="rotate(-90)")

    def line(
        self, xs: ArrayLike, ys: ArrayLike, colour: str, width: float = 1.6, dash: int = 0
    ) -> None:
        self._shape(
            "polyline",
            xs,
            ys,
            fill="none",
            stroke=colour,
            stroke_width=width,
            stroke_dasharray=dash or "none",
        )

    def curve(self, xs: ArrayLike, ys: ArrayLike, colour: str) -> None:
        """A line with a dot at each point."""
        self.line(xs, ys, colour)
        self.dots(xs, ys, colour, 3)

    def area(self, xs: ArrayLike, ys: ArrayLike, colour: str, opacity: float = 1) -> None:
        self._shape("polygon", xs, ys, fill=colour, fill_opacity=opacity)

    def dots(
        self, xs: ArrayLike, ys: ArrayLike, colour: str, radius: float, opacity: float = 1
    ) -> None:
        group = self._add("g", fill=colour, fill_opacity=opacity)
        for x, y in self._points(xs, ys).tolist():
            SubElement(group, "circle", cx=f"{x:.1f}", cy=f"{y:.1f}", r=str(radius))

    @property
    def svg(self) -> bytes:
        return tostring(self.root, encoding="utf-8")

    def _legend(self, entries: Sequence[tuple[str, str]]) -> int:
        """Draw it along the top, and return where the axes can start."""
        x, y = 16, 18
        for name, colour in entries:
            room = 30 + _width(name := _short(name, 70))
            if x > 16 and x + room > _WIDTH:
                x, y = 16, y + 18
            self._add("rect", x=x, y=y - 10, width=11, height=11, fill=colour)
            self._text(name, x + 16, y, "start")
            x += room
        return y + 12 if entries else 10

    def _points(self, xs: ArrayLike, ys: ArrayLike) -> np.ndarray:
        across, up = self.x.share(xs), self.y.share(ys)
        points = np.c_[self.left + self.width * across, self.top + self.height * (1 - up)]
        return points[np.isfinite(points).all(axis=1)]

    def _shape(self, tag: str, xs: ArrayLike, ys: ArrayLike, **style: object) -> None:
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in self._points(xs, ys).tolist())
        self._add(tag, points=points, **style)

    def _text(self, text: str, x: float, y: float, anchor: str, **more: object) -> None:
        node = self._add("text", x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor, **more)
        node.text = _short(text, 80)

    def _add(self, tag: str, **attributes: object) -> Element:
        spelt = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        return SubElement(self.root, tag, spelt)


def svg_uri(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _width(text: str) -> int:
    return sum(_CAPITAL if letter.isupper() else _LETTER for letter in text)


def _short(name: str, most: int = _MAX_NAME) -> str:
    shown = "".join(c if c.isprintable() else " " for c in name)
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"
