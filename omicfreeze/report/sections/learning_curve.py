"""Report a cohort's learning curves, and whether each score and each gain still rises with the training size."""

from collections.abc import Iterator, Sequence
from itertools import cycle, groupby

from omicfreeze.report.charts import plots
from omicfreeze.report.charts.canvas import FAINT_COLOUR, SERIES_STYLES, Axis, Style
from omicfreeze.report.document import Block, Figure, Panel, Table
from omicfreeze.report.formatting import format_estimate, format_term
from omicfreeze.report.inputs import CohortResults
from omicfreeze.schemas.learning_curve import LearningCurveRow

REFERENCE_SHARE = 0.5
"""The trend is the change over the last doubling. One fixed comparison needs no adjustment for the other sizes."""


def _format_label(row: LearningCurveRow) -> str:
    return f"{row.a} minus {row.b}" if row.b else row.a


def _apply_labels(cohort: CohortResults, row: LearningCurveRow) -> LearningCurveRow:
    return row.model_copy(update={"a": cohort.labels.format_method(row.a), "b": cohort.labels.format_method(row.b)})


def _format_change(row: LearningCurveRow) -> str:
    return format_estimate(row.change, row.change_low, row.change_high, signed=True)


def describe_trend(row: LearningCurveRow) -> str:
    """Describe the change from `row` to the whole training sets."""
    subject = f"The gain of {row.a} over {row.b}" if row.b else f"The score of {row.a}"
    if row.change_low is None or row.change_high is None:
        return f"{subject} has no estimable trend."
    trend = "still rises" if row.change_low > 0 else "falls" if row.change_high < 0 else "shows no clear change"
    return f"{subject} {trend}: {_format_change(row)}."


def _plot_curves(title: str, label: str, curves: Sequence[tuple[Style, list[LearningCurveRow]]]) -> str:
    """Draw `curves` of estimated rows, with a vertical line for each interval."""
    rows = [row for _, curve in curves for row in curve]
    zero = [0.0] * bool(rows[0].b)
    values = [value for row in rows for value in (row.estimate, row.low, row.high) if value is not None]
    sizes = [0.0, *(1.05 * (row.training_samples or 0) for row in rows)]
    x_axis = Axis.from_values(sizes, plots.LEFT, plots.LEFT + plots.SMALL_SIDE)
    y_axis = Axis.from_values(zero + values, plots.TOP + plots.SMALL_SIDE, plots.TOP)
    canvas, series = plots.create_square_canvas(title, ("Training samples", label), x_axis, y_axis), []
    for y in zero:
        canvas.draw_line([(x_axis.start, y_axis(y)), (x_axis.end, y_axis(y))], FAINT_COLOUR)
    for index, (style, curve) in enumerate(curves):
        offset = 4 * (index - (len(curves) - 1) / 2)  # In pixels, so that the intervals do not overlap.
        pixels = [(x_axis(row.training_samples or 0) + offset, y_axis(row.estimate or 0)) for row in curve]
        for (x, _), row in zip(pixels, curve, strict=True):
            if row.low is not None and row.high is not None:
                canvas.draw_line([(x, y_axis(row.low)), (x, y_axis(row.high))], style.colour)
        canvas.draw_line(pixels, style.colour, 1.2, style.dashes)
        canvas.draw_markers(pixels, style)
        series.append(plots.Series(_format_label(curve[0]), style, pixels))
    return plots.render_with_legend(canvas, title, series)


def build_learning_curve_blocks(cohort: CohortResults) -> Iterator[Block]:
    rows = [_apply_labels(cohort, row) for row in cohort.get_rows(LearningCurveRow)]
    metric, panels = cohort.metric_label, []
    groups = groupby((row for row in rows if row.estimate is not None), _format_label)
    curves = list(zip(cycle(SERIES_STYLES), (list(group) for _, group in groups)))
    for title, label, is_gain in ("Score", metric, False), ("Gain", f"Difference in {metric}", True):
        if selected := [(style, curve) for style, curve in curves if bool(curve[0].b) == is_gain]:
            panels.append(Panel(f"learning_{title.lower()}", _plot_curves(title, label, selected), cohort.name))
    if panels:
        trends = " ".join(describe_trend(row) for row in rows if row.share == REFERENCE_SHARE)
        caption = (
            f"The change in {metric} from half of the training groups to all, with its 95% interval. {trends} The "
            "methods were tuned and fitted again on nested subsets, and scored on the same held-out samples. An "
            "interval that includes zero does not show a plateau, and nothing is extrapolated to larger cohorts."
        )
        yield Figure("Learning curve", caption, panels, square=True)
    yield Table(
        "Scores by training size",
        ["Method", "Groups", "Samples", f"{metric} (95% interval)", "Change to all groups (95% interval)", "Note"],
        [
            [
                _format_label(row),
                f"{row.share:.0%}",
                "" if row.training_samples is None else f"{row.training_samples:,.0f}",
                format_term(row.status)
                if row.estimate is None
                else format_estimate(row.estimate, row.low, row.high, signed=bool(row.b)),
                _format_change(row),
                row.reason,
            ]
            for row in rows
        ],
        collapsed=all(row.status == "estimated" for row in rows),
    )
