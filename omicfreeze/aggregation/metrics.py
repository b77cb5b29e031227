"""The metric registry. A metric is a function of sample weights, so estimates, folds and draws share its code.

To add a metric, write one function with `@register_metric`. Stored studies keep the metrics that they froze.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from omicfreeze.aggregation.kernels import (
    Weights,
    correlate_ranks,
    fit_lines,
    fit_shifts,
    sum_centred_squares,
    sum_precisions,
    sum_weighted,
)
from omicfreeze.aggregation.pairs import ComparablePairs, Ranking, list_pair_sets, make_unit_weights
from omicfreeze.aggregation.strata import Strata, compute_stratum_means
from omicfreeze.arrays import Floats, Ints
from omicfreeze.errors import make_integrity_error
from omicfreeze.schemas.manifest import Manifest
from omicfreeze.store.layout import MANIFEST_FILE
from omicfreeze.tasks import Task, get_task

LOG_LOSS_FLOOR = 1e-15
CALIBRATION_FLOOR = 1e-6
"""Probabilities are clipped by this much. Otherwise rounding would decide the recalibration of 0/1 predictions."""
MIN_LOGIT_DEVIATION = 1e-6
NO_PAIRS_REASON = "the outcome puts no two samples in order (one class, one value or no event)"
NO_FOLD_PAIRS_REASON = "no fold holds two samples that the outcome puts in order"
CONFOUNDED_REASON = "outcome and batch cannot be told apart: too few samples of one batch differ in outcome"


def average_defined(values: Floats, axis: int) -> Floats:
    """Return `numpy.nanmean(values, axis)`, without a warning if all values are NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=axis) / (~np.isnan(values)).sum(axis=axis))


class PredictionVectors:
    """The `predictions[vector, sample, column]` of an outcome `y`, with intermediates that metrics share.

    `repeats[vector]` indexes the repeats of `strata`. Without `strata`, all samples are compared with each other.
    """

    def __init__(
        self, task: Task, y: Floats, predictions: Floats, strata: Strata | None = None, repeats: Ints | None = None
    ) -> None:
        self.task, self.y, self.predictions = task, np.array(y[:, 0]), predictions
        self.pairs = list_pair_sets(task, y)
        self.strata = strata or Strata(np.zeros((1, len(y)), np.int64), np.zeros(len(y), np.int64))
        self.repeats = repeats if strata and repeats is not None else np.zeros(len(predictions), np.int64)

    @cached_property
    def codes(self) -> Ints:
        """The stratum of each `[vector, sample]`."""
        return self.strata.codes[self.repeats]

    @cached_property
    def rankings(self) -> list[Ranking]:
        return [Ranking.from_vectors(self.predictions[:, :, pairs.column], self.codes) for pairs in self.pairs]

    @cached_property
    def outcome_ranking(self) -> Ranking:
        """One vector per repeat of `strata`."""
        return Ranking.from_vectors(np.broadcast_to(self.y, self.strata.codes.shape), self.strata.codes)

    @cached_property
    def fold_ranking(self) -> Ranking:
        return Ranking.from_vectors(self.predictions[:, :, 0], self.strata.folds[self.repeats])

    def count_comparable(self, pairs: ComparablePairs, weights: Weights) -> Floats:
        """Count the `pairs` within strata as `[vector, draw]`."""
        return np.asarray(2 * pairs.count_concordant(self.strata.ties, weights)[self.repeats, 0])

    @cached_property
    def centred_residuals(self) -> tuple[Floats, Floats]:
        """The residuals and the outcome `[vector, sample]`, each minus the means of its strata."""
        y = np.broadcast_to(self.y, self.codes.shape)
        residuals, y = (v - compute_stratum_means(v, self.codes)[0] for v in (y - self.predictions[:, :, 0], y))
        return residuals, y

    def score(self, metric: str, weights: Weights) -> Floats:
        """Return `metric` as `[vector, draw]` under `weights[sample, draw]`, with NaN where it is undefined."""
        values = np.full((len(self.predictions), weights.shape[1]), np.nan)
        if self.pairs or not METRICS[metric].needs_pairs:
            with np.errstate(all="ignore"):
                values = METRICS[metric].formula(self, weights)
        return np.where(np.isfinite(values), values, np.nan)

    @cached_property
    def squared_errors(self) -> Floats:
        columns = self.predictions.shape[2]
        targets = self.y[:, None] == np.arange(columns) if columns > 1 else self.y[:, None]
        with np.errstate(over="ignore"):
            return np.asarray(((self.predictions - targets) ** 2).sum(axis=2))

    @cached_property
    def absolute_errors(self) -> Floats:
        return np.asarray(np.abs(self.predictions[:, :, 0] - self.y))

    @cached_property
    def is_correct(self) -> Floats:
        return np.asarray(self.predictions.argmax(axis=2) == self.y, dtype=np.float64)

    @cached_property
    def log_losses(self) -> Floats:
        by_class = self.predictions
        if by_class.shape[2] == 1:
            by_class = np.concatenate([1 - by_class, by_class], axis=2)
        true_class = by_class[:, np.arange(len(self.y)), self.y.astype(np.int64)]
        return np.ascontiguousarray(-np.log(np.maximum(true_class, LOG_LOSS_FLOOR)))

    @cached_property
    def odds(self) -> Floats:
        probability = np.clip(self.predictions[:, :, 0], CALIBRATION_FLOOR, 1 - CALIBRATION_FLOOR)
        return np.ascontiguousarray(probability / (1 - probability))

    @cached_property
    def recalibration_start(self) -> tuple[Floats, Floats, Floats]:
        """Standardised logits, their standard deviation, and the full-sample fit that initialises each draw."""
        logits = np.log(self.odds)
        deviation = logits.std(axis=1, keepdims=True)
        scores = np.where(
            deviation > MIN_LOGIT_DEVIATION, (logits - logits.mean(axis=1, keepdims=True)) / deviation, 0.0
        )
        line = fit_lines(scores, self.y, np.ones((1, len(self.y))), np.zeros((2, len(scores))))
        return scores, deviation, line[:, :, 0].copy()

    @cached_property
    def intercept_start(self) -> Floats:
        negative_count = (1 - self.y).sum(keepdims=True)
        return fit_shifts(self.odds, negative_count, np.ones((1, len(self.y))), np.zeros(len(self.odds))).ravel()


def _sum_weighted(values: Floats, weights: Weights) -> Floats:
    return sum_weighted(np.ascontiguousarray(np.atleast_2d(values)), weights)


def _average_weighted(values: Floats, weights: Weights) -> Floats:
    return np.asarray(_sum_weighted(values, weights) / weights.sum(axis=0))


def _transpose_weights(weights: Weights) -> Floats:
    return np.ascontiguousarray(weights.T, dtype=np.float64)


type Formula = Callable[[PredictionVectors, Weights], Floats]
type Bounds = tuple[float, float]


@dataclass(frozen=True)
class Metric:
    """A registered metric. See `register_metric` for the fields."""

    formula: Formula
    label: str
    description: str
    tasks: tuple[str, ...]
    bounds: Bounds | Callable[[Task], Bounds]
    needs_pairs: bool
    undefined_reason: str
    has_outcome_units: bool


METRICS: dict[str, Metric] = {}
"""Every metric by its stored name, in the order of `results/metrics.csv`. A released metric is never removed."""


def register_metric(
    name: str,
    label: str,
    description: str,
    *,
    tasks: tuple[str, ...],
    bounds: Bounds | Callable[[Task], Bounds] = (-math.inf, math.inf),
    needs_pairs: bool = True,
    undefined_reason: str = "the predictions are too large to score",
    has_outcome_units: bool = False,
) -> Callable[[Formula], Formula]:
    """Register the decorated `formula(vectors, weights) -> [vector, draw]` as a metric of every later freeze.

    Parameters
    ----------
    name : str
        The name in the manifest and in the result tables.
    label, description : str
        The report's column heading and glossary entry.
    tasks : tuple of str
        The names of the tasks that report the metric.
    bounds : tuple of float, or callable
        The range to which intervals are clipped, or a function of the task that returns it.
    needs_pairs : bool
        Whether the metric is undefined for an outcome without comparable pairs.
    undefined_reason : str
        The `reason` of a result that is NaN although the outcome has comparable pairs.
    has_outcome_units : bool
        Whether the report shows significant digits instead of fixed decimals.
    """

    def register_formula(formula: Formula) -> Formula:
        if name in METRICS:
            raise ValueError(f"A metric with name={name!r} is already registered.")
        METRICS[name] = Metric(
            formula, label, description, tasks, bounds, needs_pairs, undefined_reason, has_outcome_units
        )
        return formula

    return register_formula


def list_metrics(task: Task) -> tuple[str, ...]:
    """Return the names of the registered metrics of `task`, the primary metric first. A subclass inherits them."""
    task_names = {getattr(task_type, "name", None) for task_type in type(task).__mro__}
    names = (name for name, metric in METRICS.items() if task_names.intersection(metric.tasks))
    return tuple(dict.fromkeys([task.primary_metric, *names]))


def validate_frozen_metrics(manifest: Manifest) -> None:
    """Require each task's frozen metrics to be distinct and registered, with the primary metric first.

    A list may lack a metric that was registered after the freeze.
    """
    for task_name in sorted({manifest.cohorts[cohort].summary.task for cohort in manifest.supervised_cohorts}):
        frozen, registered = manifest.metrics.get(task_name, ()), list_metrics(get_task(task_name))
        if frozen[:1] != registered[:1] or len(set(frozen).intersection(registered)) != len(frozen):
            message = (
                f"has metrics.{task_name}={list(frozen)!r:.200}; expected {registered[0]!r} first, and distinct names "
                f"among {', '.join(registered)}. If a later release froze the study, install that release."
            )
            raise make_integrity_error("manifest.metrics", message, MANIFEST_FILE)


def get_metric_bounds(task: Task, metric: str) -> Bounds:
    bounds = METRICS[metric].bounds
    return bounds(task) if callable(bounds) else bounds


@register_metric(
    "auroc",
    "AUROC",
    "How often a positive sample is ranked above a negative one; with more classes, the mean of each against "
    "the rest. Chance is 0.5.",
    tasks=("binary", "multiclass"),
    bounds=(0, 1),
)
@register_metric(
    "c_index",
    "C-index",
    "How often the sample whose event came first had the higher predicted risk. Chance is 0.5.",
    tasks=("survival",),
    bounds=(0, 1),
)
def compute_concordance(vectors: PredictionVectors, weights: Weights) -> Floats:
    """Estimate AUROC (macro over the classes present) or Harrell's C from the pairs within strata.

    Strata count by their pairs, so one with a single class adds nothing. It ignores scale, and is never flipped.
    """
    concordances = [
        pairs.count_concordant(ranking, weights)[:, 0] / vectors.count_comparable(pairs, weights)
        for pairs, ranking in zip(vectors.pairs, vectors.rankings, strict=True)
    ]
    return average_defined(np.array(concordances), axis=0)


@register_metric(
    "auprc",
    "AUPRC",
    "The mean precision over the positive samples. Chance is their share of the cohort.",
    tasks=("binary",),
    bounds=(0, 1),
)
def compute_auprc(vectors: PredictionVectors, weights: Weights) -> Floats:
    """Estimate average precision within folds, without interpolation. It ignores the scale.

    It ignores batches too, since the precision of a few samples is biased far above the prevalence.
    """
    ranking = vectors.fold_ranking
    sums, counts = sum_precisions(ranking.order, ranking.ends, ranking.stratum_ends, vectors.y == 1, weights)
    return np.asarray(sums / counts)


@register_metric(
    "balanced_accuracy",
    "Balanced accuracy",
    "The mean, over classes, of the share of a class that is recognised.",
    tasks=("multiclass",),
    bounds=(0, 1),
)
def compute_balanced_accuracy(vectors: PredictionVectors, weights: Weights) -> Floats:
    """Estimate the mean recall of the argmax (first if tied) over classes present. It ignores calibration."""
    masks = [vectors.y == code for code in range(vectors.task.class_count)]
    recalls = [_sum_weighted(vectors.is_correct * mask, weights) / _sum_weighted(mask * 1.0, weights) for mask in masks]
    return average_defined(np.array(recalls), axis=0)


@register_metric(
    "brier",
    "Brier score",
    "The mean squared error of the probabilities. Lower is better.",
    tasks=("binary", "multiclass"),
    bounds=lambda task: (0, 2 if task.output_count > 1 else 1),
    needs_pairs=False,
)
def compute_mean_squared_error(vectors: PredictionVectors, weights: Weights) -> Floats:
    """Estimate the mean squared error, summed over columns. For probabilities this is the Brier score."""
    return _average_weighted(vectors.squared_errors, weights)


@register_metric(
    "log_loss",
    "Log loss",
    "The mean negative logarithm of the probability given to the true class. Lower is better.",
    tasks=("binary", "multiclass"),
    bounds=(0, math.inf),
    needs_pairs=False,
)
def compute_log_loss(vectors: PredictionVectors, weights: Weights) -> Floats:
    """Estimate the cross-entropy. It ignores differences among probabilities under `LOG_LOSS_FLOOR`."""
    return _average_weighted(vectors.log_losses, weights)


@register_metric(
    "calibration_slope",
    "Calibration slope",
    "Ideally 1. Under 1, the probabilities are too extreme; over 1, too timid.",
    tasks=("binary",),
    undefined_reason="the predictions are constant or separate the classes completely",
)
def compute_calibration_slope(vectors: PredictionVectors, weights: Weights) -> Floats:
    """Estimate the slope of a logistic regression of `y` on the predicted logit. It ignores a constant shift."""
    scores, deviation, start = vectors.recalibration_start
    return np.asarray(fit_lines(scores, vectors.y, _transpose_weights(weights), start)[1] / deviation)


@register_metric(
    "calibration_intercept",
    "Calibration intercept",
    "Ideally 0. Under 0, the probabilities are too high on the whole.",
    tasks=("binary",),
)
def compute_calibration_intercept(vectors: PredictionVectors, weights: Weights) -> Floats:
    """Estimate the intercept of that regression with the slope fixed at 1. It ignores over- or underconfidence."""
    negative_counts = _sum_weighted(1 - vectors.y, weights)[0]
    return fit_shifts(vectors.odds, negative_counts, _transpose_weights(weights), vectors.intercept_start)


@register_metric(
    "r2",
    "R²",
    "The share of the outcome's variance that is predicted. Under 0 is worse than predicting the mean.",
    tasks=("regression",),
    bounds=(-math.inf, 1),
)
def compute_r2(vectors: PredictionVectors, weights: Weights) -> Floats:
    """Estimate one minus the mean squared error over the variance of the weighted outcomes. It may be negative.

    With batches, both are taken about the means of the strata, so that a batch's level is neither credited nor charged.
    """
    if vectors.strata.has_batches:
        errors, squares = (sum_centred_squares(values, vectors.codes, weights) for values in vectors.centred_residuals)
        return np.where(vectors.count_comparable(vectors.pairs[0], weights) > 0, 1 - errors / squares, np.nan)
    # Two passes, since a fold's mean can be far from the cohort's.
    deviations = vectors.y[:, None] - _average_weighted(vectors.y, weights)
    variance = (weights * deviations**2).sum(axis=0) / weights.sum(axis=0)
    has_pairs = vectors.pairs[0].count_comparable(weights) > 0
    return np.where(has_pairs, 1 - compute_mean_squared_error(vectors, weights) / variance, np.nan)


@register_metric(
    "rmse",
    "RMSE",
    "The root mean squared error, in the outcome's units. Lower is better.",
    tasks=("regression",),
    bounds=(0, math.inf),
    needs_pairs=False,
    has_outcome_units=True,
)
def compute_rmse(vectors: PredictionVectors, weights: Weights) -> Floats:
    return np.sqrt(compute_mean_squared_error(vectors, weights))


@register_metric(
    "mae",
    "MAE",
    "The mean absolute error, in the outcome's units. Lower is better.",
    tasks=("regression",),
    bounds=(0, math.inf),
    needs_pairs=False,
    has_outcome_units=True,
)
def compute_mae(vectors: PredictionVectors, weights: Weights) -> Floats:
    return _average_weighted(vectors.absolute_errors, weights)


@register_metric(
    "spearman",
    "Spearman",
    "The rank correlation of prediction and outcome.",
    tasks=("regression",),
    bounds=(-1, 1),
    undefined_reason="the predictions are constant",
)
def compute_spearman(vectors: PredictionVectors, weights: Weights) -> Floats:
    """Estimate the correlation of midranks within strata, which are recomputed in each draw. It ignores the scale."""
    correlations = np.empty((len(vectors.repeats), weights.shape[1]))
    for repeat in np.unique(vectors.repeats):
        outcome_ranks = vectors.outcome_ranking.compute_midranks(repeat, weights)
        for vector in np.flatnonzero(vectors.repeats == repeat).tolist():
            ranks = vectors.rankings[0].compute_midranks(vector, weights)
            correlations[vector] = correlate_ranks(ranks, outcome_ranks, weights)
    return correlations


class MethodScorer:
    """Score `predictions[method][repeat, sample, column]` of an outcome `y` per repeat, and average the repeats.

    Methods may have different numbers of repeats, each starting at repeat 0 of `strata`.
    """

    def __init__(self, task: Task, y: Floats, predictions: Iterable[Floats], strata: Strata | None = None) -> None:
        by_method = list(predictions)
        counts = [len(each) for each in by_method]
        self.slices = [slice(end - count, end) for count, end in zip(counts, accumulate(counts), strict=True)]
        repeats = np.array([repeat for count in counts for repeat in range(count)], dtype=np.int64)
        stacked = np.concatenate(by_method) if by_method else np.empty((0, len(y), task.output_count))
        self.vectors = PredictionVectors(task, y, stacked, strata, repeats)

    def average_repeats(self, by_vector: Floats) -> Floats:
        """Average `by_vector[vector, ...]` by method. Within strata, a repeat without a pair is ignored."""
        average = average_defined if self.vectors.strata.codes.any() else np.mean
        means = [average(by_vector[repeats], axis=0) for repeats in self.slices]
        return np.array(means).reshape(len(means), *by_vector.shape[1:])

    def score(self, metrics: Sequence[str], weights: Weights) -> Floats:
        """Return `metrics` as `[metric, method, draw]`."""
        return np.array([self.average_repeats(self.vectors.score(metric, weights)) for metric in metrics])

    def score_primary(self) -> Floats:
        """Return the unweighted primary metric of each method."""
        return self.score([self.vectors.task.primary_metric], make_unit_weights(len(self.vectors.y))).ravel()

    def get_undefined_reason(self, metric: str) -> str:
        vectors, weights = self.vectors, make_unit_weights(len(self.vectors.y))
        if not vectors.pairs:
            return NO_PAIRS_REASON
        if not any(vectors.count_comparable(pairs, weights).any() for pairs in vectors.pairs):
            return CONFOUNDED_REASON if vectors.strata.has_batches else NO_FOLD_PAIRS_REASON
        return METRICS[metric].undefined_reason
