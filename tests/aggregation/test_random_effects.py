import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.meta_analysis import _fit_tau_mm, combine_effects

from omicfreeze.aggregation.overlap import CohortEstimate, Membership, combine_estimates
from omicfreeze.aggregation.random_effects import SHARED_VARIANCE_FACTOR, Estimates, fit_random_effects, tabulate_models
from omicfreeze.aggregation.repeat_covariance import SamplingModel

VALUES = np.array([0.11, -0.02, 0.05, 0.08, 0.01, 0.06])


def make_model(value, variance):
    return SamplingModel(value, 0, variance, 0, 0, 0, 1e12)


def make_estimates(values, variance, covariance=0.0):
    models = map(make_model, values, np.broadcast_to(variance, len(values)), strict=True)
    return Estimates(tabulate_models(list(models)), np.full(len(values), covariance * (len(values) - 1)))


def make_cohort(value, terms, samples, *, groups=None, labels=None, outcome=None):
    groups = np.arange(len(samples)) if groups is None else groups
    links, y = np.array([samples, samples if labels is None else labels]), np.array([outcome or value])
    return CohortEstimate(make_model(value, (terms**2).sum()), terms, Membership.from_arrays(groups, links, y))


def test_independent_cohorts_against_statsmodels():
    fit, expected = (
        fit_random_effects(make_estimates(VALUES, 4e-4)),
        combine_effects(VALUES, np.full(6, 4e-4), use_t=True),
    )
    assert fit.mean == pytest.approx(expected.mean_effect_re)
    assert fit.compute_interval() == pytest.approx(expected.conf_int(use_t=True)[3], abs=1e-5)
    assert (fit.between_variance, fit.heterogeneity) == pytest.approx((expected.tau2, expected.i2), rel=1e-3)
    assert fit.effective_count == 6


def test_unequal_variances_leave_the_weights_equal():
    variances = np.linspace(1e-6, 9e-4, 6)
    fit, expected = fit_random_effects(make_estimates(VALUES, variances)), stats.ttest_1samp(VALUES, 0.01)
    assert fit.compute_p(0.01) == pytest.approx(expected.pvalue)
    assert fit.compute_interval() == pytest.approx(tuple(expected.confidence_interval()))
    assert fit.between_variance == pytest.approx(_fit_tau_mm(VALUES, variances, np.ones(6)))


def test_cohorts_that_agree_by_chance_keep_their_sampling_error():
    fit, expected = fit_random_effects(make_estimates([0.01] * 3, 4e-4)), stats.norm(0.01, (4e-4 / 3) ** 0.5)
    assert fit.compute_interval() == pytest.approx(expected.interval(0.95))
    assert fit.compute_p(0) == pytest.approx(2 * expected.cdf(0))


def test_correlated_cohorts_against_the_formula_of_hillis():
    fit, mean_square = fit_random_effects(make_estimates(VALUES, 4e-4, 2e-4)), VALUES.var(ddof=1)
    shared = 6 * SHARED_VARIANCE_FACTOR * 2e-4
    df, error = 5 * (1 + shared / mean_square) ** 2, ((mean_square + shared) / 6) ** 0.5
    assert fit.compute_interval() == pytest.approx(stats.t.interval(0.95, df, VALUES.mean(), error))


def test_prediction_interval_without_sampling_error_is_that_of_a_normal_sample():
    expected = stats.t.interval(0.95, 5, VALUES.mean(), VALUES.std(ddof=1) * (1 + 1 / 6) ** 0.5)
    assert fit_random_effects(make_estimates(VALUES, 0.0)).compute_prediction_interval() == pytest.approx(expected)


def test_one_cohort_gives_its_own_test():
    model = SamplingModel(0.05, 0, 4e-4, 0.01, 0.002, 0.004, 30)
    fit = fit_random_effects(Estimates(tabulate_models([model]), np.zeros(1)))
    assert fit.compute_interval() == pytest.approx(model.compute_interval((-1, 1)))
    assert fit.compute_p(0) == pytest.approx(model.compute_p(0))
    assert fit.between_variance is None


def test_covariances_of_partly_shared_samples_against_a_dense_product():
    rng = np.random.default_rng(0)
    is_present = rng.random((6, 40)) < 0.7
    terms = is_present * (rng.normal(size=40) + rng.normal(size=(6, 40))) / 300
    cohorts = [make_cohort(v, t[m], np.flatnonzero(m)) for v, t, m in zip(VALUES, terms, is_present, strict=True)]
    estimates, products = combine_estimates(cohorts), terms @ terms.T
    assert estimates.covariances == pytest.approx(products.sum(axis=1) - products.diagonal())
    actual, expected = map(fit_random_effects, (estimates.omit_unit(0), combine_estimates(cohorts[1:])))
    assert actual.compute_interval() == pytest.approx(expected.compute_interval())


@pytest.mark.parametrize(
    ("sample_offset", "label_offset", "expected"), [(0, 0, 14), (0, 10, 14), (10, 0, 14), (10, 10, 0)]
)
def test_cohorts_are_matched_by_sample_id_or_by_group_label(sample_offset, label_offset, expected):
    terms, groups, samples = np.array([1.0, 2, -3]), np.array([0, 0, 1, 2, 2]), np.arange(5)
    first = make_cohort(0.1, terms, samples, groups=groups, labels=groups)
    second = make_cohort(0.2, terms, samples + sample_offset, groups=groups, labels=groups + label_offset)
    assert combine_estimates([first, second]).covariances == pytest.approx([expected] * 2)


def test_copies_of_one_outcome_count_once():
    terms = np.array([0.01, -0.01])
    copies = [make_cohort(value, terms, np.arange(2), outcome=1.0) for value in (0.1, 0.2, 0.3)]
    fit = fit_random_effects(combine_estimates([*copies, make_cohort(0.4, terms, np.arange(2, 4))]))
    assert (fit.count, fit.mean) == (2, pytest.approx(0.3))
