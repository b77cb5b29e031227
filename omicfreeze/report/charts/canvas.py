"""An SVG canvas, axes, text wrapping, and styles that differ in shape as well as colour."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self
from xml.etree import ElementTree

TEXT_COLOUR, MUTED_COLOUR, FAINT_COLOUR = "#1b2430", "#566170", "#8f9aa7"
GRID_COLOUR, HIGHLIGHT_COLOUR = "#dde2e8", "#f3f6f9"
FONT_SIZE = 12
LINE_HEIGHT = 14
MAX_LABEL_LENGTH = 120

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_BREAKS = ("(?<= )", "(?<=[_:.-])", "")
"""Line break patterns in order of preference: after a space, after a separator, and anywhere."""
_SHAPES = {
    "circle": "m-4.3 0a4.3 4.3 0 1 0 8.6 0a4.3 4.3 0 1 0-8.6 0z",
    "square": "m-3.8-3.8h7.6v7.6h-7.6z",
    "diamond": "m0-5.3l5.3 5.3l-5.3 5.3l-5.3-5.3z",
    "up": "m0-5.4l5.2 9h-10.4z",
    "down": "m0 5.4l5.2-9h-10.4z",
    "cross": "m-1.6-5h3.2v3.4h3.4v3.2h-3.4v3.4h-3.2v-3.4h-3.4v-3.2h3.4z",
}


@dataclass(frozen=True)
class Style:
    colour: str
    shape: str
    """A key of `_SHAPES`, or empty for a line without markers."""
    dashes: str = "none"
    hollow: bool = False


# Okabe and Ito's colours, which readers with any common colour-vision deficiency can tell apart.
BLUE = Style("#0072b2", "circle")
RED = Style("#d55e00", "square", "7 3")
GREEN = Style("#009e73", "up", "2 2.5")
PURPLE = Style("#cc79a7", "diamond", "9 3 2 3")
ORANGE = Style("#e69f00", "down", "4 4")
BLACK = Style(TEXT_COLOUR, "cross", "12 4")
GREY = Style(MUTED_COLOUR, "diamond", hollow=True)
SERIES_STYLES = (BLUE, RED, GREEN, PURPLE, ORANGE, BLACK)


def estimate_text_width(text: str) -> float:
    """Return an upper estimate of the width of `text` in pixels, since the reader's fonts are unknown."""
    return FONT_SIZE * sum(map(_estimate_character_width, text))


@cache
def _estimate_character_width(character: str) -> float:
    if character in " .,:;()[]|/'fijlrtI":
        return 0.33
    if character in "mwMW@%" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.74 if character.isupper() else 0.58


def wrap_text(text: str, width: float) -> list[str]:
    """Wrap `text` to `width` pixels. A very long text is elided in the middle, since either end may identify it."""
    if len(text) > MAX_LABEL_LENGTH:
        text = f"{text[: MAX_LABEL_LENGTH - 20]}…{text[-19:]}"
    lines = [""]
    for piece in _split_text(text, width, _BREAKS):
        if lines[-1] and estimate_text_width(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]


def _split_text(text: str, width: float, breaks: Sequence[str]) -> list[str]:
    if not breaks or estimate_text_width(text) <= width:
        return [text]
    return [piece for part in re.split(breaks[0], text) for piece in _split_text(part, width, breaks[1:])]


@dataclass(frozen=True)
class Axis:
    """A linear map from the values `low` to `high` onto the pixels `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def from_values(cls, values: Iterable[float], start: float, end: float) -> Self:
        finite = [value for value in values if math.isfinite(value)] or [0.0, 1.0]
        low, high = min(finite), max(finite)
        margin = 0.04 * (high - low) if high - low > 1e-9 * max(abs(high), 1e-3) else 0.1 * abs(high) or 0.1
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> float:
        """Return the pixel coordinate of `value`, clamped to the axis."""
        fraction = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return self.start + fraction * (self.end - self.start)

    def compute_ticks(self) -> list[tuple[float, str]]:
        min_step = (self.high - self.low) / min(6.5, abs(self.end - self.start) / 36)
        unit = 10.0 ** math.floor(math.log10(min_step))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= min_step)
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self(count * step), f"{count * step:g}".replace("-", "\N{MINUS SIGN}")) for count in steps]


class LogAxis(Axis):
    """An axis of base-10 logarithms, whose ticks are labelled with the untransformed values."""

    def compute_ticks(self) -> list[tuple[float, str]]:
        factors = (1, 2, 5) if self.high - self.low < 2.5 else (1,)
        powers = range(math.floor(self.low), math.ceil(self.high) + 1)
        values = [factor * 10.0**power for power in powers for factor in factors]
        return [
            (self(math.log10(value)), f"{value:g}") for value in values if self.low <= math.log10(value) <= self.high
        ]


class Canvas:
    """An SVG document that needs no style sheet, so that it renders the same inline and as a file."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._elements: list[ElementTree.Element] = []

    def add_element(self, tag: str, content: str = "", /, **attributes: str | float) -> None:
        formatted = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 2):g}"
            for name, value in attributes.items()
        }
        element = ElementTree.Element(tag, formatted)
        element.text = _NOT_XML.sub("\ufffd", content)
        self._elements.append(element)

    def draw_text(self, x: float, y: float, content: str, **attributes: str | float) -> None:
        """Draw `content`, vertically centred on `y`."""
        if content:
            self.add_element("text", content, x=x, y=y + 4, **attributes)

    def draw_text_lines(self, x: float, y: float, lines: Sequence[str], **attributes: str | float) -> None:
        """Draw `lines` as a block that is vertically centred on `y`."""
        for index, line in enumerate(lines):
            self.draw_text(x, y + (index - (len(lines) - 1) / 2) * LINE_HEIGHT, line, **attributes)

    def draw_line(
        self, points: Iterable[tuple[float, float]], colour: str, width: float = 1, dashes: str = "none"
    ) -> None:
        path = "".join(f"L{x:.1f} {y:.1f}" for x, y in points).replace("L", "M", 1)
        dashed = {} if dashes == "none" else {"stroke_dasharray": dashes}
        self.add_element("path", d=path, fill="none", stroke=colour, stroke_width=width, **dashed)

    def draw_markers(self, points: Iterable[tuple[float, float]], style: Style) -> None:
        path = "".join(f"M{x:.1f} {y:.1f}{_SHAPES[style.shape]}" for x, y in points)
        fill, outline = ("#fff", style.colour) if style.hollow else (style.colour, "#fff")
        self.add_element("path", d=path, fill=fill, stroke=outline)

    def draw_legend(
        self, left: float, top: float, entries: Iterable[tuple[str, Style]], *, with_lines: bool = False
    ) -> float:
        """Draw `entries` from left to right with wrapping, and return the y coordinate of the legend's bottom edge."""
        x, bottom, key_width = left, top, 36 if with_lines else 16
        for label, style in entries:
            lines = wrap_text(label, self.width - left - key_width - 4)
            width = key_width + max(map(estimate_text_width, lines))
            if x > left and x + width > self.width:
                x, top = left, bottom
            height = len(lines) * LINE_HEIGHT + 4
            y = top + height / 2
            if with_lines:
                self.draw_line([(x, y), (x + key_width - 6, y)], style.colour, 1.7, style.dashes)
            if style.shape:
                self.draw_markers([(x + (key_width - 6) / 2, y)], style)
            self.draw_text_lines(x + key_width, y, lines)
            x, bottom = x + width + 16, max(bottom, top + height)
        return bottom

    def render_svg(self, height: float, title: str) -> str:
        height = math.ceil(height)
        root = ElementTree.Element(
            "svg",
            {
                "xmlns": "http://www.w3.org/2000/svg",
                "viewBox": f"0 0 {self.width} {height}",
                "width": str(self.width),
                "height": str(height),
                "role": "img",
                "font-family": "Helvetica, Arial, sans-serif",
                "font-size": str(FONT_SIZE),
                "fill": TEXT_COLOUR,
            },
        )
        ElementTree.SubElement(root, "title").text = _NOT_XML.sub("\ufffd", title)
        ElementTree.SubElement(root, "rect", width="100%", height="100%", fill="#fff")
        root.extend(self._elements)
        return ElementTree.tostring(root, encoding="unicode")
