"""Scale a chart to a journal's column width, and convert it to PDF and PNG."""

import math
from dataclasses import dataclass
from importlib.util import find_spec
from xml.etree import ElementTree

from omicfreeze.errors import make_input_error
from omicfreeze.report.charts.canvas import FONT_SIZE

SINGLE_COLUMN_MM, DOUBLE_COLUMN_MM = 85, 180
MIN_FONT_POINTS, MAX_FONT_POINTS = 7, 9
POINTS_PER_MM = 72 / 25.4
PNG_DPI = 300


@dataclass(frozen=True)
class PrintedChart:
    width_mm: int
    height_mm: float
    font_points: float
    contents: dict[str, bytes]
    """The file in each format, by suffix."""


def require_converter() -> None:
    if not find_spec("vl_convert"):
        message = "PDF and PNG figures need vl-convert-python: install omicfreeze with its `paper` extra."
        raise make_input_error("export.extra", message)


def convert_chart(svg: str) -> PrintedChart:
    """Fit `svg` to one column if its text stays legible there, and otherwise to two. A small chart is centred."""
    import vl_convert

    _, _, width, height = map(float, ElementTree.fromstring(svg).attrib["viewBox"].split())
    is_narrow = FONT_SIZE * SINGLE_COLUMN_MM * POINTS_PER_MM / width >= MIN_FONT_POINTS
    width_mm = SINGLE_COLUMN_MM if is_narrow else DOUBLE_COLUMN_MM
    mm_per_pixel = min(width_mm / width, MAX_FONT_POINTS / FONT_SIZE / POINTS_PER_MM)
    height_mm, page_width = math.ceil(10 * height * mm_per_pixel) / 10, width_mm / mm_per_pixel

    def wrap_chart(scale: float, unit: str) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{scale * width_mm:g}{unit}" '
            f'height="{scale * height_mm:g}{unit}" viewBox="0 0 {page_width:g} {height_mm / mm_per_pixel:g}">'
            '<rect width="100%" height="100%" fill="#fff"/>'
            f'<g transform="translate({(page_width - width) / 2:.2f})">{svg}</g></svg>'
        )

    in_points = wrap_chart(POINTS_PER_MM, "")  # The converter takes a unitless length for a point.
    contents = {
        "svg": wrap_chart(1, "mm").encode(),
        "pdf": vl_convert.svg_to_pdf(in_points),
        "png": vl_convert.svg_to_png(in_points, ppi=PNG_DPI),
    }
    return PrintedChart(width_mm, height_mm, round(FONT_SIZE * mm_per_pixel * POINTS_PER_MM, 1), contents)
