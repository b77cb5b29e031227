from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import r2_score

from omicfreeze.aggregation.contrasts import assign_verdicts, iter_contrast_rows
from omicfreeze.schemas.manifest import FrozenContrast
from omicfreeze.schemas.results import ContrastRow
from tests.aggregation.builders import (
    RELEASED_DESIGN,
    TASKS,
    CohortFixture,
    make_contrast,
    make_failure,
    make_noisy_cohort,
    score_cohort,
)
from tests.aggregation.test_significance import PROC


def compute_rows(scores, *pairs):
    return list(iter_contrast_rows(scores, [FrozenContrast(**make_contrast(*pair)) for pair in pairs or ["ab"]]))


def assign_verdict(family_size=1, primary=True, **fields):
    row = ContrastRow(**make_contrast(primary=primary), metric="auroc", test="delong", **fields)
    return next(assign_verdicts([row], family_size))


def test_an_auroc_contrast_against_proc():
    r = PROC["many ties"]
    cohort = CohortFixture(
        "binary", np.array(r["y"], float)[:, None], {name: np.array(r[name])[None, :, None] for name in "ab"}
    )
    (row,) = compute_rows(score_cohort(cohort, scoring="pooled"))
    assert (row.estimate, row.conditional_p) == pytest.approx((r["auroc"][0] - r["auroc"][1], r["p"]))
    assert (row.metric, row.test, row.status, row.reason) == ("auroc", "delong", "estimated", "")


def test_an_r2_contrast_against_scipy():
    cohort = make_noisy_cohort("regression", strengths=(0.1, 1.5), groups=np.arange(12) // 2)
    scores = score_cohort(cohort, sign_flips=2000, **RELEASED_DESIGN)
    (row,) = compute_rows(scores)
    a, b = (np.mean([r2_score(cohort.y, repeat) for repeat in cohort.predictions[name]]) for name in "ab")
    errors = [((cohort.predictions[name] - cohort.y) ** 2).mean(axis=0).reshape(6, 2).sum(axis=1) for name in "ab"]
    exact = stats.permutation_test([errors[0] - errors[1]], np.sum, permutation_type="samples").pvalue
    draws = scores.bootstrap.draws[0, 0] - scores.bootstrap.draws[0, 1]
    first, second = np.subtract(*scores.bootstrap.by_repeat)[0]
    score_variance = scores.bootstrap.draws[0].var(axis=1, ddof=1).sum()
    error = np.sqrt(
        draws.var(ddof=1) + min(2 * draws.var(ddof=1), (first - second).var(ddof=1) / 2) + score_variance / 5
    )
    assert (row.estimate, row.test, row.standard_error) == pytest.approx((a - b, "sign_flip", draws.std(ddof=1)))
    assert row.conditional_p == pytest.approx(exact, abs=0.02)
    assert (row.conditional_low, row.conditional_high) == pytest.approx(np.percentile(draws, [2.5, 97.5]))
    assert (row.low, row.high) == pytest.approx(stats.t.interval(0.95, 5, a - b, error))
    assert row.p == pytest.approx(2 * stats.t.sf(abs(a - b) / error, 5))


@pytest.mark.parametrize("task", TASKS)
def test_swapping_the_methods_negates_a_contrast(task):
    one, other = compute_rows(score_cohort(make_noisy_cohort(task)), "ab", "ba")
    assert (other.estimate, other.low, other.conditional_low) == pytest.approx(
        (-one.estimate, -one.high, -one.conditional_high)
    )
    assert (other.p, other.conditional_p) == pytest.approx((one.p, one.conditional_p))


@pytest.mark.parametrize("task", TASKS)
def test_identical_predictions_have_zero_difference(task):
    cohort = make_noisy_cohort(task)
    cohort.predictions["b"] = cohort.predictions["a"]
    (row,) = assign_verdicts(compute_rows(score_cohort(cohort)), 1)
    assert (row.estimate, row.conditional_low, row.conditional_high, row.p, row.conditional_p) == (0, 0, 0, 1, 1)
    assert row.high == -row.low > 0
    assert (row.verdict, row.conditional_verdict) == ("indeterminate", "indeterminate")
    assert "identical" in row.reason


def test_a_difference_within_solver_tolerance_is_never_significant():
    cohort = make_noisy_cohort("regression", 20)
    a = cohort.predictions["a"]
    cohort.predictions |= {"b": a + 1e-8 * (a - cohort.y), "c": a + 1e-3 * (a - cohort.y)}
    negligible, substantial = assign_verdicts(compute_rows(score_cohort(cohort, sign_flips=99), "ab", "ac"), 2)
    assert negligible.conditional_low > 0
    assert (negligible.p, negligible.conditional_p, negligible.conditional_verdict) == (1, 1, "indeterminate")
    assert substantial.conditional_verdict == "favourable"


def test_zero_variance_falls_back_to_the_sign_test():
    y = np.array([[0.0], [1], [0], [1], [1], [0], [0]])
    (row,) = compute_rows(
        score_cohort(CohortFixture("binary", y, {"a": y[None], "b": np.full((1, 7, 1), 0.5)}), **RELEASED_DESIGN)
    )
    assert (row.estimate, row.conditional_p, row.p) == (0.5, 0.25, 0.25)
    assert "same value" in row.reason


def test_a_difference_of_aurocs_stays_within_one():
    y, p = np.array([[0.0], [1], [0], [1]]), np.array([0.1, 0.9, 0.5, 0.4])[None, :, None]
    one, other = compute_rows(
        score_cohort(CohortFixture("binary", y, {"a": p, "b": 1 - p}), **RELEASED_DESIGN), "ab", "ba"
    )
    assert (one.high, other.low) == (1, -1)
    assert one.conditional_p is not None


def test_a_holdouts_inference_is_conditional():
    (row,) = compute_rows(score_cohort(make_noisy_cohort("multiclass", spec={"trained_on": "other"})))
    assert (row.low, row.high, row.p) == (row.conditional_low, row.conditional_high, row.conditional_p)
    assert 0 < row.p < 1


def test_a_contrast_with_an_unscored_method_keeps_its_row():
    fits = {("a", 0, 0, 0): make_failure("nothing missing", "non_estimable"), ("c", 0, 0, 1): make_failure()}
    strengths = (1, 0.5, 0.2, 0)
    rows = compute_rows(score_cohort(make_noisy_cohort("survival", strengths=strengths, fits=fits)), "ab", "ac", "bd")
    assert [(row.status, row.reason, row.estimate) for row in rows[:2]] == [
        ("non_estimable", "a: nothing missing", None),
        ("failed", "c: fit raised", None),
    ]
    assert rows[2:] == compute_rows(score_cohort(make_noisy_cohort("survival", strengths=strengths)), "bd")


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_nearly_constant_outcome_has_no_p_value(task):
    (none,) = compute_rows(score_cohort(replace(make_noisy_cohort(task), y=np.zeros((12, 1)))))
    (one,) = assign_verdicts(compute_rows(score_cohort(replace(make_noisy_cohort(task), y=np.eye(12)[:, :1]))), 1)
    assert (none.status, none.estimate) == ("non_estimable", None)
    assert "one class" in none.reason
    assert (one.status, one.conditional_p, one.p, one.low) == ("estimated", None, None, None)
    assert (one.verdict, one.conditional_verdict) == ("indeterminate", "indeterminate")


@pytest.mark.parametrize(
    ("estimate", "family_size", "primary", "p_holm", "verdict"),
    [
        (0.1, 2, True, 0.04, "favourable"),
        (-0.1, 2, True, 0.04, "unfavourable"),
        (0.1, 3, True, 0.06, "indeterminate"),
        (0.1, 1, False, None, "context"),
    ],
)
def test_the_verdict_follows_the_adjusted_method_level_p(estimate, family_size, primary, p_holm, verdict):
    row = assign_verdict(family_size, primary, estimate=estimate, p=0.02, conditional_p=1e-9)
    assert (row.p_holm, row.verdict) == (p_holm, verdict)


@pytest.mark.parametrize(
    ("low", "high", "p", "primary", "verdict"),
    [
        (0.1, 0.3, 0.01, True, "favourable"),
        (-0.3, -0.1, 0.01, True, "unfavourable"),
        (0.1, 0.3, 0.03, True, "indeterminate"),
        (0.1, 0.3, 0.03, False, "favourable"),
        (-0.1, 0.3, 0.2, True, "indeterminate"),
        (0.1, 0.3, 0.06, True, "discordant"),
        (-0.1, 0.3, 0.04, False, "discordant"),
        (1e-17, 0.3, 0.06, True, "indeterminate"),
        (-0.3, -1e-17, 0.06, True, "indeterminate"),
    ],
)
def test_conditional_verdicts_in_a_family_of_two(low, high, p, primary, verdict):
    row = assign_verdict(
        2, primary, estimate=(low + high) / 2, conditional_low=low, conditional_high=high, conditional_p=p
    )
    assert (row.conditional_verdict, row.conditional_p_holm) == (verdict, 2 * p if primary else None)


def test_a_failed_contrast_has_no_verdict():
    row = assign_verdict(status="failed")
    assert (row.verdict, row.conditional_verdict, row.p_holm) == ("", "", None)
