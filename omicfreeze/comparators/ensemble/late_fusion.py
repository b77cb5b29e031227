"""Late fusion: a weighted mean of the single-layer linear models."""

from dataclasses import dataclass

import numpy as np

from omicfreeze.arrays import Bools, Floats
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.linear.ridge import (
    LinearModel,
    SingleLinear,
    get_out_of_fold_baseline,
    tune_each_layer,
)
from omicfreeze.comparators.operators.arithmetic import (
    Fuse,
    fuse_predictions,
)
from omicfreeze.comparators.operators.graph import (
    Operator,
    ReadLayer,
)

MAX_ITERATIONS = 20
WEIGHT_RESOLUTION = 2**20
SHRINKAGE = 2.0
"""In samples. Without it, a layer with nearly constant predictions could get any weight by chance."""


def solve_non_negative(gram: Floats, rhs: Floats) -> Floats:
    """Solve non-negative least squares from its normal equations, by the Lawson-Hanson active set method.

    The weights are normalised to sum to one. Identical predictors get equal weights, as do all if the solution is zero.
    `scipy.optimize.nnls` rounds differently, which would change the predictions of stored studies.
    """
    count = len(rhs)
    gram = gram + np.diag(1e-9 * gram.diagonal() + 1e-100)
    weights, free = np.zeros(count), rhs > 0
    for _ in range(MAX_ITERATIONS * count):
        solution = np.zeros(count)
        solution[free] = np.linalg.solve(gram[free][:, free], rhs[free])
        if (negative := np.flatnonzero(solution < 0)).size:
            step_limits = weights[negative] / (weights - solution)[negative]
            weights = np.maximum(weights + step_limits.min() * (solution - weights), 0)
            free[negative[step_limits.argmin()]] = False
            continue
        weights = solution
        gain = np.where(free, 0, rhs - gram @ weights)
        if gain.max() <= 1e-12 * np.abs(rhs).max():
            break
        free[gain.argmax()] = True
    return weights / weights.sum() if weights.any() else np.full(count, 1 / count)


def fit_rank_weights(predictions: Floats, baseline: Floats, targets: Floats) -> Floats:
    """Return the weights that fit `targets` best up to scale, as suits a rank-based metric.

    Layers with independent signals all get weight, although their mean is too shrunken to minimise squared error.
    """
    centred, response = (predictions - baseline).reshape(len(predictions), -1), (targets - baseline).ravel()
    products, variance = centred @ centred.T, response.var()
    # Subtract one standard error from each covariance, which removes most layers of pure noise.
    covariances = centred @ response - np.sqrt(variance * products.diagonal())
    return solve_non_negative(products + SHRINKAGE * variance * np.eye(len(centred)), covariances)


def fit_squared_error_weights(predictions: Floats, observed: Bools, targets: Floats) -> Floats:
    """Return the weights of least squared error. Each iteration imputes a missing layer by fusing the others."""
    weights = np.full(len(predictions), 1 / len(predictions))
    for _ in range(1 if observed.all() else MAX_ITERATIONS):
        imputed = np.where(observed[..., None], predictions, fuse_predictions(predictions, observed, weights))
        errors = (imputed - targets).reshape(len(imputed), -1)
        weights, previous = solve_non_negative(errors @ errors.T, np.ones(len(errors))), weights
        if np.abs(weights - previous).max() < 1e-3:
            break
    return weights


@dataclass(frozen=True, eq=False)
class LateFusionModel:
    models: list[LinearModel]
    weights: Floats
    details: dict[str, float]

    @property
    def parameter_count(self) -> int:
        return sum(model.parameter_count + 1 for model in self.models)

    def predict(self, rows: Rows) -> Floats:
        predictions = np.array([model.predict(rows) for model in self.models])
        observed = np.array([model.basis.has_any_layer(rows) for model in self.models])
        return fuse_predictions(predictions, observed, self.weights)

    def export_operator(self) -> Operator:
        layers = tuple(ReadLayer(layer.name) for model in self.models for layer in model.basis.weights)
        return Fuse(tuple(model.export_operator() for model in self.models), layers, self.weights)


class LateFusion:
    def fit(self, training: TrainingSet) -> LateFusionModel:
        fits = tune_each_layer(training)
        models = [fit.model for fit in fits.values()]
        predictions = np.array([fit.out_of_fold for fit in fits.values()])
        targets = training.task.compute_targets(training.y)
        if training.task.is_rank_based:
            weights = fit_rank_weights(predictions, get_out_of_fold_baseline(training), targets)
        else:
            observed = np.array([model.basis.present for model in models])
            weights = fit_squared_error_weights(predictions, observed, targets)
        # Rounded so that omitting a zero-weight layer gives identical bits, and no rounding error is tested.
        weights = np.round(weights * WEIGHT_RESOLUTION) / WEIGHT_RESOLUTION
        layer_weights = dict(zip(fits, weights.tolist(), strict=True))
        details = {f"weight:{name}": layer_weights.get(name, 0.0) for name in training.rows.layers}
        return LateFusionModel(models, weights, details)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return SingleLinear.estimate_costs(shape)
