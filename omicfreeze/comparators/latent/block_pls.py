"""Sparse multi-block partial least squares, after DIABLO (Singh et al. 2019).

The first axis of an array indexes fits: each inner fold and the full training set, for each of `FEATURE_COUNTS`.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.ensemble.late_fusion import fit_rank_weights
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.latent.pls import DEFLATION_TOLERANCE, fit_calibration, normalize_vectors
from omicfreeze.comparators.linear.basis import list_observed_layers
from omicfreeze.comparators.linear.likelihoods import compute_dot
from omicfreeze.comparators.linear.ridge import make_inner_masks
from omicfreeze.comparators.linear.solver import EPSILON, multiply_stack
from omicfreeze.comparators.operators.arithmetic import (
    Affine,
    Fuse,
    export_linear_map,
    export_prediction,
    fuse_predictions,
)
from omicfreeze.comparators.operators.graph import (
    Operator,
    ReadLayer,
)
from omicfreeze.comparators.scaling import Scaling, get_scaling, has_layer
from omicfreeze.tasks import Task

FEATURE_COUNTS = (5, 25, 125)
"""Candidates for the number of features that a component selects from each layer."""
MAX_COMPONENTS = 3
DESIGN_WEIGHT = 0.1
"""The design matrix has this weight between two layers, and 1 between a layer and the outcome."""
MAX_ITERATIONS = 10
TOLERANCE = 1e-3


def _apply_soft_threshold(covariances: Matrix, feature_counts: Ints) -> Matrix:
    """Shrink each fit's `covariances` so that `feature_counts` stay nonzero. Ties with the maximum all stay."""
    magnitudes = np.abs(covariances)
    for magnitude, count in zip(magnitudes[:, 0], feature_counts, strict=True):
        if count < len(magnitude):
            magnitude -= min(np.partition(magnitude, -count - 1)[-count - 1], 0.999 * magnitude.max())
    return np.asarray(np.copysign(np.maximum(magnitudes, 0), covariances))


class _DeflatedLayer:
    """A layer deflated by its components so far. As in `compute_pls_path`, the intercept is component 0."""

    def __init__(self, values: Matrix, masks: Matrix) -> None:
        self.values, self.masks = values, masks
        self.scores = normalize_vectors(masks)
        self.directions = np.zeros((len(masks), 1, values.shape[1]), dtype=np.float32)
        self.directions[..., -1] = self.scores.max(axis=2)

    def _project_out(self, vectors: Matrix) -> Matrix:
        return np.asarray(vectors * self.masks - (vectors @ self.scores.mT) @ self.scores)

    def compute_covariances(self, targets: Matrix) -> Matrix:
        return multiply_stack(self._project_out(targets), self.values)

    def update_direction(self, target: Matrix, feature_counts: Ints) -> Matrix:
        """Set the sparse unit direction of maximal covariance with `target`, and return its score."""
        self.direction = normalize_vectors(_apply_soft_threshold(self.compute_covariances(target), feature_counts))
        self.direction[..., -1] = 0
        self.raw_score = multiply_stack(self.direction, self.values.T) * self.masks
        return self._project_out(self.raw_score)

    def add_component(self) -> Matrix:
        """Add the latest score as a component, and return it with unit norm."""
        score, overlap = self._project_out(self.raw_score), self.raw_score @ self.scores.mT
        remaining, total = compute_dot(score, score), compute_dot(self.raw_score, self.raw_score)
        scale = (remaining > DEFLATION_TOLERANCE * total) / np.sqrt(remaining + EPSILON)
        direction = (self.direction - overlap @ self.directions) * scale
        self.directions = np.concatenate([self.directions, direction], axis=1)
        self.scores = np.concatenate([self.scores, score * scale], axis=1)
        return self.scores[:, -1:]


def _fit_component(layers: list[_DeflatedLayer], targets: Matrix, feature_counts: Ints) -> None:
    """Maximise the design-weighted sum of covariances, by updating one layer at a time."""
    loading = np.ones((len(feature_counts), 1, 1), dtype=np.float32)
    if targets.shape[1] > 1:
        covariances = (layer.compute_covariances(targets) for layer in layers)
        loading = np.linalg.eigh(sum(matrix @ matrix.mT for matrix in covariances))[1][..., -1:].mT
    scores = np.zeros((len(layers), len(feature_counts), 1, targets.shape[2]), dtype=np.float32)
    for _ in range(MAX_ITERATIONS):
        previous = scores.copy()
        for index, layer in enumerate(layers):
            target = loading @ targets + DESIGN_WEIGHT * (scores.sum(axis=0) - scores[index])
            scores[index] = layer.update_direction(target, feature_counts)
        loading = normalize_vectors(scores.sum(axis=0) @ targets.mT)
        if np.square(scores - previous).sum() <= TOLERANCE**2 * np.square(scores).sum():
            break


def compute_block_paths(
    values: list[Matrix], observed: Bools, targets: Matrix, masks: Matrix, feature_counts: Ints
) -> list[Matrix]:
    """Regress `targets` on each layer's leading components. Each path has shape (fits, components, outputs, features).

    The last feature of each layer is all ones, and its coefficient is the intercept.
    """
    layers = [_DeflatedLayer(x, masks * present) for x, present in zip(values, observed, strict=True)]
    residuals = targets * masks - (targets @ normalize_vectors(masks).mT) * normalize_vectors(masks)
    for _ in range(MAX_COMPONENTS):
        _fit_component(layers, residuals, feature_counts)
        scores = np.concatenate([layer.add_component() for layer in layers], axis=1)
        residuals = residuals - (residuals @ scores.mT) @ scores / len(layers)
    terms = ((layer.scores @ targets.T)[..., None] * layer.directions[:, :, None] for layer in layers)
    return [term.cumsum(axis=1)[:, 1:] for term in terms]


def _make_design_matrix(scaling: Scaling, values: Matrix) -> Matrix:
    return np.column_stack([scaling.standardize_values(values), np.ones(len(values), dtype=np.float32)])


def _get_design_matrix(rows: Rows, layer: str, scaling: Scaling) -> Matrix:
    return rows.get_or_compute(("with ones", scaling), partial(_make_design_matrix, scaling, rows.layers[layer]))


@dataclass(frozen=True, eq=False)
class BlockPlsModel:
    task: Task
    layers: dict[str, tuple[Scaling, Floats]]
    """Each layer's scaling and coefficients. These have shape (outputs, features + 1), with the intercept last."""
    weights: Floats
    calibration: Floats
    baseline: Floats
    details: dict[str, float]

    @property
    def parameter_count(self) -> int:
        return sum(int(np.count_nonzero(slopes)) + 1 for _, slopes in self.layers.values()) + self.calibration.size

    def predict(self, rows: Rows) -> Floats:
        observed = np.array([has_layer(rows, name) for name in self.layers])
        layer_scores = [
            _get_design_matrix(rows, name, scaling) @ slopes.T for name, (scaling, slopes) in self.layers.items()
        ]
        fused = fuse_predictions(np.array(layer_scores), observed, self.weights)
        scores = fused @ self.calibration[:, :-1].T + self.calibration[:, -1]
        return np.where(observed.T.any(axis=1, keepdims=True), self.task.apply_inverse_link(scores), self.baseline)

    def export_operator(self) -> Operator:
        layer_scores = tuple(
            export_linear_map([(name, scaling, slopes[:, :-1].T)], slopes[:, -1])
            for name, (scaling, slopes) in self.layers.items()
        )
        fused = Fuse(layer_scores, tuple(map(ReadLayer, self.layers)), self.weights)
        scores = Affine(fused, self.calibration[:, :-1].T, self.calibration[:, -1])
        return export_prediction(scores, self.task, self.layers, self.baseline)


def _select_candidate(layer_scores: Floats, observed: Bools, targets: Floats) -> tuple[int, Floats, Floats]:
    """Select the simplest candidate whose fused out-of-fold `layer_scores` correlate best with `targets`."""
    weights = [fit_rank_weights(scores * observed[..., None], np.zeros(1), targets) for scores in layer_scores]
    fused = np.array(
        [fuse_predictions(scores, observed, weight) for scores, weight in zip(layer_scores, weights, strict=True)]
    )
    centred = fused - fused.mean(axis=1, keepdims=True)
    correlation = (centred * targets).sum(axis=(1, 2)) / np.sqrt(np.square(centred).sum(axis=(1, 2)) + EPSILON)
    best = int(np.argmax(correlation >= correlation.max() - 1e-5 * abs(correlation.max())))
    return best, weights[best], fused[best]


class BlockPls:
    def fit(self, training: TrainingSet) -> BlockPlsModel:
        task, rows = training.task, training.rows
        scalings = {name: get_scaling(rows, name) for name in list_observed_layers(rows)}
        values = [_get_design_matrix(rows, name, scaling) for name, scaling in scalings.items()]
        observed = np.array([has_layer(rows, name) for name in scalings])
        present = observed.any(axis=0)
        targets = task.compute_targets(training.y)
        targets = (targets - targets[present].mean(axis=0)) / np.where(np.ptp(targets, axis=0), targets.std(axis=0), 1)
        folds, masks = make_inner_masks(training.inner_folds)
        masks = np.tile(np.vstack([masks, np.ones_like(masks[:1])]) * present, (len(FEATURE_COUNTS), 1, 1))
        feature_counts = np.repeat(FEATURE_COUNTS, len(masks) // len(FEATURE_COUNTS))
        paths = compute_block_paths(values, observed, targets.T.astype(np.float32), masks, feature_counts)

        # Reshape to (folds, candidates * outputs, features).
        paths = [np.hstack(np.split(path, len(FEATURE_COUNTS))) for path in paths]
        paths = [path.reshape(folds.max() + 2, -1, path.shape[-1]) for path in paths]
        held_out = [
            multiply_stack(path, x.T)[folds, :, np.arange(len(rows))] for path, x in zip(paths, values, strict=True)
        ]
        scores = np.array(held_out, dtype=np.float64)[:, present]
        scores = scores.reshape(len(paths), present.sum(), -1, task.output_count)
        best, weights, fused = _select_candidate(np.moveaxis(scores, 2, 0), observed[:, present], targets[present])
        final = [path[-1, best * task.output_count :][: task.output_count].astype(np.float64) for path in paths]
        layer_weights = dict(zip(scalings, weights.tolist(), strict=True))
        details = {"features": float(FEATURE_COUNTS[best // MAX_COMPONENTS]), "components": best % MAX_COMPONENTS + 1.0}
        details |= {f"weight:{name}": layer_weights.get(name, 0.0) for name in rows.layers}
        layers = {name: (scalings[name], coefficients) for name, coefficients in zip(scalings, final, strict=True)}
        calibration = fit_calibration(task, training.y[present], fused)
        return BlockPlsModel(task, layers, weights, calibration, task.compute_baseline(training.y), details)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        fit_seconds = 0.02 + shape.feature_count * (4e-6 + 4e-8 * shape.row_count)
        return [shape.make_cost("block_pls", 5e-9 * shape.cell_count, fit_seconds)]
