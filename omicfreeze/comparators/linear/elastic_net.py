"""The elastic net (Zou and Hastie 2005) and the priority lasso (Klau and others 2018), tuned on the inner folds.

The solver is coordinate descent within Newton steps (Friedman, Hastie and Tibshirani 2010). `features` has one row per
feature, and a last row of ones for the unpenalised intercept. Other shapes are as in `likelihoods`.
"""

from dataclasses import dataclass, replace

import numpy as np

from omicfreeze.arrays import Bools, Floats, Matrix
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.linear.basis import list_observed_layers
from omicfreeze.comparators.linear.likelihoods import Likelihood, make_likelihood
from omicfreeze.comparators.linear.ridge import FINAL_TOLERANCE, make_inner_masks
from omicfreeze.comparators.linear.solver import multiply_stack
from omicfreeze.comparators.operators.arithmetic import (
    export_linear_map,
    export_prediction,
)
from omicfreeze.comparators.operators.graph import (
    Operator,
)
from omicfreeze.comparators.scaling import Scaling, get_scaling, has_any_layer
from omicfreeze.compiled import compile_kernel
from omicfreeze.tasks import Task

MAX_NEWTON_STEPS = 100
MAX_SWEEPS = 300


@compile_kernel(fastmath=True)
def _run_coordinate_descent(
    features: Matrix, curvature: Matrix, gradient: Matrix, weights: Matrix, l1: float, l2: float, tol: float
) -> None:
    """Update `weights` and `gradient` in place to the penalised minimum of a quadratic in the scores."""
    feature_count, sample_count = features.shape
    hessian, full_sweep = np.zeros(feature_count, dtype=np.float32), True
    for j in range(feature_count):
        for i in range(sample_count):
            hessian[j] += curvature[i] * features[j, i] * features[j, i]
    for _ in range(MAX_SWEEPS):
        max_change = 0.0
        for j in range(feature_count):
            if full_sweep or weights[j]:
                slope, penalised = np.float32(0), j < feature_count - 1
                for i in range(sample_count):
                    slope += gradient[i] * features[j, i]
                target = np.float64(hessian[j]) * weights[j] - slope
                best = np.sign(target) * max(abs(target) - l1 * penalised, 0) / (hessian[j] + l2 * penalised + 1e-9)
                step, weights[j] = np.float32(best - weights[j]), best
                for i in range(sample_count if step else 0):
                    gradient[i] += step * curvature[i] * features[j, i]
                max_change = max(max_change, hessian[j] * step * step)
        if full_sweep and max_change < tol:
            break
        full_sweep = max_change < tol


@dataclass(eq=False)
class CoordinateDescent:
    """Several fits of one problem that follow the same penalty path."""

    likelihood: Likelihood
    features: Matrix
    masks: Matrix
    l1_ratio: float
    weights: Matrix
    scores: Matrix
    """The linear predictor, including any offsets."""

    def compute_entry_penalties(self) -> Matrix:
        """Return, for each feature, the smallest penalty at which its coefficient stays zero in every fit."""
        derivatives = self.likelihood.compute_derivatives(self.scores, self.masks)
        gradient = derivatives.gradient / self._count_samples()[:, None, None]
        return np.asarray(np.abs(multiply_stack(gradient, self.features.T)).max(axis=(0, 1)) / self.l1_ratio)

    def _count_samples(self) -> Matrix:
        return np.asarray(np.maximum(self.masks.sum(axis=(1, 2)), 1))

    def solve_active_set(self, active: Bools, penalty: float, tolerance: float) -> None:
        """Minimise the mean loss plus the penalty over the `active` features and the intercept."""
        active = np.append(active[:-1], True)
        features, sample_counts = self.features[active], self._count_samples().tolist()
        for _ in range(MAX_NEWTON_STEPS):
            gain = 0.0
            for output in range(self.scores.shape[1]):
                derivatives = self.likelihood.compute_derivatives(self.scores, self.masks)
                before = self.weights[:, output, active]
                curvature, after = np.maximum(derivatives.diagonal[:, output], 1e-4 * self.masks[:, 0]), before.copy()
                for fit, count in enumerate(sample_counts):
                    l1, l2 = count * penalty * self.l1_ratio, count * penalty * (1 - self.l1_ratio)
                    gradient = derivatives.gradient[fit, output]
                    _run_coordinate_descent(features, curvature[fit], gradient, after[fit], l1, l2, count * tolerance)
                change = (after - before) @ features
                damping = 1 / np.maximum(np.abs(change).max(axis=1, keepdims=True) / self.likelihood.max_step, 1)
                self.weights[:, output, active] = (1 - damping) * before + damping * after
                self.scores[:, output] += damping * change
                gain = max(gain, float((curvature * change**2).mean(axis=1).max()))
            if gain < 10 * tolerance:
                break

    def solve_all(self, candidates: Bools, penalty: float, tolerance: float) -> Matrix:
        """Minimise over all features, starting from `candidates`, and return the entry penalties at the minimum."""
        active = candidates | self.weights.any(axis=(0, 1))
        active[-1] = True
        while True:
            self.solve_active_set(active, penalty, tolerance)
            entry_penalties = self.compute_entry_penalties()
            if not (violations := (entry_penalties > penalty) & ~active).any():
                return entry_penalties
            active |= violations


PENALTY_PATH = np.geomspace(1, 1e-3, 31)
"""Penalties, as fractions of the smallest penalty that excludes every feature."""
MAX_STEPS_WITHOUT_IMPROVEMENT = 4
"""The path stops after this many consecutive penalties that do not lower the inner loss."""
TOLERANCE = 1e-6
L1_RATIO = 0.5


@dataclass(frozen=True, eq=False)
class SparseModel:
    task: Task
    terms: dict[str, tuple[Scaling, Floats]]
    """For each layer, the scaling of the selected features and their slopes, with shape (features, outputs)."""
    intercepts: Floats
    baseline: Floats
    details: dict[str, float]

    @property
    def parameter_count(self) -> int:
        return sum(int(np.count_nonzero(slopes)) for _, slopes in self.terms.values()) + len(self.intercepts)

    def predict(self, rows: Rows) -> Floats:
        scores = sum(
            scaling.standardize_values(rows.layers[name]) @ slopes for name, (scaling, slopes) in self.terms.items()
        )
        predictions = self.task.apply_inverse_link(scores + self.intercepts)
        return np.where(has_any_layer(rows, self.terms)[:, None], predictions, self.baseline)

    def export_operator(self) -> Operator:
        scores = export_linear_map(((name, *term) for name, term in self.terms.items()), self.intercepts)
        return export_prediction(scores, self.task, self.terms, self.baseline)


def _get_design_matrix(rows: Rows, layers: list[str], present: Bools) -> Matrix:
    def build_matrix() -> Matrix:
        parts = [get_scaling(rows, name).standardize_values(rows.layers[name])[present].T for name in layers]
        return np.ascontiguousarray(np.vstack([*parts, np.ones(present.sum(), dtype=np.float32)]))

    return rows.get_or_compute(("features by samples", *layers, present.tobytes()), build_matrix)


def _tune_penalty(
    training: TrainingSet, present: Bools, features: Matrix, offsets: Matrix, l1_ratio: float
) -> tuple[float, Floats, Matrix]:
    """Return the penalty with the lowest inner loss, its coefficients on all samples and its out-of-fold scores."""
    task, y = training.task, training.y[present]
    likelihood, (folds, masks) = make_likelihood(task, y), make_inner_masks(training.inner_folds[present])
    masks = np.vstack([masks, np.ones_like(masks[:1])])
    weights = np.zeros((len(masks), task.output_count, len(features)), dtype=np.float32)
    path = CoordinateDescent(likelihood, features, masks, l1_ratio, weights, np.tile(offsets, (len(masks), 1, 1)))
    path.solve_active_set(np.zeros(len(features), dtype=bool), 0.0, TOLERANCE)
    entry_penalties, min_loss, stalled_steps = path.compute_entry_penalties(), np.inf, 0
    for penalty in (entry_penalties[:-1].max(initial=1e-4) * PENALTY_PATH).tolist():
        entry_penalties = path.solve_all(entry_penalties > penalty, penalty, TOLERANCE)
        held_out = path.scores[folds, :, np.arange(len(y))]
        loss = task.compute_loss(y, likelihood.to_predictions(held_out.astype(np.float64)))
        if loss < min_loss:
            min_loss, stalled_steps, best_penalty, out_of_fold = loss, 0, penalty, held_out.T
            final = replace(path, masks=masks[-1:], weights=path.weights[-1:].copy(), scores=path.scores[-1:].copy())
        elif (stalled_steps := stalled_steps + 1) == MAX_STEPS_WITHOUT_IMPROVEMENT:
            break
    final.solve_all(np.zeros(len(features), dtype=bool), best_penalty, FINAL_TOLERANCE)
    return best_penalty, final.weights[0].T.astype(np.float64), out_of_fold


def _fit_stages(training: TrainingSet, stages: dict[str, list[str]], l1_ratio: float) -> SparseModel:
    """Fit each stage's layers, with the earlier stages' out-of-fold scores as offsets.

    The keys of `stages` name the penalties in `details`.
    """
    task, rows = training.task, training.rows
    present = has_any_layer(rows, rows.layers)
    likelihood = make_likelihood(task, training.y[present])
    offsets = np.zeros((task.output_count, present.sum()), np.float32)
    terms, details, intercepts = {}, {}, np.full(task.output_count, likelihood.centre)
    for key, layers in stages.items():
        features = _get_design_matrix(rows, layers, present)
        details[key], weights, offsets = _tune_penalty(training, present, features, offsets, l1_ratio)
        intercepts += likelihood.scale * weights[-1]
        ends = np.cumsum([len(get_scaling(rows, name)) for name in layers])
        for name, slopes in zip(layers, np.split(likelihood.scale * weights, ends), strict=False):
            selected = np.flatnonzero(slopes.any(axis=1))
            terms[name] = get_scaling(rows, name).select_features(selected), slopes[selected]
    return SparseModel(task, terms, intercepts, task.compute_baseline(training.y), details)


def _estimate_path_cost(name: str, shape: TrainingShape) -> Cost:
    return shape.make_cost(name, 5e-9 * shape.cell_count, shape.output_count * (0.01 + 1e-8 * shape.cell_count))


class ElasticNet:
    def fit(self, training: TrainingSet) -> SparseModel:
        return _fit_stages(training, {"penalty": list_observed_layers(training.rows)}, L1_RATIO)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return [_estimate_path_cost("elastic_net", shape)]


class PriorityLasso:
    """One lasso per layer in ascending order of width, so that a wider layer fits only the residual."""

    def fit(self, training: TrainingSet) -> SparseModel:
        order = sorted(list_observed_layers(training.rows), key=lambda name: training.rows.layers[name].shape[1])
        return _fit_stages(training, {f"penalty:{name}": [name] for name in order}, 1.0)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return [_estimate_path_cost("priority_lasso", shape)]
