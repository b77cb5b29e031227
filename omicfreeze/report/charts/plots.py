"""Charts with two axes: curves, scatter plots and heat maps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from omicfreeze.report.charts.canvas import (
    BLUE,
    FAINT_COLOUR,
    GRID_COLOUR,
    LINE_HEIGHT,
    MUTED_COLOUR,
    RED,
    TEXT_COLOUR,
    Axis,
    Canvas,
    LogAxis,
    Style,
    estimate_text_width,
    wrap_text,
)
from omicfreeze.report.charts.forest import CHART_WIDTH, MAX_LABEL_WIDTH

type Point = tuple[float, float]
LEFT, TOP = 54, 26
"""The margins of the plotting area."""
SMALL_SIDE, LARGE_SIDE = 220, 330
MAX_MARKERS = 60
"""A scatter plot with more points draws dots instead of markers."""


@dataclass(frozen=True)
class Series:
    label: str
    style: Style
    points: Sequence[Point]


def draw_axes(canvas: Canvas, x_axis: Axis, y_axis: Axis, labels: tuple[str, str]) -> None:
    for x, label in x_axis.compute_ticks():
        canvas.draw_line([(x, y_axis.start + 4), (x, y_axis.end)], GRID_COLOUR)
        canvas.draw_text(x, y_axis.start + 14, label, text_anchor="middle", fill=MUTED_COLOUR)
    for y, label in y_axis.compute_ticks():
        canvas.draw_line([(x_axis.start - 4, y), (x_axis.end, y)], GRID_COLOUR)
        canvas.draw_text(x_axis.start - 7, y, label, text_anchor="end", fill=MUTED_COLOUR)
    canvas.draw_line(
        [(x_axis.start, y_axis.end), (x_axis.start, y_axis.start), (x_axis.end, y_axis.start)], TEXT_COLOUR
    )
    canvas.draw_text((x_axis.start + x_axis.end) / 2, y_axis.start + 32, labels[0], text_anchor="middle")
    canvas.draw_text(-(y_axis.start + y_axis.end) / 2, 8, labels[1], text_anchor="middle", transform="rotate(-90)")


def create_square_canvas(title: str, labels: tuple[str, str], x_axis: Axis, y_axis: Axis) -> Canvas:
    canvas = Canvas(LEFT + SMALL_SIDE + 10)
    canvas.draw_text(LEFT, 11, title, font_weight="bold")
    draw_axes(canvas, x_axis, y_axis, labels)
    return canvas


def render_with_legend(canvas: Canvas, title: str, series: Sequence[Series]) -> str:
    legend = [(entry.label, entry.style) for entry in series]
    return canvas.render_svg(canvas.draw_legend(LEFT - 30, TOP + SMALL_SIDE + 46, legend, with_lines=True) + 4, title)


def plot_curves(
    title: str, labels: tuple[str, str], series: Sequence[Series], guide: Sequence[Point], *, binned: bool
) -> str:
    """Draw a square plot whose axes also cover the grey line `guide`. `binned` draws a marker at every point."""
    points = [*guide, *(point for entry in series for point in entry.points)]
    x_axis = Axis.from_values((x for x, _ in points), LEFT, LEFT + SMALL_SIDE)
    y_axis = Axis.from_values([*(y for _, y in points), *([] if binned else [0, 1])], TOP + SMALL_SIDE, TOP)
    canvas = create_square_canvas(title, labels, x_axis, y_axis)
    if guide:
        canvas.draw_line([(x_axis(x), y_axis(y)) for x, y in guide], FAINT_COLOUR)
    for index, entry in reversed(list(enumerate(series))):
        pixels = [(x_axis(x), y_axis(y)) for x, y in entry.points]
        canvas.draw_line(pixels, entry.style.colour, 1.2 if binned else 1.7, entry.style.dashes)
        middle = len(pixels) * (index + 1) // (len(series) + 1)
        canvas.draw_markers(pixels if binned else pixels[middle : middle + 1], entry.style)
    return render_with_legend(canvas, title, series)


def plot_rates(title: str, labels: tuple[str, str], series: Sequence[Series]) -> str:
    """Draw a square plot of rates from 0 to 1 against sample sizes on a logarithmic axis."""
    x_axis = LogAxis.from_values((math.log10(x) for entry in series for x, _ in entry.points), LEFT, LEFT + SMALL_SIDE)
    y_axis = Axis.from_values([0, 1], TOP + SMALL_SIDE, TOP)
    canvas = create_square_canvas(title, labels, x_axis, y_axis)
    for entry in reversed(series):
        pixels = [(x_axis(math.log10(x)), y_axis(y)) for x, y in entry.points]
        canvas.draw_line(pixels, entry.style.colour, 1.2, entry.style.dashes)
        canvas.draw_markers(pixels, entry.style)
    return render_with_legend(canvas, title, series)


def plot_labelled_points(title: str, labels: tuple[str, str], series: Sequence[Series], floor: float) -> str:
    """Draw one point per series on a logarithmic x axis, with its label at the right. y is clipped at `floor`."""
    series = sorted(series, key=lambda entry: -entry.points[0][1])
    names = [wrap_text(entry.label, 370) for entry in series]
    heights = [len(lines) * LINE_HEIGHT + 6 for lines in names]
    height = max(220, sum(heights))
    canvas = Canvas(CHART_WIDTH)
    logs = [math.log10(entry.points[0][0]) for entry in series]
    x_axis = LogAxis.from_values([min(logs) - 0.2, max(logs) + 0.2], LEFT, CHART_WIDTH - 440)
    y_axis = Axis.from_values((max(entry.points[0][1], floor) for entry in series), 10 + height, 10)
    draw_axes(canvas, x_axis, y_axis, labels)
    slots = [10 + bottom * height / sum(heights) for bottom in accumulate(heights, initial=0)]
    pixels = [(x_axis(log), y_axis(entry.points[0][1])) for log, entry in zip(logs, series, strict=True)]
    for index, (x, y) in enumerate(pixels):
        label_y = (slots[index] + slots[index + 1]) / 2
        canvas.draw_line([(x, y), (x_axis.end + 4, y), (x_axis.end + 44, label_y)], FAINT_COLOUR, 0.8, "2 2")
        canvas.draw_markers([(x_axis.end + 52, label_y)], series[index].style)
        canvas.draw_text_lines(x_axis.end + 63, label_y, names[index])
    for entry, pixel in zip(series, pixels, strict=True):
        canvas.draw_markers([pixel], entry.style)
    return canvas.render_svg(y_axis.start + 44, title)


def plot_heatmap(title: str, cells: Mapping[tuple[str, str], tuple[float, str]], *, titled: bool = False) -> str:
    """Draw `cells`, which map (row, column) to a shade from -1 to 1 and a label. `titled` also draws `title`."""
    rows = {row: wrap_text(row, MAX_LABEL_WIDTH) for row, _ in cells}
    left = 18 + max(estimate_text_width(line) for lines in rows.values() for line in lines)
    width = min(132, max(72, *(estimate_text_width(column) + 10 for _, column in cells)))
    width = max(width, *(estimate_text_width(text) + 8 for _, text in cells.values()))
    columns = {column: wrap_text(column, width - 8) for _, column in cells}
    canvas = Canvas(round(left + width * len(columns)) + 12 * titled)
    heading = wrap_text(title, 0.92 * canvas.width) if titled else []
    canvas.draw_text_lines(6, 4 + len(heading) * LINE_HEIGHT / 2, heading, font_weight="bold")
    y = 8 + 8 * titled + LINE_HEIGHT * (len(heading) + max(map(len, columns.values())))
    for index, lines in enumerate(columns.values()):
        canvas.draw_text_lines(
            left + (index + 0.5) * width, y - 4 - len(lines) * LINE_HEIGHT / 2, lines, text_anchor="middle"
        )
    for row, lines in rows.items():
        height = len(lines) * LINE_HEIGHT + 14
        canvas.draw_text_lines(6, y + height / 2, lines)
        for index, column in enumerate(columns):
            if (row, column) in cells:
                value, text = cells[row, column]
                x, colour = left + index * width, (BLUE if value >= 0 else RED).colour
                shade = 0.04 + 0.56 * min(abs(value), 1)
                canvas.add_element(
                    "rect", x=x + 1, y=y + 1, width=width - 2, height=height - 2, fill=colour, opacity=shade
                )
                canvas.draw_text(x + width / 2, y + height / 2, text, text_anchor="middle")
        y += height
    return canvas.render_svg(y + 4, title)


@dataclass(frozen=True)
class ReferenceLine:
    """A dashed line. `band` is an interval around a horizontal one."""

    label: str
    intercept: float
    slope: float = 0
    band: Sequence[float] = ()


def plot_scatter(
    title: str, labels: tuple[str, str], series: Sequence[Series], lines: Sequence[ReferenceLine], *, equal_axes: bool
) -> str:
    """Draw `series` as points with reference `lines`. With `equal_axes`, both axes have the same range."""
    xs, ys = ([point[axis] for entry in series for point in entry.points] for axis in (0, 1))
    ys += [y for line in lines if not line.slope for y in (line.intercept, *line.band)]
    canvas = Canvas(LEFT + LARGE_SIDE + 14)
    x_axis = Axis.from_values(xs + ys if equal_axes else xs, LEFT, LEFT + LARGE_SIDE)
    y_axis = Axis.from_values(xs + ys if equal_axes else ys, TOP + LARGE_SIDE, TOP)
    canvas.draw_text(LEFT, 11, title, font_weight="bold")
    draw_axes(canvas, x_axis, y_axis, labels)
    for low, high in (line.band for line in lines if line.band):
        top, height = y_axis(high), y_axis(low) - y_axis(high)
        canvas.add_element("rect", x=LEFT, y=top, width=LARGE_SIDE, height=height, fill=FAINT_COLOUR, opacity=0.25)
    for entry in series:
        pixels = [(x_axis(x), y_axis(y)) for x, y in entry.points]
        if len(xs) <= MAX_MARKERS:
            canvas.draw_markers(pixels, entry.style)
        else:
            path, size = "".join(sorted({f"M{x:.0f} {y:.0f}h0" for x, y in pixels})), max(2, 16 / len(xs) ** 0.2)
            canvas.add_element(
                "path", d=path, stroke=entry.style.colour, stroke_width=size, stroke_linecap="round", opacity=0.7
            )
    for line in lines:
        ends: list[Point] = [(x_axis(x), y_axis(line.intercept + line.slope * x)) for x in (x_axis.low, x_axis.high)]
        canvas.draw_line(ends, TEXT_COLOUR, 1, "5 3")
        halo = {"stroke": "#fff", "stroke_width": "3", "paint_order": "stroke"}
        canvas.draw_text(ends[1][0] - 3, ends[1][1] - 9, line.label, text_anchor="end", **halo)
    legend = [(entry.label, entry.style) for entry in series if entry.points]
    return canvas.render_svg(canvas.draw_legend(LEFT - 30, y_axis.start + 46, legend) + 4, title)


def plot_symmetric_matrix(title: str, tiles: Mapping[tuple[int, int], float], blocks: Mapping[str, int]) -> str:
    """Draw `tiles`, which map the end indices of two slices to a shade, and outline `blocks` of the given sizes."""
    ends = sorted({end for pair in tiles for end in pair})
    starts, scale = dict(zip(ends, [0, *ends], strict=False)), LARGE_SIDE / ends[-1]
    canvas = Canvas(LEFT + LARGE_SIDE + 14)
    canvas.draw_text(LEFT, 11, title, font_weight="bold")

    def draw_box(columns: tuple[int, int], rows: tuple[int, int], **style: str | float) -> None:
        (left, right), (top, bottom) = ((round(scale * end) for end in span) for span in (columns, rows))
        canvas.add_element("rect", x=LEFT + left, y=TOP + top, width=right - left, height=bottom - top, **style)

    for (a, b), fraction in tiles.items():
        for x, y in sorted({(a, b), (b, a)}) if fraction >= 0.01 else ():
            draw_box((starts[x], x), (starts[y], y), fill=BLUE.colour, opacity=fraction, shape_rendering="crispEdges")
    draw_box((0, ends[-1]), (0, ends[-1]), fill="none", stroke=FAINT_COLOUR)
    for name, span in zip(blocks, pairwise(accumulate(blocks.values(), initial=0)), strict=True):
        draw_box(span, span, fill="none", stroke=TEXT_COLOUR)
        canvas.draw_text(LEFT - 6, TOP + scale * sum(span) / 2, name, text_anchor="end")
    for index, fraction in enumerate((0, 0.5, 1)):
        x, y = LEFT + 60 * index, TOP + LARGE_SIDE + 12
        canvas.add_element(
            "rect", x=x, y=y, width=14, height=14, fill=BLUE.colour, fill_opacity=fraction, stroke=FAINT_COLOUR
        )
        canvas.draw_text(x + 19, y + 7, f"{fraction:.0%}", fill=MUTED_COLOUR)
    return canvas.render_svg(TOP + LARGE_SIDE + 32, title)
