"""The paired cluster bootstrap of groups. All methods, repeats and metrics share each draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from omicfreeze.aggregation.kernels import Weights, count_draws
from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.aggregation.pairs import ComparablePairs, make_unit_weights, to_dense_codes
from omicfreeze.arrays import Floats, Ints
from omicfreeze.streams import RandomStream

DRAWS_PER_BLOCK = 64
"""Bounds memory. Random streams are named by block, so changing it changes results."""
MAX_DRAW_ATTEMPTS = 100
MAX_STORED_REPEATS = 5
"""Bounds memory, and suffices to estimate the between-repeat variance."""
TAIL_PROBABILITY = 0.025
ROUNDING_TOLERANCE = 1e-12
"""Smaller differences are rounding errors, which must not decide a verdict."""


@dataclass(frozen=True)
class PercentileInterval:
    """A 95% percentile interval and a standard error, or the `reason` that they are missing or degenerate."""

    low: float | None = None
    high: float | None = None
    standard_error: float | None = None
    reason: str = ""


@dataclass(frozen=True)
class BootstrapResult:
    """`estimates[metric, method]` and `draws[metric, method, draw]`, or the `reason` that there are no draws."""

    estimates: Floats
    draws: Floats
    by_repeat: list[Floats]
    """For each method, `[metric, repeat, draw]` of the first `MAX_STORED_REPEATS` repeats, before averaging."""
    redraw_count: int = 0
    reason: str = ""

    def compute_interval(self, draws: Floats) -> PercentileInterval:
        """Summarise the `draws` of one quantity. NaN draws are ignored unless they could fill a whole tail."""
        if self.reason:
            return PercentileInterval(reason=f"no interval: {self.reason}")
        defined = draws[~np.isnan(draws)]
        undefined_count = len(draws) - len(defined)
        reason = f"undefined in {undefined_count} of {len(draws)} draws" if undefined_count else ""
        if undefined_count > TAIL_PROBABILITY * len(draws):
            return PercentileInterval(reason=f"no interval: {reason}")
        with np.errstate(all="ignore"):
            error = float(defined.std(ddof=1))
        if not np.isfinite(error):
            return PercentileInterval(reason="no interval: the values are too large")
        low, high = np.quantile(defined, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist()
        if error <= ROUNDING_TOLERANCE * np.abs(defined).max():
            error, reason = 0.0, "every draw gives the same value, so the interval understates the doubt"
        return PercentileInterval(low, high, error, reason)


def iter_blocks(stream: RandomStream, draw_count: int) -> Iterator[tuple[RandomStream, int]]:
    """Split `draw_count` draws into blocks, and yield the child stream and the size of each."""
    for block, start in enumerate(range(0, draw_count, DRAWS_PER_BLOCK)):
        yield stream.derive_child(block), min(DRAWS_PER_BLOCK, draw_count - start)


def draw_groups(stream: RandomStream, groups: Ints, draw_count: int) -> Weights:
    """Resample `groups` with replacement, and return the multiplicities `[sample, draw]`."""
    group_count = int(groups.max()) + 1
    return count_draws(stream.draw_integers(group_count, (draw_count, group_count)))[groups]


def draw_block(
    stream: RandomStream, groups: Ints, pair_sets: Sequence[ComparablePairs], draw_count: int
) -> tuple[Weights | None, int]:
    """Return draws that have a pair in each of `pair_sets` (None if attempts run out), and the redraw count."""
    weights = candidates = draw_groups(stream.derive_child(0), groups, draw_count)
    pending, redraw_count = np.arange(draw_count), 0
    for attempt in range(MAX_DRAW_ATTEMPTS):
        pending = pending[np.any([pairs.count_comparable(candidates)[0] == 0 for pairs in pair_sets], axis=0)]
        redraw_count += len(pending)
        if not len(pending):
            return weights, redraw_count
        weights[:, pending] = candidates = draw_groups(stream.derive_child(attempt + 1), groups, len(pending))
    return None, redraw_count


def count_minority_groups(pair_sets: Sequence[ComparablePairs], groups: Ints) -> int:
    """Count the groups in the rarest class, or on the smaller side of the comparable pairs."""
    return min((pairs.count_minority_groups(groups) for pairs in pair_sets), default=0)


def bootstrap_metrics(
    scorer: MethodScorer, metrics: Sequence[str], groups: Ints, stream: RandomStream, draw_count: int
) -> BootstrapResult:
    """Estimate the sampling distribution of `metrics`, conditional on the predictions in `scorer`.

    It resamples `groups` (one code per sample), and ignores that other training data would give other predictions.
    """
    groups, pair_sets = to_dense_codes(groups), scorer.vectors.pairs
    estimates = scorer.score(metrics, make_unit_weights(len(groups)))[:, :, 0]
    no_draws = np.empty((*estimates.shape, 0)), [np.empty((len(metrics), 0, 0))] * len(scorer.slices)
    if count_minority_groups(pair_sets, groups) < 2:
        reason = "fewer than two groups hold some class, or one side of the outcome"
        return BootstrapResult(estimates, *no_draws, 0, reason)
    means, by_repeat, redraw_count = [], [], 0
    for block_stream, block_size in iter_blocks(stream, draw_count):
        weights, block_redraws = draw_block(block_stream, groups, pair_sets, block_size)
        redraw_count += block_redraws
        if weights is None:
            reason = f"a draw still lacked a class after {MAX_DRAW_ATTEMPTS} attempts"
            return BootstrapResult(estimates, *no_draws, redraw_count, reason)
        scores = np.array([scorer.vectors.score(metric, weights) for metric in metrics])
        means.append([scorer.average_repeats(by_vector) for by_vector in scores])
        by_repeat.append([scores[:, repeats][:, :MAX_STORED_REPEATS].copy() for repeats in scorer.slices])
    by_method = [np.concatenate(blocks, axis=2) for blocks in zip(*by_repeat, strict=True)]
    return BootstrapResult(estimates, np.concatenate(means, axis=2), by_method, redraw_count)


def compute_between_repeat_variance(by_repeat: Floats) -> float | None:
    """Estimate the component of one repeat's bootstrap variance that other repeats do not share.

    Repeats predict the same samples from different training sets, so it measures the effect of the training data.
    `by_repeat` is `[repeat, draw]`. Draws with a NaN are ignored, and a single repeat gives None.
    """
    if len(by_repeat) < 2:
        return None
    defined = by_repeat.compress(~np.isnan(by_repeat).any(axis=0), axis=1)  # Unlike a mask, keeps C order.
    return float((defined - defined.mean(axis=0)).var(axis=1, ddof=1).sum() / (len(defined) - 1))
