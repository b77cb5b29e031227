import numpy as np
from sklearn.linear_model import LinearRegression

from omicfreeze.comparators.ensemble.layer_stack import fit_layer_stack
from tests.comparators.builders import make_rows, make_training_set


def test_scores_match_least_squares_on_the_layers_that_a_sample_has():
    """The layers are redundant, so one needs a larger weight when the other is missing."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(3000, 1))
    layers = {name: signal + 0.8 * rng.normal(size=(3000, 1)) for name in "ab"}
    y = signal + 0.3 * rng.normal(size=(3000, 1))
    scorer, targets = fit_layer_stack(make_training_set("regression", layers, y)), (y - y.mean()) / y.std()
    missing = {name: np.full_like(values, np.nan) for name, values in layers.items()}
    for names in ("ab", "a", "b"):
        features = np.hstack([layers[name] for name in names])
        expected = LinearRegression().fit(features, targets).predict(features)
        actual = scorer.score(make_rows(missing | {name: layers[name] for name in names}))
        np.testing.assert_allclose(actual, expected, rtol=0.05, atol=0.03)
    assert not scorer.score(make_rows(missing)).any()
