"""Estimates with their influence values, and cluster-robust intervals that need no resampling.

The influence value of a sample is the derivative of an estimate with respect to the sample's weight. The sum of their
squared group totals is the infinitesimal jackknife variance, which approximates that of the bootstrap of groups.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from omicfreeze.aggregation.bootstrap import ROUNDING_TOLERANCE, TAIL_PROBABILITY
from omicfreeze.arrays import Bools, Floats, Ints

type Scale = Literal["proportion", "signed_proportion", "linear", "log"]
"""The range of a statistic: 0 to 1, -1 to 1, unbounded or positive."""


@dataclass(frozen=True)
class Estimate:
    """A `value`, which is NaN if undefined, and its `influence[sample]`."""

    value: float
    influence: Floats

    @classmethod
    def from_mean(cls, values: Floats) -> Estimate:
        return cls(float(values.mean()), (values - values.mean()) / len(values))

    @classmethod
    def from_repeats(cls, values: Floats, influence: Floats) -> Estimate:
        """Average `values[repeat]` and `influence[repeat, sample]` over the repeats whose value is finite."""
        is_defined = np.isfinite(values)
        if not is_defined.any():
            return cls(math.nan, np.zeros(influence.shape[1]))
        return cls(float(values[is_defined].mean()), influence[is_defined].mean(axis=0))


def estimate_ratio(numerators: Floats | Bools, denominators: Floats | Bools) -> Estimate:
    """Estimate the ratio of the sums of two arrays that broadcast to `[repeat, sample]`."""
    upper, lower = np.broadcast_arrays(*np.atleast_2d(numerators * 1.0, denominators * 1.0))
    totals = lower.sum(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        ratios = upper.sum(axis=1, keepdims=True) / totals
        return Estimate.from_repeats(ratios[:, 0], (upper - ratios * lower) / totals)


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the unweighted mean of those `estimates` that are defined."""
    values, influence = np.array([e.value for e in estimates]), np.array([e.influence for e in estimates])
    return Estimate.from_repeats(values, influence)


def count_groups(groups: Ints, *masks: Bools) -> int:
    """Count the `groups` with a sample in each of `masks`, `[sample]` or `[repeat, sample]`, and return the minimum."""
    return min(int(np.count_nonzero(np.bincount(groups[np.atleast_2d(mask).any(axis=0)]))) for mask in masks)


def compute_interval(estimate: Estimate, groups: Ints, group_count: int, scale: Scale) -> tuple[float, float] | None:
    """Return a 95% interval, or None if the data give none. `group_count` counts the groups that inform `estimate`.

    A proportion has Wilson's interval at the sample size that its variance implies. If the variance is zero, as for a
    sensitivity of 1, that size is `group_count`, so the interval keeps a width.
    """
    if group_count < 2:
        return None
    value, quantile = estimate.value, float(stdtrit(group_count - 1, 1 - TAIL_PROBABILITY))
    variance = float((np.bincount(groups, estimate.influence) ** 2).sum()) * group_count / (group_count - 1)
    error = math.sqrt(variance)
    if scale == "proportion":
        return _compute_wilson_interval(value, error, group_count, quantile)
    if scale == "signed_proportion":
        low, high = _compute_wilson_interval((value + 1) / 2, error / 2, group_count, quantile)
        return 2 * low - 1, 2 * high - 1
    if error <= ROUNDING_TOLERANCE:
        return None
    if scale == "log":
        factor = math.exp(quantile * error / value)
        return value / factor, value * factor
    return value - quantile * error, value + quantile * error


def _compute_wilson_interval(value: float, error: float, group_count: int, quantile: float) -> tuple[float, float]:
    binomial_variance = max(value * (1 - value), 0.0)
    is_degenerate = min(error, binomial_variance) <= ROUNDING_TOLERANCE
    shrinkage = quantile**2 / (group_count if is_degenerate else binomial_variance / error**2)
    centre = (value + shrinkage / 2) / (1 + shrinkage)
    radius = math.sqrt(shrinkage * binomial_variance + shrinkage**2 / 4) / (1 + shrinkage)
    return max(min(centre - radius, value), 0.0), min(max(centre + radius, value), 1.0)


@dataclass(frozen=True)
class Statistic:
    """An `estimate`, with the `group_count` and `scale` of `compute_interval`. Without a scale it has no interval."""

    estimate: Estimate
    group_count: int
    scale: Scale | None = "proportion"
    undefined_reason: str = ""

    def to_columns(self, groups: Ints) -> dict[str, float]:
        """Return the estimate, and the interval if there is one."""
        interval = compute_interval(self.estimate, groups, self.group_count, self.scale) if self.scale else None
        bounds = dict(zip(("conditional_low", "conditional_high"), interval or (), strict=False))
        return {"estimate": self.estimate.value, **bounds}
