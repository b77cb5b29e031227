"""Square plots of curves with intervals: decision curves, calibration and Kaplan-Meier curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from omicfreeze.report.charts.canvas import (
    FAINT_COLOUR,
    LINE_HEIGHT,
    MUTED_COLOUR,
    TEXT_COLOUR,
    Axis,
    Canvas,
    Style,
    wrap_text,
)
from omicfreeze.report.charts.plots import (
    LEFT,
    SMALL_SIDE,
    TOP,
    Point,
    Series,
    create_square_canvas,
    draw_axes,
    render_with_legend,
)

SURVIVAL_WIDTH, SURVIVAL_HEIGHT = 420, 170
AT_RISK_COLUMN_COUNT = 5


@dataclass(frozen=True)
class IntervalSeries(Series):
    intervals: Sequence[tuple[float, float, float]]
    """The (x, low, high) of each point that has an interval."""

    def list_bounds(self) -> tuple[list[Point], list[Point]]:
        return [(x, low) for x, low, _ in self.intervals], [(x, high) for x, _, high in self.intervals]


def _to_pixels(points: Sequence[Point], x_axis: Axis, y_axis: Axis) -> list[Point]:
    return [(x_axis(x), y_axis(y)) for x, y in points]


def _draw_band(canvas: Canvas, outline: Sequence[Point], colour: str) -> None:
    canvas.add_element("polygon", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in outline), fill=colour, opacity=0.13)


def plot_decision_curves(title: str, series: Sequence[IntervalSeries], treat_all: Sequence[Point]) -> str:
    """Draw net benefit against threshold. The axes omit large harms, and thresholds at which nobody is treated."""
    highest = max(y for _, y in treat_all)
    last_used = max((x for entry in series for x, y in entry.points if y), default=0)
    last = min((x for x, _ in treat_all if x > max(last_used, 2 * highest)), default=treat_all[-1][0])
    top = max([highest, 0.001, *(high for entry in series for _, _, high in entry.intervals)])
    x_axis, y_axis = Axis(0, last, LEFT, LEFT + SMALL_SIDE), Axis(-top / 4, 1.04 * top, TOP + SMALL_SIDE, TOP)
    canvas = create_square_canvas(title, ("Risk threshold", "Net benefit"), x_axis, y_axis)
    references = [
        Series("treat all", Style(MUTED_COLOUR, "", "2 2.5"), treat_all),
        Series("treat none", Style(TEXT_COLOUR, ""), [(0, 0), (last, 0)]),
    ]
    for entry in series:
        low, high = ([point for point in bound if point[0] <= last] for bound in entry.list_bounds())
        _draw_band(canvas, _to_pixels([*low, *reversed(high)], x_axis, y_axis), entry.style.colour)
    for line in (*references, *reversed(series)):
        points = [point for point in line.points if point[0] <= last]
        for segment in _clip_below(points, y_axis.low):
            canvas.draw_line(_to_pixels(segment, x_axis, y_axis), line.style.colour, 1.5, line.style.dashes)
    return render_with_legend(canvas, title, [*series, *references])


def _clip_below(points: Sequence[Point], floor: float) -> list[list[Point]]:
    """Return the parts of the line through `points` that lie above `floor`."""
    parts = [[point for point in points[:1] if point[1] >= floor]]
    for (x0, y0), (x1, y1) in pairwise(points):
        if (y0 < floor) != (y1 < floor):
            if y0 < floor:
                parts.append([])
            parts[-1].append((x0 + (x1 - x0) * (floor - y0) / (y1 - y0), floor))
        if y1 >= floor:
            parts[-1].append((x1, y1))
    return [part for part in parts if part]


def plot_calibration(title: str, labels: tuple[str, str], series: Sequence[IntervalSeries]) -> str:
    """Draw observed against predicted risks with error bars, on equal axes with their diagonal."""
    values = [value for entry in series for point in (*entry.points, *entry.intervals) for value in point]
    x_axis, y_axis = Axis.from_values(values, LEFT, LEFT + SMALL_SIDE), Axis.from_values(values, TOP + SMALL_SIDE, TOP)
    canvas = create_square_canvas(title, labels, x_axis, y_axis)
    canvas.draw_line([(x_axis.start, y_axis.start), (x_axis.end, y_axis.end)], FAINT_COLOUR)
    for entry in reversed(series):
        for bar in zip(*entry.list_bounds(), strict=True):
            canvas.draw_line(_to_pixels(bar, x_axis, y_axis), entry.style.colour, 0.5)
        pixels = _to_pixels(entry.points, x_axis, y_axis)
        canvas.draw_line(pixels, entry.style.colour, 1.2, entry.style.dashes)
        canvas.draw_markers(pixels, entry.style)
    return render_with_legend(canvas, title, series)


def _to_steps(points: Sequence[Point]) -> list[Point]:
    return [*points[:1], *(corner for (_, y0), (x1, y1) in pairwise(points) for corner in ((x1, y0), (x1, y1)))]


def plot_survival(
    title: str, time_label: str, series: Sequence[IntervalSeries], at_risk: Sequence[Sequence[float]], horizon: float
) -> str:
    """Draw Kaplan-Meier curves, over a table of `at_risk[series][point]`. All series have the same first times."""
    canvas, heading = Canvas(SURVIVAL_WIDTH), wrap_text(title, 0.92 * SURVIVAL_WIDTH)
    top = TOP + (len(heading) - 1) * LINE_HEIGHT
    times = max(([x for x, _ in entry.points] for entry in series), key=len)
    x_axis = Axis.from_values([*times, horizon], LEFT, SURVIVAL_WIDTH - 20)
    y_axis = Axis.from_values([0, 1], top + SURVIVAL_HEIGHT, top)
    canvas.draw_text_lines(6, 4 + len(heading) * LINE_HEIGHT / 2, heading, font_weight="bold")
    draw_axes(canvas, x_axis, y_axis, (time_label, "Share without event"))
    canvas.draw_line([(x_axis(horizon), y_axis.start), (x_axis(horizon), y_axis.end)], MUTED_COLOUR, 1, "4 3")
    y = y_axis.start + 34
    canvas.draw_text(6, y, "At risk", fill=MUTED_COLOUR)
    for entry, counts in zip(series, at_risk, strict=True):
        low, high = map(_to_steps, entry.list_bounds())
        _draw_band(canvas, _to_pixels([*low, *reversed(high)], x_axis, y_axis), entry.style.colour)
        canvas.draw_line(
            _to_pixels(_to_steps(entry.points), x_axis, y_axis), entry.style.colour, 1.7, entry.style.dashes
        )
        y += LINE_HEIGHT + 2
        canvas.draw_markers([(16, y)], entry.style)
        for index in range(0, len(times), max(1, (len(times) - 1) // (AT_RISK_COLUMN_COUNT - 1))):
            count = counts[index] if index < len(counts) else 0
            canvas.draw_text(x_axis(times[index]), y, f"{count:,.0f}", text_anchor="middle")
    legend = [(entry.label, entry.style) for entry in series]
    return canvas.render_svg(canvas.draw_legend(LEFT, y + 12, legend, with_lines=True) + 4, title)
