"""The default contrast of each kind of cohort, its margin, and the repeats that it is given."""

import pytest

import omicfreeze
from omicfreeze.protocol import plan
from omicfreeze.schemas.protocol import Design
from tests.studies import list_fit_batches, replace_text, write_study

JOINT_METHODS = '["joint_linear", "best_layer", "early_linear"]'
DEFAULT_REPEATS = "folds = 2\ninner_folds = 2\npermutations = 2\n"


def plan_study(directory, methods=JOINT_METHODS, **settings):
    return omicfreeze.check(write_study(directory, methods=methods, **settings)).manifest


def list_contrasts(contrasts):
    return [(item.a, item.b, item.primary, item.purpose) for item in contrasts if item.purpose != "context"]


def test_two_layers_ask_about_fusion_and_report_coverage_apart(tmp_path):
    assert list_contrasts(plan_study(tmp_path, methods=None).contrasts) == [
        ("joint_linear", "best_layer", True, "registered"),
        ("best_layer", "best_layer_alone", False, "coverage"),
    ]


def test_covariates_ask_what_omics_adds(tmp_path):
    manifest = plan_study(tmp_path, keys='covariates = ["age"]')
    assert list_contrasts(manifest.contrasts)[0] == ("covariates_plus_omics", "covariates_only", True, "registered")
    assert ("joint_linear", "best_layer", False, "fusion") in list_contrasts(manifest.contrasts)
    assert {m.kind for m in manifest.cohorts["main"].methods if m.name.startswith("covariates")} == {"joint_linear"}


def test_one_layer_asks_whether_it_predicts(tmp_path):
    write_study(tmp_path, methods=None)
    replace_text(tmp_path / "protocol.toml", 'layers.protein.path = "main_protein.csv"', "")
    contrasts = omicfreeze.check(tmp_path).manifest.contrasts
    assert list_contrasts(contrasts) == [("best_layer", "intercept_only", True, "registered")]


@pytest.mark.parametrize("manifest_format", [1, 2])
def test_released_formats_keep_their_default_contrast_and_covariate_models(tmp_path, manifest_format):
    manifest = plan_study(tmp_path, '["late_fusion", "single_linear"]', keys='covariates = ["age"]')
    summary = manifest.cohorts["main"].summary
    methods = {m.name: m.kind for m in plan.plan_methods(manifest.protocol, "main", summary, {}, (), manifest_format)}
    assert (methods["covariates_only"], methods["covariates_plus_omics"]) == ("early_linear", "late_fusion")
    contrasts = plan.plan_contrasts(manifest.protocol, {"main": summary}, {"main": methods}, (), manifest_format)
    assert list_contrasts(contrasts) == [
        ("late_fusion", "single_linear", True, "registered"),
        ("covariates_plus_omics", "covariates_only", False, "covariates"),
    ]


def test_a_table_with_only_a_margin_is_the_default_contrast(tmp_path):
    (contrast,) = (c for c in plan_study(tmp_path, extra_toml="[[contrasts]]\nmargin = 0.04").contrasts if c.primary)
    assert (contrast.a, contrast.b, contrast.margin) == ("joint_linear", "best_layer", 0.04)


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"extra_toml": '[[contrasts]]\na = "joint_linear"'}, "both `a` and `b`"),
        ({"extra_toml": "[[contrasts]]\nmargin = 0.0"}, "margin"),
        ({"extra_toml": "[[contrasts]]\nmargin = 0.1", "methods": '["early_linear"]'}, "has no default pair"),
        ({"design": "contrast_repeats = 2\n"}, "contrast_repeats = 2 is under repeats = 3"),
        ({"design": "permutation_repeats = 4\n"}, "permutation_repeats = 4 exceeds repeats = 3"),
    ],
)
def test_invalid_contrasts_and_repeats_are_rejected(tmp_path, settings, pattern):
    with pytest.raises(omicfreeze.InputError, match=pattern):
        plan_study(tmp_path, **settings)


@pytest.mark.parametrize(
    ("keys", "sample_count", "expected"),
    [({}, 100, (20, 1)), ({}, 2000, (10, 1)), ({}, 100_000, (3, 1)), ({"repeats": 5}, 100, (5, 5))],
)
def test_default_repeats_follow_the_cohort_size_and_an_explicit_value(keys, sample_count, expected):
    for design in (Design(**keys), Design.model_validate_json(Design(**keys).to_canonical_json())):
        assert (design.count_contrast_repeats(sample_count), design.permutation_repeats) == expected


def test_only_contrasted_methods_get_extra_repeats_and_only_the_first_repeat_gets_permutations(tmp_path):
    manifest = plan_study(tmp_path, design=DEFAULT_REPEATS)
    assert manifest.count_repeats("main") == dict.fromkeys(("best_layer", "best_layer_alone", "joint_linear"), 20) | {
        "early_linear": 3
    }
    omicfreeze.freeze(tmp_path)
    fits = dict.fromkeys(manifest.count_repeats("main"), 0)
    for batch in list_fit_batches(tmp_path):
        assert len(batch.training.outcomes) == (1 if batch.repeat else 3)
        for unit in batch.units:
            fits[unit.method.name] += len(batch.training.outcomes)
    assert fits == manifest.count_fits("main")


def test_a_contrast_with_supplied_predictions_gets_no_extra_repeats(tmp_path):
    tables = '[methods.mine]\npredictions = "mine.csv"\n[[contrasts]]\na = "mine"\nb = "best_layer"\nprimary = true'
    assert plan_study(tmp_path, design=DEFAULT_REPEATS, extra_toml=tables).cohorts["main"].repeats == 3


def test_few_groups_give_as_many_repeats_as_they_have_partitions(tmp_path):
    assert 3 <= plan_study(tmp_path, design=DEFAULT_REPEATS, patients=8).cohorts["main"].repeats < 20
