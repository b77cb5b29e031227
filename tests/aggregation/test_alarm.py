from dataclasses import astuple, replace
from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from omicfreeze.aggregation.alarm import (
    ExchangeableBlocks,
    PairCounts,
    count_cohort_pairs,
    iter_alarm_rows,
    iter_permutation_rows,
)
from tests.aggregation.builders import TASKS, CohortFixture, load_cohort, make_failure, make_noisy_cohort


def count_pairs(task, y, predictions, groups=None, folds=None):
    """Return one method's `PairCounts` for `predictions[repeat, sample, column]`."""
    y, groups = np.array(y, dtype=float).reshape(len(y), -1), np.arange(len(y)) if groups is None else np.array(groups)
    predictions = np.array(predictions, dtype=float).reshape(1, -1, len(y), TASKS[task].output_count)
    folds = np.zeros(predictions.shape[1:3], dtype=int) if folds is None else np.array(folds)
    predicted = np.ones(predictions.shape[:3], dtype=bool)
    return ExchangeableBlocks(TASKS[task], y, groups, folds).count_pairs(y, predictions, predicted)[0]


def compute_rows(cohort, **settings):
    run = load_cohort(cohort, **settings)
    pair_counts = count_cohort_pairs(run)
    scores = {(row.method, row.permutation): row for row in iter_permutation_rows(run, pair_counts)}
    return scores, {row.method: row for row in iter_alarm_rows(run, pair_counts)}


@pytest.mark.parametrize(
    ("task", "y"),
    [("binary", [0, 1, 1, 0]), ("regression", [1, 2, 2, 4]), ("survival", [[1, 1], [2, 0], [3, 1], [4, 0]])],
)
def test_the_variance_is_twice_that_of_exact_enumeration(task, y):
    enumerated = [count_pairs(task, y, order) for order in permutations(range(4))]
    assert np.mean([counts.concordance for counts in enumerated]) == pytest.approx(0.5)
    assert enumerated[0].variance == pytest.approx(2 * np.var([counts.concordant for counts in enumerated]))


def test_folds_add_variances_and_repeats_add_deviations():
    one = count_pairs("binary", [0, 1, 1], [1, 2, 3])
    both = count_pairs("binary", [0, 1, 1] * 2, [[1, 2, 3, 9, 8, 7]] * 3, folds=[[0, 0, 0, 1, 1, 1]] * 3)
    assert astuple(both) == pytest.approx((6, 12, 2 * 9 * one.variance))


def test_duplicates_within_a_group_inflate_the_variance():
    y, p = [0, 1] * 6, np.arange(12)
    copied = count_pairs("binary", np.repeat(y, 3), np.repeat(p, 3), groups=np.repeat(p, 3))
    assert copied.variance / copied.comparable**2 == pytest.approx(2 * 3 * 37 / (12 * 18 * 18))


def test_two_class_multiclass_matches_binary():
    y, p = [0, 1, 1, 0, 1], np.array([0.1, 0.6, 0.3, 0.4, 0.9])
    assert count_pairs("multiclass", y, np.c_[1 - p, p, 0 * p]).compute_limit(1) == pytest.approx(
        count_pairs("binary", y, p).compute_limit(1)
    )
    assert count_pairs("multiclass", [0, 1, 2], np.eye(3)).variance == pytest.approx(
        6 * count_pairs("binary", [0, 1, 1], p[:3]).variance
    )


def test_groups_of_different_sizes_are_compared_only_if_each_has_one_outcome():
    groups, p = [0, 1, 1, 2, 2], [1, 2, 3, 4, 5]
    assert astuple(count_pairs("regression", [1, 2, 2, 3, 3], p, groups))[:2] == (8, 8)
    assert astuple(count_pairs("regression", [1, 3, 2, 4, 5], p, groups))[:2] == (5, 6)


def test_the_limit_is_one_sided_and_bonferroni_adjusted():
    total = PairCounts.sum_permutations([PairCounts(30, 40, 9), PairCounts(40, 60, 16)])
    assert (total.concordance, total.compute_limit(10)) == pytest.approx((0.7, stats.norm.isf(0.005, 0.5, 0.05)))


def test_alarm_detects_leakage_masked_by_pooling_and_ignores_reversal():
    y, folds = np.tile([1.0, 1, 1, 0, 0, 0, 0, 1], 3)[:, None], np.tile([0, 0, 0, 0, 1, 1, 1, 1], 3)
    leaky = (0.1 * y + 0.8 * folds[:, None])[None]
    methods = {"leaky": leaky, "reversed": 1 - y[None]}
    scores, alarms = compute_rows(
        CohortFixture("binary", y, methods, folds=folds[None], permuted=[(y, methods)] * 2), scoring="pooled"
    )
    assert (scores["leaky", 1].score, scores["leaky", 1].concordance) == (roc_auc_score(y, leaky[0]), 1)
    assert scores["leaky", 1].score < 0.5
    assert [(row.ringing, row.status, row.permutations) for row in alarms.values()] == [
        (True, "estimated", 2),
        (False, "estimated", 2),
    ]
    assert alarms["leaky"].limit == pytest.approx(stats.norm.isf(0.025, 0.5, np.sqrt(2 * 13 / (12 * 27) / 4)))


def test_alarm_ignores_the_unpermuted_outcome():
    scores, alarms = compute_rows(make_noisy_cohort("regression", strengths=(9,), permutations=1))
    assert scores["a", 0].concordance > 0.9
    assert scores["a", 1].score < 0 < scores["a", 0].score
    assert alarms["a"].concordance == scores["a", 1].concordance < 0.8


def test_a_failed_fold_removes_the_score_and_the_alarm_uses_other_folds():
    fits = {("a", 0, 0, 0): make_failure(), ("a", 1, 0, 0): make_failure("permuted")}
    cohort = make_noisy_cohort("binary", repeats=1, permutations=1, fits=fits)
    scores, alarms = compute_rows(cohort)
    (y, methods), fitted_rows = cohort.permuted[0], cohort.folds[0] == 1
    assert [(row.status, row.reason, row.score) for row in (scores["a", 0], scores["a", 1])] == [
        ("failed", "fit raised", None),
        ("failed", "permuted", None),
    ]
    assert (scores["a", 0].concordance, scores["b", 0].status, scores["b", 0].reason) == (None, "estimated", "")
    expected = roc_auc_score(y[fitted_rows], methods["a"][0, fitted_rows])
    assert alarms["a"].concordance == scores["a", 1].concordance == pytest.approx(expected)


def test_a_method_without_permuted_predictions_is_unchecked():
    cohort = make_noisy_cohort(
        "binary", permutations=1, fits={("a", 1, *fit): make_failure() for fit in np.ndindex(2, 2)}
    )
    del cohort.permuted[0][1]["b"]
    alarms = compute_rows(cohort)[1]
    assert [(row.status, row.reason, row.ringing, row.limit) for row in alarms.values()] == [
        ("failed", "fit raised", False, None),
        ("non_estimable", "the method was not fitted to permuted outcomes", False, None),
    ]


def test_an_underpowered_alarm_is_non_estimable():
    cohort = make_noisy_cohort("binary", 4, repeats=1, permutations=1, folds=np.array([[0, 0, 1, 1]]))
    methods = cohort.permuted[0][1]
    for y, reason in (([0, 1, 0, 1], "too few groups"), ([0, 0, 1, 1], "no fold holds two samples")):
        scores, alarms = compute_rows(replace(cohort, permuted=[(np.array(y, float)[:, None], methods)]))
        assert (alarms["a"].status, alarms["a"].ringing) == ("non_estimable", False)
        assert alarms["a"].reason.startswith(reason)
    assert scores["a", 1].concordance is None
