"""The methods of the default contrast: one ridge learner on all layers together, and on the best layer alone.

Both start from the same fit of each layer, and give a sample with one layer the same score. They differ only in
whether they combine the layers of a sample that has several.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from omicfreeze.arrays import Bools, Floats
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.ensemble.late_fusion import solve_non_negative
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.linear.basis import Basis, estimate_basis_seconds, list_observed_layers
from omicfreeze.comparators.linear.bayesian_ridge import LayerRidge, fit_layer_ridge
from omicfreeze.comparators.linear.calibration import CalibratedModel, Scorer, fit_calibrated_model, standardize_targets
from omicfreeze.comparators.operators.arithmetic import Add, IfObserved, Multiply, has_observed_value
from omicfreeze.comparators.operators.graph import Constant, Operator, ReadLayer, Scope, SelectColumns, Values

MAX_SHRINKAGE = 0.5
MIN_VARIANCE = 1e-12
MERIT_PRIOR_WEIGHT = 20
"""In samples: two layers that share ten are ordered by those and by their overall mean gains equally."""


@dataclass(frozen=True, eq=False)
class FirstAvailable:
    """Give all weight to the first layer of `order` that a sample has."""

    order: tuple[int, ...]

    def compute_weights(self, has_layer: Bools) -> Floats:
        weights = np.zeros((len(has_layer), 2))
        weights[[index for index in self.order if has_layer[index]][:1], 0] = 1
        return weights


@dataclass(frozen=True, eq=False)
class Combination:
    """Mix two estimates of a sample's score: the layers' own scores, stacked, and the sum of the joint fit's."""

    covariance: Floats
    """Of the layers' own scores."""
    target_covariance: Floats
    shrinkage: float
    """The fraction by which the scores' correlations are reduced, so that nearly equal scores share their weight."""
    joint_weight: float
    """The weight of the joint fit, which scores only samples that have every layer."""

    def solve_stack(self, has_layer: Bools) -> Floats:
        """Regress the target on the scores of the available layers, with weights that need not sum to one."""
        weights = has_layer.astype(np.float64)
        if has_layer.sum() > 1:
            covariance, target = self.covariance[np.ix_(has_layer, has_layer)], self.target_covariance[has_layer]
            shrunk = (1 - self.shrinkage) * covariance + self.shrinkage * np.diag(covariance.diagonal())
            direction = solve_non_negative(shrunk, target)
            variance = max(direction @ covariance @ direction, direction @ shrunk @ direction)
            weights[has_layer] = direction * max(float(direction @ target / variance), 1e-3)
        return weights

    def compute_weights(self, has_layer: Bools) -> Floats:
        joint_weight = self.joint_weight * has_layer.all()
        return np.column_stack([(1 - joint_weight) * self.solve_stack(has_layer), joint_weight * has_layer])


def map_patterns(compute_weights: Callable[[Bools], Floats], has_layer: Bools) -> Floats:
    """Apply `compute_weights` to each distinct row of `has_layer[sample, layer]`, and return one result per sample."""
    if has_layer.all():
        return np.repeat(compute_weights(np.ones(has_layer.shape[1], np.bool_))[None], len(has_layer), axis=0)
    patterns, codes = np.unique(has_layer, axis=0, return_inverse=True)
    return np.array([compute_weights(pattern) for pattern in patterns])[codes.ravel()]


class StackWeights(Operator):
    """Two columns per item of `conditions`: the weights of that layer's own score, and of its joint score."""

    conditions: tuple[Operator, ...]
    covariance: Floats
    target_covariance: Floats
    shrinkage: float
    joint_weight: float

    def compute_values(self, scope: Scope) -> Values:
        has_layer = np.column_stack([has_observed_value(scope.evaluate(each)) for each in self.conditions])
        combination = Combination(self.covariance, self.target_covariance, self.shrinkage, self.joint_weight)
        return map_patterns(combination.compute_weights, has_layer).reshape(scope.row_count, -1)


@dataclass(frozen=True, eq=False)
class LayerScores:
    """A sum of linear scores, two per layer, whose weights depend on which layers a sample has."""

    bases: Sequence[Basis]
    coefficients: Sequence[Floats]
    """For each layer, shape (2 * outputs, axes): its own fit, then its part of the joint fit."""
    weighting: FirstAvailable | Combination

    def __call__(self, rows: Rows) -> Floats:
        has_layer = np.column_stack([basis.has_any_layer(rows) for basis in self.bases])
        scores = np.stack([b.compute_scores(rows, c) for b, c in zip(self.bases, self.coefficients, strict=True)], 1)
        weights = map_patterns(self.weighting.compute_weights, has_layer)
        return np.asarray((weights[..., None] * scores.reshape(*weights.shape, -1)).sum(axis=(1, 2)))

    def export_operator(self) -> Operator:
        layers = tuple(ReadLayer(layer.name) for basis in self.bases for layer in basis.weights)
        pairs = zip(self.bases, self.coefficients, strict=True)
        scores = [basis.export_scores(part) for basis, coefficients in pairs for part in np.split(coefficients, 2)]
        if isinstance(self.weighting, Combination):
            weights = StackWeights(layers, **vars(self.weighting))
            return Add(
                tuple(
                    Multiply((score, SelectColumns(weights, np.array([index])))) for index, score in enumerate(scores)
                )
            )
        output: Operator = Constant(np.zeros(len(self.coefficients[0]) // 2))
        for index in reversed(self.weighting.order):
            output = IfObserved(scores[2 * index], (layers[index],), output)
        return output


def fit_each_layer(training: TrainingSet) -> dict[str, LayerRidge]:
    targets = training.get_or_fit("targets", partial(standardize_targets, training))
    return {
        name: training.get_or_fit(
            ("layer ridge", name),
            partial(fit_layer_ridge, training.rows.select_layers([name]), training.groups, targets),
        )
        for name in list_observed_layers(training.rows)
    }


def stack_training_scores(fits: dict[str, LayerRidge]) -> tuple[Floats, Bools]:
    """Return the out-of-group scores `[sample, layer, output]`, and the mask `[sample, layer]` of available layers."""
    scores = np.stack([fit.out_of_group for fit in fits.values()], axis=1)
    return scores, np.column_stack([fit.basis.present for fit in fits.values()])


def _compare_on_shared_samples(gains: Floats, has_layer: Bools) -> Floats:
    """Return the merits whose differences best fit those of `gains[sample, layer]` in samples with both layers.

    The order of two layers matters only for such samples. Where they are few, a layer's overall mean gain decides.
    """
    totals, counts = gains.T @ has_layer, has_layer.T.astype(np.float64) @ has_layer
    system = np.diag(counts.sum(axis=1) + MERIT_PRIOR_WEIGHT) - counts
    return np.linalg.solve(system, (totals - totals.T).sum(axis=1) + MERIT_PRIOR_WEIGHT * gains.mean(axis=0))


def _fit_selection(training: TrainingSet, *, has_fallback: bool) -> Scorer:
    fits = fit_each_layer(training)
    scores, has_layer = stack_training_scores(fits)
    targets = standardize_targets(training)[:, None]
    gains = (targets**2 - (targets - scores) ** 2).sum(axis=2)
    # Without a fallback, a layer gains nothing in the samples that lack it.
    merits = _compare_on_shared_samples(gains, has_layer) if has_fallback else gains.sum(axis=0)
    order = np.argsort(-merits.round(9), kind="stable").tolist()[: None if has_fallback else 1]
    weighting, bases = FirstAvailable(tuple(order)), [fit.basis for fit in fits.values()]
    weights = map_patterns(weighting.compute_weights, has_layer)[:, :, :1]
    coefficients = [np.vstack([fit.coefficients, 0 * fit.coefficients]) for fit in fits.values()]
    layer_scores = LayerScores(bases, coefficients, weighting)
    return Scorer(
        layer_scores,
        (weights * scores).sum(axis=1),
        bases[order[0]].feature_count * scores.shape[2],
        {f"weight:{name}": float(index == order[0]) for index, name in enumerate(fits)},
        layer_scores.export_operator,
    )


def estimate_covariances(scores: Floats, has_layer: Bools, targets: Floats, group_count: int) -> Combination:
    """Estimate each covariance on the samples that have both layers."""
    flat = scores.swapaxes(0, 1).reshape(scores.shape[1], -1)
    counts = np.maximum(has_layer.T.astype(np.float64) @ has_layer, 1)
    covariance = flat @ flat.T / counts
    variance = np.maximum(covariance.diagonal(), MIN_VARIANCE)
    scale = np.sqrt(np.outer(variance, variance))
    correlation = covariance / scale
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    correlation = vectors * np.maximum(values, 0) @ vectors.T
    # A posterior mean's covariance with the target equals its variance. Averaging the two halves the sampling error.
    target_covariance = (flat @ targets.ravel() / counts.diagonal() + variance) / 2
    # The relative standard error of the strongest layer's covariance with the target.
    shrinkage = min(float(group_count * variance.max()) ** -0.5, MAX_SHRINKAGE)
    # The joint fit counts a signal twice if it learns it from samples that have only one of two similar layers.
    return Combination(correlation * scale, target_covariance, shrinkage, float(has_layer.all(axis=1).mean() ** 2 / 2))


def _solve_jointly(rows: Rows, fits: dict[str, LayerRidge], variances: Floats, targets: Floats) -> list[Floats]:
    """Fit one ridge on all layers, given the prior `variances` of their coefficients in units of the noise variance."""
    bases = [fit.basis for fit in fits.values()]
    widths = [len(basis.spectrum) - 1 for basis in bases]
    is_primal, variance = sum(widths) < len(rows), np.repeat(variances, widths)

    def multiply_coordinates() -> Floats:
        parts = [np.zeros((len(rows), width), dtype=np.float32) for width in widths]
        for part, basis in zip(parts, bases, strict=True):
            part[basis.present] = basis.coordinates[:, :-1]
        if is_primal:
            design = np.hstack(parts)
            return np.asarray(design.T @ design, dtype=np.float64)
        return np.array([part @ part.T for part in parts], dtype=np.float64)

    def project_rows(values: Floats) -> Floats:
        return np.vstack([basis.coordinates[:, :-1].T @ values[basis.present] for basis in bases])

    products = rows.get_or_compute(("joint products", *fits), multiply_coordinates)
    if is_primal:
        system = variance[:, None] * products + np.eye(len(products))
        slopes = np.linalg.solve(system, variance[:, None] * project_rows(targets))
    else:
        system = np.tensordot(variances, products, 1) + np.eye(len(rows))
        slopes = variance[:, None] * project_rows(np.linalg.solve(system, targets))
    return np.split(slopes.T, np.cumsum(widths)[:-1], axis=1)


def fit_joint(training: TrainingSet) -> Scorer:
    """Stack the layers' own fits, then refit all layers together with the penalties that the stack implies.

    The joint fit learns each layer with the others' signal removed from the noise. Each penalty comes from its own
    layer's evidence, so a wide layer of noise cannot displace a narrow, informative one.
    """
    fits = fit_each_layer(training)
    if len(fits) == 1:
        return _fit_selection(training, has_fallback=True)
    targets, (scores, has_layer) = standardize_targets(training), stack_training_scores(fits)
    combination = estimate_covariances(scores, has_layer, targets, len(np.unique(training.groups)))
    stacked = (map_patterns(combination.solve_stack, has_layer)[:, :, None] * scores).sum(axis=1)
    unexplained = max(float(((targets - stacked) ** 2).mean()), 1e-3)
    weights = combination.solve_stack(np.ones(len(fits), np.bool_))
    variances = weights * [fit.ratio * fit.unexplained / fit.spectrum.mean_square for fit in fits.values()]
    coefficients = [np.vstack([fit.coefficients, 0 * fit.coefficients]) for fit in fits.values()]
    joint_slopes = _solve_jointly(training.rows, fits, variances / unexplained, targets)
    for layer_coefficients, slopes in zip(coefficients, joint_slopes, strict=True):
        layer_coefficients[len(slopes) :, :-1] = slopes
    bases, shares = [fit.basis for fit in fits.values()], weights * np.sqrt(combination.covariance.diagonal())
    layer_scores = LayerScores(bases, coefficients, combination)
    return Scorer(
        layer_scores,
        stacked,
        sum(basis.feature_count for basis in bases) * targets.shape[1],
        {f"weight:{name}": share for name, share in zip(fits, (shares / shares.sum()).tolist(), strict=True)},
        layer_scores.export_operator,
    )


def _estimate_layer_costs(shape: TrainingShape) -> list[Cost]:
    return [
        layer.make_cost("layer ridge", estimate_basis_seconds(layer), 3e-4 + 1.5e-8 * layer.row_count * layer.rank)
        for layer in shape.split_by_layer()
    ]


class JointLinear:
    def fit(self, training: TrainingSet) -> CalibratedModel:
        return fit_calibrated_model(training, fit_joint, is_posterior_mean=True)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        solve = shape.make_cost("joint", 2e-11 * shape.row_count * shape.rank**2, 1e-3 + 3e-11 * shape.rank**3)
        return [*_estimate_layer_costs(shape), solve]


class BestLayer:
    """A sample that lacks the best layer is scored on the best one that it has."""

    has_fallback = True

    def fit(self, training: TrainingSet) -> CalibratedModel:
        fit_scorer = partial(_fit_selection, has_fallback=self.has_fallback)
        return fit_calibrated_model(training, fit_scorer, is_posterior_mean=True)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return _estimate_layer_costs(shape)


class BestLayerAlone(BestLayer):
    """A sample that lacks the best layer gets the score of an average sample."""

    has_fallback = False
