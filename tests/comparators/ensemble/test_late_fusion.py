import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, minimize, nnls

from omicfreeze.comparators.ensemble.late_fusion import fit_squared_error_weights, solve_non_negative
from omicfreeze.comparators.operators.arithmetic import fuse_predictions
from tests.comparators.builders import (
    TASKS,
    fit_method,
    make_rows,
    make_training_set,
    simulate_cohort,
    simulate_outcome,
)


@given(st.integers(1, 9), st.integers(0, 10**6))
def test_weights_against_non_negative_least_squares_in_scipy(layers, seed):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(layers, 3)) @ rng.normal(size=(3, 40)) + rng.normal(size=(layers, 40))
    response = design[0] + rng.normal(size=layers) @ design / layers + rng.normal(size=40)
    expected = nnls(design.T, response)[0]
    assume(expected.any())
    np.testing.assert_allclose(
        solve_non_negative(design @ design.T, design @ response), expected / expected.sum(), atol=1e-5
    )


def test_regression_weights_against_constrained_minimisation_in_scipy():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(50, 1))
    predictions = np.array([slope * y + rng.normal(size=y.shape) / 2 for slope in (0.8, 0.6, -0.5)])
    expected = minimize(
        lambda weights: np.mean((np.tensordot(weights, predictions, 1) - y) ** 2),
        np.ones(3) / 3,
        bounds=[(0, 1)] * 3,
        constraints=LinearConstraint(np.ones(3), 1, 1),
        tol=1e-12,
    ).x
    np.testing.assert_allclose(fit_squared_error_weights(predictions, np.ones((3, 50), bool), y), expected, atol=1e-5)


@pytest.mark.parametrize(("product", "rhs"), [(1, 1), (0, 1), (1, -1), (0, 0)])
def test_identical_or_uninformative_layers_get_equal_weights(product, rhs):
    np.testing.assert_allclose(solve_non_negative(np.full((3, 3), product), np.full(3, rhs)), 1 / 3, atol=1e-6)


@pytest.mark.parametrize("task", ["binary", "multiclass", "survival"])
def test_a_weaker_layer_with_independent_signal_gets_weight(task):
    rng = np.random.default_rng(0)
    layers = {name: rng.normal(size=(600, 1)) for name in "ab"}
    y = simulate_outcome(task, (0.6 * layers["a"] + 0.35 * layers["b"])[:, 0], rng)
    assert 0.3 < fit_method("late_fusion", make_training_set(task, layers, y)).details["weight:b"] < 0.7


def test_weights_are_renormalised_over_the_layers_that_a_sample_has():
    predictions = np.array([[1.0, 1, 5, 5, 5], [2, 5, 2, 5, 5], [4, 4, 4, 4, 5], [8, 8, 5, 8, 5]])[..., None]
    fused = fuse_predictions(predictions, predictions[..., 0] != 5, np.array([0.75, 0.25, 0, 0]))
    np.testing.assert_allclose(fused[:, 0], [1.25, 1, 2, 6, 5])


@pytest.mark.parametrize("task", TASKS)
def test_fusion_is_the_reported_mean_of_the_single_layer_models(task):
    layers, y = simulate_cohort(task, 150, (4, 4, 30))
    training, held_out = make_training_set(task, layers, y, slice(120)), make_rows(layers, slice(120, None))
    model = fit_method("late_fusion", training)
    singles = {
        name: fit_method("single_linear", training.select_layers([name])).predict(held_out.select_layers([name]))
        for name in layers
    }
    expected = sum(model.details[f"weight:{name}"] * prediction for name, prediction in singles.items())
    np.testing.assert_allclose(model.predict(held_out), expected, rtol=1e-5)


@pytest.mark.parametrize("task", TASKS)
def test_a_layer_of_noise_gets_little_weight(task):
    weights = []
    for seed in range(20):
        layers, y = simulate_cohort(task, 120, (4, 4), seed=seed)
        layers["c"] = np.random.default_rng(seed + 1).normal(size=(120, 30))
        weights.append(fit_method("late_fusion", make_training_set(task, layers, y)).details["weight:c"])
    assert np.mean(weights) < 0.1
    assert np.median(weights) == 0


@pytest.mark.parametrize("task", TASKS)
def test_omitting_a_zero_weight_layer_gives_identical_predictions(task):
    layers, y = simulate_cohort(task, 120, (4, 4), seed=1)
    layers["a0"] = np.random.default_rng(2).normal(size=(120, 30))
    training = make_training_set(task, layers, y)
    full, reduced = fit_method("late_fusion", training), fit_method("late_fusion", training.select_layers("ab"))
    assert full.details["weight:a0"] == 0
    np.testing.assert_array_equal(full.predict(training.rows), reduced.predict(training.rows))


def test_a_strong_layer_that_few_samples_have_keeps_its_weight():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(200, 1))
    layers = {"common": y + rng.normal(size=(200, 1)), "rare": y + 0.1 * rng.normal(size=(200, 1))}
    layers["rare"][50:] = np.nan
    assert fit_method("late_fusion", make_training_set("regression", layers, y)).details["weight:rare"] > 0.9
