"""The method-level procedure `adaptive-variance-1`, which formats 1 and 2 and the reference suite use."""

import math
from dataclasses import dataclass

from omicfreeze.aggregation.significance import compute_t_interval, compute_two_sided_p

MAX_VARIANCE_INFLATION = 3
"""A cap, since a method's random seeds add between-repeat variance that the conditional variance already has."""
DIFFERENCE_VARIANCE_FRACTION = 0.2
"""Two methods can coincide in one cohort but not in another, as when a fusion gives one layer all the weight."""
SCORE_VARIANCE_FRACTION = 0.5
"""Training sets vary in quality, and pooling folds biases a weak score down. Both mostly cancel in a difference."""


@dataclass(frozen=True)
class ConditionalEstimate:
    """A score or a difference of scores, with its bootstrap variance conditional on the predictions."""

    estimate: float
    variance: float
    between_repeat_variance: float | None
    """None if there is only one repeat."""
    score_variances: tuple[float, ...]
    """For a difference, the variances of its two scores."""
    bounds: tuple[float, float]
    fold_count: int
    group_count: int
    minority_group_count: int


@dataclass(frozen=True)
class Inference:
    low: float | None = None
    high: float | None = None
    p: float | None = None
    """For the null value 0, so it is meaningful only for a difference."""


def compute_adaptive_variance(conditional: ConditionalEstimate) -> float:
    variance = MAX_VARIANCE_INFLATION * conditional.variance
    if conditional.between_repeat_variance is not None:
        training_variance = (conditional.fold_count - 1) * conditional.between_repeat_variance
        variance = min(variance, conditional.variance + training_variance)
    unobserved = SCORE_VARIANCE_FRACTION * conditional.variance
    if conditional.score_variances:
        unobserved = DIFFERENCE_VARIANCE_FRACTION * sum(conditional.score_variances)
    return variance + unobserved


def infer_with_adaptive_variance(conditional: ConditionalEstimate) -> Inference:
    """Infer a method's expected score over cohorts from this population, at the size of the training folds.

    Each pair of samples occurs twice, with training and test roles swapped, and the conditional variance lacks that
    covariance. The training sets of two repeats differ in one part in `fold_count`, so `between_repeat_variance` shows
    that fraction of the training data's effect, and the remainder is added. It ignores shifts between populations.
    The three constants were chosen by simulation, without a proof of coverage.
    """
    error, df = math.sqrt(compute_adaptive_variance(conditional)), conditional.group_count - 1
    low, high = compute_t_interval(conditional.estimate, error, df, conditional.bounds)
    p = compute_two_sided_p(conditional.estimate, error, df, conditional.minority_group_count)
    return Inference(low, high, p)
