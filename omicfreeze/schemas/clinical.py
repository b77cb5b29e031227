"""The row schemas of the clinical result tables, which exist if the manifest froze a `clinical` procedure.

Estimates are averaged over repeats. Intervals are 95%, clustered by group, and conditional on the predictions. Only
`clinical_metrics` has rows for a method without predictions. A regression cohort has no rows.
"""

from typing import Literal

from omicfreeze.schemas.record import Count, Record, Status
from omicfreeze.schemas.results import ResultRow


class ClinicalRow(ResultRow):
    method: str


class ClinicalMetricRow(ClinicalRow):
    """Metrics of predicted classes, of each class against the rest, and of survival at the horizon."""

    metric: str
    label: str = ""
    """The class that is scored against the rest. Empty for a metric of all classes, and for other tasks."""
    horizon: float | None = None
    """The time of a survival metric, in the outcome's units."""
    estimate: float | None = None
    conditional_low: float | None = None
    conditional_high: float | None = None
    status: Status = "estimated"
    reason: str = ""
    """Why the estimate or its interval is missing."""


class ConfusionRow(ClinicalRow):
    """The non-zero cells of a confusion matrix."""

    observed: str
    predicted: str
    samples: float
    """The mean count over repeats."""
    share: float
    """The fraction of the observed class."""


class EstimateRow(ClinicalRow):
    estimate: float
    conditional_low: float | None = None
    conditional_high: float | None = None


class DecisionCurveRow(EstimateRow):
    """The net benefit of treating the samples whose predicted risk exceeds a threshold. Treating none has 0."""

    threshold: float
    treat_all: float
    """The net benefit of treating every sample."""


class RiskGroupRow(EstimateRow):
    """Kaplan-Meier survival, by whether the predicted risk at the horizon exceeds that of the training rows."""

    risk_group: Literal["lower", "higher"]
    time: float
    at_risk: float
    """The mean number of the group's samples that are observed until `time` or later."""


class HorizonCalibrationRow(EstimateRow):
    """The Kaplan-Meier risk of an event by the horizon, in a quantile bin of the predicted risk."""

    bin: Count
    predicted: float
    """The mean predicted risk."""
    samples: float


CLINICAL_TABLES: dict[str, type[Record]] = {
    "clinical_metrics": ClinicalMetricRow,
    "confusion": ConfusionRow,
    "decision_curves": DecisionCurveRow,
    "risk_groups": RiskGroupRow,
    "horizon_calibration": HorizonCalibrationRow,
}
