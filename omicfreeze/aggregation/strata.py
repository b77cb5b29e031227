"""The sets of samples that are compared with each other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omicfreeze.aggregation.pairs import Ranking, to_dense_codes
from omicfreeze.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Strata:
    """Two samples are compared only if one model scored both, and if they are from one batch."""

    folds: Ints
    """`[repeat, sample]`."""
    batches: Ints
    """`[sample]`. Samples without a batch share a code."""
    has_batches: bool = False
    """Whether the cohort has several batches, even if these samples are from one."""

    @cached_property
    def codes(self) -> Ints:
        """Dense codes `[repeat, sample]` of the combinations of fold and batch."""
        batches = to_dense_codes(self.batches)
        return np.array([to_dense_codes(folds * len(batches) + batches) for folds in self.folds])

    @cached_property
    def ties(self) -> Ranking:
        return Ranking.from_strata(self.codes)

    def select_rows(self, mask: Bools) -> Strata:
        return Strata(self.folds[:, mask], self.batches[mask], self.has_batches)

    @classmethod
    def from_codes(cls, folds: Ints, batches: Ints) -> Strata:
        return cls(folds, batches, bool(np.ptp(batches)))


def compute_stratum_means(values: Floats, codes: Ints) -> tuple[Floats, Ints]:
    """Return the mean and the size of the stratum of each of `values[vector, sample]`, given `codes` of that shape."""
    flat = (codes + (codes.max(initial=0) + 1) * np.arange(len(values))[:, None]).ravel()
    sizes = np.bincount(flat)[flat].reshape(values.shape)
    return np.bincount(flat, values.ravel())[flat].reshape(values.shape) / sizes, sizes
