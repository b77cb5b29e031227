"""Build the section of each cohort. In a large study, most cohorts get tables only, so that the page stays small."""

from collections.abc import Collection, Iterator

from omicfreeze.report import glossary
from omicfreeze.report.document import Block, Section, Table, drop_empty_blocks
from omicfreeze.report.formatting import format_number, format_sentence
from omicfreeze.report.inputs import CohortResults, ReportInputs
from omicfreeze.report.sections import (
    answer,
    clinical,
    cohort_analyses,
    diagnostics,
    intervals,
    performance,
    provenance,
    verdicts,
)
from omicfreeze.schemas.results import ContrastRow

MAX_INLINE_COHORTS = 2
"""With more, a cohort's section is shown only when a link selects it."""
MAX_ILLUSTRATED_COHORTS = 60
LEADING_COHORT_COUNT = 10
"""Above `MAX_ILLUSTRATED_COHORTS`, this many cohorts with the smallest p-values keep their figures."""
SUBSECTIONS = (
    ("performance", "Performance", performance.build_score_blocks),
    ("contrasts", "Contrasts", performance.build_contrast_blocks),
    ("curves", "Curves", performance.build_curve_blocks),
    ("decisions", "Decisions", clinical.build_decision_blocks),
    ("layers", "Layer use", cohort_analyses.build_layer_use_blocks),
    ("analyses", "Registered analyses", cohort_analyses.build_cohort_analysis_blocks),
    ("leakage", "Leakage alarm", diagnostics.build_leakage_blocks),
    ("data", "Samples and layers", provenance.build_data_blocks),
    ("cost", "Cost", diagnostics.build_cost_blocks),
)
TABLES_ONLY_NOTE = (
    f"In a study of over {MAX_ILLUSTRATED_COHORTS} cohorts, figures are drawn for the {LEADING_COHORT_COUNT} with the "
    "smallest p-values and for those that a concern links to. The CSV files have every result of every cohort."
)


def build_cohort_sections(inputs: ReportInputs, linked_ids: Collection[str]) -> Iterator[Section]:
    """Yield the section of each cohort. One that contains a subsection of `linked_ids` is always complete."""
    cohorts = list(inputs.cohorts.values())
    illustrated = cohorts
    if len(cohorts) > MAX_ILLUSTRATED_COHORTS:
        linked_sections = {section_id.rpartition("-")[0] for section_id in linked_ids}
        illustrated = sorted(cohorts, key=_get_smallest_p)[:LEADING_COHORT_COUNT]
        illustrated += [cohort for cohort in cohorts if cohort.section in linked_sections]
    for cohort in cohorts:
        blocks: list[Block] = [_describe_cohort(cohort), *_describe_results(cohort)]
        parts = []
        if cohort in illustrated:
            subsections = ((name, title, drop_empty_blocks(build(cohort))) for name, title, build in SUBSECTIONS)
            parts = [Section(f"{cohort.section}-{name}", title, each) for name, title, each in subsections if each]
        else:
            blocks += _build_summary_blocks(cohort)
        group = "Controls" if cohort.spec.role == "control" else "Results"
        yield Section(cohort.section, cohort.label, blocks, parts, group, len(cohorts) > MAX_INLINE_COHORTS)


def _get_smallest_p(cohort: CohortResults) -> float:
    return min((row.p for row in cohort.leading_contrasts if row.p is not None), default=1.0)


def _describe_cohort(cohort: CohortResults) -> str:
    role, size, reason = glossary.describe_role(cohort), glossary.describe_size(cohort), cohort.exploratory_reason
    sentences = [
        format_sentence(cohort.spec.description or ""),
        f"{role}: {size}. Outcome: {glossary.describe_outcome(cohort)}.",
        f"It is exploratory, and no independent confirmation, because {reason}." if reason else "",
    ]
    return " ".join(filter(None, sentences))


def _describe_results(cohort: CohortResults) -> Iterator[str]:
    """Word each primary contrast of `cohort`, unless the first screen does so."""
    for row in cohort.leading_contrasts:
        if row.primary and cohort.study.manifest.family_size > 1:
            verdict = verdicts.describe_verdict(cohort, row)
            yield " ".join([verdict.lead, *verdict.lines, *answer.describe_secondary_contrasts(cohort, row)])


def _build_summary_blocks(cohort: CohortResults) -> Iterator[Block]:
    yield from (f"Warning: {format_sentence(note.message)}" for note in cohort.summary.notes if note.warning)
    rows = [
        [glossary.format_method_label(cohort, name), intervals.format_row_estimate(score)]
        + [format_number(score.unadjusted)] * cohort.is_within_batches
        for name, score in cohort.scores.items()
    ]
    columns = ["Method", f"{cohort.score_label} (95% interval)"] + ["Unadjusted"] * cohort.is_within_batches
    yield Table("Scores on held-out samples", columns, rows, TABLES_ONLY_NOTE)
    if contrasts := [row for row in cohort.get_rows(ContrastRow) if row.purpose != "context"]:
        yield intervals.build_contrast_table("Registered contrasts", contrasts, cohort.labels)


def build_data_section(cohort: CohortResults) -> Section:
    """Return the section of a cohort without an outcome."""
    description = format_sentence(cohort.spec.description or "")
    about = f"{description} {glossary.describe_size(cohort)}, with no outcome to predict.".strip()
    blocks = [about, *drop_empty_blocks(provenance.build_data_blocks(cohort))]
    return Section(f"{cohort.section}-data", cohort.label, blocks, group="Data")
