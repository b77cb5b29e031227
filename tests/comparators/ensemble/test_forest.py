import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeRegressor

from omicfreeze.comparators.ensemble.forest import MIN_SAMPLES_SPLIT, Trees, fit_forest
from omicfreeze.comparators.ensemble.ranks import get_ranked_rows
from omicfreeze.comparators.ensemble.screening import _compute_z_scores, get_feature_pools
from tests.comparators.builders import fit_method, make_rows, make_training_set, simulate_cohort

TRAIN, TEST = slice(200), slice(200, None)


def test_codes_against_scipy_normal_scores():
    values = np.random.default_rng(0).lognormal(0, 3, (500, 4))
    values[::9, 1] = np.nan
    rows = make_rows({"a": values})
    codes, observed = get_ranked_rows(rows, rows).layers["a"], ~np.isnan(values)
    scores = stats.norm.ppf((stats.rankdata(values, axis=0, nan_policy="omit") - 0.5) / observed.sum(axis=0))
    np.testing.assert_allclose(0.075 * codes[observed], scores.clip(-2.325, 2.325)[observed], atol=0.1)
    assert not codes[~observed].any()


def test_a_rare_mutation_gets_a_distinct_code():
    rows = make_rows({"a": np.eye(1000, 1)})
    codes = get_ranked_rows(rows, rows).layers["a"][:, 0]
    assert codes[0] > codes[1:].max() == codes[1:].min()


def test_prediction_is_invariant_to_a_monotone_transform():
    layers, y = simulate_cohort("binary", 260, missing=True)
    skewed = {name: np.exp(values / np.nanstd(values, axis=0)) for name, values in layers.items()}
    actual, transformed = (
        fit_method("forest", make_training_set("binary", x, y, TRAIN)).predict(make_rows(x, TEST))
        for x in (layers, skewed)
    )
    np.testing.assert_array_equal(actual, transformed)


@pytest.mark.parametrize("outputs", [1, 3])
def test_root_split_of_binary_columns_against_sklearn_tree(outputs):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 2, (60, 32)).astype(np.int8)
    targets = rng.standard_normal((60, outputs), dtype=np.float32) + 5 * codes[:, [7]]
    trees = Trees.from_codes(codes, targets, np.arange(60), 200, 1, MIN_SAMPLES_SPLIT)
    reference = DecisionTreeRegressor(max_depth=1).fit(codes, targets)
    roots = np.flatnonzero(trees.nodes.column[:200] == reference.tree_.feature[0])
    # The split fails only if both sampled rows have a 1 in that column.
    assert len(roots) > 120
    for side in (0, 1):
        means = trees.nodes.mean[trees.nodes.child[roots] + side]
        np.testing.assert_allclose(means, np.tile(reference.tree_.value[1 + side, :, 0], (len(roots), 1)), atol=1e-5)


@pytest.mark.parametrize("width", [5, 100])
def test_accuracy_against_sklearn_extra_trees_on_friedmans_function(width):
    rng = np.random.default_rng(0)
    x = rng.random((700, width))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    y += rng.normal(size=700)
    actual = fit_method("forest", make_training_set("regression", {"a": x}, y[:, None], TRAIN)).predict(
        make_rows({"a": x}, TEST)
    )
    reference = ExtraTreesRegressor(60, max_features=0.33, random_state=0).fit(x[TRAIN], y[TRAIN]).predict(x[TEST])
    assert r2_score(y[TEST], actual) > max(r2_score(y[TEST], reference) - 0.02, 0.6)


def test_z_scores_against_numpy_correlations():
    layers, y = simulate_cohort("regression", 400, (20,))
    rows, folds = make_rows(layers), np.arange(400) % 5
    codes, targets = get_ranked_rows(rows, rows), (y - y.mean()).astype(np.float32)
    expected = np.abs(np.corrcoef(codes.layers["a"][folds != 2].T, y[folds != 2, 0])[-1, :-1]) * np.sqrt(320)
    np.testing.assert_allclose(_compute_z_scores(codes, "a", targets, folds)[2], expected, rtol=0.08)


def test_a_wide_noise_layer_is_rarely_sampled():
    layers, y = simulate_cohort("binary", 100, (30,))
    layers["noise"] = np.random.default_rng(1).normal(size=(100, 20_000))
    assert np.mean([pool.layers for pool in get_feature_pools(make_training_set("binary", layers, y))]) < 0.15


def test_out_of_fold_scores_are_independent_of_the_outcomes_of_their_fold():
    layers, y = simulate_cohort("regression", 100)
    shuffled = y.copy()
    shuffled[::5] = y[::5][::-1]
    before, after = (
        fit_forest(make_training_set("regression", layers, outcome)).out_of_fold for outcome in (y, shuffled)
    )
    np.testing.assert_allclose(after[::5], before[::5], atol=1e-6)
    assert np.abs(after - before).max() > 0.1
