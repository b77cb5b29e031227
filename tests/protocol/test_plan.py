import pytest

import omicfreeze
from omicfreeze.protocol.loading import load_protocol
from omicfreeze.protocol.plan import plan_methods
from tests.studies import append_text, write_cohort, write_study


def plan_study(study):
    return omicfreeze.check(study).manifest


def get_primary_contrasts(manifest):
    return {(item.cohort, item.a, item.b) for item in manifest.contrasts if item.primary}


def test_the_default_primary_contrast_is_in_internal_cohorts_only(tmp_path):
    extra_toml = write_cohort(tmp_path, "outside", seed=1, keys='trained_on = "main"')
    extra_toml += write_cohort(tmp_path, "control", seed=2, keys='role = "control"')
    manifest = plan_study(write_study(tmp_path, extra_toml=extra_toml))
    assert get_primary_contrasts(manifest) == {("main", "late_fusion", "single_linear")}
    others = {"single_linear", "single_linear:protein", "single_linear:rna"}
    for cohort in ("main", "outside", "control"):
        assert {item.b for item in manifest.contrasts if item.cohort == cohort} == others


@pytest.mark.parametrize(("keys", "cohorts"), [("", {"main", "outside"}), ('exploratory = "seen"', {"main"})])
def test_a_named_holdout_is_primary_unless_it_is_exploratory(tmp_path, keys, cohorts):
    extra_toml = write_cohort(tmp_path, "outside", seed=1, keys=f'trained_on = "main"\n{keys}')
    extra_toml += (
        '[[contrasts]]\na = "single_linear:rna"\nb = "late_fusion"\nprimary = true\ncohorts = ["main", "outside"]'
    )
    expected = {(cohort, "single_linear:rna", "late_fusion") for cohort in cohorts}
    assert get_primary_contrasts(plan_study(write_study(tmp_path, extra_toml=extra_toml))) == expected


def test_analyses_add_their_methods_and_contrasts(tmp_path):
    keys = 'covariates = ["age", "sex"]\nbatch = "site"\nanalyses = ["layer_gain", "noise_layer", "leave_batch_out"]'
    manifest = plan_study(write_study(tmp_path, keys=keys))
    layers = {method.name: method.layers for method in manifest.cohorts["main"].methods}
    assert layers["late_fusion"] == ("protein", "rna")
    assert layers["late_fusion_without:rna"] == ("protein",)
    assert layers["covariates_only"] == ("covariates",)
    assert layers["covariates_plus_omics"] == ("covariates", "protein", "rna")
    assert layers["late_fusion_with_noise"] == ("noise", "protein", "rna")
    purposes = [item.purpose for item in manifest.contrasts if item.cohort == "main" and item.purpose != "context"]
    assert sorted(purposes) == ["fusion", "layer_gain", "layer_gain", "noise_layer", "registered"]
    assert ("main", "covariates_plus_omics", "covariates_only") in get_primary_contrasts(manifest)
    assert (manifest.cohorts["main_by_batch"].repeats, manifest.cohorts["main_by_batch"].folds) == (1, 3)


@pytest.mark.parametrize(
    ("methods", "contrast", "pattern"),
    [
        ('["late_fusoin"]', "", "Did you mean 'late_fusion'"),
        ('["late_fusion", "single_linear:RNA"]', "", "Did you mean 'single_linear:rna'"),
        ('["late_fusion"]', 'a = "late_fusion"\nb = "early_linear"', "contrasts.1 names 'early_linear'"),
        ('["late_fusion"]', 'a = "late_fusion"\nb = "late_fusion"', "with itself"),
        ('["late_fusion"]', 'a = "late_fusion"\nb = "x"\ncohorts = ["mian"]', "Did you mean 'main'"),
    ],
)
def test_unknown_names_are_rejected(tmp_path, methods, contrast, pattern):
    append_text(write_study(tmp_path, methods=methods) / "protocol.toml", contrast and f"[[contrasts]]\n{contrast}")
    with pytest.raises(omicfreeze.InputError, match=pattern):
        plan_study(tmp_path)


def test_design_above_the_limit_is_rejected_before_any_work(tmp_path):
    write_study(
        tmp_path, methods=None, patients=50, design="permutations = 1000\nrepeats = 100\nfolds = 2\ninner_folds = 2\n"
    )
    with pytest.raises(omicfreeze.InputError, match="the limit is 100,000,000"):
        omicfreeze.freeze(tmp_path)
    assert not (tmp_path / "freeze").exists()


def test_a_registered_contrast_keeps_its_direction_beside_an_analysis(tmp_path):
    extra_toml = '[[contrasts]]\na = "covariates_only"\nb = "covariates_plus_omics"\n'
    contrasts = plan_study(write_study(tmp_path, keys='covariates = ["age"]', extra_toml=extra_toml)).contrasts
    purposes = {item.a: item.purpose for item in contrasts if item.a.startswith("covariates")}
    assert purposes == {"covariates_only": "registered", "covariates_plus_omics": "covariates"}


def test_blend_receives_declared_covariates_from_format_3_and_keeps_an_omics_only_score(tmp_path):
    study = write_study(tmp_path, keys='covariates = ["age", "sex"]')
    protocol, summary = load_protocol(study), plan_study(study).cohorts["main"].summary
    protocol = protocol.model_copy(update={"design": protocol.design.model_copy(update={"methods": ("blend",)})})

    def plan_blends(manifest_format):
        methods = plan_methods(protocol, "main", summary, {}, (), manifest_format)
        return {method.name: method.layers for method in methods if method.kind == "blend"}

    assert plan_blends(3) == {"blend": ("covariates", "protein", "rna"), "blend_omics_only": ("protein", "rna")}
    assert plan_blends(1) == plan_blends(2) == {"blend": ("protein", "rna")}
