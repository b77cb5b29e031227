"""Build the rows of the clinical result tables for one cohort."""

import math

import numpy as np

from omicfreeze.aggregation.clinical.classification import BinaryEvaluator, MulticlassEvaluator, TableRows
from omicfreeze.aggregation.clinical.survival import SurvivalEvaluator
from omicfreeze.aggregation.clinical.training import TrainingFolds
from omicfreeze.aggregation.cohort import CohortRun
from omicfreeze.schemas.clinical import CLINICAL_TABLES
from omicfreeze.schemas.record import Record
from omicfreeze.store.sealed import Freeze

CENTRED_KINDS = (
    "best_layer",
    "best_layer_alone",
    "blend",
    "intercept_only",
    "joint_linear",
    "early_linear",
    "factor_linear",
    "forest",
    "late_fusion",
    "multi_ridge",
    "single_linear",
)
"""The built-in methods whose log hazard ratios have mean 0 in their training rows. Other scores have any offset."""
NO_INTERVAL_REASON = "no interval: fewer than two groups inform the estimate, or it has no variance"

type Evaluator = BinaryEvaluator | MulticlassEvaluator | SurvivalEvaluator


def create_evaluator(freeze: Freeze, cohort: CohortRun) -> Evaluator | None:
    """Return the evaluator of the task of `cohort`, or None if it has neither classes nor events."""
    task, spec = cohort.task, cohort.spec
    if task.is_one_vs_rest:
        return MulticlassEvaluator(cohort)
    if not (task.class_count or task.is_censored):
        return None
    samples = freeze.read_samples(spec.trained_on) if spec.trained_on else cohort.samples
    training = TrainingFolds(cohort.folds, samples[list(task.outcome_columns)].to_numpy(np.float64), cohort.is_holdout)
    if not task.is_censored:
        return BinaryEvaluator(cohort, training)
    centred = [method.name for method in freeze.manifest.cohorts[cohort.name].methods if method.kind in CENTRED_KINDS]
    origin = freeze.manifest.protocol.cohorts[spec.like or spec.trained_on or cohort.name]
    return SurvivalEvaluator(cohort, training, spec.horizon or origin.horizon, centred)


def compute_clinical_rows(freeze: Freeze, cohort: CohortRun) -> dict[str, list[Record]]:
    """Return the rows of `cohort` in each of `CLINICAL_TABLES`."""
    rows: dict[str, list[Record]] = {name: [] for name in CLINICAL_TABLES}
    if evaluator := create_evaluator(freeze, cohort):
        for method in cohort.methods:
            for name, columns in _iter_method_rows(evaluator, method):
                rows[name].append(
                    CLINICAL_TABLES[name].model_validate({"cohort": cohort.name, "method": method, **columns})
                )
    return rows


def _iter_method_rows(evaluator: Evaluator, method: str) -> TableRows:
    cohort = evaluator.cohort
    keys = {key: {"metric": key[0], "label": key[1], "horizon": evaluator.horizon} for key in evaluator.metric_keys}
    is_scored = method in cohort.scored_indices
    if evaluator.reason or not is_scored:
        status, reason = ("non_estimable", evaluator.reason) if is_scored else cohort.get_unscored_status(method)
        yield from (("clinical_metrics", {**key, "status": status, "reason": reason}) for key in keys.values())
        return
    statistics, curve_rows = evaluator.evaluate_method(method)
    for key, key_columns in keys.items():
        statistic = statistics[key]
        if math.isnan(statistic.estimate.value):
            yield "clinical_metrics", {**key_columns, "status": "non_estimable", "reason": statistic.undefined_reason}
        else:
            columns = statistic.to_columns(cohort.groups)
            reason = NO_INTERVAL_REASON if statistic.scale and "conditional_low" not in columns else ""
            yield "clinical_metrics", {**key_columns, **columns, "reason": reason}
    yield from curve_rows
