"""Report the predictive performance of each method in one cohort: scores, contrasts and curves."""

from collections.abc import Iterator

from omicfreeze.aggregation.metrics import METRICS
from omicfreeze.report import glossary
from omicfreeze.report.charts import plots
from omicfreeze.report.charts.canvas import BLUE, RED, SERIES_STYLES
from omicfreeze.report.charts.forest import ForestPlot, ForestRow
from omicfreeze.report.document import Block, Figure, Panel, Table
from omicfreeze.report.formatting import format_measurement, format_number, format_term
from omicfreeze.report.inputs import CohortResults
from omicfreeze.report.sections import intervals
from omicfreeze.schemas.clinical import HorizonCalibrationRow
from omicfreeze.schemas.methods import PLUGIN_KINDS
from omicfreeze.schemas.results import ContrastRow, MetricRow

MAX_CURVES = 4
FEATURED_METHODS = ("joint_linear", "best_layer", "blend", "late_fusion", "single_linear", "masked_fusion")
DIAGONAL = ((0.0, 0.0), (1.0, 1.0))
PURPOSE_SUFFIXES = {"former_primary": " (formerly primary)", "fusion": " (fusion)", "coverage": " (coverage)"}
CURVE_LABELS = {
    "roc": ("ROC", "False positive rate", "True positive rate"),
    "precision_recall": ("Precision and recall", "Recall", "Precision"),
    "calibration": ("Calibration", "Predicted probability", "Observed share"),
}


def sort_methods(cohort: CohortResults) -> list[str]:
    """Return the methods sorted by family and name, never by score. Ablations are shown with their analyses."""
    families = list(glossary.FAMILY_STYLES)
    names = [name for name in cohort.scores if not glossary.is_ablation(cohort, name)]
    return sorted(names, key=lambda name: (families.index(glossary.get_method_family(cohort, name)), name))


def list_featured_methods(cohort: CohortResults) -> list[str]:
    """Return the scored methods in an order of priority that depends on the protocol, never on the results."""
    candidates = sort_methods(cohort)
    origins = (cohort.name, cohort.spec.like or cohort.spec.trained_on)
    contrasts = [
        row for origin in origins if origin for row in cohort.study.get_rows(ContrastRow, origin) if row.primary
    ]
    contrasts += [row for row in cohort.get_rows(ContrastRow) if row.purpose == "registered"]
    names = [name for row in contrasts for name in (row.a, row.b)]
    names += [name for name, method in cohort.methods.items() if method.kind in PLUGIN_KINDS]
    names += [*FEATURED_METHODS, *candidates]
    names = [name for name in names if name in candidates and cohort.methods[name].kind != "intercept_only"]
    return [name for name in dict.fromkeys(names) if cohort.scores[name].estimate is not None]


def build_score_blocks(cohort: CohortResults) -> Iterator[Block]:
    if cohort.spec.like in cohort.study.cohorts:
        yield _build_variant_figure(cohort, cohort.study.cohorts[str(cohort.spec.like)])
    else:
        yield _build_score_figure(cohort)
    yield _build_metric_table(cohort)


def plot_scores(cohort: CohortResults, title: str, names: list[str]) -> str:
    metric, best = cohort.metric_label, cohort.summary.best_score
    primary = {name for row in cohort.get_rows(ContrastRow) if row.primary for name in (row.a, row.b)}
    rows = [
        ForestRow(
            glossary.format_method_label(cohort, name),
            [intervals.make_mark(cohort.scores[name], glossary.get_method_style(cohort, name))],
            [intervals.format_row_estimate(cohort.scores[name]), *_format_unadjusted(cohort, name)],
            highlighted=name in primary,
        )
        for name in names
    ]
    references = [intervals.get_chance_line(cohort)]
    if best is not None and best != references[0][0]:
        references.append((best, f"best achievable, {format_number(best)}"))
    families = dict.fromkeys(glossary.get_method_family(cohort, name) for name in names)
    legend = [(family, glossary.FAMILY_STYLES[family]) for family in families]
    label, columns = f"{cohort.score_label} on held-out samples", [f"{metric} (95% interval)"]
    columns += ["Unadjusted"] * cohort.is_within_batches
    return ForestPlot(title, label, rows, columns, references, legend, limits=intervals.SCORE_LIMITS).render_svg()


def _format_unadjusted(cohort: CohortResults, name: str) -> list[str]:
    return [format_number(cohort.scores[name].unadjusted)] * cohort.is_within_batches


def _build_score_figure(cohort: CohortResults) -> Figure:
    title = f"{cohort.metric_label} of each method in {cohort.label}"
    caption = intervals.describe_interval_lines([cohort])
    caption += " To compare two methods read their contrast, not the overlap."
    if any(row.primary for row in cohort.get_rows(ContrastRow)):
        caption += " The methods of a primary contrast are in bold."
    return Figure(title, caption, [Panel("methods", plot_scores(cohort, title, sort_methods(cohort)), cohort.name)])


def _build_variant_figure(cohort: CohortResults, original: CohortResults) -> Figure:
    rows = []
    for name in sort_methods(cohort):
        pair = [original.scores.get(name), cohort.scores[name]]
        marks = [intervals.make_mark(row, style) for row, style in zip(pair, (BLUE, RED), strict=True) if row]
        cells = [intervals.format_row_estimate(row) if row else "" for row in pair]
        rows.append(ForestRow(glossary.format_method_label(cohort, name), marks, cells))
    metric = cohort.metric_label
    title = f"{cohort.label} beside {original.label}"
    forest = ForestPlot(
        title,
        f"{metric} on held-out samples",
        rows,
        ["Original", "Variant"],
        [intervals.get_chance_line(cohort)],
        [(original.label, BLUE), (cohort.label, RED)],
        limits=intervals.SCORE_LIMITS,
    )
    caption = "A score that falls in the variant may rest on what the variant takes away."
    caption += f" {intervals.describe_interval_lines([cohort, original])}"
    return Figure(title, caption, [Panel("methods", forest.render_svg(), cohort.name)])


def _build_metric_table(cohort: CohortResults) -> Table:
    results = {(row.method, row.metric): row for row in cohort.get_rows(MetricRow)}

    def format_cell(row: MetricRow) -> str:
        if row.estimate is None:
            return format_term(row.status)
        formatter = format_measurement if METRICS[row.metric].has_outcome_units else format_number
        return formatter(row.estimate) + ("" if row.low is None else f"\n{formatter(row.low)} to {formatter(row.high)}")

    rows = [
        [
            glossary.format_method_label(cohort, name),
            *(format_cell(results[name, metric]) for metric in cohort.metrics),
            format_number(score.within_fold),
            *_format_unadjusted(cohort, name),
        ]
        for name, score in cohort.scores.items()
    ]
    columns = ["Method", *(METRICS[metric].label for metric in cohort.metrics), f"Mean {cohort.metric_label} of folds"]
    columns += [f"Unadjusted {cohort.metric_label}"] * cohort.is_within_batches
    kind = cohort.resampling.inference.replace("_", "-")
    notes = [f"{glossary.describe_scoring([cohort])} Intervals are 95% and {kind}."]
    if "auprc" in cohort.metrics and (prevalence := _get_prevalence(cohort)):
        notes.append(f"The AUPRC of chance is the prevalence, {format_number(prevalence)}.")
    for reason in dict.fromkeys(row.reason for row in results.values() if row.reason):
        names = cohort.study.format_methods((row.method for row in results.values() if row.reason == reason), 3)
        notes.append(f"{names}: {reason}")
    return Table("Every metric of every method", columns, rows, "\n".join(notes), collapsed=True)


def _get_prevalence(cohort: CohortResults) -> float | None:
    return next((row.prevalence for row in cohort.scores.values() if row.prevalence is not None), None)


def build_contrast_blocks(cohort: CohortResults) -> Iterator[Block]:
    contrasts = cohort.get_rows(ContrastRow)
    plotted = [
        row for row in contrasts if row.primary or row.purpose not in ("covariates", "layer_gain", "noise_layer")
    ]
    rows: list[tuple[str, ContrastRow | None]] = []
    for a in dict.fromkeys(row.a for row in plotted):
        rows.append((f"{glossary.format_method_label(cohort, a)} minus …", None))
        for row in (row for row in plotted if row.a == a):
            suffix = PURPOSE_SUFFIXES.get(row.purpose, "")
            rows.append((glossary.format_method_label(cohort, row.b) + suffix, row))
    if any(not row.primary for row in plotted):
        title = f"Contrasts in {cohort.label}"
        caption = (
            "Right of zero, the method in the heading predicted better. Only a primary contrast has a verdict: the "
            f"others are context, and their p-values are not adjusted. {intervals.describe_interval_lines([cohort])}"
        )
        yield Figure(title, caption, [Panel("contrasts", intervals.plot_contrasts(title, rows), cohort.name)])
    yield intervals.build_contrast_table("Every contrast, with its conditional test", contrasts, cohort.labels)


def build_curve_blocks(cohort: CohortResults) -> Iterator[Block]:
    names = list_featured_methods(cohort)[:MAX_CURVES]
    has_horizon_figure = cohort.spec.role != "control" and cohort.get_rows(HorizonCalibrationRow)
    if not names or has_horizon_figure:
        return
    task = cohort.task
    if task.calibration_axis_labels:
        yield _build_calibration_figure(cohort, names, task.calibration_axis_labels)
    elif not task.is_one_vs_rest:
        lines = [(glossary.format_method_label(cohort, name), name, "") for name in names]
        yield _build_classification_figure(
            cohort, f"ROC, precision-recall and calibration in {cohort.label}", lines, ""
        )
    else:
        classes, name = cohort.summary.classes, names[0]
        for start in range(0, len(classes), len(SERIES_STYLES)):
            lines = [(label, name, label) for label in classes[start : start + len(SERIES_STYLES)]]
            title = f"Each class against the rest, by {glossary.format_method_label(cohort, name)} in {cohort.label}"
            yield _build_classification_figure(cohort, title, lines, f"_{start + 1}" if start else "")


def _build_classification_figure(
    cohort: CohortResults, title: str, lines: list[tuple[str, str, str]], suffix: str
) -> Figure:
    """Plot ROC, precision-recall and calibration curves. Each of `lines` is (legend label, method, class)."""
    prevalence = _get_prevalence(cohort)
    panels = []
    for curve, (heading, x_label, y_label) in CURVE_LABELS.items():
        series = [
            plots.Series(key, style, cohort.study.get_curve(cohort.name, method, curve, label))
            for (key, method, label), style in zip(lines, SERIES_STYLES, strict=False)
        ]
        baseline = [(0.0, prevalence), (1.0, prevalence)] if prevalence else []
        guide = baseline if curve == "precision_recall" else DIAGONAL
        svg = plots.plot_curves(heading, (x_label, y_label), series, guide, binned=curve == "calibration")
        panels.append(Panel(curve + suffix, svg, cohort.name))
    caption = (
        "Held-out predictions, ranked as for the scores and averaged over repeats. Grey lines mark chance, or perfect "
        "calibration. The curves of all methods are in curves.csv."
    )
    return Figure(title, caption, panels, square=True)


def _build_calibration_figure(cohort: CohortResults, names: list[str], axis_labels: tuple[str, str]) -> Figure:
    series = [
        plots.Series(
            glossary.format_method_label(cohort, name), style, cohort.study.get_curve(cohort.name, name, "observed")
        )
        for name, style in zip(names, SERIES_STYLES, strict=False)
    ]
    outcomes = sorted(y for entry in series for _, y in entry.points)
    guide, explanation = [], "A useful risk score gives a rising line."
    if cohort.task.is_continuous:
        guide, explanation = (
            [(y, y) for y in outcomes[:1] + outcomes[-1:]],
            "Calibrated predictions follow the grey line.",
        )
    svg = plots.plot_curves("Observed against predicted", axis_labels, series, guide, binned=True)
    caption = (
        f"Held-out samples, in bins of their prediction. {explanation} The curves of all methods are in curves.csv."
    )
    return Figure(f"Calibration in {cohort.label}", caption, [Panel("observed", svg, cohort.name)], square=True)
