"""Partial least squares on block-scaled layers, with out-of-fold selection of components and calibration."""

import numpy as np

from omicfreeze.arrays import Floats, Matrix
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import TrainingSet
from omicfreeze.comparators.linear.basis import estimate_basis_cost, get_basis
from omicfreeze.comparators.linear.likelihoods import compute_dot, make_likelihood
from omicfreeze.comparators.linear.ridge import FINAL_TOLERANCE, LinearModel, estimate_tuning_seconds, make_inner_masks
from omicfreeze.comparators.linear.solver import EPSILON, multiply_stack, solve_ridge
from omicfreeze.tasks import Task

MAX_COMPONENTS = 10
DEFLATION_TOLERANCE = 1e-8
"""A component that retains less than this fraction of its sum of squares after deflation is rounding error."""
CALIBRATION_PENALTY = 0.1


def normalize_vectors(vectors: Matrix) -> Matrix:
    return np.asarray(vectors / np.sqrt(compute_dot(vectors, vectors) + EPSILON))


def _compute_leading_direction(covariances: Matrix) -> Matrix:
    """Return each fit's unit direction of maximal covariance with any linear combination of the targets."""
    if covariances.shape[1] > 1:
        covariances = np.linalg.eigh(covariances @ covariances.mT)[1][..., -1:].mT @ covariances
    return normalize_vectors(covariances)


def compute_pls_path(coordinates: Matrix, targets: Matrix, masks: Matrix) -> Matrix:
    """Return coefficients of shape (fits, components, outputs, axes), with the intercept last.

    The intercept is treated as component 0, so deflating by it centres each fit.
    """
    fit_count, (sample_count, axis_count) = len(masks), coordinates.shape
    directions = np.zeros((fit_count, MAX_COMPONENTS + 1, axis_count), dtype=np.float32)
    scores = np.zeros((fit_count, MAX_COMPONENTS + 1, sample_count), dtype=np.float32)
    loadings = np.zeros((fit_count, MAX_COMPONENTS + 1, len(targets)), dtype=np.float32)
    residuals = targets * masks
    direction = np.zeros((fit_count, 1, axis_count), dtype=np.float32)
    direction[..., -1] = 1
    for k in range(MAX_COMPONENTS + 1):
        if k:
            direction = _compute_leading_direction(multiply_stack(residuals, coordinates))
        score = multiply_stack(direction, coordinates.T) * masks
        total, overlap = compute_dot(score, score), score @ scores.mT
        score -= overlap @ scores
        remaining = compute_dot(score, score)
        scale = (remaining > DEFLATION_TOLERANCE * total) / np.sqrt(remaining + EPSILON)
        scores[:, k : k + 1] = score = score * scale
        directions[:, k : k + 1] = (direction - overlap @ directions) * scale
        loading = residuals @ score.mT
        loadings[:, k] = loading[..., 0]
        residuals -= loading * score
    return (loadings[..., None] * directions[:, :, None]).cumsum(axis=1)[:, 1:]


def fit_calibration(task: Task, y: Floats, scores: Floats) -> Floats:
    """Regress `y` on out-of-fold `scores`. Return coefficients of shape (outputs, scores + 1), intercept last.

    Scores that are negatively associated with `y` are noise, and get a slope of zero instead of a negative one.
    """
    likelihood = make_likelihood(task, y)
    mean, scale = scores.mean(axis=0), np.sqrt(scores.var(axis=0).sum()) or 1.0
    centred = scores - mean
    rotation = np.linalg.eigh(centred.T @ centred)[1] / scale
    design = np.column_stack([centred @ rotation, np.ones(len(y))]).astype(np.float32)
    masks = np.ones((1, 1, len(y)), dtype=np.float32)
    penalty = np.array([CALIBRATION_PENALTY], dtype=np.float32)
    fit = solve_ridge(likelihood, design, (design**2).sum(axis=0), penalty, masks, tolerance=FINAL_TOLERANCE)[0]
    slopes, intercepts = fit[:, :-1] @ rotation.T, fit[:, -1].astype(np.float64)
    if np.vdot(centred @ slopes.T, centred) <= 0:
        slopes, intercepts = np.zeros_like(slopes), likelihood.fit_intercepts(masks)[0].astype(np.float64)
    calibration: Floats = likelihood.scale * np.column_stack([slopes, intercepts - slopes @ mean])
    calibration[:, -1] += likelihood.centre
    return calibration


class LatentPls:
    def fit(self, training: TrainingSet) -> LinearModel:
        task, basis = training.task, get_basis(training.rows, block_scaled=True)
        y = training.y[basis.present]
        targets = task.compute_targets(y)
        targets = (targets - targets.mean(axis=0)) / (np.sqrt(targets.var(axis=0).sum()) or 1.0)
        folds, masks = make_inner_masks(training.inner_folds[basis.present])
        masks = np.vstack([masks, np.ones_like(masks[:1])])
        paths = compute_pls_path(basis.coordinates, targets.T.astype(np.float32), masks)
        fold_paths = paths[:-1].reshape(len(masks) - 1, MAX_COMPONENTS * task.output_count, -1)
        scores = multiply_stack(fold_paths, basis.coordinates.T)
        held_out = scores[folds, :, np.arange(len(y))].reshape(len(y), MAX_COMPONENTS, -1).astype(np.float64)
        errors = ((held_out - targets[:, None]) ** 2).sum(axis=(0, 2))
        # Components beyond the rank of the features change only the rounding error.
        best = int(np.argmax(errors <= errors.min() * (1 + 1e-5)))
        calibration = fit_calibration(task, y, held_out[:, best])
        coefficients = calibration[:, :-1] @ paths[-1, best]
        coefficients[:, -1] += calibration[:, -1]
        return LinearModel(task, basis, coefficients, task.compute_baseline(training.y), {"components": best + 1.0})

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        name = "basis" if len(set(shape.widths.values())) == 1 else "block-scaled basis"
        return [estimate_basis_cost(shape, name), shape.make_cost("pls", 0, 0.45 * estimate_tuning_seconds(shape))]
