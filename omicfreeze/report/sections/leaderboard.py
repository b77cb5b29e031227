"""The ranking of the methods over cohorts."""

from collections.abc import Iterator, Sequence

from omicfreeze.report.charts.canvas import BLUE
from omicfreeze.report.charts.plots import Series, plot_labelled_points
from omicfreeze.report.charts.ranks import plot_critical_differences
from omicfreeze.report.document import Block, Figure, Panel, Table
from omicfreeze.report.formatting import MISSING, format_count, format_estimate, format_percent, format_seconds
from omicfreeze.report.inputs import ReportInputs, to_records
from omicfreeze.report.sections.conclusions import MIXED_METRIC_RULE, get_metric_label
from omicfreeze.schemas.across_cohorts import MIXED_METRIC, LeaderboardRow

MAX_ROWS = 60
"""Methods on single layers can be as many as the cohorts."""


def build_leaderboard_blocks(inputs: ReportInputs) -> Iterator[Block]:
    rows = to_records(LeaderboardRow, inputs.tables["leaderboard"]) if "leaderboard" in inputs.tables else []
    cohort_count = max((row.cohort_count for row in rows), default=0)
    if cohort_count < 2 or len(rows) < 2:
        return
    complete = [row for row in rows if row.cohort_count == cohort_count]
    yield (
        f"The methods over {format_count(cohort_count, 'cohort')}, without controls and exploratory cohorts. The "
        "ranking is descriptive, and picking its leader afterwards flatters that method. A method without a score in a "
        "cohort ranks last there."
    )
    yield _build_table(inputs, "Methods by mean rank", complete)
    if len(complete) > 1 and (critical_difference := complete[0].critical_difference):
        title, ranks = (
            "Critical differences",
            {inputs.labels.format_method(row.method): row.mean_rank for row in complete},
        )
        caption = "A bar joins methods whose mean ranks Nemenyi's test does not separate at 5%."
        yield Figure(title, caption, [Panel("ranks", plot_critical_differences(title, ranks, critical_difference))])
    yield from _build_cost_figure(inputs, complete)
    partial = [row for row in rows if row.cohort_count < cohort_count]
    yield _build_table(
        inputs, "Methods that only some cohorts run, whose figures cover only those", partial, collapsed=True
    )


def _build_table(inputs: ReportInputs, title: str, rows: Sequence[LeaderboardRow], *, collapsed: bool = False) -> Table:
    notes = [
        "Intervals are 95%, over cohorts. The win rate is the share of comparisons with another method that are won.",
        *(f"Distances are in {get_metric_label(row.metric)}." for row in rows[:1]),
        *(MIXED_METRIC_RULE for row in rows[:1] if row.metric == MIXED_METRIC),
        *[f"leaderboard.csv has all {len(rows):,}."] * (len(rows) > MAX_ROWS),
    ]
    return Table(
        title,
        ["Method", "Cohorts", "No score in", "Mean rank", "Win rate", "Distance from the best", "CPU time a fit"],
        [
            [
                inputs.labels.format_method(row.method),
                f"{row.cohort_count:,}",
                f"{row.failed_count:,}",
                f"{row.mean_rank:.2f}"
                + ("" if row.mean_rank_low is None else f" ({row.mean_rank_low:.1f} to {row.mean_rank_high:.1f})"),
                _format_win_rate(row),
                format_estimate(row.distance, row.distance_low, row.distance_high),
                format_seconds(row.cpu_seconds_per_fit),
            ]
            for row in rows[:MAX_ROWS]
        ],
        " ".join(notes),
        collapsed,
    )


def _format_win_rate(row: LeaderboardRow) -> str:
    if row.win_rate is None or row.win_rate_low is None or row.win_rate_high is None:
        return MISSING if row.win_rate is None else format_percent(row.win_rate)
    return f"{format_percent(row.win_rate)} ({format_percent(row.win_rate_low)} to {format_percent(row.win_rate_high)})"


def _build_cost_figure(inputs: ReportInputs, rows: Sequence[LeaderboardRow]) -> Iterator[Figure]:
    supplied = {name for name, method in inputs.manifest.protocol.methods.items() if method.kind == "predictions"}
    series = [
        Series(inputs.labels.format_method(row.method), BLUE, [(row.cpu_seconds_per_fit, -100 * row.distance)])
        for row in rows
        if row.cpu_seconds_per_fit and row.method not in supplied
    ]
    if len(series) > 1:
        title = "Accuracy against time"
        labels = "CPU seconds a fit (logarithmic)", "Points from the best"
        caption = (
            f"Up and to the left is better. A point is 0.01 in {get_metric_label(rows[0].metric)}. Times leave out the "
            "preparation that all methods share."
        )
        yield Figure(title, caption, [Panel("leaderboard_cost", plot_labelled_points(title, labels, series, -100))])
