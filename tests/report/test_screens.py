"""The report, the pre-registration and `check` for a screen under false-discovery control."""

from zipfile import ZipFile

import numpy as np
import pandas as pd

import omicfreeze
from omicfreeze.cli.terminal import print_check
from tests.analyses.studies import run_study
from tests.report.test_page import extract_text, read_section

PROTOCOL = """
title = "Panel"
seed = 1
labels.cohorts.panel = "Serum"
[design]
methods = ["late_fusion", "single_linear"]
multiplicity = "benjamini_hochberg"
folds = 3
inner_folds = 2
repeats = 2
permutations = 0
bootstraps = 50
sign_flips = 99
[cohorts.panel]
task = "regression"
samples = { path = "samples.csv", id = "id" }
outcome.columns = ["y0", "y1", "y2", "flat"]
group = "id"
layers.rna.path = "rna.csv"
layers.protein.path = "protein.csv"
"""


def test_a_screen_is_summarised_with_its_exclusions_and_without_holm(tmp_path, capsys):
    rng, ids = np.random.default_rng(0), pd.Index([f"s{index}" for index in range(40)], name="id")
    for name, prefix, count in ("rna", "r", 6), ("protein", "p", 6), ("samples", "y", 3):
        table = pd.DataFrame(rng.normal(size=(40, count)), ids).add_prefix(prefix)
        (table.assign(flat=1.5) if name == "samples" else table).to_csv(tmp_path / f"{name}.csv")
    (tmp_path / "protocol.toml").write_text(PROTOCOL)
    print_check(omicfreeze.check(tmp_path))
    output = capsys.readouterr().out
    assert "panel: a screen of 3 cohorts of 4 declared, regression, each with 40 samples" in output
    assert output.count("  methods:") == 1
    results = run_study(tmp_path)
    assert "Serum: flat the outcome is the same for every sample" in read_section(results, "exclusions")
    paragraph = read_section(results, "methods")
    assert "In each of 3 cohorts of the screen Serum (40 samples), a continuous outcome (y0, y1 and y2)" in paragraph
    assert "1 further cohort was excluded" in paragraph
    with ZipFile(omicfreeze.export(tmp_path, kind="protocol", out=tmp_path / "deposit.zip")) as archive:
        readme = archive.read("README.md").decode()
    assert "Excluded before any fit: panel:flat" in readme
    for text in (extract_text(results.report.read_text("utf-8")), readme):
        assert "Benjamini" in text
        assert "holm" not in text.lower()
