"""Summarise the study: its primary contrasts, cohorts and synthetic controls."""

from collections.abc import Iterator

from omicfreeze.aggregation.metrics import METRICS
from omicfreeze.report import glossary
from omicfreeze.report.charts.forest import ForestPlot, ForestRow, Mark
from omicfreeze.report.comparisons import is_layer_selector
from omicfreeze.report.document import Block, Figure, Link, Panel, SortableTable
from omicfreeze.report.formatting import format_interval, format_number, format_p_value, format_term
from omicfreeze.report.inputs import CohortResults, ReportInputs
from omicfreeze.report.sections import intervals
from omicfreeze.report.sections.diagnostics import format_alarm_status
from omicfreeze.report.sections.performance import list_featured_methods, plot_scores, sort_methods
from omicfreeze.report.sections.verdicts import get_conclusion
from omicfreeze.schemas.results import ContrastRow

MAX_HEADER_CONTRASTS = 8
"""With more primary contrasts, their figure follows the overview table."""
MAX_PLOTTED_CONTRASTS = 30
OVERVIEW_COLUMNS = (
    "Cohort",
    "Role",
    "Samples",
    "Metric",
    "Contrast",
    "First method",
    "Second method",
    "Difference",
    "p",
    "Verdict",
    "Leakage alarm",
)


def build_primary_blocks(inputs: ReportInputs) -> Iterator[Block]:
    rows = inputs.primary_contrasts
    if len(rows) == 1:
        yield _build_single_contrast_figure(inputs.cohorts[rows[0].cohort], rows[0])
    elif rows and not _is_overview_first(inputs):
        yield _build_family_figure(inputs)


def _is_overview_first(inputs: ReportInputs) -> bool:
    return len(inputs.primary_contrasts) > MAX_HEADER_CONTRASTS and len(inputs.cohorts) > 1


def _describe_primary_methods(inputs: ReportInputs) -> str:
    methods = (inputs.cohorts[row.cohort].methods[name] for row in inputs.primary_contrasts for name in (row.a, row.b))
    labels = inputs.labels
    definitions = (f"{labels.format_method(each.name)}: {glossary.describe_method(each, labels)}" for each in methods)
    return "; ".join(dict.fromkeys(definitions)) + "."


def _build_family_figure(inputs: ReportInputs) -> Figure:
    contrasts, family_size = inputs.primary_contrasts, len(inputs.primary_contrasts)
    if family_size > MAX_PLOTTED_CONTRASTS:
        contrasts = sorted(contrasts, key=lambda row: 1 if row.p is None else row.p)[:MAX_PLOTTED_CONTRASTS]
    mixed = len({row.metric for row in contrasts}) > 1
    rows: list[tuple[str, ContrastRow | None]] = []
    for a, b in dict.fromkeys((row.a, row.b) for row in contrasts):
        rows.append((inputs.labels.format_contrast(a, b), None))
        for row in contrasts:
            if (row.a, row.b) == (a, b):
                label = inputs.cohorts[row.cohort].label + f", {METRICS[row.metric].label}" * mixed
                label += " (exploratory)" * bool(inputs.cohorts[row.cohort].exploratory_reason)
                rows.append((label, row))
    title = f"The family of {family_size:,} primary contrasts"
    caption = f"Right of zero, the first method predicted better. {_describe_primary_methods(inputs)} "
    caption += intervals.describe_interval_lines([inputs.cohorts[row.cohort] for row in contrasts])
    if len(contrasts) < family_size:
        caption += f" Only the {len(contrasts)} with the smallest p-values are drawn, which overstates their size."
    return Figure(title, caption, [Panel("primary_contrasts", intervals.plot_contrasts(title, rows))])


def _build_single_contrast_figure(cohort: CohortResults, contrast: ContrastRow) -> Figure:
    """Plot `contrast` above its methods' scores. A layer-selecting method is shown with each candidate layer."""
    pair = [contrast.a, contrast.b]
    selectors = [cohort.methods[name].kind for name in pair if is_layer_selector(cohort.methods[name])]
    candidates = [name for name in sort_methods(cohort) if name not in pair and len(cohort.methods[name].layers) == 1]
    names = pair + [name for name in candidates if cohort.methods[name].kind in selectors]
    row = cohort.labels.format_contrast(contrast.a, contrast.b), contrast
    panels = [
        Panel("primary_contrasts", intervals.plot_contrasts("The primary contrast", [row])),
        Panel("primary_scores", plot_scores(cohort, "The scores behind the primary contrast", names)),
    ]
    caveat = " A layer picked in training can trail the one that turns out best." * (names != pair)
    caption = f"{_describe_primary_methods(cohort.study)}{caveat} {intervals.describe_interval_lines([cohort])}"
    return Figure(f"The primary contrast in {cohort.label}, and the scores behind it", caption, panels)


def build_cohort_overview_blocks(inputs: ReportInputs) -> Iterator[Block]:
    if len(inputs.cohorts) < 2:
        return
    yield _build_overview_table(inputs)
    if _is_overview_first(inputs):
        yield _build_family_figure(inputs)
    yield from _build_control_blocks(inputs)


def _build_overview_table(inputs: ReportInputs) -> SortableTable:
    """Tabulate each leading contrast of each cohort, without the columns that are empty throughout."""
    cohorts = inputs.cohorts.values()
    entries = [(cohort, row) for cohort in cohorts for row in cohort.leading_contrasts or (None,)]
    pairs = {inputs.labels.format_contrast(row.a, row.b) for _, row in entries if row}
    rows: list[dict[str, str | Link]] = [
        {
            "Cohort": Link(cohort.label, cohort.section),
            "Role": glossary.describe_role(cohort),
            "Samples": f"{cohort.summary.samples:,}"
            + (f"\n{cohort.spec.expected_samples:,} published" if cohort.spec.expected_samples else ""),
            "Metric": cohort.metric_label + "\nwithin batches" * cohort.is_within_batches,
            **(_format_contrast_cells(cohort, row, has_names=len(pairs) > 1) if row else {}),
            "Leakage alarm": format_alarm_status(cohort),
        }
        for cohort, row in entries
    ]
    columns = [column for column in OVERVIEW_COLUMNS if any(row.get(column) for row in rows)]
    if {row["Role"] for row in rows} == {"Cross-validated"}:
        columns.remove("Role")
    contrast = f"The contrast is {min(pairs)}. " if len(pairs) == 1 else ""
    note = f"{contrast}Select a cohort for its details. Intervals are 95%. Only verdicts allow for the number of tests."
    cells = [[row.get(column, "") for column in columns] for row in rows]
    return SortableTable(f"The study's {len(cohorts):,} cohorts", columns, cells, note)


def _format_contrast_cells(cohort: CohortResults, row: ContrastRow, *, has_names: bool) -> dict[str, str]:
    interval = "" if row.low is None else f"\n{format_interval(row.low, row.high, signed=True)}"
    return {
        "Contrast": "\nminus ".join(map(cohort.labels.format_method, (row.a, row.b))) * has_names,
        "First method": format_number(cohort.scores[row.a].estimate),
        "Second method": format_number(cohort.scores[row.b].estimate),
        "Difference": format_number(row.estimate, signed=True) + interval,
        "p": format_p_value(row.p),
        "Verdict": (format_term(get_conclusion(cohort, row)) or "no result") * row.primary,
    }


def _build_control_blocks(inputs: ReportInputs) -> Iterator[Block]:
    synthetic = [
        cohort for cohort in inputs.cohorts.values() if cohort.spec.synthetic and list_featured_methods(cohort)
    ]
    for metric in dict.fromkeys(cohort.metrics[0] for cohort in synthetic):
        rows = []
        for cohort in (cohort for cohort in synthetic if cohort.metrics[0] == metric):
            scores = {
                name: score for name in sort_methods(cohort) if (score := cohort.scores[name].estimate) is not None
            }
            top_method = max(scores, key=scores.__getitem__)
            best = cohort.summary.best_score
            cells = [inputs.labels.format_method(top_method), format_number(scores[top_method]), format_number(best)]
            rows.append(ForestRow(cohort.label, [Mark(None)], cells, dots=list(scores.values()), tick=best))
        title = f"Synthetic controls beside their best achievable {METRICS[metric].label}"
        columns = ["Highest method", "Its score", "Achievable"]
        references = [intervals.get_chance_line(cohort)]
        forest = ForestPlot(title, METRICS[metric].label, rows, columns, references, limits=intervals.SCORE_LIMITS)
        caption = (
            "Each dot is a method, and the bar is the best score that the cohort's known structure allows. Without "
            "signal, methods should scatter around chance; with it, one can pass the bar only by luck."
        )
        yield Figure(title, caption, [Panel(f"controls_{metric}", forest.render_svg())])
