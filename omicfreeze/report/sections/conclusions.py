"""The conclusions across cohorts: their sentences for the headline, forest plots and leave-one-out checks."""

from collections.abc import Iterator, Sequence

from omicfreeze.aggregation.metrics import METRICS
from omicfreeze.report.charts.canvas import BLUE, GREY, TEXT_COLOUR, Style
from omicfreeze.report.charts.forest import ForestPlot, ForestRow, Mark
from omicfreeze.report.document import Block, Figure, Panel, Table
from omicfreeze.report.formatting import (
    format_count,
    format_estimate,
    format_interval,
    format_number,
    format_p_value,
    format_percent,
    format_sentence,
    format_term,
)
from omicfreeze.report.inputs import ReportInputs, to_records
from omicfreeze.schemas.across_cohorts import MIXED_METRIC, LeaveOneOutRow, MetaAnalysisRow
from omicfreeze.schemas.results import ContrastRow

MAX_COHORT_ROWS = 40
MIXED_METRIC_RULE = (
    "AUROC and C-index are averaged as they are. Beside them a difference in R² counts half, so that chance and a "
    "perfect score are 0.5 apart in every cohort."
)
VERDICT_TEMPLATES = {
    "favourable": "Yes: {a} predicted better than {b}, on average over {cohorts}.",
    "unfavourable": "No: {a} predicted worse than {b}, on average over {cohorts}.",
    "below_margin": "No: {a} gains too little over {b} to matter, on average over {cohorts}.",
    "indeterminate": "No clear difference between {a} and {b}, on average over {cohorts}.",
    "context": "The mean of {a} minus {b} over {cohorts} is secondary, and has no verdict.",
    "": "No answer: {a} could not be compared with {b} in any cohort.",
}


def get_metric_label(metric: str) -> str:
    return metric if metric == MIXED_METRIC else METRICS[metric].label


def list_conclusions(inputs: ReportInputs) -> list[MetaAnalysisRow]:
    return to_records(MetaAnalysisRow, inputs.tables["meta_analysis"]) if inputs.manifest.conclusions else []


def format_conclusion_sentences(inputs: ReportInputs) -> list[list[str]]:
    """Return the headline's sentences for each primary conclusion: the verdict, then its size and its limits."""
    return [_describe_conclusion(inputs, row) for row in list_conclusions(inputs) if row.primary]


def _list_checks(inputs: ReportInputs, row: MetaAnalysisRow) -> list[LeaveOneOutRow]:
    table = inputs.tables["leave_one_out"]
    return to_records(LeaveOneOutRow, table[table["conclusion"] == row.conclusion])


def _describe_conclusion(inputs: ReportInputs, row: MetaAnalysisRow) -> list[str]:
    a, b = map(inputs.labels.format_method, (row.a, row.b))
    sentences = [VERDICT_TEMPLATES[row.verdict].format(a=a, b=b, cohorts=format_count(row.cohort_count, "cohort"))]
    if row.estimate is None:
        return sentences
    size = f"{format_number(row.estimate, signed=True)} {get_metric_label(row.metric)}"
    name, value = ("p", row.p) if row.p_holm in (None, row.p) else ("adjusted p", row.p_holm)
    name, value = (name, value) if row.q is None else ("q", row.q)
    p = f"{name} = {format_p_value(value)}".replace("= <", "<")
    sentences.append(
        f"The mean difference is {size} (95% interval {format_interval(row.low, row.high, signed=True)}; {p})."
    )
    if row.verdict == "below_margin":
        sentences.append(f"The registered margin of {row.margin:g} is ruled out.")
    if row.prediction_low is None:
        sentences.append("It rests on one outcome of one set of samples, and says nothing about other cohorts.")
    else:
        bounds = format_interval(row.prediction_low, row.prediction_high, signed=True)
        sentences.append(f"In a new cohort, expect a true difference of {bounds}.")
    if row.reason:
        sentences.append(format_sentence(f"There is {row.reason}"))
    if row.verdict in ("favourable", "unfavourable"):
        checks = [check for check in _list_checks(inputs, row) if check.p is not None]
        if count := sum((check.p or 0) >= 0.05 for check in checks):
            sentences.append(f"Leaving out one cohort raises p over 0.05 in {count:,} of {len(checks):,} cases.")
    return sentences


def _describe_method(inputs: ReportInputs, row: MetaAnalysisRow) -> Iterator[str]:
    if inputs.manifest.conclusions[row.conclusion - 1].purpose == "former_primary":
        yield "It was primary under an earlier freeze."
    if row.heterogeneity is not None:
        yield (
            f"The true difference varies between cohorts with a standard deviation of {format_number(row.tau)} "
            f"(I² = {format_percent(row.heterogeneity)})."
        )
    if row.unit_count < row.cohort_count:
        yield "Cohorts with the same outcome on the same samples count once."
    if row.effective_count and row.effective_count < 0.95 * row.unit_count:
        yield f"Cohorts share samples, and are as informative as {row.effective_count:,.1f} independent ones."
    if row.metric == MIXED_METRIC:
        yield MIXED_METRIC_RULE


def build_conclusion_blocks(inputs: ReportInputs) -> Iterator[Block]:
    for row in list_conclusions(inputs):
        checks = _list_checks(inputs, row)
        yield " ".join([*_describe_conclusion(inputs, row), *_describe_method(inputs, row)])
        if row.estimate is not None:
            yield _build_forest_figure(inputs, row, checks)
            yield _build_check_table(inputs, row, [check for check in checks if check.estimate is not None])


def _make_forest_row(label: str, contrast: ContrastRow, check: LeaveOneOutRow) -> ForestRow:
    if check.status != "estimated":
        return ForestRow(label, [Mark(None)], [format_term(check.status), ""])
    value, low, high = (v and check.scale * v for v in (contrast.estimate, contrast.low, contrast.high))
    cells = [format_estimate(value, low, high, signed=True), format_percent(check.weight)]
    return ForestRow(label, [Mark(value, Style(TEXT_COLOUR, "square"), (low, high), (low, high))], cells)


def _build_forest_figure(inputs: ReportInputs, row: MetaAnalysisRow, checks: Sequence[LeaveOneOutRow]) -> Figure:
    contrasts = {each.cohort: each for each in inputs.get_rows(ContrastRow) if (each.a, each.b) == (row.a, row.b)}
    rows = [
        _make_forest_row(inputs.labels.format_cohort(check.cohort), contrasts[check.cohort], check) for check in checks
    ]
    rows.sort(key=lambda each: (each.marks[0].value is None, -round(each.marks[0].value or 0, 9), each.label))
    caption = "Lines are 95% intervals. That of a new cohort is for its true difference, not for its estimate."
    if len(rows) > MAX_COHORT_ROWS:
        rows = [rows[index * (len(rows) - 1) // (MAX_COHORT_ROWS - 1)] for index in range(MAX_COHORT_ROWS)]
        caption += f" {MAX_COHORT_ROWS} of the {len(checks):,} cohorts are drawn, at equal steps of rank."
    interval, prediction = (row.low, row.high), (row.prediction_low, row.prediction_high)
    mean = Mark(row.estimate, Style(BLUE.colour, "diamond"), interval, interval)
    rows.append(
        ForestRow("Mean", [mean], [format_estimate(row.estimate, *interval, signed=True), ""], highlighted=True)
    )
    if row.prediction_low is not None:
        cells = [format_interval(*prediction, signed=True), ""]
        rows.append(ForestRow("A new cohort", [Mark(row.estimate, GREY, prediction, prediction)], cells))
    title, label = (
        f"{inputs.labels.format_contrast(row.a, row.b)} across cohorts",
        f"Difference in {get_metric_label(row.metric)}",
    )
    references = [(0.0, "no difference"), *([(row.margin, "margin")] if row.margin else [])]
    columns = ["Difference (95% interval)", "Weight"]
    plot = ForestPlot(title, label, rows, columns, references, included_values=(-0.01, 0.01), limits=(-1, 1))
    return Figure(title, caption, [Panel(f"conclusion_{row.conclusion}", plot.render_svg())])


def _build_check_table(inputs: ReportInputs, row: MetaAnalysisRow, checks: Sequence[LeaveOneOutRow]) -> Table:
    by_influence = sorted(checks, key=lambda check: -round(abs((check.estimate or 0) - (row.estimate or 0)), 9))
    note = "The most influential cohorts come first. These p-values are unadjusted."
    return Table(
        f"{inputs.labels.format_contrast(row.a, row.b)}, leaving out one cohort",
        ["Without", "Mean difference (95% interval)", "p"],
        [
            [
                inputs.labels.format_cohort(check.cohort),
                format_estimate(check.estimate, check.low, check.high, signed=True),
                format_p_value(check.p),
            ]
            for check in by_influence[:MAX_COHORT_ROWS]
        ],
        note + f" leave_one_out.csv has all {len(checks):,}." * (len(checks) > MAX_COHORT_ROWS),
        collapsed=True,
    )
