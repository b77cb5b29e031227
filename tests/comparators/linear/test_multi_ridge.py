from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg, optimize, stats
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from omicfreeze.comparators.linear import layer_kernels, variance_components
from omicfreeze.comparators.linear.calibration import standardize_targets
from omicfreeze.comparators.linear.layer_kernels import build_layer_kernels
from omicfreeze.comparators.linear.multi_ridge import fit_multi_ridge
from tests.comparators.builders import make_rows, make_training_set, simulate_cohort, standardize_with_sklearn

TRAIN, TEST = slice(70), slice(70, None)
SHAPES = pytest.mark.parametrize("widths", [(4, 9), (6, 150), (90, 150, 30)])


@SHAPES
@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_fit_and_out_of_fold_scores_against_sklearn_ridge(task, widths):
    layers, y = simulate_cohort(task, 100, widths, missing=True)
    training = make_training_set(task, layers, y, TRAIN)
    actual, targets = fit_multi_ridge(training), standardize_targets(training)
    features = (
        standardize_with_sklearn(layers, TRAIN)
        / np.repeat([actual.details[f"penalty:{n}"] for n in layers], widths) ** 0.5
    )
    expected = Ridge(alpha=1).fit(features[TRAIN], targets).predict(features[TEST])
    np.testing.assert_allclose(actual.score(make_rows(layers, TEST)), expected.reshape(30, -1), atol=2e-3)
    refitted = cross_val_predict(Ridge(alpha=1), features[TRAIN], targets, cv=PredefinedSplit(training.inner_folds))
    np.testing.assert_allclose(actual.out_of_fold, refitted.reshape(70, -1), atol=2e-3)


def test_max_axes_against_sklearn_ridge_on_leading_components():
    layers, y = simulate_cohort("regression", 100, (12, 150))
    training = make_training_set("regression", layers, y, TRAIN)
    actual, parts = fit_multi_ridge(training, max_axes=10), []
    for name, values in layers.items():
        scores = standardize_with_sklearn({name: values}, TRAIN)
        parts.append(
            PCA(5, svd_solver="full").fit(scores[TRAIN]).transform(scores) / actual.details[f"penalty:{name}"] ** 0.5
        )
    features = np.hstack(parts)
    expected = Ridge(alpha=1).fit(features[TRAIN], standardize_targets(training)).predict(features[TEST])
    np.testing.assert_allclose(actual.score(make_rows(layers, TEST)), expected.reshape(30, -1), atol=2e-3)


def make_log_posterior(layers, training):
    """Return the restricted log-likelihood plus the log prior, as a function of the log variances, from SciPy."""
    contrasts = linalg.null_space(np.ones((1, len(training.y))))
    features = [standardize_with_sklearn({name: values}, slice(None)) for name, values in layers.items()]
    kernels = [*(contrasts.T @ x @ x.T @ contrasts / x.shape[1] for x in features), np.eye(contrasts.shape[1])]
    observed = contrasts.T @ standardize_targets(training)[:, 0]
    prior = stats.norm(variance_components.PRIOR_MEAN, variance_components.PRIOR_SD)
    return lambda logs: (
        stats.multivariate_normal.logpdf(observed, cov=np.tensordot(np.exp(logs), kernels, 1))
        + prior.logpdf(logs).sum()
    )


@SHAPES
def test_variances_against_scipy_optimum(widths):
    layers, y = simulate_cohort("regression", 60, widths)
    training = make_training_set("regression", layers, y)
    kernels = build_layer_kernels(training.rows, training.inner_folds, len(training.y))
    actual, density = kernels.estimate_variances(standardize_targets(training)), make_log_posterior(layers, training)
    start = np.full(len(actual), variance_components.PRIOR_MEAN)
    best = -optimize.minimize(lambda logs: -density(logs), start, method="L-BFGS-B").fun
    assert density(start) < best - 0.03 < density(np.log(actual)) <= best + 1e-4


def test_the_diagonal_approximation_is_exact_for_one_layer(monkeypatch):
    layers, y = simulate_cohort("multiclass", 60, (40,))
    exact = fit_multi_ridge(make_training_set("multiclass", layers, y)).details
    monkeypatch.setattr(layer_kernels, "LEADING_AXIS_COUNT", 5)
    assert fit_multi_ridge(make_training_set("multiclass", layers, y)).details == pytest.approx(exact, rel=1e-4)


def test_a_layer_of_noise_is_penalised_more():
    layers, y = simulate_cohort("regression", 100, (30,))
    layers["noise"] = np.random.default_rng(1).normal(size=(100, 30))
    penalties = fit_multi_ridge(make_training_set("regression", layers, y)).details
    assert penalties["penalty:noise"] > 5 * penalties["penalty:a"]


def test_repeated_samples_within_a_group_increase_the_penalty():
    layers, y = simulate_cohort("regression", 40, (150,))
    groups = np.arange(160) // 4
    layers = {"a": layers["a"][groups] * np.random.default_rng(1).normal(1, 0.3, (160, 150))}
    ungrouped = replace(make_training_set("regression", layers, y[groups]), inner_folds=groups % 5)
    grouped = replace(ungrouped, groups=groups)
    assert fit_multi_ridge(grouped).details["penalty:a"] > 5 * fit_multi_ridge(ungrouped).details["penalty:a"]


def test_kernel_size_is_independent_of_the_sample_count():
    layers, y = simulate_cohort("regression", 5000, (4, 9))
    training = make_training_set("regression", layers, y)
    kernels = build_layer_kernels(training.rows, training.inner_folds, len(training.y))
    assert kernels.grams.shape[1:] == (14, 14)


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_primal_form_in_row_blocks_against_dual_form(task, monkeypatch):
    monkeypatch.setattr(layer_kernels, "BLAS_BLOCK_CELLS", 200)
    monkeypatch.setattr(layer_kernels, "LEADING_AXIS_COUNT", 10)
    layers, y = simulate_cohort(task, 150, (8, 20, 5), missing=True)
    training = make_training_set(task, layers, y)
    primal, targets = build_layer_kernels(training.rows, training.inner_folds, 12), standardize_targets(training)
    dual = layer_kernels.DualKernels(primal.bases, training.inner_folds, 12)
    variances = dual.estimate_variances(targets)
    assert isinstance(primal, layer_kernels.PrimalKernels)
    np.testing.assert_allclose(primal.estimate_variances(targets), variances, rtol=1e-6)
    fits = (kernels.fit_ridges(targets, [variances])[0] for kernels in (primal, dual))
    for actual, expected in zip(*fits, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)
