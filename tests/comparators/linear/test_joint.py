from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import rankdata
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from omicfreeze.comparators.linear.bayesian_ridge import LOG_RATIOS, LayerSpectrum
from tests.comparators.builders import (
    JOINT_KINDS,
    TASKS,
    fit_method,
    make_rows,
    make_training_set,
    simulate_cohort,
    standardize_with_sklearn,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TRAIN, TEST = slice(60), slice(60, None)


def fit_and_predict(kind, task, layers, y, training_index=TRAIN, groups=None):
    training = make_training_set(task, layers, y, training_index)
    training = training if groups is None else replace(training, groups=groups[training_index])
    return fit_method(kind, training).predict(make_rows(layers, TEST))


@pytest.mark.parametrize("width", [5, 50])
@pytest.mark.parametrize("groups", [np.arange(24), np.arange(24) ** 2 % 11, np.arange(24) // 9])
def test_leave_one_group_out_predictions_against_scikit_learn_refits(width, groups):
    layers, y = simulate_cohort("regression", 24, (width,))
    spectrum, targets, ratios = LayerSpectrum(make_rows(layers), groups), y - y.mean(), [6, 13]
    penalties, mixtures = spectrum.mean_square / np.exp(LOG_RATIOS[ratios]), np.eye(len(LOG_RATIOS))[ratios]
    actual = spectrum.predict_out_of_group(mixtures, targets, spectrum.project_targets(targets))
    features = standardize_with_sklearn(layers, slice(None))
    for predictions, penalty in zip(actual, penalties, strict=True):
        expected = cross_val_predict(Ridge(penalty), features, targets[:, 0], groups=groups, cv=LeaveOneGroupOut())
        np.testing.assert_allclose(predictions[:, 0], expected, atol=2e-3)


@pytest.mark.parametrize("task", ["binary", "regression", "survival"])
def test_samples_with_one_layer_get_the_same_ranks_from_both_methods(task):
    layers, y = simulate_cohort(task, missing=True)
    layers["a"][60:70], layers["b"][70:] = np.nan, np.nan
    joint, best = (rankdata(fit_and_predict(kind, task, layers, y)) for kind in JOINT_KINDS[:2])
    assert len(set(best)) > 15
    np.testing.assert_array_equal(joint, best)


def test_only_the_baseline_with_a_fallback_uses_a_second_layer():
    layers, y = simulate_cohort("regression", widths=(6, 6))
    layers["a"][:, 0] = y[:, 0]
    layers["a"][TEST] = np.nan
    expected = fit_and_predict("best_layer", "regression", {"b": layers["b"]}, y)
    np.testing.assert_allclose(fit_and_predict("best_layer", "regression", layers, y), expected)
    np.testing.assert_allclose(fit_and_predict("best_layer_alone", "regression", layers, y), y[TRAIN].mean())


@pytest.mark.parametrize("kind", JOINT_KINDS)
@pytest.mark.parametrize("task", TASKS)
def test_a_sample_without_a_layer_gets_the_intercept_only_prediction(kind, task):
    layers, y = simulate_cohort(task, missing=True)
    layers["a"][-1], layers["b"][-1] = np.nan, np.nan
    actual, expected = (fit_and_predict(name, task, layers, y)[-1] for name in (kind, "intercept_only"))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("kind", JOINT_KINDS[:2])
@pytest.mark.parametrize("task", TASKS)
def test_predictions_are_invariant_to_row_and_layer_order(kind, task):
    (layers, y), groups = simulate_cohort(task, widths=(6, 120, 20), missing=True), np.arange(80) * 2 // 5
    renamed, order = dict(zip("abc", reversed(layers.values()), strict=True)), np.random.default_rng(0).permutation(60)
    expected = fit_and_predict(kind, task, layers, y, groups=groups)
    np.testing.assert_allclose(fit_and_predict(kind, task, renamed, y, order, groups), expected, atol=2e-3)


@pytest.mark.parametrize("kind", JOINT_KINDS[:2])
@pytest.mark.parametrize("case", ["constant", "one group"])
def test_a_layer_without_information_barely_changes_predictions(kind, case):
    (layers, y), groups = simulate_cohort("regression", widths=(6, 4)), np.arange(80) // 4
    if case == "constant":
        layers["b"][TRAIN] = 1
    else:
        layers["b"][4:60] = np.nan
    expected = fit_and_predict(kind, "regression", {"a": layers["a"]}, y, groups=groups)
    actual = fit_and_predict(kind, "regression", layers, y, groups=groups)
    np.testing.assert_allclose(actual, expected, atol=0.15 * y.std())


def test_a_rare_layer_does_not_reorder_the_complete_layers():
    rng = np.random.default_rng(0)
    layers = {name: rng.normal(size=(80, 2)) for name in "abc"}
    y = layers["a"][:, :1] + 0.7 * layers["b"][:, :1]
    # The only samples with layer c contradict layer a.
    layers["a"][:2, 0], layers["b"][:2, 0], y[:2, 0], layers["c"][2:] = (-1, 1), (3, -3), (1.1, -1.1), np.nan
    assert fit_method("best_layer", make_training_set("regression", layers, y)).details["weight:a"] == 1


def test_the_joint_model_adds_signals_that_are_split_across_layers():
    rng = np.random.default_rng(0)
    layers = {name: rng.normal(size=(600, 3)) for name in "abc"}
    y = sum(values[:, :1] for values in layers.values()) + 0.5 * rng.normal(size=(600, 1))
    joint, best = (r2_score(y[TEST], fit_and_predict(kind, "regression", layers, y)) for kind in JOINT_KINDS[:2])
    assert (joint > 0.8, 0.15 < best < 0.35) == (True, True)
