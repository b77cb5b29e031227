"""Kaplan-Meier estimates of survival and of censoring. An event precedes a censoring at the same time."""

from collections.abc import Iterator

import numpy as np

from omicfreeze.aggregation.clinical.influence import Estimate
from omicfreeze.arrays import Bools, Floats


def _divide_counts(counts: Floats, totals: Floats) -> Floats:
    return np.asarray(np.divide(counts, totals, out=np.zeros(len(counts)), where=totals > 0))


class FollowUp:
    """The right-censored outcome `y`, indexed by its distinct times."""

    def __init__(self, y: Floats) -> None:
        self.time, self.is_event = y[:, 0], y[:, 1] == 1
        self._distinct_times, self.time_codes = np.unique(self.time, return_inverse=True)

    def _count_exits(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the `weights` of the events, the censorings and the samples observed later, per distinct time."""
        events, censorings = (np.bincount(self.time_codes, weights * side) for side in (self.is_event, ~self.is_event))
        later = np.append(np.cumsum((events + censorings)[:0:-1])[::-1], 0.0)
        return np.asarray(events, np.float64), np.asarray(censorings, np.float64), later

    def compute_survival(self, weights: Floats, times: Floats) -> Floats:
        """Return the survival at `times` of the samples with `weights`. It is constant after their last time."""
        events, censorings, later = self._count_exits(weights)
        survival = np.cumprod(np.append(1.0, 1 - _divide_counts(events, events + censorings + later)))
        return np.asarray(survival[np.searchsorted(self._distinct_times, times, side="right")])

    def iter_survival_estimates(self, weights: Floats, times: Floats) -> Iterator[Estimate]:
        """Yield `compute_survival` with its influence values, whose squares sum to Greenwood's variance."""
        events, censorings, later = self._count_exits(weights)
        survivors = censorings + later
        jumps = _divide_counts(np.ones(len(events)), survivors)
        greenwood_sums = np.cumsum(np.append(0.0, jumps * _divide_counts(events, events + survivors)))
        after_exit = greenwood_sums[self.time_codes + 1] - self.is_event * jumps[self.time_codes]
        ends = np.searchsorted(self._distinct_times, times, side="right")
        for end, survival in zip(ends, self.compute_survival(weights, times).tolist(), strict=True):
            yield Estimate(
                survival, survival * weights * np.where(self.time_codes < end, after_exit, greenwood_sums[end])
            )

    def iter_censoring_weights(self, times: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield inverse probability of censoring weights of the cases and the controls at each of `times`.

        A case has an event by that time, and a control is observed for longer. The other samples have weight 0.
        """
        _, censorings, later = self._count_exits(np.ones(len(self.time)))
        uncensored = np.cumprod(np.append(1.0, 1 - _divide_counts(censorings, censorings + later)))
        inverse = _divide_counts(np.ones(len(uncensored)), uncensored)
        event_weights = self.is_event * inverse[self.time_codes]
        for end in np.searchsorted(self._distinct_times, times, side="right"):
            has_exited: Bools = self.time_codes < end
            yield event_weights * has_exited, inverse[end] * ~has_exited
