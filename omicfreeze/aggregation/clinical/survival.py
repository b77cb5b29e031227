"""Survival at a horizon: Uno's C, time-dependent AUC, Brier scores, calibration and risk groups."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from omicfreeze.aggregation.clinical.classification import MetricKey, TableRows
from omicfreeze.aggregation.clinical.concordance import NO_PAIRS_REASON, WeightedPairs
from omicfreeze.aggregation.clinical.decisions import iter_decision_curve
from omicfreeze.aggregation.clinical.influence import Estimate, Statistic, count_groups
from omicfreeze.aggregation.clinical.kaplan_meier import FollowUp
from omicfreeze.aggregation.clinical.training import (
    TrainingFolds,
    choose_horizon,
    exceeds_threshold,
    fit_baseline_hazard,
)
from omicfreeze.aggregation.cohort import CohortRun
from omicfreeze.aggregation.curves import bin_predictions
from omicfreeze.arrays import Bools, Floats

SURVIVAL_METRICS = (
    *("uno_c", "time_dependent_auc", "brier", "integrated_brier", "integrated_brier_skill"),
    *("observed_expected", "risk_difference", "threshold"),
)
BRIER_STEP_COUNT = 20
CURVE_STEP_COUNT = 40
CURVE_END_QUANTILE = 0.9
RISK_DECIMALS = 10
"""Risks are rounded before they are binned, so that the last bits of `exp` cannot break a tie."""


class SurvivalEvaluator:
    """Evaluate a censored `cohort` at `horizon`, or at the default one. With a `reason`, nothing is estimable.

    The scores of `centred_methods` have mean 0 in their training rows.
    """

    metric_keys = tuple((metric, "") for metric in SURVIVAL_METRICS)

    def __init__(
        self, cohort: CohortRun, training: TrainingFolds, horizon: float | None, centred_methods: Collection[str]
    ) -> None:
        self.cohort, self.follow_up, self.centred_methods = cohort, FollowUp(cohort.y), centred_methods
        last_time = float(min(cohort.y[:, 0].max(), training.y[:, 0].max()))
        self.horizon = choose_horizon(training.y, last_time) if horizon is None else horizon
        self.times = np.linspace(0, self.horizon or 0, BRIER_STEP_COUNT + 1)
        self.cases, self.controls = next(self.follow_up.iter_censoring_weights(self.times[-1:]))
        self.reason = ""
        if self.horizon is None:
            self.reason = "no training event precedes the end of follow-up"
        elif self.horizon >= last_time:
            self.reason = f"horizon={self.horizon:g} is not before the end of follow-up; check its units"
        elif not self.cases.any():
            self.reason = f"no event occurs by horizon={self.horizon:g}; check its units"
        self.group_count = count_groups(cohort.groups, self.cases > 0, self.controls > 0)
        training_follow_up = FollowUp(training.y)
        self._folds = [
            (repeat, np.flatnonzero(test_mask), training_follow_up.compute_survival(weights, self.times))
            for repeat, test_mask, weights in training
        ]

    @cached_property
    def _pair_sets(self) -> dict[str, WeightedPairs]:
        codes, strata = self.follow_up.time_codes, self.cohort.strata
        level = 2 * (codes.max() - codes) + self.follow_up.is_event
        return {
            "uno_c": WeightedPairs(level, self.cases**2, np.ones(len(level)), strata),
            "time_dependent_auc": WeightedPairs((self.cases > 0) * 1, self.cases, self.controls, strata),
        }

    @cached_property
    def null_risks(self) -> Floats:
        """The Kaplan-Meier risks `[time, repeat, sample]` of each sample's training rows."""
        risks = np.empty((len(self.times), *self.cohort.folds.shape))
        for repeat, rows, survival in self._folds:
            risks[:, repeat, rows] = 1 - survival[:, None]
        return risks

    @cached_property
    def _null_loss(self) -> Estimate:
        return Estimate.from_mean(self._compute_brier_losses(self.null_risks)[1])

    def _get_scores(self, method: str) -> Floats:
        return np.asarray(self.cohort.scored_predictions[self.cohort.scored_indices[method], :, :, 0])

    def predict_risks(self, method: str) -> Floats:
        """Return the probabilities `[time, repeat, sample]` of an event by each of `times`."""
        scores, is_centred = self._get_scores(method), method in self.centred_methods
        risks = np.empty((len(self.times), *scores.shape))
        for repeat, rows, survival in self._folds:
            ratios, hazard = fit_baseline_hazard(scores[repeat, rows], survival, is_centred=is_centred)
            risks[:, repeat, rows] = -np.expm1(-hazard[:, None] * ratios)
        return risks

    @cached_property
    def _censoring_weights(self) -> list[tuple[Floats, Floats]]:
        return list(self.follow_up.iter_censoring_weights(self.times))

    def _compute_brier_losses(self, risks: Floats) -> tuple[Floats, Floats]:
        """Return each sample's weighted squared error at the horizon, and its trapezoidal mean up to the horizon."""
        losses = [
            (cases * (1 - risk) ** 2 + controls * risk**2).mean(axis=0)
            for risk, (cases, controls) in zip(risks, self._censoring_weights, strict=True)
        ]
        return losses[-1], np.asarray(np.trapezoid(losses, dx=1 / BRIER_STEP_COUNT, axis=0))

    def _estimate_risk(self, mask: Bools) -> Estimate:
        """Estimate the Kaplan-Meier risk at the horizon of the samples in `mask[repeat, sample]`, pooling repeats."""
        survival = next(self.follow_up.iter_survival_estimates(mask.mean(axis=0), self.times[-1:]))
        return Estimate(1 - survival.value if mask.any() else np.nan, -survival.influence)

    def evaluate_method(self, method: str) -> tuple[dict[MetricKey, Statistic], TableRows]:
        risks, scores, count = self.predict_risks(method), self._get_scores(method), self.group_count
        statistics = {
            metric: Statistic(pairs.estimate_concordance(scores), count, undefined_reason=NO_PAIRS_REASON)
            for metric, pairs in self._pair_sets.items()
        }
        brier, integrated = map(Estimate.from_mean, self._compute_brier_losses(risks))
        ratio = _divide_estimates(integrated, self._null_loss)
        is_higher = exceeds_threshold(risks[-1], self.null_risks[-1])
        observed, higher, lower = map(self._estimate_risk, (np.ones_like(is_higher), is_higher, ~is_higher))
        difference = Estimate(higher.value - lower.value, higher.influence - lower.influence)
        difference_count = min(count, count_groups(self.cohort.groups, is_higher, ~is_higher))
        observed_expected = _divide_estimates(observed, Estimate.from_mean(risks[-1].mean(axis=0)))
        statistics |= {
            "brier": Statistic(brier, count),
            "integrated_brier": Statistic(integrated, count),
            "integrated_brier_skill": Statistic(Estimate(1 - ratio.value, -ratio.influence), count, "linear"),
            "observed_expected": Statistic(observed_expected, count, "log", "every predicted risk is 0"),
            "risk_difference": Statistic(difference, difference_count, "signed_proportion", "a risk group is empty"),
            "threshold": Statistic(Estimate.from_mean(self.null_risks[-1].mean(axis=0)), 0, None),
        }
        return {(metric, ""): value for metric, value in statistics.items()}, self._iter_rows(risks[-1], is_higher)

    def _iter_rows(self, risks: Floats, is_higher: Bools) -> TableRows:
        groups = self.cohort.groups
        for columns in iter_decision_curve(risks, self.cases, self.controls, groups):
            yield "decision_curves", columns
        for index, mask in enumerate(bin_predictions(risks.round(RISK_DECIMALS))):
            columns = Statistic(self._estimate_risk(mask), count_groups(groups, mask)).to_columns(groups)
            sizes = {"bin": index, "predicted": risks[mask].mean(), "samples": mask.sum() / len(mask)}
            yield "horizon_calibration", {**columns, **sizes}
        yield from self._iter_risk_group_rows("lower", ~is_higher)
        yield from self._iter_risk_group_rows("higher", is_higher)

    def _iter_risk_group_rows(self, name: str, mask: Bools) -> TableRows:
        """Yield a Kaplan-Meier curve at evenly spaced times, until the group's follow-up ends."""
        groups, weights, time = self.cohort.groups, mask.mean(axis=0), self.follow_up.time
        times = np.linspace(0, max(self.times[-1], np.quantile(time, CURVE_END_QUANTILE)), CURVE_STEP_COUNT + 1)
        group_count = count_groups(groups, mask)
        for point, estimate in zip(times, self.follow_up.iter_survival_estimates(weights, times), strict=True):
            if at_risk := (weights * (time >= point)).sum():
                columns = Statistic(estimate, group_count).to_columns(groups)
                yield "risk_groups", {"risk_group": name, "time": point, "at_risk": at_risk, **columns}


def _divide_estimates(numerator: Estimate, denominator: Estimate) -> Estimate:
    if not denominator.value:
        return Estimate(np.nan, denominator.influence)
    ratio = numerator.value / denominator.value
    return Estimate(ratio, (numerator.influence - ratio * denominator.influence) / denominator.value)
