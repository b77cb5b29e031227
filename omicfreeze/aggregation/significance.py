"""Tests conditional on the predictions, t intervals, and adjustments for multiplicity."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

from omicfreeze.aggregation.bootstrap import ROUNDING_TOLERANCE, TAIL_PROBABILITY, iter_blocks
from omicfreeze.aggregation.kernels import sum_weighted
from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.aggregation.pairs import make_unit_weights
from omicfreeze.arrays import Floats, Ints
from omicfreeze.streams import RandomStream


def is_significant(p: float) -> bool:
    """Return whether `p` < 0.05 beyond rounding error, so that 5 * 50 / 5000 is never significant."""
    return p < 2 * TAIL_PROBABILITY - ROUNDING_TOLERANCE


def compute_two_sided_p(effect: float, error: float, df: float, minority_count: int) -> float:
    """Test `effect` against 0 with Student's t, which is normal for infinite `df`.

    If `error` is 0, all groups agree, and the p-value is that of a sign test on `minority_count` groups.
    """
    if abs(effect) < ROUNDING_TOLERANCE:
        return 1.0
    if error < ROUNDING_TOLERANCE:
        return 2.0 ** (1 - minority_count)
    return float(2 * stdtr(df, -abs(effect) / error))


def compute_t_interval(estimate: float, error: float, df: float, bounds: tuple[float, float]) -> tuple[float, float]:
    """Return the 95% t interval for `estimate` with standard error `error`, clipped to `bounds`."""
    half_width = float(stdtrit(df, 1 - TAIL_PROBABILITY)) * error
    return max(bounds[0], estimate - half_width), min(bounds[1], estimate + half_width)


class Placements:
    """DeLong's placement values, averaged over repeats, centred, and summed within groups (Obuchowski 1997).

    Each side of each set of pairs is one part: the positives and the negatives for AUROC, those of every class for
    macro AUROC, and the earlier and the later members for Harrell's C. Each side must span at least two groups.
    """

    def __init__(self, scorer: MethodScorer, groups: Ints) -> None:
        vectors, parts, self.sizes = scorer.vectors, [], []
        weights = make_unit_weights(len(groups))
        # The score is a mean over the classes, and then the repeats, that have a pair within some stratum.
        class_counts = np.sum([vectors.count_comparable(pairs, weights) > 0 for pairs in vectors.pairs], axis=0)
        divisors = np.where(class_counts > 0, class_counts, np.nan)
        for pairs in vectors.pairs:
            scores = vectors.predictions[:, :, pairs.column]
            concordant = pairs.count_by_member(scores, vectors.codes, groups)
            comparable = 2 * pairs.count_by_member(np.zeros(vectors.strata.codes.shape), vectors.strata.codes, groups)
            for side_concordant, by_repeat in zip(concordant, comparable, strict=True):
                totals = np.maximum(by_repeat.sum(axis=1, keepdims=True), 1)[vectors.repeats]
                expected = side_concordant.sum(axis=1, keepdims=True) / totals * by_repeat[vectors.repeats]
                parts.append(scorer.average_repeats((side_concordant - expected) / (totals * divisors)))
                self.sizes.append(max(int(np.count_nonzero(by_repeat.sum(axis=0))), 2))
        self.by_method = np.stack(parts, axis=1)
        """`[method, part, group]`."""

    def compute_standard_error(self, placements: Floats) -> float:
        """Estimate the standard error of a concordance or a difference from its `placements[part, group]`.

        It is clustered by group, and ignores the variability of the training data.
        """
        group_count, sizes = placements.shape[1], np.array(self.sizes)
        factor = group_count / (group_count - 1)
        cluster_variance = factor * (placements.sum(axis=0) ** 2).sum()
        size_correction = ((sizes / (sizes - 1) - factor) * (placements**2).sum(axis=1)).sum()
        return math.sqrt(cluster_variance + size_correction)


def compute_sign_flip_p(differences: Floats, stream: RandomStream, flip_count: int) -> Floats:
    """Return two-sided sign-flip p-values for `differences[contrast, group]`, counting the observed signs."""
    total = differences.sum(axis=1, keepdims=True)
    observed = np.abs(total) - ROUNDING_TOLERANCE * np.abs(differences).sum(axis=1, keepdims=True)
    extreme_counts = np.ones(len(differences))
    for block_stream, block_size in iter_blocks(stream, flip_count):
        flipped = block_stream.draw_integers(2, (differences.shape[1], block_size)).astype(np.uint8)
        extreme_counts += (np.abs(total - 2 * sum_weighted(differences, flipped)) >= observed).sum(axis=1)
    return extreme_counts / (flip_count + 1)


def adjust_holm(p_values: Sequence[float | None], family_size: int) -> list[float | None]:
    """Apply Holm's step-down adjustment. Missing and None `p_values` count towards `family_size` as if 1."""
    adjusted: list[float | None] = [None] * len(p_values)
    running_max = 0.0
    for step, (p, index) in enumerate(sorted((p, index) for index, p in enumerate(p_values) if p is not None)):
        adjusted[index] = running_max = min(1.0, max(running_max, (family_size - step) * p))
    return adjusted


def adjust_benjamini_hochberg(p_values: Sequence[float | None], family_size: int) -> list[float | None]:
    """Return q-values, which bound the false discovery rate of independent or positively dependent tests.

    Missing and None `p_values` count towards `family_size` as if 1.
    """
    adjusted: list[float | None] = [None] * len(p_values)
    ranked = enumerate(sorted((p, index) for index, p in enumerate(p_values) if p is not None), 1)
    running_min = 1.0
    for rank, (p, index) in reversed(list(ranked)):
        adjusted[index] = running_min = min(running_min, family_size * p / rank)
    return adjusted
