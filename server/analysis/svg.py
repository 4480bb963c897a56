"""Small charts as SVG text that can stand alone or sit inside a page. All text is escaped."""

import html
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

GREEN, AMBER, GREY = "#2a7f62", "#d9822b", "#8a949c"
Numbers = Sequence[float] | np.ndarray
# Characters that XML cannot hold at all, even escaped.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def xml_safe(text: str) -> str:
    return _NOT_XML.sub("\N{REPLACEMENT CHARACTER}", text)


def escape(text: str) -> str:
    return html.escape(xml_safe(text))


def shorten(text: str, length: int = 22) -> str:
    return text if len(text) <= length else text[: length - 1] + "\N{HORIZONTAL ELLIPSIS}"


def round_step(span: float, ticks: int = 5) -> float:
    """1, 2 or 5 times a power of ten, giving about so many steps in the span."""
    rough = span / ticks
    power = 10.0 ** math.floor(math.log10(rough))
    return power * next(size for size in (1, 2, 5, 10) if size * power >= rough * 0.999)


def round_ticks(low: float, high: float, whole: bool = False, most: int = 6) -> list[tuple[float, str]]:
    step = max(round_step(high - low, most), 1 if whole else 0)
    steps = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return [(k * step, f"{k * step:,.6g}") for k in steps]


@dataclass
class Chart:
    """A drawing area with ranges `x` and `y`. Text takes the page's colour, so dark pages work too."""

    title: str
    x: tuple[float, float]
    y: tuple[float, float]
    width: int = 560
    height: int = 280
    left: int = 52
    right: int = 18
    top: int = 30
    bottom: int = 44
    parts: list[str] = field(default_factory=list)

    def across(self, x: float) -> float:
        return round(
            self.left + (x - self.x[0]) / (self.x[1] - self.x[0]) * (self.width - self.left - self.right), 1
        )

    def down(self, y: float) -> float:
        return round(
            self.top + (self.y[1] - y) / (self.y[1] - self.y[0]) * (self.height - self.top - self.bottom), 1
        )

    def text(self, across: float, down: float, words: str, anchor: str = "middle", colour: str = "") -> None:
        """Write at a position in pixels."""
        paint = f'fill="{colour}"' if colour else 'fill="currentColor" opacity=".78"'
        self.parts.append(
            f'<text x="{across:g}" y="{down:g}" text-anchor="{anchor}" {paint}>{escape(words)}</text>'
        )

    def x_axis(self, label: str, ticks: Iterable[tuple[float, str]]) -> None:
        self.line(self.x, [self.y[0]] * 2, GREY, 1)
        for x, words in ticks:
            self.text(self.across(x), self.height - self.bottom + 17, words)
        self.text((self.left + self.width - self.right) / 2, self.height - 7, label)

    def y_axis(self, label: str, whole: bool = False) -> None:
        for y, words in round_ticks(*self.y, whole):
            self.line(self.x, [y, y], GREY, 0.3)
            self.text(self.left - 8, self.down(y) + 4, words, "end")
        self.text(8, 15, label, "start")

    def _points(self, xs: Numbers, ys: Numbers) -> str:
        return " ".join(f"{self.across(x):g},{self.down(y):g}" for x, y in zip(xs, ys, strict=True))

    def line(
        self, xs: Numbers, ys: Numbers, colour: str = GREEN, width: float = 2, dashed: bool = False
    ) -> None:
        dashes = ' stroke-dasharray="5 4"' * dashed
        self.parts.append(
            f'<polyline points="{self._points(xs, ys)}" fill="none" stroke="{colour}" '
            f'stroke-width="{width:g}" '
            f'stroke-linejoin="round" stroke-linecap="round"{dashes}/>'
        )

    def join(self, one: Numbers, other: Numbers, colour: str, width: float) -> None:
        self.line([one[0], other[0]], [one[1], other[1]], colour, width)

    def area(
        self, xs: Numbers, ys: Numbers, colour: str = GREEN, opacity: float = 0.15, tip: str = ""
    ) -> None:
        self.parts.append(
            f'<polygon points="{self._points(xs, ys)}" fill="{colour}" '
            f'opacity="{opacity:g}">{_tip(tip)}</polygon>'
        )

    def box(
        self, xs: Numbers, ys: Numbers, colour: str = GREEN, opacity: float = 0.85, tip: str = ""
    ) -> None:
        """A rectangle between two x and two y."""
        self.area([xs[0], xs[1], xs[1], xs[0]], [ys[0], ys[0], ys[1], ys[1]], colour, opacity, tip)

    def dot(
        self, x: float, y: float, radius: float = 4, colour: str = GREEN, tip: str = "", hollow: bool = False
    ) -> None:
        self.parts.append(
            f'<circle cx="{self.across(x):g}" cy="{self.down(y):g}" r="{radius:.3g}" stroke="{colour}" '
            f'fill="{colour}" fill-opacity="{0 if hollow else 0.75}">{_tip(tip)}</circle>'
        )

    def svg(self) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {self.width} {self.height}" role="img" '
            f'aria-label="{escape(self.title)}" font-family="system-ui, sans-serif" font-size="12">'
            f"{''.join(self.parts)}</svg>"
        )


def _tip(words: str) -> str:
    return f"<title>{escape(words)}</title>" if words else ""


def notice(title: str, words: str) -> str:
    """What stands in for a chart that has nothing to show."""
    chart = Chart(title, (0, 1), (0, 1), height=60)
    chart.text(chart.width / 2, 34, words)
    return chart.svg()


def map_chart(title: str, xy: np.ndarray, margin: float, height: int = 380) -> Chart:
    """A chart with equal scales and a scale bar. `margin` is a share of the extent."""
    chart = Chart(title, (0, 1), (0, 1), height=height, left=10, right=10, top=24, bottom=30)
    pixels = np.array([chart.width - chart.left - chart.right, chart.height - chart.top - chart.bottom])
    metres_a_pixel = (np.maximum(np.ptp(xy, axis=0), 10) * (1 + 2 * margin) / pixels).max()
    middle, half = (xy.min(axis=0) + xy.max(axis=0)) / 2, pixels * metres_a_pixel / 2
    chart.x, chart.y = (middle[0] - half[0], middle[0] + half[0]), (middle[1] - half[1], middle[1] + half[1])
    bar_m = round_step(2 * half[0], 8)
    chart.line([chart.x[0], chart.x[0] + bar_m], [chart.y[0] - 18 * metres_a_pixel] * 2, GREY)
    label = f"{bar_m / 1000:g} km" if bar_m >= 1000 else f"{bar_m:g} m"
    chart.text(chart.across(chart.x[0] + bar_m) + 8, chart.height - 8, label, "start")
    chart.text(chart.width - 12, chart.height - 8, "\N{UPWARDS ARROW} north", "end")
    return chart
