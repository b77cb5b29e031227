"""Method-level inference that measures, across repeats, what each sample contributes as training data.

The estimand is a method's expected score over cohorts from one population, at the size of the training folds. Shifts
between populations are ignored. docs/statistics.md derives the terms.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from omicfreeze.aggregation.bootstrap import ROUNDING_TOLERANCE, TAIL_PROBABILITY
from omicfreeze.aggregation.influence import compute_influence
from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.arrays import Floats, Ints
from omicfreeze.tasks import Task

POWER = 0.8
BISECTION_STEPS = 60


@dataclass(frozen=True)
class SamplingModel:
    """An estimate, and its variance as a function of the true value."""

    estimate: float
    origin: float
    """The value without any effect: 0 for a difference, and chance for a score."""
    variance: float
    """At `origin`."""
    slope: float
    max_growth: float
    """The variance grows by `slope` per unit of distance from `origin`, and by this much at most."""
    resolution: float
    """The least variance per unit of distance from `estimate`, since a few samples can always fall differently."""
    df: float

    def compute_variance(self, value: float) -> float:
        growth = min(self.slope * abs(value - self.origin), self.max_growth)
        return max(self.variance + growth, self.resolution * abs(value - self.estimate))

    def compute_p(self, value: float) -> float:
        """Return the two-sided p-value of the hypothesis that the true value is `value`."""
        distance = abs(self.estimate - value)
        if distance < ROUNDING_TOLERANCE:
            return 1.0
        return float(2 * stdtr(self.df, -distance / math.sqrt(self.compute_variance(value))))

    def compute_interval(self, bounds: tuple[float, float]) -> tuple[float, float]:
        """Return the values around `estimate` that the test does not reject at 5%, within `bounds`."""
        critical = float(stdtrit(self.df, 1 - TAIL_PROBABILITY))
        reach = critical * math.sqrt(self.variance + self.max_growth) + critical**2 * self.resolution

        def is_accepted(value: float) -> bool:
            return (value - self.estimate) ** 2 <= critical**2 * self.compute_variance(value)

        def find_limit(outside: float) -> float:
            inside = self.estimate
            # The variance is least at the origin, so a rejected origin ends the interval.
            if min(inside, outside) < self.origin < max(inside, outside) and not is_accepted(self.origin):
                outside = self.origin
            for _ in range(BISECTION_STEPS):
                middle = (inside + outside) / 2
                inside, outside = (middle, outside) if is_accepted(middle) else (inside, middle)
            return inside

        return max(bounds[0], find_limit(self.estimate - reach)), min(bounds[1], find_limit(self.estimate + reach))

    def compute_size_factor(self, effect: float, family_size: int, *, is_margin: bool = False) -> float:
        """Return the multiple of the cohort at which a true `effect` is significant with `POWER` at Holm's first step.

        If `is_margin`, that size must also rule out `effect` when the true value is zero. It assumes that variances
        fall in proportion to the size, and ignores that models improve with it.
        """
        critical, quantile = stdtrit(self.df, [1 - TAIL_PROBABILITY / family_size, POWER]).tolist()
        variances = self.variance, self.variance + min(self.slope * effect, self.max_growth)
        tested, true = variances[::-1] if is_margin else variances
        tested = max(tested, self.resolution * effect)
        return float(((critical * math.sqrt(tested) + quantile * math.sqrt(true)) / effect) ** 2)


def estimate_role_covariance(deviations: Floats, folds: Ints) -> float:
    """Estimate the sum over pairs of groups of g(i, j) g(j, i), where g(i, j) is the effect on i of training on j.

    `deviations[repeat, group]` are about each group's mean over two or more repeats. A group is absent from the
    training data exactly when it shares the fold in `folds[repeat, group]`, so repeats are a randomised experiment on
    g. Products of different repeats cancel a method's own random noise.
    """
    (repeat_count, group_count), fold_count = folds.shape, int(folds.max()) + 1
    sizes = np.array([np.bincount(codes, minlength=fold_count) for codes in folds])
    shared = float((sizes * (sizes - 1)).sum() / (repeat_count * group_count * (group_count - 1)))
    if shared == 0:
        return 0.0
    # tables[r, s, k, l] sums the deviations of repeat r over the groups in fold k of r and fold l of s.
    shape = (repeat_count, fold_count, fold_count)
    cells = np.arange(repeat_count)[:, None] * fold_count**2 + folds
    tables = np.empty((repeat_count, *shape))
    for repeat, values in enumerate(deviations):
        codes = (cells + folds[repeat] * fold_count).ravel()
        tables[repeat] = np.bincount(codes, np.tile(values, repeat_count), math.prod(shape)).reshape(shape)
    transposed = tables.transpose(1, 0, 3, 2)
    one_repeat = (tables.sum(axis=3) * transposed.sum(axis=3)).sum(axis=2)
    same_group = np.array([(values * deviations).sum(axis=1) for values in deviations])
    totals = deviations.sum(axis=1)
    products = (tables * transposed).sum(axis=(2, 3)) - shared * (one_repeat + one_repeat.T)
    products += shared**2 * np.outer(totals, totals) - (1 - shared) ** 2 * same_group
    mean_product = products[~np.eye(repeat_count, dtype=np.bool_)].mean()
    return float(mean_product / (shared**2 * ((repeat_count - 1) ** 2 + 1) / repeat_count**2))


def estimate_training_variance(values: Floats, folds: Ints, conditional: float) -> float:
    """Return what the training data add to the `conditional` variance of the sum of `values[repeat, group]`.

    That is the covariance of the test and training roles, or an upper bound if that is larger. By the Cauchy-Schwarz
    inequality the covariance is at most the sum of all g², which the variation between repeats estimates. The bound
    doubles that, to allow for each group's effect on the models as a whole. `conditional` bounds it too, divided by
    the fraction of the groups that train each model.
    """
    bound = conditional * (1 + 1 / max(int(folds.max()), 1))
    if (repeat_count := len(values)) < 2:
        return bound
    deviations = values - values.mean(axis=0)
    between_repeats = folds.max() * float((deviations**2).sum()) / (repeat_count - 1)
    covariance = estimate_role_covariance(deviations, folds[:repeat_count])
    # `conditional` exceeds the covariance on average. It falls far below it when training chooses between near-ties,
    # which skews the estimate, so it counts as at least half of it.
    return float(max(covariance, min(bound, 2 * between_repeats)) + max(covariance / 2 - conditional, 0))


def build_sampling_model(
    task: Task, scores: Floats, variances: Floats, total_variance: float, shares: Floats
) -> SamplingModel:
    """Model one of `scores`, or the first minus the second, given their own conditional `variances`.

    `shares` are the groups' weights in the metric, which set the effective size and the degrees of freedom.
    """
    best, size = float(scores.max()), float(shares.sum() ** 2 / (shares**2).sum())
    df = max(float((shares**2).sum() ** 2 / (shares**4).sum()) * (1 - 1 / len(shares)), 1.0)
    unexplained = float(np.clip(1 - best, ROUNDING_TOLERANCE, 1)) if task.is_continuous else 1.0
    max_growth = float(variances.sum())
    slope = 4 * unexplained / size if task.is_continuous else max_growth / max(best - task.chance_score, 1e-3)
    estimate, origin = (best, task.chance_score) if len(scores) == 1 else (float(scores[0] - scores[1]), 0.0)
    return SamplingModel(estimate, origin, total_variance, slope, max_growth, unexplained / (2 * size), df)


class RepeatCovariance:
    """The sampling models of the primary metric of the methods of `scorer`.

    `groups` are dense codes, and `folds` is `[repeat, sample]`.
    """

    def __init__(self, scorer: MethodScorer, groups: Ints, folds: Ints) -> None:
        self.scorer, self.influence = scorer, compute_influence(scorer, groups)
        self.folds = folds[:, np.unique(groups, return_index=True)[1]]
        self.scores = scorer.score_primary()

    @cached_property
    def jackknife_terms(self) -> Floats:
        """`[method, group]`: the change of each score when a group is left out."""
        means = np.array([self.influence.contributions[repeats].mean(axis=0) for repeats in self.scorer.slices])
        return np.asarray(means / np.maximum(1 - self.influence.leverage, 0.01))

    def compute_conditional_variance(self, a: int, b: int | None = None) -> float:
        return float(((self.jackknife_terms[a] - (0 if b is None else self.jackknife_terms[b])) ** 2).sum())

    def _estimate_training_variance(self, a: int, b: int | None, conditional: float) -> float:
        terms = [self.influence.fold_free_contributions[self.scorer.slices[m]] for m in (a, b) if m is not None]
        repeat_count = min(map(len, terms))
        values = terms[0][:repeat_count] - (0 if b is None else terms[1][:repeat_count])
        return estimate_training_variance(values, self.folds, conditional)

    def build_model(self, a: int, b: int | None = None) -> SamplingModel:
        """Model the score of the method at index `a`, minus that of `b` if it is given."""
        indices, conditional = [a] if b is None else [a, b], self.compute_conditional_variance(a, b)
        variances = np.array([self.compute_conditional_variance(index) for index in indices])
        total = conditional + self._estimate_training_variance(a, b, conditional)
        task = self.scorer.vectors.task
        return build_sampling_model(task, self.scores[indices], variances, total, self.influence.leverage)

    def build_fixed_model(self, a: int, b: int) -> SamplingModel:
        """Model the difference between two fitted models, as in a holdout, where only the test samples vary."""
        model = self.build_model(a, b)
        return replace(model, variance=self.compute_conditional_variance(a, b), max_growth=0)
