import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from omicfreeze.aggregation.clinical.concordance import WeightedPairs


def test_weighted_auroc_with_ties_matches_scikit_learn():
    rng = np.random.default_rng(0)
    positive, scores, weights = rng.random(80) < 0.3, rng.integers(9, size=(2, 80)) * 1.0, rng.random(80)
    pairs = WeightedPairs(positive * 1, weights * positive, weights * ~positive, np.zeros((2, 80), int))
    expected = np.mean([roc_auc_score(positive, vector, sample_weight=weights) for vector in scores])
    assert pairs.estimate_concordance(scores).value == pytest.approx(expected)


@pytest.mark.parametrize("stratum_count", [1, 3, 30])
def test_stratified_concordance_and_its_influence_match_an_enumeration_of_pairs(stratum_count):
    rng = np.random.default_rng(stratum_count)
    level, scores, strata = (rng.integers(count, size=60) for count in (11, 25, stratum_count))
    upper, lower = rng.random((2, 60)) * (rng.random((2, 60)) < 0.8)
    comparable = np.outer(upper, lower) * (level[:, None] > level) * (strata[:, None] == strata)
    concordant = comparable * (np.sign(scores[:, None] - scores) + 1) / 2

    def compute_concordance(weights):
        return weights @ concordant @ weights / (weights @ comparable @ weights)

    actual = WeightedPairs(level, upper, lower, strata[None]).estimate_concordance(scores[None] * 1.0)
    assert actual.value == pytest.approx(compute_concordance(np.ones(60)))
    derivatives = [(compute_concordance(1 + step) - actual.value) / 1e-6 for step in 1e-6 * np.eye(60)]
    np.testing.assert_allclose(actual.influence, derivatives, atol=1e-6)


def test_a_repeat_without_comparable_pairs_is_ignored():
    level, weights, scores = np.array([0, 1, 0, 1]), np.ones(4), np.array([[0.0, 1, 3, 2]] * 2)
    strata = np.array([[0, 1, 2, 3], [0, 0, 1, 2]])
    assert WeightedPairs(level, weights, weights, strata).estimate_concordance(scores).value == 1
    assert np.isnan(WeightedPairs(level, weights, weights, strata[:1]).estimate_concordance(scores[:1]).value)
