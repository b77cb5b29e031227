import numpy as np
import pytest
import statsmodels.api as sm

from omicfreeze.aggregation.clinical.classification import estimate_rates
from omicfreeze.aggregation.clinical.influence import Estimate, compute_interval


def test_the_interval_of_a_mean_matches_cluster_robust_statsmodels():
    rng = np.random.default_rng(0)
    groups = np.arange(90) % 25
    values = rng.normal(size=25)[groups] + rng.normal(size=90)
    fit = sm.OLS(values, np.ones(90)).fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    assert compute_interval(Estimate.from_mean(values), groups, 25, "linear") == pytest.approx(fit.conf_int()[0])


@pytest.mark.parametrize("sensitivity", [0.6, 0.95])
def test_sensitivity_intervals_cover_the_truth_with_duplicated_samples(sensitivity):
    rng, groups, covered = np.random.default_rng(1), np.repeat(np.arange(60), 4), []
    for _ in range(300):
        positive, flagged = groups < 30, (rng.random(60) < sensitivity)[groups]
        columns = estimate_rates(positive, flagged[None], groups)["sensitivity"].to_columns(groups)
        covered.append(columns["conditional_low"] <= sensitivity <= columns["conditional_high"])
    assert 0.92 < np.mean(covered) < 0.995


def test_one_group_or_no_variance_gives_no_interval():
    groups = np.arange(4)
    assert compute_interval(Estimate.from_mean(groups / 4), groups, 1, "proportion") is None
    assert compute_interval(Estimate.from_mean(np.ones(4)), groups, 4, "linear") is None
