"""Power analysis: the smallest detectable difference between methods, from outcomes and groups alone."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.optimize import brentq

from omicfreeze.aggregation.bootstrap import count_minority_groups
from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.aggregation.pairs import list_pair_sets
from omicfreeze.aggregation.repeat_covariance import RepeatCovariance, SamplingModel
from omicfreeze.aggregation.strata import Strata
from omicfreeze.arrays import Floats, Ints
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task

REFERENCE_SCORES = {"auroc": (0.6, 0.75, 0.9), "c_index": (0.6, 0.7, 0.8), "r2": (0.1, 0.4, 0.7)}
SIMILAR_CORRELATION, DIFFERENT_CORRELATION = 0.93, 0.6
"""Correlations of two methods' errors, typical of a fusion and its best layer, and of two model families."""
WITHIN_GROUP_CORRELATION = 0.7
"""The correlation of one method's errors within a group."""
METHOD_PAIR_COUNT = 8
SIGNAL_FRACTIONS = np.linspace(0, 0.99, 34)


@dataclass(frozen=True)
class DetectableDifference:
    """Detectable differences from a method with `score`, or None if there are too few groups for an interval."""

    cohort: str
    metric: str
    score: float
    similar: float | None
    different: float | None


@dataclass(frozen=True)
class PowerSimulation:
    """A cohort with simulated methods, whose predictions are the outcome `y` plus noise."""

    name: str
    task: Task
    y: Floats
    groups: Ints
    batches: Ints
    fold_count: int
    holdout: bool

    def iter_detectable_differences(self, family_size: int) -> Iterator[DetectableDifference]:
        """Yield the differences detectable with `POWER` at the first Holm step in a family of `family_size`."""
        metric = self.task.primary_metric
        noise, correlations = self._draw_noise("common"), (SIMILAR_CORRELATION, DIFFERENT_CORRELATION)
        predictions = np.array([self._simulate_predictions(fraction, noise) for fraction in SIGNAL_FRACTIONS])
        scores = MethodScorer(self.task, self.y, predictions).score_primary()
        for score in REFERENCE_SCORES[metric]:
            fraction = float(np.interp(score, np.nan_to_num(scores), SIGNAL_FRACTIONS))
            models = (self._simulate_model(fraction, correlation) for correlation in correlations)
            differences = (find_detectable_difference(model, family_size) if model else None for model in models)
            yield DetectableDifference(self.name, metric, score, *differences)

    def _draw_noise(self, name: str) -> Floats:
        """Return standard normal noise `[pair, sample, column]`, correlated within groups."""
        shape = (METHOD_PAIR_COUNT, len(self.y), self.task.output_count)
        by_group, by_sample = (RandomStream("power", name, part).draw_normal(shape) for part in ("group", "sample"))
        rho = WITHIN_GROUP_CORRELATION
        return np.asarray(rho**0.5 * by_group[:, self.groups] + (1 - rho) ** 0.5 * by_sample)

    def _simulate_predictions(self, fraction: float, noise: Floats) -> Floats:
        """Return least-squares calibrated predictions, `fraction` of whose variance the outcome explains."""
        signal = self.y if self.task.is_continuous else np.zeros(noise.shape[1:])
        for pairs in () if self.task.is_continuous else list_pair_sets(self.task, self.y):
            signal[:, pairs.column] = pairs.sample_scores
        centre, scale = signal.mean(axis=0), signal.std(axis=0)
        return np.asarray(centre + fraction * (signal - centre) + (fraction * (1 - fraction)) ** 0.5 * scale * noise)

    def _simulate_model(self, fraction: float, correlation: float) -> SamplingModel | None:
        """Return the sampling model of a difference between two equal methods, averaged over simulated pairs."""
        common = correlation**0.5 * self._draw_noise("common")
        noises = (common + (1 - correlation) ** 0.5 * self._draw_noise(name) for name in "ab")
        predictions = np.concatenate([self._simulate_predictions(fraction, noise) for noise in noises])
        strata = Strata.from_codes(np.zeros((1, len(self.y)), np.int64), self.batches)
        scorer = MethodScorer(self.task, self.y, predictions[:, None], strata)
        if count_minority_groups(scorer.vectors.pairs, self.groups) < 2 or np.isnan(scorer.score_primary()).any():
            return None
        rule = RepeatCovariance(scorer, self.groups, self.groups[None] % self.fold_count)
        build_model = rule.build_fixed_model if self.holdout else rule.build_model
        models = [astuple(build_model(a, a + METHOD_PAIR_COUNT)) for a in range(METHOD_PAIR_COUNT)]
        return replace(SamplingModel(*np.mean(models, axis=0).tolist()), estimate=0.0)


def find_detectable_difference(model: SamplingModel, family_size: int) -> float:
    """Return the true difference that a cohort with the sampling `model` is just large enough to detect."""
    return float(brentq(lambda effect: model.compute_size_factor(effect, family_size) - 1, 1e-12, 1e9))
