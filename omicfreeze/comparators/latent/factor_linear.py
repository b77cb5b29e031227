"""The linear model on factor scores. The factors do not use the outcome, so all permutations share them."""

from functools import partial

import numpy as np

from omicfreeze.analyses.factors.schema import FactorSettings
from omicfreeze.arrays import Matrix
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import Rows, TrainingSet, make_read_only
from omicfreeze.comparators.latent.factor_model import FactorModel, fit_factors, infer_likelihood
from omicfreeze.comparators.linear.basis import list_observed_layers
from omicfreeze.comparators.linear.derived import DerivedFeatureModel, FeatureExtractor, fit_on_derived_features
from omicfreeze.comparators.linear.ridge import estimate_tuning_seconds
from omicfreeze.comparators.operators.arithmetic import (
    IfObserved,
)
from omicfreeze.comparators.operators.factors import export_factors
from omicfreeze.comparators.operators.graph import (
    Concatenate,
    Constant,
    Operator,
    ReadLayer,
)
from omicfreeze.comparators.scaling import has_any_layer

SETTINGS = FactorSettings(factors=15, iterations=50, convergence="fast", min_variance=0.005)


def _compute_factor_features(factors: FactorModel, rows: Rows) -> Matrix:
    """Return factor scores, NaN for a row without values, plus a constant column in case there is no factor."""
    scores = np.column_stack([factors.project_rows(rows), np.zeros(len(rows))]).astype(np.float32)
    scores[~has_any_layer(rows, rows.layers)] = np.nan
    return make_read_only(scores)


def _export_factor_features(factors: FactorModel, layers: tuple[str, ...]) -> Operator:
    zero = Constant(np.zeros(1))
    scores = Concatenate((export_factors(factors), zero)) if factors.scores.size else zero
    return IfObserved(scores, tuple(map(ReadLayer, layers)), Constant(np.full(1, np.nan)))


def _fit_factor_extractor(rows: Rows) -> FeatureExtractor:
    likelihoods = {name: infer_likelihood(rows.layers[name]) for name in list_observed_layers(rows)}
    factors = fit_factors(rows, likelihoods, SETTINGS)
    weight_count = sum(block.weights.size for blocks in factors.blocks.values() for block in blocks)
    details = {"components": float(factors.scores.shape[1])}
    export_operator = partial(_export_factor_features, factors, tuple(rows.layers))
    return FeatureExtractor(partial(_compute_factor_features, factors), export_operator, weight_count, details)


class FactorLinear:
    def fit(self, training: TrainingSet) -> DerivedFeatureModel:
        return fit_on_derived_features("factors", _fit_factor_extractor, training)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        fit_seconds = 0.1 + 4e-5 * shape.feature_count + 4e-7 * shape.cell_count
        tuning_seconds = estimate_tuning_seconds(shape.replace_feature_count(SETTINGS.factors))
        return [shape.make_cost("factors", fit_seconds, tuning_seconds)]
