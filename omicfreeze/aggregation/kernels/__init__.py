"""Compiled loops that score many prediction vectors under many draws of sample weights.

`weights[sample, draw]` holds multiplicities, and `order`, `ends` and `stratum_ends` are those of a `Ranking`. The
innermost loop is over draws: it vectorises without reordering any sum, so every machine gives the same bits.

Logistic recalibration is the exception. Its draws need different numbers of Newton steps, so it takes
`weights[draw, sample]` and vectorises over samples, and its last bits may depend on the processor.

This is a package because the compilation cache is keyed by the source of a whole directory.
"""

import math

import numpy as np
from numpy.typing import NDArray

from omicfreeze.arrays import Bools, Floats, Ints
from omicfreeze.compiled import compile_kernel

FASTMATH_FLAGS = {"reassoc", "contract"}
SIMD_WIDTH = 8


@compile_kernel(inline="always")
def _compute_logistic(score: float) -> float:
    """Approximate expit within 1e-11 by a series for exp(x / 32) ** 32, since the exp of libm does not vectorise."""
    x = abs(score) / 32
    square = x * x
    tail = 1 / 24 + x * (1 / 120) + square * (1 / 720 + x * (1 / 5040))
    odds = 1 + x + square * (1 / 2 + x * (1 / 6) + square * tail)
    smaller = 1 / (1 + odds**32)
    return smaller if score < 0 else 1 - smaller


@compile_kernel(fastmath=FASTMATH_FLAGS)
def _fit_line(packed: Floats, size: int, a: float, b: float, max_steps: np.int64) -> tuple[float, float]:
    """Fit the logit `a + b x` by Newton's method, or return NaN if it does not converge within `max_steps`.

    The rows of `packed` are x, y, the weights, and a buffer for the fitted probabilities.
    """
    x, y, weight, fitted = packed[0], packed[1], packed[2], packed[3]
    for _ in range(max_steps):
        for sample in range(size):  # Separate from the sums, so that each loop fits in the registers.
            fitted[sample] = _compute_logistic(a + b * x[sample])
        grad_a = grad_b = hess_aa = hess_ab = hess_bb = 0.0
        for sample in range(size):
            p = fitted[sample]
            residual, variance = weight[sample] * (y[sample] - p), weight[sample] * p * (1 - p)
            grad_a += residual
            grad_b += residual * x[sample]
            hess_aa += variance
            hess_ab += variance * x[sample]
            hess_bb += variance * x[sample] * x[sample]
        determinant = hess_aa * hess_bb - hess_ab * hess_ab
        step_a = (hess_bb * grad_a - hess_ab * grad_b) / determinant
        step_b = (hess_aa * grad_b - hess_ab * grad_a) / determinant
        a, b = a + step_a, b + step_b
        if abs(step_a) + abs(step_b) < 1e-4:  # Quadratic convergence: the error is about the step squared.
            return a, b
    return math.nan, math.nan


@compile_kernel()
def _has_class_overlap(x: Floats, y: Floats, size: int) -> bool:
    """Return whether the classes overlap in `x`. Otherwise the likelihood has no maximum."""
    low_0, high_0, low_1, high_1 = math.inf, -math.inf, math.inf, -math.inf
    for sample in range(size):
        if y[sample]:
            low_1, high_1 = min(low_1, x[sample]), max(high_1, x[sample])
        else:
            low_0, high_0 = min(low_0, x[sample]), max(high_0, x[sample])
        if low_1 < high_0 and low_0 < high_1:
            return True
    return False


@compile_kernel()
def fit_lines(scores: Floats, y: Floats, weights: Floats, start: Floats) -> Floats:
    """Fit logistic intercepts and slopes `[2, vector, draw]` of `y` on standardised `scores`, or NaN if separated.

    `weights` is `[draw, sample]`, and `start[2, vector]` holds the initial values.
    """
    lines = np.zeros((2, len(scores), len(weights)))
    for draw in range(len(weights)):
        # A third of the samples have weight 0. The others are packed, and zero-padded to a multiple of SIMD_WIDTH.
        rows, packed = np.zeros(len(y) + SIMD_WIDTH, np.uint32), np.zeros((4, len(y) + SIMD_WIDTH))
        size = int(np.int64(0))  # A literal would compile each callee twice.
        for sample in range(len(y)):
            rows[size], packed[1, size], packed[2, size] = sample, y[sample], weights[draw, sample]
            size += weights[draw, sample] > 0
        x, outcome, padded = packed[0], packed[1], size + -size % SIMD_WIDTH
        for vector in range(len(scores)):
            for position in range(size):
                x[position] = scores[vector, rows[position]]
            a = b = math.nan
            if _has_class_overlap(x, outcome, size):
                a, b = _fit_line(packed, padded, start[0, vector], start[1, vector], np.int64(12))
                if math.isnan(b):  # A steep initial slope can diverge, so retry from zero.
                    a, b = _fit_line(packed, padded, 0.0, 0.0, np.int64(60))
            lines[0, vector, draw], lines[1, vector, draw] = a, b
    return lines


@compile_kernel(fastmath=FASTMATH_FLAGS)
def _fit_shift(odds: Floats, weight: Floats, negatives: float, shift: float) -> float:
    for _ in range(100):
        factor, gradient, hessian, third_derivative = math.exp(shift), -negatives, 0.0, 0.0
        for sample in range(len(odds)):
            q = 1 / (1 + factor * odds[sample])
            variance = weight[sample] * q * (1 - q)
            gradient += weight[sample] * q
            hessian += variance
            third_derivative += variance * (2 * q - 1)
        step = gradient / hessian
        if abs(step) > 0.5:  # Newton's step in the odds, or their inverse, which cannot overshoot.
            shift += math.copysign(math.log1p(abs(step)), step)
            continue
        shift += step / (1 + step * third_derivative / (2 * hessian))
        if abs(step) < 1e-3:  # After Halley's step, the error is under the step cubed.
            return shift
    return math.nan


@compile_kernel()
def fit_shifts(odds: Floats, negatives: Floats, weights: Floats, start: Floats) -> Floats:
    """Fit the logit offsets `[vector, draw]` at which the expected count of negatives is `negatives[draw]`."""
    shifts = np.zeros((len(odds), len(weights)))
    for draw in range(len(weights)):
        for vector in range(len(odds)):
            shifts[vector, draw] = _fit_shift(odds[vector], weights[draw], negatives[draw], start[vector])
    return shifts


type Weights = NDArray[np.uint8]


@compile_kernel()
def count_draws(group_indices: Ints) -> Weights:
    """Count each group in `group_indices[draw]` as `[group, draw]`. uint8 overflows with probability < 1e-500."""
    counts = np.zeros((group_indices.shape[1], len(group_indices)), np.uint8)
    for draw in range(len(group_indices)):
        for group in group_indices[draw]:
            counts[group, draw] += 1
    return counts


@compile_kernel()
def sum_weighted(values: Floats, weights: Weights) -> Floats:
    """Return `values @ weights` without BLAS, whose result depends on its threads and on the other rows."""
    sums = np.zeros((len(values), weights.shape[1]))
    for vector in range(len(values)):
        for sample in range(len(weights)):
            value = values[vector, sample]
            for draw in range(weights.shape[1]):
                sums[vector, draw] += value * weights[sample, draw]
    return sums


@compile_kernel(inline="always")
def _query_tree(
    tree: Floats, node: int, weights: Weights, sample: int, factor: float, counts: Floats, bin_index: int
) -> None:
    """Add `factor` times the weight of `sample` times the prefix sum of `tree` up to `node` to `counts`."""
    while node > 0:
        for draw in range(weights.shape[1]):
            counts[bin_index, draw] += factor * weights[sample, draw] * tree[node, draw]
        node -= node & -node


@compile_kernel(inline="always")
def _update_tree(tree: Floats, node: int, weights: Weights, sample: int) -> None:
    while node < len(tree):
        for draw in range(weights.shape[1]):
            tree[node, draw] += weights[sample, draw]
        node += node & -node


@compile_kernel(inline="always")
def _clear_tree(tree: Floats, node: int) -> None:
    while node < len(tree):
        for draw in range(tree.shape[1]):
            tree[node, draw] = 0.0
        node += node & -node


@compile_kernel()
def accumulate_concordant_pairs(
    order: Ints,
    ends: Bools,
    stratum_ends: Bools,
    level: Ints,
    upper: Bools,
    lower: Bools,
    weights: Weights,
    bins: Ints,
    counts: Floats,
) -> None:
    """Add the concordant pairs whose upper member is sample i to `counts[vector, bins[i], draw]`.

    A pair is an `upper` sample and a `lower` one of a smaller `level` in one stratum. A Fenwick tree holds the
    cumulative weight per level, for O(n log levels) per draw. A tied sample counts half before its ties are inserted,
    and half after.
    """
    levels = level.max() + 1
    for vector in range(len(order)):
        tree, vector_counts, start, stratum_start = np.zeros((levels, weights.shape[1])), counts[vector], 0, 0
        for position in range(order.shape[1]):
            sample = order[vector, position]
            has_ties = start < position or not ends[vector, position]
            if upper[sample]:
                _query_tree(tree, level[sample], weights, sample, 0.5 if has_ties else 1.0, vector_counts, bins[sample])
            if not ends[vector, position]:
                continue
            for tied in range(start, position + 1):
                sample = order[vector, tied]
                if lower[sample]:
                    _update_tree(tree, level[sample] + 1, weights, sample)
            for tied in range(start, position + 1):
                sample = order[vector, tied]
                if has_ties and upper[sample]:
                    _query_tree(tree, level[sample], weights, sample, 0.5, vector_counts, bins[sample])
            start = position + 1
            if stratum_ends[vector, position] and start < order.shape[1]:
                for inserted in range(stratum_start, start):
                    if lower[order[vector, inserted]]:
                        _clear_tree(tree, level[order[vector, inserted]] + 1)
                stratum_start = start


@compile_kernel()
def sum_precisions(order: Ints, ends: Bools, stratum_ends: Bools, positive: Bools, weights: Weights) -> Floats:
    """Return `[2, vector, draw]`: the sum over `positive` samples of the precision at their threshold, and their count.

    A stratum without a negative sample adds to neither.
    """
    draws = weights.shape[1]
    totals = np.zeros((2, len(order), draws))
    for vector in range(len(order)):
        # Row 0 counts the stratum's negatives so far, row 1 its positives, row 2 its positives before this run of
        # ties, and row 3 sums its precisions.
        counts, has_positive = np.zeros((4, draws)), False
        for position in range(order.shape[1] - 1, -1, -1):
            sample = order[vector, position]
            row = 1 if positive[sample] else 0
            has_positive |= row == 1
            for draw in range(draws):
                counts[row, draw] += weights[sample, draw]
            if has_positive and (position == 0 or ends[vector, position - 1]):
                for draw in range(draws):
                    true_positives = counts[1, draw]
                    counts[3, draw] += (
                        (true_positives - counts[2, draw]) * true_positives / max(true_positives + counts[0, draw], 1.0)
                    )
                    counts[2, draw] = true_positives
                has_positive = False
            if position == 0 or stratum_ends[vector, position - 1]:
                for draw in range(draws):
                    if counts[0, draw] > 0:
                        totals[0, vector, draw] += counts[3, draw]
                        totals[1, vector, draw] += counts[1, draw]
                    counts[0, draw] = counts[1, draw] = counts[2, draw] = counts[3, draw] = 0.0
    return totals


type Ranks = NDArray[np.int32]


@compile_kernel(inline="always")
def _add_weights(totals: Ranks, weights: Weights, sample: int, sign: int) -> None:
    for draw in range(len(totals)):
        totals[draw] += sign * weights[sample, draw]


@compile_kernel()
def fill_midranks(
    order: Ints, ends: Bools, stratum_ends: Bools, weights: Weights, ranks: Ranks, balance: Ranks
) -> None:
    """Fill `ranks[sample, draw]` with the doubled midranks of one vector, centred by stratum.

    That is the stratum's weight below a sample minus its weight above. `balance[draw]` is a buffer.
    """
    start = 0
    for position in range(len(order)):
        if position == 0 or stratum_ends[position - 1]:
            for draw in range(len(balance)):
                balance[draw] = 0
            for member in range(position, len(order)):
                _add_weights(balance, weights, order[member], -1)
                if stratum_ends[member]:
                    break
        _add_weights(balance, weights, order[position], 1)
        if ends[position]:
            for tied in range(start, position + 1):
                sample = order[tied]
                for draw in range(len(balance)):
                    ranks[sample, draw] = balance[draw]
            for tied in range(start, position + 1):
                _add_weights(balance, weights, order[tied], 1)
            start = position + 1


@compile_kernel()
def correlate_ranks(ranks: Ranks, other: Ranks, weights: Weights) -> Floats:
    """Return the weighted correlation `[draw]` of the centred `ranks` and `other`, which are `[sample, draw]`."""
    draws = weights.shape[1]
    products, squares, other_squares = np.zeros(draws), np.zeros(draws), np.zeros(draws)
    for sample in range(len(weights)):
        for draw in range(draws):
            weight, a, b = float(weights[sample, draw]), float(ranks[sample, draw]), float(other[sample, draw])
            products[draw] += weight * a * b
            squares[draw] += weight * a * a
            other_squares[draw] += weight * b * b
    for draw in range(draws):
        products[draw] /= math.sqrt(squares[draw] * other_squares[draw])
    return products


@compile_kernel()
def sum_centred_squares(values: Floats, strata: Ints, weights: Weights) -> Floats:
    """Return the weighted sums of squares `[vector, draw]` of `values` about the means of their `strata`."""
    draws = weights.shape[1]
    squares = np.zeros((len(values), draws))
    for vector in range(len(values)):
        sums = np.zeros((2, strata[vector].max() + 1, draws))
        for sample in range(len(weights)):
            value, stratum = values[vector, sample], strata[vector, sample]
            for draw in range(draws):
                sums[0, stratum, draw] += weights[sample, draw]
                sums[1, stratum, draw] += weights[sample, draw] * value
                squares[vector, draw] += weights[sample, draw] * value * value
        for stratum in range(sums.shape[1]):
            for draw in range(draws):
                squares[vector, draw] -= sums[1, stratum, draw] ** 2 / max(sums[0, stratum, draw], 1.0)
    return squares
