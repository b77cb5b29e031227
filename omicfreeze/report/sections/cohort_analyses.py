"""Report layer weights, and the analyses that a cohort registered: ablations, scrambling, subgroups and others."""

from collections.abc import Iterator, Sequence
from itertools import cycle

from omicfreeze.report import glossary
from omicfreeze.report.charts import plots
from omicfreeze.report.charts.canvas import SERIES_STYLES, Style
from omicfreeze.report.charts.forest import ForestPlot, ForestRow, Mark
from omicfreeze.report.document import Block, Figure, Link, Panel, Table
from omicfreeze.report.formatting import (
    format_estimate,
    format_interval,
    format_number,
    format_p_value,
    format_percent,
    format_term,
)
from omicfreeze.report.inputs import CohortResults
from omicfreeze.report.sections import intervals
from omicfreeze.report.sections.learning_curve import build_learning_curve_blocks
from omicfreeze.report.sections.performance import list_featured_methods
from omicfreeze.schemas.results import (
    AnchorRow,
    BatchRow,
    ContrastRow,
    ImportanceSummaryRow,
    LayerUseRow,
    RedundancyRow,
    ScramblingRow,
    SubgroupRow,
)

MAX_SCRAMBLED_METHODS = 6
SCRAMBLING_CAVEAT = (
    "A loss shows that the fitted models rely on the layer, not that the layer causes the outcome. A layer can cost "
    "nothing and still predict well, if the models use others that carry the same information."
)
MAX_FEATURES = 15
ANALYSIS_BY_METHODS = {
    ("covariates_plus_omics", "covariates_only"): "covariates",
    ("late_fusion", "late_fusion_without"): "layer_gain",
    ("late_fusion_with_noise", "late_fusion"): "noise_layer",
}
CONTRAST_TEXTS = {
    "covariates": (
        "What omics adds to the covariates",
        "Right of zero, the model with omics predicted better than the covariates alone.",
    ),
    "layer_gain": (
        "Gain from each layer",
        "Late fusion of all layers, minus the same without one. A layer can predict well and gain nothing, if others "
        "carry the same information.",
    ),
    "noise_layer": (
        "A layer of pure noise, as a control",
        "Adding noise should change little, and noise alone should score at chance. A real layer that does no more "
        "than this one has shown nothing.",
    ),
}


def _build_scrambling_blocks(cohort: CohortResults) -> Iterator[Block]:
    rows = cohort.get_rows(ScramblingRow)
    estimated = [row for row in rows if row.estimate is not None]
    grouped = {name: [row for row in estimated if row.method == name] for name in list_featured_methods(cohort)}
    by_method = {name: group for name, group in grouped.items() if group}
    multi_layer = [name for name in by_method if len(cohort.methods[name].layers) > 1]
    if plotted := {name: by_method[name] for name in (multi_layer or list(by_method))[:MAX_SCRAMBLED_METHODS]}:
        styles = dict(zip(cohort.summary.layers, cycle(SERIES_STYLES)))
        label = f"Loss in {cohort.metric_label}"
        yield _build_loss_curves(cohort, plotted, styles, label)
        yield _build_loss_forest(cohort, plotted, styles, label)
    yield Table(
        "Every scrambling",
        ["Method", "Layer", "Share", "Intact", "Scrambled", "Loss (95% interval)", "Conditional interval", "Note"],
        [
            [
                glossary.format_method_label(cohort, row.method),
                cohort.labels.format_layer(row.layer),
                _format_share(row.share),
                format_number(row.intact),
                format_number(row.scrambled),
                intervals.format_row_estimate(row),
                format_interval(row.conditional_low, row.conditional_high, signed=True),
                row.reason,
            ]
            for row in rows
        ],
        SCRAMBLING_CAVEAT,
        collapsed=bool(plotted) and all(row.status != "failed" for row in rows),
    )


def _format_share(share: float) -> str:
    return f"{100 * share:g}%"


def _get_loss_points(rows: Sequence[ScramblingRow], layer: str) -> list[tuple[float, float]]:
    return [(100 * row.share, row.estimate or 0) for row in rows if row.layer == layer]


def _build_loss_curves(
    cohort: CohortResults, plotted: dict[str, list[ScramblingRow]], styles: dict[str, Style], label: str
) -> Figure:
    losses = [0.0, *(row.estimate or 0 for rows in plotted.values() for row in rows)]
    guide = [(0.0, min(losses)), (0.0, max(losses)), (0.0, 0.0), (100.0, 0.0)]
    panels = []
    for index, (name, rows) in enumerate(plotted.items(), 1):
        layers = dict.fromkeys(row.layer for row in rows)
        series = [
            plots.Series(cohort.labels.format_layer(layer), styles[layer], _get_loss_points(rows, layer))
            for layer in layers
        ]
        svg = plots.plot_curves(
            cohort.labels.format_method(name), ("Features scrambled (%)", label), series, guide, binned=True
        )
        panels.append(Panel(f"scrambling_{index}", svg, cohort.name))
    caption = (
        "In each held-out sample, that share of one layer's features took values from random training samples, and "
        f"the same models predicted again. {SCRAMBLING_CAVEAT}"
    )
    return Figure("Reliance on each layer", caption, panels, square=True)


def _build_loss_forest(
    cohort: CohortResults, plotted: dict[str, list[ScramblingRow]], styles: dict[str, Style], label: str
) -> Figure:
    share, rows = max(row.share for group in plotted.values() for row in group), []
    for name, group in plotted.items():
        rows.append(ForestRow(cohort.labels.format_method(name)))
        rows += [
            ForestRow(
                cohort.labels.format_layer(row.layer),
                [intervals.make_mark(row, styles[row.layer])],
                [intervals.format_row_estimate(row)],
            )
            for row in group
            if row.share == share
        ]
    title = f"The loss with {_format_share(share)} of a layer scrambled"
    forest = ForestPlot(
        title, label, rows, ["Loss (95% interval)"], [(0.0, "")], included_values=(-0.01, 0.01), limits=(-2, 2)
    )
    caption = f"{intervals.describe_interval_lines([cohort])} Every method and share is in scrambling.csv."
    return Figure(title, caption, [Panel("scrambling", forest.render_svg(), cohort.name)])


def build_layer_use_blocks(cohort: CohortResults) -> Iterator[Block]:
    labels = cohort.labels
    rows = [
        row.model_copy(update={"method": labels.format_method(row.method), "layer": labels.format_layer(row.layer)})
        for row in cohort.get_rows(LayerUseRow)
        if len(cohort.methods[row.method].layers) > 1 and not row.method.startswith("late_fusion_without:")
    ]
    if rows:
        title = f"Use of each layer in {cohort.label}"
        cells = {(row.layer, row.method): (row.weight, format_percent(row.weight)) for row in rows}
        svg = plots.plot_heatmap(title, cells)
        caption = (
            "A layer's mean weight over folds; for a method that picks one layer, how often it was picked; for a "
            "forest, its share of the features drawn. Weights describe a model, not how much a layer matters to the "
            "biology."
        )
        yield Figure(title, caption, [Panel("layer_use", svg, cohort.name)])
        yield Table(
            "How the weights vary between folds",
            ["Method", "Layer", "Mean", "Lowest", "Highest"],
            [[row.method, row.layer, *map(format_percent, (row.weight, row.lowest, row.highest))] for row in rows],
            collapsed=True,
        )


def build_cohort_analysis_blocks(cohort: CohortResults) -> Iterator[Block]:
    for analysis in (
        _build_preprocessing_blocks,
        _build_ablation_blocks,
        _build_scrambling_blocks,
        build_learning_curve_blocks,
        _build_redundancy_blocks,
        _build_variant_blocks,
        _build_batch_blocks,
        _build_subgroup_blocks,
        _build_importance_blocks,
        _build_anchor_blocks,
    ):
        yield from analysis(cohort)


def _build_preprocessing_blocks(cohort: CohortResults) -> Iterator[Block]:
    prepared = [method for method in cohort.methods.values() if method.prepare]
    yield Table(
        "Preparation steps",
        ["Method", "Learner", "Steps, in order", f"{cohort.metric_label} (95% interval)"],
        [
            [
                cohort.labels.format_method(method.name),
                method.kind,
                glossary.describe_steps(method, cohort.labels),
                intervals.format_row_estimate(cohort.scores[method.name]),
            ]
            for method in prepared
        ],
        "Each step was learnt within each training set, and applied to one held-out sample at a time."
        + f" {glossary.SELECTION_SHRINKAGE_NOTE}" * any(map(glossary.has_supervised_step, prepared)),
    )


def _build_ablation_blocks(cohort: CohortResults) -> Iterator[Block]:
    for purpose, (title, explanation) in CONTRAST_TEXTS.items():
        contrasts = [row for row in cohort.get_rows(ContrastRow) if _identify_analysis(row) == purpose]
        if rows := [(_format_contrast_label(cohort, row), row) for row in contrasts]:
            baselines = _describe_baseline_scores(cohort, purpose)
            caption = f"{explanation} {baselines}{intervals.describe_interval_lines([cohort])}"
            yield Figure(title, caption, [Panel(purpose, intervals.plot_contrasts(title, rows), cohort.name)])


def _identify_analysis(row: ContrastRow) -> str | None:
    """Identify the analysis of `row` by its methods, since `purpose` differs if the contrast is or was primary."""
    return ANALYSIS_BY_METHODS.get((row.a, row.b.partition(":")[0]))


def _format_contrast_label(cohort: CohortResults, row: ContrastRow) -> str:
    if _identify_analysis(row) == "layer_gain":
        return cohort.labels.format_layer(row.b.partition(":")[2])
    return cohort.labels.format_contrast(row.a, row.b)


def _describe_baseline_scores(cohort: CohortResults, purpose: str) -> str:
    """Describe the absolute scores that give context to the contrast of `purpose`."""
    names = {"covariates": ["covariates_only", "covariates_plus_omics"], "noise_layer": ["single_linear:noise"]}
    rows = [cohort.scores[name] for name in names.get(purpose, []) if name in cohort.scores]
    return "".join(
        f"{cohort.metric_label} of {cohort.labels.format_method(row.method)}: {intervals.format_row_estimate(row)}. "
        for row in rows
    )


def _build_redundancy_blocks(cohort: CohortResults) -> Iterator[Block]:
    format_layer = cohort.labels.format_layer
    if rows := cohort.get_rows(RedundancyRow):
        title = "Redundancy between layers"
        cells = {
            (format_layer(row.b), format_layer(row.a)): (
                row.partial_correlation or 0,
                format_number(row.partial_correlation, decimals=2),
            )
            for row in rows
        }
        caption = (
            "How far two layers' linear predictions agree beyond what the outcome explains (partial rank "
            "correlation). Near 0 they err independently, which fusion can use; near 1 they are redundant."
        )
        yield Figure(title, caption, [Panel("redundancy", plots.plot_heatmap(title, cells), cohort.name)])
        yield Table(
            "Agreement of each pair of layers",
            ["Layers", "Samples with both", "Correlation", "Beyond the outcome", "Note"],
            [
                [
                    f"{format_layer(row.a)} and {format_layer(row.b)}",
                    f"{row.samples:,}",
                    format_number(row.correlation),
                    format_number(row.partial_correlation),
                    row.reason,
                ]
                for row in rows
            ],
            collapsed=True,
        )


def _build_variant_blocks(cohort: CohortResults) -> Iterator[Block]:
    metric = cohort.metric_label
    yield Table(
        "Sensitivity of the result",
        ["Variant", "Method", f"{metric} here", f"{metric} in the variant"],
        [
            [
                Link(variant.label, variant.section),
                cohort.labels.format_method(name),
                *(intervals.format_row_estimate(source.scores[name]) for source in (cohort, variant)),
            ]
            for variant in cohort.study.cohorts.values()
            if variant.spec.like == cohort.name
            for name in list_featured_methods(cohort)[:2]
            if name in variant.scores
        ],
        "Each variant's own section says what it changes, and shows every method.",
    )


def _build_batch_blocks(cohort: CohortResults) -> Iterator[Block]:
    rows = [("", f"Batch {row.batch + 1}", row) for row in cohort.get_rows(BatchRow)]
    yield from _build_subset_blocks(cohort, "batches", "Each batch, predicted from the others", rows)


def _build_subgroup_blocks(cohort: CohortResults) -> Iterator[Block]:
    rows = [(row.column, row.level, row) for row in cohort.get_rows(SubgroupRow)]
    yield from _build_subset_blocks(cohort, "subgroups", "Performance by subgroup", rows)


def _build_subset_blocks(
    cohort: CohortResults, subject: str, title: str, results: Sequence[tuple[str, str, SubgroupRow | BatchRow]]
) -> Iterator[Block]:
    """Plot the primary metric in subsets of `cohort`. Each of `results` is (heading, subset name, row)."""
    names = list_featured_methods(cohort)[:2]
    if not (results and names):
        return
    subsets: dict[str, dict[str, dict[str, SubgroupRow | BatchRow]]] = {}
    for heading, subset, row in results:
        subsets.setdefault(heading, {}).setdefault(subset, {})[row.method] = row
    rows = []
    for heading, levels in subsets.items():
        rows += [ForestRow(heading)] * bool(heading)
        for subset, methods in levels.items():
            scores = [methods[name] for name in names]
            marks = [
                Mark(row.estimate, style, conditional=(row.conditional_low, row.conditional_high))
                for row, style in zip(scores, SERIES_STYLES, strict=False)
            ]
            cells = [f"{scores[0].samples:,}", " / ".join(format_number(row.estimate) for row in scores)]
            rows.append(ForestRow(subset, marks, cells))
    metric = cohort.metric_label
    legend = [
        (glossary.format_method_label(cohort, name), style) for name, style in zip(names, SERIES_STYLES, strict=False)
    ]
    references = [intervals.get_chance_line(cohort)]
    forest = ForestPlot(title, metric, rows, ["Samples", metric], references, legend, limits=intervals.SCORE_LIMITS)
    caption = (
        "Descriptive only: the lines are 95% conditional intervals, and small parts differ by chance. A dash marks a "
        f"part too small or too uniform to score. All methods, and the reasons, are in {subject}.csv."
    )
    yield Figure(title, caption, [Panel(subject, forest.render_svg(), cohort.name)])


def _build_importance_blocks(cohort: CohortResults) -> Iterator[Block]:
    ranked = cohort.get_rows(ImportanceSummaryRow)
    if features := [row for row in ranked if row.method == ranked[0].method and row.rank <= MAX_FEATURES]:
        styles = dict(zip(dict.fromkeys(row.layer for row in features), cycle(SERIES_STYLES)))
        rows = [
            ForestRow(row.feature, [Mark(row.importance, styles[row.layer])], [format_percent(row.stability)])
            for row in features
        ]
        title = f"Leading features of {cohort.labels.format_method(features[0].method)}"
        axis_label = "Held-out loss added when the feature is set to its training mean"
        legend = [(cohort.labels.format_layer(layer), style) for layer, style in styles.items()]
        forest = ForestPlot(title, axis_label, rows, ["Stability"], [(0, "")], legend, bars=True)
        caption = (
            "Stability is the share of folds in which the feature was among the leading ones. Correlated features "
            "share their importance, and none is shown to be a cause. More are in importance.csv."
        )
        yield Figure(title, caption, [Panel("importance", forest.render_svg(), cohort.name)])


def _build_anchor_blocks(cohort: CohortResults) -> Iterator[Block]:
    citations = {(anchor.layer, anchor.feature): anchor.citation for anchor in cohort.spec.anchors}
    yield Table(
        "Literature anchors",
        ["Feature", "Layer", "Expected", "Samples", "Concordance (95% interval)", "Holm p", "Found"],
        [
            [
                "\n".join(filter(None, [row.label, citations.get((row.layer, row.feature))])),
                cohort.labels.format_layer(row.layer),
                row.direction,
                f"{row.samples:,}",
                format_estimate(row.concordance, row.low, row.high),
                format_p_value(row.p_holm),
                format_term(row.verdict) or f"{format_term(row.status)}\n{row.reason}",
            ]
            for row in cohort.get_rows(AnchorRow)
        ],
        "A check of the data that involves no model. Concordance is above 0.5 if the feature is higher in the "
        "positive (or last) class, with a higher outcome, or with a sooner event.",
    )
