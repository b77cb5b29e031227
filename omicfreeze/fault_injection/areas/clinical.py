"""Edits to the clinical result tables, after which every digest is rewritten to match."""

import pandas as pd

from omicfreeze.errors import Finding
from omicfreeze.fault_injection.catalogue import fault
from omicfreeze.fault_injection.context import FaultContext
from omicfreeze.fault_injection.findings import verify_study
from omicfreeze.store.layout import get_result_table_file

METRICS, CONFUSION, DECISIONS, RISK_GROUPS, CALIBRATION = map(
    get_result_table_file, ("clinical_metrics", "confusion", "decision_curves", "risk_groups", "horizon_calibration")
)


@fault("threshold-chosen-afterwards", "results.mismatch", METRICS)
def forge_threshold(context: FaultContext) -> list[Finding]:
    """A lower threshold and a higher sensitivity replace those that the training rows give."""

    def lower_threshold(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(
            estimate=rows["estimate"] + rows["metric"].map({"threshold": -0.1, "sensitivity": 0.01}).fillna(0)
        )

    return verify_study(context.create_forged_study(METRICS, lower_threshold))


@fault("forged-confusion-matrix", "results.mismatch", CONFUSION)
def forge_confusion_matrix(context: FaultContext) -> list[Finding]:
    """Each diagonal cell of the confusion matrices gains half a sample."""
    return verify_study(
        context.create_forged_study(
            CONFUSION, lambda rows: rows.assign(samples=rows["samples"] + (rows["observed"] == rows["predicted"]) / 2)
        )
    )


@fault("dropped-harmful-thresholds", "results.row_missing", DECISIONS)
def drop_harmful_thresholds(context: FaultContext) -> list[Finding]:
    """The decision curves lose the thresholds at which a model has no net benefit."""
    return verify_study(context.create_forged_study(DECISIONS, lambda rows: rows[rows["estimate"] > 0]))


@fault("forged-horizon", "results.mismatch", METRICS, fixture="survival")
def forge_horizon(context: FaultContext) -> list[Finding]:
    """The survival metrics claim a longer horizon than the one at which they were computed."""
    return verify_study(context.create_forged_study(METRICS, lambda rows: rows.assign(horizon=1.5 * rows["horizon"])))


@fault("forged-risk-groups", "results.mismatch", RISK_GROUPS, fixture="survival")
def forge_risk_groups(context: FaultContext) -> list[Finding]:
    """The Kaplan-Meier curve of the higher risk group is lowered by a tenth."""
    return verify_study(
        context.create_forged_study(
            RISK_GROUPS,
            lambda rows: rows.assign(estimate=rows["estimate"] * (1 - (rows["risk_group"] == "higher") / 10)),
        )
    )


@fault("forged-calibration", "results.mismatch", CALIBRATION, fixture="survival")
def forge_calibration(context: FaultContext) -> list[Finding]:
    """The observed risks at the horizon are replaced with the predicted ones."""
    return verify_study(context.create_forged_study(CALIBRATION, lambda rows: rows.assign(estimate=rows["predicted"])))
