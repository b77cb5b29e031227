import numpy as np
import pytest

from tests.registry.builders import assert_rejected, build_cohort, get_notes, make_layer, make_sample_table

CHANGE = np.random.default_rng(5).normal(size=80).round(3)
SAMPLES = make_sample_table(80, change=CHANGE, grade=np.digitize(CHANGE, [-0.5, 0.5])).assign(
    status=np.where(CHANGE < 0, "ill", "well")
)
RNA = make_layer(SAMPLES.index, 30)


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        (CHANGE, {}),
        (CHANGE, {"options": {"transform": "log2p1", "negatives": "missing"}}),
        (np.exp(CHANGE), {"options": {"transform": "clr"}}),
        (np.floor(3 * CHANGE), {}),
        (np.where(np.arange(80) % 5, CHANGE, np.nan), {}),
        (CHANGE, {"task": "multiclass", "outcome": {"column": "grade"}}),
    ],
)
def test_feature_that_defines_the_classes_is_rejected_until_declared(tmp_path, source, keys):
    layers = {"rna": RNA.assign(source=source)}
    with assert_rejected("design.outcome_source", "'source'", "`ignore`"):
        build_cohort(tmp_path, SAMPLES, layers, **keys)
    declared = build_cohort(tmp_path, SAMPLES, layers, outcome_markers="source", **keys)
    assert get_notes(declared)["design.outcome_marker"].warning


def test_covariate_that_defines_the_classes_is_rejected(tmp_path):
    with assert_rejected("design.outcome_source", "'covariates'", "'change'"):
        build_cohort(tmp_path, SAMPLES, covariates="change")


def test_many_separating_features_and_small_cohorts_are_accepted(tmp_path):
    broad = RNA.assign(**{f"marker{index}": CHANGE * (index + 1) for index in range(4)})
    assert set(get_notes(build_cohort(tmp_path, SAMPLES, {"rna": broad}))) == {"layer.atypical_features"}
    assert set(get_notes(build_cohort(tmp_path, SAMPLES[:12], {"rna": RNA.assign(source=CHANGE)[:12]}))) == {
        "layer.atypical_features"
    }


def test_copy_is_found_before_a_compositional_transform(tmp_path):
    abundances = np.exp(RNA - 8).mul(np.exp(RNA.g000 - 8), axis=0).assign(g999=1 + (CHANGE < 0))
    with assert_rejected("design.outcome_copy", "'g999'"):
        build_cohort(tmp_path, SAMPLES, {"rna": abundances}, options={"transform": "clr"})
