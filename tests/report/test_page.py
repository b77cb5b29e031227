import base64
import html
import re
from xml.etree import ElementTree

import pytest

import omicfreeze
from omicfreeze.report.page import render_report
from tests.report.builders import BETTER, make_cohort, make_entry, make_inputs, replace_cells


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def read_section(results, name):
    return extract_text(re.search(f'<section id="{name}">.*?</section>', results.report.read_text("utf-8"), re.S)[0])


def read_figure(results, name):
    return extract_text((results.report.parent / "figures" / f"{name}.svg").read_text("utf-8"))


@pytest.fixture(params=["complete", "hostile", "all_failed"])
def results(request):
    return request.getfixturevalue(request.param)


def test_each_download_link_embeds_its_figure_file(results):
    links = re.findall(
        r'download="([^"]+)" href="data:image/svg\+xml;base64,([^"]+)"', results.report.read_text("utf-8")
    )
    files = {path.name: path.read_bytes() for path in (results.report.parent / "figures").iterdir()}
    assert len(links) == len(files) > 0
    assert {name: base64.b64decode(content) for name, content in links} == files
    for name, content in files.items():
        assert re.fullmatch(r"[\w%~.-]+\.svg", name, re.ASCII)
        assert ElementTree.fromstring(content).tag == "{http://www.w3.org/2000/svg}svg"


def test_every_internal_link_has_a_unique_target(results):
    page = results.report.read_text("utf-8")
    ids = re.findall(r'<\w+ id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'href="#([^"]*)"', page)) <= set(ids)


def test_no_participant_is_named_and_no_number_is_undefined(results):
    page = extract_text(results.report.read_text("utf-8"))
    assert not re.search(r"-(sample|patient)-\d|\b(nan|inf)\b|None\b(?!\.)", page)
    assert results.freeze_id in page
    assert "no claim of clinical use or of biological causation" in page
    assert "independent implementation of Omicau's architecture" in page


def test_aggregating_again_gives_the_same_page(hostile):
    before = hostile.report.read_bytes()
    assert omicfreeze.aggregate(hostile.report.parents[1]).report.read_bytes() == before


def test_every_task_and_analysis_has_its_figure(complete):
    stems = {path.stem for path in (complete.report.parent / "figures").iterdir()}
    subjects = "methods contrasts roc precision_recall calibration layer_use covariates layer_gain noise_layer"
    subjects += " redundancy subgroups importance permutations cost"
    assert {f"main.{subject}" for subject in subjects.split()} <= stems
    assert {"multiclass.roc", "regression.observed", "survival.horizon_calibration", "main_by_batch.batches"} <= stems
    assert {"primary_contrasts", "controls_auroc"} <= stems


def test_figures_show_the_numbers_of_the_tables(complete):
    score = complete.metrics.query("cohort == 'main' and method == 'late_fusion' and metric == 'auroc'").iloc[0]
    expected = f"late_fusion {score.estimate:.3f} ({score.low:.3f} to {score.high:.3f})"
    assert expected in read_figure(complete, "main.methods")
    assert expected in read_figure(complete, "main_by_batch.methods")
    primary = read_figure(complete, "primary_contrasts").replace("\N{MINUS SIGN}", "-")
    rows = complete.contrasts.query("primary")
    assert len(rows) == 4
    for row in rows.itertuples():
        assert float(re.search(rf" {row.cohort}, \S+ (\S+) \(", primary)[1]) == pytest.approx(row.estimate, abs=5e-4)


def test_sample_counts_anchors_and_holdout_overlap_are_reported(complete):
    page = extract_text(complete.report.read_text("utf-8"))
    assert "Published: 50 samples. Observed here: 48, a difference of 2." in page
    assert "rna0 An earlier paper rna higher" in page
    assert re.search(r"What was shared with main .*? rna 12 12 12 [^(]+\(limit", page)
    assert "method-level" in read_figure(complete, "main.methods")
    assert "method-level" not in read_figure(complete, "outside.methods")


def test_deviations_keep_the_reason_and_the_former_primary_contrast(complete):
    deviations = read_section(complete, "deviations")
    assert "The layer is now chosen within each training set." in deviations
    assert "main late_fusion minus single_linear:rna" in deviations


def test_the_methods_paragraph_states_the_frozen_design(complete):
    paragraph = read_section(complete, "methods")
    for fact in (
        "3-fold",
        "2 repeats",
        "2 inner folds",
        "100 paired",
        "2 permutations",
        "The 4 primary",
        "1 amendment",
    ):
        assert fact in paragraph


def test_study_in_which_every_fit_failed_reports_the_failures(all_failed):
    assert all_failed.headline[0] == "No answer: one could not be compared with two."
    assert "no luck" in read_section(all_failed, "failures")
    assert "No fit failed" not in read_section(all_failed, "failures")
    assert "raised no alarm" not in read_section(all_failed, "methods")


def test_methods_paragraph_states_the_concerns():
    ledger = [make_entry("amend", results_existed=True), make_entry("smoke", holdouts={"outside": "0" * 64})]
    cohorts = {"trial": make_cohort(), "outside": make_cohort(trained_on="trial")}
    inputs = make_inputs(BETTER, cohorts=cohorts, ledger=ledger, methods={"rival": {"predictions": "rival.csv"}})
    files = render_report(replace_cells(inputs, "alarms", ["latent_pls"], ringing=True))
    paragraph = re.search("<blockquote>(.*?)</blockquote>", files["report.html"].decode())[1]
    for fact in ("an alarm for latent_pls", "1 after results existed", "it is exploratory", "not verified for leakage"):
        assert fact in paragraph
    assert b"rival (not verified)" in files["figures/trial.methods.svg"]


def test_a_layers_gain_stays_in_its_figure_when_it_is_primary():
    primary = {"a": "late_fusion", "b": "late_fusion_without:rna", "primary": True}
    inputs = make_inputs(BETTER, cohorts={"trial": make_cohort(analyses=["layer_gain"])}, contrasts=[primary])
    labels = set(ElementTree.fromstring(render_report(inputs)["figures/trial.layer_gain.svg"]).itertext())
    assert {"rna", "protein"} <= labels
