import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import r2_score

from omicfreeze.comparators.ensemble import boosting
from omicfreeze.comparators.ensemble.forest import fit_forest
from tests.comparators.builders import make_rows, make_training_set

TRAIN, TEST = slice(400), slice(400, None)


def simulate_additive_cohort():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1400, 60))
    signal = (values[:, :4] > 0.3).sum(axis=1) + np.tanh(values[:, 4:6]).sum(axis=1)
    return {"a": values}, (signal + 0.4 * rng.normal(size=1400))[:, None]


def test_accuracy_on_an_additive_signal_against_sklearn():
    layers, y = simulate_additive_cohort()
    training, targets = make_training_set("regression", layers, y, TRAIN), (y - y[TRAIN].mean()) / y[TRAIN].std()
    reference = HistGradientBoostingRegressor(max_depth=2).fit(layers["a"][TRAIN], targets[TRAIN, 0])
    scorer, rows = boosting.fit_boosting(training), make_rows(layers, TEST)
    actual = r2_score(targets[TEST], scorer.score(rows))
    assert actual > reference.score(layers["a"][TEST], targets[TEST, 0]) - 0.03
    assert actual > r2_score(targets[TEST], fit_forest(training).score(rows)) + 0.05
    assert r2_score(targets[TRAIN], scorer.out_of_fold) == pytest.approx(actual, abs=0.06)


def test_merged_rounds_reproduce_the_residuals_of_every_row():
    rng = np.random.default_rng(0)
    codes, targets = rng.integers(-30, 30, (90, 64), dtype=np.int8), rng.normal(size=(90, 3)).astype(np.float32)
    booster = boosting.FoldBooster(codes, np.arange(70), targets.copy(), seed=1)
    for _ in range(6):
        booster.add_round()
    assert booster.residuals[:70].var() < 0.9 * targets[:70].var()
    np.testing.assert_allclose(
        boosting.merge_rounds(booster.rounds).score_codes(codes), targets - booster.residuals, atol=1e-5
    )


def test_a_shuffled_outcome_stops_early_and_is_not_predicted_out_of_fold():
    layers, y = simulate_additive_cohort()
    shuffled = np.random.default_rng(1).permutation(y)
    null, informative = (
        boosting.fit_boosting(make_training_set("regression", layers, v, TRAIN)) for v in (shuffled, y)
    )
    assert null.parameter_count < informative.parameter_count / 2
    assert np.corrcoef(null.out_of_fold[:, 0], shuffled[TRAIN, 0])[0, 1] < 0.1
