from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from omicfreeze.aggregation import power
from omicfreeze.aggregation.power import PowerSimulation
from omicfreeze.aggregation.repeat_covariance import SamplingModel
from tests.aggregation.builders import TASKS, make_outcome


def list_detectable_differences(task, y, groups=None, *, holdout=False, family=1):
    groups = np.arange(len(y)) if groups is None else groups
    return list(
        PowerSimulation(
            "c", TASKS[task], y, groups, 0 * groups, 1 if holdout else 5, holdout
        ).iter_detectable_differences(family)
    )


def test_a_holdouts_r2_against_theory():
    """Errors are (1 - s) y - sqrt(s (1 - s)) noise, so a difference of their squares has a known variance."""
    y = 50 + 7 * stats.norm.ppf((np.arange(80)[:, None] + 0.5) / 80)
    for row, s in zip(list_detectable_differences("regression", y, holdout=True), (0.1, 0.4, 0.7), strict=True):
        correlations = np.array([power.SIMILAR_CORRELATION, power.DIFFERENT_CORRELATION])
        variance = 8 * (1 - s) ** 3 * s * (1 - correlations) + 4 * (s * (1 - s)) ** 2 * (1 - correlations**2)
        assert astuple(row)[:3] == ("c", "r2", s)
        assert astuple(row)[3:] == pytest.approx(2.8 * np.sqrt(variance / 80), rel=0.2)


def test_a_holdouts_auroc_against_the_binormal_model(monkeypatch):
    """Each method's placement values are uniform near chance, and correlate as Spearman's rho of their errors."""
    monkeypatch.setattr(power, "REFERENCE_SCORES", {"auroc": (0.55,)})
    (row,) = list_detectable_differences("binary", make_outcome("binary", 100), holdout=True)
    assert row.different == pytest.approx(2.8 * np.sqrt(2 * (1 - 6 / np.pi * np.arcsin(0.3)) * 101 / 30_000), rel=0.15)


def test_reference_scores_are_increasing_and_in_range():
    assert all(0 < low < middle < high < 1 for low, middle, high in power.REFERENCE_SCORES.values())


def test_detectable_difference_is_invariant_to_outcome_scale():
    y = make_outcome("regression", 12)
    assert list_detectable_differences("regression", 1000 * y + 5)[1].similar == pytest.approx(
        list_detectable_differences("regression", y)[1].similar
    )


def test_cross_validation_few_groups_and_a_larger_family_reduce_power():
    y, groups = make_outcome("binary", 12), np.arange(12) // 2
    holdout, internal = (
        list_detectable_differences("binary", y, groups, holdout=True),
        list_detectable_differences("binary", y, groups, family=5),
    )
    single = list_detectable_differences("binary", y, groups)
    assert holdout[0].different < single[0].different < internal[0].different


def test_the_detectable_difference_of_a_constant_variance_against_scipy():
    model = SamplingModel(0, 0, 0.02**2, 0, 0, 0, 5)
    assert power.find_detectable_difference(model, 5) == pytest.approx(0.02 * stats.t.ppf([0.995, 0.8], 5).sum())


@pytest.mark.parametrize("task", ["multiclass", "survival"])
def test_related_samples_and_unrelated_methods_need_a_larger_difference(task):
    groups = np.arange(24) // 3
    y = make_outcome(task, 8)[groups]
    grouped, independent = (list_detectable_differences(task, y, codes, holdout=True)[1] for codes in (groups, None))
    assert 0 < independent.similar < grouped.similar < grouped.different


@pytest.mark.parametrize("y", [[0, 0, 0, 1], [1, 1, 1, 1]])
def test_too_few_groups_give_no_detectable_difference(y):
    assert {
        astuple(row)[3:] for row in list_detectable_differences("binary", np.array(y, float)[:, None], holdout=True)
    } == {(None, None)}
