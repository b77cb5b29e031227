"""The random-effects mean of equally weighted estimates whose errors may be correlated.

The variance and degrees of freedom are Obuchowski and Rockette's, with Hillis's correction. Without correlation they
give the Hartung-Knapp interval for equal weights. Inverse-variance weights are not used: a cohort's variance grows with
its estimate, so they would bias the mean towards zero.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from omicfreeze.aggregation.repeat_covariance import SamplingModel
from omicfreeze.aggregation.significance import compute_t_interval, compute_two_sided_p
from omicfreeze.arrays import Floats

MIN_VARIANCE = 1e-22
"""Keeps the ratios defined if all estimates are equal and have no variance."""
TRAINING_VARIANCE_FACTOR = 2
"""The usual ratio of a method-level variance, which is an upper bound, to the conditional one, which is a lower one."""
SHARED_VARIANCE_FACTOR = 1.7
"""Chosen by simulation. With 1.3, strongly correlated outcomes gave about 8% false positives."""
UNBOUNDED = -math.inf, math.inf


def tabulate_models(models: Sequence[SamplingModel]) -> Floats:
    """Return the `models` of differences as rows of `Estimates.parameters`."""
    return np.array([(m.estimate, m.variance, m.slope, m.max_growth, m.resolution, m.df) for m in models])


@dataclass(frozen=True)
class Estimates:
    """One estimate for each unit, with the covariance of their sampling errors."""

    parameters: Floats
    """`[unit, field]`: the estimate, variance, slope, max_growth, resolution and df of a `SamplingModel`."""
    covariances: Floats
    """The sum of each unit's covariances with all the others."""

    def omit_unit(self, index: int) -> Estimates:
        """Return the estimates without unit `index`. Only the total of the returned `covariances` is meaningful."""
        total, count = self.covariances.sum() - 2 * self.covariances[index], len(self.covariances) - 1
        return Estimates(np.delete(self.parameters, index, axis=0), np.full(count, total / count))

    def append_values(self, values: Sequence[float]) -> Estimates:
        """Return the estimates with further independent `values`, which are given the mean sampling error."""
        rows = np.tile(self.parameters.mean(axis=0), (len(values), 1))
        rows[:, 0] = values
        return Estimates(np.vstack([self.parameters, rows]), np.pad(self.covariances, (0, len(values))))


@dataclass(frozen=True)
class RandomEffects:
    """A value of the mean is rejected only if both the sampling error and the spread of the units reject it."""

    sampling: SamplingModel
    """The mean under sampling error alone, which guards against a few units that agree by chance."""
    count: int = 1
    effective_count: float = 1
    """The number of independent units that would give the same variance."""
    spread_error: float = 0
    spread_df: float = 1
    """The standard error from the spread of the units, and its degrees of freedom."""
    between_variance: float | None = None
    """The variance of the units' true values, by the method of moments."""
    heterogeneity: float | None = None
    """I²: `between_variance` as a fraction of its sum with the mean sampling variance."""
    max_between_variance: float = 0
    """As `between_variance`, but subtracting only the lower bound of the sampling variance."""

    @property
    def mean(self) -> float:
        return self.sampling.estimate

    @property
    def standard_error(self) -> float:
        return max(self.spread_error, math.sqrt(self.sampling.variance))

    def compute_p(self, value: float) -> float:
        """Return the two-sided p-value of the hypothesis that the true mean is `value`."""
        by_spread = compute_two_sided_p(self.mean - value, self.spread_error, self.spread_df, self.count)
        return max(self.sampling.compute_p(value), by_spread if self.count > 1 else 0)

    def compute_interval(self) -> tuple[float, float]:
        by_spread = compute_t_interval(self.mean, self.spread_error, self.spread_df, UNBOUNDED)
        return _compute_hull(by_spread, self.sampling.compute_interval(UNBOUNDED))

    def compute_prediction_interval(self) -> tuple[float, float]:
        """Return the 95% interval for the true value of a new unit. `count` must be 2 or more."""
        error = math.sqrt(self.max_between_variance + self.standard_error**2)
        return _compute_hull(compute_t_interval(self.mean, error, self.count - 1, UNBOUNDED), self.compute_interval())


def _compute_hull(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    return min(first[0], second[0]), max(first[1], second[1])


def fit_random_effects(estimates: Estimates) -> RandomEffects:
    """Estimate the mean true value in the population from which the units of `estimates` were drawn."""
    values, variances, *_, dfs = estimates.parameters.T
    mean, _, slope, max_growth, resolution, shared_df = estimates.parameters.mean(axis=0).tolist()
    count, variances = len(values), np.maximum(variances, MIN_VARIANCE)
    within = float(variances.mean())
    covariance = float(np.clip(estimates.covariances.sum() / max(count * (count - 1), 1), 0, within))
    unshared, unshared_df = (within - covariance) / count, float(variances.sum() ** 2 / (variances**2 / dfs).sum())
    # The mean's variance depends on the true value as one unit's does, reduced by this factor.
    factor = (unshared + covariance) / within
    df = _combine_dfs((unshared, unshared_df), (covariance, shared_df))
    growth = factor * slope, factor * max_growth, factor * resolution
    fit = RandomEffects(SamplingModel(mean, 0, factor * within, *growth, df))
    if count == 1:
        return fit
    spread = max(float(values.var(ddof=1)), MIN_VARIANCE)
    between = max(spread - (within - covariance), 0)
    # The spread misses the error that the units share, whose variance is their mean covariance.
    shared = SHARED_VARIANCE_FACTOR * covariance
    return replace(
        fit,
        count=count,
        effective_count=count / (1 + (count - 1) * covariance / (between + within)),
        spread_error=math.sqrt(spread / count + shared),
        spread_df=_combine_dfs((spread / count, count - 1), (shared, shared_df)),
        between_variance=between,
        heterogeneity=between / (between + within),
        max_between_variance=max(spread - (within - covariance) / TRAINING_VARIANCE_FACTOR, 0),
    )


def _combine_dfs(*terms: tuple[float, float]) -> float:
    """Return Satterthwaite's degrees of freedom for the sum of `terms`, each a variance and its degrees of freedom."""
    total = sum(variance for variance, _ in terms)
    return 1 / sum((variance / total) ** 2 / df for variance, df in terms)
