import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import omicfreeze
from omicfreeze.fault_injection.processes import run_units_in_process
from omicfreeze.store.layout import get_run_file
from tests.models.conftest import DESIGN
from tests.studies import get_finding_codes, invoke_cli, replace_text, write_cohort, write_study


def read_holdout_predictions(study, method):
    table = pd.read_parquet(study / get_run_file("predictions", "new")).query("method == @method and permutation == 0")
    return table.sort_values("row").filter(like="prediction").to_numpy()


@pytest.mark.parametrize(
    "method", ["late_fusion", "blend", "masked_fusion", "covariates_plus_omics", "prepared", "tuned", "custom"]
)
def test_predictions_equal_those_of_the_holdout_run(study, method, tmp_path):
    fitted = omicfreeze.fit(study, cohort="main", method=method, out=tmp_path / "model")
    layers = {
        "rna": study / "new_rna.csv",
        "protein": study / "new_protein.csv",
        "covariates": study / "new_samples.csv",
    }
    table = omicfreeze.predict(fitted, layers, allow_code=method in ("tuned", "custom")).table
    np.testing.assert_allclose(
        table.sort_values("id")[["prediction"]], read_holdout_predictions(study, method), atol=1e-6
    )
    assert omicfreeze.verify(fitted, expect=fitted.model_id).ok
    assert ("every training sample's values" in fitted.card) == (method == "prepared")


def test_the_model_of_a_holdout_uses_the_shared_features_and_their_totals(tmp_path):
    holdout = write_cohort(study := tmp_path / "study", "new", task="multiclass", seed=1, keys='trained_on = "main"')
    write_study(study, task="multiclass", methods='["early_linear"]', design=DESIGN, extra_toml=holdout)
    for name, absent in (("main", []), ("new", ["rna0", "rna5"])):
        np.exp(pd.read_csv(path := study / f"{name}_rna.csv", index_col=0)).drop(columns=absent).to_csv(path)
        replace_text(study / "protocol.toml", f'"{name}_rna.csv"', f'"{name}_rna.csv"\nlayers.rna.transform = "clr"')
    omicfreeze.freeze(study)
    with run_units_in_process():
        omicfreeze.run(study, jobs=1)
    fitted = omicfreeze.fit(study, cohort="new", method="early_linear", out=tmp_path / "model")
    table = omicfreeze.predict(fitted, {name: study / f"new_{name}.csv" for name in ("rna", "protein")}).table
    assert list(table) == ["id", "prediction_low", "prediction_middle", "prediction_high"]
    np.testing.assert_allclose(table.iloc[:, 1:], read_holdout_predictions(study, "early_linear"), atol=1e-6)


def test_the_card_has_the_freeze_id_and_the_sealed_performance(study, model):
    results = omicfreeze.run(study)
    scores = results.metrics.query("method == 'late_fusion' and metric == 'auroc'").set_index("cohort")["estimate"]
    assert results.freeze_id in model.card
    assert f"| main | cross-validation | auroc | {scores['main']:.3f} |" in model.card
    assert f"| new | holdout | auroc | {scores['new']:.3f} |" in model.card


def test_the_file_has_no_sample_id_or_local_path(study, model):
    with zipfile.ZipFile(model.path) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any(text.encode() in content for text in ("main-sample", "main-patient", str(study), "main_rna.csv"))


def test_fitting_again_gives_the_same_file_and_never_overwrites_another(study, model):
    arguments = ["fit", study, "--cohort", "main", "--out", model.path, "--method"]
    assert model.model_id in invoke_cli(*arguments, "late_fusion").stdout
    assert "export.exists" in invoke_cli(*arguments, "single_linear").stderr


@pytest.mark.parametrize(("cohort", "method", "expected"), [("mian", "blend", "'main'"), ("main", "blnd", "'blend'")])
def test_an_unknown_name_is_refused(study, cohort, method, expected, tmp_path):
    with pytest.raises(omicfreeze.InputError, match=f"Did you mean {expected}"):
        omicfreeze.fit(study, cohort=cohort, method=method, out=tmp_path / "model")


def test_a_changed_source_is_refused(study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "study")
    replace_text(copy / "main_rna.csv", "rna0", "rnaX")
    with pytest.raises(omicfreeze.IntegrityError) as raised:
        omicfreeze.fit(copy, cohort="main", method="blend", out=tmp_path / "model")
    assert get_finding_codes(raised) == {"source.changed"}


def test_a_study_without_a_run_is_refused(tmp_path):
    omicfreeze.freeze(write_study(tmp_path))
    with pytest.raises(omicfreeze.InputError, match="no finished run"):
        omicfreeze.fit(tmp_path, cohort="main", method="late_fusion", out=tmp_path / "model")


def test_results_show_themselves_in_a_notebook_with_text_escaped(study, model):
    results = omicfreeze.run(study)
    results.concerns.append("<script>")
    html = results._repr_html_()
    assert "<td>late_fusion</td>" in html
    assert "&lt;script&gt;" in html
    assert "<td>protein</td>" in omicfreeze.check(study)._repr_html_()
    assert "Verified freeze" in omicfreeze.verify(model)._repr_html_()
    assert "new-sample-000" in omicfreeze.predict(model, {"rna": study / "new_rna.csv"})._repr_html_()


def test_another_environment_fits_only_if_a_refit_agrees(study, model, tmp_path, monkeypatch):
    monkeypatch.setattr("omicfreeze.env.version", lambda name: "99")
    with run_units_in_process():
        fitted = omicfreeze.fit(study, cohort="main", method="late_fusion", out=tmp_path / "model")
        assert ["is 99 here" in each.card for each in (fitted, model)] == [True, False]
        monkeypatch.setattr("omicfreeze.comparators.ensemble.late_fusion.fuse_predictions", lambda p, *_: p[0])
        with pytest.raises(omicfreeze.IntegrityError) as raised:
            omicfreeze.fit(study, cohort="main", method="late_fusion", out=tmp_path / "other")
    assert {"refit.mismatch", "refit.environment"} <= get_finding_codes(raised)
    assert not (tmp_path / "other").exists()


def test_a_study_of_format_1_can_be_fitted(tmp_path):
    fixture_directory, study = Path(__file__).parents[1] / "fixtures" / "format-1", tmp_path / "study"
    with zipfile.ZipFile(fixture_directory / "audit.zip") as archive:
        archive.extractall(study, [name for name in archive.namelist() if "/" in name or name == "ledger.jsonl"])
    shutil.copy(fixture_directory / "protocol.toml", study)
    write_cohort(study, "main", patients=12)
    with run_units_in_process():
        fitted = omicfreeze.fit(study, cohort="main", method="early_linear", out=tmp_path / "model")
    assert "A refit of one fold agrees" in fitted.card
    assert omicfreeze.predict(fitted, {"rna": study / "main_rna.csv"}).table["prediction"].nunique() == 24
