"""Display labels, the methods paragraph, the TRIPOD+AI checklist and `export --kind paper`."""

import csv
import io
import re
import shutil
import struct
import subprocess
from dataclasses import replace
from xml.etree import ElementTree
from zipfile import ZipFile

import pandas as pd
import pytest

import omicfreeze
from omicfreeze.audit.renderings import build_report_inputs
from omicfreeze.errors import InputError, IntegrityError
from omicfreeze.report.charts.canvas import Canvas
from omicfreeze.report.charts.printing import convert_chart
from omicfreeze.report.document import Table
from omicfreeze.report.latex import escape_latex, render_table
from omicfreeze.report.page import render_report
from omicfreeze.report.sections.publication import format_methods_paragraph
from omicfreeze.report.sections.tripod import build_checklist_blocks
from omicfreeze.schemas.labels import Labels
from omicfreeze.store.ledger import read_ledger
from omicfreeze.store.sealed import load_current_freeze, load_sealed_run
from tests.analyses.studies import run_study
from tests.report.builders import BETTER, make_cohort, make_inputs
from tests.report.test_page import extract_text
from tests.studies import QUICK_DESIGN, append_text, write_study

MARKUP_LABEL = r"=1+1 <b>&_$%#{^^5c}~ \input{x} IL-1β"
LABELS_TOML = f"[labels]\ncohorts.main = 'Trial A'\nlayers.rna = 'mRNA'\nmethods.late_fusion = '{MARKUP_LABEL}'\n"


def run_small_study(directory, extra_toml=""):
    methods = '["late_fusion", "single_linear"]'
    return run_study(write_study(directory, methods=methods, design=QUICK_DESIGN, extra_toml=extra_toml))


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return run_small_study(tmp_path_factory.mktemp("labelled"), LABELS_TOML)


@pytest.fixture(scope="module")
def paper(labelled, tmp_path_factory):
    directory = tmp_path_factory.mktemp("paper")
    (directory / "labels.toml").write_text("labels.cohorts.main = 'Trial B'")
    out = directory / "paper.zip"
    omicfreeze.export(labelled.report.parents[1], kind="paper", out=out, labels=directory / "labels.toml")
    with ZipFile(out) as archive:
        archive.extractall(directory)
    return directory


def read_csv_rows(path):
    return list(csv.reader(io.StringIO(path.read_text("utf-8-sig"))))


def test_labels_change_no_result_and_no_file_name(labelled, tmp_path):
    unlabelled = run_small_study(tmp_path)
    for name in labelled.tables.keys() - {"costs"}:
        pd.testing.assert_frame_equal(labelled.tables[name], unlabelled.tables[name])
    names = [{path.name for path in each.report.parent.rglob("*")} for each in (labelled, unlabelled)]
    assert names[0] == names[1]
    page = labelled.report.read_text("utf-8")
    assert "<b>&" not in page
    assert MARKUP_LABEL in extract_text(page)
    assert "single_linear: mRNA" in extract_text(page)


def test_no_labelled_name_remains_in_a_figure_or_the_answer(complete):
    study = complete.report.parents[1]
    run = load_sealed_run(study, load_current_freeze(study))
    inputs = build_report_inputs(run, read_ledger(study), complete.tables)
    labels = Labels(cohorts={"main": "C1", "outside": "C2"}, layers={"rna": "L1"}, methods={"late_fusion": "M1"})
    protocol = inputs.manifest.protocol.model_copy(update={"labels": labels})
    inputs = replace(inputs, manifest=inputs.manifest.model_copy(update={"protocol": protocol}))
    files = render_report(inputs)
    files["answer"] = re.search(b"<header.*?</header>", files.pop("report.html"), re.S)[0]
    files["paragraph"] = format_methods_paragraph(inputs).encode()
    pattern = re.compile(r"\b(main|outside|rna|late_fusion)\b")
    assert [name for name, content in files.items() if pattern.search(extract_text(content.decode()))] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("layers.rnaa = 'RNA'", "'rnaa', which is not among the study's layers"),
        ("layers.rna = 'protein'", "would show both 'protein' and 'rna'"),
        ("cohorts.main = ' '", "labels.cohorts.main"),
    ],
)
def test_invalid_labels_are_rejected_before_the_freeze(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        omicfreeze.check(write_study(tmp_path, extra_toml=f"[labels]\n{line}\n"))


@pytest.mark.parametrize("text", ["[labels", "title = 'x'", "labels.layer.rna = 'x'", "labels.methods.absent = 'x'"])
def test_an_invalid_labels_file_is_rejected(labelled, tmp_path, text):
    (labels := tmp_path / "labels.toml").write_text(text)
    with pytest.raises(InputError) as caught:
        omicfreeze.export(labelled.report.parents[1], kind="paper", out=tmp_path / "paper.zip", labels=labels)
    assert [finding.code for finding in caught.value.findings] == ["labels.invalid"]


def test_edited_results_are_not_exported(labelled, tmp_path):
    study = shutil.copytree(labelled.report.parents[1], tmp_path / "study")
    append_text(study / "results/metrics.csv", "\n")
    with pytest.raises(IntegrityError):
        omicfreeze.export(study, kind="paper", out=tmp_path / "paper.zip")
    assert not (tmp_path / "paper.zip").exists()


def test_every_figure_has_three_formats_at_a_column_width(labelled, paper):
    rows = [row for row in read_csv_rows(paper / "index.csv") if row[0].startswith("figures/")]
    assert len(rows) == len(list((labelled.report.parent / "figures").iterdir()))
    assert {row[4] for row in rows} == {"85", "180"}
    for stem, *_, width_mm, _, _ in rows:
        png, pdf = ((paper / f"{stem}.{suffix}").read_bytes() for suffix in ("png", "pdf"))
        assert ElementTree.parse(paper / f"{stem}.svg").getroot().get("width") == f"{width_mm}mm"
        assert struct.unpack(">I", png[16:20])[0] == pytest.approx(int(width_mm) / 25.4 * 300, abs=4)
        assert struct.unpack_from(">I", png, png.index(b"pHYs") + 4)[0] == round(300 / 0.0254)
        assert float(re.search(rb"/MediaBox \[0 0 ([\d.]+)", pdf)[1]) == pytest.approx(int(width_mm) / 25.4 * 72, abs=1)
        assert b"/FontFile" in pdf


@pytest.mark.parametrize(("width", "expected"), [(150, (85, 9)), (400, (85, 7.2)), (500, (180, 9)), (860, (180, 7.1))])
def test_the_column_width_keeps_text_between_7_and_9_points(width, expected):
    chart = convert_chart(Canvas(width).render_svg(20, "Empty"))
    assert (chart.width_mm, chart.font_points) == expected


def test_tables_have_the_results_and_keep_labels_as_text(labelled, paper):
    stem = paper / "tables/trial-b-every-metric-of-every-method"
    score = labelled.metrics.query("method == 'late_fusion' and metric == 'auroc'").iloc[0]
    expected = [f"'{MARKUP_LABEL}", f"{score.estimate:.3f} ({score.low:.3f} to {score.high:.3f})"]
    assert expected in [row[:2] for row in read_csv_rows(stem.with_suffix(".csv"))]
    assert f"{escape_latex(MARKUP_LABEL)} & {score.estimate:.3f}" in stem.with_suffix(".tex").read_text("utf-8")
    assert "In Trial B (48 samples" in (paper / "methods.txt").read_text("utf-8")


def test_latex_special_characters_are_escaped():
    assert escape_latex(r"\x{a_b} 5% ^^5c") == r"\textbackslash{}x\{a\_b\} 5\% \textasciicircum{}\textasciicircum{}5c"
    assert "\n{[}1{]} & a\\par b \\\\\n" in render_table(Table("", [], [["[1]", "a\nb"]]), "Caption")


def test_the_supplement_compiles(paper):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "supplement"]
    result = subprocess.run(command, cwd=paper, capture_output=True, check=False)
    assert result.returncode == 0, result.stdout[-1000:]


@pytest.mark.parametrize("cohort_count", [3, 30])
def test_cohorts_with_one_design_are_described_once(cohort_count):
    cohorts = {f"site{index}": make_cohort() for index in range(cohort_count)} | {"other": make_cohort(["dna", "rna"])}
    paragraph = format_methods_paragraph(make_inputs(*[BETTER] * len(cohorts), cohorts=cohorts))
    assert paragraph.count("protein (50 features) and rna (50 features)") == 1
    assert f"In each of {cohort_count} cohorts" in paragraph
    assert "In other (90 samples in 45 groups)" in paragraph
    assert ("site2" in paragraph) == (cohort_count == 3)


def test_variants_of_a_method_are_described_by_their_differences():
    svm = {"estimator": "sklearn.svm.SVC", "parameters": {"kernel": "linear", "C": 1}}
    methods = {
        "normalised": {"builtin": "latent_pls", "prepare": [{"step": "quantile_normalise"}]},
        "narrow": {"builtin": "latent_pls", "layers": ["rna"]},
        "svm": svm,
        "svm_10": svm | {"parameters": {"kernel": "linear", "C": 10}},
    }
    paragraph = format_methods_paragraph(make_inputs(BETTER, methods=methods))
    assert paragraph.count("partial least squares") == paragraph.count("sklearn.svm.SVC") == 1
    assert "Variants of latent_pls were narrow (on rna) and normalised (after quantile normalisation)." in paragraph
    assert "A variant of svm was svm_10 (with C = 10)." in paragraph


def test_the_checklist_has_the_52_entries_of_the_27_items():
    def read_checklist(**cohorts):
        return {row[0]: row[2:] for row in list(build_checklist_blocks(make_inputs(BETTER, cohorts=cohorts)))[1].rows}

    internal = read_checklist(trial=make_cohort())
    external = read_checklist(trial=make_cohort(subgroups=["sex"]), outside=make_cohort(trained_on="trial"))
    assert len(internal) == 52
    assert {int(re.match(r"\d+", number)[0]) for number in internal} == set(range(1, 28))
    assert all(answer or task for answer, task in internal.values())
    assert internal["17"][0] == ""
    assert "5-fold" in internal["12a"][0]
    assert internal["16"] == ["The study has no external holdout.", ""]
    assert "outside was only predicted, by models trained on trial" in external["16"][0]
    assert "reported by sex" in external["23a"][0]
