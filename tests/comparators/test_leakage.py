"""No built-in method or step lets a held-out row affect another row's prediction."""

from dataclasses import replace
from functools import cache
from itertools import cycle, product
from typing import get_args

import numpy as np
import pytest

from omicfreeze.comparators.catalogue import DATA_ONLY_KINDS
from omicfreeze.schemas.preparation import StepName
from tests.comparators.builders import TASKS, fit_method, make_rows, make_training_set, simulate_cohort

TRAIN, TEST = slice(60), slice(60, None)

PIPELINES = [f"{step}+late_fusion" for step in get_args(StepName)]
PIPELINES += ["combat+select_elastic_net+impute_neighbours+early_linear"]
CASES = [
    *product(DATA_ONLY_KINDS, TASKS),
    *zip(PIPELINES, cycle(TASKS)),
    *product(["select_elastic_net+early_linear"], TASKS),
]

pytestmark = pytest.mark.parametrize(("kind", "task"), CASES)


def simulate_incomplete_cohort(task):
    """Return a cohort whose missingness depends on the outcome, so that `missingness_only` has a signal."""
    layers, y = simulate_cohort(task, missing=True)
    layers["b"][y[:, 0] > np.median(y[:, 0]), :30] = np.nan
    layers["b"][::4, 110:] = 0
    return layers, y


def fit_and_predict(kind, task, layers, y, index=TEST):
    return fit_method(kind, make_training_set(task, layers, y, TRAIN)).predict(make_rows(layers, index))


def test_prediction_is_independent_of_other_held_out_values(kind, task):
    layers, y = simulate_incomplete_cohort(task)
    before = fit_and_predict(kind, task, layers, y)
    for values in layers.values():
        values[70:75] = 1e6 * np.nan_to_num(values[70:75], nan=1)
        values[75:] = np.nan
    after = fit_and_predict(kind, task, layers, y)
    np.testing.assert_array_equal(after[:10], before[:10])
    assert np.array_equal(after[10:], before[10:]) == (kind == "intercept_only")


def test_prediction_is_invariant_to_subsetting_and_reordering_held_out_rows(kind, task):
    layers, y = simulate_incomplete_cohort(task)
    model = fit_method(kind, make_training_set(task, layers, y, TRAIN))
    expected = model.predict(make_rows(layers, TEST))
    assert (np.ptp(expected, axis=0).min() > 1e-3) == (kind != "intercept_only")
    for subset in ([3], [19, 2, 11], np.random.default_rng(0).permutation(20)):
        actual = model.predict(make_rows(layers, 60 + np.array(subset)))
        np.testing.assert_allclose(actual, expected[subset], rtol=0, atol=1e-10)


@cache
def fill_caches(task, kinds):
    """Return a training set and held-out rows that all `kinds` have used, first with a permuted outcome."""
    layers, y = simulate_incomplete_cohort(task)
    training, held_out = make_training_set(task, layers, y, TRAIN), make_rows(layers, TEST)
    permuted = replace(make_training_set(task, layers, y[::-1], TRAIN), rows=training.rows)
    for training_set, kind in product((permuted, training), kinds):
        fit_method(kind, training_set).predict(held_out)
    return training, held_out


def test_prediction_is_invariant_to_the_cache_of_other_outcomes_and_methods(kind, task):
    pipelines = ("late_fusion", "early_linear", *PIPELINES, "select_elastic_net+early_linear")
    training, held_out = fill_caches(task, pipelines if "+" in kind else DATA_ONLY_KINDS)
    expected = fit_and_predict(kind, task, *simulate_incomplete_cohort(task))
    np.testing.assert_array_equal(fit_method(kind, training).predict(held_out), expected)
