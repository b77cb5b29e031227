"""Least-squares scores for any task, and their calibration into the task's predictions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.linear.basis import list_observed_layers
from omicfreeze.comparators.linear.likelihoods import Likelihood, compute_dot, make_likelihood
from omicfreeze.comparators.operators.arithmetic import (
    Add,
    export_prediction,
    export_weighted_sum,
)
from omicfreeze.comparators.operators.graph import (
    Constant,
    Operator,
)
from omicfreeze.comparators.scaling import has_any_layer
from omicfreeze.tasks import Task

MAX_ITERATIONS = 10
GRID_SIZE = 25
MAX_REFINEMENTS = 4
LOG_SLOPE_RANGE = (-2.75, 3.25)
LOG_SLOPE_PRIOR_SD = 0.75


@dataclass(frozen=True, eq=False)
class Scorer:
    """An uncalibrated fit to the standardised targets."""

    score: Callable[[Rows], Floats]
    out_of_fold: Floats
    parameter_count: int
    details: Mapping[str, float]
    export_operator: Callable[[], Operator]
    """Returns a graph that computes `score`."""


def renumber_inner_folds(training: TrainingSet) -> Ints:
    return np.unique(training.inner_folds, return_inverse=True)[1]


def _compute_target_scale(targets: Floats) -> float:
    return float(np.sqrt(targets.var(axis=0).mean())) or 1.0


def standardize_targets(training: TrainingSet) -> Floats:
    """Return the task's targets, centred and scaled to a mean variance of one."""
    targets = training.task.compute_targets(training.y)
    return np.asarray((targets - targets.mean(axis=0)) / _compute_target_scale(targets))


@dataclass(frozen=True, eq=False)
class CalibratedModel:
    task: Task
    scorer: Scorer
    slope: float
    intercepts: Floats
    layers: list[str]
    baseline: Floats
    """The prediction for a sample that has none of the layers."""

    @property
    def parameter_count(self) -> int:
        return self.scorer.parameter_count + 1 + len(self.intercepts)

    @property
    def details(self) -> Mapping[str, float]:
        return self.scorer.details

    def predict(self, rows: Rows) -> Floats:
        predictions = self.task.apply_inverse_link(self.intercepts + self.slope * self.scorer.score(rows))
        return np.where(has_any_layer(rows, self.layers)[:, None], predictions, self.baseline)

    def export_operator(self) -> Operator:
        scores = Add((export_weighted_sum([self.scorer.export_operator()], [self.slope]), Constant(self.intercepts)))
        return export_prediction(scores, self.task, self.layers, self.baseline)


def _fit_intercepts(likelihood: Likelihood, offsets: Matrix) -> Matrix:
    """Fit each fit's intercepts given its `offsets`, by Newton's method along the gradient."""
    masks = np.ones_like(offsets[:, :1])
    intercepts = likelihood.fit_intercepts(masks)[..., None]
    for _ in range(MAX_ITERATIONS):
        derivatives = likelihood.compute_derivatives(offsets + intercepts, masks)
        gradient = derivatives.gradient.sum(axis=2, keepdims=True)
        if np.abs(gradient).max() < 1e-3:
            break
        direction = gradient / (derivatives.diagonal.sum(axis=2, keepdims=True) + 1e-3)
        step = compute_dot(gradient, direction) / (derivatives.curvature(direction * masks) + 1e-9) * direction
        intercepts = intercepts - step.clip(-likelihood.max_step, likelihood.max_step)
    return intercepts


def _fit_calibration_line(task: Task, y: Floats, scores: Floats) -> tuple[float, Floats]:
    """Return the posterior means of the slope and intercepts, on a grid refined until it resolves the posterior.

    The prior is centred on the slope that is correct for weak scores. It keeps the slope positive and finite in a small
    cohort.
    """
    likelihood, log_slopes = make_likelihood(task, y), np.linspace(*LOG_SLOPE_RANGE, GRID_SIZE)
    # One Newton step from the intercept-only model, whose curvature is the variance of the targets.
    prior_slope = 1 / max(_compute_target_scale(likelihood.targets.T.astype(np.float64)), 0.1)
    for _ in range(MAX_REFINEMENTS):
        slopes = prior_slope * np.exp(log_slopes)
        offsets = (slopes[:, None, None] * scores.T).astype(np.float32)
        intercepts = _fit_intercepts(likelihood, offsets).astype(np.float64)
        losses = task.compute_losses(y, likelihood.to_predictions((offsets + intercepts).mT))
        deviances = 2 * len(y) * losses if task.is_rank_based else len(y) * np.log(losses + 1e-300)
        deviances += (log_slopes / LOG_SLOPE_PRIOR_SD) ** 2
        posterior = np.exp((deviances.min() - deviances) / 2)
        posterior /= posterior.sum()
        if posterior.max() < 0.5:
            break
        log_slopes = log_slopes[posterior.argmax()] + (log_slopes[1] - log_slopes[0]) * np.linspace(-2, 2, GRID_SIZE)
    intercept = likelihood.centre + likelihood.scale * (posterior @ intercepts[..., 0])
    return likelihood.scale * float(posterior @ slopes), intercept


def fit_calibrated_model(
    training: TrainingSet, fit_scorer: Callable[[TrainingSet], Scorer], *, is_posterior_mean: bool = False
) -> CalibratedModel:
    """Fit a scorer on the observed layers, then regress the outcome on its out-of-fold scores.

    A score that `is_posterior_mean` of a continuous outcome is calibrated already, and is only scaled back.
    """
    task, y, layers = training.task, training.y, list_observed_layers(training.rows)
    scorer = fit_scorer(training.select_layers(layers))
    if is_posterior_mean and task.is_continuous:
        slope, intercepts = _compute_target_scale(y), y.mean(axis=0)
    else:
        slope, intercepts = _fit_calibration_line(task, y, scorer.out_of_fold)
    return CalibratedModel(task, scorer, slope, intercepts, layers, task.compute_baseline(y))
