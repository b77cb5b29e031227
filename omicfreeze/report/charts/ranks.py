"""Demšar's critical-difference diagram."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from omicfreeze.report.charts.canvas import (
    BLUE,
    FAINT_COLOUR,
    LINE_HEIGHT,
    MUTED_COLOUR,
    TEXT_COLOUR,
    Axis,
    Canvas,
    wrap_text,
)
from omicfreeze.report.charts.forest import CHART_WIDTH

LABEL_WIDTH, AXIS_Y, BAR_SPACING = 220, 68, 8


def find_cliques(ranks: Sequence[float], critical_difference: float) -> list[tuple[int, int]]:
    """Return the first and last index of each maximal run of ascending `ranks` within `critical_difference`."""
    cliques: list[tuple[int, int]] = []
    for first, rank in enumerate(ranks):
        last = sum(other - rank < critical_difference for other in ranks) - 1
        if last > first and not (cliques and cliques[-1][1] == last):
            cliques.append((first, last))
    return cliques


def plot_critical_differences(title: str, mean_ranks: Mapping[str, float], critical_difference: float) -> str:
    """Draw the ascending `mean_ranks` on an axis, and join those closer than `critical_difference`."""
    canvas, ranks = Canvas(CHART_WIDTH), list(mean_ranks.values())
    axis = Axis(1, len(ranks), LABEL_WIDTH + 20, CHART_WIDTH - LABEL_WIDTH - 20)
    canvas.draw_text(axis.start, 12, f"Critical difference: {critical_difference:.2f}", fill=MUTED_COLOUR)
    canvas.draw_line([(axis.start, 27), (axis(1 + critical_difference), 27)], MUTED_COLOUR, 2)
    canvas.draw_line([(axis.start, AXIS_Y), (axis.end, AXIS_Y)], TEXT_COLOUR)
    canvas.draw_text(axis.start - 16, AXIS_Y - 15, "Mean rank (1 is best)", text_anchor="end", fill=MUTED_COLOUR)
    for tick in range(1, len(ranks) + 1, 1 + len(ranks) // 18):
        canvas.draw_line([(axis(tick), AXIS_Y - 5), (axis(tick), AXIS_Y)], TEXT_COLOUR)
        canvas.draw_text(axis(tick), AXIS_Y - 15, str(tick), text_anchor="middle", fill=MUTED_COLOUR)
    cliques, entries = find_cliques(ranks, critical_difference), list(mean_ranks.items())
    top = bottom = AXIS_Y + 12 + BAR_SPACING * len(cliques)
    middle = (len(entries) + 1) // 2
    sides = (entries[:middle], axis.start - 10, -4, "end"), (entries[middle:][::-1], axis.end + 10, 4, "start")
    for side, edge, gap, anchor in sides:
        labels = [wrap_text(f"{name} ({rank:.2f})", LABEL_WIDTH) for name, rank in side]
        ends = list(accumulate((LINE_HEIGHT * len(lines) + 6 for lines in labels), initial=top))
        for index, (_, rank) in enumerate(side):
            y = (ends[index] + ends[index + 1]) / 2
            canvas.draw_line([(axis(rank), AXIS_Y), (axis(rank), y), (edge, y)], FAINT_COLOUR)
            canvas.draw_text_lines(edge + gap, y, labels[index], text_anchor=anchor)
        bottom = max(bottom, ends[-1])
    for index, (first, last) in enumerate(cliques):
        y = AXIS_Y + 12 + BAR_SPACING * index
        canvas.draw_line([(axis(ranks[first]) - 3, y), (axis(ranks[last]) + 3, y)], BLUE.colour, 4)
    return canvas.render_svg(bottom + 6, title)
