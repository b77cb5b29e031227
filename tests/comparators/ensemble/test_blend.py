import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score, roc_auc_score
from statsmodels.duration.hazard_regression import PHReg

from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.comparators.ensemble import blend
from omicfreeze.comparators.ensemble.ranks import get_ranked_rows
from omicfreeze.comparators.ensemble.screening import get_feature_pools
from omicfreeze.comparators.linear.calibration import Scorer, fit_calibrated_model, standardize_targets
from omicfreeze.tasks import get_task
from tests.comparators.builders import (
    OTHER_KINDS,
    TASKS,
    fit_method,
    make_rows,
    make_training_set,
    simulate_cohort,
    simulate_outcome,
)

TRAIN, TEST = slice(150), slice(150, None)


def fit_and_predict(kind, task, layers, y):
    return fit_method(kind, make_training_set(task, layers, y, TRAIN)).predict(make_rows(layers, TEST))


def calibrate_scores(task, scores, y):
    scorer = Scorer(lambda rows: scores, scores, 0, {}, None)
    training = make_training_set(task, {"a": scores}, y)
    return fit_calibrated_model(training, lambda _: scorer).predict(training.rows)


@pytest.mark.parametrize("task", ["binary", "regression", "survival"])
def test_calibration_of_many_samples_against_statsmodels(task):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=600)
    y, scores = simulate_outcome(task, signal, rng), 0.4 * signal[:, None]
    actual = calibrate_scores(task, scores, y)[:, 0]
    if task == "survival":
        assert np.ptp(actual) / np.ptp(scores) == pytest.approx(
            PHReg(y[:, 0], scores, y[:, 1]).fit().params[0], rel=0.03
        )
    else:
        expected = (sm.Logit if task == "binary" else sm.OLS)(y[:, 0], sm.add_constant(scores)).fit().predict()
        np.testing.assert_allclose(actual, expected, atol=0.01 * np.ptp(expected))


def test_calibration_neither_reverses_scores_nor_makes_them_certain():
    y = np.repeat([[0.0], [1.0]], 10, axis=0)
    separated, inverted = calibrate_scores("binary", 2 * y - 1, y), calibrate_scores("binary", 1 - 2 * y, y)
    assert 0.85 < separated[-1, 0] < 0.995
    assert 0.5 < inverted[0, 0] < 0.6


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_probabilities_are_calibrated_on_new_samples(task):
    layers, y = simulate_cohort(task, 2000, missing=True)
    probabilities = fit_and_predict("blend", task, layers, y)
    events = make_training_set(task, layers, y).task.compute_targets(y[TEST]).ravel()
    intercept, slope = (
        sm.Logit(events, sm.add_constant(np.log(probabilities / (1 - probabilities)).ravel())).fit().params
    )
    assert 0.75 < slope < 1.33
    assert abs(intercept) < 0.4


def test_screened_ridge_against_sklearn():
    layers, y = simulate_cohort("multiclass", 100)
    training = make_training_set("multiclass", layers, y)
    pool, targets = get_feature_pools(training)[3], standardize_targets(training)
    codes = pool.gather_codes(get_ranked_rows(training.rows, training.rows), blend.SCREENED_FEATURE_COUNT).astype(float)
    train = ~pool.held_out
    reference = Ridge(blend.SCREENED_PENALTY * codes[train].var(axis=0).sum()).fit(codes[train], targets[train])
    expected = (codes[pool.held_out] - codes[train].mean(axis=0)) @ reference.coef_.T
    np.testing.assert_allclose(blend.fit_screened_ridge(training).out_of_fold[pool.held_out], expected, atol=1e-4)


def test_member_weights_match_scipy_nnls_with_many_samples_and_the_prior_without_signal():
    rng, prior = np.random.default_rng(0), np.array([0.2, 0.3, 0.5])
    scores = rng.normal(size=(3, 5000, 1))
    targets = 0.6 * scores[0] + 0.3 * scores[1] - 0.2 * scores[2] + rng.normal(size=(5000, 1))
    expected = optimize.nnls(scores[..., 0].T, targets[:, 0])[0]
    np.testing.assert_allclose(blend.fit_member_weights(scores, targets, prior), expected / expected.sum(), atol=2e-3)
    np.testing.assert_allclose(blend.fit_member_weights(0 * scores, targets, prior), prior)


SIGNALS = {
    "dense": lambda x: x.sum(axis=1) / 6,
    "sparse": lambda x: x[:, 0] - x[:, 1],
    "steps": lambda x: 2.0 * (x[:, 0] > 0.5) + 2.0 * (x[:, 0] * x[:, 1] > 0),
}


@pytest.mark.parametrize("signal", SIGNALS)
def test_blend_is_close_to_the_best_method_for_each_signal_type(signal):
    rng = np.random.default_rng(0)
    layers = {"a": rng.normal(size=(650, 36)), "b": rng.normal(size=(650, 200))}
    y = simulate_outcome("regression", SIGNALS[signal](layers["a"]), rng)
    scores = {kind: r2_score(y[TEST], fit_and_predict(kind, "regression", layers, y)) for kind in OTHER_KINDS}
    assert scores["blend"] > max(scores.values()) - 0.06
    assert scores["blend"] > min(scores.values()) + 0.03


def test_a_wide_noise_layer_barely_lowers_auroc():
    layers, y = simulate_cohort("binary", 450)
    noisy = {**layers, "noise": np.random.default_rng(1).standard_normal((450, 20_000), dtype=np.float32)}
    clean, after = (roc_auc_score(y[TEST], fit_and_predict("blend", "binary", inputs, y)) for inputs in (layers, noisy))
    assert clean > 0.8
    assert after > clean - 0.01


@pytest.mark.parametrize("kind", OTHER_KINDS)
@pytest.mark.parametrize("task", TASKS)
def test_a_sample_is_predicted_from_the_layers_that_it_has(kind, task):
    layers, y = simulate_cohort(task, 250, (40, 20), missing=True)
    layers["a"][150:], layers["b"][-1], layers["never"] = np.nan, np.nan, np.full((250, 2), np.nan)
    training = make_training_set(task, layers, y, TRAIN)
    predictions = fit_method(kind, training).predict(make_rows(layers, TEST))
    observed = ~np.isnan(layers["b"][TEST]).all(axis=1)
    np.testing.assert_allclose(predictions[-1], training.task.compute_baseline(training.y))
    assert np.corrcoef(predictions[observed, -1], training.task.compute_targets(y[TEST])[observed, -1])[0, 1] > 0.25


def test_survival_targets_sum_to_the_weighted_log_rank_statistic_of_lifelines():
    from lifelines.statistics import logrank_test

    rng = np.random.default_rng(0)
    is_exposed = rng.random(2000) < 0.5
    time, limit = rng.exponential(size=2000) ** (1 + is_exposed), rng.exponential(2, size=2000)
    y = np.column_stack([np.minimum(time, limit), time < limit])
    targets = get_task("survival").compute_metric_targets(y)[:, 0]
    (time_a, event_a), (time_b, event_b) = y[is_exposed].T, y[~is_exposed].T
    expected = logrank_test(time_a, time_b, event_a, event_b, weightings="peto").test_statistic
    assert len(y) * np.corrcoef(targets, is_exposed)[0, 1] ** 2 == pytest.approx(expected, rel=0.08)
    assert expected > 2 * logrank_test(time_a, time_b, event_a, event_b).test_statistic


def simulate_covariate_cohort(task, covariate_effect=1.0, omics_effect=1.0):
    rng = np.random.default_rng(0)
    covariates, factor = rng.normal(size=(900, 3)), rng.normal(size=900)
    omics = rng.normal(size=(900, 400)) + 0.3 * np.outer(factor, rng.normal(size=400))
    y = simulate_outcome(task, covariate_effect * covariates[:, 0] + omics_effect * factor, rng)
    return {"covariates": covariates, "rna": omics}, y


def score_layers(task, layers, y, names):
    predictions = fit_and_predict("blend", task, {name: layers[name] for name in names}, y)
    return MethodScorer(get_task(task, 3), y[TEST], [predictions[None]]).score_primary()[0]


@pytest.mark.parametrize("task", TASKS)
def test_covariates_and_omics_together_beat_either_alone(task):
    layers, y = simulate_covariate_cohort(task)
    assert score_layers(task, layers, y, layers) > max(score_layers(task, layers, y, [name]) for name in layers) + 0.05


@pytest.mark.parametrize(("effects", "informative"), [((1, 0), "covariates"), ((0, 1), "rna")])
def test_the_uninformative_one_of_covariates_and_omics_barely_lowers_r2(effects, informative):
    layers, y = simulate_covariate_cohort("regression", *effects)
    assert score_layers("regression", layers, y, layers) > score_layers("regression", layers, y, [informative]) - 0.02


def test_a_covariate_model_exports_and_scores_a_sample_without_omics_on_its_covariates():
    layers, y = simulate_covariate_cohort("regression")
    layers["rna"][::3], layers["covariates"][1::10] = np.nan, np.nan
    model, rows = fit_method("blend", make_training_set("regression", layers, y, TRAIN)), make_rows(layers, TEST)
    predictions = model.predict(rows)
    np.testing.assert_allclose(model.export_operator()(rows), predictions, rtol=1e-5)
    selected = np.isnan(rows.layers["rna"][:, 0]) & ~np.isnan(rows.layers["covariates"][:, 0])
    assert np.corrcoef(predictions[selected, 0], rows.layers["covariates"][selected, 0])[0, 1] > 0.9
    assert model.details.keys() == {f"share:{name}" for name in (*blend.MEMBERS, "covariates")}
    assert sum(model.details.values()) == pytest.approx(1)


def test_the_omics_only_fit_is_unchanged_by_an_earlier_fit_with_covariates():
    layers, y = simulate_covariate_cohort("survival")
    training = make_training_set("survival", layers, y, TRAIN)
    fit_method("blend", training)
    actual = fit_method("blend", training.select_layers(["rna"])).predict(make_rows({"rna": layers["rna"]}, TEST))
    np.testing.assert_array_equal(actual, fit_and_predict("blend", "survival", {"rna": layers["rna"]}, y))
