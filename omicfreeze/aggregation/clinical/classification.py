"""Predicted classes, their confusion matrix and metrics, and the AUROC of each class against the rest."""

from collections.abc import Iterator, Mapping

import numpy as np

from omicfreeze.aggregation.clinical.concordance import NO_PAIRS_REASON, WeightedPairs
from omicfreeze.aggregation.clinical.decisions import iter_decision_curve
from omicfreeze.aggregation.clinical.influence import (
    Estimate,
    Statistic,
    average_estimates,
    count_groups,
    estimate_ratio,
)
from omicfreeze.aggregation.clinical.training import TrainingFolds, exceeds_threshold
from omicfreeze.aggregation.cohort import CohortRun
from omicfreeze.arrays import Bools, Floats, Ints

RATE_METRICS = ("sensitivity", "specificity", "ppv", "npv", "f1")

type MetricKey = tuple[str, str]
"""A metric and a class label."""
type TableRows = Iterator[tuple[str, Mapping[str, object]]]
"""The name of a result table, and the columns of one of its rows other than `cohort` and `method`."""


def estimate_mcc(observed: Ints, predicted: Ints, class_count: int) -> Estimate:
    """Estimate Matthews' correlation of `predicted[repeat, sample]`. It is undefined if either has one class."""
    sample_count = len(observed)
    observed_shares = np.bincount(observed, minlength=class_count) / sample_count
    observed_purity = (observed_shares**2).sum()
    values, influence = np.full(len(predicted), np.nan), np.zeros(predicted.shape)
    for repeat, codes in enumerate(predicted):
        shares, is_correct = np.bincount(codes, minlength=class_count) / sample_count, codes == observed
        purity, chance = (shares**2).sum(), (shares * observed_shares).sum()
        if scale := np.sqrt((1 - purity) * (1 - observed_purity)):
            values[repeat] = (is_correct.mean() - chance) / scale
            terms = (is_correct - observed_shares[codes] - shares[observed]) / scale
            terms += values[repeat] * (shares[codes] / (1 - purity) + observed_shares[observed] / (1 - observed_purity))
            influence[repeat] = (terms - terms.mean()) / sample_count
    return Estimate.from_repeats(values, influence)


def estimate_rates(positive: Bools, flagged: Bools, groups: Ints) -> dict[str, Statistic]:
    """Estimate `RATE_METRICS` for the mask `flagged[repeat, sample]` of samples that are predicted `positive`."""
    true_positive, true_negative = positive & flagged, ~positive & ~flagged
    fractions: dict[str, tuple[Bools, Bools | Floats, str]] = {
        "sensitivity": (true_positive, positive, "no sample is in the class"),
        "specificity": (true_negative, ~positive, "every sample is in the class"),
        "ppv": (true_positive, flagged, "no sample is predicted to be in the class"),
        "npv": (true_negative, ~flagged, "every sample is predicted to be in the class"),
        "f1": (
            true_positive,
            np.add(positive, flagged, dtype=np.float64) / 2,
            "no sample is in the class, or predicted to be",
        ),
    }
    return {
        metric: Statistic(estimate_ratio(hits, total), count_groups(groups, total > 0), undefined_reason=reason)
        for metric, (hits, total, reason) in fractions.items()
    }


class ClassEvaluator:
    """The part of the evaluation that binary and multiclass cohorts share."""

    horizon = None
    reason = ""

    def __init__(self, cohort: CohortRun) -> None:
        self.cohort, self.observed = cohort, cohort.y[:, 0].astype(np.int64)
        self.group_count = count_groups(cohort.groups, *(self.observed == code for code in np.unique(self.observed)))

    def _estimate_mcc(self, predicted: Ints) -> Statistic:
        estimate = estimate_mcc(self.observed, predicted, self.cohort.task.class_count)
        return Statistic(estimate, self.group_count, "signed_proportion", "only one class is predicted or observed")

    def _iter_confusion_rows(self, predicted: Ints) -> TableRows:
        labels = self.cohort.summary.classes
        cells = np.bincount((self.observed * len(labels) + predicted).ravel(), minlength=len(labels) ** 2)
        matrix = cells.reshape(len(labels), -1)
        for row, column in np.argwhere(matrix):
            count = matrix[row, column]
            counts = {"samples": count / len(predicted), "share": count / matrix[row].sum()}
            yield "confusion", {"observed": labels[row], "predicted": labels[column], **counts}


class BinaryEvaluator(ClassEvaluator):
    """Predict the positive class above the training prevalence, which maximises Youden's J for calibrated risks."""

    metric_keys = tuple((metric, "") for metric in ("threshold", *RATE_METRICS, "mcc"))

    def __init__(self, cohort: CohortRun, training: TrainingFolds) -> None:
        super().__init__(cohort)
        self.thresholds = training.compute_prevalences()

    def predict_classes(self, method: str) -> Ints:
        return exceeds_threshold(self._get_risks(method), self.thresholds).astype(np.int64)

    def _get_risks(self, method: str) -> Floats:
        return np.asarray(self.cohort.scored_predictions[self.cohort.scored_indices[method], :, :, 0])

    def evaluate_method(self, method: str) -> tuple[dict[MetricKey, Statistic], TableRows]:
        predicted = self.predict_classes(method)
        statistics = estimate_rates(self.observed == 1, predicted == 1, self.cohort.groups)
        statistics["threshold"] = Statistic(Estimate.from_mean(self.thresholds.mean(axis=0)), 0, None)
        statistics["mcc"] = self._estimate_mcc(predicted)
        return {(metric, ""): value for metric, value in statistics.items()}, self._iter_rows(method, predicted)

    def _iter_rows(self, method: str, predicted: Ints) -> TableRows:
        yield from self._iter_confusion_rows(predicted)
        cases = self.cohort.y[:, 0]
        for columns in iter_decision_curve(self._get_risks(method), cases, 1 - cases, self.cohort.groups):
            yield "decision_curves", columns


class MulticlassEvaluator(ClassEvaluator):
    """Predict the most probable class, as balanced accuracy does, and score each class against the rest."""

    def __init__(self, cohort: CohortRun) -> None:
        super().__init__(cohort)
        labels = cohort.summary.classes
        by_class = ((metric, label) for label in labels for metric in ("auroc", *RATE_METRICS))
        self.metric_keys = (("f1", ""), ("mcc", ""), *by_class)
        masks, strata = [self.observed == code for code in range(len(labels))], cohort.all_strata.codes
        self._pairs_by_repeat_count = {
            count: [WeightedPairs(mask * 1, mask * 1.0, ~mask * 1.0, strata[:count]) for mask in masks]
            for count in set(map(len, cohort.complete_predictions.values()))
        }

    def evaluate_method(self, method: str) -> tuple[dict[MetricKey, Statistic], TableRows]:
        cohort, labels = self.cohort, self.cohort.summary.classes
        probabilities = cohort.complete_predictions[method]
        predicted, pair_sets = probabilities.argmax(axis=2), self._pairs_by_repeat_count[len(probabilities)]
        statistics = {("mcc", ""): self._estimate_mcc(predicted)}
        for code, (label, pairs) in enumerate(zip(labels, pair_sets, strict=True)):
            positive = self.observed == code
            rates = estimate_rates(positive, predicted == code, cohort.groups)
            statistics |= {(metric, label): value for metric, value in rates.items()}
            auroc = pairs.estimate_concordance(probabilities[:, :, code])
            group_count = count_groups(cohort.groups, positive, ~positive)
            statistics["auroc", label] = Statistic(auroc, group_count, undefined_reason=NO_PAIRS_REASON)
        macro_f1 = average_estimates([statistics["f1", label].estimate for label in labels])
        statistics["f1", ""] = Statistic(macro_f1, self.group_count)
        return statistics, self._iter_confusion_rows(predicted)
