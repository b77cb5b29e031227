"""Assemble the sections into one HTML file with its figures, and format the headline for the terminal."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from omicfreeze.report import glossary
from omicfreeze.report.document import FilterableTable, Section, SortableTable, drop_empty_blocks
from omicfreeze.report.formatting import format_count, format_list
from omicfreeze.report.inputs import ReportInputs
from omicfreeze.report.sections import (
    analyses,
    cohorts,
    concerns,
    conclusions,
    diagnostics,
    leaderboard,
    overview,
    provenance,
    publication,
    tripod,
)
from omicfreeze.report.sections.answer import build_answer

SCRIPT_FILES = {FilterableTable: "comparison.js", SortableTable: "overview.js"}
RECORD_SECTIONS = (
    ("failures", "Failures", diagnostics.build_failure_blocks),
    ("exclusions", "Excluded cohorts", provenance.build_exclusion_blocks),
    ("registration", "Registration", provenance.build_registration_blocks),
    ("deviations", "Deviations", provenance.build_deviation_blocks),
    ("sources", "Sources", provenance.build_source_blocks),
    ("terms", "Terms", publication.build_term_blocks),
    ("labels", "Labels", publication.build_label_blocks),
    ("methods", "Methods paragraph", publication.build_methods_blocks),
    ("dome", "DOME summary", publication.build_dome_blocks),
    ("tripod", "TRIPOD+AI", tripod.build_checklist_blocks),
    ("verification", "Scope and verification", publication.build_scope_blocks),
)
_TEMPLATE_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
)


def build_sections(inputs: ReportInputs, concern_list: Sequence[concerns.Concern]) -> list[Section]:
    """Return the summary of the first screen, followed by each section that has content."""
    summary = Section("answer", "", drop_empty_blocks([*overview.build_primary_blocks(inputs), publication.DISCLAIMER]))
    all_sections = [
        Section("cohorts", "Cohorts", drop_empty_blocks(overview.build_cohort_overview_blocks(inputs))),
        *cohorts.build_cohort_sections(inputs, [concern.section for concern in concern_list]),
        Section("conclusions", "Across cohorts", drop_empty_blocks(conclusions.build_conclusion_blocks(inputs))),
        Section("leaderboard", "Leaderboard", drop_empty_blocks(leaderboard.build_leaderboard_blocks(inputs))),
        *analyses.build_analysis_sections(inputs),
        *map(cohorts.build_data_section, inputs.unlabelled_cohorts),
        *(
            Section(name, title, drop_empty_blocks(build(inputs)), group="The record")
            for name, title, build in RECORD_SECTIONS
        ),
    ]
    return [summary, *(section for section in all_sections if section.blocks)]


def render_report(inputs: ReportInputs) -> dict[str, bytes]:
    """Return the contents of `report.html` and each `figures/NAME.svg` by path. Equal `inputs` give equal bytes."""
    concern_list = concerns.find_concerns(inputs)
    summary, *sections = build_sections(inputs, concern_list)
    templates = files(__package__) / "templates"
    style = (templates / "page.css").read_text("utf-8")
    block_types = {type(block) for section in sections for block in section.blocks}
    script = "".join((templates / name).read_text("utf-8") for key, name in SCRIPT_FILES.items() if key in block_types)
    page = _TEMPLATE_ENVIRONMENT.get_template("page.html").render(
        protocol=inputs.manifest.protocol,
        freeze_id=inputs.freeze_id,
        byline=_format_byline(inputs),
        answer=build_answer(inputs),
        analyses=analyses.list_estimated_analyses(inputs),
        benchmarked=bool(inputs.cohorts),
        concerns=concern_list,
        passed_checks=concerns.describe_passed_checks(inputs),
        format_count=format_count,
        summary=summary,
        sections=sections,
        single_cohort=len(inputs.cohorts) == 1,
        style=style,
        style_digest=_hash_inline_source(style),
        script=script,
        script_digest=_hash_inline_source(script),
    )
    panels = (panel for section in (summary, *sections) for panel in section.iter_panels())
    figures = {f"figures/{panel.file}": panel.svg for panel in panels}
    return {name: text.encode() for name, text in {"report.html": page, **figures}.items()}


def _hash_inline_source(text: str) -> str:
    """Return the hash by which the Content-Security-Policy allows the inline style or script `text`."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _format_byline(inputs: ReportInputs) -> str:
    extent = [format_count(len(inputs.cohorts), "cohort") * bool(inputs.cohorts)]
    if len(inputs.cohorts) == 1:
        (cohort,) = inputs.cohorts.values()
        layers = glossary.list_layer_labels(cohort)
        layer_text = format_list(layers) if len(layers) < 5 else format_count(len(layers), "layer")
        extent = [glossary.describe_size(cohort), layer_text]
    if inputs.manifest.mechanisms:
        extent.append(format_count(len(inputs.manifest.mechanisms), "mechanism analysis", "mechanism analyses"))
    return " · ".join(filter(None, [format_list(inputs.manifest.protocol.authors, 5), *extent]))


def format_headline(inputs: ReportInputs) -> list[str]:
    """Return the banners of severe concerns, followed by the verdicts, effect size and certainty.

    The findings of mechanism analyses follow the benchmark's answer, or replace it if there is no benchmark.
    """
    answer = build_answer(inputs)
    banners = [concern.banner for concern in concerns.find_concerns(inputs) if concern.banner]
    facts = [" ".join([f"{fact.lead}.", *fact.lines]) for fact in answer.facts.values()]
    verdicts = [" ".join([verdict.lead, *verdict.lines]) for verdict in answer.verdicts]
    findings = [f"{analysis.title}. {analysis.finding}" for analysis in analyses.list_estimated_analyses(inputs)]
    if not inputs.cohorts:
        return [*banners, *verdicts, *findings, *facts]
    hypotheses = [f"As a hypothesis only. {finding}" for finding in findings]
    return [*banners, *verdicts, *facts, *answer.secondary, *hypotheses]


def format_concerns(inputs: ReportInputs) -> list[str]:
    """Return the text of each concern about the headline, most severe first."""
    return [concern.text for concern in concerns.find_concerns(inputs)]
