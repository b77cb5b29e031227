from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score

from omicfreeze.aggregation.metrics import list_metrics
from omicfreeze.aggregation.scores import build_resampling_row, iter_metric_rows
from tests.aggregation.builders import (
    RELEASED_DESIGN,
    TASKS,
    CohortFixture,
    make_failure,
    make_noisy_cohort,
    score_cohort,
)


def compute_rows(scores):
    return {(row.method, row.metric): row for row in iter_metric_rows(scores)}


def test_a_row_against_scikit_learn_and_scipy():
    cohort = make_noisy_cohort("regression", groups=np.arange(12) // 2)
    scores = score_cohort(cohort, **RELEASED_DESIGN)
    rows, y, repeats = compute_rows(scores), cohort.y, cohort.predictions["b"]
    mae, draws = rows["b", "mae"], scores.bootstrap.draws[2, 1]
    assert mae.estimate == pytest.approx(np.mean([mean_absolute_error(y, values) for values in repeats]))
    assert (mae.conditional_low, mae.conditional_high) == pytest.approx(np.percentile(draws, [2.5, 97.5]))
    assert mae.standard_error == pytest.approx(draws.std(ddof=1))
    first, second = scores.bootstrap.by_repeat[1][2]
    variance = min(3 * draws.var(ddof=1), draws.var(ddof=1) + (first - second).var(ddof=1) / 2) + draws.var(ddof=1) / 2
    assert (mae.low, mae.high) == pytest.approx(stats.t.interval(0.95, 5, mae.estimate, np.sqrt(variance)))
    assert (mae.status, mae.reason, mae.within_fold, mae.prevalence) == ("estimated", "", None, None)
    folds = [(values, folds == fold) for values, folds in zip(repeats, cohort.folds, strict=True) for fold in (0, 1)]
    assert rows["b", "r2"].within_fold == pytest.approx(
        np.mean([r2_score(y[mask], values[mask]) for values, mask in folds])
    )


def test_the_within_fold_mean_skips_folds_of_one_class():
    y, p = np.array([0.0, 0, 0, 1, 0, 1, 0, 0])[:, None], np.array([0.9, 0.8, 0.1, 0.3, 0.2, 0.15, 0.7, 0.05])
    cohort = CohortFixture("binary", y, {"a": p[None, :, None]}, folds=np.array([[0, 0, 1, 1, 1, 1, 0, 1]]))
    row = compute_rows(score_cohort(cohort, scoring="pooled"))["a", "auroc"]
    assert (row.estimate, row.within_fold, row.prevalence) == pytest.approx((roc_auc_score(y, p), 5 / 6, 0.25))
    assert compute_rows(score_cohort(cohort))["a", "auroc"].estimate == pytest.approx(5 / 6)


def test_survival_prevalence_is_the_event_fraction():
    cohort = make_noisy_cohort("survival")
    assert compute_rows(score_cohort(cohort))["a", "c_index"].prevalence == cohort.y[:, 1].mean()


def test_a_holdouts_intervals_are_not_widened():
    scores = score_cohort(make_noisy_cohort("survival", spec={"trained_on": "other"}))
    row = compute_rows(scores)["a", "c_index"]
    assert row.conditional_low == row.low < row.high == row.conditional_high
    assert build_resampling_row(scores).inference == "conditional"


@pytest.mark.parametrize("task", TASKS)
def test_every_metric_of_a_failed_method_has_a_row_and_no_number(task):
    rows = compute_rows(score_cohort(make_noisy_cohort(task, fits={("a", 0, 1, 1): make_failure()})))
    assert list(rows) == [(method, metric) for method in "ab" for metric in list_metrics(TASKS[task])]
    assert {(row.status, row.reason, row.estimate) for row in rows.values() if row.method == "a"} == {
        ("failed", "fit raised", None)
    }
    assert (
        rows["b", TASKS[task].primary_metric]
        == compute_rows(score_cohort(make_noisy_cohort(task)))["b", TASKS[task].primary_metric]
    )


def test_a_perfect_method_has_reasons_for_degenerate_results():
    cohort = make_noisy_cohort("binary")
    rows = compute_rows(
        score_cohort(replace(cohort, predictions={"a": np.array([cohort.y, cohort.y])}), **RELEASED_DESIGN)
    )
    auroc, slope = rows["a", "auroc"], rows["a", "calibration_slope"]
    assert (auroc.estimate, auroc.low, auroc.high, auroc.status) == (1, 1, 1, "estimated")
    assert "same value" in auroc.reason
    assert (slope.estimate, slope.status) == (None, "non_estimable")
    assert "separate the classes" in slope.reason


def test_a_cohort_of_one_class_keeps_its_losses():
    scores = score_cohort(replace(make_noisy_cohort("binary"), y=np.ones((12, 1))))
    rows, resampling = compute_rows(scores), build_resampling_row(scores)
    assert (rows["a", "auroc"].status, rows["a", "auroc"].within_fold) == ("non_estimable", None)
    assert "one class" in rows["a", "auroc"].reason
    assert (rows["a", "brier"].status, rows["a", "brier"].low) == ("estimated", None)
    assert (resampling.status, resampling.bootstraps) == ("non_estimable", 0)
    assert "fewer than two groups" in resampling.reason


@pytest.mark.parametrize(("task", "flips"), [("regression", 19), ("multiclass", 0)])
def test_the_resampling_row_records_the_design(task, flips):
    scores = score_cohort(
        make_noisy_cohort(task, 8, groups=np.array([0, 1, 2, 3, 4, 5, 6, 6])), bootstraps=11, sign_flips=19
    )
    assert build_resampling_row(scores).model_dump() == {
        "cohort": "c",
        "samples": 8,
        "groups": 7,
        "repeats": 2,
        "bootstraps": 11,
        "sign_flips": flips,
        "redrawn": scores.bootstrap.redraw_count,
        "inference": "method_level",
        "status": "estimated",
        "reason": "",
    }


def test_draws_follow_the_seed_and_the_streams_name():
    def compute_draws(seed, stream):
        return score_cohort(make_noisy_cohort("survival", stream=stream), seed=seed).bootstrap.draws.tobytes()

    assert len({compute_draws(1, "x"), compute_draws(1, "x"), compute_draws(2, "x"), compute_draws(1, "y")}) == 3
