"""Thresholds, horizons and baseline hazards, from the training outcomes of each fold.

Nothing here reads a held-out outcome, or a prediction of another fold: that fold's model was fitted to this fold's
outcomes, so a threshold tuned on its predictions would depend on them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints

TIE_TOLERANCE = 1e-6
"""A model without signal predicts the training rate, up to rounding, which must not decide a class."""
HORIZON_QUANTILE = 0.75
MAX_REFERENCE_SCORES = 256
MAX_LOG_HAZARD_RATIO = 20.0
MIN_SURVIVAL = 1e-9
MAX_NEWTON_STEPS = 200


@dataclass(frozen=True)
class TrainingFolds:
    """The `folds[repeat, sample]` of a cohort, and the outcome `y` of the cohort that trains its models."""

    folds: Ints
    y: Floats
    is_holdout: bool

    def __iter__(self) -> Iterator[tuple[int, Bools, Floats]]:
        """Yield each fold's repeat, its mask of held-out samples, and 0/1 weights that select its rows of `y`."""
        for repeat, codes in enumerate(self.folds):
            for fold in np.unique(codes):
                yield repeat, codes == fold, np.ones(len(self.y)) if self.is_holdout else (codes != fold) * 1.0

    def compute_prevalences(self) -> Floats:
        """Return the share of positive samples among the training rows of each `[repeat, sample]`."""
        prevalences = np.empty(self.folds.shape)
        for repeat, test_mask, weights in self:
            prevalences[repeat, test_mask] = np.average(self.y[:, 0], weights=weights)
        return prevalences


def exceeds_threshold(risks: Floats, thresholds: Floats | float) -> Bools:
    return np.asarray(risks > thresholds + TIE_TOLERANCE)


def choose_horizon(training_y: Floats, last_time: float) -> float | None:
    """Return the default horizon. It depends on `last_time`, the end of the evaluated follow-up, only if too late."""
    horizon = _compute_event_quartile(training_y, training_y[:, 0].max())
    return horizon if horizon is None or horizon < last_time else _compute_event_quartile(training_y, last_time)


def _compute_event_quartile(training_y: Floats, last_time: float) -> float | None:
    """Return the upper quartile of the event times before `last_time`, or None if there are none.

    It is rounded to two significant digits, if that keeps an event before it and follow-up after it.
    """
    times = training_y[(training_y[:, 1] == 1) & (training_y[:, 0] < last_time), 0]
    if not len(times):
        return None
    quartile = float(np.quantile(times, HORIZON_QUANTILE, method="higher"))
    rounded = float(f"{quartile:.2g}")
    return rounded if times.min() <= rounded < last_time else quartile


def fit_baseline_hazard(scores: Floats, survival: Floats, *, is_centred: bool) -> tuple[Floats, Floats]:
    """Return the hazard ratios of one model's log hazard ratios `scores`, and its cumulative baseline hazard.

    The baseline makes the mean predicted survival of the training rows equal their Kaplan-Meier `survival[time]`.
    Their scores are not sealed, so the held-out `scores` represent their distribution. If the model `is_centred` on
    its training rows, the mean is known to be 0, and a held-out set with higher scores gets a higher predicted risk.
    """
    origin = 0.0 if is_centred else np.median(scores)
    clipped = np.clip(scores - origin, -MAX_LOG_HAZARD_RATIO, MAX_LOG_HAZARD_RATIO)
    count = min(len(scores), MAX_REFERENCE_SCORES)
    reference = np.sort(clipped)[(2 * np.arange(count) + 1) * len(scores) // (2 * count)]
    ratios = np.exp(reference - is_centred * clipped.mean())
    target, hazard = np.log(np.maximum(survival, MIN_SURVIVAL)), np.zeros(len(survival))
    for _ in range(MAX_NEWTON_STEPS):  # The log of the mean survival is convex, so the steps never overshoot.
        terms = np.exp(-hazard[:, None] * ratios)
        mean = terms.mean(axis=1)
        residual = np.log(mean) - target
        if residual.max() < 1e-13:
            break
        hazard += residual * mean / (terms * ratios).mean(axis=1)
    return np.exp(clipped), hazard
