"""Compute pairwise-complete correlations, and the statistics that their test needs."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import betaincinv

from omicfreeze.arrays import Bools, Floats, Ints
from omicfreeze.compiled import compile_kernel

type Order = NDArray[np.uint32]
type Scratch = tuple[Bools, Floats, Floats]
"""Buffers for one pair: the mask of its shared samples, and both variables' scores and moments on those."""
MIN_SAMPLES = 10
TOLERANCE = 1e-6
PAIR_STATISTICS = ("correlation", "samples", "effective_samples", "skewness", "kurtosis", "largest", "step")
_nonallocating_kernel = compile_kernel(_nrt=False)
"""Compiles without reference counting, so such a kernel cannot allocate.

`_nrt` is private to numba, but no public option replaces it: without it, complete data of 100 samples take 35% to 55%
longer per pair.
"""
_reduction_kernel = compile_kernel(_nrt=False, fastmath={"reassoc", "contract"})


class ScoredVariables(NamedTuple):
    """Arrays indexed `[variable, ...]`, with samples sorted by group. `group_ends` has each group's stop index."""

    values: Floats
    observed: Bools
    order: Order
    """The sample indices by increasing value, with missing values last."""
    tied: Bools
    """Whether each value in `order` equals the next."""
    scores: Floats
    moments: Floats
    """Count, skewness, excess kurtosis, minimum and maximum of `scores`, and the mean step between distinct ones."""
    patterns: Ints
    """A code that is equal for variables observed in the same samples, or -1 for an untestable variable."""
    group_ends: Ints
    ranked: Bools
    """Whether each variable is replaced by its ranks."""


def score_variables(values: Floats, groups: Ints, *, ranked: bool | Bools) -> ScoredVariables:
    """Standardise the columns of `values[sample, variable]`, or their ranks if `ranked`."""
    values = np.ascontiguousarray(values[np.argsort(groups, kind="stable")].T)
    ends = np.cumsum(np.unique(groups, return_counts=True)[1])
    order = np.array([row.argsort().astype(np.uint32) for row in values])
    tied = np.array([np.append(row[:-1] == row[1:], False) for row in map(np.take, values, order, strict=True)])
    observed, scores, moments = ~np.isnan(values), np.empty_like(values), np.empty((len(values), 6))
    is_ranked = np.full(len(values), ranked)
    for variable in zip(is_ranked, values, order, tied, observed, scores, moments, strict=True):
        _score_variable(*variable)
    patterns = pd.factorize(np.array([row.tobytes() for row in observed], object))[0]
    patterns[(moments[:, 0] < MIN_SAMPLES) | np.isnan(moments[:, 1])] = -1
    return ScoredVariables(values, observed, order, tied, scores, moments, patterns, ends, is_ranked)


def screen_weak_pairs(
    variables: ScoredVariables, a_indices: slice | Ints, b_indices: slice | Ints, rate: float
) -> Bools:
    """Return the mask `[a, b]` of pairs with equal missingness that fail the unadjusted t test at `rate`.

    One matrix product thus rejects most pairs of a complete layer.
    """
    counts, patterns = variables.moments[a_indices, :1], variables.patterns[a_indices, None]
    threshold = np.where(patterns < 0, 0, counts * np.sqrt(betaincinv(0.5, counts / 2 - 1, 1 - rate)) - TOLERANCE)
    sums = variables.scores[a_indices] @ variables.scores[b_indices].T
    return np.asarray((np.abs(sums, out=sums) < threshold) & (patterns == variables.patterns[b_indices]))


@_nonallocating_kernel
def _score_variable(
    ranked: bool, values: Floats, order: Order, tied: Bools, used: Bools, scores: Floats, moments: Floats
) -> None:
    """Fill `scores` (0 outside `used`) and `moments` (NaN for a constant). Ties get their mean rank."""
    start = below = count = distinct = 0
    for index in range(len(order)):
        count += used[order[index]]
        if not tied[index]:
            scores[order[index]] = doubled_rank = 2 * below + count
            if start < index:
                for earlier in order[start:index]:
                    scores[earlier] = doubled_rank
            start, below, count, distinct = index + 1, below + count, 0, distinct + (count > 0)
    if not ranked:
        for sample in range(len(values)):
            scores[sample] = values[sample]
    _standardize_scores(used, scores, moments)
    if distinct < 2:
        moments[1:] = np.nan
        return
    lowest, highest = 0, len(order) - 1
    while not (used[order[lowest]] and used[order[highest]]):
        lowest, highest = lowest + (not used[order[lowest]]), highest - (not used[order[highest]])
    moments[3], moments[4] = scores[order[lowest]], scores[order[highest]]
    moments[5] = (moments[4] - moments[3]) / (distinct - 1)


@_reduction_kernel
def _standardize_scores(used: Bools, scores: Floats, moments: Floats) -> None:
    count = total = squares = cubes = fourths = 0.0
    for sample in range(len(used)):
        count += used[sample]
        total += scores[sample] if used[sample] else 0.0
    mean = total / count
    for sample in range(len(used)):
        deviation = scores[sample] = scores[sample] - mean if used[sample] else 0.0
        squares, cubes, fourths = squares + deviation**2, cubes + deviation**3, fourths + deviation**4
    scale = np.sqrt(count / squares)
    for sample in range(len(used)):
        scores[sample] *= scale
    moments[0], moments[1], moments[2] = count, cubes * scale**3 / count, fourths * scale**4 / count - 3


@_reduction_kernel
def _sum_products(x: Floats, y: Floats, ends: Ints) -> tuple[float, float]:
    """Return the sum of `x * y`, and its design effect: the variance by group over that by sample, at least 1."""
    total = by_sample = by_group = 0.0
    for sample in range(len(x)):
        total += x[sample] * y[sample]
        by_sample += (x[sample] * y[sample]) ** 2
    if len(ends) == len(x) or not by_sample > 0:
        return total, 1.0
    group, group_sum = 0, 0.0
    for sample in range(len(x)):
        group_sum += x[sample] * y[sample]
        if sample + 1 == ends[group]:
            group, group_sum, by_group = group + 1, 0.0, by_group + group_sum**2
    return total, max(by_group / by_sample, 1.0)


def correlate_pairs(variables: ScoredVariables, a_indices: Ints, b_indices: Ints) -> Floats:
    """Return `PAIR_STATISTICS` as `[statistic, pair]`; NaN if the shared samples are too few or constant."""
    statistics, samples = np.full((len(PAIR_STATISTICS), len(a_indices)), np.nan), variables.values.shape[1]
    scratch = np.empty(samples, bool), np.empty((2, samples)), np.empty((2, 6))
    _fill_pair_statistics(variables, a_indices, b_indices, statistics, scratch)
    return statistics


@_nonallocating_kernel
def _fill_pair_statistics(
    variables: ScoredVariables, a_indices: Ints, b_indices: Ints, statistics: Floats, scratch: Scratch
) -> None:
    values, observed, order, tied, scores, moments, _, ends, ranked = variables
    both, shared_scores, shared_moments = scratch
    for pair in range(len(a_indices)):
        a, b, count = a_indices[pair], b_indices[pair], 0
        for sample in range(len(both)):
            both[sample] = observed[a, sample] & observed[b, sample]
            count += both[sample]
        if count < MIN_SAMPLES:
            continue
        x, x_moments, y, y_moments = scores[a], moments[a], scores[b], moments[b]
        if count < x_moments[0]:
            x, x_moments = shared_scores[0], shared_moments[0]
            _score_variable(ranked[a], values[a], order[a], tied[a], both, x, x_moments)
        if count < y_moments[0]:
            y, y_moments = shared_scores[1], shared_moments[1]
            _score_variable(ranked[b], values[b], order[b], tied[b], both, y, y_moments)
        if np.isnan(x_moments[1] * y_moments[1]):
            continue
        total, inflation = _sum_products(x, y, ends)
        max_positive = max(x_moments[3] * y_moments[3], x_moments[4] * y_moments[4])
        max_negative = -min(x_moments[3] * y_moments[4], x_moments[4] * y_moments[3])
        statistics[0, pair] = min(max(total / count, -1.0), 1.0)
        statistics[1, pair], statistics[2, pair] = count, count / inflation
        statistics[3, pair], statistics[4, pair] = x_moments[1] * y_moments[1], x_moments[2] * y_moments[2]
        statistics[5, pair], statistics[6, pair] = (
            max_positive if total > 0 else max_negative,
            x_moments[5] * y_moments[5],
        )
