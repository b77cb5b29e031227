"""The row schemas of the result tables that summarise several cohorts. Intervals are 95%.

AUROC and Harrell's C are both probabilities of concordance, and are averaged as they are. If R² is averaged with them,
its differences are halved, so that chance and a perfect score are 0.5 apart in every cohort. A *unit* is a set of
cohorts with the same outcome on the same samples. Each unit has the same weight.
"""

from typing import Literal

from pydantic import ConfigDict

from omicfreeze.schemas.record import Count, Record, Status

MIXED_METRIC = "concordance"
"""The `metric` of a summary of cohorts whose primary metrics differ."""


class MetaAnalysisRow(Record):
    """The mean of method `a` minus method `b` over cohorts, for each conclusion in the manifest's order."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    a: str
    b: str
    metric: str
    """The cohorts' primary metric, or `concordance` if they have several."""
    cohort_count: Count
    """The cohorts that have an estimate with an interval."""
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    """If a method failed in some cohorts, the larger of the p-values without them and with that method at chance."""
    p_holm: float | None = None
    """Adjusted over all primary conclusions and contrasts of the study. Empty unless primary."""
    verdict: Literal["favourable", "unfavourable", "below_margin", "indeterminate", "context", ""] = ""
    """As in `contrasts.csv`."""
    heterogeneity: float | None = None
    """I², from 0 to 1: the share of a cohort's variance that is due to true differences between cohorts."""
    prediction_low: float | None = None
    prediction_high: float | None = None
    """The interval for the true difference in a new cohort."""
    conclusion: Count
    """The conclusion's number in the manifest, from 1."""
    primary: bool
    tau: float | None = None
    """The standard deviation of the true difference between cohorts."""
    standard_error: float | None = None
    unit_count: Count = 0
    effective_count: float | None = None
    """The number of independent cohorts that would be as informative."""
    margin: float | None = None
    margin_p: float | None = None
    q: float | None = None
    margin_q: float | None = None
    margin_p_holm: float | None = None
    """As in `contrasts.csv`."""
    status: Status = "estimated"
    reason: str = ""
    """Why the estimate is missing, or which cohorts it lacks."""


class LeaveOneOutRow(Record):
    """Each cohort of each conclusion, and the conclusion without it."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    conclusion: Count
    cohort: str
    a: str
    b: str
    scale: float
    """The factor by which the cohort's difference is multiplied."""
    weight: float = 0
    """Its share of the mean."""
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    """The mean, its interval and its unadjusted p without the cohort's unit. Empty if no other unit is left."""
    status: Status = "estimated"
    reason: str = ""


class LeaderboardRow(Record):
    """Each method over the cohorts that are neither controls nor exploratory, in order of `mean_rank`.

    In each cohort a method is compared with the *field*: the methods that every cohort runs or, if there are fewer than
    two, all methods of that cohort. Methods of the field come first.
    """

    model_config = ConfigDict(use_attribute_docstrings=True)

    method: str
    cohort_count: Count
    """The cohorts that run the method, including those in which it has no score."""
    failed_count: Count
    """The cohorts in which it has no score. There it ranks last, and scores chance or the lowest score if lower."""
    mean_rank: float
    mean_rank_low: float | None = None
    mean_rank_high: float | None = None
    """1 is best, and ties share their mean rank. A method outside the field is rescaled to the field's range."""
    win_rate: float | None = None
    win_rate_low: float | None = None
    win_rate_high: float | None = None
    """The share of its comparisons with the other methods of the field that it wins. A tie counts half."""
    metric: str
    distance: float
    distance_low: float | None = None
    distance_high: float | None = None
    """The best score in the field minus its own, in `metric`, averaged over cohorts."""
    effective_count: float
    """The number of independent cohorts that would be as informative."""
    critical_difference: float | None = None
    """The least difference in `mean_rank` that Nemenyi's test finds at 5%. Only for methods that every cohort runs."""
    cpu_seconds: float | None = None
    """The total, without the preparation that methods share."""
    cpu_seconds_per_fit: float | None = None
    """The mean over cohorts. These two columns differ between two runs of one freeze."""


META_ANALYSIS_TABLES: dict[str, type[Record]] = {"meta_analysis": MetaAnalysisRow, "leave_one_out": LeaveOneOutRow}
"""Written only if the manifest has conclusions."""
LEADERBOARD_TABLES: dict[str, type[Record]] = {"leaderboard": LeaderboardRow}
"""Written only if two or more cohorts have an outcome."""
ACROSS_COHORT_TABLES = META_ANALYSIS_TABLES | LEADERBOARD_TABLES
