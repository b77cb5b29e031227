"""One Bayesian ridge per layer, stacked with weights that depend on which layers a sample has."""

from dataclasses import replace

import numpy as np

from omicfreeze.comparators.interface import TrainingSet
from omicfreeze.comparators.linear.calibration import Scorer, standardize_targets
from omicfreeze.comparators.linear.joint import (
    LayerScores,
    estimate_covariances,
    fit_each_layer,
    map_patterns,
    stack_training_scores,
)


def fit_layer_stack(training: TrainingSet) -> Scorer:
    """Fit the first stage of `fit_joint`, without the refit of all layers together."""
    fits, group_count = fit_each_layer(training), len(np.unique(training.groups))
    scores, has_layer = stack_training_scores(fits)
    combination = estimate_covariances(scores, has_layer, standardize_targets(training), group_count)
    bases = [fit.basis for fit in fits.values()]
    coefficients = [np.vstack([fit.coefficients, 0 * fit.coefficients]) for fit in fits.values()]
    layer_scores = LayerScores(bases, coefficients, replace(combination, joint_weight=0.0))
    out_of_group = (map_patterns(combination.solve_stack, has_layer)[..., None] * scores).sum(axis=1)
    parameter_count = sum(basis.feature_count for basis in bases) * scores.shape[2]
    return Scorer(layer_scores, out_of_group, parameter_count, {}, layer_scores.export_operator)
