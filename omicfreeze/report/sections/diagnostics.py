"""Report the leakage check, failed fits and computational cost."""

from collections.abc import Iterator

from omicfreeze.report import glossary
from omicfreeze.report.charts import plots
from omicfreeze.report.charts.canvas import RED, TEXT_COLOUR, Style
from omicfreeze.report.charts.forest import ForestPlot, ForestRow, Mark
from omicfreeze.report.document import Block, Figure, Link, Panel, Table
from omicfreeze.report.formatting import (
    MISSING,
    format_count,
    format_number,
    format_seconds,
    format_sentence,
    format_term,
)
from omicfreeze.report.inputs import CohortResults, ReportInputs
from omicfreeze.report.sections import intervals
from omicfreeze.report.sections.analyses import list_analyses
from omicfreeze.report.sections.performance import sort_methods
from omicfreeze.schemas.results import AlarmRow, CostSummaryRow, FailureRow, ParameterRow, PermutationRow

NO_ALARM_STYLE, ALARM_STYLE = Style(TEXT_COLOUR, "diamond"), Style(RED.colour, "cross")
MAX_DOTS = 50


def format_alarm_status(cohort: CohortResults) -> str:
    rows = [row for row in cohort.get_rows(AlarmRow) if row.status == "estimated"]
    return "RINGING" if any(row.ringing for row in rows) else "quiet" if rows else "not checked"


def build_leakage_blocks(cohort: CohortResults) -> Iterator[Block]:
    alarms = cohort.get_rows(AlarmRow)
    checked = [row for row in alarms if row.status == "estimated"]
    if checked:
        yield _build_alarm_figure(cohort, checked)
    unchecked = [row for row in alarms if row.status != "estimated" and cohort.scores[row.method].estimate is not None]
    for reason in dict.fromkeys(row.reason for row in unchecked):
        names = cohort.study.format_methods((row.method for row in unchecked if row.reason == reason), 4)
        yield f"Not checked for leakage: {names}. {format_sentence(reason[:1].upper() + reason[1:])}"


def _build_alarm_figure(cohort: CohortResults, alarms: list[AlarmRow]) -> Figure:
    scores: dict[str, dict[int, float]] = {}
    for score in cohort.get_rows(PermutationRow):
        if score.concordance is not None:
            scores.setdefault(score.method, {})[score.permutation] = score.concordance
    rows = []
    for alarm in alarms:
        observed = scores[alarm.method].pop(0, None)
        values = map(format_number, (observed, alarm.concordance, alarm.limit))
        rows.append(
            ForestRow(
                cohort.labels.format_method(alarm.method),
                [Mark(alarm.concordance, ALARM_STYLE if alarm.ringing else NO_ALARM_STYLE)],
                [*values, "RINGING" if alarm.ringing else "quiet"],
                dots=list(scores[alarm.method].values())[:MAX_DOTS],
                tick=alarm.limit,
                highlighted=alarm.ringing,
            )
        )
    title = f"Scores on shuffled outcomes in {cohort.label}"
    columns = ["Real outcome", "Shuffled", "Limit", "Alarm"]
    forest = ForestPlot(title, "Concordance within folds", rows, columns, [(0.5, "chance")])
    outcomes = format_count(max(row.permutations for row in alarms), "shuffled outcome")
    caption = (
        f"The whole pipeline was run again on {outcomes} "
        "(grey dots), which a sound method cannot predict. The alarm rings when their mean (the large mark) passes "
        "the limit (the bar). It catches gross leakage in fitting, not a feature that copies the outcome, and is not "
        "a p-value."
    )
    return Figure(title, caption, [Panel("permutations", forest.render_svg(), cohort.name)])


def build_failure_blocks(inputs: ReportInputs) -> Iterator[Block]:
    rows = inputs.get_rows(FailureRow)
    if inputs.cohorts and not any(row.status == "failed" for row in rows):
        yield "No fit failed."
    yield Table(
        "Analyses that gave no result",
        ["Analysis", "Status", "Unfinished units", "Reason"],
        [
            [Link(item.name, item.section), format_term(run.status), f"{run.unfinished} of {run.units}", run.reason]
            for item in list_analyses(inputs)
            if (run := item.status_row).status != "estimated"
        ],
    )
    by_cause: dict[tuple[str, str, str], list[FailureRow]] = {}
    for row in sorted(rows, key=lambda row: row.status):
        by_cause.setdefault((row.status, row.code, row.reason), []).append(row)
    yield Table(
        "Fits that gave no predictions",
        ["Status", "Methods", "Cohorts", "Fits", "To the real outcome", "Reason"],
        [
            [
                f"{format_term(status)}\n{code}",
                inputs.format_methods(row.method for row in group),
                inputs.format_cohorts((row.cohort for row in group), 10),
                f"{sum(row.fits for row in group):,}",
                f"{sum(row.real_fits for row in group):,}",
                reason,
            ]
            for (status, code, reason), group in by_cause.items()
        ],
        "A method that lacks one fit to the real outcome is not scored on the rest, and its primary contrasts still "
        "count in the adjustment. Not estimable means that the method had nothing to work on, which is no fault.",
    )


def build_cost_blocks(cohort: CohortResults) -> Iterator[Block]:
    costs = {row.method: row for row in cohort.get_rows(CostSummaryRow)}
    parameters = {row.method: f"{row.parameters:,}" for row in cohort.get_rows(ParameterRow) if row.parameters}
    series = [
        plots.Series(
            f"{cohort.labels.format_method(name)}: {format_seconds(seconds)}"
            + (f", {parameters[name]} parameters" if name in parameters else ""),
            glossary.get_method_style(cohort, name),
            [(seconds, score)],
        )
        for name in sort_methods(cohort)
        if name in costs and cohort.methods[name].kind != "predictions"
        if (seconds := costs[name].cpu_seconds_per_fit) and (score := cohort.scores[name].estimate) is not None
    ]
    if len(series) > 1:
        title = f"Cost against performance in {cohort.label}"
        labels = ("CPU seconds a fit (logarithmic)", cohort.metric_label)
        svg = plots.plot_labelled_points(title, labels, series, intervals.SCORE_LIMITS[0])
        caption = "Up and to the left is better. Times leave out the preparation that all methods share."
        yield Figure(title, caption, [Panel("cost", svg, cohort.name)])
    yield Table(
        "Time, memory and parameters",
        ["Method", "Parameters", "Fits", "CPU time", "CPU time a fit", "Wall time", "Peak memory"],
        [
            [
                cohort.labels.format_method(row.method) or "Shared preparation",
                parameters.get(row.method, MISSING),
                f"{row.fits:,}",
                *map(format_seconds, (row.cpu_seconds, row.cpu_seconds_per_fit, row.wall_seconds)),
                f"{row.peak_bytes / 1e6:,.0f} MB",
            ]
            for row in costs.values()
        ],
        "Over the real and the shuffled outcomes. Parameters are the median over folds, and memory is that of a whole "
        "worker. Times and memory are the only results that differ between two runs of one freeze.",
        collapsed=len(series) > 1,
    )
