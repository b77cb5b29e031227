"""Format and plot estimates with their method-level and conditional intervals."""

from collections.abc import Callable, Sequence

from omicfreeze.aggregation.metrics import METRICS
from omicfreeze.report.charts.canvas import BLUE, GREY, MUTED_COLOUR, RED, TEXT_COLOUR, Style
from omicfreeze.report.charts.forest import ForestPlot, ForestRow, Mark
from omicfreeze.report.document import Table
from omicfreeze.report.formatting import (
    MISSING,
    format_estimate,
    format_interval,
    format_number,
    format_p_value,
    format_term,
)
from omicfreeze.report.inputs import CohortResults
from omicfreeze.schemas.labels import Labels
from omicfreeze.schemas.results import ContrastRow, MetricRow, ScramblingRow

SCORE_LIMITS = (-1.0, 1.0)
"""R² has no lower bound, so without these one outlying method would compress the rest of the axis."""

BATCH_NOTE = "Where there are batches, scores are within them; an unadjusted score also compares across batches."

VERDICT_STYLES = {
    "favourable": Style(BLUE.colour, "up"),
    "unfavourable": Style(RED.colour, "down"),
    "below_margin": Style(RED.colour, "cross"),
    "indeterminate": Style(TEXT_COLOUR, "square"),
    "context": Style(MUTED_COLOUR, "circle", hollow=True),
    "": GREY,
}


def describe_interval_lines(cohorts: Sequence[CohortResults]) -> str:
    kinds = {cohort.resampling.inference for cohort in cohorts}
    text = "Thin lines are 95% method-level intervals; thick ones are conditional on the predictions."
    if kinds == {"conditional"}:
        text = "Lines are 95% intervals, conditional on the fitted models. A holdout's are not widened."
    elif "conditional" in kinds:
        text += " A holdout has only the conditional one."
    return text + f" {BATCH_NOTE}" * any(cohort.is_within_batches for cohort in cohorts)


def make_mark(row: MetricRow | ContrastRow | ScramblingRow, style: Style) -> Mark:
    return Mark(row.estimate, style, (row.low, row.high), (row.conditional_low, row.conditional_high))


def format_row_estimate(row: MetricRow | ContrastRow | ScramblingRow) -> str:
    if row.estimate is None:
        return format_term(row.status)
    return format_estimate(row.estimate, row.low, row.high, signed=not isinstance(row, MetricRow))


def get_chance_line(cohort: CohortResults) -> tuple[float, str]:
    return cohort.task.chance_score, "chance"


def plot_contrasts(title: str, labelled: Sequence[tuple[str, ContrastRow | None]]) -> str:
    """Plot `labelled` contrasts; a label with None is a heading. Primary ones are highlighted if there are others."""
    contrasts = [row for _, row in labelled if row]
    primary = [row for row in contrasts if row.primary]
    columns: dict[str, Callable[[ContrastRow], str]] = {"Difference (95% interval)": format_row_estimate}
    if any(row.unadjusted is not None for row in contrasts):
        columns["Unadjusted"] = lambda row: format_number(row.unadjusted, signed=True)
    columns["p"] = lambda row: format_p_value(row.p)
    if any(row.q is not None for row in primary):
        columns["q"] = lambda row: format_p_value(row.q) if row.primary else ""
    elif any(row.p_holm != row.p for row in primary):
        columns["Holm p"] = lambda row: format_p_value(row.p_holm) if row.primary else ""
    if primary:
        columns["Verdict"] = lambda row: format_term(row.verdict) if row.primary else ""
    rows = [
        ForestRow(
            label,
            [make_mark(row, VERDICT_STYLES[row.verdict])],
            [cell(row) for cell in columns.values()],
            highlighted=row.primary and len(primary) < len(contrasts),
        )
        if row
        else ForestRow(label)
        for label, row in labelled
    ]
    metrics = " or ".join(dict.fromkeys(METRICS[row.metric].label for row in contrasts))
    label, references = f"Difference in {metrics}", [(0.0, "← worse · better →")]
    plot = ForestPlot(title, label, rows, list(columns), references, included_values=(-0.01, 0.01), limits=(-2, 2))
    return plot.render_svg()


def build_contrast_table(title: str, contrasts: Sequence[ContrastRow], labels: Labels) -> Table:
    return Table(
        title,
        ["Contrast", "Difference", "95% interval", "p", "Conditional interval", "Conditional p", "Conditional verdict"],
        [
            [
                labels.format_contrast(row.a, row.b) + " (primary)" * row.primary + _format_remarks(row),
                format_number(row.estimate, signed=True),
                format_interval(row.low, row.high, signed=True),
                _format_p_values(row.p, row.p_holm, row.q),
                format_interval(row.conditional_low, row.conditional_high, signed=True),
                _format_p_values(row.conditional_p, row.conditional_p_holm, row.conditional_q),
                row.conditional_verdict or MISSING,
            ]
            for row in contrasts
        ],
        "A conditional verdict is about these predictions only. It is discordant when interval and test disagree.",
        collapsed=True,
    )


def _format_remarks(row: ContrastRow) -> str:
    remarks = [row.reason] * bool(row.reason)
    if row.margin is not None:
        remarks.append(f"margin {row.margin:g}, p {format_p_value(row.margin_p)}")
    return f"\n{'; '.join(remarks)}" * bool(remarks)


def _format_p_values(p: float | None, holm: float | None, q: float | None) -> str:
    if q is not None:
        return f"{format_p_value(p)}\nq {format_p_value(q)}"
    return format_p_value(p) + ("" if holm is None else f"\nHolm {format_p_value(holm)}")
