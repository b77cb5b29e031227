import numpy as np
import pytest
from scipy import special, stats

from omicfreeze.registry.outcome_transforms import compute_extreme_share, suggest_outcome_transform
from tests.registry.builders import (
    assemble_specs,
    assert_rejected,
    build_cohort,
    get_notes,
    make_layer,
    make_sample_table,
    write_cohort,
)

NORMAL = stats.norm.ppf((np.arange(150) + 0.5) / 150)


def build_regression(directory, values, **keys):
    samples = make_sample_table(len(values), y=values)
    return build_cohort(directory, samples, task="regression", outcome={"column": "y", **keys})


@pytest.mark.parametrize(
    ("transform", "inverse"),
    [
        ("log", np.exp),
        ("log2", special.exp2),
        ("log10", special.exp10),
        ("log1p", special.expm1),
        ("sqrt", np.square),
        ("asinh", np.sinh),
        ("logit", special.expit),
        ("none", np.asarray),
    ],
)
def test_transform_against_its_inverse(tmp_path, transform, inverse):
    expected = np.array([0.1, 0.5, 2, 3])
    assert build_regression(tmp_path, inverse(expected), transform=transform).y[:, 0] == pytest.approx(expected)


def test_value_outside_the_domain_is_rejected(tmp_path):
    with assert_rejected("outcome.transform_domain", "above 0", "2 values"):
        build_regression(tmp_path, [0, -9, 1, 2], transform="log")


def test_extreme_share_against_theory():
    values = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    expected = stats.chi2.sf(stats.chi2.isf(0.05, 1), 3)
    assert compute_extreme_share(values) == (1000, pytest.approx(expected, abs=1e-3))
    assert compute_extreme_share(np.ones(5)) == (1, 0)


def test_skewed_outcome_is_rejected_until_its_scale_is_stated(tmp_path):
    with assert_rejected("outcome.skewed", "8 most extreme of the 150", 'transform = "log"'):
        build_regression(tmp_path, np.exp(2 * NORMAL))
    for transform, share in (("log", "29%"), ("none", "9")):
        [note] = build_regression(tmp_path, np.exp(2 * NORMAL), transform=transform).summary.notes
        assert (note.code, note.warning, f"hold {share}" in note.message) == ("outcome.influence", False, True)
    assert get_notes(build_regression(tmp_path, np.exp(NORMAL)))["outcome.skewed"].warning


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (NORMAL, None),
        (np.exp(2 * NORMAL), "log"),
        (np.exp(2 * NORMAL).round(), "log1p"),
        (np.sinh(3 * NORMAL), "asinh"),
        (np.r_[np.zeros(149), 1], "none"),
    ],
)
def test_suggested_transform(values, expected):
    assert suggest_outcome_transform(values) == expected


def test_holdout_needs_the_transform_of_its_training_cohort(tmp_path):
    specs = {}
    for seed, (name, keys) in enumerate({"main": {"transform": "log"}, "other": {}}.items()):
        samples = make_sample_table(prefix=name, y=np.arange(1, 13))
        layers, outcome = {"rna": make_layer(samples.index, seed=seed)}, {"column": "y", **keys}
        specs[name] = write_cohort(tmp_path, samples, layers, name=name, task="regression", outcome=outcome)
    specs["other"]["trained_on"] = "main"
    with assert_rejected("transport.outcome_transform", '"log"'):
        assemble_specs(tmp_path, **specs)
    specs["other"]["outcome"]["transform"] = "log"
    assert assemble_specs(tmp_path, **specs)["other"].y[:, 0] == pytest.approx(np.log(np.arange(1, 13)))
