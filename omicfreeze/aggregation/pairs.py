"""Comparable pairs: pairs of samples that the outcome orders. AUROC, Harrell's C and concordance count them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omicfreeze.aggregation.kernels import Ranks, Weights, accumulate_concordant_pairs, fill_midranks
from omicfreeze.arrays import Bools, Floats, Ints
from omicfreeze.tasks import Task


def make_unit_weights(sample_count: int) -> Weights:
    """Return the weights `[sample, 1]` of the original sample."""
    return np.ones((sample_count, 1), dtype=np.uint8)


def make_indicator_weights(codes: Ints) -> Weights:
    """Return weights `[sample, code]` that select the samples with each of the dense `codes`."""
    return np.asarray(codes[:, None] == np.arange(codes.max() + 1), dtype=np.uint8)


def to_dense_codes(values: Floats | Ints) -> Ints:
    """Return the zero-based dense ranks of `values`."""
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


@dataclass(frozen=True)
class Ranking:
    """The ascending sort `order[vector]` within strata, with masks of the ends of runs of ties and of strata."""

    order: Ints
    ends: Bools
    stratum_ends: Bools

    @classmethod
    def from_vectors(cls, vectors: Floats, strata: Ints | None = None) -> Ranking:
        """Sort `vectors[vector, sample]` within the codes `strata`, which broadcast to that shape."""
        stratum_ends = np.ones(vectors.shape, dtype=np.bool_)
        if strata is None:
            # Only integers are summed in this order, so an unstable sort cannot change a result.
            order, stratum_ends[:, :-1] = np.argsort(vectors, axis=1), False
        else:
            strata = np.broadcast_to(strata, vectors.shape)
            order = np.lexsort((vectors, strata), axis=1)
            stratum_ends[:, :-1] = np.diff(np.take_along_axis(strata, order, axis=1), axis=1) != 0
        values, ends = np.take_along_axis(vectors, order, axis=1), stratum_ends.copy()
        ends[:, :-1] |= values[:, 1:] != values[:, :-1]
        return cls(np.ascontiguousarray(order), ends, stratum_ends)

    @classmethod
    def from_strata(cls, strata: Ints) -> Ranking:
        """Tie all samples within each of `strata[vector, sample]`, so that half of their pairs are concordant."""
        return cls.from_vectors(np.zeros(strata.shape), strata)

    def compute_midranks(self, vector: int, weights: Weights) -> Ranks:
        """Return the doubled midranks `[sample, draw]` of the vector at index `vector`, centred by stratum."""
        ranks, buffer = np.empty(weights.shape, np.int32), np.empty(weights.shape[1], np.int32)
        fill_midranks(self.order[vector], self.ends[vector], self.stratum_ends[vector], weights, ranks, buffer)
        return ranks


@dataclass(frozen=True)
class ComparablePairs:
    """All pairs of an `upper` sample and a `lower` sample of a smaller `level`. Concordant if `upper` scores more."""

    level: Ints
    upper: Bools
    lower: Bools
    column: int = 0
    """The prediction column that is scored."""

    @classmethod
    def from_values(cls, values: Floats | Ints, uncensored: Bools | None = None, column: int = 0) -> ComparablePairs:
        """Order samples by `values`. A censored value is an upper bound, so its sample can only be `lower`."""
        level = to_dense_codes(values)
        upper = level > 0 if uncensored is None else uncensored & (level > 0)
        return cls(level, upper, level < level.max(initial=0, where=upper), column)

    @cached_property
    def mirror(self) -> ComparablePairs:
        """The same pairs with `upper` and `lower` swapped, for scoring negated predictions."""
        return ComparablePairs(self.level.max() - self.level, self.lower, self.upper, self.column)

    @cached_property
    def sample_scores(self) -> Floats:
        """The unweighted Gehan score of each sample."""
        return self.compute_gehan_scores(make_unit_weights(len(self.level)), np.arange(len(self.level)))[:, 0]

    @cached_property
    def _all_tied(self) -> Ranking:
        return Ranking.from_vectors(np.zeros((1, len(self.level))))

    def count_concordant(self, ranking: Ranking, weights: Weights, bins: Ints | None = None) -> Floats:
        """Count concordant pairs as `[vector, bin of the upper sample, draw]`. A tie counts half."""
        bins = np.zeros_like(self.level) if bins is None else np.array(bins)
        counts = np.zeros((len(ranking.order), bins.max() + 1, weights.shape[1]))
        accumulate_concordant_pairs(
            ranking.order, ranking.ends, ranking.stratum_ends, self.level, self.upper, self.lower, weights, bins, counts
        )
        return counts

    def count_comparable(self, weights: Weights, bins: Ints | None = None) -> Floats:
        """Count all pairs as `[bin of the upper sample, draw]`."""
        return np.asarray(2 * self.count_concordant(self._all_tied, weights, bins)[0])

    def compute_gehan_scores(self, weights: Weights, bins: Ints) -> Floats:
        """Return pairs as `upper` minus pairs as `lower`, `[bin, draw]`: twice the centred midrank if uncensored."""
        return self.count_comparable(weights, bins) - self.mirror.count_comparable(weights, bins)

    def count_by_member(self, vectors: Floats, strata: Ints, bins: Ints) -> Floats:
        """Count the concordant pairs within `strata` of which a bin holds a member, as `[side, vector, bin]`.

        Side 0 counts the `upper` members. Constant `vectors` give half of the comparable pairs.
        """
        sides, weights = ((self, vectors), (self.mirror, -vectors)), make_unit_weights(len(bins))
        return np.array(
            [side.count_concordant(Ranking.from_vectors(v, strata), weights, bins)[..., 0] for side, v in sides]
        )

    def count_minority_groups(self, groups: Ints) -> int:
        """Count the `groups` among `upper` or among `lower`, whichever are fewer."""
        return min(len(np.unique(groups[side])) for side in (self.upper, self.lower))


def list_pair_sets(task: Task, y: Floats) -> list[ComparablePairs]:
    """Return the non-empty pair sets of `y`: one, or one per class for a one-vs-rest `task`."""
    if task.is_one_vs_rest:
        pair_sets = [ComparablePairs.from_values(y[:, 0] == code, column=code) for code in range(task.class_count)]
    elif task.is_censored:
        # An event precedes a censoring at the same time. Two simultaneous events are not comparable.
        event = y[:, 1] == 1
        pair_sets = [ComparablePairs.from_values(2 * to_dense_codes(-y[:, 0]) + event, event)]
    else:
        pair_sets = [ComparablePairs.from_values(y[:, 0])]
    return [pairs for pairs in pair_sets if pairs.upper.any()]
