"""Layer scrambling, from the protocol to the report and the audit."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import omicfreeze
from omicfreeze.errors import InputError
from tests.audit.forging import change_table, get_findings, read_members, reseal_study
from tests.studies import append_text, get_finding_codes, write_cohort, write_study

pytestmark = pytest.mark.usefixtures("shared_worker")

SCRAMBLED_FILE = "run/scrambled/main.parquet"
DESIGN = "folds = 2\nrepeats = 2\ninner_folds = 2\nbootstraps = 100\npermutations = 1\n"
EXTRA_TOML = """
[methods.cleaned]
builtin = "early_linear"
prepare = ["quantile_normalise", "select_elastic_net"]

[methods.strict]
file = "strict.py"
object = "Strict"

[methods.elsewhere]
predictions = "elsewhere.csv"

[scrambling]
shares = [1, 0, 0.5]
"""
STRICT_METHOD = """
import numpy as np


class Strict:
    def fit(self, layers, y, context):
        self.training_values = layers["rna"][:, 1]

    def predict(self, layers):
        if np.isin(layers["rna"][:, 1], self.training_values).mean() > 0.7:
            raise ValueError("training values")
        return 1 / (1 + np.exp(-np.nan_to_num(layers["rna"][:, 0])))
"""


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory, shared_worker):
    directory = write_study(
        tmp_path_factory.mktemp("scrambled"), methods='["late_fusion", "forest"]', design=DESIGN, extra_toml=EXTRA_TOML
    )
    (directory / "strict.py").write_text(STRICT_METHOD)
    omicfreeze.freeze(directory)
    folds = omicfreeze.export(directory, kind="folds", out=directory / "elsewhere.csv")
    pd.read_csv(folds).assign(prediction=0.5).to_csv(folds, index=False)
    omicfreeze.run(directory, jobs=1)
    return directory


@pytest.fixture(scope="module")
def results(finished_study):
    return omicfreeze.run(finished_study)


@pytest.fixture
def study(finished_study, tmp_path):
    return shutil.copytree(finished_study, tmp_path / "study")


def get_losses(results):
    return results.tables["scrambling"].set_index(["method", "layer", "share"]).sort_index()


def test_the_loss_matches_scikit_learns_auroc_of_the_sealed_predictions(finished_study, results):
    y = pd.read_parquet(finished_study / "freeze/samples/main.parquet")["y"]
    sealed = pd.read_parquet(finished_study / SCRAMBLED_FILE).query("method != 'strict'")
    metrics = results.metrics.query("metric == 'auroc'").set_index("method")["estimate"]
    for key, rows in sealed.groupby(["method", "layer", "share"]):
        # Every fold has the same number of pairs, and so the same weight.
        folds = [each for _, each in rows.groupby(["repeat", "fold"])]
        score = np.mean([roc_auc_score(y[each["row"]], each["prediction"]) for each in folds])
        assert get_losses(results).loc[key, "estimate"] == pytest.approx(metrics[key[0]] - score, abs=1e-12)


def test_share_zero_changes_no_prediction(finished_study, results):
    observed = pd.read_parquet(finished_study / "run/predictions/main.parquet").query("permutation == 0")
    merged = (
        pd.read_parquet(finished_study / SCRAMBLED_FILE)
        .query("share == 0")
        .merge(observed, on=["method", "repeat", "row"])
    )
    assert merged["method"].nunique() == 4
    np.testing.assert_array_equal(merged["prediction_x"], merged["prediction_y"])
    rows = get_losses(results).xs(0, level="share").drop("elsewhere")
    assert (rows[["estimate", "low", "high"]] == 0).all(axis=None)


def test_a_method_that_cannot_be_scrambled_has_a_status_row_and_keeps_its_score(results):
    rows = get_losses(results)
    assert len(rows) == 5 * 2 * 3
    assert set(rows.loc["elsewhere", "status"]) == {"non_estimable"}
    assert rows.loc[("strict", "rna", 1), ["status", "reason"]].tolist() == ["failed", "ValueError: training values"]
    assert rows.loc[("strict", "protein", 1), "reason"] == "scrambling changed no prediction"
    assert set(results.metrics.query("metric == 'auroc'")["status"]) == {"estimated"}


def test_the_report_plots_the_loss_and_claims_no_cause(finished_study, results):
    assert "rely on the layer, not that the layer causes the outcome" in results.report.read_text()
    assert "Features scrambled (%)" in (finished_study / "results/figures/main.scrambling_1.svg").read_text()


def test_the_study_verifies_reads_back_and_exports(finished_study, results, tmp_path):
    assert (
        get_findings(finished_study)
        == get_findings(omicfreeze.export(finished_study, kind="audit", out=tmp_path / "a.zip"))
        == set()
    )
    pd.testing.assert_frame_equal(get_losses(omicfreeze.run(finished_study)), get_losses(results))


@pytest.mark.parametrize(
    ("change", "code", "file"),
    [
        (lambda t: t.iloc[1:], "scrambled.missing", SCRAMBLED_FILE),
        (lambda t: t[t["layer"] != "rna"], "scrambled.missing", SCRAMBLED_FILE),
        (lambda t: pd.concat([t, t.iloc[:1]]), "scrambled.duplicated", SCRAMBLED_FILE),
        (lambda t: pd.concat([t, t.iloc[:1].assign(share=0.3)]), "scrambled.unregistered", SCRAMBLED_FILE),
        (lambda t: t.assign(fold=0), "scrambled.fold", SCRAMBLED_FILE),
        (lambda t: t.assign(status="estimated"), "scrambled.status", SCRAMBLED_FILE),
        (lambda t: t.assign(prediction=t["prediction"] + 1), "scrambled.range", SCRAMBLED_FILE),
        (lambda t: t.assign(prediction=1 - t["prediction"]), "results.mismatch", "results/scrambling.csv"),
    ],
)
def test_a_resealed_forgery_is_detected(study, change, code, file):
    change_table(study, SCRAMBLED_FILE, change)
    reseal_study(study)
    assert get_findings(study) == {(code, file)}


def test_a_table_omitted_from_the_seal_is_detected(study):
    (study / SCRAMBLED_FILE).unlink()
    reseal_study(study)
    assert get_findings(study) == {("file.unsealed", SCRAMBLED_FILE)}


def test_a_refit_detects_rank_preserving_forged_predictions(study):
    change_table(
        study, SCRAMBLED_FILE, lambda t: t.assign(prediction=t["prediction"] / np.where(t["share"] == 1, 2, 1))
    )
    reseal_study(study)
    omicfreeze.aggregate(study)
    assert get_findings(study) == set()
    assert get_findings(study, refit=6) == {("refit.mismatch", SCRAMBLED_FILE)}


def test_an_amendment_carries_scrambled_predictions_over(study):
    append_text(study / "protocol.toml", '[[contrasts]]\na = "forest"\nb = "late_fusion"\n')
    costs, before = pd.read_parquet(study / "run/costs/main.parquet"), (study / SCRAMBLED_FILE).read_bytes()
    omicfreeze.amend(study, "One extra_toml contrast")
    omicfreeze.run(study, jobs=1)
    assert (study / SCRAMBLED_FILE).read_bytes() == before
    is_refitted = pd.read_parquet(study / "run/costs/main.parquet")["wall_seconds"] != costs["wall_seconds"]
    assert set(costs["method"][is_refitted]) == {"strict"}
    assert get_findings(study) == set()


def test_the_loss_grows_for_a_signal_layer_and_is_zero_for_noise_in_every_task(tmp_path):
    tasks = ("binary", "regression", "multiclass", "survival")
    extra_toml = "".join(
        write_cohort(tmp_path, t, task=t, patients=60, keys='analyses = ["noise_layer"]') for t in tasks
    )
    extra_toml += write_cohort(
        tmp_path, "far", patients=60, seed=1, keys='trained_on = "binary"\nanalyses = ["noise_layer"]'
    )
    extra_toml += '[methods.all]\nbuiltin = "early_linear"\nlayers = ["rna", "noise"]\ncohorts = ["far", '
    extra_toml += f'{", ".join(map(repr, tasks))}]\n[scrambling]\nshares = [0.2, 1]\nmethods = ["all"]\n'
    write_study(
        tmp_path,
        methods='["early_linear"]',
        design="folds = 3\nbootstraps = 200\npermutations = 0\n",
        extra_toml=extra_toml,
    )
    omicfreeze.freeze(tmp_path)
    rows = omicfreeze.run(tmp_path, jobs=1).tables["scrambling"].set_index(["layer", "share", "cohort"]).sort_index()
    assert set(rows.loc["rna", 1].index) == {*tasks, "far"}
    assert (rows.loc["rna", 1]["low"] > 0).all()
    assert (rows.loc["rna", 1]["estimate"] > 2 * rows.loc["rna", 0.2]["estimate"]).all()
    assert (rows.loc["noise", "low"] < 0).all()
    assert (rows.loc["noise", "high"] > 0).all()
    assert not (tmp_path / "run/scrambled/main.parquet").exists()
    assert get_findings(tmp_path) == set()


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ("shares = [20]", "protocol.bad_value"),
        ("shares = []", "protocol.bad_value"),
        ('methods = ["blend"]', "protocol.unknown_method"),
        ('cohorts = ["man"]', "protocol.unknown_cohort"),
    ],
)
def test_check_rejects_an_invalid_scrambling_table(tmp_path, keys, code):
    with pytest.raises(InputError) as raised:
        omicfreeze.check(write_study(tmp_path, extra_toml=f"[scrambling]\n{keys}\n"))
    assert get_finding_codes(raised) == {code}


def test_a_failed_scrambling_is_counted_and_is_a_concern(results):
    assert results.failed_fits == (get_losses(results)["status"] == "failed").sum() > 0
    assert "With a layer scrambled, strict failed to predict." in results.concerns


def test_the_preregistration_and_the_methods_paragraph_state_steps_and_shares(finished_study, results, tmp_path):
    registered = read_members(omicfreeze.export(finished_study, kind="protocol", out=tmp_path / "p.zip"))[
        "README.md"
    ].decode()
    assert "- Scrambled for forest: shares of 0.0, 0.5, 1.0 of each layer." in registered
    assert re.search(r"- Method cleaned: .* after .*quantile.*, then .*elastic", registered)
    paragraph = results.report.read_text().partition("<blockquote>")[2]
    assert "Elastic-net selection and the fit after it were repeated without each inner fold" in paragraph
