"""The row schemas of the tables in `results/`. An undefined value is an empty cell.

Each of `RESULT_TABLES` is always written, possibly without rows. Unless stated otherwise, a table describes the
real outcome. Intervals are 95%. *Conditional* ones treat the predictions as fixed, and *method-level* ones also allow
for the training data. The primary metric is `auroc`, `r2` or `c_index`, and higher is better.
"""

from typing import Literal

from pydantic import ConfigDict

from omicfreeze.schemas.manifest import Purpose
from omicfreeze.schemas.record import Count, Record, Status


class ResultRow(Record):
    model_config = ConfigDict(use_attribute_docstrings=True)

    cohort: str


class MetricRow(ResultRow):
    """Each metric of each method, computed in each repeat as `design.scoring` says, and averaged over repeats."""

    method: str
    metric: str
    estimate: float | None = None
    conditional_low: float | None = None
    conditional_high: float | None = None
    low: float | None = None
    high: float | None = None
    """`low` and `high` are method-level, except in a holdout, where they repeat the conditional interval."""
    status: Status = "estimated"
    reason: str = ""
    """Why the estimate or its interval is missing."""
    standard_error: float | None = None
    """The bootstrap standard error, which is conditional."""
    within_fold: float | None = None
    """The unweighted mean of the folds' own values, without regard to batches. For the primary metric only."""
    prevalence: float | None = None
    """The share of positive samples (binary), which is the AUPRC of chance, or of events (survival)."""
    unadjusted: float | None = None
    """If `estimate` is within batches, the primary metric without regard to them."""


class ContrastRow(ResultRow):
    """Method `a` minus method `b` in the primary metric, in the manifest's order."""

    a: str
    b: str
    metric: str
    primary: bool
    estimate: float | None = None
    conditional_low: float | None = None
    conditional_high: float | None = None
    conditional_p: float | None = None
    conditional_p_holm: float | None = None
    conditional_verdict: Literal["favourable", "unfavourable", "indeterminate", "discordant", ""] = ""
    """About these predictions only; unadjusted unless primary. `discordant`: interval and unadjusted test disagree."""
    low: float | None = None
    high: float | None = None
    p: float | None = None
    p_holm: float | None = None
    """Adjusted over all primary contrasts of the study, failed ones included. Empty unless primary."""
    verdict: Literal["favourable", "unfavourable", "below_margin", "indeterminate", "context", ""] = ""
    """By `p_holm` and `margin_p_holm` under 0.05. It is `context` unless primary, and empty without an estimate."""
    status: Status = "estimated"
    reason: str = ""
    """Why the estimate is missing or degenerate."""
    purpose: Purpose
    test: Literal["delong", "sign_flip"]
    """The test behind `conditional_p`. DeLong's is clustered by group, and extended to macro AUROC and Harrell's C."""
    standard_error: float | None = None
    """The paired bootstrap standard error, which is conditional."""
    unadjusted: float | None = None
    """If `estimate` is within batches, the difference without regard to them."""
    margin: float | None = None
    """The least gain that matters, as registered."""
    margin_p: float | None = None
    """For a gain of at least `margin`: twice the one-sided p, so that it agrees with `high`."""
    margin_p_holm: float | None = None
    """Adjusted over all primary contrasts of the study. Empty unless primary."""
    planning_gain: float | None = None
    samples_to_decide: float | None = None
    """Roughly the cohort size that would detect `planning_gain` four times in five. That is the `margin`, or else the
    estimate but at least 0.03. Only for a primary contrast under `repeat_covariance`."""
    q: float | None = None
    """`p` after Benjamini and Hochberg's adjustment, if the design asks for it. The verdicts then follow the three
    q-values, and not Holm's p-values."""
    conditional_q: float | None = None
    margin_q: float | None = None

    @property
    def adjusted_p(self) -> float | None:
        """The adjusted `p` behind the verdict."""
        return self.p_holm if self.q is None else self.q

    @property
    def adjusted_margin_p(self) -> float | None:
        return self.margin_p_holm if self.margin_q is None else self.margin_q

    @property
    def adjusted_conditional_p(self) -> float | None:
        return self.conditional_p_holm if self.conditional_q is None else self.conditional_q


class ResamplingRow(ResultRow):
    """How each cohort was resampled."""

    samples: Count
    groups: Count
    repeats: Count
    bootstraps: Count
    """The draws that were used: as registered, or none if too few held every class."""
    redrawn: Count
    """The draws that lacked a class, events or any variation in the outcome, and were replaced."""
    sign_flips: Count
    """Zero unless the conditional test is `sign_flip`."""
    inference: Literal["method_level", "conditional"]
    """What the plain `low`, `high` and `p` hold. A holdout's are conditional."""
    status: Status = "estimated"
    reason: str = ""


class PermutationRow(ResultRow):
    """Each method's score under each outcome. Permutation 0 is the real one."""

    method: str
    permutation: Count
    concordance: float | None = None
    """The share of pairs from one fold that are ranked as their outcomes are. Chance is 0.5 for every task."""
    score: float | None = None
    """The primary metric, averaged over repeats. Empty if any fit is missing."""
    status: Status = "estimated"
    reason: str = ""


class AlarmRow(ResultRow):
    """The leakage alarm for each method. It is not a p-value."""

    method: str
    permutations: Count = 0
    concordance: float | None = None
    """Within folds, averaged over the permuted outcomes."""
    limit: float | None = None
    """The concordance above which `ringing` is true."""
    ringing: bool = False
    status: Status = "estimated"
    """Unless `estimated`, the method has not been checked for leakage."""
    reason: str = ""


class FailureRow(ResultRow):
    """The fits that gave no predictions, under any outcome, grouped by message."""

    method: str
    status: Literal["failed", "non_estimable"]
    code: str
    reason: str
    fits: Count
    real_fits: Count
    """The number of them that used the real outcome. One is enough to leave the method unscored."""


class CurveRow(ResultRow):
    """Up to 61 points of a curve, in drawing order, averaged over repeats.

    - `roc`: false against true positive rate. `precision_recall`: recall against precision.
    - `calibration`: a bin's mean probability against its observed share.
    - `observed`: a bin's mean prediction against its mean outcome (regression), or its mean log hazard ratio against
      its Kaplan-Meier share with an event by the cohort's median time (survival).
    """

    method: str
    curve: Literal["roc", "precision_recall", "calibration", "observed"]
    label: str = ""
    """For a multiclass outcome, the class that is scored against the rest."""
    x: float
    y: float


class LayerUseRow(ResultRow):
    """A layer's weight in a method's fits. For a method that picks one layer, the share of fits that picked it."""

    method: str
    layer: str
    weight: float
    """The mean over folds and repeats."""
    lowest: float
    highest: float


class ParameterRow(ResultRow):
    """The number of parameters that a scored method fitted, over folds and repeats."""

    method: str
    parameters: Count
    """The lower median."""
    lowest: Count
    highest: Count


class AnchorRow(ResultRow):
    """Whether a feature's association with the outcome has the expected direction. No model is involved."""

    label: str
    layer: str
    feature: str
    direction: Literal["higher", "lower"]
    samples: Count
    """The number of samples in which the feature was observed."""
    concordance: float | None = None
    """Above 0.5 if the feature is higher in the positive (or last) class, with a higher outcome, or a sooner event."""
    low: float | None = None
    high: float | None = None
    p: float | None = None
    p_holm: float | None = None
    """Two-sided, and adjusted over the cohort's anchors."""
    verdict: Literal["as_expected", "opposite", "indeterminate", ""] = ""
    status: Status = "estimated"
    reason: str = ""


class SubgroupRow(ResultRow):
    """The primary metric among the samples with one level of a declared column. It is descriptive."""

    method: str
    column: str
    level: str
    samples: Count
    groups: Count
    metric: str
    estimate: float | None = None
    conditional_low: float | None = None
    conditional_high: float | None = None
    status: Status = "estimated"
    reason: str = ""


class BatchRow(ResultRow):
    """The primary metric in each held-out batch of a cohort that is split by batch. It is descriptive."""

    method: str
    batch: Count
    """The fold that holds the batch out."""
    samples: Count
    groups: Count
    metric: str
    estimate: float | None = None
    conditional_low: float | None = None
    conditional_high: float | None = None
    status: Status = "estimated"
    reason: str = ""


class RedundancyRow(ResultRow):
    """How far the `single_linear` predictions from two layers agree, in the samples that have both."""

    a: str
    b: str
    samples: Count
    correlation: float | None = None
    """Spearman's, averaged over repeats (and classes)."""
    partial_correlation: float | None = None
    """The same, adjusted for the outcome. Near 0, the layers err independently; near 1, they are redundant."""
    status: Status = "estimated"
    reason: str = ""


class ImportanceSummaryRow(ResultRow):
    """Each scored method's 50 leading features at most, by the held-out loss that their removal adds."""

    method: str
    rank: Count
    """From 1."""
    layer: str
    feature: str
    importance: float
    """The mean over folds and repeats. A fold that does not list the feature counts as zero."""
    stability: float
    """The share of folds in which the feature is among the leading ones and its removal adds loss."""


class ScramblingRow(ResultRow):
    """What a method loses in the primary metric when a share of one layer is scrambled. It is reliance, not cause."""

    method: str
    layer: str
    share: float
    metric: str
    intact: float | None = None
    scrambled: float | None = None
    estimate: float | None = None
    """The loss: `intact` minus `scrambled`."""
    conditional_low: float | None = None
    conditional_high: float | None = None
    low: float | None = None
    high: float | None = None
    standard_error: float | None = None
    """The paired bootstrap standard error, which is conditional."""
    status: Status = "estimated"
    reason: str = ""
    """Why the estimate is missing or degenerate."""


class CostSummaryRow(ResultRow):
    """Time and memory over all outcomes. They differ between two runs of one freeze."""

    work: Literal["method", "shared"]
    """`shared` is the preparation that all methods use. It has one row per cohort, with an empty `method`."""
    method: str
    fits: Count
    wall_seconds: float
    cpu_seconds: float
    cpu_seconds_per_fit: float | None = None
    peak_bytes: Count
    """The largest resident size of a worker that did this work."""


RESULT_TABLES: dict[str, type[Record]] = {
    "metrics": MetricRow,
    "contrasts": ContrastRow,
    "resampling": ResamplingRow,
    "permutations": PermutationRow,
    "alarms": AlarmRow,
    "failures": FailureRow,
    "curves": CurveRow,
    "layer_use": LayerUseRow,
    "parameters": ParameterRow,
    "anchors": AnchorRow,
    "subgroups": SubgroupRow,
    "batches": BatchRow,
    "redundancy": RedundancyRow,
    "importance": ImportanceSummaryRow,
    "costs": CostSummaryRow,
}
"""Each is stored as `results/NAME.csv`, with the record's fields as its columns."""
FORMAT_3_COLUMNS = {
    "metrics": ("unadjusted",),
    "contrasts": (
        *("unadjusted", "margin", "margin_p", "margin_p_holm", "planning_gain", "samples_to_decide"),
        *("q", "conditional_q", "margin_q"),
    ),
}
"""The last columns of these tables. Earlier formats lack them, and their procedures leave them empty."""
SCRAMBLING_TABLES: dict[str, type[Record]] = {"scrambling": ScramblingRow}
"""Written only if the protocol has `[scrambling]`."""
