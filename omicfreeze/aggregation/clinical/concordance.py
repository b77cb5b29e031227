"""Weighted concordance within strata, with influence values: per-class AUROC, time-dependent AUC and Uno's C."""

import numpy as np

from omicfreeze.aggregation.clinical.influence import Estimate, estimate_ratio
from omicfreeze.arrays import Floats, Ints
from omicfreeze.compiled import compile_kernel

NO_PAIRS_REASON = "no two samples of one stratum have comparable outcomes"


@compile_kernel(inline="always")
def _sum_range(tree: Floats, start: int, end: int) -> float:
    """Sum the leaves from `start` to `end`, exclusive, of a bottom-up segment tree. It never subtracts."""
    start, end, total = start + len(tree) // 2, end + len(tree) // 2, 0.0
    while start < end:
        total += (tree[start] if start & 1 else 0.0) + (tree[end - 1] if end & 1 else 0.0)
        start, end = (start + 1) >> 1, end >> 1
    return total


@compile_kernel()
def _sum_outranked(order: Ints, scores: Floats, leaves: Ints, starts: Ints, ends: Ints, weights: Floats) -> Floats:
    """For each sample i, sum the `weights` of the samples before it in `order` whose leaf is in `starts[i]:ends[i]`.

    A sample with an equal score counts half.
    """
    tree, sums, first = np.zeros(2 * (leaves.max() + 1)), np.zeros(len(order)), 0
    for last in range(len(order)):
        if last + 1 < len(order) and scores[order[last + 1]] == scores[order[last]]:
            continue
        for position in range(first, last + 1):
            sample = order[position]
            sums[sample] = _sum_range(tree, starts[sample], ends[sample]) / 2
        for position in range(first, last + 1):
            node = leaves[order[position]] + len(tree) // 2
            while node and weights[order[position]]:
                tree[node] += weights[order[position]]
                node >>= 1
        for position in range(first, last + 1):
            sample = order[position]
            sums[sample] += _sum_range(tree, starts[sample], ends[sample]) / 2 if first < last else sums[sample]
        first = last + 1
    return sums


class WeightedPairs:
    """The pairs (i, j) of one stratum with `level[i] > level[j]`, each with the weight `upper[i] * lower[j]`.

    `strata` is `[repeat, sample]`. Time and memory do not depend on the number of strata.
    """

    def __init__(self, level: Ints, upper: Floats, lower: Floats, strata: Ints) -> None:
        self._upper, self._lower, self._ranges = upper, lower, []
        level_count = level.max() + 1
        for codes in strata:
            keys, leaves = np.unique(codes * level_count + level, return_inverse=True)
            self._ranges.append((leaves, *(np.searchsorted(keys, (codes + end) * level_count) for end in (0, 1))))
        self._comparable = 2 * self._sum_concordant(np.zeros(strata.shape))

    def _sum_concordant(self, scores: Floats) -> Floats:
        """Return the weight of the concordant pairs that contain each sample, `[repeat, sample]`."""
        sums = []
        for vector, (leaves, starts, ends) in zip(np.ascontiguousarray(scores), self._ranges, strict=True):
            order = np.argsort(vector)
            below = _sum_outranked(order, vector, leaves, starts, leaves, self._lower)
            above = _sum_outranked(order[::-1].copy(), vector, leaves, leaves + 1, ends, self._upper)
            sums.append(self._upper * below + self._lower * above)
        return np.array(sums)

    def estimate_concordance(self, scores: Floats) -> Estimate:
        """Estimate the weighted share of pairs in which i has the higher of `scores[repeat, sample]`.

        It treats the weights as known.
        """
        ratio = estimate_ratio(self._sum_concordant(scores), self._comparable)
        return Estimate(ratio.value, 2 * ratio.influence)  # Both sums count each pair twice.
