from collections import defaultdict

import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score, roc_curve

from omicfreeze.aggregation.curves import (
    bin_predictions,
    compute_roc_curve,
    compute_stratified_precision_curve,
    compute_stratified_roc_curve,
    estimate_event_probability,
    iter_curve_rows,
)
from tests.aggregation.builders import (
    CohortFixture,
    load_cohort,
    make_failure,
    make_noisy_cohort,
    make_outcome,
    make_predictions,
)


def compute_curves(cohort, **settings):
    curves = defaultdict(list)
    for row in iter_curve_rows(load_cohort(cohort, **settings)):
        curves[row.method, row.curve, row.label].append((row.x, row.y))
    return {key: np.array(points) for key, points in curves.items()}


def contains_points(points, xs, ys):
    return all(np.abs(points - point).sum(axis=1).min() < 1e-12 for point in zip(xs, ys, strict=True))


def test_curves_pass_through_scikit_learns_points():
    y = (np.arange(25) % 5 < 2)[:, None] * 1.0  # With 10 and 15 in the classes, every corner falls on a step.
    p = make_predictions("binary", y, repeats=1)
    curves = compute_curves(CohortFixture("binary", y, {"a": p}), scoring="pooled")
    precision, recall, _ = precision_recall_curve(y, p[0])
    assert contains_points(curves["a", "roc", ""], *roc_curve(y, p[0])[:2])
    assert contains_points(curves["a", "precision_recall", ""], recall[:-1], precision[:-1])
    assert (len(curves["a", "roc", ""]), len(curves["a", "precision_recall", ""])) == (61, 60)


def test_the_mean_roc_curve_has_the_mean_area():
    y = make_outcome("binary", 300)
    repeats = np.array([make_predictions("binary", y, strength, 1)[0, :, 0] for strength in (0.1, 1.5)])
    fpr, tpr = compute_roc_curve(repeats, y[:, 0] == 1)
    assert np.trapezoid(tpr, fpr) == pytest.approx(np.mean([roc_auc_score(y, repeat) for repeat in repeats]), abs=1e-3)


@pytest.mark.parametrize("stratum_count", [1, 4, 60])
def test_stratified_curves_have_the_areas_of_scikit_learn_within_strata(stratum_count):
    rng = np.random.default_rng(0)
    strata, positive = rng.integers(stratum_count, size=(2, 200)), rng.random(200) < 0.3
    predictions = (positive + rng.normal(size=(2, 200)) + 5 * strata).round(1)
    aurocs, auprcs = [], []
    for scores, codes in zip(predictions, strata, strict=True):
        parts = [(positive[codes == code], scores[codes == code]) for code in range(stratum_count)]
        parts = [(y, p) for y, p in parts if y.any() and not y.all()]
        pair_counts, positive_counts = [y.sum() * (~y).sum() for y, _ in parts], [y.sum() for y, _ in parts]
        aurocs.append(np.average([roc_auc_score(*part) for part in parts], weights=pair_counts))
        auprcs.append(np.average([average_precision_score(*part) for part in parts], weights=positive_counts))
    fpr, tpr = np.transpose(compute_stratified_roc_curve(predictions, positive, strata))
    assert np.trapezoid(tpr, fpr) == pytest.approx(np.mean(aurocs), abs=1e-3)
    precision = np.array(compute_stratified_precision_curve(predictions, positive, strata))[:, 1]
    assert precision.mean() == pytest.approx(np.mean(auprcs))


@pytest.mark.parametrize("compute_curve", [compute_stratified_roc_curve, compute_stratified_precision_curve])
def test_strata_without_pairs_have_no_curve(compute_curve):
    codes = np.arange(6) % 2
    assert compute_curve(np.arange(6.0)[None], codes == 1, codes[None]) == []


@pytest.mark.parametrize(("samples", "sizes"), [(4, [4] * 2), (45, [30] * 3), (59, [39, 39, 40]), (500, [100] * 10)])
def test_bins_are_even_and_bounded_in_number(samples, sizes):
    assert [mask.sum() for mask in bin_predictions(np.arange(2.0 * samples)[::-1].reshape(2, -1))] == sizes


@pytest.mark.parametrize(("untied_count", "sizes"), [(7, [30, 15]), (8, [8, 22, 15])])
def test_a_small_bin_below_ties_is_merged(untied_count, sizes):
    predictions = np.r_[np.arange(untied_count), [untied_count] * (30 - untied_count), np.arange(30.0, 45)]
    assert [mask.sum() for mask in bin_predictions(predictions[None])] == sizes


def test_a_small_bin_between_ties_merges_upwards():
    predictions = np.r_[np.arange(10.0), [10] * 19, 11, 11, [12] * 15, np.arange(13.0, 27)]
    assert [mask.sum() for mask in bin_predictions(predictions[None])] == [10, 19, 31]


def test_a_half_size_bin_is_not_merged():
    assert [mask.sum() for mask in bin_predictions(np.array([[0.0, 1, 1, 1]]))] == [1, 3]


def test_a_constant_prediction_has_one_bin():
    y = np.array([[0.0], [1], [0], [0]])
    assert compute_curves(CohortFixture("binary", y, {"a": np.full((2, 4, 1), 0.5)}))[
        "a", "calibration", ""
    ].tolist() == [[0.5, 0.25]]


def test_regression_bins_pool_the_repeats():
    p = np.array([[1.0, 2, 7, 8], [9, 3, 4, 6]])[:, :, None]
    curves = compute_curves(CohortFixture("regression", np.array([[10.0], [20], [30], [40]]), {"a": p}))
    assert curves["a", "observed", ""].tolist() == [[2.5, 20], [7.5, 30]]


def test_survival_bins_against_lifelines():
    cohort = make_noisy_cohort("survival", 29, repeats=1)
    y, p = cohort.y, cohort.predictions["a"].ravel()
    halves = (p < np.median(p), p >= np.median(p))
    expected = [
        (p[mask].mean(), 1 - KaplanMeierFitter().fit(*y[mask].T).predict(np.median(y[:, 0]))) for mask in halves
    ]
    np.testing.assert_allclose(compute_curves(cohort)["a", "observed", ""], expected)
    assert estimate_event_probability(np.array([[1.0, 0], [2, 1], [2, 0], [3, 1]]), 2) == pytest.approx(1 / 3)


def test_each_class_of_each_scored_method_has_its_curves():
    cohort = make_noisy_cohort("multiclass", 30, repeats=1, fits={("a", 0, 0, 0): make_failure()})
    curves = compute_curves(cohort)
    kinds = ("roc", "precision_recall", "calibration")
    assert list(curves) == [("b", kind, label) for label in ("low", "middle", "high") for kind in kinds]
    expected = roc_auc_score(cohort.y == 2, cohort.predictions["b"][0, :, 2])
    assert np.trapezoid(*curves["b", "roc", "high"].T[::-1]) == pytest.approx(expected, abs=0.005)
