"""Ridge regression with one penalty per layer, selected by marginal likelihood.

The model is a Gaussian process with one linear kernel per layer, on the axes that the layers span together. The
intercept is projected out, so the likelihood is the restricted one (REML).
"""

from functools import partial

import numpy as np

from omicfreeze.arrays import Floats
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.linear.basis import Basis, estimate_basis_cost
from omicfreeze.comparators.linear.calibration import (
    CalibratedModel,
    Scorer,
    fit_calibrated_model,
    renumber_inner_folds,
    standardize_targets,
)
from omicfreeze.comparators.linear.layer_kernels import LEADING_AXIS_COUNT, LayerKernels, RidgeFit, build_layer_kernels
from omicfreeze.comparators.operators.arithmetic import (
    Add,
    IfObserved,
)
from omicfreeze.comparators.operators.graph import (
    Constant,
    Operator,
    ReadLayer,
)

PENALTY_MULTIPLIERS = (1, 6, 36)
"""Candidates for the inner folds when groups have several samples. The likelihood assumes independent samples, so it
mistakes identifying a group for predicting its outcome."""


def _score_rows(slopes: dict[str, tuple[Basis, Floats]], rows: Rows) -> Floats:
    """Sum the layers' scores. A layer that a sample lacks contributes 0."""
    terms = (basis.compute_scores(rows, slope) * basis.has_any_layer(rows)[:, None] for basis, slope in slopes.values())
    return np.asarray(sum(terms))


def _export_scores(slopes: dict[str, tuple[Basis, Floats]]) -> Operator:
    zero = Constant(np.zeros(1))
    return Add(
        tuple(
            IfObserved(basis.export_scores(slope), (ReadLayer(name),), zero) for name, (basis, slope) in slopes.items()
        )
    )


def _make_scorer(kernels: LayerKernels, variances: Floats, fit: RidgeFit) -> Scorer:
    (joined_slopes, out_of_fold), slopes, details = fit, {}, {}
    parts = kernels.split_by_layer(joined_slopes)
    for (name, basis), part, norm, variance in zip(
        kernels.bases.items(), parts, kernels.norms, variances[:-1], strict=True
    ):
        weights = np.zeros((part.shape[1], len(basis.spectrum)))
        weights[:, -1 - len(part) : -1] = part.T / norm
        slopes[name], details[f"penalty:{name}"] = (basis, weights), variances[-1] * norm**2 / variance
    feature_count = sum(basis.feature_count for basis in kernels.bases.values())
    parameter_count = feature_count * out_of_fold.shape[1]
    return Scorer(partial(_score_rows, slopes), out_of_fold, parameter_count, details, partial(_export_scores, slopes))


def fit_multi_ridge(training: TrainingSet, max_axes: float = np.inf) -> Scorer:
    """Fit the model. With more samples than `max_axes`, each layer keeps its equal share of `max_axes` axes."""
    rows, targets = training.rows, standardize_targets(training)
    axis_count = len(rows) if len(rows) <= max_axes else max(int(max_axes) // len(rows.layers), 1)
    key = ("kernels", axis_count, *rows.layers)
    kernels = rows.get_or_compute(key, lambda: build_layer_kernels(rows, renumber_inner_folds(training), axis_count))
    variances, has_repeats = kernels.estimate_variances(targets), len(np.unique(training.groups)) < len(rows)
    candidates = [
        np.append(variances[:-1], multiplier * variances[-1])
        for multiplier in (PENALTY_MULTIPLIERS if has_repeats else PENALTY_MULTIPLIERS[:1])
    ]
    fits = map(partial(_make_scorer, kernels), candidates, kernels.fit_ridges(targets, candidates), strict=True)
    return max(fits, key=lambda fit: _compute_alignment(fit.out_of_fold, targets))


def _compute_alignment(scores: Floats, targets: Floats) -> float:
    """Return the inner product of `targets` with the normalised `scores`, whose scale calibration sets later."""
    return float(np.vdot(scores, targets) / (np.linalg.norm(scores) + 1e-100))


def estimate_kernel_cost(shape: TrainingShape, max_axes: float = np.inf) -> Cost:
    """Return the cost of `fit_multi_ridge`, without that of the layers' bases."""
    width = sum(layer.rank for layer in shape.split_by_layer())
    axes = shape.replace_feature_count(width if shape.row_count <= max_axes else min(width, max_axes))
    fixed_seconds = axes.cell_count * (1e-8 + (2.5e-11 if axes.is_primal else 9e-11) * axes.rank) + 2e-10 * axes.rank**3
    fit_seconds = (
        0.002 + 8e-10 * min(axes.rank, LEADING_AXIS_COUNT) ** 3 + 2.5e-10 * axes.rank**3 + 8e-9 * axes.cell_count
    )
    memory = 8 * axes.rank**2 * (7 if axes.is_primal else len(shape.widths) + 2)
    scratch = 32 * axes.rank**2 + (0 if axes.is_primal else 16 * axes.cell_count)
    return shape.make_cost(f"kernels on {axes.rank} axes", fixed_seconds, fit_seconds, memory, scratch)


class MultiRidge:
    def fit(self, training: TrainingSet) -> CalibratedModel:
        return fit_calibrated_model(training, fit_multi_ridge)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return [*map(estimate_basis_cost, shape.split_by_layer()), estimate_kernel_cost(shape)]
