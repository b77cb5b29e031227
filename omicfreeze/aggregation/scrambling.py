"""The loss in the primary metric when a fraction of a layer is scrambled, paired with the intact predictions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from omicfreeze.aggregation.scores import CohortScores
from omicfreeze.arrays import Floats
from omicfreeze.errors import make_integrity_error
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.results import ScramblingRow
from omicfreeze.store import layout
from omicfreeze.store.sealed import SealedRun

NO_MODEL_REASON = "the predictions were made elsewhere, so there is no model to ask again"
UNCHANGED_REASON = "scrambling changed no prediction"
RELATIVE_TOLERANCE = 1e-9
"""Relative to the largest absolute prediction."""


def iter_scrambling_rows(scores: CohortScores, run: SealedRun) -> Iterator[ScramblingRow]:
    cohort = scores.cohort
    has_table = run.has_table("scrambled", cohort.name)
    sealed = run.read_table("scrambled", cohort.name) if has_table else pd.DataFrame({"method": []})
    for method in run.freeze.manifest.cohorts[cohort.name].methods:
        if not (cases := list(product(method.layers, method.scrambled))):
            continue
        if method.kind == "predictions":
            results = [_build_status_columns("non_estimable", NO_MODEL_REASON)] * len(cases)
        elif method.name not in cohort.scored_indices:
            results = [_build_status_columns(*cohort.get_unscored_status(method.name))] * len(cases)
        else:
            results = list(_iter_loss_columns(scores, method, sealed[sealed["method"] == method.name]))
        for (layer, share), columns in zip(cases, results, strict=True):
            names = {"cohort": cohort.name, "method": method.name, "layer": layer, "metric": cohort.task.primary_metric}
            yield ScramblingRow.model_validate({**names, "share": share, **columns})


def _build_status_columns(status: str, reason: str) -> dict[str, object]:
    return {"status": status, "reason": reason}


def _iter_loss_columns(scores: CohortScores, method: MethodSpec, sealed: pd.DataFrame) -> Iterator[dict[str, object]]:
    cohort, intact = scores.cohort, scores.cohort.complete_predictions[method.name]
    if len(sealed) != len(method.layers) * len(method.scrambled) * intact[:, :, 0].size:
        message = f"does not hold each scrambled prediction of {method.name} once. Restore it from a copy."
        raise make_integrity_error("run.incomplete", message, layout.get_run_file("scrambled", cohort.name))
    sealed = sealed.sort_values(["layer", "share", "repeat", "row"])
    cases = [case for _, case in sealed.groupby(["layer", "share"])]
    scrambled = sealed[list(cohort.task.prediction_columns)].to_numpy(np.float64).reshape(-1, *intact.shape)
    stacked: Floats = np.concatenate([intact[None], np.where(np.isnan(scrambled), intact, scrambled)])
    variants = replace(cohort, complete_predictions={str(index): values for index, values in enumerate(stacked)})
    variant_scores = CohortScores(variants, scores.procedure, primary_only=True)
    estimates = variant_scores.bootstrap.estimates[0]
    for index, case in enumerate(cases, 1):
        if len(incomplete := case[case["status"] != "estimated"].sort_values("status", kind="stable")):
            yield _build_status_columns(incomplete["status"].iloc[0], incomplete["reason"].iloc[0])
        elif np.isnan(estimates[[0, index]]).any():
            yield _build_status_columns("non_estimable", cohort.scorer.get_undefined_reason(cohort.task.primary_metric))
        else:
            # A rounding error could break a tie between two samples, which must not count as a loss.
            has_changed = np.abs(stacked[index] - intact).max() > RELATIVE_TOLERANCE * np.abs(intact).max()
            variant = index if has_changed else 0
            loss = variant_scores.estimate_metric(0, 0, variant).to_columns()
            loss |= {} if has_changed else {"reason": UNCHANGED_REASON}
            exact_interval = {} if case["share"].iloc[0] or has_changed else {"low": 0.0, "high": 0.0}
            yield {"intact": estimates[0], "scrambled": estimates[variant], **loss, **exact_interval}
