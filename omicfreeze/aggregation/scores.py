"""Each method's metrics, with conditional and method-level intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omicfreeze.aggregation import bootstrap
from omicfreeze.aggregation.adaptive_variance import (
    ConditionalEstimate,
    Inference,
    compute_adaptive_variance,
    infer_with_adaptive_variance,
)
from omicfreeze.aggregation.cohort import CohortRun
from omicfreeze.aggregation.metrics import Bounds, MethodScorer, PredictionVectors, average_defined, get_metric_bounds
from omicfreeze.aggregation.pairs import make_indicator_weights
from omicfreeze.aggregation.procedures import INTERVAL_PROCEDURES
from omicfreeze.aggregation.repeat_covariance import RepeatCovariance, SamplingModel
from omicfreeze.aggregation.significance import compute_t_interval
from omicfreeze.aggregation.strata import Strata
from omicfreeze.arrays import Floats
from omicfreeze.schemas.results import MetricRow, ResamplingRow

SIGN_FLIP_METRIC = "r2"
"""The primary metric whose differences are tested by sign flips. Concordances use DeLong's test."""
MAX_VARIANCE_RATIO = 4.0
"""Bounds the ratio of the method-level to the conditional variance where the latter vanishes, as at a perfect score."""


@dataclass(frozen=True)
class MetricEstimate:
    estimate: float
    draws: Floats
    interval: bootstrap.PercentileInterval
    inference: Inference
    model: SamplingModel | None = None
    """For tests of other values than zero."""

    def to_columns(self) -> dict[str, object]:
        """Return the columns that metric, contrast and scrambling rows share."""
        return {
            "estimate": self.estimate,
            "conditional_low": self.interval.low,
            "conditional_high": self.interval.high,
            "low": self.inference.low,
            "high": self.inference.high,
            "standard_error": self.interval.standard_error,
            "reason": self.interval.reason,
        }


class CohortScores:
    """The bootstrap of all scored methods of `cohort`, and their method-level inference by `procedure`."""

    def __init__(self, cohort: CohortRun, procedure: str, *, primary_only: bool = False) -> None:
        self.cohort, self.procedure = cohort, procedure
        metrics = cohort.metrics[:1] if primary_only else cohort.metrics
        stream = cohort.stream.derive_child("bootstrap")
        draw_count = cohort.design.bootstraps
        self.bootstrap = bootstrap.bootstrap_metrics(cohort.scorer, metrics, cohort.groups, stream, draw_count)

    @cached_property
    def repeat_covariance(self) -> RepeatCovariance:
        return RepeatCovariance(self.cohort.scorer, self.cohort.groups, self.cohort.all_folds)

    @cached_property
    def unadjusted_scores(self) -> Floats:
        """Each scored method's primary metric without regard to batches, or NaN if the scoring has none."""
        cohort = self.cohort
        if not cohort.all_strata.has_batches:
            return np.full(len(cohort.scored_indices), np.nan)
        strata = Strata(cohort.all_strata.folds, 0 * cohort.all_strata.batches)
        return MethodScorer(cohort.task, cohort.y, cohort.complete_predictions.values(), strata).score_primary()

    def estimate_metric(self, metric: int, a: int, b: int | None = None, p: float | None = None) -> MetricEstimate:
        """Estimate the metric at index `metric` for method index `a`, minus method `b` if given.

        `p` is the conditional p-value, which a holdout reports unchanged.
        """
        cohort, result = self.cohort, self.bootstrap
        estimate, draws = (
            values[metric, a] - (0 if b is None else values[metric, b]) for values in (result.estimates, result.draws)
        )
        interval = result.compute_interval(draws)
        if interval.standard_error is None:
            return MetricEstimate(estimate, draws, interval, Inference(p=p if cohort.is_holdout else None))
        variance = interval.standard_error**2
        lowest, highest = get_metric_bounds(cohort.task, cohort.metrics[metric])
        bounds = (lowest, highest) if b is None else (lowest - highest, highest - lowest)
        model = None
        if cohort.is_holdout:  # Its models are fixed, so its inference is conditional.
            inference = Inference(interval.low, interval.high, p)
            if metric == 0 and b is not None:
                model = self.repeat_covariance.build_fixed_model(a, b)
        elif self.procedure == INTERVAL_PROCEDURES["adaptive_variance"]:
            conditional = self._describe_conditional(metric, a, b, estimate, variance, bounds)
            inference = infer_with_adaptive_variance(conditional)
            model = SamplingModel(
                estimate, 0, compute_adaptive_variance(conditional), 0, 0, 1e-300, conditional.group_count - 1
            )
        elif metric == 0:
            model = self.repeat_covariance.build_model(a, b)
            inference = Inference(*model.compute_interval(bounds), model.compute_p(0))
        else:
            inference = self._scale_like_primary(a, estimate, variance, bounds)
        return MetricEstimate(estimate, draws, interval, inference, model)

    def _scale_like_primary(self, method: int, estimate: float, variance: float, bounds: Bounds) -> Inference:
        """Widen the conditional `variance` of a secondary metric by the ratio that the primary metric has."""
        ratio, df = MAX_VARIANCE_RATIO, float(self.cohort.groups.max())
        if not np.isnan(self.bootstrap.estimates[0, method]):
            model = self.repeat_covariance.build_model(method)
            conditional = self.repeat_covariance.compute_conditional_variance(method)
            df = model.df
            if conditional > 1e-20:
                ratio = min(model.compute_variance(model.estimate) / conditional, ratio)
        return Inference(*compute_t_interval(estimate, (ratio * variance) ** 0.5, df, bounds))

    def _describe_conditional(
        self, metric: int, a: int, b: int | None, estimate: float, variance: float, bounds: Bounds
    ) -> ConditionalEstimate:
        cohort, result = self.cohort, self.bootstrap
        by_repeat = result.by_repeat[a][metric]
        if b is not None:
            count = min(len(by_repeat), result.by_repeat[b].shape[1])
            by_repeat = by_repeat[:count] - result.by_repeat[b][metric, :count]
        intervals = () if b is None else (result.compute_interval(result.draws[metric, index]) for index in (a, b))
        return ConditionalEstimate(
            estimate=estimate,
            variance=variance,
            between_repeat_variance=bootstrap.compute_between_repeat_variance(by_repeat),
            score_variances=tuple((score.standard_error or 0) ** 2 for score in intervals),
            bounds=bounds,
            fold_count=int(cohort.folds.max()) + 1,
            group_count=int(cohort.groups.max()) + 1,
            minority_group_count=bootstrap.count_minority_groups(cohort.scorer.vectors.pairs, cohort.groups),
        )


def to_optional_float(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def score_within_folds(cohort: CohortRun) -> Floats:
    """Return each scored method's mean primary metric over folds, ignoring folds where it is undefined."""
    by_method: list[list[Floats]] = [[] for _ in cohort.scored_indices]
    for repeat, weights in enumerate(map(make_indicator_weights, cohort.all_folds)):
        if predictions := {m: p[repeat] for m, p in enumerate(cohort.complete_predictions.values()) if repeat < len(p)}:
            vectors = PredictionVectors(cohort.task, cohort.y, np.array(list(predictions.values())))
            for method, by_fold in zip(predictions, vectors.score(cohort.task.primary_metric, weights), strict=True):
                by_method[method].append(by_fold)
    return np.array([average_defined(np.concatenate(by_repeat), axis=0) for by_repeat in by_method])


def iter_metric_rows(scores: CohortScores) -> Iterator[MetricRow]:
    cohort = scores.cohort
    prevalence = cohort.task.compute_prevalence(cohort.y)
    fold_means = score_within_folds(cohort)
    for method in cohort.methods:
        for metric_index, metric in enumerate(cohort.metrics):
            row = MetricRow(cohort=cohort.name, method=method, metric=metric, prevalence=prevalence)
            if method not in cohort.scored_indices:
                status, reason = cohort.get_unscored_status(method)
                yield row.model_copy(update={"status": status, "reason": reason})
                continue
            method_index = cohort.scored_indices[method]
            if np.isnan(scores.bootstrap.estimates[metric_index, method_index]):
                reason = cohort.scorer.get_undefined_reason(metric)
                row = row.model_copy(update={"status": "non_estimable", "reason": reason})
            else:
                row = row.model_copy(update=scores.estimate_metric(metric_index, method_index).to_columns())
            columns = {"within_fold": fold_means, "unadjusted": scores.unadjusted_scores} if metric_index == 0 else {}
            yield row.model_copy(update={name: to_optional_float(each[method_index]) for name, each in columns.items()})


def build_resampling_row(scores: CohortScores) -> ResamplingRow:
    cohort, result = scores.cohort, scores.bootstrap
    return ResamplingRow(
        cohort=cohort.name,
        samples=len(cohort.groups),
        groups=cohort.groups.max() + 1,
        repeats=len(cohort.folds),
        bootstraps=result.draws.shape[2],
        redrawn=result.redraw_count,
        sign_flips=cohort.design.sign_flips if cohort.task.primary_metric == SIGN_FLIP_METRIC else 0,
        inference="conditional" if cohort.is_holdout else "method_level",
        status="non_estimable" if result.reason else "estimated",
        reason=result.reason,
    )
