"""The report of a study with mechanism analyses, using a stub kind."""

import re
import sys
from dataclasses import replace
from types import SimpleNamespace
from typing import ClassVar

import pandas as pd
import pytest

from omicfreeze.analyses.schema import AnalysisRow, AnalysisSpec
from omicfreeze.report.page import format_concerns, format_headline, render_report
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.manifest import FrozenMechanism
from omicfreeze.schemas.record import Pin, Record
from omicfreeze.schemas.summaries import Note
from tests.report.builders import BETTER, EARLIER, make_inputs


class Probe(AnalysisSpec):
    table: Source
    result_tables: ClassVar = {"probe": Record}


@pytest.fixture(autouse=True)
def probe_section(monkeypatch):
    module = SimpleNamespace(TITLE="Probe", build_blocks=lambda item: [f"The findings of {item.name}.", "Detail."])
    monkeypatch.setitem(sys.modules, "omicfreeze.analyses.probe.report", module)


def make_analysis_inputs(notes=(), **statuses):
    inputs = make_inputs(BETTER)
    spec = Probe(kind="probe", table=Source(path="effects.csv", citation="An earlier paper"))
    frozen = FrozenMechanism.model_construct(
        sources={"table": Pin(sha256=EARLIER, size=1)}, notes=notes, libraries={"probing": "1.2"}
    )
    cohort = inputs.manifest.cohorts["trial"]
    cohort = cohort.model_copy(update={"summary": cohort.summary.model_copy(update={"task": "none"})})
    protocol = inputs.manifest.protocol.model_copy(update={"mechanisms": dict.fromkeys(statuses, spec)})
    changes = {"protocol": protocol, "cohorts": {"trial": cohort}, "mechanisms": dict.fromkeys(statuses, frozen)}
    states = [
        AnalysisRow(analysis=name, kind="probe", units=1, unfinished=0, status=status, reason="collinear").model_dump()
        for name, status in statuses.items()
    ]
    tables = {name: table.iloc[:0] for name, table in inputs.tables.items()} | {"mechanisms": pd.DataFrame(states)}
    tables["probe"] = pd.DataFrame({"analysis": []})
    return replace(inputs, manifest=inputs.manifest.model_copy(update=changes | {"contrasts": ()}), tables=tables)


def test_study_without_a_benchmark_reports_only_hypotheses():
    inputs = make_analysis_inputs(first="estimated")
    assert format_headline(inputs) == [
        "Probe: first. The findings of first.",
        "Exploratory. Each analysis was frozen before it ran. None confirms a hypothesis or shows causation.",
    ]
    assert format_concerns(inputs) == []
    page = render_report(inputs)["report.html"].decode()
    for text in ("The findings of first.", "An earlier paper", "samples.csv", "with no outcome to predict"):
        assert text in page
    assert "Frozen settings" in page
    assert "probing 1.2" in page
    for text in ("leakage", "Holdouts", "DOME", "bootstraps", "masked_fusion"):
        assert text not in page


def render_header(inputs):
    return render_report(inputs)["report.html"].decode().partition("<header")[2].partition("</header>")[0]


def test_header_shows_the_first_four_findings_escaped():
    header = render_header(
        make_analysis_inputs(**dict.fromkeys(["<a>", "b", "c", "d", "e", "f"], "estimated"), aa="failed")
    )
    assert re.findall(r"The findings of (.*?)\.", header) == ["&lt;a&gt;", "b", "c", "d"]
    assert '<a href="#analysis-6">And 2 more analyses</a>' in header
    assert header.index("The findings") < header.index("The analysis aa has no result")
    assert "Detail." not in header


def test_findings_follow_the_answer_of_a_benchmark():
    benchmark, analyses = make_inputs(BETTER), make_analysis_inputs(first="estimated")
    both = {"cohorts": benchmark.manifest.cohorts, "contrasts": benchmark.manifest.contrasts}
    inputs = replace(
        analyses, manifest=analyses.manifest.model_copy(update=both), tables=analyses.tables | benchmark.tables
    )
    assert format_headline(inputs) == [
        *format_headline(benchmark),
        "As a hypothesis only. Probe: first. The findings of first.",
    ]
    header = render_header(inputs)
    assert header.index("Is anything wrong?") < header.index("The findings of first.")


def test_an_analysis_without_a_result_or_with_a_warning_is_a_concern():
    inputs = make_analysis_inputs(
        [Note(code="probe.overlap", message="Few genes overlap.", warning=True)], first="non_estimable"
    )
    assert format_headline(inputs)[0] == "No analysis gave a result."
    assert format_concerns(inputs) == ["The analysis first has no result: collinear.", "first: Few genes overlap."]
    assert b"Analyses that gave no result" in render_report(inputs)["report.html"]
