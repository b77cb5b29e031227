"""Report predicted classes and absolute risks for the two methods of a cohort's primary contrast."""

from collections.abc import Iterable, Iterator, Sequence

from omicfreeze.report import glossary
from omicfreeze.report.charts import plots, risks
from omicfreeze.report.charts.canvas import BLUE, RED, SERIES_STYLES, Style
from omicfreeze.report.document import Block, Figure, Panel, Table
from omicfreeze.report.formatting import (
    MISSING,
    format_estimate,
    format_interval,
    format_list,
    format_number,
    format_percent,
    format_sentence,
    format_term,
)
from omicfreeze.report.inputs import CohortResults
from omicfreeze.report.sections.performance import list_featured_methods, sort_methods
from omicfreeze.schemas.clinical import (
    ClinicalMetricRow,
    ClinicalRow,
    ConfusionRow,
    DecisionCurveRow,
    EstimateRow,
    HorizonCalibrationRow,
    RiskGroupRow,
)
from omicfreeze.schemas.methods import PLUGIN_KINDS

DRAWN_METHOD_COUNT = 2
MAX_OPEN_TABLE_ROWS = 10
MAX_DRAWN_CLASSES = 8
METRIC_LABELS = {
    "auroc": "AUROC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "f1": "F1",
    "mcc": "MCC",
    "uno_c": "Uno's C",
    "time_dependent_auc": "Time-dependent AUC",
    "brier": "Brier score",
    "integrated_brier": "Integrated Brier",
    "integrated_brier_skill": "Brier skill",
    "observed_expected": "Observed / expected",
}
RISK_GROUP_STYLES = {"lower": BLUE, "higher": RED}
INTERVAL_NOTE = "Intervals are 95%, and conditional on the predictions."
DECISION_CAPTION = "A model helps at the thresholds where its net benefit exceeds that of treating all, and of none."


def build_decision_blocks(cohort: CohortResults) -> Iterator[Block]:
    rows, names = cohort.get_rows(ClinicalMetricRow), list_featured_methods(cohort)[:DRAWN_METHOD_COUNT]
    featured = [row for name in names for row in rows if row.method == name]
    if not featured:
        return
    if all(row.estimate is None for row in featured):
        yield format_sentence(f"Nothing is estimable: {featured[0].reason}")
        return
    title, note = _describe_metrics(cohort, featured)
    is_control = cohort.spec.role == "control"
    yield _build_metric_table(cohort, title, featured, f"{note} {INTERVAL_NOTE}", collapsed=is_control)
    if is_control:
        return
    if featured[0].horizon is not None:
        yield from _build_survival_figures(cohort, names, featured[0].horizon)
    elif len(cohort.summary.classes) <= MAX_DRAWN_CLASSES:
        yield _build_class_figure(cohort, names)
    if others := [name for name in sort_methods(cohort) if name not in names]:
        summaries = [row for name in others for row in rows if row.method == name and not row.label]
        note = f"{INTERVAL_NOTE} Every value is in clinical_metrics.csv."
        yield _build_metric_table(cohort, "The same for the other methods", summaries, note, collapsed=True)


def _get_method_rows[Row: ClinicalRow](cohort: CohortResults, record: type[Row], method: str) -> list[Row]:
    return [row for row in cohort.get_rows(record) if row.method == method]


def _format_time(time: float) -> str:
    return f"{time:,.6g}"


def _describe_metrics(cohort: CohortResults, rows: Sequence[ClinicalMetricRow]) -> tuple[str, str]:
    """Return the title and the note of the table of `rows`."""
    if cohort.task.is_one_vs_rest:
        note = "The predicted class is the most probable one. F1 of all classes is their unweighted mean."
        return "Each class against the rest", f"{note} The confusion matrices are in confusion.csv."
    threshold = format_number(next(row.estimate for row in rows if row.metric == "threshold"))
    if (horizon := rows[0].horizon) is None:
        note = f"A sample is predicted positive above the prevalence of its training set, on average {threshold}."
        return "At the training threshold", f"{note} PPV and NPV hold only at this cohort's prevalence."
    note = (
        "Uno's C and the integrated Brier score cover the time up to the horizon. Brier skill is the share of the "
        "integrated score that a method saves over the training set's Kaplan-Meier curve."
    )
    if plugins := [row.method for row in rows if cohort.methods[row.method].kind in PLUGIN_KINDS]:
        methods = cohort.study.format_methods(plugins)
        note += f" The risks of {methods} are valid only for scores that are log hazard ratios."
    return f"At the horizon, time {_format_time(horizon)}", note


def _format_cell(row: ClinicalMetricRow | None) -> str:
    if row is None or row.estimate is None:
        return format_term(row.status) if row else MISSING
    interval = format_interval(row.conditional_low, row.conditional_high)
    return format_number(row.estimate) + f"\n{interval}" * (interval != MISSING)


def _build_metric_table(
    cohort: CohortResults, title: str, rows: Sequence[ClinicalMetricRow], note: str, *, collapsed: bool = False
) -> Table:
    rows = [row for row in rows if row.metric in METRIC_LABELS]
    if not cohort.spec.trained_on and cohort.spec.split == "group":  # The baseline hazard makes the ratio about 1.
        rows = [row for row in rows if row.metric != "observed_expected"]
    results = {(row.method, row.label, row.metric): row for row in rows}
    metrics = [metric for metric in METRIC_LABELS if any(row.metric == metric for row in rows)]
    has_classes = any(row.label for row in rows)
    cells = [
        [
            glossary.format_method_label(cohort, method) + f"\n{label or 'all classes'}" * has_classes,
            *(_format_cell(results.get((method, label, metric))) for metric in metrics),
        ]
        for method, label in dict.fromkeys((row.method, row.label) for row in rows)
    ]
    notes = [note]
    for reason in dict.fromkeys(row.reason for row in rows if row.reason):
        names = cohort.study.format_methods((row.method for row in rows if row.reason == reason), 3)
        notes.append(f"{names}: {reason}")
    columns = ["Method", *(METRIC_LABELS[metric] for metric in metrics)]
    return Table(title, columns, cells, "\n".join(notes), collapsed or len(cells) > MAX_OPEN_TABLE_ROWS)


def _make_series(label: str, style: Style, points: Iterable[tuple[float, EstimateRow]]) -> risks.IntervalSeries:
    points = list(points)
    intervals = [
        (x, row.conditional_low, row.conditional_high)
        for x, row in points
        if row.conditional_low is not None and row.conditional_high is not None
    ]
    return risks.IntervalSeries(label, style, [(x, row.estimate) for x, row in points], intervals)


def _build_decision_panel(cohort: CohortResults, names: Sequence[str]) -> Panel:
    curves = {name: _get_method_rows(cohort, DecisionCurveRow, name) for name in names}
    series = [
        _make_series(glossary.format_method_label(cohort, name), style, ((row.threshold, row) for row in rows))
        for (name, rows), style in zip(curves.items(), SERIES_STYLES, strict=False)
    ]
    treat_all = [(row.threshold, row.treat_all) for row in curves[names[0]]]
    return Panel("decision_curves", risks.plot_decision_curves("Decision curves", series, treat_all), cohort.name)


def _build_class_figure(cohort: CohortResults, names: Sequence[str]) -> Figure:
    panels, classes = [], cohort.summary.classes
    for index, name in enumerate(names, 1):
        cells = {(observed, predicted): (0.0, "0") for observed in classes for predicted in classes}
        for row in _get_method_rows(cohort, ConfusionRow, name):
            shade = row.share if row.observed == row.predicted else -row.share
            cells[row.observed, row.predicted] = shade, f"{round(row.samples, 1):,g} ({format_percent(row.share)})"
        svg = plots.plot_heatmap(glossary.format_method_label(cohort, name), cells, titled=True)
        panels.append(Panel(f"confusion_{index}", svg, cohort.name))
    caption = "Rows are observed classes, and columns predicted ones. Counts are means over repeats."
    if cohort.task.is_one_vs_rest:
        return Figure(f"Confusion matrices in {cohort.label}", caption, panels, square=True)
    title = f"Decision curves and confusion matrices in {cohort.label}"
    return Figure(title, f"{DECISION_CAPTION} {caption}", [_build_decision_panel(cohort, names), *panels], square=True)


def _build_survival_figures(cohort: CohortResults, names: Sequence[str], horizon: float) -> Iterator[Figure]:
    series = [
        _make_series(
            glossary.format_method_label(cohort, name),
            style,
            ((row.predicted, row) for row in _get_method_rows(cohort, HorizonCalibrationRow, name)),
        )
        for name, style in zip(names, SERIES_STYLES, strict=False)
    ]
    svg = risks.plot_calibration("Calibration", ("Predicted risk", "Observed risk (Kaplan-Meier)"), series)
    panels = [Panel("horizon_calibration", svg, cohort.name), _build_decision_panel(cohort, names)]
    caption = f"Calibrated risks follow the grey line. {DECISION_CAPTION} {INTERVAL_NOTE}"
    yield Figure(f"Risk of an event by time {_format_time(horizon)} in {cohort.label}", caption, panels, square=True)

    panels = [_build_risk_group_panel(cohort, name, index, horizon) for index, name in enumerate(names, 1)]
    differences = [
        f"{format_estimate(row.estimate, row.conditional_low, row.conditional_high)} for "
        f"{glossary.format_method_label(cohort, name)}"
        for name in names
        for row in _get_method_rows(cohort, ClinicalMetricRow, name)
        if row.metric == "risk_difference" and row.estimate is not None
    ]
    caption = (
        "A sample is at higher risk if its predicted risk at the horizon (dashed) exceeds that of its training set."
    )
    if differences:
        caption += f" The observed risks of the two groups differ there by {format_list(differences)}."
    yield Figure(f"Kaplan-Meier curves by predicted risk in {cohort.label}", caption, panels, square=True)


def _build_risk_group_panel(cohort: CohortResults, name: str, index: int, horizon: float) -> Panel:
    groups: dict[str, list[RiskGroupRow]] = {}
    for row in _get_method_rows(cohort, RiskGroupRow, name):
        groups.setdefault(row.risk_group, []).append(row)
    series = [
        _make_series(f"{group} risk", RISK_GROUP_STYLES[group], ((row.time, row) for row in rows))
        for group, rows in groups.items()
    ]
    at_risk = [[row.at_risk for row in rows] for rows in groups.values()]
    svg = risks.plot_survival(glossary.format_method_label(cohort, name), "Time", series, at_risk, horizon)
    return Panel(f"risk_groups_{index}", svg, cohort.name)
