"""Word the verdict of one primary contrast, or of one comparison in several cohorts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from omicfreeze.aggregation.metrics import CONFOUNDED_REASON
from omicfreeze.report import glossary
from omicfreeze.report.comparisons import Comparison
from omicfreeze.report.formatting import format_count, format_interval, format_list, format_number, format_term
from omicfreeze.report.inputs import CohortResults, ReportInputs
from omicfreeze.schemas.across_cohorts import MetaAnalysisRow
from omicfreeze.schemas.results import ContrastRow

CONCLUSION_TEMPLATES = {
    "favourable": "Yes: {a} predicted {target}better than {b}{where}.",
    "unfavourable": "No: {a} predicted {target}worse than {b}{where}.",
    "below_margin": "No: {a} gains too little over {b} to matter{where}.",
    "at_chance": "No evidence of prediction: neither {a} nor {b} is clearly better than chance{where}.",
    "indeterminate": "No clear difference between {a} and {b}{where}.",
    "confounded": "No answer: outcome and batch cannot be told apart{where}.",
    "": "No answer: {a} could not be compared with {b}{where}.",
}
"""Keyed by `get_conclusion`."""
PREDICTION_TEMPLATES = dict.fromkeys(
    ("at_chance", "indeterminate"), "No clear evidence that {subject} predicts {target}better than chance{where}."
)
GAIN_TEMPLATES = {
    "fusion": "combining layers helps{where}",
    "covariates": "omics adds to the covariates{where}",
    "prediction": "{subject} predicts {outcome}{where}",
    "coverage": "covering more samples helps{where}",
}
"""What it means, for each topic, if the method with more information is clearly better."""


@dataclass(frozen=True)
class Fact:
    """A short `lead`, and the `lines` that explain it."""

    lead: str
    lines: Sequence[str] = ()


def is_compatible_with_chance(cohort: CohortResults, row: ContrastRow) -> bool:
    """Return whether neither method of `row` is clearly better than chance.

    A contrast with `intercept_only` is itself that test, unless both score below chance, as R² can.
    """
    is_own_test = cohort.classify_contrast(row).topic == "prediction"
    scores = [cohort.scores[name] for name in (row.a, row.b)]
    bounds = [score.estimate if is_own_test or score.low is None else score.low for score in scores]
    return all(bound is not None and bound <= cohort.task.chance_score for bound in bounds)


def _is_gain(comparison: Comparison, conclusion: str) -> bool:
    return conclusion == ("unfavourable" if comparison.is_reversed else "favourable")


def get_conclusion(cohort: CohortResults, row: ContrastRow) -> str:
    """Return the verdict of `row`, or `confounded`, or `at_chance` for a gain by a method that predicts nothing."""
    if row.estimate is None:
        return "confounded" if CONFOUNDED_REASON in row.reason else ""
    is_gain = row.verdict == "favourable" or _is_gain(cohort.classify_contrast(row), row.verdict)
    return "at_chance" if is_gain and is_compatible_with_chance(cohort, row) else row.verdict


def _format_conclusion(comparison: Comparison, conclusion: str, outcome: str, where: str) -> str:
    target = f"{outcome} " * bool(outcome)
    fields = {"a": comparison.a, "b": comparison.b, "subject": comparison.subject, "target": target, "where": where}
    if comparison.topic in GAIN_TEMPLATES and _is_gain(comparison, conclusion):
        gain = GAIN_TEMPLATES[comparison.topic].format(outcome=outcome or "the outcome", **fields)
        return f"Yes: {gain}."
    templates = CONCLUSION_TEMPLATES | (PREDICTION_TEMPLATES if comparison.topic == "prediction" else {})
    return templates[conclusion].format(**fields)


def format_question(comparison: Comparison, row_verdicts: Sequence[str], outcome: str = "") -> str:
    """Return the question that the verdicts answer. A gain is always worded from the method with more information."""
    a, b = comparison.a, comparison.b
    if comparison.topic != "methods" and comparison.is_reversed and set(row_verdicts) == {"unfavourable"}:
        a, b = b, a
    return f"Does {a} predict {f'{outcome} ' * bool(outcome)}better than {b}?"


def describe_verdict(cohort: CohortResults, row: ContrastRow) -> Fact:
    comparison, conclusion = cohort.classify_contrast(row), get_conclusion(cohort, row)
    outcome, where = glossary.describe_target(cohort), f" in {cohort.label}" * (len(cohort.study.cohorts) > 1)
    lead = _format_conclusion(comparison, conclusion, outcome, where)
    if conclusion == "confounded":
        return Fact(lead, [f"Too few samples of one batch differ in {outcome}, so a model may only know the batch."])
    if row.estimate is None or row.low is None or row.high is None:
        return Fact(lead)
    unit = cohort.score_label
    if conclusion == "below_margin":
        margin, bound = f"{row.margin:g} {unit}", format_number(row.high, signed=True)
        return Fact(lead, [f"The registered margin of {margin} is ruled out: the 95% interval ends at {bound}."])
    if conclusion == "indeterminate":
        return Fact(
            lead, [_describe_excluded_gain(comparison, row.low, row.high, unit), *_describe_sample_size(cohort, row)]
        )
    if comparison.topic in GAIN_TEMPLATES and _is_gain(comparison, conclusion):
        sign, baseline = (-1, comparison.a) if comparison.is_reversed else (1, comparison.b)
        low, high = sorted((sign * row.low, sign * row.high))
        size = f"{format_number(sign * row.estimate)} {unit} (95% interval {format_interval(low, high)})"
        return Fact(lead, [f"It predicted {outcome} better than {baseline}, by {size}."])
    return Fact(lead)


def _describe_excluded_gain(comparison: Comparison, low: float, high: float, unit: str) -> str:
    limit, source = (-low, f" from {comparison.b}") if comparison.is_reversed else (high, "")
    if limit <= 0:
        return f"The 95% interval rules out any gain{source}."
    return f"A gain{source} of more than {format_number(limit)} {unit} is ruled out."


def round_samples_to_decide(cohort: CohortResults, row: ContrastRow) -> int | None:
    """Return `samples_to_decide` with two significant digits, if that exceeds the cohort and `row` is undecided.

    A `planning_gain` that the interval already excludes needs no more samples.
    """
    if row.verdict != "indeterminate" or row.samples_to_decide is None or row.low is None or row.high is None:
        return None
    if abs(row.planning_gain or 0) > (-row.low if cohort.classify_contrast(row).is_reversed else row.high):
        return None
    sample_count = int(float(f"{row.samples_to_decide:.2g}"))
    return sample_count if min(sample_count, row.samples_to_decide) > cohort.summary.samples else None


def _describe_sample_size(cohort: CohortResults, row: ContrastRow) -> list[str]:
    if (sample_count := round_samples_to_decide(cohort, row)) is None:
        return []
    gain = format_number(row.planning_gain)
    return [f"About {sample_count:,} samples would decide whether there is a gain of {gain}."]


def summarize_verdicts(inputs: ReportInputs, comparison: Comparison, rows: Sequence[ContrastRow]) -> Fact:
    """Word the verdicts of `rows`, which make the same `comparison` in different cohorts."""
    conclusions = {get_conclusion(inputs.cohorts[row.cohort], row) for row in rows}
    if len(conclusions) > 1:
        counts = format_conclusion_counts(inputs, rows, max_named=2)
        return Fact(f"In {len(rows):,} cohorts, {comparison.a} against {comparison.b}: {counts}.")
    conclusion = conclusions.pop()
    quantifier = "all" if conclusion in ("favourable", "unfavourable", "below_margin") else "any of the"
    where = f"{quantifier} {len(rows):,} cohorts" if len(rows) > 2 else inputs.format_cohorts(r.cohort for r in rows)
    return Fact(_format_conclusion(comparison, conclusion, "", f" in {where}"))


def find_shared_comparison(inputs: ReportInputs, rows: Sequence[ContrastRow]) -> Comparison:
    """Return what `rows`, one pair of methods in several cohorts, measure in all of them."""
    first, *others = {inputs.cohorts[row.cohort].classify_contrast(row) for row in rows}
    if not others:
        return first
    is_shared = all((other.topic, other.is_reversed) == (first.topic, first.is_reversed) for other in others)
    a, b = map(inputs.labels.format_method, (rows[0].a, rows[0].b))
    return Comparison(first.topic if is_shared else "methods", a, b, is_shared and first.is_reversed)


def format_mean_verdict(inputs: ReportInputs, mean: MetaAnalysisRow, rows: Sequence[ContrastRow]) -> str:
    """Word the verdict of `mean`, the conclusion across the cohorts of `rows`."""
    comparison = find_shared_comparison(inputs, rows)
    if mean.estimate is None:
        return _format_conclusion(comparison, "", "", " in any cohort")
    estimated = ((inputs.cohorts[row.cohort], row) for row in rows if row.estimate is not None)
    is_gain = mean.verdict == "favourable" or _is_gain(comparison, mean.verdict)
    if is_gain and all(is_compatible_with_chance(*each) for each in estimated):
        return _format_conclusion(comparison, "at_chance", "", " in any cohort")
    where = f", on average over {format_count(mean.cohort_count, 'cohort')}"
    return _format_conclusion(comparison, mean.verdict, "", where)


def format_conclusion_counts(inputs: ReportInputs, rows: Sequence[ContrastRow], max_named: int) -> str:
    conclusions = [get_conclusion(inputs.cohorts[row.cohort], row) for row in rows]
    counts, parts = Counter(conclusions), []
    for conclusion in filter(counts.get, CONCLUSION_TEMPLATES):
        part = f"{format_term(conclusion) or 'no result'} in {counts[conclusion]:,}"
        if conclusion.endswith("favourable") and counts[conclusion] <= max_named:
            names = (row.cohort for row, each in zip(rows, conclusions, strict=True) if each == conclusion)
            part += f" ({', '.join(map(inputs.labels.format_cohort, names))})"
        parts.append(part)
    return format_list(parts)
