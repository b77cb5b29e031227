from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from omicfreeze.aggregation.adaptive_variance import ConditionalEstimate, infer_with_adaptive_variance

DIFFERENCE = ConditionalEstimate(
    0.1, 1e-3, 2e-4, (3e-3, 5e-3), (-1, 1), fold_count=5, group_count=17, minority_group_count=8
)


@pytest.mark.parametrize(
    ("fields", "variance"),
    [
        ({}, 1e-3 + 8e-4 + 16e-4),
        ({"fold_count": 10}, 1e-3 + 18e-4 + 16e-4),
        ({"between_repeat_variance": 0}, 1e-3 + 16e-4),
        ({"between_repeat_variance": 1}, 3e-3 + 16e-4),
        ({"between_repeat_variance": None}, 3e-3 + 16e-4),
        ({"variance": 0, "between_repeat_variance": 0}, 16e-4),
        ({"score_variances": ()}, 1e-3 + 8e-4 + 5e-4),
    ],
    ids=["five folds", "ten folds", "stable", "unstable", "one repeat", "identical methods", "single score"],
)
def test_adaptive_variance_against_scipy(fields, variance):
    actual = infer_with_adaptive_variance(replace(DIFFERENCE, **fields))
    assert (actual.low, actual.high) == pytest.approx(stats.t.interval(0.95, 16, 0.1, np.sqrt(variance)))
    assert actual.p == pytest.approx(2 * stats.t.sf(0.1 / np.sqrt(variance), 16))


def test_the_interval_stays_in_the_metrics_range():
    assert infer_with_adaptive_variance(replace(DIFFERENCE, estimate=0.98)).high == 1


def test_zero_variance_uses_the_sign_test_on_the_minority_class():
    conditional = replace(DIFFERENCE, variance=0, score_variances=(0, 0), minority_group_count=3)
    assert infer_with_adaptive_variance(conditional).p == 0.25
