from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import r2_score

from omicfreeze.aggregation.contrasts import assign_verdicts
from omicfreeze.aggregation.repeat_covariance import SamplingModel, estimate_role_covariance
from omicfreeze.schemas.results import ContrastRow
from tests.aggregation.builders import TASKS, compute_tables, make_contrast, make_failure, make_noisy_cohort


def draw_folds(rng, repeat_count, group_count, fold_count):
    return np.array([rng.permutation(group_count) % fold_count for _ in range(repeat_count)])


@pytest.mark.parametrize(("repeat_count", "group_count", "fold_count"), [(2, 6, 2), (4, 23, 5), (7, 10, 3)])
def test_role_covariance_against_the_sum_over_all_pairs(repeat_count, group_count, fold_count):
    rng = np.random.default_rng(0)
    folds, values = draw_folds(rng, repeat_count, group_count, fold_count), rng.normal(size=(repeat_count, group_count))
    deviations, is_pair = values - values.mean(axis=0), ~np.eye(group_count, dtype=bool)
    same_fold = folds[:, :, None] == folds[:, None]
    probability = same_fold[:, is_pair].mean()
    terms = deviations[:, :, None] * (same_fold - probability) * is_pair
    mean = np.mean([(terms[r] * terms[s].T).sum() for r, s in permutations(range(repeat_count), 2)])
    expected = mean / (probability**2 * ((repeat_count - 1) ** 2 + 1) / repeat_count**2)
    assert estimate_role_covariance(deviations, folds) == pytest.approx(expected)


@pytest.mark.parametrize("symmetry", [1, -1, 0])
def test_role_covariance_recovers_a_constructed_training_effect_despite_noise(symmetry):
    """Group i's term is the sum of `effects[i, j]` over its training groups, rescaled to the whole cohort."""
    rng = np.random.default_rng(1)
    upper = np.triu(rng.normal(size=(60, 60)), 1)
    effects, estimates = upper + symmetry * upper.T, []
    for _ in range(200):
        folds = draw_folds(rng, 20, 60, 5)
        values = (effects * (folds[:, :, None] != folds[:, None])).sum(axis=2) + rng.normal(size=folds.shape)
        estimates.append(estimate_role_covariance(values - values.mean(axis=0), folds))
    # The estimate carries the factor (1 - p)², where p is the probability of sharing a fold.
    expected = (1 - 11 / 59) ** 2 * (effects * effects.T).sum()
    assert np.mean(estimates) == pytest.approx(expected, abs=0.07 * (effects**2).sum())


def test_role_covariance_is_zero_if_no_two_groups_share_a_fold():
    assert estimate_role_covariance(np.array([[1.0, -2, 1], [-1, 2, -1]]), np.array([[0, 1, 2], [2, 0, 1]])) == 0


def test_a_constant_variance_gives_students_interval_and_test():
    model = SamplingModel(0.1, 0, 0.04**2, 0, 0, 0, 11)
    assert model.compute_interval((-1, 1)) == pytest.approx(stats.t.interval(0.95, 11, 0.1, 0.04))
    assert model.compute_p(0) == pytest.approx(2 * stats.t.sf(2.5, 11))


SCALES = st.sampled_from([1e-5, 1e-4, 1e-3, 1e-2, 1e-1])


@given(st.floats(-0.3, 0.3), SCALES, SCALES, SCALES, SCALES, st.integers(2, 200))
def test_the_interval_holds_the_values_that_the_test_accepts(estimate, variance, slope, growth, resolution, df):
    model = SamplingModel(estimate, 0, variance, slope, growth, resolution, df)
    low, high = model.compute_interval((-np.inf, np.inf))
    assert (model.compute_p(low), model.compute_p(high)) == pytest.approx((0.05, 0.05))
    assert min(map(model.compute_p, np.linspace(low, high, 30))) > 0.05 - 1e-9
    assert (low <= 0 <= high) == (model.compute_p(0) >= 0.05)


@pytest.mark.parametrize("interval", ["repeat_covariance", "adaptive_variance"])
@pytest.mark.parametrize("task", TASKS)
def test_a_margin_at_the_upper_limit_has_a_p_value_of_five_percent(task, interval):
    cohort = make_noisy_cohort(task, 60, strengths=(1, 1), repeats=3)
    high = compute_tables(cohort, [make_contrast()], interval=interval)["contrasts"]["high"].item()
    row = compute_tables(cohort, [make_contrast(margin=high)], interval=interval)["contrasts"].iloc[0]
    assert (row["margin"], row["margin_p"]) == pytest.approx((high, 0.05))


@pytest.mark.parametrize(
    ("estimate", "p", "margin_p", "family_size", "expected"),
    [
        (0.0, 1.0, 0.03, 1, "below_margin"),
        (0.0, 1.0, 0.03, 2, "indeterminate"),
        (0.02, 0.001, 0.001, 1, "below_margin"),
        (0.04, 0.001, 0.5, 1, "favourable"),
        (-0.02, 0.001, 0.001, 1, "below_margin"),
        (-0.08, 0.001, 0.001, 1, "unfavourable"),
    ],
)
def test_verdicts_with_a_margin(estimate, p, margin_p, family_size, expected):
    columns = {"metric": "auroc", "test": "delong", "estimate": estimate, "p": p, "margin_p": margin_p}
    (row,) = assign_verdicts([ContrastRow(**make_contrast(margin=0.05), **columns)], family_size)
    assert (row.verdict, row.margin_p_holm) == (expected, pytest.approx(family_size * margin_p))


def make_ragged_cohort(**fields):
    cohort = make_noisy_cohort("regression", 30, strengths=(1, 0.5, 0.2), repeats=4, **fields)
    cohort.predictions["c"] = cohort.predictions["c"][:2]
    return cohort


def test_each_method_is_scored_on_all_of_its_repeats():
    cohort = make_ragged_cohort()
    tables = compute_tables(cohort, [make_contrast(), make_contrast("a", "c", primary=False)])
    a, b, c = (np.mean([r2_score(cohort.y, p) for p in repeats]) for repeats in cohort.predictions.values())
    assert tables["metrics"].query("metric == 'r2'")["estimate"].tolist() == pytest.approx([a, b, c])
    assert tables["contrasts"]["estimate"].tolist() == pytest.approx([a - b, a - c])
    assert tables["contrasts"]["p"].notna().all()


def test_a_failure_in_an_extra_repeat_fails_the_contrast():
    tables = compute_tables(make_ragged_cohort(fits={("b", 0, 3, 1): make_failure()}), [make_contrast()])
    assert tables["contrasts"][["status", "reason"]].to_numpy().tolist() == [["failed", "b: fit raised"]]
