"""Phrase the study's answer, from the primary contrasts and conclusions only."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from omicfreeze.aggregation.metrics import METRICS
from omicfreeze.report import glossary
from omicfreeze.report.comparisons import Comparison, is_layer_selector
from omicfreeze.report.formatting import (
    format_estimate,
    format_interval,
    format_list,
    format_number,
    format_p_value,
    format_percent,
    format_sentence,
)
from omicfreeze.report.glossary import ADJUSTMENT_NAMES
from omicfreeze.report.inputs import CohortResults, ReportInputs
from omicfreeze.report.sections import conclusions, verdicts
from omicfreeze.report.sections.analyses import list_estimated_analyses
from omicfreeze.report.sections.verdicts import Fact
from omicfreeze.schemas.across_cohorts import MetaAnalysisRow
from omicfreeze.schemas.results import ContrastRow, LayerUseRow

MAX_PAIRS = 3
MAX_LISTED_EFFECTS = 6
EQUIVALENCE_CAVEAT = "No clear difference is not the same as no difference"
SECONDARY_TEMPLATES = {
    "fusion": "Without the covariates, {a} against {b}: {difference}.",
    "coverage": "Covering more samples is counted apart. Scoring those that lack the best layer on another one: "
    "{difference}.",
}


@dataclass(frozen=True)
class Answer:
    question: str
    verdicts: Sequence[Fact]
    amount: Fact | None
    certainty: Fact
    secondary: Sequence[str] = ()
    """Sentences on the contrasts that explain the answer, and have no verdict."""

    @property
    def facts(self) -> dict[str, Fact]:
        """The facts, keyed by the question that each answers."""
        return ({"By how much?": self.amount} if self.amount else {}) | {"How sure?": self.certainty}


NO_CONCLUSION = Fact("No test", ["Nothing can be concluded in either direction."])


def build_answer(inputs: ReportInputs) -> Answer:
    if not inputs.cohorts:
        return _build_exploratory_answer(inputs)
    if means := [row for row in conclusions.list_conclusions(inputs) if row.primary]:
        return _build_conclusion_answer(inputs, means)
    return _build_contrast_answer(inputs)


def _build_conclusion_answer(inputs: ReportInputs, means: Sequence[MetaAnalysisRow]) -> Answer:
    """Lead with the primary conclusions across cohorts. The verdicts of any primary contrasts follow them."""
    facts, sizes, counts, comparisons = [], [], [], []
    for mean, (_, *sentences) in zip(means, conclusions.format_conclusion_sentences(inputs), strict=True):
        names = inputs.manifest.conclusions[mean.conclusion - 1].cohorts
        rows = [r for name in names for r in inputs.get_rows(ContrastRow, name) if (r.a, r.b) == (mean.a, mean.b)]
        comparisons.append(comparison := verdicts.find_shared_comparison(inputs, rows))
        facts.append(Fact(verdicts.format_mean_verdict(inputs, mean, rows), sentences))
        if mean.estimate is not None:
            sizes.append(f"{format_number(mean.estimate, signed=True)} {conclusions.get_metric_label(mean.metric)}")
            lead_count = sum((row.estimate or 0) > 0 for row in rows)
            counts.append(f"In {lead_count:,} of {len(rows):,} cohorts, {comparison.a} scored above {comparison.b}.")
    question = "What do the cohorts show together?"
    if len(means) == 1:
        question = verdicts.format_question(comparisons[0], [means[0].verdict])
    facts += _build_contrast_answer(inputs).verdicts if inputs.primary_contrasts else []
    if not sizes:
        return Answer(question, facts, Fact("No estimate", [format_sentence(means[0].reason)]), NO_CONCLUSION)
    p_values = [_format_verdict_p(mean) for mean in means if mean.estimate is not None]
    lines = ["From a random-effects mean, which allows for cohorts that share samples."]
    lines += ["Below the margin, p tests a gain of that size."] * any(mean.verdict == "below_margin" for mean in means)
    if (family_size := inputs.manifest.family_size) > 1:
        lines.append(f"Adjusted over all {family_size:,} primary conclusions and contrasts.")
    return Answer(question, facts, Fact("; ".join(sizes), counts), Fact("; ".join(p_values), lines))


def _format_verdict_p(row: ContrastRow | MetaAnalysisRow) -> str:
    p_holm, q = (row.margin_p_holm, row.margin_q) if row.verdict == "below_margin" else (row.p_holm, row.q)
    symbol, p = ("p", format_p_value(p_holm)) if q is None else ("q", format_p_value(q))
    return f"{symbol} {p}" if p.startswith("<") else f"{symbol} = {p}"


def _build_contrast_answer(inputs: ReportInputs) -> Answer:
    rows = inputs.primary_contrasts
    if not rows:
        return _build_descriptive_answer(inputs)
    if len(rows) > 1:
        return _build_family_answer(inputs)
    row, cohort = rows[0], inputs.cohorts[rows[0].cohort]
    return Answer(
        verdicts.format_question(cohort.classify_contrast(row), [row.verdict], glossary.describe_target(cohort)),
        [verdicts.describe_verdict(cohort, row)],
        _describe_effect(cohort, row),
        _describe_certainty(cohort, row),
        list(describe_secondary_contrasts(cohort, row)),
    )


def _build_family_answer(inputs: ReportInputs) -> Answer:
    rows = inputs.primary_contrasts
    by_pair: dict[tuple[Comparison, str, str], list[ContrastRow]] = defaultdict(list)
    for row in rows:
        by_pair[inputs.cohorts[row.cohort].classify_contrast(row), row.a, row.b].append(row)
    comparisons, format_method = [comparison for comparison, _, _ in by_pair], inputs.labels.format_method
    question = "What do the primary contrasts show?"
    if len(by_pair) == 1:
        question = verdicts.format_question(comparisons[0], [row.verdict for row in rows])
    if len(by_pair) > MAX_PAIRS:
        counts = verdicts.format_conclusion_counts(inputs, rows, max_named=0)
        facts = [Fact(f"In {len(rows):,} primary contrasts, the first method against the second: {counts}.")]
    else:
        facts = [
            replace(
                verdicts.summarize_verdicts(inputs, comparison, group),
                lines=[f"That is {format_method(a)} against {format_method(b)}."]
                * (len(by_pair) > 1 and comparison.topic != "methods"),
            )
            for (comparison, a, b), group in by_pair.items()
        ]
    return Answer(question, facts, _describe_effects(inputs), _describe_family_certainty(inputs))


def describe_secondary_contrasts(cohort: CohortResults, primary: ContrastRow) -> Iterator[str]:
    """Describe the gains from combining layers and from covering more samples, unless `primary` is that gain."""
    primary_topic = cohort.classify_contrast(primary).topic
    topics = {"covariates": ["fusion", "coverage"], "fusion": ["coverage"]}.get(primary_topic, [])
    candidates = [
        (cohort.classify_contrast(row), row)
        for row in cohort.get_rows(ContrastRow)
        if row.purpose in ("fusion", "coverage", "registered") and not row.primary and row.estimate is not None
    ]
    for topic in topics:
        for comparison, row in [(c, row) for c, row in candidates if c.topic == topic and not c.is_reversed][:1]:
            interval = f" (95% interval {format_interval(row.low, row.high, signed=True)})" * (row.low is not None)
            difference = f"{format_number(row.estimate, signed=True)} {cohort.score_label}{interval}"
            text = SECONDARY_TEMPLATES[topic].format(a=comparison.a, b=comparison.b, difference=difference)
            yield f"{text} This is secondary, and has no verdict."


def _describe_effect(cohort: CohortResults, row: ContrastRow) -> Fact:
    if row.estimate is None:
        return Fact("No estimate", [format_sentence(f"The reason: {row.reason}"), *_describe_unadjusted(cohort, row)])
    comparison, names = cohort.classify_contrast(row), map(cohort.labels.format_method, (row.a, row.b))
    a, b = (
        label if label == name else f"{label} ({name})"
        for label, name in zip((comparison.a, comparison.b), names, strict=True)
    )
    first, second = (format_number(cohort.scores[name].estimate) for name in (row.a, row.b))
    bounds, within = format_interval(row.low, row.high, signed=True), " of the same batch" * cohort.is_within_batches
    return Fact(
        f"{format_number(row.estimate, signed=True)} {cohort.metric_label}",
        [
            "It has no interval." if row.low is None else f"The 95% interval is {bounds}.",
            f"On held-out samples{within}, {a} scored {first} and {b} {second}. {_describe_scale(cohort)}",
            *_describe_selected_layer(cohort, row),
            *_describe_unadjusted(cohort, row),
            *_describe_holdout_effects(cohort, row),
        ],
    )


def _describe_selected_layer(cohort: CohortResults, row: ContrastRow) -> list[str]:
    """Name the layer that was selected most often, if exactly one method of `row` selects a layer."""
    selectors = [name for name in (row.a, row.b) if is_layer_selector(cohort.methods[name])]
    uses = [use for use in cohort.get_rows(LayerUseRow) if [use.method] == selectors]
    if not uses:
        return []
    use = max(uses, key=lambda each: each.weight)
    return [f"The best layer was {cohort.labels.format_layer(use.layer)} in {format_percent(use.weight)} of the fits."]


def _describe_unadjusted(cohort: CohortResults, row: ContrastRow) -> list[str]:
    if row.unadjusted is None:
        return []
    scores = " and ".join(format_number(cohort.scores[name].unadjusted) for name in (row.a, row.b))
    if row.estimate is None:
        methods = cohort.study.format_methods((row.a, row.b))
        return [f"Unadjusted for batch, {methods} scored {scores}, which the batch alone may explain."]
    return [f"Unadjusted for batch: {scores}, a difference of {format_number(row.unadjusted, signed=True)}."]


def _describe_holdout_effects(cohort: CohortResults, primary: ContrastRow) -> list[str]:
    """Describe the contrast `primary` in each holdout of `cohort`."""
    return [
        f"In the {'exploratory ' * bool(holdout.exploratory_reason)}holdout {holdout.label} the difference was "
        f"{format_estimate(row.estimate, row.low, row.high, signed=True)}."
        for holdout in cohort.study.cohorts.values()
        if holdout.spec.trained_on == cohort.name
        for row in holdout.get_rows(ContrastRow)
        if (row.a, row.b) == (primary.a, primary.b) and row.estimate is not None
    ]


def _describe_scale(cohort: CohortResults) -> str:
    return f"Chance is {cohort.task.chance_score:g} and perfect is 1."


def _format_range(values: list[float], *, signed: bool) -> str:
    low, high = min(values), max(values)
    return format_number(low, signed=signed) if low == high else format_interval(low, high, signed=signed)


def _describe_effects(inputs: ReportInputs) -> Fact:
    rows = inputs.primary_contrasts
    estimates: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        if row.estimate is not None:
            estimates[row.metric].append(row.estimate)
    if not estimates:
        return Fact("No estimate", ["No primary contrast could be estimated."])
    main_metric = max(estimates, key=lambda metric: len(estimates[metric]))
    by_cohort = len({row.cohort for row in rows}) == len(rows)
    effects = [
        f"{format_number(row.estimate, signed=True)} {METRICS[row.metric].label} in {inputs.cohorts[row.cohort].label}"
        + f" for {inputs.labels.format_contrast(row.a, row.b)}" * (not by_cohort)
        for row in rows
        if row.estimate is not None
    ]
    scope = f" in {METRICS[main_metric].label}" * (len(estimates) > 1)
    lines = [f"That is the range of the estimates{scope}, not an interval."]
    lines += [f"The differences are {format_list(effects)}."] * (len(effects) <= MAX_LISTED_EFFECTS)
    if batched := [row.cohort for row in rows if inputs.cohorts[row.cohort].is_within_batches]:
        lines.append(f"Scores are within batches in {inputs.format_cohorts(batched, 3)}.")
    return Fact(f"{_format_range(estimates[main_metric], signed=True)} {METRICS[main_metric].label}", lines)


def _describe_certainty(cohort: CohortResults, row: ContrastRow) -> Fact:
    if row.estimate is None:
        return NO_CONCLUSION
    remark = [format_sentence(f"Note: {row.reason}")] if row.reason else []
    if row.p_holm is None:
        return Fact(NO_CONCLUSION.lead, [*NO_CONCLUSION.lines, *remark])
    basis = "for these fitted models only" if cohort.spec.trained_on else "allowing for the luck of the training data"
    lines = [f"From {glossary.describe_size(cohort)}, {basis}.", *remark]
    if row.verdict == "indeterminate":
        lines.append(_describe_compatible_effects(row))
        if row.conditional_verdict.endswith("favourable"):
            lines.append("A test that treats the predictions as fixed finds a difference, but it is too liberal.")
    if row.verdict == "favourable" and row.margin is not None and row.low is not None:
        relation = "is above" if row.low > row.margin else "may still be under"
        lines.append(f"The gain {relation} the registered margin of {row.margin:g}.")
    if row.verdict == "below_margin":
        lines.insert(
            0, f"That tests a gain of {row.margin:g}; for no difference, p is {format_p_value(row.adjusted_p)}."
        )
    return Fact(_format_verdict_p(row), lines + _list_caveats(cohort.study))


def _describe_compatible_effects(row: ContrastRow) -> str:
    if row.low is None or row.high is None or not row.low < 0 < row.high:
        return f"{EQUIVALENCE_CAVEAT}."
    loss, gain = format_number(-row.low), format_number(row.high)
    return f"{EQUIVALENCE_CAVEAT}: a loss of {loss} and a gain of {gain} both fit the data."


def _describe_family_certainty(inputs: ReportInputs) -> Fact:
    rows = inputs.primary_contrasts
    if all(row.p_holm is None for row in rows):
        return NO_CONCLUSION
    adjustment = ADJUSTMENT_NAMES[inputs.manifest.protocol.design.multiplicity]
    lines = [f"Clear means p under 0.05 after {adjustment} adjustment over all {len(rows):,} primary contrasts."]
    unclear = [row for row in rows if row.verdict == "indeterminate"]
    if unclear:
        lines += [f"{EQUIVALENCE_CAVEAT}.", *_describe_undecided(inputs, unclear)]
    if nominal := [row.cohort for row in unclear if row.p is not None and row.p < 0.05]:
        lines.append(
            f"The difference in {inputs.format_cohorts(nominal, 3)} passes the test before that adjustment, "
            "but not after."
        )
    clear = sum(row.verdict not in ("indeterminate", "") for row in rows)
    return Fact(f"Clear in {clear:,} of {len(rows):,}", lines + _list_caveats(inputs))


def _describe_undecided(inputs: ReportInputs, rows: Sequence[ContrastRow]) -> Iterator[str]:
    """State the gain that all `rows` rule out in each metric, and the range of cohort sizes that would decide them."""
    limits: dict[str, float] = {}
    for row in rows:
        if row.high is not None:
            limits[row.metric] = max(row.high, limits.get(row.metric, 0))
    if limits:
        gains = " or ".join(f"{format_number(limit)} {METRICS[metric].label}" for metric, limit in limits.items())
        yield f"Where it is unclear, a gain of more than {gains} is ruled out."
    if counts := sorted(
        {n for row in rows if (n := verdicts.round_samples_to_decide(inputs.cohorts[row.cohort], row))}
    ):
        yield f"About {counts[0]:,}{f' to {counts[-1]:,}' * (len(counts) > 1)} samples a cohort would decide."


def _list_caveats(inputs: ReportInputs) -> list[str]:
    """List caveats if both methods are at chance, or if the primary contrasts do not isolate the effect of fusion."""
    tested = [(inputs.cohorts[row.cohort], row) for row in inputs.primary_contrasts]
    lines = []

    def format_scope(names: list[str]) -> str:
        return f" in {inputs.format_cohorts(names, 3)}" * (len(tested) > 1)

    if at_chance := [row.cohort for cohort, row in tested if verdicts.is_compatible_with_chance(cohort, row)]:
        lines.append(f"Neither method is clearly better than chance{format_scope(at_chance)}.")
    if uncovered := [row.cohort for cohort, row in tested if _includes_coverage(cohort, row)]:
        lines.append(
            f"Some samples lack the layer of the one-layer model{format_scope(uncovered)}, so a gain may come from "
            "covering more samples."
        )
    topics = {cohort.classify_contrast(row).topic for cohort, row in tested}
    if topics <= {"methods", "prediction"} and all(len(glossary.list_omics_layers(c)) == 1 for c, _ in tested):
        lines.append("With one layer there is nothing to combine, so this says nothing about fusion.")
    elif topics == {"methods"}:
        lines.append("This compares methods. It does not isolate the effect of combining layers.")
    return lines


def _includes_coverage(cohort: CohortResults, row: ContrastRow) -> bool:
    """Return whether `row` is about fusion, and its baseline may use one layer that some samples lack."""
    comparison, summary = cohort.classify_contrast(row), cohort.summary
    baseline = cohort.methods[row.a if comparison.is_reversed else row.b]
    has_one_layer = len(baseline.layers) == 1 or (is_layer_selector(baseline) and baseline.kind != "best_layer")
    has_gaps = any(summary.layers[name].samples < summary.samples for name in baseline.layers)
    return comparison.topic == "fusion" and has_one_layer and has_gaps


def _build_exploratory_answer(inputs: ReportInputs) -> Answer:
    """Build the answer of a study without a benchmark, where the analyses' findings replace the verdict."""
    return Answer(
        "What did the analyses find?",
        [] if list_estimated_analyses(inputs) else [Fact("No analysis gave a result.")],
        None,
        Fact("Exploratory", ["Each analysis was frozen before it ran. None confirms a hypothesis or shows causation."]),
    )


def _build_descriptive_answer(inputs: ReportInputs) -> Answer:
    cohort = next(iter(inputs.cohorts.values()))
    amount = Fact("No estimate", [f"No method could be scored in {cohort.label}."])
    if scores := [row.estimate for row in cohort.scores.values() if row.estimate is not None]:
        lines = [f"The range of the methods' scores in {cohort.label}, not an interval. {_describe_scale(cohort)}"]
        lines += ["Scores are within batches."] * cohort.is_within_batches
        amount = Fact(f"{cohort.metric_label} {_format_range(scores, signed=False)}", lines)
    stage = "run" if any(contrast.primary for contrast in inputs.manifest.contrasts) else "registered"
    return Answer(
        "How well do the methods predict?",
        [Fact(f"No primary contrast was {stage}, so no method is declared better than another.")],
        amount,
        Fact("Descriptive only", ["Picking the highest score afterwards flatters its method."]),
    )
