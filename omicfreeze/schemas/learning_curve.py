"""What `analyses = ["learning_curve"]` registers, and the rows of its sealed table and result table."""

from pydantic import ConfigDict

from omicfreeze.schemas.manifest import FrozenContrast, Manifest
from omicfreeze.schemas.record import Count, Record, Status
from omicfreeze.schemas.results import ResultRow

TRAINING_SHARES = (0.25, 0.5, 0.75)
"""The fractions of a training set's groups that are refitted. `verify` derives them again, so they never change."""


def list_curve_contrasts(manifest: Manifest, cohort: str) -> list[FrozenContrast]:
    """Return the contrasts with a learning curve: those of `cohort` in a verdict, or else its declared ones."""
    if "learning_curve" not in manifest.protocol.cohorts[cohort].analyses:
        return []
    contrasts = [contrast for contrast in manifest.contrasts if contrast.cohort == cohort]
    tested = [each for each in contrasts if each.primary or each.across_cohorts]
    return tested or [each for each in contrasts if each.purpose == "registered"]


def list_subsampled_methods(manifest: Manifest, cohort: str) -> list[str]:
    """Return the methods of `cohort` that are refitted on each of `TRAINING_SHARES`."""
    names = {name for contrast in list_curve_contrasts(manifest, cohort) for name in (contrast.a, contrast.b)}
    return [each.name for each in manifest.cohorts[cohort].methods if each.name in names and each.kind != "predictions"]


class SubsampledRow(Record):
    """`run/subsampled/COHORT.parquet`: predictions of each estimated, unpermuted fit, refitted on fewer groups.

    Further columns: the task's `prediction_columns`, which are NaN unless the status is `estimated`.
    """

    model_config = ConfigDict(extra="allow")

    method: str
    repeat: Count
    fold: Count
    share: float
    training_samples: Count
    status: Status
    reason: str
    row: Count


class LearningCurveRow(ResultRow):
    """The primary metric of `a`, minus that of `b` if it is given, after training on a share of the groups."""

    a: str
    b: str
    metric: str
    share: float
    training_samples: float | None = None
    """The mean size of the training sets."""
    estimate: float | None = None
    conditional_low: float | None = None
    conditional_high: float | None = None
    low: float | None = None
    high: float | None = None
    standard_error: float | None = None
    """The bootstrap standard error, which is conditional."""
    change: float | None = None
    """The estimate on the whole training sets, minus this row's."""
    change_low: float | None = None
    change_high: float | None = None
    status: Status = "estimated"
    reason: str = ""
    """Why the estimate or its interval is missing."""


LEARNING_CURVE_TABLES: dict[str, type[Record]] = {"learning_curve": LearningCurveRow}
"""Written only if a cohort registers the analysis."""
