"""The primary metric of the contrasted methods, and their difference, by the size of the training sets."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from omicfreeze.aggregation.cohort import CohortRun
from omicfreeze.aggregation.metrics import CONFOUNDED_REASON
from omicfreeze.aggregation.repeat_covariance import estimate_training_variance
from omicfreeze.aggregation.scores import CohortScores
from omicfreeze.arrays import Floats
from omicfreeze.errors import make_integrity_error
from omicfreeze.schemas.learning_curve import (
    TRAINING_SHARES,
    LearningCurveRow,
    list_curve_contrasts,
    list_subsampled_methods,
)
from omicfreeze.store import layout
from omicfreeze.store.sealed import SealedRun

SUPPLIED_REASON = "its predictions were made elsewhere, so it cannot be refitted"

type Case = tuple[str, float]
"""A method, and the share of the training groups."""


def _read_cases(cohort: CohortRun, run: SealedRun) -> dict[Case, pd.DataFrame]:
    """Return the sealed rows of each case of the scored methods, sorted by repeat and row."""
    cases = {}
    sealed = run.read_table("subsampled", cohort.name) if run.has_table("subsampled", cohort.name) else None
    for method in list_subsampled_methods(run.freeze.manifest, cohort.name):
        for share in TRAINING_SHARES if method in cohort.complete_predictions else ():
            rows = None if sealed is None else sealed[(sealed["method"] == method) & (sealed["share"] == share)]
            if rows is None or len(rows) != cohort.complete_predictions[method][:, :, 0].size:
                message = f"does not hold each prediction of {method} at share={share} once. Restore it from a copy."
                raise make_integrity_error("run.incomplete", message, layout.get_run_file("subsampled", cohort.name))
            cases[method, share] = rows.sort_values(["repeat", "row"])
    return cases


class LearningCurves:
    """The cases of `methods`, scored together so that all their differences are paired."""

    def __init__(self, scores: CohortScores, run: SealedRun, methods: list[str]) -> None:
        cohort = self.cohort = scores.cohort
        self.sealed = _read_cases(cohort, run)
        predictions: dict[Case, Floats] = {
            (method, 1.0): values for method, values in cohort.complete_predictions.items() if method in methods
        }
        for (method, share), rows in self.sealed.items():
            if (rows["status"] == "estimated").all():
                values = rows[list(cohort.task.prediction_columns)].to_numpy(np.float64)
                predictions[method, share] = values.reshape(predictions[method, 1.0].shape)
        self.indices = {case: index for index, case in enumerate(predictions)}
        variants = replace(cohort, complete_predictions={str(case): values for case, values in predictions.items()})
        self.scores = CohortScores(variants, scores.procedure, primary_only=True)
        self.full_sizes = run.freeze.read_partition(cohort.name, "inner").groupby(["repeat", "fold"]).size()

    def _find_problem(self, method: str, share: float) -> tuple[str, str] | None:
        """Return the status and reason of a case without a score."""
        cohort = self.cohort
        if method not in cohort.scored_indices:
            return cohort.get_unscored_status(method)
        if (method, share) in self.indices:
            is_undefined = np.isnan(self.scores.bootstrap.estimates[0, self.indices[method, share]])
            return ("non_estimable", cohort.scorer.get_undefined_reason(cohort.metrics[0])) if is_undefined else None
        if (rows := self.sealed.get((method, share))) is None:
            return "non_estimable", SUPPLIED_REASON
        first = rows[rows["status"] != "estimated"].sort_values("status", kind="stable").iloc[0]
        return first["status"], first["reason"]

    def _compute_mean_size(self, method: str, share: float) -> float:
        if share == 1:
            return float(self.full_sizes.loc[: len(self.cohort.complete_predictions[method]) - 1].mean())
        return float(self.sealed[method, share].drop_duplicates(["repeat", "fold"])["training_samples"].mean())

    def _compute_gain_change_interval(self, indices: list[int], change: float) -> tuple[float, float]:
        """Return the interval of `(a - b) - (c - d)` for the `indices` a, b, c and d."""
        covariance, signs = self.scores.repeat_covariance, np.array([1, -1, -1, 1])
        variance = float(((signs @ covariance.jackknife_terms[indices]) ** 2).sum())
        if not self.cohort.is_holdout:
            terms = [covariance.influence.fold_free_contributions[covariance.scorer.slices[i]] for i in indices]
            values = np.tensordot(signs, [each[: min(map(len, terms))] for each in terms], axes=1)
            variance += estimate_training_variance(values, covariance.folds, variance)
        model = replace(covariance.build_model(*indices[:2]), estimate=change, variance=variance, max_growth=0)
        return model.compute_interval((-np.inf, np.inf))

    def estimate_point(self, methods: tuple[str, ...], share: float) -> dict[str, object]:
        """Return the columns for the score of one of `methods`, or for the first minus the second."""
        if problems := [problem for method in methods if (problem := self._find_problem(method, share))]:
            return dict(zip(("status", "reason"), min(problems), strict=True))
        if len(methods) > 1 and self.cohort.is_confounded:
            return {"status": "non_estimable", "reason": CONFOUNDED_REASON}
        indices, full_indices = ([self.indices[method, each] for method in methods] for each in (share, 1.0))
        point, full = (
            self.scores.estimate_metric(0, each[0], each[1] if each[1:] else None) for each in (indices, full_indices)
        )
        columns = point.to_columns() | {"training_samples": self._compute_mean_size(methods[0], share)}
        if share == 1:
            return columns
        change = full.estimate - point.estimate
        low = high = None
        if len(methods) == 1:
            inference = self.scores.estimate_metric(0, full_indices[0], indices[0]).inference
            low, high = inference.low, inference.high
        elif point.inference.low is not None:
            low, high = self._compute_gain_change_interval(full_indices + indices, change)
        return columns | {"change": change, "change_low": low, "change_high": high}


def iter_learning_curve_rows(scores: CohortScores, run: SealedRun) -> Iterator[LearningCurveRow]:
    cohort = scores.cohort
    if not (pairs := [(each.a, each.b) for each in list_curve_contrasts(run.freeze.manifest, cohort.name)]):
        return
    methods = list(dict.fromkeys(method for pair in pairs for method in pair))
    curves = LearningCurves(scores, run, methods)
    for a, b in [*((method, "") for method in methods), *pairs]:
        for share in (*TRAINING_SHARES, 1.0):
            keys = {"cohort": cohort.name, "a": a, "b": b, "metric": cohort.task.primary_metric, "share": share}
            yield LearningCurveRow.model_validate(keys | curves.estimate_point((a, b) if b else (a,), share))
